//! The other work on a busy GPU. Each kind has a stream, which all the threads of a run keep busy together.

use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use warpblas::internal::driver::{Driver, FunctionId, Start, StreamId};
use warpblas::internal::driver_of;
use warpblas::{Device, Element, Engine, Factor, Graph, Handle, MathMode, Matrix, Result, Stream, Vector, bf16};
use warpblas_ptx::Launch;

use super::kernels::{self, Comparison, Hog};
use crate::operand::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Neighbour {
    SharedTraffic,
    MemoryTraffic,
    OwnKernels,
    Occupation,
}

impl Neighbour {
    pub const ALL: [Self; 4] = [Self::SharedTraffic, Self::MemoryTraffic, Self::OwnKernels, Self::Occupation];
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SharedTraffic => "shared-memory traffic",
            Self::MemoryTraffic => "memory traffic",
            Self::OwnKernels => "warpblas's other kernels",
            Self::Occupation => "occupied multiprocessors",
        })
    }
}

/// A few hundred microseconds of a neighbour's work. It ends by itself, so no failure of the host can leave it running.
enum Burst {
    Kernel(FunctionId, Box<Launch>),
    Calls(Graph),
}

pub(crate) struct Neighbours {
    pub(super) driver: Arc<dyn Driver>,
    /// By [`Neighbour`].
    lanes: Vec<Mutex<(Handle, Burst)>>,
    comparison: FunctionId,
    /// Held alone for a quiet run.
    silence: RwLock<()>,
    _memory: Vector<i32>,
}

impl Neighbours {
    pub fn new(device: &Device) -> Result<Self> {
        let driver = driver_of(device).expect("only a GPU has neighbours");
        let (multiprocessors, shared_bytes) = (driver.properties().multiprocessors, driver.properties().shared_bytes);
        let handle = || Ok(Handle::on_stream(Stream::new(device)?, Engine::Native)?.with_math_mode(MathMode::Default));
        // An emulator only has to show that all this runs.
        let scaled = |real: u32, emulated: u32| if driver.as_cuda().is_some() { real } else { emulated };
        let blas: Handle = handle()?;
        let memory = Vector::zeros(&blas, scaled(1 << 25, 1 << 12) as usize)?;
        blas.synchronize()?;

        let hog = |kernel, blocks, turns| -> Result<Burst> {
            let function = driver.load(kernel)?;
            // Otherwise its multiprocessors would have no shared memory to spare for the kernel under test.
            driver.as_cuda().map(|cuda| cuda.prefer_shared_memory(function)).transpose()?;
            let args = Hog { memory: memory.address(), words: memory.len() as u32, turns: scaled(turns, 1) };
            Ok(Burst::Kernel(function, Box::new(Launch::new(blocks, &args))))
        };
        let burst = |neighbour, blas: &Handle| match neighbour {
            Neighbour::SharedTraffic => hog(kernels::shared_traffic(), multiprocessors, 128),
            Neighbour::MemoryTraffic => hog(kernels::memory_traffic(), multiprocessors, 32),
            Neighbour::OwnKernels => own_kernels(blas, scaled(768, 16) as usize).map(Burst::Calls),
            Neighbour::Occupation => hog(kernels::occupation(shared_bytes), (multiprocessors * 7 / 8).max(1), 2000),
        };
        let lane = |neighbour| handle().and_then(|blas| Ok(Mutex::new((blas.clone(), burst(neighbour, &blas)?))));
        let lanes = Neighbour::ALL.into_iter().map(lane).collect::<Result<_>>()?;
        let comparison = driver.load(kernels::comparison())?;
        Ok(Self { driver, lanes, comparison, silence: RwLock::new(()), _memory: memory })
    }

    /// Keeps quiet runs away for as long as the result lives.
    pub(super) fn make_noise(&self) -> RwLockReadGuard<'_, ()> {
        self.silence.read()
    }

    /// Runs `work` once the neighbours and the other threads' calls have stopped.
    pub(super) fn in_silence<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let _silence = self.silence.write();
        self.rest()?;
        work()
    }

    fn rest(&self) -> Result<()> {
        self.lanes.iter().try_for_each(|lane| lane.lock().0.synchronize())
    }

    /// Starts a burst, unless one is still running.
    pub(super) fn rouse(&self, neighbour: Neighbour) -> Result<()> {
        let (blas, burst) = &*self.lanes[neighbour as usize].lock();
        // SAFETY: the stream is live. Only memory traffic touches memory, which is its own, and `drop` waits for it.
        unsafe {
            match burst {
                _ if !self.driver.is_idle(stream_of(blas))? => Ok(()),
                Burst::Kernel(function, launch) => {
                    self.driver.launch(stream_of(blas), *function, launch, Start::InTurn)
                }
                Burst::Calls(graph) => blas.replay(graph),
            }
        }
    }

    /// Keeps a neighbour at work until a live stream has run all that it holds.
    pub(super) fn pester(&self, neighbour: Neighbour, stream: StreamId) -> Result<()> {
        // SAFETY: the caller holds the stream's handle.
        while !unsafe { self.driver.is_idle(stream) }? {
            self.rouse(neighbour)?;
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Queues the setting of `bit` in the word at `flag`, if two buffers differ.
    ///
    /// # Safety
    ///
    /// That of [`Driver::launch`]. Both buffers start on a multiple of 16 bytes.
    pub(super) unsafe fn compare(
        &self,
        stream: StreamId,
        buffers: [u64; 2],
        bytes: usize,
        flag: u64,
        bit: u32,
    ) -> Result<()> {
        let launch = Comparison { buffers, bytes: bytes as i64, flag, bit, padding: 0 }.launch();
        // SAFETY: the caller's promise. An early start would hide the end of the call under test from the next.
        unsafe { self.driver.launch(stream, self.comparison, &launch, Start::InTurn) }
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        self.rest().ok();
    }
}

pub(super) fn stream_of(blas: &Handle) -> StreamId {
    StreamId(blas.stream().as_raw().expect("a GPU's stream has an id") as u64)
}

/// Products on each kind of unit, with transposes and matrix-vector products between them.
fn own_kernels(blas: &Handle, order: usize) -> Result<Graph> {
    fn calls<T: Element + Factor<T, T>>(blas: &Handle, order: usize) -> Result<()> {
        let (a, mut c) = (Matrix::<T>::zeros(blas, order, order)?, Matrix::<T>::zeros(blas, order, order)?);
        let (x, mut y) = (Matrix::<T>::zeros(blas, order, 1)?, Matrix::<T>::zeros(blas, order, 1)?);
        blas.matmul::<T, T, T>(&a, a.t()).store(&mut c)?;
        blas.copy(a.t(), &mut c)?;
        blas.matmul::<T, T, T>(&c, &x).store(&mut y)
    }
    blas.capture(|blas| calls::<f64>(blas, order).and(calls::<bf16>(blas, order)).and(calls::<f32>(blas, order)))
}
