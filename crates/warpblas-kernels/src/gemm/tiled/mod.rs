//! The product for every type, stride, alignment and structure: IEEE fused multiply-adds on tiles in
//! shared memory. Each element is summed in the order of k, whatever the tile.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::marks::{MARK_LINES, Marks};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision};
use crate::variant::Family;

/// The depth of one step along k.
const DEPTH: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Portable {
    pub dtype: DType,
    /// The large tile reuses more; the small one spreads a small problem over more of the GPU.
    pub large: bool,
    /// Whether an input may be triangular, symmetric or Hermitian.
    pub structured: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    a: MatrixArg,
    /// Transposed, so that both inputs run along k in their columns.
    b: MatrixArg,
    c: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    /// The part of k to sum over. It ends with k, or after a whole number of steps.
    depth: [i64; 2],
    /// Zero, or the [`Marks`] of the only columns to compute.
    marks: u64,
    /// Down and across c.
    tiles: [u32; 2],
    /// For a and b: whether neighbouring threads should read down a column.
    runs_down: [u32; 2],
}

impl Family for Portable {
    fn all() -> Vec<Self> {
        let choices = [(false, false), (false, true), (true, false), (true, true)];
        let each = |dtype| choices.map(|(large, structured)| Self { dtype, large, structured });
        DType::ALL.into_iter().flat_map(each).collect()
    }

    fn name(self) -> String {
        let size = if self.large { "large" } else { "small" };
        format!("gemm_portable_{size}_{}{}", self.dtype, if self.structured { "_structured" } else { "" })
    }

    fn build(self) -> Kernel {
        let resident_blocks = if self.large && !self.structured && self.number_bytes() == 4 { 2 } else { 1 };
        let header = Header { resident_blocks, ..Header::new(self.name(), Target::Sm75, self.threads()) };
        kernel(
            header,
            |args| if self.dtype.real() == DType::F64 { self.body::<f64>(args) } else { self.body::<f32>(args) },
        )
    }

    fn is_tuned(self) -> bool {
        false
    }
}

impl Portable {
    /// Threads along each side of the square tile.
    fn side(self) -> u32 {
        if self.large { 16 } else { 8 }
    }

    fn threads(self) -> u32 {
        self.side().pow(2)
    }

    /// Sums along each side of a thread's own square.
    fn share(self) -> u32 {
        if self.large && self.number_bytes() == 4 { 8 } else { 4 }
    }

    /// The side of a block's tile of c.
    pub fn tile(self) -> u32 {
        self.side() * self.share()
    }

    /// Whether its tile is as long as a mark, so that it can finish what split `f32` leaves.
    pub fn takes_marks(self) -> bool {
        self.large && matches!(self.dtype, DType::F32 | DType::C32)
    }

    fn number_bytes(self) -> u32 {
        self.dtype.scalar().bytes() as u32
    }

    /// Tiles down and across the output of `product`.
    pub fn tiles(self, product: &Product) -> [usize; 2] {
        [product.c.rows, product.c.cols].map(|size| size.div_ceil(self.tile() as usize))
    }

