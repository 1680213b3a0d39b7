//! All that an emulated GPU holds, and the running of one piece of work.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use warpblas_core::{Error, ErrorKind, Result};
use warpblas_emu::{Allocation, Fault, Machine, Memory, Program};
use warpblas_ptx::Launch;

use super::streams::{Event, Streams};
use super::{Live, Operation};
use crate::{CopyRegion, Direction};

/// Freed memory keeps its address for a while, so that a late use of it finds no new owner there.
const QUARANTINED_ALLOCATIONS: usize = 64;
const QUARANTINED_BYTES: usize = 16 << 20;

/// What a stream runs and a graph holds.
#[derive(Clone)]
pub(super) enum Work {
    Copy(CopyRegion),
    Zero { address: u64, bytes: usize },
    Launch(Arc<Program>, Box<Launch>),
}

#[derive(Default)]
pub(super) struct Counter {
    pub calls: u64,
    pub failing: Range<u64>,
    pub lacks_memory: bool,
}

pub(super) struct State {
    pub random: SmallRng,
    machine: Machine,
    pub memory: Memory,
    pub device_bytes: usize,
    /// Each with the first ticket that was given after it was freed.
    quarantine: VecDeque<(Allocation, u64)>,
    pub streams: Streams,
    pub events: HashMap<u64, Event>,
    pub graphs: HashMap<u64, Vec<Work>>,
    pub programs: HashMap<u64, Arc<Program>>,
    last_id: u64,
    /// By [`Operation`].
    pub counters: [Counter; 4],
    pub executed: BTreeSet<String>,
    fault: Option<Error>,
}

impl State {
    pub fn new(seed: u64) -> Self {
        Self {
            random: SmallRng::seed_from_u64(!seed),
            machine: Machine::new(seed),
            memory: Memory::default(),
            device_bytes: 0,
            quarantine: VecDeque::new(),
            streams: Streams::default(),
            events: HashMap::new(),
            graphs: HashMap::new(),
            programs: HashMap::new(),
            last_id: 0,
            counters: Default::default(),
            executed: BTreeSet::new(),
            fault: None,
        }
    }

    /// No id is given twice, even to things of different kinds.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn live(&self) -> Live {
        let allocations = self.memory.allocations();
        Live {
            allocations: allocations.len(),
            bytes: allocations.iter().map(Allocation::bytes).sum(),
            streams: self.streams.live(),
            events: self.events.len(),
            graphs: self.graphs.len(),
        }
    }

    pub fn check_health(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Stops the GPU for good, and gives its first fault. Queued work never runs.
    pub fn halt(&mut self, fault: impl Display) -> Error {
        self.streams.abandon_work();
        self.fault.get_or_insert_with(|| Error::new(ErrorKind::Device, fault)).clone()
    }

    /// The error sticks, since the caller may be a destructor that cannot report it.
    pub fn unknown(&mut self, what: &str, id: u64) -> Error {
        self.halt(format_args!("{what} {id:#x} has been destroyed, or never existed"))
    }

    /// Counts a call, and fails it if that was asked for.
    pub fn count(&mut self, operation: Operation) -> Result<()> {
        let counter = &mut self.counters[operation as usize];
        let fails = counter.failing.contains(&counter.calls);
        counter.calls += 1;
        let kind = if counter.lacks_memory { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        self.check_health()?;
        match operation {
            _ if !fails => Ok(()),
            Operation::Allocation => Err(Error::new(ErrorKind::OutOfMemory, "an allocation was made to fail")),
            Operation::Copy => Err(Error::new(kind, "a copy was made to fail")),
            Operation::Launch => Err(Error::new(kind, "a launch was made to fail")),
            Operation::Load => Err(Error::new(kind, "the loading of a kernel was made to fail")),
        }
    }

    /// Holds a freed allocation at least until all the work that is now queued has run.
    pub fn quarantine(&mut self, allocation: Allocation) {
        self.quarantine.push_back((allocation, self.streams.next_ticket()));
        let oldest_work = self.streams.oldest_ticket();
        let mut bytes: usize = self.quarantine.iter().map(|(allocation, _)| allocation.bytes()).sum();
        while (self.quarantine.len() > QUARANTINED_ALLOCATIONS || bytes > QUARANTINED_BYTES)
            && let Some((released, _)) = self.quarantine.pop_front_if(|(_, ticket)| *ticket <= oldest_work)
        {
            bytes -= released.bytes();
        }
    }

    pub fn perform(&mut self, work: &Work) -> Result<()> {
        let outcome = match work {
            Work::Copy(region) => self.copy(region).map_err(|fault| format!("copying: {fault}")),
            Work::Zero { address, bytes } => {
                self.memory.zero(*address, *bytes).map_err(|fault| format!("clearing: {fault}"))
            }
            Work::Launch(program, launch) => {
                if !self.executed.contains(program.name()) {
                    self.executed.insert(program.name().into());
                }
                self.machine.run(program, launch, &mut self.memory).map_err(|fault| fault.to_string())
            }
        };
        outcome.map_err(|fault| self.halt(fault))
    }

    fn copy(&mut self, region: &CopyRegion) -> Result<(), Fault> {
        let bytes = region.run_bytes;
        (0..if bytes == 0 { 0 } else { region.runs as u64 }).try_for_each(|run| {
            let source = region.source + run * region.source_pitch as u64;
            let destination = region.destination + run * region.destination_pitch as u64;
            let on_host = |address: u64| std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
            match region.direction {
                Direction::HostToDevice => {
                    // SAFETY: whoever queued the copy keeps its host memory valid and unchanged until it has run.
                    self.memory.write(destination, unsafe { std::slice::from_raw_parts(on_host(source), bytes) })
                }
                Direction::DeviceToHost => {
                    let data = self.memory.read(source, bytes)?;
                    // SAFETY: whoever queued the copy keeps its host memory valid and unused until it has run.
                    unsafe { on_host(destination).copy_from(data.as_ptr(), bytes) };
                    Ok(())
                }
                Direction::DeviceToDevice => self.memory.copy(source, destination, bytes),
            }
        })
    }
}
