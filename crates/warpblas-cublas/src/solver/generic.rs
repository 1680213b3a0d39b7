//! The `X` routines, whose types are arguments and whose integers have 64 bits. Their options only choose an algorithm.

use warpblas::Complex;
use warpblas_classic::{Int, Outcome, Trans, Uplo};
use warpblas_core::DType;

use super::typed;
use crate::Word;
use crate::call::{Call, Type};
use crate::routines::typed::{common, mixture, with_type};

type C32 = Complex<f32>;
type C64 = Complex<f64>;

pub unsafe fn getrf(
    call: &Call,
    _options: Word,
    m: Int,
    n: Int,
    at: Type,
    a: Word,
    lda: Int,
    ipiv: Word,
    compute: Type,
    _buffer: Word,
    _bytes: Word,
    _host_buffer: Word,
    _host_bytes: Word,
    info: Word,
) -> Outcome {
    let dtype = common(&[at, compute], &[])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, fields, typed::getrf::<T>(call, m, n, a, lda, 0, ipiv, info)) }
}

pub unsafe fn getrs(
    call: &Call,
    _options: Word,
    trans: Trans,
    n: Int,
    nrhs: Int,
    at: Type,
    a: Word,
    lda: Int,
    ipiv: Word,
    bt: Type,
    b: Word,
    ldb: Int,
    info: Word,
) -> Outcome {
    let dtype = common(&[at, bt], &[])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, fields, typed::getrs::<T>(call, trans, n, nrhs, a, lda, ipiv, b, ldb, info)) }
}

pub unsafe fn potrf(
    call: &Call,
    _options: Word,
    uplo: Uplo,
    n: Int,
    at: Type,
    a: Word,
    lda: Int,
    compute: Type,
    _buffer: Word,
    _bytes: Word,
    _host_buffer: Word,
    _host_bytes: Word,
    info: Word,
) -> Outcome {
    let dtype = common(&[at, compute], &[])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, fields, typed::potrf::<T>(call, uplo, n, a, lda, 0, 0, info)) }
}

pub unsafe fn potrs(
    call: &Call,
    _options: Word,
    uplo: Uplo,
    n: Int,
    nrhs: Int,
    at: Type,
    a: Word,
    lda: Int,
    bt: Type,
    b: Word,
    ldb: Int,
    info: Word,
) -> Outcome {
    let dtype = common(&[at, bt], &[])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, fields, typed::potrs::<T>(call, uplo, n, nrhs, a, lda, b, ldb, info)) }
}

pub unsafe fn geqrf(
    call: &Call,
    _options: Word,
    m: Int,
    n: Int,
    at: Type,
    a: Word,
    lda: Int,
    taut: Type,
    tau: Word,
    compute: Type,
    _buffer: Word,
    _bytes: Word,
    _host_buffer: Word,
    _host_bytes: Word,
    info: Word,
) -> Outcome {
    let dtype = common(&[at, taut, compute], &[])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, fields, typed::geqrf::<T>(call, m, n, a, lda, tau, 0, 0, info)) }
}