    /// A block for each tile of each product, which the planner has counted.
    pub fn launch(self, product: &Product, blocks: u32, depth: Range<usize>, marks: u64) -> Launch {
        let (a, b) = (product.a, product.b.t());
        let args = Args {
            a: a.into(),
            b: b.into(),
            c: product.c.into(),
            alpha: product.alpha.into(),
            beta: product.beta.into(),
            depth: [depth.start as i64, depth.end as i64],
            marks,
            tiles: self.tiles(product).map(|tiles| tiles as u32),
            runs_down: [a, b].map(|input| input.runs_down_columns().into()),
        };
        Launch::new(blocks, &args)
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        let (dtype, tile) = (self.dtype, i64::from(self.tile()));
        let [down, across] = [0, 1].map(|axis| args.get(|args| &args.tiles[axis]));
        let column = block_index() / down;
        let index = (column / across).cast();
        let corner = [block_index() - column * down, column % across].map(|at| at.cast::<i64>() * tile);
        let a = Matrix::in_batch(args.part(|args| &args.a), dtype, index);
        let b = Matrix::in_batch(args.part(|args| &args.b), dtype, index);
        let c = Matrix::in_batch(args.part(|args| &args.c), dtype, index);
        let alpha = CoefficientArg::read::<F>(args.part(|args| &args.alpha), dtype);

        let lag = corner[0] - corner[1];
        let stores_any = (lag - tile).lt(c.below) & (-lag - tile).lt(c.above);
        // A bit for each group of the tile's columns that is to be computed.
        let wanted = Var::<u32>::new(stores_any.select(val(!0), 0));
        let marks = args.get(|args| &args.marks);
        when(if self.takes_marks() { stores_any & marks.ne(0) } else { val(false) }, || {
            let marks = Marks::new(marks, c.cols, down.cast(), index);
            let marked = |group: u32| {
                let col = (corner[1] + i64::from(group * MARK_LINES)).min(c.cols - 1);
                marks.get(col, corner[0] / tile) << group
            };
            wanted.set((0..self.tile() / MARK_LINES).map(marked).fold(val(0), |all, one| all | one));
        });
        when(wanted.get().ne(0), || {
            let sums: Vec<_> = (0..self.share().pow(2)).map(|_| NumberVar::<F>::zero(dtype)).collect();
            let place = [thread_index() % self.side(), thread_index() / self.side()];
            let panels = [0, 1]
                .map(|side| Panel::new(self, [a, b][side], corner[side], args.get(|args| &args.runs_down[side]).ne(0)));
            let [(a_start, a_end), (b_start, b_end)] = panels.each_ref().map(Panel::depth_range);
            let [start, end] = [0, 1].map(|bound| args.get(|args| &args.depth[bound]));
            let (start, end) = (start.max(a_start).max(b_start), end.min(a_end).min(b_end));
            when(!alpha.is_zero(), || self.accumulate(&sums, &panels, place, start, end));

            let beta = CoefficientArg::read::<F>(args.part(|args| &args.beta), dtype);
            let [rows, cols] = [0, 1].map(|side| self.own_indices(corner[side], place[side]));
            for (&col, sums) in cols.iter().zip(sums.chunks(rows.len())) {
                let group = (col - corner[1]).cast::<u32>() / MARK_LINES;
                when(col.lt(c.cols) & ((wanted.get() >> group) & 1).ne(0), || {
                    let (first, last) = (col - c.above, (col + c.below).min(c.rows - 1));
                    for (&row, sum) in rows.iter().zip(sums) {
                        when(row.ge(first) & row.le(last), || {
                            c.update(c.at(row, col), row.eq(col), alpha.scale(sum.get()), beta);
                        });
                    }
                });
            }
        });
    }

    /// Adds the products for `start..end` of k. The next step's loads are in flight during this one's sums.
    fn accumulate<F: Precision>(
        self,
        sums: &[NumberVar<F>],
        panels: &[Panel<F>; 2],
        place: [Val<u32>; 2],
        start: Val<i64>,
        end: Val<i64>,
    ) {
        let (step, half) = (i64::from(DEPTH), Var::<u32>::new(0));
        panels.iter().for_each(|panel| panel.fetch(start, end));
        for_range(start, end, step, |k| {
            // With two halves, one barrier a step keeps the writers of a half from its last readers.
            let current = half.get();
            half.set(current ^ 1);
            panels.iter().for_each(|panel| panel.publish(current));
            sync_block();
            when((k + step).lt(end), || panels.iter().for_each(|panel| panel.fetch(k + step, end)));
            let mut totals: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
            let [a_at, b_at] = [0, 1].map(|side| panels[side].half(current).offset(place[side] * 16));
            for depth in 0..DEPTH {
                let (a, b) = (panels[0].read(a_at, depth), panels[1].read(b_at, depth));
                let pairs = b.iter().flat_map(|&b| a.iter().map(move |&a| (a, b)));
                totals.iter_mut().zip(pairs).for_each(|(total, (a, b))| *total = a.mul_add(b, *total));
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
        });
    }

    /// A thread's rows or columns: runs of 16 bytes, dealt out in turn so that no two meet in a bank.
    fn own_indices(self, corner: Val<i64>, place: Val<u32>) -> Vec<Val<i64>> {
        let run = 16 / self.number_bytes();
        let first = corner + (place * run).cast::<i64>();
        (0..self.share()).map(|own| first + i64::from(own / run * run * self.side() + own % run)).collect()
    }
}

/// A tile's rows of one input, on their way from global memory through registers to shared memory.
struct Panel<F> {
    shape: Portable,
    matrix: Matrix,
    corner: Val<i64>,
    shared: Shared,
    /// The row and the depth, within a step, of this thread's first element.
    first: [Val<u32>; 2],
    /// From each of its elements to the next.
    stride: [Val<u32>; 2],
    fetched: Vec<NumberVar<F>>,
}

impl<F: Precision> Panel<F> {
    fn new(shape: Portable, matrix: Matrix, corner: Val<i64>, runs_down: Val<bool>) -> Self {
        let (thread, threads, tile) = (thread_index(), shape.threads(), shape.tile());
        Self {
            shape,
            matrix,
            corner,
            shared: Shared::allocate(2 * DEPTH * Self::pitch(shape), 16),
            first: [runs_down.select(thread % tile, thread / DEPTH), runs_down.select(thread / tile, thread % DEPTH)],
            stride: [runs_down.select(val(0), threads / DEPTH), runs_down.select(val(threads / tile), 0)],
            fetched: (0..tile * DEPTH / threads).map(|_| NumberVar::zero(shape.dtype)).collect(),
        }
    }

