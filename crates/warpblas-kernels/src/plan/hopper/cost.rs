//! What a product costs on the wgmma kernels, in nanoseconds on an H100, and so which tile it gets.

use warpblas_core::{DType, Mirror, Product};

use super::Planner;
use crate::gemm::hopper::{Epilogue, Grid, Hopper, Major, Method, Tile};
use crate::gemm::partial::PartialSums;

/// Bytes a nanosecond: from memory for the whole GPU, and from the L2 cache for one multiprocessor.
const MEMORY_RATE: f32 = 3000.0;
const CACHE_RATE: f32 = 100.0;
/// So much is likely to be in the L2 cache.
const CACHED_BYTES: f32 = 16e6;
/// What the tensor cores take for one step of one element of a tile, and what any step takes at least.
const STEP_TIME: f32 = 0.017;
const SHORTEST_STEP: f32 = 150.0;
/// Starting and ending a cluster.
const CLUSTER_LATENCY: f32 = 300.0;
/// The launch that adds the parts of k.
const PARTS_LATENCY: f32 = 2000.0;
/// What a multiply-add of `f32` saves in `bf16` pieces over fused multiply-adds, and in `f16` pieces over those; and what
/// the launches take that this needs.
const SPLIT_SAVING: f32 = 2.9e-5;
const SURVEY_SAVING: f32 = 0.75e-5;
const SPLIT_LATENCY: f32 = 8000.0;
const SURVEY_LATENCY: f32 = 4000.0;
const LEAST_SPLIT_PART: usize = 512;
/// Fewer steps do not repay a part of their own.
const LEAST_PART_STEPS: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub kernel: Hopper,
    /// Those of k.
    pub parts: usize,
}

impl Planner<'_> {
    /// The quickest tile for a product, and the parts to cut k into if it `may_cut`.
    pub(super) fn cheapest(
        &self,
        product: &Product,
        method: Method,
        majors: [Major; 2],
        epilogue: Epilogue,
        may_cut: bool,
        grouped: bool,
    ) -> Choice {
        let (multiprocessors, c) = (self.gpu.multiprocessors, &product.c);
        let steps = (product.a.cols as u32 * method.parts()).div_ceil(method.step_depth());
        let choice = |tile, parts: u32| {
            // No part may be left without a step.
            let parts = steps.div_ceil(steps.div_ceil(parts)) as usize;
            Choice {
                kernel: Hopper::new(method, tile, majors, if parts > 1 { Epilogue::Scatter } else { epilogue }),
                parts,
            }
        };
        let tiles = Hopper::tiles(method, grouped);
        // Nothing beats one small tile for a shallow product this small, and such calls are bound by the host.
        if self.resources.forced.is_none()
            && steps < 2 * LEAST_PART_STEPS
            && c.rows.max(c.cols) * product.count <= 256
            && !method.is_split()
        {
            return choice(Tile::SMALL, 1);
        }
        let units = |tile: Tile| {
            let units = |rows| Grid::new(method, tile, [rows, c.cols], c.structure.triangle()).units();
            // On average a group leaves half of its last unit empty.
            if grouped {
                units(c.rows + product.count.min(c.rows).min(1 << 20) * tile.unit()[0] as usize / 2)
            } else {
                units(c.rows) * product.count as u32
            }
        };
        let choices = || {
            tiles.iter().flat_map(|&tile| {
                let parts = (multiprocessors / (units(tile) * tile.cluster())).min(steps / LEAST_PART_STEPS);
                std::iter::once(1).chain((may_cut && parts > 1).then_some(parts)).map(move |parts| choice(tile, parts))
            })
        };
        let cost =
            |choice: &Choice| nanoseconds(product, *choice, units(choice.kernel.tile), steps, multiprocessors) as u64;
        let best = choices().min_by_key(cost).expect("every method has a tile");
        if may_cut && self.is_forced(PartialSums::new(c.dtype, true)) {
            return choice(best.kernel.tile, best.parts.max(3) as u32);
        }
        choices().filter(|choice| self.is_forced(choice.kernel)).min_by_key(cost).unwrap_or(best)
    }
}

