//! Which products and solves get the kernels for small problems, and how their threads are dealt out.

use warpblas_core::{Coefficient, DType, Mirror, Op, Operand, Product, Triangle, Triangular};
use warpblas_ptx::Launch;

use super::Planner;
use crate::small::{Dots, Lanes, Method, Share, Small, THREADS, Tile, is_near};
use crate::solve::with_triangle;

/// The most blocks of a launch.
const MOST_BLOCKS: usize = 1 << 20;
/// The blocks for each multiprocessor that all run at once.
const WAVE: usize = 4;
/// Rows of a matrix that neighbouring threads read together, if its columns run along memory.
const RUN: usize = 4;

impl Planner<'_> {
    /// The one launch that does all of `op`, if it is small. Plain products of matrices have kernels of their own.
    pub(super) fn small(&self, op: &Op) -> Option<(Small, Launch)> {
        match op {
            Op::Product(product) if product.count == 1 && !is_plain(product) => {
                let Product { a, b, c, .. } = product;
                let stands = !a.is_general() || (b.is_general() && c.runs_down_columns());
                self.small_product(&if stands { *product } else { product.t() }, false)
            }
            Op::TriangularProduct(whole) if whole.count == 1 => {
                let Triangular { alpha, a, b, count, math } = with_triangle(*whole, Triangle::Upper);
                let beta = Coefficient::ZERO;
                self.small_product(&Product { alpha, a, b, beta, c: b, symmetrized: false, count, math }, true)
            }
            Op::Solve(system) if system.count == 1 && system.b.rows <= Lanes::ORDER => {
                let kernel = Small { method: Method::Solve, dtype: system.b.dtype };
                // A panel takes longer to start, and then fewer instructions for all but the least triangles.
                let is_brief = Lanes::blocks(system) <= 2 * self.gpu.multiprocessors as usize;
                let should = system.b.rows <= 4 || (system.b.rows <= 12 && is_brief);
                (is_near(&system.a) && is_near(&system.b) && self.takes(kernel, should))
                    .then(|| (kernel, Lanes::launch(system)))
            }
            _ => None,
        }
    }

    /// Whether `kernel` is chosen. When any is forced, the others stand aside.
    fn takes(&self, kernel: Small, should: bool) -> bool {
        kernel.exists() && if self.resources.forced.is_some() { self.is_forced(kernel) } else { should }
    }

    /// `product.b` is general.
    fn small_product(&self, product: &Product, in_place: bool) -> Option<(Small, Launch)> {
        let Product { a, b, c, .. } = product;
        if ![a, b, c].into_iter().all(is_near) {
            return None;
        }
        let dots = self.dots(product, in_place);
        let best = self.best_small(product, dots);
        let fits = |[down, across]: [usize; 2]| down.saturating_mul(across) <= MOST_BLOCKS;
        let launch = |method| match method {
            Method::Tile(share) => {
                let has_all_rows = c.is_general() && c.rows <= Tile::TALLEST && (in_place || c.rows <= share.side());
                let tile = if has_all_rows { Tile::with_rows(share, c.rows) } else { Tile::square(share) };
                let can = a.cols > 1 && c.cols > 1 && (has_all_rows || !in_place);
                (can && fits(tile.grid(product))).then(|| tile.launch(product))
            }
            _ => fits(dots.grid(product)).then(|| dots.launch(product)),
        };
        let methods = [Method::Dots].into_iter().chain([Share::One, Share::Four, Share::Sixteen].map(Method::Tile));
        let mut kernels = methods.map(|method| Small { method, dtype: c.dtype });
        let kernel = kernels.find(|&kernel| self.takes(kernel, best == Some(kernel.method)))?;
        Some((kernel, launch(kernel.method)?))
    }

    /// The fastest method, if one is faster than the kernels for large problems.
    fn best_small(&self, product: &Product, dots: Dots) -> Option<Method> {
        let Product { a, c, symmetrized, .. } = *product;
        let (k, dtype, in_place) = (a.cols, c.dtype, dots.in_place);
        let outputs = c.rows * c.cols / self.gpu.multiprocessors as usize;
        // The terms that each multiprocessor would load, and the trips to memory that a thread makes in turn.
        let work = outputs.saturating_mul(terms(&a).max(Dots::LOADS) << usize::from(symmetrized));
        let slices = (THREADS as usize >> usize::from(symmetrized)) / (dots.tile[0] * dots.tile[1]);
        let trips = terms(&a).div_ceil(slices * Dots::LOADS) * if in_place { c.rows.div_ceil(dots.tile[0]) } else { 1 };
        let dots_within = |most_work, most_trips| (work <= most_work && trips <= most_trips).then_some(Method::Dots);

        if k == 1 {
            return dots_within(2000, 1);
        }
        if c.cols == 1 {
            return match (a.structure.is_banded(), a.structure.mirror) {
                _ if in_place => dots_within(usize::MAX, 4),
                // Its other kernel always has a second launch.
                (false, Mirror::Symmetric | Mirror::Hermitian) => dots_within(16000, 6),
                (false, _) if !a.runs_down_columns() => dots_within(8000, 6),
                _ => dots_within(3500, 6),
            };
        }
        let is_single = dtype.real() == DType::F32;
        let share = match outputs {
            ..=512 => Share::One,
            _ if !is_single || c.rows <= 32 || outputs <= 3000 => Share::Four,
            _ => Share::Sixteen,
        };
        let tiles_pay = match c.is_general() {
            _ if dtype.is_half() => false,
            true if in_place => k <= 32 || (k <= Tile::TALLEST && is_single),
            true => k <= 24 || (k <= 32 && (is_single || share == Share::One)),
            false => k <= 4 || (k <= 32 && (is_single || share == Share::One)),
        };
        match tiles_pay {
            true => dots_within(1000, 2).or(Some(Method::Tile(share))),
            // With so few tiles, the other kernels cut k and add its parts in a second launch.
            false if !c.is_general() && c.rows <= 64 => dots_within(16000, 8),
            false => dots_within(4000, 4),
        }
    }

    fn dots(&self, product: &Product, in_place: bool) -> Dots {
        let (Product { a, c, .. }, multiprocessors) = (product, self.gpu.multiprocessors as usize);
        let threads = THREADS as usize >> usize::from(product.symmetrized);
        let [rows, cols] = [c.rows, c.cols].map(usize::next_power_of_two);
        // Enough slices for one trip to memory, unless that takes more than a wave.
        let room = (WAVE * multiprocessors * threads / (c.rows * c.cols)).clamp(1, threads);
        let slices = terms(a).div_ceil(Dots::LOADS).next_power_of_two().min(1 << room.ilog2());
        let reads_down = a.runs_down_columns() || a.structure.mirror != Mirror::None;
        let least_rows = rows.min(match reads_down {
            _ if in_place => threads,
            true => (c.rows * c.cols).div_ceil(multiprocessors).next_power_of_two().min(RUN),
            false => 1,
        });
        let outputs = (threads / slices).max(least_rows);
        // Square tiles cover a triangle with the least waste.
        let tall = if c.is_general() { outputs } else { least_rows.max(1 << outputs.ilog2().div_ceil(2)) };
        let tall = rows.min(tall.max(outputs / cols));
        Dots { tile: [tall, cols.min(outputs / tall)], in_place }
    }
}

