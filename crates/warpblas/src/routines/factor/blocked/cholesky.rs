//! Cholesky. Each task of the tile runtime that factors a diagonal tile runs this too.

use std::ops::Range;

use warpblas_core::{Cholesky, DType, FactorStep, Mirror, Operand, Substitute, Triangle};

use super::{Steps, halves};
use crate::Result;

/// The CPU's loops over a block are slow beside its products.
const CPU_BLOCK: usize = 32;

impl Steps<'_> {
    /// Factors a square triangle.
    pub fn cholesky(&self, a: Operand, status: Operand) -> Result<()> {
        // The transpose of `u` is the lower factor of the transpose.
        let a = if a.structure.triangle() == Some(Triangle::Lower) { a } else { a.t() };
        let factor = |steps: &Steps<'_>, cols| steps.cholesky_columns(a, status, cols);
        if a.is_empty() {
            self.clear(status)
        } else if self.looks_ahead(&a) {
            self.look_ahead(&a, &factor, &|steps, done, cols| steps.cholesky_update(a, done, cols))
        } else {
            factor(self, 0..a.cols)
        }
    }

    /// Finishes `cols`, from which those before them have been subtracted.
    ///
    /// Each half goes down to the last row, so that a block costs one solve and not one for each level of the halving.
    fn cholesky_columns(&self, a: Operand, status: Operand, cols: Range<usize>) -> Result<()> {
        let block = if self.call.handle.device().is_cpu() { CPU_BLOCK } else { Cholesky::largest_order(a.dtype) };
        if cols.len() <= block {
            let diagonal = a.block(cols.clone(), cols.clone());
            self.step(FactorStep::Cholesky(Cholesky { a: diagonal, first: cols.start, status }))?;
            // `x lᴴ = b`, transposed.
            return self.solve(diagonal.conj(), a.block(cols.end..a.rows, cols).t());
        }
        let [left, right] = halves(cols, block);
        self.cholesky_columns(a, status, left.clone())?;
        self.cholesky_update(a, left, right.clone())?;
        self.cholesky_columns(a, status, right)
    }

    /// Subtracts the columns that are `done` from later ones.
    fn cholesky_update(&self, a: Operand, done: Range<usize>, cols: Range<usize>) -> Result<()> {
        let across = a.block(cols.clone(), done.clone()).t().conj();
        [(cols.clone(), Mirror::Hermitian), (cols.end..a.rows, Mirror::None)].into_iter().try_for_each(
            |(rows, mirror)| {
                self.subtract(a.block(rows.clone(), done.clone()), across, a.block(rows, cols.clone()).mirrored(mirror))
            },
        )
    }

    pub fn cholesky_solve(&self, factor: Operand, b: Operand) -> Result<()> {
        let lower = if factor.structure.triangle() == Some(Triangle::Lower) { factor } else { factor.t().conj() };
        let (upper, pivots, math) = (lower.t().conj(), Operand::absent(DType::I32), self.call.handle.math_mode());
        self.substitute(Substitute { lower, upper, pivots, swaps_last: false, b, inverts: false, math })
    }
}
