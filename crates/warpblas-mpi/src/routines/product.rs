//! Products, by SUMMA: the output stays where it is, and panels of both inputs come to it.

use std::ops::Range;

use warpblas::{Field, Result};

use crate::axis::{steps, widest};
use crate::call::Call;
use crate::compute::{Fill, Update, number};
use crate::exchange::Mailbox;
use crate::panel::Panel;
use crate::team::Broadcast;
use crate::{DistMut, DistRef, Grid, Triangular};

/// # Products
///
/// Each means what [`Handle`](warpblas::Handle)'s of the same name does. The operands may have any distributions on this grid.
impl Grid {
    /// `c = alpha a b + beta c`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×k, `b` is k×n and `c` is m×n. Also [those of every call](Self#errors).
    #[doc(alias("psgemm", "pdgemm", "pcgemm", "pzgemm"))]
    pub fn gemm<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Into<DistRef<'a, T>>,
        b: impl Into<DistRef<'a, T>>,
        beta: T,
        c: impl Into<DistMut<'a, T>>,
    ) -> Result<()> {
        let (a, b, c) = (a.into(), b.into(), c.into());
        let checks = || {
            [("a", a.place), ("b", b.place), ("c", c.place)]
                .iter()
                .try_for_each(|(name, each)| each.require_on(self, name))?;
            b.place.require_size("b", [a.cols(), b.cols()], "with a row for each column of a")?;
            c.place.require_size("c", [a.rows(), b.cols()], "with a's rows and b's columns")
        };
        let call = Call::begin(self, "gemm", format_args!("{alpha}, {a}, {b}, {beta}, {c}"), checks())?;
        multiply(&call, Fill::All, [alpha, beta], [a, b], c)
    }

    /// One triangle of `c = alpha a aᵀ + beta c`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k and `c` is n×n. Also [those of every call](Self#errors).
    #[doc(alias("pssyrk", "pdsyrk", "pcsyrk", "pzsyrk"))]
    pub fn syrk<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Into<DistRef<'a, T>>,
        beta: T,
        c: Triangular<DistMut<'a, T>>,
    ) -> Result<()> {
        self.rank_update("syrk", Fill::Symmetric, [alpha, beta], a.into(), c)
    }

    /// One triangle of the Hermitian `c = alpha a aᴴ + beta c`, with real scalars.
    ///
    /// # Errors
    ///
    /// Those of [`Self::syrk`].
    #[doc(alias("pcherk", "pzherk"))]
    pub fn herk<'a, T: Field>(
        &self,
        alpha: T::Real,
        a: impl Into<DistRef<'a, T>>,
        beta: T::Real,
        c: Triangular<DistMut<'a, T>>,
    ) -> Result<()> {
        self.rank_update("herk", Fill::Hermitian, [alpha, beta].map(|scalar| number(scalar.into())), a.into(), c)
    }

    fn rank_update<T: Field>(
        &self,
        routine: &'static str,
        fill: Fill,
        [alpha, beta]: [T; 2],
        a: DistRef<'_, T>,
        c: Triangular<DistMut<'_, T>>,
    ) -> Result<()> {
        let checks = || {
            a.place.require_on(self, "a")?;
            c.matrix.place.require_on(self, "c")?;
            c.matrix.place.require_size("c", [a.rows(); 2], "with a row and a column for each row of a")
        };
        let call = Call::begin(self, routine, format_args!("{alpha}, {a}, {beta}, {c}"), checks())?;
        let b = if fill == Fill::Hermitian { a.adjoint() } else { a.t() };
        match c.is_lower {
            true => multiply(&call, fill, [alpha, beta], [a, b], c.matrix),
            false => multiply(&call, fill, [alpha, beta], [b.t(), a.t()], c.matrix.t()),
        }
    }
}

fn multiply<T: Field>(
    call: &Call<'_>,
    fill: Fill,
    [alpha, beta]: [T; 2],
    [a, b]: [DistRef<'_, T>; 2],
    c: DistMut<'_, T>,
) -> Result<()> {
    // Both factors are seen with the depth along their columns.
    let (factors, axes @ [rows, cols]) = ([a, b.t()], c.place.axes);
    let mut steps = steps(&factors.map(|factor| factor.place.axes[1]));
    if steps.is_empty() || alpha == number(0.0) {
        steps = vec![Range::default()];
    }
    let (width, is_read) = (widest(&steps), beta != number(0.0) || fill != Fill::All);
    let capacities = axes.map(|axis| axis.local_len() * width);

    call.computing(c, is_read, 2 * (capacities[0] + capacities[1]), |executors, mut c| {
        let (mut current, mut next, mut mailbox) = call.agreed(|| {
            let panel = |index: usize, step| {
                Panel::new(call.grid, executors, if step < steps.len() { capacities[index] } else { 0 })
            };
            let moves = [0, 1].map(|index| [factors[index].place.axes[0], axes[index]]);
            Ok(([panel(0, 0)?, panel(1, 0)?], [panel(0, 1)?, panel(1, 1)?], Mailbox::for_panels(&moves, width)?))
        })?;
        let mut fetch = |[left, right]: &mut [Panel<T>; 2], step: &Range<usize>| {
            Broadcast::run_together([
                left.collect_columns(call, &mut mailbox, factors[0].block(.., step.clone()), [rows, cols]),
                right.collect_columns(call, &mut mailbox, factors[1].block(.., step.clone()), [cols, rows]),
            ]);
            left.upload(call);
            right.upload(call);
        };

        fetch(&mut current, &steps[0]);
        for index in 0..steps.len() {
            let beta = if index == 0 { beta } else { number(1.0) };
            let (a, b) = (current[0].view(), current[1].view().t());
            let update = Update { fill, axes, alpha, a, b, beta, c: c.local.reborrow() };
            let messages = || steps.get(index + 1).into_iter().for_each(|step| fetch(&mut next, step));
            call.overlap(|| executors.updates.update(update), messages)?;
            std::mem::swap(&mut current, &mut next);
            call.report((index + 1) as f64 / steps.len() as f64);
        }
        Ok(())
    })
}
