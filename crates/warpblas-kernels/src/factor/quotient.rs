//! Division without a branch, for the chain of dependent steps from one column to the next.

use warpblas_ptx::build::*;

use crate::parts::{Number, Precision};

/// The power of two that brings `x` to about `2^exponent`, or as near as a normal number can, and its reciprocal.
pub(super) fn normaliser<F: Precision>(x: Val<F>, exponent: i32) -> [Val<F>; 2] {
    let is_single = size_of::<F>() == 4;
    let (bias, shift, high) = if is_single { (127, 23, x.bitcast::<i32>()) } else { (1023, 20, x.split::<i32>()[1]) };
    let biased = (val(2 * bias + exponent) - ((high >> shift) & (2 * bias + 1))).max(1).min(2 * bias - 1);
    [biased, val(2 * bias) - biased]
        .map(|biased| if is_single { (biased << shift).bitcast() } else { Val::join(val(0), biased << shift) })
}

/// The larger of its parts' magnitudes.
pub(super) fn larger_part<F: Precision>(x: Number<F>) -> Val<F> {
    x.im.map_or(x.re.abs(), |im| x.re.abs().max(im.abs()))
}

/// The sum of its parts' squares.
pub(super) fn squared<F: Precision>(x: Number<F>) -> Val<F> {
    x.im.map_or(x.re * x.re, |im| im.mul_add(im, x.re * x.re))
}

/// A number to divide by, of any finite size. Zero gives NaNs.
#[derive(Clone, Copy)]
pub(super) struct Denominator<F> {
    /// The power of two that it, and so each numerator, is multiplied by.
    scale: Val<F>,
    value: Number<F>,
    /// To at least half of the type's digits.
    reciprocal: Number<F>,
}

impl<F: Precision> Denominator<F> {
    pub fn new(value: Number<F>) -> Self {
        let [scale, _] = normaliser(larger_part(value), 0);
        let value = value.map(|part| part * scale);
        let invert = |x: Val<F>| {
            let rough = x.cast::<f32>().recip_approx().cast::<F>();
            if size_of::<F>() == 4 { rough } else { (-x).mul_add(rough, F::from(1.0)).mul_add(rough, rough) }
        };
        let reciprocal = match value.im {
            None => value.map(invert),
            Some(_) => Number::real(invert(squared(value))) * value.conj(),
        };
        Self { scale, value, reciprocal }
    }

    /// An estimate, corrected by its remainder. So a real quotient that the type holds is exact.
    pub fn divide(self, numerator: Number<F>) -> Number<F> {
        let numerator = numerator.map(|part| part * self.scale);
        let estimate = numerator * self.reciprocal;
        (-estimate).mul_add(self.value, numerator).mul_add(self.reciprocal, estimate)
    }
}
