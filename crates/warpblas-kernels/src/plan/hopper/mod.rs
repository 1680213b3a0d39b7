//! When a product goes to Hopper's wgmma kernels.

mod choice;
mod cost;
mod panels;

use std::ops::Range;

use warpblas_core::{Batch, Coefficient, DType, Grouped, MathMode, Matmul, Op, Operand, Product, Result, Triangular};

use self::choice::{Choice, Scope};
use super::Planner;
use super::cost::{Offer, adding_time, sum_bytes};
use super::shapes::ranges;
use crate::gemm::hopper::{Feed, Grid, Groups, Hopper, Job, Major, Method, Tile};
use crate::gemm::partial::PartialSums;

/// Split `f32` errs by about 40 roundings at worst and 3 in norm whatever k is, which the contract allows from here on.
const SHALLOWEST_SPLIT: usize = 128;
/// The least of k that repays a split product of its own.
const LEAST_SPLIT_PART: usize = 512;
/// Complex TF32 copies all of k at once, and with more the scratch would hold too few rows and columns.
const DEEPEST_COMPLEX_TF32: usize = 1 << 15;

/// How a plain product goes to the tensor cores.
#[derive(Clone, Copy)]
pub(super) struct Way(Shape);

#[derive(Clone, Copy)]
enum Shape {
    Whole(Choice),
    /// Each of so many parts of k becomes a product of its own, and so has its own way out for what pieces cannot carry.
    Batch(usize),
}

/// A product, and the [`Choice`] for it.
#[derive(Clone, Copy)]
struct Assignment<'a> {
    matmul: &'a Matmul,
    /// The address of the rows at which its groups end, if it has groups.
    ends: Option<u64>,
    kernel: Hopper,
    parts: usize,
    direct: [Option<Feed>; 2],
    surveyed: bool,
}

impl<'a> Assignment<'a> {
    fn new(matmul: &'a Matmul, ends: Option<u64>, Choice { kernel, parts, direct, surveyed }: Choice) -> Self {
        let Product { a, b, count, .. } = &matmul.product;
        let direct = [(*a, direct[0]), (b.t(), direct[1])]
            .map(|(input, is_direct)| is_direct.then(|| Feed::direct(input, *count))?);
        Self { matmul, ends, kernel, parts, direct, surveyed }
    }
}

