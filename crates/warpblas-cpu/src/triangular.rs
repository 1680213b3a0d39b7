//! Triangular products and solves in place. Halving leaves most of the work to general products, and
//! small blocks on the diagonal divide by it: a reciprocal would overflow for a subnormal.

use std::ops::Range;

use warpblas_core::{Operand, Result, Triangle, Triangular};

use crate::line::{Line, add_multiples, around, dot, element, vectorized};
use crate::number::{Factor, Number};
use crate::pool::{self, Threads};
use crate::product::{general_block, halves};
use crate::{direct, map, product};

/// The order of the blocks that are not halved again.
const BLOCK: usize = 16;
/// The same where there are [`direct`] loops.
const DIRECT_BLOCK: usize = 64;
/// Columns of `b` that such a block works on at once, a vector lane each.
const LANES: usize = 16;

/// What is done with a triangle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// `b = a b`.
    Multiply,
    /// `b = inverse(a) b`.
    Solve,
}

/// The cost of either action on `b`, in the units of [`Threads::worth`].
pub fn work(b: &Operand) -> usize {
    product::work(b, b.rows.div_ceil(2))
}

pub unsafe fn run<S: Number>(op: &Triangular, action: Action, threads: Threads) -> Result<()> {
    let Triangular { a, b, .. } = op;
    // Columns of `b` are independent. When they are too few to share out, the products inside are shared.
    let workers = threads.worth(work(b));
    let (workers, inside) =
        if workers > 1 && b.cols >= 2 * LANES * workers { (workers, Threads::Caller) } else { (1, threads) };
    // SAFETY: the caller's promise, and the ranges of columns are disjoint.
    pool::for_ranges(workers, b.cols, |cols| unsafe {
        let (alpha, b) = (Factor::<S>::read(op.alpha), b.block(0..b.rows, cols));
        if action == Action::Solve {
            map::rescale::<S>(&b, alpha, inside)?;
        }
        match S::loops() {
            _ if b.cols > 1 => on_matrix::<S>(a, &b, action, inside)?,
            Some(loops) if direct::has_lines(a) => (loops.triangular_vector)(a, &b, action)?,
            _ => on_vector::<S>(a, Line::vector(&b), action),
        }
        if action == Action::Multiply {
            map::rescale::<S>(&b, alpha, inside)?;
        }
        Ok(())
    })
}

/// The rows in the order in which a solve finds them. A product takes the reverse, so as to use each
/// row before it overwrites it.
#[inline(always)]
fn order(a: &Operand, action: Action) -> impl Iterator<Item = usize> {
    let (n, forward) = (a.rows, is_lower(a) == (action == Action::Solve));
    (0..n).map(move |step| if forward { step } else { n - 1 - step })
}

fn is_lower(a: &Operand) -> bool {
    a.structure.triangle() == Some(Triangle::Lower)
}

/// The stored rows of a column, without the diagonal.
#[inline(always)]
fn off_diagonal(a: &Operand, col: usize) -> Range<usize> {
    let [above, below] = around(a.structure.rows_of(col, a.rows), col);
    if above.is_empty() { below } else { above }
}

/// Any storage of `a`, read in the direction in which it lies.
unsafe fn on_vector<S: Number>(a: &Operand, x: Line<S>, action: Action) {
    let (by_columns, across) = (a.runs_down_columns(), a.t());
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise, and only stored elements are read.
        || unsafe {
            for i in order(a, action) {
                let diagonal = |value: S| match action {
                    _ if a.structure.unit_diagonal => value,
                    Action::Multiply => value * element::<S>(a, i, i),
                    Action::Solve => value.over(element::<S>(a, i, i)),
                };
                let old = x.get(i);
                let new = if by_columns {
                    let (rows, new) = (off_diagonal(a, i), diagonal(old));
                    let factor = if action == Action::Solve { S::ZERO - new } else { old };
                    add_multiples(x.part(rows.clone()), [Line::<S>::of(a, rows, i)], [factor]);
                    new
                } else {
                    let cols = off_diagonal(&across, i);
                    let others = dot(Line::of(&across, cols.clone(), i), x.part(cols));
                    if action == Action::Solve { diagonal(old - others) } else { diagonal(old) + others }
                };
                x.set(i, new);
            }
        },
    );
}

