//! The inputs of the portable product.

use warpblas_ptx::build::*;

use super::Portable;
use crate::parts::{Access, Matrix, Number, Pack, PackVar, Precision, Staged};

/// A tile's rows of one input, on their way from global memory through registers to shared memory.
pub(super) struct Panel {
    kernel: Portable,
    matrix: Matrix,
    corner: Val<i64>,
    shared: Shared,
    /// The row and the depth, within a step, of this thread's first element.
    first: [Val<u32>; 2],
    /// From each of its elements to the next.
    stride: [Val<u32>; 2],
    /// The elements as they were stored. Widening them at once would wait for the loads.
    fetched: Vec<PackVar>,
    /// Whether what was fetched has yet to be conjugated. Doing so at once would wait for the loads.
    conjugates: Var<bool>,
}

impl Panel {
    pub fn new(kernel: Portable, matrix: Matrix, corner: Val<i64>, runs_down: Val<bool>) -> Self {
        let (thread, threads, tile, depth) = (thread_index(), kernel.threads(), kernel.tile(), kernel.depth());
        Self {
            kernel,
            matrix,
            corner,
            shared: Shared::allocate(2 * depth * kernel.pitch(), 16),
            first: [runs_down.select(thread % tile, thread / depth), runs_down.select(thread / tile, thread % depth)],
            stride: [runs_down.select(val(0), threads / depth), runs_down.select(val(threads / tile), 0)],
            fetched: (0..tile * depth / threads).map(|_| PackVar::zeros(matrix.dtype, 1)).collect(),
            conjugates: Var::new(false),
        }
    }

    fn half(&self, half: Val<u32>) -> Shared {
        self.shared.offset(half * (self.kernel.depth() * self.kernel.pitch()))
    }

    /// The range of k outside which these rows are zero.
    pub fn depth_range(&self) -> (Val<i64>, Val<i64>) {
        let Matrix { cols, below, above, mirrored, .. } = self.matrix;
        if !self.kernel.structured {
            return (val(0), cols);
        }
        let end = self.corner + i64::from(self.kernel.tile()) + above;
        (mirrored.select(val(0), (self.corner - below).max(0)), mirrored.select(cols, end.min(cols)))
    }

    /// Starts loading this thread's elements of the step at `k`.
    pub fn fetch<F: Precision>(&self, k: Val<i64>, end: Val<i64>) {
        let (matrix, bottom) = (&self.matrix, self.corner + i64::from(self.kernel.tile()));
        let right = k + i64::from(self.kernel.depth());
        let (is_plain, reflected) = if self.kernel.structured {
            // A step that keeps clear of the diagonal is wholly stored, or wholly a mirror image.
            let [has_below, has_above] = [matrix.below, matrix.above].map(|diagonals| diagonals.ne(0));
            let (is_below, is_above) = (right.le(self.corner), bottom.le(k));
            let stored = (has_below & has_above) | (has_below & is_below) | (has_above & is_above);
            let reflected = matrix.mirrored & (is_below | is_above) & !stored;
            (stored | reflected, reflected)
        } else {
            (val(true), val(false))
        };
        let whole = is_plain & bottom.le(matrix.rows) & right.le(end);
        branch(whole, || self.fetch_unmasked(k, reflected), || self.fetch_masked::<F>(k, end));
    }

    fn fetch_unmasked(&self, k: Val<i64>, reflected: Val<bool>) {
        let Matrix { row_stride, col_stride, conjugate, hermitian, .. } = self.matrix;
        let (down, across) = (reflected.select(col_stride, row_stride), reflected.select(row_stride, col_stride));
        let bytes = |[row, col]: [Val<u32>; 2]| row.cast::<i64>() * down + col.cast::<i64>() * across;
        let mut at = self.matrix.origin.offset(self.corner * down + bytes(self.first)).offset(k * across);
        let step = bytes(self.stride);
        for slot in &self.fetched {
            slot.set(&Access::single(self.matrix.dtype).load(at));
            at = at.offset(step);
        }
        self.conjugates.set(conjugate ^ (hermitian & reflected));
    }

    fn fetch_masked<F: Precision>(&self, k: Val<i64>, end: Val<i64>) {
        let matrix = &self.matrix;
        let [row_step, col_step] = self.stride.map(Val::cast::<i64>);
        let (mut row, mut col) = (self.corner + self.first[0].cast::<i64>(), k + self.first[1].cast::<i64>());
        let (mut at, step) = (matrix.at(row, col), row_step * matrix.row_stride + col_step * matrix.col_stride);
        for slot in &self.fetched {
            if self.kernel.structured {
                // A row out of range reads as zero, and so keeps out what lies beyond the other input's end.
                let element = matrix.element::<F>(col.lt(end).select(row, matrix.rows), col);
                slot.set(&Pack::rounded(matrix.dtype, &[element]));
            } else {
                slot.set(&Pack::zeros(matrix.dtype, 1));
                when(matrix.contains(row, col), || slot.set(&Access::single(matrix.dtype).load(at)));
            }
            (row, col, at) = (row + row_step, col + col_step, at.offset(step));
        }
        self.conjugates.set(if self.kernel.structured { val(false) } else { matrix.conjugate });
    }

    /// Puts what was fetched into one half of the shared panel.
    pub fn publish<F: Precision>(&self, half: Val<u32>) {
        let bytes = |[row, depth]: [Val<u32>; 2]| row * self.kernel.number_bytes() + depth * self.kernel.pitch();
        let (mut at, step) = (self.half(half).offset(bytes(self.first)), bytes(self.stride));
        for slot in &self.fetched {
            at.store_vector(&slot.get().numbers::<F>()[0].conj_if(self.conjugates.get()).parts());
            at = at.offset(step);
        }
    }

    /// The rows of the thread at `place`, at depth `k` of one half.
    pub fn read<F: Precision>(&self, half: Val<u32>, k: u32, place: Val<u32>) -> Vec<Number<F>> {
        let kernel = self.kernel;
        let first = self.half(half).offset(place * 16).offset(k * kernel.pitch());
        let run = |run: u32| Staged::at(first.offset(run * 16 * kernel.side()), kernel.sum_type()).run(0, kernel.run());
        (0..kernel.share() / kernel.run()).flat_map(run).collect()
    }
}
