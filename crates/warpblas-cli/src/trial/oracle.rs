//! Right answers in f64, with the error that the library's accuracy contract allows.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use warpblas::{Complex, Element, Handle, MatrixRef};

use crate::Result;

/// For longer sums the worst-case bound would pass anything. They are added in a tree, and get the bound of its depth.
const LONG_SUM: usize = 1 << 16;
const TREE_DEPTH: usize = 1 << 10;

/// A sum of products, with Kahan's compensation.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    value: Complex<f64>,
    excess: Complex<f64>,
    magnitude: f64,
    terms: usize,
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
        Self { value, excess, magnitude: self.magnitude + term.l1_norm(), terms: self.terms + 1 }
    }

    /// The root of a sum of squares, whose relative error is no larger.
    pub fn sqrt(self) -> Self {
        Self { value: self.value.sqrt(), magnitude: self.magnitude.sqrt(), ..self }
    }

    /// Refuses a value that `T`'s arithmetic cannot give for this sum.
    pub fn check<T: Element>(self, found: T) -> Result<(), String> {
        // Twice the usual bound, since tensor cores truncate, and thrice that for complex numbers.
        let factor = if size_of::<T>() > size_of::<T::Real>() { 6.0 } else { 2.0 };
        let depth = if self.terms > LONG_SUM { TREE_DEPTH } else { self.terms };
        let summing = factor * (depth + 8) as f64 * roundoff::<T::Real>() * self.magnitude;
        let underflow = if T::NAME == "f16" { 2f64.powi(-25) } else { 0.0 };
        let bound = summing + roundoff::<T>() * (self.value.norm() + summing) + underflow;
        if bound.is_finite() && (found.to_c64() - self.value).norm() <= bound {
            return Ok(());
        }
        Err(format!("{found} should equal {}", T::from_c64(self.value)))
    }
}

fn roundoff<T: Element>() -> f64 {
    2f64.powi(match T::NAME {
        "bf16" => -8,
        "f16" => -11,
        "f32" | "c32" => -24,
        _ => -53,
    })
}

/// The first and last of `range`, and one index from each of `stripes` equal parts.
fn spread_over(range: Range<usize>, stripes: usize, random: &mut SmallRng) -> Vec<usize> {
    let (width, end) = (range.len().div_ceil(stripes).max(1), range.end);
    let inside = range.clone().step_by(width).map(|start| random.random_range(start..end.min(start + width)));
    let mut indices: Vec<_> = range.clone().take(1).chain(inside).chain(range.last()).collect();
    indices.dedup();
    indices
}

/// Judges the element at a row and a column, given that whole column.
pub type Judge<'a, T> = dyn Fn(&[T], usize, usize) -> Result<(), String> + Sync + 'a;

/// Downloads columns from all over `result`, or over its `lower` triangle, and judges any NaN and a sample of the rest.
pub fn check_sample<T: Element>(
    blas: &Handle,
    result: MatrixRef<'_, T>,
    lower: bool,
    judge: &Judge<'_, T>,
) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(0);
    let cols = spread_over(0..result.cols(), 64, &mut random);
    let mut samples = Vec::new();
    for &col in &cols {
        let column = result.col(col)?.to_vec(blas)?;
        let rows = if lower { col } else { 0 }..column.len();
        let poisoned = rows.clone().find(|&row| column[row].to_c64().is_nan());
        let rows: Vec<_> = poisoned.into_iter().chain(spread_over(rows, 256 / cols.len(), &mut random)).collect();
        samples.push((col, column, rows));
    }
    let elements: Vec<_> =
        samples.iter().flat_map(|(col, column, rows)| rows.iter().map(move |&row| (&column[..], row, *col))).collect();
    let fault = elements.par_iter().find_map_first(|&(column, row, col)| {
        judge(column, row, col).err().map(|fault| format!("wrong result at ({row}, {col}): {fault}"))
    });
    fault.map_or(Ok(()), |fault| Err(fault.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sum_is_still_judged() {
        let sum: Sum = std::iter::repeat_n(0.1.into(), 1 << 20).collect();
        assert!(sum.check(104_857.6f64).is_ok() && sum.check(104_857.7f32).is_ok());
        assert!(sum.check(104_900f32).is_err() && sum.check(f32::NAN).is_err());
        assert!(sum.plus(f64::INFINITY.into()).check(1f32).is_err());
    }
}
