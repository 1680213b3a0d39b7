//! Which unit and tile the tiled product gets.

use std::ops::Range;

use warpblas_core::{DType, Product, Result};

use super::Planner;
use super::matvec::per_grid;
use crate::gemm::tiled::{Tiled, Unit};

/// From this depth on, the `f64` tensor cores repay their larger tile and step.
const SHALLOWEST_DMMA: usize = 24;

impl Planner<'_> {
    /// A product with no banded or packed operand, with each element summed in the order of k.
    ///
    /// It is computed as its transpose unless `upright`. That should follow the way c runs, and it changes
    /// the bits of a complex result, so all panels of one product are given the same.
    pub(super) fn gemm(&mut self, product: Product, upright: bool) -> Result<()> {
        let product = if upright { product } else { product.t() };
        // Nothing here depends on the size of c, which a panel changes.
        let takes_dmma = self.allows_tensor_cores(product.math)
            && product.c.dtype.real() == DType::F64
            && product.a.cols >= SHALLOWEST_DMMA;
        let portable = portable_kernels(&product);
        let [small, large] =
            portable.map(|kernel| Tiled { unit: if takes_dmma { Unit::Dmma } else { kernel.unit }, ..kernel });
        let large = if large.exists() { large } else { small };
        let fills_tile = product.c.rows.min(product.c.cols) > large.tile() as usize / 2;
        let enough = self.gpu.multiprocessors as usize * if takes_dmma { 4 } else { 1 } / 2;
        let best = if fills_tile && blocks(large, &product) >= enough { large } else { small };
        let kernel = self.choose(best, [small, large].into_iter().chain(portable));
        self.tiled(kernel, product, 0..product.a.cols, 0)
    }

    /// `depth` of a product: all of its c, or only the parts under `marks`.
    pub(super) fn tiled(&mut self, kernel: Tiled, product: Product, depth: Range<usize>, marks: u64) -> Result<()> {
        let each = blocks(kernel, &Product { count: 1, ..product });
        let at_once = per_grid(each)?;
        for first in (0..product.count).step_by(at_once) {
            let [a, b, c] = [product.a, product.b, product.c].map(|operand| operand.skip_batch(first));
            let count = at_once.min(product.count - first);
            let part = Product { a, b, c, count, ..product };
            self.push(kernel, kernel.launch(&part, (each * count) as u32, depth.clone(), marks));
        }
        Ok(())
    }
}

/// The small tile and the large one.
pub(super) fn portable_kernels(product: &Product) -> [Tiled; 2] {
    let structured = !product.a.is_general() || !product.b.is_general();
    [false, true].map(|large| Tiled { unit: Unit::Portable, dtype: product.c.dtype, large, structured })
}

fn blocks(kernel: Tiled, product: &Product) -> usize {
    kernel.tiles(product).into_iter().fold(product.count, usize::saturating_mul)
}
