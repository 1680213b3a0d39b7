//! Judging a result by elements from all over it.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use warpblas::{Complex, Element, Handle, Storable, VectorRef};

use super::case::Place;
use super::oracle::{Precision, Sum};
use crate::Result;

const COLUMNS: usize = 32;
/// Longer columns are fetched in parts.
const LONGEST_PART: usize = 1 << 14;
/// About how many terms the host sums for one check.
const TERMS: usize = 1 << 23;

/// Downloads elements of a buffer, given the first, their number and their distance.
pub type Fetch<'a> = dyn Fn(usize, usize, usize) -> warpblas::Result<Vec<Complex<f64>>> + 'a;

pub fn fetching<'a, T: Element>(blas: &'a Handle, buffer: VectorRef<'a, T>) -> Box<Fetch<'a>> {
    fetching_as(blas, buffer, T::to_c64)
}

pub fn fetching_as<'a, T: Storable>(
    blas: &'a Handle,
    buffer: VectorRef<'a, T>,
    widen: fn(T) -> Complex<f64>,
) -> Box<Fetch<'a>> {
    Box::new(move |first, len, step| {
        Ok(buffer.strided(first, len, step as isize)?.to_vec(blas)?.into_iter().map(widen).collect())
    })
}

/// Consecutive elements of one column of a result.
pub struct Part {
    pub member: usize,
    pub col: usize,
    rows: Range<usize>,
    values: Vec<Complex<f64>>,
}

impl Part {
    pub fn at(&self, row: usize) -> Complex<f64> {
        self.values[row - self.rows.start]
    }
}

/// For a row of a part, a sum and the value that should equal it.
pub type Equation<'a> = dyn Fn(&Part, usize) -> (Sum, Complex<f64>) + Sync + 'a;

pub struct Sample {
    pub result: Place,
    /// The terms of one equation.
    pub depth: usize,
    pub needs_whole_columns: bool,
    pub precision: Precision,
}

impl Sample {
    /// Judges any NaN in some columns, and a sample of the rest. It returns the norm of their errors over their own.
    pub fn judge(&self, fetch: &Fetch<'_>, equation: &Equation<'_>) -> Result<f64> {
        let mut random = SmallRng::seed_from_u64(0);
        let parts = self.parts(fetch, &mut random)?;
        let in_each = (TERMS / self.depth).clamp(16, 1024) / parts.len();
        let mut elements = Vec::new();
        for part in &parts {
            let poisoned = part.rows.clone().find(|&row| part.at(row).is_nan());
            let rows = poisoned.into_iter().chain(spread_over(part.rows.clone(), in_each, &mut random));
            elements.extend(rows.map(|row| (part, row)));
        }
        let equations: Vec<_> = elements.par_iter().map(|&(part, row)| equation(part, row)).collect();
        let (mut errors, mut values) = (0.0, 0.0);
        for ((Part { member, col, .. }, row), (sum, found)) in elements.into_iter().zip(equations) {
            let error = sum.check(found, self.precision).map_err(|fault| {
                let matrix = if self.result.count > 1 { format!(" of matrix {member}") } else { String::new() };
                format!("wrong result at ({row}, {col}){matrix}: {fault}")
            })?;
            (errors, values) = (errors + error * error, values + sum.value.norm_sqr());
        }
        Ok((errors / values.max(f64::MIN_POSITIVE)).sqrt())
    }

    fn parts(&self, fetch: &Fetch<'_>, random: &mut SmallRng) -> warpblas::Result<Vec<Part>> {
        let (place, cols) = (&self.result, self.result.shape()[1]);
        let columns = spread_over(0..place.count * cols, COLUMNS.min(TERMS / self.depth), random);
        let mut parts = Vec::new();
        for (member, col) in columns.iter().map(|column| (column / cols, column % cols)) {
            let stored = place.rows_of(col);
            let longest = if self.needs_whole_columns { stored.len() } else { LONGEST_PART };
            for part in spread_over(0..stored.len().div_ceil(longest), COLUMNS / columns.len(), random) {
                let start = stored.start + part * longest;
                let (rows, first) = (start..stored.end.min(start + longest), place.index(member, start, col));
                let values = fetch(first, rows.len(), place.index(member, start + 1, col) - first)?;
                parts.push(Part { member, col, rows, values });
            }
        }
        Ok(parts)
    }
}

/// The first and last of `range`, and one index from each of `stripes` equal parts.
fn spread_over(range: Range<usize>, stripes: usize, random: &mut SmallRng) -> Vec<usize> {
    let (width, end) = (range.len().div_ceil(stripes.max(1)).max(1), range.end);
    let inside = range.clone().step_by(width).map(|start| random.random_range(start..end.min(start + width)));
    let mut indices: Vec<_> = range.clone().take(1).chain(inside).chain(range.last()).collect();
    indices.dedup();
    indices
}
