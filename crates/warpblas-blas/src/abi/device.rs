//! The process's device, and each thread's handle on it.

use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use warpblas::c_support::{Offload, offloading, on_host_memory};
use warpblas::{Device, Handle};

use super::{end_program, offload};

/// Set in a child that was forked after its parent opened a GPU.
static GPU_LEFT_BEHIND: AtomicBool = AtomicBool::new(false);

struct Caller {
    blas: ManuallyDrop<Handle>,
    host: Device,
}

impl Caller {
    fn new() -> Self {
        static DEVICE: OnceLock<Result<(Device, Option<Offload>), String>> = OnceLock::new();
        // The program ends outside the lock, as its exit handlers may call BLAS again.
        let (device, offload) = DEVICE.get_or_init(open).as_ref().unwrap_or_else(|reason| end_program(reason));
        let blas =
            Handle::new(device).unwrap_or_else(|error| end_program(format_args!("cannot use {device}: {error}")));
        let blas = match offload {
            Some(offload) => offloading(blas, offload),
            None => on_host_memory(blas),
        };
        Self { blas: ManuallyDrop::new(blas), host: Device::cpu() }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !GPU_LEFT_BEHIND.load(Ordering::Relaxed) {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.blas) };
        }
    }
}

/// The device that calls run on, and what takes the large ones from it.
fn open() -> Result<(Device, Option<Offload>), String> {
    let name = std::env::var_os("WARPBLAS_DEVICE").filter(|name| !name.is_empty());
    let Some(name) = name.as_ref().map(|name| name.to_string_lossy()) else {
        return Ok((Device::cpu(), Some(Offload::new(offload::beside_the_cpu()))));
    };
    extern "C" fn leave_gpu_behind() {
        GPU_LEFT_BEHIND.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    if name != "cpu" && unsafe { libc::pthread_atfork(None, None, Some(leave_gpu_behind)) } != 0 {
        return Err("there is no memory to register a fork handler".into());
    }
    let device = Device::open(&name).map_err(|error| format!("WARPBLAS_DEVICE={name}: {error}"))?;
    Ok((device.clone(), (!device.is_cpu()).then(|| Offload::new(offload::on(device)))))
}

/// Calls `body` with a handle that takes host memory, and with the device that such memory belongs to.
#[inline]
pub fn with_handle<R>(body: impl FnOnce(&Handle, &Device) -> R) -> R {
    thread_local! {
        static CALLER: Caller = Caller::new();
    }
    if GPU_LEFT_BEHIND.load(Ordering::Relaxed) {
        end_forked_child();
    }
    let mut body = Some(body);
    let mut call =
        |caller: &Caller| body.take().expect("only one of the two calls happens")(&caller.blas, &caller.host);
    // An exit handler runs after the thread's own handle is gone.
    CALLER.try_with(&mut call).unwrap_or_else(|_| call(&Caller::new()))
}

/// It skips the exit handlers: the driver's would wait for threads that the child does not have.
#[cold]
fn end_forked_child() -> ! {
    let text = "warpblas: BLAS was called in a forked child of a process that uses a GPU, which a fork does not \
                inherit; fork before the first BLAS call, start a new program, or set WARPBLAS_DEVICE=cpu\n";
    // SAFETY: the pointer and the length are the text's.
    unsafe {
        libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
        libc::_exit(1)
    }
}
