//! An input's way into a stage.

use warpblas_ptx::build::*;

use crate::tile::layout::{CHUNK, LINE_BYTES, Major};

/// a, or the transpose of b, inside the kernel.
pub(super) struct TmaInput {
    pub map: Tensor,
    major: Major,
    rows: u32,
    /// The blocks that need the same tile, each of which fetches a part for all.
    sharers: u32,
    batch_step: Val<u32>,
}

impl TmaInput {
    pub fn declare(major: Major, rows: u32, sharers: u32, batch_step: Val<u32>) -> Self {
        Self { map: Tensor::declare(), major, rows, sharers, batch_step }
    }

    /// Starts copying this block's part of one piece of a tile into `tile`.
    pub fn load(&self, [row, k, batch]: [Val<u32>; 3], piece: Val<u32>, tile: Shared, filled: Mbarrier) {
        let (lines, batch) = (self.rows / self.sharers, batch * self.batch_step + piece);
        let first = if self.sharers > 1 { cluster_rank() * lines } else { val(0) };
        let ranks = (self.sharers > 1).then(|| (1 << self.sharers) - 1);
        match self.major {
            Major::K => self.map.load([k, row + first, batch], tile.offset(first * LINE_BYTES), filled, ranks),
            Major::MN => {
                for line in (0..lines).step_by(CHUNK as usize).map(|offset| first + offset) {
                    let corner = [row + (line & !(CHUNK - 1)), k + line % CHUNK, batch];
                    self.map.load(corner, tile.offset(line * LINE_BYTES), filled, ranks);
                }
            }
        }
    }
}
