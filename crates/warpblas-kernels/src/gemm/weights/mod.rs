//! 16-bit activations times [quantised weights](Packed), on sm_80 and later.
//!
//! A block of threads takes a tile of the weights and a few tokens, and each stage of its pipeline holds one block of that
//! tile. The weights are the tensor cores' a, in registers, and the tokens their b, so that eight tokens fill an instruction.
//! Four warps share the columns, and two such slices share the k of each stage. Values are widened exactly, and scales are
//! applied to the sums of a group. Every tile of tokens adds in the same order.

mod ampere;
mod dequantize;
mod hopper;
mod output;
mod warp;
mod widen;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Matmul, Packed, WeightFormat, WeightLayout};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

pub(crate) use self::dequantize::Dequantizer;
use crate::parts::{MatrixArg, Radix};
use crate::tile::fusion::OutputArg;
use crate::tile::pipeline::{Pipeline, Roles};
use crate::tile::stream_k::{Deal, Part, StreamArg};
use crate::variant::Family;

const SLICES: u32 = 2;
/// The threads that multiply.
const CONSUMERS: u32 = SLICES * 128;
/// On an H100 that keeps about 8 MB in flight.
const MOST_STAGES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Widening {
    /// With TMA and wgmma, or else with `cp.async` and mma.
    pub target: Target,
    pub format: WeightFormat,
    /// That of the activations.
    pub dtype: DType,
    /// The rows of a in a tile.
    pub tokens: u32,
}

/// [`Packed`] as a kernel parameter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PackedArg {
    address: u64,
    blocks: u32,
    block_bytes: u32,
    /// The logarithm of the rows in a group.
    group_shift: u32,
    /// The bytes from a scale to its offset, or zero if there are none.
    to_offsets: u32,
}

impl From<&Packed> for PackedArg {
    fn from(weights: &Packed) -> Self {
        Self {
            address: weights.address,
            blocks: weights.blocks() as u32,
            block_bytes: weights.block_bytes(),
            group_shift: weights.group.ilog2(),
            to_offsets: if weights.has_offsets { weights.scale_bytes() } else { 0 },
        }
    }
}

impl PackedArg {
    fn block(arg: Param<Self>, tile: Val<u32>, block: Val<u32>) -> Global {
        let index = tile.cast::<i64>() * arg.get(|arg| &arg.blocks).cast::<i64>() + block.cast::<i64>();
        Global::at(arg.get(|arg| &arg.address)).offset(index * arg.get(|arg| &arg.block_bytes).cast::<i64>())
    }

    /// The bytes from the start of a block to the scale of its row `k` and its column `col`.
    fn scale(arg: Param<Self>, k: Val<u32>, col: Val<u32>) -> Val<u32> {
        (k >> arg.get(|arg| &arg.group_shift)) * Packed::GROUP_BYTES + col * 4 + Packed::VALUE_BYTES
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    weights: PackedArg,
    a: MatrixArg,
    output: OutputArg,
    stream: StreamArg,
    /// The tiles of tokens. Those that meet the same weights are neighbours, and share them in the L2 cache.
    down: Radix,
    stages: u32,
    stage_bytes: u32,
    /// [`widen::magic`]. As a constant it could not share an instruction with a mask.
    magic: u32,
}

/// A block's steps of one tile of c.
#[derive(Clone, Copy)]
struct Place {
    /// Its number, its first token, and the number of its tile of weights.
    tile: Val<u32>,
    top: Val<u32>,
    across: Val<u32>,
    first_step: Val<u32>,
    steps: Val<u32>,
}

impl Family for Widening {
    fn all() -> Vec<Self> {
        let types = WeightFormat::ALL.map(|format| [DType::F16, DType::BF16].map(|dtype| (format, dtype))).concat();
        let each = |(format, dtype)| [Target::Sm80, Target::Sm90a].map(|target| Self::tiles(target, format, dtype));
        types.into_iter().flat_map(each).flatten().collect()
    }

