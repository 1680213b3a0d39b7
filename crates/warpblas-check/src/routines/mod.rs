//! A sweep for each routine and type.
//!
//! Only the line that makes the call is generic; operands and oracles take their type as a value.

mod block_scaled;
mod cholesky;
mod elementwise;
mod factor;
mod gemm_rig;
mod grouped;
mod matmul;
mod narrow;
mod products;
mod quantize;
mod ranges;
mod reductions;
mod residues;
mod rotations;
mod triangular;
mod weights;

use num_complex::{Complex32, Complex64};
use warpblas::{Element, Field, MathMode, Real, Side, bf16, f16};

use crate::dice::{Dice, Style};
use crate::operand::{At, Placed};
use crate::{Case, Context, Failure};

const SIDES: [Side; 2] = [Side::Left, Side::Right];
const MATH_MODES: [MathMode; 5] =
    [MathMode::Default, MathMode::Default, MathMode::Default, MathMode::Pedantic, MathMode::Fast];

pub fn cases() -> Vec<Case> {
    let lists =
        [half::<bf16>(), half::<f16>(), field::<Complex64>(), field::<Complex32>(), real::<f64>(), real::<f32>()];
    let mixed = [
        matmul::cases(),
        block_scaled::cases(),
        quantize::cases(),
        narrow::cases(),
        ranges::cases(),
        residues::cases(),
        weights::cases(),
    ];
    lists.into_iter().chain(mixed).flatten().collect()
}

fn element<T: Element>() -> Vec<Case> {
    let lists = [
        products::element_cases::<T>(),
        grouped::cases::<T>(),
        elementwise::cases::<T>(),
        reductions::cases::<T>(),
        rotations::element_cases::<T>(),
    ];
    lists.into_iter().flatten().collect()
}

fn half<T: Element>() -> Vec<Case> {
    element::<T>().into_iter().chain(products::half_cases::<T>()).collect()
}

fn field<T: Field>() -> Vec<Case> {
    let lists = [
        triangular::cases::<T>(),
        cholesky::cases::<T>(),
        factor::cases::<T>(),
        products::field_cases::<T>(),
        element::<T>(),
        rotations::field_cases::<T>(),
    ];
    lists.into_iter().flatten().collect()
}

fn real<T: Real>() -> Vec<Case> {
    field::<T>().into_iter().chain(rotations::real_cases::<T>()).collect()
}

/// The choices of a large call: aligned operands, and one turn of the many that an ordinary sweep takes.
fn for_large(context: &Context, dice: &mut Dice) -> Result<Dice, Failure> {
    let mut dice = Dice::new(dice.bits(), dice.below(1 << 16));
    dice.style = Style::Aligned;
    if context.quick { Err(Failure::skip("too large for a quick run")) } else { Ok(dice) }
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
