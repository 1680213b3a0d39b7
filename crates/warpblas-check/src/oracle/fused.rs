//! The bounds of products with mixed types and activations.

use std::f64::consts::PI;

use warpblas::{Activation, MathMode};
use warpblas_core::DType;

use super::{Bound, Sum};
use crate::operand::{At, Format, Operand, power_of_two};

/// Hopper's tensor cores sum this much of k in FP8 before that is added to an `f32`.
const FP8_DEPTH: usize = 128;
/// The fraction bits that they keep meanwhile.
const FP8_FRACTION_BITS: i32 = 13;

impl Bound {
    /// For a product of `input`s that is stored as `output`.
    pub fn for_matmul(
        [input, output]: [DType; 2],
        depth: usize,
        math: MathMode,
        on_gpu: bool,
        zero_mean: bool,
    ) -> Self {
        let own = Self::for_product(if input.is_fp8() { DType::F16 } else { output }, depth, math, on_gpu, zero_mean);
        let summed = if input.is_half() { Self::for_product(input, depth, math, on_gpu, false) } else { own };
        Self {
            dtype: output,
            absolute: if input == output { own } else { Self::new(output, depth) }.absolute,
            ..summed
        }
    }

    /// The same where tensor cores sum FP8. A subnormal input must count as the smallest normal one in [`Sum::size`].
    pub fn with_fp8_sums(self, depth: usize) -> Self {
        self.widened((depth.min(FP8_DEPTH) + 8) as f64 * power_of_two(-FP8_FRACTION_BITS))
    }

    /// As [`Self::check_all`], where the result is a function of what is `expected`.
    pub(crate) fn check_activated(
        &self,
        activation: Activation,
        result: &Operand,
        expected: &dyn Fn(At) -> Option<Sum>,
    ) -> Result<(), String> {
        if activation == Activation::None {
            return self.check_all(result, expected);
        }
        let sums = Format::of(self.dtype.scalar());
        // In `f64` the oracle's own function is no more accurate than the contract's.
        let (roundings, flushed) = match (activation, self.dtype) {
            (Activation::Relu, _) => (1.0, 0.0),
            (_, DType::F64) => (16.0, 512.0),
            _ => (8.0, 512.0),
        };
        let (relative, f) = (roundings * sums.unit_roundoff(), |x| activate(activation, x));
        let activated = |sum: Sum| {
            let x = sum.rounded().re;
            let reach = self.relative * sum.size + (self.absolute - Format::of(self.dtype).smallest() / 2.0).max(0.0);
            let reach = if x.is_finite() { reach + relative * (x.abs() + reach) } else { 0.0 };
            // The function is furthest from its value at an end of the interval, or where it turns.
            let points = [x - reach, x + reach, turning_point(activation).max(x - reach).min(x + reach)];
            let spread = points.into_iter().map(|point| (f(point) - f(x)).abs()).fold(0.0, f64::max);
            Sum::of(f(x).into()).with_size(spread + relative * (f(x).abs() + spread))
        };
        let absolute = flushed * sums.smallest_normal() + Format::of(self.dtype).smallest();
        Self { relative: 1.0, absolute, overall: None, ..*self }.check_all(result, &|at| expected(at).map(activated))
    }
}

/// The activation, from its definition.
pub fn activate(activation: Activation, x: f64) -> f64 {
    // `(1 + tanh(y)) / 2`, without its cancellation for negative `y`.
    let gate = |y: f64| if y < 0.0 { (2.0 * y).exp() / ((2.0 * y).exp() + 1.0) } else { (1.0 + y.tanh()) / 2.0 };
    match activation {
        _ if x.is_nan() => x,
        _ if x == f64::NEG_INFINITY => 0.0,
        Activation::Gelu => x * gate((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
        Activation::Silu => x * gate(x / 2.0),
        _ => x.max(0.0),
    }
}

/// Where the function is least.
fn turning_point(activation: Activation) -> f64 {
    match activation {
        Activation::Gelu => -0.752_461_422,
        Activation::Silu => -1.278_464_543,
        _ => 0.0,
    }
}
