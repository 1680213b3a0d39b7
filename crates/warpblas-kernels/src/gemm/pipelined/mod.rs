//! The product for sm_80 and later, wherever wgmma does not serve: asynchronous copies feed a ring of stages in
//! shared memory, and one of several [`units`] multiplies what is there.
//!
//! Each element is summed in an order that depends on the unit, on the parts into which k is cut and on the warps
//! that share it, and not on the size of a tile or the layout of an operand.

mod body;
mod boxes;
mod groups;
mod loader;
mod output;
mod producer;
mod scales;
mod tiles;
mod units;
mod warp;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Coefficient, DType, Matmul, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Capability, Kernel, Target};

use self::body::body;
pub(crate) use self::groups::Groups;
use self::groups::GroupsArg;
use self::loader::InputArg;
use self::output::Staging;
pub(crate) use self::tiles::Shape;
use self::units::{ComplexDouble, Double, Fma, Narrow, WidenedReal};
use crate::parts::{CoefficientArg, Radix, upright};
use crate::tile::block_scales::BlockScalesArg;
use crate::tile::form::{Rounded, Widened};
use crate::tile::fusion::OutputArg;
use crate::tile::layout::{Arrangement, Layout, Major};
use crate::tile::pipeline::{Pipeline, Roles};
use crate::tile::schedule::{Grid, TileOrder};
use crate::tile::split::residues::ReductionArg;
use crate::tile::tma;
use crate::variant::Family;

/// Fetching c ahead gains nothing with a longer k, or twice that for a small tile; nor for a c that is likely to be in the cache.
const SHORT_K: usize = 64;
const SMALL_TILE: u32 = 64 * 64;
const CACHED_BYTES: usize = 2 << 20;

/// What does the multiply-adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    /// Each thread for itself, in `f32`.
    Fma,
    /// The tensor cores, through the instructions that Ampere has.
    Sm80,
    /// Hopper's larger `f64` mma.
    Dmma,
    /// The same, with inputs that come by TMA.
    DmmaTma,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::DmmaTma, Self::Dmma, Self::Sm80, Self::Fma];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pipelined {
    pub unit: Unit,
    /// That of the inputs.
    pub dtype: DType,
    pub tile: Shape,
    /// How a and b lie in shared memory.
    pub arrangements: [Arrangement; 2],
    /// Whether TMA brings them, which needs them [aligned](Self::suits_tma).
    pub uses_tma: bool,
    /// Whether it multiplies [`Groups`], and not a batch.
    pub is_grouped: bool,
    /// Whether its inputs are FP8 that has been widened, and have block scales.
    pub is_scaled: bool,
    /// Whether its sums become [residues](crate::tile::split::residues).
    pub reduces: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// a, and the transpose of b.
    inputs: [InputArg; 2],
    output: OutputArg,
    /// If this is zero, the inputs are not read.
    gate: CoefficientArg,
    order: TileOrder,
    /// The k of one term, that at which a second starts, and that at which the last ends.
    depth: i32,
    seam: i32,
    end: i32,
    /// Each part of k is summed into a matrix of its own.
    parts: Radix,
    part_depth: i32,
    /// Whether the old c is asked for before the sums.
    prefetches: u32,
    padding: u32,
    groups: GroupsArg,
    scales: [BlockScalesArg; 2],
    reduction: ReductionArg,
}

impl Family for Pipelined {
    fn all() -> Vec<Self> {
        let mut all = vec![Self::for_residues()];
        for &(unit, dtype, tiles) in tiles::ALL {
            for &tile in tiles {
                all.extend(Major::PAIRS.map(|majors| Self::new(unit, dtype, tile, majors)));
            }
            all.extend(Major::PAIRS.into_iter().filter_map(|majors| Self::for_groups(unit, dtype, majors)));
        }
        all.dedup();
        for dtype in [DType::F16, DType::BF16] {
            all.extend([false, true].map(|is_grouped| Self::scaled(dtype, is_grouped)));
        }
        all
    }

