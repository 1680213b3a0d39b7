//! General products.

use warpblas_core::{Coefficient, Product};

use super::Planner;
use super::layout::Dense;
use crate::engine::cublas::arguments::{AnyAlgorithm, Scalar};
use crate::engine::cublas::routines::Routine;

/// The most matrices in one call. cuBLAS counts them in a dimension of the grid that stops at 65535;
/// a multiple of 16 leaves every part of a batch as aligned as the first.
const MOST_IN_BATCH: usize = 65520;

impl Planner {
    /// `c` may be `f32` where the inputs are 16-bit.
    pub(super) fn gemm(&mut self, product: Product) -> Option<()> {
        let Product { alpha: Coefficient::Host(alpha), beta: Coefficient::Host(beta), math, .. } = product else {
            return None;
        };
        let (dtype, c_type) = (product.a.dtype, product.c.dtype);
        let (m, n, k) = (product.c.rows, product.c.cols, product.a.cols);
        let [alpha, beta] = [alpha, beta].map(|value| Scalar::of(value, dtype));
        for first in (0..product.count).step_by(MOST_IN_BATCH) {
            let count = MOST_IN_BATCH.min(product.count - first);
            let [a, b, c] = [product.a, product.b, product.c].map(|operand| operand.skip_batch(first));
            let (a, b, c) = (Dense::of(a, count)?, Dense::of(b, count)?, Dense::plain(c, count)?);
            let (ta, tb) = (a.transpose, b.transpose);
            #[rustfmt::skip]
            let routine = match (dtype.is_half(), count) {
                (false, 1) => Routine::Gemm(
                    ta, tb, m, n, k, alpha, a.address, a.ld, b.address, b.ld, beta, c.address, c.ld,
                ),
                (false, _) => Routine::GemmStrided(
                    ta, tb, m, n, k, alpha, a.address, a.ld, a.stride, b.address, b.ld, b.stride,
                    beta, c.address, c.ld, c.stride, count,
                ),
                (true, 1) => Routine::GemmEx(
                    ta, tb, m, n, k, alpha, a.address, dtype, a.ld, b.address, dtype, b.ld,
                    beta, c.address, c_type, c.ld, math, AnyAlgorithm,
                ),
                (true, _) => Routine::GemmStridedEx(
                    ta, tb, m, n, k, alpha, a.address, dtype, a.ld, a.stride, b.address, dtype, b.ld, b.stride,
                    beta, c.address, c_type, c.ld, c.stride, count, math, AnyAlgorithm,
                ),
            };
            self.call(routine, dtype, math)?;
        }
        Some(())
    }
}
