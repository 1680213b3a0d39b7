//! The old c, a bias and an activation, applied to sums that stay in their registers; and the stores of a tile of any width.

use warpblas_core::Activation;
use warpblas_ptx::build::*;

use super::output::{Output, SUMS};
use super::schedule::{Corner, Place};
use crate::parts::activation::{ACTIVATIONS, activate};
use crate::parts::{Matrix, Variables, spaced, widen_half};
use crate::tile::fragment;
use crate::tile::fusion::Broadcasted;
use crate::tile::layout::{CHUNK, swizzled};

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
        let pairs = Vec::from_iter((0..self.kernel.tile.cols / CHUNK).map(|_| [(); 2].map(|()| Var::new(MINUS_ZERO))));
        let fetch = |left: u32, next: u32, bits: Var<u16>| {
            let (row, col) = (place.c_row + fragment::sum_place(2 * next)[0], place.c_col + lane * 2 + left + next);
            let exists = has_rows.select(row.lt(rows) & (left == 0), col.lt(cols));
            when(exists, || bits.set(bias.at(row.cast(), col.cast()).load::<u16>()));
        };
        when(bias.is_present, || {
            for (left, pair) in (0..).step_by(CHUNK as usize).zip(&pairs) {
                (0..).zip(pair).for_each(|(next, &bits)| fetch(left, next, bits));
            }
        });
        Bias { pairs }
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

    /// Asks the L2 cache for what [`Self::load_old`] will read.
    pub fn prefetch_old(&self, place: Place) {
        when(self.epilogue.reads_addend, || {
            for_range(0, self.width(), CHUNK, |left| {
                self.with_chunk(|chunk| {
                    for (at, exists) in chunk.sites(place.corner(), left) {
                        when(exists, || at.prefetch());
                    }
                });
            });
        });
    }

    /// Sets `pairs` to the old c in the warp's rows at `place`. It takes the way of a store backwards, through the `buffer`.
    pub fn load_old(&self, buffer: Shared, place: Place, pairs: &[Var<u32>]) {
        let chunks = || pairs.chunks(SUMS as usize / 2).map(|pairs| pairs.chunks(4));
        pairs.iter().for_each(|pair| pair.set(0));
        self.with_chunk(|chunk| {
            for (left, pieces) in (0..).step_by(CHUNK as usize).zip(chunks()) {
                let sites = chunk.sites(place.corner(), val(left));
                for ((at, exists), piece) in sites.into_iter().zip(pieces) {
                    when(exists, || piece.assign(at.load_vector(4)));
                }
            }
            for pieces in chunks() {
                sync_warp();
                for (offset, piece) in chunk.pieces().into_iter().zip(pieces.clone()) {
                    buffer.offset(offset).store_vector(&piece.values());
                }
                sync_warp();
                for (offset, square) in chunk.squares().into_iter().zip(pieces) {
                    square.assign(load_matrices(buffer.offset(offset), chunk.runs_down));
                }
            }
        });
    }

    /// Stores the chunk that starts `left` columns into the warp's rows at `corner`. `fill` puts it into the `buffer`, with
    /// an `stmatrix` at each of four offsets that may transpose.
    pub fn store_chunk(
        &self,
        buffer: Shared,
        corner: Corner<Val<u32>>,
        left: Val<u32>,
        fill: impl Fn([Val<u32>; 4], bool),
    ) {
        self.with_chunk(|chunk| {
            let (squares, pieces) = (chunk.squares(), chunk.pieces());
            sync_warp();
            fill(squares, chunk.runs_down);
            sync_warp();
            let pieces = pieces.map(|offset| buffer.offset(offset).load_vector::<u32>(4));
            for ((at, exists), piece) in chunk.sites(corner, left).into_iter().zip(pieces) {
                when(exists, || at.store_vector(&piece));
            }
        });
    }

    fn with_chunk(&self, body: impl Fn(Chunk<'_>)) {
        let with = |runs_down| body(Chunk { output: *self, runs_down });
        branch(self.details().get(|details| &details.runs_down).ne(0), || with(true), || with(false));
    }
}

/// A warp's rows of 64 columns. Its buffer holds them as 128 pieces of 16 bytes, in the order of c, and a lane moves every
/// 32nd.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    output: Output<'a>,
    runs_down: bool,
}

impl Chunk<'_> {
    /// The pieces in a line of c.
    fn per_line(self) -> u32 {
        if self.runs_down { 2 } else { 8 }
    }

    fn slot(self, piece: Val<u32>) -> Val<u32> {
        (piece ^ ((piece / 8) & (self.per_line() - 1))) * 16
    }

    /// Where in the buffer the lane's line of each `stmatrix` or `ldmatrix` lies. These are spelled as steps from the
    /// first, since the compiler would work out each from the lane again.
    fn squares(self) -> [Val<u32>; 4] {
        if self.runs_down {
            let first = self.slot(fragment::piece_to_store_transposed(lane_index()));
            return [0, 1, 2, 3].map(|square| first + 512 * square);
        }
        let first = swizzled(fragment::line_to_store(0));
        [0, 1, 2, 3].map(|square| first ^ (32 * square))
    }

    /// Where its pieces do.
    fn pieces(self) -> [Val<u32>; 4] {
        let first = self.slot(lane_index());
        [0, 1, 2, 3].map(|turn| (first ^ (((4 * turn) & (self.per_line() - 1)) * 16)) + 512 * turn)
    }

    /// Their addresses in c, `left` columns into the rows at a `corner`, and whether they are the
    /// tile's to write.
    fn sites(self, corner: Corner<Val<u32>>, left: Val<u32>) -> Vec<(Global, Val<bool>)> {
        let Corner { at: [row, col], start: [first_row, first_col], batch } = corner;
        let (details, lane, per_line) = (self.output.details(), lane_index(), self.per_line());
        let (c, schedule) = (self.output.c(), details.part(|details| &details.args.schedule));
        let right = (col + self.output.width()).min(schedule.get(|schedule| &schedule.right));
        let (col, bottom) = (col + left, schedule.get(|schedule| &schedule.bottom));
        let ([line, along], [first_line, start], [lines, length], pitch) = match self.runs_down {
            true => ([col, row], [first_col, first_row], [right, bottom], c.col_stride),
            false => ([row, col], [first_row, first_col], [bottom, right], c.row_stride),
        };
        let (line, along) = (line + lane / per_line, along + lane % per_line * 8);
        let origin = Matrix::strided_origin(details.part(|details| &details.c), batch.cast());
        let first = origin.offset(line.cast::<i64>() * pitch + along.cast::<i64>() * 2);
        let (gap, lines) =
            (32 / per_line, (along.ge(start) & along.lt(length)).select(lines.max(first_line) - first_line, 0));
        let addresses = (0..).zip(spaced(first, pitch * i64::from(gap), 4));
        addresses.map(|(turn, at)| (at, (line - first_line + turn * gap).lt(lines))).collect()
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
