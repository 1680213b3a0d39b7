//! When a product goes to Hopper's tensor cores, with which tile, and in which panels.

use std::ops::Range;

use warpblas_core::{Coefficient, DType, Operand, Product, Result};

use super::Planner;
use super::gemm::portable_kernels;
use crate::gemm::hopper::{Epilogue, Feed, Hopper, Job, Planes, Repack, Tile};
use crate::gemm::marks::Marks;

/// What a multiprocessor spends on one 64-deep step of each tile. The large one keeps the tensor cores
/// busy; the others wait for the L2 cache.
const STEP_CYCLES: [(Tile, u64); 3] = [(Tile::LARGE, 1024), (Tile::MEDIUM, 620), (Tile::SMALL, 290)];
/// What starting and storing a tile costs, in steps.
const TILE_STEPS: u64 = 2;
/// Split `f32` errs by about 40 roundings at worst and 3 in norm whatever k is, which the contract allows from here on.
const SHALLOWEST_SPLIT: usize = 128;
/// The most of k that is split at a time. It is fixed because, unlike the other sides of a panel, it changes the bits.
const SPLIT_DEPTH: usize = 8192;

/// How much of a product is repacked and multiplied at a time.
#[derive(Clone, Copy)]
struct Panels {
    rows: usize,
    cols: usize,
    count: usize,
}

