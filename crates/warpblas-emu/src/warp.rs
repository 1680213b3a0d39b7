//! The state of one warp.

use std::collections::VecDeque;
use std::ops::Range;

use crate::clock::{Agent, Knowledge, Role, Time, Timeline};
use crate::gpu::initial_registers;
use crate::program::Program;
use crate::registers::{ALL_LANES, Registers};

/// Asynchronous work that is closed into groups and waited for in order. A group is known by its time.
pub(crate) struct Groups {
    pub agent: Agent,
    /// The group that new work joins.
    pub open: Time,
    closed: Vec<Time>,
}

impl Groups {
    pub fn new(role: Role, timeline: &mut Timeline) -> Self {
        Self { agent: timeline.enrol(role), open: timeline.tick(), closed: Vec::new() }
    }

    pub fn commit(&mut self, timeline: &mut Timeline) {
        self.closed.push(std::mem::replace(&mut self.open, timeline.tick()));
    }

    /// The last group that has finished once at most `pending` have not.
    pub fn finished(&self, pending: u32) -> Option<Time> {
        self.closed.iter().rev().nth(pending as usize).copied()
    }
}

/// What stands between an accumulator register and its next use.
#[derive(Clone, Copy, Default)]
pub(crate) struct AccumulatorState {
    /// The group of the last wgmma on it.
    pub group: Time,
    /// How many wgmma fences the warp had run when another instruction last used it.
    pub fences_at_use: u64,
}

/// A thread's tensor stores.
pub(crate) struct TensorStores {
    pub lane: usize,
    pub groups: Groups,
    /// The group and the operation of the last one.
    pub last: Option<(Time, usize)>,
    /// Global memory gets their data as late as it may, so that a missing wait shows.
    pub undelivered: VecDeque<Delivery>,
}

/// The rows of one tensor store.
pub(crate) struct Delivery {
    pub group: Time,
    pub addresses: Vec<u64>,
    /// Rows of one length, one for each address.
    pub data: Vec<u8>,
}

/// One lane's `cp.async`, which neither a wait nor an mbarrier has yet accounted for.
pub(crate) struct UnfinishedCopy {
    pub group: Time,
    pub lane: usize,
    /// In shared memory.
    pub bytes: Range<usize>,
    /// The operation that started it.
    pub op: usize,
}

#[derive(Default)]
pub(crate) struct Warp {
    /// Its block's index in the cluster.
    pub rank: usize,
    /// Its index in the block.
    pub index: u32,
    /// The operation that it runs next.
    pub next: usize,
    pub mask: u32,
    /// For each open branch or loop, the mask at its start and the lanes that its condition dropped.
    pub saved_masks: Vec<(u32, u32)>,
    pub registers: Registers,
    pub knowledge: Knowledge,
    /// The round of the barrier that it has arrived at and not yet left.
    pub arrived_in: Option<u64>,
    pub register_limit: u32,
    pub products: Option<Groups>,
    /// How many wgmmas it has started, and the operation of the last.
    pub products_started: (u64, usize),
    pub wgmma_fences: u64,
    /// By row.
    pub accumulators: Vec<AccumulatorState>,
    pub tensor_stores: Vec<TensorStores>,
    pub copies: Option<Groups>,
    pub unfinished_copies: VecDeque<UnfinishedCopy>,
}

impl Warp {
    pub fn restart(&mut self, program: &Program, rank: usize, index: u32, timeline: &mut Timeline) {
        (self.rank, self.index, self.next, self.mask) = (rank, index, 0, ALL_LANES);
        self.saved_masks.clear();
        self.registers.reset(program.rows, program.lasting_rows);
        self.knowledge.restart(timeline.enrol(Role::Warp { warp: index }), timeline.tick());
        self.arrived_in = None;
        self.register_limit = initial_registers(&program.kernel.header);
        (self.products, self.products_started, self.wgmma_fences) = (None, (0, 0), 0);
        self.accumulators.clear();
        self.accumulators.resize(program.lasting_rows, AccumulatorState::default());
        self.tensor_stores.clear();
        self.copies = None;
        self.unfinished_copies.clear();
    }

    pub fn copies(&mut self, timeline: &mut Timeline) -> &mut Groups {
        self.copies.get_or_insert_with(|| Groups::new(Role::Copies { warp: self.index }, timeline))
    }

    pub fn products(&mut self, timeline: &mut Timeline) -> &mut Groups {
        self.products.get_or_insert_with(|| Groups::new(Role::Products { warp: self.index }, timeline))
    }

    pub fn tensor_stores(&mut self, lane: usize, timeline: &mut Timeline) -> &mut TensorStores {
        let index = self.tensor_stores.iter().position(|stores| stores.lane == lane).unwrap_or_else(|| {
            let groups = Groups::new(Role::TensorStores { thread: 32 * self.index + lane as u32 }, timeline);
            self.tensor_stores.push(TensorStores { lane, groups, last: None, undelivered: VecDeque::new() });
            self.tensor_stores.len() - 1
        });
        &mut self.tensor_stores[index]
    }
}
