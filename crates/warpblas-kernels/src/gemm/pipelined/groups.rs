//! Which group a block works on, where the sizes of the groups are known only on the device.
//!
//! Each group gets tiles of its own, and the schedule numbers them as if they made up one longer c. The first starts a
//! little before its group, so that its inputs are as aligned as their matrix is. Only the stores know the group's edges.

use bytemuck::{Pod, Zeroable};
use warpblas_core::Operand;
use warpblas_ptx::build::*;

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
        // `span` is the length that the group's tiles cover, and `rest` the way from the first of them to this one.
        let [passed, start, end, span] = [(); 4].map(|()| Var::<u32>::new(0));
        let rest = Var::new(grouped(corner));
        let next_group = || {
            let given = Global::at(arg.get(|arg| &arg.ends)).offset(passed.get().cast::<i64>() * 4).load::<i32>();
            rest.set(rest.get() - span.get());
            passed.set(passed.get() + 1);
            start.set(end.get());
            end.set(given.max(0).cast::<u32>().min(length).max(start.get()));
            let covered = (end.get() - start.get() / ALIGNMENT * ALIGNMENT + side - 1) & !(side - 1);
            span.set(start.get().lt(end.get()).select(covered, 0));
        };
        while_loop(|| rest.get().ge(span.get()) & passed.get().lt(arg.get(|arg| &arg.count)), next_group);

        let exists = rest.get().lt(span.get());
        let own = exists.select(start.get() / ALIGNMENT * ALIGNMENT + rest.get(), 0);
        let replace = |pair: [Val<u32>; 2], new| [are_columns.select(pair[0], new), are_columns.select(new, pair[1])];
        let corner = replace(corner, own);
        // An edge that lies beyond the tile must not keep it from wide stores.
        let end = replace(sizes, exists.select(end.get().min(own + side), 0));
        (passed.get() - 1, corner, Window { start: replace(corner, start.get().max(own)), end })
    }
}

impl Window {
    pub fn is_empty(&self) -> Val<bool> {
        self.start[0].ge(self.end[0]) | self.start[1].ge(self.end[1])
    }
}
