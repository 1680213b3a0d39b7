//! The types that a matrix can hold.

use std::fmt::{self, Debug, Display};

use half::{bf16, f16};
use num_complex::{Complex, Complex64};

/// An [`Element`] type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are the types'; C32 is two f32")]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    C32,
    C64,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 6] = [Self::F16, Self::BF16, Self::F32, Self::F64, Self::C32, Self::C64];

    /// The size of an element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// The type that arithmetic on it is done in.
    pub const fn scalar(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The real type of that arithmetic.
    pub const fn real(self) -> Self {
        if matches!(self, Self::F64 | Self::C64) { Self::F64 } else { Self::F32 }
    }

    /// Whether it is `C32` or `C64`. Their elements are aligned to one part only, as in C.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether it is `F16` or `BF16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Its name in messages and in the names of kernels.
    pub const fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64", "c32", "c64"][self as usize]
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A type that a matrix can hold: `f16`, `bf16`, `f32`, `f64`, `Complex<f32>` or `Complex<f64>`.
pub trait Element: sealed::Sealed + bytemuck::Pod + Debug + Display + Default + PartialEq + Send + Sync {
    /// The type of alpha, beta and sums: `f32` for the 16-bit types, and the type itself otherwise.
    type Scalar: Field<Real = Self::Real>;
    /// The type of a norm: `f32` or `f64`.
    type Real: Real;

    /// A short name: `f16`, `bf16`, `f32`, `f64`, `c32` (two `f32`) or `c64`.
    const NAME: &'static str = Self::DTYPE.name();

    #[doc(hidden)]
    const DTYPE: DType;

    /// The same value in the widest type, which holds every element exactly.
    fn to_c64(self) -> Complex64;

    /// The nearest value. A real type drops the imaginary part.
    fn from_c64(value: Complex64) -> Self;
}

/// The four types of classical BLAS: `f32`, `f64`, `Complex<f32>` and `Complex<f64>`.
pub trait Field: Element<Scalar = Self> {}

/// `f32` and `f64`.
pub trait Real: Field<Real = Self> + PartialOrd + Into<f64> {}

macro_rules! elements {
    ($($ty:ty: $dtype:ident, $scalar:ty, $real:ty, $widen:expr, $narrow:expr;)*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            type Scalar = $scalar;
            type Real = $real;
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_c64(self) -> Complex64 {
                $widen(self)
            }
            #[inline]
            fn from_c64(value: Complex64) -> Self {
                $narrow(value)
            }
        }
    )*};
}

elements! {
    f16: F16, f32, f32, |x: f16| f64::from(x.to_f32()).into(), |z: Complex64| f16::from_f32(round_to_odd(z.re));
    bf16: BF16, f32, f32, |x: bf16| f64::from(x.to_f32()).into(), |z: Complex64| bf16::from_f32(round_to_odd(z.re));
    f32: F32, f32, f32, |x| f64::from(x).into(), |z: Complex64| z.re as f32;
    f64: F64, f64, f64, Complex64::from, |z: Complex64| z.re;
    Complex<f32>: C32, Self, f32,
        |z: Self| Complex::new(z.re.into(), z.im.into()), |z: Complex64| Complex::new(z.re as f32, z.im as f32);
    Complex<f64>: C64, Self, f64, |z| z, |z| z;
}

impl Field for f32 {}
impl Field for f64 {}
impl Field for Complex<f32> {}
impl Field for Complex<f64> {}
impl Real for f32 {}
impl Real for f64 {}

/// Narrows so that a second rounding, to 16 bits, gives what one rounding would have.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_to_16_bits_rounds_once() {
        let just_over = |tie: f64| Complex64::from(1.0 + tie + 2f64.powi(-40));
        assert_eq!(f16::from_c64(just_over(2f64.powi(-11))).to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(bf16::from_c64(just_over(2f64.powi(-8))).to_f64(), 1.0 + 2f64.powi(-7));
        assert_eq!(bf16::from_c64((1.0 + 2f64.powi(-8)).into()), bf16::ONE);
        assert_eq!(f16::from_c64((-1e-300).into()).to_bits(), 0x8000);
        assert_eq!(bf16::from_c64(1e300.into()), bf16::INFINITY);
    }
}
