//! What a [`Matmul`] makes of its sums: the scales, the addend, the bias and the activation.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use warpblas_core::{Activation, Broadcast, Coefficient, Element, Matmul, Operand, Product};

use crate::line::{address_of, element};
use crate::number::{Factor, Number, Stored, load, store};

/// Writes c, one matrix of type `T`, from `sums` in the wide type.
pub unsafe fn finish<T: Stored>(op: &Matmul, sums: &Operand) {
    let Product { alpha, beta, c, .. } = &op.product;
    // SAFETY: the caller's promise.
    unsafe {
        let [alpha, beta] = [alpha, beta].map(|coefficient| Factor::<T::Wide>::read(*coefficient));
        for_elements(c, |row, col| {
            let mut value = T::Wide::ZERO;
            if !alpha.is_zero() {
                let [first, second] = op.scales.map(|scales| {
                    <T::Wide as Number>::Part::from_c64(f64::from(value_at(scales, row, col).unwrap_or(1f32)).into())
                });
                value = Factor { value: alpha.value.scaled(first * second) }.times(load(address_of(sums, row, col)));
            }
            if !beta.is_zero() {
                value += beta.times(element::<T>(&op.addend, row, col));
            }
            if let Some(bias) = value_at::<T>(op.bias, row, col) {
                value += bias.widen();
            }
            if op.activation != Activation::None {
                value = T::Wide::from_c64(activate(op.activation, value.re().into()).into());
            }
            store(address_of(c, row, col), T::narrow(value));
        });
    }
}

/// The same for `i32`.
pub unsafe fn finish_integers(op: &Matmul, sums: &Operand) {
    let Product { alpha, beta, c, .. } = &op.product;
    // SAFETY: the caller's promise.
    unsafe {
        let [alpha, beta] = [integer(*alpha), integer(*beta)];
        for_elements(c, |row, col| {
            let addend = if beta == 0 { 0 } else { load(address_of(&op.addend, row, col)) };
            let scaled = alpha.wrapping_mul(load(address_of(sums, row, col))).wrapping_add(beta.wrapping_mul(addend));
            store(address_of(c, row, col), scaled.wrapping_add(value_at(op.bias, row, col).unwrap_or(0)));
        });
    }
}

/// The alpha or the beta of a product of integers.
pub unsafe fn integer(coefficient: Coefficient) -> i32 {
    match coefficient {
        Coefficient::Host(value) => value.re as i32,
        // SAFETY: the caller's promise.
        Coefficient::Device { address, .. } => unsafe { load(address) },
    }
}

#[inline(always)]
unsafe fn value_at<T: Copy>(values: Option<Broadcast>, row: usize, col: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    values.map(|values| unsafe { load(values.address_of(row, col)) })
}

/// Visits each element of `c` in the order of its memory.
#[inline(always)]
fn for_elements(c: &Operand, mut visit: impl FnMut(usize, usize)) {
    let upright = c.runs_down_columns();
    let (lines, length) = if upright { (c.cols, c.rows) } else { (c.rows, c.cols) };
    for line in 0..lines {
        for place in 0..length {
            let (row, col) = if upright { (place, line) } else { (line, place) };
            visit(row, col);
        }
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    // Unlike `1 + tanh`, this keeps its relative accuracy down the negative tail.
    let gated = |z: f64| if x == f64::NEG_INFINITY { -0.0 } else { x / (1.0 + (-z).exp()) };
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::None | Activation::Relu => x,
        Activation::Gelu => gated(FRAC_2_SQRT_PI * SQRT_2 * x * (1.0 + 0.044715 * x * x)),
        Activation::Silu => gated(x),
        _ => unreachable!("{activation:?} has no loop"),
    }
}
