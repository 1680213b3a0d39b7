//! Reading a rank's part of an array.

use std::ops::Range;

use warpblas::{Device, Field, Handle, Layout, MatrixRef};
use warpblas_mpi::{DistMatrix, DistRef, Distribution};

use super::Job;
use crate::array::Dtype;
use crate::factor::Factor;
use crate::{Result, memory};

/// Lines of a file that are transposed together, so that whole lines of the cache are written.
const LINES: usize = 32;

impl Job<'_> {
    /// As [`Self::load_as`], but it warns if elements overflow.
    pub(super) fn load<T: Field>(&self, factor: &Factor, layout: Layout, block: usize) -> Result<DistMatrix<'_, T>> {
        let (a, overflowed) = self.load_as(factor, layout, block)?;
        if self.on_any_rank(overflowed)? && self.is_first() {
            factor.warn_of_overflow(Dtype::of::<T>(), true);
        }
        Ok(a)
    }

    /// The matrix that has the array's elements in this `layout`, and whether any of this rank's became infinite.
    pub(super) fn load_as<T: Field>(
        &self,
        factor: &Factor,
        layout: Layout,
        block: usize,
    ) -> Result<(DistMatrix<'_, T>, bool)> {
        let mut a = DistMatrix::zeros(&self.grid, Distribution::new(layout.rows(), layout.cols(), block))?;
        let overflowed = self.agree(read(factor, layout, &mut a))?;
        Ok((a, overflowed))
    }
}

/// The rows and the columns that this rank holds.
pub fn indices<T: Field>(a: DistRef<'_, T>) -> [Vec<usize>; 2] {
    [a.local_rows().flatten().collect(), a.local_cols().flatten().collect()]
}

fn read<T: Field>(factor: &Factor, layout: Layout, a: &mut DistMatrix<'_, T>) -> Result<bool> {
    // Even a matrix without elements may have a fault in its file.
    factor.array.unpack()?;
    // The file's lines are the columns of `stored`.
    let is_by_columns = layout.cols() == 1 || (layout.rows() > 1 && layout.row_stride() == 1);
    let stored = if is_by_columns { a.view_mut() } else { a.view_mut().t() };
    let (line_len, runs) = (stored.view().rows(), Vec::from_iter(stored.view().local_rows()));
    let (lines, mut local) = (Vec::from_iter(stored.view().local_cols().flatten()), stored.into_local());
    let (cpu, mut slab, mut overflowed) =
        (Handle::new(&Device::cpu())?, memory::zeros::<T>(LINES.min(lines.len()) * local.rows())?, false);
    for (first, lines) in (0..).step_by(LINES).zip(lines.chunks(LINES)) {
        let mut filled = 0;
        for (line, Range { start, end }) in lines.iter().flat_map(|line| runs.iter().map(move |run| (line, run))) {
            overflowed |= factor.array.read_run(line * line_len + start, &mut slab[filled..][..end - start])?;
            filled += end - start;
        }
        let slab = MatrixRef::from_slice(&slab, Layout::col_major(local.rows(), lines.len()))?;
        cpu.copy(slab, local.reborrow().block(.., first..first + lines.len())?)?;
    }
    Ok(overflowed)
}
