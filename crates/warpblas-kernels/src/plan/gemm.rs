//! Which kernel and tile a matrix product gets.

use warpblas_core::{Error, ErrorKind, MathMode, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use crate::gemm::hopper::{Hopper, Tile};
use crate::gemm::portable::Portable;

/// What a multiprocessor spends on one 64-deep step of each tile. The large one keeps the tensor cores
/// busy; the others wait for the L2 cache.
const STEP_CYCLES: [(Tile, u64); 3] = [(Tile::LARGE, 1024), (Tile::MEDIUM, 620), (Tile::SMALL, 290)];
/// What starting and storing a tile costs, in steps.
const TILE_STEPS: u64 = 2;

impl Planner<'_> {
    /// A product with no banded or packed operand.
    pub(super) fn gemm(&mut self, product: Product) -> Result<()> {
        let by_columns = if product.c.runs_down_columns() { product } else { product.t() };
        let by_rows = by_columns.t();
        match self.hopper(&by_rows) {
            Some(kernel) => {
                self.push(kernel, kernel.launch(&by_rows, self.gpu.multiprocessors));
                Ok(())
            }
            None => self.portable(by_columns),
        }
    }

    /// The tensor-core kernel for a product, if there is one.
    fn hopper(&self, product: &Product) -> Option<Hopper> {
        let (major, minor) = self.gpu.capability;
        if !Target::Sm90a.runs_on(major, minor) || product.math == MathMode::Pedantic {
            return None;
        }
        let any = Hopper::for_product(product, Tile::LARGE)?;
        if [false, true]
            .into_iter()
            .any(|large| self.is_forced(Portable { dtype: any.dtype, large, structured: false }))
        {
            return None;
        }
        let steps = product.a.cols.div_ceil(64) as u64;
        let costs = STEP_CYCLES.map(|(tile, cycles)| {
            let kernel = Hopper { tile, ..any };
            let (rounds, clusters) = kernel.rounds_and_clusters(product, self.gpu.multiprocessors);
            let sharing = (clusters * tile.cluster).div_ceil(self.gpu.multiprocessors);
            (kernel, u64::from(rounds * sharing) * (steps + TILE_STEPS) * cycles)
        });
        let (best, _) = costs.into_iter().min_by_key(|&(_, cost)| cost)?;
        Some(self.choose(best, costs.map(|(kernel, _)| kernel)))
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
