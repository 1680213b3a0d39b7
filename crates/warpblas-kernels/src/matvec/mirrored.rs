//! Symmetric and Hermitian products, which use each stored element twice while it is in a register.
//!
//! A block has a square tile, and leaves partial sums for its rows and for its columns. The slots of a
//! tile's outputs are in the order of the tiles that they meet, with two for the tile on the diagonal.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::patch::{Patches, patch_cols, patch_rows};
use super::problem::{Partials, Problem, ProblemArg};
use super::team::{THREADS, Team};
use crate::parts::{Number, NumberVar, Precision, Staged, Variables, clamped, scatter_across_lanes};

/// Shared memory for the sums of a tile's columns.
const COLUMN_SUM_BYTES: u32 = 16 << 10;

/// How one matrix is cut into tiles.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Tiling {
    /// A tile's side is 2 to this power.
    pub side_log: u32,
    /// Tiles along the diagonal.
    pub tiles: u32,
    /// How many tiles the stored elements reach away from the diagonal.
    pub reach: u32,
    /// Whether the columns can be loaded 16 bytes at a time.
    pub aligned: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    problem: ProblemArg,
    partials: Partials,
    tiling: Tiling,
}

/// The rows and columns that a block covers in one step: a warp is one patch wide and 32 high.
fn step(dtype: DType) -> [u32; 2] {
    [32 * patch_rows(dtype), THREADS / 32 * patch_cols(dtype)]
}

fn largest_side(dtype: DType) -> u32 {
    COLUMN_SUM_BYTES / dtype.scalar().bytes() as u32
}

impl Tiling {
    /// What `side_log` may be.
    pub fn side_logs(dtype: DType) -> std::ops::RangeInclusive<u32> {
        let [rows, cols] = step(dtype);
        rows.max(cols).ilog2()..=largest_side(dtype).ilog2()
    }

    /// Blocks for one matrix. Those whose tile would lie outside it do nothing.
    pub fn blocks(self) -> usize {
        self.tiles as usize * (self.reach as usize + 1)
    }

    /// The most partial sums that an output has.
    pub fn slots(self) -> usize {
        (self.tiles as usize).min(2 * self.reach as usize + 1) + 1
    }

    pub fn launch(self, product: &Product, stored: Operand, partials: Partials) -> Launch {
        let args = Args { problem: ProblemArg::new(product, stored), partials, tiling: self };
        Launch::new((self.blocks() * product.count) as u32, &args)
    }
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    let (tiling, partials) = (args.part(|args| &args.tiling), args.part(|args| &args.partials));
    let (tiles, reach) = (tiling.get(|tiling| &tiling.tiles), tiling.get(|tiling| &tiling.reach));
    let side = val(1u32) << tiling.get(|tiling| &tiling.side_log);
    // The tile joins the outputs of tiles `near` and `far`. Those on the diagonal, the slowest, start first.
    let rest = block_index() / tiles;
    let (near, index) = (block_index() - rest * tiles, rest / (reach + 1));
    let far = near + rest - index * (reach + 1);
    let problem = Problem::<F>::new(args.part(|args| &args.problem), dtype, index.cast());
    let team = Team::new(dtype, val(5), patch_rows(dtype));
    let patches = Patches::new(problem, tiling.get(|tiling| &tiling.aligned).ne(0), team.down, team.height);
    let column_sums = Staged::<F>::allocate(dtype, largest_side(dtype));

    when(far.lt(tiles) & !problem.alpha.is_zero(), || {
        let (a, [step_rows, step_cols]) = (problem.a, step(dtype));
        let lower = a.above.eq(0);
        let pair = |of_near: Val<u32>, of_far: Val<u32>| [lower.select(of_far, of_near), lower.select(of_near, of_far)];
        let [top, left] = pair(near, far).map(|tile| tile.cast::<i64>() * side.cast::<i64>());
        let first_met = |tile: Val<u32>| tile - tile.min(reach);
        let [row_slot, col_slot] = pair(far + 1 - first_met(near), near - first_met(far));
        let put = |slot: Val<u32>, output: Val<i64>, sum: Number<F>| {
            when(output.lt(a.rows), || sum.store(dtype.scalar(), problem.partial_at(partials, slot, output)));
        };

        for_range(thread_index(), side, THREADS, |col| column_sums.skip(col).set(0, Number::constant(dtype, 0.0)));
        for_range(top, (top + side.cast::<i64>()).min(a.rows), i64::from(step_rows), |top| {
            // The last step's readers have left the team's exchange.
            sync_block();
            let row = top + patches.own_rows[0].cast::<i64>();
            let x = patches.x_by_row(row, false);
            let row_sums = NumberVar::zeros(dtype, patch_rows(dtype));
            let start = clamped(top - a.below - left, largest_side(dtype)) & !(step_cols - 1);
            let end = clamped((top + i64::from(step_rows) + a.above).min(a.cols) - left, u32::MAX).min(side);
            // A column always falls to the same warp, which therefore needs no barrier to add to its sum.
            for_range(start + team.across * patch_cols(dtype), end, step_cols, |col| {
                let sums = NumberVar::zeros(dtype, patch_cols(dtype));
                patches.visit(row, left + col.cast::<i64>(), |patch| {
                    patch.add_rows(&row_sums, &patch.x_by_column(), a.conjugate);
                    patch.add_columns(&sums, &x, a.conjugate ^ a.hermitian);
                });
                add_over_warp(sums.values(), column_sums.skip(col));
            });
            team.sum_across(&row_sums, patches.own_rows, |index, sum| put(row_slot, top + index.cast::<i64>(), sum));
        });
        for_range(thread_index(), side, THREADS, |col| {
            put(col_slot, left + col.cast::<i64>(), column_sums.skip(col).get(0));
        });
    });
}

/// Adds each of `sums`, over the warp, to its total.
fn add_over_warp<F: Precision>(sums: Vec<Number<F>>, totals: Staged<F>) {
    let sum = scatter_across_lanes((sums.len(), &|index| sums[index]), &[16, 8, 4, 2, 1], |a, b| a + b);
    let lanes_each = 32 / sums.len() as u32;
    let total = totals.skip(lane_index() / lanes_each);
    when((lane_index() % lanes_each).eq(0), || total.set(0, total.get(0) + sum));
}
