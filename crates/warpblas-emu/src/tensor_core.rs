//! The arithmetic of Hopper's tensor cores.
//!
//! One step adds the exact products of 32 bytes of k to an accumulator. A product's exponent is the sum of its
//! factors', so its significand is under 4. All the terms are aligned to the largest exponent and cut to 25 fraction
//! bits, two more than an `f32` has. They are added exactly, and the sum is cut to an `f32`. Both cuts are toward
//! zero, and for FP8 inputs both leave 13 fraction bits. A sum of 2^128 or more is infinite, a result of zero is
//! positive, and Inf and NaN spread as in IEEE 754.

use warpblas_ptx::ir::TensorInput;

/// Sums that are worked out side by side.
pub(crate) const COLUMNS: usize = 8;

const KEPT_FRACTION_BITS: i32 = 25;
const FP8_FRACTION_BITS: i32 = 13;
/// Terms are aligned to this exponent if none of them reaches it.
const LOWEST_ALIGNMENT: i32 = -133;
/// Factors of every type are held with as many as an `f16` has.
const FACTOR_FRACTION_BITS: i32 = 10;
/// The exponent of zero, which takes no part in the alignment.
const ZERO: i32 = -1000;
/// The exponent of Inf and NaN. It stays above half of this whatever is added to it.
const NOT_FINITE: i32 = 10_000;

/// How a floating-point type is encoded.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    /// The bits between the sign and those that are ignored.
    mask: u32,
    ignored_bits: u32,
    fraction_bits: i32,
    bias: i32,
    /// The first magnitude that is Inf or NaN.
    not_finite: u32,
}

impl Format {
    const SUM: Self = Self::ieee(8, 23, 0);

    const fn ieee(exponent_bits: i32, fraction_bits: i32, ignored_bits: u32) -> Self {
        let (mask, top) = (u32::MAX >> (32 - exponent_bits - fraction_bits), (1 << exponent_bits) - 1);
        Self { mask, ignored_bits, fraction_bits, bias: top as i32 / 2, not_finite: top << fraction_bits }
    }

    #[inline(always)]
    pub fn of(input: TensorInput) -> Option<Self> {
        match input {
            TensorInput::F16 => Some(Self::ieee(5, 10, 0)),
            TensorInput::BF16 => Some(Self::ieee(8, 7, 0)),
            TensorInput::TF32 => Some(Self::ieee(8, 10, 13)),
            // It has no Inf, and one NaN.
            TensorInput::E4M3 => Some(Self { not_finite: 0x7F, ..Self::ieee(4, 3, 0) }),
            TensorInput::E5M2 => Some(Self::ieee(5, 2, 0)),
            TensorInput::I8 => None,
        }
    }

    /// Whether it is FP8, whose sums keep fewer bits than an `f32` has.
    #[inline(always)]
    pub fn has_short_sums(self) -> bool {
        self.mask == 0x7F
    }

    #[inline(always)]
    pub fn magnitude(self, bits: u32) -> u32 {
        bits.wrapping_shr(self.ignored_bits) & self.mask
    }

    #[inline(always)]
    pub fn is_finite(self, magnitude: u32) -> bool {
        magnitude < self.not_finite
    }

    #[inline(always)]
    fn take_apart(self, bits: u32) -> (u32, i32) {
        let (magnitude, shift) = (self.magnitude(bits), self.fraction_bits as u32);
        let (field, one) = (magnitude.wrapping_shr(shift) as i32, 1u32.wrapping_shl(shift));
        let significand = magnitude & one.wrapping_sub(1) | if field == 0 { 0 } else { one };
        let exponent = if self.is_finite(magnitude) { field.max(1).wrapping_sub(self.bias) } else { NOT_FINITE };
        (significand, if magnitude == 0 { ZERO } else { exponent })
    }
}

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
    pub fn new<E: Copy + Into<u32>>(format: Format, values: &[E; N]) -> Self {
        let mut factors = Self { significands: [0; N], exponents: [0; N], signs: [0; N] };
        for (i, &bits) in values.iter().enumerate() {
            let (significand, exponent) = format.take_apart(bits.into());
            factors.significands[i] = significand.unbounded_shl((FACTOR_FRACTION_BITS - format.fraction_bits) as u32);
            factors.exponents[i] = exponent;
            factors.signs[i] = (bits.into() << (32 - 8 * size_of::<E>())) as i32 >> 31;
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

/// A term with 25 fraction bits, moved down by `distance` and given its sign.
#[inline(always)]
fn aligned(significand: u32, distance: i32, sign: i32) -> i32 {
    (significand.unbounded_shr(distance as u32) as i32 ^ sign).wrapping_sub(sign)
}

/// `sums[j] += a[0] b[0][j] + a[1] b[1][j] + ...`, where `format` is that of either factor.
#[inline(always)]
pub(crate) fn multiply_add<const DEPTH: usize>(
    format: Format,
    a: &Factors<DEPTH>,
    b: &[Factors<COLUMNS>; DEPTH],
    sums: &mut [f32; COLUMNS],
) {
    let [term_bits, sum_bits] = if format.has_short_sums() { [FP8_FRACTION_BITS; 2] } else { [KEPT_FRACTION_BITS, 23] };
    let (mut significands, mut exponents) = ([0; COLUMNS], [0; COLUMNS]);
    for j in 0..COLUMNS {
        (significands[j], exponents[j]) = Format::SUM.take_apart(sums[j].to_bits());
    }
    let mut largest = exponents;
    largest.iter_mut().for_each(|largest| *largest = LOWEST_ALIGNMENT.max(*largest));
    for (b, exponent) in b.iter().zip(a.exponents) {
        for (largest, other) in largest.iter_mut().zip(b.exponents) {
            *largest = (*largest).max(exponent.wrapping_add(other));
        }
    }
    // Aligning to a larger exponent keeps fewer bits.
    largest.iter_mut().for_each(|largest| *largest = largest.wrapping_add(KEPT_FRACTION_BITS - term_bits));
    // Each term is under 2^27, so 16 of them fit; the 32 of FP8 are much smaller.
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
        sums[j] =
            cut((f64::from(products[j]) + f64::from(sum)) * f64::from_bits(((unit + 1023) as u64) << 52), sum_bits);
    }
    if largest.iter().fold(false, |any, &exponent| any | (exponent > NOT_FINITE / 2)) {
        for j in (0..COLUMNS).filter(|&j| largest[j] > NOT_FINITE / 2) {
            sums[j] = (0..DEPTH).fold(before[j], |sum, k| sum + a.class(k) * b[k].class(j));
        }
    }
}

#[inline(always)]
fn cut(exact: f64, fraction_bits: i32) -> f32 {
    // With at most 24 significant bits left, the conversion rounds only what is subnormal as an `f32`.
    let short = f64::from_bits(exact.to_bits() & u64::MAX << (52 - fraction_bits));
    let nearest = short as f32;
    let went_up = nearest.is_finite() & (f64::from(nearest).abs() > short.abs());
    // Adding zero makes a negative zero positive, and changes nothing else.
    f32::from_bits(nearest.to_bits().wrapping_sub(u32::from(went_up))) + 0.0
}
