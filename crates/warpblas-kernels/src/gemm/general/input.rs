//! A tile's rows of one input, on their way from global memory through registers to shared memory.

use bytemuck::{Pod, Zeroable};
use warpblas_core::Operand;
use warpblas_ptx::build::*;

use super::part::Part;
use super::{DEPTH, General, SHARE, SIDE, THREADS, TILE, each_type};
use crate::parts::{Matrix, MatrixArg, Pack, WIDE_BYTES, spaced};

/// The elements of a step that one thread brings.
const SLOTS: u32 = TILE * DEPTH / THREADS;

/// An input with k along its rows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct InputArg {
    matrix: MatrixArg,
    dtype: u32,
    /// Whether neighbouring threads should read down a column.
    runs_down: u32,
}

impl From<Operand> for InputArg {
    fn from(input: Operand) -> Self {
        Self { matrix: input.into(), dtype: input.dtype as u32, runs_down: input.runs_down_columns().into() }
    }
}

/// In shared memory the numbers have the type of the sums, and the rows of one thread lie side by side.
pub(super) struct Input {
    kernel: General,
    matrix: Matrix,
    dtype: Val<u32>,
    shared: Shared,
    /// The row, and the depth within a step, of this thread's first element; and from each element to the next.
    first: [Val<i64>; 2],
    stride: [Val<i64>; 2],
    /// The same in shared memory.
    place: Shared,
    gap: Val<u32>,
    /// The words of each element as they were stored. Widening them at once would wait for the loads.
    fetched: Vec<Vec<Var<u32>>>,
}

impl Input {
    /// The rows from `top` on of matrix number `index`. Those from `end` on are zeros.
    pub fn new(kernel: General, arg: Param<InputArg>, index: Val<i64>, top: Val<i64>, end: Option<Val<i64>>) -> Self {
        let matrix = Matrix::in_batch(arg.part(|arg| &arg.matrix), kernel.dtype, index);
        let (thread, down, size) = (thread_index(), arg.get(|arg| &arg.runs_down).ne(0), kernel.dtype.bytes() as u32);
        let (row, depth) = (down.select(thread % TILE, thread / DEPTH), down.select(thread / TILE, thread % DEPTH));
        let shared = Shared::allocate(DEPTH * pitch(kernel), WIDE_BYTES as u32);
        const { assert!(THREADS / DEPTH == SIDE, "along k, a thread's elements are neighbours in shared memory") };
        Self {
            kernel,
            matrix: Matrix { rows: end.unwrap_or(matrix.rows), ..matrix },
            dtype: arg.get(|arg| &arg.dtype),
            shared,
            first: [top + row.cast::<i64>(), depth.cast()],
            stride: [down.select(val(0), i64::from(SIDE)), down.select(val(i64::from(THREADS / TILE)), 0)],
            place: shared.offset((row % SIDE * SHARE + row / SIDE) * size + depth * pitch(kernel)),
            gap: down.select(val(THREADS / TILE * pitch(kernel)), size),
            fetched: (0..SLOTS).map(|_| (0..size / 4).map(|_| Var::new(0)).collect()).collect(),
        }
    }

    /// All of k.
    pub fn depth(&self) -> Val<i64> {
        self.matrix.cols
    }

    /// Starts loading this thread's elements of the step at `k`.
    pub fn fetch(&self, k: Val<i64>) {
        let (matrix, [down, across], row, col) = (&self.matrix, self.stride, self.first[0], k + self.first[1]);
        let addresses = spaced(matrix.at(row, col), down * matrix.row_stride + across * matrix.col_stride, SLOTS);
        let exists: Vec<_> =
            (0..i64::from(SLOTS)).map(|slot| matrix.contains(row + down * slot, col + across * slot)).collect();
        self.fetched.iter().flatten().for_each(|word| word.set(0));
        each_type(&self.kernel.operand_types()[0], self.dtype, |dtype| {
            for ((words, &at), &exists) in self.fetched.iter().zip(&addresses).zip(&exists) {
                when(exists, || {
                    let element = Pack::load(dtype, 1, at, Pack::least_alignment(dtype));
                    words.iter().zip(element.words).for_each(|(word, loaded)| word.set(loaded));
                });
            }
        });
    }

    /// Widens what was fetched, and puts it into shared memory.
    pub fn publish<P: Part>(&self) {
        each_type(&self.kernel.operand_types()[0], self.dtype, |dtype| {
            for (slot, words) in (0..).zip(&self.fetched) {
                let element = Pack { dtype, len: 1, words: words.iter().map(|word| word.get()).collect() };
                self.place.offset(self.gap * slot).store_vector(&P::widen(&element.conj_if(self.matrix.conjugate)));
            }
        });
    }

    /// Where the rows of the thread at `place` are, at this depth of the step.
    pub fn slice(&self, depth: Val<u32>, place: Val<u32>) -> Shared {
        self.shared.offset(depth * pitch(self.kernel) + place * (SHARE * self.kernel.dtype.bytes() as u32))
    }

    /// The parts of a thread's numbers, `depth` after its `slice`.
    pub fn read<P: Part>(&self, slice: Shared, depth: u32) -> Vec<Val<P>> {
        let offsets = (0..SHARE * self.kernel.dtype.bytes() as u32).step_by(WIDE_BYTES);
        let run = |offset| slice.offset(depth * pitch(self.kernel) + offset).load_vector(WIDE_BYTES / size_of::<P>());
        offsets.flat_map(run).collect()
    }
}

/// Bytes from one k to the next. The padding spreads threads that hold neighbouring k over the banks.
fn pitch(kernel: General) -> u32 {
    TILE * kernel.dtype.bytes() as u32 + WIDE_BYTES as u32
}
