//! One thread of a worker: its stream, and the jobs that it runs to their end.

use std::sync::Arc;

use smallvec::SmallVec;
use warpblas_core::Operand;

use super::cache::Budget;
use super::task::Body;
use super::transfer::{COPY_LANES, Transfer};
use crate::memory::{Buffer, Request};
use crate::{Device, Engine, Handle, MathMode, MemoryKind, Result, Stream};

/// Each worker has one of each, with threads of its own, so that the three engines of a GPU work at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Queue {
    Compute,
    Upload,
    Download,
    /// Copies in either direction that pass through a pinned buffer.
    Staging,
}

impl Queue {
    pub const COUNT: usize = 4;

    pub fn name(self) -> &'static str {
        ["compute", "upload", "download", "staging"][self as usize]
    }
}

/// What all lanes of a worker have in common.
#[derive(Clone)]
pub(super) struct Settings {
    pub device: Device,
    pub engine: Engine,
    pub math: MathMode,
    pub budget: Budget,
    pub staging_threads: usize,
}

impl Settings {
    pub fn threads(&self, queue: Queue) -> usize {
        match queue {
            Queue::Compute => self.budget.lanes,
            Queue::Staging => self.staging_threads,
            // On the CPU, one copy uses every core.
            Queue::Upload | Queue::Download if self.device.is_cpu() => 1,
            Queue::Upload | Queue::Download => COPY_LANES,
        }
    }
}

pub(super) enum Job {
    Compute {
        name: &'static str,
        cost: f64,
        /// Until it is taken to be run.
        work: Option<Box<Computation>>,
    },
    Transfer(Box<Transfer>),
}

pub(super) struct Computation {
    pub body: Body,
    pub operands: SmallVec<[Operand; 3]>,
    /// The address and bytes of a slot that will be written only in part, and stored whole.
    pub to_clear: Option<(u64, usize)>,
}

impl Job {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Compute { name, .. } => name,
            Self::Transfer(transfer) if transfer.is_load => "load",
            Self::Transfer(_) => "store",
        }
    }

    pub fn queue(&self) -> Queue {
        if let Self::Transfer(transfer) = self { transfer.queue() } else { Queue::Compute }
    }

    /// How many threads can share it.
    pub fn parts(&self) -> usize {
        if let Self::Transfer(transfer) = self { transfer.parts() } else { 1 }
    }

    /// The cost of a task; `None` for a copy.
    pub fn cost(&self) -> Option<f64> {
        if let Self::Compute { cost, .. } = self { Some(*cost) } else { None }
    }

    /// How many tiles of a column may be loaded in one copy with this one.
    pub fn stack_height(&self) -> usize {
        if let Self::Transfer(transfer) = self { transfer.stack_height } else { 1 }
    }

    /// Takes on the load of the next tile down, if both are part of one stack.
    pub fn stack_on(&mut self, below: &Self) {
        if let (Self::Transfer(top), Self::Transfer(below)) = (self, below) {
            top.below.push(Transfer::clone(below));
        }
    }

    /// What a thread needs to run one part.
    pub fn take(&mut self) -> Self {
        match self {
            Self::Compute { name, cost, work } => Self::Compute { name, cost: *cost, work: work.take() },
            Self::Transfer(transfer) => Self::Transfer(transfer.clone()),
        }
    }
}

pub(super) struct Lane {
    settings: Settings,
    /// One for the worker's device, and one for each other that a matrix lies on, made when they are needed.
    handles: Vec<Handle>,
    staging: Option<Arc<Buffer>>,
    landing: Option<Arc<Buffer>>,
}

impl Lane {
    pub fn new(settings: Settings) -> Self {
        Self { settings, handles: Vec::new(), staging: None, landing: None }
    }

    pub fn device(&self) -> &Device {
        &self.settings.device
    }

    pub fn handle(&mut self, device: &Device) -> Result<Handle> {
        if let Some(handle) = self.handles.iter().find(|handle| handle.device() == device) {
            return Ok(handle.clone());
        }
        let mut handle = Handle::on_stream(Stream::new(device)?, Engine::Native)?.with_math_mode(self.settings.math);
        handle.resources.scratch_limit = self.settings.budget.scratch;
        handle.least_scratch = self.settings.budget.scratch;
        self.handles.push(handle.clone());
        Ok(handle)
    }

    /// The address of `bytes` of `device`'s pinned memory, which are this lane's until it asks again.
    pub fn staging(&mut self, device: &Device, bytes: usize) -> Result<u64> {
        let kept = self.staging.take().filter(|buffer| buffer.device() == device && buffer.capacity() >= Some(bytes));
        let request = Request::new(MemoryKind::Pinned, bytes);
        Ok(self.staging.insert(kept.map_or_else(|| Buffer::allocate(device, request), Ok)?).address())
    }

    /// The address of the lane's own device memory for a stack of tiles, unless the device is too full for that.
    pub fn landing(&mut self) -> Option<u64> {
        let Settings { device, budget, .. } = &self.settings;
        let request = Request { insistent: false, ..Request::new(MemoryKind::Device, budget.landing) };
        self.landing = self.landing.take().or_else(|| Buffer::allocate(device, request).ok());
        self.landing.as_ref().map(|buffer| buffer.address())
    }

    /// Starts one part of a job, whose memory is its own until [`Self::wait`] has returned.
    pub fn run(&mut self, job: Job, part: usize) -> Result<()> {
        let (name, work) = match job {
            // SAFETY: the planner has ordered the step against every other use of the tile and the slot.
            Job::Transfer(transfer) => return unsafe { transfer.run(self, part) },
            Job::Compute { name, work, .. } => (name, work.expect("a task has one part")),
        };
        let Settings { device, engine, .. } = self.settings.clone();
        let blas = self.handle(&device)?.with_engine(engine)?;
        if let (Some((address, bytes)), Some(gpu)) = (work.to_clear, device.gpu()) {
            // SAFETY: the slot has that many bytes, and is this step's.
            blas.submit(&[], |stream| unsafe { gpu.driver.zero(stream, address, bytes) })?;
        }
        match work.body {
            Body::Action(action) => action.map(|index, _| work.operands[index]).run(name, &blas),
            Body::User(closure) => closure(&blas, &work.operands).map_err(|error| error.during(name)),
        }
    }

    /// Returns once all that it has queued has finished, or its device has stopped.
    pub fn wait(&self) -> Result<()> {
        let mut outcome = Ok(());
        for handle in &self.handles {
            outcome = outcome.and(handle.synchronize());
        }
        outcome
    }
}

#[cfg(all(test, feature = "emulator"))]
mod tests {
    use warpblas_driver::emulated::{Architecture, Config};

    use super::*;

    #[test]
    fn workspace_of_many_sizes_stays_within_the_budget() -> Result<()> {
        let config = Config { architecture: Architecture::Sm90, multiprocessors: 2, memory_bytes: 64 << 20, seed: 0 };
        let (device, engine) = (crate::internal::emulated_device(config).0, Engine::Native);
        let budget = Budget::new(&device, engine, Some(1 << 20), 1, 64)?;
        let settings = Settings { device: device.clone(), engine, math: MathMode::Default, budget, staging_threads: 1 };
        let blas = Lane::new(settings).handle(&device)?;
        for eighths in 1..=8 {
            blas.scratch(budget.scratch / 8 * eighths, true)?;
        }
        assert_eq!(device.memory_usage().cached, budget.scratch);
        Ok(())
    }
}
