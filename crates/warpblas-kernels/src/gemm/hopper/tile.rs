//! The shapes in which the kernel is built.

use crate::tile::layout::{CHUNK, LINE_BYTES};
use crate::tile::stream_k::{Deal, Sharing};

/// The part of c that a block computes at a time. A complex column counts as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// For a and b: the blocks that need the same tile of it, each of which fetches a part for all.
    pub sharers: [u32; 2],
}

impl Tile {
    pub const LARGE: Self = Self::new(128, 256, [1, 2]);
    /// For groups, whose few rows two tiles one below the other would seldom fill.
    pub const ABREAST: Self = Self::new(128, 256, [2, 1]);
    /// Between its neighbours, since the last round of tiles is seldom full.
    pub const WIDE: Self = Self::new(128, 192, [1, 1]);
    pub const MEDIUM: Self = Self::new(128, 128, [1, 1]);
    pub const FLAT: Self = Self::new(64, 128, [1, 1]);
    pub const SMALL: Self = Self::new(64, 64, [1, 1]);
    /// For split `f32`, whose sums need three times the registers. A stage holds one piece.
    pub const SPLIT: Self = Self::new(128, 128, [1, 2]);
    /// Those for block scales.
    pub const SCALED: [Self; 4] = [Self::LARGE, Self::ABREAST, Self::MEDIUM, Self::SMALL];
    /// Those of the fused epilogue. A launch may narrow each by up to 56 columns, which lets any size fill the GPU. More
    /// widths in one kernel would take older drivers a minute to compile.
    pub const FUSED: [Self; 10] = [
        Self::SMALL,
        Self::FLAT,
        Self::new(128, 128, [2, 1]),
        Self::WIDE,
        Self::LARGE,
        Self::new(64, 192, [1, 1]),
        Self::new(128, 64, [2, 1]),
        Self::new(128, 192, [2, 1]),
        Self::new(128, 192, [1, 2]),
        Self::MEDIUM,
    ];

    const fn new(rows: u32, cols: u32, sharers: [u32; 2]) -> Self {
        Self { rows, cols, sharers }
    }

    pub fn cluster(self) -> u32 {
        self.sharers[0] * self.sharers[1]
    }

    /// The rows and columns of c that a cluster covers.
    pub fn unit(self) -> [u32; 2] {
        [self.rows * self.sharers[1], self.cols * self.sharers[0]]
    }

    /// Warpgroups that multiply.
    pub(super) fn consumers(self) -> u32 {
        self.rows / CHUNK
    }

    /// How `units` of so many `steps` are dealt out on a GPU with `multiprocessors`.
    pub fn deal(self, sharing: Sharing, units: u32, steps: u32, multiprocessors: u32) -> Deal {
        // More parts shorten each one's steps, but one warp then has to read them all. This balances the two.
        let steps_for_a_part = f64::from(self.rows * self.cols * 4) / f64::from((self.rows + self.cols) * LINE_BYTES);
        let least_span = ((f64::from(steps) * steps_for_a_part).sqrt() as u32).max(2);
        Deal::new(sharing, units, steps, self.room(multiprocessors), least_span)
    }

    /// The clusters that run at once.
    pub fn room(self, multiprocessors: u32) -> u32 {
        (multiprocessors / self.cluster()).max(1)
    }

    /// The scratch for the sums of a deal's shared tiles.
    pub fn shared_bytes(self, deal: Deal) -> usize {
        (deal.slots() * self.cluster() * self.rows * self.cols * 4) as usize
    }

    /// Its part of a kernel's name, which ends with the input that a cluster shares.
    pub(super) fn name(self) -> String {
        let shared = ["", "a", "b"][(self.sharers[0] - 1 + 2 * (self.sharers[1] - 1)) as usize];
        format!("{}x{}{shared}", self.rows, self.cols)
    }
}
