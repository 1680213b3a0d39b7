//! The product for every GPU, and for every type, stride, alignment, structure and epilogue, in batches or groups.
//!
//! Threads bring tiles into shared memory, and each element is summed by one thread in the order of k, with IEEE fused
//! multiply-adds. So its bits depend on nothing but its own row and column, whatever the tile.

mod panel;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Matmul, Product, SCALE_BLOCK};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use self::panel::Panel;
use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision, Variables, variables};
use crate::tile::block_scales::{BlockScalesArg, ScaleGrid, add_scaled};
use crate::tile::fusion::{Fusion, OutputArg, Patch, Run};
use crate::tile::groups::GroupWalk;
use crate::tile::schedule::{Grid, TileOrder};
use crate::tile::split::residues::Verdict;
use crate::tile::split::{MARK_LINES, Marks};
use crate::variant::Family;

const TARGET: Target = Target::Sm75;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Portable {
    /// The types of a and b, which differ only in FP8.
    pub inputs: [DType; 2],
    /// The large tile reuses more; the small one spreads a small problem over more of the GPU.
    pub large: bool,
    /// Whether an input may be triangular, symmetric or Hermitian.
    pub structured: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// a, and the transpose of b, so that both run along k in their columns.
    inputs: [MatrixArg; 2],
    output: OutputArg,
    /// The part of k to sum over. It ends with k, or after a whole number of steps.
    depth: [i64; 2],
    /// Zero, or the [`Marks`] of the only columns to compute; in `f64`, a [`Verdict`].
    marks: u64,
    /// Zero for a batch; or the address of the rows at which groups end, and their number.
    ends: u64,
    groups: u32,
    order: TileOrder,
    /// For a, b and c: whether neighbouring threads should go down a column.
    runs_down: [u32; 3],
    padding: u32,
    scales: [BlockScalesArg; 2],
}

/// Adds the products for a range of k to some sums.
type Accumulate<'a, F> = dyn Fn(&[NumberVar<F>], Val<i64>, Val<i64>) + 'a;

/// A block's tile of c.
struct Place {
    /// The number of its matrix in the batch, or of its group.
    index: Val<i64>,
    corner: [Val<i64>; 2],
    /// The row at which that matrix or group ends.
    bottom: Val<i64>,
}

impl Family for Portable {
    fn all() -> Vec<Self> {
        let choices = [(false, false), (false, true), (true, false), (true, true)];
        let each = |dtype| choices.map(|(large, structured)| Self { inputs: [dtype; 2], large, structured });
        let bytes = DType::MIXTURES.iter().filter(|[a, ..]| a.bytes() == 1);
        let bytes = bytes.map(|&[a, b, _]| Self { inputs: [a, b], large: true, structured: false });
        let mut all = Vec::from_iter(DType::ALL.into_iter().flat_map(each).chain(bytes));
        all.dedup();
        all
    }

    fn name(self) -> String {
        let (size, [a, b]) = (if self.large { "large" } else { "small" }, self.inputs);
        let types = if a == b { a.to_string() } else { format!("{a}_{b}") };
        format!("gemm_portable_{size}_{types}{}", if self.structured { "_structured" } else { "" })
    }

    fn build(self) -> Kernel {
        let resident_blocks = if self.large && self.number_bytes() == 4 && !self.structured { 2 } else { 1 };
        let header = self.header(TARGET, self.threads(), resident_blocks);
        let is_double = self.sum_type().real() == DType::F64;
        kernel(header, |args| if is_double { self.body::<f64>(args) } else { self.body::<f32>(args) })
    }

    fn is_tuned(self) -> bool {
        false
    }
}

impl Portable {
    /// The small tile and the large one for a product. Bytes have one tile, between the two.
    pub fn for_product(product: &Product) -> [Self; 2] {
        let (inputs, structured) =
            ([product.a.dtype, product.b.dtype], !product.a.is_general() || !product.b.is_general());
        [inputs[0].bytes() == 1, true].map(|large| Self { inputs, large, structured })
    }

    fn has_bytes(self) -> bool {
        self.inputs[0].bytes() == 1
    }

