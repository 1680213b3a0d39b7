//! Barriers in shared memory, which count arrivals and copied bytes.

use warpblas_ptx::ir::{Operand, Reg};

use super::{Executor, Then};
use crate::clock::{Agent, Clock, Role, Stamp, Time, Timeline};
use crate::cluster::Inbound;
use crate::fault::{Checked, FaultKind, trap};
use crate::registers::{ALL_LANES, LANES, lanes, width_of};
use crate::shared::Accessor;

/// The count of bytes has 20 bits and a sign.
const MOST_BYTES: i64 = (1 << 20) - 1;

pub(crate) struct Mbarrier {
    offset: usize,
    /// Who initialised it, and when.
    origin: (Agent, Stamp),
    /// Whether a fence has shown it to the copy engine.
    pub(super) is_fenced: bool,
    /// Whether the cluster has met since that fence, which shows it to every thread even if nothing else is ordered.
    pub(super) is_published: bool,
    arrivals: u32,
    missing_arrivals: u32,
    /// Below zero when bytes come before they are expected.
    missing_bytes: i64,
    parity: u32,
    /// The copies that it counts, and the time of those in the phase in progress.
    pub(super) copies: (Agent, Time),
    gathering: Clock,
    /// What had been gathered when the last phase ended.
    released: Clock,
}

impl Mbarrier {
    /// Counts arrivals and bytes, and ends the phase if none are missing.
    pub(super) fn count(&mut self, arrivals: u32, expected_bytes: i64, timeline: &mut Timeline) -> Checked {
        let Some(missing) = self.missing_arrivals.checked_sub(arrivals) else {
            let detail = format_args!("an arrival beyond the {} of a phase that still waits for bytes", self.arrivals);
            return trap(FaultKind::BarrierMisuse, detail);
        };
        (self.missing_arrivals, self.missing_bytes) = (missing, self.missing_bytes + expected_bytes);
        if self.missing_bytes.abs() > MOST_BYTES {
            return trap(
                FaultKind::BarrierMisuse,
                format_args!("an mbarrier cannot count {} bytes", self.missing_bytes),
            );
        }
        if self.missing_arrivals == 0 && self.missing_bytes == 0 {
            self.gathering.learn(self.copies.0, self.copies.1, ALL_LANES);
            self.released.copy_from(&self.gathering);
            (self.missing_arrivals, self.parity, self.copies.1) = (self.arrivals, self.parity ^ 1, timeline.tick());
        }
        Ok(())
    }
}

/// The lanes of `mask`, in sets that agree on both operands: the first lane of each, and all of them.
fn alike(mut mask: u32, a: [u32; LANES], b: [u32; LANES]) -> impl Iterator<Item = (usize, u32)> {
    std::iter::from_fn(move || {
        let first = lanes(mask).next()?;
        let set = lanes(mask).filter(|&l| (a[l], b[l]) == (a[first], b[first])).fold(0, |set, lane| set | 1 << lane);
        mask &= !set;
        Some((first, set))
    })
}

