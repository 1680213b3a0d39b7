//! One thread's share of a tile, and its loads and stores.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Args, Elementwise, Flag, Layout, THREADS};
use crate::parts::{Matrix, Number, Pack, PackVar, Precision, WIDE_BYTES};

/// Further than any thread's slots reach, and small enough for 32-bit arithmetic.
const FAR: i64 = 1 << 30;

/// Evenly spaced places down a column or along a row.
#[derive(Clone, Copy)]
pub(super) struct Trail {
    /// The row and the column of the first place.
    pub first: [Val<i64>; 2],
    pub down: Val<bool>,
    /// Rows or columns from one place to the next.
    pub step: Val<u32>,
    /// The places from `skip` to `skip + span` rows or columns after the first are stored.
    pub skip: Val<u32>,
    pub span: Val<u32>,
}

impl Trail {
    /// A trail through `shape` whose places are `width` rows tall.
    pub fn within(shape: &Matrix, first: [Val<i64>; 2], width: u32, down: Val<bool>, step: Val<u32>) -> Self {
        let [row, col] = first;
        let near = |distance: Val<i64>| distance.max(-FAR).min(FAR).cast::<i32>();
        let last_row = row + i64::from(width - 1);
        // How far the first place can move towards each limit, which is negative once it is beyond it.
        let [top, bottom, right] = [row, shape.rows - 1 - last_row, shape.cols - 1 - col].map(near);
        let [lower, upper] = [shape.below - (last_row - col), shape.above - (col - row)].map(near);
        let skip = (-down.select(top.min(upper), lower)).max(0);
        let last = down.select(bottom.min(lower), right.min(upper));
        let inside = down.select(right, top.min(bottom)).ge(0);
        let span = inside.select((last - skip + 1).max(0), 0);
        Self { first, down, step, skip: skip.cast(), span: span.cast() }
    }

    fn stores(&self, place: usize) -> Val<bool> {
        (self.step * place as u32 - self.skip).lt(self.span)
    }
}

/// A square tile, and the shared memory in which it is transposed.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    side: u32,
    shape: Matrix,
    corner: [Val<i64>; 2],
    /// A square for each word of an element. A word of padding spreads each column over the banks.
    shared: Shared,
}

impl Turn {
    pub fn new(kernel: Elementwise, shape: Matrix, corner: [Val<i64>; 2]) -> Self {
        let side = kernel.side() as u32;
        let shared = Shared::allocate(side * (side + 1) * kernel.dtype.bytes().max(4) as u32, 4);
        Self { side, shape, corner, shared }
    }

    /// The thread's place in a line that its warp covers, its first line, and the step to its next.
    fn own(&self) -> (Val<u32>, Val<u32>, u32) {
        (thread_index() % self.side, thread_index() / self.side, THREADS as u32 / self.side)
    }

    /// The thread's places when a warp lies along a row, or else down a column.
    pub fn trail(&self, along_rows: Val<bool>) -> Trail {
        let (place, line, step) = self.own();
        let own = [along_rows.select(line, place), along_rows.select(place, line)];
        Trail::within(&self.shape, [0, 1].map(|axis| self.corner[axis] + own[axis].cast()), 1, along_rows, val(step))
    }

    /// Hands what was read along rows to the threads that write it down columns.
    fn transpose(&self, packs: &[PackVar]) {
        let (place, line, step) = self.own();
        let pitch = 4 * (self.side + 1);
        let [by_row, by_col] = [line * pitch + place * 4, place * pitch + line * 4].map(|at| self.shared.offset(at));
        for (slot, pack) in (0..).zip(packs) {
            for (plane, word) in (0..).zip(pack.get().words) {
                by_row.offset((plane * self.side + slot * step) * pitch).store(word);
            }
        }
        sync_block();
        for (slot, pack) in (0..).zip(packs) {
            let mut turned = pack.get();
            for (plane, word) in (0..).zip(&mut turned.words) {
                *word = by_col.offset(plane * self.side * pitch + slot * step * 4).load();
            }
            pack.set(&turned);
        }
        sync_block();
    }
}

/// The addresses of a trail's places in one operand. In packed storage the step itself changes.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    at: Global,
    step: Val<i64>,
    bend: Val<i64>,
}

impl Cursor {
    fn addresses(self) -> impl Iterator<Item = Global> {
        (0..).map(move |slot: i64| self.at.offset(self.step * slot + self.bend * (slot * (slot - 1) / 2)))
    }
}

/// The places that one thread works on, the same in every operand. Those that are not stored are left out.
pub(super) struct Slots {
    pub kernel: Elementwise,
    pub args: Param<Args>,
    /// Elements in a slot.
    pub width: usize,
    count: usize,
    wide: bool,
    matrix: Val<i64>,
    trail: Trail,
    turn: Option<Turn>,
}

impl Slots {
    pub fn new(kernel: Elementwise, args: Param<Args>, matrix: Val<i64>, trail: Trail) -> Self {
        let (width, count, wide) = (kernel.width(), kernel.slots(), kernel.is_wide());
        Self { kernel, args, width, count, wide, matrix, trail, turn: None }
    }

    /// One stored element.
    pub fn one(kernel: Elementwise, args: Param<Args>, matrix: Val<i64>, first: [Val<i64>; 2]) -> Self {
        let trail = Trail { first, down: val(false), step: val(1), skip: val(0), span: val(1) };
        Self { kernel, args, width: 1, count: 1, wide: false, matrix, trail, turn: None }
    }

    pub fn turning(self, turn: Turn) -> Self {
        Self { turn: Some(turn), ..self }
    }

