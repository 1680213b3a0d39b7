//! The Cholesky factorisation and its solve.

mod blocked;

use warpblas_core::{Coefficient, Op, Triangle};

use super::Side;
use crate::handle::Call;
use crate::structure::Triangular;
use crate::{ErrorKind, Field, Handle, MatrixMut, MatrixRef, Result};

/// # Cholesky
impl Handle {
    /// Replaces one triangle of a Hermitian, positive definite matrix with its factor: the lower one with `l`,
    /// where the matrix is `l lᴴ`, or the upper one with `u`, where it is `uᴴ u`.
    ///
    /// The imaginary parts of the diagonal are ignored. It waits once, at the end, so it cannot be captured.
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
        let (mut call, a) = (Call::new(self, "cholesky"), a.into().view);
        call.require_square(&("a", a))?;
        if a.operand.is_packed() || a.operand.structure.is_banded() {
            return Err(call.error(ErrorKind::Unsupported, format_args!("a must be a whole triangle, and not packed")));
        }
        self.device().require_same("a", a.source.device()).map_err(|error| error.during("cholesky"))?;
        let a = call.output("a", a);
        call.factor(a, 0)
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
