//! Small, thin or shallow products in 32 bits or more, on Hopper's `f64` tensor cores or in TF32.
//!
//! Filling a pipeline would take longer than these do. So each lane loads the elements that mma wants of it straight from
//! global memory, whatever their strides, and its warp waits for no other. Where tiles are few, a block's warps share the k
//! of one.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use crate::parts::{
    Access, CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision, Radix, Staged, Variables, WIDE_BYTES,
    uniform_warp_index,
};
use crate::tile::epilogue::{Epilogue, Site};
use crate::tile::form::{Form, Rounded, Widened};
use crate::tile::fragment;
use crate::tile::schedule::StreamingOrder;
use crate::variant::Family;

const TARGET: Target = Target::Sm90a;
pub(crate) const WARPS: u32 = 4;
/// The k of an mma.
pub(crate) const STEP: u32 = 8;
/// What a lane reads of c at once.
const BURST_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unstaged {
    pub dtype: DType,
    pub is_tf32: bool,
    /// The rows and columns of a warp's tile.
    pub size: [u32; 2],
    /// The k that it loads at once.
    pub depth: u32,
    /// Blocks on a multiprocessor.
    pub resident: u32,
}

/// How k is shared out.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    /// The warps of a block that share a tile: one, two or four.
    pub team: usize,
    /// The blocks that do. With more than one, c is the batch of their sums, which get no alpha.
    pub parts: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    order: StreamingOrder,
    parts: Radix,
    /// Those of all parts.
    tiles: u32,
    /// The k of a warp, and the logarithm of its team.
    share: u32,
    team_log: u32,
    /// Whether c is aligned for a lane to store several rows at once.
    in_runs: u32,
    padding: u32,
    early_blocks: u32,
    /// a, the transpose of b, and c.
    matrices: [MatrixArg; 3],
    coefficients: [CoefficientArg; 2],
}

impl Family for Unstaged {
    fn all() -> Vec<Self> {
        Self::ALL.into()
    }

    fn name(self) -> String {
        let dtype = match self.dtype {
            DType::F32 if self.is_tf32 => "tf32",
            DType::C32 if self.is_tf32 => "complex_tf32",
            dtype => dtype.name(),
        };
        format!("gemm_unstaged_{}x{}_{dtype}", self.size[0], self.size[1])
    }

    fn build(self) -> Kernel {
        kernel(self.header(TARGET, 32 * WARPS, self.resident), |args| match self.dtype.real() {
            DType::F64 => self.body::<f64, Widened>(args),
            _ if self.is_tf32 => self.body::<f32, Rounded>(args),
            _ => self.body::<f32, Widened>(args),
        })
    }
}

impl Cut {
    /// The k of a warp.
    pub fn share(self, product: &Product) -> usize {
        product.a.cols.div_ceil(self.team * self.parts).next_multiple_of(STEP as usize)
    }
}

impl Unstaged {
    pub const ALL: [Self; 13] = [
        Self::new(DType::F32, false, [16, 8], 64, 4),
        Self::new(DType::F32, false, [32, 16], 32, 4),
        Self::new(DType::F32, false, [32, 32], 16, 3),
        Self::new(DType::F64, false, [16, 8], 32, 4),
        Self::new(DType::F64, false, [32, 16], 16, 4),
        Self::new(DType::F64, false, [32, 32], 8, 3),
        Self::new(DType::C32, false, [16, 8], 32, 4),
        Self::new(DType::C32, false, [16, 16], 16, 4),
        Self::new(DType::C32, false, [32, 16], 16, 3),
        Self::new(DType::C64, false, [16, 8], 16, 4),
        Self::new(DType::C64, false, [32, 16], 8, 3),
        Self::new(DType::F32, true, [32, 32], 32, 3),
        Self::new(DType::C32, true, [32, 16], 16, 4),
    ];

    /// The longest side, and the most warps with any cut.
    pub const MOST: usize = 1 << 30;

    const fn new(dtype: DType, is_tf32: bool, size: [u32; 2], depth: u32, resident: u32) -> Self {
        Self { dtype, is_tf32, size, depth, resident }
    }

