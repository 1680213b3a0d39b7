//! What operands are filled with.

use num_complex::Complex64;
use warpblas_core::DType;

use super::{Format, power_of_two};
use crate::dice::Dice;

/// A distribution of values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// Uniform with zero mean, up to this size.
    Within(f64),
    /// Between a half and one, so that rounding errors of one sign pile up.
    Positive,
    /// Small integers, zero among them.
    Integers,
    /// As wide a range of exponents as leaves sums of products finite.
    Wide,
    /// Of every exponent, with zeros, infinities and NaNs among them.
    Anything,
    /// Ordinary values, and an infinity or a NaN once in so many.
    Spoiled(usize),
}

impl Values {
    pub const ORDINARY: Self = Self::Within(1.0);

    /// For `a`, `b` and `c` of a product of this depth, such that no order of its sums overflows.
    pub fn for_product(dtype: DType, depth: usize, may_spoil: bool, dice: &mut Dice) -> [Self; 3] {
        let (format, ordinary) = (Format::of(dtype), Self::ORDINARY);
        let (tiny, huge) = (Self::Within(format.smallest_normal()), format.largest() / 2.0);
        let [a, b, c] = match dice.below(16) {
            0 => [Self::Positive; 3],
            1 => [Self::Integers; 3],
            2 => [Self::Wide; 3],
            3 => [tiny, ordinary, tiny],
            4 => [Self::Within(huge), Self::Within(0.1 / (depth + 1) as f64), Self::Within(huge / 4.0)],
            5 if may_spoil => [Self::Spoiled(2 * depth + 2), ordinary, ordinary],
            _ => [ordinary; 3],
        };
        if dice.one_in(2) { [a, b, c] } else { [b, a, c] }
    }

    pub fn draw(self, dtype: DType, dice: &mut Dice) -> Complex64 {
        let re = self.part(dtype, dice);
        Complex64::new(re, if dtype.is_complex() { self.part(dtype, dice) } else { 0.0 })
    }

    fn part(self, dtype: DType, dice: &mut Dice) -> f64 {
        let (value, format) = (dice.signed(), Format::of(dtype));
        let odd = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.0, -0.0, format.largest(), format.smallest()];
        let mut scaled =
            |least: i32, most: i32| value * power_of_two(least + dice.below((most - least + 1) as usize) as i32);
        match self {
            Self::Within(size) => value * size,
            Self::Positive => 0.75 + value / 4.0,
            Self::Integers => (4.0 * value).round(),
            Self::Wide => scaled(-format.max_exponent * 2 / 3, format.max_exponent / 2 - 7),
            Self::Anything if value.abs() < 0.05 => dice.pick(&odd),
            Self::Anything => scaled(2 - format.max_exponent - format.digits, format.max_exponent),
            Self::Spoiled(odds) if dice.one_in(odds) => dice.pick(&odd[..3]),
            Self::Spoiled(_) => value,
        }
    }
}
