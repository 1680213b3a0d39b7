//! Division by a diagonal element, with all that does not depend on the dividend done beforehand.

use warpblas_ptx::build::*;

use crate::parts::{Number, Precision, two_to};

/// A number to divide by. A complex one is turned onto the real axis, as in Smith's method, so
/// nothing is squared and nothing overflows unless the quotient does.
#[derive(Clone, Copy)]
pub(crate) struct Divisor<F> {
    /// For a complex divisor: what it, and so each dividend, is multiplied by to make it `real`.
    turn: Option<Number<F>>,
    real: Val<F>,
}

/// A [`Divisor`] for the chain of dependent steps in a substitution, where a division's latency is
/// most of the time. It divides in three operations, and says when that was not enough.
#[derive(Clone, Copy)]
pub(crate) struct QuickDivisor<F> {
    divisor: Divisor<F>,
    /// NaN for a divisor too near the ends of the range.
    reciprocal: Val<F>,
}

impl<F: Precision> Divisor<F> {
    pub fn new(value: Number<F>) -> Self {
        let Some(im) = value.im else { return Self { turn: None, real: value.re } };
        let constant = |value: f32| val(F::from(value));
        let mostly_real = value.re.abs().ge(im.abs());
        let (large, small) = (mostly_real.select(value.re, im), mostly_real.select(im, value.re));
        let ratio = small / large;
        // Halving keeps sums of two parts finite, and a tiny divisor is lifted out of the subnormals.
        let lift = large.abs().lt(two_to([-62, -502])).select(two_to([60, 500]), constant(1.0));
        let scale = (large.abs().ge(constant(0.5)) & small.ne(constant(0.0))).select(constant(0.5), lift);
        let minor = ratio * scale;
        Self {
            turn: Some(Number { re: mostly_real.select(scale, minor), im: Some(-mostly_real.select(minor, scale)) }),
            real: small.mul_add(minor, large * scale),
        }
    }

    pub fn divide(self, dividend: Number<F>) -> Number<F> {
        self.turn.map_or(dividend, |turn| turn.scale(dividend)).map(|part| part / self.real)
    }

    pub fn quick(self) -> QuickDivisor<F> {
        let moderate = self.real.abs().ge(two_to([-40, -400])) & self.real.abs().le(two_to([100, 900]));
        QuickDivisor { divisor: self, reciprocal: moderate.select(val(F::from(1.0)) / self.real, F::from(f32::NAN)) }
    }
}

impl<F: Precision> QuickDivisor<F> {
    /// The correctly rounded quotient, provided that it [is sound](Self::is_sound): an estimate,
    /// corrected by its remainder as the GPU's own division does.
    pub fn divide(self, dividend: Number<F>) -> Number<F> {
        let Divisor { turn, real } = self.divisor;
        turn.map_or(dividend, |turn| turn * dividend).map(|part| {
            let estimate = part * self.reciprocal;
            (-estimate.mul_add(real, -part)).mul_add(self.reciprocal, estimate)
        })
    }

    /// Whether nothing overflowed on the way to `quotient`, and its remainder did not underflow.
    pub fn is_sound(quotient: Number<F>) -> Val<bool> {
        let sound = |part: Val<F>| {
            (part.abs().ge(two_to([-60, -500])) & part.abs().lt(F::from(f32::INFINITY))) | part.eq(F::from(0.0))
        };
        quotient.im.map_or(sound(quotient.re), |im| sound(quotient.re) & sound(im))
    }

    /// The divisor that `lane` holds. The whole warp takes part.
    pub fn of_lane(self, lane: u32) -> Self {
        let Divisor { turn, real } = self.divisor;
        let divisor = Divisor { turn: turn.map(|turn| turn.map(|part| part.shuffle(lane))), real: real.shuffle(lane) };
        Self { divisor, reciprocal: self.reciprocal.shuffle(lane) }
    }
}
