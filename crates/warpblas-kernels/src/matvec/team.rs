//! A block's threads as a grid over a matrix, and sums across that grid in a fixed order.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use crate::parts::{Number, NumberVar, Precision, Staged, sum_lanes};

/// Threads in a block.
pub(crate) const THREADS: u32 = 256;

/// The grid: `height` threads, a power of two, run down the rows, and `width` such groups stand side by side.
#[derive(Clone, Copy)]
pub(super) struct Team<F> {
    pub height: Val<u32>,
    pub width: Val<u32>,
    /// This thread's place.
    pub down: Val<u32>,
    pub across: Val<u32>,
    height_log: Val<u32>,
    exchange: Staged<F>,
}

impl<F: Precision> Team<F> {
    /// A grid whose threads each hold up to `sums` sums.
    pub fn new(dtype: DType, height_log: Val<u32>, sums: u32) -> Self {
        let height = val(1u32) << height_log;
        Self {
            height,
            width: val(THREADS) >> height_log,
            down: thread_index() & (height - 1),
            across: thread_index() >> height_log,
            height_log,
            exchange: Staged::allocate(dtype, THREADS * sums),
        }
    }

    /// Adds `sums` across the grid, and gives each total to `emit` in one thread with its row in the
    /// block. This thread's rows are `first` and every `step` after it.
    pub fn sum_across(
        &self,
        sums: &[NumberVar<F>],
        [first, step]: [Val<u32>; 2],
        emit: impl FnOnce(Val<u32>, Number<F>),
    ) {
        sum_lanes(sums, self.height, val(32));
        let (rows, group_log) = (self.height * sums.len() as u32, self.height_log.max(5));
        when(lane_index().lt(self.height), || {
            let own = self.exchange.skip((thread_index() >> group_log) * rows + first);
            (0..).zip(sums).for_each(|(index, sum)| own.skip(step * index).set(0, sum.get()));
        });
        self.sum_groups(val(THREADS) >> group_log, rows, emit);
    }

    /// Adds `sums` down the grid, and gives each total to `emit` in one thread with its column in the block.
    pub fn sum_down(&self, sums: &[NumberVar<F>], emit: impl FnOnce(Val<u32>, Number<F>)) {
        sum_lanes(sums, val(1), self.height.min(32));
        let cols = self.width * sums.len() as u32;
        when((self.down & 31).eq(0), || {
            let own = self.exchange.skip((self.down >> 5) * cols + self.across * sums.len() as u32);
            (0..).zip(sums).for_each(|(index, sum)| own.set(index, sum.get()));
        });
        self.sum_groups((self.height >> 5).max(1), cols, emit);
    }

    /// Adds the `groups` vectors of `len` sums that the warps have exchanged.
    fn sum_groups(&self, groups: Val<u32>, len: Val<u32>, emit: impl FnOnce(Val<u32>, Number<F>)) {
        sync_block();
        for_range(thread_index(), len, THREADS, |index| {
            let own = self.exchange.skip(index);
            let total = NumberVar::new(own.get(0));
            for_range(len, groups * len, len, |group| total.set(total.get() + own.skip(group).get(0)));
            emit(index, total.get());
        });
    }
}
