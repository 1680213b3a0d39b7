//! The time that the host spends queueing a call. The peer is cuBLAS called directly, with nothing of ours around it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use warpblas::internal::driver::library;
use warpblas::{Handle, MatrixMut, MatrixRef, Vector, bf16};

use super::measurement::{Measurement, Missing, Outcome, alternate};
use crate::Result;
use crate::trial::{Fill, Gemm, Shape, Trial};

/// So few calls between waits that none has to wait for room in the queue.
const BURST: usize = 64;
const BURSTS_PER_TURN: usize = 16;
const WORKSPACE_BYTES: usize = 32 << 20;

pub fn measure(blas: &Handle, shape: Shape, rounds: usize) -> Outcome {
    let mut gemm = Gemm::<bf16>::new(blas, shape, Fill::Uploads)?;
    let cublas = Cublas::new(blas)?;
    gemm.check(blas)?;
    gemm.check_with(blas, &mut |gemm| cublas.time_turn(gemm).map(drop)).map_err(Missing::of_peer)?;
    time_turn(blas, gemm.bind(blas)?)?;
    let [ours, peer] = alternate(rounds, |is_ours| {
        Ok(if is_ours { time_turn(blas, gemm.bind(blas)?)? } else { cublas.time_turn(&mut gemm)? })
    })?;
    let kernels = blas.explain(|blas| gemm.call(blas))?;
    Ok(Measurement { ours, peer, kernels, peer_kernels: vec!["cublasGemmEx".into()], ..Measurement::default() })
}

/// The seconds per call, without the waits.
fn time_turn<E: Into<Box<dyn std::error::Error>>>(
    blas: &Handle,
    mut call: impl FnMut() -> Result<(), E>,
) -> Result<f64> {
    let mut total = Duration::ZERO;
    for _ in 0..BURSTS_PER_TURN {
        let start = Instant::now();
        (0..BURST).try_for_each(|_| call()).map_err(Into::into)?;
        total += start.elapsed();
        // Our handle does not know of the peer's calls, so the wait is for an event behind them.
        blas.record()?.synchronize()?;
    }
    Ok(total.as_secs_f64() / (BURST * BURSTS_PER_TURN) as f64)
}

type Pointer = *mut c_void;
type Input = *const c_void;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Pointer, c_int, c_int, c_int, c_int, c_int,
    Input, Input, c_int, c_int, Input, c_int, c_int,
    Input, Pointer, c_int, c_int,
    c_int, c_int,
) -> c_int;

const CUDA_R_16BF: c_int = 14;
const CUBLAS_COMPUTE_32F: c_int = 68;
const CUBLAS_GEMM_DEFAULT: c_int = -1;

/// A cuBLAS handle on the stream of `blas`.
struct Cublas<'a> {
    blas: &'a Handle,
    handle: Pointer,
    workspace: Vector<bf16>,
    context: Pointer,
    push_context: unsafe extern "C" fn(Pointer) -> c_int,
    pop_context: unsafe extern "C" fn(*mut Pointer) -> c_int,
    gemm: GemmEx,
    destroy: unsafe extern "C" fn(Pointer) -> c_int,
}

impl<'a> Cublas<'a> {
    fn new(blas: &'a Handle) -> Result<Self> {
        let (context, stream) = blas.device().raw_context().zip(blas.stream().as_raw()).ok_or("cuBLAS needs a GPU")?;
        // SAFETY: these are NVIDIA's libraries, with the signatures of their headers. The stream and the
        // workspace outlive the handle.
        unsafe {
            let driver = library::open("the NVIDIA driver", &["libcuda.so.1", "nvcuda.dll"])?;
            let names = ["libcublas.so.13", "libcublas.so.12", "cublas64_13.dll", "cublas64_12.dll"];
            let cublas = library::open("cuBLAS", &names)?;
            let create: unsafe extern "C" fn(*mut Pointer) -> c_int =
                library::symbol(cublas, "cuBLAS", "cublasCreate_v2")?;
            let set_stream: unsafe extern "C" fn(Pointer, Pointer) -> c_int =
                library::symbol(cublas, "cuBLAS", "cublasSetStream_v2")?;
            let set_workspace: unsafe extern "C" fn(Pointer, Pointer, usize) -> c_int =
                library::symbol(cublas, "cuBLAS", "cublasSetWorkspace_v2")?;
            let mut this = Self {
                blas,
                handle: null_mut(),
                workspace: Vector::zeros(blas, WORKSPACE_BYTES / size_of::<bf16>())?,
                context,
                push_context: library::symbol(driver, "the NVIDIA driver", "cuCtxPushCurrent_v2")?,
                pop_context: library::symbol(driver, "the NVIDIA driver", "cuCtxPopCurrent_v2")?,
                gemm: library::symbol(cublas, "cuBLAS", "cublasGemmEx")?,
                destroy: library::symbol(cublas, "cuBLAS", "cublasDestroy_v2")?,
            };
            let (workspace, mut handle) = (MatrixMut::from(&mut this.workspace).as_mut_ptr().cast(), null_mut());
            let created = this.in_context(|| {
                status("cublasCreate", create(&raw mut handle))?;
                status("cublasSetStream", set_stream(handle, stream))?;
                status("cublasSetWorkspace", set_workspace(handle, workspace, WORKSPACE_BYTES))
            });
            this.handle = handle;
            created.map(|()| this)
        }
    }

    /// Makes the context current for cuBLAS alone: our side is timed as a program that knows nothing of contexts.
    fn in_context<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the device keeps its context alive.
        status("cuCtxPushCurrent", unsafe { (self.push_context)(self.context) })?;
        let outcome = work();
        // SAFETY: it pops what was pushed above.
        status("cuCtxPopCurrent", unsafe { (self.pop_context)(&mut null_mut()) })?;
        outcome
    }

    fn time_turn(&self, gemm: &mut Gemm<bf16>) -> Result<f64> {
        let Shape { m, n, k, transposed } = gemm.shape;
        let [m, n, k] = [c_int::try_from(m)?, c_int::try_from(n)?, c_int::try_from(k)?];
        let [op_a, op_b] = transposed.map(c_int::from);
        let (lda, ldb) = (if transposed[0] { k } else { m }, if transposed[1] { n } else { k });
        let [a, b]: [Input; 2] = [&gemm.a, &gemm.b].map(|factor| MatrixRef::from(factor).as_ptr().cast());
        let c = MatrixMut::from(&mut gemm.c).as_mut_ptr().cast();
        let [one, zero]: [Input; 2] = [&1f32, &0f32].map(|scalar| std::ptr::from_ref(scalar).cast());
        // SAFETY: the operands have this shape, all their work is on this stream, and the turn ends with a wait.
        #[rustfmt::skip]
        let call = || unsafe {
            (self.gemm)(
                self.handle, op_a, op_b, m, n, k,
                one, a, CUDA_R_16BF, lda, b, CUDA_R_16BF, ldb,
                zero, c, CUDA_R_16BF, m,
                CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT,
            )
        };
        self.in_context(|| time_turn(self.blas, || status("cublasGemmEx", call())))
    }
}

impl Drop for Cublas<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle is this value's own.
            self.in_context(|| status("cublasDestroy", unsafe { (self.destroy)(self.handle) })).ok();
        }
    }
}

fn status(function: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(format!("{function} failed with status {code}").into()) }
}
