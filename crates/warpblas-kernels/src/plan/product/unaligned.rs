//! Candidates that read 16-bit inputs where they lie.

use warpblas_core::{Coefficient, Product, Result};
use warpblas_ptx::ir::Target;

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::problem::{Problem, filled, flag};
use super::split_k;
use crate::cost::{Pass, Work};
use crate::gemm::unaligned::{RESIDENT_BLOCKS, SIDE, Unaligned};
use crate::plan::{Gpu, Planner};

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    if !(problem.product().c.dtype.is_half() && problem.is_plain() && gpu.runs(Target::Sm80)) {
        return;
    }
    let transposed = !problem.product().c.runs_down_columns();
    let problem = &problem.transposed_if(transposed);
    let Product { a, b, c, count, .. } = problem.product();
    let tiles = Unaligned::tiles(c).into_iter().fold(*count, usize::saturating_mul);
    if tiles > i32::MAX as usize || ![a, &b.t()].into_iter().all(Unaligned::can_read) {
        return;
    }
    let (kernel, all_steps) = (Unaligned { dtype: c.dtype }, a.cols.div_ceil(SIDE as usize));
    let wave = (gpu.multiprocessors * RESIDENT_BLOCKS) as usize;
    for parts in split_k::parts(problem, all_steps, [(wave / tiles).min(all_steps)]) {
        let (steps, depth) = (all_steps.div_ceil(parts), a.cols as f64 / parts as f64);
        let ([height, width], reads) =
            ([c.rows, c.cols].map(|size| filled(size, SIDE)), problem.reads_c() * flag(parts == 1));
        let along_k = problem.lines_along_k([height, width]);
        let squares = (height / 16.0).ceil() * (width / 16.0).ceil();
        let own =
            [steps as f64, depth, depth * (height + width), depth * along_k, depth * squares, width, width * reads];
        let work = Work::new(
            gpu.multiprocessors,
            (tiles * parts) as f64,
            RESIDENT_BLOCKS,
            split_k::traffic(problem, parts),
            own,
        );
        let passes = [Pass::new(kernel, Unaligned { dtype: priced_as(c.dtype) }, work)];
        let passes = passes.into_iter().chain((parts > 1).then(|| split_k::adding(problem, parts, gpu)));
        let launcher =
            move |planner: &mut Planner<'_>, problem: &Problem| launch(planner, problem.product(), parts, steps);
        all.push(Candidate { parts, transposed, ..Candidate::new(Arithmetic::Mma, passes, launcher) });
    }
}

fn launch(planner: &mut Planner<'_>, product: &Product, parts: usize, steps: usize) -> Result<()> {
    let (kernel, part_depth) = (Unaligned { dtype: product.c.dtype }, steps * SIDE as usize);
    if parts == 1 {
        planner.push(kernel, kernel.launch(product, part_depth));
        return Ok(());
    }
    planner.with_partial_sums(product, parts, |planner, c| {
        planner.push(kernel, kernel.launch(&Product { c, beta: Coefficient::ZERO, ..*product }, part_depth));
        Ok(())
    })
}
