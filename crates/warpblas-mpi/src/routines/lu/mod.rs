//! LU with partial pivoting, and its solve.

mod pivoting;
mod swaps;

use std::ops::Range;

use warpblas::{Error, ErrorKind, Field, Result, Side, Transpose};

use self::pivoting::Pivots;
use self::swaps::Swapper;
use super::triangular::{panel_elements, substitute};
use crate::axis::{steps, widest};
use crate::call::{Call, require};
use crate::compute::{Executors, Fill, Update};
use crate::panel::{Panel, Stack};
use crate::{DistMut, DistRef, Grid};

/// # LU
impl Grid {
    /// Replaces an m×n matrix with `l` and `u`, whose product is the matrix with its rows swapped. The unit diagonal of `l` is
    /// not stored.
    ///
    /// Every rank gets all min(m, n) `pivots`, as LAPACK gives them: for each `k` in turn, row `k` was swapped with row
    /// `pivots[k] - 1`. ScaLAPACK's `ipiv` holds those of a rank's [own rows](DistRef::local_rows).
    ///
    /// # Errors
    ///
    /// [`Singular`](ErrorKind::Singular) if a pivot is exactly zero; the factors are complete even so. `ShapeMismatch` unless
    /// there are min(m, n) pivots, and `TooLarge` for 2³¹ rows or more. Also [those of every call](Self#errors).
    #[doc(alias("psgetrf", "pdgetrf", "pcgetrf", "pzgetrf"))]
    pub fn lu<'a, T: Field>(&self, a: impl Into<DistMut<'a, T>>, pivots: &mut [i32]) -> Result<()> {
        let a = a.into();
        let checks = a.place.require_on(self, "a").and_then(|()| require_pivots(a.place.size(), pivots));
        let call = Call::begin(self, "lu", &a, checks)?;
        let ([rows, cols], steps) = (a.place.axes, steps(&a.place.axes));
        let elements = 2 * Stack::<T>::capacity(&rows, widest(&steps)) + 3 * cols.local_len() * widest(&steps);
        let singular = call.computing(a, true, elements, |executors, a| factor(&call, executors, a, &steps, pivots))?;
        singular.map_or(Ok(()), |column| {
            let text =
                format_args!("lu: the matrix is singular: its factor has a zero in column {column}, counted from 0");
            Err(Error::new(ErrorKind::Singular { column }, text))
        })
    }

    /// `b = a⁻¹ b`, or the same with the transpose or the adjoint of `a`, given what [`Self::lu`] has made of a square `a`.
    ///
    /// Singular factors give infinities or NaNs. A pivot that `lu` could not have made counts as the nearest that it could.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is n×n, and `pivots` and `b` have n rows. Also [those of every call](Self#errors).
    #[doc(alias("psgetrs", "pdgetrs", "pcgetrs", "pzgetrs"))]
    pub fn lu_solve<'a, T: Field>(
        &self,
        transpose: Transpose,
        factors: impl Into<DistRef<'a, T>>,
        pivots: &[i32],
        b: impl Into<DistMut<'a, T>>,
    ) -> Result<()> {
        let (factors, b) = (factors.into(), b.into());
        let checks = (self.require_system("the factors", Side::Left, factors, b.view()))
            .and_then(|()| require_pivots(factors.place.size(), pivots));
        let checksum = crc32fast::hash(bytemuck::cast_slice(pivots));
        let arguments = format_args!("{transpose:?}, {factors}, pivots with the checksum {checksum:08x}, {b}");
        let call = Call::begin(self, "lu_solve", arguments, checks)?;

        let factors = if transpose == Transpose::Adjoint { factors.conj() } else { factors };
        let (l, u, undoes) = (factors.lower().unit_diagonal(), factors.upper(), transpose != Transpose::No);
        let ([first, second], elements) = (if undoes { [u.t(), l.t()] } else { [l, u] }, panel_elements(b.place.axes));
        call.computing(b, true, 2 * elements, |executors, mut b| {
            let mut steps = steps(&b.place.axes[..1]);
            if undoes {
                steps.reverse();
            }
            let swap = |mut b: DistMut<'_, T>| {
                let mut swapper = call.agreed(|| Swapper::new(self, b.view(), widest(&steps)))?;
                steps
                    .iter()
                    .for_each(|step| swapper.swap(&call, b.reborrow(), step.start, &pivots[step.clone()], undoes));
                Ok(())
            };
            if !undoes {
                swap(b.reborrow())?;
            }
            substitute(&call, executors, first, b.reborrow(), |done| call.report(done / 2.0))?;
            substitute(&call, executors, second, b.reborrow(), |done| call.report(0.5 + done / 2.0))?;
            if undoes { swap(b) } else { Ok(()) }
        })
    }
}

