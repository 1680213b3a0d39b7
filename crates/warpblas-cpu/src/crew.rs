//! The threads that help callers. Nothing here takes a lock that a fork could leave held.
//!
//! A caller posts a job that lies on its own stack, works on it, withdraws it, and waits for the helpers that are
//! still inside. No task is reserved for a helper, so one that is late, busy or could not be spawned delays nothing.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::{Duration, Instant};

use warpblas_core::{Error, Result};

use crate::host::{self, Environment};

/// Callers that are helped at once. Any more work alone.
const DESKS: usize = 8;
/// How long a waiting thread keeps its core, and how long it then offers that to others before it sleeps.
/// A call on data in the caches is over before a sleeper could join it.
const SPIN: Duration = Duration::from_micros(20);
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// Sleepers that each thread wakes as it joins a job, since the system takes microseconds over each.
const WAKES: usize = 3;
/// The address space that a thread takes for its stack, and glibc for the thread's own heap.
const THREAD_BYTES: usize = (2 + 64) << 20;

/// Null until it is needed, and again in a forked child.
static CREW: AtomicPtr<Crew> = AtomicPtr::new(null_mut());

pub type Task<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

/// Runs `task(0..tasks)` on up to `workers` threads, of which the caller is number 0, until one fails.
///
/// The tasks are cut into `shares` runs. A thread starts on the run of its own number, and then helps with the others.
pub fn run(workers: usize, shares: usize, tasks: usize, task: &Task) -> Result<()> {
    Crew::get().map_or_else(|| (0..tasks).try_for_each(task), |crew| crew.run(workers, shares, tasks, task))
}

/// Alone in the pair of cache lines that a processor fetches together.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(pub T);

struct Crew {
    /// For each desk: how many jobs it has had, above [`WORKERS`], the number of threads that are wanted now.
    notices: Apart<[AtomicU64; DESKS]>,
    desks: [Apart<Desk>; DESKS],
    /// By the number of the thread, so the first of each is unused.
    helpers: Box<[Helper]>,
    /// The job that each may be inside, as the number of its desk plus one.
    visits: Box<[Apart<AtomicUsize>]>,
    /// The number of the next helper to spawn.
    hired: AtomicUsize,
}

const WORKERS: u64 = 0xffff;

/// Where one caller has its job.
struct Desk {
    is_taken: AtomicBool,
    job: AtomicPtr<Job<'static>>,
    /// The next task of each share.
    next: Box<[Apart<AtomicUsize>]>,
}

#[derive(Default)]
struct Helper {
    is_asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

struct Job<'a> {
    task: &'a Task<'a>,
    tasks: usize,
    next: &'a [Apart<AtomicUsize>],
    /// The caller's floating-point mode, and the exceptions that helpers have raised in it.
    mode: u64,
    raised: AtomicU64,
    has_failed: AtomicBool,
    failure: Mutex<Option<Failure>>,
}

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl Job<'_> {
    fn start_of(&self, share: usize) -> usize {
        let (each, longer) = (self.tasks / self.next.len(), self.tasks % self.next.len());
        share * each + share.min(longer)
    }

    /// [`Self::work`] on another thread, as if the caller's did it.
    fn help(&self, number: usize) {
        Environment { mode: self.mode, raised: 0 }.set();
        self.work(number);
        let raised = Environment::get().raised;
        if raised & !self.raised.load(Relaxed) != 0 {
            self.raised.fetch_or(raised, Relaxed);
        }
    }

    /// Returns when no task is left to start. It never unwinds.
    fn work(&self, number: usize) {
        let own = number % self.next.len();
        for share in (own..self.next.len()).chain(0..own) {
            let (next, end) = (&self.next[share].0, self.start_of(share + 1));
            // Only reading a finished share's counter leaves it in every cache.
            while next.load(Relaxed) < end
                && let index = next.fetch_add(1, Relaxed)
                && index < end
                && !self.has_failed.load(Relaxed)
            {
                let failure = match catch_unwind(AssertUnwindSafe(|| (self.task)(index))) {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => Failure::Error(error),
                    Err(panic) => Failure::Panic(panic),
                };
                self.has_failed.store(true, Relaxed);
                self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(failure);
            }
        }
    }
}

