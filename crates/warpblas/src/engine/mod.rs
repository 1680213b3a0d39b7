//! What computes on a GPU: our kernels, or cuBLAS.

pub(crate) mod cublas;
mod recent;

use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use smallvec::SmallVec;
use warpblas_core::Op;
use warpblas_driver::{FunctionId, Start, StreamId};
use warpblas_kernels::{Plan, Resources};

use crate::device::Gpu;
use crate::{Device, Error, ErrorKind, Result};

/// Whose kernels a handle runs. It parses from and prints as `auto`, `native` and `cublas`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Native on the CPU and on the GPUs that ours have been measured on (compute capability 9.0).
    /// On other GPUs, cuBLAS if it is installed and native if not.
    #[default]
    Auto,
    /// warpblas's own. cuBLAS is never loaded.
    Native,
    /// NVIDIA's cuBLAS 12 or 13, loaded at run time. Our kernels do what it cannot.
    Cublas,
}

impl Engine {
    /// `Native` or `Cublas`, if the device has it.
    pub(crate) fn resolve(self, device: &Device) -> Result<Self> {
        match (self, device.gpu()) {
            (Self::Cublas, None) => Err(Error::new(ErrorKind::Unsupported, "cuBLAS does not run on the CPU")),
            (Self::Cublas, Some(gpu)) => gpu.cublas().map(|_| Self::Cublas),
            (Self::Auto, Some(gpu)) if gpu.description().capability != (9, 0) && gpu.cublas().is_ok() => {
                Ok(Self::Cublas)
            }
            _ => Ok(Self::Native),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Cublas => "cublas",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::Native, Self::Cublas].into_iter().find(|engine| engine.name() == name).ok_or_else(|| {
            let text = format!("no engine is named {name:?}; the names are auto, native and cublas");
            Error::new(ErrorKind::InvalidArgument, text)
        })
    }
}

/// The compiled kernels of a program's launches, in order.
pub(crate) type Functions = SmallVec<[FunctionId; 8]>;

/// An engine's way to carry out one operation.
pub(crate) trait Program: Sized {
    /// Plans without touching memory, under the rules of [`Resources`].
    fn plan(op: &Op, gpu: &Gpu, resources: Resources<'_>) -> Result<Self>;

    fn scratch_bytes(&self) -> usize;

    fn uses_counters(&self) -> bool;

    /// The kernels and library calls that it makes, in order.
    fn names(&self) -> Vec<String>;

    /// Does all that is slow, such as compiling, so that no lock is held meanwhile.
    fn prepare(&self, gpu: &Gpu) -> Result<Functions>;

    /// Queues the work. The stream may be under capture.
    ///
    /// # Safety
    ///
    /// The stream is live, the functions are those that `prepare` gave, and the operands and resources are the
    /// work's alone until it has finished.
    unsafe fn enqueue(&self, gpu: &Gpu, stream: StreamId, start: Start, functions: &[FunctionId]) -> Result<()>;
}

/// The way of our own kernels.
pub(crate) type NativeProgram = Rc<Plan>;

impl Program for NativeProgram {
    fn plan(op: &Op, gpu: &Gpu, resources: Resources<'_>) -> Result<Self> {
        recent::plan(op, gpu.description(), resources)
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn uses_counters(&self) -> bool {
        self.uses_counters
    }

    fn names(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.variant.name() + step.way).collect()
    }

    fn prepare(&self, gpu: &Gpu) -> Result<Functions> {
        gpu.functions(self.steps.iter().map(|step| step.variant))
    }

    unsafe fn enqueue(&self, gpu: &Gpu, stream: StreamId, start: Start, functions: &[FunctionId]) -> Result<()> {
        let mut launches = self.steps.iter().zip(functions);
        // SAFETY: the planner's launches touch only what the caller vouches for.
        launches.try_for_each(|(step, &function)| unsafe { gpu.driver.launch(stream, function, &step.launch, start) })
    }
}
