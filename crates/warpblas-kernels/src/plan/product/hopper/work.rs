//! What the launches of a wgmma product do, for the cost table.

use warpblas_core::{Activation, DType, Operand, Product};

use super::{Assignment, are_twins};
use crate::cost::{Pass, Traffic, Work};
use crate::gemm::hopper::{Hopper, Tile, Writeback, has_wide_rows};
use crate::plan::Gpu;
use crate::plan::product::candidate::priced_as;
use crate::plan::product::problem::{Problem, bytes, filled, flag, matrices, straddles};
use crate::plan::product::split_k;
use crate::plan::shapes::upright;
use crate::tile::layout::Major;
use crate::tile::schedule::{BAND, Grid};
use crate::tile::split::{Encoding, Repack, Surveyor, Transpose};
use crate::tile::stream_k::Sharing;
use crate::tile::tma::Feed;

/// The side of the squares in which inputs are copied.
const SQUARE: usize = 64;

/// Those of a tile that has all of k.
pub(super) fn steps(product: &Product, encoding: Encoding) -> usize {
    (product.a.cols * encoding.parts() as usize).div_ceil(encoding.step_depth() as usize)
}

/// What the clusters have to compute.
pub(super) fn units(problem: &Problem, encoding: Encoding, tile: Tile) -> u32 {
    let Product { c, count, .. } = problem.product();
    let units = |rows| Grid::new(encoding, tile, [rows, c.cols], c.structure.triangle()).units();
    match problem.ends() {
        // On average a group leaves half of its last unit empty.
        Some(_) => units(c.rows + c.rows.min(*count).min(1 << 20) * tile.unit()[0] as usize / 2),
        None => units(c.rows) * *count as u32,
    }
}

pub(super) fn passes(assignment: &Assignment<'_>, problem: &Problem, gpu: &Gpu) -> impl Iterator<Item = Pass> + use<> {
    let Assignment { kernel, parts, surveyed, .. } = *assignment;
    let [repacking, transposing] = [false, true].map(|transposes| copying(assignment, transposes, gpu));
    let passes = [
        surveyed.then(|| surveying(problem, gpu)),
        repacking,
        transposing,
        Some(match kernel.writeback == Writeback::Fused || assignment.sharing != Sharing::None {
            true => streaming(assignment, problem, gpu),
            false => multiplying(assignment, problem, gpu),
        }),
        kernel.encoding.is_split().then(|| over_tiles("marks", problem, Traffic::default(), gpu)),
        (parts > 1).then(|| split_k::adding(problem, parts, gpu)),
    ];
    passes.into_iter().flatten()
}

/// The product for what slices of equal depth leave of k.
pub(super) fn rest(slices: &Problem, gpu: &Gpu) -> Pass {
    let (one, written) = (Product { count: 1, ..*slices.product() }, bytes(&slices.product().c, 1));
    over_tiles("rest", &one.into(), Traffic { written, reread: written, ..Traffic::default() }, gpu)
}

fn over_tiles(role: &'static str, problem: &Problem, traffic: Traffic, gpu: &Gpu) -> Pass {
    let Product { c, count, .. } = problem.product();
    let blocks = c.rows.div_ceil(128) * c.cols.div_ceil(128) * count;
    Pass::named(role, Work::new(gpu.multiprocessors, blocks as f64, 2, traffic, []))
}

fn squares(input: &Operand, count: usize) -> f64 {
    input.rows.div_ceil(SQUARE) as f64 * input.cols.div_ceil(SQUARE) as f64 * matrices(input, count)
}

fn is_beyond_tma(input: &Operand, count: usize) -> f64 {
    flag(Feed::direct(*input, count).is_none())
}

fn surveying(problem: &Problem, gpu: &Gpu) -> Pass {
    let Product { a, b, c, count, .. } = *problem.product();
    let inputs = &[a, b.t()][..2 - usize::from(a == b.t())];
    let sum = |of: &dyn Fn(&Operand) -> f64| inputs.iter().map(of).sum::<f64>() * count as f64;
    let (blocks, traffic) =
        (sum(&|input| squares(input, 1)), Traffic { inputs: sum(&|input| bytes(input, 1)), ..Traffic::default() });
    let own = [
        sum(&|input| bytes(input, 1) * is_beyond_tma(input, 1)),
        sum(&|input| bytes(input, 1) * flag(input.runs_down_columns())),
        sum(&|input| input.rows as f64) * f64::from(gpu.multiprocessors),
    ];
    let kernel = Surveyor { dtype: c.dtype };
    Pass::new(kernel, kernel, Work::new(gpu.multiprocessors, blocks, 8, traffic, own.map(|all| all / blocks)))
}