impl Crew {
    fn new(threads: usize) -> Self {
        fn each<T: Default>(count: usize) -> Box<[T]> {
            (0..count).map(|_| T::default()).collect()
        }
        let desk = |_| Apart(Desk { is_taken: AtomicBool::new(false), job: AtomicPtr::default(), next: each(threads) });
        let (notices, desks) = (Apart::default(), std::array::from_fn(desk));
        Self { notices, desks, helpers: each(threads), visits: each(threads), hired: AtomicUsize::new(1) }
    }

    fn get() -> Option<&'static Self> {
        if CREW.load(Acquire).is_null() && forget_crew_in_children() {
            let new = Box::into_raw(Box::new(Self::new(crate::pool::most_threads())));
            if CREW.compare_exchange(null_mut(), new, AcqRel, Acquire).is_err() {
                // SAFETY: another thread's crew came first, so this box was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: a crew that was published is never freed.
        unsafe { CREW.load(Acquire).as_ref() }
    }

    fn run(&'static self, workers: usize, shares: usize, tasks: usize, task: &Task) -> Result<()> {
        let is_free = |desk: &Apart<Desk>| !desk.0.is_taken.load(Relaxed) && !desk.0.is_taken.swap(true, Acquire);
        let Some(place) = self.desks.iter().position(is_free) else { return (0..tasks).try_for_each(task) };
        let (desk, notice, workers) = (&self.desks[place].0, &self.notices.0[place], workers.min(self.helpers.len()));
        let next = &desk.next[..shares.clamp(1, workers)];
        let Environment { mode, raised } = Environment::get();
        let job = Job {
            task,
            tasks,
            next,
            mode,
            raised: raised.into(),
            has_failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        };
        next.iter().enumerate().for_each(|(share, next)| next.0.store(job.start_of(share), Relaxed));
        desk.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.hire(workers);

        // Nothing unwinds from here until the helpers have left the job.
        let withdrawn = notice.load(Relaxed).wrapping_add(WORKERS + 1);
        notice.store(withdrawn | workers as u64, SeqCst);
        self.wake(workers);
        job.work(0);
        notice.store(withdrawn, SeqCst);
        let mut patience = Patience::default();
        for visit in &self.visits[1..workers] {
            while visit.0.load(SeqCst) == place + 1 {
                if !patience.wait() {
                    std::thread::sleep(SPIN);
                }
            }
        }
        desk.is_taken.store(false, Release);
        if job.raised.load(Relaxed) != raised {
            Environment { mode, raised: Environment::get().raised | job.raised.load(Relaxed) }.set();
        }

        match job.failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
            None => Ok(()),
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(panic)) => resume_unwind(panic),
        }
    }

    /// Spawns those of the first `workers` threads that no job has wanted yet, or as many as the process has room for.
    /// The others do the share of one that is missing.
    fn hire(&'static self, workers: usize) {
        if self.hired.load(Relaxed) >= workers {
            return;
        }
        let (first, each) = (self.hired.fetch_max(workers, Relaxed), THREAD_BYTES + crate::dense::packing_bytes());
        let mut count = workers.saturating_sub(first);
        while count > 0 && !host::can_spare((first + count) * each) {
            count = count * 3 / 4;
        }
        host::without_signals(|| {
            for number in first..first + count {
                std::thread::Builder::new().name(format!("warpblas-{number}")).spawn(move || self.serve(number)).ok();
            }
        });
    }

    fn wake(&self, workers: usize) {
        let claim = |helper: &&Helper| helper.is_asleep.load(SeqCst) && helper.is_asleep.swap(false, SeqCst);
        let sleepers = self.helpers[1..workers].iter().filter(claim);
        sleepers.take(WAKES).filter_map(|helper| helper.thread.get()).for_each(Thread::unpark);
    }

    fn serve(&self, number: usize) {
        let (helper, visit) = (&self.helpers[number], &self.visits[number].0);
        helper.thread.get_or_init(std::thread::current);
        let (mut answered, mut patience) = ([0; DESKS], Patience::default());
        loop {
            let find_job = || {
                let mut notices = self.notices.0.iter().map(|notice| notice.load(SeqCst)).enumerate();
                notices.find(|&(place, notice)| (notice & WORKERS) as usize > number && notice != answered[place])
            };
            if let Some((place, notice)) = find_job() {
                visit.store(place + 1, SeqCst);
                if self.notices.0[place].load(SeqCst) == notice {
                    self.wake((notice & WORKERS) as usize);
                    // SAFETY: the notice still stood after the visit was noted, and all four accesses are `SeqCst`.
                    // So its caller, which withdraws it and then reads the visits, keeps the job until this one ends.
                    unsafe { &*self.desks[place].0.job.load(Relaxed) }.help(number);
                }
                visit.store(0, Release);
                (answered[place], patience) = (notice, Patience::default());
            } else if !patience.wait() {
                helper.is_asleep.store(true, SeqCst);
                if find_job().is_none() {
                    std::thread::park();
                }
                helper.is_asleep.store(false, Relaxed);
                patience = Patience::default();
            }
        }
    }
}

