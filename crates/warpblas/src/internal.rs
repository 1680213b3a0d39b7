//! What warpblas's own command, libraries and tests need beyond the API.
//!
//! It promises nothing: any release, a patch included, may change or remove any of it. Do not use it.

use std::sync::Arc;

#[cfg(feature = "emulator")]
use warpblas_driver::emulated::{Config, Emulated};
pub use {warpblas_driver as driver, warpblas_kernels as kernels};

pub use crate::handle::{ForeignStream, Need, Workspace};
use crate::handle::{OnForeignStream, Staging};
pub use crate::tiles::offload::{Offload, Rule, Workload};
use crate::tiles::operation::OnTiles;
use crate::{Device, Element, Handle, Result, ScalarMut, VectorRef};

/// A handle that takes views of host memory on a GPU: each call copies them in and its outputs back.
pub fn accepting_host_memory(handle: Handle) -> Handle {
    handle.with_executor(Staging)
}

/// A handle that offers its calls on borrowed host memory to `offload` first.
pub fn offloading(handle: Handle, offload: &'static Offload) -> Handle {
    handle.with_executor(offload)
}

/// A handle whose routines run our kernels on `stream`. Its copies, waits and events stay on its own.
pub fn on_foreign_stream(handle: Handle, stream: impl ForeignStream + 'static) -> Handle {
    handle.with_executor(OnForeignStream(stream))
}

/// A handle whose level 3 routines and copies each run as a scope of `runtime`, on views of any devices.
pub fn on_tiles(handle: Handle, runtime: crate::tiles::Runtime) -> Handle {
    handle.with_executor(OnTiles(runtime))
}

/// iamax or iamin as the C interfaces have them: from one, zero if `x` is empty, and in an `i32` or an `i64`.
pub fn position_into<'a, T: Element, I>(
    handle: &'a Handle,
    x: VectorRef<'a, T>,
    smallest: bool,
    result: ScalarMut<'a, I>,
) -> Result<()> {
    const { assert!(matches!(size_of::<I>(), 4 | 8)) };
    handle.position_into(x.view, smallest, result)
}

/// trmm into a `c` that is apart from `b`.
pub fn trmm_into<'a, T: crate::Field>(
    handle: &'a Handle,
    side: crate::Side,
    alpha: crate::Scalar<'a, T>,
    a: crate::MatrixRef<'a, T, crate::structure::Triangular>,
    b: crate::MatrixRef<'a, T>,
    c: crate::MatrixMut<'a, T>,
) -> Result<()> {
    handle.sided("trmm", side, [alpha, T::default().into()], a, b, c)
}

/// Whether a scalar is on the host and is zero.
pub fn is_host_zero<T>(scalar: &crate::Scalar<'_, T>) -> bool {
    scalar.coefficient == warpblas_core::Coefficient::ZERO
}

/// A handle that, of the kernels able to run a step, prefers one whose name contains `part`.
pub fn forcing(mut handle: Handle, part: &'static str) -> Handle {
    handle.resources.forced = Some(part);
    handle
}

/// A handle that plans as if only `bytes` of workspace could be had.
pub fn limiting_scratch(mut handle: Handle, bytes: usize) -> Handle {
    handle.resources.scratch_limit = bytes;
    handle
}

/// What [`Device::set_workspace_limit`] or the environment has set, or else the largest number.
pub fn workspace_limit(device: &Device) -> usize {
    device.pool().workspace_limit()
}

/// A tile runtime whose choices of worker, order and eviction are all drawn from `seed`.
pub fn shuffling(mut runtime: crate::tiles::Runtime, seed: u64) -> crate::tiles::Runtime {
    runtime.shuffle = Some(seed);
    runtime
}

/// The most tasks that a scope held at a time.
pub fn most_tasks_held(report: &crate::tiles::Report) -> usize {
    report.most_tasks_held
}

/// The driver behind a GPU.
pub fn driver_of(device: &Device) -> Option<Arc<dyn driver::Driver>> {
    device.gpu().map(|gpu| Arc::clone(&gpu.driver))
}

/// How many kernels the device has compiled.
pub fn compiled_kernels(device: &Device) -> usize {
    device.gpu().map_or(0, |gpu| gpu.compiled_kernels())
}

/// The threads of the CPU backend.
pub fn cpu_threads() -> usize {
    warpblas_cpu::threads()
}

/// The version of the cuBLAS that the cuBLAS engine would use. Asking loads it.
pub fn cublas_version() -> Result<String> {
    crate::engine::cublas::version()
}

/// A new emulated GPU that shares nothing with any other, and the controls of its driver.
#[cfg(feature = "emulator")]
pub fn emulated_device(config: Config) -> (Device, Arc<Emulated>) {
    Device::emulated(config)
}
