//! Right answers in f64, with the error that the library's accuracy contract allows.

use warpblas::{Complex, MathMode};

use crate::array::Dtype;

/// For longer sums the worst-case bound would pass anything. They are added in a tree, and get the bound of its depth.
const LONG_SUM: usize = 1 << 16;
const TREE_DEPTH: usize = 1 << 10;

/// A sum of products, with Kahan's compensation.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub value: Complex<f64>,
    excess: Complex<f64>,
    magnitude: f64,
    terms: usize,
    /// The most that roundings on the way have added to the error.
    slack: f64,
}

/// The relative errors of a computation.
#[derive(Clone, Copy)]
pub struct Precision {
    /// Of a term, from rounding its factors.
    pub term: f64,
    /// Of one addition.
    pub sum: f64,
    /// Of storing the result.
    pub result: f64,
    /// The absolute error of storing a tiny one.
    pub underflow: f64,
}

impl Precision {
    pub fn of(dtype: Dtype, math: MathMode) -> Self {
        let (sum, result) = match dtype {
            Dtype::Bf16 => (-24, -8),
            Dtype::F16 => (-24, -11),
            Dtype::F32 | Dtype::C32 => (-24, -24),
            Dtype::F64 | Dtype::C64 => (-53, -53),
        };
        // Twice the usual bound, since tensor cores truncate, and thrice that for complex numbers.
        let factor = if dtype.is_complex() { 6.0 } else { 2.0 };
        let is_tf32 = math == MathMode::Fast && result == -24;
        Self {
            term: if is_tf32 { factor * 2f64.powi(-10) } else { 0.0 },
            sum: factor * 2f64.powi(sum),
            result: 2f64.powi(result),
            underflow: if dtype == Dtype::F16 { 2f64.powi(-25) } else { 0.0 },
        }
    }
}

impl FromIterator<Complex<f64>> for Sum {
    fn from_iter<I: IntoIterator<Item = Complex<f64>>>(terms: I) -> Self {
        terms.into_iter().fold(Self::default(), Self::plus)
    }
}

impl Sum {
    pub fn plus(self, term: Complex<f64>) -> Self {
        let corrected = term - self.excess;
        let value = self.value + corrected;
        let excess = (value - self.value) - corrected;
        Self { value, excess, magnitude: self.magnitude + term.l1_norm(), terms: self.terms + 1, ..self }
    }

    /// A sum that stands for one of so many terms.
    pub fn of_length(self, terms: usize) -> Self {
        Self { terms, ..self }
    }

    /// The root of a sum of squares, whose relative error is no larger.
    pub fn sqrt(self) -> Self {
        Self { value: self.value.sqrt(), magnitude: self.magnitude.sqrt(), ..self }
    }

    /// The sum after a rounding with this relative error.
    pub fn rounded(self, roundoff: f64) -> Self {
        Self { slack: self.slack + roundoff * self.value.norm(), ..self }
    }

    /// A real sum after a function whose slope is at most 2.
    pub fn mapped(self, function: fn(f64) -> f64) -> Self {
        Self { value: function(self.value.re).into(), magnitude: 2.0 * self.magnitude, ..self }
    }

    /// The error of `found`. It refuses a value that such arithmetic cannot give for this sum.
    pub fn check(self, found: Complex<f64>, precision: Precision) -> Result<f64, String> {
        let depth = if self.terms > LONG_SUM { TREE_DEPTH } else { self.terms };
        let summing = (precision.term + (depth + 8) as f64 * precision.sum) * self.magnitude + self.slack;
        let bound = summing + precision.result * (self.value.norm() + summing) + precision.underflow;
        let error = (found - self.value).norm();
        if bound.is_finite() && error <= bound {
            return Ok(error);
        }
        let [found, right] = [found, self.value].map(|z| if z.im == 0.0 { z.re.to_string() } else { z.to_string() });
        Err(format!("{found} should equal {right}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sum_is_still_judged() {
        let sum: Sum = std::iter::repeat_n(0.1.into(), 1 << 20).collect();
        let passes =
            |sum: Sum, found: f64, dtype| sum.check(found.into(), Precision::of(dtype, MathMode::Default)).is_ok();
        assert!(passes(sum, 104_857.6, Dtype::F64) && passes(sum, 104_857.7, Dtype::F32));
        assert!(!passes(sum, 104_900.0, Dtype::F32) && !passes(sum, f64::NAN, Dtype::F32));
        assert!(!passes(sum.plus(f64::INFINITY.into()), 1.0, Dtype::F32));
    }

    #[test]
    fn only_fast_may_round_to_tf32() {
        let check = |math| Sum::default().plus(9.8596.into()).check(9.8616.into(), Precision::of(Dtype::F32, math));
        assert!(check(MathMode::Fast).is_ok() && check(MathMode::Default).is_err());
    }
}
