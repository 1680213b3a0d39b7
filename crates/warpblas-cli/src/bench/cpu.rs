//! The CPU backend beside OpenBLAS, on as many threads.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use libloading::Library;
use warpblas::{Device, Handle, Real, internal};

use super::measurement::{Measurement, Missing, Outcome, alternate};
use crate::Result;
use crate::trial::{Fill, Gemm, Shape, Trial, scalar};

/// Idle workers spin for a while, and would take cores from the other side. OpenBLAS's spin for 2^28 cycles.
const OUR_SPIN: Duration = Duration::from_millis(10);
const PEER_SPIN: Duration = Duration::from_millis(150);
const SAMPLE: Duration = Duration::from_millis(50);

const COLUMN_MAJOR: c_int = 102;
const NO_TRANSPOSE: c_int = 111;

#[rustfmt::skip]
type CblasGemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

pub fn measure<T: Real>(shape: Shape, rounds: usize) -> Outcome {
    let (cblas_gemm, name) = load::<T>()?;
    let blas = Handle::new(&Device::cpu())?;
    let mut gemm = Gemm::<T>::new(&blas, shape, Fill::Uploads)?;
    gemm.check(&blas)?;
    gemm.check_with(&blas, &mut |gemm| multiply(cblas_gemm, gemm)).map_err(Missing::of_peer)?;
    std::thread::sleep(PEER_SPIN);

    let [ours, peer] = alternate(rounds, |is_ours| {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < SAMPLE || calls == 0 {
            if is_ours {
                gemm.call(&blas)?
            } else {
                multiply(cblas_gemm, &mut gemm)?
            }
            calls += 1;
        }
        let seconds = start.elapsed().as_secs_f64() / f64::from(calls);
        std::thread::sleep(if is_ours { OUR_SPIN } else { PEER_SPIN });
        Ok(seconds)
    })?;
    let kernels = blas.explain(|blas| gemm.call(blas))?;
    let note = Some(format!("against OpenBLAS, {}", crate::info::describe(blas.device())));
    Ok(Measurement { ours, peer, kernels, peer_kernels: vec![name.into()], note, errors: None })
}

fn load<T: Real>() -> Outcome<(CblasGemm<T>, &'static str)> {
    let path = std::env::var_os("WARPBLAS_OPENBLAS").unwrap_or_else(|| "libopenblas.so.0".into());
    let name = if size_of::<T>() == 4 { "cblas_sgemm" } else { "cblas_dgemm" };
    let unusable = |_| {
        let path = path.display();
        Missing::not_run(format_args!("needs OpenBLAS, and {path} is missing or is not it; set WARPBLAS_OPENBLAS"))
    };
    // SAFETY: the library is OpenBLAS, whose functions have these signatures. It has threads, so it stays loaded.
    unsafe {
        let library: &Library = Box::leak(Box::new(Library::new(&path).map_err(unusable)?));
        let set_threads = library.get::<unsafe extern "C" fn(c_int)>("openblas_set_num_threads").map_err(unusable)?;
        let threads = library.get::<unsafe extern "C" fn() -> c_int>("openblas_get_num_threads").map_err(unusable)?;
        let wanted = c_int::try_from(internal::cpu_threads())?;
        set_threads(wanted);
        if threads() != wanted {
            return Err(Missing::not_run(format_args!("needs {wanted} threads, and this OpenBLAS has {}", threads())));
        }
        Ok((*library.get(name).map_err(unusable)?, name))
    }
}

fn multiply<T: Real>(cblas_gemm: CblasGemm<T>, gemm: &mut Gemm<T>) -> Result<()> {
    let Shape { m, n, k, transposed } = gemm.shape;
    let [m, n, k] = [c_int::try_from(m)?, c_int::try_from(n)?, c_int::try_from(k)?];
    let [op_a, op_b] = transposed.map(|transposed| NO_TRANSPOSE + c_int::from(transposed));
    let (lda, ldb) = (if transposed[0] { k } else { m }, if transposed[1] { n } else { k });
    let (a, b, mut c) = (gemm.a.host()?, gemm.b.host()?, gemm.c.host_mut()?);
    let [one, zero] = [1.0, 0.0].map(scalar::<T>);
    // SAFETY: the operands have this shape, and are borrowed until the call returns.
    unsafe {
        cblas_gemm(COLUMN_MAJOR, op_a, op_b, m, n, k, one, a.as_ptr(), lda, b.as_ptr(), ldb, zero, c.as_mut_ptr(), m)
    };
    Ok(())
}
