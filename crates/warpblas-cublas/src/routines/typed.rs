//! The `Ex` forms of level 1 and of the rank updates, whose types are arguments.

use std::ffi::c_int;

use warpblas::{Complex, Element, Scalar, bf16, f16};
use warpblas_classic::{Int, Outcome, Trans, Uplo, level1, level3};
use warpblas_core::DType;

use super::vectors;
use crate::Word;
use crate::call::{Argument, Call, Type};
use crate::status::unsupported;

type C32 = Complex<f32>;
type C64 = Complex<f64>;

/// Evaluates `$body` with `T` as the one of the listed types that `$dtype` names.
macro_rules! with_type {
    ($dtype:expr, elements, $body:expr) => {
        with_type!($dtype, [F16 f16, BF16 bf16, F32 f32, F64 f64, C32 C32, C64 C64], $body)
    };
    ($dtype:expr, fields, $body:expr) => { with_type!($dtype, [F32 f32, F64 f64, C32 C32, C64 C64], $body) };
    ($dtype:expr, reals, $body:expr) => { with_type!($dtype, [F32 f32, F64 f64], $body) };
    ($dtype:expr, [$($name:ident $ty:ty),*], $body:expr) => {
        match $dtype {
            $(DType::$name => {
                type T = $ty;
                $body
            })*
            _ => Err(mixture()),
        }
    };
}
pub(crate) use with_type;

pub fn mixture() -> warpblas_classic::Failure {
    unsupported("this combination of types")
}

/// The one type that all of `stored` have, if all of `scalars` are the type that it is computed in.
pub fn common(stored: &[Type], scalars: &[Type]) -> Outcome<DType> {
    let fits = |dtype: &DType| {
        stored.iter().all(|&other| other == Some(*dtype)) && scalars.iter().all(|&other| other == Some(dtype.scalar()))
    };
    stored[0].filter(fits).ok_or_else(mixture)
}

pub unsafe fn copy(call: &Call, n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { with_type!(common(&[xt, yt], &[])?, elements, level1::copy(call, n, x as *const T, incx, y as _, incy)) }
}

pub unsafe fn swap(call: &Call, n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { with_type!(common(&[xt, yt], &[])?, elements, level1::swap(call, n, x as *mut T, incx, y as _, incy)) }
}

unsafe fn scalar<'a, T: Element>(call: &Call<'a>, word: Word) -> Outcome<Scalar<'a, T::Scalar>> {
    // SAFETY: the caller's promise.
    unsafe { Scalar::<T::Scalar>::decode(call, word) }
}

pub unsafe fn scal(call: &Call, n: Int, alpha: Word, at: Type, x: Word, xt: Type, incx: Int, sum: Type) -> Outcome {
    let dtype = common(&[xt], &[at, sum])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, elements, level1::scal(call, n, scalar::<T>(call, alpha)?, x as *mut T, incx)) }
}

pub unsafe fn axpy(
    call: &Call,
    n: Int,
    alpha: Word,
    at: Type,
    x: Word,
    xt: Type,
    incx: Int,
    y: Word,
    yt: Type,
    incy: Int,
    sum: Type,
) -> Outcome {
    let dtype = common(&[xt, yt], &[at, sum])?;
    // SAFETY: the caller's promise.
    unsafe {
        with_type!(dtype, elements, level1::axpy(call, n, scalar::<T>(call, alpha)?, x as *const T, incx, y as _, incy))
    }
}

pub unsafe fn dot<const CONJUGATED: bool>(
    call: &Call,
    n: Int,
    x: Word,
    xt: Type,
    incx: Int,
    y: Word,
    yt: Type,
    incy: Int,
    result: Word,
    rt: Type,
    sum: Type,
) -> Outcome {
    let dtype = common(&[xt, yt, rt], &[sum])?;
    // SAFETY: the caller's promise.
    unsafe {
        with_type!(dtype, elements, vectors::dot::<T, CONJUGATED>(call, n, x as _, incx, y as _, incy, result as _))
    }
}

