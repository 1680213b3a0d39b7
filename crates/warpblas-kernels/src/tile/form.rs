//! The forms in which the tensor cores take real numbers of 32 bits or more. Both have the same elements in the same lanes.

use std::array::from_fn;

use warpblas_ptx::build::*;

use crate::parts::Precision;

pub(crate) trait Form {
    type Sum: Precision;

    fn convert<F: Precision>(part: Val<F>) -> Val<Self::Sum>;

    /// One of 16 x 8 x 8.
    fn mma(a: &[Val<Self::Sum>], b: &[Val<Self::Sum>], sums: [Val<Self::Sum>; 4]) -> Vec<Val<Self::Sum>>;
}

/// As `f64`. Hopper multiplies that faster than its `f32` units can, and needs no guard.
pub(crate) struct Widened;

impl Form for Widened {
    type Sum = f64;

    fn convert<F: Precision>(part: Val<F>) -> Val<f64> {
        part.cast()
    }

    fn mma(a: &[Val<f64>], b: &[Val<f64>], sums: [Val<f64>; 4]) -> Vec<Val<f64>> {
        mma_f64(a, b, &sums)
    }
}

/// As TF32.
pub(crate) struct Rounded;

impl Form for Rounded {
    type Sum = f32;

    fn convert<F: Precision>(part: Val<F>) -> Val<f32> {
        part.cast::<f32>().round_to_tf32().bitcast()
    }

    fn mma(a: &[Val<f32>], b: &[Val<f32>], sums: [Val<f32>; 4]) -> Vec<Val<f32>> {
        mma_tf32(from_fn(|word| a[word].bitcast()), from_fn(|word| b[word].bitcast()), sums).into()
    }
}
