//! Products of `f32` at full accuracy, from pieces of 16 bits.
//!
//! Any `f32` of moderate size is the sum of three `bf16`, and six of the nine products of those are needed. Where a
//! [survey](super::survey) finds that each row keeps to a narrow range, the row is scaled into that of `f16`; then two
//! pieces hold 22 bits of it, and three products will do.
//!
//! Tensor cores truncate as they add, so each step starts from zero and the long sum is kept outside them. While
//! one warpgroup adds, the other has the tensor cores.

use half::{bf16, f16};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::body::{Block, Warp, add_to_totals, new_totals};
use super::epilogue::WARP_ROWS;
use super::ring::Cursor;
use super::schedule::Place;
use super::survey::{Route, Survey};

/// What an `f32` is multiplied by before it is split into `bf16`, so that no piece of even the smallest is subnormal.
/// What overflows because of it gives sums that are not finite, and those are computed again.
const BF16_SCALE: f32 = (1 << 24) as f32;
/// What the second `f16` piece is multiplied by, which gives it the range of the first.
const LOW_SCALE: f32 = (1 << 11) as f32;
/// The pairs of `bf16` pieces to multiply, smallest first so that truncation costs least.
/// The three that are left out come to about two roundings of an `f32`.
const PIECE_PAIRS: [[u32; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// The three `bf16` pieces of two neighbours, each the rounded rest of those before. They add up exactly.
pub(super) fn bf16_pieces(values: [Val<f32>; 2]) -> Vec<Val<u32>> {
    let mut rest = values.map(|value| value * BF16_SCALE);
    (0..3).map(|_| take_piece::<bf16>(&mut rest)).collect()
}

/// The two `f16` pieces of two neighbours that have been scaled.
pub(super) fn f16_pieces(mut rest: [Val<f32>; 2]) -> Vec<Val<u32>> {
    let high = take_piece::<f16>(&mut rest);
    vec![high, Val::round_pair::<f16>(rest[0] * LOW_SCALE, rest[1] * LOW_SCALE)]
}

fn take_piece<H: Half>(rest: &mut [Val<f32>; 2]) -> Val<u32> {
    let word = Val::round_pair::<H>(rest[0], rest[1]);
    let taken = word.split::<H>();
    *rest = [0, 1].map(|half| rest[half] - taken[half].cast::<f32>());
    word
}

impl Block<'_> {
    pub fn consume_pieces(&self, warp: Warp, survey: Survey, marks: Val<u64>) {
        let mut cursor = self.ring.cursor();
        self.schedule.for_each_tile(|place| {
            let (totals, place) = (new_totals(self.kernel.tile.cols), place.below(warp.index * WARP_ROWS));
            for route in Route::ALL {
                when(survey.chose(route), || match route {
                    Route::F16 => self.sum_f16(&totals, warp, &mut cursor, place, &survey),
                    _ => self.sum_bf16(&totals, warp, &mut cursor, place.steps, route.pieces()),
                });
            }
            let sums: Vec<_> = totals.iter().map(|total| total.get()).collect();
            let marked = self.output.mark_unless_finite(&sums, marks, place);
            when(!marked, || self.output.scatter(&|index| sums[index as usize], warp.buffer, place));
        });
    }

    fn sum_bf16(&self, totals: &[Var<f32>], warp: Warp, cursor: &mut Cursor, steps: Val<u32>, pieces: [u32; 2]) {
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
            stages.iter().for_each(|stage| self.ring.release(stage.index));
            add_to_totals(totals, &step_sums);
        });
        totals.iter().for_each(|total| total.set(total.get() * BF16_SCALE.powi(-2)));
    }

    /// The products with a low piece are so small that truncation does them no harm, and stay in the tensor cores.
    fn sum_f16(&self, totals: &[Var<f32>], warp: Warp, cursor: &mut Cursor, place: Place, survey: &Survey) {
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
            [high, low].iter().for_each(|stage| self.ring.release(stage.index));
            add_to_totals(totals, &step_sums);
        });
        (0..)
            .zip(totals)
            .for_each(|(index, total)| total.set(low_sums.get(index).mul_add(LOW_SCALE.recip(), total.get())));

        let (lane, parts, c) = (lane_index(), self.kernel.method.parts(), self.output.shape());
        let rows = [0, 8].map(|below| survey.shift(c, 0, place.c_row + lane / 4 + below));
        for (group, totals) in (0..).zip(totals.chunks(4)) {
            let cols = [0, 1].map(|next| survey.shift(c, 1, (place.c_col + (lane & 3) * 2 + 8 * group + next) / parts));
            for (index, total) in totals.iter().enumerate() {
                // Two halves of the way, since neither scale alone need keep the sum within the range of `f32`.
                let shift = rows[index / 2] + cols[index % 2];
                let half = shift >> 1;
                total.set(total.get() * power_of_two(-half) * power_of_two(half - shift));
            }
        }
    }
}

/// For an exponent from -126 to 127.
pub(super) fn power_of_two(exponent: Val<i32>) -> Val<f32> {
    ((exponent + 127) << 23).bitcast()
}
