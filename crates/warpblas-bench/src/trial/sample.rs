//! Judging a result by elements from all over it.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use warpblas::{Complex, Element, Handle, MathMode, Storable, VectorRef};
use warpblas_check::{Bound, Sum};
use warpblas_core::DType;

use super::case::Place;
use crate::Result;

const COLUMNS: usize = 32;
/// Longer columns are fetched in parts.
const LONGEST_PART: usize = 1 << 14;
/// About how many terms the host sums for one check.
const TERMS: usize = 1 << 23;
/// For longer sums the worst-case bound would pass anything. They are added in a tree, and get the bound of its depth.
const LONG_SUM: usize = 1 << 16;
const TREE_DEPTH: usize = 1 << 11;

/// The contract's bound for a sum of so many terms, on any device.
pub fn bound(dtype: DType, terms: usize, math: MathMode) -> Bound {
    let (depth, may_have_tensor_cores) = (if terms > LONG_SUM { TREE_DEPTH } else { terms }, true);
    Bound::for_product(dtype, depth, math, may_have_tensor_cores, false)
}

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
    pub bound: Bound,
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
            let matrix = if self.result.count > 1 { format!(" of matrix {member}") } else { String::new() };
            let error = self.bound.error_of(format_args!("wrong result at ({row}, {col}){matrix}: it"), sum, found)?;
            (errors, values) = (errors + error * error, values + sum.rounded().norm_sqr());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sum_is_still_judged() {
        let sum = Sum::of_products(std::iter::repeat_n([0.1.into(), Complex::ONE], 1 << 20));
        let passes =
            |found: f64, dtype| bound(dtype, 1 << 20, MathMode::Default).check("it", sum, found.into()).is_ok();
        assert!(passes(104_857.6, DType::F64) && passes(104_857.7, DType::F32));
        assert!(!passes(104_900.0, DType::F32) && !passes(f64::NAN, DType::F32));
    }

    #[test]
    fn an_early_rounding_is_allowed_only_on_request() {
        // In `bf16` the product rounds to 1, and the addend then cancels it.
        let (bound, product) = (bound(DType::BF16, 1, MathMode::Default), Sum::of(1.003.into()));
        let passes =
            |product: Sum, found: f64| bound.check("it", product + Sum::of((-1.0).into()), found.into()).is_ok();
        assert!(!passes(product, 0.0) && passes(bound.rounded_early(product), 0.0));
        assert!(!passes(bound.rounded_early(product), 0.01));
    }

    #[test]
    fn only_fast_may_round_to_tf32() {
        let check = |math| bound(DType::F32, 1, math).check("it", Sum::of(9.8596.into()), 9.8616.into());
        assert!(check(MathMode::Fast).is_ok() && check(MathMode::Default).is_err());
    }
}
