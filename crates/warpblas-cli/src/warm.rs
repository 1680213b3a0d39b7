//! `warpblas warm`, which has the driver compile every kernel, and `assemble`, which does that without one for the wheel.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use indicatif::ProgressBar;
use rayon::prelude::*;
use warpblas::internal::driver::cuda::assembled;
use warpblas::internal::{self, kernels::Variant};
use warpblas_ptx::ir::Target;

use crate::Result;
use crate::output::{duration, say};

#[derive(clap::Args)]
pub struct Args {
    /// cuda or cuda:N [default: WARPBLAS_DEVICE, or the first GPU]
    #[arg(long)]
    device: Option<String>,
    /// How many kernels to compile at a time [default: one for each core]
    #[arg(long, value_parser = crate::count::<usize>)]
    threads: Option<usize>,
    /// Compile only this one of `threads` shares, for another `warm`
    #[arg(long, hide = true, requires = "threads")]
    share: Option<usize>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (start, device) = (Instant::now(), crate::open_device(args.device.as_deref())?);
    if device.is_cpu() {
        return Err("only a GPU has kernels to compile, and this is the CPU".into());
    }
    let threads = args.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let all = Variant::all();
    if let Some(share) = args.share {
        let own = Vec::from_iter(all.into_iter().skip(share).step_by(threads));
        internal::load_kernels(&device, &own, &|| println!())?;
        return Ok(ExitCode::SUCCESS);
    }
    let bar = ProgressBar::new(all.len() as u64);
    if threads > 1 {
        fill_cache(&device.to_string(), threads, &bar);
    }
    bar.reset();
    internal::load_kernels(&device, &all, &|| bar.inc(1))?;
    bar.finish_and_clear();
    let (count, time) = (internal::compiled_kernels(&device), duration(start.elapsed().as_secs_f64()));
    say(format_args!("{count} kernels are ready on {device} ({}), after {time}", device.model()))?;
    Ok(ExitCode::SUCCESS)
}

/// Threads of one process wait for each other inside the driver, so each share gets a process. The share of one that
/// fails, or cannot start, is left to the caller, which then reports any cause.
fn fill_cache(device: &str, shares: usize, bar: &ProgressBar) {
    let start = |share: usize| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["warm", "--device", device, "--threads", &shares.to_string(), "--share", &share.to_string()]);
        command.env_remove("CUDA_MODULE_LOADING").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    };
    let watch = |share| -> io::Result<_> {
        let mut child = start(share)?;
        let lines = child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines());
        lines.map_while(io::Result::ok).for_each(|_| bar.inc(1));
        child.wait()
    };
    std::thread::scope(|scope| {
        (0..shares).for_each(|share| drop(std::thread::Builder::new().spawn_scoped(scope, move || watch(share))));
    });
}

#[derive(clap::Args)]
pub struct AssembleArgs {
    /// NVIDIA's assembler
    #[arg(long, value_name = "FILE")]
    ptxas: PathBuf,
    /// Only the kernels with this in their names
    #[arg(long, default_value = "")]
    only: String,
    /// Where to put them
    folder: PathBuf,
}

pub fn assemble(args: AssembleArgs) -> Result<ExitCode> {
    fs::create_dir_all(&args.folder).map_err(|error| format!("cannot make {}: {error}", args.folder.display()))?;
    let variants = Variant::all().into_par_iter().filter(|variant| variant.name().contains(&args.only));
    variants.try_for_each(|variant| {
        assemble_one(variant, &args.ptxas, &args.folder)
            .map_err(|error| format!("assembling {}: {error}", variant.name()))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn assemble_one(variant: Variant, ptxas: &Path, folder: &Path) -> Result<()> {
    let (kernel, work) = (variant.build(), tempfile::tempdir()?);
    let (ptx, source, cubin) =
        (warpblas_ptx::print_for_early_start(&kernel), work.path().join("in.ptx"), work.path().join("out.cubin"));
    fs::write(&source, &ptx)?;
    let architecture = if kernel.header.target == Target::Sm90a { "sm_90a" } else { "sm_90" };
    let output = Command::new(ptxas).args(["-O3", "-arch", architecture, "-o"]).args([&cubin, &source]).output();
    let output = output.map_err(|error| format!("cannot run {}: {error}", ptxas.display()))?;
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    let (name, contents) = assembled::file(&kernel.header.name, &ptx, &fs::read(cubin)?);
    Ok(fs::write(folder.join(name), contents)?)
}
