//! `warpblas info`.

use std::process::ExitCode;

use warpblas::tiles::Runtime;
use warpblas::{Device, Handle, internal};

use crate::Result;
use crate::output::say;

pub fn run() -> Result<ExitCode> {
    let line = |name: &str, text: String| say(format_args!("  {name:<10}{text}"));
    say(format_args!("warpblas {}", env!("CARGO_PKG_VERSION")))?;

    say("\ndriver")?;
    line("cuda", or_why_not(driver_version()))?;

    say("\ndevices")?;
    line("cpu", describe(&Device::cpu()))?;
    for ordinal in 0..Device::cuda_count() {
        let gpu = Device::cuda(ordinal);
        line(&format!("cuda:{ordinal}"), or_why_not(gpu.clone().map(|gpu| describe(&gpu))))?;
        gpu.iter().filter_map(internal::costs_of).try_for_each(|costs| line("", format!("cost table: {costs}")))?;
    }
    for name in ["emu:sm80", "emu:sm90"] {
        line(name, "an emulated GPU that checks kernels as it runs them, slowly".into())?;
        // It is seldom tuned, and so is shown only then.
        let costs = internal::costs_of(&Device::open(name)?).filter(|costs| costs.saved.is_some());
        costs.iter().try_for_each(|costs| line("", format!("cost table: {costs}")))?;
    }

    say("\nengines")?;
    line("native", "warpblas's own kernels".into())?;
    line("cublas", or_why_not(internal::cublas_version()))?;

    let default = match crate::listed_devices(None) {
        Some(list) => Runtime::new().map(|_| format!("{list}, by tiles")),
        None => (Device::current().and_then(|device| Handle::new(&device)))
            .map(|blas| format!("{}, with the {} engine", blas.device(), blas.engine())),
    };
    say(format_args!("\ndefault: {}", or_why_not(default)))?;
    Ok(ExitCode::SUCCESS)
}

/// The newest CUDA that the driver supports.
pub fn driver_version() -> warpblas::Result<String> {
    internal::driver::cuda::version().map(|(major, minor)| format!("CUDA {major}.{minor}"))
}

/// What a device is and has.
pub fn describe(device: &Device) -> String {
    match (device.compute_capability(), device.multiprocessors(), device.total_memory()) {
        (Some((major, minor)), Some(multiprocessors), Some(bytes)) => format!(
            "{}, compute capability {major}.{minor}, {multiprocessors} multiprocessors, {:.1} GiB",
            device.model(),
            bytes as f64 / f64::from(1 << 30),
        ),
        _ => match internal::cpu_threads() {
            1 => "1 thread".into(),
            threads => format!("{threads} threads"),
        },
    }
}

fn or_why_not(text: warpblas::Result<String>) -> String {
    text.unwrap_or_else(|error| format!("unavailable: {error}"))
}