    pub fn sum_type(self) -> DType {
        self.inputs[0].scalar()
    }

    /// The k in one step.
    fn depth(self) -> u32 {
        if self.has_bytes() { 16 } else { 8 }
    }

    /// Threads along each side of the square tile.
    fn side(self) -> u32 {
        if self.large { 16 } else { 8 }
    }

    fn threads(self) -> u32 {
        self.side().pow(2)
    }

    /// Sums along each side of a thread's own square.
    fn share(self) -> u32 {
        if self.large && self.number_bytes() == 4 && !self.has_bytes() { 8 } else { 4 }
    }

    /// The side of a block's tile of c.
    pub fn tile(self) -> u32 {
        self.side() * self.share()
    }

    /// Whether its tile is as long as a mark, so that it can finish what split `f32` leaves.
    pub fn takes_marks(self) -> bool {
        self.large && matches!(self.inputs[0], DType::F32 | DType::C32)
    }

    fn number_bytes(self) -> u32 {
        self.sum_type().bytes() as u32
    }

    /// Tiles down and across the output of `product`.
    pub fn tiles(self, product: &Product) -> [usize; 2] {
        [product.c.rows, product.c.cols].map(|size| size.div_ceil(self.tile() as usize))
    }

    /// The tiles of one output. Each group starts a tile of its own, so some of theirs may find no rows.
    pub fn grid(self, product: &Product, is_grouped: bool) -> Grid {
        let (grid, rows) = (Grid::of(&product.c, [self.tile(); 2]), product.c.rows);
        if is_grouped { Grid { down: rows.min(rows / self.tile() as usize + product.count), ..grid } } else { grid }
    }

    /// A batch, or with `ends` the groups of one output. The planner has seen that a launch can hold its tiles.
    pub fn launch(self, matmul: &Matmul, ends: Option<u64>, depth: Range<usize>, marks: u64) -> Launch {
        let product @ Product { a, b, c, count, .. } = &matmul.product;
        let grid = self.grid(product, ends.is_some());
        let args = Args {
            inputs: [(*a).into(), b.t().into()],
            output: matmul.into(),
            depth: [depth.start as i64, depth.end as i64],
            marks,
            ends: ends.unwrap_or(0),
            groups: (*count).try_into().unwrap_or(u32::MAX),
            order: TileOrder::longest_first(grid, product),
            runs_down: [*a, b.t(), *c].map(|operand| operand.runs_down_columns().into()),
            padding: 0,
            scales: BlockScalesArg::of(matmul),
        };
        let blocks = grid.tiles() * if ends.is_some() { 1 } else { *count };
        Launch { is_mostly_idle: self.takes_marks() && marks != 0, ..Launch::new(blocks as u32, &args) }
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        let (sum_type, output, place) = (self.sum_type(), args.part(|args| &args.output), self.find_place(args));
        let c = Matrix { rows: place.bottom, ..Matrix::in_batch(output.part(|it| &it.c), sum_type, place.index) };
        let wanted = self.wanted_columns(args, &c, &place);
        when(wanted.ne(0), || {
            let sums = NumberVar::<F>::zeros(sum_type, self.share().pow(2));
            let runs_down = |operand: usize| args.get(|args| &args.runs_down[operand]).ne(0);
            let (fast, slow) = (thread_index() % self.side(), thread_index() / self.side());
            let own = [runs_down(2).select(fast, slow), runs_down(2).select(slow, fast)];

            when(!CoefficientArg::is_zero(output.part(|output| &output.coefficients[0]), sum_type), || {
                let [a, b] = [0, 1]
                    .map(|side| Matrix::in_batch(args.part(|args| &args.inputs[side]), self.inputs[side], place.index));
                let inputs = [Matrix { rows: c.rows, ..a }, b];
                let panels = [0, 1].map(|side| Panel::new(self, inputs[side], place.corner[side], runs_down(side)));
                let [(a_start, a_end), (b_start, b_end)] = panels.each_ref().map(Panel::depth_range);
                let [start, end] = [0, 1].map(|bound| args.get(|args| &args.depth[bound]));
                let (start, end) = (start.max(a_start).max(b_start), end.min(a_end).min(b_end));
                if !self.inputs[0].is_fp8() {
                    return self.accumulate(&sums, &panels, own, start, end);
                }
                let first = [0, 1].map(|side| place.corner[side] + (own[side] * self.run()).cast::<i64>());
                let scales = (args.part(|args| &args.scales), place.index, inputs.map(|input| input.rows));
                self.in_blocks(&sums, scales, first, end, &|sums, k, end| self.accumulate(sums, &panels, own, k, end));
            });
            let fusion = Fusion::new(TARGET, self.inputs[0], output, c, place.index);
            self.store(&Fusion { has_options: !self.structured, ..fusion }, &sums, place.corner, own, wanted);
        });
    }

