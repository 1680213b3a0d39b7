//! Which unit and tile the pipelined product gets, and into how many parts its k is cut.

use warpblas_core::{Batch, Coefficient, DType, Grouped, Map, MathMode, Matmul, Op, Operand, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::cost::{self, Offer};
use super::gemm::Freedom;
use super::shapes::{has_aligned_columns, per_grid, ranges};
use crate::gemm::partial::PartialSums;
use crate::gemm::pipelined::{Groups, Major, Pipelined, Times, Unit};

/// A panel of a copied input has a multiple of this many rows, which suits every tile.
const PANEL: usize = 256;
/// The least of k that is worth a part of its own.
const SHALLOWEST_PART: usize = 64;
/// Groups whose matrices have no longer side than this are left to the portable kernel's smaller tile.
const SMALLEST_FOR_GROUPS: usize = 32;
/// What a tile's times hold of the launch, which no wait for memory can hide.
const LAUNCH: f32 = 2000.0;
/// Copying an input: a launch, and so much for each element.
const COPY_LAUNCH: f32 = 2400.0;
const COPY_ELEMENT: f32 = 0.0018;
/// What reading a byte of c takes a multiprocessor, while all others do the same.
const READ_BYTE: f32 = 0.045;

/// A kernel, and the parts into which it cuts k.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub kernel: Pipelined,
    parts: usize,
}

