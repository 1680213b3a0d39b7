//! The routines that have a type in their name. One matrix is a batch of one, and the caller's buffer is never used.

use warpblas::{Error, ErrorKind, Field, Layout};
use warpblas_classic::arguments::{flag, is_complex, size};
use warpblas_classic::{Int, Outcome, Sided, Trans, Transpose, Uplo, level3};

use crate::Word;
use crate::call::{Call, Width};
use crate::routines::batched::{Operand, Places};
use crate::routines::factor::{columns, launch, launch_on_loan, listed, statuses, transpose};
use crate::status::{require, unsupported};

/// An array that may be null only if it is empty.
fn at(address: Word, layout: Layout) -> Outcome<Operand> {
    require(address != 0 || layout.rows() == 0 || layout.cols() == 0)?;
    Ok(Operand { places: Places::one(address), layout, trans: Transpose::No })
}

fn matrix(call: &Call, address: Word, shape: [usize; 2], ld: Int) -> Outcome<Operand> {
    at(address, call.layout(shape, (ld, 0))?)
}

fn taus(address: Word, len: usize) -> Outcome<Operand> {
    require(address != 0 || len == 0).map(|()| columns(Places::one(address), len))
}

/// Ours have 32 bits. Of pivots that have 64, they are the low halves.
fn pivots_at(call: &Call, address: Word, len: usize) -> Outcome<Operand> {
    if address == 0 && len > 0 {
        return Err(unsupported("LU without pivoting"));
    }
    at(address, if call.width == Width::Wide { Layout::strided(len, 1, 2, 0) } else { Layout::col_major(len, 1) })
}

/// Clears some bytes on the device, in the stream's order.
unsafe fn clear(call: &Call, address: Word, bytes: usize) -> Outcome {
    // SAFETY: the caller's promise, and the stream is live during the call.
    unsafe {
        match &call.site.gpu {
            _ if bytes == 0 => {}
            None => (address as *mut u8).write_bytes(0, bytes),
            Some(gpu) => gpu
                .driver
                .zero(gpu.stream(call.stream), address, bytes)
                .map_err(|error| Error::new(ErrorKind::Device, error))?,
        }
    }
    Ok(())
}

/// Runs a routine whose `info` could only name an illegal argument. Such a call is forwarded, so here it is zero.
unsafe fn with_zero_info(call: &Call, info: Word, body: impl FnOnce() -> Outcome) -> Outcome {
    require(info != 0)?;
    body()?;
    // SAFETY: the caller's promise.
    unsafe { clear(call, info, size_of::<i32>()) }
}

pub unsafe fn getrf<T: Field>(
    call: &Call,
    m: Int,
    n: Int,
    a: Word,
    lda: Int,
    _buffer: Word,
    ipiv: Word,
    info: Word,
) -> Outcome {
    let (m, n) = (size(m, 1)?, size(n, 2)?);
    let (a, pivots) = (matrix(call, a, [m, n], lda)?, pivots_at(call, ipiv, m.min(n))?);
    // SAFETY: the caller's promise.
    unsafe {
        let (a, pivots, status) = (a.output::<T>(call, 1)?, pivots.output(call, 1)?, statuses(call, info, 1)?);
        if call.width == Width::Wide {
            clear(call, ipiv, m.min(n) * size_of::<i64>())?;
        }
        launch(call, call.blas, |blas| Ok(blas.lu_batched(a, pivots, status)?))
    }
}

pub unsafe fn getrs<T: Field>(
    call: &Call,
    trans: Trans,
    n: Int,
    nrhs: Int,
    a: Word,
    lda: Int,
    ipiv: Word,
    b: Word,
    ldb: Int,
    info: Word,
) -> Outcome {
    let (trans, n, nrhs) = (transpose(trans)?, size(n, 2)?, size(nrhs, 3)?);
    let (a, b, pivots) = (matrix(call, a, [n, n], lda)?, matrix(call, b, [n, nrhs], ldb)?, pivots_at(call, ipiv, n)?);
    // SAFETY: the caller's promise.
    unsafe {
        let (a, pivots, b) = (a.stored::<T>(call, 1)?, pivots.stored(call, 1)?, b.output(call, 1)?);
        with_zero_info(call, info, || launch(call, call.blas, |blas| Ok(blas.lu_solve_batched(trans, a, pivots, b)?)))
    }
}

unsafe fn cholesky<T: Field>(call: &Call, uplo: Uplo, a: Operand, info: Word, count: usize) -> Outcome {
    // SAFETY: the caller's promise.
    let (triangle, a, status) = unsafe { (flag(uplo, 1)?, a.output::<T>(call, count)?, statuses(call, info, count)?) };
    launch(call, call.blas, |blas| Ok(blas.cholesky_batched(a.triangle(triangle), status)?))
}

