//! Candidates of Hopper's wgmma kernel: what the tensor cores are given, the tile, the parts of k, and what is copied.

mod narrowing;
mod panels;
mod work;

use std::ops::Range;

use warpblas_core::{Batch, Coefficient, DType, Matmul, Op, Operand, Product, Result};
use warpblas_ptx::ir::Capability;

use self::panels::SPLIT_DEPTH;
use super::candidate::{Arithmetic, Candidate, Manner};
use super::problem::{Problem, Scope};
use super::split_k;
use crate::gemm::hopper::{Groups, Hopper, Job, Stream, Tile, Writeback};
use crate::gemm::split_k::PartialSums;
use crate::plan::{Gpu, Planner};
use crate::tile::layout::Major;
use crate::tile::split::Encoding;
use crate::tile::stream_k::{Deal, Sharing};
use crate::tile::tma::Feed;

/// Fewer steps do not repay a part of their own.
const LEAST_PART_STEPS: usize = 4;
/// The least of k that repays a split product of its own.
const LEAST_SLICE: usize = 512;
/// The most slices of a product that are made only to even out its rounds.
const MOST_EVENING: usize = 8;
/// Complex TF32 copies all of k at once, and with more the scratch would hold too few rows and columns.
const DEEPEST_COMPLEX_TF32: usize = 1 << 15;

/// The fused epilogue waits for the old c after each tile, which less of k than this does not repay.
const SHALLOWEST_FUSED_UPDATE: usize = 256;

/// Stream-K's bits would depend on panels, so it is for split products whose pieces take no more than so many bytes.
const MOST_STREAMED_BYTES: usize = 64 << 20;

/// A block that reads more than this may lose more by an early start than that gains.
const MOST_EARLY_BYTES: usize = 200 << 10;

/// All that is decided about a product whose c runs along its rows, unless it is swapped.
#[derive(Clone, Copy)]
struct Choice {
    encoding: Encoding,
    tile: Tile,
    manner: Manner,
    /// Those of k.
    parts: usize,
    /// Whether a survey chooses the pieces.
    surveyed: bool,
    /// The k of the product that this is a slice of.
    whole_depth: Option<usize>,
    /// The input that is copied to run along k, although it could run across.
    transposed_input: Option<usize>,
}

/// A product, and what its [`Choice`] comes to.
#[derive(Clone, Copy)]
struct Assignment<'a> {
    matmul: &'a Matmul,
    /// The address of the rows at which its groups end, if it has groups.
    ends: Option<u64>,
    /// Those of the whole, if it is a [panel](Scope::Panels).
    surveys: [u64; 2],
    kernel: Hopper,
    /// The kernel's, or a narrower one.
    tile: Tile,
    sharing: Sharing,
    parts: usize,
    /// The inputs that are read where they lie.
    direct: [Option<Feed>; 2],
    surveyed: bool,
    /// The k whose error bound it must keep.
    whole_depth: usize,
}

pub(super) fn list(whole: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    if !can_run(whole, gpu) {
        return;
    }
    let transposed = whole.ends().is_none() && whole.product().c.runs_down_columns();
    let (problem, start) = (&whole.transposed_if(transposed), all.len());
    for encoding in encodings(problem).filter(|&encoding| arithmetic(encoding).suits(problem)) {
        all.extend(choices(problem, encoding, gpu).into_iter().map(|choice| choice.candidate(problem, gpu)));
        all.extend(in_slices(problem, encoding, gpu));
    }
    all[start..].iter_mut().for_each(|candidate| candidate.transposed = transposed);
}

/// Those whose tiles narrow, and so can take even a single token.
pub(super) fn list_fused(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let product = problem.product();
    if !(can_run(problem, gpu) && suits_fused_tiles(problem)) {
        return;
    }
    for is_swapped in [false, true] {
        let transposed = product.c.runs_down_columns() != is_swapped;
        let problem = &problem.transposed_if(transposed);
        let choices = narrowing::choices(problem, is_swapped, gpu).into_iter();
        all.extend(choices.map(|choice| Candidate { transposed, ..choice.candidate(problem, gpu) }));
    }
}

