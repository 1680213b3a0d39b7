//! Products on Hopper's tensor cores: of 8 and 16 bits, of TF32, and of `f32` that is split into 16-bit pieces.
//!
//! Blocks are persistent. In each, one thread copies tiles of a and b into a ring in shared memory with
//! TMA, and each consumer warpgroup multiplies 64 rows of them with wgmma. The two blocks of a cluster
//! need the same tile of one input, so each fetches half of it for both.
//!
//! wgmma leaves neighbours along a row in one thread, so this kernel likes a c that runs along its rows. Only the
//! [fused](Writeback::Fused) epilogue writes columns as fast, which lets either input be wgmma's N.

mod body;
mod direct;
mod fused;
mod input;
mod output;
mod residues;
mod scales;
mod scatter;
mod schedule;
mod split;
mod tile;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashSet;
use warpblas_core::{Coefficient, Matmul, Product};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};
use warpblas_ptx::{Launch, TensorMap};

pub(crate) use self::output::Writeback;
use self::output::has_whole_boxes;
pub(crate) use self::scatter::has_wide_rows;
use self::schedule::ScheduleArg;
pub(crate) use self::tile::Tile;
use crate::parts::{CoefficientArg, MatrixArg};
use crate::tile::block_scales::BlockScalesArg;
use crate::tile::fusion::FusionArg;
use crate::tile::layout::{CHUNK, LINE_BYTES, Major};
use crate::tile::split::Encoding;
use crate::tile::split::residues::ReductionArg;
use crate::tile::stream_k::{Deal, StreamArg};
use crate::tile::tma::{Feed, tensor_map};
use crate::variant::Family;

const WARPGROUP: u32 = 128;
/// The shared memory for stages and for the warps' buffers. Two blocks with half as much on one multiprocessor were slower
/// at every size.
const SHARED_BYTES: u32 = 224 << 10;
/// What a multiprocessor has beyond that and the barriers, which is enough for the block scales of the largest tile.
const SPARE_BYTES: u32 = 2560;
/// A narrow tile gains nothing from a ring that holds more.
const MOST_STEPS: u32 = 24;
/// With more on its way at once, the memory is up to a tenth slower; but fewer steps than these starve the tensor cores.
const BYTES_IN_FLIGHT: f64 = 8e6;
const FEWEST_STEPS: u32 = 6;
/// With no more rows or columns than this in c, little use is made of each element of the larger input.
const NARROW_OUTPUT: usize = 1024;
/// The same goes for both inputs with more parts of k than this.
const FEW_PARTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hopper {
    pub encoding: Encoding,
    pub tile: Tile,
    /// Of a and of b.
    pub majors: [Major; 2],
    pub writeback: Writeback,
    /// Whether its FP8 inputs have block scales.
    pub is_scaled: bool,
}

/// One launch's share of a product: some rows and columns of c, from inputs that hold just those.
pub(crate) struct Job<'a> {
    pub matmul: &'a Matmul,
    pub groups: Option<Groups>,
    /// Each starts at a multiple of [`Hopper::panel`].
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub depth: Range<usize>,
    /// Those of k. With more than one, c is the batch of their sums, which lack alpha unless there are scales.
    pub parts: usize,
    /// The kernel's own, or a narrower one.
    pub tile: Tile,
    pub stream: Option<Stream>,
    pub feeds: [Feed; 2],
    /// Where split `f32` leaves its [marks](crate::tile::split::Marks), and finds its survey if it had one.
    pub marks: u64,
    pub survey: u64,
}

/// Stream-K: its deal, and the addresses of its scratch and its counters.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub deal: Deal,
    pub sums: u64,
    pub tickets: u64,
}

/// The batch is groups of the rows of a and c.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    /// The address of the rows at which all groups end.
    pub ends: u64,
    /// The number of the first group in this batch.
    pub first: usize,
}

