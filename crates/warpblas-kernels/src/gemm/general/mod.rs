//! The product for every mix of types, every epilogue and groups, on any GPU.
//!
//! There is one kernel for each type of sum; the types of the operands are chosen as it runs. Each element is
//! summed by one thread in the order of k, so its bits depend on nothing but its own row and column.

mod input;
mod part;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Matmul};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use self::input::{Input, InputArg};
use self::part::Part;
use crate::parts::{CoefficientArg, Fusion, FusionArg, Matrix, MatrixArg, Site};
use crate::variant::Family;

/// Threads along each side of the square tile.
const SIDE: u32 = 16;
const THREADS: u32 = SIDE * SIDE;
/// A thread's rows, and its columns. They lie `SIDE` apart, so that neighbouring threads store neighbouring elements.
const SHARE: u32 = 4;
/// The side of a block's tile of c.
const TILE: u32 = SIDE * SHARE;
/// The depth of one step along k.
const DEPTH: u32 = 16;
/// How much of a step is unrolled.
const UNROLLED: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct General {
    /// The type of the sums.
    pub dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// a and the transpose of b.
    inputs: [InputArg; 2],
    c: MatrixArg,
    coefficients: [CoefficientArg; 2],
    fusion: FusionArg,
    /// The address of the groups' ends, or zero if this is a batch.
    ends: u64,
    groups: i64,
    /// Down and across c.
    tiles: [u32; 2],
    c_runs_down: u32,
    padding: u32,
}

/// The rows that a block computes: from `top` on, and before `end`.
struct Rows {
    top: Val<i64>,
    end: Val<i64>,
    /// The number of its matrix in the batch, or of its group.
    index: Val<i64>,
}

impl Family for General {
    fn all() -> Vec<Self> {
        [DType::F32, DType::F64, DType::C32, DType::C64, DType::I32].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("matmul_general_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        let resident_blocks = if self.dtype.bytes() == 4 { 2 } else { 1 };
        let header = Header { resident_blocks, ..Header::new(self.name(), Target::Sm75, THREADS) };
        kernel(header, |args| match self.dtype {
            DType::I32 => self.body::<i32>(args),
            DType::F64 | DType::C64 => self.body::<f64>(args),
            _ => self.body::<f32>(args),
        })
    }
}

impl General {
    /// Tiles down and across one output. Each group starts a tile of its own, so some of theirs may find no rows.
    pub fn tiles(matmul: &Matmul, ends: Option<u64>) -> [usize; 2] {
        let (c, tile) = (&matmul.product.c, TILE as usize);
        let down =
            if ends.is_some() { c.rows.min(c.rows / tile + matmul.product.count) } else { c.rows.div_ceil(tile) };
        [down, c.cols.div_ceil(tile)]
    }

    /// A batch, or with `ends` the groups of one output. The planner has seen that a grid holds its tiles.
    pub fn launch(self, matmul: &Matmul, ends: Option<u64>) -> Launch {
        let (product, tiles) = (&matmul.product, Self::tiles(matmul, ends).map(|tiles| tiles as u32));
        let args = Args {
            inputs: [product.a, product.b.t()].map(Into::into),
            c: product.c.into(),
            coefficients: [product.alpha, product.beta].map(Into::into),
            fusion: matmul.into(),
            ends: ends.unwrap_or(0),
            groups: product.count as i64,
            tiles,
            c_runs_down: product.c.runs_down_columns().into(),
            padding: 0,
        };
        Launch::new(tiles[0] * tiles[1] * if ends.is_some() { 1 } else { product.count as u32 }, &args)
    }

    /// The types of the inputs, and of the output, that are summed in its type.
    fn operand_types(self) -> [Vec<DType>; 2] {
        match self.dtype {
            DType::F32 => {
                let outputs = vec![DType::F16, DType::BF16, DType::F32];
                [[&outputs[..], &[DType::E4M3, DType::E5M2]].concat(), outputs]
            }
            DType::I32 => [vec![DType::I8], vec![DType::I32]],
            own => [vec![own], vec![own]],
        }
    }

    /// Registers in a number.
    fn parts(self) -> usize {
        1 + usize::from(self.dtype.is_complex())
    }

