//! Candidates of the pipelined product: a unit, a tile, and the parts of k.

use warpblas_core::{Batch, Coefficient, DType, Map, Matmul, Op, Operand, Product, Result};
use warpblas_ptx::ir::Capability;

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::composite::copying;
use super::problem::{Problem, filled, flag, matrices, straddles};
use super::split_k;
use crate::cost::{Pass, Work};
use crate::gemm::pipelined::{Groups, Pipelined, Unit};
use crate::gemm::split_k::PartialSums;
use crate::plan::shapes::{has_aligned_columns, is_unaligned, per_grid, ranges};
use crate::plan::{Gpu, Planner};
use crate::tile::layout::Major;

/// A panel of a copied input has a multiple of this many rows, which suits every tile.
const PANEL: usize = 256;
/// The least of k that is worth a part of its own.
const SHALLOWEST_PART: usize = 64;

/// A kernel, and the parts into which it cuts k.
#[derive(Clone, Copy)]
struct Cut {
    kernel: Pipelined,
    parts: usize,
    /// Those of the problem, if it has any.
    groups: Option<Groups>,
}

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let Product { a, b, c, count, .. } = problem.product();
    let is_tidy = !c.is_packed() && (Pipelined::fuses(a.dtype) || !problem.matmul.has_epilogue());
    if !is_tidy || c.rows.max(c.cols).max(a.cols).max(problem.ends().map_or(0, |_| *count)) > Pipelined::LONGEST {
        return;
    }
    // Stores are fastest down columns. But the transpose of a complex product has other bits.
    let transposed = !(c.runs_down_columns() || (problem.matmul.invariant && c.dtype.is_complex()));
    let (is_general, problem) = (a.is_general() && b.is_general(), &problem.transposed_if(transposed));
    let product = problem.product();
    // FP8 is copied into 16 bits, which hold it exactly. Without block scales that is never worth it beside wgmma.
    let is_scaled = problem.matmul.block_scales.is_some();
    let dtype = match a.dtype.is_fp8() {
        true if !is_scaled && gpu.has(Capability::Wgmma) => return,
        true if c.dtype == DType::BF16 => DType::BF16,
        true => DType::F16,
        false => a.dtype,
    };
    let majors = [product.a, product.b.t()].map(Major::of);
    let can_run = |kernel: &Pipelined| {
        gpu.runs(kernel.target())
            && arithmetic(*kernel).suits(problem)
            // Other GPUs have so few `f64` units that the portable kernel keeps them busy.
            && (a.dtype.real() != DType::F64 || gpu.has(Capability::FastF64))
            && (is_general || kernel.wide_majors().is_none())
            && (!kernel.uses_tma || Pipelined::suits_tma(product))
            && (!product.symmetrized || (kernel.takes_two_terms() && are_terms_alike(product)))
    };
    let start = all.len();
    let kernels = |unit| match (is_scaled, problem.ends().is_some()) {
        (true, is_grouped) => Vec::from_iter((unit == Unit::Sm80).then(|| Pipelined::scaled(dtype, is_grouped))),
        (_, true) => Vec::from_iter(Pipelined::for_groups(unit, dtype, majors)),
        _ => Pipelined::tiles(unit, dtype).iter().map(|&tile| Pipelined::new(unit, dtype, tile, majors)).collect(),
    };
    for kernel in Unit::ALL.into_iter().flat_map(kernels).filter(can_run) {
        match kernel.is_grouped {
            true => all.extend(for_groups(kernel, usize::from(transposed), problem, gpu)),
            false => all.extend(for_batch(kernel, problem, gpu)),
        }
    }
    all[start..].iter_mut().for_each(|candidate| candidate.transposed = transposed);
}

