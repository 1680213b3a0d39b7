//! The piece of the matrix that a thread loads at once: 16 bytes from each of several columns.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::problem::Problem;
use crate::parts::{Access, Matrix, Number, NumberVar, Precision, Walk, clamped, load_spaced, saturated, spaced};

/// Rows in a patch.
pub(crate) fn patch_rows(dtype: DType) -> u32 {
    Access::widest(dtype).len as u32
}

/// Columns in a patch: as many as leave room in the registers for their sums.
pub(crate) fn patch_cols(dtype: DType) -> u32 {
    if dtype == DType::C64 { 4 } else { 8 }
}

/// A GPU has few predicates. If the assembler sees that a load and its use have the same one, it
/// keeps them together and the loads go out one by one; so each tests its own copy of the bit.
const LOAD: usize = 0;
const USE: usize = 1;

/// How a thread's patches lie in the matrix.
///
/// Where columns are aligned, its rows are neighbours and one load fetches them. Where they are not,
/// the threads take rows in turn, so that loads of single elements are coalesced too.
pub(super) struct Patches<F> {
    problem: Problem<F>,
    aligned: Val<bool>,
    /// The thread's first row among those of its group, and the step to its next.
    pub own_rows: [Val<u32>; 2],
}

/// What is known of a patch before it is loaded.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Aligned,
    Whole,
    /// Some of it is not stored.
    Partial,
}

/// A patch in registers.
pub(super) struct Patch<'a, F> {
    patches: &'a Patches<F>,
    fit: Fit,
    row: Val<i64>,
    col: Val<i64>,
    /// By column, and then by row.
    elements: Vec<Vec<Number<F>>>,
    /// In a partial patch, for each row: a bit for each stored column in byte [`LOAD`], and again in byte [`USE`].
    stored: Vec<Val<u32>>,
}

impl<F: Precision> Patches<F> {
    /// For thread `down` of `height` that share some columns.
    pub fn new(problem: Problem<F>, aligned: Val<bool>, down: Val<u32>, height: Val<u32>) -> Self {
        let own_rows = [aligned.select(down * patch_rows(problem.dtype), down), aligned.select(val(1), height)];
        Self { problem, aligned, own_rows }
    }

    /// Loads the patch whose first element is `(row, col)`, and runs `body` on it unless none of it is stored.
    pub fn visit(&self, row: Val<i64>, col: Val<i64>, body: impl Fn(&Patch<'_, F>)) {
        let Problem { a, dtype, diagonal_apart, .. } = self.problem;
        let last_row = row + (self.own_rows[1] * (patch_rows(dtype) - 1)).cast::<i64>();
        let last_col = col + i64::from(patch_cols(dtype) - 1);
        let (lowest, highest) = (last_row - col, last_col - row);
        let meets_diagonal = diagonal_apart & lowest.ge(0) & highest.ge(0);
        let whole = a.contains(last_row, last_col) & lowest.le(a.below) & highest.le(a.above) & !meets_diagonal;
        // The stored matrix runs down its columns, so its rows are never curved.
        let walk = Walk::new(&Matrix { row_curve: val(0), ..a }, row, col, val(false));
        let run = |fit| body(&self.load(fit, row, col, walk));
        branch(
            whole,
            || branch(self.aligned, || run(Fit::Aligned), || run(Fit::Whole)),
            || when(a.contains(row, col) & (-highest).le(a.below) & (-lowest).le(a.above), || run(Fit::Partial)),
        );
    }

    fn load(&self, fit: Fit, row: Val<i64>, col: Val<i64>, walk: Walk) -> Patch<'_, F> {
        let Problem { a, dtype, .. } = self.problem;
        let stored = if fit == Fit::Partial { self.stored_columns(row, col) } else { Vec::new() };
        let mut patch = Patch { patches: self, fit, row, col, elements: Vec::new(), stored };
        let (step, rows) = (self.own_rows[1].cast::<i64>() * a.row_stride, patch_rows(dtype));
        for (j, top) in walk.take(patch_cols(dtype)).into_iter().enumerate() {
            patch.elements.push(match fit {
                Fit::Aligned => Access::widest(dtype).load(top).numbers(),
                Fit::Whole => spaced(top, step, rows).into_iter().map(|at| Number::load(dtype, at)).collect(),
                Fit::Partial => load_spaced(dtype, (top, step, rows), &|i| patch.stores(i as usize, j, LOAD)),
            });
        }
        patch
    }

