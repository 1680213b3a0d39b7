//! Candidates that multiply `f64` as [residues](crate::tile::split::residues), on either INT8 kernel.

use std::ops::Range;

use warpblas_core::{Coefficient, DType, Mirror, Operand, Product, Result};
use warpblas_ptx::Launch;
use warpblas_ptx::ir::{Capability, Target};

use super::candidate::{Arithmetic, Candidate};
use super::problem::{Problem, bytes, flag};
use crate::Variant;
use crate::cost::{Pass, Traffic, Work};
use crate::gemm::hopper::Hopper;
use crate::gemm::pipelined::{Pipelined, Unit};
use crate::gemm::portable::Portable;
use crate::plan::shapes::{part_of_batch, ranges};
use crate::plan::{Gpu, Planner};
use crate::tile::layout::Major;
use crate::tile::schedule::Grid;
use crate::tile::split::residues::{CELL, DEPTHS, Lines, Panel, RECORD_BYTES, ResiduePass, Round, STRIP, Verdict};

/// Converting an input costs more than so few uses of it could repay, on any GPU.
const SHORTEST_SIDE: usize = 16;
/// These keep indices within 32 bits, and the launches countable. A batch is multiplied one member after another.
const LONGEST_SIDE: usize = 1 << 22;
const MOST_LAYERS: usize = 1 << 10;
const MOST_ELEMENTS: f64 = (1u64 << 34) as f64;
const MOST_MULTIPLY_ADDS: f64 = (1u64 << 50) as f64;
/// A side of c is cut into no more panels than these, however short the scratch is.
const MOST_PANELS: usize = 64;
/// The launches of a panel cost about as much as converting so many lines.
const PANEL_LINES: usize = 256;
/// Each panel also reads its planes from memory anew.
const READS_PER_CONVERSION: usize = 8;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let Product { a, b, c, count, .. } = problem.product();
    let is_dense = |input: &Operand| {
        let is_mirrored = input.structure.mirror != Mirror::None && !input.structure.is_banded() && !input.is_packed();
        // A layer of a mirrored matrix is no operand.
        input.is_general() || (is_mirrored && a.cols <= DEPTHS[1])
    };
    let elements = c.rows as f64 * c.cols as f64;
    if !(a.dtype.real() == DType::F64
        && a.cols >= DEPTHS[0]
        && [c.rows, c.cols].iter().all(|side| (SHORTEST_SIDE..=LONGEST_SIDE).contains(side))
        && a.cols.div_ceil(DEPTHS[1]).saturating_mul(*count) <= MOST_LAYERS
        && elements <= MOST_ELEMENTS
        && elements * a.cols as f64 * *count as f64 <= MOST_MULTIPLY_ADDS
        && problem.is_plain()
        && is_dense(a)
        && is_dense(b)
        && (c.is_general() || (c.rows == c.cols && !c.structure.is_banded() && !c.is_packed())))
    {
        return;
    }
    let transposed = !c.runs_down_columns();
    for target in [Target::Sm90a, Target::Sm80].into_iter().filter(|&target| gpu.runs(target)) {
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
            layers(problem.product()).try_for_each(|layer| planner.in_residues(&layer, target))
        };
        let passes = passes(problem.transposed_if(transposed).product(), target, gpu);
        all.push(Candidate { transposed, ..Candidate::new(Arithmetic::Residues, passes, launcher) });
    }
}

/// That of equal layers of k, so that the last is not too shallow. Unlike panels they change the bits, and so are fixed.
fn layer_depth(k: usize) -> usize {
    k.div_ceil(k.div_ceil(DEPTHS[1])).next_multiple_of(2).min(k)
}

/// Single products that make up this one when they are run in order.
fn layers(whole: &Product) -> impl Iterator<Item = Product> {
    (0..whole.count).map(|member| part_of_batch(*whole, member..member + 1)).flat_map(|one| {
        ranges(one.a.cols, layer_depth(one.a.cols)).map(move |depth| {
            let beta = if depth.start == 0 { one.beta } else { Coefficient::ONE };
            Product { a: one.a.block(0..one.c.rows, depth.clone()), b: one.b.block(depth, 0..one.c.cols), beta, ..one }
        })
    })
}

/// Those of a and of the transpose of b that differ.
fn inputs(Product { a, b, .. }: &Product) -> Vec<Operand> {
    if *a == b.t() { vec![*a] } else { vec![*a, b.t()] }
}

/// A layer, and where the survey leaves what it finds.
struct Layer<'a> {
    product: &'a Product,
    /// That of the INT8 kernel.
    target: Target,
    records: [u64; 2],
    verdict: u64,
}