fn suits_fused_tiles(problem: &Problem) -> bool {
    let Product { a, beta, .. } = problem.product();
    let is_brief = *beta != Coefficient::ZERO && a.cols < SHALLOWEST_FUSED_UPDATE;
    !is_brief && problem.scope == Scope::Whole && Writeback::can_fuse(&problem.matmul)
}

fn can_run(problem: &Problem, gpu: &Gpu) -> bool {
    let product = problem.product();
    gpu.has(Capability::Wgmma) && !product.symmetrized && Hopper::can_cover(product, problem.ends().is_some())
}

fn encodings(problem: &Problem) -> impl Iterator<Item = Encoding> {
    let Product { a, b, c, .. } = problem.product();
    // What pieces cannot carry is left to a kernel that takes its neighbours along, and so is neither invariant nor for groups.
    let Matmul { scales, invariant, .. } = problem.matmul;
    let is_plain = problem.matmul.is_plain() && problem.ends().is_none();
    // An epilogue must come once, after all of k.
    let may_fuse = scales == [None; 2] && !invariant && problem.ends().is_none() && a.cols <= SPLIT_DEPTH;
    let [whole, split] = match a.dtype {
        _ if c.is_packed() => [false; 2],
        DType::F32 => [a.is_general() && b.is_general(), is_plain || may_fuse],
        DType::C32 => [a.is_general() && b.is_general() && is_plain && a.cols <= DEEPEST_COMPLEX_TF32, is_plain],
        DType::F64 | DType::C64 => [false; 2],
        _ => [true, false],
    };
    [whole.then_some(Encoding::Whole([a.dtype, b.dtype])), split.then_some(Encoding::Split(a.dtype))]
        .into_iter()
        .flatten()
}

fn arithmetic(encoding: Encoding) -> Arithmetic {
    match encoding {
        Encoding::Split(_) => Arithmetic::SplitF32,
        Encoding::Whole([DType::F32 | DType::C32, _]) => Arithmetic::WgmmaTf32,
        Encoding::Whole(_) => Arithmetic::Wgmma,
    }
}

fn choices(problem: &Problem, encoding: Encoding, gpu: &Gpu) -> Vec<Choice> {
    let (Product { a, b, c, count, .. }, mut all) = (problem.product(), Vec::new());
    let may_survey = encoding.is_split()
        && (*count == 1 || problem.scope == Scope::Whole && (c.rows + c.cols).saturating_mul(*count) < 1 << 29);
    // TMA is slow over lines that end inside a box, so a short input may repay a copy that runs along k.
    let (short, input) = if c.cols < c.rows { (1, b.t()) } else { (0, *a) };
    let is_short = encoding.is_half() && input.is_general() && input.rows < 128;
    let is_scaled = problem.matmul.block_scales.is_some();
    let tiles = if is_scaled { &Tile::SCALED } else { Hopper::tiles(encoding, problem.ends().is_some()) };
    for &tile in tiles.iter().filter(|&&tile| !is_scaled || may_win_with_block_scales(tile, problem)) {
        let whole = Choice::new(encoding, tile);
        if problem.matmul.has_epilogue() && !whole.assignment(problem).kernel.has_options() {
            continue;
        }
        let steps = if encoding.is_split() { 1 } else { work::steps(problem.product(), encoding) };
        let blocks = work::units(problem, encoding, tile) * tile.cluster();
        // A part for every multiprocessor leaves so many sums of a high tile to add, that lower ones are quicker.
        let is_lone = encoding.is_half() && blocks == 1 && tile.rows > Tile::FLAT.rows;
        let filling = if is_lone { 1 } else { (gpu.multiprocessors / blocks) as usize };
        let may_transpose = is_short && whole.assignment(problem).kernel.majors[short] == Major::MN;
        for parts in split_k::parts(problem, steps, [filling.min(steps / LEAST_PART_STEPS)]) {
            let kernel = Choice { parts, ..whole }.assignment(problem).kernel;
            if !kernel.is_built() || (parts == 1 && has_fused_twin(kernel, problem)) {
                continue;
            }
            all.push(Choice { parts, ..whole });
            all.extend(may_survey.then_some(Choice { parts, surveyed: true, ..whole }));
            all.extend(may_transpose.then_some(Choice { parts, transposed_input: Some(short), ..whole }));
        }
        for shared in whole.shared(problem, gpu) {
            all.push(shared);
            all.extend(may_survey.then_some(Choice { surveyed: true, ..shared }));
        }
    }
    all
}

