//! The product for every type, stride, alignment and structure. Threads bring tiles into shared memory,
//! and each element is summed by IEEE fused multiply-adds in the order of k, whatever the tile.

mod panel;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use self::panel::Panel;
use super::marks::{MARK_LINES, Marks};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision};
use crate::variant::Family;

/// The k in one step.
const DEPTH: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiled {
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

impl Family for Tiled {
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
        let resident_blocks = if self.large && self.number_bytes() == 4 && !self.structured { 2 } else { 1 };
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

impl Tiled {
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
            let panels = [0, 1]
                .map(|side| Panel::new(self, [a, b][side], corner[side], args.get(|args| &args.runs_down[side]).ne(0)));
            let [(a_start, a_end), (b_start, b_end)] = panels.each_ref().map(Panel::depth_range);
            let [start, end] = [0, 1].map(|bound| args.get(|args| &args.depth[bound]));
            let (start, end) = (start.max(a_start).max(b_start), end.min(a_end).min(b_end));
            when(!alpha.is_zero(), || self.accumulate(&sums, &panels, start, end));

            let beta = CoefficientArg::read::<F>(args.part(|args| &args.beta), dtype);
            let [rows, cols] = [0, 1].map(|side| self.own_indices(side, corner[side]));
            for (&col, sums) in cols.iter().zip(sums.chunks(rows.len())) {
                let group = (col - corner[1]).cast::<u32>() / MARK_LINES;
                when(col.lt(c.cols) & ((wanted.get() >> group) & 1).ne(0), || {
                    update_column(&c, &rows, col, sums, [alpha, beta])
                });
            }
        });
    }

    /// Adds the products for `start..end` of k. The next step's loads are in flight during this one's sums.
    fn accumulate<F: Precision>(self, sums: &[NumberVar<F>], panels: &[Panel<F>; 2], start: Val<i64>, end: Val<i64>) {
        let (step, half) = (i64::from(DEPTH), Var::<u32>::new(0));
        panels.iter().for_each(|panel| panel.fetch(start, end));
        panels.iter().for_each(|panel| panel.publish(val(0)));
        for_range(start, end, step, |k| {
            // With two halves, one barrier a step keeps the writers of a half from its last readers.
            let (current, goes_on) = (half.get(), (k + step).lt(end));
            half.set(current ^ 1);
            sync_block();
            when(goes_on, || panels.iter().for_each(|panel| panel.fetch(k + step, end)));
            let mut totals: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
            for first in (0..DEPTH).step_by(4) {
                // The last sums of a step cover the time that this takes.
                if first + 4 == DEPTH {
                    when(goes_on, || panels.iter().for_each(|panel| panel.publish(current ^ 1)));
                }
                let slices = panels.each_ref().map(|panel| panel.slice(current, first));
                self.multiply(slices, &mut totals);
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
        });
    }

    /// Adds the products of the four k at `slices` to a thread's sums, which run down its columns.
    fn multiply<F: Precision>(self, slices: [Shared; 2], totals: &mut [Number<F>]) {
        let runs = self.share() * self.number_bytes() / 16;
        for depth in 0..4 {
            let [a, b] = [0, 1].map(|side| {
                let own = slices[side].offset(self.place(side) * 16).offset(depth * self.pitch());
                (0..runs).flat_map(|run| self.read_run(own.offset(run * 16 * self.side()))).collect::<Vec<_>>()
            });
            let pairs = b.iter().flat_map(|&b| a.iter().map(move |&a| (a, b)));
            totals.iter_mut().zip(pairs).for_each(|(total, (a, b))| *total = a.mul_add(b, *total));
        }
    }

    /// The numbers in 16 bytes of a panel.
    fn read_run<F: Precision>(self, at: Shared) -> Vec<Number<F>> {
        let parts = at.load_vector::<F>(16 / size_of::<F>());
        parts.chunks(self.number_bytes() as usize / size_of::<F>()).map(Number::from_parts).collect()
    }

    /// The thread's place down (side 0) or across (side 1) the tile.
    fn place(self, side: usize) -> Val<u32> {
        if side == 0 { thread_index() % self.side() } else { thread_index() / self.side() }
    }

    /// A thread's rows or columns: runs of 16 bytes, dealt out in turn so that no two meet in a bank.
    fn own_indices(self, side: usize, corner: Val<i64>) -> Vec<Val<i64>> {
        let run = 16 / self.number_bytes();
        let first = corner + (self.place(side) * run).cast::<i64>();
        (0..self.share()).map(|own| first + i64::from(own / run * run * self.side() + own % run)).collect()
    }

    /// Bytes from one k of a panel to the next. The padding spreads threads that hold neighbouring k over the banks.
    fn pitch(self) -> u32 {
        self.tile() * self.number_bytes() + 16
    }
}

/// Writes a thread's stored elements of one column. All loads start before the first store.
fn update_column<F: Precision>(
    c: &Matrix,
    rows: &[Val<i64>],
    col: Val<i64>,
    sums: &[NumberVar<F>],
    [alpha, beta]: [Number<F>; 2],
) {
    let (first, last, reads) = (col - c.above, (col + c.below).min(c.rows - 1), !beta.is_zero());
    let places: Vec<_> =
        rows.iter().map(|&row| (row.ge(first) & row.le(last), c.at(row, col), NumberVar::zero(c.dtype))).collect();
    when(reads, || places.iter().for_each(|&(stored, at, old)| when(stored, || old.set(Number::load(c.dtype, at)))));
    for ((&row, sum), (stored, at, old)) in rows.iter().zip(sums).zip(places) {
        when(stored, || {
            let (new, real) = (alpha.scale(sum.get()), c.hermitian & row.eq(col));
            Number::select(reads, new + beta.scale(old.get().real_if(real)), new).real_if(real).store(c.dtype, at);
        });
    }
}
