//! How the thin kernel shares a product out, and what that costs.

use warpblas_core::{Coefficient, DType, Operand, Product, Result};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::cost::{self, Offer, only_if};
use super::shapes::has_aligned_columns;
use crate::gemm::thin::{THREADS, Thin, Tiling};

/// The longest side of a product that one block can take whole.
const SMALL: usize = 64;
/// The multiply-adds that a multiprocessor does in about the time of a launch.
const BRIEF_WORK: f32 = 1e5;
/// The depths of a chunk, which are whole lines of the cache where they can be.
const DEPTHS: [u32; 12] = [512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 8];
/// A warp's worth of threads to a sum is enough to keep up with the memory.
const MOST_SLICES: u32 = 32;
/// A sum of this length takes longer than a second launch.
const SHALLOWEST_TO_SPREAD: usize = 640;
/// With fewer chunks to a block, a second launch costs more than cutting k saves.
const FEWEST_CHUNKS_TO_CUT: usize = 5;

const LAUNCH: f32 = 2800.0;
/// What a block waits for: each byte of its inputs, each 16-bit element that comes by itself, and each of c that it reads.
const BYTE_WAIT: f32 = 0.083;
const HALF_WAIT: f32 = 0.78;
const READ_WAIT: f32 = 1.48;
/// What a block takes of its multiprocessor: in all, for each multiply-add of a warp, for each element that moves by
/// itself, and for each byte of its slices' sums.
const BLOCK: f32 = 400.0;
const MULTIPLY_ADD: f32 = 0.27;
const SINGLE: f32 = 0.11;
const SUM_BYTE: f32 = 0.0087;

#[derive(Clone, Copy)]
pub(super) struct Sharing {
    kernel: Thin,
    tiling: Tiling,
}

impl Planner<'_> {
    /// `product.c` runs down its columns. It may make no offer if it could not beat the time of a `rival`.
    pub(super) fn thin_offer(&self, product: &Product, rival: f32) -> Option<Offer<Sharing>> {
        let (Product { a, b, c, .. }, (major, minor)) = (product, self.gpu.capability);
        // Only the launch that adds partial sums knows triangles.
        let takes_c = c.is_general() || c.rows.max(c.cols) <= SMALL;
        let each = cost::work(product) * cost::multiply_adds(c.dtype) / self.gpu.multiprocessors as f32;
        let least = LAUNCH + cost::overlapped([each / 32.0 * MULTIPLY_ADD, cost::memory_time(product), 0.0]);
        let is_hopeless = self.resources.forced.is_none() && least >= rival;
        if is_hopeless || !(takes_c && a.is_general() && b.is_general() && Target::Sm80.runs_on(major, minor)) {
            return None;
        }
        let kernels = [4, 8].map(|rows| Thin { dtype: c.dtype, rows });
        let kernel = self.choose(best_kernel(product, each), kernels.into_iter().filter(|kernel| kernel.exists()));
        let sharing @ Sharing { tiling, .. } = Sharing { kernel, tiling: self.thin_tiling(kernel, product) };
        let blocks = tiling.blocks(product).saturating_mul(tiling.parts as usize);
        (blocks <= i32::MAX as usize).then(|| self.offer(kernel, sharing, self.thin_time(sharing, blocks, product)))?
    }

    pub(super) fn thin(&mut self, Sharing { kernel, tiling }: Sharing, product: &Product) -> Result<()> {
        if tiling.parts == 1 && product.c.is_general() {
            self.push(kernel, kernel.launch(product, &tiling, false));
            return Ok(());
        }
        self.with_partial_sums(product, tiling.parts as usize, |planner, c| {
            planner.push(kernel, kernel.launch(&Product { c, beta: Coefficient::ZERO, ..*product }, &tiling, true));
            Ok(())
        })
    }

    fn thin_time(&self, Sharing { kernel, tiling }: Sharing, blocks: usize, product: &Product) -> f32 {
        let (Product { a, b, c, count, .. }, Tiling { tile, members, slices, parts, .. }) = (product, tiling);
        let (sides, depth) =
            ([cost::filled(c.rows, tile[0]), cost::filled(c.cols, tile[1])], a.cols as f32 / parts as f32);
        let [from_a, from_b, outputs] =
            [sides[0] * depth, sides[1] * depth, sides[0] * sides[1]].map(|each| each * members as f32);
        let singles = |operand: &Operand, elements: f32| {
            only_if(!has_aligned_columns(operand, *count) && !has_aligned_columns(&operand.t(), *count), elements)
        };
        let single_inputs = singles(a, from_a) + singles(b, from_b);
        let waiting = (from_a + from_b) * c.dtype.bytes() as f32 * BYTE_WAIT
            + only_if(c.dtype.is_half(), single_inputs * HALF_WAIT)
            + only_if(cost::reads_c(product), outputs * READ_WAIT);

        let share = kernel.share().iter().product::<u32>();
        let warps = (tile[0] * tile[1] / share * slices * members).div_ceil(32);
        let working = BLOCK
            + (warps * share) as f32 * depth / slices as f32 * cost::multiply_adds(c.dtype) * MULTIPLY_ADD
            + (single_inputs + singles(c, outputs)) * SINGLE
            + outputs * (slices as usize * c.dtype.scalar().bytes()) as f32 * SUM_BYTE;
        let load = self.load(blocks, kernel.resident_blocks());
        // A triangle takes the second launch even in one part.
        let adding =
            cost::adding_time((parts as usize).max(2 * usize::from(!c.is_general())), cost::sum_bytes(product));
        LAUNCH + cost::overlapped([load.waves * waiting, load.blocks * working, cost::memory_time(product)]) + adding
    }

    fn thin_tiling(&self, kernel: Thin, product: &Product) -> Tiling {
        let (k, multiprocessors) = (product.a.cols, self.gpu.multiprocessors as usize);
        let tile = self.spread(product, largest_tile(kernel, product));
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
        let wave =
            multiprocessors * if blocks == 1 && kernel.rows == 8 { 3 } else { kernel.resident_blocks() as usize };
        // Either one wave, or so many that a last one which is nearly empty does not matter.
        let parts = match blocks <= wave / 2 {
            true => (wave / blocks).min(chunks / 2),
            false => (4 * wave).div_ceil(blocks).min(chunks / 16).max(1),
        };
        Tiling { parts: parts as u32, ..whole }
    }

    /// Halves a tile until a small product has a block for most multiprocessors. Its threads then share k.
    fn spread(&self, product: &Product, mut tile: [u32; 2]) -> [u32; 2] {
        let sharers = product.count.saturating_mul(product.a.cols.div_ceil(DEPTHS[0] as usize));
        loop {
            let tiles = [product.c.rows.div_ceil(tile[0] as usize), product.c.cols.div_ceil(tile[1] as usize)];
            let (blocks, side) =
                (tiles.into_iter().fold(sharers, usize::saturating_mul), usize::from(tile[1] >= tile[0]));
            // With short sums the time goes on c, of which a thread then has less to wait for.
            let quarters = if product.a.cols <= 32 && tile[0] * tile[1] > 1024 { 10 } else { 3 };
            if blocks >= self.gpu.multiprocessors as usize * quarters / 4 || tile[side] <= 8 {
                return tile;
            }
            tile[side] = tile[side].next_power_of_two() / 2;
        }
    }
}

