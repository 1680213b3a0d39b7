//! Finds the group that a tile belongs to, where the sizes of the groups are known only on the device.

use warpblas_ptx::build::*;

/// A walk over the groups, which only goes forward. The kernel numbers the work of all groups in order, as it likes.
pub(crate) struct GroupWalk {
    /// The group that it has come to.
    pub index: Var<u32>,
    /// The group's rows.
    pub start: Var<u32>,
    pub end: Var<u32>,
    /// The number of the group's first work, and of the next group's.
    pub first_work: Var<u32>,
    pub end_work: Var<u32>,
}

impl GroupWalk {
    /// Before the first group, which starts at row `start`.
    pub fn new(start: Val<u32>) -> Self {
        let [index, start, end, first_work, end_work] = [val(!0), start, start, val(0), val(0)].map(Var::new);
        Self { index, start, end, first_work, end_work }
    }

    /// Moves on to the group that has `work`, or to the last of `count`, and says whether there was one. `amount` gives
    /// the work of the group that the walk is at. Whatever is at `ends`, each group lies between the last and `rows`.
    pub fn seek(
        &self,
        ends: Val<u64>,
        [count, rows]: [Val<u32>; 2],
        work: Val<u32>,
        amount: impl FnOnce() -> Val<u32>,
    ) -> Val<bool> {
        let next_group = || {
            let (index, start) = (self.index.get() + 1, self.end.get());
            let claimed = Global::at(ends).offset(index.cast::<i64>() * 4).load::<i32>();
            self.index.set(index);
            self.start.set(start);
            self.end.set(claimed.max(start.cast::<i32>()).cast::<u32>().min(rows));
            self.first_work.set(self.end_work.get());
            self.end_work.set(self.end_work.get() + amount());
        };
        while_loop(|| work.ge(self.end_work.get()) & (self.index.get() + 1).lt(count), next_group);
        work.lt(self.end_work.get())
    }

    /// The tiles of this height that cover the group.
    pub fn tiles_down(&self, height: u32) -> Val<u32> {
        (self.end.get() - self.start.get()).div_ceil(height)
    }
}