    fn name(self) -> String {
        let (unit, [rows, cols]) = (["fma", "sm80", "dmma", "dmma"][self.unit as usize], self.tile.size);
        let dtype = match (self.unit, self.dtype) {
            (Unit::Sm80, DType::F32) => "tf32",
            (Unit::Sm80, DType::C32) => "complex_tf32",
            (_, dtype) => dtype.name(),
        };
        let suffix = match self.wide_majors() {
            Some([a, b]) => format!("_{}{}", a.letter('m'), b.letter('n')),
            None => if self.uses_tma { "_tma" } else { "" }.into(),
        };
        let purpose = if self.reduces { "_residues" } else { ["", "_groups"][usize::from(self.is_grouped)] };
        // Of two tiles with one size, the later is named by its depth too.
        let first = Self::tiles(self.unit, self.dtype).iter().find(|tile| tile.size == self.tile.size);
        let depth = first.filter(|first| first.depth != self.tile.depth).map(|_| format!("x{}", self.tile.depth));
        let (depth, scaled) = (depth.unwrap_or_default(), if self.is_scaled { "_scaled" } else { "" });
        format!("gemm_{unit}_tile{rows}x{cols}{depth}_{dtype}{suffix}{purpose}{scaled}")
    }

    fn build(self) -> Kernel {
        let has_large_mma = self.target().has(Capability::LargeF64Mma);
        let header = self.header(self.target(), self.threads() + self.feeders(), self.tile.resident);
        kernel(header, |args| match self.dtype {
            DType::F64 => {
                // Only the largest tile runs at the power limit, and has the registers.
                let depth = if self.uses_tma && self.tile.size == [128, 128] { 16 } else { 8 };
                body(self, &Double { has_large_mma, depth }, args)
            }
            DType::C64 => body(self, &ComplexDouble { has_large_mma }, args),
            DType::F32 if has_large_mma => body(self, &WidenedReal, args),
            DType::C32 if has_large_mma => body(self, &Widened, args),
            DType::C32 if self.unit == Unit::Sm80 => body(self, &Rounded, args),
            dtype if self.unit == Unit::Fma => body(self, &Fma { is_complex: dtype.is_complex() }, args),
            dtype => body(self, &Narrow { dtype }, args),
        })
    }
}

impl Pipelined {
    /// The longest side of a product, which leaves 32 bits room for a tile and a ring beyond it.
    pub const LONGEST: usize = 1 << 30;

    /// The kernel for inputs that run as `majors` says. Only the 16-bit types have one for each way.
    pub fn new(unit: Unit, dtype: DType, tile: Shape, majors: [Major; 2]) -> Self {
        let arrangements = majors.map(|major| match dtype {
            _ if unit == Unit::Fma => Arrangement::Padded(Major::MN),
            DType::F32 => Arrangement::Padded(Major::K),
            DType::F64 | DType::C32 | DType::C64 => Arrangement::Squares,
            DType::I8 => Arrangement::Swizzled(Major::K),
            _ => Arrangement::Swizzled(major),
        });
        Self {
            unit,
            dtype,
            tile,
            arrangements,
            uses_tma: unit == Unit::DmmaTma,
            is_grouped: false,
            is_scaled: false,
            reduces: false,
        }
    }

    /// The kernel for block scales. Only the small tile leaves registers for a second set of sums.
    pub fn scaled(dtype: DType, is_grouped: bool) -> Self {
        let tile = Shape { resident: 2, ..Self::tiles(Unit::Sm80, dtype)[1] };
        Self { is_grouped, is_scaled: true, ..Self::new(Unit::Sm80, dtype, tile, [Major::K; 2]) }
    }

    pub fn for_residues() -> Self {
        Self { reduces: true, ..Self::new(Unit::Sm80, DType::I8, Self::tiles(Unit::Sm80, DType::I8)[0], [Major::K; 2]) }
    }

