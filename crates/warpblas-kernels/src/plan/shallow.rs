//! Which 16-bit products with a short k are left to warps that work alone.

use warpblas_core::{MathMode, Operand, Product};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::shapes::has_aligned_columns;
use crate::gemm::hopper::{Feed, Major};
use crate::gemm::shallow::{SIDE, Shallow};

/// With a longer k, inputs repay their way through shared memory.
const DEEPEST: usize = 32;
/// For each multiprocessor. With fewer, the time is that of one warp, and kernels that share a tile out are quicker.
const FEWEST_WARPS: usize = 3;
/// The thin kernel is faster where a tile would have fewer elements.
const FEWEST_IN_TILE: usize = 256;

impl Planner<'_> {
    /// Plans a product with no banded or packed operand, unless another kernel should have it.
    pub(super) fn shallow(&mut self, product: &Product) -> Option<()> {
        let (kernel, (major, minor), c) = (Shallow { dtype: product.c.dtype }, self.gpu.capability, &product.c);
        let can = kernel.dtype.is_half()
            && product.a.cols <= DEEPEST
            && product.math != MathMode::Pedantic
            && Target::Sm80.runs_on(major, minor)
            && [&product.a, &product.b, c].into_iter().all(Operand::is_general)
            && c.rows.max(c.cols).max(Shallow::warps(product)) <= Shallow::MOST;
        if !can {
            return None;
        }
        let product = if c.runs_down_columns() { product } else { &product.t() };
        self.takes(kernel, self.is_shallow(product)).then(|| self.push(kernel, kernel.launch(product)))
    }

    /// `product.c` runs down its columns.
    fn is_shallow(&self, product: &Product) -> bool {
        let (Product { a, b, c, count, .. }, side) = (product, SIDE as usize);
        if Shallow::warps(product) < FEWEST_WARPS * self.gpu.multiprocessors as usize {
            return false;
        }
        // Narrow stores cost more than all else, unless there are few.
        let (short, is_aligned) = (c.rows.min(c.cols), has_aligned_columns(c, *count));
        if self.is_ragged(product) {
            return is_aligned || short <= 8;
        }
        if !is_aligned || c.rows.min(side) * c.cols.min(side) < FEWEST_IN_TILE {
            return false;
        }
        // wgmma's tiles would be half empty; or each would fetch the same few short lines, and queue for them.
        let small = if c.rows < c.cols { *a } else { b.t() };
        let lies_across = Feed::direct(small, *count).is_some_and(|feed| feed.major == Major::MN);
        let is_slow_on_wgmma = short <= side || (short <= 4 * side && a.cols <= 16 && !lies_across && *count == 1);
        self.is_thin(product) || is_slow_on_wgmma
    }
}

#[cfg(test)]
mod tests {
    use warpblas_core::{DType, Op};

    use crate::plan::fixtures::{H100, product};
    use crate::{Resources, plan};

    #[test]
    fn it_takes_narrow_outputs_and_leaves_wide_small_and_deep_ones() {
        let takes = |sizes| {
            let steps = plan(&Op::Product(product(DType::BF16, sizes)), H100, Resources::default()).unwrap().steps;
            steps.iter().any(|step| step.variant.name().contains("shallow"))
        };
        for sizes in [[50000, 32, 8, 1], [24, 1 << 20, 31, 1], [1 << 18, 128, 8, 1], [32, 32, 32, 10000]] {
            assert!(takes(sizes), "{sizes:?}");
        }
        for sizes in [[4096, 4096, 16, 1], [512, 32, 8, 1], [50000, 32, 40, 1], [4, 4, 4, 1 << 20]] {
            assert!(!takes(sizes), "{sizes:?}");
        }
    }
}
