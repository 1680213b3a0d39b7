//! Brings a tile's rows of one input into shared memory, a step of k at a time, by asynchronous copies.
//!
//! The steps fall into runs within which only an address changes, so the loop over a run has no branch, and the
//! compiler spreads its copies among the multiply-adds. A general input is one run. Others have a new one
//! at the diagonal, beyond which a symmetric input is read with its strides swapped.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, Operand};
use warpblas_ptx::build::*;

use super::Pipelined;
use super::boxes::Boxes;
use crate::parts::{Matrix, MatrixArg, Number, NumberVar, Precision, spaced};
use crate::tile::layout::{Anchor, Layout};
use crate::tile::pipeline::Cursor;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct InputArg {
    /// Its columns run along k.
    matrix: MatrixArg,
    /// All ones or zero.
    runs_down: u32,
    /// Whether 32 bits hold the distances between a thread's copies.
    is_near: u32,
    /// Zero if the batch repeats one matrix, and otherwise one.
    batch_step: u32,
    padding: u32,
}

impl InputArg {
    pub fn new(mut input: Operand, layout: Layout) -> Self {
        let (runs_down, batch_step) =
            (if input.runs_down_columns() { !0 } else { 0 }, (input.batch != Batch::Strided(0)).into());
        // A stride that is never taken must not keep the input from wide copies.
        let [row_stride, col_stride] = [0, 1].map(|axis| (layout.wide_axis() == Some(axis)).into());
        input.row_stride = if input.rows == 1 { row_stride } else { input.row_stride };
        input.col_stride = if input.cols == 1 { col_stride } else { input.col_stride };
        let stride = input.row_stride.unsigned_abs().max(input.col_stride.unsigned_abs());
        let is_near = stride < (1 << 31) / (layout.gaps()[0].max(layout.gaps()[1]) * layout.element_bytes) as usize;
        Self { matrix: input.into(), runs_down, is_near: is_near.into(), batch_step, padding: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Loader {
    layout: Layout,
    arg: Param<MatrixArg>,
    index: Val<u32>,
    /// Its origin is not kept: see [`Self::matrix_at`].
    matrix: Matrix,
    runs_down: Val<u32>,
    /// The tile's first row.
    pub top: Val<i32>,
    /// Whether the triangles below and above the diagonal are stored.
    stores: [Val<bool>; 2],
    /// Whether runs can read it: pieces lie on multiples of their size, which the host cannot know of a list.
    is_regular: Val<bool>,
    boxes: Option<Boxes>,
}

/// Steps that are brought in the same way.
pub(super) struct Run {
    /// The k at which it ends, at the latest.
    pub end: Val<i32>,
    /// The k up to which its steps lie wholly inside the matrix.
    pub whole_end: Val<i32>,
    runs_down: Val<u32>,
    way: Way,
}

enum Way {
    Copies(Copies),
    /// With the tile's first row, and the k from which nothing is fetched.
    Boxes(Boxes, Val<i32>, Val<i32>),
}

/// One thread's copies in the steps of a run.
struct Copies {
    layout: Layout,
    source: Var<u64>,
    /// From one copy to the next, down the rows and along k.
    gap_bytes: [Val<i32>; 2],
    /// Where in a stage the first copy goes.
    place: Val<u32>,
    /// The rows that are left from the first copy's on, and the k of a step at which that copy would lie beyond the end.
    limits: [Val<i32>; 2],
}

impl Loader {
    /// For a (side 0) or b (side 1) of product number `index`.
    pub fn new(kernel: Pipelined, side: usize, arg: Param<InputArg>, index: Val<u32>, top: Val<i32>) -> Self {
        let (layout, dtype) = (kernel.layout(side), kernel.dtype);
        let matrix = Matrix::in_batch(arg.part(|arg| &arg.matrix), dtype, index.cast());
        let is_multiple = |bytes: Val<u64>| (bytes.cast::<u32>() % layout.piece_bytes()).eq(0);
        let (origin, strides) = (matrix.origin.address(), [matrix.row_stride, matrix.col_stride]);
        let is_aligned = match layout.wide_axis() {
            Some(axis) => {
                is_multiple(origin | strides[1 - axis].cast::<u64>()) & strides[axis].eq(dtype.bytes() as i64)
            }
            None if dtype.is_complex() => is_multiple(origin),
            None => val(true),
        };
        Self {
            layout,
            arg: arg.part(|arg| &arg.matrix),
            index,
            matrix,
            runs_down: arg.get(|arg| &arg.runs_down),
            top,
            stores: [matrix.below, matrix.above].map(|count| if dtype.bytes() < 4 { val(true) } else { count.ne(0) }),
            is_regular: if kernel.uses_tma { val(true) } else { is_aligned & arg.get(|arg| &arg.is_near).ne(0) },
            boxes: kernel.uses_tma.then(|| Boxes::new(layout, side as u32, index * arg.get(|arg| &arg.batch_step))),
        }
    }

    /// The same for other rows.
    pub fn with_top(self, top: Val<i32>) -> Self {
        Self { top, ..self }
    }

    /// The matrix, found again for the run at `k`, so that its address takes no registers meanwhile.
    fn matrix_at(&self, k: Val<i32>) -> Matrix {
        Matrix::in_batch(self.arg, self.matrix.dtype, anew(self.index.cast(), k).cast())
    }

    fn depth(&self) -> i32 {
        self.layout.extent[1] as i32
    }

    fn bottom(&self) -> Val<i32> {
        self.top + self.layout.extent[0] as i32
    }

    /// The first k of the first step that meets the diagonal.
    fn diagonal(&self) -> Val<i32> {
        self.top & -self.depth()
    }

    /// The part of `start..end` outside which these rows are zero. It still starts on a step.
    pub fn clip(&self, [start, end]: [Val<i32>; 2]) -> [Val<i32>; 2] {
        let [goes_left, goes_right] = self.stores.map(|stores| stores | self.matrix.mirrored);
        [goes_left.select(start, start.max(self.diagonal())), goes_right.select(end, end.min(self.bottom()))]
    }

    /// Whether the step at `k` lies wholly below the diagonal, and whether wholly above it.
    fn sides(&self, k: Val<i32>) -> [Val<bool>; 2] {
        [k.lt(self.diagonal()), k.ge(self.bottom())]
    }

    /// All ones if the step at `k` lies wholly in a triangle that is not stored, and otherwise zero.
    fn reflection(&self, k: Val<i32>) -> Val<u32> {
        let first = self.stores[0].select(val(0), self.diagonal());
        let last = self.stores[1].select(val(i32::MAX), self.bottom() - 1);
        (((k - first) | (last - k)) >> 31).cast()
    }

    fn is_reflected(&self, k: Val<i32>) -> Val<bool> {
        if self.layout.wide_axis().is_some() { val(false) } else { self.reflection(k).ne(0) }
    }

    /// All ones if the memory that holds the step at `k` runs down its rows, and otherwise zero.
    pub fn runs_down(&self, k: Val<i32>) -> Val<u32> {
        self.runs_down ^ self.reflection(k)
    }

    /// Whether the values of the step at `k` are the conjugates of what shared memory holds.
    pub fn conjugates(&self, k: Val<i32>) -> Val<bool> {
        self.matrix.conjugate ^ (self.matrix.hermitian & self.is_regular & self.is_reflected(k))
    }

    /// Conjugates this thread's share of the step at `k` in `panel`.
    pub fn conjugate<F: Precision>(&self, k: Val<i32>, panel: Shared) {
        let (layout, thread) = (self.layout, anew(thread_index().cast(), k).cast());
        let own = panel.offset(layout.own_offset(layout.first_copy(thread, val(true)), val(true)));
        let (anchor, [down, along], gaps) =
            (Anchor { layout, own, runs_down: val(!0) }, layout.copies(), layout.gaps());
        let place = |copy: u32| anchor.at([copy % down * gaps[0], copy / down * gaps[1]]).offset(size_of::<F>() as u32);
        let parts = Vec::from_iter((0..down * along).map(place).map(|at| (at, at.load::<F>())));
        parts.into_iter().for_each(|(at, im)| at.store(-im));
    }

    /// The run that starts at `k`. A step that plain copies cannot bring is a run of its own, and is put into
    /// `stage` at once. From `end` on, nothing is read.
    pub fn run<F: Precision>(&self, k: Val<i32>, end: Val<i32>, stage: Shared) -> Run {
        let ([below, above], is_general) = (self.sides(k), self.stores[0] & self.stores[1]);
        let (exists, is_plain) = (k.lt(end), self.is_regular & (is_general | below | above));
        let thread = anew((thread_index() % self.layout.threads).cast(), k).cast();
        when(exists & !is_plain, || self.copy_each::<F>(thread, k, end, stage));

        let plain_end = (exists & below & !is_general).select(self.diagonal(), i32::MAX);
        let (runs_down, copies_end) = (self.runs_down(k), is_plain.select(end, -self.depth()));
        let way = match self.boxes {
            Some(boxes) => Way::Boxes(boxes, self.top, copies_end),
            None => Way::Copies(self.copies(thread, k, copies_end)),
        };
        let whole_end = self.bottom().le(self.matrix.rows.cast::<i32>()).select(copies_end & -self.depth(), 0);
        Run { end: (exists & !is_plain).select(k + self.depth(), plain_end), whole_end, runs_down, way }
    }

    fn copies(&self, thread: Val<u32>, k: Val<i32>, end: Val<i32>) -> Copies {
        let (Matrix { origin, rows, row_stride, col_stride, .. }, reflected) =
            (self.matrix_at(k), self.is_reflected(k));
        let strides = [reflected.select(col_stride, row_stride), reflected.select(row_stride, col_stride)];
        let first = self.layout.first_copy(thread, self.runs_down(k).ne(0));
        let (row, col) = (self.top + first[0].cast::<i32>(), k + first[1].cast::<i32>());
        Copies {
            layout: self.layout,
            source: Var::new(origin.offset(row.cast::<i64>() * strides[0] + col.cast::<i64>() * strides[1]).address()),
            gap_bytes: [0, 1].map(|axis| strides[axis].cast::<i32>() * self.layout.gaps()[axis] as i32),
            place: self.layout.own_offset(first, self.runs_down(k).ne(0)),
            limits: [rows.cast::<i32>() - row, end - first[1].cast::<i32>()],
        }
    }

    /// Brings the step at `k` an element at a time, whatever its structure and alignment.
    fn copy_each<F: Precision>(&self, thread: Val<u32>, k: Val<i32>, end: Val<i32>, stage: Shared) {
        let (matrix, [rows, depth]) = (self.matrix_at(k), self.layout.extent);
        let (gap, part_bytes) = (self.layout.threads / depth, size_of::<F>() as u32);
        let (first, within, runs_down) = (thread % gap, thread / gap, self.runs_down(k).ne(0));
        let (top, col) = ((self.top + first.cast::<i32>()).cast(), k + within.cast::<i32>());
        let places = [matrix.at(top, col.cast()), matrix.at(col.cast(), top)].map(|at| Var::new(at.address()));
        for_range(first, val(rows), gap, |own| {
            let (row, to) =
                (self.top + own.cast::<i32>(), stage.offset(self.layout.own_offset([own, within], runs_down)));
            let (inside, diagonal) = (row.lt(matrix.rows.cast::<i32>()) & col.lt(end), row.eq(col));
            let stored = diagonal | row.gt(col).select(self.stores[0], self.stores[1]);
            let from = Global::at(stored.select(places[0].get(), places[1].get()));
            for (place, stride) in places.iter().zip([matrix.row_stride, matrix.col_stride]) {
                place.set(Global::at(place.get()).offset(stride * i64::from(gap)).address());
            }
            // No copy is narrower than four bytes, and the planner gives such types no structure.
            match self.layout.element_bytes {
                1 => return branch(inside, || to.store_byte(from.load_byte()), || to.store_byte(val(0))),
                2 => return branch(inside, || to.store(from.load::<u16>()), || to.store(val(0u16))),
                _ => (),
            }
            let is_one = diagonal & matrix.unit_diagonal;
            let reads = inside & (stored | matrix.mirrored) & !is_one;
            let copy = || {
                for part in (0..self.layout.element_bytes).step_by(part_bytes as usize) {
                    copy_async(to.offset(part), from.offset(i64::from(part)), part_bytes, None);
                }
            };
            branch(reads & !(matrix.hermitian & (diagonal | !stored)), copy, || {
                let [zero, one] = [0.0, 1.0].map(|value| Number::<F>::constant(matrix.dtype, value));
                let value = NumberVar::new(Number::select(inside & is_one, one, zero));
                if matrix.dtype.is_complex() {
                    when(reads, || value.set(Number::load(matrix.dtype, from).conj().real_if(diagonal)));
                }
                to.store_vector(&value.get().parts());
            });
        });
    }
}

impl Run {
    /// Starts bringing the step at `k` into `stage`. TMA reports to the barrier at `cursor`.
    pub fn fetch(&self, k: Val<i32>, is_whole: bool, stage: Shared, cursor: Cursor) {
        match &self.way {
            Way::Copies(copies) => copies.start(k, is_whole, stage, self.runs_down),
            Way::Boxes(boxes, top, end) => {
                boxes.fetch([*top, k], self.runs_down.ne(0), k.lt(*end), stage, cursor.filled())
            }
        }
    }
}

impl Copies {
    fn start(&self, k: Val<i32>, is_whole: bool, stage: Shared, runs_down: Val<u32>) {
        let (layout, mut line) = (self.layout, Global::at(self.source.get()));
        let to = Anchor { layout, own: stage.offset(self.place), runs_down };
        let ([down, along], gaps) = (layout.copies(), layout.gaps());
        let (bytes, room) = (
            self.gap_bytes.map(|bytes| if is_whole { bytes } else { anew(bytes, k) }.cast::<i64>()),
            [self.limits[0], self.limits[1] - k],
        );
        let copies = if is_whole { val(true) } else { room[1].gt(-(layout.extent[1] as i32)) };
        for within in (0..along).map(|copy| copy * gaps[1]) {
            for (copy, from) in (0..).zip(spaced(line, bytes[0], down)) {
                let at = [copy * gaps[0], within];
                let (to, inside) = (to.at(at), (!is_whole).then(|| self.bytes_inside(room, at)));
                when(copies, || copy_async(to, from, layout.piece_bytes(), inside));
            }
            line = line.offset(bytes[1]);
        }
        self.source.set(line.address());
    }

    /// How much of the piece that lies `at` beyond the first is inside the matrix. The rest becomes zeros.
    fn bytes_inside(&self, room: [Val<i32>; 2], at: [u32; 2]) -> Val<u32> {
        let (element_bytes, at) = (self.layout.element_bytes, at.map(|index| index as i32));
        let Some(along) = self.layout.wide_axis() else {
            return room[1].gt(at[1]).select(room[0], 0).gt(at[0]).select(val(element_bytes), 0);
        };
        let elements = (room[along] - at[along]).max(0).cast::<u32>().min(16 / element_bytes);
        room[1 - along].gt(at[1 - along]).select(elements * element_bytes, 0)
    }
}

/// `value`, in a form that seems to depend on `k`, which is never negative. The compiler would otherwise compute all
/// that follows from it before the loop over k, and keep that in registers which the sums need.
fn anew(value: Val<i32>, k: Val<i32>) -> Val<i32> {
    value + (k >> 31)
}