    fn find_place(self, args: Param<Args>) -> Place {
        let (tile, rows) = (self.tile(), Matrix::new(args.part(|args| &args.output.c), self.sum_type()).rows);
        let (matrix, [row, col]) = TileOrder::place(args.part(|args| &args.order), block_index(), [tile; 2]);
        let [top, left] = [row, col].map(|tiles| tiles.cast::<i64>() * i64::from(tile));
        let ([index, top, bottom], ends) = ([matrix.cast(), top, rows].map(Var::new), args.get(|args| &args.ends));
        when(if self.structured { val(false) } else { ends.ne(0) }, || {
            let limits = [args.get(|args| &args.groups), rows.min(i64::from(i32::MAX)).cast()];
            let group = GroupWalk::new(val(0));
            let exists = group.seek(ends, limits, row, || group.tiles_down(tile));
            index.set(group.index.get().cast::<i64>());
            top.set((group.start.get() + (row - group.first_work.get()) * tile).cast::<i64>());
            bottom.set(exists.select(group.end.get(), 0).cast::<i64>());
        });
        Place { index: index.get(), corner: [top.get(), left], bottom: bottom.get() }
    }

    /// A bit for each [`MARK_LINES`] of the tile's columns that are to be computed.
    fn wanted_columns(self, args: Param<Args>, c: &Matrix, &Place { index, corner, .. }: &Place) -> Val<u32> {
        let (tile, marks) = (i64::from(self.tile()), args.get(|args| &args.marks));
        let stores_any = corner[0].lt(c.rows) & c.meets(corner, [self.tile(); 2]);
        let wanted = Var::<u32>::new(stores_any.select(val(!0), 0));
        when(if self.takes_marks() { stores_any & marks.ne(0) } else { val(false) }, || {
            let marks = Marks::new(marks, c.cols, c.rows.div_ceil(tile), index);
            let marked = |group: u32| {
                let col = (corner[1] + i64::from(group * MARK_LINES)).min(c.cols - 1);
                marks.get(col, corner[0] / tile) << group
            };
            wanted.set((0..self.tile() / MARK_LINES).map(marked).fold(val(0), |all, one| all | one));
        });
        when(if self.large && self.sum_type().real() == DType::F64 { stores_any } else { val(false) }, || {
            wanted.set(Verdict::leaves(marks, c.rows, corner.map(Val::cast)).select(val(!0), 0));
        });
        wanted.get()
    }

    /// For FP8: lets `accumulate` sum each block of k up to `end`, and adds that to the `totals` times its scales. Those
    /// come with the number of their matrix and the shape of c. The thread's rows and columns follow its `first`.
    fn in_blocks<F: Precision>(
        self,
        totals: &[NumberVar<F>],
        (args, index, shape): (Param<[BlockScalesArg; 2]>, Val<i64>, [Val<i64>; 2]),
        first: [Val<i64>; 2],
        end: Val<i64>,
        accumulate: &Accumulate<'_, F>,
    ) {
        // Without block scales all of k is one block, whose factor is one.
        let is_scaled = BlockScalesArg::is_present(args.part(|args| &args[0]));
        let span = is_scaled.select(val(SCALE_BLOCK as i64), end);
        for_range(0, end, span, |k| {
            let sums = NumberVar::zeros(self.sum_type(), totals.len() as u32);
            accumulate(&sums, k, end.min(k + span));
            sync_block();
            let scales = [0, 1].map(|side| {
                let scales = variables(self.share(), 1.0);
                when(is_scaled, || {
                    let grid = ScaleGrid::new(args.part(|args| &args[side]), index, shape[side]);
                    let block = k >> SCALE_BLOCK.ilog2();
                    scales.assign((0i64..).map(|line| grid.at(first[side] + line, block).load()));
                });
                scales
            });
            add_scaled(totals, &sums, &scales);
        });
    }

