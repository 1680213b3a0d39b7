//! Block scales. A step of FP8 is one block of k, so its sums are scaled as they are added to the totals.
//!
//! One more warp copies each step's scales into shared memory, so they may have any strides and the consumers wait for
//! nothing but the stage.

use warpblas_core::{BlockScales, SCALE_BLOCK};
use warpblas_ptx::build::*;

use super::body::{Block, Warp};
use super::{Scaled, Tile};
use crate::tile::block_scales::ScaleGrid;
use crate::tile::fragment::{self, WARP_ROWS};

const BLOCK: u32 = SCALE_BLOCK as u32;

/// Whether a tile needs a scale for each of its columns. If not, each block of them shares one.
pub(super) fn are_by_column(of_b: &BlockScales) -> bool {
    of_b.lines == 1 || of_b.skipped != 0
}

/// What a stage's scales take: those of its rows, and then those of its columns.
pub(super) fn stage_bytes(tile: Tile, by_column: bool) -> u32 {
    4 * (tile.rows + if by_column { tile.cols } else { 4 })
}

/// The scales of all stages.
#[derive(Clone, Copy)]
pub(super) struct StagedScales {
    arg: Param<Scaled>,
    tile: Tile,
    memory: Shared,
    pub by_column: Val<bool>,
}

impl StagedScales {
    pub fn new(arg: Param<Scaled>, tile: Tile, memory: Shared) -> Self {
        Self { arg, tile, memory, by_column: arg.get(|arg| &arg.by_column).ne(0) }
    }

    fn of_stage(&self, stage: Val<u32>, by_column: Val<bool>) -> Shared {
        self.memory.offset(stage * by_column.select(val(stage_bytes(self.tile, true)), stage_bytes(self.tile, false)))
    }

    /// For each block of the tile's columns, the factors of this thread's two rows. Unless the scales are `by_column`,
    /// they include the block's.
    pub fn of_rows(&self, stage: Val<u32>, warp: Warp, by_column: bool) -> Vec<[Val<f32>; 2]> {
        let scales = self.of_stage(stage, val(by_column));
        let own = scales.offset((warp.index * WARP_ROWS + fragment::sum_place(0)[0]) * 4);
        let rows = [0, 2].map(|index| own.offset(fragment::sum_offset(index)[0] * 4).load::<f32>());
        let blocks = self.tile.cols.div_ceil(BLOCK) as usize;
        if by_column {
            return vec![rows; blocks];
        }
        let of_blocks = scales.offset(self.tile.rows * 4).load_vector::<f32>(blocks);
        of_blocks.into_iter().map(|block| rows.map(|row| row * block)).collect()
    }

    /// Those of this thread's two columns among the eight from `left` on.
    pub fn of_columns(&self, stage: Val<u32>, left: u32) -> Vec<Val<f32>> {
        let own = self.of_stage(stage, val(true)).offset(fragment::sum_place(0)[1] * 4);
        own.offset((self.tile.rows + left) * 4).load_vector(2)
    }
}

impl Block<'_> {
    /// All that the warp for the scales does.
    pub fn fetch_scales(&self, scales: &StagedScales) {
        let (StagedScales { arg, tile, by_column, .. }, cursor, lane) = (*scales, self.pipeline.cursor(), lane_index());
        let [count, gap] =
            [[tile.cols, tile.cols.div_ceil(BLOCK)], [1, BLOCK]].map(|[a, b]| by_column.select(val(a), b));
        self.schedule.for_each_tile(|place| {
            let [of_a, of_b] = [(0, place.bottom), (1, self.schedule.arg.get(|arg| &arg.right))]
                .map(|(side, end)| ScaleGrid::new(arg.part(|arg| &arg.scales[side]), place.batch.cast(), end.cast()));
            for_range(place.first_step, place.first_step + place.steps, 1, |step| {
                let slot = cursor.advance();
                let to = scales.of_stage(slot.index(), by_column);
                slot.await_room();
                let copy = |grid: &ScaleGrid, line: Val<u32>, to: Shared| {
                    copy_async(to, grid.at(line.cast(), step.cast()), 4, None);
                };
                for top in (0..tile.rows).step_by(32) {
                    copy(&of_a, place.c_row + lane + top, to.offset((lane + top) * 4));
                }
                for_range(lane, count, 32, |at| copy(&of_b, place.c_col + at * gap, to.offset((at + tile.rows) * 4)));
                slot.filled().arrive_after_copies();
                sync_warp();
            });
        });
        commit_copies();
        wait_copies(0);
    }
}