/// The launch that copies the inputs which keep their direction, or the one that `transposes` the others.
fn copying(assignment: &Assignment<'_>, transposes: bool, gpu: &Gpu) -> Option<Pass> {
    let (Assignment { kernel, direct, surveyed, .. }, product) = (*assignment, &assignment.matmul.product);
    let (encoding, count, mut traffic, mut blocks, mut own) =
        (kernel.encoding, product.count, Traffic::default(), 0.0, [0.0; 4]);
    let pieces = if surveyed { 2 } else { encoding.pieces() };
    let sides = [product.a, product.b.t()].into_iter().enumerate().take(2 - usize::from(are_twins(product, kernel)));
    for (side, input) in sides.filter(|&(side, _)| direct[side].is_none()) {
        if transposes != (encoding.element_bytes() == 2 && Major::of(input) == kernel.majors[side]) {
            let widening = encoding.parts().pow(side as u32 + 1) * encoding.element_bytes() * pieces;
            let elements = input.rows as f64 * input.cols as f64 * matrices(&input, count);
            traffic.inputs += bytes(&input, count);
            traffic.written += elements * f64::from(widening);
            blocks += squares(&input, count);
            let shares = [
                is_beyond_tma(&input, count),
                flag(!input.is_general()),
                flag(input.runs_down_columns()),
                1.0 / upright(&input).rows as f64,
            ];
            own.iter_mut().zip(shares).for_each(|(own, share)| *own += share * elements);
        }
    }
    let work =
        (blocks > 0.0).then(|| Work::new(gpu.multiprocessors, blocks, 8, traffic, own.map(|all| all / blocks)))?;
    let pass = match transposes {
        true => Pass::new(Transpose::new(encoding), Transpose::new(encoding), work),
        false => Pass::new(Repack { dtype: product.a.dtype }, Repack { dtype: priced_as(product.a.dtype) }, work),
    };
    Some(pass.in_role(if surveyed { "surveyed" } else { "" }))
}

/// For each input that is read where it lies, how badly its lines are aligned.
fn straddling(assignment: &Assignment<'_>) -> [f64; 2] {
    assignment.direct.map(|feed| feed.map_or(0.0, |feed| straddles(&feed.matrix, 32) + straddles(&feed.matrix, 128)))
}

/// The inputs whose lines run across k and end inside a box, for so many rows and columns of c.
fn cut_short(Hopper { tile, majors, .. }: Hopper, sizes: [usize; 2]) -> f64 {
    (0..2).map(|side| flag(majors[side] == Major::MN && sizes[side] < [tile.rows, tile.cols][side] as usize)).sum()
}

fn multiplying(assignment: &Assignment<'_>, problem: &Problem, gpu: &Gpu) -> Pass {
    let Assignment {
        matmul, kernel: kernel @ Hopper { encoding, tile, majors, writeback, .. }, parts, surveyed, ..
    } = *assignment;
    let product @ Product { a, c, count, .. } = &matmul.product;
    let deal = assignment.deal(problem, gpu);
    let (units, rounds) = (deal.whole, f64::from(deal.rounds()));
    let longest = steps(product, encoding).div_ceil(parts) as f64;
    // A triangle's tiles have half the steps on average, but some block gets the longest.
    let steps =
        if encoding.is_split() && problem.has_zeros() { (longest / 2.0 + 0.5).max(longest / rounds) } else { longest };

    let (sizes, sides) = ([c.rows, c.cols * encoding.parts() as usize], [tile.rows, tile.cols]);
    let rows = if problem.ends().is_some() { c.rows.div_ceil(*count) } else { c.rows };
    let [height, width] = [
        filled(rows, tile.unit()[0]) / f64::from(tile.sharers[1]),
        filled(sizes[1], tile.unit()[1]) / f64::from(tile.sharers[0]),
    ];
    // TMA is slow over lines beyond the edge, and over those that end inside a sector when all blocks queue for them.
    let beyond = (f64::from(kernel.lines_of_a(tile, sizes[0])) - height).max(0.0) + f64::from(tile.cols) - width;
    let line_bytes = a.cols * (encoding.parts() * encoding.element_bytes()) as usize;
    let ragged = |side: usize| match majors[side] {
        _ if *count > 1 || sizes[side] > sides[side] as usize => 0.0,
        Major::K => flag(!line_bytes.is_multiple_of(32)) * sizes[side] as f64,
        Major::MN => flag(!sizes[side].is_multiple_of(16)) * 64.0 * steps,
    };
    let straddling = straddling(assignment);
    let (chunks, is_wide) =
        ((width / 64.0).ceil(), parts > 1 || (has_wide_rows(c) && (sizes[1] % 4 == 0 || sizes[1] > 64)));
    let own = [
        steps,
        steps * flag(problem.ends().is_some()),
        steps * (height + width),
        steps * beyond,
        steps * cut_short(kernel, sizes),
        ragged(0) + ragged(1),
        steps * (height * straddling[0] + width * straddling[1]),
        height * width * flag(c.runs_down_columns() && c.cols > 1),
        chunks * height,
        chunks * flag(!is_wide),
        chunks * problem.reads_c() * flag(parts == 1),
        chunks
            * (flag(matmul.has_epilogue()) + flag(!matches!(matmul.activation, Activation::None | Activation::Relu))),
    ];
    let mut work =
        Work::new(gpu.multiprocessors, f64::from(units * tile.cluster()), 1, split_k::traffic(problem, parts), own);
    // Blocks stay, and take their tiles in rounds.
    work.counts[1..3].copy_from_slice(&[rounds, rounds]);

    let encoding =
        if let Encoding::Whole([dtype, _]) = encoding { Encoding::Whole([priced_as(dtype); 2]) } else { encoding };
    let by_tma =
        if matches!(encoding, Encoding::Whole([DType::BF16, _])) { Writeback::Store } else { Writeback::Direct };
    let writeback = if writeback == Writeback::Scatter { writeback } else { by_tma };
    // Block scales turn each addition to the totals into a multiply-add, and so share the rows of the plain kernels.
    let tile = if kernel.is_scaled && tile == Tile::ABREAST { Tile::LARGE } else { tile };
    Pass::new(kernel, Hopper { encoding, tile, majors: [Major::K; 2], writeback, is_scaled: false }, work)
        .in_role(if surveyed { "surveyed" } else { "" })
}

