//! How a block's share of an operand lies in shared memory.
//!
//! It keeps the order that it has in global memory: members of the batch, each of lines, each of elements. Lines
//! come in groups of four, with one run of padding after each, so that neighbouring groups start in different banks.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::build::*;

/// Lines in a group, and the side of the squares in which threads read and write.
pub(super) const GROUP: u32 = 4;

/// The elements of this size that move in one access.
pub(super) fn run_length(element_bytes: u32) -> u32 {
    GROUP.min(16 / element_bytes)
}

/// All in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Pitches {
    pub line_pitch: u32,
    pub group_pitch: u32,
    pub member_pitch: u32,
}

impl Pitches {
    pub fn new([length, lines]: [u32; 2], element_bytes: u32) -> Self {
        let line_pitch = length.next_multiple_of(GROUP) * element_bytes;
        let group_pitch = GROUP * line_pitch + run_length(element_bytes) * element_bytes;
        Self { line_pitch, group_pitch, member_pitch: lines.div_ceil(GROUP) * group_pitch }
    }

    /// Where a line of a member starts.
    pub fn line(layout: Param<Self>, line: Val<u32>, member: Val<u32>) -> Val<u32> {
        line % GROUP * layout.get(|layout| &layout.line_pitch)
            + line / GROUP * layout.get(|layout| &layout.group_pitch)
            + member * layout.get(|layout| &layout.member_pitch)
    }
}
