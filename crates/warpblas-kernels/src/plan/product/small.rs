//! Candidates of the kernels for small problems, and how their threads are dealt out.

use warpblas_core::{Mirror, Operand, Product, Triangle};

use super::candidate::{Arithmetic, Candidate, input_priced_as};
use super::problem::{Problem, Scope, filled, flag, straddles, terms};
use crate::cost::{Pass, Work};
use crate::plan::{Gpu, Planner};
use crate::small::{Dots, Footprint, Scheme, Share, Small, THREADS, is_near};
use crate::solve::with_triangle;

/// The most blocks of a launch.
const MOST_BLOCKS: usize = 1 << 20;
/// The blocks for each multiprocessor that all run at once.
const WAVE: usize = 4;
/// Rows of a matrix that neighbouring threads read together, if its columns run along memory.
const RUN: usize = 4;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let (Product { a, b, c, count, .. }, in_place) = (problem.product(), problem.scope == Scope::InPlace);
    let is_general = [a, b, c].into_iter().all(Operand::is_general);
    let can = (in_place || problem.scope == Scope::Whole) && problem.matmul.is_plain() && (is_general || *count == 1);
    if !(can && [a, b, c].into_iter().all(|operand| is_near(operand, *count))) {
        return;
    }
    // Only a may be structured.
    let transposed = a.is_general() && !(b.is_general() && c.runs_down_columns());
    let kernel = |scheme| Small { scheme, dtype: c.dtype };
    let pass = |scheme, work| {
        Pass::new(kernel(scheme), Small { scheme, dtype: input_priced_as(if transposed { b } else { a }) }, work)
    };

    let upright = &problem.transposed_if(transposed);
    let (dots, small) = (dots(upright.product(), in_place, gpu.multiprocessors as usize), kernel(Scheme::Dots));
    if let Some(work) = dots_work(small, dots, upright, gpu) {
        let Product { a, c, .. } = upright.product();
        let role = if a.structure.is_banded() {
            "band"
        } else if c.cols == 1 {
            "vector"
        } else {
            ""
        };
        let pass = pass(Scheme::Dots, work).in_role(role);
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
            planner.push(small, dots.launch(&prepared(problem)));
            Ok(())
        };
        all.push(Candidate { transposed, ..Candidate::new(Arithmetic::Fma, [pass], launcher) });
    }

    let transposed = transposed ^ (is_general && upright.product().c.rows > upright.product().c.cols);
    let upright = &problem.transposed_if(transposed);
    for share in [Share::One, Share::Four, Share::Sixteen] {
        let small = kernel(Scheme::Tile(share));
        let Some(tile) = tile(share, upright.product(), in_place).filter(|_| small.exists()) else { continue };
        let Some(work) = tile_work(small, tile, upright, gpu) else { continue };
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
            planner.push(small, tile.launch(&prepared(problem)));
            Ok(())
        };
        all.push(Candidate { transposed, ..Candidate::new(Arithmetic::Fma, [pass(small.scheme, work)], launcher) });
    }
}

/// In place, these kernels go down the rows of an upper triangle.
fn prepared(problem: &Problem) -> Product {
    match problem.scope {
        Scope::InPlace => *Problem::from(with_triangle(problem.triangular(), Triangle::Upper)).product(),
        _ => *problem.product(),
    }
}