/// Whether it is gemm with some depth, and more than one row and column.
fn is_plain(Product { a, b, c, .. }: &Product) -> bool {
    c.rows.min(c.cols).min(a.cols) > 1 && c.is_general() && a.is_general() && b.is_general()
}

/// The most terms in a sum.
fn terms(a: &Operand) -> usize {
    let band = a.structure.below.min(a.rows) + a.structure.above.min(a.cols);
    a.cols.min(1 + (band << usize::from(a.structure.mirror != Mirror::None)))
}

#[cfg(test)]
mod tests {
    use warpblas_core::{MathMode, Structure};

    use super::*;
    use crate::{Gpu, Plan, Resources, plan};

    fn planned(op: Op) -> Plan {
        plan(&op, Gpu { capability: (9, 0), multiprocessors: 132 }, Resources::default()).unwrap()
    }

    fn in_place(b: Operand) -> Op {
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let a = Operand { structure, ..Operand::contiguous(0, b.dtype, b.rows, b.rows) };
        Op::TriangularProduct(Triangular { alpha: Coefficient::ONE, a, b, count: 1, math: MathMode::Default })
    }

    #[test]
    fn a_tiny_triangle_multiplies_in_one_launch_with_no_scratch() {
        for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
            for (order, cols) in [2, 7, 16, 32].into_iter().flat_map(|order| [1, 9, 5000, 200_000].map(|n| (order, n)))
            {
                for b in [Operand::contiguous(0, dtype, order, cols), Operand::contiguous(0, dtype, cols, order).t()] {
                    let plan = planned(in_place(b));
                    assert_eq!((plan.steps.len(), plan.scratch_bytes), (1, 0), "{b:?}");
                }
            }
        }
    }

    #[test]
    fn offsets_beyond_32_bits_and_elements_off_their_alignment_go_elsewhere() {
        let of = |address, strides| Operand::strided(address, DType::C32, [3, 3], strides);
        for (b, is_small) in
            [(of(8, [1, 3]), true), (of(4, [1, 3]), false), (of(8, [1, 1 << 27]), false), (of(8, [-1 << 27, 1]), false)]
        {
            assert_eq!(planned(in_place(b)).steps[0].variant.name().starts_with("small"), is_small, "{b:?}");
        }
    }
}
