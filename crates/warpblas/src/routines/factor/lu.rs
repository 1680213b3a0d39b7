//! LU with partial pivoting, and its solves.

use warpblas_core::Operand;

use super::blocked::{READ, WRITTEN};
use super::{Steps, Transpose, one, shape, singular, status_at};
use crate::view::Members;
use crate::{ErrorKind, Field, Handle, MatrixMut, MatrixRef, Result, ScalarMut, VectorMut, VectorRef};

/// # LU
///
/// Factors and pivots are stored as LAPACK stores them. [`Matrix::solve`](crate::Matrix::solve) and
/// [`Matrix::lu`](crate::Matrix::lu) take care of both.
impl Handle {
    /// Replaces an m×n matrix with `l` and `u`, whose product is the matrix with its rows swapped. The unit diagonal of
    /// `l` is not stored.
    ///
    /// `pivots` has min(m, n) elements. For each `k` in turn, row `k` was swapped with row `pivots[k] - 1`. It waits
    /// once, at the end; [`Self::lu_into`] does not.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 4.0, 2.0, 2.0])?;
    /// let mut pivots = Vector::zeros(&blas, 2)?;
    /// blas.lu(&mut a, &mut pivots)?;
    /// assert_eq!(a.to_row_major(&blas)?, [2.0, 2.0, 0.5, 3.0]);
    /// assert_eq!(pivots.to_vec(&blas)?, [2, 2]);
    ///
    /// let mut singular = Matrix::from_row_major(&blas, 2, 2, &[2.0f64; 4])?;
    /// let error = blas.lu(&mut singular, &mut pivots).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Singular { column: 1 });
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Singular`](ErrorKind::Singular) if a pivot is exactly zero; the factors are complete even so. A NaN is no error, and
    /// spreads. `ShapeMismatch` unless there are min(m, n) pivots, and `TooLarge` for 2³¹ rows or more. After running
    /// out of memory for workspace, `a` may hold anything. Also [those of every routine](Self#errors).
    #[doc(alias("getrf", "sgetrf", "dgetrf", "cgetrf", "zgetrf"))]
    pub fn lu<'a, T: Field>(
        &'a self,
        a: impl Into<MatrixMut<'a, T>>,
        pivots: impl Into<VectorMut<'a, i32>>,
    ) -> Result<()> {
        let (a, pivots) = (one(a.into().view), one(pivots.into().view));
        let failed = self.failed_column("lu", |status| self.lu_each("lu", [a, pivots, status]))?;
        failed.map_or(Ok(()), |column| Err(singular("lu", column)))
    }

    /// As [`Self::lu`], but it waits for nothing and can be captured. `status` becomes LAPACK's `info`: zero, or the
    /// first column with a zero pivot, counted from one.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[2.0f32; 4])?;
    /// let (mut pivots, mut status) = (Vector::zeros(&blas, 2)?, DeviceScalar::zero(&blas)?);
    /// let graph = blas.capture(|blas| blas.lu_into(&mut a, &mut pivots, &mut status))?;
    /// blas.replay(&graph)?;
    /// assert_eq!(status.get(&blas)?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::lu`], except `Singular`.
    pub fn lu_into<'a, T: Field>(
        &'a self,
        a: impl Into<MatrixMut<'a, T>>,
        pivots: impl Into<VectorMut<'a, i32>>,
        status: impl Into<ScalarMut<'a, i32>>,
    ) -> Result<()> {
        let status = status.into();
        self.lu_each("lu_into", [one(a.into().view), one(pivots.into().view), status_at(status.source, status.address)])
    }

    /// `b = a⁻¹ b`, or the same with the transpose or the adjoint of `a`, given what [`Self::lu`] has made of a square
    /// `a`.
    ///
    /// Singular factors give infinities or NaNs. Any pivots are safe: one that `lu` could not have made counts as the
    /// nearest that it could.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 4.0, 2.0, 2.0])?;
    /// let (mut pivots, mut b) = (Vector::zeros(&blas, 2)?, Vector::from_slice(&blas, &[5.0, 8.0])?);
    /// blas.lu(&mut a, &mut pivots)?;
    /// blas.lu_solve(Transpose::Yes, &a, &pivots, &mut b)?;
    /// assert_eq!(b.to_vec(&blas)?, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is n×n, and `pivots` and `b` have n rows. After running out of memory for
    /// workspace, `b` may hold anything. Also [those of every routine](Self#errors).
    #[doc(alias("getrs", "sgetrs", "dgetrs", "cgetrs", "zgetrs"))]
    pub fn lu_solve<'a, T: Field>(
        &'a self,
        transpose: Transpose,
        factors: impl Into<MatrixRef<'a, T>>,
        pivots: impl Into<VectorRef<'a, i32>>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.lu_solve_each(
            "lu_solve",
            Some(transpose),
            [factors.into().view, pivots.into().view, b.into().view].map(one),
        )
    }

    /// Writes the inverse of `a`, given what [`Self::lu`] has made of it. To solve a system, [`Self::lu_solve`] is
    /// quicker and more accurate.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[0.0f32, 4.0, 2.0, 0.0])?;
    /// let (mut pivots, mut inverse) = (Vector::zeros(&blas, 2)?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.lu(&mut a, &mut pivots)?;
    /// blas.lu_inverse(&a, &pivots, &mut inverse)?;
    /// assert_eq!(inverse.to_row_major(&blas)?, [0.0, 0.5, 0.25, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::lu_solve`], for an n×n `b`.
    #[doc(alias("getri", "sgetri", "dgetri", "cgetri", "zgetri"))]
    pub fn lu_inverse<'a, T: Field>(
        &'a self,
        factors: impl Into<MatrixRef<'a, T>>,
        pivots: impl Into<VectorRef<'a, i32>>,
        inverse: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.lu_solve_each("lu_inverse", None, [factors.into().view, pivots.into().view, inverse.into().view].map(one))
    }

    pub(super) fn lu_each(&self, routine: &'static str, [a, pivots, status]: [Members<'_>; 3]) -> Result<()> {
        let arguments = [("a", a, WRITTEN), ("pivots", pivots, WRITTEN), ("status", status, WRITTEN)];
        Steps::on(self, routine, arguments, |steps, [a, pivots, status]| {
            steps.require_pivots(&a, &pivots)?;
            steps.lu(a, pivots, status)
        })
    }

    /// With no `transpose`, it inverts.
    pub(super) fn lu_solve_each(
        &self,
        routine: &'static str,
        transpose: Option<Transpose>,
        [factors, pivots, b]: [Members<'_>; 3],
    ) -> Result<()> {
        let (name, inverts) = (transpose.map_or("inverse", |_| "b"), transpose.is_none());
        let arguments = [("factors", factors, READ), ("pivots", pivots, READ), (name, b, WRITTEN)];
        Steps::on(self, routine, arguments, |steps, operands @ [factors, pivots, b]| {
            steps.require_square("factors", &factors)?;
            steps.require_pivots(&factors, &pivots)?;
            steps.require_shape(
                name,
                &b,
                [factors.rows, if inverts { factors.rows } else { b.cols }],
                "to fit the factors",
            )?;
            steps.lu_solve(transpose.unwrap_or(Transpose::No), operands, inverts)
        })
    }
}

impl Steps<'_> {
    pub(super) fn require_pivots(&self, a: &Operand, pivots: &Operand) -> Result<()> {
        if a.rows > i32::MAX as usize {
            return self.refuse(ErrorKind::TooLarge, format_args!("the matrix is {}; pivots have 31 bits", shape(a)));
        }
        self.require_shape("pivots", pivots, [a.rows.min(a.cols), 1], "one for each element of the diagonal")
    }
}
