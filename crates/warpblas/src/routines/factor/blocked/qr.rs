//! Householder QR.
//!
//! A block of reflectors is `I - v t vᴴ`. Beyond one panel `t` is never formed: it is `(I + d u)⁻¹ d`, where `d` is the
//! diagonal of the taus and `u` is what lies above the diagonal of `vᴴ v`. So applying it is a triangular solve.

use std::ops::Range;

use warpblas_core::{FactorStep, Formula, Map, Op, Operand, Qr};

use super::{Steps, halves, rows_of, unit_lower, upper};
use crate::{Result, Side, Transpose};

/// A panel is tall with more rows than this for each column.
const TALL: usize = 1024;

/// Reflectors as LAPACK stores them, and the workspace to apply them with.
#[derive(Clone, Copy)]
struct Reflectors {
    a: Operand,
    tau: Operand,
    /// Whether it is the adjoint of their product that is applied.
    adjoint: bool,
    /// For one block of them: `v` with its ones and zeros, and its triangle.
    v: Operand,
    triangle: Operand,
    /// A column for each that they are applied to, so that two streams never share one.
    products: Operand,
}

impl Steps<'_> {
    /// With workspace for blocks of `width`, applied to `cols` columns.
    fn reflectors(&mut self, [a, tau]: [Operand; 2], adjoint: bool, width: usize, cols: usize) -> Result<Reflectors> {
        let (v, triangle) = (self.workspace(a.dtype, a.rows, width)?, self.workspace(a.dtype, width, width)?);
        // A panel's own `t` is applied from one place to another.
        let products = self.workspace(a.dtype, width.max(2 * width.min(Qr::widest(a.dtype))), cols)?;
        Ok(Reflectors { a, tau, adjoint, v, triangle, products })
    }

    pub fn qr(&mut self, a: Operand, tau: Operand) -> Result<()> {
        let (order, blocking) = (tau.rows, self.blocking(&a));
        let width = match a.cols {
            _ if order == 0 => return Ok(()),
            cols if cols > order || cols > blocking.block => blocking.block.min(order),
            cols if cols > blocking.qr_panel(self.gpu(), a.dtype, a.rows) => {
                cols.div_ceil(2).next_multiple_of(Qr::widest(a.dtype)).min(cols)
            }
            _ => 0,
        };
        let first = self.reflectors([a, tau], true, width, a.cols)?;
        if !self.looks_ahead(&a) || order <= blocking.block {
            let block = |start: usize| start..order.min(start + blocking.block);
            return (0..order)
                .step_by(blocking.block)
                .try_for_each(|start| first.factor_and_update(self, block(start), block(start).end..a.cols));
        }
        let (v, triangle) = (self.workspace(a.dtype, a.rows, width)?, self.workspace(a.dtype, width, width)?);
        let of = |block: &Range<usize>| [first, Reflectors { v, triangle, ..first }][block.start / blocking.block % 2];
        let factor = |steps: &Steps<'_>, cols: Range<usize>| {
            of(&cols).factor_and_update(steps, cols.clone(), 0..0)?;
            if cols.end < a.cols { of(&cols).prepare(steps, cols) } else { Ok(()) }
        };
        self.look_ahead(&a, &factor, &|steps, done, cols| of(&done).apply(steps, done, a, cols))
    }

    /// `c = q c` or `qᴴ c`. If `c` `is_identity`, it is not read, and the work on its zeros is left out.
    pub fn apply_q(&mut self, factors: [Operand; 2], adjoint: bool, c: Operand, is_identity: bool) -> Result<()> {
        let reflectors = self.prepare_q(factors, adjoint, &c)?;
        if is_identity {
            self.step(FactorStep::identity(c))?;
        }
        reflectors.apply_all(self, c, is_identity)
    }

    pub fn multiply_by_q(&mut self, side: Side, transpose: Transpose, factors: [Operand; 2], c: Operand) -> Result<()> {
        let is_left = side == Side::Left;
        // From the right it is all transposed, and a transpose is the adjoint of the conjugate.
        let adjoint = (transpose != Transpose::No) == is_left;
        let factors = if (transpose == Transpose::Yes) == is_left { factors.map(Operand::conj) } else { factors };
        self.apply_q(factors, adjoint, if is_left { c } else { c.t() }, false)
    }

    fn prepare_q(&mut self, factors @ [a, tau]: [Operand; 2], adjoint: bool, c: &Operand) -> Result<Reflectors> {
        self.reflectors(factors, adjoint, self.blocking(&a).block.min(tau.rows), c.cols)
    }

    /// With the factors of a matrix that is not wide: least squares, or for a transpose the solution of least norm.
    pub fn qr_solve(&mut self, transpose: Transpose, factors: [Operand; 2], b: Operand) -> Result<()> {
        let factors @ [a, _] = if transpose == Transpose::Yes { factors.map(Operand::conj) } else { factors };
        let (r, top) = (upper(rows_of(a, 0..a.cols)), rows_of(b, 0..a.cols));
        let reflectors = self.prepare_q(factors, transpose == Transpose::No, &b)?;
        if transpose == Transpose::No {
            return reflectors.apply_all(self, b, false).and_then(|()| self.solve(r, top));
        }
        self.solve(r.t().conj(), top)?;
        self.clear(rows_of(b, a.cols..b.rows))?;
        reflectors.apply_all(self, b, false)
    }
}

