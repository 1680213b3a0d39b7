//! Batches of LU and QR. The matrices are in lists, and the pivots and the statuses in arrays on the device.

use std::ffi::c_int;

use warpblas::c_support::{Loan, zero_pivots};
use warpblas::{Error, ErrorKind, Field, Handle, Layout, MathMode, VectorMut};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::{Failure, Int, Outcome, Trans, Transpose};

use super::batched::{Operand, Places};
use crate::Word;
use crate::call::{Call, Stride, store};
use crate::status::{require, unsupported};

/// The largest order that cuBLAS's matinv takes.
const MATINV_ORDER: usize = 32;

pub fn listed(call: &Call, table: Word, shape: [usize; 2], ld: Int) -> Outcome<Operand> {
    Ok(Operand::matrices(call, Places::Listed(table), Some(Transpose::No), shape, ld)?.unlisted(false))
}

pub fn columns(places: Places, len: usize) -> Operand {
    Operand { places, layout: Layout::col_major(len, 1), trans: Transpose::No }
}

fn pivots_at(address: Word, order: usize, count: usize) -> Outcome<Operand> {
    if address == 0 && order > 0 && count > 0 {
        return Err(unsupported("LU without pivoting"));
    }
    Ok(columns(Places::Strided(address, Stride(order as i64)), order))
}

pub unsafe fn statuses(call: &Call, address: Word, count: usize) -> Outcome<VectorMut<'static, i32>> {
    require(address != 0 || count == 0)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { VectorMut::from_raw_parts(call.site.device(), address as *mut i32, count, 1) }?)
}

pub fn transpose(trans: Trans) -> Outcome<warpblas::Transpose> {
    Ok(match flag(trans, 1)? {
        Transpose::No => warpblas::Transpose::No,
        Transpose::Yes => warpblas::Transpose::Yes,
        Transpose::Conjugate => warpblas::Transpose::Adjoint,
    })
}

/// Runs the many launches of a factorisation. cuBLAS's own never use TF32.
pub fn launch(call: &Call, blas: &Handle, body: impl FnOnce(&Handle) -> Outcome) -> Outcome {
    let math = if call.blas.math_mode() == MathMode::Pedantic { MathMode::Pedantic } else { MathMode::Default };
    body(&blas.with_math_mode(math)).map_err(|failure| match failure {
        // Earlier launches may have changed the matrices, so the call must not be forwarded.
        Failure::Error(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TooLarge) => {
            Error::new(ErrorKind::Device, error).into()
        }
        other => other,
    })
}

/// The same for a `body` that needs workspace, and says how much.
pub fn launch_on_loan(call: &Call, body: impl Fn(&Handle, Loan) -> Outcome<usize>) -> Outcome {
    // SAFETY: the address has the bytes that were asked for, for the work that is queued with it.
    let run = |blas: &Handle, address| launch(call, blas, |blas| body(blas, unsafe { Loan::at(address) }).map(drop));
    match body(call.blas, Loan::default())? {
        0 => run(call.blas, 0),
        bytes => call.with_vector(bytes.min(isize::MAX as usize / 2), run),
    }
}

pub unsafe fn getrf<T: Field>(call: &Call, n: Int, a: Word, lda: Int, pivots: Word, info: Word, count: Int) -> Outcome {
    let (n, count) = (size(n, 1)?, size(count, 6)?);
    let (a, pivots) = (listed(call, a, [n, n], lda)?, pivots_at(pivots, n, count)?);
    // SAFETY: the caller's promise.
    let (a, pivots, status) =
        unsafe { (a.output::<T>(call, count)?, pivots.output(call, count)?, statuses(call, info, count)?) };
    launch(call, call.blas, |blas| Ok(blas.lu_batched(a, pivots, status)?))
}

