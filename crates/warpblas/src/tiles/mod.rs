//! The tile runtime: matrices larger than a GPU, and more GPUs than one.
//!
//! In a [`Scope`], ordinary sequential calls on matrices that may lie anywhere become tasks on tiles.
//! A worker for each device runs those tasks as their tiles become ready, and keeps tiles in a cache
//! from one call to the next.
//!
//! ```
//! use warpblas::tiles::Runtime;
//! use warpblas::{Layout, MatrixMut, MatrixRef};
//!
//! let (a, mut c) = (vec![1.0f64; 300 * 200], vec![0.0; 300 * 300]);
//! let runtime = Runtime::new()?.with_memory(64 << 20);
//! let report = runtime.scope(|scope| {
//!     let a = scope.input("a", MatrixRef::from_slice(&a, Layout::row_major(300, 200))?)?;
//!     let c = scope.output("c", MatrixMut::from_slice(&mut c, Layout::row_major(300, 300))?)?;
//!     scope.gemm(1.0, a, a.t(), 0.0, c)?;
//!     scope.scal(0.5, c.lower())
//! })?;
//! assert_eq!((c[0], c[1]), (100.0, 200.0));
//! println!("{} bytes were uploaded", report.total().bytes_uploaded);
//! # Ok::<(), warpblas::Error>(())
//! ```

// A call passes through these in turn. `routines` checks it, and `algorithms` cuts it into tasks, which wait
// in the `window`. The `planner` takes them in program order and turns each into steps on one worker's
// `cache`: loads, the computation and stores. Running those steps one after another would be right, and
// the `executor` runs them in any order that keeps each slot's and each tile's reads and writes in theirs.
// A step ends only when its device has finished it, so nothing else orders anything.
mod action;
mod algorithms;
mod cache;
mod executor;
pub(crate) mod factor;
mod home;
mod lane;
pub(crate) mod offload;
pub(crate) mod operation;
mod pack;
mod planner;
mod report;
mod routines;
mod scope;
mod task;
mod transfer;
mod view;
mod window;

use std::fmt;
use std::sync::Arc;

pub use self::report::{Counts, Progress, Report};
pub use self::scope::Scope;
pub use self::view::Tiled;
use crate::{Device, Engine, Error, ErrorKind, MathMode, Result};

/// At this size an H100 needs about as long for a product of tiles as the bus does for one tile.
const LARGEST_TILE: usize = 2048;
const SMALLEST_TILE: usize = 32;
/// How many tiles of the widest type a budget should hold.
const TILES_IN_BUDGET: usize = 24;

/// A list of devices, and the settings of the [scopes](Self::scope) that run on them.
///
/// It holds no threads between scopes, whose memory goes back to each device's pool. It may be shared between threads.
#[derive(Clone)]
pub struct Runtime {
    /// One for each worker, and whether it is switched on.
    devices: Vec<(Device, bool)>,
    memory: Option<usize>,
    tile_size: Option<usize>,
    engine: Engine,
    math: Option<MathMode>,
    keeps_timeline: bool,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// For tests: a seed from which every choice of the scheduler is drawn.
    pub(crate) shuffle: Option<u64>,
}

impl Runtime {
    /// A worker on each GPU that warpblas supports, or on the CPU if there is none. If the environment
    /// variable `WARPBLAS_DEVICE` is set, it is the [list](Self::open).
    pub fn new() -> Result<Self> {
        if let Some(names) = std::env::var_os("WARPBLAS_DEVICE").filter(|names| !names.is_empty()) {
            return Self::open(&names.to_string_lossy()).map_err(|error| error.during("WARPBLAS_DEVICE"));
        }
        let best = Device::best()?;
        if best.is_cpu() {
            return Ok(Self::on([best]));
        }
        let is_supported = |gpu: &Result<Device>| !gpu.as_ref().is_err_and(|e| e.kind() == ErrorKind::Unavailable);
        (0..Device::cuda_count()).map(Device::cuda).filter(is_supported).collect::<Result<Vec<_>>>().map(Self::on)
    }