    /// Whether its addresses can be worked out with no access to memory, and each element moves in one.
    pub fn can_take(operand: &Operand) -> bool {
        operand.is_general()
            && matches!(operand.batch, Batch::Strided(_))
            && operand.address.is_multiple_of(operand.dtype.bytes() as u64)
    }

    /// Those of one matrix, down and across.
    pub fn tiles(self, c: &Operand) -> [usize; 2] {
        [c.rows.div_ceil(self.size[0] as usize), c.cols.div_ceil(self.size[1] as usize)]
    }

    /// The neighbours in a column that a lane has if c is aligned.
    fn run(self) -> u32 {
        (self.size[0] / 8).min((WIDE_BYTES / self.dtype.bytes()) as u32)
    }

    /// Whether `count` matrices `c` are stored a run at a time.
    pub fn stores_runs(self, c: &Operand, count: usize) -> bool {
        let (run, Batch::Strided(batch)) = (self.run() as usize, c.batch) else { return false };
        let steps = [c.rows, c.col_stride.unsigned_abs(), if count > 1 { batch.unsigned_abs() } else { 0 }];
        c.row_stride == 1
            && c.address.is_multiple_of((run * c.dtype.bytes()) as u64)
            && steps.iter().all(|step| step.is_multiple_of(run))
    }

    /// The first `early_blocks` ask for their inputs before the kernel ahead has ended.
    pub fn launch(self, product: &Product, cut: Cut, early_blocks: u32) -> Launch {
        let (Product { a, b, c, count, .. }, grid) = (*product, self.tiles(&product.c));
        let tiles = (grid[0] * grid[1] * count * cut.parts) as u32;
        let blocks = tiles.div_ceil(WARPS / cut.team as u32);
        let args = Args {
            order: StreamingOrder::new(grid, &a),
            parts: Radix::new(cut.parts as u32),
            tiles,
            share: cut.share(product) as u32,
            team_log: cut.team.ilog2(),
            in_runs: self.stores_runs(&c, count * cut.parts).into(),
            padding: 0,
            early_blocks,
            matrices: [a, b.t(), c].map(MatrixArg::from),
            coefficients: [product.alpha.into(), product.beta.into()],
        };
        Launch::new(blocks, &args)
    }

    /// Operands have parts of type `F`, which are multiplied in the form `M`.
    fn body<F: Precision, M: Form>(self, args: Param<Args>) {
        let (warp, team_log) = (block_index() * WARPS + uniform_warp_index(), args.get(|args| &args.team_log));
        let (tile, mate) = (warp >> team_log, warp & ((val(1u32) << team_log) - 1));
        let (output, place) = StreamingOrder::place(args.part(|args| &args.order), tile);
        let (member, part) = Radix::divide(args.part(|args| &args.parts), output);
        let [a, b, c] = [(0, member), (1, member), (2, output)].map(|(operand, index)| {
            let arg = args.part(|args| &args.matrices[operand]);
            Matrix { origin: Matrix::strided_origin(arg, index.cast()), ..Matrix::new(arg, self.dtype) }
        });
        let (exists, share) = (tile.lt(args.get(|args| &args.tiles)), args.get(|args| &args.share));
        let start = ((part << team_log) + mate) * share;
        let end = exists.select((start + share).min(a.cols.cast()), 0);
        let tile = Tile {
            kernel: self,
            corner: [0, 1].map(|side| place[side] * self.size[side]),
            in_runs: if self.run() > 1 { args.get(|args| &args.in_runs).ne(0) } else { val(false) },
        };
        let (inputs, stores) = (tile.inputs([a, b], start), exists & mate.eq(0));

        let coefficients = args.part(|args| &args.coefficients);
        when(CoefficientArg::any_on_device(coefficients), await_previous_grid);
        let epilogue = Epilogue::<F>::new(TARGET, self.dtype, coefficients);
        when(epilogue.has_product & block_index().lt(args.get(|args| &args.early_blocks)) & start.lt(end), || {
            for (side, input) in [a, b].iter().enumerate() {
                // Only the first of the warps that read these elements asks for them.
                let is_own = member.eq(0) | MatrixArg::is_strided(args.part(|args| &args.matrices[side]));
                let prefetch = || input.prefetch_either_way([tile.corner[side], start], [self.size[side], self.depth]);
                when(is_own & place[1 - side].eq(0), prefetch);
            }
        });
        when(stores & epilogue.reads_addend, || c.prefetch(tile.corner, self.size, lane_index(), 32));
        await_previous_grid();
        release_next_grid();

        let sums = NumberVar::<M::Sum>::zeros(self.dtype, self.size[0] * self.size[1] / 32);
        when(epilogue.has_product, || for_range(start, end, self.depth, |k| inputs.add::<F, M>(end - k, &sums)));
        if self.has_teams() {
            when(team_log.ne(0), || self.gather(&sums, mate, val(1u32) << team_log));
        }
        let epilogue = epilogue.without_alpha_if(args.get(|args| &args.parts.value).gt(1));
        when(stores, || tile.store(&c, epilogue, &Vec::from_iter(sums.iter().map(|sum| sum.get().map(Val::cast)))));
    }