impl Layer<'_> {
    /// The planes of a, of b and of c for a block of c, at these `addresses`.
    fn planes(&self, round: Round, ranges: [Range<usize>; 2], addresses: [u64; 3]) -> ([Lines; 2], Panel<'_>) {
        let (&Self { product, verdict, .. }, inputs) = (self, [self.product.a, self.product.b.t()]);
        let lines = [0, 1].map(|side| Lines {
            round,
            input: inputs[side],
            rows: ranges[side].clone(),
            address: addresses[side],
        });
        (lines, Panel { round, product, ranges, address: addresses[2], verdict })
    }

    /// Whether the planes of b are those of a too.
    fn are_twins(&self, [rows, cols]: &[Range<usize>; 2]) -> bool {
        self.records[0] == self.records[1] && rows == cols
    }

    /// The scratch that those three take, for panels of this `shape`.
    fn bytes(&self, round: Round, shape: [usize; 2]) -> [usize; 3] {
        let ([a, b], c) = self.planes(round, shape.map(|side| 0..side), [0; 3]);
        [if self.are_twins(&c.ranges) && shape[0] == self.product.c.rows { 0 } else { a.bytes() }, b.bytes(), c.bytes()]
    }

    /// Of the panels that fit in `room`, those that cost least; or else the smallest.
    fn panel_shape(&self, round: Round, room: usize) -> [usize; 2] {
        let (c, cell) = (&self.product.c, CELL as usize);
        let cut = |size: usize, parts: usize| match size.div_ceil(parts) {
            side if side <= cell => cell.min(size),
            side => side.next_multiple_of(2 * cell).min(size),
        };
        // The panels of a triangle are squares, so that each starts on the diagonal or keeps clear of it.
        let shape = |down, across| [cut(c.rows, if c.is_general() { down } else { across }), cut(c.cols, across)];
        let fits = |shape: &[usize; 2]| self.bytes(round, *shape).iter().sum::<usize>() <= room;
        if fits(&shape(1, 1)) {
            return shape(1, 1);
        }
        let cost = |&[rows, cols]: &[usize; 2]| {
            let (down, across) = (c.rows.div_ceil(rows), c.cols.div_ceil(cols));
            (c.rows - rows) * (across - 1) + (PANEL_LINES + (rows + cols) / READS_PER_CONVERSION) * down * across
        };
        let possible = (1..=MOST_PANELS).filter(|&across| fits(&shape(MOST_PANELS, across)));
        let tallest = possible.filter_map(|across| (1..=MOST_PANELS).map(|down| shape(down, across)).find(fits));
        tallest.min_by_key(cost).unwrap_or_else(|| shape(MOST_PANELS, MOST_PANELS))
    }
}

impl Planner<'_> {
    fn in_residues(&mut self, product: &Product, target: Target) -> Result<()> {
        let (inputs, verdict_bytes) = (inputs(product), Verdict::bytes(&product.c).next_multiple_of(RECORD_BYTES));
        let lines = inputs.iter().map(|input| input.rows).sum::<usize>();
        self.with_scratch(verdict_bytes + lines * RECORD_BYTES, |planner, verdict| {
            let records =
                [0, lines - product.c.cols].map(|line| verdict + (verdict_bytes + line * RECORD_BYTES) as u64);
            for (input, records) in inputs.into_iter().zip(records) {
                planner.push_pass(ResiduePass::survey(product, input, records, verdict));
            }
            let layer = Layer { product, target, records, verdict };
            Round::ALL.into_iter().try_for_each(|round| planner.round(&layer, round))?;
            planner.push_pass(marked_cells(product, verdict, target, &planner.gpu));
            Ok(())
        })
    }

    fn push_pass(&mut self, (kernel, launch): (impl Into<Variant>, Launch)) {
        self.push(kernel, launch);
    }

    fn round(&mut self, layer: &Layer<'_>, round: Round) -> Result<()> {
        let (c, multiprocessors) = (&layer.product.c, self.gpu.multiprocessors);
        let shape = layer.panel_shape(round, self.scratch_left() / 256 * 256);
        let [a_bytes, b_bytes, c_bytes] = layer.bytes(round, shape);
        self.with_scratch(a_bytes + b_bytes + c_bytes, |planner, scratch| {
            let (addresses, mut held) =
                ([0, a_bytes, a_bytes + b_bytes].map(|offset| scratch + offset as u64), [0..0, 0..0]);
            for (turn, cols) in ranges(c.cols, shape[1]).enumerate() {
                let mut down =
                    Vec::from_iter(ranges(c.rows, shape[0]).filter(|rows| c.structure.stores(rows.start, cols.start)));
                // Every other column of panels starts on the rows that are still there.
                if turn % 2 == 1 {
                    down.reverse();
                }
                for rows in down {
                    let (lines, panel) = layer.planes(round, [rows, cols.clone()], addresses);
                    let sides = if layer.are_twins(&panel.ranges) { [1, 1] } else { [0, 1] };
                    for side in sides {
                        if std::mem::replace(&mut held[side], lines[side].rows.clone()) != lines[side].rows {
                            planner.push_pass(lines[side].launch(layer.records[side], layer.verdict, multiprocessors));
                        }
                    }
                    let ([a, b], count) = (sides.map(|side| lines[side].plane()), round.planes(c.dtype));
                    let (alpha, beta) = (Coefficient::ONE, Coefficient::ZERO);
                    let planes = Product { alpha, a, b: b.t(), beta, c: panel.plane(), count, ..*layer.product };
                    let launch = match layer.target {
                        Target::Sm90a => Hopper::launch_residues(&planes, panel.reduction(), multiprocessors),
                        _ => Pipelined::for_residues().launch_guarded(&planes, panel.reduction()),
                    };
                    planner.push(multiplier(layer.target), launch);
                    planner.push_pass(panel.launch(layer.records));
                }
            }
            Ok(())
        })
    }
}

