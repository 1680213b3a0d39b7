//! Which 16-bit products are read where they lie, and into how many parts their k is cut.

use warpblas_core::{Coefficient, MathMode, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use crate::gemm::hopper::Feed;
use crate::gemm::ragged::{RESIDENT_BLOCKS, Ragged, SIDE};

/// With fewer steps, a second launch costs more than cutting k saves.
const FEWEST_STEPS_TO_CUT: usize = 4;
/// In nanoseconds of a whole H100: what it loses to wgmma in each step of a tile, and in starting and ending one; and
/// what it saves by not repacking, in the launch and for each square of an input.
const STEP_LOSS: f32 = 4.5;
const TILE_LOSS: f32 = 1.0;
const LAUNCH_SAVING: f32 = 1400.0;
const REPACKING_SAVING: f32 = 6.0;

impl Planner<'_> {
    /// Plans a product with no banded or packed operand, unless another kernel should have it. As a `last_resort`
    /// it has only the portable kernel to beat.
    pub(super) fn ragged(&mut self, product: &Product, last_resort: bool) -> Option<Result<()>> {
        let (kernel, (major, minor)) = (Ragged { dtype: product.c.dtype }, self.gpu.capability);
        let is_due = kernel.dtype.is_half()
            && product.math != MathMode::Pedantic
            && self.takes(kernel, last_resort || self.is_ragged(product));
        if !(is_due && Target::Sm80.runs_on(major, minor) && [product.a, product.b.t()].iter().all(Ragged::can_read)) {
            return None;
        }
        let product = if product.c.runs_down_columns() { *product } else { product.t() };
        let tiles = Ragged::tiles(&product.c).into_iter().fold(product.count, usize::saturating_mul);
        if tiles > i32::MAX as usize {
            return None;
        }
        let steps = product.a.cols.div_ceil(SIDE as usize);
        let wave = (self.gpu.multiprocessors * RESIDENT_BLOCKS) as usize;
        let parts = if steps < FEWEST_STEPS_TO_CUT { 1 } else { (wave / tiles).clamp(1, steps) };
        let part_steps = steps.div_ceil(parts);
        let (parts, part_depth) = (steps.div_ceil(part_steps), part_steps * SIDE as usize);
        if parts == 1 {
            self.push(kernel, kernel.launch(&product, part_depth));
            return Some(Ok(()));
        }
        Some(self.with_partial_sums(&product, parts, |planner, c| {
            planner.push(kernel, kernel.launch(&Product { c, beta: Coefficient::ZERO, ..product }, part_depth));
            Ok(())
        }))
    }

    pub(super) fn is_ragged(&self, product: &Product) -> bool {
        let (c, k, multiprocessors) = (&product.c, product.a.cols, self.gpu.multiprocessors as usize);
        let (short, long, tiles) = (c.rows.min(c.cols), c.rows.max(c.cols), Ragged::tiles(c));
        let all_tiles = tiles.into_iter().fold(product.count, usize::saturating_mul);
        let is_direct = [&product.a, &product.b].map(|input| Feed::is_direct(input, product.count));
        if is_direct == [true; 2] {
            // wgmma's smallest tile is slow to read c.
            let is_tiny = k <= SIDE as usize && short <= 32 && all_tiles <= multiprocessors;
            return is_tiny && product.beta != Coefficient::ZERO;
        }
        // Many tiles that are nearly empty are better left to the thin kernel.
        if (long <= 32 || (short <= 32 && k <= 16)) && all_tiles > 4 * multiprocessors {
            return false;
        }
        let steps = k.div_ceil(SIDE as usize) as f32;
        let strips = (0..2).filter(|&side| !is_direct[side]).map(|side| tiles[side] as f32).sum::<f32>();
        let loss = all_tiles as f32 * (steps.min(0.25 + k as f32 / SIDE as f32) * STEP_LOSS + TILE_LOSS);
        loss < LAUNCH_SAVING + strips * steps * product.count as f32 * REPACKING_SAVING
    }
}