    fn stored_columns(&self, row: Val<i64>, col: Val<i64>) -> Vec<Val<u32>> {
        let Problem { a, dtype, diagonal_apart, .. } = self.problem;
        // A patch spans far less than this, so clamping changes no comparison.
        let near = |distance: Val<i64>| saturated(distance, 1 << 20);
        let (lag, cols) = (row - col, clamped(a.cols - col, patch_cols(dtype)).cast::<i32>());
        let (start, end, rows) = (near(lag - a.below), near(lag + a.above + 1), near(a.rows - row));
        let diagonal = diagonal_apart.select(near(lag), 32);
        let bit = |index: Val<i32>| val(1u32) << index.cast::<u32>();
        let under = |index: Val<i32>| bit(index.max(0)) - 1;
        let of_row = |i: u32| {
            let i = (self.own_rows[1] * i).cast::<i32>();
            i.lt(rows).select(under((end + i).min(cols)) & !under(start + i) & !bit(diagonal + i), 0) * 0x101
        };
        (0..patch_rows(dtype)).map(of_row).collect()
    }

    /// The elements of `x` beside this thread's rows from `row` on, zero past its end unless all are `inside`.
    pub fn x_by_row(&self, row: Val<i64>, inside: bool) -> Vec<Number<F>> {
        self.x_from(row, self.own_rows[1], patch_rows(self.problem.dtype), inside)
    }

    fn x_from(&self, first: Val<i64>, step: Val<u32>, count: u32, inside: bool) -> Vec<Number<F>> {
        let problem = &self.problem;
        let left = (!inside).then(|| clamped(problem.x.rows - first, u32::MAX));
        let addresses = spaced(problem.x_at(first), step.cast::<i64>() * problem.x.row_stride, count);
        let wanted = |index: u32| left.map_or(val(true), |left| (step * index).lt(left));
        (0..).zip(addresses).map(|(index, at)| problem.load_x(wanted(index), at)).collect()
    }
}

impl<F: Precision> Patch<'_, F> {
    /// The elements of `x` beside the rows. In an aligned patch, `x` must be aligned too.
    pub fn x_by_row(&self) -> Vec<Number<F>> {
        let problem = &self.patches.problem;
        if self.fit != Fit::Aligned {
            return self.patches.x_by_row(self.row, self.fit == Fit::Whole);
        }
        let at = problem.x.origin.offset(self.row * problem.dtype.bytes() as i64);
        Access::widest(problem.dtype).load(at).numbers().into_iter().map(|x| x.conj_if(problem.x.conjugate)).collect()
    }

    /// The elements of `x` beside the columns.
    pub fn x_by_column(&self) -> Vec<Number<F>> {
        self.patches.x_from(self.col, val(1), self.elements.len() as u32, self.fit != Fit::Partial)
    }

    /// Adds each row's product with `x` to its sum.
    pub fn add_rows(&self, sums: &[NumberVar<F>], x: &[Number<F>], conjugate: Val<bool>) {
        for (i, sum) in sums.iter().enumerate() {
            sum.set(x.iter().enumerate().fold(sum.get(), |sum, (j, &x)| self.add_term(sum, [i, j], x, conjugate)));
        }
    }

    /// Adds each column's product with `x` to its sum.
    pub fn add_columns(&self, sums: &[NumberVar<F>], x: &[Number<F>], conjugate: Val<bool>) {
        for (j, sum) in sums.iter().enumerate() {
            sum.set(x.iter().enumerate().fold(sum.get(), |sum, (i, &x)| self.add_term(sum, [i, j], x, conjugate)));
        }
    }

    fn add_term(&self, sum: Number<F>, [i, j]: [usize; 2], x: Number<F>, conjugate: Val<bool>) -> Number<F> {
        // What is not stored is left out: as a zero, it would turn an infinity in x into a NaN.
        Number::select(self.stores(i, j, USE), self.elements[j][i].conj_if(conjugate).mul_add(x, sum), sum)
    }

    fn stores(&self, i: usize, j: usize, copy: usize) -> Val<bool> {
        self.stored.get(i).map_or(val(true), |&bits| (bits & (1 << (8 * copy + j))).ne(0))
    }
}
