//! The candidate in which warps work alone on a 16-bit product.

use warpblas_core::{Operand, Product};
use warpblas_ptx::ir::Target;

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::problem::{Problem, filled, flag};
use crate::cost::{Pass, Work};
use crate::gemm::short_k::{RESIDENT_WARPS, SIDE, STEP, ShortK, WARPS};
use crate::plan::shapes::has_aligned_columns;
use crate::plan::{Gpu, Planner};

/// With a longer k, inputs always repay their way through shared memory.
const DEEPEST: usize = 256;

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    if !(problem.product().c.dtype.is_half() && problem.is_plain() && gpu.runs(Target::Sm80)) {
        return;
    }
    let transposed = !problem.product().c.runs_down_columns();
    let problem = &problem.transposed_if(transposed);
    let product @ Product { a, b, c, count, .. } = problem.product();
    let warps = ShortK::warps(product);
    if a.cols > DEEPEST
        || ![a, b, c].into_iter().all(Operand::is_general)
        || c.rows.max(c.cols).max(warps) > ShortK::MOST
    {
        return;
    }
    let (is_aligned, reads) = (has_aligned_columns(c, *count), problem.reads_c());
    let (bursts, depth) = (f64::from(ShortK::bursts(c, is_aligned)), a.cols.next_multiple_of(4) as f64);
    let [height, width] = [c.rows, c.cols].map(|size| filled(size, SIDE));
    // Columns that share their sectors with another warp's, and short ones that are written far apart.
    let has_gaps = c.rows > SIDE as usize || c.col_stride != c.rows as isize;
    let [shared, scattered] = [has_gaps && !(is_aligned && c.col_stride % 16 == 0), c.rows.min(c.cols) > 128].map(flag);
    let along_k = problem.lines_along_k([height, width]);
    let steps = a.cols.div_ceil(STEP as usize) as f64;
    let own = [steps, depth, depth * along_k, bursts, bursts * reads, reads, shared * width, scattered * width];
    let blocks = warps.div_ceil(WARPS as usize) as f64;
    let work = Work::new(gpu.multiprocessors, blocks, RESIDENT_WARPS / WARPS, problem.traffic(), own);
    let kernel = ShortK { dtype: c.dtype };
    let pass = Pass::new(kernel, ShortK { dtype: priced_as(c.dtype) }, work);
    let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
        planner.push(kernel, kernel.launch(problem.product()));
        Ok(())
    };
    all.push(Candidate { transposed, ..Candidate::new(Arithmetic::Mma, [pass], launcher) });
}