/// nrm2 or asum, whose result is as wide as a part of an element.
pub unsafe fn measure<const NORM: bool>(
    call: &Call,
    n: Int,
    x: Word,
    xt: Type,
    incx: Int,
    result: Word,
    rt: Type,
    sum: Type,
) -> Outcome {
    unsafe fn typed<T: Element, U: Element>(
        call: &Call,
        norm: bool,
        n: Int,
        x: Word,
        incx: Int,
        result: Word,
    ) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe {
            (if norm { vectors::nrm2::<T, U> } else { vectors::asum::<T, U> })(
                call,
                n,
                x as *const T,
                incx,
                result as *mut U,
            )
        }
    }
    let fits = |dtype: &DType| {
        [Some(dtype.real()), Some(dtype.scalar())].contains(&sum)
            && rt == Some(if dtype.is_half() { *dtype } else { dtype.real() })
    };
    let typed = match xt.filter(fits) {
        Some(DType::F16) => typed::<f16, f16>,
        Some(DType::BF16) => typed::<bf16, bf16>,
        Some(DType::F32) => typed::<f32, f32>,
        Some(DType::F64) => typed::<f64, f64>,
        Some(DType::C32) => typed::<C32, f32>,
        Some(DType::C64) => typed::<C64, f64>,
        _ => return Err(mixture()),
    };
    // SAFETY: the caller's promise.
    unsafe { typed(call, NORM, n, x, incx, result) }
}

pub unsafe fn search<const SMALLEST: bool>(
    call: &Call,
    n: Int,
    x: Word,
    xt: Type,
    incx: Int,
    result: *mut c_int,
) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { with_type!(common(&[xt], &[])?, elements, vectors::search::<T, SMALLEST>(call, n, x as _, incx, result)) }
}

/// The sine has the type `st`, which may be real although the vectors are not.
pub unsafe fn rot(
    call: &Call,
    n: Int,
    x: Word,
    xt: Type,
    incx: Int,
    y: Word,
    yt: Type,
    incy: Int,
    c: Word,
    s: Word,
    st: Type,
    sum: Type,
) -> Outcome {
    let dtype = common(&[xt, yt], &[sum])?;
    if st != xt && st != Some(dtype.real()) {
        return Err(mixture());
    }
    // SAFETY: the caller's promise.
    unsafe {
        with_type!(dtype, fields, {
            let real = |word| scalar::<<T as Element>::Real>(call, word);
            #[allow(clippy::useless_conversion, reason = "it is one for the complex types")]
            let s: Scalar<T> = if st == xt { scalar::<T>(call, s)? } else { real(s)?.into() };
            level1::rot(call, n, x as *mut T, incx, y as _, incy, real(c)?, s)
        })
    }
}

pub unsafe fn rotg(call: &Call, a: Word, b: Word, at: Type, c: Word, s: Word, st: Type, sum: Type) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { with_type!(common(&[at, st], &[sum])?, fields, vectors::rotg::<T>(call, a as _, b as _, c as _, s as _)) }
}

pub unsafe fn rotm(
    call: &Call,
    n: Int,
    x: Word,
    xt: Type,
    incx: Int,
    y: Word,
    yt: Type,
    incy: Int,
    parameters: Word,
    pt: Type,
    sum: Type,
) -> Outcome {
    let dtype = common(&[xt, yt, pt], &[sum])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, reals, vectors::rotm::<T>(call, n, x as _, incx, y as _, incy, parameters as _)) }
}

pub unsafe fn rotmg(
    call: &Call,
    d1: Word,
    d1t: Type,
    d2: Word,
    d2t: Type,
    x1: Word,
    x1t: Type,
    y1: Word,
    y1t: Type,
    parameters: Word,
    pt: Type,
    sum: Type,
) -> Outcome {
    let dtype = common(&[d1t, d2t, x1t, y1t, pt], &[sum])?;
    // SAFETY: the caller's promise.
    unsafe { with_type!(dtype, reals, vectors::rotmg::<T>(call, d1 as _, d2 as _, x1 as _, y1 as _, parameters as _)) }
}

/// `cublasCsyrkEx` or `cublasCherkEx`, on complex `f32` alone.
pub unsafe fn update<const CONJUGATED: bool>(
    call: &Call,
    uplo: Uplo,
    trans: Trans,
    n: Int,
    k: Int,
    alpha: Word,
    a: *const C32,
    at: Type,
    lda: Int,
    beta: Word,
    c: *mut C32,
    ct: Type,
    ldc: Int,
) -> Outcome {
    common(&[Some(DType::C32), at, ct], &[])?;
    // SAFETY: the caller's promise.
    unsafe {
        if CONJUGATED {
            let [alpha, beta] = [scalar::<f32>(call, alpha)?, scalar::<f32>(call, beta)?];
            level3::herk(call, uplo, trans, n, k, alpha, a, lda, beta, c, ldc)
        } else {
            let [alpha, beta] = [scalar::<C32>(call, alpha)?, scalar::<C32>(call, beta)?];
            level3::syrk(call, uplo, trans, n, k, alpha, a, lda, beta, c, ldc)
        }
    }
}
