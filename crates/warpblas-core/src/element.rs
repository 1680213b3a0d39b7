//! The types that a matrix can hold.

use std::fmt::{self, Debug, Display};

use half::{bf16, f16};
use num_complex::{Complex, Complex64};

use crate::{Coefficient, e4m3, e5m2};

/// A [`Storable`] type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are the types'; C32 is two f32")]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    C32,
    C64,
    I8,
    I32,
    E4M3,
    E5M2,
}

impl DType {
    /// Every [`Element`] type. The others are only copied, converted, and multiplied by [`Matmul`](crate::Matmul).
    pub const ALL: [Self; 6] = [Self::F16, Self::BF16, Self::F32, Self::F64, Self::C32, Self::C64];

    /// The size of an element.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::E4M3 | Self::E5M2 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// The type that arithmetic on it is done in.
    pub const fn scalar(self) -> Self {
        match self {
            Self::F16 | Self::BF16 | Self::E4M3 | Self::E5M2 => Self::F32,
            Self::I8 => Self::I32,
            _ => self,
        }
    }

    /// The real type of that arithmetic, unless it is on integers.
    pub const fn real(self) -> Self {
        if matches!(self, Self::F64 | Self::C64) { Self::F64 } else { Self::F32 }
    }

    /// Whether it is `C32` or `C64`. Their elements are aligned to one part only, as in C.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether it is `F16` or `BF16`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether it is `E4M3` or `E5M2`.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    /// Whether it is `I8` or `I32`.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I32)
    }

    /// Its name in messages and in the names of kernels.
    pub const fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64", "c32", "c64", "i8", "i32", "e4m3", "e5m2"][self as usize]
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
    pub trait Combination<B, C> {}
}

/// A type that a matrix can hold, upload, download and copy: an [`Element`], `i8`, `i32`, [`e4m3`] or [`e5m2`].
pub trait Storable: sealed::Sealed + bytemuck::Pod + Debug + Display + Default + PartialEq + Send + Sync {
    /// A short name: `f16`, `bf16`, `f32`, `f64`, `c32` (two `f32`), `c64`, `i8`, `i32`, `e4m3` or `e5m2`.
    const NAME: &'static str = Self::DTYPE.name();

    #[doc(hidden)]
    const DTYPE: DType;
}

/// A type that the routines compute on: `f16`, `bf16`, `f32`, `f64`, or with the feature `num-complex-0_4`,
/// `Complex<f32>` and `Complex<f64>`.
pub trait Element: Storable {
    /// The type of alpha, beta and sums: `f32` for the 16-bit types, and the type itself otherwise.
    type Scalar: Field<Real = Self::Real>;
    /// The type of a norm: `f32` or `f64`.
    type Real: Real;

    /// They have no names of their own here, as those would clash with the traits that programs put beside this one.
    #[doc(hidden)]
    const ZERO_AND_ONE: [Self; 2];

    /// The nearest value to `re + im i`, for code that is generic over the type. A real type drops `im`. For zero, one
    /// and negation, import `warpblas::generic::Number`.
    #[inline]
    fn from_re_im(re: f64, im: f64) -> Self {
        Self::from_c64(Complex64::new(re, im))
    }

    /// The real part and the imaginary part.
    #[inline]
    fn to_re_im(self) -> (f64, f64) {
        let Complex64 { re, im } = self.to_c64();
        (re, im)
    }

    /// The same value in the widest type, which holds every element exactly. It names a 0.x crate, so it is not promised.
    #[doc(hidden)]
    fn to_c64(self) -> Complex64;

    /// The nearest value. A real type drops the imaginary part. It is not promised either.
    #[doc(hidden)]
    fn from_c64(value: Complex64) -> Self;
}

/// The four types of classical BLAS: `f32`, `f64`, `Complex<f32>` and `Complex<f64>`.
pub trait Field: Element<Scalar = Self> {}

/// `f32` and `f64`.
pub trait Real: Field<Real = Self> + PartialOrd + Into<f64> {}

/// A type that a matrix can be quantised to: [`e4m3`], [`e5m2`] or `i8`.
pub trait QuantizedElement: Storable {}

impl QuantizedElement for e4m3 {}
impl QuantizedElement for e5m2 {}
impl QuantizedElement for i8 {}

/// A type that products are summed in, and so that of an alpha or a beta: a [`Field`], or `i32`.
pub trait Accumulator: Storable {
    #[doc(hidden)]
    fn coefficient(self) -> Coefficient;
}