    /// A worker on each of these devices. One may be the CPU, and one that repeats gets several workers.
    /// With none, the CPU does the work.
    pub fn on(devices: impl IntoIterator<Item = Device>) -> Self {
        Self {
            devices: devices.into_iter().map(|device| (device, true)).collect(),
            memory: None,
            tile_size: None,
            engine: Engine::Auto,
            math: None,
            keeps_timeline: false,
            progress: None,
            shuffle: None,
        }
    }

    /// [`Self::on`] the devices in a list of [names](Device), such as `cuda:0,cuda:1,cpu`.
    pub fn open(names: &str) -> Result<Self> {
        names.split(',').map(|name| Device::open(name.trim())).collect::<Result<Vec<_>>>().map(Self::on)
    }

    /// Keeps the tiles and the kernels' workspace of a scope within `bytes` on each device. Workers on one
    /// device share that. Without it, a scope may fill most of what is free on a GPU, and 2 GiB on the CPU.
    #[must_use]
    pub fn with_memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Sets the rows and columns of a tile, in place of the [size that is chosen](Self::tile_size).
    #[must_use]
    pub fn with_tile_size(self, size: usize) -> Self {
        Self { tile_size: Some(size), ..self }
    }

    /// Sets the engine of the workers on GPUs.
    #[must_use]
    pub fn with_engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Sets the math mode, which is otherwise [the process's](crate::default_math_mode) when a scope starts.
    #[must_use]
    pub fn with_math_mode(self, mode: MathMode) -> Self {
        Self { math: Some(mode), ..self }
    }

    /// Notes when each task and copy ran, for [`Report::write_timeline`]. The notes grow with the tasks.
    #[must_use]
    pub fn with_timeline(self) -> Self {
        Self { keeps_timeline: true, ..self }
    }

    /// Calls `report` as work finishes, on the thread that runs the scope.
    #[must_use]
    pub fn with_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Switches a device's workers off, or on again, for later scopes. With all of them off, the CPU does the work.
    pub fn set_enabled(&mut self, device: &Device, enabled: bool) {
        self.devices.iter_mut().filter(|(own, _)| own == device).for_each(|(_, switch)| *switch = enabled);
    }

    /// The device of each worker that a scope would have now.
    pub fn devices(&self) -> Vec<Device> {
        let enabled: Vec<_> = self.devices.iter().filter(|(_, on)| *on).map(|(device, _)| device.clone()).collect();
        if enabled.is_empty() { vec![Device::cpu()] } else { enabled }
    }

    /// The rows and columns of a tile: 2048, or less under a [budget](Self::with_memory) below 1.5 GiB.
    ///
    /// It decides the order of sums, and so follows neither the number of workers nor the memory that is free.
    pub fn tile_size(&self) -> usize {
        self.tile_size.unwrap_or_else(|| {
            let widest = self.memory.unwrap_or(usize::MAX) / TILES_IN_BUDGET / cache::WIDEST_ELEMENT;
            1 << widest.isqrt().clamp(SMALLEST_TILE, LARGEST_TILE).ilog2()
        })
    }

    /// Runs the calls that `calls` makes on its scope, and returns when every output holds its result.
    ///
    /// The result is that of making the calls one after another. On devices of one kind it has the same
    /// bits however many workers there are, and whatever order the tasks take.
    ///
    /// # Errors
    ///
    /// If a task or a device fails, the work stops, and the error names the outputs that are incomplete.
    /// Inputs are never changed. If `calls` returns an error, the calls before it are still completed.
    ///
    /// # Panics
    ///
    /// If `calls` or a [task](Scope::task) panics, the work stops and the panic goes on from here.
    pub fn scope<'env>(&self, calls: impl FnOnce(&Scope<'env>) -> Result<()>) -> Result<Report> {
        let size = self.tile_size();
        if !(1..=1 << 20).contains(&size) {
            let text = format_args!("the tile size is {size}; it must be from 1 to 1048576");
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        let scope = Scope::new(self)?;
        let outcome = calls(&scope);
        let report = scope.finish()?;
        outcome.map(|()| report)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Runtime");
        fields.field("devices", &self.devices()).field("memory", &self.memory).field("tile_size", &self.tile_size());
        fields.finish_non_exhaustive()
    }
}