impl Planner<'_> {
    /// For a product with no banded or packed operand. It makes no offer if it could not beat a `rival`.
    pub(super) fn wgmma_offer(&self, product: &Product, rival: f32) -> Option<Offer<Way>> {
        let matmul = along_rows(*product);
        if cost::least(method_for(&matmul, false)?) >= rival && self.resources.forced.is_none() {
            return None;
        }
        let whole = self.choice(&matmul, Scope::Whole)?;
        let as_batch = self.batch_offer(&matmul.product, whole.way.kernel.method).map(|offer| offer.map(Shape::Batch));
        Some(as_batch.into_iter().fold(whole.map(Shape::Whole), Offer::or).map(Way))
    }

    pub(super) fn wgmma(&mut self, Way(shape): Way, product: Product) -> Result<()> {
        let matmul = along_rows(product);
        match shape {
            Shape::Whole(choice) => self.carry_out(&Assignment::new(&matmul, None, choice)),
            Shape::Batch(parts) => self.as_batch_of_parts(&matmul.product, parts),
        }
    }

    /// The parts of k for a split product whose output is too small for the GPU.
    fn batch_offer(&self, product: &Product, method: Method) -> Option<Offer<usize>> {
        let Product { alpha, a, b, c, count, .. } = product;
        // The parts are computed without alpha, so it must be known not to be zero.
        if !(method.is_split()
            && *count == 1
            && is_sliceable(a)
            && is_sliceable(b)
            && matches!(alpha, Coefficient::Host(_)))
        {
            return None;
        }
        if self.resources.forced.is_some() {
            return self.offer(PartialSums::new(c.dtype, true), 3, 0.0);
        }
        // Powers of two most often leave no rest.
        let units = Grid::new(method, Tile::SPLIT_FLAT, [c.rows, c.cols], None).units();
        let parts =
            1 << ((self.gpu.multiprocessors / units) as usize).min(a.cols / LEAST_SPLIT_PART).checked_ilog2()?;
        let batch = Product { count: parts, ..slice(product, 0..a.cols / parts, PartialSums::layout(c, 0)) };
        let time = self.choice(&batch.into(), Scope::Whole).filter(|_| parts > 1)?.time;
        Some(Offer { way: parts, time: time + adding_time(parts, sum_bytes(product)) })
    }

    fn as_batch_of_parts(&mut self, whole: &Product, parts: usize) -> Result<()> {
        let (k, depth) = (whole.a.cols, whole.a.cols / parts);
        self.with_partial_sums(whole, parts, |planner, c| {
            planner.op(Op::Product(Product { count: parts, ..slice(whole, 0..depth, c) }))?;
            planner.op(Op::Product(Product { beta: Coefficient::ONE, ..slice(whole, parts * depth..k, c) }))
        })
    }

    /// Plans a matmul that is not plain, if wgmma can run it. The other kernels for what BLAS lacks are slower, and an
    /// invariant product may not choose by its size.
    pub(super) fn matmul_on_tensor_cores(&mut self, matmul: &Matmul) -> Option<Result<()>> {
        let matmul = if matmul.product.c.runs_down_columns() { matmul.t() } else { *matmul };
        let Product { c, count, .. } = matmul.product;
        let sizes = [c.rows, c.cols, count];
        // Another kernel would give other bits, so an invariant product that is too large for one launch is halved.
        if matmul.invariant && !Hopper::can_cover(&matmul.product, false) {
            self.choice(&matmul.part(0..1, 0..1, 0..1), Scope::Whole)?;
            let longest = (0..3).max_by_key(|&axis| sizes[axis])?;
            return Some(ranges(sizes[longest], sizes[longest].div_ceil(2)).try_for_each(|half| {
                let [rows, cols, batch] =
                    [0, 1, 2].map(|axis| if axis == longest { half.clone() } else { 0..sizes[axis] });
                self.matmul(matmul.part(rows, cols, batch))
            }));
        }
        self.choice(&matmul, Scope::Whole).map(|offer| self.carry_out(&Assignment::new(&matmul, None, offer.way)))
    }

    pub(super) fn grouped_on_tensor_cores(&mut self, grouped: &Grouped) -> Option<Result<()>> {
        let matmul = Matmul::from(grouped.product);
        let choice = self.choice(&matmul, Scope::Groups)?.way;
        Some(self.carry_out(&Assignment::new(&matmul, Some(grouped.ends), choice)))
    }

    /// Multiplies a copy of b back into it, in panels that leave half of the scratch for the pieces; unless a `rival`
    /// would be quicker.
    pub(super) fn triangular_on_tensor_cores(&mut self, whole: Triangular, rival: f32) -> Option<Result<()>> {
        let b = whole.b;
        let oriented = |product: Product| Matmul::from(if b.runs_down_columns() { product.t() } else { product });
        let all = oriented(whole.product_through(0).1);
        let choice = self.choice(&all, Scope::Panels).filter(|offer| b.cols > 1 && offer.time < rival)?.way;
        let assignment = Assignment::new(&all, None, choice);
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
                    let kernel = Hopper { majors, ..assignment.kernel };
                    planner.carry_out(&Assignment { matmul: &matmul, kernel, ..assignment })?;
                }
            }
            Ok(())
        }))
    }

    /// How the tensor cores would compute a product whose c runs along its rows, if they can.
    fn choice(&self, matmul: &Matmul, scope: Scope) -> Option<Offer<Choice>> {
        let (product, grouped) = (&matmul.product, scope == Scope::Groups);
        let method = method_for(matmul, grouped)?;
        let can = self.allows_tensor_cores(product.math) && Hopper::can_cover(product, grouped);
        (can && !self.forces_other_than_wgmma(product)).then(|| self.cheapest(matmul, method, scope))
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

fn along_rows(product: Product) -> Matmul {
    Matmul::from(if product.c.runs_down_columns() { product.t() } else { product })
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

fn method_for(matmul: &Matmul, grouped: bool) -> Option<Method> {
    let Product { a, b, math, .. } = &matmul.product;
    match a.dtype {
        _ if a.cols == 0 || a.is_packed() || a.structure.is_banded() => None,
        DType::F32 if *math == MathMode::Fast && a.is_general() && b.is_general() => {
            Some(Method::Whole([DType::F32; 2]))
        }
        DType::C32 if *math == MathMode::Fast && a.is_general() && b.is_general() && a.cols <= DEEPEST_COMPLEX_TF32 => {
            (matmul.is_plain() && !grouped).then_some(Method::Whole([DType::C32; 2]))
        }
        // What pieces cannot carry is left to a kernel that knows only plain products, and takes its neighbours along.
        DType::F32 | DType::C32 => {
            (a.cols >= SHALLOWEST_SPLIT && matmul.is_plain() && !grouped).then_some(Method::Split(a.dtype))
        }
        DType::F64 | DType::C64 => None,
        _ => Some(Method::Whole([a.dtype, b.dtype])),
    }
}
