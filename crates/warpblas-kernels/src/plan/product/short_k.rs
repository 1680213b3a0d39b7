//! The candidates in which warps load their own inputs of a 16-bit product.

use warpblas_core::{Operand, Product};
use warpblas_ptx::ir::Target;

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::problem::{Problem, filled, flag};
use crate::cost::{Pass, Work};
use crate::gemm::short_k::{Comb, RESIDENT_WARPS, SIDE, STEP, ShortK, WARPS};
use crate::plan::shapes::has_aligned_columns;
use crate::plan::{Gpu, Planner};

/// With a longer k, inputs always repay their way through shared memory.
const DEEPEST: usize = 256;
/// With more blocks for each multiprocessor, sharing k only adds work.
const MOST_TEAMS: u32 = 2;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let dtype = problem.product().c.dtype;
    if dtype.is_half() && problem.is_plain() && gpu.runs(Target::Sm80) {
        all.extend([1, WARPS].into_iter().filter_map(|team| candidate(ShortK { dtype, team }, problem, gpu)));
    }
}

fn candidate(kernel: ShortK, problem: &Problem, gpu: &Gpu) -> Option<Candidate> {
    let transposed = !problem.product().c.runs_down_columns();
    let problem = &problem.transposed_if(transposed);
    let product @ Product { a, b, c, count, .. } = problem.product();
    let (warps, parts) = (kernel.warps(product), kernel.team as usize);
    let is_team_idle = a.cols <= STEP as usize || warps > (gpu.multiprocessors * MOST_TEAMS * WARPS) as usize;
    if a.cols > DEEPEST
        || (parts > 1 && is_team_idle)
        || ![a, b, c].into_iter().all(Operand::is_general)
        || c.rows.max(c.cols).max(warps) > ShortK::MOST
    {
        return None;
    }
    let (Comb { period, alignment }, reads) = (Comb::of(kernel, product), problem.reads_c());
    let is_aligned = has_aligned_columns(c, *count) || alignment > 1;
    let (bursts, depth) = (f64::from(kernel.bursts(c, is_aligned)), a.cols.div_ceil(parts).next_multiple_of(4) as f64);
    let [height, width] = [c.rows, c.cols].map(|size| filled(size, SIDE));
    // Columns that share their sectors with another warp's, and short ones that are written far apart.
    let has_gaps = c.rows > SIDE as usize || c.col_stride != c.rows as isize;
    let has_own_sectors = is_aligned && c.col_stride.wrapping_mul(period as isize) % 16 == 0;
    let [shared, scattered] = [has_gaps && !has_own_sectors, c.rows.min(c.cols) > 128].map(flag);
    // The columns of b in a comb lie apart, whichever way it runs.
    let along_k = problem.lines_along_k([height, width * flag(period == 1)]) + width * flag(period > 1);
    let steps = a.cols.div_ceil(parts * STEP as usize) as f64;
    let own = [steps, depth, depth * along_k, bursts, bursts * reads, reads, shared * width, scattered * width];
    let blocks = warps.div_ceil(WARPS as usize) as f64;
    let work = Work::new(gpu.multiprocessors, blocks, RESIDENT_WARPS / WARPS, problem.traffic(), own);
    let pass = Pass::new(kernel, ShortK { dtype: priced_as(c.dtype), team: 1 }, work);
    let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
        planner.push(kernel, kernel.launch(problem.product()));
        Ok(())
    };
    Some(Candidate { parts, transposed, ..Candidate::new(Arithmetic::Mma, [pass], launcher) })
}
