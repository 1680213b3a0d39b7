//! All that warpblas's C libraries need beyond the API. Like them, it is built from the same release as this
//! crate, and so it promises nothing: any release may change it. Do not use it.
//!
//! A C caller owns its memory and its streams, so each library picks who runs its handle's calls. A handle has one
//! such executor, and each of these functions replaces it.
//!
//! | library | function | a call |
//! |---|---|---|
//! | BLAS | [`on_host_memory`] | is copied to the GPU and back |
//! | BLAS | [`offloading`] | goes to the tile runtime if it is large, and is otherwise as above |
//! | offload | [`declining`] | goes to the tile runtime if it is large, and is otherwise refused |
//! | cuBLAS | [`on_foreign_stream`] | is queued on the caller's stream, with workspace that the library lends |
//! | cuBLASXt | [`on_tiles`] | is a scope of the tile runtime |
//!
//! The rest is the forms of routines that only C has, views and settings, and the part of the [`driver`] that cuBLAS's
//! contexts, streams and copies need.

use std::sync::Arc;

pub use warpblas_kernels::COUNTER_BYTES;

pub use crate::handle::{ForeignStream, Need, Workspace};
use crate::handle::{OnForeignStream, Staging};
pub use crate::routines::{Loan, zero_pivots};
use crate::structure::Triangular;
use crate::tiles::Runtime;
pub use crate::tiles::factor::{qr_apply_by_tiles, qr_form_q_by_tiles};
use crate::tiles::offload::Declining;
pub use crate::tiles::offload::{Offload, Rule, Workload};
use crate::tiles::operation::OnTiles;
pub use crate::tiles::operation::scope_in_place;
use crate::view::{Source, View};
use crate::{Device, Element, Field, Handle, Layout, MatrixMut, MatrixRef, Result, Scalar, ScalarMut, Side, VectorRef};

/// For working in the caller's CUDA context and on its streams.
pub mod driver {
    pub use warpblas_driver::cuda::{Context, Cuda, OrderedPool, Reservation, Whereabouts};
    pub use warpblas_driver::{CopyRegion, Direction, Driver, StreamId};
}

/// A handle that takes views of host memory on a GPU: each call copies them in and its outputs back.
pub fn on_host_memory(handle: Handle) -> Handle {
    handle.with_executor(Staging)
}

/// As [`on_host_memory`], but it offers each call to `offload` first.
pub fn offloading(handle: Handle, offload: &'static Offload) -> Handle {
    handle.with_executor(offload)
}

/// A handle that offers each call to `offload`. One that is not taken is [`Unsupported`](crate::ErrorKind::Unsupported),
/// and has lost nothing that it needs to be made elsewhere.
pub fn declining(handle: Handle, offload: &'static Offload) -> Handle {
    handle.with_executor(Declining(offload))
}

/// A handle whose routines run our kernels on `stream`. Its copies, waits and events stay on its own.
pub fn on_foreign_stream(handle: Handle, stream: impl ForeignStream + 'static) -> Handle {
    handle.with_executor(OnForeignStream(stream))
}

/// A handle whose level 3 routines and copies each run as a scope of `runtime`, on views of any devices.
pub fn on_tiles(handle: Handle, runtime: Runtime) -> Handle {
    handle.with_executor(OnTiles(runtime))
}

/// A view of host memory that need not be aligned to its elements.
///
/// # Safety
///
/// That of [`MatrixRef::from_raw_parts`]. The view is only given to routines.
pub unsafe fn unaligned<'a, T: Element>(pointer: *const T, layout: Layout) -> Result<MatrixRef<'a, T>> {
    View::at_any_address::<T>(Source::Host, pointer as u64, layout).map(MatrixRef::of)
}

/// The same for an output.
///
/// # Safety
///
/// That of [`MatrixMut::from_raw_parts`]. The view is only given to routines.
pub unsafe fn unaligned_mut<'a, T: Element>(pointer: *mut T, layout: Layout) -> Result<MatrixMut<'a, T>> {
    View::at_any_address::<T>(Source::Host, pointer as u64, layout)?.without_overlap(1).map(MatrixMut::of)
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
pub fn trmm_into<'a, T: Field>(
    handle: &'a Handle,
    side: Side,
    alpha: Scalar<'a, T>,
    a: MatrixRef<'a, T, Triangular>,
    b: MatrixRef<'a, T>,
    c: MatrixMut<'a, T>,
) -> Result<()> {
    handle.sided("trmm", side, [alpha, T::default().into()], a, b, c)
}

/// Whether a scalar is on the host and is zero.
pub fn is_host_zero<T>(scalar: &Scalar<'_, T>) -> bool {
    scalar.coefficient == warpblas_core::Coefficient::ZERO
}

/// The driver behind a GPU.
pub fn driver_of(device: &Device) -> Option<Arc<dyn driver::Driver>> {
    device.gpu().map(|gpu| Arc::clone(&gpu.driver))
}

/// What [`Device::set_workspace_limit`] or the environment has set, or else the largest number.
pub fn workspace_limit(device: &Device) -> usize {
    device.pool().workspace_limit()
}

/// The threads of the CPU backend.
pub fn cpu_threads() -> usize {
    warpblas_cpu::threads()
}

/// Changes [`cpu_threads`], within what the machine and the environment allow.
pub fn set_cpu_threads(count: usize) {
    warpblas_cpu::set_threads(count);
}
