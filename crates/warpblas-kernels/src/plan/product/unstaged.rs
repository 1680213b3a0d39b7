//! The candidates in which warps load their own inputs of a product in 32 bits or more.

use warpblas_core::{Coefficient, Product, Result};
use warpblas_ptx::ir::Target;

use super::candidate::{Arithmetic, Candidate, Manner};
use super::problem::{Problem, filled, flag, straddles};
use super::split_k;
use crate::cost::{Pass, Work};
use crate::gemm::unstaged::{Cut, STEP, Unstaged, WARPS};
use crate::plan::{Gpu, Planner};

/// With more tiles than this each way, and more k, inputs always repay their way through shared memory.
const MOST_TILES: usize = 16;
const DEEPEST: usize = 256;
/// The least of k that is worth a block of its own.
const SHALLOWEST_PART: usize = 128;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let Product { a, b, c, .. } = problem.product();
    let fits = c.rows.max(c.cols).max(a.cols) <= Unstaged::MOST;
    if !(problem.is_plain() && gpu.runs(Target::Sm90a) && fits && [a, b, c].into_iter().all(Unstaged::can_take)) {
        return;
    }
    for kernel in
        Unstaged::ALL.into_iter().filter(|&kernel| kernel.dtype == a.dtype && arithmetic(kernel).suits(problem))
    {
        // Stores are fastest down columns, but a tile is narrower than it is high.
        let upright = !c.runs_down_columns();
        let [rows, cols] = if upright { [c.cols, c.rows] } else { [c.rows, c.cols] };
        let is_flat = rows <= kernel.size[1] as usize && cols > rows && kernel.size[0] > kernel.size[1];
        let transposed = upright != is_flat;
        let problem = &problem.transposed_if(transposed);
        all.extend(
            cuts(kernel, problem, gpu)
                .into_iter()
                .map(|cut| Candidate { transposed, ..candidate(kernel, cut, problem, gpu) }),
        );
    }
}

fn arithmetic(kernel: Unstaged) -> Arithmetic {
    if kernel.is_tf32 { Arithmetic::MmaTf32 } else { Arithmetic::LargeMma }
}

fn cuts(kernel: Unstaged, problem: &Problem, gpu: &Gpu) -> Vec<Cut> {
    let Product { a, c, count, .. } = problem.product();
    let grid = kernel.tiles(c);
    let tiles = grid.into_iter().fold(*count, usize::saturating_mul);
    let is_half_idle = kernel.size[1] > 8 && c.cols <= kernel.size[1] as usize / 2;
    if is_half_idle || tiles > Unstaged::MOST / 16 || (grid[0].min(grid[1]) > MOST_TILES && a.cols > DEEPEST) {
        return Vec::new();
    }
    let (room, most) = ((gpu.multiprocessors * kernel.resident * WARPS) as usize, WARPS as usize);
    let teams = [1, 2, most].into_iter().filter(|&team| {
        // A long k may still gain from a fuller last wave.
        let waves = if a.cols > DEEPEST { 4 } else { 1 };
        team == 1 || (kernel.has_teams() && a.cols >= team * STEP as usize && tiles * team <= room * waves)
    });
    // Too few warps, each with much to do, have no chance.
    let least = teams.clone().max().filter(|_| tiles * 16 <= room).unwrap_or(1);
    let mut all = Vec::from_iter(teams.filter(|&team| team >= least).map(|team| Cut { team, parts: 1 }));
    let team = if kernel.has_teams() { most } else { 1 };
    let filling = [room / 4, room].map(|warps| (warps / (tiles * team)).min(a.cols / SHALLOWEST_PART));
    let parts = split_k::parts(problem, a.cols.div_ceil(team * STEP as usize), filling);
    let is_filling = |cut: &Cut| cut.parts > 1 && filling[1] > 1;
    all.extend(parts.into_iter().map(|parts| Cut { team, parts }).filter(is_filling));
    all
}

fn candidate(kernel: Unstaged, cut @ Cut { team, parts }: Cut, problem: &Problem, gpu: &Gpu) -> Candidate {
    let product @ Product { a, b, c, count, .. } = problem.product();
    let ([down, across], share) = (kernel.tiles(c), cut.share(product).min(a.cols.next_multiple_of(4)) as f64);
    let [height, width] = [filled(c.rows, kernel.size[0]), filled(c.cols, kernel.size[1])];
    let (trips, steps) = ((share / f64::from(kernel.depth)).ceil(), (share / f64::from(STEP)).ceil());
    let (stored, is_whole) = (height * width / team as f64, flag(parts == 1));
    let own = [
        trips,
        steps,
        share * (height + width),
        share * problem.lines_along_k([height, width]),
        share * (height * straddles(a, 32) + width * straddles(b, 32)),
        // Warps of a team share no loads in the L1 cache.
        share * (height + width) * flag(team > 1 || down * across == 1),
        (team - 1) as f64,
        1.0 / team as f64,
        is_whole * flag(!kernel.stores_runs(c, *count)) / team as f64,
        is_whole * stored * straddles(c, 32),
        is_whole * problem.reads_c() / team as f64,
        is_whole * stored * flag(!c.runs_down_columns()),
    ];
    let blocks = (down * across * count * parts * team).div_ceil(WARPS as usize) as f64;
    let work = Work::new(gpu.multiprocessors, blocks, kernel.resident, split_k::traffic(problem, parts), own);
    let passes = [Pass::new(kernel, kernel, work)];
    let passes = passes.into_iter().chain((parts > 1).then(|| split_k::adding(problem, parts, gpu)));
    let launcher = move |planner: &mut Planner<'_>, problem: &Problem| launch(planner, kernel, cut, problem);
    Candidate {
        parts,
        manner: Manner { team, ..Manner::default() },
        ..Candidate::new(arithmetic(kernel), passes, launcher)
    }
}

fn launch(planner: &mut Planner<'_>, kernel: Unstaged, cut: Cut, problem: &Problem) -> Result<()> {
    let (product, wave) = (problem.product(), planner.gpu.multiprocessors * kernel.resident);
    let early_blocks = if problem.traffic().is_cold { wave } else { 0 };
    let push = |planner: &mut Planner<'_>, product: &Product| {
        planner.push(kernel, kernel.launch(product, cut, early_blocks));
        Ok(())
    };
    if cut.parts == 1 {
        return push(planner, product);
    }
    planner.with_partial_sums(product, cut.parts, |planner, c| {
        push(planner, &Product { c, beta: Coefficient::ZERO, ..*product })
    })
}
