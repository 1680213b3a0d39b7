//! How many blocks a reduction gets.

use warpblas_core::{Reduce, Result};

use super::Planner;
use crate::reduce::{MOST_BLOCKS, RESIDENT_BLOCKS, Reducer, SHARE_BYTES};

/// One block reads this many tiles in less time than several take to meet.
const TILES_FOR_ONE_BLOCK: usize = 3;

impl Planner<'_> {
    pub(super) fn reduce(&mut self, reduce: Reduce) -> Result<()> {
        let kernel = Reducer::of(&reduce);
        let tiles = reduce.x.rows.div_ceil(kernel.tile_len());
        if tiles <= TILES_FOR_ONE_BLOCK {
            self.push(kernel, kernel.launch(&reduce, 1, 0, 0));
            return Ok(());
        }
        let blocks = tiles.min((RESIDENT_BLOCKS * self.gpu.multiprocessors).min(MOST_BLOCKS) as usize) as u32;
        let ticket = self.counters();
        self.with_scratch((blocks * SHARE_BYTES) as usize, |planner, shares| {
            planner.push(kernel, kernel.launch(&reduce, blocks, shares, ticket));
            Ok(())
        })
    }
}
