//! The epilogue for any c: each chunk is turned in the warp's buffer, so that lanes hold neighbours along a
//! row, and the threads then read and write c themselves.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::epilogue::{Output, SUMS, WARP_ROWS};
use super::input::CHUNK;
use super::parts;
use super::schedule::Place;
use crate::gemm::marks::Marks;
use crate::parts::{Matrix, Number, NumberVar};

impl Output<'_> {
    /// Writes the 16 rows at `place`, of which this thread has sum number `i` as `sum(i)`.
    pub fn scatter<H: Half>(&self, sum: &dyn Fn(u32) -> Val<f32>, buffer: Shared, place: Place) {
        let (dtype, chunks, lane) = (self.kernel.dtype, self.kernel.tile.cols / CHUNK, lane_index());
        let (c, parts) = (Matrix::in_batch(self.c, dtype, place.batch.cast()), parts(dtype));
        // The XOR puts the four rows that a half-warp writes into different banks.
        let slot = |row: Val<u32>, col: Val<u32>| buffer.offset((row * CHUNK + (col ^ ((row & 3) * 8))) * 4);
        for_range(0, val(chunks), 1, |chunk| {
            sync_warp();
            for number in 0..chunks {
                when(chunk.eq(number), || {
                    for pair in 0..SUMS / 2 {
                        let values = [0, 1].map(|half| sum(number * SUMS + 2 * pair + half));
                        slot(lane / 4 + pair % 2 * 8, (lane & 3) * 2 + pair / 2 * 8).store_vector(&values);
                    }
                });
            }
            sync_warp();
            for_range(lane * parts, val(CHUNK), 32 * parts, |own| {
                let col = ((place.c_col + chunk * CHUNK + own) / parts).cast();
                let sums = |row: u32| Number::from_parts(&slot(val(row), own).load_vector(parts as usize));
                self.write_column::<H>(&c, place.c_row.cast(), col, &sums);
            });
        });
    }

    fn write_column<H: Half>(&self, c: &Matrix, top: Val<i64>, col: Val<i64>, sums: &dyn Fn(u32) -> Number<f32>) {
        let within = |row: Val<i64>| (row - top).max(0).min(i64::from(WARP_ROWS)).cast::<u32>();
        let (first, end) = (within(col - c.above), within((col + c.below + 1).min(c.rows)));
        let stored = |row: u32| col.lt(c.cols) & first.le(row) & end.gt(row);
        let (start, reads) = (c.at(top, col), !self.beta.is_zero());
        let at = |row: u32| start.offset(c.row_stride * i64::from(row));
        // All loads start before the first store, which the compiler could not arrange by itself.
        let old: Vec<_> = (0..WARP_ROWS).map(|_| Fetched::new(c.dtype)).collect();
        when(reads, || (0..).zip(&old).for_each(|(row, old)| when(stored(row), || old.load(at(row)))));
        for (row, old) in (0..).zip(old) {
            let (new, real) = (self.alpha.scale(sums(row)), c.hermitian & (top + i64::from(row)).eq(col));
            let value = Number::select(reads, new + self.beta.scale(old.get::<H>().real_if(real)), new).real_if(real);
            when(stored(row), || {
                if c.dtype.is_half() { at(row).store(value.re.cast::<H>()) } else { value.store(c.dtype, at(row)) }
            });
        }
    }

    /// Marks the warp's rows for the portable kernel unless all their sums are finite, and says which.
    pub fn mark_unless_finite(&self, sums: &[Val<f32>], marks: Val<u64>, place: Place) -> Val<bool> {
        let own = sums.iter().fold(val(0.0), |zero, sum| sum.mul_add(0.0, zero));
        let unfinished = [16, 8, 4, 2, 1].into_iter().fold(own, |zero, mask| zero + zero.shuffle_xor(mask)).is_nan();
        let (c, tile) = (Matrix::new(self.c, self.kernel.dtype), self.kernel.tile.cols);
        let marks = Marks::new(marks, c.rows, c.cols.div_ceil(i64::from(tile / parts(c.dtype))), place.batch.cast());
        let row = place.c_row.cast::<i64>();
        when(lane_index().eq(0) & row.lt(c.rows), || marks.set(row, (place.c_col / tile).cast(), unfinished));
        unfinished
    }
}

/// An element of c on its way from memory. Converting it at once would wait for it.
enum Fetched {
    Half(Var<u16>),
    Full(DType, NumberVar<f32>),
}

impl Fetched {
    fn new(dtype: DType) -> Self {
        if dtype.is_half() { Self::Half(Var::new(0)) } else { Self::Full(dtype, NumberVar::zero(dtype)) }
    }

    fn load(&self, at: Global) {
        match *self {
            Self::Half(bits) => bits.set(at.load::<u16>()),
            Self::Full(dtype, number) => number.set(Number::load(dtype, at)),
        }
    }

    fn get<H: Half>(&self) -> Number<f32> {
        match self {
            Self::Half(bits) => Number { re: bits.get().bitcast::<H>().cast(), im: None },
            Self::Full(_, number) => number.get(),
        }
    }
}
