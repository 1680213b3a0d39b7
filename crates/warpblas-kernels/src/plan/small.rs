//! Which products and solves get the kernels for small problems, and how their threads are dealt out.
//!
//! The limits are where the times of two kernels cross on an H100, counted for each multiprocessor.

use warpblas_core::{Coefficient, DType, Mirror, Op, Operand, Product, Triangle, Triangular};
use warpblas_ptx::Launch;

use super::Planner;
use super::shapes::has_aligned_columns;
use crate::Variant;
use crate::small::{Dots, Lanes, Method, Share, Small, THREADS, Tile, is_near};
use crate::solve::with_triangle;

/// The most blocks of a launch.
const MOST_BLOCKS: usize = 1 << 20;
/// The blocks for each multiprocessor that all run at once.
const WAVE: usize = 4;
/// Rows of a matrix that neighbouring threads read together, if its columns run along memory.
const RUN: usize = 4;

impl Planner<'_> {
    /// The one launch that does all of `op`, if it is small.
    pub(super) fn small(&self, op: &Op) -> Option<(Small, Launch)> {
        match op {
            // These kernels apply alpha last, and LAPACK gives syr a pivot whose square may be out of range.
            Op::Product(product) if super::update::is_update(product) => None,
            Op::Product(product @ Product { a, b, c, count, .. }) => {
                // Tensor cores have the plain products in 16 bits, and only plain batches gain here.
                let is_wanted = if is_plain(product) { !c.dtype.is_half() } else { *count == 1 };
                if !is_wanted {
                    return None;
                }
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
                (is_near(&system.a, 1) && is_near(&system.b, 1) && self.takes(kernel, should))
                    .then(|| (kernel, Lanes::launch(system)))
            }
            _ => None,
        }
    }

    /// Whether `kernel` is chosen. Those for small problems stand aside when any other is forced.
    pub(super) fn takes(&self, kernel: impl Into<Variant>, should: bool) -> bool {
        if self.resources.forced.is_some() { self.is_forced(kernel) } else { should }
    }

    /// `product.b` is general.
    fn small_product(&self, product: &Product, in_place: bool) -> Option<(Small, Launch)> {
        let Product { a, b, c, count, .. } = product;
        if ![a, b, c].into_iter().all(|operand| is_near(operand, *count)) {
            return None;
        }
        let dots = self.dots(product, in_place);
        let best = if is_plain(product) { self.best_plain(product, dots) } else { self.best_small(product, dots) };
        let methods = [Method::Dots].into_iter().chain([Share::One, Share::Four, Share::Sixteen].map(Method::Tile));
        let mut kernels = methods.map(|method| Small { method, dtype: c.dtype }).filter(|kernel| kernel.exists());
        let kernel = kernels.find(|&kernel| self.takes(kernel, best == Some(kernel.method)))?;

        let fits = |grid| blocks(grid, product) <= MOST_BLOCKS;
        let launch = match kernel.method {
            Method::Tile(share) => {
                let (tile, product) = tiled(share, product, in_place)?;
                fits(tile.grid(&product)).then(|| tile.launch(&product))
            }
            _ => fits(dots.grid(product)).then(|| dots.launch(product)),
        };
        Some((kernel, launch?))
    }

    /// The outputs for each multiprocessor.
    fn outputs_each(&self, product: &Product) -> usize {
        product.c.rows * product.c.cols * product.count / self.gpu.multiprocessors as usize
    }

    /// [`Method::Dots`], unless a multiprocessor would load more terms, or a thread make more trips to memory in turn.
    fn dots_within(&self, product: &Product, dots: Dots, [most_terms, most_trips]: [usize; 2]) -> Option<Method> {
        let (depth, pair) = (terms(&product.a), usize::from(product.symmetrized));
        let slices = (THREADS as usize >> pair) / (dots.tile[0] * dots.tile[1]);
        let passes = if dots.in_place { product.c.rows.div_ceil(dots.tile[0]) } else { 1 };
        let is_brief = self.outputs_each(product) * (depth.max(Dots::LOADS) << pair) <= most_terms;
        (is_brief && depth.div_ceil(slices * Dots::LOADS) * passes <= most_trips).then_some(Method::Dots)
    }

    /// The fastest method for gemm, if one is faster than the kernels for large problems.
    fn best_plain(&self, product: &Product, dots: Dots) -> Option<Method> {
        let (Product { a, c, beta, count, .. }, multiprocessors) = (product, self.gpu.multiprocessors as usize);
        let is_deep = a.cols > 32;
        let limits = match a.cols {
            // A tile so narrow takes many steps over k.
            _ if c.rows.min(c.cols) <= 4 && *count == 1 => [5000, 4],
            ..=16 => [1000, 2],
            17..=32 => [2000, 2],
            // With so few tiles, the other kernels cut k and add its parts in a second launch.
            _ if a.cols >= 256 && c.rows * c.cols * count <= 64 * 64 => [16000, 6],
            _ => [5000, 4],
        };
        // A block has one product of a batch, however small that is.
        let dots = self.dots_within(product, dots, limits).filter(|_| *count <= 2 * multiprocessors);
        if dots.is_some() || is_deep || *count > WAVE * multiprocessors {
            return dots;
        }
        let has_blocks = |share, most: usize| {
            tiled(share, product, false)
                .is_some_and(|(tile, product)| blocks(tile.grid(&product), &product) <= most * multiprocessors)
        };
        // Sixteen outputs would be read in four trips.
        let is_single = c.dtype.real() == DType::F32;
        let [of_four, of_sixteen] = match (is_single, *beta == Coefficient::ZERO) {
            (true, true) if c.rows.min(c.cols) > 32 => [if a.cols <= 8 { 1 } else { 3 }, 2],
            (true, false) => [10, 0],
            _ => [3, 0],
        };
        let of_one = match a.cols {
            17.. => 1,
            _ if c.rows.max(c.cols) <= Share::One.side() => WAVE,
            _ => 2,
        };
        // Each with the most blocks for a multiprocessor.
        let shares = [(Share::One, of_one), (Share::Four, of_four), (Share::Sixteen, of_sixteen)];
        shares.into_iter().find(|&(share, most)| has_blocks(share, most)).map(|(share, _)| Method::Tile(share))
    }

    /// The same for any other product.
    fn best_small(&self, product: &Product, dots: Dots) -> Option<Method> {
        let Product { a, c, beta, symmetrized, .. } = *product;
        let (k, dtype, in_place, outputs) = (a.cols, c.dtype, dots.in_place, self.outputs_each(product));
        let dots_within = |limits| self.dots_within(product, dots, limits);
        if k == 1 {
            return dots_within([2800, 1]);
        }
        if c.cols == 1 {
            // The other kernels take longer over lines that are not aligned.
            let is_aligned = has_aligned_columns(&a, 1) || has_aligned_columns(&a.t(), 1);
            return dots_within(match (a.structure.is_banded(), a.structure.mirror) {
                _ if in_place => [usize::MAX, 4],
                // Its other kernel always has a second launch.
                (false, Mirror::Symmetric | Mirror::Hermitian) => [16000, 6],
                (false, _) if !a.runs_down_columns() => {
                    if is_aligned {
                        [8000, 6]
                    } else {
                        [13000, 8]
                    }
                }
                (false, _) if !is_aligned && k <= 512 => [6000, 8],
                _ => [3500, 4],
            });
        }

        // In 64 bits the tensor cores soon overtake the tiles, unless they need a copy.
        let is_single = matches!(dtype, DType::F32 | DType::C32);
        let share = match (c.is_general(), k) {
            _ if dtype.is_half() => None,
            (true, ..=16) if outputs <= 600 => Some(Share::One),
            (true, 17..=32) if outputs <= 200 && !in_place => Some(Share::One),
            (true, ..=24) => Some(Share::Four),
            (true, ..=32) => (is_single || in_place).then_some(Share::Four),
            (true, ..=Tile::TALLEST) if is_single && outputs <= 1200 => Some(Share::Four),
            (true, ..=Tile::TALLEST) => (dtype == DType::C32 || (is_single && in_place)).then_some(Share::Sixteen),
            (false, ..=16) if outputs <= if k <= 8 || !is_single { 1000 } else { 400 } => Some(Share::One),
            (false, 17..=32) if outputs <= 200 => Some(Share::One),
            (false, ..=4) if !is_single => Some(Share::Four),
            (false, ..=16) if !is_single && symmetrized && outputs <= 4000 => Some(Share::Four),
            (false, ..=32) if is_single => match (dtype, outputs) {
                (DType::F32, 16000..) if !symmetrized || k > 8 => None,
                // Sixteen outputs are read in four trips.
                (_, ..=30000) if beta != Coefficient::ZERO => Some(Share::Four),
                (DType::F32, ..=2000) | (DType::C32, ..=4000) => Some(Share::Four),
                _ => Some(Share::Sixteen),
            },
            _ => None,
        };
        let limits = match share {
            Some(_) if k <= 16 => [1000, 2],
            Some(_) if k <= 32 => [2000, 2],
            // With so few tiles, the other kernels cut k and add its parts in a second launch.
            None if !c.is_general() && c.rows <= 64 => [16000, 8],
            None if dtype.is_half() => [10000, 6],
            _ => [4000, 4],
        };
        dots_within(limits).or(share.map(Method::Tile))
    }

    fn dots(&self, product: &Product, in_place: bool) -> Dots {
        let (Product { a, c, .. }, multiprocessors) = (product, self.gpu.multiprocessors as usize);
        let threads = THREADS as usize >> usize::from(product.symmetrized);
        let [rows, cols] = [c.rows, c.cols].map(usize::next_power_of_two);
        // Enough slices for one trip to memory, unless that takes more than a wave.
        let all = c.rows * c.cols * product.count;
        let room = (WAVE * multiprocessors * threads / all).clamp(1, threads);
        let slices = terms(a).div_ceil(Dots::LOADS).next_power_of_two().min(1 << room.ilog2());
        let reads_down = a.runs_down_columns() || a.structure.mirror != Mirror::None;
        let least_rows = rows.min(match reads_down {
            _ if in_place => threads,
            true => all.div_ceil(multiprocessors).next_power_of_two().min(RUN),
            false => 1,
        });
        let outputs = (threads / slices).max(least_rows);
        // Square tiles cover a triangle with the least waste.
        let tall = if c.is_general() { outputs } else { least_rows.max(1 << outputs.ilog2().div_ceil(2)) };
        let tall = rows.min(tall.max(outputs / cols));
        Dots { tile: [tall, cols.min(outputs / tall)], in_place }
    }
}