fn for_batch(kernel: Pipelined, problem: &Problem, gpu: &Gpu) -> impl Iterator<Item = Candidate> {
    let product = problem.product();
    let (tiles, depth) = (kernel.blocks(&product.c).saturating_mul(product.count), kernel.depth(product));
    // Parts that give each multiprocessor one block, or two, or as many more as it holds.
    let filling = (1..=kernel.tile.resident as usize + 1)
        .map(|each| (each * gpu.multiprocessors as usize / tiles).min(depth / SHALLOWEST_PART));
    let steps = if problem.matmul.scales == [None; 2] { depth.div_ceil(kernel.tile.depth as usize) } else { 1 };
    let copying = copy_passes(kernel, product, gpu);
    split_k::parts(problem, steps, filling).into_iter().map(move |parts| {
        let cut = Cut { kernel, parts, groups: None };
        let adding = (parts > 1).then(|| split_k::adding(problem, parts, gpu));
        let passes = copying.iter().copied().chain([pass(cut, tiles * parts, problem, gpu)]).chain(adding);
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| planner.pipelined(cut, &problem.matmul);
        // Warps that share k sum in another order. And some GPUs are so slow in `f64` that real `f32` must not depend on it.
        let is_widened = (kernel.unit, kernel.dtype) == (Unit::Dmma, DType::F32);
        let is_invariant = parts == 1 && kernel.tile.warps[2] == 1 && !is_widened;
        Candidate { parts, is_invariant, ..Candidate::new(arithmetic(kernel), passes, launcher) }
    })
}

fn copy_passes(kernel: Pipelined, product: &Product, gpu: &Gpu) -> Vec<Pass> {
    let inputs = [product.a, product.b.t()].into_iter().zip(copies(kernel, product));
    let pass = |input: Operand, copy| copying(&input, &copy, matrices(&input, product.count) as usize, gpu);
    inputs.filter_map(|(input, copy)| Some(pass(input, copy?.0))).collect()
}

/// The groups lie along `axis` of c. Their inputs are copied only if they are FP8.
fn for_groups(kernel: Pipelined, axis: usize, problem: &Problem, gpu: &Gpu) -> Option<Candidate> {
    let groups =
        move |problem: &Problem| Groups { ends: problem.ends().unwrap_or(0), count: problem.product().count, axis };
    let spread = groups(problem).spread(&problem.product().c, kernel.tile.size);
    let can = spread.rows.max(spread.cols) <= Pipelined::LONGEST
        && kernel.blocks(&spread) <= i32::MAX as usize
        && (problem.product().a.dtype.is_fp8() || copies(kernel, problem.product()) == [None; 2]);
    let cut = move |problem: &Problem| Cut { kernel, parts: 1, groups: Some(groups(problem)) };
    let launcher = move |planner: &mut Planner<'_>, problem: &Problem| planner.pipelined(cut(problem), &problem.matmul);
    // About half of the spare tiles have rows.
    let blocks = || (kernel.blocks(&spread) + kernel.blocks(&problem.product().c)) / 2;
    let passes =
        || copy_passes(kernel, problem.product(), gpu).into_iter().chain([pass(cut(problem), blocks(), problem, gpu)]);
    can.then(|| Candidate::new(arithmetic(kernel), passes(), launcher))
}

fn arithmetic(kernel: Pipelined) -> Arithmetic {
    match kernel.unit {
        Unit::Fma => Arithmetic::Fma,
        Unit::Sm80 if matches!(kernel.dtype, DType::F32 | DType::C32) => Arithmetic::MmaTf32,
        Unit::Sm80 => Arithmetic::Mma,
        Unit::Dmma | Unit::DmmaTma => Arithmetic::LargeMma,
    }
}

