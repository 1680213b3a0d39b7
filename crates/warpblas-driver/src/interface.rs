//! What the GPU backend asks of a driver.

use std::any::Any;

use warpblas_core::Result;
use warpblas_ptx::Launch;
use warpblas_ptx::ir::Kernel;

/// A queue of work that runs in order. It does not synchronise with any other, the default one included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

/// A point in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub u64);

/// A compiled kernel. It lasts as long as the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u64);

/// Captured work, ready to launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphId(pub u64);

/// Where a buffer lives. A device's kernels can use all three; on the CPU they are all ordinary memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The device's own memory: the fastest for kernels, and out of the host's reach.
    #[default]
    Device,
    /// Page-locked host memory, which copies at the full rate of the bus.
    Pinned,
    /// Memory that the driver moves between the host and the device on demand.
    Unified,
}

/// What a GPU is and has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// The compute capability, major and minor.
    pub capability: (u32, u32),
    /// Streaming multiprocessors.
    pub multiprocessors: u32,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: u32,
    /// Device memory in all.
    pub memory_bytes: usize,
    /// Whether the host may touch unified memory while any kernel runs.
    pub concurrent_unified: bool,
}

/// When a kernel may start, on a GPU that can start one before the kernel ahead of it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Early, where that is quicker. It touches no memory until the kernel ahead has ended.
    Early,
    /// After the work ahead of it. Another library's graph gets only such edges, as its code may know no others.
    InTurn,
}

/// Which ends of a copy are ordinary host memory. Memory of any [`MemoryKind`] counts as the device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

/// `runs` runs of `run_bytes` bytes. With more than one run, each pitch is from `run_bytes` to `i32::MAX`;
/// see also [`Self::suits_one_gpu`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct CopyRegion {
    pub direction: Direction,
    pub source: u64,
    pub source_pitch: usize,
    pub destination: u64,
    pub destination_pitch: usize,
    pub run_bytes: usize,
    pub runs: usize,
}

impl CopyRegion {
    /// One run.
    pub fn contiguous(direction: Direction, source: u64, destination: u64, bytes: usize) -> Self {
        let (source_pitch, destination_pitch) = (bytes, bytes);
        Self { direction, source, source_pitch, destination, destination_pitch, run_bytes: bytes, runs: 1 }
    }

    /// Whether both ends may be a GPU's own memory. CUDA may refuse such a copy at other pitches than `cuMemAllocPitch` gives.
    pub fn suits_one_gpu(&self) -> bool {
        self.runs == 1 || (self.source_pitch | self.destination_pitch).is_multiple_of(512)
    }
}

/// One GPU. Any thread may call it, whatever CUDA context that thread has, and keeps its context.
///
/// Running out of memory is `ErrorKind::OutOfMemory`, a call that a capture forbids is
/// `ErrorKind::Capture`, and other failures are `ErrorKind::Device`. A call that fails queues nothing.
/// A kernel's fault shows in a later call, and in every call after that.
///
/// # Safety
///
/// The unsafe methods share one contract: every id came from this driver and has not been destroyed,
/// and all memory that queued work touches stays valid, and free of races, until that work has finished.
/// Streams, events and graphs may be destroyed while their work is in flight.
#[allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]
pub trait Driver: Any + Send + Sync {
    /// What the GPU is and has.
    fn properties(&self) -> &Properties;

    /// Device memory that nobody holds.
    fn free_bytes(&self) -> Result<usize>;

    /// At least one byte, aligned to 256, with no defined contents. Pinned and unified memory has the
    /// same address on the host. It is allowed during a capture.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<u64>;
    /// Frees what `allocate` gave. No queued work may still use it.
    unsafe fn free(&self, kind: MemoryKind, address: u64) -> Result<()>;

    /// A new stream.
    fn create_stream(&self) -> Result<StreamId>;
    /// A new stream whose blocks get free multiprocessors before those of ordinary streams do.
    fn create_urgent_stream(&self) -> Result<StreamId> {
        self.create_stream()
    }
    /// Destroys a stream. Its work still runs.
    unsafe fn destroy_stream(&self, stream: StreamId) -> Result<()>;
    /// Waits for all that the stream holds.
    unsafe fn synchronize(&self, stream: StreamId) -> Result<()>;
    /// Waits for the work of every stream, other libraries' included. Captures in progress are not disturbed.
    fn synchronize_all(&self) -> Result<()>;
    /// Whether the stream has run all that it was given.
    unsafe fn is_idle(&self, stream: StreamId) -> Result<bool>;

    /// A new event at the stream's present end. Only `timed` ones can be given to `elapsed_seconds`.
    unsafe fn record_event(&self, stream: StreamId, timed: bool) -> Result<EventId>;
    /// Destroys an event. Streams that wait for it still do.
    unsafe fn destroy_event(&self, event: EventId) -> Result<()>;
    /// Holds back the stream's later work until the event is reached.
    unsafe fn wait_event(&self, stream: StreamId, event: EventId) -> Result<()>;
    /// Waits on the host until the event is reached.
    unsafe fn synchronize_event(&self, event: EventId) -> Result<()>;
    /// Whether the event has been reached.
    unsafe fn is_reached(&self, event: EventId) -> Result<bool>;
    /// The time between two timed events that have been reached.
    unsafe fn elapsed_seconds(&self, start: EventId, end: EventId) -> Result<f64>;

    /// Queues a copy. Host memory at either end, like any other, may be in use until it has finished.
    unsafe fn copy(&self, stream: StreamId, region: &CopyRegion) -> Result<()>;
    /// Queues the clearing of `bytes` bytes.
    unsafe fn zero(&self, stream: StreamId, address: u64, bytes: usize) -> Result<()>;

    /// Compiles a kernel. It is allowed during a capture.
    fn load(&self, kernel: Kernel) -> Result<FunctionId>;
    /// Queues a kernel.
    unsafe fn launch(&self, stream: StreamId, function: FunctionId, launch: &Launch, start: Start) -> Result<()>;

    /// From now on, records the copies, clearings and launches given to the stream and does not run them.
    /// Other streams and threads are not restricted.
    unsafe fn begin_capture(&self, stream: StreamId) -> Result<()>;
    /// Ends the capture, even if it fails.
    unsafe fn end_capture(&self, stream: StreamId) -> Result<GraphId>;
    /// Whether the stream is being captured, by anyone.
    unsafe fn is_capturing(&self, stream: StreamId) -> Result<bool>;
    /// Queues the recorded work. One thread at a time may launch a graph.
    unsafe fn launch_graph(&self, stream: StreamId, graph: GraphId) -> Result<()>;
    /// Destroys a graph. Its launches still run.
    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()>;
}
