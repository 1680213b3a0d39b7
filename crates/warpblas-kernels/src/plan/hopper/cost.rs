//! What a product [costs](cost) on the wgmma kernels.

use warpblas_core::Product;

use super::are_twins;
use super::choice::Choice;
use crate::gemm::hopper::{Epilogue, Hopper, Major, Method, has_wide_rows};
use crate::plan::cost::{self, only_if};

const LAUNCH: f32 = 1280.0;
/// Starting and ending a cluster.
const CLUSTER: f32 = 850.0;
/// In each step: the tensor cores' time for an element of a tile; what a lone warpgroup leaves them idle while it adds
/// the step to its totals; and TMA's time for a line.
const ELEMENT: f32 = 0.0166;
const ADDING: f32 = 110.0;
const LINE: f32 = 1.23;
/// A line that ends inside a sector, when every block fetches it: they queue for it.
const SHARED_LINE: f32 = 11.7;
/// Ending a tile. If TMA stores it: each element, more where the threads wait for that, and more in the last tile.
const TILE: f32 = 280.0;
const STORED: f32 = 0.015;
const AWAITED: f32 = 0.02;
const LAST: f32 = 0.032;
/// If threads store it, for each 64 columns: each row, storing single elements, and waiting for c.
const ROW: f32 = 4.4;
const SINGLES: f32 = 650.0;
const READ_WAIT: f32 = 690.0;
/// Copies of inputs: each launch, and each square of 64 x 64 beside the bytes that it writes.
const COPY_LAUNCH: f32 = 1340.0;
const COPY_SQUARE: f32 = 2.7;
/// The launch that finishes what pieces cannot carry.
const FINISHING: f32 = 3300.0;
/// A survey, and how many times the memory's time for the inputs it takes.
const SURVEY: f32 = 5240.0;
const SURVEY_PASS: f32 = 1.65;
/// What a multiply-add saves in the pieces that a survey allows, and the time that they must win back beside its pass.
const SURVEY_SAVING: f32 = 0.75e-5;
const SURVEY_TO_REPAY: f32 = 4000.0;
/// No product that copies an input is quicker.
pub(super) const LEAST_WITH_COPY: f32 = LAUNCH + COPY_LAUNCH + TILE + 1000.0;

/// No product by this method is quicker.
pub(super) fn least(method: Method) -> f32 {
    if method.is_one_to_one() { LAUNCH } else { LEAST_WITH_COPY + only_if(method.is_split(), FINISHING) }
}

/// Whether halving the products wins back one more launch and one more pass.
pub(super) fn repays_survey(product: &Product) -> bool {
    let work = cost::work(product) * cost::multiply_adds(product.c.dtype);
    work * SURVEY_SAVING > SURVEY_TO_REPAY + cost::input_time(product)
}

/// The pieces of each input, and the products of them in a step. A survey mostly finds that fewer will do.
fn pieces_and_products(method: Method, surveyed: bool) -> [f32; 2] {
    match (method.is_split(), surveyed) {
        (false, _) => [1.0, 1.0],
        (true, true) => [2.0, 3.0],
        (true, false) => [3.0, 6.0],
    }
}

/// The launches before and after the product's own, which do not depend on its tile.
pub(super) fn preparing(product: &Product, Choice { kernel, direct, surveyed, .. }: &Choice) -> f32 {
    if *direct == [true; 2] {
        return 0.0;
    }
    let (method, inputs) = (kernel.method, [product.a, product.b.t()]);
    let (parts, [pieces, _]) = (method.parts() as usize, pieces_and_products(method, *surveyed));
    let (mut time, mut launches) = (0.0, [false; 2]);
    for side in (0..2 - usize::from(are_twins(product, *kernel))).filter(|&side| !direct[side]) {
        let input = &inputs[side];
        let [rows, depth] = [input.rows * [1, parts][side], input.cols * parts];
        let writing = rows as f32 * depth as f32 * method.element_bytes() as f32 * pieces / cost::MEMORY_RATE;
        let squares = rows.div_ceil(64) as f32 * depth.div_ceil(64) as f32;
        time += cost::matrices(input, product.count) * (writing + squares * COPY_SQUARE);
        launches[usize::from(method.element_bytes() == 2 && Major::of(*input) == kernel.majors[side])] = true;
    }
    time + launches.map(|is_needed| only_if(is_needed, COPY_LAUNCH)).iter().sum::<f32>()
        + only_if(method.is_split(), FINISHING)
        + only_if(*surveyed, SURVEY + SURVEY_PASS * cost::input_time(product))
}

