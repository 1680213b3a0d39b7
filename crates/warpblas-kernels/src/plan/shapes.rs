//! What every family asks of a shape: how it is aligned, and how it is cut into launches.

use std::ops::Range;

use warpblas_core::{Batch, Error, ErrorKind, Operand, Product, Result, Triangular};

pub(super) use crate::parts::upright;

/// Whether accesses of 16 bytes can run down the columns. A list counts as aligned: a kernel must look at each of its matrices.
pub(super) fn has_aligned_columns(matrix: &Operand, count: usize) -> bool {
    let is_aligned = |stride: isize| stride % (16 / matrix.dtype.bytes() as isize) == 0;
    let is_batch_aligned = match matrix.batch {
        Batch::Strided(stride) => matrix.address.is_multiple_of(16) && (count == 1 || is_aligned(stride)),
        Batch::List(_) => true,
    };
    is_batch_aligned
        && (matrix.rows == 1 || matrix.row_stride == 1)
        && (matrix.cols == 1 || is_aligned(matrix.col_stride))
}

/// Whether such accesses can run neither down the columns nor along the rows.
pub(super) fn is_unaligned(matrix: &Operand, count: usize) -> bool {
    !has_aligned_columns(matrix, count) && !has_aligned_columns(&matrix.t(), count)
}

/// How many problems of `blocks` blocks each fit in one grid.
pub(super) fn per_grid(blocks: usize) -> Result<usize> {
    match i32::MAX as usize / blocks {
        0 => Err(Error::new(ErrorKind::TooLarge, "the output has more parts than a GPU has blocks")),
        problems => Ok(problems),
    }
}

/// `0..len`, `step` at a time.
pub(super) fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Some of the products of a batch.
pub(super) fn part_of_batch(whole: Product, batch: Range<usize>) -> Product {
    let [a, b, c] = [whole.a, whole.b, whole.c].map(|operand| operand.skip_batch(batch.start));
    Product { a, b, c, count: batch.len(), ..whole }
}

/// The batch, `at_once` systems at a time.
pub(super) fn parts_of_batch(whole: Triangular, at_once: usize) -> impl Iterator<Item = Triangular> {
    ranges(whole.count, at_once).map(move |batch| {
        let (a, b) = (whole.a.skip_batch(batch.start), whole.b.skip_batch(batch.start));
        Triangular { a, b, count: batch.len(), ..whole }
    })
}
