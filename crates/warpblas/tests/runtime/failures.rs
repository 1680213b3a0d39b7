//! Each allocation, copy and launch fails in turn.

use warpblas::internal::driver::emulated::Operation;
use warpblas::{
    BatchMut, BatchRef, DeviceScalar, ErrorKind, Handle, Layout, Matrix, MatrixMut, MatrixRef, MemoryKind, Result,
    Side, Vector, c_support,
};

use crate::rig::{Rig, as_if_large, cpu, integers};

const N: usize = 6;

/// Uploads, workspace, reductions, a list, a second stream, host memory and a graph. It returns all that it computed.
fn workload(blas: &Handle) -> Result<Vec<f32>> {
    let data = integers(2 * N * N, 1);
    let spread = MatrixRef::from_slice(&data, Layout::strided(N, N, 2, 2 * N as isize))?;
    let (a, mut b) = (Matrix::from_row_major(blas, N, N, &data[..N * N])?, Matrix::zeros(blas, N, N)?);
    blas.upload(spread, b.view_mut().t())?;
    as_if_large(blas).trmm(Side::Left, 1.0, a.lower(), &mut b)?;

    let mut products = [Matrix::zeros(blas, N, N)?, Matrix::zeros_in(blas, N, N, MemoryKind::Pinned)?];
    let (left, right) = (BatchRef::from_list([a.view(), b.t()])?, BatchRef::repeat(&b, 2));
    Handle::new(blas.device())?.gemm_batched(1.0, left, right, 0.0, BatchMut::from_list(&mut products)?)?;

    let (long, mut total) = (Vector::from_slice(blas, &integers(9000, 2))?, DeviceScalar::zero(blas)?);
    let graph = blas.capture(|blas| {
        blas.sum_into(&long, &mut total)?;
        as_if_large(blas).trmm(Side::Right, &total, a.upper(), &mut b)
    })?;
    blas.replay(&graph)?;

    let mut results = vec![0.0; N * N];
    let staged = c_support::on_host_memory(blas.clone());
    staged.gemm(1.0, spread, spread, 0.0, MatrixMut::from_slice(&mut results, Layout::row_major(N, N))?)?;
    results.extend([blas.asum(&long)?, total.get(blas)?]);
    results.extend(b.to_row_major(blas)?.iter().chain(&products[0].to_col_major(blas)?).chain(&*products[1].host()?));
    Ok(results)
}

/// Fails `times` calls in a row, from each one on. Every run must end in `error`, or with none in the right results.
fn fail_each(operation: Operation, times: u64, error: Option<ErrorKind>) -> Result<()> {
    let (expected, clean) = (workload(&cpu())?, Rig::new(0));
    assert_eq!(workload(&clean.blas)?, expected);
    let calls = clean.driver.calls(operation);
    assert!(calls >= 8, "the workload makes only {calls} such calls");
    for nth in 0..calls {
        let rig = Rig::new(0);
        rig.driver.fail(operation, nth, times);
        let outcome = workload(&rig.blas).map_err(|error| error.kind());
        assert_eq!(outcome, error.map_or(Ok(expected.clone()), Err), "call {nth}");
        assert!(rig.driver.calls(operation) > nth, "call {nth} was never made");
        rig.driver.fail(operation, 0, 0);
        assert_eq!(workload(&rig.blas)?, expected, "after call {nth} failed");
        rig.finish();
    }
    Ok(())
}

#[test]
fn an_allocation_that_fails_once_is_tried_again() -> Result<()> {
    fail_each(Operation::Allocation, 1, None)
}

#[test]
fn allocations_that_keep_failing_are_an_error() -> Result<()> {
    fail_each(Operation::Allocation, u64::MAX, Some(ErrorKind::OutOfMemory))
}

#[test]
fn a_failed_copy_is_an_error() -> Result<()> {
    fail_each(Operation::Copy, 1, Some(ErrorKind::Device))
}

#[test]
fn a_failed_launch_is_an_error() -> Result<()> {
    fail_each(Operation::Launch, 1, Some(ErrorKind::Device))
}
