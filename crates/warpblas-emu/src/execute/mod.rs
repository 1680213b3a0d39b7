//! Runs one warp until it has to wait.

mod access;
mod barrier;
mod copy;
mod counter;
mod mbarrier;
mod mma;
mod panel;
mod tma;
mod wgmma;

use std::ops::ControlFlow;

use warpblas_ptx::Launch;
use warpblas_ptx::ir::{Instr, Operand, Reg, ShuffleMode, Special};

pub(crate) use self::barrier::Rendezvous;
pub(crate) use self::mbarrier::Mbarrier;
pub(crate) use self::tma::deliver;
use crate::clock::{Agent, Timeline};
use crate::cluster::Block;
use crate::fault::{Checked, FaultKind, trap};
use crate::global::GlobalAccesses;
use crate::memory::Memory;
use crate::program::{Op, Program};
use crate::registers::{ALL_LANES, LANES, lanes, map, width_of};
use crate::simd::vectorised;
use crate::warp::Warp;

/// What a warp does after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    Proceed,
    /// It lets others run first, as they might see what it has just done.
    Yield,
    /// The instruction has not finished, and runs again at the warp's next go.
    Retry,
}

/// A warp and all that it can reach.
pub(crate) struct Executor<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch,
    pub memory: &'a mut Memory,
    pub global: &'a mut GlobalAccesses,
    pub timeline: &'a mut Timeline,
    pub cluster_barrier: &'a mut Rendezvous,
    pub blocks: &'a mut [Block],
    pub warp: &'a mut Warp,
}

