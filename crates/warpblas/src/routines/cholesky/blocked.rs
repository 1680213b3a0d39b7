//! The factorisation as a recursion over operations: small blocks, with products and solves between them.
//!
//! Every backend runs these same operations. So does each task of the tile runtime that factors a diagonal tile.

use std::ops::Range;

use warpblas_core::{Cholesky, Coefficient, MathMode, Mirror, Op, Operand, Product, Triangle, Triangular};

use crate::handle::{Access, Call};
use crate::{Error, ErrorKind, Result};

/// The CPU's loops over a block are slow beside its products.
const CPU_BLOCK: usize = 32;

impl Call<'_> {
    /// Factors a square triangle, whose first column has this number in an error, and waits.
    pub(crate) fn factor(&self, a: Operand, first_column: usize) -> Result<()> {
        // The transpose of `u` is the lower factor of the transpose.
        let a = if a.structure.triangle() == Some(Triangle::Lower) { a } else { a.t() };
        let block = if self.handle.device().is_cpu() { CPU_BLOCK } else { Cholesky::largest_order(a.dtype) };
        let status = self.handle.with_host_values(self.routine, 0u64, |source, status| {
            let report = [Access { name: "the status", source, writes: true, operand: None }];
            let (whole, math) = (Cholesky { a, first_column, status }, self.handle.math_mode());
            let blocked = Blocked { whole, block, math, run: &|op| self.run_with(&op, &report) };
            if a.is_empty() { Ok(()) } else { blocked.columns(0..a.cols) }
        })?;
        let Some(column) = (status as usize).checked_sub(1) else { return Ok(()) };
        let text = format_args!("the matrix is not positive definite: it fails at column {column}, counted from 0");
        Err(Error::new(ErrorKind::NotPositiveDefinite { column }, text).during(self.routine))
    }
}

/// One factorisation under way. Its status stays on the device until the end.
struct Blocked<'a> {
    /// As an op, but of any order.
    whole: Cholesky,
    /// The most columns in a block.
    block: usize,
    math: MathMode,
    run: &'a dyn Fn(Op) -> Result<()>,
}

impl Blocked<'_> {
    /// Finishes `cols`, from which those before them have been subtracted.
    ///
    /// Halving puts nearly all the work into a few large products. Each half goes down to the last row, so that
    /// a block costs one solve and not one for each level of the halving.
    fn columns(&self, cols: Range<usize>) -> Result<()> {
        let Self { whole, block, math, run } = *self;
        let (a, below) = (whole.a, cols.end..whole.a.rows);
        if cols.len() <= block {
            let diagonal = a.block(cols.clone(), cols.clone());
            run(Op::Cholesky(Cholesky { a: diagonal, first_column: whole.first_column + cols.start, ..whole }))?;
            // `x lᴴ = b`, transposed.
            let (a, b) = (diagonal.conj(), a.block(below, cols).t());
            return run(Op::Solve(Triangular { alpha: Coefficient::ONE, a, b, count: 1, math }));
        }
        let middle = cols.start + cols.len().div_ceil(block).div_ceil(2) * block;
        let (left, right) = (cols.start..middle, middle..cols.end);
        self.columns(left.clone())?;
        let (alpha, beta, b) =
            (Coefficient::real(-1.0), Coefficient::ONE, a.block(right.clone(), left.clone()).t().conj());
        for (rows, mirror) in [(right.clone(), Mirror::Hermitian), (below, Mirror::None)] {
            let (a, c) = (a.block(rows.clone(), left.clone()), a.block(rows, right.clone()).mirrored(mirror));
            run(Op::Product(Product { alpha, a, b, beta, c, symmetrized: false, count: 1, math }))?;
        }
        self.columns(right)
    }
}
