//! The Cholesky factorisation and its solve.

use warpblas_core::{Coefficient, Op, Operand, Triangle};

use super::blocked::WRITTEN;
use super::{Steps, one, status_at};
use crate::handle::Call;
use crate::structure::Triangular;
use crate::view::{Members, Source, View};
use crate::{Error, ErrorKind, Field, Handle, MatrixMut, MatrixRef, Result, ScalarMut, Side};

/// # Cholesky
impl Handle {
    /// Replaces one triangle of a Hermitian, positive definite matrix with its factor: the lower one with `l`,
    /// where the matrix is `l lᴴ`, or the upper one with `u`, where it is `uᴴ u`.
    ///
    /// The imaginary parts of the diagonal are ignored. It waits once, at the end; [`Self::cholesky_into`] does not.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[4.0f64, 2.0, 2.0, 17.0])?;
    /// blas.cholesky(a.view_mut().lower())?;
    /// assert_eq!(a.to_row_major(&blas)?, [2.0, 2.0, 1.0, 4.0]); // the other triangle is left alone
    ///
    /// let mut indefinite = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 2.0, 2.0, 1.0])?;
    /// let error = blas.cholesky(indefinite.view_mut().lower()).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::NotPositiveDefinite { column: 1 });
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`NotPositiveDefinite`](ErrorKind::NotPositiveDefinite), also for a NaN or an infinity. After that, or after
    /// running out of memory for workspace, the triangle may hold anything. `ShapeMismatch` unless `a` is square, and
    /// `Unsupported` for a band or a packed triangle. Also [those of every routine](Self#errors).
    #[doc(alias("potrf", "spotrf", "dpotrf", "cpotrf", "zpotrf"))]
    pub fn cholesky<'a, T: Field>(&'a self, a: impl Into<MatrixMut<'a, T, Triangular>>) -> Result<()> {
        self.cholesky_now("cholesky", a.into().view, 0)
    }

    /// As [`Self::cholesky`], but it waits for nothing and can be captured. `status` becomes LAPACK's `info`: zero, or
    /// the column that has no factor, counted from one.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 2.0, 2.0, 1.0])?;
    /// let mut status = DeviceScalar::zero(&blas)?;
    /// blas.cholesky_into(a.view_mut().lower(), &mut status)?;
    /// assert_eq!(status.get(&blas)?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::cholesky`], except `NotPositiveDefinite`.
    pub fn cholesky_into<'a, T: Field>(
        &'a self,
        a: impl Into<MatrixMut<'a, T, Triangular>>,
        status: impl Into<ScalarMut<'a, i32>>,
    ) -> Result<()> {
        let status = status.into();
        self.cholesky_each("cholesky_into", one(a.into().view), status_at(status.source, status.address))
    }

    /// `b = a⁻¹ b`, given the `factor` that [`Self::cholesky`] has made of `a`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[4.0f64, 2.0, 2.0, 17.0])?;
    /// let mut b = Vector::from_slice(&blas, &[6.0, 19.0])?;
    /// blas.cholesky(a.view_mut().lower())?;
    /// blas.cholesky_solve(a.lower(), &mut b)?;
    /// assert_eq!(b.to_vec(&blas)?, [1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factor` is n×n and `b` has n rows. It is two solves, so after running out of memory for
    /// workspace, `b` may hold anything. Also [those of every routine](Self#errors).
    #[doc(alias("potrs", "spotrs", "dpotrs", "cpotrs", "zpotrs"))]
    pub fn cholesky_solve<'a, T: Field>(
        &'a self,
        factor: MatrixRef<'a, T, Triangular>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let is_lower = factor.view.operand.structure.triangle() == Some(Triangle::Lower);
        let (lower, b) = (if is_lower { factor } else { factor.adjoint() }, ("b", b.into().view));
        [lower, lower.adjoint()].into_iter().try_for_each(|a| {
            Call::new(self, "cholesky_solve").apply(Op::Solve, Side::Left, Coefficient::ONE, a.view, b)
        })
    }
}

impl Handle {
    /// Factors a tile on the diagonal, in the device's memory, whose first column has this number in an error.
    pub(crate) fn factor_tile(&self, routine: &'static str, tile: Operand, first_column: usize) -> Result<()> {
        self.cholesky_now(routine, View { operand: tile, source: Source::raw(self.device()) }, first_column)
    }

    fn cholesky_now(&self, routine: &'static str, a: View<'_>, first_column: usize) -> Result<()> {
        let failed = self.failed_column(routine, |status| self.cholesky_each(routine, one(a), status))?;
        let Some(column) = failed.map(|column| first_column + column) else { return Ok(()) };
        let text = format_args!("the matrix is not positive definite: it fails at column {column}, counted from 0");
        Err(Error::new(ErrorKind::NotPositiveDefinite { column }, text).during(routine))
    }

    pub(super) fn cholesky_each(&self, routine: &'static str, a: Members<'_>, status: Members<'_>) -> Result<()> {
        Steps::on(self, routine, [("a", a, WRITTEN), ("status", status, WRITTEN)], |steps, [a, status]| {
            steps.require_whole_triangle("a", &a)?;
            steps.cholesky(a, status)
        })
    }
}

impl Steps<'_> {
    pub(super) fn require_whole_triangle(&self, name: &str, a: &Operand) -> Result<()> {
        self.require_square(name, a)?;
        if a.is_packed() || a.structure.is_banded() {
            return self
                .refuse(ErrorKind::Unsupported, format_args!("{name} must be a whole triangle, and not packed"));
        }
        Ok(())
    }
}
