//! Arithmetic on elements.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use half::{bf16, f16};
use num_complex::{Complex, Complex64};
use warpblas_core::{Coefficient, Element};

use crate::direct::Direct;

/// An element as it lies in memory.
pub trait Stored: Element {
    /// The type that arithmetic on it is done in.
    type Wide: Number;
    const COMPLEX: bool = Self::DTYPE.is_complex();

    fn widen(self) -> Self::Wide;
    fn narrow(value: Self::Wide) -> Self;
}

/// `f32`, `f64` and their complex types.
pub trait Number:
    Stored<Wide = Self>
    + Direct
    + Neg<Output = Self>
    + Add<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + Sub<Output = Self>
    + Mul<Output = Self>
{
    type Part: Number + PartialOrd + Into<f64> + Div<Output = Self::Part>;
    const ZERO: Self;
    const ONE: Self;

    /// A real type drops `im`.
    fn from_parts(re: Self::Part, im: Self::Part) -> Self;
    fn re(self) -> Self::Part;
    fn im(self) -> Self::Part;
    fn conj_if(self, conjugate: bool) -> Self;
    /// Itself, or else positive zero. It masks bits, as a branch would keep loops from vectorising.
    fn kept_if(self, keep: bool) -> Self;
    /// `|re| + |im|`.
    fn magnitude(self) -> Self::Part;
    /// Whether its size is finite and has full precision.
    fn is_normal(self) -> bool;
    /// A true quotient, which overflows only if the result does.
    fn over(self, divisor: Self) -> Self;

    #[inline(always)]
    fn scaled(self, factor: Self::Part) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    #[inline(always)]
    fn real_part(self) -> Self {
        Self::from_parts(self.re(), Self::Part::ZERO)
    }
}

impl Stored for f16 {
    type Wide = f32;

    /// Without branches or calls, unlike `to_f32`, so that loops over it vectorise.
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let (sign, rest) = ((bits & 0x8000) << 16, bits & 0x7fff);
        let subnormal = (rest as i32 as f32 * f16::MIN_POSITIVE_SUBNORMAL.to_f32_const()).to_bits();
        let bias = if rest >= 0x7c00 { 255 - 31 } else { 127 - 15 };
        f32::from_bits(sign | if rest < 0x400 { subnormal } else { (rest << 13) + (bias << 23) })
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Stored for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

macro_rules! numbers {
    ($($real:ty),*) => {$(
        numbers!(@stored $real, Complex<$real>);

        impl Number for $real {
            type Part = Self;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn from_parts(re: Self, _: Self) -> Self { re }
            #[inline(always)]
            fn re(self) -> Self { self }
            #[inline(always)]
            fn im(self) -> Self { 0.0 }
            #[inline(always)]
            fn conj_if(self, _: bool) -> Self { self }
            #[inline(always)]
            fn kept_if(self, keep: bool) -> Self { Self::from_bits(self.to_bits() & if keep { !0 } else { 0 }) }
            #[inline(always)]
            fn magnitude(self) -> Self { self.abs() }
            #[inline(always)]
            fn is_normal(self) -> bool { <$real>::is_normal(self) }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self { self / divisor }
        }

        impl Number for Complex<$real> {
            type Part = $real;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn from_parts(re: $real, im: $real) -> Self { Self::new(re, im) }
            #[inline(always)]
            fn re(self) -> $real { self.re }
            #[inline(always)]
            fn im(self) -> $real { self.im }
            #[inline(always)]
            fn conj_if(self, conjugate: bool) -> Self {
                let sign = <$real>::to_bits(if conjugate { -0.0 } else { 0.0 });
                Self::new(self.re, <$real>::from_bits(self.im.to_bits() ^ sign))
            }
            #[inline(always)]
            fn kept_if(self, keep: bool) -> Self { Self::new(self.re.kept_if(keep), self.im.kept_if(keep)) }
            #[inline(always)]
            fn magnitude(self) -> $real { self.re.abs() + self.im.abs() }
            #[inline(always)]
            fn is_normal(self) -> bool { self.magnitude().is_normal() }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self { Self::from_c64(quotient(self.to_c64(), divisor.to_c64())) }
        }
    )*};
    (@stored $($ty:ty),*) => {$(
        impl Stored for $ty {
            type Wide = Self;
            #[inline(always)]
            fn widen(self) -> Self { self }
            #[inline(always)]
            fn narrow(value: Self) -> Self { value }
        }
    )*};
}

numbers!(f32, f64);

pub const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A power of two that brings `z` to where squares and products of such numbers stay normal.
#[inline]
fn moderating_scale(z: Complex64) -> f64 {
    match z.re.abs().max(z.im.abs()) {
        size if size > power_of_two(400) => power_of_two(-600),
        size if size < power_of_two(-400) => power_of_two(600),
        _ => 1.0,
    }
}

#[inline]
fn quotient(x: Complex64, divisor: Complex64) -> Complex64 {
    if divisor.im == 0.0 {
        return x / divisor.re;
    }
    let (x_scale, divisor_scale) = (moderating_scale(x), moderating_scale(divisor));
    let scaled = (x * x_scale) / (divisor * divisor_scale);
    // Unequal scales never pull in opposite directions, so neither step leaves the range needlessly.
    if x_scale == divisor_scale { scaled } else { scaled * divisor_scale / x_scale }
}

/// An alpha or a beta, once read.
#[derive(Clone, Copy)]
pub struct Factor<S> {
    pub value: S,
}

impl<S: Number> Factor<S> {
    pub const ZERO: Self = Self { value: S::ZERO };
    pub const ONE: Self = Self { value: S::ONE };

