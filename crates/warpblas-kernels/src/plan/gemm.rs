//! Which tile the portable product gets.

use std::ops::Range;

use warpblas_core::{Error, ErrorKind, Product, Result};

use super::Planner;
use crate::gemm::portable::Portable;

impl Planner<'_> {
    /// A product with no banded or packed operand, with each element summed in the order of k.
    ///
    /// It is computed as its transpose unless `upright`. That should follow the way c runs, and it changes
    /// the bits of a complex result, so all panels of one product are given the same.
    pub(super) fn gemm(&mut self, product: Product, upright: bool) -> Result<()> {
        let product = if upright { product } else { product.t() };
        let [small, large] = portable_kernels(&product);
        let fills_tile = product.c.rows.min(product.c.cols) > large.tile() as usize / 2;
        let fills_gpu = blocks(large, &product) >= self.gpu.multiprocessors as usize / 2;
        let kernel = self.choose(if fills_tile && fills_gpu { large } else { small }, [small, large]);
        self.portable(kernel, product, 0..product.a.cols, 0)
    }

    /// `depth` of a product: all of its c, or only the parts under `marks`.
    pub(super) fn portable(
        &mut self,
        kernel: Portable,
        product: Product,
        depth: Range<usize>,
        marks: u64,
    ) -> Result<()> {
        let each = blocks(kernel, &product) / product.count;
        let at_once = i32::MAX as usize / each.max(1);
        if at_once == 0 || blocks(kernel, &product) == usize::MAX {
            return Err(Error::new(ErrorKind::TooLarge, "the output has more tiles than a GPU has blocks"));
        }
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
pub(super) fn portable_kernels(product: &Product) -> [Portable; 2] {
    let structured = !product.a.is_general() || !product.b.is_general();
    [false, true].map(|large| Portable { dtype: product.c.dtype, large, structured })
}

fn blocks(kernel: Portable, product: &Product) -> usize {
    kernel.tiles(product).into_iter().fold(product.count, usize::saturating_mul)
}
