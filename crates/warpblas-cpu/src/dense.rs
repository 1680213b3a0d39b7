//! Products of general matrices on one thread: the only place that calls faer.

use std::cell::Cell;

use faer::linalg::matmul::matmul_with_conj;
use faer::{Accum, Conj, MatMut, MatRef, Par};
use warpblas_core::{Operand, Result};

use crate::number::{Factor, Number};
use crate::pool::Threads;
use crate::{map, matvec, scratch};

/// Up to this many multiply-adds, faer packs nothing.
const UNPACKED: usize = 16 * 16 * 16;

/// `c = alpha a b + beta c`.
pub unsafe fn multiply<S: Number>(c: &Operand, alpha: Factor<S>, [a, b]: [&Operand; 2], beta: Factor<S>) -> Result<()> {
    let conj = |a: &Operand| if a.conjugate { Conj::Yes } else { Conj::No };
    // SAFETY: the caller's promise. faer's views are pointers and strides, and it reads nothing between.
    unsafe {
        // Vectors stay with our loops, which take any stride and do not depend on alignment.
        if c.cols == 1 {
            return matvec::product::<S>(c, alpha, [a, b], beta, Threads::Caller);
        } else if c.rows == 1 {
            return matvec::product::<S>(&c.t(), alpha, [&b.t(), &a.t()], beta, Threads::Caller);
        } else if a.cols == 1 {
            return matvec::rank_one(c, alpha, [a, b], beta, Threads::Caller);
        } else if !c.runs_down_columns() {
            return multiply(&c.t(), alpha, [&b.t(), &a.t()], beta);
        }
        if c.rows.saturating_mul(c.cols).saturating_mul(a.cols) > UNPACKED {
            check_room_for_packing()?;
        }
        let accumulate = if beta.is_zero() {
            Accum::Replace
        } else {
            map::rescale::<S>(c, beta, Threads::Caller)?;
            Accum::Add
        };
        let view =
            |a: &Operand| MatRef::from_raw_parts(a.address as *const S, a.rows, a.cols, a.row_stride, a.col_stride);
        let out = MatMut::from_raw_parts_mut(c.address as *mut S, c.rows, c.cols, c.row_stride, c.col_stride);
        matmul_with_conj(out, accumulate, view(a), conj(a), view(b), conj(b), alpha.value, Par::Seq);
    }
    Ok(())
}

/// A thread's first packed product makes faer reserve twice the last-level cache, and abort if it
/// cannot. Reserving as much just before turns that into an error.
fn check_room_for_packing() -> Result<()> {
    thread_local! {
        static CHECKED: Cell<bool> = const { Cell::new(false) };
    }
    if !CHECKED.get() {
        scratch::with_bytes(2 * last_level_cache() + (1 << 20), &mut |address| {
            std::hint::black_box(address);
            Ok(())
        })?;
        CHECKED.set(true);
    }
    Ok(())
}

fn last_level_cache() -> usize {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only asks.
    if let Ok(bytes @ 1..) = usize::try_from(unsafe { libc::sysconf(libc::_SC_LEVEL3_CACHE_SIZE) }) {
        return bytes;
    }
    32 << 20
}
