//! Candidates of the skinny kernel, and how it shares a product out.

use warpblas_core::{Coefficient, Operand, Product, Result};
use warpblas_ptx::ir::Target;

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::problem::{Problem, filled, flag};
use super::split_k;
use crate::cost::{Pass, Work};
use crate::gemm::skinny::{Skinny, THREADS, Tiling};
use crate::plan::shapes::is_unaligned;
use crate::plan::{Gpu, Planner};

/// The longest side of a product that one block can take whole.
const SMALL: usize = 64;
/// The depths of a chunk, which are whole lines of the cache where they can be.
const DEPTHS: [u32; 12] = [512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 8];
/// A warp's worth of threads to a sum is enough to keep up with the memory.
const MOST_SLICES: u32 = 32;
/// A sum of this length takes longer than a second launch.
const SHALLOWEST_TO_SPREAD: usize = 640;
/// With fewer chunks to a block, a second launch costs more than cutting k saves.
const FEWEST_CHUNKS_TO_CUT: usize = 5;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let Product { a, b, c, .. } = problem.product();
    // Only the launch that adds partial sums knows triangles.
    let takes_c = c.is_general() || c.rows.max(c.cols) <= SMALL;
    if !(problem.is_plain() && takes_c && a.is_general() && b.is_general() && gpu.runs(Target::Sm80)) {
        return;
    }
    let transposed = !c.runs_down_columns();
    let problem = &problem.transposed_if(transposed);
    for kernel in [4, 8].map(|rows| Skinny { dtype: c.dtype, rows }).into_iter().filter(|kernel| kernel.exists()) {
        let tiling = tiling(kernel, problem.product(), gpu.multiprocessors as usize);
        let parts = tiling.parts as usize;
        if tiling.blocks(problem.product()).saturating_mul(parts) <= i32::MAX as usize {
            let pass =
                Pass::new(kernel, Skinny { dtype: priced_as(c.dtype), ..kernel }, work(kernel, tiling, problem, gpu));
            let adding = (parts > 1 || !c.is_general()).then(|| split_k::adding(problem, parts, gpu));
            let launcher =
                move |planner: &mut Planner<'_>, problem: &Problem| launch(planner, kernel, tiling, problem.product());
            all.push(Candidate {
                parts,
                transposed,
                ..Candidate::new(Arithmetic::Fma, [pass].into_iter().chain(adding), launcher)
            });
        }
    }
}

fn launch(planner: &mut Planner<'_>, kernel: Skinny, tiling: Tiling, product: &Product) -> Result<()> {
    if tiling.parts == 1 && product.c.is_general() {
        planner.push(kernel, kernel.launch(product, &tiling, false));
        return Ok(());
    }
    planner.with_partial_sums(product, tiling.parts as usize, |planner, c| {
        planner.push(kernel, kernel.launch(&Product { c, beta: Coefficient::ZERO, ..*product }, &tiling, true));
        Ok(())
    })
}

fn work(kernel: Skinny, tiling: Tiling, problem: &Problem, gpu: &Gpu) -> Work {
    let (product @ Product { a, b, c, count, .. }, parts) = (problem.product(), tiling.parts as usize);
    let Tiling { tile, members, slices, .. } = tiling;
    let ([height, width], depth) = ([filled(c.rows, tile[0]), filled(c.cols, tile[1])], a.cols as f64 / parts as f64);
    let [from_a, from_b, outputs] =
        [height * depth, width * depth, height * width].map(|each| each * f64::from(members));
    // Elements of these move one by one.
    let singles = |operand: &Operand| flag(is_unaligned(operand, *count));
    let warps = (tile[0] * tile[1] / kernel.share().iter().product::<u32>() * slices * members).div_ceil(32);
    let each_k = depth / f64::from(slices);
    let own = [
        (depth / f64::from(tiling.depth)).ceil(),
        from_a + from_b,
        from_a * singles(a) + from_b * singles(b),
        problem.lines_along_k([from_a, from_b]),
        each_k,
        each_k * f64::from(warps),
        outputs * f64::from(slices),
        outputs * singles(c),
        f64::from(slices),
        f64::from(members),
        width * f64::from(members),
    ];
    let (blocks, traffic) = ((tiling.blocks(product) * parts) as f64, split_k::traffic(problem, parts));
    Work::new(gpu.multiprocessors, blocks, kernel.resident_blocks(), traffic, own)
}

fn tiling(kernel: Skinny, product: &Product, multiprocessors: usize) -> Tiling {
    let (k, tile) = (product.a.cols, spread(product, largest_tile(kernel, product), multiprocessors));
    let whole_k = (k <= 2 * DEPTHS[0] as usize).then_some(k as u32);
    let mut depths = whole_k.into_iter().chain(DEPTHS.into_iter().filter(|&depth| (depth as usize) < k));
    // Where few blocks have long sums, what counts is how long each takes: they get one short chunk each.
    let tiles = Tiling { tile, members: 1, depth: 0, slices: 1, parts: 1 }.blocks(product);
    let spare = if k >= SHALLOWEST_TO_SPREAD && tiles <= multiprocessors { 2 * multiprocessors / tiles } else { 1 };
    let deepest = k.div_ceil(spare).max(SMALL) as u64;
    let fits = |&depth: &u32| u64::from(depth) <= deepest && kernel.room(product, tile, depth) > 0;
    let depth = depths.find(fits).expect("the least depth fits any tile");

    let teams = THREADS / (tile[0] * tile[1] / kernel.share().iter().product::<u32>());
    let members = product.count.div_ceil(2 * multiprocessors).min(teams as usize) as u32;
    let members = members.min(kernel.room(product, tile, depth));
    let slices = (teams / members).min(depth.div_ceil(8)).min(MOST_SLICES);
    let whole = Tiling { tile, members, depth, slices, parts: 1 };

    let (blocks, chunks) = (whole.blocks(product), k.div_ceil(depth as usize));
    if spare > 1 && chunks <= 2 * spare {
        return Tiling { parts: chunks as u32, ..whole };
    }
    if members > 1 || chunks < FEWEST_CHUNKS_TO_CUT {
        return whole;
    }
    // Three blocks of the faster kernel fill a multiprocessor, and leave fewer sums for the second launch.
    let wave = multiprocessors * if blocks == 1 && kernel.rows == 8 { 3 } else { kernel.resident_blocks() as usize };
    // Either one wave, or so many that a last one which is nearly empty does not matter.
    let parts = match blocks <= wave / 2 {
        true => (wave / blocks).min(chunks / 2),
        false => (4 * wave).div_ceil(blocks).min(chunks / 16).max(1),
    };
    Tiling { parts: parts as u32, ..whole }
}

