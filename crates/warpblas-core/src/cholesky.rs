//! The Cholesky factorisation, as factorisations of small blocks with products and solves between them.

use std::ops::Range;

use crate::{Coefficient, DType, MathMode, Mirror, Op, Operand, Product, Result, Triangular};

/// Replaces a block on the diagonal with its factor `l`, for which `l lᴴ` is the block.
///
/// The imaginary parts of the diagonal are ignored, and become zero. A column fails if the number whose root
/// it takes is not positive and finite; the block is then left with any values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cholesky {
    /// A lower triangle in full storage, not empty, of at most the [largest order](Self::largest_order) and not 16-bit.
    pub a: Operand,
    /// The number, in the whole matrix, of its first column.
    pub first_column: usize,
    /// The address of a `u64`. If that is zero and a column fails, it becomes the first such column's number plus one.
    pub status: u64,
}

impl Cholesky {
    /// What fits in the registers of one block of a GPU's threads.
    pub const fn largest_order(dtype: DType) -> usize {
        if matches!(dtype, DType::C64) { 64 } else { 128 }
    }

    /// Gives `run` the operations that factor `self`, which may be of any order, in blocks of `block` columns.
    pub fn in_blocks(self, block: usize, math: MathMode, run: &mut dyn FnMut(Op) -> Result<()>) -> Result<()> {
        if self.a.is_empty() { Ok(()) } else { self.columns(0..self.a.cols, block, math, run) }
    }

    /// Finishes `cols`, from which those before them have been subtracted.
    ///
    /// Halving puts nearly all the work into a few large products. Each half goes down to the last row, so that
    /// a block costs one solve and not one for each level of the halving.
    fn columns(
        self,
        cols: Range<usize>,
        block: usize,
        math: MathMode,
        run: &mut dyn FnMut(Op) -> Result<()>,
    ) -> Result<()> {
        let (a, below) = (self.a, cols.end..self.a.rows);
        if cols.len() <= block {
            let diagonal = a.block(cols.clone(), cols.clone());
            run(Op::Cholesky(Self { a: diagonal, first_column: self.first_column + cols.start, ..self }))?;
            // `x lᴴ = b`, transposed.
            let (a, b) = (diagonal.conj(), a.block(below, cols).t());
            return run(Op::Solve(Triangular { alpha: Coefficient::ONE, a, b, count: 1, math }));
        }
        let middle = cols.start + cols.len().div_ceil(block).div_ceil(2) * block;
        let (left, right) = (cols.start..middle, middle..cols.end);
        self.columns(left.clone(), block, math, run)?;
        let (alpha, beta, b) =
            (Coefficient::real(-1.0), Coefficient::ONE, a.block(right.clone(), left.clone()).t().conj());
        for (rows, mirror) in [(right.clone(), Mirror::Hermitian), (below, Mirror::None)] {
            let (a, c) = (a.block(rows.clone(), left.clone()), a.block(rows, right.clone()).mirrored(mirror));
            run(Op::Product(Product { alpha, a, b, beta, c, symmetrized: false, count: 1, math }))?;
        }
        self.columns(right, block, math, run)
    }
}
