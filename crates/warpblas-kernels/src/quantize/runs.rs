//! A thread's runs of neighbours in the rows of a matrix.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::Args;
use crate::parts::{Access, Matrix, Pack, PackVar, WIDE_BYTES, clamped, spaced};

/// The elements in a run.
pub(super) const RUN: u32 = 8;

pub(super) struct Runs {
    matrix: Matrix,
    /// The row and the column of the first, and the way from there to each.
    first: [Val<i64>; 2],
    steps: Vec<[Val<u32>; 2]>,
    /// Whether each can be accessed at once, or else lies wholly outside the matrix.
    are_wide: Val<bool>,
}

impl Runs {
    /// In the values (0) or the codes (1). The runs of all threads that work together end by column `right`.
    pub fn new(
        (args, which, dtype): (Param<Args>, usize, DType),
        right: Val<i64>,
        first: [Val<i64>; 2],
        steps: Vec<[Val<u32>; 2]>,
    ) -> Self {
        let matrix = Matrix::new(args.part(|args| &args.matrices[which]), [dtype, DType::I8][which]);
        let is_aligned = args.get(|args| &args.aligned[which]).ne(0);
        let are_wide = is_aligned & (right.le(matrix.cols) | (matrix.cols & i64::from(RUN - 1)).eq(0));
        Self { matrix, first, steps, are_wide }
    }

    /// Gives `access` the number of each run that starts inside the matrix, its address and the elements that it has.
    fn each(&self, access: impl Fn(usize, Global, Val<u32>)) {
        let (Self { matrix, first: [row, col], .. }, origin) = (self, self.matrix.at(self.first[0], self.first[1]));
        let [rows, cols] = [matrix.rows - *row, matrix.cols - *col].map(|left| clamped(left, 1 << 30));
        for (number, &[down, across]) in self.steps.iter().enumerate() {
            let at = origin.offset(down.cast::<i64>() * matrix.row_stride + across.cast::<i64>() * matrix.col_stride);
            when(down.lt(rows) & across.lt(cols), || access(number, at, cols - across));
        }
    }

    /// What lies outside the matrix is zero.
    pub fn load(&self) -> Vec<PackVar> {
        let dtype = self.matrix.dtype;
        let packs = Vec::from_iter(self.steps.iter().map(|_| PackVar::zeros(dtype, RUN as usize)));
        let wide = |number: usize, at, _| packs[number].set(&Access::wide(dtype, RUN as usize).load(at));
        let narrow = |number: usize, at, len: Val<u32>| {
            let fetch = |(index, at): (u32, Global)| Access::single(dtype).fetch(len.gt(index), at);
            let elements = Vec::from_iter((0..).zip(spaced(at, self.matrix.col_stride, RUN)).map(fetch));
            packs[number].set(&Pack::gather(&Vec::from_iter(elements.iter().map(PackVar::get))));
        };
        branch(self.are_wide, || self.each(wide), || self.each(narrow));
        packs
    }

    pub fn store(&self, packs: &[PackVar]) {
        let narrow = |number: usize, at, len: Val<u32>| {
            let pack = packs[number].get();
            for (index, at) in (0..).zip(spaced(at, self.matrix.col_stride, RUN)) {
                when(len.gt(index), || pack.element(index as usize).store(at, pack.dtype.bytes()));
            }
        };
        let wide = |number: usize, at, _| packs[number].get().store(at, WIDE_BYTES);
        branch(self.are_wide, || self.each(wide), || self.each(narrow));
    }
}
