//! The epilogue for any c: each chunk is turned in the warp's buffer, so that lanes hold neighbours along a
//! row, and the threads then read and write c themselves, four numbers at a time where they can.

use warpblas_core::{Batch, Operand};
use warpblas_ptx::build::*;

use super::output::{Output, SUMS};
use super::schedule::Place;
use crate::parts::{Matrix, Staged, clamped};
use crate::tile::epilogue::output_types;
use crate::tile::fragment::{self, WARP_ROWS};
use crate::tile::fusion::{Fusion, Patch, Run};
use crate::tile::layout::CHUNK;

/// The real numbers in a wide access.
const WIDE: u32 = 4;

/// Whether the rows of a batch can be read and written in wide accesses.
pub(crate) fn has_wide_rows(matrix: &Operand) -> bool {
    let elements = WIDE as isize >> u8::from(matrix.dtype.is_complex());
    matrix.col_stride == 1
        && matrix.row_stride % elements == 0
        && matches!(matrix.batch, Batch::Strided(stride) if stride % elements == 0)
        && matrix.address.is_multiple_of(elements as u64 * matrix.dtype.bytes() as u64)
}

impl Output<'_> {
    /// Writes the 16 rows at `place`, of which this thread has sum number `i` as `sum(i)`.
    pub fn scatter(&self, sum: &dyn Fn(u32) -> Val<f32>, buffer: Shared, place: Place) {
        let (encoding, details, index, lane) =
            (self.kernel.encoding, self.details(), place.c_batch.cast(), lane_index());
        let (c, parts) =
            (Matrix::in_batch(details.part(|details| &details.c), encoding.scalar(), index), encoding.parts());
        let (arg, c_types) = (details.part(|details| &details.fusion), output_types(encoding.input_type()));
        let fusion = Fusion { epilogue: self.epilogue, arg, c, index, c_types, has_options: self.kernel.has_options() };
        // The XOR puts the four rows that a half-warp writes into different banks.
        let slot = |row: Val<u32>, col: Val<u32>| buffer.offset((row * CHUNK + (col ^ ((row & 3) * 8))) * 4);
        let (top, height) = (place.c_row.cast::<i64>(), place.bottom.max(place.c_row) - place.c_row);
        let chunks = (c.cols.cast::<u32>() * parts).max(place.c_col) - place.c_col;
        let chunks = height.ne(0).select(chunks.div_ceil(CHUNK).min(self.kernel.tile.cols / CHUNK), 0);
        for_range(0, chunks, 1, |chunk| {
            sync_warp();
            for number in 0..self.kernel.tile.cols / CHUNK {
                when(chunk.eq(number), || {
                    for pair in 0..SUMS / 2 {
                        let values = [0, 1].map(|half| sum(number * SUMS + 2 * pair + half));
                        let [row, col] = fragment::sum_place(2 * pair);
                        slot(row, col).store_vector(&values);
                    }
                });
            }
            sync_warp();
            let col = |own: Val<u32>| ((place.c_col + chunk * CHUNK + own) / parts).cast::<i64>();
            let read = |row: Val<u32>, own: Val<u32>, len: u32| Staged::at(slot(row, own), c.dtype).run(0, len);
            let wide = || {
                let (own, first, step) = (lane % (CHUNK / WIDE) * WIDE, lane / (CHUNK / WIDE), 32 * WIDE / CHUNK);
                let end = col(own).lt(c.cols).select(height, 0);
                let run = |down: u32| {
                    Run::new(down, [(first + down).lt(end), val(false)], read(first + down, own, WIDE / parts))
                };
                let runs = (0..WARP_ROWS).step_by(step as usize).map(run).collect();
                fusion.write(&Patch { corner: [top + first.cast::<i64>(), col(own)], axis: 0, is_wide: true, runs });
            };
            let narrow = |own: Val<u32>| {
                let (col, within) = (col(own), |row: Val<i64>| clamped(row - top, WARP_ROWS));
                let (first, end) =
                    (within(col - c.above), col.lt(c.cols).select(within(col + c.below + 1).min(height), 0));
                let run = |row: u32| {
                    let real = c.hermitian & (top + i64::from(row)).eq(col);
                    Run::new(row, [first.le(row) & end.gt(row), real], read(val(row), own, 1))
                };
                let runs = (0..WARP_ROWS).map(run).collect();
                fusion.write(&Patch { corner: [top, col], axis: 0, is_wide: false, runs });
            };
            let (left, right) = (col(val(0)), col(val(CHUNK)));
            let off_diagonal = (top + i64::from(WARP_ROWS) - left).le(c.below) & (right.min(c.cols) - top).le(c.above);
            let has_whole_accesses = right.le(c.cols) | (c.cols.cast::<u32>() * parts % WIDE).eq(0);
            let is_wide = self.details().get(|details| &details.wide).ne(0) & has_whole_accesses & off_diagonal;
            branch(is_wide, wide, || for_range(lane * parts, val(CHUNK), 32 * parts, narrow));
        });
    }
}
