//! Runs cases in parallel, and collects what became of them.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpblas::internal::driver::emulated::{Architecture, Config};
use warpblas::internal::emulated_device;
use warpblas::internal::kernels::Variant;
use warpblas::{Device, Engine, Handle, MathMode, Stream, Vector};

use crate::{Case, Context, Failure, Need};

/// How to run the suite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whose kernels to test.
    pub engine: Engine,
    /// Decides all shapes, layouts and values, and an emulator's order of work.
    pub seed: u64,
    /// Makes only a fraction of the calls, among them one for each kernel that the whole would run.
    pub quick: bool,
    /// Gives each buffer of a real GPU an allocation of its exact size, as an emulated one always does.
    pub exact_memory: bool,
    /// Cases at a time; one for each core if not given.
    pub threads: Option<usize>,
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It ran and found nothing wrong.
    Passed,
    /// What was wrong.
    Failed(String),
    /// Why it did not run.
    Skipped(String),
}

/// What became of one case.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The case's name.
    pub name: String,
    /// How it ended.
    pub verdict: Verdict,
    /// How long it took.
    pub time: Duration,
    /// What it had to say besides.
    pub notes: Vec<String>,
    /// The kernels that an emulator executed for it; on a real GPU, those of the calls that its sweep judged.
    pub kernels: BTreeSet<String>,
}

/// What became of a run. It prints as `N passed, N failed, N skipped`.
#[derive(Clone, Debug)]
pub struct Report {
    /// In the order in which they ended.
    pub outcomes: Vec<Outcome>,
}

impl Report {
    /// The name of each case that failed, and what was wrong.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.outcomes.iter().filter_map(|outcome| match &outcome.verdict {
            Verdict::Failed(text) => Some((outcome.name.as_str(), text.as_str())),
            _ => None,
        })
    }

    /// The kernels that the planner can choose on some GPU, and that no case ran.
    pub fn kernels_not_run(&self) -> Vec<String> {
        let has_run = |name: &String| self.outcomes.iter().any(|outcome| outcome.kernels.contains(name));
        Variant::all().into_iter().map(Variant::name).filter(|name| !has_run(name)).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passed = self.outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Passed).count();
        let failed = self.failures().count();
        write!(f, "{passed} passed, {failed} failed, {} skipped", self.outcomes.len() - passed - failed)
    }
}

/// Runs `cases` on `device`, or each on a fresh copy of an emulated one, and shows `observe` each outcome as it comes.
///
/// # Errors
///
/// The device must have the engine.
pub fn run(
    device: &Device,
    cases: &[Case],
    options: Options,
    observe: &(dyn Fn(&Outcome) + Sync),
) -> warpblas::Result<Report> {
    let engine = Handle::on_stream(Stream::new(device)?, options.engine)?.engine();
    if options.exact_memory {
        device.set_cache_limit(0);
    }
    let runner = Runner { device, options: Options { engine, ..options }, lost: AtomicBool::new(false) };
    let threads = options.threads.or_else(|| std::thread::available_parallelism().ok().map(usize::from));
    let outcomes = Mutex::new(Vec::new());
    for (alone, threads) in [(false, threads.unwrap_or(1).max(1)), (true, 1)] {
        let queue = Mutex::new(cases.iter().filter(|case| case.needs.contains(&Need::Solitude) == alone));
        let work = || {
            for outcome in std::iter::from_fn(|| queue.lock().next()).map(|case| runner.run(case)) {
                observe(&outcome);
                outcomes.lock().push(outcome);
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    }
    Ok(Report { outcomes: outcomes.into_inner() })
}

struct Runner<'a> {
    device: &'a Device,
    options: Options,
    /// Whether a fault has left the device unable to do anything more.
    lost: AtomicBool,
}

const LOST: &str = "the device has a sticky fault";

impl Runner<'_> {
    fn run(&self, case: &Case) -> Outcome {
        let (start, mut notes, mut kernels) = (Instant::now(), Vec::new(), BTreeSet::new());
        let result = self.context(case).and_then(|context| {
            let result = catch_unwind(AssertUnwindSafe(|| (case.body)(&context))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(format!("panicked: {}", text.unwrap_or("no message")).into())
            });
            // Work that nobody waited for may still fail.
            let finished = context.handle.synchronize();
            notes = context.notes.into_inner();
            kernels = context.kernels.into_inner();
            if let Some(emulator) = context.emulator {
                kernels = emulator.executed_kernels().into_iter().collect();
            }
            result.and(finished.map_err(Failure::from))
        });
        let verdict = result.map_or_else(|failure| self.verdict(&failure), |()| Verdict::Passed);
        Outcome { name: case.name().into(), verdict, time: start.elapsed(), notes, kernels }
    }

    fn context(&self, case: &Case) -> Result<Context, Failure> {
        let Options { engine, seed, quick, .. } = self.options;
        let unmet = case.needs.iter().find_map(|need| need.unmet(self.device, engine));
        if let Some(reason) = unmet.or(self.lost.load(Ordering::Relaxed).then_some(LOST)) {
            return Err(Failure::skip(reason));
        }
        // FNV-1a, which unlike the standard hasher is the same in every build.
        let seed = (seed.to_le_bytes().into_iter().chain(case.name().bytes()))
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        let (device, emulator) = self.emulation(seed).map_or((self.device.clone(), None), |config| {
            let (device, emulator) = emulated_device(config);
            device.set_cache_limit(0);
            (device, Some(emulator))
        });
        let handle = Handle::on_stream(Stream::new(&device)?, engine)?.with_math_mode(MathMode::Default);
        Ok(Context::new(handle, seed, quick, emulator))
    }

    /// The device's description, if it is emulated.
    fn emulation(&self, seed: u64) -> Option<Config> {
        let device = Some(self.device).filter(|device| device.raw_context().is_none())?;
        let architecture = if device.compute_capability()? == (9, 0) { Architecture::Sm90 } else { Architecture::Sm80 };
        Some(Config {
            architecture,
            multiprocessors: device.multiprocessors()?,
            memory_bytes: device.total_memory()?,
            seed,
        })
    }

    fn verdict(&self, failure: &Failure) -> Verdict {
        if failure.is_skip {
            return Verdict::Skipped(failure.to_string());
        }
        let text = format!("{failure}\nseed: {}", self.options.seed);
        let works = Handle::new(self.device).and_then(|blas| Vector::from_slice(&blas, &[0f32])?.to_vec(&blas)).is_ok();
        match works {
            true => Verdict::Failed(text),
            false if self.lost.swap(true, Ordering::Relaxed) => Verdict::Skipped(LOST.into()),
            false => Verdict::Failed(format!(
                "{text}\n{LOST}, so the remaining cases are skipped. Any case that was running may have caused it: \
                 with one thread, the first to fail is the cause"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_case_that_ran_to_its_end_passes() {
        let cases = [
            Case::new("alone", |_| Ok(())).needs(Need::Solitude),
            Case::new("panics", |_| panic!("on purpose")),
            Case::new("fails", |_| Err("wrong".into())),
            Case::new("gpu", |_| Ok(())).needs(Need::Gpu),
            Case::new("gives up", |_| Err(Failure::skip("no room"))),
        ];
        let report = run(&Device::cpu(), &cases, Options::default(), &|_| ()).unwrap();
        assert_eq!(report.to_string(), "1 passed, 2 failed, 2 skipped");
        assert!(report.failures().any(|failure| failure == ("panics", "panicked: on purpose\nseed: 0")));
        assert_eq!(report.outcomes[4].name, "alone");
    }
}
