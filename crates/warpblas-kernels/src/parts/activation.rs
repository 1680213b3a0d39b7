//! ReLU, GELU and SiLU.
//!
//! GELU's tanh form and SiLU are both `x / (1 + exp(-z))`, with `z` an odd polynomial in `x`. Unlike `1 + tanh`,
//! that keeps its relative accuracy down the negative tail. The result is within 8 roundings of the function's
//! value at a point within 8 roundings of `x`, except that one under 512 times the smallest normal number may be zero.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use warpblas_core::Activation;
use warpblas_ptx::build::*;

use super::{Precision, ROUNDER};

/// The activations that change something.
pub(crate) const ACTIVATIONS: [Activation; 3] = [Activation::Relu, Activation::Gelu, Activation::Silu];

/// GELU's `z` is `x (GELU[0] + GELU[1] x²)`.
const GELU: [f64; 2] = [FRAC_2_SQRT_PI * SQRT_2, FRAC_2_SQRT_PI * SQRT_2 * 0.044715];

/// `activation(x)`, without a branch. In `f32`, GELU takes eight instructions, of which two are special functions.
pub(crate) fn activate<F: Precision>(activation: Activation, x: Val<F>) -> Val<F> {
    match activation {
        Activation::None => x,
        // `max` would drop a NaN.
        Activation::Relu => x.lt(F::from(0.0)).select(val(F::from(0.0)), x),
        Activation::Gelu | Activation::Silu if size_of::<F>() == 4 => gated_f32(activation, x.bitcast()).bitcast(),
        Activation::Gelu | Activation::Silu => gated_f64(activation, x.bitcast()).bitcast(),
        _ => unreachable!("{activation:?} has no kernel"),
    }
}

fn gated_f32(activation: Activation, x: Val<f32>) -> Val<f32> {
    let [linear, cubic, unit] = [GELU[0], GELU[1], 1.0].map(|factor| (-LOG2_E * factor) as f32);
    let power = x * if activation == Activation::Gelu { (x * x).mul_add(cubic, linear) } else { val(unit) };
    // -Inf must not meet the gate's zero. A NaN is lost in `max`, but comes through the gate.
    x.max(f32::MIN) * (power.exp2_approx() + 1.0).recip_approx()
}

fn gated_f64(activation: Activation, x: Val<f64>) -> Val<f64> {
    /// `exp` of this is finite, and that of its negative is lost beside one. Beyond it the result is under 512 times the
    /// smallest normal number.
    const REACH: f64 = 709.0;
    let z = if activation == Activation::Gelu { x * (x * x).mul_add(GELU[1], GELU[0]) } else { x };
    z.lt(-REACH).select(val(-0.0), x / (exp(-z.min(REACH)) + 1.0))
}

/// `exp(x)` within 3 roundings, where that is a normal number.
fn exp(x: Val<f64>) -> Val<f64> {
    /// What `LN_2` lacks.
    const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
    /// The next term of the series is under 2^-57.
    const DEGREE: u64 = 13;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let twos = shifted - ROUNDER;
    let rest = twos.mul_add(-LN_2_REST, twos.mul_add(-LN_2, x));
    let term = |degree: u64| 1.0 / (1..=degree).product::<u64>() as f64;
    let series = (0..DEGREE).rev().fold(val(term(DEGREE)), |sum, degree| sum.mul_add(rest, term(degree)));
    series * ((shifted.bitcast::<u64>() + 1023) << 52).bitcast::<f64>()
}
