//! Batches: many problems get a thread each, and a few get all the threads in turn.

use warpblas_core::{Batch, Formula, Map, Operand, Product, Result, Triangular};

use crate::number::{Number, Stored, load};
use crate::pool::{self, Threads};
use crate::triangular::Action;
use crate::{map, product, triangular};

/// What starting on one more matrix costs, in the units of [`Threads::worth`].
const OVERHEAD: usize = 256;

pub unsafe fn map<T: Stored>(op: &Map) -> Result<()> {
    // SAFETY: the caller's promise covers each matrix of the batch, and the outputs are disjoint.
    for_each(op.count, op.out.rows.saturating_mul(op.out.cols), &|index, threads| unsafe {
        let formula = match op.formula {
            Formula::Copy { x } => Formula::Copy { x: member(x, index) },
            Formula::Scale { .. } => op.formula,
            Formula::Multiply { x, y } => Formula::Multiply { x: member(x, index), y: member(y, index) },
            Formula::Combine { alpha, x, beta, y } => {
                // An operand that is not read need not have a list either.
                let used = |factor, a| match crate::Factor::<T::Wide>::read(factor).is_zero() {
                    true => a,
                    false => member(a, index),
                };
                Formula::Combine { alpha, x: used(alpha, x), beta, y: used(beta, y) }
            }
        };
        map::run::<T>(&member(op.out, index), &formula, threads)
    })
}

pub unsafe fn product<T: Stored>(op: &Product) -> Result<()> {
    // SAFETY: as in `map`.
    for_each(op.count, product::work(&op.c, op.a.cols), &|index, threads| unsafe {
        let (a, b, c) = (member(op.a, index), member(op.b, index), member(op.c, index));
        product::run::<T>(&Product { a, b, c, count: 1, ..*op }, threads)
    })
}

pub unsafe fn triangular<S: Number>(op: &Triangular, action: Action) -> Result<()> {
    // SAFETY: as in `map`.
    for_each(op.count, triangular::work(&op.b), &|index, threads| unsafe {
        let (a, b) = (member(op.a, index), member(op.b, index));
        triangular::run::<S>(&Triangular { a, b, count: 1, ..*op }, action, threads)
    })
}

#[inline]
pub fn for_each(count: usize, work: usize, problem: &(impl Fn(usize, Threads) -> Result<()> + Sync)) -> Result<()> {
    let across = Threads::Pool.worth(work.saturating_add(OVERHEAD).saturating_mul(count)).min(count);
    if across <= 1 || (count < 4 * across && Threads::Pool.worth(work) >= across) {
        return (0..count).try_for_each(|index| problem(index, Threads::Pool));
    }
    pool::for_ranges(across, count, |mut indices| indices.try_for_each(|index| problem(index, Threads::Caller)))
}

/// One matrix of a batch.
#[inline]
pub unsafe fn member(a: Operand, index: usize) -> Operand {
    let a = a.skip_batch(index);
    let base = match a.batch {
        Batch::Strided(_) => 0,
        // SAFETY: the caller promises an entry for each matrix.
        Batch::List(entry) => unsafe { load::<u64>(entry) },
    };
    Operand { address: a.address.wrapping_add(base), batch: Batch::Strided(0), ..a }
}
