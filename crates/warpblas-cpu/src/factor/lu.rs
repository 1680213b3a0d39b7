//! LU of a narrow panel, and row swaps.

use std::ops::Range;

use warpblas_core::{Interchange, Lu, Result};

use super::{divide, subtract};
use crate::line::{Line, address_of};
use crate::number::{Number, load, store};
use crate::pool::{self, Threads};

/// Factors the panel alone, and gives its first column with a zero pivot.
pub unsafe fn factor<S: Number>(op: &Lu) -> Option<usize> {
    let (a, mut failure) = (op.panel(), None);
    let column = |first: usize, col: usize| Line::<S>::of(&a, first..a.rows, col);
    // SAFETY: the caller's promise, and the panel has no more columns than rows.
    unsafe {
        for step in 0..a.cols {
            // The bits of a magnitude have its order, and put NaN above all.
            let size = |row| Into::<f64>::into(column(0, step).load(row).magnitude()).to_bits();
            let (mut row, mut largest) = (step, size(step));
            for other in step + 1..a.rows {
                if size(other) > largest {
                    (row, largest) = (other, size(other));
                }
            }
            store(address_of(&op.pivots, step, 0), (op.first + row + 1) as i32);
            (0..a.cols).for_each(|col| swap(column(0, col), step, row));
            if largest == 0 {
                failure = failure.or(Some(step));
                continue;
            }
            divide(column(step + 1, step), column(step, step).load(0));
            for col in step + 1..a.cols {
                subtract(column(step + 1, col), column(step, col).load(0), column(step + 1, step));
            }
        }
    }
    failure
}

pub unsafe fn interchange<S: Number>(op: &Interchange, threads: Threads) -> Result<()> {
    let Interchange { a, first, pivots, undoes } = *op;
    // SAFETY: the caller's promise. Each pivot is brought into the matrix, and no two tasks share a column.
    let swap_in = |cols: Range<usize>| unsafe {
        // Each line of memory is finished with while it is in the cache.
        let together = if a.runs_down_columns() { 1 } else { cols.len().max(1) };
        for left in cols.clone().step_by(together) {
            for turn in 0..pivots.rows {
                let step = if undoes { pivots.rows - 1 - turn } else { turn };
                let named = i64::from(load::<i32>(address_of(&pivots, step, 0))) - 1 - first as i64;
                let row = named.clamp(step as i64, a.rows as i64 - 1) as usize;
                (left..left + together).for_each(|col| swap(Line::<S>::of(&a, 0..a.rows, col), step, row));
            }
        }
        Ok(())
    };
    // A swap costs a miss in the cache, and so as much as streaming a few lines.
    match threads.for_pass(a.cols.saturating_mul(pivots.rows).saturating_mul(16)).min(a.cols) {
        0 | 1 => swap_in(0..a.cols),
        workers => pool::for_ranges(workers, a.cols, swap_in),
    }
}

#[inline(always)]
unsafe fn swap<S: Number>(column: Line<S>, one: usize, other: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let kept = column.load(one);
        column.set(one, column.load(other));
        column.set(other, kept);
    }
}