    fn body<P: Part>(self, args: Param<Args>) {
        let [down, across] = [0, 1].map(|axis| args.get(|args| &args.tiles[axis]));
        let column = block_index() / down;
        let Rows { top, end, index } =
            find_rows(args, (block_index() - column * down).cast(), (column / across).cast());
        when(top.lt(end), || {
            let left = (column % across).cast::<i64>() * i64::from(TILE);
            let (fast, slow) = (thread_index() % SIDE, thread_index() / SIDE);
            let runs_down = args.get(|args| &args.c_runs_down).ne(0);
            let places = [runs_down.select(fast, slow), runs_down.select(slow, fast)];
            let coefficients =
                [0, 1].map(|which| P::coefficient(args.part(|args| &args.coefficients[which]), self.dtype));

            // The thread's square, column after column.
            let sums: Vec<Var<P>> = (0..SHARE.pow(2) as usize * self.parts()).map(|_| Var::new(P::default())).collect();
            when(!P::is_zero(&coefficients[0]), || {
                let [a, b] = [0, 1].map(|side| args.part(|args| &args.inputs[side]));
                let inputs = [Input::new(self, a, index, top, Some(end)), Input::new(self, b, index, left, None)];
                self.accumulate(&sums, &inputs, places);
            });

            let fusion = args.part(|args| &args.fusion);
            let [row, col] = [top + places[0].cast::<i64>(), left + places[1].cast::<i64>()];
            each_type(&self.operand_types()[1], fusion.get(|fusion| &fusion.c_type), |dtype| {
                let c = Matrix { rows: end, ..Matrix::in_batch(args.part(|args| &args.c), dtype, index) };
                self.store(&sums, &c, [row, col], &Fusion::new(fusion, dtype, index), &coefficients);
            });
        });
    }

    /// Each step's loads are in flight during the sums of the step before.
    fn accumulate<P: Part>(self, sums: &[Var<P>], inputs: &[Input; 2], places: [Val<u32>; 2]) {
        let (depth, step) = (inputs[0].depth(), i64::from(DEPTH));
        for_range(0, depth + step, step, |k| {
            inputs.iter().for_each(|input| input.fetch(k));
            let ready = (depth + step - k).min(step).min(k).cast::<u32>();
            for_range(0, ready, UNROLLED, |first| {
                let slices = [0, 1].map(|side| inputs[side].slice(first, places[side]));
                let mut totals: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
                for depth in 0..UNROLLED {
                    let [a, b] = [0, 1].map(|side| inputs[side].read::<P>(slices[side], depth));
                    let pairs = b.chunks(self.parts()).flat_map(|b| a.chunks(self.parts()).map(move |a| (a, b)));
                    totals.chunks_mut(self.parts()).zip(pairs).for_each(|(total, (a, b))| P::add_product(total, a, b));
                }
                sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
            });
            sync_block();
            inputs.iter().for_each(Input::publish::<P>);
            sync_block();
        });
    }

    /// A loop over the thread's columns, which keeps the epilogue's code small. The sums move up a column each time.
    fn store<P: Part>(
        self,
        sums: &[Var<P>],
        c: &Matrix,
        [row, col]: [Val<i64>; 2],
        fusion: &Fusion,
        coefficients: &[Vec<Val<P>>; 2],
    ) {
        let (first, rest) = sums.split_at(SHARE as usize * self.parts());
        for_range(col, (col + i64::from(TILE)).min(c.cols), i64::from(SIDE), |col| {
            let site = |own: u32| {
                let row = row + i64::from(own * SIDE);
                Site { row, col, exists: row.lt(c.rows) }
            };
            let values = first.chunks(self.parts()).map(|sum| sum.iter().map(|part| part.get()).collect());
            P::store(c, fusion, coefficients, (0..SHARE).map(site).zip(values).collect());
            sums.iter().zip(rest).for_each(|(sum, next)| sum.set(next.get()));
        });
    }
}

/// The rows of tile number `tile` down an output.
fn find_rows(args: Param<Args>, tile: Val<i64>, matrix: Val<i64>) -> Rows {
    let (ends, height) = (args.get(|args| &args.ends), i64::from(TILE));
    let rows = Matrix::new(args.part(|args| &args.c), DType::F32).rows;
    let [top, end, index] = [tile * height, rows, matrix].map(Var::new);
    when(ends.ne(0), || {
        let groups = args.get(|args| &args.groups);
        index.set(-1);
        end.set(0);
        while_loop(
            || top.get().ge(end.get()) & (index.get() + 1).lt(groups),
            || {
                // The tiles of the group that was passed cover a multiple of their height, and the next start at its end.
                top.set(end.get() + ((top.get() - end.get()) & -height));
                index.set(index.get() + 1);
                let given = Global::at(ends).offset(index.get() * 4).load::<i32>();
                end.set(given.cast::<i64>().min(rows).max(end.get()));
            },
        );
    });
    Rows { top: top.get(), end: end.get(), index: index.get() }
}

/// Runs `body` for the one of `types` whose discriminant is `code`.
fn each_type(types: &[DType], code: Val<u32>, body: impl Fn(DType)) {
    for &dtype in types {
        when(if types.len() == 1 { val(true) } else { code.eq(dtype as u32) }, || body(dtype));
    }
}
