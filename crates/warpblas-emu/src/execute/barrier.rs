//! The barriers at which whole warps meet, and the block's pool of registers.

use warpblas_ptx::ir::Operand;

use super::{Executor, Then, uniform};
use crate::clock::{Clock, Timeline};
use crate::fault::{Checked, FaultKind, trap};
use crate::registers::ALL_LANES;
use crate::warp::Warp;

/// A block's numbered barrier, or the cluster's.
#[derive(Default)]
pub(crate) struct Rendezvous {
    round: u64,
    /// Threads, in this round.
    arrived: u32,
    expected: u32,
    gathering: Clock,
    /// What had been gathered when the last round ended.
    released: Clock,
}

impl Rendezvous {
    pub fn restart(&mut self) {
        self.arrived = 0;
        self.gathering.clear();
    }

    /// Arrives unless the warp already has, and says whether that ended the round. If `relaxed`, it publishes nothing.
    fn arrive(&mut self, warp: &mut Warp, threads: u32, relaxed: bool, timeline: &mut Timeline) -> Checked<bool> {
        if warp.arrived_in.is_some() {
            return Ok(false);
        }
        if self.arrived > 0 && self.expected != threads {
            let detail = format_args!("it waits for {threads} threads where others wait for {}", self.expected);
            return trap(FaultKind::BarrierMisuse, detail);
        }
        if !relaxed {
            warp.knowledge.release(ALL_LANES, &mut self.gathering, timeline);
        }
        warp.arrived_in = Some(self.round);
        (self.arrived, self.expected) = (self.arrived + 32, threads);
        if self.arrived < threads {
            return Ok(false);
        }
        self.released.copy_from(&self.gathering);
        (self.round, self.arrived) = (self.round + 1, 0);
        Ok(true)
    }

    fn leave(&self, warp: &mut Warp, timeline: &mut Timeline) -> Then {
        if warp.arrived_in == Some(self.round) {
            return Then::Retry;
        }
        warp.arrived_in = None;
        warp.knowledge.update(ALL_LANES, |clock| clock.join(&self.released));
        warp.knowledge.meet(timeline);
        Then::Proceed
    }
}

impl Executor<'_> {
    pub(super) fn sync_threads(&mut self, id: Operand, threads: u32) -> Checked<Then> {
        let id = uniform(self.warp.registers.read::<u32>(id), "the barrier's number")?;
        let block = &mut self.blocks[self.warp.rank];
        let Some(barrier) = block.barriers.get_mut(id as usize) else {
            return trap(FaultKind::BarrierMisuse, format_args!("there is no barrier {id}, only 0 to 15"));
        };
        if barrier.arrive(self.warp, threads, false, self.timeline)? && threads == self.program.kernel.header.threads {
            block.shared.settled = self.timeline.tick();
        }
        Ok(barrier.leave(self.warp, self.timeline))
    }

    pub(super) fn sync_cluster(&mut self, relaxed: bool) -> Checked<Then> {
        let header = &self.program.kernel.header;
        if self.cluster_barrier.arrive(self.warp, header.threads * header.cluster, relaxed, self.timeline)? {
            for block in &mut *self.blocks {
                block.mbarriers.iter_mut().for_each(|barrier| barrier.is_published = barrier.is_fenced);
                if !relaxed {
                    block.shared.settled = self.timeline.tick();
                }
            }
        }
        Ok(self.cluster_barrier.leave(self.warp, self.timeline))
    }

    pub(super) fn set_register_limit(&mut self, count: u32, increase: bool) -> Checked<Then> {
        let (held, spare) = (self.warp.register_limit, &mut self.blocks[self.warp.rank].spare_registers);
        if count != held && increase != (count > held) {
            let direction = if increase { "raise" } else { "lower" };
            return trap(FaultKind::Refused, format_args!("it cannot {direction} {held} registers to {count}"));
        }
        let Some(left) = (*spare + held).checked_sub(count) else { return Ok(Then::Retry) };
        (*spare, self.warp.register_limit) = (left, count);
        Ok(Then::Proceed)
    }
}
