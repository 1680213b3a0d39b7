//! Level 1, where no argument is illegal. Lengths and increments mean what they do in LAPACK 3.11.

use std::ops::Range;

use warpblas::{Complex, Element, Field, Real, Result, Scalar, VectorMut, VectorRef};

use crate::arguments::{Int, Outcome, is_complex};
use crate::views::{Context, column, first};

/// Some elements of vectors of length `n`.
pub struct Run<'a> {
    cx: &'a Context<'a>,
    n: usize,
    elements: Range<usize>,
}

impl<'a> Run<'a> {
    /// A length below zero is zero.
    pub fn whole(cx: &'a Context<'a>, n: Int) -> Self {
        let n = n.try_into().unwrap_or(0);
        Self { cx, n, elements: 0..n }
    }

    /// All elements at once, unless an output has an increment of zero: the reference then updates its
    /// one element again and again.
    pub fn each(cx: &'a Context<'a>, n: Int, outputs: &[Int], step: impl Fn(Self) -> Result<()>) -> Outcome {
        let whole = Self::whole(cx, n);
        if outputs.contains(&0) {
            return Ok((0..whole.n).try_for_each(|index| step(Self { elements: index..index + 1, ..whole }))?);
        }
        Ok(if whole.n == 0 { Ok(()) } else { step(whole) }?)
    }

    fn offset(&self, inc: Int) -> isize {
        first(self.n, inc as isize).wrapping_add((self.elements.start as isize).wrapping_mul(inc as isize))
    }

    pub unsafe fn input<T: Element>(&self, x: *const T, inc: Int) -> Result<VectorRef<'a, T>> {
        let start = x.wrapping_offset(self.offset(inc));
        // SAFETY: the caller's promise.
        unsafe { self.cx.view(start, column(self.elements.len(), inc as isize)) }?.col(0)
    }

    pub unsafe fn output<T: Element>(&self, x: *mut T, inc: Int) -> Result<VectorMut<'a, T>> {
        let start = x.wrapping_offset(self.offset(inc));
        // SAFETY: the caller's promise.
        unsafe { self.cx.view_mut(start, column(self.elements.len(), inc as isize)) }?.col(0)
    }
}

/// scal, asum and iamax take a vector that does not run forwards to be empty.
#[inline]
pub fn forwards(n: Int, inc: Int) -> Int {
    if inc > 0 { n } else { 0 }
}

pub unsafe fn copy<T: Element>(cx: &Context, n: Int, x: *const T, incx: Int, y: *mut T, incy: Int) -> Outcome {
    // SAFETY: the caller's promise.
    Run::each(cx, n, &[incy], |run| unsafe { cx.blas.copy(run.input(x, incx)?, run.output(y, incy)?) })
}

pub unsafe fn swap<T: Element>(cx: &Context, n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int) -> Outcome {
    // SAFETY: the caller's promise.
    Run::each(cx, n, &[incx, incy], |run| unsafe { cx.blas.swap(run.output(x, incx)?, run.output(y, incy)?) })
}

pub unsafe fn scal<'a, T: Element>(
    cx: &Context<'a>,
    n: Int,
    alpha: impl Into<Scalar<'a, T::Scalar>>,
    x: *mut T,
    incx: Int,
) -> Outcome {
    let alpha = alpha.into();
    // SAFETY: the caller's promise.
    Run::each(cx, forwards(n, incx), &[], |run| unsafe { cx.blas.scal(alpha, run.output(x, incx)?) })
}

pub unsafe fn axpy<'a, T: Element>(
    cx: &Context<'a>,
    n: Int,
    alpha: impl Into<Scalar<'a, T::Scalar>>,
    x: *const T,
    incx: Int,
    y: *mut T,
    incy: Int,
) -> Outcome {
    let alpha = alpha.into();
    // SAFETY: the caller's promise.
    Run::each(cx, n, &[incy], |run| unsafe { cx.blas.axpy(alpha, run.input(x, incx)?, run.output(y, incy)?) })
}

pub unsafe fn axpby<T: Field>(
    cx: &Context,
    n: Int,
    alpha: T,
    x: *const T,
    incx: Int,
    beta: T,
    y: *mut T,
    incy: Int,
) -> Outcome {
    // SAFETY: the caller's promise.
    Run::each(cx, n, &[incy], |run| unsafe { cx.blas.axpby(alpha, run.input(x, incx)?, beta, run.output(y, incy)?) })
}

pub unsafe fn rot<'a, T: Field>(
    cx: &Context<'a>,
    n: Int,
    x: *mut T,
    incx: Int,
    y: *mut T,
    incy: Int,
    c: impl Into<Scalar<'a, T::Real>>,
    s: impl Into<Scalar<'a, T>>,
) -> Outcome {
    let (c, s) = (c.into(), s.into());
    // SAFETY: the caller's promise.
    Run::each(cx, n, &[incx, incy], |run| unsafe { cx.blas.rot(run.output(x, incx)?, run.output(y, incy)?, c, s) })
}