/// Whether a fused kernel does the same with the same large tile, and hides its stores behind the next tile's steps.
fn has_fused_twin(kernel: Hopper, problem: &Problem) -> bool {
    (kernel.writeback, kernel.tile) == (Writeback::Scatter, Tile::LARGE) && suits_fused_tiles(problem)
}

/// Those kernels are priced by the rows of others, which would flatter a tile that is half idle, and the tile for groups
/// where the large one can store directly.
fn may_win_with_block_scales(tile: Tile, problem: &Problem) -> bool {
    let is_half_idle = tile != Tile::SMALL && problem.product().c.rows <= tile.rows as usize / 2;
    let has_better =
        tile == Tile::ABREAST && problem.ends().is_none() && Writeback::of(&problem.matmul) == Writeback::Direct;
    !(is_half_idle || has_better)
}

impl Choice {
    fn new(encoding: Encoding, tile: Tile) -> Self {
        Self {
            encoding,
            tile,
            manner: Manner::default(),
            parts: 1,
            surveyed: false,
            whole_depth: None,
            transposed_input: None,
        }
    }

    /// The same with stream-K, in each way that shares any tile.
    fn shared(self, problem: &Problem, gpu: &Gpu) -> Vec<Self> {
        let assignment = self.assignment(problem);
        let may_share = assignment.kernel.streams()
            && problem.scope == Scope::Whole
            && !(problem.matmul.invariant || problem.has_zeros())
            && assignment.fits_at_once(MOST_STREAMED_BYTES);
        let (mut all, mut deals) = (Vec::new(), Vec::new());
        // Widths even out the rounds for less than workers that are out of step lose in the L2 cache.
        let ways = &[Sharing::Aligned, Sharing::Even][..if self.manner.width.is_some() { 1 } else { 2 }];
        for &sharing in ways.iter().filter(|_| may_share) {
            let deal = Assignment { sharing, ..assignment }.deal(problem, gpu);
            if deal.shared > 0 && !deals.contains(&deal) {
                deals.push(deal);
                all.push(Self { manner: Manner { sharing, ..self.manner }, ..self });
            }
        }
        all
    }

    fn assignment(self, problem: &Problem) -> Assignment<'_> {
        let (Self { encoding, tile, manner, parts, surveyed, .. }, ends) = (self, problem.ends());
        let matmul @ Matmul { product, .. } = &problem.matmul;
        let [(a, a_major), (b, b_major)] = [(0, product.a), (1, product.b.t())].map(|(side, input)| {
            // A group may start on any row, and a box only on a multiple of 16 bytes along its lines.
            let may_cross =
                encoding.element_bytes() == 2 && (side == 1 || ends.is_none()) && self.transposed_input != Some(side);
            let feed = Feed::direct(input, product.count);
            let feed = feed.filter(|feed| encoding.is_one_to_one() && (feed.major == Major::K || may_cross));
            (feed, feed.map_or(if may_cross { Major::of(input) } else { Major::K }, |feed| feed.major))
        });
        let is_scaled = matmul.block_scales.is_some();
        let writeback = match manner.width {
            Some(_) => Writeback::Fused,
            None if is_scaled && parts == 1 && ends.is_some() == (tile == Tile::ABREAST) => Writeback::of(matmul),
            None if is_scaled || ends.is_some() || parts > 1 => Writeback::Scatter,
            None => Writeback::of(matmul),
        };
        let kernel = match is_scaled {
            true => Hopper::scaled(encoding, tile, writeback),
            false => Hopper::new(encoding, tile, [a_major, b_major], writeback),
        };
        let tile = Tile { cols: manner.width.unwrap_or(tile.cols), ..tile };
        let surveys = if let Scope::Panels { surveys } = problem.scope { surveys } else { [0; 2] };
        let (sharing, whole_depth) = (manner.sharing, self.whole_depth.unwrap_or(product.a.cols));
        Assignment { matmul, ends, surveys, kernel, tile, sharing, parts, direct: [a, b], surveyed, whole_depth }
    }

    fn candidate(self, problem: &Problem, gpu: &Gpu) -> Candidate {
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| planner.carry_out(&self.assignment(problem));
        let candidate =
            Candidate::new(arithmetic(self.encoding), work::passes(&self.assignment(problem), problem, gpu), launcher);
        let is_invariant = self.parts == 1 && self.manner.sharing == Sharing::None;
        Candidate { parts: self.parts, manner: self.manner, is_surveyed: self.surveyed, is_invariant, ..candidate }
    }
}

