//! How many threads some work is worth, and how it is cut up for them.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use warpblas_core::Result;

use crate::crew;

/// The work that pays for one more thread, in elements streamed through memory: if each has its own operands to
/// pack, and if each makes one pass over its share, which may still be in its cache from the last call.
const GRAIN: usize = 1 << 17;
pub const PASS_GRAIN: usize = 1 << 13;
/// The least work that is worth taking from another thread's share, and so from its cache.
pub const PIECE: usize = 1 << 17;

/// Zero until it is known. No lock guards it, as a fork could leave that held.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// The most threads that one call uses, the caller's included.
pub fn threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        _ = THREADS.compare_exchange(0, asked().unwrap_or_else(cores), Ordering::Relaxed, Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

/// Changes [`threads`], to at least one and at most the cores or what the environment asks for.
pub fn set_threads(count: usize) {
    THREADS.store(count.clamp(1, most_threads()), Ordering::Relaxed);
}

/// The most that [`threads`] can become.
pub fn most_threads() -> usize {
    cores().max(asked().unwrap_or(1))
}

/// The first of these variables that is a positive number. OpenMP's may list one for each level of nesting.
fn asked() -> Option<usize> {
    let count = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse::<NonZeroUsize>().ok();
    ["WARPBLAS_THREADS", "OMP_NUM_THREADS"].into_iter().find_map(count).map(|count| count.get().min(MOST_THREADS))
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS)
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
        self.at_most(work / GRAIN)
    }

    /// How many threads one pass over this many elements is worth.
    #[inline]
    pub fn for_pass(self, elements: usize) -> usize {
        self.at_most(elements / PASS_GRAIN)
    }

    #[inline]
    fn at_most(self, count: usize) -> usize {
        if self == Self::Caller || count < 2 { 1 } else { threads().min(count) }
    }
}

/// Starts `task(0..tasks)` in order on up to `workers` threads, the caller's among them, until one fails.
#[inline]
pub fn for_each(workers: usize, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    if workers.min(tasks) <= 1 { (0..tasks).try_for_each(task) } else { crew::run(workers.min(tasks), 1, tasks, &task) }
}

/// Cuts `0..len` into a range for each worker.
#[inline]
pub fn for_ranges(workers: usize, len: usize, task: impl Fn(Range<usize>) -> Result<()> + Sync) -> Result<()> {
    for_shares(workers, len, [if len >= 64 * workers { 16 } else { 1 }, usize::MAX], task)
}

/// Visits `0..len` in ranges that start at multiples of `step`. Each thread has the same contiguous share in every call.
/// A share of several `piece`s is cut up, so that threads that end early can help with it.
#[inline]
pub fn for_shares(
    workers: usize,
    len: usize,
    [step, piece]: [usize; 2],
    task: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    if workers <= 1 || len <= step {
        return task(0..len);
    }
    let cuts = Cuts::new(len, workers * (len / workers / piece.max(1)).clamp(1, 32), step);
    let workers = workers.min(cuts.count());
    crew::run(workers, workers, cuts.count(), &|index| task(cuts.range(index)))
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
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