    /// Groups get one tile: the largest that shares a multiprocessor, since some of their blocks find little or no work.
    pub fn for_groups(unit: Unit, dtype: DType, majors: [Major; 2]) -> Option<Self> {
        let tile = *Self::tiles(unit, dtype).iter().find(|tile| tile.resident > 1 && !dtype.is_integer())?;
        // Knowing its group takes registers, which a block would not have to spare among more.
        let tile = Shape { resident: 2, ..tile };
        Some(Self { is_grouped: true, ..Self::new(unit, dtype, tile, majors) })
    }

    /// The ways in which a and b must run, in aligned lines, if copies take several elements at once.
    pub fn wide_majors(self) -> Option<[Major; 2]> {
        if let [Arrangement::Swizzled(a), Arrangement::Swizzled(b)] = self.arrangements { Some([a, b]) } else { None }
    }

    pub fn target(self) -> Target {
        if matches!(self.unit, Unit::Dmma | Unit::DmmaTma) { Target::Sm90a } else { Target::Sm80 }
    }

    /// Whether TMA can read both inputs.
    pub fn suits_tma(product: &Product) -> bool {
        [product.a, product.b.t()].iter().all(|input| tma::has_aligned_rows(&upright(input).t(), product.count))
    }

    /// The tiles that exist for a unit and a type.
    pub fn tiles(unit: Unit, dtype: DType) -> &'static [Shape] {
        tiles::ALL.iter().find(|kind| (kind.0, kind.1) == (unit, dtype)).map_or(&[], |kind| kind.2)
    }

    /// Whether it applies a [`Matmul`]'s epilogue. The sums of other types lose nothing on their way to a later pass.
    pub fn fuses(dtype: DType) -> bool {
        dtype.scalar() != dtype
    }

    /// The blocks that cover one matrix `c`.
    pub fn blocks(self, c: &Operand) -> usize {
        Grid::of(c, self.tile.size).tiles()
    }

    /// Whether it can sum both terms of a symmetrized product, if they have one alpha and their inputs are alike.
    pub fn takes_two_terms(self) -> bool {
        self.wide_majors().is_none() && self.tile.size[0] == self.tile.size[1] && !self.is_grouped
    }

    /// The k at which the second term starts.
    fn seam(self, product: &Product) -> usize {
        product.a.cols.next_multiple_of(self.tile.depth as usize)
    }

    /// The k of all terms.
    pub fn depth(self, product: &Product) -> usize {
        product.a.cols + if product.symmetrized { self.seam(product) } else { 0 }
    }

    /// The k in each of at most `parts` parts.
    pub fn part_depth(self, product: &Product, parts: usize) -> usize {
        self.depth(product).div_ceil(parts).next_multiple_of(self.tile.depth as usize)
    }

    /// Sums part `p` of product `i` into matrix `i * parts + p` of c. The planner has counted the blocks.
    pub fn launch(self, matmul: &Matmul, parts: usize, gate: Coefficient) -> Launch {
        let product = &matmul.product;
        self.launch_with(self.args(matmul, parts, gate), product, self.blocks(&product.c) * parts * product.count)
    }

    /// For planes of residues, or for the cells of an `f64` product that the guard has turned away.
    pub fn launch_guarded(self, product: &Product, reduction: ReductionArg) -> Launch {
        let args = Args { reduction, ..self.args(&(*product).into(), 1, product.alpha) };
        self.launch_with(args, product, self.blocks(&product.c) * product.count)
    }

    /// The planner has counted the blocks of the [spread](Groups::spread) matrix.
    pub fn launch_groups(self, matmul: &Matmul, groups: Groups) -> Launch {
        let product = &matmul.product;
        let c = groups.spread(&product.c, self.tile.size);
        let args = Args {
            order: TileOrder::new(Grid::of(&c, self.tile.size)),
            groups: GroupsArg::new(groups, &product.c),
            ..self.args(matmul, 1, product.alpha)
        };
        self.launch_with(args, product, self.blocks(&c))
    }

    fn args(self, matmul: &Matmul, parts: usize, gate: Coefficient) -> Args {
        let product = &matmul.product;
        Args {
            inputs: [InputArg::new(product.a, self.layout(0)), InputArg::new(product.b.t(), self.layout(1))],
            output: matmul.into(),
            gate: gate.into(),
            order: TileOrder::longest_first(Grid::of(&product.c, self.tile.size), product),
            depth: product.a.cols as i32,
            seam: if product.symmetrized { self.seam(product) as i32 } else { i32::MAX },
            end: self.depth(product) as i32,
            parts: Radix::new(parts as u32),
            part_depth: self.part_depth(product, parts) as i32,
            prefetches: self.prefetches(product).into(),
            padding: 0,
            groups: GroupsArg::zeroed(),
            scales: BlockScalesArg::of(matmul),
            reduction: ReductionArg::zeroed(),
        }
    }

    fn may_prefetch(self) -> bool {
        !(self.is_grouped || Self::fuses(self.dtype))
    }

    /// Whether a tile would otherwise spend much of its time waiting for the old c.
    fn prefetches(self, Product { a, c, beta, count, .. }: &Product) -> bool {
        let is_small = self.tile.size[0] * self.tile.size[1] <= SMALL_TILE;
        let bytes = c.rows.saturating_mul(c.cols).saturating_mul(*count).saturating_mul(c.dtype.bytes());
        *beta != Coefficient::ZERO && bytes > CACHED_BYTES && a.cols <= if is_small { 2 * SHORT_K } else { SHORT_K }
    }

    fn launch_with(self, args: Args, product: &Product, blocks: usize) -> Launch {
        let mut launch = Launch::new(blocks as u32, &args);
        if self.uses_tma {
            let map = |input| tma::tensor_map(&upright(&input).t(), product.count, self.layout(0).side());
            launch.tensor_maps.extend([product.a, product.b.t()].map(map));
        }
        launch
    }

    /// Threads that multiply.
    fn threads(self) -> u32 {
        32 * self.tile.warps.iter().product::<u32>()
    }

    /// Threads that only copy.
    fn feeders(self) -> u32 {
        if self.tile.feeder_registers > 0 { 128 } else { 0 }
    }

    /// Whether a warp reads each band while it multiplies the one before. Complex sums leave no registers for that,
    /// and with feeders another warp covers the wait.
    fn reads_ahead(self) -> bool {
        self.feeders() == 0 || !self.dtype.is_complex()
    }

    /// What each of the other threads can have, of the registers that the block starts with.
    fn registers_beside_feeders(self) -> u32 {
        let all = self.threads() + self.feeders();
        let pool = (1 << 16) / self.tile.resident / all / 8 * 8 * all;
        (pool - self.feeders() * self.tile.feeder_registers) / self.threads() / 8 * 8
    }

    fn layout(self, side: usize) -> Layout {
        let (extent, element_bytes) = ([self.tile.size[side], self.tile.depth], self.dtype.bytes() as u32);
        let threads = if self.feeders() > 0 { self.feeders() } else { self.threads() };
        Layout { arrangement: self.arrangements[side], extent, element_bytes, threads }
    }

    /// Every thread calls it.
    fn open_pipeline(self) -> Pipeline {
        // Each feeder arrives for its copies, and each warp of them for its boxes and its stores.
        let (arrivals, consumer_warps) = (self.feeders() + self.feeders() / 32, self.threads() / 32);
        let roles = (arrivals > 0).then_some(Roles { arrivals, uses_tma: self.uses_tma, consumer_warps, cluster: 1 });
        let pipeline =
            Pipeline::new(Shared::allocate(self.shared_bytes(), 1024), self.tile.stages, self.stage_bytes(), roles);
        when(val(roles.is_some()), meet_cluster);
        pipeline
    }

    fn stage_bytes(self) -> u32 {
        self.layout(0).bytes() + self.layout(1).bytes()
    }

    fn ring_bytes(self) -> u32 {
        self.tile.stages * self.stage_bytes()
    }

    /// The sums leave through the ring's memory.
    fn shared_bytes(self) -> u32 {
        self.ring_bytes().max(Staging::new(self).bytes())
    }
}
