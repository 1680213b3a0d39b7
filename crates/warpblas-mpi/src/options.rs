//! The settings of a grid.

use std::fmt;

use warpblas::{Device, Engine, MathMode, Result};

pub(crate) type Reporter = Box<dyn Fn(Progress)>;

/// How far a routine has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub(crate) routine: &'static str,
    pub(crate) fraction: f64,
}

impl Progress {
    /// The routine's name, such as `gemm`.
    pub fn routine(&self) -> &str {
        self.routine
    }

    /// The finished share of its arithmetic, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        self.fraction
    }
}

/// The settings of a [`Grid`](crate::Grid). Its shape and order must be the same on every rank, and the others may differ.
#[derive(Default)]
#[must_use = "options change nothing until a grid is made with them"]
pub struct Options {
    pub(crate) shape: Option<[usize; 2]>,
    pub(crate) by_columns: bool,
    device: Option<Device>,
    device_names: Option<String>,
    pub(crate) memory: Option<usize>,
    pub(crate) engine: Engine,
    pub(crate) math: Option<MathMode>,
    pub(crate) progress: Option<Reporter>,
}

impl Options {
    /// The defaults, which each method describes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the rows and columns of the grid, whose product must be the number of ranks. The default is as square as can
    /// be, with no more rows than columns.
    pub fn with_shape(self, rows: usize, cols: usize) -> Self {
        Self { shape: Some([rows, cols]), ..self }
    }

    /// Numbers the ranks down the grid's columns, as BLACS does for the order `"Col"`. The default is along its rows.
    pub fn with_column_order(self) -> Self {
        Self { by_columns: true, ..self }
    }

    /// Sets this rank's device. By default, the ranks of a node take its GPUs in turn, or the CPU if it has none.
    pub fn with_device(self, device: Device) -> Self {
        Self { device: Some(device), device_names: None, ..self }
    }

    /// Lets the ranks of a node take the devices in a list of [names](Device) in turn, such as `cuda:0,cuda:2`. The
    /// environment variable `WARPBLAS_DEVICE` is the default list.
    pub fn with_devices(self, names: &str) -> Self {
        Self { device: None, device_names: Some(names.into()), ..self }
    }

    /// Sets how much of its GPU this rank may use for a matrix in host memory. The default is 7/8 of the GPU's memory,
    /// divided among the ranks that share it.
    ///
    /// A part that fits stays on the GPU for a whole call, and a larger one goes through it by tiles.
    pub fn with_memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Sets the engine, as on a handle.
    pub fn with_engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Sets the math mode, which is otherwise [the process's](warpblas::default_math_mode).
    pub fn with_math_mode(self, mode: MathMode) -> Self {
        Self { math: Some(mode), ..self }
    }

    /// Calls `report` after each step of a product, a factorisation or a solve.
    pub fn with_progress(self, report: impl Fn(Progress) + 'static) -> Self {
        Self { progress: Some(Box::new(report)), ..self }
    }

    /// The device of the rank that has this number within its node. No other is opened, as each context takes memory.
    pub(crate) fn open_device(&self, rank_in_node: usize) -> Result<Device> {
        let from_environment = || std::env::var("WARPBLAS_DEVICE").ok().filter(|names| !names.is_empty());
        match (&self.device, self.device_names.clone().or_else(from_environment)) {
            (Some(device), _) => Ok(device.clone()),
            (None, Some(names)) => {
                let names = Vec::from_iter(names.split(','));
                Device::open(names[rank_in_node % names.len()].trim())
            }
            (None, None) => match Device::cuda_count() {
                0 | 1 => Device::best(),
                count => Device::cuda(rank_in_node % count),
            },
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("shape", &self.shape).field("memory", &self.memory).finish_non_exhaustive()
    }
}