    /// Zeros of `dtype` for each slot.
    pub fn registers(&self, dtype: DType) -> Vec<PackVar> {
        (0..self.count).map(|_| PackVar::new(&Pack::zeros(dtype, self.width))).collect()
    }

    /// Starts loading an input into `packs`, which are in their places after [`Self::settle`].
    pub fn fetch(&self, operand: usize, dtype: DType, packs: &[PackVar]) {
        let trail = self.turn.map_or(self.trail, |turn| turn.trail(Flag::RunsAlongRows(operand).is_set(self.args)));
        let cursor = self.cursor(operand, dtype, &trail);
        self.with_alignment(dtype, cursor.at, &|alignment| {
            for (slot, (pack, at)) in packs.iter().zip(cursor.addresses()).enumerate() {
                when(trail.stores(slot), || pack.set(&Pack::load(dtype, self.width, at, alignment)));
            }
        });
    }

    /// Finishes what [`Self::fetch`] began, on packs that have the output's type by now.
    pub fn settle(&self, operand: usize, packs: &[PackVar]) {
        if let Some(turn) = self.turn {
            when(Flag::RunsAlongRows(operand).is_set(self.args), || turn.transpose(packs));
        }
        if self.kernel.dtype.is_complex() {
            let conjugate = Flag::Conjugate(operand).is_set(self.args);
            packs.iter().for_each(|pack| pack.set(&pack.get().conj_if(conjugate)));
        }
    }

    /// Writes `packs` to an output.
    pub fn store(&self, operand: usize, packs: &[PackVar]) {
        let dtype = self.kernel.dtype;
        let cursor = self.cursor(operand, dtype, &self.trail);
        self.with_alignment(dtype, cursor.at, &|alignment| {
            for (slot, (pack, at)) in packs.iter().zip(cursor.addresses()).enumerate() {
                when(self.trail.stores(slot), || pack.get().store(at, alignment));
            }
        });
    }

    /// Clears the imaginary parts that lie on the diagonal of a Hermitian output.
    pub fn mend_diagonal(&self, packs: &[PackVar]) {
        if !self.kernel.dtype.is_complex() || self.kernel.layout == Layout::Vector {
            return;
        }
        when(Flag::Hermitian.is_set(self.args), || {
            let Trail { first: [row, col], down, step, .. } = self.trail;
            let (lead, drift) = ((col - row).max(-FAR).min(FAR).cast::<u32>(), down.select(-step, step));
            for (slot, pack) in (0..).zip(packs) {
                pack.set(&pack.get().real_if(|index| (lead + drift * slot).eq(index as u32)));
            }
        });
    }

    /// The elements of the vector `operand` for the rows that the slots share, and of `other` for their columns.
    pub fn factors<F: Precision>(&self, operand: usize, other: usize) -> [Vec<Number<F>>; 2] {
        let (dtype, Trail { first: [row, col], step, .. }) = (self.kernel.dtype, self.trail);
        let read = |operand: usize, first: Val<i64>, step: Val<i64>, count: usize, wanted: &dyn Fn(usize) -> _| {
            let vector = Matrix::in_batch(self.args.part(|args| &args.operands[operand]), dtype, self.matrix);
            let (at, step) = (vector.origin.offset(first * vector.row_stride), step * vector.row_stride);
            let load = |index: usize| {
                let (element, at) = (PackVar::new(&Pack::zeros(dtype, 1)), at.offset(step * index as i64));
                when(wanted(index), || element.set(&Pack::load(dtype, 1, at, Pack::least_alignment(dtype))));
                element
            };
            ((0..count).map(load).collect::<Vec<_>>(), vector.conjugate)
        };
        let for_rows = read(operand, row, val(1), self.width, &|_| val(true));
        let for_cols = read(other, col, step.cast(), self.count, &|slot| self.trail.stores(slot));
        [for_rows, for_cols].map(|(elements, conjugate)| {
            elements.iter().map(|element| element.get().conj_if(conjugate).numbers()[0]).collect()
        })
    }

    fn cursor(&self, operand: usize, dtype: DType, trail: &Trail) -> Cursor {
        let ([row, col], down, step) = (trail.first, trail.down, trail.step.cast::<i64>());
        if self.kernel.layout == Layout::Vector {
            let (origin, bytes) = (Global::at(self.args.get(|args| &args.addresses[operand])), dtype.bytes() as i64);
            return Cursor { at: origin.offset(row * bytes), step: step * bytes, bend: val(0) };
        }
        let matrix = Matrix::in_batch(self.args.part(|args| &args.operands[operand]), dtype, self.matrix);
        let at = Var::new(matrix.at(row, col).address());
        let [bytes, bend] = [step * down.select(matrix.row_stride, matrix.col_stride), val(0)].map(Var::new);
        when(Flag::Packed(operand).is_set(self.args), || {
            let curve = down.select(matrix.row_curve, matrix.col_curve);
            at.set(matrix.at_packed(row, col).address());
            bytes.set(bytes.get() + curve * (step * down.select(row, col) + ((step * (step + 1)) >> 1)));
            bend.set(curve * step * step);
        });
        Cursor { at: Global::at(at.get()), step: bytes.get(), bend: bend.get() }
    }

    /// Runs `access` with the alignment of the slots, one of which is at `at`. A complex element usually
    /// has that of its whole size, but need not.
    fn with_alignment(&self, dtype: DType, at: Global, access: &dyn Fn(usize)) {
        if self.wide {
            return access(WIDE_BYTES);
        }
        let whole = if dtype.is_complex() { (at.address() & (dtype.bytes() as u64 - 1)).eq(0) } else { val(true) };
        branch(whole, || access(dtype.bytes()), || access(Pack::least_alignment(dtype)));
    }
}
