//! Single passes over a matrix that no routine of BLAS makes.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::THREADS;
use super::quotient::{larger_part, normaliser, squared};
use crate::parts::{Matrix, MatrixArg, Number, Precision, across_warp};

/// The loads that a thread has in flight.
pub(super) const TOGETHER: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    pub a: MatrixArg,
    pub out: MatrixArg,
    pub count: i64,
}

fn thread_in_grid() -> Val<i64> {
    block_index().cast::<i64>() * i64::from(THREADS) + thread_index().cast::<i64>()
}

/// A thread has a few neighbours in one row.
pub(super) fn densify<F: Precision>(args: Param<Args>, dtype: DType) {
    let (first, thread) = (Matrix::new(args.part(|args| &args.out), dtype), thread_in_grid());
    let (strips, strip, row) = (first.cols.div_ceil(TOGETHER as i64), thread / first.rows, thread % first.rows);
    let (member, left) = (strip / strips, strip % strips * TOGETHER as i64);
    when(member.lt(args.get(|args| &args.count)), || {
        let [a, out] =
            [args.part(|args| &args.a), args.part(|args| &args.out)].map(|arg| Matrix::in_batch(arg, dtype, member));
        let cols = (0..TOGETHER as i64).map(|col| left + col);
        for (col, value) in cols.map(|col| (col, a.element::<F>(row, col))).collect::<Vec<_>>() {
            when(col.lt(out.cols), || out.store(row, col, value));
        }
    });
}

/// A warp has a column.
pub(super) fn column_norms<F: Precision>(args: Param<Args>, dtype: DType) {
    let (cols, warp) = (Matrix::new(args.part(|args| &args.a), dtype).cols, thread_in_grid() / 32);
    let (member, col) = (warp / cols, warp % cols);
    when(member.lt(args.get(|args| &args.count)), || {
        let (a, sum) = (Matrix::in_batch(args.part(|args| &args.a), dtype, member), Var::new(F::from(0.0)));
        let size = |value: Number<F>| match value.im {
            None => value.re.abs(),
            Some(_) => {
                let [scale, unscale] = normaliser(larger_part(value), 0);
                squared(value.map(|part| part * scale)).sqrt() * unscale
            }
        };
        for_range(lane_index().cast::<i64>(), a.rows, 32 * TOGETHER as i64, |first| {
            let rows = (0..TOGETHER as i64).map(|turn| first + 32 * turn);
            let values: Vec<_> = rows.map(|row| a.load_if::<F>(row.lt(a.rows), row, col)).collect();
            sum.set(values.into_iter().fold(sum.get(), |sum, value| sum + size(value)));
        });
        let (total, out) = (across_warp(sum.get(), |a, b| a + b), args.part(|args| &args.out));
        when(lane_index().eq(0), || Matrix::in_batch(out, dtype.real(), member).at(col, val(0)).store(total));
    });
}

/// A warp has a square matrix.
pub(super) fn zero_pivot<F: Precision>(args: Param<Args>, dtype: DType) {
    let member = thread_in_grid() / 32;
    when(member.lt(args.get(|args| &args.count)), || {
        let (a, first) = (Matrix::in_batch(args.part(|args| &args.a), dtype, member), Var::new(u32::MAX));
        for_range(lane_index().cast::<i64>(), a.rows, 32, |k| {
            when(a.load::<F>(k, k).is_zero(), || first.set(first.get().min(k.cast::<u32>())));
        });
        // With no zero, this wraps round.
        let (status, out) = (across_warp(first.get(), Val::min) + 1, args.part(|args| &args.out));
        when(lane_index().eq(0), || Matrix::in_batch(out, DType::I32, member).origin.store(status));
    });
}
