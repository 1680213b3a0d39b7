//! Operands in cuBLAS's terms.

use warpblas_core::{Batch, Operand};

use crate::engine::cublas::arguments::Transpose;

/// The largest size or step that cuBLAS gets. Many of its kernels count in 32 bits, even behind the 64-bit functions.
pub(super) const MOST: usize = i32::MAX as usize;

/// A matrix as what is done to a column-major one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dense {
    pub address: u64,
    pub transpose: Transpose,
    pub ld: usize,
    /// Elements from one matrix of the batch to the next.
    pub stride: usize,
}

impl Dense {
    /// `count` matrices, a fixed step apart.
    pub fn of(operand: Operand, count: usize) -> Option<Self> {
        Self::plain(operand, count).or_else(|| {
            let transpose = if operand.conjugate { Transpose::Conjugate } else { Transpose::Yes };
            Some(Self { transpose, ..Self::plain(Operand { conjugate: false, ..operand.t() }, count)? })
        })
    }

    /// The same, if they are column-major as they stand.
    pub fn plain(operand: Operand, count: usize) -> Option<Self> {
        let Operand { address, rows, cols, .. } = operand;
        let Batch::Strided(stride) = operand.batch else { return None };
        let stride = if count == 1 { 0 } else { usize::try_from(stride).ok()? };
        let ld = if cols == 1 { rows } else { usize::try_from(operand.col_stride).ok()? };
        let columns = (rows == 1 || operand.row_stride == 1) && ld >= rows && !operand.is_packed();
        (columns && !operand.conjugate && is_aligned(operand) && ld.max(cols) <= MOST).then_some(Self {
            address,
            transpose: Transpose::No,
            ld,
            stride,
        })
    }
}

/// cuBLAS loads a complex number in one access, while ours need only be aligned to one part.
fn is_aligned(operand: Operand) -> bool {
    operand.address.is_multiple_of(operand.dtype.bytes() as u64)
}
