//! CUDA contexts besides the primary one.

use std::ffi::{c_int, c_uint, c_void};

use warpblas::internal::driver::{cuda, library};
use warpblas::{Device, ErrorKind, Handle, Stream};

use super::{Checked, filled, in_parallel, require_all};
use crate::Context;
use crate::expect::equal;

type Raw = *mut c_void;

/// Calls a function of the driver's that warpblas itself has no use for.
///
/// # Safety
///
/// `F` is the function's type.
unsafe fn call<F: Copy>(name: &str, with: impl FnOnce(F) -> c_int) -> Checked {
    const WHAT: &str = "the NVIDIA driver";
    // SAFETY: the driver is loaded already, and the caller vouches for the type.
    let function = unsafe { library::symbol(library::open(WHAT, &["libcuda.so.1", "nvcuda.dll"])?, WHAT, name) }?;
    equal(&format!("the status of {name}"), with(function), 0)
}

fn current() -> Option<Raw> {
    cuda::Context::current().map(|context| context.raw as Raw)
}

/// # Safety
///
/// The context is live, or null.
unsafe fn make_current(context: Raw) -> Checked {
    // SAFETY: that is its signature in `cuda.h`.
    unsafe { call("cuCtxSetCurrent", |set: unsafe extern "C" fn(Raw) -> c_int| set(context)) }
}

/// Lends `body` a device in a new context of the same GPU. What `body` makes on it must not outlast the call.
fn in_new_context(device: &Device, body: impl FnOnce(&Device) -> Checked) -> Checked {
    let ordinal: c_int = device.to_string().trim_start_matches("cuda:").parse().map_err(|_| "not a real GPU")?;
    let (mut gpu, mut raw): (c_int, Raw) = (0, std::ptr::null_mut());
    // SAFETY: those are the signatures in `cuda.h`. The context is destroyed after the last use of its
    // device, and after a panic not at all.
    unsafe {
        call("cuDeviceGet", |get: unsafe extern "C" fn(&mut c_int, c_int) -> c_int| get(&mut gpu, ordinal))?;
        call("cuCtxCreate_v2", |create: unsafe extern "C" fn(&mut Raw, c_uint, c_int) -> c_int| {
            create(&mut raw, 0, gpu)
        })?;
        call("cuCtxPopCurrent_v2", |pop: unsafe extern "C" fn(&mut Raw) -> c_int| pop(&mut raw))?;
        let outcome = body(&Device::from_raw_context(raw)?);
        Handle::release_defaults();
        outcome.and(call("cuCtxDestroy_v2", |destroy: unsafe extern "C" fn(Raw) -> c_int| destroy(raw)))
    }
}

/// Lends `body` a handle on a GPU that has run nothing and that no other case uses, or on the CPU.
pub(super) fn on_fresh_device(context: &Context, body: impl FnOnce(&Handle) -> Checked) -> Checked {
    let blas = &context.handle;
    if blas.device().raw_context().is_none() {
        return body(blas);
    }
    in_new_context(blas.device(), |device| body(&Handle::on_stream(Stream::new(device)?, blas.engine())?))
}

/// Under either context and under none, both devices' default handles work and the thread keeps its context.
pub(super) fn changing(context: &Context) -> Checked {
    let first = context.handle.device();
    let follows_context = std::env::var_os("WARPBLAS_DEVICE").is_none_or(|name| name.is_empty());
    if !follows_context {
        context.note("WARPBLAS_DEVICE overrides the thread's context, so `Handle::current` was not judged");
    }
    in_new_context(first, |second| {
        in_parallel(1, |_| {
            let streams = [Handle::default_for(first)?, Handle::default_for(second)?].map(|blas| blas.stream().clone());
            for chosen in [None, Some(second), Some(first), Some(second), None] {
                let raw = chosen.and_then(Device::raw_context);
                // SAFETY: both contexts outlive this thread.
                unsafe { make_current(raw.unwrap_or(std::ptr::null_mut())) }?;
                if let Some(device) = chosen.filter(|_| follows_context) {
                    equal("the current handle's device", Handle::current()?.device(), device)?;
                }
                for stream in &streams {
                    let blas = Handle::default_for(stream.device())?;
                    equal("the default stream", blas.stream(), stream)?;
                    let (a, mut c) = (filled(&blas, 8, 8, 2.0)?, filled(&blas, 8, 8, 0.0)?);
                    blas.replay(&blas.capture(|blas| blas.gemm(1.0, &a, &a, 0.0, &mut c))?)?;
                    require_all("c", &blas, &c, 32.0)?;
                }
                equal("the thread's context", current(), raw)?;
            }
            let mixed = context.handle.scal(2.0, &mut filled(&Handle::default_for(second)?, 1, 1, 0.0)?);
            equal("mixing contexts", mixed.map_err(|error| error.kind()), Err(ErrorKind::DeviceMismatch))
        })
    })
}
