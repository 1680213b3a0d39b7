//! Level 3.

use warpblas::Side;
use warpblas_classic::level3::square_beside;
use warpblas_classic::{Diag, Int, Order, Sided, Trans, Transpose, Uplo};
use warpblas_core::{Mirror, Operand};
use warpblas_cpu::direct::{LARGEST_ORDER, is_small, is_small_product};

use super::{Number, action, half, matrix, size, transposed, triangle};

/// `op(a)`, which has this shape.
#[inline(always)]
fn factor<T: Number>(order: Order, trans: Trans, a: *const T, shape: [usize; 2], ld: Int) -> Option<Operand> {
    transposed(matrix(order, a, trans?.shape(shape), ld)?, trans)
}

#[inline(always)]
pub unsafe fn gemm<T: Number>(
    order: Order,
    transa: Trans,
    transb: Trans,
    m: Int,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: T,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    let [m, n, k] = Some([size(m)?, size(n)?, size(k)?]).filter(|&sizes| is_small_product::<T>(sizes))?;
    let (a, b) = (factor(order, transa, a, [m, k], lda)?, factor(order, transb, b, [k, n], ldb)?);
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.product)(alpha.nonzero()?, &a, &b, beta, &matrix(order, c, [m, n], ldc)?) }.ok()
}

#[inline(always)]
pub unsafe fn gemmtr<T: Number>(
    order: Order,
    uplo: Uplo,
    transa: Trans,
    transb: Trans,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: T,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    let [n, k] = Some([size(n)?, size(k)?]).filter(|&[n, k]| is_small::<T>([n, n, k]))?;
    let (a, b) = (factor(order, transa, a, [n, k], lda)?, factor(order, transb, b, [k, n], ldb)?);
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.product)(alpha.nonzero()?, &a, &b, beta, &half(order, c, uplo, n, ldc)?) }.ok()
}

#[inline(always)]
pub unsafe fn symm<T: Number, const CONJUGATED: bool>(
    order: Order,
    side: Sided,
    uplo: Uplo,
    m: Int,
    n: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: T,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    let (shape, k) = beside::<T>(side, m, n)?;
    let a = half(order, a, uplo, k, lda)?.mirrored(if CONJUGATED { Mirror::Hermitian } else { Mirror::Symmetric });
    let (b, c) = (matrix(order, b, shape, ldb)?, matrix(order, c, shape, ldc)?);
    let (left, right) = if side? == Side::Left { (&a, &b) } else { (&b, &a) };
    // SAFETY: the caller's promise.
    unsafe { (T::loops()?.product)(alpha.nonzero()?, left, right, beta, &c) }.ok()
}

/// A shape, and the order of the square matrix on one side of it.
#[inline(always)]
fn beside<T: Number>(side: Sided, m: Int, n: Int) -> Option<([usize; 2], usize)> {
    let shape @ [m, n] = [size(m)?, size(n)?];
    let [k, _] = square_beside(side?, shape);
    (k <= LARGEST_ORDER && is_small::<T>([m, n, k])).then_some((shape, k))
}

/// The four rank updates. Those of rank 2k have a `b`.
#[inline(always)]
unsafe fn update<T: Number>(
    (order, uplo, trans, mirror): (Order, Uplo, Trans, Mirror),
    [n, k]: [Int; 2],
    alpha: T,
    (a, lda): (*const T, Int),
    b: Option<(*const T, Int)>,
    beta: T,
    (c, ldc): (*mut T, Int),
) -> Option<()> {
    let [n, k] = Some([size(n)?, size(k)?]).filter(|&[n, k]| is_small::<T>([n, n, k]))?;
    let is_hermitian = mirror == Mirror::Hermitian;
    let illegal = if is_hermitian { Transpose::Yes } else { Transpose::Conjugate };
    let trans = trans.filter(|&trans| !T::DTYPE.is_complex() || trans != illegal);
    let image = |a: Operand| if is_hermitian { a.t().conj() } else { a.t() };
    let (a, c) = (factor(order, trans, a, [n, k], lda)?, half(order, c, uplo, n, ldc)?.mirrored(mirror));
    let (product, alpha) = (T::loops()?.product, alpha.nonzero()?);
    // SAFETY: the caller's promise. These products need no scratch, so the second cannot fail after the first.
    unsafe {
        let Some((b, ldb)) = b else { return product(alpha, &a, &image(a), beta, &c).ok() };
        let b = factor(order, trans, b, [n, k], ldb)?;
        product(alpha, &a, &image(b), beta, &c).ok()?;
        product(if is_hermitian { alpha.conj() } else { alpha }, &b, &image(a), T::real(1), &c).ok()
    }
}

#[inline(always)]
pub unsafe fn syrk<T: Number>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    beta: T,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { update((order, uplo, trans, Mirror::Symmetric), [n, k], alpha, (a, lda), None, beta, (c, ldc)) }
}

#[inline(always)]
pub unsafe fn syr2k<T: Number>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: T,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { update((order, uplo, trans, Mirror::Symmetric), [n, k], alpha, (a, lda), Some((b, ldb)), beta, (c, ldc)) }
}

#[inline(always)]
pub unsafe fn herk<T: Number>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: T::Real,
    a: *const T,
    lda: Int,
    beta: T::Real,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    let flags = (order, uplo, trans, Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { update(flags, [n, k], T::real(alpha), (a, lda), None, T::real(beta), (c, ldc)) }
}

#[inline(always)]
pub unsafe fn her2k<T: Number>(
    order: Order,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *const T,
    ldb: Int,
    beta: T::Real,
    c: *mut T,
    ldc: Int,
) -> Option<()> {
    let flags = (order, uplo, trans, Mirror::Hermitian);
    // SAFETY: the caller's promise.
    unsafe { update(flags, [n, k], alpha, (a, lda), Some((b, ldb)), T::real(beta), (c, ldc)) }
}

#[inline(always)]
pub unsafe fn trxm<T: Number, const SOLVE: bool>(
    order: Order,
    side: Sided,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    m: Int,
    n: Int,
    alpha: T,
    a: *const T,
    lda: Int,
    b: *mut T,
    ldb: Int,
) -> Option<()> {
    let (shape, k) = beside::<T>(side, m, n)?;
    let (a, b) = (triangle(half(order, a, uplo, k, lda)?, trans, diag)?, matrix(order, b, shape, ldb)?);
    let (a, b, alpha) = if side? == Side::Left { (a, b, alpha.nonzero()?) } else { (a.t(), b.t(), alpha.nonzero()?) };
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.triangular)(alpha, &a, &b, action(SOLVE)) })
}
