//! Level 2. A Hermitian routine on a real type is the symmetric one.

use warpblas::structure::{Structure, Triangular};
use warpblas::{Field, MatrixRef, Scalar, VectorMut, VectorRef};

use crate::arguments::{Diag, Int, Outcome, Trans, Uplo, flag, size};
use crate::views::Context;

pub unsafe fn gemv<'a, T: Field>(
    cx: &Context<'a>,
    trans: Trans,
    m: Int,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: impl Into<Scalar<'a, T>>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let (trans, shape) = (flag(trans, 1)?, [size(m, 2)?, size(n, 3)?]);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.matrix(a, shape, (lda, 6))?);
        times_vector(
            cx,
            alpha.into(),
            a,
            cx.vector(x, a.cols(), (incx, 8))?,
            beta.into(),
            cx.vector_mut(y, a.rows(), (incy, 11))?,
        )
    }
}

pub unsafe fn gbmv<'a, T: Field>(
    cx: &Context<'a>,
    trans: Trans,
    m: Int,
    n: Int,
    kl: Int,
    ku: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: impl Into<Scalar<'a, T>>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let (trans, shape, widths) = (flag(trans, 1)?, [size(m, 2)?, size(n, 3)?], [size(kl, 4)?, size(ku, 5)?]);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.band(a, shape, widths, (lda, 8))?);
        times_vector(
            cx,
            alpha.into(),
            a,
            cx.vector(x, a.cols(), (incx, 10))?,
            beta.into(),
            cx.vector_mut(y, a.rows(), (incy, 13))?,
        )
    }
}

/// Unlike gemm, it leaves `y` unscaled if `x` is empty.
fn times_vector<'a, T: Field, S: Structure>(
    cx: &Context<'a>,
    alpha: Scalar<'a, T>,
    a: MatrixRef<'a, T, S>,
    x: VectorRef<'a, T>,
    beta: Scalar<'a, T>,
    y: VectorMut<'a, T>,
) -> Outcome {
    if x.is_empty() { Ok(()) } else { Ok(cx.blas.gemv(alpha, a, x, beta, y)?) }
}

/// symv and hemv.
pub unsafe fn symv<'a, T: Field, const CONJUGATED: bool>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: impl Into<Scalar<'a, T>>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.matrix(a, [n, n], (lda, 5))?.triangle(triangle);
        let (x, y) = (cx.vector(x, n, (incx, 7))?, cx.vector_mut(y, n, (incy, 10))?);
        if CONJUGATED {
            Ok(cx.blas.hemv(alpha, a.hermitian(), x, beta, y)?)
        } else {
            Ok(cx.blas.symv(alpha, a.symmetric(), x, beta, y)?)
        }
    }
}

pub unsafe fn hbmv<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: impl Into<Scalar<'a, T>>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let (triangle, n, k) = (flag(uplo, 1)?, size(n, 2)?, size(k, 3)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.half_band(a, triangle, [n, k], (lda, 6))?.hermitian();
        Ok(cx.blas.hemv(alpha, a, cx.vector(x, n, (incx, 8))?, beta, cx.vector_mut(y, n, (incy, 11))?)?)
    }
}

pub unsafe fn hpmv<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    x: *const T,
    incx: Int,
    beta: impl Into<Scalar<'a, T>>,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.packed(a, triangle, n)?.hermitian();
        Ok(cx.blas.hemv(alpha, a, cx.vector(x, n, (incx, 6))?, beta, cx.vector_mut(y, n, (incy, 9))?)?)
    }
}

