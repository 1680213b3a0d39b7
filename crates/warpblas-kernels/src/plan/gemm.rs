//! Which kernel and tile a matrix product gets.

use warpblas_core::{Error, ErrorKind, Product, Result};

use super::Planner;
use crate::gemm::portable::Portable;

impl Planner<'_> {
    /// A product with no banded or packed operand.
    pub(super) fn gemm(&mut self, product: Product) -> Result<()> {
        self.portable(if product.c.runs_down_columns() { product } else { product.t() })
    }

    fn portable(&mut self, product: Product) -> Result<()> {
        let structured = !product.a.is_general() || !product.b.is_general();
        let [small, large] = [false, true].map(|large| Portable { dtype: product.c.dtype, large, structured });
        let blocks = |kernel: Portable| kernel.tiles(&product).into_iter().fold(product.count, usize::saturating_mul);
        let fills_tile = product.c.rows.min(product.c.cols) > large.tile() as usize / 2;
        let fills_gpu = 2 * blocks(large) >= self.gpu.multiprocessors as usize;
        let kernel = self.choose(if fills_tile && fills_gpu { large } else { small }, [small, large]);

        let each = blocks(kernel) / product.count;
        let at_once = i32::MAX as usize / each.max(1);
        if at_once == 0 || blocks(kernel) == usize::MAX {
            return Err(Error::new(ErrorKind::TooLarge, "the output has more tiles than a GPU has blocks"));
        }
        for first in (0..product.count).step_by(at_once) {
            let [a, b, c] = [product.a, product.b, product.c].map(|operand| operand.skip_batch(first));
            let count = at_once.min(product.count - first);
            self.push(kernel, kernel.launch(&Product { a, b, c, count, ..product }, (each * count) as u32));
        }
        Ok(())
    }
}
