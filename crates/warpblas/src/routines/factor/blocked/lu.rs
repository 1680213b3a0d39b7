//! LU with partial pivoting.

use std::ops::Range;

use warpblas_core::{FactorStep, Interchange, Lu, Operand, Substitute};

use super::{Steps, halves, rows_of, unit_lower, upper};
use crate::{Result, Transpose};

#[derive(Clone, Copy)]
struct Factors {
    a: Operand,
    pivots: Operand,
    status: Operand,
    /// The number of the first row and column in a larger matrix, as pivots and the status count them.
    origin: usize,
}

impl Steps<'_> {
    pub fn lu(&self, a: Operand, pivots: Operand, status: Operand) -> Result<()> {
        self.lu_from(0, [a, pivots, status])
    }

    /// Factors a part of a matrix that starts on its diagonal, at row `origin`. Unless that is zero, the status starts
    /// as it is.
    pub(super) fn lu_from(&self, origin: usize, [a, pivots, status]: [Operand; 3]) -> Result<()> {
        let (factors, order) = (Factors { a, pivots, status, origin }, pivots.rows);
        if order == 0 {
            return self.clear(status);
        }
        let factor = |steps: &Steps<'_>, cols| factors.columns(steps, cols, None);
        let update = |steps: &Steps<'_>, done: Range<usize>, cols: Range<usize>| {
            factors.swap(steps, done.clone(), cols.clone())?;
            factors.eliminate(steps, done, cols)
        };
        if self.looks_ahead(&a) {
            self.look_ahead(&a, &factor, &update)?;
            return factors.swap_earlier(self, 0..order);
        }
        factor(self, 0..order)?;
        if a.cols > order { update(self, 0..order, order..a.cols) } else { Ok(()) }
    }

    /// Solves for `b` or, if it `inverts`, writes the inverse there.
    pub fn lu_solve(&self, transpose: Transpose, [lu, pivots, b]: [Operand; 3], inverts: bool) -> Result<()> {
        let lu = if transpose == Transpose::Adjoint { lu.conj() } else { lu };
        let (swaps_last, [l, u]) = (transpose != Transpose::No, [unit_lower(lu), upper(lu)]);
        let ([lower, upper], math) = (if swaps_last { [u.t(), l.t()] } else { [l, u] }, self.call.handle.math_mode());
        self.substitute(Substitute { lower, upper, pivots, swaps_last, b, inverts, math })
    }
}

impl Factors {
    /// Finishes `cols`, which are up to date with those before them, and makes their swaps in those same columns. With
    /// a `span` of columns around them, each panel makes its swaps in all of those instead.
    fn columns(self, steps: &Steps<'_>, cols: Range<usize>, span: Option<Range<usize>>) -> Result<()> {
        let (Self { a, pivots, status, origin }, blocking) = (self, steps.blocking(&self.a));
        let panel = blocking.lu_panel(steps.gpu(), a.rows - cols.start);
        let span = span.or_else(|| (cols.len() <= blocking.swapped_at_once.max(panel)).then(|| cols.clone()));
        if let Some(span) = span.clone().filter(|_| cols.len() <= panel) {
            let (first, skip) = (cols.start, cols.start - span.start);
            let (a, pivots) = (a.block(first..a.rows, span), rows_of(pivots, cols));
            return steps.step(FactorStep::Lu(Lu { a, skip, first: origin + first, pivots, status }));
        }
        let [left, right] = halves(cols, panel);
        let swap = |done: &Range<usize>, cols: &Range<usize>| match span {
            Some(_) => Ok(()),
            None => self.swap(steps, done.clone(), cols.clone()),
        };
        self.columns(steps, left.clone(), span.clone())?;
        swap(&left, &right)?;
        self.eliminate(steps, left.clone(), right.clone())?;
        self.columns(steps, right.clone(), span.clone())?;
        swap(&right, &left)
    }

    /// Makes the swaps of each block of `cols` in the blocks before it. Halving brings many swaps together.
    fn swap_earlier(self, steps: &Steps<'_>, cols: Range<usize>) -> Result<()> {
        let block = steps.blocking(&self.a).block;
        if cols.len() <= block {
            return Ok(());
        }
        let [left, right] = halves(cols, block);
        self.swap_earlier(steps, left.clone())?;
        self.swap_earlier(steps, right.clone())?;
        self.swap(steps, right, left)
    }

    /// Makes the swaps of the columns that are `done` in some others.
    fn swap(self, steps: &Steps<'_>, done: Range<usize>, cols: Range<usize>) -> Result<()> {
        let (first, a) = (self.origin + done.start, self.a.block(done.start..self.a.rows, cols));
        steps.step(FactorStep::Interchange(Interchange { a, first, pivots: rows_of(self.pivots, done), undoes: false }))
    }

    /// Subtracts the columns that are `done` from later ones, whose rows have been swapped.
    fn eliminate(self, steps: &Steps<'_>, done: Range<usize>, cols: Range<usize>) -> Result<()> {
        let (a, below) = (self.a, done.end..self.a.rows);
        let top = a.block(done.clone(), cols.clone());
        steps.solve(unit_lower(a.block(done.clone(), done.clone())), top)?;
        steps.subtract(a.block(below.clone(), done), top, a.block(below, cols))
    }
}
