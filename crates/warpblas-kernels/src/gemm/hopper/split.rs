//! The sums of a product in [split-precision terms](crate::tile::split::pieces).
//!
//! Tensor cores truncate as they add, so each step starts from zero and the long sum is kept outside them. While
//! one warpgroup adds, the other has the tensor cores.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::body::{Block, Warp, add_to_totals, new_totals};
use super::schedule::Place;
use crate::parts::across_warp;
use crate::tile::fragment::{self, WARP_ROWS};
use crate::tile::pipeline::Cursor;
use crate::tile::split::Marks;
use crate::tile::split::pieces::{BF16_SCALE, LOW_SCALE, PIECE_PAIRS, power_of_two};
use crate::tile::split::survey::{Route, Survey};

impl Block<'_> {
    pub fn survey(&self) -> Survey {
        Survey::read(self.output.details().get(|details| &details.survey))
    }

    pub fn consume_pieces(&self, warp: Warp) {
        let (cursor, survey) = (self.pipeline.cursor(), self.survey());
        let marks = self.output.details().get(|details| &details.marks);
        self.schedule.for_each_tile(|place| {
            let (totals, place) = (new_totals(self.kernel.tile.cols), place.below(warp.index * WARP_ROWS));
            for route in Route::ALL {
                when(survey.chose(place.batch, route), || match route {
                    Route::F16 => self.sum_f16(&totals, warp, cursor, place, &survey),
                    _ => self.sum_bf16(&totals, warp, cursor, place.steps, route.pieces()),
                });
            }
            let (get, set) =
                (|index: u32| totals[index as usize].get(), |index: u32, sum| totals[index as usize].set(sum));
            self.combine(
                (warp, place),
                &get,
                &set,
                || (),
                || {
                    let sums: Vec<_> = totals.iter().map(|total| total.get()).collect();
                    let marked = self.mark_unless_finite(&sums, marks, place);
                    when(!marked, || self.output.scatter(&|index| sums[index as usize], warp.buffer, place));
                },
            );
        });
    }

    fn sum_bf16(&self, totals: &[Var<f32>], warp: Warp, cursor: Cursor, steps: Val<u32>, pieces: [u32; 2]) {
        let step_sums = Accumulator::new(self.kernel.tile.cols);
        step_sums.clear();
        for_range(0, steps, 1, |_| {
            let stages = [(); 3].map(|()| cursor.next_filled());
            wgmma_fence();
            for (turn, pair) in PIECE_PAIRS.into_iter().filter(|&[a, b]| a < pieces[0] && b < pieces[1]).enumerate() {
                let tiles = pair.map(|piece| stages[piece as usize].data);
                self.multiply(&step_sums, warp, [DType::BF16; 2], tiles, val(turn > 0));
            }
            wgmma_commit();
            wgmma_wait(0);
            stages.iter().for_each(|stage| self.release(stage.index));
            add_to_totals(totals, &step_sums);
        });
        totals.iter().for_each(|total| total.set(total.get() * BF16_SCALE.powi(-2)));
    }

    /// The products with a low piece are so small that truncation does them no harm, and stay in the tensor cores.
    fn sum_f16(&self, totals: &[Var<f32>], warp: Warp, cursor: Cursor, place: Place, survey: &Survey) {
        // The steps hide these loads, which may have to go to memory.
        let (parts, c) = (self.kernel.encoding.parts(), self.output.shape());
        let shift = |side: usize, index: Val<u32>| survey.shift(c, side, [place.batch, index]);
        let rows = [0, 2].map(|index| shift(0, place.c_row + fragment::sum_place(index)[0]));
        let firsts = (0..self.kernel.tile.cols).step_by(32);
        let cols = Vec::from_iter(firsts.map(|first| shift(1, (place.c_col + first + lane_index()) / parts)));

        let [step_sums, low_sums] = [(); 2].map(|()| Accumulator::new(self.kernel.tile.cols));
        step_sums.clear();
        low_sums.clear();
        for_range(0, place.steps, 1, |_| {
            let [high, low] = [(); 2].map(|()| cursor.next_filled());
            wgmma_fence();
            self.multiply(&step_sums, warp, [DType::F16; 2], [high.data, high.data], val(false));
            self.multiply(&low_sums, warp, [DType::F16; 2], [low.data, high.data], val(true));
            self.multiply(&low_sums, warp, [DType::F16; 2], [high.data, low.data], val(true));
            wgmma_commit();
            wgmma_wait(0);
            [high, low].iter().for_each(|stage| self.release(stage.index));
            add_to_totals(totals, &step_sums);
        });
        (0..)
            .zip(totals)
            .for_each(|(index, total)| total.set(low_sums.get(index).mul_add(LOW_SCALE.recip(), total.get())));
        unscale(totals, rows, &cols);
    }

    /// Marks the warp's rows for the portable kernel unless all their sums are finite, and says which.
    fn mark_unless_finite(&self, sums: &[Val<f32>], marks: Val<u64>, place: Place) -> Val<bool> {
        let own = sums.iter().fold(val(0.0), |zero, sum| sum.mul_add(0.0, zero));
        let unfinished = across_warp(own, |a, b| a + b).is_nan();
        let ([rows, cols], tile) = (self.output.shape().map(Val::cast::<i64>), self.kernel.tile.cols);
        let marks =
            Marks::new(marks, rows, cols.div_ceil(i64::from(tile / self.kernel.encoding.parts())), place.batch.cast());
        let row = place.c_row.cast::<i64>();
        when(lane_index().eq(0) & row.lt(rows), || marks.set(row, (place.c_col / tile).cast(), unfinished));
        unfinished
    }
}

/// Undoes the shifts of a thread's two `rows`, and of the tile's `cols`, of which each lane has every 32nd.
fn unscale(totals: &[Var<f32>], rows: [Val<i32>; 2], cols: &[Val<i32>]) {
    let update = |new: &dyn Fn(Val<f32>, Val<i32>, Val<i32>) -> Val<f32>| {
        for (group, totals) in (0..).zip(totals.chunks(4)) {
            let own =
                [0, 1].map(|next| cols[group as usize / 4].shuffle(fragment::sum_place(4 * (group % 4) + next)[1]));
            for (index, total) in totals.iter().enumerate() {
                total.set(new(total.get(), rows[index / 2], own[index % 2]));
            }
        }
    };
    // Two halves of the way, since neither scale alone need keep the sum within the range of `f32`.
    let by_halves = |total, row: Val<i32>, col: Val<i32>| {
        let half = (row + col) >> 1;
        total * power_of_two(-half) * power_of_two(half - (row + col))
    };
    // A sum is zero, or from 2^-59 to 2^44, so up to 2^63 the first scale is exact. That gives the same bits with less work.
    let largest = rows.iter().chain(cols).fold(val(0), |most, &shift| most.max(shift).max(-shift));
    branch(
        largest.bitcast::<u32>().warp_max().lt(64),
        || update(&|total, row, col| total * power_of_two(-row) * power_of_two(-col)),
        || update(&by_halves),
    );
}