fn require_pivots([rows, cols]: [usize; 2], pivots: &[i32]) -> Result<()> {
    require(
        rows <= i32::MAX as usize,
        ErrorKind::TooLarge,
        format_args!("there are {rows} rows; pivots have 31 bits"),
    )?;
    let (given, needed) = (pivots.len(), rows.min(cols));
    let text = format_args!("there are {given} pivots; a {rows}x{cols} matrix has {needed}");
    require(given == needed, ErrorKind::ShapeMismatch, text)
}

/// Returns the first column with a zero pivot.
fn factor<T: Field>(
    call: &Call<'_>,
    executors: &Executors,
    mut a: DistMut<'_, T>,
    steps: &[Range<usize>],
    pivots: &mut [i32],
) -> Result<Option<usize>> {
    let (axes @ [rows, cols], width, grid) = (a.place.axes, widest(steps), call.grid);
    let Some(first) = steps.first() else { return Ok(None) };
    let (mut current, mut next, mut upper, mut swapper, mut found) = call.agreed(|| {
        let stack = || Stack::new(grid, executors, &rows, width);
        let upper = Panel::new(grid, executors, cols.local_len() * width)?;
        Ok((stack()?, stack()?, upper, Swapper::new(grid, a.view(), width)?, Pivots::<T>::new(axes, width)?))
    })?;
    let mut singular = None;
    let mut spread = |stack: &mut Stack<T>, found: &mut Pivots<T>, pivots: &mut [i32]| {
        singular = singular.or(found.broadcast(call, stack, pivots));
        stack.panel.upload(call);
    };

    current.load(call, a.view(), first.clone());
    found.factor(call, executors, &mut current);
    spread(&mut current, &mut found, pivots);
    for (index, step) in steps.iter().enumerate() {
        // The step's own columns are swapped needlessly, and then replaced.
        swapper.swap(call, a.reborrow(), step.start, &pivots[step.clone()], false);
        current.store(call, a.reborrow());

        let ((top, left), mut right) = (current.parts(), a.reborrow().block(step.clone(), step.end..).local);
        upper.reshape(call, step.len(), right.cols(), true);
        if rows.owns(step.start) {
            call.local(|| executors.panels.solve(top.lower().unit_diagonal(), right.reborrow()));
        }
        if let Some(coming) = steps.get(index + 1) {
            if rows.owns(step.start) {
                call.local(|| grid.worker.copy(right.view(), upper.on_host_mut()));
            }
            grid.line(&rows).broadcast(rows.owner(step.start), upper.elements()).run();
            upper.upload(call);
            let across = cols.slice(coming.clone()).local_len();
            let (right_ahead, right_rest) =
                upper.view().split_at_col(across).expect("the panel has the coming columns");

            let ahead = a.reborrow().block(step.end.., coming.clone());
            call.local(|| executors.updates.update(Update::subtraction(Fill::All, left, right_ahead, ahead)));
            next.load(call, a.view(), coming.clone());
            // Other ranks wait for the panel, so on a CPU it does not share its cores with the update.
            let is_alone = grid.device().is_cpu();
            if is_alone {
                found.factor(call, executors, &mut next);
            }
            let rest = Update::subtraction(Fill::All, left, right_rest, a.reborrow().block(step.end.., coming.end..));
            let messages = || {
                if !is_alone {
                    found.factor(call, executors, &mut next);
                }
                spread(&mut next, &mut found, pivots);
            };
            call.overlap(|| executors.updates.update(rest), messages)?;
            std::mem::swap(&mut current, &mut next);
        }
        call.report(1.0 - (1.0 - step.end as f64 / pivots.len() as f64).powi(3));
    }
    Ok(singular)
}
