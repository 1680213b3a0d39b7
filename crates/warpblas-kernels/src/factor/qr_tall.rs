//! What turns the QR of chunks into that of a whole panel: TSQR, and then Householder reconstruction.
//!
//! The chunks' triangles are stacked and factored in the same way. Going back down gives the panel's own orthonormal
//! columns `q`. For a diagonal `d` of signs, the LU factors of `q - d` without pivoting are then `v` and `-t v₁ᴴ d`.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Qr};
use warpblas_ptx::build::*;

use super::THREADS;
use super::qr_panel::chunk_of;
use super::quotient::Denominator;
use super::team::{Team, load_row};
use crate::parts::{Matrix, MatrixArg, Number, NumberVar, Precision, Staged, Variables};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ExpandArgs {
    pub a: MatrixArg,
    /// The chunks' squares, one below another. `c` may have any structure.
    pub t: MatrixArg,
    pub c: MatrixArg,
    pub chunks: i64,
}

/// Replaces each chunk's reflectors with their product times `c` over zeros, which is `c - v (t v₁ᴴ c)`.
pub(super) fn expand<F: Precision>(args: Param<ExpandArgs>, dtype: DType) {
    let (unit, chunks, width) = (block_index().cast::<i64>(), args.get(|args| &args.chunks), Qr::widest(dtype) as u32);
    let (matrix, chunk) = (|arg| Matrix::in_batch(arg, dtype, unit / chunks), unit % chunks);
    let a = chunk_of(matrix(args.part(|args| &args.a)), chunk, val(Team::CHUNK.height() as i64));
    let [t, c] = [args.part(|args| &args.t), args.part(|args| &args.c)].map(|arg| chunk_of(matrix(arg), chunk, a.cols));
    let cols = a.cols.cast::<u32>();
    let [zero, one] = [0.0, 1.0].map(|value| Number::<F>::constant(dtype, value));
    let as_reflector = |row: Val<u32>, col: Val<u32>, stored| {
        Number::select(row.gt(col), stored, Number::select(row.eq(col), one, zero))
    };

    // Squares in shared memory, by columns, with zeros beyond the panel's width.
    let at = |square: Staged<F>, row: Val<u32>, col: Val<u32>| square.skip(col * width + row);
    let places = (0..width * width / THREADS).map(|turn| thread_index() + turn * THREADS);
    let places: Vec<_> = places.map(|index| (index % width, index / width)).collect();
    let keep = |values: Vec<Number<F>>| {
        let square = Staged::allocate(dtype, width * width);
        places.iter().zip(values).for_each(|(&(row, col), value)| at(square, row, col).set(0, value));
        square
    };
    let square = |value: &dyn Fn(Val<u32>, Val<u32>) -> Number<F>| places.iter().map(|&(i, j)| value(i, j)).collect();
    let stored = |a: &Matrix, row: Val<u32>, col: Val<u32>| a.load_if(a.contains(row.cast(), col.cast()), row, col);
    let [adjoint, t, c] = [
        square(&|row, col| as_reflector(col, row, stored(&a, col, row)).conj()),
        square(&|row, col| stored(&t, row, col)),
        square(&|row, col| c.element(row.cast(), col.cast())),
    ]
    .map(keep);
    let product = |left: Staged<F>, right: Staged<F>| {
        let sums = NumberVar::<F>::zeros(dtype, places.len() as u32);
        sync_block();
        for_range(0, cols, 1, |k| {
            let factor = at(left, places[0].0, k).get(0);
            for (sum, &(_, col)) in sums.iter().zip(&places) {
                sum.set(factor.mul_add(at(right, k, col).get(0), sum.get()));
            }
        });
        keep(sums.values())
    };
    let losses = product(t, product(adjoint, c));
    sync_block();

    for_range(thread_index(), a.rows.cast(), THREADS, |row| {
        let stored = (0..).zip(load_row::<F>(&a, val(true), [row, val(0)], width));
        let v: Vec<_> = stored.map(|(col, stored)| as_reflector(row, val(col), stored.get())).collect();
        for_range(0, cols, 1, |col| {
            let mut sums = [Number::select(row.lt(width), at(c, row % width, col).get(0), zero), zero, zero, zero];
            for (k, (&v, loss)) in v.iter().zip(at(losses, val(0), col).run(0, width)).enumerate() {
                sums[k % 4] = (-v).mul_add(loss, sums[k % 4]);
            }
            a.store(row, col, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        });
    });
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ReconstructArgs {
    /// The top square of `q`, which becomes that of the result.
    pub a: MatrixArg,
    /// The triangle of the stack, which becomes the upper factor of `q - d`.
    pub r: MatrixArg,
    pub tau: MatrixArg,
    /// If it has rows, it becomes `t v₁ᴴ`.
    pub t: MatrixArg,
}

/// A block has one matrix, and a thread one element. Each sign is chosen to make its pivot at least one in size.
pub(super) fn reconstruct<F: Precision>(args: Param<ReconstructArgs>, dtype: DType) {
    let width = Qr::widest(dtype) as u32;
    let parts =
        [args.part(|args| &args.a), args.part(|args| &args.r), args.part(|args| &args.tau), args.part(|args| &args.t)];
    let [a, r, tau, t] = parts.map(|arg| Matrix::in_batch(arg, dtype, block_index().cast()));
    let (row, col) = (thread_index() % width, thread_index() / width);
    let exists = |a: &Matrix| a.contains(row.cast(), col.cast());
    let (value, of_r) = (NumberVar::<F>::new(a.load_if(exists(&a), row, col)), r.load_if::<F>(exists(&r), row, col));
    let (lines, signs) = (Staged::allocate(dtype, 4 * width), [(); 2].map(|()| Var::new(F::from(0.0))));

    for_range(0, a.cols.cast::<u32>(), 1, |step| {
        let [in_row, in_col] = [0, 1].map(|line| move |k: Val<u32>| lines.skip((step % 2 * 2 + line) * width + k));
        when(row.eq(step), || in_row(col).set(0, value.get()));
        when(col.eq(step), || in_col(row).set(0, value.get()));
        sync_block();
        let [corner, above, beside] = [in_row(step), in_row(col), in_col(row)].map(|at| at.get(0));
        let sign = corner.re.lt(F::from(0.0)).select(val(F::from(1.0)), F::from(-1.0));
        let pivot = Number { re: corner.re - sign, ..corner };
        let (factor, old) = (Denominator::new(pivot).divide(beside), value.get());
        let in_column = Number::select(row.gt(step), factor, Number::select(row.eq(step), pivot, old));
        let elsewhere = Number::select(row.gt(step) & col.gt(step), (-factor).mul_add(above, old), old);
        value.set(Number::select(col.eq(step), in_column, elsewhere));
        signs.iter().zip([row, col]).for_each(|(kept, own)| kept.set(own.eq(step).select(sign, kept.get())));
    });

    when(exists(&a), || {
        let (value, [of_row, of_col], is_upper) = (value.get(), signs.map(Var::get), row.le(col));
        a.store(row, col, Number::select(is_upper, of_r.map(|part| part * of_row), value));
        r.store(row, col, value);
        let of_t = Number::select(is_upper, value.map(|part| -(part * of_col)), Number::constant(dtype, 0.0));
        when(exists(&t), || t.store(row, col, of_t));
        when(row.eq(col), || tau.store(row, val(0i64), of_t));
    });
}