    /// Bytes from one k to the next. The padding spreads threads that hold neighbouring k over the banks.
    fn pitch(shape: Portable) -> u32 {
        shape.tile() * shape.number_bytes() + 16
    }

    fn half(&self, half: Val<u32>) -> Shared {
        self.shared.offset(half * (DEPTH * Self::pitch(self.shape)))
    }

    /// The range of k outside which these rows are zero.
    fn depth_range(&self) -> (Val<i64>, Val<i64>) {
        let Matrix { cols, below, above, mirrored, .. } = self.matrix;
        if !self.shape.structured {
            return (val(0), cols);
        }
        let end = self.corner + i64::from(self.shape.tile()) + above;
        (mirrored.select(val(0), (self.corner - below).max(0)), mirrored.select(cols, end.min(cols)))
    }

    /// Starts loading this thread's elements of the step at `k`.
    fn fetch(&self, k: Val<i64>, end: Val<i64>) {
        let matrix = &self.matrix;
        let [row_step, col_step] = self.stride.map(Val::cast::<i64>);
        let (mut row, mut col) = (self.corner + self.first[0].cast::<i64>(), k + self.first[1].cast::<i64>());
        let (mut at, step) = (matrix.at(row, col), row_step * matrix.row_stride + col_step * matrix.col_stride);
        for slot in &self.fetched {
            if self.shape.structured {
                // A row out of range reads as zero, and so keeps out what lies beyond the other input's end.
                slot.set(matrix.element(col.lt(end).select(row, matrix.rows), col));
            } else {
                slot.set(Number::constant(matrix.dtype, 0.0));
                when(matrix.contains(row, col), || slot.set(Number::load(matrix.dtype, at)));
            }
            (row, col, at) = (row + row_step, col + col_step, at.offset(step));
        }
    }

    /// Puts what was fetched into one half of the shared panel.
    fn publish(&self, half: Val<u32>) {
        let bytes = |[row, depth]: [Val<u32>; 2]| row * self.shape.number_bytes() + depth * Self::pitch(self.shape);
        let (mut at, step) = (self.half(half).offset(bytes(self.first)), bytes(self.stride));
        for slot in &self.fetched {
            let value = if self.shape.structured { slot.get() } else { slot.get().conj_if(self.matrix.conjugate) };
            at.store_vector(&value.parts());
            at = at.offset(step);
        }
    }

    /// This thread's share of the panel at one depth, in the order of [`Portable::own_indices`].
    fn read(&self, own: Shared, depth: u32) -> Vec<Number<F>> {
        let shape = self.shape;
        let run = |run: u32| own.offset(depth * Self::pitch(shape) + run * 16 * shape.side());
        let runs = shape.share() * shape.number_bytes() / 16;
        let parts: Vec<Val<F>> = (0..runs).flat_map(|index| run(index).load_vector(16 / size_of::<F>())).collect();
        parts.chunks(parts.len() / shape.share() as usize).map(Number::from_parts).collect()
    }
}