fn pass(Cut { kernel, parts, .. }: Cut, blocks: usize, problem: &Problem, gpu: &Gpu) -> Pass {
    let (product @ Product { a, b, c, count, .. }, tile) = (problem.product(), kernel.tile);
    let longest = (kernel.part_depth(product, parts) / tile.depth as usize) as f64;
    let on_diagonal =
        flag(!a.is_general() || !b.is_general()) * longest.min(f64::from(tile.size[0]) / f64::from(tile.depth));
    let steps = if problem.has_zeros() { (longest + on_diagonal) / 2.0 } else { longest };
    let waves = (blocks as f64 / f64::from(gpu.multiprocessors * tile.resident)).max(1.0);
    let [height, width] = [filled(c.rows, tile.size[0]), filled(c.cols, tile.size[1])];
    let inputs = [(*a, height), (b.t(), width)];
    let lines = |counts: &dyn Fn(&Operand) -> bool| {
        inputs.iter().map(|(input, lines)| lines * flag(counts(input))).sum::<f64>()
    };
    let own = [
        steps,
        (longest - steps) / waves,
        on_diagonal,
        steps * (height + width),
        steps * lines(&|input| !input.runs_down_columns()),
        steps * lines(&|input| is_unaligned(input, *count)),
        steps * lines(&|input| straddles(input, 32) > 0.0),
        steps * lines(&|input| straddles(input, 128) > 0.0),
        steps * (2.0 - height / f64::from(tile.size[0]) - width / f64::from(tile.size[1])),
        height * width * flag(parts == 1 && (is_unaligned(c, *count) || !c.is_general())),
        problem.reads_c() * flag(parts == 1),
        height * width * flag(problem.matmul.has_epilogue()),
    ];
    let mut work = Work::new(gpu.multiprocessors, blocks as f64, tile.resident, split_k::traffic(problem, parts), own);
    if problem.has_zeros() {
        work = work.evened_out(tile.resident);
    }
    // Block scales share the row of the plain kernel with their tile.
    let like = Pipelined::new(kernel.unit, priced_as(kernel.dtype), tile, [Major::K; 2]);
    Pass::new(kernel, Pipelined { is_grouped: kernel.is_grouped && !kernel.is_scaled, ..like }, work)
}

/// Whether the second term of a symmetrized product can follow the first as more of k.
fn are_terms_alike(product: &Product) -> bool {
    let second = product.terms().last().unwrap_or(*product);
    let is_like = |one: Operand, other: Operand| {
        one.is_general() && one.conjugate == other.conjugate && one.runs_down_columns() == other.runs_down_columns()
    };
    product.alpha == second.alpha
        && is_like(product.a, second.a)
        && is_like(product.b.t(), second.b.t())
        && product.a.cols < Pipelined::LONGEST / 2
}

impl Planner<'_> {
    /// Copies the inputs that the kernel cannot read as they lie, as much at a time as the scratch holds.
    fn pipelined(&mut self, cut: Cut, matmul: &Matmul) -> Result<()> {
        let product = &matmul.product;
        if cut.kernel.uses_tma && !Pipelined::suits_tma(product) {
            // A panel may be less aligned than the whole. In one part, all `f64` tiles give the same bits.
            let tiles = Pipelined::tiles(Unit::Dmma, DType::F64).iter();
            let tile = tiles.min_by_key(|tile| tile.size[0].abs_diff(cut.kernel.tile.size[0])).expect("it has tiles");
            return self.launch_cut(
                Cut { kernel: Pipelined::new(Unit::Dmma, DType::F64, *tile, [Major::MN; 2]), ..cut },
                matmul,
            );
        }
        let copies = copies(cut.kernel, product);
        if copies == [None; 2] {
            return self.launch_cut(cut, matmul);
        }
        let bytes = copies.map(|copy| copy.map_or(0, |(_, bytes)| bytes));
        let sums =
            if cut.parts > 1 { PartialSums::part_elements(&product.c) * 4 * cut.parts * product.count } else { 0 };
        let total = bytes[0].saturating_add(bytes[1]);
        if total.saturating_add(sums.next_multiple_of(256)) > self.scratch_left()
            && let Some(panels) = halves(matmul, bytes, cut.groups)
        {
            return panels.iter().try_for_each(|panel| self.pipelined(cut, panel));
        }
        self.with_scratch(total, |planner, scratch| {
            let mut inputs = [product.a, product.b.t()];
            for (side, address) in [(0, scratch), (1, scratch.wrapping_add(bytes[0] as u64))] {
                let Some((copy, _)) = copies[side] else { continue };
                let (copy, count) =
                    (Operand { address, ..copy }, if copy.batch == Batch::Strided(0) { 1 } else { product.count });
                planner.op(Op::Map(Map::copy(std::mem::replace(&mut inputs[side], copy), copy, count)))?;
            }
            planner
                .launch_cut(cut, &Matmul { product: Product { a: inputs[0], b: inputs[1].t(), ..*product }, ..*matmul })
        })
    }

    fn launch_cut(&mut self, Cut { kernel, parts, groups }: Cut, matmul: &Matmul) -> Result<()> {
        let product @ Product { alpha, c, count, .. } = &matmul.product;
        if let Some(groups) = groups {
            self.push(kernel, kernel.launch_groups(matmul, groups));
            return Ok(());
        }
        if parts > 1 {
            return self.with_partial_sums(product, parts, |planner, c| {
                let sums = Product { alpha: Coefficient::ONE, beta: Coefficient::ZERO, c, ..*product };
                planner.push(
                    kernel,
                    kernel.launch(&Matmul { block_scales: matmul.block_scales, ..sums.into() }, parts, *alpha),
                );
                Ok(())
            });
        }
        for batch in ranges(*count, per_grid(kernel.blocks(c))?) {
            let part = matmul.part(0..c.rows, 0..c.cols, batch);
            self.push(kernel, kernel.launch(&part, 1, *alpha));
        }
        Ok(())
    }
}

