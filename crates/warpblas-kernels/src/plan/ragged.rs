//! What a 16-bit product costs when it is read where it lies, and into how many parts its k is cut.

use warpblas_core::{Coefficient, MathMode, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::cost::{self, Offer, only_if};
use crate::gemm::ragged::{RESIDENT_BLOCKS, Ragged, SIDE};

/// With fewer steps, a second launch costs more than cutting k saves.
const FEWEST_STEPS_TO_CUT: usize = 4;
const LAUNCH: f32 = 1120.0;
/// What a block waits for: each step, and each column of c that it reads.
const STEP_WAIT: f32 = 925.0;
const READ_WAIT: f32 = 6.6;
/// What a block takes of its multiprocessor: in all, for each k, for each element of an input and of c, and for each
/// column of c that it reads.
const BLOCK: f32 = 805.0;
const EACH_K: f32 = 2.8;
const INPUT: f32 = 0.0475;
const OUTPUT: f32 = 0.1;
const READ: f32 = 1.45;

/// The parts of k.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    parts: usize,
    steps: usize,
}

impl Planner<'_> {
    /// `product.c` runs down its columns.
    pub(super) fn ragged_offer(&self, product: &Product) -> Option<Offer<Cut>> {
        let (Product { a, b, c, .. }, (major, minor)) = (product, self.gpu.capability);
        let can = c.dtype.is_half()
            && product.math != MathMode::Pedantic
            && Target::Sm80.runs_on(major, minor)
            && [a, &b.t()].into_iter().all(Ragged::can_read);
        let tiles = can.then(|| Ragged::tiles(c).into_iter().fold(product.count, usize::saturating_mul));
        let tiles = tiles.filter(|&tiles| tiles <= i32::MAX as usize)?;
        let (all_steps, wave) = (a.cols.div_ceil(SIDE as usize), (self.gpu.multiprocessors * RESIDENT_BLOCKS) as usize);
        let parts = if all_steps < FEWEST_STEPS_TO_CUT { 1 } else { (wave / tiles).clamp(1, all_steps) };
        let steps = all_steps.div_ceil(parts);
        let parts = all_steps.div_ceil(steps);

        let ([height, width], depth) =
            ([c.rows, c.cols].map(|size| cost::filled(size, SIDE)), a.cols as f32 / parts as f32);
        let (load, reads) = (self.load(tiles * parts, RESIDENT_BLOCKS), parts == 1 && cost::reads_c(product));
        let waiting = steps as f32 * STEP_WAIT + only_if(reads, c.cols.min(SIDE as usize) as f32 * READ_WAIT);
        let working =
            BLOCK + depth * (EACH_K + (height + width) * INPUT) + width * (height * OUTPUT + only_if(reads, READ));
        // Its instructions bound it before the memory does.
        let summing = cost::overlapped([load.waves * waiting, load.blocks * working, 0.0]);
        let time = LAUNCH + summing + cost::adding_time(parts, cost::sum_bytes(product));
        self.offer(Ragged { dtype: c.dtype }, Cut { parts, steps }, time)
    }

    pub(super) fn ragged(&mut self, Cut { parts, steps }: Cut, product: &Product) -> Result<()> {
        let (kernel, part_depth) = (Ragged { dtype: product.c.dtype }, steps * SIDE as usize);
        if parts == 1 {
            self.push(kernel, kernel.launch(product, part_depth));
            return Ok(());
        }
        self.with_partial_sums(product, parts, |planner, c| {
            planner.push(kernel, kernel.launch(&Product { c, beta: Coefficient::ZERO, ..*product }, part_depth));
            Ok(())
        })
    }
}
