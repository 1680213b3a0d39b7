//! Candidates of the portable kernel, which takes any product of two matrices on any GPU.

use std::ops::Range;

use warpblas_core::{Operand, Product, Result};

use super::candidate::{Arithmetic, Candidate, priced_as};
use super::problem::{Problem, filled, flag, straddles};
use crate::cost::{Pass, Work};
use crate::gemm::portable::Portable;
use crate::plan::shapes::{per_grid, ranges};
use crate::plan::{Gpu, Planner};

pub(super) fn list(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let product @ Product { a, b, c, .. } = problem.product();
    if product.symmetrized || [a, b, c].into_iter().any(Operand::is_packed) {
        return;
    }
    let [small, large] = Portable::for_product(product);
    for kernel in [small].into_iter().chain((large != small).then_some(large)) {
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem| {
            planner.portable(kernel, problem, 0..problem.product().a.cols, 0)
        };
        all.push(Candidate {
            is_invariant: true,
            ..Candidate::new(Arithmetic::Portable, [pass(kernel, problem, gpu)], launcher)
        });
    }
}

fn pass(kernel: Portable, problem: &Problem, gpu: &Gpu) -> Pass {
    let (product @ Product { a, c, count, .. }, is_grouped) = (problem.product(), problem.ends().is_some());
    let blocks = kernel.grid(product, is_grouped).tiles() as f64 * if is_grouped { 1.0 } else { *count as f64 };
    let longest = a.cols.next_multiple_of(8) as f64;
    let depth = if problem.has_zeros() { (longest + longest.min(kernel.tile().into())) / 2.0 } else { longest };
    let [height, width] =
        [if is_grouped { c.rows.div_ceil(*count) } else { c.rows }, c.cols].map(|size| filled(size, kernel.tile()));
    let own = [
        depth,
        (longest - depth) / (blocks / f64::from(gpu.multiprocessors)).max(1.0),
        depth * (height + width),
        depth * problem.lines_along_k([height, width]),
        height,
        width,
        problem.reads_c(),
        flag(problem.matmul.has_epilogue()),
        flag(is_grouped) * *count as f64,
        height * width * straddles(c, 32),
        flag(c.runs_down_columns()),
    ];
    let work = Work::new(gpu.multiprocessors, blocks, if kernel.large { 2 } else { 8 }, problem.traffic(), own);
    // With no depth it only applies an epilogue. That, and a structure in 16 bits, are too rare to time in each type.
    let is_rare = a.cols == 0 || (kernel.structured && a.dtype.is_half());
    let like = Portable { inputs: [if is_rare { a.dtype.real() } else { priced_as(a.dtype) }; 2], ..kernel };
    Pass::new(kernel, like, work).in_role(if a.cols == 0 { "epilogue" } else { "" })
}

impl Planner<'_> {
    /// `depth` of a product: all of its c, or only the parts under `marks`.
    pub(super) fn portable(
        &mut self,
        kernel: Portable,
        problem: &Problem,
        depth: Range<usize>,
        marks: u64,
    ) -> Result<()> {
        let (product @ Product { c, count, .. }, ends) = (problem.product(), problem.ends());
        let at_once = per_grid(kernel.grid(product, ends.is_some()).tiles())?;
        if ends.is_some() || *count <= at_once {
            self.push(kernel, kernel.launch(&problem.matmul, ends, depth, marks));
            return Ok(());
        }
        for batch in ranges(*count, at_once) {
            self.push(
                kernel,
                kernel.launch(&problem.matmul.part(0..c.rows, 0..c.cols, batch), None, depth.clone(), marks),
            );
        }
        Ok(())
    }
}
