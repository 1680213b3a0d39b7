//! Judges results by the contract's bounds, with arithmetic that no backend uses.

mod fused;
mod sum;

use std::f64::consts::SQRT_2;
use std::fmt::Display;

use num_complex::Complex64;
use warpblas::MathMode;
use warpblas_core::{DType, Mirror};

pub use self::fused::activate;
pub use self::sum::{Lines, Sum, magnitude};
use crate::operand::{At, Format, Operand, show};

/// How many wrong elements a failure spells out.
const SHOWN: usize = 5;
/// With fewer elements, cancellation makes the ratio of two norms a matter of luck.
const LEAST_FOR_NORMS: usize = 64;
/// What cutting two factors to TF32's 10 fraction bits can do to their product.
const TF32_PRODUCT_ERROR: f64 = 2.0 / 1024.0;

/// The error that an element may have.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    dtype: DType,
    /// Per unit of [`Sum::size`].
    relative: f64,
    /// For underflow.
    absolute: f64,
    /// On the error's Frobenius norm over the result's.
    overall: Option<f64>,
}

impl Bound {
    /// For a sum of `depth` products in IEEE arithmetic, rounded to `dtype` at the end.
    pub fn new(dtype: DType, depth: usize) -> Self {
        let (sum, steps) =
            (Format::of(dtype.scalar()), (depth + 8) as f64 * if dtype.is_complex() { SQRT_2 } else { 1.0 });
        let absolute = steps * sum.smallest() + Format::of(dtype).smallest() / 2.0;
        Self { dtype, relative: steps * sum.unit_roundoff(), absolute, overall: None }
    }

    /// For a result that only its last rounding may change.
    pub fn exact(dtype: DType) -> Self {
        Self { dtype, relative: 0.0, absolute: 0.0, overall: None }
    }

    /// For a product in a math mode, on a device that may have tensor cores.
    pub fn for_product(dtype: DType, depth: usize, math: MathMode, on_gpu: bool, zero_mean: bool) -> Self {
        let bound = Self::new(dtype, depth);
        if dtype.is_half() {
            let truncates = on_gpu && math != MathMode::Pedantic;
            return Self { relative: bound.relative * if truncates { 2.0 } else { 1.0 }, ..bound };
        }
        if math == MathMode::Fast && dtype.real() == DType::F32 {
            // TF32's subnormal numbers are as much further apart as its others.
            return Self {
                relative: 2.0 * bound.relative + TF32_PRODUCT_ERROR,
                absolute: bound.absolute * 8192.0,
                ..bound
            };
        }
        Self { overall: zero_mean.then(|| ((depth + 8) as f64).sqrt() * Format::of(dtype).unit_roundoff()), ..bound }
    }

    /// The same where each term may have this much more relative error.
    pub fn widened(self, relative: f64) -> Self {
        Self { relative: self.relative + relative, ..self }
    }

    /// A part of a sum, with room for its being rounded to the result's type before the rest is added.
    pub fn rounded_early(&self, part: Sum) -> Sum {
        part.with_size(part.size + Format::of(self.dtype).unit_roundoff() * magnitude(part.rounded()) / self.relative)
    }

    fn allowed(&self, expected: &Sum) -> f64 {
        let summing = self.relative * expected.size;
        summing + Format::of(self.dtype).unit_roundoff() * (magnitude(expected.rounded()) + summing) + self.absolute
    }

    /// The error, if it is admissible.
    fn admit(&self, expected: &Sum, actual: Complex64) -> Option<f64> {
        let (value, is_complex) = (expected.rounded(), self.dtype.is_complex());
        if !(value.re.is_finite() && (value.im.is_finite() || !is_complex)) {
            // Whether a complex product has an infinity or a NaN, and in which part, depends on the order of work.
            return if is_complex { !actual.is_finite() } else { is_same(value.re, actual.re) }.then_some(0.0);
        }
        let (error, allowed) = (expected.distance(actual), self.allowed(expected));
        // The bound can be wider than the type's range, and then it reaches the other infinity too.
        let may_overflow =
            !is_complex && Format::of(self.dtype).round(value.re + allowed.copysign(actual.re)) == actual.re;
        (error <= allowed || (actual.is_infinite() && may_overflow)).then_some(error)
    }

    /// Judges one value.
    pub fn check(&self, what: &str, expected: Sum, actual: Complex64) -> Result<(), String> {
        self.error_of(what, expected, actual).map(drop)
    }