impl Reflectors {
    /// Finishes `cols`, to which all earlier reflectors have been applied, and applies theirs to the `later` ones.
    fn factor_and_update(self, steps: &Steps<'_>, cols: Range<usize>, later: Range<usize>) -> Result<()> {
        let Self { a, tau, .. } = self;
        let (panel, below) =
            (steps.blocking(&a).qr_panel(steps.gpu(), a.dtype, a.rows - cols.start), cols.start..a.rows);
        if cols.len() > panel {
            let [left, right] = halves(cols.clone(), panel);
            self.factor_and_update(steps, left, right.clone())?;
            self.factor_and_update(steps, right, 0..0)?;
            return if later.is_empty() {
                Ok(())
            } else {
                self.prepare(steps, cols.clone()).and_then(|()| self.apply(steps, cols, a, later))
            };
        }
        let (width, tau) = (cols.len(), rows_of(tau, cols.clone()));
        let t = if later.is_empty() { Operand::absent(a.dtype) } else { self.triangle.block(0..width, 0..width) };
        steps.step(FactorStep::Qr(Qr { a: a.block(below.clone(), cols.clone()), tau, t }))?;
        if later.is_empty() {
            return Ok(());
        }
        // Only the top square differs from what is stored, which in a tall panel is worth two more products.
        let cut = if below.len() > TALL * width { cols.end } else { a.rows };
        let (top, rest) = (self.densify(steps, cols.clone(), cut)?, a.block(cut..a.rows, cols.clone()));
        let parts = [(top, cols.start..cut), (rest, cut..a.rows)].map(|(v, rows)| (v, a.block(rows, later.clone())));
        let parts = &parts[..1 + usize::from(cut < a.rows)];
        let [along, losses] = [0, width].map(|top| self.products.block(top..top + width, later.clone()));
        for (&(v, c), beta) in parts.iter().zip([0.0, 1.0]) {
            steps.multiply([1.0, beta], v.t().conj(), c, along)?;
        }
        steps.multiply([1.0, 0.0], t.t().conj(), along, losses)?;
        parts.iter().try_for_each(|&(v, c)| steps.subtract(v, losses, c))
    }

    /// Where a block's `v` and triangle are kept.
    fn places(self, block: &Range<usize>) -> [Operand; 2] {
        let cols = 0..block.len();
        [self.v.block(0..self.a.rows - block.start, cols.clone()), self.triangle.block(cols.clone(), cols)]
    }

    /// A block's `v`, down to row `end`.
    fn densify(self, steps: &Steps<'_>, block: Range<usize>, end: usize) -> Result<Operand> {
        let out = rows_of(self.places(&block)[0], 0..end - block.start);
        let x = unit_lower(self.a.block(block.start..end, block));
        steps.step(FactorStep::Densify { x, out }).map(|()| out)
    }

    /// `out = d vᴴ x`, or the same with the adjoint of `d`.
    fn weigh(self, steps: &Steps<'_>, block: Range<usize>, x: Operand, out: Operand) -> Result<()> {
        steps.multiply([1.0, 0.0], self.places(&block)[0].t().conj(), x, out)?;
        let taus = Operand { cols: out.cols, col_stride: 0, ..rows_of(self.tau, block) };
        let formula = Formula::Multiply { x: out, y: if self.adjoint { taus.conj() } else { taus } };
        steps.run(Op::Map(Map { out, formula, count: steps.count }))
    }

    /// Fills the workspace for a block.
    fn prepare(self, steps: &Steps<'_>, block: Range<usize>) -> Result<()> {
        let v = self.densify(steps, block.clone(), self.a.rows)?;
        self.weigh(steps, block.clone(), v, self.places(&block)[1])
    }

    /// Applies the block that has been prepared to some columns of `c`.
    fn apply(self, steps: &Steps<'_>, block: Range<usize>, c: Operand, cols: Range<usize>) -> Result<()> {
        let ([v, triangle], losses) = (self.places(&block), self.products.block(0..block.len(), cols.clone()));
        let c = c.block(block.start..c.rows, cols);
        self.weigh(steps, block, c, losses)?;
        steps.solve(if self.adjoint { unit_lower(triangle) } else { unit_lower(triangle.t()).t() }, losses)?;
        steps.subtract(v, losses, c)
    }

    fn apply_all(self, steps: &Steps<'_>, c: Operand, is_identity: bool) -> Result<()> {
        let (order, width) = (self.tau.rows, self.v.cols.max(1));
        let blocks = order.div_ceil(width);
        for number in (0..blocks).map(|turn| if self.adjoint { turn } else { blocks - 1 - turn }) {
            let block = number * width..order.min((number + 1) * width);
            let cols = if is_identity { block.start } else { 0 }..c.cols;
            if !cols.is_empty() {
                self.prepare(steps, block.clone())?;
                self.apply(steps, block, c, cols)?;
            }
        }
        Ok(())
    }
}
