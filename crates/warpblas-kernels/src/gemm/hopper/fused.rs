//! A bias and an activation, applied to sums that stay in their registers.

use warpblas_core::Activation;
use warpblas_ptx::build::*;

use super::output::Output;
use super::schedule::Place;
use crate::parts::activation::{ACTIVATIONS, activate};
use crate::tile::fragment;
use crate::tile::fusion::Broadcasted;

/// The bias for a warp's rows of a tile. It is fetched before the tile is summed, and spread over the lanes since
/// there are no registers for each thread's own. What is absent is -0, which changes no sum.
pub(super) struct Bias {
    /// In 16 bits. Pair `i` of lane `l` is for columns `64 i + 2 l` and the next; or, if the bias has a value for each
    /// row, the first pair is for the thread's two rows.
    pairs: Vec<[Var<u16>; 2]>,
}

const MINUS_ZERO: u16 = 0x8000;

impl Output<'_> {
    fn bias(&self) -> Broadcasted {
        Broadcasted::new(self.details().part(|details| &details.fusion.bias))
    }

    pub fn fetch_bias(&self, place: Place) -> Bias {
        let (bias, [rows, cols], lane) = (self.bias(), self.shape(), lane_index());
        let has_rows = bias.row_stride.ne(0);
        let fetch = |left: u32, next: u32| {
            let (row, col) = (place.c_row + fragment::sum_place(2 * next)[0], place.c_col + lane * 2 + left + next);
            let (bits, exists) = (Var::new(MINUS_ZERO), has_rows.select(row.lt(rows) & (left == 0), col.lt(cols)));
            when(bias.is_present & exists, || bits.set(bias.at(row.cast(), col.cast()).load::<u16>()));
            bits
        };
        Bias { pairs: (0..self.kernel.tile.cols).step_by(64).map(|left| [fetch(left, 0), fetch(left, 1)]).collect() }
    }

    /// Gives `hold` each pair of the thread's results, from the pairs that are `scaled` by alpha.
    pub fn fuse<H: Half>(&self, bias: &Bias, scaled: &dyn Fn(u32) -> [Val<f32>; 2], hold: &dyn Fn(u32, [Val<f32>; 2])) {
        let has_rows = self.bias().row_stride.ne(0);
        let by_row = bias.pairs[0].map(|bits| has_rows.select(bits.get(), MINUS_ZERO).bitcast::<H>().cast::<f32>());
        let word = |pair: &[Var<u16>; 2]| Val::<u32>::join(pair[0].get(), pair[1].get());
        let nothing = u32::from(MINUS_ZERO) * 0x1_0001;
        let by_column: Vec<_> = bias.pairs.iter().map(|pair| has_rows.select(val(nothing), word(pair))).collect();
        let finish = |activation: Activation| {
            for group in 0..self.kernel.tile.cols / 8 {
                let word = by_column[group as usize / 8].shuffle(fragment::lane_with_pair(4 * group));
                let by_column = word.split::<H>().map(Val::cast::<f32>);
                for (pair, by_row) in (2 * group..).zip(by_row) {
                    let sums = scaled(pair);
                    hold(pair, [0, 1].map(|half| activate(activation, sums[half] + by_column[half] + by_row)));
                }
            }
        };
        choose(self.details().get(|details| &details.fusion.activation), &ACTIVATIONS, &finish);
    }
}

/// Runs `finish` exactly once, so that the compiler need not keep what was held before.
fn choose(chosen: Val<u32>, among: &[Activation], finish: &dyn Fn(Activation)) {
    match *among {
        [] => finish(Activation::None),
        [first, ref rest @ ..] => branch(chosen.eq(first as u32), || finish(first), || choose(chosen, rest, finish)),
    }
}