    pub unsafe fn read(coefficient: Coefficient) -> Self {
        // SAFETY: the caller promises that the address holds what the coefficient says.
        let value = unsafe {
            match coefficient {
                Coefficient::Host(value) => S::from_c64(value),
                Coefficient::Device { address, real: true, .. } => S::from_parts(load(address), S::Part::ZERO),
                Coefficient::Device { address, conjugate, .. } => load::<S>(address).conj_if(conjugate),
            }
        };
        Self { value }
    }

    #[inline(always)]
    pub fn is_zero(self) -> bool {
        self.value == S::ZERO
    }

    /// A real factor keeps the parts of `x` apart, so that an Inf in one puts no NaN in the other.
    #[inline(always)]
    pub fn times(self, x: S) -> S {
        let (re, im) = (self.value.re(), self.value.im());
        let crossed = S::from_parts(x.im() * im, x.re() * (S::Part::ZERO - im));
        if S::COMPLEX { x.scaled(re) - crossed.kept_if(im != S::Part::ZERO) } else { x.scaled(re) }
    }
}

impl<S: Number> From<Factor<S>> for Coefficient {
    fn from(factor: Factor<S>) -> Self {
        Self::Host(factor.value.to_c64())
    }
}

/// A value at any address. Unlike `read_unaligned`, it costs no call where debug assertions are on.
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
pub unsafe fn load<T: Copy>(address: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { (*(address as *const Unaligned<T>)).0 }
}

#[inline(always)]
pub unsafe fn store<T: Copy>(address: u64, value: T) {
    // SAFETY: the caller's promise.
    unsafe { (*(address as *mut Unaligned<T>)).0 = value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for x in (0..=u16::MAX).map(f16::from_bits) {
            assert!(x.widen().to_bits() == x.to_f32().to_bits() || (x.is_nan() && x.widen().is_nan()), "{x}");
        }
    }

    #[test]
    fn complex_division_holds_over_the_whole_range() {
        let at = |z: Complex64, exponent: i64| z * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
        for top in (-1070..=1020).step_by(10) {
            for bottom in (-1070..=1020).step_by(10).filter(|bottom| (top - bottom as &i64).abs() < 1020) {
                let got = at(Complex::new(-1.0, 7.0), top).over(at(Complex::new(1.0, 3.0), bottom));
                assert_eq!(got, at(Complex::new(2.0, 1.0), top - bottom), "2^{top} / 2^{bottom}");
            }
        }
    }
}
