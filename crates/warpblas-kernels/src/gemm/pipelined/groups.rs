//! A block's tile of a group.
//!
//! Each group gets tiles of its own, and the schedule numbers them as if they made up one longer c. The first starts a
//! little before its group, so that its inputs are as aligned as their matrix is. Only the stores know the group's edges.

use bytemuck::{Pod, Zeroable};
use warpblas_core::Operand;
use warpblas_ptx::build::*;

use crate::tile::groups::GroupWalk;

/// A group's tiles start on a multiple of this.
const ALIGNMENT: u32 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Groups {
    /// The address of the index at which each ends.
    pub ends: u64,
    pub count: usize,
    /// Whether they are rows of c (0) or columns (1).
    pub axis: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct GroupsArg {
    ends: u64,
    count: u32,
    are_columns: u32,
    /// The rows and columns of c.
    sizes: [u32; 2],
}

/// The first row and column of c that a block may store, and those before which it must stop.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub start: [Val<u32>; 2],
    pub end: [Val<u32>; 2],
}

impl Groups {
    /// A matrix with as many tiles of this size as any groups in `c` can need.
    pub fn spread(self, c: &Operand, tile: [u32; 2]) -> Operand {
        let (mut sizes, side) = ([c.rows, c.cols], tile[self.axis] as usize);
        let length = sizes[self.axis];
        let padding = self.count.min(length) * (ALIGNMENT as usize - 1 + side - 1);
        sizes[self.axis] = ((length + padding) / side).min(length) * side;
        Operand::contiguous(0, c.dtype, sizes[0], sizes[1])
    }
}

impl GroupsArg {
    pub fn new(groups: Groups, c: &Operand) -> Self {
        let sizes = [c.rows, c.cols].map(|size| size as u32);
        Self { ends: groups.ends, count: groups.count as u32, are_columns: groups.axis as u32, sizes }
    }

    /// For the tile at `corner` of the [spread](Groups::spread) matrix: its group, its corner in c, and its window, which
    /// is empty if the groups need fewer tiles. Whatever the ends are, the window lies in c.
    pub fn place(arg: Param<Self>, corner: [Val<u32>; 2], tile: [u32; 2]) -> (Val<u32>, [Val<u32>; 2], Window) {
        let (are_columns, sizes) =
            (arg.get(|arg| &arg.are_columns).ne(0), [0, 1].map(|i| arg.get(|arg| &arg.sizes[i])));
        let grouped = |pair: [Val<u32>; 2]| are_columns.select(pair[1], pair[0]);
        let (length, side) = (grouped(sizes), grouped(tile.map(val)));
        let (group, position) = (GroupWalk::new(val(0)), grouped(corner));
        let (start, end) = (group.start, group.end);
        let first_row = || start.get() / ALIGNMENT * ALIGNMENT;
        let covered = || start.get().lt(end.get()).select((end.get() - first_row() + side - 1) & !(side - 1), 0);
        let exists = group.seek(arg.get(|arg| &arg.ends), [arg.get(|arg| &arg.count), length], position, covered);

        let own = exists.select(first_row() + position - group.first_work.get(), 0);
        let replace = |pair: [Val<u32>; 2], new| [are_columns.select(pair[0], new), are_columns.select(new, pair[1])];
        let corner = replace(corner, own);
        // An edge that lies beyond the tile must not keep it from wide stores.
        let end = replace(sizes, exists.select(end.get().min(own + side), 0));
        (group.index.get(), corner, Window { start: replace(corner, start.get().max(own)), end })
    }
}

impl Window {
    pub fn is_empty(&self) -> Val<bool> {
        self.start[0].ge(self.end[0]) | self.start[1].ge(self.end[1])
    }
}
