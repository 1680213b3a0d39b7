//! Products of general matrices on one thread: cut into panels, and given to our loops or to [faer's kernels](packed).

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use warpblas_core::{Operand, Result};

use crate::direct;
use crate::number::{Factor, Number};
use crate::pool::{self, Threads};
use crate::{host, map, matvec, packed, scratch};

/// Up to this many multiply-adds, packing does not pay.
const UNPACKED: usize = 16 * 16 * 16;
/// The rows and columns of a panel of `b`. faer is a tenth faster on these than on a large matrix whole.
const PANEL: [usize; 2] = [256, 1024];

/// `c = alpha a b + beta c`.
pub unsafe fn multiply<S: Number>(c: &Operand, alpha: Factor<S>, [a, b]: [&Operand; 2], beta: Factor<S>) -> Result<()> {
    // SAFETY: the caller's promise, for blocks of the same operands.
    unsafe {
        if c.rows.min(c.cols) == 1 {
            multiply_panel(c, alpha, [a, b], beta)
        } else if !c.runs_down_columns() {
            multiply(&c.t(), alpha, [&b.t(), &a.t()], beta)
        } else {
            for_panels::<S>(b, c.rows, |panel, along, cols| {
                let beta = if along.start == 0 { beta } else { Factor::ONE };
                multiply_panel(&c.block(0..c.rows, cols), alpha, [&a.block(0..a.rows, along), panel], beta)
            })
        }
    }
}

/// Visits `b` in panels, with their rows and columns. faer packs only its left operand, and crawls if
/// the columns of its right one are not contiguous, so a panel that serves enough `uses` is copied.
#[inline]
pub unsafe fn for_panels<S: Number>(
    b: &Operand,
    uses: usize,
    mut visit: impl FnMut(&Operand, Range<usize>, Range<usize>) -> Result<()>,
) -> Result<()> {
    let [depth, width] = [b.rows.min(PANEL[0]), b.cols.min(PANEL[1])];
    let mut panels = pool::pieces(0..b.cols, width)
        .flat_map(|cols| pool::pieces(0..b.rows, depth).map(move |along| (along, cols.clone())));
    if b.row_stride.unsigned_abs() <= 1 || uses < 96 || depth < 64 {
        return panels.try_for_each(|(along, cols)| visit(&b.block(along.clone(), cols.clone()), along, cols));
    }
    // A gap keeps neighbouring columns out of the same sets of the cache.
    let (lead, stored) = (depth + 8, Operand { conjugate: false, ..*b });
    scratch::with_bytes(lead * width * size_of::<S>(), &mut |address| {
        panels.try_for_each(|(along, cols)| {
            let copy = Operand::strided(address, S::DTYPE, [along.len(), cols.len()], [1, lead as isize]);
            // SAFETY: the caller's promise, and the scratch holds the largest panel.
            unsafe { map::copy::<S>(&copy, &stored.block(along.clone(), cols.clone()), Threads::Caller) }?;
            visit(&Operand { conjugate: b.conjugate, ..copy }, along, cols)
        })
    })
}

unsafe fn multiply_panel<S: Number>(
    c: &Operand,
    alpha: Factor<S>,
    [a, b]: [&Operand; 2],
    beta: Factor<S>,
) -> Result<()> {
    // SAFETY: the caller's promise, and faer gets only what is aligned.
    unsafe {
        // Vectors stay with our loops, which take any stride and do not depend on alignment.
        if c.cols == 1 {
            return matvec::product::<S>(c, alpha, [a, b], beta, Threads::Caller);
        } else if c.rows == 1 {
            return matvec::product::<S>(&c.t(), alpha, [&b.t(), &a.t()], beta, Threads::Caller);
        } else if a.cols == 1 {
            return matvec::rank_one(c, alpha, [a, b], beta, Threads::Caller);
        }
        let sizes = [c.rows, c.cols, a.cols];
        let loops = S::loops();
        let packs = sizes.into_iter().fold(1, usize::saturating_mul) > UNPACKED;
        let suits_faer = match loops {
            Some(_) if !packs || direct::is_small_product::<S>(sizes) => false,
            _ if !(a.address | b.address | c.address).is_multiple_of(align_of::<S>() as u64) => false,
            _ => can_pack(),
        };
        match loops {
            _ if suits_faer => {}
            Some(loops) => return (loops.product)(alpha.value, a, b, beta.value, c),
            None => {
                return (0..c.cols).try_for_each(|j| {
                    multiply_panel(&c.block(0..c.rows, j..j + 1), alpha, [a, &b.block(0..b.rows, j..j + 1)], beta)
                });
            }
        }
        if !beta.is_zero() {
            map::rescale::<S>(c, beta, Threads::Caller)?;
        }
        packed::multiply(c, alpha.value, [a, b], !beta.is_zero());
        if PACKING.replace(Packing::Reserved) == Packing::Unused {
            WATCH.with(|_| ());
            FIRST_USER.store(SETTLED, Relaxed);
        }
    }
    Ok(())
}

/// The state of the buffer that faer keeps for each thread. It aborts if it cannot reserve it, and
/// panics if it is called once that is freed, as from an `atexit` handler.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    Unused,
    Reserved,
    Freed,
}

/// Made just after faer's buffer, and so dropped just before it.
struct Watch;

impl Drop for Watch {
    fn drop(&mut self) {
        PACKING.set(Packing::Freed);
    }
}

thread_local! {
    static PACKING: Cell<Packing> = const { Cell::new(Packing::Unused) };
    static WATCH: Watch = const { Watch };
}

/// The process in which a thread is making faer's first call, under a lock of faer's. Zero before, and then [`SETTLED`].
static FIRST_USER: AtomicU32 = AtomicU32::new(0);
const SETTLED: u32 = u32::MAX;

/// Whether faer can have its buffer on this thread. It cannot in a child that was forked while that lock was held.
fn can_pack() -> bool {
    match PACKING.get() {
        Packing::Reserved => true,
        Packing::Freed => false,
        Packing::Unused => {
            let process = std::process::id();
            host::can_spare(packing_bytes())
                && FIRST_USER
                    .compare_exchange(0, process, SeqCst, SeqCst)
                    .err()
                    .is_none_or(|user| [process, SETTLED].contains(&user))
        }
    }
}

/// The size of faer's buffer.
pub fn packing_bytes() -> usize {
    2 * last_level_cache()
}

fn last_level_cache() -> usize {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only asks.
    if let Ok(bytes @ 1..) = usize::try_from(unsafe { libc::sysconf(libc::_SC_LEVEL3_CACHE_SIZE) }) {
        return bytes;
    }
    32 << 20
}
