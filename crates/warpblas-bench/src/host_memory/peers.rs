//! cublasXt and cuSOLVER. Each call has finished when it returns.

use std::ffi::c_int;
use std::ptr::null_mut;

use libloading::Library;
use warpblas::internal::driver::library;
use warpblas::{Handle, Matrix, Real, Vector};

use super::square::Square;
use crate::Result;
use crate::direct::{Context, Pointer as P, by_address, open, status};
use crate::trial::address;

/// A `cublasXtHandle_t` or a `cusolverDnHandle_t`, with the library and the context that its calls need.
pub struct LibraryHandle {
    context: Context,
    library: &'static Library,
    /// What the names of its functions start with.
    prefix: &'static str,
    pub handle: P,
}

impl LibraryHandle {
    fn new(blas: &Handle, library: &'static Library, prefix: &'static str) -> Result<Self> {
        let (mut created, mut handle) =
            (Self { context: Context::of(blas)?, library, prefix, handle: null_mut() }, null_mut());
        // SAFETY: both libraries have this function.
        unsafe { created.call("Create", |create: unsafe extern "C" fn(*mut P) -> c_int| create(&raw mut handle)) }?;
        created.handle = handle;
        Ok(created)
    }

    /// cuSOLVER on the stream of `blas`, which must outlive its calls.
    pub fn solver(blas: &Handle) -> Result<Self> {
        let names = ["libcusolver.so.12", "libcusolver.so.11", "cusolver64_12.dll", "cusolver64_11.dll"];
        // SAFETY: these are NVIDIA's libraries.
        let solver = Self::new(blas, unsafe { library::open("cuSOLVER", &names) }?, "cusolverDn")?;
        let stream = blas.stream().as_raw().ok_or("it needs a GPU")?;
        // SAFETY: that is its signature.
        unsafe { solver.call("SetStream", |set: unsafe extern "C" fn(P, P) -> c_int| set(solver.handle, stream)) }?;
        Ok(solver)
    }

    /// # Safety
    ///
    /// `F` is the function's pointer type.
    pub unsafe fn call<F: Copy>(&self, name: &str, call: impl FnOnce(F) -> c_int) -> Result<()> {
        let name = format!("{}{name}", self.prefix);
        // SAFETY: the caller's promise.
        let function = unsafe { library::symbol(self.library, self.prefix, &name) }?;
        self.context.run(|| status(&name, call(function)))
    }
}

impl Drop for LibraryHandle {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: both libraries have this function, and the handle is this value's own.
            unsafe { self.call("Destroy", |destroy: unsafe extern "C" fn(P) -> c_int| destroy(self.handle)) }.ok();
        }
    }
}

pub struct Xt(LibraryHandle);

impl Xt {
    pub fn new(blas: &Handle) -> Result<Self> {
        type Select = unsafe extern "C" fn(P, c_int, *const c_int) -> c_int;
        let ordinal: c_int = blas.device().to_string().trim_start_matches("cuda:").parse()?;
        let xt = LibraryHandle::new(blas, open("cublas")?, "cublasXt")?;
        // SAFETY: that is its signature, and the list has one device.
        unsafe { xt.call("DeviceSelect", |select: Select| select(xt.handle, 1, &ordinal)) }?;
        Ok(Self(xt))
    }

    /// `c += a b`, on matrices of one order, in tiles of `block`.
    pub fn multiply(&self, block: usize, [a, b]: [&Square<f64>; 2], c: &mut Square<f64>) -> Result<()> {
        type SetBlock = unsafe extern "C" fn(P, c_int) -> c_int;
        type Gemm =
            unsafe extern "C" fn(P, c_int, c_int, usize, usize, usize, P, P, usize, P, usize, P, P, usize) -> c_int;
        assert!(a.order == c.order && b.order == c.order);
        let (Self(xt), block, n, one) = (self, c_int::try_from(block)?, c.order, by_address(&1.0f64));
        let ([a, b], c) = ([a, b].map(|input| input.view().as_ptr() as P), c.view_mut().as_mut_ptr().cast());
        // SAFETY: those are the signatures, and the matrices have these sizes.
        unsafe {
            xt.call("SetBlockDim", |set: SetBlock| set(xt.handle, block))?;
            xt.call("Dgemm", |gemm: Gemm| gemm(xt.handle, 0, 0, n, n, n, one, a, n, b, n, one, c, n))
        }
    }
}

/// cuSOLVER's potrf of a lower triangle, with its workspace for one order.
pub struct Potrf<T> {
    solver: LibraryHandle,
    pub name: &'static str,
    order: c_int,
    workspace: Vector<T>,
    info: Vector<i32>,
    blas: Handle,
}

impl<T: Real> Potrf<T> {
    const LOWER: c_int = 0;

    pub fn new(blas: &Handle, a: &Matrix<T>) -> Result<Self> {
        type Size<T> = unsafe extern "C" fn(P, c_int, c_int, *const T, c_int, *mut c_int) -> c_int;
        let solver = LibraryHandle::solver(blas)?;
        let (name, order) = (if size_of::<T>() == 4 { "Spotrf" } else { "Dpotrf" }, c_int::try_from(a.rows())?);
        let (handle, mut len) = (solver.handle, 0);
        // SAFETY: that is its signature.
        unsafe {
            let size = |size: Size<T>| size(handle, Self::LOWER, order, a.view().as_ptr(), order, &raw mut len);
            solver.call(&format!("{name}_bufferSize"), size)?;
        }
        let (workspace, info) = (Vector::zeros(blas, usize::try_from(len)?)?, Vector::zeros(blas, 1)?);
        Ok(Self { solver, name, order, workspace, info, blas: blas.clone() })
    }

    /// `a` is column-major, of the order that this was made for, and is used on this stream alone.
    pub fn factor(&self, a: &mut Matrix<T>) -> Result<()> {
        type Factor<T> = unsafe extern "C" fn(P, c_int, c_int, *mut T, c_int, u64, c_int, u64) -> c_int;
        assert_eq!([a.rows(), a.cols()], [self.order as usize; 2]);
        let (workspace, len) = (address(self.workspace.view()), c_int::try_from(self.workspace.len())?);
        let (a, n, info) = (a.view_mut().as_mut_ptr(), self.order, address(self.info.view()));
        // SAFETY: that is its signature, and the download below waits for the stream.
        unsafe {
            self.solver.call(self.name, |potrf: Factor<T>| {
                potrf(self.solver.handle, Self::LOWER, n, a, n, workspace, len, info)
            })
        }?;
        match self.info.to_vec(&self.blas)?[0] {
            0 => Ok(()),
            info => Err(format!("{} gave an info of {info}", self.name).into()),
        }
    }
}
