//! A library that keeps its data in cudarc's slices and uses warpblas for the arithmetic.
//!
//! On a machine with a GPU: `cargo test --workspace --all-features --test cudarc_client -- --ignored`.
#![cfg(feature = "cudarc")]

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use warpblas::{Engine, Handle, Layout, Result, Stream};

/// A handle that queues its work on `stream`.
pub fn handle_on(stream: &Arc<CudaStream>) -> Result<Handle> {
    Handle::on_stream(Stream::from_cudarc(stream)?, Engine::Auto)
}

/// `c += a b`, for matrices of order `n` that are stored row after row.
pub fn multiply_add(
    blas: &Handle,
    n: usize,
    a: &CudaSlice<f32>,
    b: &CudaSlice<f32>,
    c: &mut CudaSlice<f32>,
) -> Result<()> {
    let square = Layout::row_major(n, n);
    blas.with_cudarc(|scope| {
        let (a, b) = (scope.matrix(a.as_view(), square)?, scope.matrix(b.as_view(), square)?);
        blas.gemm(1.0, a, b, 1.0, scope.matrix_mut(c.as_view_mut(), square)?)
    })
}