    /// The sums of a larger tile would take too much of the L1 cache's memory.
    pub fn has_teams(self) -> bool {
        self.size[0] * self.size[1] * self.sum_type().bytes() as u32 <= 4096
    }

    fn sum_type(self) -> DType {
        match self.dtype {
            DType::F32 if !self.is_tf32 => DType::F64,
            DType::C32 if !self.is_tf32 => DType::C64,
            dtype => dtype,
        }
    }

    /// The first warp of each `team` adds the sums of its mates to its own, in order.
    fn gather<S: Precision>(self, sums: &[NumberVar<S>], mate: Val<u32>, team: Val<u32>) {
        let len = 32 * sums.len() as u32;
        let all = Staged::<S>::allocate(self.sum_type(), (WARPS - 1) * len);
        let next = all.skip(lane_index()).line(thread_index() / 32, len);
        let (own, indices) = (next.line(val(u32::MAX), len), || (0..len).step_by(32).zip(sums));
        when(mate.ne(0), || indices().for_each(|(index, sum)| own.set(index, sum.get())));
        sync_block();
        for_range(0, mate.eq(0).select(team - 1, 0), 1, |other| {
            let theirs = next.line(other, len);
            indices().for_each(|(index, sum)| sum.set(sum.get() + theirs.get(index)));
        });
    }
}

/// A warp's part of c.
#[derive(Clone, Copy)]
struct Tile {
    kernel: Unstaged,
    corner: [Val<u32>; 2],
    in_runs: Val<bool>,
}

impl Tile {
    /// This lane's row number `index`. mma takes rows in any order, so a lane can have neighbours, in runs of `run`.
    fn row(self, index: u32, run: u32) -> Val<u32> {
        self.corner[0] + fragment::row_and_word()[0] * run + (index / run * 8 * run + index % run)
    }

    fn inputs(self, matrices: [Matrix; 2], start: Val<u32>) -> Inputs {
        let ([line, own_k], kernel) = (fragment::row_and_word(), self.kernel);
        let next = [0, 1].map(|side| {
            let (input, last) = (&matrices[side], matrices[side].rows.cast::<u32>() - 1);
            let first = |index: u32| {
                let row = match side {
                    0 => self.in_runs.select(self.row(index, kernel.run()), self.row(index, 1)),
                    _ => self.corner[1] + line + 8 * index,
                };
                // A row beyond the edge repeats the last, which needs no mask: its sums are not stored.
                Var::new(input.at(row.min(last).cast(), (start + own_k).cast()).address())
            };
            (0..kernel.size[side] / 8).map(first).collect()
        });
        Inputs { kernel, matrices, next }
    }

    /// The `sums` run down the lane's columns.
    fn store<F: Precision>(self, c: &Matrix, epilogue: Epilogue<F>, sums: &[Number<F>]) {
        let (height, (first, offsets)) = (self.kernel.size[0] / 8, fragment::own_lines(1, self.kernel.size[1]));
        let ([rows, cols], left) = ([c.rows, c.cols].map(Val::cast::<u32>), self.corner[1] + first);
        let in_runs = |run: u32| {
            let mut sites = Vec::new();
            for index in (0..height).step_by(run as usize) {
                let row = self.row(index, run);
                let (origin, width) = (c.at(row.cast(), left.cast()), row.lt(rows).select(cols, 0));
                for (&offset, sums) in offsets.iter().zip(sums.chunks(height as usize)) {
                    let site = Site::new(origin.offset(c.col_stride * i64::from(offset)), (left + offset).lt(width));
                    sites.push((site, sums[index as usize..][..run as usize].to_vec()));
                }
            }
            let access = Access::wide(c.dtype, run as usize);
            let burst = BURST_BYTES / access.alignment;
            epilogue.knowing_beta(|epilogue| sites.chunks(burst).for_each(|sites| epilogue.update(access, sites)));
        };
        branch(self.in_runs, || in_runs(self.kernel.run()), || in_runs(1));
    }
}

