//! Level 3.

use warpblas::structure::Triangular;
use warpblas::{Field, MatrixMut, MatrixRef, Scalar, Side};

use crate::arguments::{Diag, Int, Outcome, Sided, Trans, Transpose, Uplo, flag, is_complex, size};
use crate::views::Context;

pub unsafe fn gemm<'a, T: Field>(
    cx: &Context<'a>,
    transa: Trans,
    transb: Trans,
    m: Int,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (transa, transb, m, n, k) = (flag(transa, 1)?, flag(transb, 2)?, size(m, 3)?, size(n, 4)?, size(k, 5)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = transa.of(cx.matrix(a, transa.shape([m, k]), (lda, 8))?);
        let b = transb.of(cx.matrix(b, transb.shape([k, n]), (ldb, 10))?);
        Ok(cx.blas.gemm(alpha, a, b, beta, cx.matrix_mut(c, [m, n], (ldc, 13))?)?)
    }
}

pub unsafe fn gemmtr<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    transa: Trans,
    transb: Trans,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, transa, transb, n, k) =
        (flag(uplo, 1)?, flag(transa, 2)?, flag(transb, 3)?, size(n, 4)?, size(k, 5)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = transa.of(cx.matrix(a, transa.shape([n, k]), (lda, 8))?);
        let b = transb.of(cx.matrix(b, transb.shape([k, n]), (ldb, 10))?);
        Ok(cx.blas.gemmtr(alpha, a, b, beta, cx.matrix_mut(c, [n, n], (ldc, 13))?.triangle(triangle))?)
    }
}

/// symm and hemm.
pub unsafe fn symm<'a, T: Field, const CONJUGATED: bool>(
    cx: &Context<'a>,
    side: Sided,
    uplo: Uplo,
    m: Int,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (side, triangle, m, n) = (flag(side, 1)?, flag(uplo, 2)?, size(m, 3)?, size(n, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = cx.matrix(a, square_beside(side, [m, n]), (lda, 7))?.triangle(triangle);
        let (b, c) = (cx.matrix(b, [m, n], (ldb, 9))?, cx.matrix_mut(c, [m, n], (ldc, 12))?);
        if CONJUGATED {
            Ok(cx.blas.hemm(side, alpha, a.hermitian(), b, beta, c)?)
        } else {
            Ok(cx.blas.symm(side, alpha, a.symmetric(), b, beta, c)?)
        }
    }
}

pub unsafe fn syrk<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, trans, n, k) = (flag(uplo, 1)?, update_flag::<T>(trans, Transpose::Yes)?, size(n, 3)?, size(k, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.matrix(a, trans.shape([n, k]), (lda, 7))?);
        Ok(cx.blas.syrk(alpha, a, beta, cx.matrix_mut(c, [n, n], (ldc, 10))?.triangle(triangle))?)
    }
}

pub unsafe fn syr2k<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, trans, n, k) = (flag(uplo, 1)?, update_flag::<T>(trans, Transpose::Yes)?, size(n, 3)?, size(k, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.matrix(a, trans.shape([n, k]), (lda, 7))?);
        let b = trans.of(cx.matrix(b, trans.shape([n, k]), (ldb, 9))?);
        Ok(cx.blas.syr2k(alpha, a, b, beta, cx.matrix_mut(c, [n, n], (ldc, 12))?.triangle(triangle))?)
    }
}

pub unsafe fn herk<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T::Real>>,
    a: *const T,
    lda: Int,
    beta: impl Into<Scalar<'a, T::Real>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, trans, n, k) =
        (flag(uplo, 1)?, update_flag::<T>(trans, Transpose::Conjugate)?, size(n, 3)?, size(k, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.matrix(a, trans.shape([n, k]), (lda, 7))?);
        Ok(cx.blas.herk(alpha, a, beta, cx.matrix_mut(c, [n, n], (ldc, 10))?.triangle(triangle))?)
    }
}

pub unsafe fn her2k<'a, T: Field>(
    cx: &Context<'a>,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: impl Into<Scalar<'a, T::Real>>,
    c: *mut T,
    ldc: Int,
) -> Outcome {
    let (triangle, trans, n, k) =
        (flag(uplo, 1)?, update_flag::<T>(trans, Transpose::Conjugate)?, size(n, 3)?, size(k, 4)?);
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(cx.matrix(a, trans.shape([n, k]), (lda, 7))?);
        let b = trans.of(cx.matrix(b, trans.shape([n, k]), (ldb, 9))?);
        Ok(cx.blas.her2k(alpha, a, b, beta, cx.matrix_mut(c, [n, n], (ldc, 12))?.triangle(triangle))?)
    }
}

/// trmm and trsm.
pub unsafe fn trxm<'a, T: Field, const SOLVE: bool>(
    cx: &Context<'a>,
    side: Sided,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    m: Int,
    n: Int,
    alpha: impl Into<Scalar<'a, T>>,
    a: *const T,
    lda: Int,
    b: *mut T,
    ldb: Int,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (side, a, b) = unsafe { trxm_operands(cx, (side, uplo, trans, diag), [m, n], (a, lda), (b, ldb)) }?;
    Ok(if SOLVE { cx.blas.trsm(side, alpha, a, b) } else { cx.blas.trmm(side, alpha, a, b) }?)
}

/// The side and the matrices of trmm and trsm.
pub unsafe fn trxm_operands<'a, T: Field>(
    cx: &Context<'a>,
    (side, uplo, trans, diag): (Sided, Uplo, Trans, Diag),
    [m, n]: [Int; 2],
    (a, lda): (*const T, Int),
    (b, ldb): (*mut T, Int),
) -> Outcome<(Side, MatrixRef<'a, T, Triangular>, MatrixMut<'a, T>)> {
    let (side, triangle, trans, diag) = (flag(side, 1)?, flag(uplo, 2)?, flag(trans, 3)?, flag(diag, 4)?);
    let shape = [size(m, 5)?, size(n, 6)?];
    // SAFETY: the caller's promise.
    unsafe {
        let a = trans.of(diag.of(cx.matrix(a, square_beside(side, shape), (lda, 9))?.triangle(triangle)));
        Ok((side, a, cx.matrix_mut(b, shape, (ldb, 11))?))
    }
}

/// The shape of a square matrix that multiplies one of this shape from `side`.
#[inline]
pub fn square_beside(side: Side, [rows, cols]: [usize; 2]) -> [usize; 2] {
    [if side == Side::Left { rows } else { cols }; 2]
}

/// A complex rank update takes only the kind of transpose that keeps its symmetry.
fn update_flag<T: Field>(trans: Trans, allowed: Transpose) -> Outcome<Transpose> {
    flag(trans.filter(|&trans| !is_complex::<T>() || trans == Transpose::No || trans == allowed), 2)
}
