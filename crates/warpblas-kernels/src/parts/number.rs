//! Real and complex arithmetic behind one type, so that no kernel is written twice.

use std::ops::{Add, Mul, Neg, Sub};

use half::{bf16, f16};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::widen_half;

/// `f32` or `f64`: the type of each part of a [`Number`].
pub(crate) trait Precision: Float + From<f32> {}
impl Precision for f32 {}
impl Precision for f64 {}

/// Adding it rounds a number under 2^51 to an integer, which then stands in the low word, in two's complement.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

/// 2 to the power `single` in `f32`, and `double` in `f64`.
pub(crate) fn two_to<F: Precision>([single, double]: [i32; 2]) -> Val<F> {
    if size_of::<F>() == 4 { val(2f32.powi(single)).bitcast() } else { val(2f64.powi(double)).bitcast() }
}

/// A number in registers. Whether it has an imaginary part is settled when the kernel is built.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number<F> {
    pub re: Val<F>,
    pub im: Option<Val<F>>,
}

impl<F: Precision> Number<F> {
    /// A real constant, with an imaginary part if `dtype` has one.
    pub fn constant(dtype: DType, value: f32) -> Self {
        Self { re: val(F::from(value)), im: dtype.is_complex().then(|| val(F::from(0.0))) }
    }

    pub fn real(re: Val<F>) -> Self {
        Self { re, im: None }
    }

    /// The real part, and the imaginary part if there is one.
    pub fn from_parts(parts: &[Val<F>]) -> Self {
        Self { re: parts[0], im: parts.get(1).copied() }
    }

    pub fn parts(self) -> Vec<Val<F>> {
        std::iter::once(self.re).chain(self.im).collect()
    }

    /// Applies `f` to each part.
    pub fn map<G>(self, f: impl Fn(Val<F>) -> Val<G>) -> Number<G> {
        Number { re: f(self.re), im: self.im.map(f) }
    }

    /// Applies `f` to matching parts of two numbers of one type.
    pub fn zip(self, other: Self, f: impl Fn(Val<F>, Val<F>) -> Val<F>) -> Self {
        assert_eq!(self.im.is_some(), other.im.is_some(), "a real and a complex number have no matching parts");
        Self { re: f(self.re, other.re), im: self.im.zip(other.im).map(|(a, b)| f(a, b)) }
    }

    /// `a` where `condition` holds and `b` elsewhere.
    pub fn select(condition: Val<bool>, a: Self, b: Self) -> Self {
        a.zip(b, |a, b| condition.select(a, b))
    }

    /// Reads an element. Complex ones are read a part at a time, as they are aligned to one part only.
    #[track_caller]
    pub fn load(dtype: DType, at: Global) -> Self {
        let re = match dtype {
            DType::F16 | DType::BF16 => widen_half(dtype, at.load()).cast(),
            DType::F32 | DType::C32 => at.load::<f32>().cast(),
            DType::F64 | DType::C64 => at.load::<f64>().cast(),
            other => unreachable!("{other} is not an element type"),
        };
        let im = dtype.is_complex().then(|| Self::load(dtype.real(), at.offset(dtype.real().bytes() as i64)).re);
        Self { re, im }
    }

    /// Rounds to `dtype` and writes an element. The 16-bit types are rounded from `f32`.
    #[track_caller]
    pub fn store(self, dtype: DType, at: Global) {
        match dtype {
            DType::F16 => at.store(self.re.bitcast::<f32>().cast::<f16>()),
            DType::BF16 => at.store(round_to_bf16(self.re.bitcast())),
            DType::F32 | DType::C32 => at.store(self.re.cast::<f32>()),
            DType::F64 | DType::C64 => at.store(self.re.cast::<f64>()),
            other => unreachable!("{other} is not an element type"),
        }
        if dtype.is_complex() {
            let im = Self::real(self.im.unwrap_or(val(F::from(0.0))));
            im.store(dtype.real(), at.offset(dtype.real().bytes() as i64));
        }
    }

    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    pub fn conj_if(self, condition: Val<bool>) -> Self {
        Self { im: self.im.map(|im| condition.select(-im, im)), ..self }
    }

    /// Without its imaginary part where `condition` holds, as on a Hermitian diagonal.
    pub fn real_if(self, condition: Val<bool>) -> Self {
        Self { im: self.im.map(|im| condition.select(val(F::from(0.0)), im)), ..self }
    }

