//! A GPU that the emulator stands in for.
//!
//! Work is put off until something waits for it, and streams are interleaved by a seed, so that a missing
//! wait gives a wrong result. A fault in queued work, or a broken rule of [`Driver`]'s contract, is
//! reported by every later call.

mod calls;
mod state;
mod streams;

use parking_lot::Mutex;
use warpblas_emu::Gpu;

use self::state::State;
#[cfg(doc)]
use crate::Driver;
use crate::Properties;

/// The GPUs that can be emulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Architecture {
    /// Ampere, as in the A100.
    Sm80,
    /// Hopper, as in the H100.
    Sm90,
}

/// What to emulate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Its instructions and limits.
    pub architecture: Architecture,
    /// With few of them, small problems reach the code that large ones do on a real GPU.
    pub multiprocessors: u32,
    /// The limit on device memory. Pinned and unified memory are the host's.
    pub memory_bytes: usize,
    /// Decides the order of streams, blocks and warps.
    pub seed: u64,
}

/// The calls that are counted, and can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Of any kind of memory.
    Allocation,
    /// A copy or a clearing.
    Copy,
    /// Of a kernel or a graph.
    Launch,
    /// Of a kernel's code.
    Load,
}

/// What has been created and not yet freed or destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    /// Of all kinds of memory.
    pub allocations: usize,
    /// In those allocations.
    pub bytes: usize,
    /// Streams.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Graphs.
    pub graphs: usize,
}

/// An emulated GPU.
pub struct Emulated {
    gpu: Gpu,
    properties: Properties,
    state: Mutex<State>,
}

impl Emulated {
    /// A GPU with nothing on it.
    pub fn new(config: Config) -> Self {
        let gpu = match config.architecture {
            Architecture::Sm80 => Gpu::sm80(config.multiprocessors),
            Architecture::Sm90 => Gpu::sm90(config.multiprocessors),
        };
        let properties = Properties {
            name: format!("Emulated sm_{}{}", gpu.capability.0, gpu.capability.1),
            capability: gpu.capability,
            multiprocessors: gpu.multiprocessors,
            shared_bytes: gpu.shared_bytes,
            memory_bytes: config.memory_bytes,
            concurrent_unified: true,
        };
        Self { gpu, properties, state: Mutex::new(State::new(config.seed)) }
    }

    /// Makes `times` such calls in a row fail and queue nothing, starting with the `nth` from now, counted from 0.
    /// It replaces any earlier request for this operation. The calls after those succeed again.
    pub fn fail(&self, operation: Operation, nth: u64, times: u64) {
        let counter = &mut self.state.lock().counters[operation as usize];
        let first = counter.calls.saturating_add(nth);
        (counter.failing, counter.lacks_memory) = (first..first.saturating_add(times), false);
    }

    /// As [`Self::fail`], and for lack of memory, which a real driver can report of any call.
    pub fn starve(&self, operation: Operation, nth: u64, times: u64) {
        self.fail(operation, nth, times);
        self.state.lock().counters[operation as usize].lacks_memory = true;
    }

    /// How many such calls there have been, failed ones included.
    pub fn calls(&self, operation: Operation) -> u64 {
        self.state.lock().counters[operation as usize].calls
    }

    /// What would leak if nothing more were freed.
    pub fn live(&self) -> Live {
        self.state.lock().live()
    }

    /// The names of the kernels that have run, not merely been loaded or queued: sorted, and each once.
    pub fn executed_kernels(&self) -> Vec<String> {
        self.state.lock().executed.iter().cloned().collect()
    }
}

impl std::fmt::Debug for Emulated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Emulated").field("properties", &self.properties).finish_non_exhaustive()
    }
}
