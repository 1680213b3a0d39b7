//! Row swaps, which are made a run at a time.
//!
//! Whatever a run of swaps moves either ends in one of the run's own rows, or starts in one. So each of those rows has
//! two moves: following the swaps backwards finds what arrives there, and following them forwards finds where the row
//! itself goes.
//!
//! A block with a few columns follows short runs for itself. Many swaps would then fetch each sector of a column again
//! and again, so a first launch traces long runs, and in a second each block has one column.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::THREADS;
use super::pivot::swapped;
use super::team::{load_row, store_row};
use crate::parts::{Matrix, MatrixArg, Precision, clamped, load_or_zero};

pub(super) const RUN: u32 = THREADS / 2;
const LONG_RUN: u32 = 2048;
/// The columns of a block.
pub(super) const COLUMNS: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub a: MatrixArg,
    pub pivots: MatrixArg,
    /// For long runs: a row for each swap, with the other ends of its arrival and of its departure.
    pub traced: MatrixArg,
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

/// The swaps from `top` to `end`, of which there are at most `most`.
#[derive(Clone, Copy)]
struct Run {
    top: Val<u32>,
    end: Val<u32>,
    most: u32,
}

impl Run {
    fn new(number: Val<u32>, most: u32, swaps: Val<i64>) -> Self {
        Self { top: number * most, end: swaps.cast::<u32>().min((number + 1) * most), most }
    }

    /// Gives `body` each of them, from the last if it `undoes`.
    fn for_each(most: u32, swaps: Val<i64>, undoes: Val<bool>, body: impl FnOnce(Self)) {
        let runs = swaps.cast::<u32>().div_ceil(most);
        for_range(0, runs, 1, |turn| body(Self::new(undoes.select(runs - 1 - turn, turn), most, swaps)));
    }

    /// The other end of a move of row `own`. The whole block takes part.
    fn follow(self, args: Param<Args>, [a, pivots]: [&Matrix; 2], own: Val<u32>, is_arrival: Val<bool>) -> Val<u32> {
        let (Self { top, end, most }, targets) = (self, Shared::allocate(4 * self.most, 16));
        for index in (0..most).step_by(THREADS as usize).map(|first| thread_index() + first) {
            let target = Var::new(top + index);
            when((top + index).lt(end), || {
                target.set(named_row(pivots, top + index, args.get(|args| &args.first), a.rows))
            });
            when(index.lt(most), || targets.offset(index * 4).store(target.get()));
        }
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
        other.get()
    }

    /// Whether anything is to be moved, and the rows from and to which. A departure within the run is another's arrival.
    fn movement(
        self,
        [own, other]: [Val<u32>; 2],
        is_arrival: Val<bool>,
        undoes: Val<bool>,
    ) -> (Val<bool>, [Val<u32>; 2]) {
        let (moves, fetches) = (is_arrival.select(other.ne(own), other.ge(self.end)), is_arrival ^ undoes);
        (own.lt(self.end) & moves, [fetches.select(other, own), fetches.select(own, other)])
    }
}

/// The matrix, the pivots and the traced moves of this block's member, and the block's number there.
fn member(args: Param<Args>, dtype: DType) -> ([Matrix; 3], Val<u32>) {
    let blocks = args.get(|args| &args.blocks);
    let matrix = |arg, dtype| Matrix::in_batch(arg, dtype, (block_index() / blocks).cast());
    let [pivots, traced] =
        [args.part(|args| &args.pivots), args.part(|args| &args.traced)].map(|arg| matrix(arg, DType::I32));
    ([matrix(args.part(|args| &args.a), dtype), pivots, traced], block_index() % blocks)
}

pub(super) fn short_runs<F: Precision>(args: Param<Args>, dtype: DType) {
    let (([a, pivots, _], block), undoes) = (member(args, dtype), args.get(|args| &args.undoes).ne(0));
    let left = block.cast::<i64>() * i64::from(COLUMNS);
    let (cols, is_arrival) = (clamped(a.cols - left, COLUMNS), thread_index().lt(RUN));
    let a = Matrix { origin: a.at(val(0), left), cols: cols.cast(), ..a };
    Run::for_each(RUN, pivots.rows, undoes, |run| {
        let own = run.top + thread_index() % RUN;
        let (moves, [from, to]) =
            run.movement([own, run.follow(args, [&a, &pivots], own, is_arrival)], is_arrival, undoes);
        let values = load_row::<F>(&a, moves, [from, val(0)], COLUMNS);
        sync_block();
        store_row(&a, [to.cast(), val(0)], &values, &|col| moves & cols.gt(col));
    });
}

pub(super) fn trace(args: Param<Args>) {
    let ([a, pivots, traced], block) = member(args, DType::I32);
    let (own, side) = (block * RUN + thread_index() % RUN, thread_index() / RUN);
    let run = Run::new(block / (LONG_RUN / RUN), LONG_RUN, pivots.rows);
    let other = run.follow(args, [&a, &pivots], own, side.eq(0));
    when(own.lt(run.end), || traced.at(own.cast(), side.cast()).store(other));
}

pub(super) fn long_runs<F: Precision>(args: Param<Args>, dtype: DType) {
    let (([a, pivots, traced], col), undoes) = (member(args, dtype), args.get(|args| &args.undoes).ne(0));
    let (column, at) = (a.at(val(0), col.cast()), |row: Val<u32>| row.cast::<i64>() * a.row_stride);
    Run::for_each(LONG_RUN, pivots.rows, undoes, |run| {
        let owns = (0..LONG_RUN).step_by(THREADS as usize).map(|first| run.top + thread_index() + first);
        let movement = |own: Val<u32>, side: i64| {
            let other = traced.at(own.min(run.end - 1).cast(), val(side)).load::<u32>();
            run.movement([own, other], val(side == 0), undoes)
        };
        let movements = Vec::from_iter(owns.flat_map(|own| [0, 1].map(|side| movement(own, side))));
        let load =
            |&(moves, [from, _]): &(Val<bool>, [Val<u32>; 2])| load_or_zero::<F>(moves, dtype, column.offset(at(from)));
        let values = Vec::from_iter(movements.iter().map(load));
        sync_block();
        for ((moves, [_, to]), value) in movements.into_iter().zip(values) {
            when(moves, || value.store(dtype, column.offset(at(to))));
        }
        sync_block();
    });
}
