//! 16-bit products with a short k, which are little more than a write of c.
//!
//! A warp has a tile to itself and waits for no other: each lane loads the elements that mma wants of it, wherever
//! they lie. mma may have the rows in any order, and gets them in one that leaves a lane eight neighbours in a column.
//! Where tiles are few, each step's trip to memory is the cost, and a block's warps share the k of one tile.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use crate::parts::{
    Access, CoefficientArg, Matrix, MatrixArg, Number, Pack, Variables, WIDE_BYTES, load_or_zero, spaced,
    uniform_warp_index,
};
use crate::tile::fragment;
use crate::tile::schedule::StreamingOrder;
use crate::variant::Family;

/// The rows and columns of a warp's tile.
pub(crate) const SIDE: u32 = 32;
pub(crate) const WARPS: u32 = 4;
pub(crate) const RESIDENT_WARPS: u32 = 16;
/// The k of an mma.
pub(crate) const STEP: u32 = 16;
/// A lane's rows.
const RUN: u32 = 8;
/// From one column of sums to the next in shared memory, in bytes. The padding spreads them over the banks.
const PITCH: u32 = (SIDE + 4) * 4;
/// Loads of c that a lane has in flight there.
const BURST: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShortK {
    pub dtype: DType,
    /// The warps that share a tile's k: one, or a whole block.
    pub team: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// a, and the transpose of b.
    inputs: [MatrixArg; 2],
    c: MatrixArg,
    coefficients: [CoefficientArg; 2],
    order: StreamingOrder,
    warps: u32,
    /// The logarithm of the [`Comb`]'s period, and its alignment less one.
    period_log: u32,
    lag_mask: u32,
}

/// Columns of c that lie `period` apart are misaligned alike. So a warp takes such columns, and starts early by as many
/// rows as put its runs on multiples of `alignment` elements.
#[derive(Clone, Copy)]
pub(crate) struct Comb {
    pub period: usize,
    pub alignment: usize,
}

impl Comb {
    /// For whole sectors or else whole runs, if the stores take most of the time and few tiles are left with an edge.
    pub fn of(kernel: ShortK, Product { a, c, .. }: &Product) -> Self {
        let with = |alignment: usize| {
            let period = alignment >> c.col_stride.trailing_zeros().min(alignment.ilog2());
            let is_full = period == 1 || c.cols >= c.cols.next_multiple_of(period * SIDE as usize) / 4 * 3;
            is_full.then_some(Self { period, alignment })
        };
        let is_off = |&size: &usize| !c.address.is_multiple_of(2 * size as u64) || c.col_stride % size as isize != 0;
        let gains =
            kernel.team == 1 && c.row_stride == 1 && c.rows >= 16 * SIDE as usize && a.cols <= 4 * STEP as usize;
        [16, 8].into_iter().filter(is_off).find_map(with).filter(|_| gains).unwrap_or(Self { period: 1, alignment: 1 })
    }

    /// Tiles down and across the columns that are alike.
    fn tiles(self, c: &Operand) -> [usize; 2] {
        [c.rows + self.alignment - 1, c.cols.div_ceil(self.period)].map(|size| size.div_ceil(SIDE as usize))
    }
}

/// A warp's first row, which wraps if it lies above c; its first column; and the logarithm of the step to its next.
#[derive(Clone, Copy)]
struct Tile {
    corner: [Val<u32>; 2],
    period_log: Val<u32>,
    team: u32,
}

impl Tile {
    /// Those that are like its first, from that on.
    fn columns_of(self, c: &Matrix) -> Matrix {
        let Self { corner: [_, left], period_log, .. } = self;
        let cols = (c.cols.cast::<u32>() + (val(1u32) << period_log) - 1 - left) >> period_log;
        Matrix { origin: c.at(val(0), left.cast()), col_stride: c.col_stride << period_log, cols: cols.cast(), ..*c }
    }
}

/// For each of a lane's four columns, which lie eight apart, the sums of its rows.
type Sums = [[Var<f32>; RUN as usize]; 4];

impl Family for ShortK {
    fn all() -> Vec<Self> {
        [DType::F16, DType::BF16].into_iter().flat_map(|dtype| [1, WARPS].map(|team| Self { dtype, team })).collect()
    }

    fn name(self) -> String {
        format!("gemm_short_k_{}{}", if self.team > 1 { "team_" } else { "" }, self.dtype)
    }

    fn build(self) -> Kernel {
        kernel(self.header(Target::Sm80, 32 * WARPS, RESIDENT_WARPS / WARPS), |args| self.body(args))
    }
}

impl ShortK {
    /// The longest side of c, and the most warps.
    pub const MOST: usize = 1 << 30;

    pub fn warps(self, product: &Product) -> usize {
        let comb = Comb::of(self, product);
        comb.tiles(&product.c)
            .into_iter()
            .chain([comb.period, self.team as usize])
            .fold(product.count, usize::saturating_mul)
    }