    /// Adds the products for `start..end` of k. The next step's loads are in flight during this one's sums.
    fn accumulate<F: Precision>(
        self,
        sums: &[NumberVar<F>],
        panels: &[Panel; 2],
        own: [Val<u32>; 2],
        start: Val<i64>,
        end: Val<i64>,
    ) {
        let (step, half) = (i64::from(self.depth()), Var::<u32>::new(0));
        panels.iter().for_each(|panel| panel.fetch::<F>(start, end));
        panels.iter().for_each(|panel| panel.publish::<F>(val(0)));
        for_range(start, end, step, |k| {
            // With two halves, one barrier a step keeps the writers of a half from its last readers.
            let (current, goes_on) = (half.get(), (k + step).lt(end));
            half.set(current ^ 1);
            sync_block();
            when(goes_on, || panels.iter().for_each(|panel| panel.fetch::<F>(k + step, end)));
            let mut totals = sums.values();
            for first in (0..self.depth()).step_by(4) {
                // The last sums of a step cover the time that this takes.
                if first + 4 == self.depth() {
                    when(goes_on, || panels.iter().for_each(|panel| panel.publish::<F>(current ^ 1)));
                }
                for k in first..first + 4 {
                    let [a, b] = [0, 1].map(|side| panels[side].read::<F>(current, k, own[side]));
                    let pairs = b.iter().flat_map(|&b| a.iter().map(move |&a| (a, b)));
                    totals.iter_mut().zip(pairs).for_each(|(total, (a, b))| *total = self.mul_add(a, b, *total));
                }
            }
            sums.assign(totals);
        });
    }

    fn mul_add<F: Precision>(self, a: Number<F>, b: Number<F>, sum: Number<F>) -> Number<F> {
        match self.sum_type() {
            DType::I32 => Number::from_integer(a.integer() * b.integer() + sum.integer()),
            _ => a.mul_add(b, sum),
        }
    }

    /// A loop over the thread's columns, which keeps the epilogue's code small. The sums move up a column each time.
    fn store<F: Precision>(
        self,
        fusion: &Fusion<F>,
        sums: &[NumberVar<F>],
        corner: [Val<i64>; 2],
        own: [Val<u32>; 2],
        wanted: Val<u32>,
    ) {
        let (c, run, (column, rest)) = (&fusion.c, self.run(), sums.split_at(self.share() as usize));
        let top = corner[0] + (own[0] * run).cast::<i64>();
        for_range(0, val(self.share()), 1, |number| {
            let in_tile = own[1] * run + number / run * (run * self.side()) + number % run;
            let col = corner[1] + in_tile.cast::<i64>();
            when(col.lt(c.cols) & ((wanted >> (in_tile / MARK_LINES)) & 1).ne(0), || {
                let (first, last) = (col - c.above, (col + c.below).min(c.rows - 1));
                let element = |(number, sum): (u32, &NumberVar<F>)| {
                    let below = number / run * (run * self.side()) + number % run;
                    let row = top + i64::from(below);
                    Run::new(below, [row.ge(first) & row.le(last), c.hermitian & row.eq(col)], vec![sum.get()])
                };
                let runs = (0..).zip(column).map(element).collect();
                fusion.write(&Patch { corner: [top, col], axis: 0, is_wide: false, runs });
            });
            sums.assign(rest.iter().map(|next| next.get()));
        });
    }

    /// A thread's rows and columns are runs of 16 bytes, dealt out in turn so that no two meet in a bank.
    fn run(self) -> u32 {
        16 / self.number_bytes()
    }

    /// Bytes from one k of a panel to the next. The padding spreads threads that hold neighbouring k over the banks.
    fn pitch(self) -> u32 {
        self.tile() * self.number_bytes() + 16
    }
}