/// a and the transpose of b, on a warp's way along k. Each four lanes load four of k from one row.
struct Inputs {
    kernel: Unstaged,
    matrices: [Matrix; 2],
    /// The next element in each of the lane's rows.
    next: [Vec<Var<u64>>; 2],
}

impl Inputs {
    /// Loads the next stretch of k, of which so much is `left`, and adds its products.
    fn add<F: Precision, M: Form>(&self, left: Val<u32>, sums: &[NumberVar<M::Sum>]) {
        let Unstaged { dtype, depth, .. } = self.kernel;
        let zeros = |_| self.next.each_ref().map(|rows| NumberVar::<F>::zeros(dtype, rows.len() as u32));
        let held = Vec::from_iter((0..depth / 4).map(zeros));
        let own_k = fragment::row_and_word()[1];
        let load = |four: u32| {
            when((own_k + 4 * four).lt(left), || {
                for (held, next) in held[four as usize].iter().zip(&self.next) {
                    held.assign(next.iter().map(|at| Access::wide(dtype, 1).load(Global::at(at.get())).numbers()[0]));
                }
            });
            for (next, input) in self.next.iter().zip(&self.matrices) {
                next.iter().for_each(|at| at.set(Global::at(at.get()).offset(input.col_stride * 4).address()));
            }
        };
        (0..STEP / 4).for_each(load);
        // A short k skips most of the instructions, in a few branches.
        for first in (STEP.ilog2()..depth.ilog2()).map(|bits| 1 << bits) {
            when(left.gt(first), || (first / 4..first / 2).for_each(load));
        }
        for (first, fours) in (0..).step_by(STEP as usize).zip(held.chunks(2)) {
            when(if first == 0 { val(true) } else { left.gt(first) }, || {
                let words = [0, 1].map(|side| {
                    let word = |held: NumberVar<F>| held.get().conj_if(self.matrices[side].conjugate).map(M::convert);
                    let row = |row: usize| [0, 1].map(|half| word(fours[half][side][row]));
                    Vec::from_iter((0..self.next[side].len()).map(row))
                });
                multiply::<M>(&words, sums);
            });
        }
    }
}

/// Adds a step, of which the lane has two words in each of its rows of a and of b. A complex one is four real ones.
fn multiply<M: Form>([a, b]: &[Vec<[Number<M::Sum>; 2]>; 2], sums: &[NumberVar<M::Sum>]) {
    for (row, near_and_far) in a.chunks(2).enumerate() {
        let a_words = [0, 1, 2, 3].map(|index| near_and_far[index % 2][index / 2]);
        for (col, b_words) in b.iter().enumerate() {
            let own = fragment::sums_of_mma([row, col], a.len()).map(|place| sums[place]);
            let add = |[of_a, of_b]: [usize; 2], sums: [Val<M::Sum>; 4]| {
                let word = |word: Number<M::Sum>| if of_a + of_b == 2 { -word.parts()[1] } else { word.parts()[of_b] };
                let new = M::mma(&a_words.map(|word| word.parts()[of_a]), &b_words.map(word), sums);
                [0, 1, 2, 3].map(|index| new[index])
            };
            let old = |part: usize| own.map(|sum| sum.get().parts()[part]);
            let re = add([0, 0], old(0));
            let (re, im) = match a_words[0].im {
                Some(_) => (add([1, 1], re), Some(add([1, 0], add([0, 1], old(1))))),
                None => (re, None),
            };
            own.assign((0..4).map(|index| Number { re: re[index], im: im.map(|im| im[index]) }));
        }
    }
}