/// The tile for `product` if it can have one, and the product turned to suit it.
fn tiled(share: Share, product: &Product, in_place: bool) -> Option<(Tile, Product)> {
    let product = if is_plain(product) && product.c.rows > product.c.cols { product.t() } else { *product };
    let Product { a, c, .. } = product;
    let has_all_rows = c.is_general() && c.rows <= if in_place { Tile::TALLEST } else { share.side() };
    let tile = if has_all_rows { Tile::with_rows_of(share, &c) } else { Tile::square(share) };
    (a.cols > 1 && c.cols > 1 && (has_all_rows || !in_place)).then_some((tile, product))
}

fn blocks([down, across]: [usize; 2], product: &Product) -> usize {
    down * across * product.count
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
    use crate::plan::fixtures::{H100, product};
    use crate::{Plan, Resources, plan};

    fn planned(op: Op) -> Plan {
        plan(&op, H100, Resources::default()).unwrap()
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
    fn gemm_is_small_only_while_it_is_brief() {
        for ([m, n, k, count], is_small) in [
            ([8, 8, 8, 1], true),
            ([320, 768, 24, 1], true),
            ([13, 13, 13, 400], true),
            ([256, 256, 256, 1], false),
            ([1 << 22, 16, 16, 1], false),
            ([16, 16, 1 << 22, 1], false),
            ([4, 4, 4, 1 << 21], false),
        ] {
            let plan = planned(Op::Product(product(DType::F32, [m, n, k, count])));
            assert_eq!(plan.steps[0].variant.name().starts_with("small"), is_small, "{m} x {n} x {k}, {count} times");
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
