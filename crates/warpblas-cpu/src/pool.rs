//! Our threads. Nothing here takes a lock that a fork could leave held.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};
use warpblas_core::Result;

/// The work that pays for waking one more thread, in elements streamed through memory.
const GRAIN: usize = 1 << 17;

/// Null until it is needed, and again in a forked child. It holds `None` if threads could not be spawned.
static POOL: AtomicPtr<Option<ThreadPool>> = AtomicPtr::new(std::ptr::null_mut());

/// The most threads that one call uses, the caller's included: `WARPBLAS_THREADS` if that is a positive
/// number, or else as many as the process can run at once. It is read once.
pub fn threads() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    if THREADS.load(Ordering::Relaxed) == 0 {
        let asked = std::env::var("WARPBLAS_THREADS").ok().and_then(|text| text.trim().parse().ok());
        let count = asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        THREADS.store(count.min(MOST_THREADS), Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

const MOST_THREADS: usize = 1024;

/// Whether a step may use the pool. One that is itself a task of the pool may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    Caller,
    Pool,
}

impl Threads {
    /// How many threads this much work is worth.
    #[inline]
    pub fn worth(self, work: usize) -> usize {
        if self == Self::Caller || work < 2 * GRAIN { 1 } else { threads().min(work / GRAIN) }
    }
}

fn pool() -> Option<&'static ThreadPool> {
    if POOL.load(Ordering::Acquire).is_null() && forget_pool_in_children() {
        let built = ThreadPoolBuilder::new().num_threads(threads() - 1).thread_name(|i| format!("warpblas-{i}"));
        let new = Box::into_raw(Box::new(built.build().ok()));
        if POOL.compare_exchange(std::ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another thread's pool came first, so this box was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
    // SAFETY: a pool that was published is never freed.
    unsafe { POOL.load(Ordering::Acquire).as_ref() }?.as_ref()
}

/// A forked child has none of the pool's threads. It leaks the pool, whose locks may be held.
#[cfg(unix)]
fn forget_pool_in_children() -> bool {
    extern "C" fn forget() {
        POOL.store(std::ptr::null_mut(), Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, and does no harm if it is registered twice.
    unsafe { libc::pthread_atfork(None, None, Some(forget)) == 0 }
}

#[cfg(not(unix))]
fn forget_pool_in_children() -> bool {
    true
}

/// Runs `task(0..tasks)` on up to `workers` threads, the caller's among them, until one fails.
#[inline]
pub fn for_each(workers: usize, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    if workers.min(tasks) <= 1 { (0..tasks).try_for_each(task) } else { share(workers.min(tasks), tasks, &task) }
}

/// Cuts `0..len` into a range for each worker.
#[inline]
pub fn for_ranges(workers: usize, len: usize, task: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
    if workers <= 1 {
        return task(0..len);
    }
    let cuts = Cuts::new(len, workers, if len >= 64 * workers { 16 } else { 1 });
    share(workers, cuts.count(), &|index| task(cuts.range(index)))
}

fn share(workers: usize, tasks: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let Some(pool) = pool() else { return (0..tasks).try_for_each(task) };
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    let work = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < tasks
            && failure.get().is_none()
        {
            if let Err(error) = task(index) {
                failure.get_or_init(|| error);
            }
        }
    };
    pool.in_place_scope(|scope| {
        (1..workers.min(tasks)).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// `0..len` in ranges of one size, but for the last.
#[derive(Clone, Copy)]
pub struct Cuts {
    len: usize,
    size: usize,
}

impl Cuts {
    /// At most `parts` ranges, whose size is a multiple of `step`.
    pub fn new(len: usize, parts: usize, step: usize) -> Self {
        Self { len, size: len.div_ceil(parts).max(1).next_multiple_of(step) }
    }

    pub fn count(self) -> usize {
        self.len.div_ceil(self.size)
    }

    pub fn range(self, index: usize) -> Range<usize> {
        index * self.size..self.len.min((index + 1) * self.size)
    }
}

/// `range` in pieces of at most `size`.
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
