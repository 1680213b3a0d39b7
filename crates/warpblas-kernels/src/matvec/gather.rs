//! Adds up the partial sums of each output, in a fixed order, and completes it.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::mirrored::Tiling;
use super::problem::{Partials, Problem, ProblemArg};
use super::team::{THREADS, Team};
use crate::parts::{NumberVar, Precision, load_spaced};

/// Partial sums that a thread loads at once.
const LOADS: u32 = 8;

/// How the outputs of one product are divided, and which slots were filled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Gather {
    /// A block has 2 to this power outputs.
    height_log: u32,
    strips: u32,
    /// Near the ends of a mirrored band, tiles meet fewer others than there are slots.
    tiling: Tiling,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    problem: ProblemArg,
    partials: Partials,
    gather: Gather,
}

impl Gather {
    /// For sums in `slots` slots, all filled unless a `tiling` says otherwise.
    pub fn new(outputs: usize, slots: usize, tiling: Option<Tiling>) -> Self {
        let width = slots.div_ceil(LOADS as usize).next_power_of_two().min(THREADS as usize);
        let height = (THREADS as usize / width).min(outputs.next_power_of_two());
        let one_tile = Tiling { side_log: 63, tiles: (slots - 1) as u32, reach: slots as u32, aligned: 0 };
        let strips = u32::try_from(outputs.div_ceil(height)).unwrap_or(u32::MAX);
        Self { height_log: height.ilog2(), strips, tiling: tiling.unwrap_or(one_tile) }
    }

    /// Blocks for one product.
    pub fn blocks(self) -> usize {
        self.strips as usize
    }

    pub fn launch(self, product: &Product, partials: Partials) -> Launch {
        let args = Args { problem: ProblemArg::new(product, product.a), partials, gather: self };
        Launch::new(self.strips * product.count as u32, &args)
    }
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    let (gather, tiling) = (args.part(|args| &args.gather), args.part(|args| &args.gather.tiling));
    let strips = gather.get(|gather| &gather.strips);
    let index = block_index() / strips;
    let problem = Problem::<F>::new(args.part(|args| &args.problem), dtype, index.cast());
    let team = Team::new(dtype, gather.get(|gather| &gather.height_log), 1);
    let top = (block_index() - index * strips).cast::<i64>() * team.height.cast::<i64>();
    let (row, sum) = (top + team.down.cast::<i64>(), NumberVar::<F>::zero(dtype));

    when(row.lt(problem.outputs) & !problem.alpha.is_zero(), || {
        let (tile, reach) = ((row >> tiling.get(|t| &t.side_log)).cast::<u32>(), tiling.get(|t| &t.reach));
        let filled = (tile + reach + 1).min(tiling.get(|t| &t.tiles)) - (tile - tile.min(reach)) + 1;
        let step = problem.outputs * (team.width * dtype.scalar().bytes() as u32).cast::<i64>();
        for_range(team.across, filled, team.width * LOADS, |slot| {
            let first = problem.partial_at(args.part(|args| &args.partials), slot, row);
            let parts = load_spaced(dtype.scalar(), (first, step, LOADS), &|n| (slot + team.width * n).lt(filled));
            sum.set(parts.into_iter().fold(sum.get(), |sum, part| sum + part));
        });
    });
    team.sum_across(&[sum], [team.down, val(0)], |index, sum| {
        let row = top + index.cast::<i64>();
        when(row.lt(problem.outputs), || problem.finish(row, sum));
    });
}
