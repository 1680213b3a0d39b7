//! A cluster's blocks, from their start to the checks at their end.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use warpblas_ptx::Launch;
use warpblas_ptx::ir::Instr;

use crate::clock::{Agent, Stamp, Time, Timeline};
use crate::execute::{Executor, Mbarrier, Rendezvous, deliver};
use crate::fault::{Fault, FaultKind, Place};
use crate::global::GlobalAccesses;
use crate::gpu::RESERVED_SHARED_BYTES;
use crate::memory::Memory;
use crate::program::{Op, Program};
use crate::registers::ALL_LANES;
use crate::shared::SharedMemory;
use crate::warp::Warp;

/// The most loop turns that a warp takes before the next has its go.
const LONGEST_GO: u64 = 16;

/// A launch in progress.
pub(crate) struct Grid<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch,
    pub memory: &'a mut Memory,
    pub global: GlobalAccesses,
}

impl Grid<'_> {
    fn fault(&self, kind: FaultKind, (block, thread, op): (u32, u32, usize), detail: &str) -> Fault {
        let place = Place { block, thread, source: self.program.sources[op] };
        Fault { kind, kernel: Some(self.program.name().into()), place: Some(place), detail: detail.into() }
    }
}

/// Something sent to a block, which must be known to have arrived before the block ends.
pub(crate) struct Inbound {
    pub agent: Agent,
    pub stamp: Stamp,
    /// The block, the thread and the operation that sent it.
    pub sender: (u32, u32, usize),
}

#[derive(Default)]
pub(crate) struct Block {
    /// In the grid.
    pub index: u32,
    pub shared: SharedMemory,
    pub barriers: [Rendezvous; 16],
    pub mbarriers: Vec<Mbarrier>,
    /// The latest from each agent.
    pub inbound: Vec<Inbound>,
    /// Registers for each lane that warps have given up and no others have taken.
    pub spare_registers: u32,
    pub running_warps: usize,
}

/// Its memory is used again by later clusters and launches.
#[derive(Default)]
pub(crate) struct Cluster {
    timeline: Timeline,
    barrier: Rendezvous,
    /// Both may be longer than this kernel needs.
    blocks: Vec<Block>,
    warps: Vec<Warp>,
    /// The warps that have not ended.
    running: Vec<usize>,
    loop_turns: u64,
}

impl Cluster {
    pub fn restart(&mut self, program: &Program, index: u32) {
        /// From here on, the stamps are dropped so that time can start again.
        const OLD_AGE: Time = 1 << 22;
        if self.timeline.now > OLD_AGE {
            *self = Self::default();
        }
        let header = &program.kernel.header;
        let (blocks, warps) = (header.cluster as usize, header.threads as usize / 32);
        self.blocks.resize_with(self.blocks.len().max(blocks), Block::default);
        self.warps.resize_with(self.warps.len().max(blocks * warps), Warp::default);
        let start = self.timeline.restart();
        for (rank, block) in (0..header.cluster).zip(&mut self.blocks) {
            // As on the hardware, a shared address has its block's rank in the top byte.
            let base = rank << 24 | RESERVED_SHARED_BYTES;
            block.shared.restart(base, program.kernel.shared_bytes as usize, program.shares_single_bytes, start);
            block.barriers.iter_mut().for_each(Rendezvous::restart);
            block.mbarriers.clear();
            block.inbound.clear();
            (block.index, block.spare_registers, block.running_warps) = (index * header.cluster + rank, 0, warps);
        }
        for (number, warp) in self.warps[..blocks * warps].iter_mut().enumerate() {
            warp.restart(program, number / warps, (number % warps) as u32, &mut self.timeline);
        }
        self.barrier.restart();
        self.running.clear();
        self.running.extend(0..blocks * warps);
        self.loop_turns = 0;
    }

    pub fn has_ended(&self) -> bool {
        self.running.is_empty()
    }

    /// Gives each warp a go, in a shuffled order, and says whether any of them got further.
    pub fn run_round(&mut self, grid: &mut Grid<'_>, random: &mut SmallRng) -> Result<bool, Fault> {
        let program = grid.program;
        let mut advanced = false;
        self.running.shuffle(random);
        for position in (0..self.running.len()).rev() {
            let warp = &mut self.warps[self.running[position]];
            let mut executor = Executor {
                program,
                launch: grid.launch,
                memory: grid.memory,
                global: &mut grid.global,
                timeline: &mut self.timeline,
                cluster_barrier: &mut self.barrier,
                blocks: &mut self.blocks[..program.kernel.header.cluster as usize],
                warp,
            };
            let before = (executor.warp.next, executor.warp.arrived_in);
            let is_overdue = self.loop_turns > program.gpu.loop_budget || executor.timeline.now > Stamp::LAST_TIME;
            // With no turns left, a warp stops at the end of the loop that it is in.
            let most_turns = if is_overdue { 0 } else { random.random_range(1..=LONGEST_GO) };
            let turns = executor.run(most_turns).map_err(|trap| {
                let (block, thread, op) = executor.place(trap.lane);
                trap.into_fault(Some(program.name()), Some(Place { block, thread, source: program.sources[op] }))
            })?;
            advanced |= turns > 0 || before != (executor.warp.next, executor.warp.arrived_in);
            self.loop_turns += turns;
            if is_overdue && let Some(Op::Repeat { .. }) = program.ops.get(executor.warp.next) {
                let detail = format!("a loop has not ended after {} turns of the cluster's loops", self.loop_turns);
                return Err(grid.fault(FaultKind::Deadlock, self.place(self.running[position]), &detail));
            }
            if warp.next == program.ops.len() {
                let rank = warp.rank;
                advanced = true;
                self.running.swap_remove(position);
                self.blocks[rank].running_warps -= 1;
                if self.blocks[rank].running_warps == 0 {
                    self.end_block(rank, grid)?;
                }
            }
        }
        Ok(advanced)
    }