impl Assignment<'_> {
    /// That of a launch for all of the `problem`.
    fn deal(&self, problem: &Problem, gpu: &Gpu) -> Deal {
        let (encoding, tile) = (self.kernel.encoding, self.tile);
        let units = work::units(problem, encoding, tile) * self.parts as u32;
        tile.deal(self.sharing, units, work::steps(problem.product(), encoding) as u32, gpu.multiprocessors)
    }
}

/// Split-K for split `f32`. Each slice of k becomes a product of its own in a batch, and so has its own way out for what
/// pieces cannot carry.
fn in_slices(problem: &Problem, encoding: Encoding, gpu: &Gpu) -> Vec<Candidate> {
    let product @ Product { alpha, a, b, c, count, .. } = problem.product();
    // The slices are computed without alpha, so it must be known not to be zero.
    if !(encoding.is_split()
        && *count == 1
        && is_sliceable(a)
        && is_sliceable(b)
        && matches!(alpha, Coefficient::Host(_)))
    {
        return Vec::new();
    }
    // Powers of two most often leave no rest.
    let filling =
        ((gpu.multiprocessors / work::units(problem, encoding, Tile::FLAT)) as usize).min(a.cols / LEAST_SLICE);
    let filling = filling.checked_ilog2().map(|bits| 1 << bits);
    let parts = split_k::parts(problem, a.cols, filling.into_iter().chain(evening(problem, encoding, gpu)));
    let mut all = Vec::new();
    for parts in parts.into_iter().filter(|&parts| parts > 1) {
        let slices = move |whole: &Product, c| {
            Problem::from(Product { count: parts, ..slice(whole, 0..whole.a.cols / parts, c) })
        };
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem, inner: &Candidate| {
            let whole @ Product { a, .. } = problem.product();
            planner.with_partial_sums(whole, parts, |planner, c| {
                inner.launch(planner, &slices(whole, c))?;
                planner.op(Op::Product(Product {
                    beta: Coefficient::ONE,
                    ..slice(whole, a.cols - a.cols % parts..a.cols, c)
                }))
            })
        };
        let batch = slices(product, PartialSums::layout(c, 0));
        let after = || {
            (a.cols % parts > 0)
                .then(|| work::rest(&batch, gpu))
                .into_iter()
                .chain([split_k::adding(problem, parts, gpu)])
        };
        let inner = choices(&batch, encoding, gpu).into_iter().filter(|choice| choice.manner.sharing == Sharing::None);
        let inner = inner.map(|choice| Choice { whole_depth: Some(a.cols), ..choice }.candidate(&batch, gpu));
        all.extend(inner.map(|inner| Candidate { parts, ..inner.within(after(), launcher) }));
    }
    all
}

/// The slices that best fill the rounds of large tiles, if those are too empty without.
fn evening(problem: &Problem, encoding: Encoding, gpu: &Gpu) -> Option<usize> {
    let (units, room) = (work::units(problem, encoding, Tile::SPLIT), Tile::SPLIT.room(gpu.multiprocessors));
    let (units, room, depth) = (units as usize, room as usize, problem.product().a.cols);
    // Writing and adding a slice's sums takes about as long as so much of k, and so does a launch for the rest.
    let length = |parts: usize| {
        (units * parts).div_ceil(room) * (depth / parts + LEAST_SLICE / 2) + (depth % parts).min(1) * LEAST_SLICE / 2
    };
    let best = (2..=MOST_EVENING.min(depth / LEAST_SLICE)).min_by_key(|&parts| length(parts))?;
    (5 * length(best) < 4 * length(1)).then_some(best)
}

