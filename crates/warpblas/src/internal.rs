//! What warpblas's own command, benchmark and tests need beyond the API. The C libraries have
//! [`c_support`](crate::c_support).
//!
//! It promises nothing: any release, a patch included, may change or remove any of it. Do not use it.

#[cfg(feature = "emulator")]
use std::sync::Arc;

#[cfg(feature = "emulator")]
use warpblas_driver::emulated::{Config, Emulated};
pub use {warpblas_driver as driver, warpblas_kernels as kernels};

pub use crate::c_support::{cpu_threads, driver_of};
pub use crate::device::Costs;
use crate::{Device, Handle, Result};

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

/// A handle whose calls find zeros in their workspace, and not what the last call left there.
pub fn clearing_workspace(mut handle: Handle) -> Handle {
    handle.clears_workspace = true;
    handle
}

/// A handle that keeps `f64` off the INT8 tensor cores, and plans as usual otherwise.
pub fn without_residues(mut handle: Handle) -> Handle {
    handle.resources.without_residues = true;
    handle
}

/// A handle that cuts up factorisations in this way, whatever their size.
pub fn blocking(mut handle: Handle, blocking: kernels::Blocking) -> Handle {
    handle.blocking = Some(blocking);
    handle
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

/// The cost table that a GPU is planned with.
pub fn costs_of(device: &Device) -> Option<Costs> {
    device.gpu().map(|gpu| gpu.costs.clone())
}

/// How many kernels the device has compiled.
pub fn compiled_kernels(device: &Device) -> usize {
    device.gpu().map_or(0, |gpu| gpu.compiled_kernels())
}

/// Loads those `variants` that a GPU can run. `report` is told as each is done with.
pub fn load_kernels(device: &Device, variants: &[kernels::Variant], report: &(dyn Fn() + Sync)) -> Result<()> {
    device.gpu().map_or(Ok(()), |gpu| gpu.load(variants, 1, report))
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
