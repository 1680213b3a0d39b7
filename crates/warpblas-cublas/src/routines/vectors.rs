//! Level 1, where the pointer mode says where results and rotations lie.

use std::ffi::c_int;

use warpblas::{Element, Field, Real, Result, ScalarMut, VectorMut, VectorRef, c_support};
use warpblas_classic::level1::{self, Run, forwards};
use warpblas_classic::{Int, Outcome};

use crate::call::{Call, Width, store};
use crate::status::require;

/// Delivers a reduction, which `value` brings to the host and `into` leaves on the device, rounded to `U`.
unsafe fn deliver<S: Field, U: Element>(
    call: &Call,
    result: *mut U,
    value: &dyn Fn() -> Result<S>,
    into: &dyn Fn(ScalarMut<S>) -> Result<()>,
) -> Outcome {
    require(!result.is_null())?;
    // SAFETY: the caller's promise, and the temporary has room for any scalar.
    unsafe {
        if !call.scalars_on_device {
            return store(result, U::from_c64(value()?.to_c64()));
        }
        if U::DTYPE == S::DTYPE {
            return Ok(into(call.place(result.cast())?)?);
        }
        call.with_temporary(|sum| {
            into(call.place(sum as *mut S)?)?;
            let one = Run::whole(call, 1);
            Ok(call.blas.convert(one.input(sum as *const S, 1)?, one.output(result, 1)?)?)
        })
    }
}

pub unsafe fn dot<T: Element, const CONJUGATED: bool>(
    call: &Call,
    n: Int,
    x: *const T,
    incx: Int,
    y: *const T,
    incy: Int,
    result: *mut T,
) -> Outcome {
    let run = Run::whole(call, n);
    // SAFETY: the caller's promise.
    unsafe {
        let (x, y) = (run.input(x, incx)?, run.input(y, incy)?);
        let x = if CONJUGATED { x.conj() } else { x };
        deliver(call, result, &|| call.blas.dot(x, y), &|place| call.blas.dot_into(x, y, place))
    }
}

/// Unlike the reference's, it takes a vector that does not run forwards to be empty.
pub unsafe fn nrm2<T: Element, U: Element>(call: &Call, n: Int, x: *const T, incx: Int, result: *mut U) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let x = Run::whole(call, forwards(n, incx)).input(x, incx)?;
        deliver(call, result, &|| call.blas.nrm2(x), &|place| call.blas.nrm2_into(x, place))
    }
}

pub unsafe fn asum<T: Element, U: Element>(call: &Call, n: Int, x: *const T, incx: Int, result: *mut U) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let x = Run::whole(call, forwards(n, incx)).input(x, incx)?;
        deliver(call, result, &|| call.blas.asum(x), &|place| call.blas.asum_into(x, place))
    }
}

/// Picks iamax.
pub const LARGEST: bool = false;
/// Picks iamin.
pub const SMALLEST: bool = true;

/// The result counts from one, and is as wide as `n`.
pub unsafe fn search<T: Element, const SMALLEST: bool>(
    call: &Call,
    n: Int,
    x: *const T,
    incx: Int,
    result: *mut c_int,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { position(call, Run::whole(call, forwards(n, incx)).input(x, incx)?, SMALLEST, result) }
}

unsafe fn position<T: Element>(call: &Call, x: VectorRef<T>, smallest: bool, result: *mut c_int) -> Outcome {
    require(!result.is_null())?;
    let (blas, wide) = (call.blas, (call.width == Width::Wide).then_some(result.cast::<i64>()));
    // SAFETY: the caller's promise.
    unsafe {
        if call.scalars_on_device {
            return Ok(match wide {
                Some(result) => c_support::position_into(blas, x, smallest, call.place(result)?),
                None => c_support::position_into(blas, x, smallest, call.place(result)?),
            }?);
        }
        let position = if smallest { blas.iamin(x) } else { blas.iamax(x) }?.map_or(0, |index| index + 1);
        wide.map_or_else(|| store(result, position as c_int), |result| store(result, position as i64))
    }
}

pub unsafe fn rotg<T: Field>(call: &Call, a: *mut T, b: *mut T, c: *mut T::Real, s: *mut T) -> Outcome {
    require(![a, b, c.cast(), s].iter().any(|pointer| pointer.is_null()))?;
    // SAFETY: the caller's promise.
    unsafe {
        if !call.scalars_on_device {
            return level1::rotg(call, a, b, c, s);
        }
        Ok(call.blas.rotg_into(call.place(a)?, call.place(b)?, call.place(c)?, call.place(s)?)?)
    }
}

pub unsafe fn rotm<T: Real>(
    call: &Call,
    n: Int,
    x: *mut T,
    incx: Int,
    y: *mut T,
    incy: Int,
    parameters: *const T,
) -> Outcome {
    require(!parameters.is_null())?;
    // SAFETY: the caller's promise.
    unsafe {
        if !call.scalars_on_device {
            return level1::rotm(call, n, x, incx, y, incy, parameters);
        }
        let parameters = Run::whole(call, 5).input(parameters, 1)?;
        Run::each(call, n, &[incx, incy], |run| {
            call.blas.rotm_from(run.output(x, incx)?, run.output(y, incy)?, parameters)
        })
    }
}

pub unsafe fn rotmg<T: Real>(
    call: &Call,
    d1: *mut T,
    d2: *mut T,
    x1: *mut T,
    y1: *mut T,
    parameters: *mut T,
) -> Outcome {
    require(![d1, d2, x1, y1, parameters].iter().any(|pointer| pointer.is_null()))?;
    // SAFETY: the caller's promise. `y1` is only read.
    unsafe {
        if !call.scalars_on_device {
            return level1::rotmg(call, d1, d2, x1, *y1, parameters);
        }
        let parameters: VectorMut<T> = Run::whole(call, 5).output(parameters, 1)?;
        let y1 = warpblas::Scalar::from_raw(call.site.device(), y1)?;
        Ok(call.blas.rotmg_into::<T>(call.place(d1)?, call.place(d2)?, call.place(x1)?, y1, parameters)?)
    }
}