    /// `|re| + |im|`, by which BLAS and LAPACK compare sizes.
    pub fn abs_sum(self) -> Val<F> {
        self.im.map_or(self.re.abs(), |im| self.re.abs() + im.abs())
    }

    pub fn is_zero(self) -> Val<bool> {
        let zero = F::from(0.0);
        self.im.map_or(self.re.eq(zero), |im| self.re.eq(zero) & im.eq(zero))
    }

    /// The same for a number of `dtype`, which may be an integer.
    pub fn is_zero_as(self, dtype: DType) -> Val<bool> {
        if dtype.is_integer() { self.integer().eq(0) } else { self.is_zero() }
    }

    /// An integer in the bits of an `f32`, which is how kernels for several types carry one.
    pub fn from_integer(value: Val<i32>) -> Self {
        Self::real(value.bitcast())
    }

    pub fn integer(self) -> Val<i32> {
        self.re.bitcast()
    }

    /// `self * b + c`, in fused multiply-adds.
    pub fn mul_add(self, b: Self, c: Self) -> Self {
        let re = self.re.mul_add(b.re, c.re);
        match (self.im, b.im, c.im) {
            (Some(a_im), Some(b_im), Some(c_im)) => {
                Self { re: (-a_im).mul_add(b_im, re), im: Some(a_im.mul_add(b.re, self.re.mul_add(b_im, c_im))) }
            }
            (None, None, None) => Self::real(re),
            _ => unreachable!("a sum of products has one type"),
        }
    }

    /// The same, but where `self` `is_real` its implied zero is not multiplied, since that would turn an infinity in `b`
    /// into a NaN.
    pub fn mul_add_real_if(self, is_real: Val<bool>, b: Self, c: Self) -> Self {
        let by_real = b.zip(c, |b, c| self.re.mul_add(b, c));
        let (Some(a_im), Some(b_im), Some(im)) = (self.im, b.im, by_real.im) else { return by_real };
        Self::select(is_real, by_real, Self { re: (-a_im).mul_add(b_im, by_real.re), im: Some(a_im.mul_add(b.re, im)) })
    }

    /// `self * x` for a coefficient: with no imaginary part it keeps an infinite part of `x` out of the other.
    pub fn scale(self, x: Self) -> Self {
        let by_real = x.map(|part| self.re * part);
        self.im.map_or(by_real, |im| Self::select(im.eq(F::from(0.0)), by_real, self * x))
    }
}

/// Rounds to nearest even with integers, because sm_75 has no such conversion.
pub(crate) fn round_to_bf16(x: Val<f32>) -> Val<bf16> {
    let bits = x.bitcast::<u32>();
    let rounded = bits + 0x7fff + ((bits >> 16) & 1);
    x.is_nan().select(val(0x7fff_0000), rounded).split()[1]
}

impl<F: Precision> Add for Number<F> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }
}

impl<F: Precision> Sub for Number<F> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a - b)
    }
}

impl<F: Precision> Neg for Number<F> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl<F: Precision> Mul for Number<F> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        match (self.im, other.im) {
            (Some(a_im), Some(b_im)) => {
                Self { re: (-a_im).mul_add(b_im, self.re * other.re), im: Some(a_im.mul_add(other.re, self.re * b_im)) }
            }
            (None, _) => other.map(|part| self.re * part),
            (_, None) => self.map(|part| part * other.re),
        }
    }
}

/// A [`Number`] that can be assigned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NumberVar<F> {
    re: Var<F>,
    im: Option<Var<F>>,
}

impl<F: Precision> NumberVar<F> {
    pub fn new(initial: Number<F>) -> Self {
        Self { re: Var::new(initial.re), im: initial.im.map(Var::new) }
    }

    pub fn zero(dtype: DType) -> Self {
        Self::new(Number::constant(dtype, 0.0))
    }

    pub fn zeros(dtype: DType, len: u32) -> Vec<Self> {
        (0..len).map(|_| Self::zero(dtype)).collect()
    }

    pub fn get(self) -> Number<F> {
        Number { re: self.re.get(), im: self.im.map(Var::get) }
    }

    pub fn set(self, value: Number<F>) {
        self.re.set(value.re);
        if let Some(im) = self.im {
            im.set(value.im.unwrap_or(val(F::from(0.0))));
        }
    }
}
