//! The subtractions of a [panel](super::panel) of `f64` on Hopper's tensor cores, which add in the order of k and so
//! give the same bits.
//!
//! An mma takes 16 right-hand sides for its rows and the strip's rows for its columns.

use warpblas_ptx::build::*;

use super::panel::{PITCH, STRIP};
use crate::parts::{Matrix, Number, NumberVar, Precision, Staged};
use crate::tile::fragment;

/// This lane's elements of the tiles to the left of a strip's diagonal tile. They are all fetched at the start, since
/// a turn is over sooner than a load from memory.
pub(super) struct Tiles(Shared);

/// A lane has two elements of each tile.
const TILE_BYTES: u32 = 32 * 16;
/// The turns that can begin while the other tiles are on their way.
const EARLY_TILES: u32 = 4;

impl Tiles {
    pub fn allocate(strips: u32, strip: Val<u32>) -> Self {
        let all = Shared::allocate(strips * (strips - 1) / 2 * TILE_BYTES, 16);
        Self(all.offset(strip * (strip - 1) / 2 * TILE_BYTES + lane_index() * 16))
    }

    /// Starts the copies, in two groups. Rows past the end of `a` are zeros.
    pub fn fetch(&self, a: &Matrix, strip: Val<u32>) {
        let [group, word] = fragment::row_and_word();
        let row = (strip * STRIP + group / 2 + group % 2 * 4).cast::<i64>();
        let (from, bytes) = (Var::new(a.at(row, word.cast()).address()), row.lt(a.rows).select(val(8), 0));
        for (start, end) in [(0, strip.min(EARLY_TILES)), (EARLY_TILES, strip)] {
            for_range(start, end, 1, |turn| {
                for half in 0..2 {
                    copy_async(
                        self.0.offset(turn * TILE_BYTES).offset(half * 8),
                        Global::at(from.get()),
                        8,
                        Some(bytes),
                    );
                    from.set(Global::at(from.get()).offset(a.col_stride * 4).address());
                }
            });
            commit_copies();
        }
    }

    /// Subtracts the tile for `turn` times the solutions of that strip.
    pub fn subtract<F: Precision>(&self, turn: Val<u32>, solved: Staged<F>, rest: &[NumberVar<F>]) {
        branch(turn.lt(EARLY_TILES), || wait_copies(1), || wait_copies(0));
        let tile: Vec<_> = self.0.offset(turn * TILE_BYTES).load_vector::<f64>(2).into_iter().map(|a| -a).collect();
        let (first, places) = own_places();
        for (rest, places) in rest.chunks(4).zip(places.chunks(4)) {
            let x = [0, 2, 1, 3].map(|index| solved.skip(first).get(places[index]).re.bitcast());
            let new = mma_f64(&x, &tile, &Vec::from_iter(rest.iter().map(|rest| rest.get().re.bitcast())));
            rest.iter().zip(new).for_each(|(rest, new)| rest.set(Number { re: new.bitcast(), im: None }));
        }
    }
}

/// Where in a strip of right-hand sides this lane's first sum belongs, and the way from there to each.
pub(super) fn own_places() -> (Val<u32>, Vec<u32>) {
    let [row, word] = fragment::row_and_word();
    (word * PITCH + row, (0..STRIP).map(|sum| sum % 2 * 4 * PITCH + sum / 2 * 8).collect())
}
