//! A cuBLAS handle of our own.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libloading::Library;
use warpblas::internal::driver::library;
use warpblas::{Handle, Vector};

use crate::Result;
use crate::trial::address;

pub type Pointer = *mut c_void;

pub const WORKSPACE_BYTES: usize = 32 << 20;

pub fn status(function: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(format!("{function} failed with status {code}").into()) }
}

pub fn workspace(blas: &Handle) -> Result<Vector<f32>> {
    Ok(Vector::zeros(blas, WORKSPACE_BYTES / size_of::<f32>())?)
}

/// cuBLAS or cuBLASLt, of version 13 or else 12.
pub fn open(name: &str) -> Result<&'static Library> {
    let names = [13, 12].map(|major| [format!("lib{name}.so.{major}"), format!("{name}64_{major}.dll")]);
    // SAFETY: these are NVIDIA's libraries.
    Ok(unsafe { library::open(name, &names.as_flattened().iter().map(String::as_str).collect::<Vec<_>>()) }?)
}

/// A device's context. It is current for the peer alone: our side is timed as a program that knows nothing of contexts.
pub struct Context {
    raw: Pointer,
    push: unsafe extern "C" fn(Pointer) -> c_int,
    pop: unsafe extern "C" fn(*mut Pointer) -> c_int,
}

impl Context {
    pub fn of(blas: &Handle) -> Result<Self> {
        const DRIVER: &str = "the NVIDIA driver";
        let raw = blas.device().raw_context().ok_or("cuBLAS needs a GPU")?;
        // SAFETY: it is NVIDIA's library, with the signatures of its header.
        unsafe {
            let driver = library::open(DRIVER, &["libcuda.so.1", "nvcuda.dll"])?;
            let push = library::symbol(driver, DRIVER, "cuCtxPushCurrent_v2")?;
            Ok(Self { raw, push, pop: library::symbol(driver, DRIVER, "cuCtxPopCurrent_v2")? })
        }
    }

    pub fn run<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the device, which the command holds to its end, keeps its context alive.
        status("cuCtxPushCurrent", unsafe { (self.push)(self.raw) })?;
        let outcome = work();
        // SAFETY: it pops what was pushed above.
        status("cuCtxPopCurrent", unsafe { (self.pop)(&mut null_mut()) })?;
        outcome
    }
}

pub struct Cublas {
    pub context: Context,
    library: &'static Library,
    handle: Pointer,
    workspace: Vector<f32>,
    set_stream: unsafe extern "C" fn(Pointer, Pointer) -> c_int,
    set_workspace: unsafe extern "C" fn(Pointer, u64, usize) -> c_int,
    destroy: unsafe extern "C" fn(Pointer) -> c_int,
}

impl Cublas {
    pub fn new(blas: &Handle) -> Result<Self> {
        let (context, library, workspace) = (Context::of(blas)?, open("cublas")?, workspace(blas)?);
        // SAFETY: these are the signatures of cuBLAS's header.
        unsafe {
            let create: unsafe extern "C" fn(*mut Pointer) -> c_int =
                library::symbol(library, "cuBLAS", "cublasCreate_v2")?;
            let set_stream = library::symbol(library, "cuBLAS", "cublasSetStream_v2")?;
            let set_workspace = library::symbol(library, "cuBLAS", "cublasSetWorkspace_v2")?;
            let (destroy, mut handle) = (library::symbol(library, "cuBLAS", "cublasDestroy_v2")?, null_mut());
            context.run(|| status("cublasCreate", create(&raw mut handle)))?;
            Ok(Self { context, library, handle, workspace, set_stream, set_workspace, destroy })
        }
    }

    /// # Safety
    ///
    /// `F` is the function's pointer type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        Ok(unsafe { library::symbol(self.library, "cuBLAS", name) }?)
    }

    /// The handle, set to this stream and to its workspace. The context must be current.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn on(&self, stream: Pointer) -> Result<Pointer> {
        // SAFETY: the handle and the workspace are this value's own.
        unsafe {
            status("cublasSetStream", (self.set_stream)(self.handle, stream))?;
            status(
                "cublasSetWorkspace",
                (self.set_workspace)(self.handle, address(self.workspace.view()), WORKSPACE_BYTES),
            )?;
        }
        Ok(self.handle)
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own.
        self.context.run(|| status("cublasDestroy", unsafe { (self.destroy)(self.handle) })).ok();
    }
}
