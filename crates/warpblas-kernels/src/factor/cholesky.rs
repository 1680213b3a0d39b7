//! The Cholesky factor of a block on the diagonal, by one block of threads that keeps it in registers.
//!
//! All else waits for this kernel, so what counts is the time from one column to the next: a barrier, a
//! reciprocal and two products. Roots are left to the end, and so is dividing each column by its own.

use warpblas_core::{Cholesky, DType};
use warpblas_ptx::build::*;

use super::{PanelArgs, THREADS};
use crate::parts::{Matrix, Number, NumberVar, Precision, Staged, across_warp, clamped, load_or_zero};

/// The threads form a square of this side, and each has one element of every such square of the matrix.
const SIDE: u32 = THREADS.isqrt();

pub(super) fn body<F: Precision>(args: Param<PanelArgs>, dtype: DType) {
    let member = block_index().cast();
    let a = Matrix::in_batch(args.part(|args| &args.a), dtype, member);
    let block = Block::<F>::load(a, args.get(|args| &args.runs_down).ne(0));
    for square in 0..block.squares() {
        for_range(0, clamped(a.rows - i64::from(square * SIDE), SIDE), 1, |step| block.eliminate(square, step));
    }
    when(thread_index().lt(32), || {
        let column = block.first_failure();
        when(thread_index().eq(0), || PanelArgs::report(args, member, column.lt(block.order).select(column + 1, 0)));
    });
    block.store();
}

/// A thread's share of the matrix. Rows and columns are scaled by powers of two that bring the diagonal
/// near to one, so that no reciprocal overflows. Past its order the matrix is zero.
struct Block<F> {
    a: Matrix,
    order: Val<u32>,
    /// Its place in each square.
    row: Val<u32>,
    col: Val<u32>,
    /// By the row and then the column of the square, up to the diagonal.
    elements: Vec<Vec<NumberVar<F>>>,
    /// For each column: its scale, what its diagonal element came to, and the root of that.
    scales: Staged<F>,
    pivots: Staged<F>,
    roots: Staged<F>,
    /// Two columns, used in turn, so that one barrier a step is enough.
    columns: Staged<F>,
}

impl<F: Precision> Block<F> {
    fn load(a: Matrix, runs_down: Val<bool>) -> Self {
        let (dtype, largest) = (a.dtype, Cholesky::largest_order(a.dtype) as u32);
        let (near, far) = (thread_index() % SIDE, thread_index() / SIDE);
        let [scales, pivots, roots] = [(); 3].map(|()| Staged::allocate(dtype.real(), largest));
        let (row, col, columns) =
            (runs_down.select(near, far), runs_down.select(far, near), Staged::allocate(dtype, 2 * largest));
        let mut block =
            Self { a, order: a.rows.cast(), row, col, elements: Vec::new(), scales, pivots, roots, columns };

        let load = |i, j| {
            let (is_stored, is_diagonal, at) = block.place(i, j);
            load_or_zero::<F>(is_stored, dtype, at).real_if(is_diagonal)
        };
        let values: Vec<Vec<_>> = (0..largest / SIDE).map(|i| (0..=i).map(|j| load(i, j)).collect()).collect();
        when(thread_index().lt(largest), || {
            let at = a.at(thread_index().cast(), thread_index().cast());
            let diagonal = load_or_zero::<F>(thread_index().lt(block.order), dtype.real(), at);
            scales.skip(thread_index()).set(0, diagonal.map(near_reciprocal_root));
        });
        sync_block();
        let scaled = |i: u32, j: u32, value| scales.skip(col).get(j * SIDE) * (scales.skip(row).get(i * SIDE) * value);
        let keep = |(i, values): (u32, Vec<_>)| {
            (0..).zip(values).map(|(j, value)| NumberVar::new(scaled(i, j, value))).collect()
        };
        block.elements = (0..).zip(values).map(keep).collect();
        block
    }

    fn squares(&self) -> u32 {
        self.elements.len() as u32
    }

