//! What only some kinds of operand have: dot products, and sums along one axis.

use super::{Arithmetic, real};
use crate::{Element, Handle, Matrix, MatrixRef, Result, Vector, VectorRef};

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
        let one = Vector::constant(&Handle::default_for(self.device())?, real::<T>(1.0))?;
        self.try_mul(one.view().strided(0, self.cols(), 0)?)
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
