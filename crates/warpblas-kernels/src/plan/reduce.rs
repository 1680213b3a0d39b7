//! How many blocks a reduction gets.

use warpblas_core::{Reduce, Result};

use super::Planner;
use crate::reduce::{MOST_BLOCKS, RESIDENT_BLOCKS, Reducer, SHARE_BYTES};

/// One block reads this many tiles in less time than several take to meet.
const TILES_FOR_ONE_BLOCK: usize = 3;

impl Planner<'_> {
    pub(super) fn reduce(&mut self, reduce: Reduce) -> Result<()> {
        let kernel = Reducer::of(&reduce);
        let tiles = reduce.x.rows.div_ceil(kernel.tile_len());
        if tiles <= TILES_FOR_ONE_BLOCK {
            self.push(kernel, kernel.launch(&reduce, 1, 0, 0));
            return Ok(());
        }
        let blocks = tiles.min((RESIDENT_BLOCKS * self.gpu.multiprocessors).min(MOST_BLOCKS) as usize) as u32;
        let ticket = self.counters();
        self.with_scratch((blocks * SHARE_BYTES) as usize, |planner, shares| {
            planner.push(kernel, kernel.launch(&reduce, blocks, shares, ticket));
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use warpblas_core::{DType, Op, Operand, Reduction};

    use super::*;
    use crate::{Gpu, Resources, plan};

    /// The blocks, the scratch and whether there is a ticket, in the one launch that a norm must be.
    fn planned(len: usize, multiprocessors: u32, scratch_limit: usize) -> (u32, usize, bool) {
        let x = Operand::contiguous(0, DType::F64, len, 1);
        let op = Op::Reduce(Reduce { x, reduction: Reduction::Norm, result: 0 });
        let resources = Resources { scratch_limit, ..Resources::default() };
        let plan = plan(&op, Gpu::new((9, 0), multiprocessors), resources).unwrap();
        assert_eq!(plan.steps.len(), 1);
        (plan.steps[0].launch.blocks, plan.scratch_bytes, plan.uses_counters)
    }

    #[test]
    fn a_short_vector_needs_no_scratch() {
        assert_eq!(planned(0, 132, 0), (1, 0, false));
        assert_eq!(planned(4096, 132, 0), (1, 0, false));
    }

    #[test]
    fn the_blocks_of_a_long_vector_depend_on_the_gpu_and_not_on_the_scratch() {
        assert_eq!(planned(1 << 40, 132, 0), planned(1 << 32, 132, usize::MAX));
        assert_eq!(planned(1 << 40, 132, 0).0, 132 * RESIDENT_BLOCKS);
        assert_eq!(planned(1 << 40, 1000, 0).0, MOST_BLOCKS);
    }
}