    /// Of its element in square `(i, j)`: whether it is stored, whether it is on the diagonal, and its address.
    fn place(&self, i: u32, j: u32) -> (Val<bool>, Val<bool>, Global) {
        let (row, col) = (self.row + i * SIDE, self.col + j * SIDE);
        let (is_below, is_diagonal) = if i == j { (row.ge(col), row.eq(col)) } else { (val(true), val(false)) };
        (row.lt(self.order) & is_below, is_diagonal, self.a.at(row.cast(), col.cast()))
    }

    /// Subtracts column `step` of `square` from the columns after it.
    fn eliminate(&self, square: u32, step: Val<u32>) {
        let (column, pivot) = (self.columns.skip(step % 2 * (self.squares() * SIDE)), self.pivots.skip(step));
        let (later, own) = (square..self.squares(), |i: u32| self.elements[i as usize][square as usize].get());
        when(self.col.eq(step), || {
            when(self.row.eq(step), || pivot.set(square * SIDE, Number::real(own(square).re)));
            // Zeros down to the diagonal leave the finished columns as they are.
            let top = Number::select(self.row.gt(step), own(square), Number::constant(self.a.dtype, 0.0));
            later.clone().for_each(|i| column.skip(self.row).set(i * SIDE, if i == square { top } else { own(i) }));
        });
        sync_block();
        // A division is a branch, which no load is moved above.
        let read = |first| later.clone().map(|i| column.skip(first).get(i * SIDE)).collect::<Vec<_>>();
        let (pivot, down, across) = (pivot.get(square * SIDE), read(self.row), read(self.col));
        let factor = pivot.map(|pivot| -(val(F::from(1.0)) / pivot));
        for (j, across) in later.zip(across) {
            let across = factor * across.conj();
            for i in j..self.squares() {
                let element = self.elements[i as usize][j as usize];
                element.set(down[(i - square) as usize].mul_add(across, element.get()));
            }
        }
    }

    /// The first column that has failed, or else the order. A whole warp takes part.
    fn first_failure(&self) -> Val<u32> {
        let first = Var::new(self.order);
        for_range(lane_index(), self.order, 32, |col| {
            let pivot = self.pivots.skip(col).get(0).re;
            let is_sound = pivot.gt(F::from(0.0)) & pivot.lt(F::from(f32::INFINITY));
            first.set(is_sound.select(first.get(), first.get().min(col)));
        });
        across_warp(first.get(), Val::min)
    }

    fn store(&self) {
        let reciprocal = |number: Number<F>| number.map(|part| val(F::from(1.0)) / part);
        // The pivots and the scales make way for what a column and a row are multiplied by.
        sync_block();
        when(thread_index().lt(self.squares() * SIDE), || {
            let [scale, pivot, root] = [self.scales, self.pivots, self.roots].map(|all| all.skip(thread_index()));
            let value = NumberVar::new(Number::constant(self.a.dtype.real(), 1.0));
            when(thread_index().lt(self.order), || value.set(pivot.get(0).map(Val::sqrt)));
            root.set(0, value.get());
            pivot.set(0, reciprocal(value.get()));
            scale.set(0, reciprocal(scale.get(0)));
        });
        sync_block();
        for (i, elements) in (0..).zip(&self.elements) {
            let unscale = self.scales.skip(self.row).get(i * SIDE);
            for (j, element) in (0..).zip(elements) {
                let (is_stored, is_diagonal, at) = self.place(i, j);
                let mut value = self.pivots.skip(self.col).get(j * SIDE) * element.get();
                if i == j {
                    value.re = is_diagonal.select(self.roots.skip(self.col).get(j * SIDE).re, value.re);
                }
                let value = (unscale * value).real_if(is_diagonal);
                when(is_stored, || value.store(self.a.dtype, at));
            }
        }
    }
}

/// A power of two within a factor of two of `1 / sqrt(|x|)`, or as near as the exponent of a subnormal tells.
fn near_reciprocal_root<F: Precision>(x: Val<F>) -> Val<F> {
    if size_of::<F>() == 4 {
        let exponent = (x.bitcast::<u32>() >> 23) & 0xff;
        (((val(3 * 127 + 1u32) - exponent) >> 1) << 23).bitcast()
    } else {
        let exponent = (x.bitcast::<u64>() >> 52) & 0x7ff;
        (((val(3 * 1023 + 1u64) - exponent) >> 1) << 52).bitcast()
    }
}