impl Executor<'_> {
    /// Runs until the warp waits, ends or has taken `most_turns` turns of loops, and says how many it took.
    pub fn run(&mut self, most_turns: u64) -> Checked<u64> {
        let mut turns = 0;
        while let ControlFlow::Continue(op) = self.compute(&mut turns, most_turns) {
            let then = match op {
                Op::UseAccumulator(reg) => self.use_accumulator(*reg).map(|()| Then::Proceed)?,
                Op::Effect(instr) => self.effect(instr)?,
                _ => unreachable!("the rest cannot fail, and have been run"),
            };
            self.warp.next += usize::from(then != Then::Retry);
            if then != Then::Proceed {
                break;
            }
        }
        Ok(turns)
    }

    /// The block, the thread and the operation in hand. The lane is the first active one unless it is named.
    pub fn place(&self, lane: Option<usize>) -> (u32, u32, usize) {
        let lane = lane.map_or(self.warp.mask.trailing_zeros(), |lane| lane as u32);
        (self.blocks[self.warp.rank].index, 32 * self.warp.index + lane, self.warp.next)
    }

    fn effect(&mut self, instr: &Instr) -> Checked<Then> {
        if needs_whole_warp(instr) && self.warp.mask != ALL_LANES {
            let detail = format_args!("it needs the whole warp, but has only lanes {:#010x}", self.warp.mask);
            return trap(FaultKind::Divergence, detail);
        }
        let mask = self.warp.mask;
        match *instr {
            Instr::Special { dst, which } => self.special(dst, which),
            Instr::LoadParam { dst, offset } => {
                let (mut bits, bytes) = ([0; 8], width_of(dst).bytes() as usize);
                bits[..bytes].copy_from_slice(&self.launch.params[offset as usize..][..bytes]);
                self.warp.registers.write_bits(dst, mask, &[u64::from_le_bytes(bits); LANES]);
            }
            Instr::Load { space, ref dst, address } => self.load(space, dst, address)?,
            Instr::Store { space, address, ref src } => self.store(space, address, src)?,
            Instr::StoreMatrices { address, src, transposed } => self.store_matrices(address, src, transposed)?,
            Instr::LoadByte { space, dst, address } => self.load_byte(space, dst, address)?,
            Instr::StoreByte { space, address, src } => self.store_byte(space, address, src)?,
            Instr::LoadMatrices { dst, address, transposed } => self.load_matrices(dst, address, transposed)?,
            Instr::CopyAsync { dst, src, bytes, src_bytes } => self.copy_async(dst, src, bytes, src_bytes)?,
            Instr::CopyCommit => self.warp.copies(self.timeline).commit(self.timeline),
            Instr::CopyWait { pending } => self.wait_for_copies(pending),
            Instr::Atomic { op, address, value } => self.atomic(op, address, value)?,
            Instr::AtomicAdd { dst, address, value } => return self.atomic_add(dst, address, value),
            Instr::AwaitCounter { address, value } => return self.await_counter(address, value),
            Instr::Shuffle { mode, dst, src, lane } => self.shuffle(mode, dst, src, lane),
            Instr::WarpMax { dst, src } => {
                let largest = self.warp.registers.get::<u32>(src).iter().fold(0, |largest, &own| own.max(largest));
                *self.warp.registers.get_mut(dst) = [largest; LANES];
            }
            Instr::Mma { input, dst, a, b, c } => mma::multiply(&mut self.warp.registers, input, dst, a, b, c),
            Instr::MmaF64 { ref dst, ref a, ref b, ref c } => mma::multiply_f64(&mut self.warp.registers, dst, a, b, c),
            Instr::Elect { dst } => *self.warp.registers.get_mut(dst) = map(&LANE_INDICES, |lane| u32::from(lane == 0)),
            Instr::SyncWarp => self.warp.knowledge.meet(self.timeline),
            Instr::Barrier { id, threads, .. } => return self.sync_threads(id, threads),
            Instr::SyncCluster { relaxed } => return self.sync_cluster(relaxed),
            Instr::SetRegisterLimit { count, increase } => return self.set_register_limit(count, increase),
            Instr::BarrierInit { barrier, arrivals } => {
                self.each_lane(|this, lane| this.init_mbarrier(lane, barrier, arrivals))?;
            }
            Instr::FenceBarrierInit => self.fence_mbarrier_inits(),
            Instr::BarrierArrive { barrier, rank } => return self.arrive(barrier, rank, Operand::Imm(0)),
            Instr::BarrierArriveAfterCopies { barrier } => self.arrive_after_copies(barrier)?,
            Instr::BarrierExpect { barrier, bytes } => return self.arrive(barrier, None, bytes),
            Instr::BarrierWait { barrier, parity } => return self.wait_for_phase(barrier, parity),
            Instr::StoreRemote { address, ref src, barrier, rank } => {
                self.store_remote([address, barrier, rank], src)?
            }
            Instr::TensorLoad { map, coordinates, dst, barrier, multicast, .. } => {
                self.each_lane(|this, lane| this.tensor_load(lane, (map, coordinates), dst, barrier, multicast))?;
            }
            Instr::TensorStore { map, coordinates, src } => {
                self.each_lane(|this, lane| this.tensor_store(lane, (map, coordinates), src))?;
            }
            Instr::TensorStoreCommit => {
                lanes(mask).for_each(|lane| self.warp.tensor_stores(lane, self.timeline).groups.commit(self.timeline));
            }
            Instr::TensorStoreWait { pending, source_only } => self.wait_for_tensor_stores(pending, source_only)?,
            Instr::FenceAsyncProxy => {
                let knowledge = &mut self.warp.knowledge;
                let (agent, time) = (knowledge.agent, std::mem::replace(&mut knowledge.time, self.timeline.tick()));
                knowledge.update(mask, |clock| clock.fence(agent, time, mask));
                self.fence_mbarrier_inits();
            }
            Instr::WgmmaFence => self.warp.wgmma_fences += 1,
            Instr::Wgmma(ref wgmma) => self.wgmma(wgmma)?,
            Instr::WgmmaCommit => self.warp.products(self.timeline).commit(self.timeline),
            Instr::WgmmaWait { pending } => self.wait_for_products(pending),
            Instr::AwaitPreviousGrid => {
                self.warp.knowledge.update(mask, |clock| clock.learn(Agent::PREVIOUS_GRID, 1, ALL_LANES));
            }
            Instr::ReleaseNextGrid => {
                self.require_previous_grid(mask, FaultKind::EarlyRelease, "releases the next grid")?;
            }
            Instr::PrefetchTensorMap { .. } | Instr::Prefetch { .. } => {}
            _ => unreachable!("{instr:?} is arithmetic"),
        }
        Ok(Then::Proceed)
    }

    fn each_lane(&mut self, mut action: impl FnMut(&mut Self, usize) -> Checked) -> Checked {
        lanes(self.warp.mask).try_for_each(|lane| action(self, lane).map_err(|trap| trap.in_lane(lane)))
    }

    fn special(&mut self, dst: Reg, which: Special) {
        let block = &self.blocks[self.warp.rank];
        let values = match which {
            Special::Thread => map(&LANE_INDICES, |lane| self.warp.index << 5 | lane),
            Special::Block => [block.index; LANES],
            Special::Blocks => [self.launch.blocks; LANES],
            Special::ClusterRank => [self.warp.rank as u32; LANES],
            Special::SharedBase => [block.shared.base; LANES],
        };
        self.warp.registers.write(dst, self.warp.mask, &values);
    }

    fn shuffle(&mut self, mode: ShuffleMode, dst: Reg, src: Reg, lane: Operand) {
        let registers = &mut self.warp.registers;
        let (values, named) = (*registers.get::<u32>(src), registers.read::<u32>(lane));
        let flipped = |lane| if mode == ShuffleMode::Butterfly { lane } else { 0 };
        *registers.get_mut(dst) =
            map(&LANE_INDICES, |lane| values[(named[lane as usize] ^ flipped(lane)) as usize % LANES]);
    }
}

