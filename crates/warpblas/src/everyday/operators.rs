//! The operators: each is its fallible twin, and panics on an error.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::{Arithmetic, quotient, real};
use crate::structure::{General, Structure};
use crate::{Element, Handle, Matrix, MatrixMut, MatrixRef, Result, Vector, VectorMut, VectorRef};

#[track_caller]
pub(crate) fn or_panic<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

fn accumulate<T: Element>(target: MatrixMut<'_, T>, sign: f64, term: MatrixRef<'_, T>) -> Result<()> {
    Handle::default_for(target.device())?.axpy(real::<T::Scalar>(sign), term, target)
}

fn rescale<T: Element>(target: MatrixMut<'_, T>, alpha: T::Scalar) -> Result<()> {
    Handle::default_for(target.device())?.scal(alpha, target)
}

fn divide<T: Element>(target: MatrixMut<'_, T>, divisor: T::Scalar) -> Result<()> {
    let result = quotient(target.view(), divisor)?;
    Handle::default_for(target.device())?.copy(&result, target)
}

// The orphan rule allows no implementation for every `Arithmetic` at once, so these are tables of types.

macro_rules! products {
    ($($left:ty $(, $structure:ident)?;)*) => {$(
        impl<T: Element, R: Arithmetic<Element = T> $(, $structure: Structure)?> Mul<R> for $left {
            type Output = R::Owned;

            #[track_caller]
            fn mul(self, right: R) -> R::Owned {
                or_panic(self.try_mul(right))
            }
        }
    )*};
}

macro_rules! elementwise {
    ($($left:ty => $owned:ty;)*) => {$(
        binary!($left => $owned, Add add try_add, Sub sub try_sub);
        scaled!($left => $owned, f32, f64);
        #[cfg(feature = "num-complex-0_4")]
        scaled!($left => $owned, crate::Complex<f32>, crate::Complex<f64>);

        impl<T: Element> Div<T::Scalar> for $left {
            type Output = $owned;

            #[track_caller]
            fn div(self, divisor: T::Scalar) -> $owned {
                or_panic(self.try_div(divisor))
            }
        }

        impl<T: Element> Neg for $left {
            type Output = $owned;

            #[track_caller]
            fn neg(self) -> $owned {
                or_panic(self.try_neg())
            }
        }
    )*};
}

macro_rules! binary {
    ($left:ty => $owned:ty, $($operator:ident $method:ident $twin:ident),*) => {$(
        impl<T: Element, R: Arithmetic<Element = T, Structure = General, Owned = $owned>> $operator<R> for $left {
            type Output = $owned;

            #[track_caller]
            fn $method(self, right: R) -> $owned {
                or_panic(self.$twin(right))
            }
        }
    )*};
}

macro_rules! scaled {
    ($left:ty => $owned:ty, $($scalar:ty),*) => {$(
        impl<T: Element<Scalar = $scalar>> Mul<$scalar> for $left {
            type Output = $owned;

            #[track_caller]
            fn mul(self, alpha: $scalar) -> $owned {
                or_panic(self.try_scale(alpha))
            }
        }

        impl<T: Element<Scalar = $scalar>> Mul<$left> for $scalar {
            type Output = $owned;

            #[track_caller]
            fn mul(self, right: $left) -> $owned {
                or_panic(right.try_scale(self))
            }
        }
    )*};
}

macro_rules! assigning {
    ($($target:ty => $owned:ty;)*) => {$(
        impl<T: Element, R: Arithmetic<Element = T, Structure = General, Owned = $owned>> AddAssign<R> for $target {
            #[track_caller]
            fn add_assign(&mut self, right: R) {
                or_panic(accumulate(self.into(), 1.0, right.operand()))
            }
        }

        impl<T: Element, R: Arithmetic<Element = T, Structure = General, Owned = $owned>> SubAssign<R> for $target {
            #[track_caller]
            fn sub_assign(&mut self, right: R) {
                or_panic(accumulate(self.into(), -1.0, right.operand()))
            }
        }

        impl<T: Element> MulAssign<T::Scalar> for $target {
            #[track_caller]
            fn mul_assign(&mut self, alpha: T::Scalar) {
                or_panic(rescale::<T>(self.into(), alpha))
            }
        }

        impl<T: Element> DivAssign<T::Scalar> for $target {
            #[track_caller]
            fn div_assign(&mut self, divisor: T::Scalar) {
                or_panic(divide::<T>(self.into(), divisor))
            }
        }
    )*};
}

products! {
    Matrix<T>;
    &Matrix<T>;
    MatrixRef<'_, T, S>, S;
}

elementwise! {
    Matrix<T> => Matrix<T>;
    &Matrix<T> => Matrix<T>;
    MatrixRef<'_, T> => Matrix<T>;
    Vector<T> => Vector<T>;
    &Vector<T> => Vector<T>;
    VectorRef<'_, T> => Vector<T>;
}

assigning! {
    Matrix<T> => Matrix<T>;
    MatrixMut<'_, T> => Matrix<T>;
    Vector<T> => Vector<T>;
    VectorMut<'_, T> => Vector<T>;
}