pub unsafe fn rotm<T: Real>(
    cx: &Context,
    n: Int,
    x: *mut T,
    incx: Int,
    y: *mut T,
    incy: Int,
    parameters: *const T,
) -> Outcome {
    // SAFETY: the caller's promise. The parameters are on the host.
    Run::each(cx, n, &[incx, incy], |run| unsafe {
        cx.blas.rotm(run.output(x, incx)?, run.output(y, incy)?, read_parameters(parameters))
    })
}

/// Those of a modified rotation, with zeros for the ones that its flag implies.
#[inline]
pub unsafe fn read_parameters<T: Real>(parameters: *const T) -> [T; 5] {
    // SAFETY: the caller's promise.
    let read = |index| unsafe { parameters.add(index).read_unaligned() };
    let used = used_parameters(read(0));
    std::array::from_fn(|index| if used.contains(&index) { read(index) } else { T::default() })
}

/// The flag, and the entries of a modified rotation that it does not imply.
fn used_parameters<T: Real>(flag: T) -> &'static [usize] {
    match flag.into() {
        -2.0 => &[0],
        ..0.0 => &[0, 1, 2, 3, 4],
        0.0 => &[0, 2, 3],
        _ => &[0, 1, 4],
    }
}

pub unsafe fn rotg<T: Field>(cx: &Context, a: *mut T, b: *mut T, c: *mut T::Real, s: *mut T) -> Outcome {
    // SAFETY: each points to a scalar on the host. A complex `b` is an input, and may be a constant.
    unsafe {
        let rotation = cx.blas.rotg(a.read_unaligned(), b.read_unaligned())?;
        a.write_unaligned(rotation.r);
        c.write_unaligned(rotation.c);
        s.write_unaligned(rotation.s);
        if !is_complex::<T>() {
            b.write_unaligned(rotation.z);
        }
    }
    Ok(())
}

pub unsafe fn rotmg<T: Real>(cx: &Context, d1: *mut T, d2: *mut T, x1: *mut T, y1: T, parameters: *mut T) -> Outcome {
    // SAFETY: each points to a scalar on the host, and `parameters` to five.
    unsafe {
        let rotation = cx.blas.rotmg(d1.read_unaligned(), d2.read_unaligned(), x1.read_unaligned(), y1)?;
        d1.write_unaligned(rotation.d1);
        d2.write_unaligned(rotation.d2);
        x1.write_unaligned(rotation.x1);
        used_parameters(rotation.parameters[0])
            .iter()
            .for_each(|&index| parameters.add(index).write_unaligned(rotation.parameters[index]));
    }
    Ok(())
}

pub unsafe fn dotu<T: Field>(cx: &Context, n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Outcome<T> {
    let run = Run::whole(cx, n);
    // SAFETY: the caller's promise.
    Ok(unsafe { cx.blas.dot(run.input(x, incx)?, run.input(y, incy)?) }?)
}

pub unsafe fn dotc<T: Field>(cx: &Context, n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> Outcome<T> {
    let run = Run::whole(cx, n);
    // SAFETY: the caller's promise.
    Ok(unsafe { cx.blas.dotc(run.input(x, incx)?, run.input(y, incy)?) }?)
}

pub unsafe fn dsdot(cx: &Context, n: Int, x: *const f32, incx: Int, y: *const f32, incy: Int) -> Outcome<f64> {
    let run = Run::whole(cx, n);
    // SAFETY: the caller's promise.
    Ok(unsafe { cx.blas.dsdot(run.input(x, incx)?, run.input(y, incy)?) }?)
}

pub unsafe fn sdsdot(
    cx: &Context,
    n: Int,
    start: f32,
    x: *const f32,
    incx: Int,
    y: *const f32,
    incy: Int,
) -> Outcome<f32> {
    // SAFETY: the caller's promise.
    Ok((f64::from(start) + unsafe { dsdot(cx, n, x, incx, y, incy) }?) as f32)
}

pub unsafe fn nrm2<T: Field>(cx: &Context, n: Int, x: *const T, incx: Int) -> Outcome<T::Real> {
    // SAFETY: the caller's promise.
    Ok(cx.blas.nrm2(unsafe { Run::whole(cx, n).input(x, incx) }?)?)
}

pub unsafe fn asum<T: Field>(cx: &Context, n: Int, x: *const T, incx: Int) -> Outcome<T::Real> {
    // SAFETY: the caller's promise.
    Ok(cx.blas.asum(unsafe { Run::whole(cx, forwards(n, incx)).input(x, incx) }?)?)
}

pub unsafe fn iamax<T: Field>(cx: &Context, n: Int, x: *const T, incx: Int) -> Outcome<Option<usize>> {
    // SAFETY: the caller's promise.
    Ok(cx.blas.iamax(unsafe { Run::whole(cx, forwards(n, incx)).input(x, incx) }?)?)
}

/// `|re| + |im|`.
pub fn cabs1<R: Real>(_: &Context, z: Complex<R>) -> Outcome<R> {
    Ok(R::from_c64((f64::abs(z.re.into()) + f64::abs(z.im.into())).into()))
}
