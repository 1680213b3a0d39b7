//! Level 1.

use warpblas::{Complex, Real};
use warpblas_classic::level1::{forwards, read_parameters};
use warpblas_classic::{Int, Order, first};
use warpblas_core::{Givens, ModifiedGivens};
use warpblas_cpu::direct::{LONG_PASS, Vector};

use super::Number;

#[inline(always)]
fn vector<T>(x: *const T, len: usize, inc: Int) -> Vector<T> {
    Vector { start: x.cast_mut().wrapping_offset(first(len, inc as isize)), step: inc as isize }
}

/// The length and the vectors of a call that only reads.
#[inline(always)]
fn inputs<T>(n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Option<(usize, Vector<T>, Vector<T>)> {
    let len = n.max(0) as usize;
    (len < LONG_PASS).then(|| (len, vector(x, len, incx), vector(y, len, incy)))
}

/// The same for one that writes. Vectors that may overlap are taken at any length, as threads would not keep the order.
#[inline(always)]
fn pair<T>(n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Option<(usize, Vector<T>, Vector<T>)> {
    let len = n.max(0) as usize;
    let end = |x: *const T, inc: Int| x.wrapping_add((len - 1) * inc.unsigned_abs() as usize + 1);
    let may_overlap = || incx == 0 || incy == 0 || (x < end(y, incy) && y < end(x, incx));
    (len < LONG_PASS || may_overlap()).then(|| (len, vector(x, len, incx), vector(y, len, incy)))
}

#[inline(always)]
pub unsafe fn copy<T: Number>(_: Order, n: Int, x: *const T, incx: Int, y: *mut T, incy: Int) -> Option<()> {
    let (len, x, y) = pair(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.copy)(len, x, y) })
}

#[inline(always)]
pub unsafe fn swap<T: Number>(_: Order, n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int) -> Option<()> {
    let (len, x, y) = pair(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.swap)(len, x, y) })
}

#[inline(always)]
pub unsafe fn scal<T: Number>(_: Order, n: Int, alpha: impl Into<T>, x: *mut T, incx: Int) -> Option<()> {
    let (len, x, _) = inputs(forwards(n, incx), x, incx, x, incx)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.scal)(len, alpha.into(), x) })
}

#[inline(always)]
pub unsafe fn axpy<T: Number>(
    order: Order,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { axpby(order, n, alpha, x, incx, T::real(1), y, incy) }
}

#[inline(always)]
pub unsafe fn axpby<T: Number>(
    _: Order,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Option<()> {
    let (len, x, y) = pair(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.axpby)(len, alpha, x, beta, y) })
}

#[inline(always)]
pub unsafe fn rot<T: Number>(
    _: Order,
    n: Int,
    x: *mut T,
    incx: Int,
    y: *mut T,
    incy: Int,
    c: T::Real,
    s: T::Real,
) -> Option<()> {
    let ((len, x, y), c, s): (_, f64, f64) = (pair(n, x, incx, y, incy)?, c.into(), s.into());
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.rotate)(len, x, y, [c, -s, s, c]) })
}

#[inline(always)]
pub unsafe fn rotm<T: Number + Real>(
    _: Order,
    n: Int,
    x: *mut T,
    incx: Int,
    y: *mut T,
    incy: Int,
    parameters: *const T,
) -> Option<()> {
    let (len, x, y) = pair(n, x, incx, y, incy).filter(|_| n > 0)?;
    // SAFETY: the caller's promise.
    let matrix = match unsafe { read_parameters(parameters) }.map(Into::<f64>::into) {
        [-2.0, ..] => return Some(()),
        [..0.0, matrix @ ..] => matrix,
        [0.0, _, h21, h12, _] => [1.0, h21, h12, 1.0],
        [_, h11, _, _, h22] => [h11, -1.0, 1.0, h22],
    };
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.rotate)(len, x, y, matrix) })
}

#[inline(always)]
pub unsafe fn rotg<T: Number>(_: Order, a: *mut T, b: *mut T, c: *mut T::Real, s: *mut T) -> Option<()> {
    let op = Givens { dtype: T::DTYPE, a: a as u64, b: b as u64, c: c as u64, s: s as u64 };
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.rotg)(&op) })
}

#[inline(always)]
pub unsafe fn rotmg<T: Number>(_: Order, d1: *mut T, d2: *mut T, x1: *mut T, y1: T, parameters: *mut T) -> Option<()> {
    let [d1, d2, x1, parameters] = [d1, d2, x1, parameters].map(|pointer| pointer as u64);
    let op = ModifiedGivens { dtype: T::DTYPE, d1, d2, x1, y1: &raw const y1 as u64, parameters };
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.rotmg)(&op) })
}

#[inline(always)]
pub unsafe fn dotu<T: Number>(_: Order, n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Option<T> {
    let (len, x, y) = inputs(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.dot)(len, x, y, false) })
}

#[inline(always)]
pub unsafe fn dotc<T: Number>(_: Order, n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Option<T> {
    let (len, x, y) = inputs(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.dot)(len, x, y, true) })
}

#[inline(always)]
pub unsafe fn dsdot<T: Number>(_: Order, n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Option<f64> {
    let (len, x, y) = inputs(n, x, incx, y, incy)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| unsafe { (loops.wide_dot)(len, x, y) })
}

#[inline(always)]
pub unsafe fn sdsdot(
    order: Order,
    n: Int,
    start: f32,
    x: *const f32,
    incx: Int,
    y: *const f32,
    incy: Int,
) -> Option<f32> {
    // SAFETY: the caller's promise.
    Some((f64::from(start) + unsafe { dsdot(order, n, x, incx, y, incy) }?) as f32)
}

#[inline(always)]
pub unsafe fn nrm2<T: Number>(_: Order, n: Int, x: *const T, incx: Int) -> Option<T::Real> {
    let (len, x, _) = inputs(n, x, incx, x, incx)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| rounded(unsafe { (loops.nrm2)(len, x) }))
}

#[inline(always)]
pub unsafe fn asum<T: Number>(_: Order, n: Int, x: *const T, incx: Int) -> Option<T::Real> {
    let (len, x, _) = inputs(forwards(n, incx), x, incx, x, incx)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| rounded(unsafe { (loops.asum)(len, x) }))
}

#[inline(always)]
pub unsafe fn iamax<T: Number>(_: Order, n: Int, x: *const T, incx: Int) -> Option<Option<usize>> {
    let (len, x, _) = inputs(forwards(n, incx), x, incx, x, incx)?;
    // SAFETY: the caller's promise.
    T::loops().map(|loops| (len > 0).then(|| unsafe { (loops.iamax)(len, x) }))
}

#[inline(always)]
pub fn cabs1<R: Real>(_: Order, z: Complex<R>) -> Option<R> {
    Some(rounded(f64::abs(z.re.into()) + f64::abs(z.im.into())))
}

#[inline(always)]
fn rounded<R: Real>(value: f64) -> R {
    R::from_re_im(value, 0.0)
}