    fn name(self) -> String {
        let family = if self.is_for_hopper() { "hopper" } else { "sm80" };
        format!("gemm_{family}_weights_{}_{}_{}", self.format.name(), self.dtype, self.tokens)
    }

    fn build(self) -> Kernel {
        let (threads, body): (_, fn(_, _)) = match self.is_for_hopper() {
            true => (CONSUMERS + hopper::producers(self), hopper::body),
            false => (CONSUMERS, ampere::body),
        };
        kernel(Header::new(self.name(), self.target, threads), |args| body(self, args))
    }
}

impl Widening {
    /// From the fewest tokens to the most.
    pub fn tiles(target: Target, format: WeightFormat, dtype: DType) -> impl DoubleEndedIterator<Item = Self> + Clone {
        let tokens: &[u32] = if target == Target::Sm90a { &[8, 16, 32, 64] } else { &[16, 32] };
        tokens.iter().map(move |&tokens| Self { target, format, dtype, tokens })
    }

    fn is_for_hopper(self) -> bool {
        self.target == Target::Sm90a
    }

    /// The k that a warp takes of each stage.
    fn slice_depth(self) -> u32 {
        self.format.block_depth() / SLICES
    }

    /// The size of a stage's share of a, which comes before its block of weights.
    fn token_bytes(self) -> u32 {
        self.tokens * self.format.block_depth() * 2
    }

    /// All that some GPUs have. On Hopper it is over half, so that blocks which start early do not share a multiprocessor.
    fn ring_bytes(self) -> u32 {
        if self.is_for_hopper() { 156 << 10 } else { 99 << 10 }
    }

    fn stage_bytes(self, weights: &Packed) -> u32 {
        (self.token_bytes() + weights.block_bytes()).next_multiple_of(1024)
    }

    /// With any weights there is room for two.
    fn stages(self, weights: &Packed) -> u32 {
        (self.ring_bytes() / self.stage_bytes(weights)).min(MOST_STAGES)
    }

    /// The size of the partial sums that stream-K keeps of a tile.
    pub fn part_bytes(self) -> usize {
        (self.tokens * Packed::GROUP_BYTES) as usize
    }

    /// The rows of a are aligned to 16 bytes and have no gaps. Its sizes are under 2^29, and there are under 2^31 blocks.
    pub fn launch(self, weights: &Packed, matmul: &Matmul, deal: Deal, [sums, tickets]: [u64; 2]) -> Launch {
        let a = matmul.product.a;
        let args = Args {
            weights: weights.into(),
            a: a.into(),
            output: matmul.into(),
            stream: StreamArg::new(deal, sums, tickets),
            down: Radix::new(a.rows.div_ceil(self.tokens as usize) as u32),
            stages: self.stages(weights),
            stage_bytes: self.stage_bytes(weights),
            magic: widen::magic(self.format, self.dtype),
        };
        let mut launch = Launch::new(deal.workers, &args);
        launch.tensor_maps.extend(self.is_for_hopper().then(|| hopper::maps(self, &a, weights)).into_iter().flatten());
        launch
    }

    fn pipeline(self, args: Param<Args>, roles: Option<Roles>) -> Pipeline {
        let pipeline = Pipeline::new(Shared::allocate(self.ring_bytes(), 1024), MOST_STAGES, 0, roles);
        pipeline.recut(args.get(|args| &args.stages), args.get(|args| &args.stage_bytes))
    }

    /// The places have no steps unless the product `has_terms`.
    fn for_each_place(self, args: Param<Args>, has_terms: Val<bool>, body: impl FnOnce(Place)) {
        let stream = args.part(|args| &args.stream);
        StreamArg::for_each_part(stream, block_index(), block_count(), |Part { tile, first_step, most_steps }| {
            let (across, down) = Radix::divide(args.part(|args| &args.down), tile);
            let steps = most_steps.min(args.get(|args| &args.weights.blocks) - first_step);
            body(Place { tile, top: down * self.tokens, across, first_step, steps: has_terms.select(steps, 0) });
        });
    }
}
