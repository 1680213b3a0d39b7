//! cuBLAS's handles, which take milliseconds to make and serve one thread at a time.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use warpblas_core::MathMode;
use warpblas_driver::cuda::Cuda;
use warpblas_driver::{Driver, StreamId};

use super::WORKSPACE_BYTES;
use super::library::{Library, Opaque, check};
use super::routines::Call;
use crate::Result;
use crate::device::Gpu;

/// cuBLAS on one device. It has as many handles as threads have ever been inside it at once.
pub(crate) struct Cublas {
    library: &'static Library,
    driver: Arc<dyn Driver>,
    idle: Mutex<Vec<Handle>>,
}

/// A `cublasHandle_t` and the modes that it is in. Its atomics mode stays at the default, which forbids them.
struct Handle {
    raw: Opaque,
    results_on_device: bool,
    math: Option<MathMode>,
}

impl Cublas {
    /// Fails unless cuBLAS is installed and starts on `gpu`, which is not an emulated one.
    pub fn open(gpu: &Gpu) -> Result<Self> {
        let cublas = Self { library: Library::get()?, driver: Arc::clone(&gpu.driver), idle: Mutex::default() };
        cublas.reserve()?;
        Ok(cublas)
    }

    fn cuda(&self) -> &Cuda {
        self.driver.as_cuda().expect("cuBLAS is opened only on a real GPU")
    }

    /// Makes a handle if none is idle, so that `enqueue` seldom has to.
    pub(super) fn reserve(&self) -> Result<()> {
        if self.idle.lock().is_empty() {
            let handle = self.create()?;
            self.idle.lock().push(handle);
        }
        Ok(())
    }

    fn create(&self) -> Result<Handle> {
        let mut raw = 0;
        // SAFETY: it writes one pointer.
        let create = || check("cublasCreate", unsafe { (self.library.management.cublasCreate_v2)(&raw mut raw) });
        self.cuda().unrestricted(create)?;
        Ok(Handle { raw, results_on_device: false, math: None })
    }

    /// # Safety
    ///
    /// The stream is live. The call's operands and `WORKSPACE_BYTES` at `workspace` are its alone until it has finished.
    pub(super) unsafe fn enqueue(&self, call: &Call, stream: StreamId, workspace: u64) -> Result<()> {
        let idle = self.idle.lock().pop();
        let mut handle = idle.map_or_else(|| self.create(), Ok)?;
        // cuBLAS sets itself up as it goes, which a capture on any thread could otherwise forbid.
        // SAFETY: the handle is this thread's for now and its context is current; the caller vouches for the rest.
        let outcome = self.cuda().unrestricted(|| unsafe { handle.enqueue(self.library, call, stream, workspace) });
        self.idle.lock().push(handle);
        outcome
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        for handle in std::mem::take(self.idle.get_mut()) {
            // SAFETY: the handle is the pool's own, and `driver` keeps its context alive.
            let destroy = || check("cublasDestroy", unsafe { (self.library.management.cublasDestroy_v2)(handle.raw) });
            self.cuda().unrestricted(destroy).ok();
        }
    }
}

impl Handle {
    /// # Safety
    ///
    /// As for [`Cublas::enqueue`], and the handle's context is current.
    unsafe fn enqueue(&mut self, library: &Library, call: &Call, stream: StreamId, workspace: u64) -> Result<()> {
        let (api, on_device) = (&library.management, call.has_result());
        // SAFETY: the caller vouches for all of it.
        unsafe {
            // Never skipped, since a new stream can have a destroyed one's pointer. It resets the workspace.
            check("cublasSetStream", (api.cublasSetStream_v2)(self.raw, stream.0))?;
            check("cublasSetWorkspace", (api.cublasSetWorkspace_v2)(self.raw, workspace, WORKSPACE_BYTES))?;
            if self.results_on_device != on_device {
                check("cublasSetPointerMode", (api.cublasSetPointerMode_v2)(self.raw, on_device.into()))?;
                self.results_on_device = on_device;
            }
            if self.math != Some(call.math) {
                check("cublasSetMathMode", (api.cublasSetMathMode)(self.raw, math_mode(call.math)))?;
                self.math = Some(call.math);
            }
            check(call, library.routines.invoke(self.raw, call))
        }
    }
}

/// The `cublasMath_t`.
fn math_mode(math: MathMode) -> c_int {
    const DISALLOW_REDUCED_PRECISION_REDUCTION: c_int = 16;
    DISALLOW_REDUCED_PRECISION_REDUCTION
        | match math {
            MathMode::Pedantic => 2,
            MathMode::Fast => 3,
            _ => 0,
        }
}
