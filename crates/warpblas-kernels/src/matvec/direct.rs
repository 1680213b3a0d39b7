//! A thread for each output, straight from global memory: for matrices too small to share out.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::problem::{Problem, ProblemArg};
use crate::parts::{Number, NumberVar, Precision, Walk, in_runs, spaced};

/// Terms that a thread loads at once.
const LOADS: u32 = 4;

/// The kernel's limits and launches.
pub(crate) struct Direct;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    problem: ProblemArg,
    /// Outputs in the whole batch.
    outputs: u64,
}

impl Direct {
    pub const THREADS: u32 = 64;
    /// The longest side of a matrix, and the most outputs in a launch.
    pub const LIMIT: usize = i32::MAX as usize;

    pub fn launch(product: &Product) -> Launch {
        let outputs = (product.c.rows * product.count) as u32;
        let args = Args { problem: ProblemArg::new(product, product.a), outputs: outputs.into() };
        Launch::new(outputs.div_ceil(Self::THREADS), &args)
    }
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    let output = block_index() * Direct::THREADS + thread_index();
    when(output.lt(args.get(|args| &args.outputs).cast::<u32>()), || {
        let arg = args.part(|args| &args.problem);
        let rows = Problem::<F>::outputs(arg, dtype).cast::<u32>();
        let index = output / rows;
        let (problem, row) = (Problem::<F>::new(arg, dtype, index.cast()), (output - index * rows).cast::<i64>());
        let (a, apart, sum) = (problem.a, problem.diagonal_apart, NumberVar::zero(dtype));
        when(!problem.alpha.is_zero(), || {
            let [left, right] = [a.below, a.above].map(|reach| a.mirrored.select(a.below + a.above, reach));
            let end = row + right + 1;
            add_terms(&problem, sum, row, [(row - left).max(0), apart.select(row, end)], a.mirrored & a.above.ne(0));
            when(apart, || add_terms(&problem, sum, row, [row + 1, end], a.mirrored & a.above.eq(0)));
        });
        problem.finish(row, sum.get());
    });
}

/// Adds the terms of `row` in a range of columns, which are stored as a column if `reflected`.
fn add_terms<F: Precision>(
    problem: &Problem<F>,
    sum: NumberVar<F>,
    row: Val<i64>,
    [start, end]: [Val<i64>; 2],
    reflected: Val<bool>,
) {
    let a = &problem.a;
    let walk = Walk::new(a, reflected.select(start, row), reflected.select(row, start), reflected);
    let conjugate = a.conjugate ^ (a.hermitian & reflected);
    in_runs(start.cast(), end.min(a.cols).cast(), LOADS, |col, len| {
        let addresses = walk.take(len).into_iter().zip(spaced(problem.x_at(col.cast()), problem.x.row_stride, len));
        let load = |(element, x)| (Number::load(a.dtype, element), problem.load_x(val(true), x));
        let terms: Vec<_> = addresses.map(load).collect();
        sum.set(terms.into_iter().fold(sum.get(), |sum, (element, x)| element.conj_if(conjugate).mul_add(x, sum)));
    });
}
