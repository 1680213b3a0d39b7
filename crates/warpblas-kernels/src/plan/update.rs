//! Products of depth one, which cost one pass over their output and nothing else.

use warpblas_core::{Product, Result};

use super::Planner;
use crate::map::{Job, Mode};

/// Whether `product` is ger, syr, syr2 or one of their kin. No such routine takes a 16-bit type.
pub(super) fn is_update(product: &Product) -> bool {
    product.a.cols == 1 && product.a.is_general() && product.b.is_general() && !product.c.dtype.is_half()
}

impl Planner<'_> {
    pub(super) fn update(&mut self, product: Product) -> Result<()> {
        let Product { alpha, a, b, beta, c, symmetrized, count, .. } =
            if product.c.runs_down_columns() { product } else { product.t() };
        let mode = if symmetrized { Mode::RankTwo } else { Mode::RankOne };
        self.elementwise(Job { mode, operands: [c, a, b.t()], coefficients: [alpha, beta], count })
    }
}