pub unsafe fn getrs<T: Field>(
    call: &Call,
    trans: Trans,
    n: Int,
    nrhs: Int,
    a: Word,
    lda: Int,
    pivots: Word,
    b: Word,
    ldb: Int,
    info: *mut c_int,
    count: Int,
) -> Outcome {
    let (transpose, n, nrhs, count) = (transpose(trans)?, size(n, 2)?, size(nrhs, 3)?, size(count, 10)?);
    let (a, b) = (listed(call, a, [n, n], lda)?, listed(call, b, [n, nrhs], ldb)?);
    let pivots = pivots_at(pivots, n, count)?;
    // SAFETY: the caller's promise.
    let (a, pivots, b) = unsafe { (a.stored::<T>(call, count)?, pivots.stored(call, count)?, b.output(call, count)?) };
    // SAFETY: the caller's promise.
    unsafe { store(info, 0) }?;
    launch(call, call.blas, |blas| Ok(blas.lu_solve_batched(transpose, a, pivots, b)?))
}

pub unsafe fn getri<T: Field>(
    call: &Call,
    n: Int,
    a: Word,
    lda: Int,
    pivots: Word,
    c: Word,
    ldc: Int,
    info: Word,
    count: Int,
) -> Outcome {
    let (n, count) = (size(n, 1)?, size(count, 8)?);
    let (a, c, pivots) = (listed(call, a, [n, n], lda)?, listed(call, c, [n, n], ldc)?, pivots_at(pivots, n, count)?);
    // SAFETY: the caller's promise.
    launch(call, call.blas, |blas| unsafe {
        let status = statuses(call, info, count)?;
        blas.lu_inverse_batched(a.stored::<T>(call, count)?, pivots.stored(call, count)?, c.output(call, count)?)?;
        Ok(zero_pivots(blas, a.stored::<T>(call, count)?, status)?)
    })
}

pub unsafe fn matinv<T: Field>(
    call: &Call,
    n: Int,
    a: Word,
    lda: Int,
    c: Word,
    ldc: Int,
    info: Word,
    count: Int,
) -> Outcome {
    let (n, count) = (size(n, 1)?, size(count, 7)?);
    require(n <= MATINV_ORDER)?;
    let (a, c) = (listed(call, a, [n, n], lda)?, listed(call, c, [n, n], ldc)?);
    // SAFETY: the caller's promise.
    launch_on_loan(call, |blas, loan| unsafe {
        Ok(loan.invert(blas, a.stored::<T>(call, count)?, c.output(call, count)?, statuses(call, info, count)?)?)
    })
}

pub unsafe fn geqrf<T: Field>(
    call: &Call,
    m: Int,
    n: Int,
    a: Word,
    lda: Int,
    tau: Word,
    info: *mut c_int,
    count: Int,
) -> Outcome {
    let (m, n, count) = (size(m, 1)?, size(n, 2)?, size(count, 7)?);
    let (a, tau) = (listed(call, a, [m, n], lda)?, columns(Places::Listed(tau), m.min(n)));
    // SAFETY: the caller's promise.
    launch_on_loan(call, |blas, loan| unsafe {
        let (a, tau) = (a.output::<T>(call, count)?, tau.output(call, count)?);
        store(info, 0)?;
        Ok(loan.qr(blas, a, tau)?)
    })
}

/// `infos` may be null.
pub unsafe fn gels<T: Field>(
    call: &Call,
    trans: Trans,
    m: Int,
    n: Int,
    nrhs: Int,
    a: Word,
    lda: Int,
    c: Word,
    ldc: Int,
    info: *mut c_int,
    infos: Word,
    count: Int,
) -> Outcome {
    let (m, n, nrhs, count) = (size(m, 2)?, size(n, 3)?, size(nrhs, 4)?, size(count, 11)?);
    let (a, c) = (listed(call, a, [m, n], lda)?, listed(call, c, [m, nrhs], ldc)?);
    if flag(trans, 1)? != Transpose::No || m < n {
        return Err(unsupported("a wide or transposed system"));
    }
    // SAFETY: the caller's promise.
    unsafe {
        let status = (infos != 0).then(|| statuses(call, infos, count)).transpose()?;
        launch_on_loan(call, |blas, loan| {
            let both = [a.output::<T>(call, count)?, c.output(call, count)?];
            store(info, 0)?;
            Ok(loan.least_squares(blas, both)?)
        })?;
        let Some(status) = status else { return Ok(()) };
        launch(call, call.blas, |blas| Ok(zero_pivots(blas, a.stored::<T>(call, count)?, status)?))
    }
}
