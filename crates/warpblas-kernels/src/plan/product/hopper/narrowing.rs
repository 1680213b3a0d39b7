//! The widths that are worth weighing, for the tiles that narrow.

use warpblas_core::Product;

use super::Choice;
use crate::gemm::hopper::{Hopper, Tile};
use crate::plan::Gpu;
use crate::plan::product::candidate::Manner;
use crate::plan::product::problem::Problem;
use crate::tile::layout::{CHUNK, Major};
use crate::tile::split::Encoding;
use crate::tile::tma::Feed;

/// With more rounds than this, a tile with no cluster or of under so many columns has no chance.
const MOST_ROUNDS_IF_SMALL: usize = 2;
const LARGE_COLS: u32 = 192;
/// From so many lines of the other input and so much k on, blocks queue for an input whose lines end inside a sector.
const CROWD: usize = 2048;
const CROWDED_DEPTH: usize = 128;

/// For a `problem` whose columns are wgmma's N.
pub(super) fn choices(problem: &Problem, is_swapped: bool, gpu: &Gpu) -> Vec<Choice> {
    let (Product { a, b, c, count, .. }, mut all) = (problem.product(), Vec::new());
    let transposed_input = crowded_input(problem);
    let choice = |tile: Tile, width: u32| Choice {
        transposed_input,
        manner: Manner { width: Some(width), is_swapped, ..Manner::default() },
        ..Choice::new(Encoding::Whole([a.dtype, b.dtype]), tile)
    };
    let any = choice(Tile::LARGE, Tile::LARGE.cols).assignment(problem).kernel;
    for &tile in Hopper::fused_tiles(any.majors) {
        let (kernel, room) = (Hopper { tile, ..any }, tile.room(gpu.multiprocessors) as usize);
        let ([height, _], abreast) = (tile.unit().map(|size| size as usize), tile.sharers[0] as usize);
        let units = |width: u32| c.rows.div_ceil(height) * count * c.cols.div_ceil(width as usize * abreast);
        let rounds = |width: u32| units(width).div_ceil(room);
        let is_half_idle = (height > 64 && c.rows <= height / 2) || (abreast > 1 && c.cols <= tile.cols as usize);
        let is_too_wide = c.cols + 64 <= tile.cols as usize;
        let is_too_small = (tile.cluster() == 1 && c.rows > height && c.cols > tile.cols as usize)
            || (tile.cols < LARGE_COLS && c.cols > tile.cols as usize * abreast);
        if is_half_idle || is_too_wide || (is_too_small && rounds(tile.cols) > MOST_ROUNDS_IF_SMALL) {
            continue;
        }
        // Wide tiles read the least, and narrow ones fill the last round.
        let narrowest = |by: &dyn Fn(u32) -> usize| kernel.widths().min_by_key(|&width| by(width)).unwrap_or(tile.cols);
        let (wide, full) = (narrowest(&units), narrowest(&|width| rounds(width) * width as usize));
        all.push(choice(tile, full));
        all.extend((wide != full).then(|| choice(tile, wide)));
        all.extend(choice(tile, wide).shared(problem, gpu));
    }
    all
}

/// A thin input that runs across k, and would take up to twice as long to read as to transpose and read.
fn crowded_input(problem: &Problem) -> Option<usize> {
    let Product { a, b, count, .. } = *problem.product();
    let inputs = [a, b.t()];
    (0..2).find(|&side| {
        let (input, other) = (inputs[side], inputs[1 - side]);
        let is_ragged = input.rows < CHUNK as usize && !input.rows.is_multiple_of(16);
        let is_read_across = Feed::direct(input, count).is_some_and(|feed| feed.major == Major::MN);
        is_ragged && is_read_across && count == 1 && other.rows >= CROWD && a.cols >= CROWDED_DEPTH
    })
}
