//! The panels of factorisations, and the small steps around them. Products and solves do nearly all the work.

mod cholesky;
mod lu;
mod qr;

use warpblas_core::{Cholesky, Element, FactorStep, Factoring, Op, Operand, Result};

use crate::batch::{for_each, member};
use crate::line::{Line, element, vectorized, zip};
use crate::number::{Number, load, store};
use crate::pool::Threads;

pub unsafe fn run<S: Number>(&Factoring { step, count }: &Factoring) -> Result<()> {
    if let FactorStep::Substitute(substitute) = step {
        // SAFETY: the caller's promise covers each of its steps.
        return substitute.steps(count).try_for_each(|op| unsafe { crate::run(&op) });
    }
    let a = step.summary().1;
    let passes = if matches!(step, FactorStep::Cholesky(_) | FactorStep::Lu(_) | FactorStep::Qr(_)) { 16 } else { 1 };
    // SAFETY: the caller's promise covers each problem of the batch, and their outputs are disjoint.
    for_each(count, a.rows.saturating_mul(a.cols).saturating_mul(passes), &|index, threads| unsafe {
        let mut op = step.times(1);
        op.operands_mut().for_each(|(operand, _)| *operand = member(*operand, index));
        let Op::Factoring(Factoring { step, .. }) = op else { unreachable!("it was made so above") };
        run_one::<S>(&step, threads)
    })
}

unsafe fn run_one<S: Number>(step: &FactorStep, threads: Threads) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match step {
            FactorStep::Cholesky(Cholesky { a, first, status }) => report(status, *first, cholesky::factor::<S>(a)),
            FactorStep::Lu(op) => {
                report(&op.status, op.first, lu::factor::<S>(op));
                for cols in [0..op.skip, op.skip + op.pivots.rows..op.a.cols] {
                    lu::interchange::<S>(&op.interchange(cols), threads)?;
                }
            }
            FactorStep::Interchange(op) => lu::interchange::<S>(op, threads)?,
            FactorStep::Qr(op) => qr::factor::<S>(op),
            FactorStep::Densify { x, out } => densify::<S>(x, out),
            FactorStep::ColumnNorms { a, out } => column_norms::<S>(a, out),
            FactorStep::ZeroPivot { a, status } => {
                report(status, 0, (0..a.rows.min(a.cols)).find(|&k| element::<S>(a, k, k) == S::ZERO));
            }
            FactorStep::Substitute(_) => unreachable!("it has become other steps"),
        }
    }
    Ok(())
}

/// Keeps the first failure of a factorisation, given that of a panel that starts at column `first`.
unsafe fn report(status: &Operand, first: usize, failure: Option<usize>) {
    // SAFETY: the caller's promise.
    unsafe {
        if first == 0 || load::<i32>(status.address) == 0 {
            store(status.address, failure.map_or(0, |column| (first + column + 1) as i32));
        }
    }
}

unsafe fn densify<S: Number>(x: &Operand, out: &Operand) {
    for (row, col) in (0..out.cols).flat_map(|col| (0..out.rows).map(move |row| (row, col))) {
        // SAFETY: the caller's promise, and only stored elements of `x` are read.
        unsafe {
            let implied = if row == col { S::ONE } else { S::ZERO };
            let value = if x.structure.stores(row, col) { element::<S>(x, row, col) } else { implied };
            Line::<S>::of(out, row..row + 1, col).set(0, value);
        }
    }
}

unsafe fn column_norms<S: Number>(a: &Operand, out: &Operand) {
    let size = |value: S| if S::COMPLEX { value.to_c64().norm() } else { value.magnitude().into() };
    for col in 0..a.cols {
        // SAFETY: the caller's promise.
        unsafe {
            let sum: f64 = (0..a.rows).fold(0.0, |sum, row| sum + size(element::<S>(a, row, col)));
            Line::<S::Part>::vector(out).set(col, S::Part::from_c64(sum.into()));
        }
    }
}

/// `y -= factor x`.
#[inline(never)]
unsafe fn subtract<S: Number>(y: Line<S>, factor: S, x: Line<S>) {
    // SAFETY: the caller's promise.
    vectorized(
        #[inline(always)]
        || unsafe { zip(y, x, y, |x: S, y: S| y - factor * x) },
    );
}

/// `x /= divisor`.
#[inline(never)]
unsafe fn divide<S: Number>(x: Line<S>, divisor: S) {
    // SAFETY: the caller's promise.
    vectorized(
        #[inline(always)]
        || unsafe { zip(x, x, x, |x: S, _: S| x.over(divisor)) },
    );
}
