//! Which tile of which product a block has.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::build::*;

use crate::parts::Radix;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Grid {
    down: Radix,
    across: Radix,
}

impl Grid {
    /// For blocks down and across each `c`.
    pub fn new([down, across]: [usize; 2]) -> Self {
        Self { down: Radix::new(down as u32), across: Radix::new(across as u32) }
    }

    pub fn blocks(self, count: usize) -> u32 {
        self.down.value * self.across.value * count as u32
    }

    /// The block's place down, across and along the batch.
    pub fn place(grid: Param<Self>) -> [Val<u32>; 3] {
        let (rest, row) = Radix::divide(grid.part(|grid| &grid.down), block_index());
        let (member, col) = Radix::divide(grid.part(|grid| &grid.across), rest);
        [row, col, member]
    }
}