/// Halves a tile until a small product has a block for most multiprocessors. Its threads then share k.
fn spread(product: &Product, mut tile: [u32; 2], multiprocessors: usize) -> [u32; 2] {
    let sharers = product.count.saturating_mul(product.a.cols.div_ceil(DEPTHS[0] as usize));
    loop {
        let tiles = [product.c.rows.div_ceil(tile[0] as usize), product.c.cols.div_ceil(tile[1] as usize)];
        let (blocks, side) = (tiles.into_iter().fold(sharers, usize::saturating_mul), usize::from(tile[1] >= tile[0]));
        // With short sums the time goes on c, of which a thread then has less to wait for.
        let quarters = if product.a.cols <= 32 && tile[0] * tile[1] > 1024 { 10 } else { 3 };
        if blocks >= multiprocessors * quarters / 4 || tile[side] <= 8 {
            return tile;
        }
        tile[side] = tile[side].next_power_of_two() / 2;
    }
}

/// All of c's short side if it is small, and as much of the long one as there are threads and room for.
fn largest_tile(kernel: Skinny, product: &Product) -> [u32; 2] {
    let (sizes, share, k) = ([product.c.rows, product.c.cols], kernel.share(), product.a.cols);
    let (short, long) = if sizes[0] < sizes[1] && sizes[0] <= SMALL { (0, 1) } else { (1, 0) };
    let mut tile = [0; 2];
    tile[short] = if sizes[short] <= SMALL { (sizes[short] as u32).next_multiple_of(share[short]) } else { 32 };
    let mut longest = THREADS / (tile[short] / share[short]) * share[long];
    if k > SMALL {
        // Shared memory is better spent on depth, over which a chunk spreads its fixed costs.
        longest = longest.min(SMALL as u32);
    }
    loop {
        tile[long] = match sizes[long] <= longest as usize {
            true => (sizes[long] as u32).next_multiple_of(share[long]),
            false => 1 << longest.ilog2(),
        };
        if k > SMALL || tile[long] <= SMALL as u32 || kernel.room(product, tile, k as u32) > 0 {
            return tile;
        }
        longest = tile[long].next_power_of_two() / 2;
    }
}

#[cfg(test)]
mod tests {
    use warpblas_core::{DType, Op};

    use super::*;
    use crate::plan::fixtures::{h100, product};
    use crate::variant::Family;
    use crate::{Resources, plan};

    #[test]
    fn skinny_shapes_fill_the_gpu_whatever_the_scratch() {
        for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
            for sizes in [[3, 3, 3, 1 << 20], [1 << 22, 7, 20, 1], [5, 7, 1 << 24, 1], [9000, 8, 7000, 1]] {
                let op = Op::Product(product(dtype, sizes));
                let resources = Resources { forced: Some("gemm_skinny"), ..Resources::default() };
                let planned = |scratch_limit| plan(&op, h100(), Resources { scratch_limit, ..resources }).unwrap();
                let (ample, first) = (planned(1 << 30), planned(0).steps.remove(0));
                assert!(first.variant.name().starts_with("gemm_skinny") && first.launch.blocks >= 132, "{sizes:?}");
                assert!(ample.steps[0] == first && ample.scratch_bytes <= 32 << 20, "{sizes:?}");
            }
        }
    }

    #[test]
    fn every_tiling_has_the_threads_and_the_room_that_it_needs() {
        let sides = [2, 3, 5, 8, 12, 20, 33, 60, 64, 65, 100, 1000, 1 << 20];
        let shapes = sides.into_iter().flat_map(|m| sides.into_iter().flat_map(move |n| sides.map(|k| [m, n, k])));
        for ([m, n, k], count) in shapes.flat_map(|shape| [(shape, 1), (shape, 100_000)]) {
            for kernel in Skinny::all() {
                let product = product(kernel.dtype, [m, n, k, count]);
                let tiling @ Tiling { tile, members, depth, slices, parts } = tiling(kernel, &product, 132);
                let [down, across] = kernel.share();
                let threads = tile[0] / down * (tile[1] / across) * slices * members;
                let is_sound = tile[0] % down == 0
                    && tile[1] % across == 0
                    && (1..=THREADS).contains(&threads)
                    && members <= kernel.room(&product, tile, depth)
                    && (depth as usize == k || depth % 4 == 0)
                    && (parts == 1 || members == 1);
                assert!(is_sound, "{tiling:?} of {kernel:?} for {m} x {n} x {k}, {count} times");
            }
        }
    }
}