impl Planner<'_> {
    /// Plans a product with no banded or packed operand, unless the portable kernel should have it.
    pub(super) fn on_tensor_cores(&mut self, product: Product) -> Option<Result<()>> {
        let product = if product.c.runs_down_columns() { product.t() } else { product };
        let (dtype, depth) = (product.c.dtype, product.a.cols);
        let has_kernel = dtype.is_half() || (dtype.real() == DType::F32 && depth >= SHALLOWEST_SPLIT);
        if !(has_kernel && self.allows_tensor_cores(product.math) && Hopper::can_cover(&product))
            || portable_kernels(&product).into_iter().any(|kernel| self.is_forced(kernel))
        {
            return None;
        }
        let direct = [product.a, product.b.t()].map(|input| Feed::direct(input, product.count));
        let whole = Panels { rows: product.c.rows, cols: product.c.cols, count: product.count };
        let majors = [0, 1]
            .map(|side| direct[side].map_or_else(|| planes(&product, side, 0..0, 0..0).major(), |feed| feed.major));
        let kernel = match dtype.is_half() {
            true => {
                self.best_tile(Hopper { dtype, tile: Tile::LARGE, majors, epilogue: Epilogue::of(&product) }, &product)
            }
            false => Hopper::split(dtype, majors),
        };
        if let [Some(a), Some(b)] = direct {
            let job = Job { product: &product, rows: 0..whole.rows, cols: 0..whole.cols, feeds: [a, b], marks: 0 };
            self.push(kernel, kernel.launch(&job, self.gpu.multiprocessors));
            return Some(Ok(()));
        }
        (repays_repacking(&product) || self.is_forced(kernel)).then(|| self.in_panels(kernel, product, direct, whole))
    }

    fn best_tile(&self, kernel: Hopper, product: &Product) -> Hopper {
        let (steps, multiprocessors) = (product.a.cols.div_ceil(64) as u64, self.gpu.multiprocessors);
        let cost = |&(tile, cycles): &(Tile, u64)| {
            let (rounds, blocks) =
                tile.rounds_and_blocks([product.c.rows, product.c.cols], product.count, multiprocessors);
            u64::from(rounds * blocks.div_ceil(multiprocessors)) * (steps + TILE_STEPS) * cycles
        };
        // Nothing beats one small tile for each multiprocessor, and such calls are bound by the host.
        let small_tiles = product.c.rows.div_ceil(64) * product.c.cols.div_ceil(64) * product.count;
        let cheapest = || STEP_CYCLES.into_iter().min_by_key(cost).map_or(kernel.tile, |(tile, _)| tile);
        let best = if small_tiles <= multiprocessors as usize { Tile::SMALL } else { cheapest() };
        self.choose(Hopper { tile: best, ..kernel }, STEP_CYCLES.map(|(tile, _)| Hopper { tile, ..kernel }))
    }

    /// Repacks the inputs that are not `direct`, as much at a time as the scratch holds.
    fn in_panels(
        &mut self,
        kernel: Hopper,
        whole: Product,
        direct: [Option<Feed>; 2],
        mut panels: Panels,
    ) -> Result<()> {
        let (is_split, k) = (!kernel.dtype.is_half(), whole.a.cols);
        // Equal parts, so that the last is not too shallow. A 16-bit c could not carry the sums from one to the next.
        let depth = if is_split { k.div_ceil(k.div_ceil(SPLIT_DEPTH)).next_multiple_of(64).min(k) } else { k };
        let [_, finisher] = portable_kernels(&whole);
        let sizes = |panels: Panels| {
            let part = Product { count: panels.count, ..whole };
            let bytes = |side: usize, rows| {
                if direct[side].is_some() { 0 } else { planes(&part, side, 0..rows, 0..depth).bytes() }
            };
            let marks = if is_split { Marks::bytes(whole.c.rows, finisher.tiles(&whole)[1], panels.count) } else { 0 };
            [bytes(0, panels.rows), bytes(1, panels.cols), marks.next_multiple_of(256)]
        };
        let total = |panels| sizes(panels).into_iter().fold(0, usize::saturating_add);
        while total(panels) > self.scratch_left() {
            let half = |size: usize| size.div_ceil(2).next_multiple_of(Hopper::PANEL).min(size);
            let smaller = [Panels { rows: half(panels.rows), ..panels }, Panels { cols: half(panels.cols), ..panels }];
            let next = match panels.count {
                1 => {
                    smaller.into_iter().min_by_key(|&panels| total(panels)).filter(|&next| total(next) < total(panels))
                }
                count => Some(Panels { count: count.div_ceil(2), ..panels }),
            };
            let Some(next) = next else { break };
            panels = next;
        }

        let [a_bytes, b_bytes, _] = sizes(panels).map(|bytes| bytes as u64);
        self.with_scratch(total(panels), |planner, scratch| {
            let [a_at, b_at, marks] = [0, a_bytes, a_bytes + b_bytes].map(|offset| scratch + offset);
            for batch in ranges(whole.count, panels.count) {
                let [a, b, c] = [whole.a, whole.b, whole.c].map(|operand| operand.skip_batch(batch.start));
                for depth in ranges(k, depth) {
                    let beta = if depth.start == 0 { whole.beta } else { Coefficient::ONE };
                    let product = Product { a, b, c, beta, count: batch.len(), ..whole };
                    let mut feeds: [Option<(Range<usize>, Feed)>; 2] = [None, None];
                    for cols in ranges(c.cols, panels.cols) {
                        for rows in ranges(c.rows, panels.rows).filter(|rows| stores_any(&c, rows, &cols)) {
                            let [a, b] = [(0, &rows, a_at), (1, &cols, b_at)].map(|(side, rows, at)| {
                                let held = feeds[side].take().filter(|(held, _)| held == rows).map(|(_, feed)| feed);
                                let wanted = planes(&product, side, rows.clone(), depth.clone());
                                let feed =
                                    held.unwrap_or_else(|| planner.feed(&wanted, direct[side], at, product.alpha));
                                feeds[side].insert((rows.clone(), feed)).1
                            });
                            let job = Job { product: &product, rows, cols: cols.clone(), feeds: [a, b], marks };
                            planner.push(kernel, kernel.launch(&job, planner.gpu.multiprocessors));
                        }
                    }
                    if is_split {
                        // No flag reaches the host: this always runs, and its blocks leave at once if nothing is marked.
                        planner.tiled(finisher, product.t(), depth, marks)?;
                    }
                }
            }
            Ok(())
        })
    }

    /// A panel of an input: a part of it as it is, or planes at `address` that a new step fills.
    fn feed(&mut self, planes: &Planes, direct: Option<Feed>, address: u64, alpha: Coefficient) -> Feed {
        if let Some(feed) = direct {
            let matrix = planes.input.block(planes.rows.clone(), planes.depth.clone());
            return Feed { matrix, planes: feed.planes.min(planes.count), ..feed };
        }
        self.push(Repack { dtype: planes.input.dtype }, planes.launch(address, alpha));
        planes.feed(address)
    }
}

/// Whether the tensor cores win back the extra launches, and the extra pass over the inputs.
fn repays_repacking(product: &Product) -> bool {
    let [m, n, k, count] = [product.c.rows, product.c.cols, product.a.cols, product.count].map(|size| size as f64);
    let (work, reuse) = match product.c.dtype {
        DType::F32 => (1 << 27, 96.0),
        DType::C32 => (1 << 25, 64.0),
        _ => (1 << 23, 16.0),
    };
    m * n * k * count >= f64::from(work) && m * n / (m + n) >= reuse
}

/// Some rows of a (side 0) or of the transpose of b (side 1).
fn planes(product: &Product, side: usize, rows: Range<usize>, depth: Range<usize>) -> Planes {
    Planes {
        input: if side == 0 { product.a } else { product.b.t() },
        rows,
        depth,
        count: product.count,
        is_b: side == 1,
    }
}

fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

fn stores_any(c: &Operand, rows: &Range<usize>, cols: &Range<usize>) -> bool {
    rows.start < cols.end + c.structure.below && cols.start < rows.end + c.structure.above
}
