//! `c = a b` on data that is made line by line, for the cases that try kernels whose arithmetic depends on the data.

use num_complex::Complex64;
use warpblas::{Field, Handle, MathMode, Result};
use warpblas_core::DType;

use super::all;
use crate::Failure;
use crate::dice::Dice;
use crate::operand::{At, Operand, Placed, Role, Shape};
use crate::oracle::{Bound, Lines, Sum, check_exact};

/// What the lines of the two inputs are like: the rows of a and the columns of b, or the other way round.
pub(super) trait Pattern: Copy + std::fmt::Debug {
    /// The lines of the first input and of the second, one after another, for so many `lines` of each.
    fn lines(self, dtype: DType, lines: [usize; 2], depth: usize, dice: &mut Dice) -> [Vec<Complex64>; 2];
    /// Whether its products in `dtype` must be exact.
    fn is_exact(self, dtype: DType) -> bool;
    /// Whether the terms of each sum are alike and have no mean, so that the norm of the error is bounded too.
    fn has_zero_mean(self) -> bool;

    /// What it asks of c beyond the contract.
    fn check_more(self, _c: &Operand, _depth: usize, _sum: &dyn Fn(At) -> Sum) -> Result<(), String> {
        Ok(())
    }

    /// Fills a and b. The first input is b if they are `swapped`.
    fn fill(self, operands: &mut [Operand], swapped: bool, dice: &mut Dice) {
        let [a, b, _] = operands else { unreachable!("a product has three matrices") };
        let (lines, depth) = (in_order([a.shape.rows, b.shape.cols], swapped), a.shape.cols);
        let [rows, cols] = in_order(self.lines(a.shape.dtype, lines, depth, dice), swapped);
        a.fill_with(&mut |at| rows[at.row * depth + at.col]);
        b.fill_with(&mut |at| cols[at.col * depth + at.row]);
    }

    /// Holds the operands `after` a call to the [`products`] of its inputs.
    fn judge(self, after: &[Operand], sums: &[Sum], math: MathMode) -> Result<(), String> {
        let (c, depth) = (&after[2], after[0].shape.cols);
        let sum = |at: At| sums[at.col * c.shape.rows + at.row];
        if self.is_exact(c.shape.dtype) {
            // The sign of a zero is not promised, and adding zero drops it.
            let mut unsigned = c.clone();
            unsigned.fill_with(&mut |at| c.get(at) + Complex64::ZERO);
            return check_exact(&unsigned, &|at| sum(at).rounded() + Complex64::ZERO);
        }
        self.check_more(c, depth, &sum)?;
        Bound::for_product(c.shape.dtype, depth, math, true, self.has_zero_mean()).check_all(c, &|at| Some(sum(at)))
    }
}

fn in_order<T>([first, second]: [T; 2], swapped: bool) -> [T; 2] {
    if swapped { [second, first] } else { [first, second] }
}

#[derive(Clone, Copy)]
pub(super) struct Gemm {
    pub dtype: DType,
    pub call: fn(&Handle, &mut [Placed<'_>]) -> Result<()>,
}

impl Gemm {
    pub fn of<T: Field>() -> Self {
        let call = |blas: &Handle, placed: &mut [Placed<'_>]| {
            let ([a, b, c], [one, zero]) = (all(placed), [1.0, 0.0].map(|value: f64| T::from_c64(value.into())));
            blas.gemm::<T>(one, a.matrix()?, b.matrix()?, zero, c.matrix_mut()?)
        };
        Self { dtype: T::DTYPE, call }
    }

    /// a, b and c, for the lines of the first input, those of the second, and the depth.
    pub fn matrices(self, [first, second, k]: [usize; 3], swapped: bool) -> [(&'static str, Role, Shape); 3] {
        let [m, n] = in_order([first, second], swapped);
        [("a", Role::Input, m, k), ("b", Role::Input, k, n), ("c", Role::Output, m, n)]
            .map(|(name, role, rows, cols)| (name, role, Shape::new(self.dtype, rows, cols)))
    }

    /// Captures the call on `blank` operands with each of `handles`, and replays each graph on one kind of data after another.
    pub fn replay(
        self,
        handles: &[Handle],
        (blank, swapped): (&[Operand], bool),
        kinds: &[impl Pattern],
        dice: &mut Dice,
    ) -> Result<(), Failure> {
        let mut graphs = Vec::new();
        for blas in handles {
            let mut placed = blank.iter().map(|operand| Placed::upload(blas, operand)).collect::<Result<Vec<_>>>()?;
            graphs.push((blas, blas.capture(|blas| (self.call)(blas, &mut placed))?, placed));
        }
        for &data in kinds {
            let mut operands = blank.to_vec();
            data.fill(&mut operands, swapped, dice);
            let sums = products(&operands);
            for (index, (blas, graph, placed)) in graphs.iter_mut().enumerate() {
                placed.iter_mut().zip(&operands).try_for_each(|(placed, operand)| placed.refill(blas, operand))?;
                blas.replay(graph)?;
                let after = placed.iter().map(|placed| placed.download(blas)).collect::<Result<Vec<_>>>()?;
                let outcome = data.judge(&after, &sums, MathMode::Default);
                outcome
                    .map_err(|text| format!("{text}\nin graph {index}, replayed on {data:?}, swapped: {swapped}"))?;
            }
        }
        Ok(())
    }
}

/// The sums of a times b, column after column.
pub(super) fn products(operands: &[Operand]) -> Vec<Sum> {
    let (rows, columns, mut sums) = (Lines::rows(&operands[0]), Lines::columns(&operands[1]), Vec::new());
    operands[2].shape.for_each(&mut |at| sums.push(rows.product(&columns, at)));
    sums
}
