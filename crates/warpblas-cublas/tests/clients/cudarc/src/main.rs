//! Each of cudarc's cuBLAS wrappers on matrices of small integers, whose products are exact.

use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N as N, CUBLAS_OP_T as T};
use cudarc::cublas::{Asum, AsumConfig, CudaBlas, Gemm, GemmConfig, Gemv, GemvConfig};
use cudarc::cublas::{GroupedGemm, GroupedGemmConfig, StridedBatchedConfig};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DeviceRepr, ValidAsZeroBits};
use half::{bf16, f16};

type Outcome<R = ()> = Result<R, Box<dyn std::error::Error>>;

const ORDER: usize = 128;
const LEN: usize = ORDER * ORDER;

fn data(salt: usize) -> Vec<f32> {
    (0..2 * LEN).map(|index| (((index + salt).wrapping_mul(0x9e37_79b9) >> 13) % 3) as f32 - 1.0).collect()
}

/// `2 aᵀ b` for matrix number `which` of each, column after column.
fn expected(which: usize) -> Vec<f64> {
    let (a, b) = (data(0), data(7));
    let term = |at: usize, k: usize| a[which * LEN + at % ORDER * ORDER + k] * b[which * LEN + at / ORDER * ORDER + k];
    (0..LEN).map(|at| 2.0 * f64::from((0..ORDER).map(|k| term(at, k)).sum::<f32>())).collect()
}

fn upload<E: DeviceRepr>(stream: &Arc<CudaStream>, salt: usize, of: fn(f32) -> E) -> Outcome<CudaSlice<E>> {
    Ok(stream.clone_htod(&data(salt).into_iter().map(of).collect::<Vec<_>>())?)
}

fn download<E: DeviceRepr + Into<f64>>(stream: &Arc<CudaStream>, slice: &CudaSlice<E>) -> Outcome<Vec<f64>> {
    let values = stream.clone_dtoh(slice)?;
    stream.synchronize()?;
    Ok(values.into_iter().map(Into::into).collect())
}

fn products<E>(stream: &Arc<CudaStream>, blas: &CudaBlas, of: fn(f32) -> E) -> Outcome
where
    E: DeviceRepr + ValidAsZeroBits + Copy + Into<f64>,
    CudaBlas: Gemm<E>,
{
    let (a, b, mut c) = (upload(stream, 0, of)?, upload(stream, 7, of)?, stream.alloc_zeros::<E>(2 * LEN)?);
    let (n, alpha, beta, stride) = (ORDER as i32, of(2.0), of(0.0), LEN as i64);
    let gemm = GemmConfig { transa: T, transb: N, m: n, n, k: n, alpha, lda: n, ldb: n, beta, ldc: n };
    // SAFETY: each slice holds two matrices.
    unsafe { blas.gemm(gemm, &a, &b, &mut c) }?;
    assert!(download(stream, &c)? == [expected(0), vec![0.0; LEN]].concat());
    let batch = StridedBatchedConfig { gemm, batch_size: 2, stride_a: stride, stride_b: stride, stride_c: stride };
    // SAFETY: as above.
    unsafe { blas.gemm_strided_batched(batch, &a, &b, &mut c) }?;
    assert!(download(stream, &c)? == [expected(0), expected(1)].concat());
    Ok(())
}

fn main() -> Outcome {
    let context = CudaContext::new(0)?;
    for stream in [context.default_stream(), context.new_stream()?] {
        let (blas, n) = (CudaBlas::new(Arc::clone(&stream))?, ORDER as i32);
        products(&stream, &blas, f16::from_f32)?;
        products(&stream, &blas, bf16::from_f32)?;
        products(&stream, &blas, f32::from)?;
        products(&stream, &blas, f64::from)?;

        let (a, x, mut y) =
            (upload(&stream, 0, f32::from)?, upload(&stream, 7, f32::from)?, stream.alloc_zeros(ORDER)?);
        let (gemv, mut sum) = (GemvConfig { trans: T, m: n, n, alpha: 2.0, lda: n, incx: 1, beta: 0.0, incy: 1 }, 0.0);
        // SAFETY: the slices hold what the configurations say.
        unsafe {
            blas.gemv(gemv, &a, &x, &mut y)?;
            blas.asum(AsumConfig { n: 2 * LEN as i32, incx: 1 }, &a, &mut sum)?;
        }
        assert_eq!(download(&stream, &y)?, expected(0)[..ORDER]);
        assert_eq!(sum, data(0).into_iter().map(f32::abs).sum::<f32>());

        let (a, b) = (upload(&stream, 0, bf16::from_f32)?, upload(&stream, 7, bf16::from_f32)?);
        let (mut whole, mut columns) = (stream.alloc_zeros::<bf16>(LEN)?, stream.alloc_zeros::<bf16>(3 * ORDER)?);
        let both = || vec![ORDER; 2];
        let groups = GroupedGemmConfig::<bf16> {
            transas: vec![T; 2],
            transbs: vec![N; 2],
            ms: both(),
            ns: vec![ORDER, 3],
            ks: both(),
            alphas: vec![2.0; 2],
            betas: vec![0.0; 2],
            ldas: both(),
            ldbs: both(),
            ldcs: both(),
            problem_sizes: vec![1; 2],
        };
        // SAFETY: the slices hold what the configuration says.
        unsafe { blas.grouped_gemm(groups, &[&a, &a], &[&b, &b], &mut [&mut whole, &mut columns]) }?;
        assert!(download(&stream, &whole)? == expected(0) && download(&stream, &columns)? == expected(0)[..3 * ORDER]);
    }
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    assert!(!maps.contains("/libcublas"), "NVIDIA's cuBLAS is loaded");
    Ok(())
}