/// For a product of which a multiprocessor gets `work` multiply-adds of `f32`.
fn best_kernel(product: &Product, work: f32) -> Thin {
    let ([m, n, k], dtype) = ([product.c.rows, product.c.cols, product.a.cols], product.c.dtype);
    // Four rows of f64 keep up with the memory unless each element is used many times.
    let gains = dtype == DType::F32 || (m.min(n).min(k) > 8 && m.max(n).max(k) > 32);
    let wastes_little = m.next_multiple_of(8) <= m.next_multiple_of(4) + m / 8;
    let tall = Thin { dtype, rows: 8 };
    let is_better = gains && wastes_little && work > BRIEF_WORK && (k > 16 || m.min(n) <= 32);
    if tall.exists() && is_better { tall } else { Thin { dtype, rows: 4 } }
}

/// All of c's short side if it is small, and as much of the long one as there are threads and room for.
fn largest_tile(kernel: Thin, product: &Product) -> [u32; 2] {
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
    use warpblas_core::Op;

    use super::*;
    use crate::plan::fixtures::{H100, product};
    use crate::variant::Family;
    use crate::{Plan, Resources, plan};

    #[test]
    fn thin_shapes_fill_the_gpu_whatever_the_scratch() {
        for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
            for sizes in [[3, 3, 3, 1 << 20], [1 << 22, 7, 20, 1], [5, 7, 1 << 24, 1], [9000, 8, 7000, 1]] {
                let op = Op::Product(product(dtype, sizes));
                let resources = Resources { forced: Some("gemm_thin"), ..Resources::default() };
                let planned = |scratch_limit| plan(&op, H100, Resources { scratch_limit, ..resources }).unwrap();
                let (ample, first) = (planned(1 << 30), planned(0).steps.remove(0));
                assert!(first.variant.name().starts_with("gemm_thin") && first.launch.blocks >= 132, "{sizes:?}");
                assert!(ample.steps[0] == first && ample.scratch_bytes <= 32 << 20, "{sizes:?}");
            }
        }
    }

    #[test]
    fn every_tiling_has_the_threads_and_the_room_that_it_needs() {
        let planner = Planner { gpu: H100, resources: Resources::default(), scratch_held: 0, plan: Plan::default() };
        let sides = [2, 3, 5, 8, 12, 20, 33, 60, 64, 65, 100, 1000, 1 << 20];
        let shapes = sides.into_iter().flat_map(|m| sides.into_iter().flat_map(move |n| sides.map(|k| [m, n, k])));
        for ([m, n, k], count) in shapes.flat_map(|shape| [(shape, 1), (shape, 100_000)]) {
            for kernel in Thin::all() {
                let product = product(kernel.dtype, [m, n, k, count]);
                let tiling @ Tiling { tile, members, depth, slices, parts } = planner.thin_tiling(kernel, &product);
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
