//! Narrow bands. A block copies the columns that its outputs meet into shared memory, in the order in
//! which they are stored, and then each thread sums one output at a time.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::Form;
use super::problem::{Problem, ProblemArg};
use super::team::THREADS;
use crate::parts::{Number, NumberVar, Precision, Staged, clamped, in_runs, load_spaced, saturated};

/// Shared memory for a block's columns and its window on `x`.
const STAGED_BYTES: u32 = 36 << 10;
/// Elements of the band that a thread loads at once, and half as many of the largest type.
const BAND_LOADS: u32 = 18;
/// Bytes of registers that a thread fills from `x`, which bounds the window.
const X_LOAD_BYTES: u32 = 16;

/// The terms of a sum on one side of the diagonal.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Side {
    terms: u32,
    /// Whether they lie in the output's column and not in its row.
    in_column: u32,
}

/// How one band is divided.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Band {
    /// Before the diagonal, and after it.
    sides: [Side; 2],
    /// Diagonals above the main one, and in all, that the stored matrix has room for.
    above: u32,
    width: u32,
    /// Outputs in a block.
    height: u32,
    strips: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    problem: ProblemArg,
    band: Band,
}

fn numbers_in(bytes: u32, dtype: DType) -> u32 {
    bytes / dtype.scalar().bytes() as u32
}

impl Band {
    /// With `height` outputs in a block if that many fit, or `None` if fewer fit than the band is wide.
    pub fn new(stored: Operand, form: Form, height: usize) -> Option<Self> {
        let (below, above) = (stored.structure.below.min(stored.rows - 1), stored.structure.above.min(stored.cols - 1));
        if !stored.structure.is_banded() || stored.is_packed() || below + above >= THREADS as usize {
            return None;
        }
        let (below, above, width) = (below as u32, above as u32, (below + above + 1) as u32);
        let in_row = [below, above].map(|terms| Side { terms, in_column: 0 });
        let in_column = [above, below].map(|terms| Side { terms, in_column: 1 });
        let sides = match form {
            Form::Rows => in_row,
            Form::Columns => in_column,
            Form::Mirrored if above == 0 => [in_row[0], in_column[1]],
            Form::Mirrored => [in_column[0], in_row[1]],
        };
        let (pitch, terms) = (width | 1, sides[0].terms + sides[1].terms);
        let extra_columns = if form == Form::Columns { 0 } else { width - 1 };
        let fit = numbers_in(STAGED_BYTES, stored.dtype).checked_sub(extra_columns * pitch + terms)? / (pitch + 1);
        let fit = fit.min((numbers_in(X_LOAD_BYTES, stored.dtype) * THREADS).checked_sub(terms)?);
        if fit < width {
            return None;
        }
        // A few outputs more than whole rounds of the block would cost another round.
        let height = height.min(fit as usize) as u32;
        let height = if height > THREADS { height - height % THREADS } else { height };
        let outputs = if form == Form::Columns { stored.cols } else { stored.rows };
        Some(Self { sides, above, width, height, strips: outputs.div_ceil(height as usize).try_into().ok()? })
    }

    /// Blocks for one product.
    pub fn blocks(self) -> usize {
        self.strips as usize
    }

    pub fn launch(self, product: &Product, stored: Operand) -> Launch {
        let args = Args { problem: ProblemArg::new(product, stored), band: self };
        Launch::new(self.strips * product.count as u32, &args)
    }
}

/// A block's outputs, and what they need in shared memory.
struct Strip<F> {
    problem: Problem<F>,
    top: Val<i64>,
    height: Val<u32>,
    above: Val<u32>,
    width: Val<u32>,
    /// From one staged column to the next. It is odd, so that neighbouring outputs meet in no bank.
    pitch: Val<u32>,
    terms: [Val<u32>; 2],
    in_column: [Val<bool>; 2],
    /// Staged columns before the first output's, and after the last's.
    extra_columns: [Val<u32>; 2],
    window: Staged<F>,
    window_len: Val<u32>,
    columns: Staged<F>,
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    let strip = Strip::<F>::new(dtype, args);
    let reads = !strip.problem.alpha.is_zero();
    when(reads, || strip.stage());
    sync_block();
    for_range(thread_index(), clamped(strip.problem.outputs - strip.top, u32::MAX).min(strip.height), THREADS, |own| {
        let sum = NumberVar::zero(dtype);
        when(reads, || strip.add_terms(own, sum));
        strip.problem.store(strip.top + own.cast::<i64>(), sum.get());
    });
}