impl Planner<'_> {
    /// The units that can do the sums of `product` on this GPU. The first is the best for large ones.
    fn units(&self, product: &Product) -> &'static [Unit] {
        let (major, minor) = self.gpu.capability;
        match product.a.dtype {
            _ if !Target::Sm80.runs_on(major, minor) => &[],
            DType::F32 | DType::C32 if product.math == MathMode::Fast => &[Unit::Sm80, Unit::Fma],
            DType::C32 if self.allows_tensor_cores(product.math) => &[Unit::Dmma, Unit::Fma],
            DType::F32 | DType::C32 => &[Unit::Fma],
            DType::I8 => &[Unit::Sm80],
            _ if product.math == MathMode::Pedantic => &[],
            DType::F16 | DType::BF16 if product.a.is_general() && product.b.is_general() => &[Unit::Sm80],
            // Other GPUs have so few `f64` units that the portable kernel keeps them busy.
            DType::F64 if (major, minor) == (9, 0) && Pipelined::suits_tma(product) => {
                &[Unit::DmmaTma, Unit::Dmma, Unit::Sm80]
            }
            DType::F64 | DType::C64 if (major, minor) == (9, 0) => &[Unit::Dmma, Unit::Sm80],
            DType::F64 | DType::C64 if matches!((major, minor), (8 | 10, 0)) => &[Unit::Sm80],
            _ => &[],
        }
    }

    /// The quickest way to run a product whose c runs down its columns, unless no unit can or should.
    pub(super) fn best_cut(&self, product: &Product, freedom: Freedom) -> Option<Offer<Cut>> {
        let (dtype, depth) = (product.a.dtype, product.a.cols);
        if product.c.rows.max(product.c.cols).max(depth) > Pipelined::LONGEST {
            return None;
        }
        let majors = [major(&product.a), major(&product.b.t())];
        let units = self.units(product);
        let kernels = units.iter().flat_map(|&unit| {
            Pipelined::tiles(unit, dtype)
                .iter()
                .map(move |&(tile, times)| (Pipelined::new(unit, dtype, tile, majors), times))
        });
        // Another unit, or warps that share k, would sum in another order.
        let keeps_order =
            |kernel: Pipelined| (kernel.unit == units[0] || kernel.unit == Unit::Dmma) && kernel.tile.warps[2] == 1;
        let kernels = kernels.filter(|&(kernel, _)| freedom != Freedom::Invariant || keeps_order(kernel));
        let kernels = kernels.filter(|(kernel, _)| kernel.takes_two_terms() || !product.symmetrized);
        let is_forced = self.resources.forced.is_some() && kernels.clone().any(|(kernel, _)| self.is_forced(kernel));
        // Hopper has Ampere's `f64` kernels only so that they can be tested on it.
        let is_outdone = |kernel: Pipelined| kernel.unit == Unit::Sm80 && units.contains(&Unit::Dmma);
        let Offer { way: cut, time } = kernels
            .filter(|&(kernel, _)| if is_forced { self.is_forced(kernel) } else { !is_outdone(kernel) })
            .map(|(kernel, times)| self.best_parts(kernel, times, product, freedom))
            .reduce(Offer::or)?;

        let work = [product.c.rows, product.c.cols, product.count].into_iter().fold(depth, usize::saturating_mul);
        let repays_copies = depth > 96 || work >= 1 << 24 || is_forced || freedom == Freedom::Invariant;
        let copy_time =
            |(copy, bytes): (Operand, usize)| COPY_LAUNCH + COPY_ELEMENT * (bytes / copy.dtype.bytes()) as f32;
        let copying: f32 = copies(cut.kernel, product).into_iter().flatten().map(copy_time).sum();

        // What is left is much the same for all tiles.
        let readers =
            cut.kernel.blocks(&product.c).saturating_mul(product.count).min(self.gpu.multiprocessors as usize);
        let is_read_late = cost::reads_c(product) && cut.parts == 1 && cut.kernel.tile.resident > 1;
        let reading = cost::only_if(
            is_read_late,
            READ_BYTE * cost::output_time(product) * cost::MEMORY_RATE / 2.0 / readers as f32,
        );
        let time = copying + LAUNCH + cost::overlapped([time - LAUNCH + reading, cost::memory_time(product), 0.0]);
        (repays_copies || copying == 0.0).then_some(Offer { way: cut, time })
    }

    /// The quickest cut for one kernel, if the memory keeps up.
    fn best_parts(&self, kernel: Pipelined, times: Times, product: &Product, freedom: Freedom) -> Offer<Cut> {
        let Product { c, count, .. } = product;
        let (tiles, multiprocessors) = (kernel.blocks(c).saturating_mul(*count), self.gpu.multiprocessors as usize);
        let has_zeros = cost::has_zeros(product);
        let depth = kernel.depth(product);
        // A block that has the multiprocessor to itself has no other's sums to cover its wait for c.
        let waits = kernel.tile.resident == 1 && cost::reads_c(product);
        let wait = if waits { READ_BYTE * kernel.sum_bytes() as f32 } else { 0.0 };
        let times = Times { ends: times.ends + wait, lone_ends: times.lone_ends + wait, ..times };
        let time = |parts: usize| {
            let steps = (kernel.part_depth(product, parts) / kernel.tile.depth as usize) as f32;
            let blocks = tiles * parts;
            // A triangle's tiles have half the steps on average, and fill the GPU evenly, the shortest last.
            let busy = match has_zeros {
                true => {
                    blocks as f32 / multiprocessors as f32
                        * ((steps + kernel.steps_on_diagonal()) / 2.0 * times.step + times.ends)
                }
                false => blocks.div_ceil(multiprocessors) as f32 * (steps * times.step + times.ends),
            };
            // A triangle's longest tile still shares a multiprocessor with others.
            let sharers =
                if has_zeros { blocks.div_ceil(multiprocessors).min(kernel.tile.resident as usize) } else { 1 };
            let longest = steps * times.lone_step.max(sharers as f32 * times.step) + times.lone_ends;
            let adding = cost::adding_time(parts, tiles as f32 * kernel.sum_bytes() as f32);
            (busy + times.lone_ends - times.ends).max(longest) + adding
        };
        if freedom == Freedom::Any && self.is_forced(PartialSums::new(c.dtype, false)) {
            return Offer { way: Cut { kernel, parts: depth.div_ceil(kernel.part_depth(product, 3)) }, time: time(1) };
        }
        // Parts that give each multiprocessor one block, or two, or as many more as it holds.
        let most = if freedom == Freedom::Any { depth / SHALLOWEST_PART } else { 1 };
        let fill = |each: usize| (each * multiprocessors / tiles).min(most);
        let fullest = (kernel.tile.resident as usize + 1).min(most.saturating_mul(tiles).div_ceil(multiprocessors));
        let cuts = (1..=fullest).map(fill).filter(|&parts| parts > 1);
        let offer = |parts| Offer { way: Cut { kernel, parts }, time: time(parts) };
        cuts.map(|parts| offer(depth.div_ceil(kernel.part_depth(product, parts)))).fold(offer(1), Offer::or)
    }

    /// Plans groups, unless their inputs would need copies, or b's matrices would leave a tile nearly empty.
    pub(super) fn pipelined_groups(&mut self, &Grouped { product, ends }: &Grouped) -> Option<()> {
        let Product { b, c, count, .. } = product;
        let (product, axis) = if c.runs_down_columns() { (product, 0) } else { (product.t(), 1) };
        let (majors, groups) = ([product.a, product.b.t()].map(|input| major(&input)), Groups { ends, count, axis });
        let kernels = self.units(&product).iter().filter_map(|&unit| Pipelined::for_groups(unit, c.dtype, majors));
        let kernel = self.choose(kernels.clone().next()?, kernels);
        let is_short = |c: &Operand| c.rows.max(c.cols).max(b.rows).max(count) <= Pipelined::LONGEST;
        let spread = is_short(&c).then(|| groups.spread(&product.c, kernel.tile.size)).filter(is_short)?;
        let can = b.rows > 0 && copies(kernel, &product) == [None; 2] && kernel.blocks(&spread) <= i32::MAX as usize;
        let should = b.rows.max(b.cols) > SMALLEST_FOR_GROUPS || self.is_forced(kernel);
        (can && should).then(|| self.push(kernel, kernel.launch_groups(&product, groups)))
    }

    /// Copies the inputs that the kernel cannot read as they lie, as much at a time as the scratch holds.
    pub(super) fn pipelined(&mut self, cut: Cut, matmul: &Matmul) -> Result<()> {
        let product = &matmul.product;
        if cut.kernel.uses_tma && !Pipelined::suits_tma(product) {
            // A panel may be less aligned than the whole. In one part, all `f64` tiles give the same bits.
            return self.launch_cut(self.best_cut(product, Freedom::OnePart).expect("the GPU has a unit").way, matmul);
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
            && let Some(panels) = halves(matmul, bytes)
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

    fn launch_cut(&mut self, Cut { kernel, parts }: Cut, matmul: &Matmul) -> Result<()> {
        let product @ Product { alpha, c, count, .. } = &matmul.product;
        if parts > 1 {
            return self.with_partial_sums(product, parts, |planner, c| {
                let sums = Product { alpha: Coefficient::ONE, beta: Coefficient::ZERO, c, ..*product };
                planner.push(kernel, kernel.launch(&sums.into(), parts, *alpha));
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

/// The way in which wide copies would read an input whose columns run along k.
fn major(input: &Operand) -> Major {
    if input.runs_down_columns() { Major::MN } else { Major::K }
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
        if has_aligned_columns(&lines, product.count) {
            return None;
        }
        let pitch = lines.rows.next_multiple_of(16 / input.dtype.bytes());
        let (count, stride) =
            if input.batch == Batch::Strided(0) { (1, 0) } else { (product.count, pitch * lines.cols) };
        let copy = Operand::strided(0, input.dtype, [lines.rows, lines.cols], [1, pitch as isize]);
        let bytes = (pitch * lines.cols * input.dtype.bytes()).saturating_mul(count).saturating_add(255) & !255;
        Some((upright(Operand { batch: Batch::Strided(stride as isize), ..copy }), bytes))
    })
}

/// Smaller products that make up this one, whose copies of a and b take `bytes`; unless it is as small as helps.
fn halves(matmul: &Matmul, bytes: [usize; 2]) -> Option<Vec<Matmul>> {
    let Product { c, count, .. } = matmul.product;
    if count > 1 {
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
    Some(blocks.map(|(rows, cols)| matmul.part(rows, cols, 0..1)).collect())
}