    /// The bursts in which a warp stores single elements of `c`: none if its columns are aligned and hold whole runs.
    pub fn bursts(self, c: &Operand, is_aligned: bool) -> u32 {
        let [height, width] = [c.rows, c.cols].map(|size| size.min(SIDE as usize) as u32);
        let at_once = self.team * SIDE / height.next_power_of_two().max(4);
        if self.team == 1 && is_aligned && height % RUN == 0 { 0 } else { width.div_ceil(at_once * BURST) }
    }

    /// All operands are general.
    pub fn launch(self, product: &Product) -> Launch {
        let (warps, comb) = (self.warps(product) as u32, Comb::of(self, product));
        let args = Args {
            inputs: [product.a.into(), product.b.t().into()],
            c: product.c.into(),
            coefficients: [product.alpha.into(), product.beta.into()],
            order: StreamingOrder::new(comb.tiles(&product.c), &product.a),
            warps,
            period_log: comb.period.ilog2(),
            lag_mask: comb.alignment as u32 - 1,
        };
        Launch::new(warps.div_ceil(WARPS), &args)
    }

    fn body(self, args: Param<Args>) {
        let warp = block_index() * WARPS + uniform_warp_index();
        when(if self.team == 1 { warp.lt(args.get(|args| &args.warps)) } else { val(true) }, || {
            let (index, [down, across]) = StreamingOrder::place(args.part(|args| &args.order), warp / self.team);
            let period_log = args.get(|args| &args.period_log);
            let member = index >> period_log;
            let inputs = [0, 1].map(|side| args.part(|args| &args.inputs[side]));
            let (output, coefficients) = (args.part(|args| &args.c), args.part(|args| &args.coefficients));
            let has_list = MatrixArg::is_list(inputs[0]) | MatrixArg::is_list(inputs[1]) | MatrixArg::is_list(output);
            when(has_list | CoefficientArg::any_on_device(coefficients), await_previous_grid);
            let [alpha, beta] = CoefficientArg::read_both::<f32>(coefficients, self.dtype);
            let matrix = |arg| Matrix::in_batch(arg, self.dtype, member.cast());
            let (c, left) = (matrix(output), ((across * SIDE - member) << period_log) + index);
            let lag = (c.at(val(0), left.cast()).address().cast::<u32>() / 2) & args.get(|args| &args.lag_mask);
            let tile = Tile { corner: [down * SIDE - lag, left], period_log, team: self.team };

            let c = tile.columns_of(&c);
            let reads_c = !beta.is_zero() & (warp % self.team).eq(0);
            when(reads_c, || c.prefetch([tile.corner[0], val(0)], [SIDE; 2], lane_index(), 32));
            await_previous_grid();
            release_next_grid();

            let sums: Sums = [(); 4].map(|()| [(); RUN as usize].map(|()| Var::new(0.0)));
            when(!alpha.is_zero(), || sum(inputs.map(matrix), tile, &sums));
            store(&c, tile, &sums, [alpha, beta]);
        });
    }
}

/// Sums the transpose of the tile, so that the pairs which mma leaves to a lane run down a column of c.
fn sum(inputs: [Matrix; 2], Tile { corner, period_log, team }: Tile, sums: &Sums) {
    let ([group, own_k], depth) = (fragment::row_and_word(), inputs[0].cols.cast::<u32>());
    let share = depth.div_ceil(4 * team) * 4;
    let start = if team == 1 { val(0) } else { uniform_warp_index() * share };
    let depth = if team == 1 { depth } else { depth.min(start + share) };
    let rows = [
        [0, 2, 4, 6].map(|row| group / 2 * RUN + group % 2 + row),
        [0, 8, 16, 24].map(|col| (group + col) << period_log),
    ];
    let next = [0, 1].map(|side| {
        // A row beyond either edge repeats the last, which needs no mask: its sums are not stored.
        let (input, last) = (&inputs[side], inputs[side].rows.cast::<u32>() - 1);
        rows[side]
            .map(|row| Var::new(input.at((corner[side] + row).min(last).cast(), (start + own_k).cast()).address()))
    });
    for_range(start, depth, STEP, |k| {
        // Both inputs have k in the same order, which is one that lets the shortest sums skip most loads.
        let quarters = [0, 4, 8, 12].map(|first| {
            let elements = [(); 2].map(|()| [(); 4].map(|()| Var::<u16>::new(0)));
            when((k + own_k + first).lt(depth), || {
                for (side, input) in inputs.iter().enumerate() {
                    for (element, address) in elements[side].iter().zip(next[side]) {
                        let at = Global::at(address.get());
                        element.set(at.load());
                        address.set(at.offset(input.col_stride * 4).address());
                    }
                }
            });
            elements
        });
        let words = |side: usize, row: usize| {
            [0, 2].map(|quarter| Val::join(quarters[quarter][side][row].get(), quarters[quarter + 1][side][row].get()))
        };
        let a = [0, 1, 2, 3].map(|pair| words(0, pair));
        for col in [0, 2] {
            let (near, far) = (words(1, col), words(1, col + 1));
            for (pair, a) in a.into_iter().enumerate() {
                let own = |[down, across]: [u32; 2]| sums[col + down as usize / 8][2 * pair + across as usize];
                let sums = [0, 1, 2, 3].map(fragment::sum_offset).map(own);
                sums.assign(fragment::mma(inputs[0].dtype, [near[0], far[0], near[1], far[1]], a, sums.map(Var::get)));
            }
        }
    });
}

