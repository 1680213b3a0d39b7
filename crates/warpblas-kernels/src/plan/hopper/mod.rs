//! When a product goes to Hopper's wgmma kernels.

mod cost;
mod panels;

use warpblas_core::{
    Activation, Batch, Coefficient, DType, Grouped, MathMode, Matmul, Op, Operand, Product, Result, Triangular,
};

use self::cost::Choice;
use super::Planner;
use super::shapes::ranges;
use crate::gemm::hopper::{Epilogue, Feed, Groups, Hopper, Job, Major, Method, Surveyor};
use crate::gemm::partial::PartialSums;

/// Split `f32` errs by about 40 roundings at worst and 3 in norm whatever k is, which the contract allows from here on.
const SHALLOWEST_SPLIT: usize = 128;

/// A product, and all that has been settled about it. None of that depends on the scratch that is left.
#[derive(Clone, Copy)]
struct Assignment<'a> {
    matmul: &'a Matmul,
    /// The address of the rows at which its groups end, if it has groups.
    ends: Option<u64>,
    kernel: Hopper,
    /// Those of k.
    parts: usize,
    /// The inputs that are read where they lie.
    direct: [Option<Feed>; 2],
    /// Whether a survey chooses the pieces.
    surveyed: bool,
}

impl Planner<'_> {
    /// Plans a product with no banded or packed operand, unless another kernel should have it.
    pub(super) fn on_tensor_cores(&mut self, product: Product) -> Option<Result<()>> {
        let matmul = Matmul::from(if product.c.runs_down_columns() { product.t() } else { product });
        match self.parts_to_split(&matmul) {
            Some(parts) => Some(self.as_batch_of_parts(&matmul.product, parts)),
            None => self.assign(&matmul, None).map(|assignment| self.carry_out(&assignment)),
        }
    }

    /// The parts of k for a split product whose output is too small for the GPU.
    fn parts_to_split(&self, matmul: &Matmul) -> Option<usize> {
        let (product, method) = (&matmul.product, method_for(matmul, false).filter(|method| method.is_split())?);
        // The parts are computed without alpha, so it must be known not to be zero.
        let can = self.allows_tensor_cores(product.math)
            && Hopper::can_cover(product, false)
            && product.count == 1
            && [&product.a, &product.b].into_iter().all(is_sliceable)
            && matches!(product.alpha, Coefficient::Host(_));
        if !can || self.resources.forced.is_some() {
            return (can && self.is_forced(PartialSums::new(product.c.dtype, true))).then_some(3);
        }
        let parts = cost::split_parts(product, method, self.gpu.multiprocessors);
        (parts > 1 && cost::repays_repacking(product, method)).then_some(parts)
    }

    /// Each part of k becomes a product of its own, and so has its own way out for what pieces cannot carry.
    fn as_batch_of_parts(&mut self, whole: &Product, parts: usize) -> Result<()> {
        let (k, depth) = (whole.a.cols, whole.a.cols / parts);
        self.with_partial_sums(whole, parts, |planner, c| {
            for (along, beta, count) in [(0..depth, Coefficient::ZERO, parts), (parts * depth..k, Coefficient::ONE, 1)]
            {
                let [a, b] = [whole.a, whole.b.t()].map(|input| Operand {
                    batch: Batch::Strided(input.col_stride.wrapping_mul(depth as isize)),
                    ..input.block(0..input.rows, along.clone())
                });
                planner.op(Op::Product(Product { alpha: Coefficient::ONE, a, b: b.t(), beta, c, count, ..*whole }))?;
            }
            Ok(())
        })
    }

    pub(super) fn matmul_on_tensor_cores(&mut self, matmul: &Matmul) -> Option<Result<()>> {
        let matmul = if matmul.product.c.runs_down_columns() { matmul.t() } else { *matmul };
        let Product { c, count, .. } = matmul.product;
        let sizes = [c.rows, c.cols, count];
        // Another kernel would give other bits, so an invariant product that is too large for one launch is halved.
        if matmul.invariant && !Hopper::can_cover(&matmul.product, false) {
            self.assign(&matmul.part(0..1, 0..1, 0..1), None)?;
            let longest = (0..3).max_by_key(|&axis| sizes[axis])?;
            return Some(ranges(sizes[longest], sizes[longest].div_ceil(2)).try_for_each(|half| {
                let [rows, cols, batch] =
                    [0, 1, 2].map(|axis| if axis == longest { half.clone() } else { 0..sizes[axis] });
                self.matmul(matmul.part(rows, cols, batch))
            }));
        }
        self.assign(&matmul, None).map(|assignment| self.carry_out(&assignment))
    }

    pub(super) fn grouped_on_tensor_cores(&mut self, grouped: &Grouped) -> Option<Result<()>> {
        let matmul = Matmul::from(grouped.product);
        self.assign(&matmul, Some(grouped.ends)).map(|assignment| self.carry_out(&assignment))
    }

    /// Multiplies a copy of b back into it, in panels that leave half of the scratch for the pieces.
    pub(super) fn triangular_on_tensor_cores(&mut self, whole: Triangular) -> Option<Result<()>> {
        let b = whole.b;
        let oriented = |product: Product| Matmul::from(if b.runs_down_columns() { product.t() } else { product });
        let all = oriented(whole.product_through(0).1);
        let assignment = self.assign(&all, None).filter(|_| b.cols > 1)?;
        let columns = self.scratch_left() / 2 / (b.rows * b.dtype.bytes());
        let (cols, count) =
            ((columns / Hopper::PANEL).max(1) * Hopper::PANEL, (columns / b.cols).clamp(1, whole.count));
        Some(self.with_scratch(b.rows * cols.min(b.cols) * count * b.dtype.bytes(), |planner, scratch| {
            for batch in ranges(whole.count, count) {
                for cols in ranges(b.cols, cols) {
                    let (a, b) = (whole.a.skip_batch(batch.start), b.skip_batch(batch.start).block(0..b.rows, cols));
                    let (copy, product) = Triangular { a, b, count: batch.len(), ..whole }.product_through(scratch);
                    planner.op(Op::Map(copy))?;
                    let matmul = oriented(product);
                    let majors = [matmul.product.a, matmul.product.b.t()].map(Major::of);
                    // A survey of a panel would make the bits depend on the panels.
                    let kernel = Hopper { majors, ..assignment.kernel };
                    planner.carry_out(&Assignment { matmul: &matmul, kernel, surveyed: false, ..assignment })?;
                }
            }
            Ok(())
        }))
    }

    /// How the tensor cores would compute a product whose c runs along its rows, if they should.
    fn assign<'a>(&self, matmul: &'a Matmul, ends: Option<u64>) -> Option<Assignment<'a>> {
        let product = &matmul.product;
        let method = method_for(matmul, ends.is_some())?;
        if !(self.allows_tensor_cores(product.math) && Hopper::can_cover(product, ends.is_some()))
            || self.forces_other_than_wgmma(product)
        {
            return None;
        }
        let inputs = [product.a, product.b.t()];
        // A group may start on any row, and a box only on a multiple of 16 bytes along its lines.
        let may_turn = |side: usize| method.element_bytes() == 2 && (side == 1 || ends.is_none());
        let may_turn = |side: usize| may_turn(side) && !(method.is_half() && cost::repays_turning(product, side));
        let feed = |side: usize| {
            let feed = Feed::direct(inputs[side], product.count).filter(|_| !method.is_split());
            feed.filter(|feed| feed.major == Major::K || may_turn(side))
        };
        let direct = [feed(0), feed(1)];
        let majors = [0, 1].map(|side| match direct[side] {
            Some(feed) => feed.major,
            None if may_turn(side) => Major::of(inputs[side]),
            None => Major::K,
        });
        // The parts' sums are added by a kernel that knows only alpha and beta.
        let is_linear = matmul.bias.is_none() && matmul.activation == Activation::None;
        let may_cut = is_linear
            && (matmul.scales == [None; 2] || matches!(product.alpha, Coefficient::Host(_)))
            && (product.beta == Coefficient::ZERO || matmul.addend == product.c)
            && !(matmul.invariant || ends.is_some() || method.is_split() || product.c.dtype.is_integer());
        let epilogue = if ends.is_some() { Epilogue::Scatter } else { Epilogue::of(matmul) };
        let Choice { kernel, parts } = self.cheapest(product, method, majors, epilogue, may_cut, ends.is_some());

        let surveyor = Surveyor { dtype: product.c.dtype };
        let may_survey = method.is_split() && product.count == 1;
        let is_forced = self.is_forced(kernel)
            || (may_survey && self.is_forced(surveyor))
            || (parts > 1 && self.is_forced(PartialSums::new(product.c.dtype, true)));
        // The general kernels for what BLAS lacks are slow, and an invariant product may not choose by its size.
        let is_due = direct.iter().all(Option::is_some)
            || !matmul.is_plain()
            || ends.is_some()
            || cost::repays_repacking(product, method);
        let surveyed = may_survey && (self.is_forced(surveyor) || cost::repays_survey(product));
        (is_due || is_forced).then_some(Assignment { matmul, ends, kernel, parts, direct, surveyed })
    }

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
        let Assignment { matmul, ends, kernel, parts, direct: [Some(a), Some(b)], .. } = *assignment else {
            return self.in_panels(assignment);
        };
        let (product, groups) = (&matmul.product, ends.map(|ends| Groups { ends, first: 0 }));
        let (rows, cols, depth) = (0..product.c.rows, 0..product.c.cols, 0..product.a.cols);
        let job = Job { matmul, groups, rows, cols, depth, parts, feeds: [a, b], marks: 0, survey: 0 };
        self.push(kernel, kernel.launch(&job, self.gpu.multiprocessors));
        Ok(())
    }
}

fn is_sliceable(input: &Operand) -> bool {
    input.is_general() && matches!(input.batch, Batch::Strided(_))
}

fn method_for(matmul: &Matmul, grouped: bool) -> Option<Method> {
    let Product { a, b, math, .. } = &matmul.product;
    match a.dtype {
        _ if a.cols == 0 || a.is_packed() || a.structure.is_banded() => None,
        DType::F32 if *math == MathMode::Fast && a.is_general() && b.is_general() => {
            Some(Method::Whole([DType::F32; 2]))
        }
        // Complex TF32 on the pipelined kernel is as fast as pieces, and needs no copies.
        DType::C32 if *math == MathMode::Fast => None,
        // What pieces cannot carry is left to a kernel that knows only plain products, and takes its neighbours along.
        DType::F32 | DType::C32 => {
            (a.cols >= SHALLOWEST_SPLIT && matmul.is_plain() && !grouped).then_some(Method::Split(a.dtype))
        }
        DType::F64 | DType::C64 => None,
        _ => Some(Method::Whole([a.dtype, b.dtype])),
    }
}
