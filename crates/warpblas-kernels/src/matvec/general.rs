//! Sums along the rows or down the columns of a general, triangular, packed or widely banded matrix.
//!
//! A block has a strip of outputs and one chunk of the range in which that strip is stored.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::patch::{Patches, patch_cols, patch_rows};
use super::problem::{Partials, Problem, ProblemArg};
use super::team::Team;
use crate::parts::{NumberVar, Precision};

/// How one product is divided among blocks and threads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Split {
    /// The terms of a sum that one block takes: whole steps of its team.
    pub chunk: u64,
    pub chunks: u32,
    pub strips: u32,
    /// The team is 2 to this power high.
    pub height_log: u32,
    /// Whether the columns, and `x` if it runs beside them, can be loaded 16 bytes at a time.
    pub aligned: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    problem: ProblemArg,
    partials: Partials,
    split: Split,
}

impl Split {
    /// Sums down a column start at a multiple of this many rows, which keeps loads to whole sectors.
    pub fn column_start(dtype: DType) -> u32 {
        2 * patch_rows(dtype)
    }

    pub fn launch(self, product: &Product, stored: Operand, partials: Partials) -> Launch {
        let args = Args { problem: ProblemArg::new(product, stored), partials, split: self };
        Launch::new(self.strips * self.chunks * product.count as u32, &args)
    }
}

/// A block's share of the work.
struct Share<F> {
    problem: Problem<F>,
    team: Team<F>,
    patches: Patches<F>,
    sums: Vec<NumberVar<F>>,
    strip: Val<i64>,
    slot: Val<u32>,
    chunk: Val<i64>,
}

impl<F: Precision> Share<F> {
    fn new(dtype: DType, args: Param<Args>, sums: u32) -> Self {
        let split = args.part(|args| &args.split);
        let (strips, chunks) = (split.get(|split| &split.strips), split.get(|split| &split.chunks));
        let rest = block_index() / strips;
        let index = rest / chunks;
        let problem = Problem::new(args.part(|args| &args.problem), dtype, index.cast());
        let team = Team::new(dtype, split.get(|split| &split.height_log), sums);
        Self {
            problem,
            team,
            patches: Patches::new(problem, split.get(|split| &split.aligned).ne(0), team.down, team.height),
            sums: NumberVar::zeros(dtype, sums),
            strip: (block_index() - rest * strips).cast(),
            slot: rest - index * chunks,
            chunk: split.get(|split| &split.chunk).cast(),
        }
    }

    /// Runs `body` on this block's chunk of `start..end`, from `own` into it and in steps of `step`.
    fn sweep(&self, [start, end]: [Val<i64>; 2], own: Val<u32>, step: Val<u32>, body: impl FnOnce(Val<i64>)) {
        let start = start + self.slot.cast::<i64>() * self.chunk;
        when(!self.problem.alpha.is_zero(), || {
            for_range(start + own.cast::<i64>(), end.min(start + self.chunk), step.cast::<i64>(), body);
        });
    }
}

pub(super) fn rows<F: Precision>(dtype: DType, args: Param<Args>) {
    let share = Share::<F>::new(dtype, args, patch_rows(dtype));
    let Share { problem, team, patches, sums, .. } = &share;
    let (a, height) = (problem.a, (team.height * patch_rows(dtype)).cast::<i64>());
    let top = share.strip * height;
    let row = top + patches.own_rows[0].cast::<i64>();
    let stored = [(top - a.below).max(0), (top + height + a.above).min(a.cols)];
    share.sweep(stored, team.across * patch_cols(dtype), team.width * patch_cols(dtype), |col| {
        patches.visit(row, col, |patch| patch.add_rows(sums, &patch.x_by_column(), a.conjugate));
    });
    team.sum_across(sums, patches.own_rows, |index, sum| {
        problem.deliver(args.part(|args| &args.partials), share.slot, top + index.cast::<i64>(), sum);
    });
}

pub(super) fn columns<F: Precision>(dtype: DType, args: Param<Args>) {
    let share = Share::<F>::new(dtype, args, patch_cols(dtype));
    let Share { problem, team, patches, sums, .. } = &share;
    let (a, width) = (problem.a, i64::from(patch_cols(dtype)));
    let left = share.strip * team.width.cast::<i64>() * width;
    let col = left + team.across.cast::<i64>() * width;
    let stored = [(col - a.above).max(0) & -i64::from(Split::column_start(dtype)), (col + width + a.below).min(a.rows)];
    share.sweep(stored, patches.own_rows[0], team.height * patch_rows(dtype), |row| {
        patches.visit(row, col, |patch| patch.add_columns(sums, &patch.x_by_row(), a.conjugate));
    });
    team.sum_down(sums, |index, sum| {
        problem.deliver(args.part(|args| &args.partials), share.slot, left + index.cast::<i64>(), sum);
    });
}