/// Without the launch itself.
fn nanoseconds(
    product: &Product,
    Choice { kernel, parts }: Choice,
    units: u32,
    steps: u32,
    multiprocessors: u32,
) -> f32 {
    let Hopper { method, tile, epilogue, .. } = kernel;
    let (rounds, blocks) = tile.rounds_and_blocks(units * parts as u32, multiprocessors);
    let [m, n, count] =
        [product.c.rows, product.c.cols * method.parts() as usize, product.count].map(|size| size as f32);
    let ([height, width], pieces) = ([tile.rows, tile.cols].map(|size| size as f32), method.pieces() as f32);
    let (area, products) = (height * width, if method.is_split() { 6.0 } else { 1.0 });
    // TMA takes longer over a line beyond the edge than over a real one.
    let lines = height.min(m.max(8.0)) + width + 1.5 * (width - n).max(0.0);
    let fetching = 128.0 * pieces * lines / tile.cluster() as f32 / CACHE_RATE;
    // A lone warpgroup leaves the tensor cores idle while it adds a step to its totals.
    let adding = if tile.rows == 64 && (method.is_split() || method.is_fp8()) { 200.0 } else { 0.0 };
    let step = overlapped(products * area * STEP_TIME + adding, fetching).max(SHORTEST_STEP);
    // TMA stores a tile while the next is being summed.
    let (each, last) =
        if epilogue == Epilogue::Scatter { (200.0 + 0.1 * area, 0.0) } else { (0.02 * area, 0.06 * area) };
    let each = if matches!(epilogue, Epilogue::Fused | Epilogue::Direct) { 0.07 * area } else { each };
    let summing = rounds as f32 * (steps.div_ceil(parts as u32) as f32 * step + each) + last;

    let bytes = ((m + n) * (steps * 128) as f32 * pieces + m * n * product.c.dtype.bytes() as f32) * count;
    let reading = if bytes > CACHED_BYTES { bytes / MEMORY_RATE.min(blocks as f32 * CACHE_RATE) } else { 0.0 };
    let joining = if tile.cluster() > 1 { CLUSTER_LATENCY } else { 0.0 };
    let gathering = if parts > 1 { PARTS_LATENCY + 8.0 * m * n * count * parts as f32 / MEMORY_RATE } else { 0.0 };
    overlapped(summing, reading) + joining + gathering
}

/// Two kinds of work at once. The shorter is not free, if only because the card runs at its power limit.
fn overlapped(a: f32, b: f32) -> f32 {
    a.max(b) + 0.2 * a.min(b)
}

/// Whether the tensor cores win back the extra launches, and the extra pass over the inputs.
pub(super) fn repays_repacking(product: &Product, method: Method) -> bool {
    let (work, elements) = work_and_elements(product);
    match method {
        Method::Split(DType::F32) => work * SPLIT_SAVING > SPLIT_LATENCY + 10.0 * elements / MEMORY_RATE,
        Method::Split(_) => 4.0 * work * SPLIT_SAVING > SPLIT_LATENCY + 26.0 * elements / MEMORY_RATE,
        Method::Whole([DType::F32, _]) => work >= (1 << 25) as f32 && work >= 64.0 * elements,
        // The other kernels need copies too for a long sum, and take a whole step over the shortest.
        Method::Whole(_) => {
            let k = product.a.cols as f32;
            k > 96.0 || (work * (32.0 / k).max(1.0) >= (1 << 23) as f32 && work >= 16.0 * elements)
        }
    }
}

/// Whether to copy a small 16-bit input so that it runs along k. TMA is slow over lines that end inside a box, and
/// every block would meet them in every step.
pub(super) fn repays_turning(product: &Product, side: usize) -> bool {
    let sizes = [product.c.rows, product.c.cols];
    let (own, other) = (sizes[side], sizes[1 - side]);
    own < 128 && own != 64 && other >= 2048 && other.saturating_mul(product.a.cols) >= 6 << 20
}

/// Whether halving the products wins back one more launch and one more pass.
pub(super) fn repays_survey(product: &Product) -> bool {
    let ((work, elements), parts) = (work_and_elements(product), if product.c.dtype.is_complex() { 2.0 } else { 1.0 });
    parts * parts * work * SURVEY_SAVING > SURVEY_LATENCY + 4.0 * parts * elements / MEMORY_RATE
}

/// The parts to cut k into, so that a split product with a small output fills the GPU. Powers of two most often leave no rest.
pub(super) fn split_parts(product: &Product, method: Method, multiprocessors: u32) -> usize {
    let Product { a, c, .. } = product;
    let units = Grid::new(method, Tile::SPLIT_FLAT, [c.rows, c.cols], None).units();
    1 << ((multiprocessors / units) as usize).min(a.cols / LEAST_SPLIT_PART).max(1).ilog2()
}

/// A product's multiply-adds, and the elements of its inputs.
fn work_and_elements(product: &Product) -> (f32, f32) {
    let Product { a, b, c, count, .. } = product;
    let [m, n, k, count] = [c.rows, c.cols, a.cols, *count].map(|size| size as f32);
    let is_halved =
        [a, b].iter().any(|input| !input.is_general() && input.structure.mirror == Mirror::None) || !c.is_general();
    (m * n * k * count * if is_halved { 0.5 } else { 1.0 }, (m + n) * k * count)
}
