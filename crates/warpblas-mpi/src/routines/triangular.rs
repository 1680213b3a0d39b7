//! Triangular solves. The right-hand sides stay where they are, and panels of the triangle come to them.

use std::ops::Range;

use warpblas::{Field, Result, Side};

use crate::axis::{Axis, steps, widest};
use crate::call::Call;
use crate::compute::{Executors, Fill, Update, number};
use crate::exchange::Mailbox;
use crate::panel::Panel;
use crate::{DistMut, DistRef, Grid, Triangular};

impl Grid {
    /// `b = alpha a⁻¹ b` for a triangular `a`, or `b = alpha b a⁻¹` with `a` on the right.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` is m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every call](Self#errors).
    #[doc(alias("pstrsm", "pdtrsm", "pctrsm", "pztrsm"))]
    pub fn trsm<'a, T: Field>(
        &self,
        side: Side,
        alpha: T,
        a: Triangular<DistRef<'a, T>>,
        b: impl Into<DistMut<'a, T>>,
    ) -> Result<()> {
        let b = b.into();
        let checks = self.require_system("a", side, a.matrix, b.view());
        let call = Call::begin(self, "trsm", format_args!("{side:?}, {alpha}, {a}, {b}"), checks)?;
        let (a, b) = if side == Side::Left { (a, b) } else { (a.t(), b.t()) };
        let (is_read, b_axes) = (alpha != number(0.0), b.place.axes);
        call.computing(b, is_read, panel_elements(b_axes), |executors, mut b| {
            if alpha != number(1.0) {
                // A product with no depth only scales.
                let (mut left, mut right) =
                    call.agreed(|| Ok((Panel::new(self, executors, 0)?, Panel::new(self, executors, 0)?)))?;
                left.reshape(&call, b.local.rows(), 0, true);
                right.reshape(&call, 0, b.local.cols(), true);
                let scaling = Update::subtraction(Fill::All, left.view(), right.view(), b.reborrow());
                call.local(|| executors.updates.update(Update { beta: alpha, ..scaling }));
            }
            if is_read { substitute(&call, executors, a, b, |done| call.report(done)) } else { Ok(()) }
        })
    }

    /// Refuses a matrix that is not square, or does not fit on that side of `b`.
    pub(super) fn require_system<T: Field>(
        &self,
        name: &str,
        side: Side,
        a: DistRef<'_, T>,
        b: DistRef<'_, T>,
    ) -> Result<()> {
        a.place.require_square_on(self, name)?;
        b.place.require_on(self, "b")?;
        let size = if side == Side::Left { [a.rows(), b.cols()] } else { [b.rows(), a.rows()] };
        b.place.require_size("b", size, &format!("to fit {name}"))
    }
}

/// The most elements that a solve keeps in panels.
pub fn panel_elements([rows, cols]: [Axis; 2]) -> usize {
    2 * (rows.local_len() + cols.local_len()) * rows.block.min(rows.len)
}

/// A step's columns of the triangle, from the diagonal on, and the transpose of its rows of the solution.
struct Panels<T> {
    columns: Panel<T>,
    solved: Panel<T>,
}

/// `b = a⁻¹ b`. `report` is told the share of it that is done.
pub fn substitute<T: Field>(
    call: &Call<'_>,
    executors: &Executors,
    a: Triangular<DistRef<'_, T>>,
    mut b: DistMut<'_, T>,
    report: impl Fn(f64),
) -> Result<()> {
    let ([rows, cols], is_upright, worker) = (b.place.axes, b.place.is_upright(), &call.grid.worker);
    let mut steps = steps(&[a.matrix.place.axes[1], rows]);
    if steps.is_empty() || cols.len == 0 {
        report(1.0);
        return Ok(());
    } else if !a.is_lower {
        steps.reverse();
    }
    // The rows that are still to be solved for, before a step and after it.
    let from = |step: &Range<usize>| if a.is_lower { step.start..rows.len } else { 0..step.end };
    let after = |step: &Range<usize>| if a.is_lower { step.end..rows.len } else { 0..step.start };
    let width = widest(&steps);
    let (mut current, mut next, mut mailbox) = call.agreed(|| {
        let panel = |len: usize| Panel::new(call.grid, executors, len * width);
        let panels = || Ok(Panels { columns: panel(rows.local_len())?, solved: panel(cols.local_len())? });
        Ok((panels()?, panels()?, Mailbox::for_panels(&[[a.matrix.place.axes[0], rows]], width)?))
    })?;

    let load = |Panels { solved, .. }: &mut Panels<T>, b: DistRef<'_, T>, step: &Range<usize>| {
        solved.reshape(call, cols.local_len(), step.len(), !is_upright);
        if rows.owns(step.start) {
            call.local(|| worker.copy(b.block(step.clone(), ..).local, solved.on_host_mut().t()));
        }
    };
    let mut solve = |Panels { columns, solved }: &mut Panels<T>, step: &Range<usize>| {
        let source = a.matrix.block(from(step), step.clone());
        columns.collect_columns(call, &mut mailbox, source, [rows.slice(from(step)), cols]).run();
        columns.upload(call);
        if rows.owns(step.start) {
            solved.compute(call, |solved| {
                let (columns, width) = (columns.view(), step.len());
                let block = match a.is_lower {
                    true => columns.block(..width, ..)?.lower(),
                    false => columns.block(columns.rows() - width.., ..)?.upper(),
                };
                executors.panels.solve(if a.has_unit_diagonal { block.unit_diagonal() } else { block }, solved.t())
            });
        }
        call.grid.line(&rows).broadcast(rows.owner(step.start), solved.elements()).run();
        solved.upload(call);
    };

    load(&mut current, b.view(), &steps[0]);
    solve(&mut current, &steps[0]);
    for (index, step) in steps.iter().enumerate() {
        let (columns, solved) = (current.columns.view(), current.solved.view().t());
        if rows.owns(step.start) {
            call.local(|| worker.copy(solved, b.reborrow().block(step.clone(), ..).local));
        }
        if let Some(coming) = steps.get(index + 1) {
            let held = |range: Range<usize>| {
                let (first, local) = (rows.local(from(step).start), rows.local_range(range));
                columns.block(local.start - first..local.end - first, ..).expect("the panel has the rows that are left")
            };
            let ahead =
                Update::subtraction(Fill::All, held(coming.clone()), solved, b.reborrow().block(coming.clone(), ..));
            call.local(|| executors.updates.update(ahead));
            load(&mut next, b.view(), coming);
            let rest =
                Update::subtraction(Fill::All, held(after(coming)), solved, b.reborrow().block(after(coming), ..));
            call.overlap(|| executors.updates.update(rest), || solve(&mut next, coming))?;
            std::mem::swap(&mut current, &mut next);
        }
        report(1.0 - (after(step).len() as f64 / rows.len as f64).powi(2));
    }
    Ok(())
}
