//! Whether a real GPU's instructions do what the emulator's do.

use warpblas::internal::driver::probes;
use warpblas::internal::driver_of;

use crate::{Case, Failure, Need};

/// They run alone and last, since a wrong guess about an instruction can fault the device.
pub fn cases() -> Vec<Case> {
    let case = |probe: probes::Probe| {
        let name = format!("probe/{}", probe.name().trim_start_matches("probe_"));
        let case = Case::new(name, move |context| {
            let driver = driver_of(context.handle.device()).filter(|driver| probe.runs_on(driver.properties()));
            let driver = driver.ok_or_else(|| Failure::skip("this GPU lacks the instruction"))?;
            context.note(probe.compare(&*driver)?);
            Ok(())
        });
        case.needs(Need::RealGpu).needs(Need::Solitude)
    };
    probes::all().into_iter().map(case).collect()
}