fn multiplier(target: Target) -> Variant {
    if target == Target::Sm90a { Hopper::RESIDUES.into() } else { Pipelined::for_residues().into() }
}

/// The launch that computes what the guard has turned away: the largest tile of the fastest kernel for `f64`.
fn marked_cells(product: &Product, verdict: u64, target: Target, gpu: &Gpu) -> (Variant, Launch) {
    let dtype = product.c.dtype;
    if !gpu.has(Capability::FastF64) {
        let kernel = Portable::for_product(product)[1];
        return (kernel.into(), kernel.launch(&(*product).into(), None, 0..product.a.cols, verdict));
    }
    let unit = match target {
        Target::Sm90a if dtype == DType::F64 && Pipelined::suits_tma(product) => Unit::DmmaTma,
        Target::Sm90a => Unit::Dmma,
        _ => Unit::Sm80,
    };
    let kernel = Pipelined::new(unit, dtype, Pipelined::tiles(unit, dtype)[0], [Major::MN; 2]);
    (kernel.into(), kernel.launch_guarded(product, verdict.into()))
}

/// What the launches do on data that the guard's sample accepts, for the cost table.
fn passes(whole: &Product, target: Target, gpu: &Gpu) -> [Pass; 5] {
    let product @ Product { a, c, beta, .. } = &layers(whole).next().expect("a product has a layer");
    let (dtype, inputs, layers) = (c.dtype, inputs(product), whole.a.cols.div_ceil(a.cols) * whole.count);
    let work = |blocks: f64, resident: u32, traffic: Traffic, own: [f64; 3]| {
        let work = Work::new(gpu.multiprocessors, blocks, resident, traffic, own);
        Work { counts: work.counts.map(|count| count * layers as f64), ..work }
    };
    let pass = |kernel: ResiduePass, work: Work| Pass::new(kernel, kernel, work);
    let lines =
        |counts: fn(&Operand) -> bool| inputs.iter().map(|input| input.rows as f64 * flag(counts(input))).sum::<f64>();
    let (all, k, planes) = (lines(|_| true), a.cols as f64, Round::Residues.planes(dtype) as f64);
    let read = Traffic { inputs: all * k * dtype.bytes() as f64, ..Traffic::default() };
    let shares = [1.0, lines(Operand::runs_down_columns) / all, lines(|input| !input.is_general()) / all];

    let tile = if target == Target::Sm90a { Hopper::RESIDUES.tile.unit() } else { Pipelined::for_residues().tile.size };
    let [tiles, cells] = [tile, [CELL; 2]].map(|tile| Grid::of(c, tile).tiles() as f64);
    let (blocks, resident) = if target == Target::Sm90a { (2.0 * tiles, 1) } else { (tiles, 2) };
    let steps = (k / f64::from(CELL)).ceil();
    let sums = bytes(c, 1) / dtype.bytes() as f64 * planes;
    let multiplied = Traffic { inputs: all * k * planes, written: sums, ..Traffic::default() };
    let reread = bytes(c, 1) * flag(*beta != Coefficient::ZERO || whole.a.cols > a.cols);
    // The guard's sample is counted with the pass that it is a share of, and the launches that leave at once with the guard.
    [
        pass(ResiduePass::Survey(dtype), work(all / 16.0, 2, read, shares.map(|share| share * k))),
        pass(
            ResiduePass::Convert(dtype),
            work(all * steps / 16.0, 5, Traffic { written: multiplied.inputs, ..read }, shares),
        ),
        Pass::new(
            multiplier(target),
            multiplier(target),
            work(blocks * planes, resident, multiplied, [steps, 0.0, 0.0]),
        ),
        pass(ResiduePass::Guard, work(cells, 16, Traffic::default(), [0.0; 3])),
        pass(
            ResiduePass::Rebuild(dtype),
            work(
                cells * f64::from(CELL / STRIP),
                8,
                Traffic { inputs: sums, written: bytes(c, 1), reread, is_cold: false },
                [0.0; 3],
            ),
        ),
    ]
}
