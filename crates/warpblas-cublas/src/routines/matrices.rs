//! cuBLAS's additions to level 3, and its gemv and trmm.

use warpblas::{Field, Scalar, Side, c_support};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::level1::Run;
use warpblas_classic::{Context, Diag, Int, Outcome, Sided, Trans, Transpose, Uplo, level3};

use crate::call::Call;
use crate::status::require;

/// Unlike the reference's, it takes a size below zero to be zero, and an `x` that stands still.
pub unsafe fn gemv<'a, T: Field>(
    cx: &Context<'a>,
    trans: Trans,
    m: Int,
    n: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: Scalar<'a, T>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let a = flag(trans, 1)?.of(cx.matrix(a, [m, n].map(|size| size.max(0) as usize), (lda, 6))?);
        let (x, y) = (Run::whole(cx, a.cols() as Int).input(x, incx)?, cx.vector_mut(y, a.rows(), (incy, 11))?);
        if x.is_empty() { Ok(()) } else { Ok(cx.blas.gemv(alpha, a, x, beta, y)?) }
    }
}

/// trmm into a `c` that may be `b`.
pub unsafe fn trmm<'a, T: Field>(
    cx: &Call<'a>,
    side: Sided,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    m: Int,
    n: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (side, a, mut out) = level3::trxm_operands(cx, (side, uplo, trans, diag), [m, n], (a, lda), (c, ldc))?;
        let input = cx.matrix(b, [out.rows(), out.cols()], (ldb, 11))?;
        if b != c && cx.scalars_on_device {
            // Only a kernel can tell whether alpha is zero, and so whether b may be read.
            return Ok(c_support::trmm_into(cx.blas, side, alpha, a, input, out)?);
        }
        if b != c && !c_support::is_host_zero(&alpha) {
            cx.blas.copy(input, &mut out)?;
        }
        Ok(cx.blas.trmm(side, alpha, a, out)?)
    }
}

/// One triangle of `alpha a bᵀ + beta c`.
pub unsafe fn syrkx<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: Scalar<'a, T>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let [transa, transb] = factor_flags(flag(trans, 2)?, Transpose::Yes);
    // SAFETY: the caller's promise.
    unsafe { level3::gemmtr(cx, uplo, transa, transb, n, k, alpha, a, lda, b, ldb, beta, c, ldc) }
}

/// One triangle of `alpha a bᴴ + beta c`, with a real diagonal.
pub unsafe fn herkx<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let [transa, transb] = factor_flags(flag(trans, 2)?, Transpose::Conjugate);
    // SAFETY: the caller's promise. The imaginary parts of the diagonal are a vector of the real type.
    unsafe {
        level3::gemmtr(cx, uplo, transa, transb, n, k, alpha, a, lda, b, ldb, beta, c, ldc)?;
        let (first, step, zero) =
            (c.cast::<T::Real>().wrapping_add(1), ldc.wrapping_add(1).wrapping_mul(2), T::Real::default());
        let diagonal = Run::whole(cx, n);
        let cleared = cx.blas.axpby(zero, diagonal.input(first, step)?, zero, diagonal.output(first, step)?);
        // c is written by now, so nobody may try the call again.
        Ok(cleared.map_err(|error| warpblas::Error::new(warpblas::ErrorKind::Device, error))?)
    }
}

/// Of a rank update's two factors, the one that `trans` leaves alone is `mirrored`.
fn factor_flags(trans: Transpose, mirrored: Transpose) -> [Trans; 2] {
    if trans == Transpose::No { [trans, mirrored] } else { [mirrored, Transpose::No] }.map(Some)
}

/// An input may be the output, if it lies in the same way.
pub unsafe fn geam<'a, T: Field>(
    cx: &Context<'a>,
    transa: Trans,
    transb: Trans,
    m: Int,
    n: Int,
    alpha: Scalar<'a, T>,
    a: *const T,
    lda: Int,
    beta: Scalar<'a, T>,
    b: *const T,
    ldb: Int,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let shape = [size(m, 3)?, size(n, 4)?];
    let input = |trans: Trans, a: *const T, ld| -> Outcome<_> {
        let trans = flag(trans, 1)?;
        require(a != c || shape.contains(&0) || (trans == Transpose::No && ld == ldc))?;
        // SAFETY: the caller's promise.
        Ok(trans.of(unsafe { cx.matrix(a, trans.shape(shape), (ld, 7)) }?))
    };
    // SAFETY: the caller's promise.
    let out = unsafe { cx.matrix_mut(c, shape, (ldc, 12)) }?;
    Ok(cx.blas.geam(alpha, input(transa, a, lda)?, beta, input(transb, b, ldb)?, out)?)
}

pub unsafe fn dgmm<T: Field>(
    cx: &Context,
    side: Sided,
    m: Int,
    n: Int,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (side, shape) = (flag(side, 1)?, [size(m, 2)?, size(n, 3)?]);
    // SAFETY: the caller's promise.
    unsafe {
        let x = Run::whole(cx, if side == Side::Left { m } else { n }).input(x, incx)?;
        Ok(cx.blas.dgmm(side, cx.matrix(a, shape, (lda, 5))?, x, cx.matrix_mut(c, shape, (ldc, 9))?)?)
    }
}

pub unsafe fn tpttr<T: Field>(cx: &Context, uplo: Uplo, n: Int, packed: *const T, a: *mut T, lda: Int) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        Ok(cx.blas.copy(cx.packed(packed, triangle, n)?, cx.matrix_mut(a, [n, n], (lda, 5))?.triangle(triangle))?)
    }
}

pub unsafe fn trttp<T: Field>(cx: &Context, uplo: Uplo, n: Int, a: *const T, lda: Int, packed: *mut T) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        Ok(cx.blas.copy(cx.matrix(a, [n, n], (lda, 4))?.triangle(triangle), cx.packed_mut(packed, triangle, n)?)?)
    }
}
