//! Reductions of a vector, as a tree whose shape depends only on the length.

use std::ops::Range;
use std::sync::OnceLock;

use warpblas_core::{DType, Element, Reduce, Reduction, Result};

use crate::batch::member;
use crate::crew::Apart;
use crate::line::{Line, dot, fold, vectorized};
use crate::number::{Number, Stored, power_of_two, store};
use crate::pool::{self, Cuts, Threads};

/// Elements in a leaf of the tree. It stays in the nearest cache, should it be needed twice.
const LEAF: usize = 2048;
/// The most subtrees that threads share.
const SUBTREES: usize = 64;

type Part<T> = <<T as Stored>::Wide as Number>::Part;

pub unsafe fn run<T: Stored>(op: &Reduce) -> Result<()> {
    // SAFETY: the caller's promise. The result has the type that its reduction names.
    unsafe {
        let x = Line::<T>::vector(&member(op.x, 0));
        match op.reduction {
            Reduction::Dot { y, sum } => {
                let y = Line::<T>::vector(&member(y, 0));
                if T::DTYPE == DType::F32 && sum == DType::F64 {
                    store(op.result, total(x, y, |x, y| x.to_c64().re * y.to_c64().re)?);
                } else {
                    let leaf = |range: Range<usize>| {
                        vectorized(
                            #[inline(always)]
                            move || dot(x.part(range.clone()), y.part(range)),
                        )
                    };
                    store(op.result, tree(x.len, &leaf, |a, b| a + b)?);
                }
            }
            Reduction::Sum => store(op.result, total(x, x, move |stored, _| x.value(stored))?),
            Reduction::AbsSum => store(op.result, total(x, x, |x, _| x.widen().magnitude())?),
            Reduction::Norm => store(op.result, Part::<T>::from_c64(norm(x)?.into())),
            Reduction::MaxIndex => store(op.result, first_extreme(x, 0)? as u64),
            Reduction::MinIndex => store(op.result, first_extreme(x, -1)? as u64),
            Reduction::Position { smallest, narrow } => {
                let position = first_extreme(x, -i64::from(smallest))? + x.len.min(1);
                if narrow { store(op.result, position as u32) } else { store(op.result, position as u64) }
            }
        }
    }
    Ok(())
}

fn tree<A: Copy + Send + Sync>(
    len: usize,
    leaf: &(dyn Fn(Range<usize>) -> A + Sync),
    merge: fn(A, A) -> A,
) -> Result<A> {
    fn subtree<A>(range: Range<usize>, leaf: &(dyn Fn(Range<usize>) -> A + Sync), merge: fn(A, A) -> A) -> A {
        if range.len() <= LEAF {
            return leaf(range);
        }
        let middle = range.start + (range.len() / 2).next_multiple_of(LEAF);
        merge(subtree(range.start..middle, leaf, merge), subtree(middle..range.end, leaf, merge))
    }
    if len < 16 * LEAF {
        return Ok(subtree(0..len, leaf, merge));
    }
    let cuts = Cuts::new(len, SUBTREES, LEAF);
    let results = [const { Apart(OnceLock::new()) }; SUBTREES];
    let piece = pool::PIECE.div_ceil(cuts.range(0).len());
    pool::for_shares(Threads::Pool.for_pass(len), cuts.count(), [1, piece], |indices| {
        indices.for_each(|index| _ = results[index].0.set(subtree(cuts.range(index), leaf, merge)));
        Ok(())
    })?;
    let mut results = results.each_ref().map(|result| result.0.get().copied());
    for step in (0..SUBTREES.ilog2()).map(|level| 1 << level) {
        for left in (0..SUBTREES).step_by(2 * step) {
            results[left] = results[left].into_iter().chain(results[left + step]).reduce(merge);
        }
    }
    Ok(results[0].expect("a long vector has subtrees"))
}

/// The sum of `term(x, y)` over one leaf.
unsafe fn leaf_total<T: Stored, S: Number>(x: Line<T>, y: Line<T>, term: impl Fn(T, T) -> S) -> S {
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe { fold::<1, 16, _, _>(([x], y), S::ZERO, term, |a, b| a + b)[0] },
    )
}

unsafe fn total<T: Stored, S: Number>(x: Line<T>, y: Line<T>, term: impl Fn(T, T) -> S + Copy + Sync) -> Result<S> {
    // SAFETY: the caller's promise.
    tree(x.len, &|range| unsafe { leaf_total(x.part(range.clone()), y.part(range), term) }, |a, b| a + b)
}

/// Blue's three sums, chosen for each leaf instead of each element: nearly all leaves need no scaling.
unsafe fn norm<T: Stored>(x: Line<T>) -> Result<f64> {
    const UP: f64 = power_of_two(600);
    const DOWN: f64 = power_of_two(-600);
    let leaf = |range: Range<usize>| {
        let x = x.part(range);
        let squares = |scale: f64| {
            let square = move |x: T, _| {
                let z = x.widen().to_c64() * scale;
                if T::COMPLEX { z.norm_sqr() } else { z.re * z.re }
            };
            // SAFETY: the caller's promise.
            unsafe { leaf_total(x, x, square) }
        };
        match squares(1.0) {
            sum if sum < 1e-280 => [squares(UP), 0.0, 0.0],
            sum if sum > 1e280 => [0.0, 0.0, squares(DOWN)],
            sum => [0.0, sum, 0.0],
        }
    };
    let [small, medium, large] = tree(x.len, &leaf, |a, b| std::array::from_fn(|i| a[i] + b[i]))?;
    // A NaN is in `medium`, and reaches the result by either of the first two ways.
    Ok(if large > 0.0 {
        (large + medium * DOWN * DOWN).sqrt() * UP
    } else if medium != 0.0 {
        (medium + small * DOWN * DOWN).sqrt()
    } else {
        small.sqrt() * DOWN
    })
}

/// The first NaN, or else the first element whose magnitude's bits, xor `flip`, are the largest.
unsafe fn first_extreme<T: Stored>(x: Line<T>, flip: i64) -> Result<usize> {
    let rank = move |x: T| {
        let magnitude: f64 = x.widen().magnitude().into();
        if magnitude.is_nan() { i64::MAX } else { magnitude.to_bits() as i64 ^ flip }
    };
    let leaf = |range: Range<usize>| {
        let (start, x) = (range.start, x.part(range));
        let best = vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise.
            move || unsafe { fold::<1, 16, _, _>(([x], x), i64::MIN, |x, _| rank(x), i64::max)[0] },
        );
        (best, start)
    };
    let (best, start) = tree(x.len, &leaf, |first, second| if second.0 > first.0 { second } else { first })?;
    // SAFETY: the caller's promise.
    Ok((start..x.len).find(|&index| rank(unsafe { x.load(index) }) == best).unwrap_or(0))
}