impl Planner<'_> {
    fn carry_out(&mut self, assignment: &Assignment<'_>) -> Result<()> {
        let Assignment { matmul, parts, .. } = *assignment;
        if parts == 1 {
            return self.multiply(assignment);
        }
        // Scales are applied to each part, and alpha must not be parted from them.
        let alpha = if matmul.scales == [None; 2] { matmul.product.alpha } else { Coefficient::ONE };
        self.with_partial_sums(&Product { alpha, ..matmul.product }, parts, |planner, c| {
            let product = Product { c, beta: Coefficient::ZERO, ..matmul.product };
            planner.multiply(&Assignment { matmul: &Matmul { product, addend: c, ..*matmul }, ..*assignment })
        })
    }

    fn multiply(&mut self, assignment: &Assignment<'_>) -> Result<()> {
        let Assignment { matmul, ends, tile, parts, direct: [Some(a), Some(b)], .. } = *assignment else {
            return self.in_panels(assignment);
        };
        let (product, groups) = (&matmul.product, ends.map(|ends| Groups { ends, first: 0 }));
        let (rows, cols, depth) = (0..product.c.rows, 0..product.c.cols, 0..product.a.cols);
        let job =
            Job { matmul, groups, rows, cols, depth, parts, tile, stream: None, feeds: [a, b], marks: 0, survey: 0 };
        self.run_job(assignment, job)
    }

    /// With stream-K, the `job` is all of the product.
    fn run_job(&mut self, assignment: &Assignment<'_>, mut job: Job<'_>) -> Result<()> {
        if assignment.sharing == Sharing::None {
            self.push_job(assignment.kernel, &job);
            return Ok(());
        }
        let (deal, tickets) = (assignment.deal(&(*job.matmul).into(), &self.gpu), self.counters());
        self.with_scratch(job.tile.shared_bytes(deal), |planner, sums| {
            job.stream = Some(Stream { deal, sums, tickets });
            planner.push_job(assignment.kernel, &job);
            Ok(())
        })
    }

    fn push_job(&mut self, kernel: Hopper, job: &Job<'_>) {
        let all = self.gpu.multiprocessors;
        let mut launch = kernel.launch(job, all);
        // Early blocks take whichever multiprocessors come free. With a little over half of them they end up filling some
        // of the GPU's groups, whose share of the memory's rate is then the limit.
        launch.prefers_its_turn = (all / 2 + 1..all * 3 / 4).contains(&launch.blocks) && {
            let line_bytes = job.depth.len() * kernel.encoding.element_bytes() as usize;
            let lines = (job.rows.len() + job.cols.len()) * job.matmul.product.count;
            lines.saturating_mul(line_bytes) > launch.blocks as usize * MOST_EARLY_BYTES
        };
        self.push(kernel, launch);
    }
}

/// Some of k, summed into `c` without alpha. In a batch, the slices follow one another.
fn slice(whole: &Product, along: Range<usize>, c: Operand) -> Product {
    let [a, b] = [whole.a, whole.b.t()].map(|input| Operand {
        batch: Batch::Strided(input.col_stride.wrapping_mul(along.len() as isize)),
        ..input.block(0..input.rows, along.clone())
    });
    Product { alpha: Coefficient::ONE, a, b: b.t(), beta: Coefficient::ZERO, c, ..*whole }
}

/// Whether one copy could serve as both inputs.
fn are_twins(Product { a, b, .. }: &Product, kernel: Hopper) -> bool {
    a.address == b.address && *a == b.t() && !a.dtype.is_complex() && kernel.majors[0] == kernel.majors[1]
}

fn is_sliceable(input: &Operand) -> bool {
    input.is_general() && matches!(input.batch, Batch::Strided(_))
}