/// A launch whose tile narrows, or which shares tiles. Its quantities are for all that the busiest block does.
fn streaming(assignment: &Assignment<'_>, problem: &Problem, gpu: &Gpu) -> Pass {
    let Assignment { matmul, kernel, tile, sharing, surveyed, .. } = *assignment;
    let (product @ Product { c, .. }, encoding) = (&matmul.product, kernel.encoding);
    let (deal, tile_steps) = (assignment.deal(problem, gpu), steps(product, encoding) as f64);
    let (shares, span) = (flag(deal.shared > 0), f64::from(deal.span));
    let tiles = f64::from(deal.rounds()) + shares;
    let steps = deal.longest(tile_steps);
    let mean_steps = f64::from(deal.whole + deal.shared) * tile_steps / f64::from(deal.workers);

    let (sizes, width) = ([c.rows, c.cols * encoding.parts() as usize], f64::from(tile.cols));
    let lines = [kernel.lines_of_a(tile, sizes[0]), kernel.lines_of_b(tile)];
    // What a block fetches of each input, inside the matrix.
    let inside = [0, 1].map(|side| {
        let (unit, is_whole) = (tile.unit()[side], kernel.keeps_inside(tile, side, sizes[side]));
        (if is_whole { f64::from(unit) } else { filled(sizes[side], unit) }) / f64::from(tile.cluster())
    });
    let fetched = inside[0] + inside[1];
    let beyond = [0, 1].map(|side| f64::from(lines[side] / tile.sharers[side]) - inside[side]);
    let straddling = straddling(assignment);
    let ring_steps = f64::from(kernel.ring_steps(tile, deal, [sizes[0], sizes[1], product.a.cols], matmul));
    let (parts, is_skewed) = (shares * (f64::from(deal.pitch) / span).ceil(), deal.is_skewed());
    let traffic = problem.traffic();
    // Workers that are out of step share an input only for as long as the cache keeps it.
    let apart = flag(is_skewed) * span * (traffic.inputs / 50e6).min(3.0) * inside[0].min(inside[1]);
    let is_slow = !matches!(matmul.activation, Activation::None | Activation::Relu);
    let per_tile = match kernel.writeback == Writeback::Fused {
        true => {
            let extras = flag(c.runs_down_columns()) + flag(matmul.has_epilogue()) + 4.0 * flag(is_slow);
            width * (1.0 + extras + 2.0 * problem.reads_c())
        }
        false => width * (1.0 + problem.reads_c() + flag(!has_wide_rows(c))),
    };
    let own = [
        steps / ring_steps,
        steps,
        steps * width,
        mean_steps * fetched,
        mean_steps * inside[0] * inside[1],
        steps * (beyond[0].max(0.0) + beyond[1].max(0.0)),
        steps * (inside[0] * straddling[0] + inside[1] * straddling[1]),
        tiles,
        tiles * per_tile,
        shares * width * (1.0 + flag(is_skewed)),
        (parts - shares) * width.max(16.0),
        apart,
        steps * cut_short(kernel, sizes),
        // Blocks in different bands share less of their way to the cache.
        mean_steps * fetched * flag(sizes[0] > (BAND * tile.unit()[0]) as usize),
    ];
    let work = Work::new(gpu.multiprocessors, f64::from(deal.workers * tile.cluster()), 1, traffic, own);
    let encoding = if encoding.is_half() { Encoding::Whole([DType::BF16; 2]) } else { encoding };
    let role = match (surveyed, sharing) {
        (true, _) => "surveyed_stream",
        (_, Sharing::None) => "",
        _ => "stream",
    };
    Pass::new(kernel, Hopper { encoding, majors: [Major::K; 2], ..kernel }, work).in_role(role)
}