impl Executor<'_> {
    pub(super) fn init_mbarrier(&mut self, lane: usize, address: Reg, arrivals: u32) -> Checked {
        let (block, knowledge) = (&mut self.blocks[self.warp.rank], &self.warp.knowledge);
        let offset = block.shared.offset(self.warp.registers.get(address)[lane], 8, 8)?;
        let stamp = Stamp::new(knowledge.time, lane);
        block.shared.prepare_writes(knowledge, 1 << lane);
        let by = Accessor { knowledge, lane, timeline: self.timeline };
        block.shared.write(offset, &[0; 8], (Agent::MBARRIERS, Stamp(stamp.0 | Stamp::ASYNCHRONOUS)), by)?;
        block.mbarriers.push(Mbarrier {
            offset,
            origin: (knowledge.agent, stamp),
            is_fenced: false,
            is_published: false,
            arrivals,
            missing_arrivals: arrivals,
            missing_bytes: 0,
            parity: 0,
            copies: (self.timeline.enrol(Role::TensorLoads { barrier: offset as u32 }), self.timeline.tick()),
            gathering: Clock::default(),
            released: Clock::default(),
        });
        Ok(())
    }

    pub(super) fn fence_mbarrier_inits(&mut self) {
        for barrier in self.blocks[self.warp.rank].mbarriers.iter_mut().filter(|barrier| !barrier.is_fenced) {
            let (agent, stamp) = barrier.origin;
            barrier.is_fenced = lanes(self.warp.mask).any(|lane| self.warp.knowledge.has_seen(lane, agent, stamp));
        }
    }

    /// The index in block `rank` of the twin of this block's mbarrier at `address`.
    pub(super) fn find_mbarrier(&self, lane: usize, rank: usize, address: u32) -> Checked<usize> {
        let offset = self.blocks[self.warp.rank].shared.offset(address, 8, 8)?;
        let Some(block) = self.blocks.get(rank) else {
            return trap(FaultKind::OutOfBounds, format_args!("a cluster of {} has no rank {rank}", self.blocks.len()));
        };
        if block.running_warps == 0 {
            return trap(FaultKind::EarlyExit, format_args!("block {} has already ended", block.index));
        }
        let is_ready = |barrier: &Mbarrier| {
            let (agent, stamp) = barrier.origin;
            barrier.offset == offset && (barrier.is_published || self.warp.knowledge.has_seen(lane, agent, stamp))
        };
        block.mbarriers.iter().position(is_ready).map(Ok).unwrap_or_else(|| {
            let detail = format_args!(
                "no initialisation of an mbarrier at shared offset {offset} of block {} is ordered before this",
                block.index
            );
            trap(FaultKind::Unwritten, detail)
        })
    }

    /// Notes that block `rank` must not end before it knows of `agent`'s work at `stamp`.
    pub(super) fn send(&mut self, lane: usize, rank: usize, agent: Agent, stamp: Stamp) {
        let sender = self.place(Some(lane));
        let inbound = &mut self.blocks[rank].inbound;
        inbound.retain(|earlier| earlier.agent != agent);
        inbound.push(Inbound { agent, stamp, sender });
    }

    pub(super) fn arrive(&mut self, address: Reg, rank: Option<Operand>, bytes: Operand) -> Checked<Then> {
        let registers = &self.warp.registers;
        let (addresses, bytes) = (*registers.get::<u32>(address), registers.read::<u32>(bytes));
        let ranks = registers.read::<u32>(rank.unwrap_or(Operand::Imm(self.warp.rank as u64)));
        for (first, set) in alike(self.warp.mask, addresses, ranks) {
            let rank = ranks[first] as usize;
            let index = self.find_mbarrier(first, rank, addresses[first]).map_err(|trap| trap.in_lane(first))?;
            if rank != self.warp.rank {
                self.send(first, rank, self.warp.knowledge.agent, Stamp::new(self.warp.knowledge.time, first));
            }
            let barrier = &mut self.blocks[rank].mbarriers[index];
            self.warp.knowledge.release(set, &mut barrier.gathering, self.timeline);
            for lane in lanes(set) {
                barrier.count(1, bytes[lane].into(), self.timeline).map_err(|trap| trap.in_lane(lane))?;
            }
        }
        Ok(Then::Proceed)
    }

    /// As a tensor load does, it writes at once, but under the agent of the barrier's copies.
    pub(super) fn store_remote(&mut self, places: [Reg; 3], src: &[Reg]) -> Checked {
        let [addresses, barriers, ranks] = places.map(|reg| *self.warp.registers.get::<u32>(reg));
        let words: Vec<_> = src.iter().map(|&reg| self.warp.registers.read_bits(reg)).collect();
        let size = width_of(src[0]).bytes() as usize;
        let bytes = size * src.len();
        for (first, set) in alike(self.warp.mask, barriers, ranks) {
            let rank = ranks[first] as usize;
            let index = self.find_mbarrier(first, rank, barriers[first]).map_err(|trap| trap.in_lane(first))?;
            let (agent, time) = self.blocks[rank].mbarriers[index].copies;
            let stamp = Stamp(Stamp::new(time, 0).0 | Stamp::ASYNCHRONOUS);
            self.blocks[rank].shared.prepare_writes(&self.warp.knowledge, set);
            for lane in lanes(set) {
                let data: Vec<u8> =
                    words.iter().flat_map(|word| word[lane].to_le_bytes().into_iter().take(size)).collect();
                let by = Accessor { knowledge: &self.warp.knowledge, lane, timeline: self.timeline };
                (self.blocks[self.warp.rank].shared.offset(addresses[lane], bytes, bytes))
                    .and_then(|offset| self.blocks[rank].shared.write(offset, &data, (agent, stamp), by))
                    .map_err(|trap| trap.in_lane(lane))?;
            }
            let barrier = &mut self.blocks[rank].mbarriers[index];
            self.warp.knowledge.release(set, &mut barrier.gathering, self.timeline);
            barrier.count(0, -(bytes as i64) * i64::from(set.count_ones()), self.timeline)?;
            self.send(first, rank, agent, stamp);
        }
        Ok(())
    }

    /// The copies have already been made, so the arrival need not wait.
    pub(super) fn arrive_after_copies(&mut self, address: Reg) -> Checked {
        let (addresses, rank, mask) = (*self.warp.registers.get::<u32>(address), self.warp.rank, self.warp.mask);
        let groups = self.warp.copies(self.timeline);
        let (agent, time) = (groups.agent, std::mem::replace(&mut groups.open, self.timeline.tick()));
        self.warp.unfinished_copies.retain(|copy| mask >> copy.lane & 1 == 0);
        for (first, set) in alike(mask, addresses, addresses) {
            let index = self.find_mbarrier(first, rank, addresses[first]).map_err(|trap| trap.in_lane(first))?;
            self.send(first, rank, agent, Stamp::new(time, first));
            let barrier = &mut self.blocks[rank].mbarriers[index];
            barrier.gathering.learn(agent, time, set);
            lanes(set).try_for_each(|lane| barrier.count(1, 0, self.timeline).map_err(|trap| trap.in_lane(lane)))?;
        }
        Ok(())
    }

    pub(super) fn wait_for_phase(&mut self, address: Reg, parity: Operand) -> Checked<Then> {
        let (addresses, parities) = (*self.warp.registers.get::<u32>(address), self.warp.registers.read::<u32>(parity));
        for (first, set) in alike(self.warp.mask, addresses, parities) {
            let (rank, parity) = (self.warp.rank, parities[first]);
            let index = self.find_mbarrier(first, rank, addresses[first]).map_err(|trap| trap.in_lane(first))?;
            if parity > 1 {
                return trap(FaultKind::BarrierMisuse, format_args!("a parity of {parity}, which must be 0 or 1"));
            }
            let barrier = &self.blocks[rank].mbarriers[index];
            if barrier.parity == parity {
                return Ok(Then::Retry);
            }
            self.warp.knowledge.update(set, |clock| clock.join(&barrier.released));
        }
        Ok(Then::Proceed)
    }
}