/// For a and for the transpose of b, if the kernel cannot read it as it lies: where a copy would lie from address zero
/// on, and the scratch that it takes.
fn copies(kernel: Pipelined, product: &Product) -> [Option<(Operand, usize)>; 2] {
    let Some(majors) = kernel.wide_majors() else { return [None; 2] };
    [0, 1].map(|side| {
        let major = majors[side];
        let input = if side == 0 { product.a } else { product.b.t() };
        let upright = |operand: Operand| if major == Major::MN { operand } else { operand.t() };
        let lines = upright(input);
        if input.dtype == kernel.dtype && has_aligned_columns(&lines, product.count) {
            return None;
        }
        let pitch = lines.rows.next_multiple_of(16 / kernel.dtype.bytes());
        let (count, stride) =
            if input.batch == Batch::Strided(0) { (1, 0) } else { (product.count, pitch * lines.cols) };
        let copy = Operand::strided(0, kernel.dtype, [lines.rows, lines.cols], [1, pitch as isize]);
        let bytes = (pitch * lines.cols * kernel.dtype.bytes()).saturating_mul(count).saturating_add(255) & !255;
        Some((upright(Operand { batch: Batch::Strided(stride as isize), ..copy }), bytes))
    })
}

/// Smaller products that make up this one, whose copies of a and b take `bytes`; unless it is as small as helps.
fn halves(matmul: &Matmul, mut bytes: [usize; 2], groups: Option<Groups>) -> Option<Vec<Matmul>> {
    let Product { c, count, .. } = matmul.product;
    if let Some(groups) = groups {
        // Only the device knows where they end.
        bytes[groups.axis] = 0;
    } else if count > 1 {
        return Some([0..count / 2, count / 2..count].map(|batch| matmul.part(0..c.rows, 0..c.cols, batch)).into());
    }
    let sizes = [c.rows, c.cols];
    let side = (0..2).filter(|&side| bytes[side] > 0 && sizes[side] > PANEL).max_by_key(|&side| bytes[side])?;
    let middle = sizes[side].div_ceil(2).next_multiple_of(PANEL);
    // A triangle is cut both ways, so that each of its blocks starts on the diagonal or keeps clear of it.
    let [rows, cols] = [0, 1].map(|axis| {
        let middle = if axis == side || !c.is_general() { middle.min(sizes[axis]) } else { sizes[axis] };
        [0..middle, middle..sizes[axis]]
    });
    let blocks = rows.iter().flat_map(|rows| cols.iter().map(move |cols| (rows.clone(), cols.clone())));
    let blocks = blocks
        .filter(|(rows, cols)| !rows.is_empty() && !cols.is_empty() && c.structure.stores(rows.start, cols.start));
    Some(blocks.map(|(rows, cols)| matmul.part(rows, cols, 0..count)).collect())
}