/// `c = alpha sums + beta c`, for one tile and [its columns](Tile::columns_of).
fn store(c: &Matrix, Tile { corner: [top, _], team, .. }: Tile, sums: &Sums, [alpha, beta]: [Number<f32>; 2]) {
    // From here on, c starts at the tile. Its rows still count from 0.
    let (origin, cols) = (c.at(top.cast::<i32>().cast(), val(0)), c.cols.cast::<u32>());
    let (c, [col, run]) = (&Matrix { origin, ..*c }, fragment::row_and_word());
    let row = run * RUN;
    let (rows, dtype) = (c.rows.cast::<u32>(), c.dtype);
    let starts = spaced(c.at(row.cast(), col.cast()), c.col_stride * 8, 4);
    let (exists, reads) = ([0, 8, 16, 24].map(|own| (col + own).lt(cols)), !beta.is_zero());
    let terms = sums.map(|sums| sums.map(|sum| alpha.scale(Number::real(sum.get()))));

    let write = |column: usize, values: &[Number<f32>]| {
        let run = Pack::rounded_in_pairs(dtype, values);
        when(exists[column], || run.store(starts[column], WIDE_BYTES));
    };
    let accumulate = || {
        let old = [0, 1, 2, 3].map(|column| Access::widest(dtype).fetch(exists[column], starts[column]));
        for (column, old) in old.iter().enumerate() {
            let add = |(&term, old): (&Number<f32>, _)| term + beta.scale(old);
            write(column, &Vec::from_iter(terms[column].iter().zip(old.get().numbers()).map(add)));
        }
    };
    let in_runs = || branch(reads, accumulate, || (0..4).for_each(|column| write(column, &terms[column])));
    let is_aligned = c.has_aligned_columns(dtype, WIDE_BYTES as u32);
    let has_whole_runs = ((rows | top) % RUN).eq(0) | (top.lt(rows) & (top + SIDE).le(rows));
    branch(
        if team == 1 { is_aligned & has_whole_runs } else { val(false) },
        || when((top + row).lt(rows), in_runs),
        || store_singly(c, top, team, sums, [alpha, beta]),
    );
}

/// The same for any c. The sums pass through shared memory, so that neighbouring lanes write neighbours in a column.
fn store_singly(c: &Matrix, top: Val<u32>, team: u32, sums: &Sums, [alpha, beta]: [Number<f32>; 2]) {
    let buffer = Shared::allocate(WARPS * SIDE * PITCH, 16);
    let [own, buffer] = [1, team].map(|warps| buffer.offset(thread_index() / (32 * warps) * (warps * SIDE * PITCH)));
    let [own_col, own_run] = fragment::row_and_word();
    let own = own.offset(own_col * PITCH + own_run * RUN * 4);
    for (column, sums) in (0..).zip(sums) {
        for (half, sums) in (0..).zip(sums.map(Var::get).chunks(4)) {
            own.offset(column * 8 * PITCH + half * 16).store_vector(sums);
        }
    }
    branch(val(team == 1), sync_warp, sync_block);

    let [rows, cols] = [c.rows, c.cols].map(Val::cast::<u32>);
    let [height, width] = [rows - top, cols].map(|size| size.min(SIDE));
    // The team takes as many short columns at once as it can.
    let shift = [4, 8, 16].into_iter().fold(val(2), |shift, rows| shift + height.gt(rows).select(val(1), 0));
    let (row, at_once) = (lane_index() & ((val(1u32) << shift) - 1), val(team * SIDE) >> shift);
    let (reads, dtype) = (!beta.is_zero(), c.dtype);
    let (start, end) = ((thread_index() % (32 * team)) >> shift, (top + row).lt(rows).select(width, 0));
    for_range(start, end, at_once * BURST, |first| {
        let at = c.at(row.cast(), first.cast());
        let cols = (0..BURST).map(|turn| first + at_once * turn);
        let places = Vec::from_iter(cols.zip(spaced(at, c.col_stride * at_once.cast::<i64>(), BURST)));
        let write = |update: &dyn Fn(usize, Number<f32>) -> Number<f32>| {
            for (turn, &(col, at)) in places.iter().enumerate() {
                let staged = buffer.offset(col.min(SIDE - 1) * PITCH + row * 4);
                let part = |warp: u32| staged.offset(warp * SIDE * PITCH).load::<f32>();
                let sum = (1..team).fold(part(0), |sum, warp| sum + part(warp));
                let value = update(turn, alpha.scale(Number::real(sum)));
                when(col.lt(width), || value.store(dtype, at));
            }
        };
        let accumulate = || {
            let old = Vec::from_iter(places.iter().map(|&(col, at)| load_or_zero(col.lt(width), dtype, at)));
            write(&|turn, term| term + beta.scale(old[turn]));
        };
        branch(reads, accumulate, || write(&|_, term| term));
    });
}
