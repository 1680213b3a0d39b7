//! One thread's share of a tile, and its loads and stores.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Args, Elementwise, Flag, Layout, OUT, THREADS};
use crate::parts::{Access, Matrix, Number, PackVar, Precision, load_spaced, saturated};

/// Further than any thread's slots reach, and small enough for 32-bit arithmetic.
const FAR: u32 = 1 << 30;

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
        let near = |distance| saturated(distance, FAR);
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
pub(super) struct Square {
    side: u32,
    shape: Matrix,
    corner: [Val<i64>; 2],
    /// A square for each word of an element. A word of padding spreads each column over the banks.
    shared: Shared,
}

impl Square {
    pub fn new(kernel: Elementwise, shape: Matrix, corner: [Val<i64>; 2]) -> Self {
        let side = kernel.side() as u32;
        let shared = Shared::allocate(side * (side + 1) * kernel.dtype.bytes().max(4) as u32, 4);
        Self { side, shape, corner, shared }
    }

    /// The thread's place in a line that its warp covers, its first line, and the step to its next.
    fn own(&self) -> (Val<u32>, Val<u32>, u32) {
        (thread_index() & (self.side - 1), thread_index() >> self.side.ilog2(), THREADS as u32 / self.side)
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

/// A thread's slots in one operand.
pub(super) struct Cursor {
    dtype: DType,
    width: usize,
    count: usize,
    /// Whether a slot is known to be aligned to its size.
    wide: bool,
    trail: Trail,
    at: Global,
    /// Bytes to the second slot. In packed storage each later gap is `bend` more than the one before.
    gap: Val<i64>,
    bend: Val<i64>,
}

impl Cursor {
    /// Starts the loads. An input is ready for use after [`Slots::settle`].
    pub fn load(&self, packs: &[PackVar]) {
        self.each(&|slot, at, access| packs[slot].set(&access.load(at)));
    }

    pub fn store(&self, packs: &[PackVar]) {
        self.each(&|slot, at, access| packs[slot].get().store(at, access.alignment));
    }

    /// Runs `visit` on the number, the address and the access of each stored slot.
    fn each(&self, visit: &dyn Fn(usize, Global, Access)) {
        let all = |access: Access| {
            let (mut at, mut gap) = (self.at, self.gap);
            for slot in 0..self.count {
                when(self.trail.stores(slot), || visit(slot, at, access));
                (at, gap) = (at.offset(gap), gap + self.bend);
            }
        };
        // A complex element is usually aligned to its whole size, but need not be.
        let is_known = self.wide || !self.dtype.is_complex();
        let whole = if is_known { val(true) } else { (self.at.address() & (self.dtype.bytes() as u64 - 1)).eq(0) };
        branch(whole, || all(Access::wide(self.dtype, self.width)), || all(Access::single(self.dtype)));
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
    square: Option<Square>,
}

impl Slots {
    pub fn new(kernel: Elementwise, args: Param<Args>, matrix: Val<i64>, trail: Trail) -> Self {
        let (width, count, wide) = (kernel.width(), kernel.slots(), kernel.is_wide());
        Self { kernel, args, width, count, wide, matrix, trail, square: None }
    }

    /// One stored element.
    pub fn one(kernel: Elementwise, args: Param<Args>, matrix: Val<i64>, first: [Val<i64>; 2]) -> Self {
        let trail = Trail { first, down: val(false), step: val(1), skip: val(0), span: val(1) };
        Self { kernel, args, width: 1, count: 1, wide: false, matrix, trail, square: None }
    }

    /// Only the first `count` of them.
    pub fn first(self, count: usize) -> Self {
        Self { count, ..self }
    }

    pub fn transposing(self, square: Square) -> Self {
        Self { square: Some(square), ..self }
    }

    /// Zeros of `dtype` for each slot.
    pub fn registers(&self, dtype: DType) -> Vec<PackVar> {
        (0..self.count).map(|_| PackVar::zeros(dtype, self.width)).collect()
    }

    /// Where the slots are in an operand of type `dtype`.
    pub fn cursor(&self, operand: usize, dtype: DType) -> Cursor {
        let Self { kernel, args, width, count, wide, .. } = *self;
        let square = self.square.filter(|_| operand != OUT);
        let trail = square.map_or(self.trail, |square| square.trail(Flag::RunsAlongRows(operand).is_set(args)));
        let ([row, col], down, step) = (trail.first, trail.down, trail.step.cast::<i64>());
        let cursor = |at, gap, bend| Cursor { dtype, width, count, wide, trail, at, gap, bend };
        if kernel.layout == Layout::Vector {
            let (origin, size) = (Global::at(args.get(|args| &args.addresses[operand])), dtype.bytes() as i64);
            return cursor(origin.offset(row * size), step * size, val(0));
        }
        if kernel.layout == Layout::Single {
            let [down, across] = [(row, 0), (col, 1)]
                .map(|(index, axis)| index.cast::<i32>() * args.get(|args| &args.places.strides[operand][axis]));
            let origin = Global::at(args.get(|args| &args.addresses[operand]));
            return Cursor { wide: true, ..cursor(origin.offset((down + across).cast::<i64>()), val(0), val(0)) };
        }
        let matrix = kernel.operand(args, operand, self.matrix);
        let at = Var::new(matrix.at(row, col).address());
        let [gap, bend] = [step * down.select(matrix.row_stride, matrix.col_stride), val(0)].map(Var::new);
        when(Flag::Packed(operand).is_set(args), || {
            let curve = down.select(matrix.row_curve, matrix.col_curve);
            at.set(matrix.at_packed(row, col).address());
            gap.set(gap.get() + curve * (step * down.select(row, col) + ((step * (step + 1)) >> 1)));
            bend.set(curve * step * step);
        });
        cursor(Global::at(at.get()), gap.get(), bend.get())
    }

    /// Transposes and conjugates what was loaded from an input, which has the output's type by now.
    pub fn settle(&self, operand: usize, packs: &[PackVar]) {
        if let Some(square) = self.square {
            when(Flag::RunsAlongRows(operand).is_set(self.args), || square.transpose(packs));
        }
        if self.kernel.dtype.is_complex() {
            let conjugate = Flag::Conjugate(operand).is_set(self.args);
            packs.iter().for_each(|pack| pack.set(&pack.get().conj_if(conjugate)));
        }
    }

    /// Clears the imaginary parts that lie on the diagonal of a Hermitian output.
    pub fn mend_diagonal(&self, packs: &[PackVar]) {
        if !self.kernel.dtype.is_complex() || matches!(self.kernel.layout, Layout::Vector | Layout::Single) {
            return;
        }
        when(Flag::Hermitian.is_set(self.args), || {
            let Trail { first: [row, col], down, step, .. } = self.trail;
            let (lead, drift) = (saturated(col - row, FAR).cast::<u32>(), down.select(-step, step));
            for (slot, pack) in (0..).zip(packs) {
                pack.set(&pack.get().real_if(|index| (lead + drift * slot).eq(index as u32)));
            }
        });
    }

    /// The elements of the vector `left` for the rows that the slots share, and of `right` for their columns.
    pub fn factors<F: Precision>(&self, left: usize, right: usize) -> [Vec<Number<F>>; 2] {
        let (dtype, Trail { first: [row, col], step, .. }) = (self.kernel.dtype, self.trail);
        let read = |operand: usize, first: Val<i64>, step: Val<i64>, wanted: Vec<Val<bool>>| {
            let vector = self.kernel.operand(self.args, operand, self.matrix);
            let start = vector.origin.offset(first * vector.row_stride);
            let elements = (start, step * vector.row_stride, wanted.len() as u32);
            (load_spaced(dtype, elements, &|index| wanted[index as usize]), vector.conjugate)
        };
        let for_rows = read(left, row, val(1), vec![val(true); self.width]);
        let for_cols = read(right, col, step.cast(), (0..self.count).map(|slot| self.trail.stores(slot)).collect());
        [for_rows, for_cols].map(|(elements, conjugate)| elements.iter().map(|x| x.conj_if(conjugate)).collect())
    }
}
