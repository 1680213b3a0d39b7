//! Runs cases in parallel, and collects what became of them.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use warpblas::internal::driver::emulated::{Architecture, Config};
use warpblas::internal::emulated_device;
use warpblas::internal::kernels::Variant;
use warpblas::{Device, Engine, Handle, MathMode, Stream, Vector};

use crate::busy::Neighbours;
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
    /// Whether it is one that runs beside hostile neighbours.
    pub is_busy: bool,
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

    /// The kernels that ran beside hostile neighbours, or else in the other cases.
    pub fn kernels(&self, busy: bool) -> BTreeSet<&str> {
        let outcomes = self.outcomes.iter().filter(|outcome| outcome.is_busy == busy);
        outcomes.flat_map(|outcome| &outcome.kernels).map(String::as_str).collect()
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
    let runner = Runner::new(device, options, observe)?;
    let (alone, together): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.needs.contains(&Need::Solitude));
    let (busy, quiet): (Vec<_>, Vec<_>) = together.into_iter().partition(|case| case.is_busy());
    for (cases, threads) in [(quiet, runner.threads()), (busy, runner.threads()), (alone, 1)] {
        runner.run_all(cases.into_iter().map(|case| (case, options.seed)), threads);
    }
    Ok(Report { outcomes: runner.outcomes.into_inner() })
}

/// Runs the busy ones among `cases` again and again, each round in another order and on the next seed, and starts none
/// after `time`.
///
/// # Errors
///
/// There must be such a case, and the device must be able to run it.
pub fn soak(
    device: &Device,
    cases: &[Case],
    options: Options,
    time: Duration,
    observe: &(dyn Fn(&Outcome) + Sync),
) -> Result<Report, Failure> {
    let (runner, start) = (Runner::new(device, options, observe)?, Instant::now());
    let unmet = |case: &Case| case.needs.iter().find_map(|need| need.unmet(device, runner.options.engine));
    let busy: Vec<_> = cases.iter().filter(|case| case.is_busy() && unmet(case).is_none()).collect();
    if busy.is_empty() {
        let reason = cases.iter().filter(|case| case.is_busy()).find_map(unmet);
        return Err(format!("a soak {}", reason.unwrap_or("needs a case whose name starts with busy/")).into());
    }
    let round = |number: u64| {
        let (seed, mut cases) = (options.seed.wrapping_add(number), busy.clone());
        cases.shuffle(&mut SmallRng::seed_from_u64(seed));
        cases.into_iter().map(move |case| (case, seed))
    };
    let goes_on = |_: &_| start.elapsed() < time && !runner.lost.load(Ordering::Relaxed);
    runner.run_all((0..).flat_map(round).take_while(goes_on), options.threads.unwrap_or(runner.threads().max(4)));
    Ok(Report { outcomes: runner.outcomes.into_inner() })
}

struct Runner<'a> {
    device: &'a Device,
    options: Options,
    observe: &'a (dyn Fn(&Outcome) + Sync),
    outcomes: Mutex<Vec<Outcome>>,
    neighbours: OnceLock<warpblas::Result<Arc<Neighbours>>>,
    /// Whether a fault has left the device unable to do anything more.
    lost: AtomicBool,
}

const LOST: &str = "the device has a sticky fault";

impl<'a> Runner<'a> {
    fn new(device: &'a Device, options: Options, observe: &'a (dyn Fn(&Outcome) + Sync)) -> warpblas::Result<Self> {
        let options = Options { engine: Handle::on_stream(Stream::new(device)?, options.engine)?.engine(), ..options };
        if options.exact_memory {
            device.set_cache_limit(0);
        }
        Ok(Self {
            device,
            options,
            observe,
            outcomes: Mutex::default(),
            neighbours: OnceLock::new(),
            lost: false.into(),
        })
    }

    fn threads(&self) -> usize {
        self.options.threads.or_else(|| std::thread::available_parallelism().ok().map(usize::from)).unwrap_or(1)
    }

    /// Runs each case on its seed.
    fn run_all<'c>(&self, cases: impl Iterator<Item = (&'c Case, u64)> + Send, threads: usize) {
        let queue = Mutex::new(cases);
        let work = || {
            for outcome in std::iter::from_fn(|| queue.lock().next()).map(|(case, seed)| self.run(case, seed)) {
                (self.observe)(&outcome);
                self.outcomes.lock().push(outcome);
            }
        };
        std::thread::scope(|scope| {
            // If one cannot start, the others do its share.
            if (0..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, work)).count() == 0 {
                work();
            }
        });
    }

    fn run(&self, case: &Case, seed: u64) -> Outcome {
        let (start, mut notes, mut kernels) = (Instant::now(), Vec::new(), BTreeSet::new());
        let result = self.context(case, seed).and_then(|context| {
            let result = catch_unwind(AssertUnwindSafe(|| (case.body)(&context))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(format!("panicked: {}", text.unwrap_or("no message")).into())
            });
            // Work that nobody waited for may still fail.
            let finished = context.handle.synchronize();
            notes = context.notes.into_inner();
            let without_way = |launch: &String| launch.split(' ').take(1).collect();
            kernels = context.kernels.into_inner().keys().map(without_way).collect();
            if let Some(emulator) = context.emulator {
                kernels = emulator.executed_kernels().into_iter().collect();
            }
            result.and(finished.map_err(Failure::from))
        });
        let verdict = result.map_or_else(|failure| self.verdict(&failure, seed), |()| Verdict::Passed);
        Outcome { name: case.name().into(), is_busy: case.is_busy(), verdict, time: start.elapsed(), notes, kernels }
    }

    fn context(&self, case: &Case, seed: u64) -> Result<Context, Failure> {
        let Options { engine, quick, .. } = self.options;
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
        let neighbours = || self.neighbours.get_or_init(|| Neighbours::new(&device).map(Arc::new)).clone();
        Ok(Context {
            neighbours: case.is_busy().then(neighbours).transpose()?,
            ..Context::new(handle, seed, quick, emulator)
        })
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

    fn verdict(&self, failure: &Failure, seed: u64) -> Verdict {
        if failure.is_skip {
            return Verdict::Skipped(failure.to_string());
        }
        let text = format!("{failure}\nseed: {seed}");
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