    fn place(&self, warp: usize) -> (u32, u32, usize) {
        let warp = &self.warps[warp];
        (self.blocks[warp.rank].index, 32 * warp.index + warp.mask.trailing_zeros(), warp.next)
    }

    fn end_block(&mut self, rank: usize, grid: &mut Grid<'_>) -> Result<(), Fault> {
        let count = grid.program.kernel.header.threads as usize / 32;
        let (block, warps) = (&self.blocks[rank], &mut self.warps[rank * count..][..count]);
        let is_known = |warps: &[Warp], agent, stamp| {
            warps.iter().any(|warp| warp.knowledge.clock(ALL_LANES).of(agent).covers(stamp))
        };
        if let Some(inbound) = block.inbound.iter().find(|inbound| !is_known(warps, inbound.agent, inbound.stamp)) {
            let detail = format!("block {} can end before this copy or arrival has reached it", block.index);
            return Err(grid.fault(FaultKind::EarlyExit, inbound.sender, &detail));
        }
        // A block's end releases the next grid too.
        let is_wait = |op: &Op| matches!(op, Op::Effect(Instr::AwaitPreviousGrid));
        if grid.program.kernel.starts_early && !is_known(warps, Agent::PREVIOUS_GRID, Stamp::new(1, 0)) {
            let wait = grid.program.ops.iter().position(is_wait).expect("a kernel that starts early has a wait");
            let detail = "the block ends without this wait for the previous grid";
            return Err(grid.fault(FaultKind::EarlyRelease, (block.index, 0, wait), detail));
        }
        for group in warps.chunks(4) {
            let busiest = group.iter().max_by_key(|warp| warp.products_started.0).expect("chunks are not empty");
            let (started, op) = busiest.products_started;
            if started > 0 && (group.len() < 4 || group.iter().any(|warp| warp.products_started.0 != started)) {
                let detail = "the four warps of a warpgroup did not all run the same wgmmas";
                return Err(grid.fault(FaultKind::Divergence, (block.index, 32 * busiest.index, op), detail));
            }
        }
        for warp in warps {
            if let Some(copy) = warp.unfinished_copies.front() {
                let place = (block.index, 32 * warp.index + copy.lane as u32, copy.op);
                return Err(grid.fault(FaultKind::EarlyExit, place, "the block can end before this copy has"));
            }
            for stores in &mut warp.tensor_stores {
                if let Some((group, op)) = stores.last
                    && !warp.knowledge.has_seen(stores.lane, stores.groups.agent, Stamp::new(group, 0))
                {
                    let place = (block.index, 32 * warp.index + stores.lane as u32, op);
                    let detail = "the block can end before this tensor store has read its source";
                    return Err(grid.fault(FaultKind::EarlyExit, place, detail));
                }
                deliver(stores, Time::MAX, grid.memory).map_err(|trap| trap.into_fault(None, None))?;
            }
        }
        Ok(())
    }

    /// The fault of a cluster in which no warp can go on. It lists every line that a warp waits at.
    pub fn deadlock(&mut self, grid: &Grid<'_>) -> Fault {
        let program = grid.program;
        // A warp at a barrier is usually only waiting for one that is stuck elsewhere.
        self.running.sort_by_key(|&warp| (self.warps[warp].arrived_in.is_some(), warp));
        let wants_registers =
            |&&warp: &&usize| matches!(program.ops[self.warps[warp].next], Op::Effect(Instr::SetRegisterLimit { .. }));
        if let Some(&warp) = self.running.iter().find(wants_registers) {
            return grid.fault(FaultKind::Refused, self.place(warp), "it asks for more registers than the block has");
        }
        let (mut detail, mut listed) = (String::from("no warp can go on"), Vec::new());
        for &warp in &self.running {
            let (block, thread, op) = self.place(warp);
            if !listed.contains(&op) {
                listed.push(op);
                let source = program.sources[op];
                detail += &format!("; block {block}, thread {thread} waits at {}:{}", source.file(), source.line());
            }
        }
        grid.fault(FaultKind::Deadlock, self.place(self.running[0]), &detail)
    }
}