/// A matrix of this type times one of type `B` can be stored as `C`.
///
/// | this | `B` | `C` | summed in |
/// |---|---|---|---|
/// | any [`Element`] | the same | the same | its [`Scalar`](Element::Scalar) |
/// | `f16`, `bf16` | the same | `f32` | `f32` |
/// | [`e4m3`], [`e5m2`] | either | `f16`, `bf16`, `f32` | `f32` |
/// | `i8` | `i8` | `i32` | `i32`, wrapping |
#[diagnostic::on_unimplemented(
    message = "there is no product of `{Self}` and `{B}` into `{C}`",
    label = "`matmul` does not have this mixture of types",
    note = "`matmul` multiplies: any float or complex type by itself into itself; `f16` or `bf16` by itself into `f32`; \
            `e4m3` or `e5m2` by either into `f16`, `bf16` or `f32`; and `i8` by `i8` into `i32`",
    note = "`Handle::convert` changes the type of a matrix"
)]
pub trait Factor<B, C>: Storable + sealed::Combination<B, C> {
    /// The type of the sums, of alpha and of beta.
    type Sum: Accumulator;
}

macro_rules! storables {
    ($($ty:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $ty {}
        impl Storable for $ty {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

storables! {
    f16: F16, bf16: BF16, f32: F32, f64: F64, Complex<f32>: C32, Complex<f64>: C64, i8: I8, i32: I32, e4m3: E4M3, e5m2: E5M2
}

macro_rules! elements {
    ($($ty:ty: $scalar:ty, $real:ty, $units:expr, $widen:expr, $narrow:expr;)*) => {$(
        impl Element for $ty {
            type Scalar = $scalar;
            type Real = $real;
            const ZERO_AND_ONE: [Self; 2] = $units;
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
    f16: f32, f32, [f16::ZERO, f16::ONE],
        |x: f16| f64::from(x.to_f32()).into(), |z: Complex64| f16::from_f32(round_to_odd(z.re));
    bf16: f32, f32, [bf16::ZERO, bf16::ONE],
        |x: bf16| f64::from(x.to_f32()).into(), |z: Complex64| bf16::from_f32(round_to_odd(z.re));
    f32: f32, f32, [0.0, 1.0], |x| f64::from(x).into(), |z: Complex64| z.re as f32;
    f64: f64, f64, [0.0, 1.0], Complex64::from, |z: Complex64| z.re;
    Complex<f32>: Self, f32, [Self::ZERO, Self::ONE],
        |z: Self| Complex::new(z.re.into(), z.im.into()), |z: Complex64| Complex::new(z.re as f32, z.im as f32);
    Complex<f64>: Self, f64, [Self::ZERO, Self::ONE], |z| z, |z| z;
}

impl Field for f32 {}
impl Field for f64 {}
impl Field for Complex<f32> {}
impl Field for Complex<f64> {}
impl Real for f32 {}
impl Real for f64 {}

impl<T: Field> Accumulator for T {
    #[inline]
    fn coefficient(self) -> Coefficient {
        Coefficient::Host(self.to_c64())
    }
}

impl Accumulator for i32 {
    #[inline]
    fn coefficient(self) -> Coefficient {
        Coefficient::real(self.into())
    }
}

impl<T: Element> sealed::Combination<T, T> for T {}
impl<T: Element> Factor<T, T> for T {
    type Sum = T::Scalar;
}

macro_rules! mixed_products {
    ($($a:ty, $b:ty, $sum:ty => $($c:ty),*;)*) => {
        $($(
            impl sealed::Combination<$b, $c> for $a {}
            impl Factor<$b, $c> for $a {
                type Sum = $sum;
            }
        )*)*

        impl DType {
            /// The types of a, b and c in each product that has more than one.
            pub const MIXTURES: &[[Self; 3]] = &[$($([<$a>::DTYPE, <$b>::DTYPE, <$c>::DTYPE],)*)*];
        }
    };
}

mixed_products! {
    f16, f16, f32 => f32;
    bf16, bf16, f32 => f32;
    i8, i8, i32 => i32;
    e4m3, e4m3, f32 => f16, bf16, f32;
    e4m3, e5m2, f32 => f16, bf16, f32;
    e5m2, e4m3, f32 => f16, bf16, f32;
    e5m2, e5m2, f32 => f16, bf16, f32;
}

/// Narrows so that a second rounding, to 16 bits or fewer, gives what one rounding would have.
#[inline]
pub fn round_to_odd(value: f64) -> f32 {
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

    #[test]
    fn only_a_complex_type_keeps_both_parts() {
        assert_eq!(Complex::<f32>::from_re_im(1.5, -2.0).to_re_im(), (1.5, -2.0));
        assert_eq!(bf16::from_re_im(257.0, -2.0).to_re_im(), (256.0, 0.0));
    }
}
