//! The arithmetic of Hopper's tensor cores.
//!
//! One step adds 16 exact products to an accumulator. A product's exponent is the sum of its factors', so its
//! significand is under 4. All 17 terms are aligned to the largest exponent and cut to 25 fraction bits, two
//! more than an `f32` has. They are added exactly, and the sum is cut to an `f32`. Both cuts are toward zero.
//! A sum of 2^128 or more is infinite, a result of zero is positive, and Inf and NaN spread as in IEEE 754.

use warpblas_ptx::ir::Ty;

/// Products in one step.
pub(crate) const DEPTH: usize = 16;
/// Sums that are worked out side by side.
pub(crate) const COLUMNS: usize = 8;

const KEPT_FRACTION_BITS: i32 = 25;
/// Factors of both types are held with as many as an `f16` has.
const FACTOR_FRACTION_BITS: i32 = 10;
/// The exponent of zero, which takes no part in the alignment.
const ZERO: i32 = -1000;
/// The exponent of Inf and NaN. It stays above half of this whatever is added to it.
const NOT_FINITE: i32 = 10_000;

/// `N` values, taken apart.
#[derive(Clone, Copy)]
pub(crate) struct Factors<const N: usize> {
    significands: [u32; N],
    exponents: [i32; N],
    /// 0 or -1.
    signs: [i32; N],
}

impl<const N: usize> Factors<N> {
    #[inline(always)]
    pub fn new(ty: Ty, values: &[u16; N]) -> Self {
        let (fraction_bits, bias) = if ty == Ty::F16 { (10, 15) } else { (7, 127) };
        let mut factors = Self { significands: [0; N], exponents: [0; N], signs: [0; N] };
        for (i, &bits) in values.iter().enumerate() {
            let (significand, exponent) = take_apart(u32::from(bits & 0x7FFF), fraction_bits, bias);
            factors.significands[i] = significand << (FACTOR_FRACTION_BITS - fraction_bits);
            factors.exponents[i] = exponent;
            factors.signs[i] = i32::from(bits as i16 >> 15);
        }
        factors
    }

    /// Inf, NaN and zero as they are, and 1 with its sign for the rest.
    fn class(&self, i: usize) -> f32 {
        let magnitude = match self.exponents[i] {
            ZERO => 0.0,
            NOT_FINITE if self.significands[i].is_power_of_two() => f32::INFINITY,
            NOT_FINITE => f32::NAN,
            _ => 1.0,
        };
        if self.signs[i] == 0 { magnitude } else { -magnitude }
    }
}

#[inline(always)]
fn take_apart(magnitude: u32, fraction_bits: i32, bias: i32) -> (u32, i32) {
    let (field, one) = ((magnitude >> fraction_bits) as i32, 1u32 << fraction_bits);
    let significand = magnitude & one.wrapping_sub(1) | if field == 0 { 0 } else { one };
    let exponent = if field == 2 * bias + 1 { NOT_FINITE } else { field.max(1).wrapping_sub(bias) };
    (significand, if magnitude == 0 { ZERO } else { exponent })
}

/// A term with 25 fraction bits, moved down by `distance` and given its sign.
#[inline(always)]
fn aligned(significand: u32, distance: i32, sign: i32) -> i32 {
    (significand.unbounded_shr(distance as u32) as i32 ^ sign).wrapping_sub(sign)
}

/// `sums[j] += a[0] b[0][j] + ... + a[15] b[15][j]`.
#[inline(always)]
pub(crate) fn multiply_add(a: &Factors<DEPTH>, b: &[Factors<COLUMNS>; DEPTH], sums: &mut [f32; COLUMNS]) {
    let (mut significands, mut exponents) = ([0; COLUMNS], [0; COLUMNS]);
    for j in 0..COLUMNS {
        (significands[j], exponents[j]) = take_apart(sums[j].abs().to_bits(), 23, 127);
    }
    let mut largest = exponents;
    for (b, exponent) in b.iter().zip(a.exponents) {
        for (largest, other) in largest.iter_mut().zip(b.exponents) {
            *largest = (*largest).max(exponent.wrapping_add(other));
        }
    }
    // Each term is under 2^27, so 16 of them fit.
    let mut products = [0i32; COLUMNS];
    for (k, b) in b.iter().enumerate() {
        let significand = a.significands[k] << (KEPT_FRACTION_BITS - 2 * FACTOR_FRACTION_BITS);
        for j in 0..COLUMNS {
            let distance = largest[j].wrapping_sub(a.exponents[k]).wrapping_sub(b.exponents[j]);
            let term = aligned(significand.wrapping_mul(b.significands[j]), distance, a.signs[k] ^ b.signs[j]);
            products[j] = products[j].wrapping_add(term);
        }
    }
    let before = *sums;
    for j in 0..COLUMNS {
        let (distance, sign) = (largest[j].wrapping_sub(exponents[j]), before[j].to_bits() as i32 >> 31);
        let sum = aligned(significands[j] << (KEPT_FRACTION_BITS - 23), distance, sign);
        let unit = largest[j].clamp(-500, 500) - KEPT_FRACTION_BITS;
        sums[j] = cut((f64::from(products[j]) + f64::from(sum)) * f64::from_bits(((unit + 1023) as u64) << 52));
    }
    if largest.iter().fold(false, |any, &exponent| any | (exponent > NOT_FINITE / 2)) {
        for j in (0..COLUMNS).filter(|&j| largest[j] > NOT_FINITE / 2) {
            sums[j] = (0..DEPTH).fold(before[j], |sum, k| sum + a.class(k) * b[k].class(j));
        }
    }
}

#[inline(always)]
fn cut(exact: f64) -> f32 {
    // With 24 significant bits left, the conversion rounds only what is subnormal as an `f32`.
    let short = f64::from_bits(exact.to_bits() & !((1 << 29) - 1));
    let nearest = short as f32;
    let went_up = nearest.is_finite() & (f64::from(nearest).abs() > short.abs());
    // Adding zero makes a negative zero positive, and changes nothing else.
    f32::from_bits(nearest.to_bits().wrapping_sub(u32::from(went_up))) + 0.0
}
