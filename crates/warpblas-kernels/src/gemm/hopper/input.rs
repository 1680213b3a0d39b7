//! An input's way into a stage.

use warpblas_ptx::build::*;

use crate::tile::layout::{CHUNK, LINE_BYTES, Major};

/// a, or the transpose of b, inside the kernel.
pub(super) struct TmaInput {
    pub map: Tensor,
    major: Major,
    /// Those of the kernel's tile, and those in a stage, which may be fewer if they run along k.
    rows: u32,
    lines: Val<u32>,
    /// The blocks that need the same tile, each of which fetches a part for all.
    sharers: u32,
    batch_step: Val<u32>,
}

impl TmaInput {
    pub fn declare(major: Major, (lines, rows): (Val<u32>, u32), sharers: u32, batch_step: Val<u32>) -> Self {
        Self { map: Tensor::declare(), major, rows, lines, sharers, batch_step }
    }

    /// What it takes of a stage for each step.
    pub fn bytes(&self) -> Val<u32> {
        self.lines * LINE_BYTES
    }

    /// Starts copying this block's part of one piece of a tile into `tile`. What `is_streamed` is read about once, and so makes
    /// way in the L2 cache for the other input.
    pub fn load(
        &self,
        [row, k, batch]: [Val<u32>; 3],
        piece: Val<u32>,
        tile: Shared,
        filled: Mbarrier,
        is_streamed: bool,
    ) {
        let (rank, batch) = (if self.sharers > 1 { cluster_rank() } else { val(0) }, batch * self.batch_step + piece);
        let ranks = (self.sharers > 1).then(|| (1 << self.sharers) - 1);
        let load = if is_streamed { Tensor::load_streaming } else { Tensor::load };
        let load = |corner, line: Val<u32>| load(self.map, corner, tile.offset(line * LINE_BYTES), filled, ranks);
        match self.major {
            Major::K => {
                let first = rank * (self.lines / self.sharers);
                load([k, row + first, batch], first);
            }
            Major::MN => {
                for turn in (0..self.rows).step_by((CHUNK * self.sharers) as usize) {
                    let line = rank * CHUNK + turn;
                    let exists = if turn + CHUNK * self.sharers <= self.rows { val(true) } else { line.lt(self.rows) };
                    when(exists, || load([row + line, k, batch], line));
                }
            }
        }
    }
}