fn dots(product: &Product, in_place: bool, multiprocessors: usize) -> Dots {
    let Product { a, c, .. } = product;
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

fn dots_work(kernel: Small, dots: Dots, problem: &Problem, gpu: &Gpu) -> Option<Work> {
    let (product @ Product { a, b, c, .. }, [rows, cols]) = (problem.product(), dots.tile);
    let threads = THREADS as usize >> usize::from(product.symmetrized);
    let slices = threads / (rows * cols);
    let rounds = if dots.in_place { c.rows.div_ceil(rows) as f64 } else { 1.0 };
    let [loads, trips] = [slices, slices * Dots::LOADS].map(|at_once| terms(a).div_ceil(at_once) as f64 * rounds);
    // The lines of the cache that one load of a warp touches, which has so many outputs and slices.
    let down = rows.min(threads / 8);
    let across = cols.min(threads / 8 / down);
    let deep = threads / 8 / (down * across);
    let lines = |input: Operand, side: usize| {
        let (run, runs) = if input.runs_down_columns() { (side, deep) } else { (deep, side) };
        let pitch = input.row_stride.unsigned_abs().max(input.col_stride.unsigned_abs()).max(run);
        (runs * (run * input.dtype.bytes()).div_ceil(128))
            .min((runs * pitch.min(128) * input.dtype.bytes()).div_ceil(128)) as f64
    };
    let mirrored = flag(a.structure.mirror != Mirror::None) * lines(a.t(), down);
    let own = [
        trips,
        rounds,
        loads,
        loads * lines(*a, down),
        loads * lines(b.t(), across),
        loads * mirrored,
        loads * flag(problem.has_zeros()),
        rounds * problem.reads_c(),
        rounds * f64::from(deep.ilog2()),
        rounds * flag(slices > deep),
        loads * lines(*a, down) * (1.0 - straddles(a, 1024))
            + loads * lines(b.t(), across) * (1.0 - straddles(b, 1024)),
        loads * flag(product.symmetrized),
    ];
    work(kernel, dots.grid(product), problem, gpu, own)
}

/// The tile for `product`, if it can have one.
fn tile(share: Share, Product { a, c, .. }: &Product, in_place: bool) -> Option<Footprint> {
    let has_all_rows = c.is_general() && c.rows <= if in_place { Footprint::TALLEST } else { share.side() };
    let tile = if has_all_rows { Footprint::with_rows_of(share, c) } else { Footprint::square(share) };
    (a.cols > 1 && c.cols > 1 && (has_all_rows || !in_place)).then_some(tile)
}

fn tile_work(kernel: Small, tile: Footprint, problem: &Problem, gpu: &Gpu) -> Option<Work> {
    let product @ Product { a, c, .. } = problem.product();
    let depth = (a.cols << usize::from(product.symmetrized)) as f64;
    let steps = (a.cols.div_ceil(tile.deepest_step()) << usize::from(product.symmetrized)) as f64;
    let [height, width] = [filled(c.rows, tile.sides[0] as u32), filled(c.cols, tile.sides[1] as u32)];
    let along_k = problem.lines_along_k([height, width]);
    let own = [
        steps,
        depth,
        depth * (height + width),
        depth * along_k,
        steps * flag(!a.is_general()),
        problem.reads_c(),
        flag(!c.is_general()),
    ];
    work(kernel, tile.grid(product), problem, gpu, own)
}

fn work<const N: usize>(
    kernel: Small,
    [down, across]: [usize; 2],
    problem: &Problem,
    gpu: &Gpu,
    own: [f64; N],
) -> Option<Work> {
    let Product { c, count, .. } = problem.product();
    // The blocks outside a triangle end at once.
    let blocks = if c.is_general() { down * across * count } else { (down * across + down.max(across)) / 2 };
    (down * across * count <= MOST_BLOCKS)
        .then(|| Work::new(gpu.multiprocessors, blocks as f64, kernel.resident_blocks(), problem.traffic(), own))
}

#[cfg(test)]
mod tests {
    use warpblas_core::{Coefficient, DType, MathMode, Op, Structure, Triangular};

    use super::*;
    use crate::plan::fixtures::{h100, product};
    use crate::{Plan, Resources, plan};

    fn planned(op: Op) -> Plan {
        plan(&op, h100(), Resources::default()).unwrap()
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
            // In other modes the tensor cores take these.
            let plan =
                planned(Op::Product(Product { math: MathMode::Pedantic, ..product(DType::F32, [m, n, k, count]) }));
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
