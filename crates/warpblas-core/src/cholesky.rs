//! The part of a Cholesky factorisation that backends implement. The rest is products and solves.

use crate::{DType, Operand};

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
}
