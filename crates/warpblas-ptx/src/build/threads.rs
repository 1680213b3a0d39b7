//! Who a thread is, and how it meets others.

use super::recorder::{emit, with_kernel};
use super::value::{Bits, Val};
use crate::ir::{Instr, ShuffleMode, Special, Width};

#[track_caller]
pub(super) fn special(which: Special) -> Val<u32> {
    Val::define(|dst| Instr::Special { dst, which })
}

/// The thread's index in its block.
#[track_caller]
pub fn thread_index() -> Val<u32> {
    special(Special::Thread)
}

/// The thread's index in its warp.
#[track_caller]
pub fn lane_index() -> Val<u32> {
    thread_index() & 31
}

/// The block's index in the grid.
#[track_caller]
pub fn block_index() -> Val<u32> {
    special(Special::Block)
}

/// Blocks in the grid.
#[track_caller]
pub fn block_count() -> Val<u32> {
    special(Special::Blocks)
}

/// Orders the memory accesses of a whole warp.
#[track_caller]
pub fn sync_warp() {
    emit(Instr::SyncWarp);
}

/// Waits for the whole block, on barrier 0.
#[track_caller]
pub fn sync_block() {
    sync_threads(0, with_kernel(|kernel| kernel.header.threads));
}

/// Waits for `threads` threads, in whole warps, on barrier `id`.
#[track_caller]
pub fn sync_threads(id: impl Into<Val<u32>>, threads: u32) {
    emit(Instr::Barrier { id: id.into().operand, threads, aligned: true });
}

/// [`sync_block`] for warps with different roles, which each reach it in code of their own.
#[track_caller]
pub fn sync_roles() {
    let threads = with_kernel(|kernel| kernel.header.threads);
    emit(Instr::Barrier { id: Val::from(0u32).operand, threads, aligned: false });
}

impl Val<u32> {
    /// The largest value that any lane holds. The whole warp takes part.
    #[track_caller]
    pub fn warp_max(self) -> Self {
        let src = self.register();
        Self::define(|dst| Instr::WarpMax { dst, src })
    }
}

impl<T: Bits> Val<T> {
    /// This value as `lane` holds it. The whole warp takes part.
    #[track_caller]
    pub fn shuffle(self, lane: impl Into<Val<u32>>) -> Self {
        self.exchange(ShuffleMode::Index, lane.into())
    }

    /// This value as the lane whose index differs by `mask` holds it. The whole warp takes part.
    #[track_caller]
    pub fn shuffle_xor(self, mask: impl Into<Val<u32>>) -> Self {
        self.exchange(ShuffleMode::Butterfly, mask.into())
    }

    #[track_caller]
    fn exchange(self, mode: ShuffleMode, lane: Val<u32>) -> Self {
        if T::TY.width() == Width::B64 {
            let [low, high] = self.split::<u32>();
            return Self::join(low.exchange(mode, lane), high.exchange(mode, lane));
        }
        assert_eq!(T::TY.width(), Width::B32, "a shuffle moves 32 or 64 bits");
        let src = self.register();
        Self::define(|dst| Instr::Shuffle { mode, dst, src, lane: lane.operand })
    }
}