    /// The same, and gives its error.
    pub fn error_of(&self, what: impl Display, expected: Sum, actual: Complex64) -> Result<f64, String> {
        self.admit(&expected, actual).ok_or_else(|| format!("{what} {}", self.complaint(&expected, actual)))
    }

    fn complaint(&self, expected: &Sum, actual: Complex64) -> String {
        let (error, allowed) = (expected.distance(actual), self.allowed(expected));
        format!(
            "is {}, not {}: off by {error:.2e}, and {allowed:.2e} is allowed",
            show(actual),
            show(expected.rounded())
        )
    }

    /// Judges each stored element of `result`. One that `expected` leaves out need only have been written.
    pub(crate) fn check_all(&self, result: &Operand, expected: &dyn Fn(At) -> Option<Sum>) -> Result<(), String> {
        let (mut wrong, mut judged, mut squares) = (Wrong::default(), 0, [0.0; 2]);
        result.shape.for_each(&mut |at| {
            let actual = result.stored(at);
            match expected(at).map(|expected| (self.admit(&expected, actual), expected)) {
                None if !actual.is_finite() => wrong.add(at, &|| format!("is {}", show(actual))),
                None => (),
                Some((None, expected)) => wrong.add(at, &|| self.complaint(&expected, actual)),
                Some(_) if result.shape.mirror == Mirror::Hermitian && at.row == at.col && actual.im != 0.0 => {
                    wrong.add(at, &|| format!("is {}, but lies on a Hermitian diagonal", show(actual)));
                }
                Some((Some(error), _)) => {
                    (judged, squares) = (judged + 1, [squares[0] + error * error, squares[1] + actual.norm_sqr()]);
                }
            }
        });
        wrong.finish(result.name)?;
        let ratio = (squares[0] / squares[1]).sqrt();
        match self.overall {
            Some(limit) if judged >= LEAST_FOR_NORMS * result.shape.count() && ratio > limit => Err(format!(
                "the error's Frobenius norm is {ratio:.2e} of {}'s, and {limit:.2e} is allowed",
                result.name
            )),
            _ => Ok(()),
        }
    }

    /// Judges a `solution` by what is left of each equation, whose terms should sum to zero.
    pub(crate) fn check_residual(
        &self,
        solution: &Operand,
        residual: &dyn Fn(At) -> Option<Sum>,
    ) -> Result<(), String> {
        let mut wrong = Wrong::default();
        solution.shape.for_each(&mut |at| {
            let (actual, left) = (solution.stored(at), residual(at).unwrap_or_default());
            let (error, allowed) = (left.distance(Complex64::ZERO), self.allowed(&left));
            if !(actual.is_finite() && error <= allowed) {
                wrong.add(at, &|| {
                    format!("is {}: the residual is {error:.2e}, and {allowed:.2e} is allowed", show(actual))
                });
            }
        });
        wrong.finish(solution.name)
    }
}

/// Whether they have the same bits, or are both NaN.
pub fn is_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Judges each stored element of `result` by whether it is the `expected` number, the sign of a zero included.
pub fn check_exact(result: &Operand, expected: &dyn Fn(At) -> Complex64) -> Result<(), String> {
    let mut wrong = Wrong::default();
    result.shape.for_each(&mut |at| {
        let (actual, expected) = (result.stored(at), expected(at));
        if !(is_same(actual.re, expected.re) && (is_same(actual.im, expected.im) || !result.shape.dtype.is_complex())) {
            wrong.add(at, &|| format!("is {}, not {}", show(actual), show(expected)));
        }
    });
    wrong.finish(result.name)
}

/// Judges each stored element of `result` by whether it has the bits of that of `source`.
pub fn check_bits(result: &Operand, source: &Operand) -> Result<(), String> {
    let mut wrong = Wrong::default();
    result.shape.for_each(&mut |at| {
        let [actual, expected] = [result, source].map(|operand| &operand.memory[operand.place(at)]);
        if actual != expected {
            wrong.add(at, &|| format!("has the bytes {actual:02x?}, not {expected:02x?}"));
        }
    });
    wrong.finish(result.name)
}

/// The wrong elements of a result.
#[derive(Default)]
struct Wrong {
    count: usize,
    first: String,
}

impl Wrong {
    fn add(&mut self, at: At, complaint: &dyn Fn() -> String) {
        self.count += 1;
        if self.count <= SHOWN {
            self.first += &format!("\n  {at} {}", complaint());
        }
    }

    fn finish(self, name: impl Display) -> Result<(), String> {
        if self.count == 0 { Ok(()) } else { Err(format!("{name} is wrong in {} places:{}", self.count, self.first)) }
    }
}
