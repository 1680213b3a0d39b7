//! 16-bit products whose inputs are read where they lie, however they are aligned, and summed by the tensor cores.
//!
//! No asynchronous copy is as small as two bytes, so each step's inputs pass through registers: a block multiplies one
//! step while its loads for the next are in flight. That is slow beside wgmma, but needs no pass to repack, and so
//! wins where memory or latency is the limit.

mod input;
mod output;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use self::input::{InputArg, TILE_BYTES, UnalignedInput};
use self::output::{Output, OutputArg};
use crate::parts::{CoefficientArg, MatrixArg, Radix, Variables, clamped, warp_index};
use crate::tile::fragment;
use crate::tile::schedule::StreamingOrder;
use crate::variant::Family;

const TARGET: Target = Target::Sm80;
/// The rows and columns of a tile, and the k of a step.
pub(crate) const SIDE: u32 = 64;
pub(crate) const RESIDENT_BLOCKS: u32 = 3;
/// Four warps down a tile and two across.
const THREADS: u32 = 256;
/// The side of the squares that a warp reads at once. It has two of them in a tile.
const SQUARE: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unaligned {
    pub dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    inputs: [InputArg; 2],
    output: OutputArg,
    k: i64,
    part_depth: i64,
    order: StreamingOrder,
    /// Those of k, each of which counts as a matrix of the batch.
    parts: Radix,
}

impl Family for Unaligned {
    fn all() -> Vec<Self> {
        [DType::F16, DType::BF16].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("gemm_unaligned_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        kernel(self.header(TARGET, THREADS, RESIDENT_BLOCKS), |args| self.body(args))
    }
}

impl Unaligned {
    /// Whether the elements of an input are neighbours one way or the other.
    pub fn can_read(input: &Operand) -> bool {
        input.is_general() && input::runs_across_k(input).is_some()
    }

    /// The tiles of one matrix, down and across.
    pub fn tiles(c: &Operand) -> [usize; 2] {
        [c.rows, c.cols].map(|size| size.div_ceil(SIDE as usize))
    }

    /// `product.c` runs down its columns. With more than one part of `part_depth` it is the batch of their sums, which
    /// get no alpha.
    pub fn launch(self, product: &Product, part_depth: usize) -> Launch {
        let ([down, across], parts) = (Self::tiles(&product.c), product.a.cols.div_ceil(part_depth));
        let args = Args {
            inputs: [product.a, product.b.t()].map(|input| InputArg::new(&input)),
            output: OutputArg::new(product, parts > 1),
            k: product.a.cols as i64,
            part_depth: part_depth as i64,
            order: StreamingOrder::new([down, across], &product.a),
            parts: Radix::new(parts as u32),
        };
        Launch::new((down * across * parts * product.count) as u32, &args)
    }

    fn body(self, args: Param<Args>) {
        let (matrix, corner) = StreamingOrder::place(args.part(|args| &args.order), block_index());
        let (member, part) = Radix::divide(args.part(|args| &args.parts), matrix);
        let corner = corner.map(|tile| tile.cast::<i64>() * i64::from(SIDE));
        let [of_a, of_b] = [0, 1].map(|side| args.get(|args| &args.inputs[side].table));
        let has_list = (of_a | of_b).ne(0) | MatrixArg::is_list(args.part(|args| &args.output.c));
        when(
            has_list | CoefficientArg::any_on_device(args.part(|args| &args.output.coefficients)),
            await_previous_grid,
        );
        let output = Output::new(args.part(|args| &args.output), self.dtype, matrix.cast(), corner);
        let multiply = || {
            let (shared, part_depth) = (Shared::allocate(2 * TILE_BYTES, 128), args.get(|args| &args.part_depth));
            let first_k = part.cast::<i64>() * part_depth;
            let inputs = [0, 1].map(|side| {
                let (arg, tile) = (args.part(|args| &args.inputs[side]), shared.offset(side as u32 * TILE_BYTES));
                UnalignedInput::new(arg, [corner[side], first_k, member.cast()], output.extent[side], tile)
            });
            let is_void = CoefficientArg::is_zero(args.part(|args| &args.output.coefficients[0]), self.dtype);
            let depth = is_void.select(val(0), (args.get(|args| &args.k) - first_k).min(part_depth));
            let reads_c = !CoefficientArg::is_zero(args.part(|args| &args.output.coefficients[1]), self.dtype);
            when(reads_c, || output.c.prefetch(corner.map(Val::cast), [SIDE; 2], thread_index(), THREADS));
            await_previous_grid();
            release_next_grid();
            let warp = warp_index();
            let own = [warp % 4 * SQUARE, warp / 4 * 2 * SQUARE];
            let sums = sum(self.dtype, &inputs, own, depth);
            output.write(shared, own, &sums);
        };
        branch(output.c.meets(corner, [SIDE; 2]), multiply, await_previous_grid);
    }
}

/// The sums over `depth` of the 16 x 32 elements at `own`, as four results of an mma.
fn sum(dtype: DType, inputs: &[UnalignedInput; 2], own: [Val<u32>; 2], depth: Val<i64>) -> [[Var<f32>; 4]; 4] {
    let sums = [(); 4].map(|()| [(); 4].map(|()| Var::new(0.0)));
    let cols = [own[1], own[1] + SQUARE];
    let (a, b) = (inputs[0].squares(0, own[0]), cols.map(|col| inputs[1].squares(1, col)));
    // Each turn starts to fetch one step, and then sums the one before it, whose depth is `fetched`.
    let (left, fetched) = (Var::new(depth), Var::<u32>::new(0));
    let turn = || {
        when(fetched.get().ne(0), || inputs.iter().for_each(|input| input.publish(fetched.get())));
        sync_block();
        let next = clamped(left.get(), SIDE);
        when(next.ne(0), || inputs.iter().for_each(|input| input.fetch(next)));
        let count = (own[0].lt(inputs[0].rows) & cols[0].lt(inputs[1].rows)).select(fetched.get().div_ceil(SQUARE), 0);
        for_range(0, count, 1, |index| {
            let a = a.read(index);
            let multiply = |half: usize| {
                for (b, sums) in b[half].read(index).chunks(2).zip(&sums[2 * half..]) {
                    sums.assign(fragment::mma(dtype, a, [b[0], b[1]], sums.map(Var::get)));
                }
            };
            multiply(0);
            when(cols[1].lt(inputs[1].rows), || multiply(1));
        });
        sync_block();
        fetched.set(next);
        left.set(left.get() - i64::from(SIDE));
    };
    while_loop(|| left.get().gt(0) | fetched.get().ne(0), turn);
    sums
}
