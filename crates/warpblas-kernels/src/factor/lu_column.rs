//! LU of a panel of any height on any GPU, with a launch for each column. It leaves the swaps to a later launch.
//!
//! No block waits for another: each leaves its best claim in workspace, and every block of the next launch reads them
//! all.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::pivot::{Claim, swapped};
use super::{PanelArgs, THREADS};
use crate::parts::{Matrix, Number, Precision, Variables, in_runs, of_each_warp};

pub(super) const CLAIM_BYTES: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub panel: PanelArgs,
    /// A `u32` for each row of each matrix.
    pub positions: u64,
    /// One for each block: from the launch before, and for the next.
    pub claims: [u64; 2],
    /// For each matrix; at most [`THREADS`].
    pub blocks: u32,
    /// It eliminates the column before this one, if there is one, and makes claims for this one, if there is one.
    pub col: u32,
}

pub(super) fn body<F: Precision>(args: Param<Args>, dtype: DType) {
    let (panel, blocks, col) =
        (args.part(|args| &args.panel), args.get(|args| &args.blocks), args.get(|args| &args.col));
    let (member, block) = ((block_index() / blocks).cast::<i64>(), block_index() % blocks);
    let a = Matrix::in_batch(panel.part(|args| &args.a), dtype, member);
    let claim_at = |turn: usize, block: Val<u32>| {
        let index = member * blocks.cast::<i64>() + block.cast::<i64>();
        Global::at(args.get(|args| &args.claims[turn])).offset(index * CLAIM_BYTES as i64)
    };
    let position_at =
        |row: Val<u32>| Global::at(args.get(|args| &args.positions)).offset((member * a.rows + row.cast::<i64>()) * 4);
    let start = block * THREADS + thread_index();
    let own_rows = |body: &dyn Fn(Val<u32>)| for_range(start, a.rows.cast(), blocks * THREADS, body);
    let none = Claim::new(Number::<F>::constant(dtype, 0.0), val(false), &[val(0); 2]);

    let eliminate = || {
        let (col, claim) = (col - 1, best_of_block(none.with(claim_at(0, thread_index() % blocks).load_vector(4))));
        let (swap, pivot_row) = ([col, !claim.ties()[0]], claim.ties()[1].cast::<i64>());
        let denominator = claim.denominator(a.load::<F>(pivot_row, col));
        own_rows(&|row| {
            let position = swapped(position_at(row).load(), swap);
            position_at(row).store(position);
            when(position.gt(col), || {
                let factor = denominator.divide(a.load(row, col));
                a.store(row, col, factor);
                in_runs(col.cast::<i32>() + 1, a.cols.cast(), 4, |first, len| {
                    let cols = || (0..len as i32).map(|col| (first + col).cast::<i64>());
                    let load = |col| [pivot_row, row.cast()].map(|row| a.load::<F>(row, col));
                    for (col, [above, own]) in cols().zip(cols().map(load).collect::<Vec<_>>()) {
                        a.store(row, col, (-factor).mul_add(above, own));
                    }
                });
            });
        });
        when(start.eq(0), || {
            PanelArgs::pivot(panel, member)(col, swap[1]);
            when(claim.is_zero(), || report_late(panel, member, col));
        });
    };
    let begin = || {
        own_rows(&|row| position_at(row).store(row));
        when(start.eq(0), || PanelArgs::report(panel, member, val(0)));
    };
    branch(col.eq(0), begin, eliminate);

    when(col.lt(a.cols.cast::<u32>()), || {
        let best: Vec<_> = none.words.iter().map(|&word| Var::new(word)).collect();
        let so_far = || none.with(best.values());
        own_rows(&|row| {
            let (position, value) = (position_at(row).load::<u32>(), a.load::<F>(row, col));
            let is_live = position.ge(col);
            let claim = Claim::new(value, is_live, &[is_live.select(!position, 0), row]).or(so_far());
            best.assign(claim.words);
        });
        let claim = best_of_block(so_far());
        when(thread_index().eq(0), || claim_at(1, block).store_vector(&claim.padded()));
    });
}

/// Reports that a column has failed, unless an earlier launch has reported one.
fn report_late(panel: Param<PanelArgs>, member: Val<i64>, col: Val<u32>) {
    let status = Matrix::in_batch(panel.part(|args| &args.status), DType::I32, member).origin;
    when(status.load::<u32>().eq(0), || PanelArgs::report(panel, member, col + 1));
}

fn best_of_block(own: Claim) -> Claim {
    own.with(of_each_warp(&own.best_among(32).padded(), THREADS / 32)).best_among(32)
}
