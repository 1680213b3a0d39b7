//! Right answers in f64, with the error that the library's accuracy contract allows.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas::{Complex, Element, Handle, MatrixRef};

use crate::Result;

/// A sum of products.
#[derive(Default)]
pub struct Sum {
    value: Complex<f64>,
    magnitude: f64,
    terms: usize,
}

impl FromIterator<Complex<f64>> for Sum {
    fn from_iter<I: IntoIterator<Item = Complex<f64>>>(terms: I) -> Self {
        terms.into_iter().fold(Self::default(), |sum, term| Self {
            value: sum.value + term,
            magnitude: sum.magnitude + term.l1_norm(),
            terms: sum.terms + 1,
        })
    }
}

impl Sum {
    /// Whether `T`'s arithmetic may give `result` for this sum.
    fn allows<T: Element>(&self, result: Complex<f64>) -> bool {
        // Twice the usual bound: tensor cores truncate, and in f64 this sum has an error of its own.
        let factor = if size_of::<T>() > size_of::<T::Real>() { 6.0 } else { 2.0 };
        let summing = factor * (self.terms + 8) as f64 * roundoff::<T::Real>() * self.magnitude;
        let underflow = if T::NAME == "f16" { 2f64.powi(-25) } else { 0.0 };
        (result - self.value).norm() <= summing + roundoff::<T>() * (self.value.norm() + summing) + underflow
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

/// The first and last of `0..len`, and one index from each of `stripes` equal parts.
fn spread_over(len: usize, stripes: usize, random: &mut SmallRng) -> Vec<usize> {
    let width = len.div_ceil(stripes).max(1);
    let inside = (0..len).step_by(width).map(|start| random.random_range(start..len.min(start + width)));
    let mut indices: Vec<_> = (0..len.min(1)).chain(inside).chain(len.checked_sub(1)).collect();
    indices.dedup();
    indices
}

/// Checks columns from all over `result`: that they hold no NaN, and that some of their elements are right.
pub fn check_sample<T: Element>(
    blas: &Handle,
    result: MatrixRef<'_, T>,
    expected: &dyn Fn(usize, usize) -> Sum,
) -> Result<()> {
    let mut random = SmallRng::seed_from_u64(0);
    let cols = spread_over(result.cols(), 64, &mut random);
    for &col in &cols {
        let column = result.col(col)?.to_vec(blas)?;
        let poisoned = column.iter().position(|element| element.to_c64().is_nan());
        for row in poisoned.into_iter().chain(spread_over(column.len(), 256 / cols.len(), &mut random)) {
            let (found, sum) = (column[row], expected(row, col));
            if !sum.allows::<T>(found.to_c64()) {
                let right = T::from_c64(sum.value);
                return Err(format!("wrong result: element ({row}, {col}) is {found}, and should be {right}").into());
            }
        }
    }
    Ok(())
}
