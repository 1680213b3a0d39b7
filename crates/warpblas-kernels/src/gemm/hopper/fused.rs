//! A bias and an activation, applied to sums that stay in their registers; and the stores of a tile of any width.

use warpblas_core::Activation;
use warpblas_ptx::build::*;

use super::output::Output;
use super::schedule::Place;
use crate::parts::activation::{ACTIVATIONS, activate};
use crate::parts::{Matrix, spaced, widen_half};
use crate::tile::fragment;
use crate::tile::fusion::Broadcasted;
use crate::tile::layout::swizzled;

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
    pub fn fuse(&self, bias: &Bias, scaled: &dyn Fn(u32) -> [Val<f32>; 2], hold: &dyn Fn(u32, [Val<f32>; 2])) {
        let (has_rows, widen) =
            (self.bias().row_stride.ne(0), |bits| widen_half(self.kernel.encoding.input_type(), bits));
        let by_row = bias.pairs[0].map(|bits| widen(has_rows.select(bits.get(), MINUS_ZERO)));
        let word = |pair: &[Var<u16>; 2]| Val::<u32>::join(pair[0].get(), pair[1].get());
        let nothing = u32::from(MINUS_ZERO) * 0x1_0001;
        let by_column: Vec<_> = bias.pairs.iter().map(|pair| has_rows.select(val(nothing), word(pair))).collect();
        // Tensor cores are idle meanwhile, so the usual cases leave out what they lack.
        let finish = |activation: Activation, [rows, columns]: [bool; 2]| {
            let group = |group: u32| {
                let word = columns.then(|| by_column[group as usize / 8].shuffle(fragment::lane_with_pair(4 * group)));
                let by_column = word.map(|word| word.split().map(widen));
                for (pair, by_row) in (2 * group..).zip(by_row) {
                    let sums = scaled(pair);
                    let biased = |half: usize| {
                        let terms = by_column.map(|both| both[half]).into_iter().chain(rows.then_some(by_row));
                        terms.fold(sums[half], |sum, term| sum + term)
                    };
                    hold(pair, [0, 1].map(|half| activate(activation, biased(half))));
                }
            };
            (0..self.kernel.tile.cols / 8).for_each(group);
        };
        let linear = |sides| move || finish(Activation::None, sides);
        let biased = || branch(has_rows, linear([true, false]), linear([false, true]));
        let unactivated = || branch(self.bias().is_present, biased, linear([false; 2]));
        let activation = self.details().get(|details| &details.fusion.activation);
        let activated = || choose(activation, &ACTIVATIONS, &|activation| finish(activation, [true; 2]));
        branch(activation.eq(Activation::None as u32), unactivated, activated);
    }

    /// Stores the chunk that starts `left` columns into the warp's rows at `corner`. `fill` puts it into the `buffer`, with
    /// an `stmatrix` at each of four offsets that may transpose.
    pub fn store_chunk(
        &self,
        buffer: Shared,
        [row, col, batch]: [Val<u32>; 3],
        left: Val<u32>,
        fill: impl Fn([Val<u32>; 4], bool),
    ) {
        let (details, lane) = (self.details(), lane_index());
        let (c, schedule) = (self.c(), details.part(|details| &details.args.schedule));
        let right = (col + self.width()).min(schedule.get(|schedule| &schedule.right));
        let (col, bottom) = (col + left, schedule.get(|schedule| &schedule.bottom));
        let origin = Matrix::strided_origin(details.part(|details| &details.c), batch.cast());
        // The buffer is 128 pieces of 16 bytes, in the order of c. A lane stores every 32nd.
        let store = |runs_down: bool| {
            let (per_line, mask) = if runs_down { (2, 1) } else { (8, 7) };
            let slot = |piece: Val<u32>| (piece ^ ((piece / 8) & mask)) * 16;
            // Spelled as steps from the first, since the compiler would work out each from the lane again.
            let written = match runs_down {
                true => slot(fragment::piece_to_store_transposed(lane)),
                false => swizzled(fragment::line_to_store(0)),
            };
            let read = slot(lane);
            sync_warp();
            let offset = |square: u32| if runs_down { written + 512 * square } else { written ^ (32 * square) };
            fill([0, 1, 2, 3].map(offset), runs_down);
            sync_warp();
            let piece =
                |turn: u32| buffer.offset(read ^ (((4 * turn) & mask) * 16)).offset(512 * turn).load_vector::<u32>(4);
            let pieces = [0, 1, 2, 3].map(piece);
            let ([line, along], [lines, length], pitch) = match runs_down {
                true => ([col, row], [right, bottom], c.col_stride),
                false => ([row, col], [bottom, right], c.row_stride),
            };
            let (line, along) = (line + lane / per_line, along + lane % per_line * 8);
            let first = origin.offset(line.cast::<i64>() * pitch + along.cast::<i64>() * 2);
            let (gap, lines) = (32 / per_line, along.lt(length).select(lines, 0));
            for ((turn, at), piece) in (0..).zip(spaced(first, pitch * i64::from(gap), 4)).zip(pieces) {
                when((line + turn * gap).lt(lines), || at.store_vector(&piece));
            }
        };
        branch(details.get(|details| &details.runs_down).ne(0), || store(true), || store(false));
    }
}

/// Runs `finish` exactly once, so that the compiler need not keep what was held before.
fn choose(chosen: Val<u32>, among: &[Activation], finish: &dyn Fn(Activation)) {
    match *among {
        [] => (),
        [last] => finish(last),
        [first, ref rest @ ..] => branch(chosen.eq(first as u32), || finish(first), || choose(chosen, rest, finish)),
    }
}
