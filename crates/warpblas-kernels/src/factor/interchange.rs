//! Row swaps. A block has a few columns, and makes a run of swaps in them all at once.
//!
//! Whatever a run of swaps moves either ends in one of the run's own rows, or starts in one. So each of those rows has
//! two threads: one follows the swaps backwards to what arrives there, and the other follows them to where the row
//! itself goes.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::THREADS;
use super::pivot::swapped;
use super::team::load_row;
use crate::parts::{Matrix, MatrixArg, Precision, clamped, spaced};

const RUN: u32 = THREADS / 2;
/// The columns of a block.
pub(super) const COLUMNS: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub a: MatrixArg,
    pub pivots: MatrixArg,
    pub first: i64,
    pub undoes: u32,
    /// For each matrix.
    pub blocks: u32,
}

/// The row that pivot number `index` names, which is brought into the matrix and down to its own.
pub(super) fn named_row(pivots: &Matrix, index: Val<u32>, first: Val<i64>, rows: Val<i64>) -> Val<u32> {
    let number = pivots.at(index.cast(), val(0)).load::<i32>().cast::<i64>();
    (number - 1 - first).max(index.cast::<i64>()).min(rows - 1).cast()
}

pub(super) fn body<F: Precision>(args: Param<Args>, dtype: DType) {
    let (blocks, undoes) = (args.get(|args| &args.blocks), args.get(|args| &args.undoes).ne(0));
    let (member, left) = ((block_index() / blocks).cast(), (block_index() % blocks).cast::<i64>() * i64::from(COLUMNS));
    let (a, pivots) = (
        Matrix::in_batch(args.part(|args| &args.a), dtype, member),
        Matrix::in_batch(args.part(|args| &args.pivots), DType::I32, member),
    );
    let cols = clamped(a.cols - left, COLUMNS);
    let a = Matrix { origin: a.at(val(0), left), cols: cols.cast(), ..a };
    let (targets, swaps) = (Shared::allocate(4 * RUN, 16), pivots.rows.cast::<u32>());
    let (runs, is_arrival) = (swaps.div_ceil(RUN), thread_index().lt(RUN));

    for_range(0, runs, 1, |turn| {
        let top = undoes.select(runs - 1 - turn, turn) * RUN;
        let (own, end) = (top + thread_index() % RUN, swaps.min(top + RUN));
        when(is_arrival, || {
            let target = Var::new(own);
            when(own.lt(end), || target.set(named_row(&pivots, own, args.get(|args| &args.first), a.rows)));
            targets.offset(thread_index() * 4).store(target.get());
        });
        sync_block();
        let (other, fours) = (Var::new(own), (end - top).div_ceil(4));
        let follow = |backwards: bool| {
            for_range(0, fours, 1, |four| {
                let first = if backwards { fours - 1 - four } else { four } * 4;
                let mut swaps: Vec<_> = (0u32..).zip(targets.offset(first * 4).load_vector::<u32>(4)).collect();
                if backwards {
                    swaps.reverse();
                }
                other.set(
                    swaps.into_iter().fold(other.get(), |row, (k, target)| swapped(row, [top + first + k, target])),
                );
            });
        };
        branch(is_arrival, || follow(true), || follow(false));
        let other = other.get();
        let moves = own.lt(end) & is_arrival.select(other.ne(own), other.ge(end));
        let fetches = is_arrival ^ undoes;
        let values = load_row::<F>(&a, moves, [fetches.select(other, own), val(0)], COLUMNS);
        sync_block();
        let places = spaced(a.at(fetches.select(own, other).cast(), val(0)), a.col_stride, COLUMNS);
        for (col, (value, at)) in (0u32..).zip(values.into_iter().zip(places)) {
            when(moves & cols.gt(col), || value.get().store(dtype, at));
        }
    });
}
