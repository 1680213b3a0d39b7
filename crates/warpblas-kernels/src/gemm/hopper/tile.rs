//! The shapes in which the kernel is built.

use crate::tile::layout::CHUNK;

/// The part of c that a block computes at a time. A complex column counts as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// For a and b: the blocks that need the same tile of it, each of which fetches a part for all.
    pub sharers: [u32; 2],
    /// As many as fit. Two blocks with half as many on one multiprocessor were slower at every size.
    pub stages: u32,
}

impl Tile {
    pub const LARGE: Self = Self { rows: 128, cols: 256, sharers: [1, 2], stages: 4 };
    /// For groups, whose few rows two tiles one below the other would seldom fill.
    pub const ABREAST: Self = Self { rows: 128, cols: 256, sharers: [2, 1], stages: 4 };
    /// Between its neighbours, since the last round of tiles is seldom full.
    pub const WIDE: Self = Self { rows: 128, cols: 192, sharers: [1, 1], stages: 4 };
    pub const MEDIUM: Self = Self { rows: 128, cols: 128, sharers: [1, 1], stages: 6 };
    pub const FLAT: Self = Self { rows: 64, cols: 128, sharers: [1, 1], stages: 8 };
    pub const SMALL: Self = Self { rows: 64, cols: 64, sharers: [1, 1], stages: 12 };
    /// For split `f32`, whose sums need three times the registers. A stage holds one piece.
    pub const SPLIT: Self = Self { rows: 128, cols: 128, sharers: [1, 2], stages: 6 };
    pub const SPLIT_FLAT: Self = Self { rows: 64, cols: 128, sharers: [1, 1], stages: 8 };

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

    /// Rounds of work for `units` on a GPU with `multiprocessors`, and the fewest blocks that need no more.
    pub fn rounds_and_blocks(self, units: u32, multiprocessors: u32) -> (u32, u32) {
        let room = (multiprocessors / self.cluster()).max(1);
        if units <= room {
            return (1, units * self.cluster());
        }
        let rounds = units.div_ceil(room);
        (rounds, units.div_ceil(rounds) * self.cluster())
    }

    /// Its part of a kernel's name, which ends with the input that a cluster shares.
    pub(super) fn name(self) -> String {
        let shared = ["", "a", "b"][(self.sharers[0] - 1 + 2 * (self.sharers[1] - 1)).min(2) as usize];
        format!("{}x{}{shared}", self.rows, self.cols)
    }
}
