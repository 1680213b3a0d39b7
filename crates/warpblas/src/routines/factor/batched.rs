//! One factorisation or solve on many matrices.

use warpblas_core::FactorStep;

use super::blocked::{READ, WRITTEN};
use super::{Steps, Transpose, each_element};
use crate::structure::Triangular;
use crate::{BatchMut, BatchRef, Field, Handle, Result, VectorMut};

/// # Batches of factorisations
///
/// All arguments have the same count, and each member of `pivots` and `tau` is one column. None of these waits, and all
/// can be captured. A matrix that has no factors marks its own element of `status` with LAPACK's `info`, and affects no
/// other. Each has the errors of its twin for one matrix, but for those that `status` takes the place of.
impl Handle {
    /// [`Self::lu_into`] on each.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Vector::from_slice(&blas, &[0.0f64, 2.0, 4.0, 0.0, 1.0, 1.0, 1.0, 1.0])?;
    /// let mut b = Vector::from_slice(&blas, &[8.0, 2.0, 1.0, 1.0])?;
    /// let (mut pivots, mut status) = (Vector::zeros(&blas, 4)?, Vector::zeros(&blas, 2)?);
    ///
    /// let (square, column) = (Layout::col_major(2, 2), Layout::col_major(2, 1));
    /// let (mut a, mut pivots) = (a.view_mut().as_batch(square, 2, 4)?, pivots.view_mut().as_batch(column, 2, 2)?);
    /// blas.lu_batched(a.reborrow(), pivots.reborrow(), &mut status)?;
    /// blas.lu_solve_batched(Transpose::No, a.view(), pivots.view(), b.view_mut().as_batch(column, 2, 2)?)?;
    /// assert_eq!(status.to_vec(&blas)?, [0, 2]); // the second is singular
    /// assert_eq!(b.to_vec(&blas)?[..2], [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("getrfBatched"))]
    pub fn lu_batched<'a, T: Field>(
        &'a self,
        a: BatchMut<'a, T>,
        pivots: BatchMut<'a, i32>,
        status: impl Into<VectorMut<'a, i32>>,
    ) -> Result<()> {
        self.lu_each("lu_batched", [a.members, pivots.members, each_element(status.into().view)])
    }

    /// [`Self::lu_solve`] on each. [`Self::lu_batched`] has an example.
    #[doc(alias("getrsBatched"))]
    pub fn lu_solve_batched<'a, T: Field>(
        &'a self,
        transpose: Transpose,
        factors: BatchRef<'a, T>,
        pivots: BatchRef<'a, i32>,
        b: BatchMut<'a, T>,
    ) -> Result<()> {
        self.lu_solve_each("lu_solve_batched", Some(transpose), [factors.members, pivots.members, b.members])
    }

    /// [`Self::lu_inverse`] on each.
    #[doc(alias("getriBatched"))]
    pub fn lu_inverse_batched<'a, T: Field>(
        &'a self,
        factors: BatchRef<'a, T>,
        pivots: BatchRef<'a, i32>,
        inverses: BatchMut<'a, T>,
    ) -> Result<()> {
        self.lu_solve_each("lu_inverse_batched", None, [factors.members, pivots.members, inverses.members])
    }

    /// [`Self::cholesky_into`] on each.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut b) = (Vector::from_slice(&blas, &[4.0f32, -1.0])?, Vector::from_slice(&blas, &[8.0, 8.0])?);
    /// let (single, mut status) = (Layout::col_major(1, 1), Vector::zeros(&blas, 2)?);
    /// let mut a = a.view_mut().as_batch(single, 2, 1)?.lower();
    /// blas.cholesky_batched(a.reborrow(), &mut status)?;
    /// blas.cholesky_solve_batched(a.view(), b.view_mut().as_batch(single, 2, 1)?)?;
    /// assert_eq!((status.to_vec(&blas)?, b.to_vec(&blas)?[0]), (vec![0, 1], 2.0));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("potrfBatched"))]
    pub fn cholesky_batched<'a, T: Field>(
        &'a self,
        a: BatchMut<'a, T, Triangular>,
        status: impl Into<VectorMut<'a, i32>>,
    ) -> Result<()> {
        self.cholesky_each("cholesky_batched", a.members, each_element(status.into().view))
    }

    /// [`Self::cholesky_solve`] on each, for factors that are not banded or packed. [`Self::cholesky_batched`] has an example.
    #[doc(alias("potrsBatched"))]
    pub fn cholesky_solve_batched<'a, T: Field>(
        &'a self,
        factors: BatchRef<'a, T, Triangular>,
        b: BatchMut<'a, T>,
    ) -> Result<()> {
        let arguments = [("factors", factors.members, READ), ("b", b.members, WRITTEN)];
        Steps::on(self, "cholesky_solve_batched", arguments, |steps, [factors, b]| {
            steps.require_whole_triangle("factors", &factors)?;
            steps.require_shape("b", &b, [factors.rows, b.cols], "to fit the factors")?;
            steps.cholesky_solve(factors, b)
        })
    }

    /// [`Self::qr`] on each.
    #[doc(alias("geqrfBatched"))]
    pub fn qr_batched<'a, T: Field>(&'a self, a: BatchMut<'a, T>, tau: BatchMut<'a, T>) -> Result<()> {
        self.qr_each("qr_batched", [a.members, tau.members])
    }

    /// [`Self::qr_solve`] on each.
    #[doc(alias("gelsBatched"))]
    pub fn qr_solve_batched<'a, T: Field>(
        &'a self,
        transpose: Transpose,
        factors: BatchRef<'a, T>,
        tau: BatchRef<'a, T>,
        b: BatchMut<'a, T>,
    ) -> Result<()> {
        self.qr_solve_each("qr_solve_batched", transpose, [factors.members, tau.members, b.members])
    }
}

/// Marks the factors, from LU or QR, that a solve would divide by zero with, as getriBatched and gelsBatched do. Each
/// status becomes the column of the first zero on the diagonal plus one, or else zero.
pub fn zero_pivots<'a, T: Field>(blas: &'a Handle, factors: BatchRef<'a, T>, status: VectorMut<'a, i32>) -> Result<()> {
    let arguments = [("factors", factors.members, READ), ("status", each_element(status.view), WRITTEN)];
    Steps::on(blas, "zero_pivots", arguments, |steps, [a, status]| steps.step(FactorStep::ZeroPivot { a, status }))
}
