//! The Cholesky factorisation and its solve.

use std::ops::Range;

use warpblas::{Error, ErrorKind, Field, MatrixMut, Result, Side};

use super::triangular::{panel_elements, substitute};
use crate::axis::{Axis, steps, widest};
use crate::call::Call;
use crate::compute::{Executor, Executors, Fill, Update};
use crate::exchange::{Mailbox, Placement};
use crate::panel::{Panel, Stack};
use crate::team::Broadcast;
use crate::{DistMut, DistRef, Grid, Triangular};

/// # Cholesky
impl Grid {
    /// Replaces one triangle of a Hermitian, positive definite matrix with its factor: the lower one with `l`, where the
    /// matrix is `l lᴴ`, or the upper one with `u`, where it is `uᴴ u`.
    ///
    /// # Errors
    ///
    /// [`NotPositiveDefinite`](ErrorKind::NotPositiveDefinite), after which the triangle may hold anything. `ShapeMismatch`
    /// unless `a` is square. Also [those of every call](Self#errors).
    #[doc(alias("pspotrf", "pdpotrf", "pcpotrf", "pzpotrf"))]
    pub fn cholesky<T: Field>(&self, a: Triangular<DistMut<'_, T>>) -> Result<()> {
        let call = Call::begin(self, "cholesky", &a, a.matrix.place.require_square_on(self, "a"))?;
        // The transpose of an upper factor is the lower factor of the transpose.
        let a = if a.is_lower { a.matrix } else { a.matrix.t() };
        let (axes @ [rows, cols], steps) = (a.place.axes, steps(&a.place.axes));
        let elements = 2 * (Stack::<T>::capacity(&rows, widest(&steps)) + cols.local_len() * widest(&steps));
        call.computing(a, true, elements, |executors, a| Factoring { call: &call, executors, axes }.run(a, &steps))
    }

    /// `b = a⁻¹ b`, given the `factor` that [`Self::cholesky`] has made of `a`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factor` is n×n and `b` has n rows. Also [those of every call](Self#errors).
    #[doc(alias("pspotrs", "pdpotrs", "pcpotrs", "pzpotrs"))]
    pub fn cholesky_solve<'a, T: Field>(
        &self,
        factor: Triangular<DistRef<'a, T>>,
        b: impl Into<DistMut<'a, T>>,
    ) -> Result<()> {
        let b = b.into();
        let checks = self.require_system("the factor", Side::Left, factor.matrix, b.view());
        let call = Call::begin(self, "cholesky_solve", format_args!("{factor}, {b}"), checks)?;
        let (lower, elements) = (if factor.is_lower { factor } else { factor.adjoint() }, panel_elements(b.place.axes));
        call.computing(b, true, elements, |executors, mut b| {
            substitute(&call, executors, lower, b.reborrow(), |done| call.report(done / 2.0))?;
            substitute(&call, executors, lower.adjoint(), b, |done| call.report(0.5 + done / 2.0))
        })
    }
}

struct Factoring<'a> {
    call: &'a Call<'a>,
    executors: &'a Executors,
    axes: [Axis; 2],
}

/// A step's columns of the factor: the rows that meet this rank's rows, and those that meet its columns.
struct Panels<T> {
    stack: Stack<T>,
    mirror: Panel<T>,
}

impl Factoring<'_> {
    fn run<T: Field>(&self, mut a: DistMut<'_, T>, steps: &[Range<usize>]) -> Result<()> {
        let (Self { call, executors, axes: [rows, cols] }, width) = (self, widest(steps));
        let Some(first) = steps.first() else { return Ok(()) };
        let (mut current, mut next, mut mailbox) = call.agreed(|| {
            let panels = || {
                let mirror = Panel::new(call.grid, executors, cols.local_len() * width)?;
                Ok(Panels { stack: Stack::new(call.grid, executors, rows, width)?, mirror })
            };
            Ok((panels()?, panels()?, Mailbox::for_panels(&[self.axes], width)?))
        })?;

        current.stack.load(call, a.view(), first.clone());
        self.factor(&mut current.stack);
        self.spread(&mut current, &mut mailbox);
        call.agree()?;
        for (index, step) in steps.iter().enumerate() {
            current.stack.store(call, a.reborrow());
            if let Some(coming) = steps.get(index + 1) {
                let ((_, left), right) = (current.stack.parts(), current.mirror.view().adjoint());
                let [down, across] = self.axes.map(|axis| axis.slice(coming.clone()).local_len());
                let (right_ahead, right_rest) = right.split_at_col(across).expect("the panel has the coming columns");
                let left_rest = left.block(down.., ..).expect("the panel has the coming rows");

                let ahead = a.reborrow().block(coming.start.., coming.clone());
                call.local(|| executors.updates.update(Update::subtraction(Fill::Hermitian, left, right_ahead, ahead)));
                next.stack.load(call, a.view(), coming.clone());
                // Other ranks wait for the panel, so on a CPU it does not share its cores with the update.
                let is_alone = call.grid.device().is_cpu();
                if is_alone {
                    self.factor(&mut next.stack);
                }
                let rest = a.reborrow().block(coming.end.., coming.end..);
                let rest = Update::subtraction(Fill::Hermitian, left_rest, right_rest, rest);
                let messages = || {
                    if !is_alone {
                        self.factor(&mut next.stack);
                    }
                    self.spread(&mut next, &mut mailbox);
                };
                call.overlap(|| executors.updates.update(rest), messages)?;
                std::mem::swap(&mut current, &mut next);
            }
            call.report(1.0 - (1.0 - step.end as f64 / rows.len as f64).powi(3));
        }
        Ok(())
    }

    /// Each rank that has some of the columns factors the block on the diagonal for itself.
    fn factor<T: Field>(&self, stack: &mut Stack<T>) {
        let first = stack.step.start;
        if self.axes[1].owns(first) {
            stack.share_top(self.call, &self.axes[0]);
            stack.panel.compute(self.call, |columns| factor_columns(&self.executors.panels, columns, first));
        }
    }

    fn spread<T: Field>(&self, Panels { stack, mirror }: &mut Panels<T>, mailbox: &mut Mailbox<T>) {
        let (call, [rows, cols], step) = (self.call, self.axes, stack.step.clone());
        let from = Placement::of_panel(rows.tail(step.end), step.len(), &cols, cols.owner(step.start));
        let below = stack.panel.on_host().block(step.len().., ..).expect("a stack starts with its top");
        let mirrored =
            mirror.collect(call, mailbox, (from, below), rows.owner(step.start), [cols.tail(step.end), rows]);
        Broadcast::run_together([stack.broadcast(call, &cols), mirrored]);
        stack.panel.upload(call);
        mirror.upload(call);
    }
}

fn factor_columns<T: Field>(executor: &Executor, columns: MatrixMut<'_, T>, first: usize) -> Result<()> {
    let width = columns.cols();
    let (mut top, below) = columns.split_at_row(width)?;
    executor.cholesky(top.reborrow().lower()).map_err(|error| match error.kind() {
        ErrorKind::NotPositiveDefinite { column } => {
            let column = first + column;
            let text = format_args!("the matrix is not positive definite: it fails at column {column}, counted from 0");
            Error::new(ErrorKind::NotPositiveDefinite { column }, text)
        }
        _ => error,
    })?;
    executor.solve(top.view().conj().lower(), below.t())
}