/// What every variant is told. Where TMA does all of the epilogue that is enough, and a launch is the quicker for it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    schedule: ScheduleArg,
    coefficients: [CoefficientArg; 2],
    /// For a and b: the planes from one matrix of the batch to the next.
    batch_steps: [u32; 2],
    lines_of_a: u32,
    /// Whether the sums are stored without alpha.
    partial: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Details {
    args: Args,
    stream: StreamArg,
    /// For a kernel that [adapts](Hopper::adapts): the lines of b in a stage, the stages, and which inputs are streamed.
    lines_of_b: u32,
    stages: u32,
    streamed: [u32; 2],
    c: MatrixArg,
    /// Whether c and the addend have [wide rows](has_wide_rows).
    wide: u32,
    /// Whether the fused epilogue writes columns.
    runs_down: u32,
    marks: u64,
    survey: u64,
    reduction: ReductionArg,
    fusion: FusionArg,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Scaled {
    details: Details,
    scales: [BlockScalesArg; 2],
    /// Whether a stage holds a scale for each column.
    by_column: u32,
    padding: u32,
}

impl Family for Hopper {
    fn all() -> Vec<Self> {
        let mut all = vec![Self::RESIDUES];
        for encoding in Encoding::all() {
            for majors in
                Major::PAIRS.into_iter().filter(|&majors| majors == [Major::K; 2] || encoding.element_bytes() == 2)
            {
                // The a of groups always runs along k.
                let for_groups =
                    Self::tiles(encoding, true).iter().filter(|&&tile| tile == Tile::ABREAST && majors[0] == Major::K);
                for &tile in Self::tiles(encoding, false).iter().chain(for_groups) {
                    all.extend(Writeback::FIXED.map(|fastest| Self::new(encoding, tile, majors, fastest)));
                }
                for tile in Tile::SCALED.into_iter().filter(|_| encoding.is_fp8()) {
                    let kernels =
                        [Writeback::Direct, Writeback::Scatter].map(|fastest| Self::scaled(encoding, tile, fastest));
                    all.extend(kernels.into_iter().filter(|kernel| kernel.is_built()));
                }
                let fused = Self::fused_tiles(majors).iter().filter(|_| encoding.is_half());
                all.extend(fused.map(|&tile| Self::new(encoding, tile, majors, Writeback::Fused)));
            }
        }
        let mut seen = FxHashSet::default();
        all.retain(|&kernel| seen.insert(kernel));
        all
    }

    fn name(self) -> String {
        let Self { encoding, tile, majors: [a, b], writeback, is_scaled } = self;
        format!(
            "gemm_hopper_{}_{}_{}{}_{}{}",
            tile.name(),
            encoding.name(),
            a.letter('m'),
            b.letter('n'),
            writeback.name(),
            if is_scaled { "_scaled" } else { "" }
        )
    }

    fn build(self) -> Kernel {
        let producer = if self.trades_registers() { WARPGROUP } else { 32 * self.producer_warps() };
        let threads = self.tile.consumers() * WARPGROUP + producer;
        let header = Header { cluster: self.tile.cluster(), ..self.header(Target::Sm90a, threads, 1) };
        let detailed =
            |details: Param<Details>, scaled| self.body(details.part(|details| &details.args), Some(details), scaled);
        match self.writeback.has_details() {
            _ if self.is_scaled => {
                kernel(header, |all: Param<Scaled>| detailed(all.part(|all| &all.details), Some(all)))
            }
            true => kernel(header, |details| detailed(details, None)),
            false => kernel(header, |args| self.body(args, None, None)),
        }
    }
}

impl Hopper {
    /// The fewest rows and columns of c in a panel.
    pub const PANEL: usize = 256;

    /// With the `fastest` epilogue that could write c, or the next best that is built for the tile.
    pub fn new(encoding: Encoding, tile: Tile, majors: [Major; 2], fastest: Writeback) -> Self {
        let writeback = match (fastest, tile) {
            (Writeback::Fused, _) => fastest,
            (Writeback::Direct, Tile::LARGE) if !encoding.is_half() && encoding.is_one_to_one() => fastest,
            _ if !encoding.is_half() || fastest == Writeback::Direct => Writeback::Scatter,
            (_, Tile::ABREAST) => Writeback::Scatter,
            (Writeback::Store, Tile::WIDE | Tile::MEDIUM | Tile::FLAT) => Writeback::Update,
            _ => fastest,
        };
        Self { encoding, tile, majors, writeback, is_scaled: false }
    }

    /// The same for block scales.
    pub fn scaled(encoding: Encoding, tile: Tile, fastest: Writeback) -> Self {
        let writeback = if tile.cols == Tile::LARGE.cols { fastest } else { Writeback::Scatter };
        Self { encoding, tile, majors: [Major::K; 2], writeback, is_scaled: true }
    }

    /// With block scales, one of the two large tiles is enough for the scatter epilogue.
    pub fn is_built(self) -> bool {
        !(self.is_scaled && self.tile == Tile::LARGE && self.writeback == Writeback::Scatter)
    }

    /// Whether it is the kernel that has the direct epilogue for groups, and for nothing else.
    fn stores_groups_directly(self) -> bool {
        self.writeback == Writeback::Direct && self.tile == Tile::ABREAST
    }

    /// Whether its schedule knows of groups and triangles.
    fn is_general(self) -> bool {
        self.writeback == Writeback::Scatter || self.stores_groups_directly()
    }

    /// The tiles of fixed width that it is built in.
    pub fn tiles(encoding: Encoding, grouped: bool) -> &'static [Tile] {
        match encoding {
            Encoding::Split(_) => &[Tile::SPLIT, Tile::FLAT],
            _ if encoding.is_half() && grouped => &[Tile::ABREAST, Tile::MEDIUM, Tile::SMALL],
            _ if encoding.is_half() => &[Tile::LARGE, Tile::WIDE, Tile::MEDIUM, Tile::FLAT, Tile::SMALL],
            _ => &[Tile::LARGE, Tile::MEDIUM, Tile::SMALL],
        }
    }

    /// Those of the fused epilogue. A model's layers have both inputs along k, and other layouts get only the first few.
    pub fn fused_tiles(majors: [Major; 2]) -> &'static [Tile] {
        if majors == [Major::K; 2] { &Tile::FUSED } else { &Tile::FUSED[..5] }
    }

    /// The rows and columns of c that a panel must be a multiple of, so that no tile reaches into the next.
    pub fn panel(self) -> [usize; 2] {
        self.tile.unit().map(|size| Self::PANEL.next_multiple_of(size as usize))
    }

    /// The lines of a in a stage, for a launch with `rows` rows. TMA is slow to fill lines beyond the edge, so where it
    /// can it leaves them out, and b moves up. wgmma then takes some of b for rows of a, or [repeats](Self::repeats_a)
    /// some, and those sums are not used.
    pub fn lines_of_a(self, tile: Tile, rows: usize) -> u32 {
        if !self.may_shorten_a() || rows >= tile.rows as usize {
            return tile.rows;
        }
        if self.repeats_a() && rows <= 8 {
            return 8;
        }
        (rows as u32).next_multiple_of(8).max(tile.rows.saturating_sub(self.lines_of_b(tile)))
    }

    /// The lines of b in a stage. Each block that shares them fetches whole periods of the swizzle.
    pub fn lines_of_b(self, tile: Tile) -> u32 {
        if self.narrows() { tile.cols.next_multiple_of(8 * tile.sharers[1]) } else { tile.cols }
    }

    /// Whether a launch may use fewer columns than its tile has.
    pub fn narrows(self) -> bool {
        self.writeback == Writeback::Fused && self.majors[1] == Major::K
    }

    /// Whether a last `tile` moves back until it lies inside so many rows (side 0) or columns (side 1), and then writes only
    /// what no other does. When many blocks ask TMA for lines beyond the edge, their steps take up to twice as long.
    pub fn keeps_inside(self, tile: Tile, side: usize, lines: usize) -> bool {
        self.writeback == Writeback::Fused
            && self.majors[side] == Major::K
            && lines >= [tile.rows, tile.cols][side] as usize
    }

    /// The columns that a launch may give its tile, from the fewest on.
    pub fn widths(self) -> impl Iterator<Item = u32> {
        (self.tile.cols - if self.narrows() { CHUNK - 8 } else { 0 }..=self.tile.cols).step_by(8)
    }

    /// Whether it can run stream-K.
    pub fn streams(self) -> bool {
        self.writeback == Writeback::Fused || (self.encoding.is_split() && self.tile == Tile::SPLIT)
    }

    /// Whether its epilogue knows of scales, a bias and an activation. The smaller tile of split `f32` is for calls so brief that
    /// this, or stream-K, would cost them a twentieth.
    pub fn has_options(self) -> bool {
        self.encoding.is_one_to_one() || (self.encoding.parts() == 1 && self.tile == Tile::SPLIT)
    }

    fn ring_bytes(self) -> u32 {
        let spare = if self.is_scaled { SPARE_BYTES } else { 0 };
        SHARED_BYTES + spare - 4 * self.tile.consumers() * self.writeback.staging_bytes()
    }

    /// The steps in a stage. Handing one over takes about 130 ns, which is longer than a step of the smallest tile. More steps
    /// delay the first and the last, and larger tiles gain nothing.
    fn stage_steps(self) -> u32 {
        if self.encoding.is_half() && self.tile == Tile::SMALL { 2 } else { 1 }
    }

    /// As many steps of so many `bytes` as fit.
    fn most_steps(self, bytes: u32) -> u32 {
        (self.ring_bytes() / bytes).min(MOST_STEPS)
    }

    /// Whether each launch says how the ring is cut into stages, and which inputs are streamed.
    fn adapts(self) -> bool {
        self.writeback == Writeback::Fused || self.is_scaled
    }

    /// One has the thread that drives TMA, and a second copies any block scales.
    fn producer_warps(self) -> u32 {
        1 + u32::from(self.is_scaled)
    }

    /// What a stage takes for each step, for so many `rows` of a `matmul`.
    fn step_bytes(self, tile: Tile, rows: usize, matmul: &Matmul) -> u32 {
        let scale_bytes = matmul.block_scales.map_or(0, |[_, b]| scales::stage_bytes(tile, scales::are_by_column(&b)));
        (self.lines_of_a(tile, rows) + self.lines_of_b(tile)) * LINE_BYTES + scale_bytes
    }

    /// The steps that a launch wants in its ring, for `[rows, cols, depth]` of a `matmul`.
    pub fn ring_steps(self, tile: Tile, deal: Deal, [rows, cols, depth]: [usize; 3], matmul: &Matmul) -> u32 {
        let most = self.most_steps(self.step_bytes(tile, rows, matmul));
        if !self.adapts() {
            return most;
        }
        let steps = depth.div_ceil(self.encoding.step_depth() as usize) as f64;
        let all_bytes = (rows + cols) as f64 * matmul.product.count as f64 * steps * f64::from(LINE_BYTES);
        most.min(((BYTES_IN_FLIGHT * deal.longest(steps) / all_bytes) as u32).max(FEWEST_STEPS))
    }

    /// The stages for its [steps](Self::ring_steps). One is always with the consumers, however many steps it holds.
    fn stages(self, job: &Job<'_>, deal: Deal) -> u32 {
        let ahead = self.ring_steps(job.tile, deal, [job.rows.len(), job.cols.len(), job.depth.len()], job.matmul) - 1;
        let most = self.most_steps(self.step_bytes(job.tile, job.rows.len(), job.matmul));
        (ahead.div_ceil(self.stage_steps()) + 1).min(most / self.stage_steps())
    }

    /// Whether wgmma reads eight lines of a again and again, if there are no more. A few tokens can then be a, beside a b so
    /// narrow that even small weights are spread over the whole GPU.
    fn repeats_a(self) -> bool {
        self.may_shorten_a() && self.narrows() && self.tile == Tile::SMALL
    }

    fn may_shorten_a(self) -> bool {
        self.majors[0] == Major::K && self.tile.cluster() == 1 && !self.encoding.is_split()
    }

    /// Whether 32 bits hold every coordinate, and can number the tiles and planes.
    pub fn can_cover(product: &Product, grouped: bool) -> bool {
        let Product { a, c, count, .. } = product;
        let [down, across] = [c.rows, c.cols].map(|size| size.div_ceil(32));
        // Groups share the rows, and each may end in a tile of its own.
        let tiles =
            if grouped { down.saturating_add(*count) } else { down.saturating_mul(*count) }.saturating_mul(across);
        tiles < 1 << 27 && c.rows.max(c.cols).max(a.cols) < 1 << 29
    }

    pub fn launch(self, job: &Job<'_>, multiprocessors: u32) -> Launch {
        let (Matmul { product, addend, .. }, tile, pieces) = (job.matmul, job.tile, self.encoding.pieces());
        let args = Args {
            schedule: ScheduleArg::new(self, job, tile.room(multiprocessors)),
            coefficients: [product.alpha.into(), product.beta.into()],
            batch_steps: job.feeds.each_ref().map(|feed| if feed.planes > pieces as usize { pieces } else { 0 }),
            lines_of_a: self.lines_of_a(tile, job.rows.len()),
            partial: (job.parts > 1 && job.matmul.scales == [None; 2]).into(),
        };
        let (units, room) = (args.schedule.units, tile.room(multiprocessors));
        let whole = || match self.is_scaled && job.groups.is_some() {
            // Groups have fewer units than this, so the fewest workers for it could need a round more than all would.
            true => Deal { workers: units.min(room), ..Deal::whole(units, room) },
            false => Deal::whole(units, room),
        };
        let deal = job.stream.map_or_else(whole, |stream| stream.deal);
        assert_eq!(deal.whole + deal.shared, args.schedule.units, "the deal is for this schedule");
        let (blocks, lines_of_b) = (deal.workers * tile.cluster(), self.lines_of_b(tile));
        let (sides, adapts) = ([job.rows.len(), job.cols.len()], self.adapts());
        let streamed = [0, 1].map(|side| adapts && sides[1 - side] <= NARROW_OUTPUT.min(sides[side] / 2));
        let details = || Details {
            args,
            stream: match job.stream {
                Some(Stream { sums, tickets, .. }) => StreamArg::new(deal, sums, tickets),
                None if self.streams() => StreamArg::new(deal, 0, 0),
                None => StreamArg::zeroed(),
            },
            lines_of_b,
            stages: if adapts { self.stages(job, deal) } else { 0 },
            streamed: streamed.map(u32::from),
            c: product.c.into(),
            wide: (has_wide_rows(&product.c) && (product.beta == Coefficient::ZERO || has_wide_rows(addend))).into(),
            runs_down: (self.writeback == Writeback::Fused && !has_whole_boxes(&product.c, product.count)).into(),
            marks: job.marks,
            survey: job.survey,
            reduction: ReductionArg::zeroed(),
            fusion: job.matmul.into(),
        };
        let mut launch = match &job.matmul.block_scales {
            Some([_, of_b]) => {
                let (scales, by_column) = (BlockScalesArg::of(job.matmul), scales::are_by_column(of_b).into());
                Launch::new(blocks, &Scaled { details: details(), scales, by_column, padding: 0 })
            }
            None if self.writeback.has_details() => Launch::new(blocks, &details()),
            None => Launch::new(blocks, &args),
        };
        for (side, feed) in job.feeds.iter().enumerate() {
            let lines = [args.lines_of_a, lines_of_b][side] / tile.sharers[side];
            let map = feed.map(if feed.major == Major::K { lines } else { CHUNK });
            // The lines of a deep product lie far apart, and are each read once.
            launch.tensor_maps.push(TensorMap { fetches_ahead: streamed[side] || job.parts > FEW_PARTS, ..map });
        }
        let addend = if product.beta == Coefficient::ZERO { &product.c } else { addend };
        let outputs = self.writeback.box_rows(tile).zip([&product.c, addend]);
        outputs.for_each(|(rows, matrix)| launch.tensor_maps.push(tensor_map(matrix, product.count, rows)));
        launch
    }
}