unsafe fn cholesky_solve<T: Field>(call: &Call, uplo: Uplo, [a, b]: [Operand; 2], info: Word, count: usize) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (a, b) = (a.stored::<T>(call, count)?.triangle(flag(uplo, 1)?), b.output(call, count)?);
        with_zero_info(call, info, || launch(call, call.blas, |blas| Ok(blas.cholesky_solve_batched(a, b)?)))
    }
}

pub unsafe fn potrf<T: Field>(
    call: &Call,
    uplo: Uplo,
    n: Int,
    a: Word,
    lda: Int,
    _buffer: Word,
    _len: Int,
    info: Word,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { cholesky::<T>(call, uplo, matrix(call, a, [size(n, 2)?; 2], lda)?, info, 1) }
}

pub unsafe fn potrf_batched<T: Field>(
    call: &Call,
    uplo: Uplo,
    n: Int,
    a: Word,
    lda: Int,
    infos: Word,
    count: Int,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { cholesky::<T>(call, uplo, listed(call, a, [size(n, 2)?; 2], lda)?, infos, size(count, 6)?) }
}

pub unsafe fn potrs<T: Field>(
    call: &Call,
    uplo: Uplo,
    n: Int,
    nrhs: Int,
    a: Word,
    lda: Int,
    b: Word,
    ldb: Int,
    info: Word,
) -> Outcome {
    let (n, nrhs) = (size(n, 2)?, size(nrhs, 3)?);
    let both = [matrix(call, a, [n, n], lda)?, matrix(call, b, [n, nrhs], ldb)?];
    // SAFETY: the caller's promise.
    unsafe { cholesky_solve::<T>(call, uplo, both, info, 1) }
}

/// The whole batch has one `info`.
pub unsafe fn potrs_batched<T: Field>(
    call: &Call,
    uplo: Uplo,
    n: Int,
    nrhs: Int,
    a: Word,
    lda: Int,
    b: Word,
    ldb: Int,
    info: Word,
    count: Int,
) -> Outcome {
    // cuSOLVER takes no other number.
    require(nrhs == 1)?;
    let n = size(n, 2)?;
    let both = [listed(call, a, [n, n], lda)?, listed(call, b, [n, 1], ldb)?];
    // SAFETY: the caller's promise.
    unsafe { cholesky_solve::<T>(call, uplo, both, info, size(count, 9)?) }
}

pub unsafe fn geqrf<T: Field>(
    call: &Call,
    m: Int,
    n: Int,
    a: Word,
    lda: Int,
    tau: Word,
    _buffer: Word,
    _len: Int,
    info: Word,
) -> Outcome {
    let (m, n) = (size(m, 1)?, size(n, 2)?);
    let (a, tau) = (matrix(call, a, [m, n], lda)?, taus(tau, m.min(n))?);
    // SAFETY: the caller's promise.
    unsafe {
        with_zero_info(call, info, || {
            launch_on_loan(call, |blas, loan| Ok(loan.qr(blas, a.output::<T>(call, 1)?, tau.output(call, 1)?)?))
        })
    }
}

pub unsafe fn orgqr<T: Field>(
    call: &Call,
    m: Int,
    n: Int,
    k: Int,
    a: Word,
    lda: Int,
    tau: Word,
    _buffer: Word,
    _len: Int,
    info: Word,
) -> Outcome {
    let (m, n, k) = (size(m, 1)?, size(n, 2)?, size(k, 3)?);
    require(m >= n && n >= k)?;
    let (a, tau) = (matrix(call, a, [m, n], lda)?, taus(tau, k)?);
    // SAFETY: the caller's promise.
    unsafe {
        with_zero_info(call, info, || {
            launch_on_loan(call, |blas, loan| Ok(loan.form_q(blas, a.output::<T>(call, 1)?, tau.stored(call, 1)?)?))
        })
    }
}

pub unsafe fn ormqr<T: Field>(
    call: &Call,
    side: Sided,
    trans: Trans,
    m: Int,
    n: Int,
    k: Int,
    a: Word,
    lda: Int,
    tau: Word,
    c: Word,
    ldc: Int,
    _buffer: Word,
    _len: Int,
    info: Word,
) -> Outcome {
    let (side, shape, k) = (flag(side, 1)?, [size(m, 3)?, size(n, 4)?], size(k, 5)?);
    let [order, _] = level3::square_beside(side, shape);
    // As in LAPACK, each type has one transpose.
    let other_types = if is_complex::<T>() { Transpose::Yes } else { Transpose::Conjugate };
    require(k <= order && trans != Some(other_types))?;
    let (trans, a, tau) = (transpose(trans)?, matrix(call, a, [order, k], lda)?, taus(tau, k)?);
    let c = matrix(call, c, shape, ldc)?;
    // SAFETY: the caller's promise.
    unsafe {
        with_zero_info(call, info, || {
            launch_on_loan(call, |blas, loan| {
                let factors = [a.stored::<T>(call, 1)?, tau.stored(call, 1)?];
                Ok(loan.apply_q(blas, side, trans, factors, c.output(call, 1)?)?)
            })
        })
    }
}
