//! Small kernels that show whether a GPU does what the emulator says it does.
//!
//! Each exercises one instruction, or one family of them, on fixed data.

mod accesses;
mod case;
mod copies;
mod formats;
mod products;
mod scalars;
mod sheet;
mod warps;

use warpblas::internal::driver::emulated::{Architecture, Config, Emulated};
use warpblas::internal::driver::{Driver, Properties};
use warpblas::internal::driver_of;
use warpblas_ptx::ir::{Header, Kernel, Target};

use self::case::Case;
use crate::{Failure, Need};

/// How many differences an error spells out.
const DIFFERENCES_SHOWN: usize = 6;

/// One kernel and its data.
pub struct Probe {
    header: Header,
    case: Box<dyn Fn(Header) -> Case + Send + Sync>,
}

/// Every probe. Their kernels are built only when they are asked for.
pub fn all() -> Vec<Probe> {
    [scalars::probes(), accesses::probes(), warps::probes(), products::probes(), copies::probes()]
        .into_iter()
        .flatten()
        .collect()
}

/// A case of the suite for each. They run alone and last, since a wrong guess about an instruction can fault the device.
pub(crate) fn cases() -> Vec<crate::Case> {
    let case = |probe: Probe| {
        let name = format!("probe/{}", probe.name().trim_start_matches("probe_"));
        let case = crate::Case::new(name, move |context| {
            let driver = driver_of(context.handle.device()).filter(|driver| probe.runs_on(driver.properties()));
            let driver = driver.ok_or_else(|| Failure::skip("this GPU lacks the instruction"))?;
            context.note(probe.compare(&*driver)?);
            Ok(())
        });
        case.needs(Need::RealGpu).needs(Need::Solitude)
    };
    all().into_iter().map(case).collect()
}

impl Probe {
    fn new(name: &str, target: Target, threads: u32, case: impl Fn(Header) -> Case + Send + Sync + 'static) -> Self {
        Self { header: Header::new(format!("probe_{name}"), target, threads), case: Box::new(case) }
    }

    /// Its name, which is also its kernel's.
    pub fn name(&self) -> &str {
        &self.header.name
    }

    /// Whether this GPU has its instructions.
    pub fn runs_on(&self, properties: &Properties) -> bool {
        self.header.target.runs_on(properties.capability.0, properties.capability.1)
    }

    /// Its kernel.
    pub fn kernel(&self) -> Kernel {
        self.case().kernel
    }

    /// Runs it on `driver` and on a fresh emulator, and says how well they agree.
    ///
    /// They must agree bit for bit, NaN payloads aside, except in approximate functions and in tensor-core sums that
    /// are not exact. Those must lie within the documented distance of the true value.
    ///
    /// # Errors
    ///
    /// The first few values that break that rule, with their inputs; or the failure of either driver.
    pub fn compare(&self, driver: &dyn Driver) -> Result<String, String> {
        let case = self.case();
        let model = case.run(&emulator()).map_err(|error| format!("on the emulator: {error}"))?;
        let actual = case.run(driver).map_err(|error| error.to_string())?;
        judge(&case, &actual, &model)
    }

    fn case(&self) -> Case {
        (self.case)(self.header.clone())
    }
}

impl std::fmt::Debug for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Probe").field(&self.name()).finish()
    }
}

fn judge(case: &Case, actual: &[u64], model: &[u64]) -> Result<String, String> {
    let different: Vec<usize> = (0..model.len()).filter(|&i| !case.expected[i].is_same(actual[i], model[i])).collect();
    let is_wrong = |&i: &usize| case.expected[i].rounding.is_none() || !case.expected[i].admits(actual[i]);
    let wrong: Vec<usize> = different.iter().copied().filter(is_wrong).collect();
    let explain = |&i: &usize| {
        let (expected, about) = (&case.expected[i], (case.describe)(i, actual));
        let (actual, model) = (expected.show(actual[i]), expected.show(model[i]));
        format!("\n  device {actual}, emulator {model}, expected {expected}: {about}")
    };
    let summary = format!("{} of {} values bit-identical", model.len() - different.len(), model.len());
    if !wrong.is_empty() {
        let examples: String = wrong.iter().take(DIFFERENCES_SHOWN).map(explain).collect();
        return Err(format!("{summary}, and {} wrong; the first are{examples}", wrong.len()));
    }
    let examples: String = different.iter().take(DIFFERENCES_SHOWN).map(explain).collect();
    Ok(if different.is_empty() {
        summary
    } else {
        format!("{summary}, and the rest within rounding; the first are{examples}")
    })
}

fn emulator() -> Emulated {
    Emulated::new(Config { architecture: Architecture::Sm90, multiprocessors: 2, memory_bytes: 16 << 20, seed: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emulator_gives_what_plain_rust_does() {
        for probe in all() {
            let case = probe.case();
            let values = case.run(&emulator()).unwrap_or_else(|error| panic!("{error}"));
            assert!(!values.is_empty());
            for (i, (expected, &value)) in case.expected.iter().zip(&values).enumerate() {
                let about = || (case.describe)(i, &values);
                assert!(expected.admits(value), "{probe:?}: {} for {expected}: {}", expected.show(value), about());
            }
        }
    }

    #[test]
    fn a_last_bit_may_differ_only_where_sums_are_rounded() {
        let judge_with = |name: &str, flipped: u64| {
            let case = all().iter().find(|probe| probe.name() == name).unwrap().case();
            let model = case.run(&emulator()).unwrap();
            let mut actual = model.clone();
            actual[5] ^= flipped;
            judge(&case, &actual, &model)
        };
        let exact = judge_with("probe_wgmma_f16_k_k_n24", 1).unwrap_err();
        assert!(exact.contains("1 wrong") && exact.contains("row 0, column 5"), "{exact}");
        let rounded = judge_with("probe_wgmma_f16_cancelling", 1).unwrap();
        assert!(rounded.starts_with("16383 of 16384 values bit-identical, and the rest within"), "{rounded}");
        assert!(judge_with("probe_wgmma_f16_random", 1 << 12).is_err());
    }
}
