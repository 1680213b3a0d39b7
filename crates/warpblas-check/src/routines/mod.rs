//! A sweep for each routine and type.
//!
//! Only the line that makes the call is generic; operands and oracles take their type as a value.

mod products;

use num_complex::{Complex32, Complex64};
use warpblas::{Element, Field, MathMode, Side, bf16, f16};

use crate::operand::{At, Placed};
use crate::{Case, Context};

const SIDES: [Side; 2] = [Side::Left, Side::Right];
const MATH_MODES: [MathMode; 5] =
    [MathMode::Default, MathMode::Default, MathMode::Default, MathMode::Pedantic, MathMode::Fast];

/// The slowest come first, so that no thread is left working alone at the end.
pub fn cases() -> Vec<Case> {
    let lists = [
        element::<bf16>(),
        element::<f16>(),
        field::<Complex64>(),
        field::<Complex32>(),
        field::<f64>(),
        field::<f32>(),
    ];
    lists.into_iter().flatten().collect()
}

fn element<T: Element>() -> Vec<Case> {
    [products::element_cases::<T>()].into_iter().flatten().collect()
}

fn field<T: Field>() -> Vec<Case> {
    [element::<T>(), products::field_cases::<T>()].into_iter().flatten().collect()
}

/// The multiply-adds that one call of a sweep may cost, the oracle's included.
fn volume(context: &Context, dtype: warpblas_core::DType) -> usize {
    let real = if context.handle.device().raw_context().is_some() { 1 << 24 } else { 1 << 22 };
    real / dtype.scalar().bytes() * 4
}

/// Whether the oracle computes this element of a result: all of them, unless that takes too long.
fn is_sampled(rows: usize, cols: usize, depth: usize, at: At) -> bool {
    let on_edge = at.row == 0 || at.col == 0 || at.row == rows - 1 || at.col == cols - 1;
    // A prime, so that the sample meets each place in a tile.
    rows * cols * depth <= 1 << 28 || on_edge || (at.row * 31 + at.col * at.col).is_multiple_of(509)
}

/// A trial's operands, as the array that its routine takes.
fn all<'a, 'b, const N: usize>(placed: &'a mut [Placed<'b>]) -> &'a mut [Placed<'b>; N] {
    placed.try_into().expect("the trial has as many operands as its routine")
}