unsafe fn on_matrix<S: Number>(a: &Operand, b: &Operand, action: Action, threads: Threads) -> Result<()> {
    // SAFETY: the caller's promise, for blocks of the same operands. The two halves of `b` are disjoint.
    unsafe {
        if let Some(loops) = S::loops().filter(|_| a.rows <= DIRECT_BLOCK) {
            (loops.triangular)(S::ONE, a, b, action);
            return Ok(());
        } else if a.rows <= BLOCK {
            return on_block::<S>(a, b, action);
        }
        let [top, bottom] = halves(0..a.rows, BLOCK);
        let (source, target) = if is_lower(a) { (top, bottom) } else { (bottom, top) };
        let rows_of_b = |rows: &Range<usize>| b.block(rows.clone(), 0..b.cols);
        let half = |rows: &Range<usize>| {
            on_matrix::<S>(&a.block(rows.clone(), rows.clone()), &rows_of_b(rows), action, threads)
        };
        let (first, sign, last) = match action {
            Action::Multiply => (&target, S::ONE, &source),
            Action::Solve => (&source, S::ZERO - S::ONE, &target),
        };
        half(first)?;
        let inputs = [&general_block(a, target.clone(), source.clone()), &rows_of_b(&source)];
        product::tiled(&rows_of_b(&target), Factor { value: sign }, inputs, Factor::ONE, threads)?;
        half(last)
    }
}

/// A block of at most [`BLOCK`] rows.
#[inline(never)]
unsafe fn on_block<S: Number>(a: &Operand, b: &Operand, action: Action) -> Result<()> {
    let (across, mut entries, mut x) = (a.t(), [[S::ZERO; BLOCK]; BLOCK], [[S::ZERO; LANES]; BLOCK]);
    let others: [_; BLOCK] = std::array::from_fn(|i| if i < a.rows { off_diagonal(&across, i) } else { 0..0 });
    // SAFETY: the caller's promise, only stored elements are read, and `x` holds each part of `b`.
    unsafe {
        for (i, row) in entries.iter_mut().enumerate().take(a.rows) {
            for j in others[i].clone() {
                let entry = element::<S>(a, i, j);
                row[j] = if action == Action::Solve { S::ZERO - entry } else { entry };
            }
            if !a.structure.unit_diagonal {
                row[i] = element::<S>(a, i, i);
            }
        }
        for cols in pool::pieces(0..b.cols, LANES) {
            let part = b.block(0..b.rows, cols);
            let lanes = |x: &mut [[S; LANES]; BLOCK]| {
                Operand::strided(x.as_mut_ptr() as u64, S::DTYPE, [part.rows, part.cols], [LANES as isize, 1])
            };
            map::copy::<S>(&lanes(&mut x), &part, Threads::Caller)?;
            vectorized(
                #[inline(always)]
                || {
                    for i in order(a, action) {
                        let (mut row, diagonal) = (x[i], (!a.structure.unit_diagonal).then_some(entries[i][i]));
                        if let (Action::Multiply, Some(diagonal)) = (action, diagonal) {
                            row.iter_mut().for_each(|value| *value *= diagonal);
                        }
                        for j in others[i].clone() {
                            for lane in 0..LANES {
                                row[lane] += entries[i][j] * x[j][lane];
                            }
                        }
                        if let (Action::Solve, Some(diagonal)) = (action, diagonal) {
                            row.iter_mut().for_each(|value| *value = value.over(diagonal));
                        }
                        x[i] = row;
                    }
                },
            );
            map::copy::<S>(&part, &lanes(&mut x), Threads::Caller)?;
        }
    }
    Ok(())
}
