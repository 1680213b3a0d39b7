//! The epilogue for sums that leave no registers to hold a finished tile: TMA stores it at once, a box at a time.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::output::Output;
use super::schedule::Place;
use crate::parts::{Number, round_pair};
use crate::tile::epilogue::{for_type, output_types};
use crate::tile::fragment::{self, WARP_ROWS};
use crate::tile::fusion::Broadcasted;
use crate::tile::layout::{LINE_BYTES, swizzled};
use crate::tile::tma;

impl Output<'_> {
    /// Alpha times the scales, each of which has one value for all of c. The order is that of the other epilogues.
    pub fn direct_factor(&self) -> Val<f32> {
        if !self.kernel.encoding.is_fp8() {
            return self.epilogue.alpha.re;
        }
        let product = Var::<f32>::new(1.0);
        for side in 0..2 {
            let scale = Broadcasted::new(self.details().part(|details| &details.fusion.scales[side]));
            when(self.epilogue.has_product & scale.is_present, || {
                product.set(product.get() * scale.origin.load::<f32>())
            });
        }
        self.epilogue.alpha.re * product.get()
    }

    /// Stores the 16 rows at `place`, of which this thread has sum number `i` as `sum(i)`. The warp fills one half of
    /// its buffer while TMA reads the other.
    pub fn store_directly(&self, sum: &dyn Fn(u32) -> Val<f32>, factor: Val<f32>, buffer: Shared, place: Place) {
        let scaled = |index: u32| self.epilogue.times(Number::real(factor), Number::real(sum(index))).re;
        let pair = |pair: u32| [2 * pair, 2 * pair + 1].map(scaled);
        let c_type = self.details().get(|details| &details.fusion.c_type);
        let (is_whole, batch) = match self.kernel.stores_groups_directly() {
            true => ((place.c_row + WARP_ROWS).le(place.bottom), val(0)),
            false => (val(true), place.batch),
        };
        for_type(&output_types(self.kernel.encoding.input_type()), c_type, |dtype| {
            let width = LINE_BYTES / dtype.bytes() as u32;
            let boxes = self.kernel.tile.cols / width;
            assert!(boxes.is_multiple_of(2), "each tile starts in the first half of the buffer");
            for number in 0..boxes {
                let (at, first) = (buffer.offset(number % 2 * WARP_ROWS * LINE_BYTES), number * width / 4);
                let fill = || match dtype {
                    DType::F16 | DType::BF16 => (0..4).for_each(|square| {
                        let words =
                            [0, 1, 2, 3].map(|index| pair(first + 4 * square + index)).map(|it| round_pair(dtype, it));
                        store_matrices(at.offset(swizzled(fragment::line_to_store(square))), words, false);
                    }),
                    _ => (0..width / 4).for_each(|index| {
                        let [row, col] = fragment::sum_place(2 * index);
                        at.offset(swizzled([row, col / 4]) + col % 4 * 4).store_vector(&pair(first + index));
                    }),
                };
                let col = place.c_col + number * width;
                tma::store_from_warp(1, fill, || when(is_whole, || self.maps[0].store([col, place.c_row, batch], at)));
                when(!is_whole, || self.store_end_of_group(dtype, at, Place { c_col: col, ..place }));
            }
        });
    }

    /// TMA would write all rows of the box in `buffer`, and so those of the next group too.
    fn store_end_of_group(&self, dtype: DType, buffer: Shared, place: Place) {
        let (c, lane) = (self.c(), lane_index());
        let col = (place.c_col + lane % 8 * (16 / dtype.bytes() as u32)).cast::<i64>();
        let rows = col.lt(c.cols).select(place.bottom.max(place.c_row) - place.c_row, 0);
        for_range(lane / 8, rows, 4, |row| {
            let piece = buffer.offset(swizzled([row, lane % 8])).load_vector::<u32>(4);
            c.at((place.c_row + row).cast(), col).store_vector(&piece);
        });
    }
}