/// What is the same for every tile that a product could have.
pub(super) struct Task<'a> {
    pub product: &'a Product,
    /// Those of a tile that has all of k.
    pub steps: u32,
    pub memory_time: f32,
    pub multiprocessors: u32,
}

/// The product's own launch, for `units` of c, and the one that adds its parts.
pub(super) fn multiplying(task: &Task<'_>, choice: &Choice, units: u32) -> f32 {
    let Task { product, steps, memory_time, multiprocessors } = *task;
    let (Choice { kernel, parts, surveyed, .. }, Hopper { method, tile, majors, .. }) = (*choice, choice.kernel);
    let rounds = tile.rounds_and_blocks(units * parts as u32, multiprocessors).0 as f32;
    let steps =
        steps.div_ceil(parts as u32) as f32 * if method.is_split() && cost::has_zeros(product) { 0.5 } else { 1.0 };
    let ([pieces, products], area) = (pieces_and_products(method, surveyed), (tile.rows * tile.cols) as f32);
    let adding = only_if(tile.rows == 64 && (method.is_split() || method.is_fp8()), ADDING);
    let summing = steps * (products * area * ELEMENT + adding);

    let sizes = [product.c.rows, product.c.cols * method.parts() as usize];
    let line_bytes = product.a.cols * (method.parts() * method.element_bytes()) as usize;
    let ragged_lines = |side: usize| match majors[side] {
        _ if product.count > 1 || sizes[side] > [tile.rows, tile.cols][side] as usize => 0.0,
        Major::K => only_if(!line_bytes.is_multiple_of(32), sizes[side] as f32),
        Major::MN => only_if(!sizes[side].is_multiple_of(16), 64.0 * steps),
    };
    let crowd = (units as f32 / multiprocessors as f32).min(1.0);
    let lines = ((kernel.lines_of_a(sizes[0]) + tile.cols) / tile.cluster()) as f32;
    let fetching = steps * pieces * lines * LINE + crowd * (ragged_lines(0) + ragged_lines(1)) * SHARED_LINE;

    LAUNCH
        + only_if(tile.cluster() > 1, CLUSTER)
        + cost::overlapped([rounds * summing, rounds * fetching, memory_time])
        + storing(product, choice, sizes, rounds)
        + cost::adding_time(parts, cost::sum_bytes(product))
}

fn storing(product: &Product, Choice { kernel, parts, .. }: &Choice, [rows, cols]: [usize; 2], rounds: f32) -> f32 {
    let (tile, area) = (kernel.tile, (kernel.tile.rows * kernel.tile.cols) as f32);
    if kernel.epilogue != Epilogue::Scatter {
        let each = STORED + only_if(matches!(kernel.epilogue, Epilogue::Fused | Epilogue::Direct), AWAITED);
        return rounds * (TILE + area * each) + area * LAST;
    }
    let chunks =
        if cols > tile.cols as usize { cost::filled(cols, tile.cols) / 64.0 } else { cols.div_ceil(64) as f32 };
    let is_wide = *parts > 1 || (has_wide_rows(&product.c) && (cols % 4 == 0 || cols > 64));
    let reading = only_if(*parts == 1 && cost::reads_c(product), READ_WAIT);
    rounds * (TILE + chunks * (cost::filled(rows, tile.rows) * ROW + only_if(!is_wide, SINGLES) + reading))
}