/// When a thread began to wait.
#[derive(Default)]
struct Patience(Option<Instant>);

impl Patience {
    /// Lets a moment pass, or says that it is time to sleep.
    fn wait(&mut self) -> bool {
        match self.0.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < STAY_AWAKE => std::thread::yield_now(),
            _ => return false,
        }
        true
    }
}

/// A forked child has none of the crew's threads, so it leaks the crew and starts another.
#[cfg(unix)]
fn forget_crew_in_children() -> bool {
    extern "C" fn forget() {
        CREW.store(null_mut(), Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, and does no harm if it is registered twice.
    unsafe { libc::pthread_atfork(None, None, Some(forget)) == 0 }
}

#[cfg(not(unix))]
fn forget_crew_in_children() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use warpblas_core::ErrorKind;

    use super::*;

    fn crew(threads: usize) -> &'static Crew {
        Box::leak(Box::new(Crew::new(threads)))
    }

    #[test]
    fn each_task_runs_once_with_more_callers_than_desks() {
        let crew = crew(5);
        let call = |round: usize| {
            let (workers, tasks) = (2 + round % 5, round % 23);
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let count = |index: usize| {
                std::thread::yield_now();
                runs[index].fetch_add(1, Relaxed);
                Ok(())
            };
            crew.run(workers, [1, workers][round % 2], tasks, &count).unwrap();
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1), "{runs:?}");
        };
        std::thread::scope(|scope| (0..DESKS + 3).for_each(|_| _ = scope.spawn(|| (0..60).for_each(call))));
    }

    #[test]
    fn helpers_fall_asleep_and_wake_for_the_same_shares() {
        const THREADS: usize = 2 * WAKES + 2;
        let (crew, all_inside) = (crew(THREADS), Barrier::new(THREADS));
        let threads_of_tasks = || {
            let threads = [const { OnceLock::new() }; THREADS];
            let note = |index: usize| {
                threads[index].get_or_init(|| std::thread::current().id());
                all_inside.wait();
                Ok(())
            };
            crew.run(THREADS, THREADS, THREADS, &note).unwrap();
            threads
        };
        let (first, start) = (threads_of_tasks(), Instant::now());
        assert_eq!(first[0].get(), Some(&std::thread::current().id()));
        while !crew.helpers[1..].iter().all(|helper| helper.is_asleep.load(SeqCst)) {
            assert!(start.elapsed() < Duration::from_secs(20), "a helper is still awake");
            std::thread::sleep(STAY_AWAKE);
        }
        assert_eq!(threads_of_tasks(), first);
    }

    #[test]
    fn a_failure_reaches_the_caller_once_every_thread_has_left() {
        let (crew, both_inside) = (crew(2), Barrier::new(2));
        for (failing, panics) in [(0, false), (1, false), (0, true), (1, true)] {
            let other_has_ended = AtomicBool::new(false);
            let task = |index: usize| {
                both_inside.wait();
                match index == failing {
                    true if panics => resume_unwind(Box::new(())),
                    true => return Err(Error::new(ErrorKind::OutOfMemory, "no room")),
                    false => std::thread::sleep(4 * STAY_AWAKE),
                }
                other_has_ended.store(true, Relaxed);
                Ok(())
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| crew.run(2, 2, 2, &task).unwrap_err().kind()));
            assert_eq!(outcome.ok(), (!panics).then_some(ErrorKind::OutOfMemory));
            assert!(other_has_ended.load(Relaxed));
        }
    }
}
