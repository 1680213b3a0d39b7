//! `cp.async`: threads' own copies from global to shared memory.
//!
//! A copy is made as it starts, but under an agent that nobody knows of yet. The wait hands its bytes over to the
//! thread, as if that had just stored them.

use warpblas_ptx::ir::{Operand, Reg};

use super::Executor;
use crate::clock::Stamp;
use crate::fault::{Checked, FaultKind, check_aligned, trap};
use crate::global::{Path, Use};
use crate::registers::ALL_LANES;
use crate::shared::Accessor;
use crate::warp::UnfinishedCopy;

impl Executor<'_> {
    pub(super) fn copy_async(&mut self, dst: Reg, src: Reg, bytes: u32, src_bytes: Option<Operand>) -> Checked {
        self.check_previous_grid_awaited(self.warp.mask)?;
        let counts = self.warp.registers.read::<u32>(src_bytes.unwrap_or(Operand::Imm(bytes.into())));
        let (groups, bytes) = (self.warp.copies(self.timeline), bytes as usize);
        let (agent, group) = (groups.agent, groups.open);
        let mark = self.visit_global(Path::Plain, Some((agent, group)));
        self.blocks[self.warp.rank].shared.prepare_writes(&self.warp.knowledge, self.warp.mask);
        self.each_lane(|this, lane| {
            let (warp, count, mut data) = (&mut *this.warp, counts[lane] as usize, [0; 16]);
            if count > bytes {
                return trap(FaultKind::OutOfBounds, format_args!("a copy of {bytes} bytes cannot read {count}"));
            }
            if count > 0 {
                let address = warp.registers.get::<u64>(src)[lane];
                check_aligned("the global address", address, bytes as u64)?;
                data[..count].copy_from_slice(this.memory.load(address, count)?);
                this.global.touch(address, count, Use::Read, mark.in_lane(lane), &warp.knowledge)?;
            }
            let shared = &mut this.blocks[warp.rank].shared;
            let offset = shared.offset(warp.registers.get(dst)[lane], bytes, bytes)?;
            let record = (agent, Stamp(Stamp::new(group, lane).0 | Stamp::ASYNCHRONOUS));
            let by = Accessor { knowledge: &warp.knowledge, lane, timeline: this.timeline };
            shared.write(offset, &data[..bytes], record, by)?;
            warp.unfinished_copies.push_back(UnfinishedCopy {
                group,
                lane,
                bytes: offset..offset + bytes,
                op: warp.next,
            });
            Ok(())
        })
    }

    pub(super) fn wait_for_copies(&mut self, pending: u32) {
        let groups = self.warp.copies(self.timeline);
        let (agent, Some(finished)) = (groups.agent, groups.finished(pending)) else { return };
        let (shared, knowledge) = (&mut self.blocks[self.warp.rank].shared, &mut self.warp.knowledge);
        while let Some(copy) = self.warp.unfinished_copies.pop_front_if(|copy| copy.group <= finished) {
            shared.hand_over(copy.bytes, (knowledge.agent, Stamp::new(knowledge.time, copy.lane)));
        }
        // Copies that an mbarrier has published stay with their agent, as others may already know of them.
        knowledge.update(ALL_LANES, |clock| clock.learn(agent, finished, ALL_LANES));
    }
}
