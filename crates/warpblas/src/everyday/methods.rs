//! What only some kinds of operand have: dot products, sums along one axis, and solves.

use warpblas_core::Operand;

use super::{Arithmetic, handle_for, real, result_like};
use crate::structure::{General, Triangular};
use crate::view::{Source, View};
use crate::{Element, Field, Handle, Matrix, MatrixRef, Result, Side, Vector, VectorRef};

impl<'a, T: Element> VectorRef<'a, T> {
    /// The sum of `self[i] other[i]`, on the [default handle](Handle::default_for). Nothing is conjugated:
    /// the inner product of complex vectors is `x.conj().dot(y)`.
    pub fn dot(self, other: impl Into<VectorRef<'a, T>>) -> Result<T::Scalar> {
        Handle::default_for(self.device())?.dot(self, other)
    }
}

impl<T: Element> Vector<T> {
    /// As [`VectorRef::dot`].
    pub fn dot<'a>(&'a self, other: impl Into<VectorRef<'a, T>>) -> Result<T::Scalar> {
        self.view().dot(other)
    }
}

impl<T: Element> MatrixRef<'_, T> {
    /// The sum of each row, on the [default handle](Handle::default_for).
    ///
    /// ```
    /// # use warpblas::*;
    /// let a = Matrix::from_row_major(&Handle::current()?, 2, 3, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    /// assert_eq!(a.row_sums()?.to_string(), "[6, 15]");
    /// assert_eq!(a.col_sums()?.to_string(), "[5, 7, 9]");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn row_sums(self) -> Result<Vector<T>> {
        let one = Handle::default_for(self.device())?.constant(bytemuck::bytes_of(&real::<T>(1.0)))?;
        let ones = Operand::strided(one.address(), T::DTYPE, [self.cols(), 1], [0, 0]);
        self.try_mul(VectorRef::of(View { operand: ones, source: Source::Buffer(&one) }))
    }

    /// The sum of each column, on the [default handle](Handle::default_for).
    pub fn col_sums(self) -> Result<Vector<T>> {
        self.t().row_sums()
    }
}

impl<T: Element> Matrix<T> {
    /// As [`MatrixRef::row_sums`].
    pub fn row_sums(&self) -> Result<Vector<T>> {
        self.view().row_sums()
    }

    /// As [`MatrixRef::col_sums`].
    pub fn col_sums(&self) -> Result<Vector<T>> {
        self.view().col_sums()
    }
}

impl<T: Field> MatrixRef<'_, T, Triangular> {
    /// The matrix or vector `x` for which `self x = right`, on the [default handle](Handle::default_for).
    /// A singular triangle gives infinities or NaNs.
    ///
    /// ```
    /// # use warpblas::*;
    /// let blas = Handle::current()?;
    /// let l = Matrix::from_row_major(&blas, 2, 2, &[2.0, 0.0, 1.0, 4.0])?;
    /// let b = Vector::from_slice(&blas, &[2.0, 9.0])?;
    /// assert_eq!(l.lower().solve(&b)?.to_vec(&blas)?, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn solve<R: Arithmetic<Element = T, Structure = General>>(self, right: R) -> Result<R::Owned> {
        let right = right.operand();
        let fits = self.view.shape() == (right.rows(), right.rows());
        let fault = (!fits).then_some("left must be square, with as many rows as right");
        let blas = handle_for("solve", [self.view, right.view], fault)?;
        let mut x = result_like(&blas, &right.view.operand, right.rows(), right.cols())?;
        blas.copy(right, &mut x)?;
        blas.trsm(Side::Left, real::<T>(1.0), self, &mut x)?;
        Ok(R::owned(x))
    }
}