impl<F: Precision> Strip<F> {
    fn new(dtype: DType, args: Param<Args>) -> Self {
        let band = args.part(|args| &args.band);
        let (strips, height) = (band.get(|band| &band.strips), band.get(|band| &band.height));
        let (index, width) = (block_index() / strips, band.get(|band| &band.width));
        let terms = [0, 1].map(|side| band.get(|band| &band.sides[side].terms));
        let in_column = [0, 1].map(|side| band.get(|band| &band.sides[side].in_column).ne(0));
        let window = Staged::allocate(dtype, numbers_in(STAGED_BYTES, dtype));
        let window_len = terms[0] + height + terms[1];
        Self {
            problem: Problem::new(args.part(|args| &args.problem), dtype, index.cast()),
            top: (block_index() - index * strips).cast::<i64>() * height.cast::<i64>(),
            height,
            above: band.get(|band| &band.above),
            width,
            pitch: width | 1,
            terms,
            in_column,
            extra_columns: [0, 1].map(|side| in_column[side].select(val(0), terms[side])),
            window,
            window_len,
            columns: window.skip(window_len),
        }
    }

    /// Fills shared memory. The loads of `x` are in flight while the band is copied.
    fn stage(&self) {
        let problem = &self.problem;
        let first = self.top - self.terms[0].cast::<i64>();
        let load = |round: u32| {
            let place = thread_index() + round * THREADS;
            let (in_window, index) = (place.lt(self.window_len), first + place.cast::<i64>());
            (in_window, problem.load_x(in_window & index.ge(0) & index.lt(problem.x.rows), problem.x_at(index)))
        };
        let x: Vec<_> = (0..numbers_in(X_LOAD_BYTES, problem.dtype)).map(load).collect();
        self.stage_columns();
        let own = self.window.skip(thread_index());
        (0..).zip(x).for_each(|(round, (in_window, x))| when(in_window, || own.set(round * THREADS, x)));
    }

    /// Each thread keeps to one diagonal, so that its addresses are evenly spaced and its bounds are one range.
    fn stage_columns(&self) {
        let (a, dtype) = (self.problem.a, self.problem.dtype);
        let (own_col, abreast) = (thread_index() / self.width, val(THREADS) / self.width);
        let diagonal = thread_index() - own_col * self.width;
        // Along that diagonal, the column less the row.
        let lead = self.above.cast::<i64>() - diagonal.cast::<i64>();
        let left = self.top - self.extra_columns[0].cast::<i64>();
        let [before, after] = self.in_column.map(|in_column| in_column.select(val(0), lead));
        let start = (self.top + before.min(after)).max(lead).max(0);
        let end = (self.top + self.height.cast::<i64>() + before.max(after)).min(a.rows + lead).min(a.cols);
        let [start, end] = [start, end].map(|col| clamped(col - left, STAGED_BYTES));
        let len = end - start.min(end);

        let loads = if dtype == DType::C64 { BAND_LOADS / 2 } else { BAND_LOADS };
        let step = abreast.cast::<i64>() * (a.row_stride + a.col_stride);
        when(own_col.lt(abreast) & len.ne(0) & !(a.unit_diagonal & lead.eq(0)), || {
            for_range(own_col, end, abreast * loads, |first| {
                let col = left + first.cast::<i64>();
                let wanted = |n: u32| (first - start + abreast * n).lt(len);
                let elements = load_spaced(dtype, (a.at(col - lead, col), step, loads), &wanted);
                let own = self.columns.skip(first * self.pitch + diagonal);
                for (n, element) in (0..).zip(elements) {
                    let place = own.skip(abreast * self.pitch * n);
                    // Under the load's own condition, the assembler would wait for each load before the next.
                    when((first + abreast * n).lt(end), || place.set(0, element));
                }
            });
        });
    }

    /// The whole sum of the block's output number `own`.
    fn add_terms(&self, own: Val<u32>, sum: NumberVar<F>) {
        let (problem, a) = (&self.problem, self.problem.a);
        let row = self.top + own.cast::<i64>();
        let diagonal = self.columns.skip((own + self.extra_columns[0]) * self.pitch + self.above);
        let x = self.window.skip(own + self.terms[0]);
        // Terms are counted from the diagonal, and end where `x` does.
        let (start, end) = (saturated(-row, THREADS), saturated(problem.x.rows - row, THREADS));
        let [before, after] = self.terms.map(Val::cast::<i32>);
        let ranges = [[start.max(-before), end.min(0)], [val(1), end.min(after + 1)]];
        for ([start, end], in_column) in ranges.into_iter().zip(self.in_column) {
            let step = in_column.select(val(1), self.pitch - 1);
            let conjugate = a.conjugate ^ (a.hermitian & in_column);
            in_runs(start, end, 5, |first, len| {
                let (elements, x) = (diagonal.skip(first.cast::<u32>() * step), x.skip(first.cast()));
                let add = |sum: Number<F>, n| elements.skip(step * n).get(0).conj_if(conjugate).mul_add(x.get(n), sum);
                sum.set((0..len).fold(sum.get(), add));
            });
        }
        when(end.gt(0), || sum.set(problem.with_diagonal(sum.get(), x.get(0), || diagonal.get(0))));
    }
}