/// trmv and trsv.
pub unsafe fn trxv<T: Field, const SOLVE: bool>(
    cx: &Context,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    a: *const T,
    lda: Int,
    x: *mut T,
    incx: Int,
) -> Outcome {
    let (triangle, trans, diag, n) = (flag(uplo, 1)?, flag(trans, 2)?, flag(diag, 3)?, size(n, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.matrix(a, [n, n], (lda, 6))?.triangle(triangle);
        in_place(cx, SOLVE, trans.of(diag.of(a)), cx.vector_mut(x, n, (incx, 8))?)
    }
}

/// tbmv and tbsv.
pub unsafe fn tbxv<T: Field, const SOLVE: bool>(
    cx: &Context,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    k: Int,
    a: *const T,
    lda: Int,
    x: *mut T,
    incx: Int,
) -> Outcome {
    let (triangle, trans, diag, n) = (flag(uplo, 1)?, flag(trans, 2)?, flag(diag, 3)?, size(n, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.half_band(a, triangle, [n, size(k, 5)?], (lda, 7))?;
        in_place(cx, SOLVE, trans.of(diag.of(a)), cx.vector_mut(x, n, (incx, 9))?)
    }
}

/// tpmv and tpsv.
pub unsafe fn tpxv<T: Field, const SOLVE: bool>(
    cx: &Context,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    a: *const T,
    x: *mut T,
    incx: Int,
) -> Outcome {
    let (triangle, trans, diag, n) = (flag(uplo, 1)?, flag(trans, 2)?, flag(diag, 3)?, size(n, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.packed(a, triangle, n)?;
        in_place(cx, SOLVE, trans.of(diag.of(a)), cx.vector_mut(x, n, (incx, 7))?)
    }
}

fn in_place<'a, T: Field>(
    cx: &Context<'a>,
    solve: bool,
    a: MatrixRef<'a, T, Triangular>,
    x: VectorMut<'a, T>,
) -> Outcome {
    Ok(if solve { cx.blas.trsv(a, x) } else { cx.blas.trmv(a, x) }?)
}

/// ger, geru and gerc.
pub unsafe fn ger<'a, T: Field, const CONJUGATED: bool>(
    cx: &Context<'a>,
    m: Int,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
    lda: Int,
) -> Outcome {
    let (m, n) = (size(m, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y, a) = (cx.vector(x, m, (incx, 5))?, cx.vector(y, n, (incy, 7))?, cx.matrix_mut(a, [m, n], (lda, 9))?);
        Ok(if CONJUGATED { cx.blas.gerc(alpha, x, y, a) } else { cx.blas.ger(alpha, x, y, a) }?)
    }
}

pub unsafe fn syr<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    x: *const T,
    incx: Int,
    a: *mut T,
    lda: Int,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let x = cx.vector(x, n, (incx, 5))?;
        Ok(cx.blas.syr(alpha, x, cx.matrix_mut(a, [n, n], (lda, 7))?.triangle(triangle))?)
    }
}

pub unsafe fn her<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T::Real>>,
    x: *const T,
    incx: Int,
    a: *mut T,
    lda: Int,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let x = cx.vector(x, n, (incx, 5))?;
        Ok(cx.blas.her(alpha, x, cx.matrix_mut(a, [n, n], (lda, 7))?.triangle(triangle))?)
    }
}

pub unsafe fn hpr<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T::Real>>,
    x: *const T,
    incx: Int,
    a: *mut T,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let x = cx.vector(x, n, (incx, 5))?;
        Ok(cx.blas.her(alpha, x, cx.packed_mut(a, triangle, n)?)?)
    }
}

/// syr2 and her2.
pub unsafe fn syr2<'a, T: Field, const CONJUGATED: bool>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
    lda: Int,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y) = (cx.vector(x, n, (incx, 5))?, cx.vector(y, n, (incy, 7))?);
        let a = cx.matrix_mut(a, [n, n], (lda, 9))?.triangle(triangle);
        Ok(if CONJUGATED { cx.blas.her2(alpha, x, y, a) } else { cx.blas.syr2(alpha, x, y, a) }?)
    }
}

pub unsafe fn hpr2<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
) -> Outcome {
    let (triangle, n) = (flag(uplo, 1)?, size(n, 2)?);
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y) = (cx.vector(x, n, (incx, 5))?, cx.vector(y, n, (incy, 7))?);
        Ok(cx.blas.her2(alpha, x, y, cx.packed_mut(a, triangle, n)?)?)
    }
}
