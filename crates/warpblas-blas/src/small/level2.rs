//! Level 2.

use warpblas_classic::{Diag, Int, Order, Trans, Uplo};
use warpblas_core::{Mirror, Operand};
use warpblas_cpu::direct::{LONG_PASS, NARROW_BAND, lines};

use super::{Number, action, band, half, half_band, matrix, packed, size, transposed, triangle, vector};

/// Whether one thread is enough for `a`.
#[inline(always)]
fn is_small(a: &Operand) -> bool {
    let diagonals = a.structure.below.saturating_add(a.structure.above) + 1;
    diagonals <= NARROW_BAND
        || a.rows.min(diagonals) * a.cols < LONG_PASS * if a.structure.is_general() { 1 } else { 2 }
}

/// With no pool to share it, a product stays here while it is short enough for the general way's set-up to show.
#[inline(always)]
fn is_best_direct(a: &Operand) -> bool {
    is_small(a) || (a.is_general() && a.rows.max(a.cols) <= 384 && warpblas_cpu::threads() == 1)
}

#[inline(always)]
unsafe fn times_vector<T: Number>(
    alpha: T,
    a: Operand,
    (x, incx): (*const T, Int),
    beta: T,
    (y, incy): (*mut T, Int),
) -> Option<()> {
    let (x, y) = (vector(x, a.cols, incx)?, vector(y, a.rows, incy).filter(|_| is_best_direct(&a))?);
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.matvec)(alpha.nonzero()?, &a, &x, beta, &y) }.ok()
}

#[inline(always)]
pub unsafe fn gemv<T: Number>(
    order: Order,
    trans: Trans,
    m: Int,
    n: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let a = transposed(matrix(order, a, [size(m)?, size(n)?], lda)?, trans)?;
    // SAFETY: the caller's promise.
    unsafe { times_vector(alpha, a, (x, incx), beta, (y, incy)) }
}

#[inline(always)]
pub unsafe fn gbmv<T: Number>(
    order: Order,
    trans: Trans,
    m: Int,
    n: Int,
    kl: Int,
    ku: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let a = transposed(band(order, a, [size(m)?, size(n)?], [kl, ku], lda)?, trans)?;
    // SAFETY: the caller's promise.
    unsafe { times_vector(alpha, a, (x, incx), beta, (y, incy)) }
}

#[inline(always)]
pub unsafe fn symv<T: Number, const CONJUGATED: bool>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let a =
        half(order, a, uplo, size(n)?, lda)?.mirrored(if CONJUGATED { Mirror::Hermitian } else { Mirror::Symmetric });
    // SAFETY: the caller's promise.
    unsafe { times_vector(alpha, a, (x, incx), beta, (y, incy)) }
}

#[inline(always)]
pub unsafe fn hbmv<T: Number>(
    order: Order,
    uplo: Uplo,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let a = half_band(order, a, uplo, size(n)?, k, lda)?.mirrored(Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { times_vector(alpha, a, (x, incx), beta, (y, incy)) }
}

#[inline(always)]
pub unsafe fn hpmv<T: Number>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T,
    a: *const T,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let a = packed(order, a, uplo, size(n)?)?.mirrored(Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { times_vector(alpha, a, (x, incx), beta, (y, incy)) }
}

/// These use one thread at any size.
#[inline(always)]
unsafe fn in_place<T: Number>(solves: bool, a: Operand, x: *mut T, incx: Int) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.triangular_vector)(&a, &vector(x, a.rows, incx)?, action(solves)) }.ok()
}

#[inline(always)]
pub unsafe fn trxv<T: Number, const SOLVE: bool>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    a: *const T,
    lda: Int,
    x: *mut T,
    incx: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { in_place(SOLVE, triangle(half(order, a, uplo, size(n)?, lda)?, trans, diag)?, x, incx) }
}

#[inline(always)]
pub unsafe fn tbxv<T: Number, const SOLVE: bool>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    k: Int,
    a: *const T,
    lda: Int,
    x: *mut T,
    incx: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { in_place(SOLVE, triangle(half_band(order, a, uplo, size(n)?, k, lda)?, trans, diag)?, x, incx) }
}

#[inline(always)]
pub unsafe fn tpxv<T: Number, const SOLVE: bool>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    n: Int,
    a: *const T,
    x: *mut T,
    incx: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { in_place(SOLVE, triangle(packed(order, a, uplo, size(n)?)?, trans, diag)?, x, incx) }
}

/// `a += alpha x yᵀ`, or `yᴴ` if it `conjugates`; and then the mirror image of that term if it is `symmetrized`.
#[inline(always)]
unsafe fn update<T: Number>(
    alpha: T,
    [(x, incx), (y, incy)]: [(*const T, Int); 2],
    a: Operand,
    conjugates: bool,
    symmetrized: bool,
) -> Option<()> {
    let (x, y) = (vector(x, a.rows, incx)?, vector(y, a.cols, incy).filter(|_| is_small(&a))?);
    let row = |x: Operand| if conjugates { x.t().conj() } else { x.t() };
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.update)(alpha.nonzero()?, &x, &row(y), &a, 0..lines(&a), symmetrized) }.ok()
}

#[inline(always)]
pub unsafe fn ger<T: Number, const CONJUGATED: bool>(
    order: Order,
    m: Int,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
    lda: Int,
) -> Option<()> {
    let a = matrix(order, a, [size(m)?, size(n)?], lda)?;
    // SAFETY: the caller's promise.
    unsafe { update(alpha, [(x, incx), (y, incy)], a, CONJUGATED, false) }
}

#[inline(always)]
pub unsafe fn her<T: Number>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T::Real,
    x: *const T,
    incx: Int,
    a: *mut T,
    lda: Int,
) -> Option<()> {
    let a = half(order, a, uplo, size(n)?, lda)?.mirrored(Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { update(T::real(alpha), [(x, incx); 2], a, true, false) }
}

#[inline(always)]
pub unsafe fn hpr<T: Number>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T::Real,
    x: *const T,
    incx: Int,
    a: *mut T,
) -> Option<()> {
    let a = packed(order, a, uplo, size(n)?)?.mirrored(Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { update(T::real(alpha), [(x, incx); 2], a, true, false) }
}

#[inline(always)]
pub unsafe fn syr2<T: Number, const CONJUGATED: bool>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
    lda: Int,
) -> Option<()> {
    let a =
        half(order, a, uplo, size(n)?, lda)?.mirrored(if CONJUGATED { Mirror::Hermitian } else { Mirror::Symmetric });
    // SAFETY: the caller's promise.
    unsafe { update(alpha, [(x, incx), (y, incy)], a, CONJUGATED, true) }
}

#[inline(always)]
pub unsafe fn hpr2<T: Number>(
    order: Order,
    uplo: Uplo,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    a: *mut T,
) -> Option<()> {
    let a = packed(order, a, uplo, size(n)?)?.mirrored(Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { update(alpha, [(x, incx), (y, incy)], a, true, true) }
}