impl<'a> Executor<'a> {
    /// Runs arithmetic and control flow, up to an operation that needs more than the warp's registers.
    fn compute(&mut self, turns: &mut u64, most_turns: u64) -> ControlFlow<(), &'a Op> {
        let (ops, warp) = (self.program.ops.as_slice(), &mut *self.warp);
        vectorised(
            #[inline(always)]
            || {
                let mut next = warp.next;
                let stop = loop {
                    let Some(op) = ops.get(next) else { break ControlFlow::Break(()) };
                    next = match op {
                        Op::Define(instr) | Op::Assign(instr, _) => {
                            match op {
                                Op::Assign(_, kept) if warp.mask != ALL_LANES => assign_in_part(warp, instr, *kept),
                                _ => warp.registers.compute(instr),
                            }
                            next + 1
                        }
                        Op::Enter => {
                            warp.saved_masks.push((warp.mask, 0));
                            next + 1
                        }
                        Op::Narrow { condition, if_none } => {
                            let holds = warp.registers.mask(*condition);
                            warp.saved_masks.last_mut().expect("it follows an Enter").1 = warp.mask & !holds;
                            warp.mask &= holds;
                            if warp.mask == 0 { *if_none } else { next + 1 }
                        }
                        Op::Otherwise { if_none } => {
                            warp.mask = warp.saved_masks.last().expect("it follows an Enter").1;
                            if warp.mask == 0 { *if_none } else { next + 1 }
                        }
                        Op::Repeat { .. } if *turns == most_turns => break ControlFlow::Break(()),
                        Op::Repeat { test } => {
                            *turns += 1;
                            *test
                        }
                        Op::Leave => {
                            warp.mask = warp.saved_masks.pop().expect("it follows an Enter").0;
                            next + 1
                        }
                        Op::Effect(_) | Op::UseAccumulator(_) => break ControlFlow::Continue(op),
                    };
                };
                warp.next = next;
                stop
            },
        )
    }
}

#[inline(always)]
fn assign_in_part(warp: &mut Warp, instr: &Instr, kept: [Option<Reg>; 2]) {
    match *instr {
        Instr::Move { dst, src } if width_of(dst).bytes() == 8 => {
            warp.registers.write(dst, warp.mask, &warp.registers.read::<u64>(src));
        }
        Instr::Move { dst, src } => warp.registers.write(dst, warp.mask, &warp.registers.read::<u32>(src)),
        _ => compute_and_restore(warp, instr, kept),
    }
}

#[inline(never)]
fn compute_and_restore(warp: &mut Warp, instr: &Instr, kept: [Option<Reg>; 2]) {
    let before = kept.map(|reg| reg.map(|reg| (reg, warp.registers.read_bits(reg))));
    warp.registers.compute(instr);
    before.iter().flatten().for_each(|(reg, bits)| warp.registers.write_bits(*reg, !warp.mask, bits));
}

const LANE_INDICES: [u32; LANES] = {
    let (mut indices, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        indices[lane] = lane as u32;
        lane += 1;
    }
    indices
};

fn needs_whole_warp(instr: &Instr) -> bool {
    matches!(
        instr,
        Instr::Shuffle { .. }
            | Instr::WarpMax { .. }
            | Instr::Mma { .. }
            | Instr::MmaF64 { .. }
            | Instr::LoadMatrices { .. }
            | Instr::CopyCommit
            | Instr::CopyWait { .. }
            | Instr::Elect { .. }
            | Instr::SyncWarp
            | Instr::Barrier { .. }
            | Instr::SyncCluster { .. }
            | Instr::StoreMatrices { .. }
            | Instr::WgmmaFence
            | Instr::Wgmma(_)
            | Instr::WgmmaCommit
            | Instr::WgmmaWait { .. }
            | Instr::SetRegisterLimit { .. }
    )
}

/// The value of an operand that all lanes must agree on.
fn uniform<T: PartialEq + Copy>(values: [T; LANES], what: &str) -> Checked<T> {
    match values.iter().position(|value| *value != values[0]) {
        None => Ok(values[0]),
        Some(lane) => trap(FaultKind::Divergence, format_args!("{what} differs between the lanes of a warp"))
            .map_err(|trap| trap.in_lane(lane)),
    }
}
