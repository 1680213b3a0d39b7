//! nalgebra's matrices, vectors and views, of static or dynamic size.

use nalgebra::{DMatrix, DVector, Dim, Matrix, RawStorage, RawStorageMut, U1};

use super::HostMatrix;
use super::sealed::Sealed;
use crate::{Device, Error, Handle, Layout, MatrixMut, MatrixRef, Result, Storable, VectorMut, VectorRef};

fn layout<T, R: Dim, C: Dim, S: RawStorage<T, R, C>>(matrix: &Matrix<T, R, C, S>) -> Layout {
    // Only a stride that is never taken can be too large for an `isize`.
    let (row_stride, col_stride) = matrix.strides();
    Layout::strided(matrix.nrows(), matrix.ncols(), row_stride as isize, col_stride as isize)
}

impl<'a, T: Storable, R: Dim, C: Dim, S: RawStorage<T, R, C>> TryFrom<&'a Matrix<T, R, C, S>> for MatrixRef<'a, T> {
    type Error = Error;

    fn try_from(matrix: &'a Matrix<T, R, C, S>) -> Result<Self> {
        // SAFETY: the storage's elements are borrowed for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), matrix.data.ptr(), layout(matrix)) }
    }
}

impl<'a, T: Storable, R: Dim, C: Dim, S: RawStorageMut<T, R, C>> TryFrom<&'a mut Matrix<T, R, C, S>>
    for MatrixMut<'a, T>
{
    type Error = Error;

    fn try_from(matrix: &'a mut Matrix<T, R, C, S>) -> Result<Self> {
        let layout = layout(matrix);
        // SAFETY: the storage's elements are borrowed exclusively for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), matrix.data.ptr_mut(), layout) }
    }
}

impl<'a, T: Storable, R: Dim, S: RawStorage<T, R>> TryFrom<&'a Matrix<T, R, U1, S>> for VectorRef<'a, T> {
    type Error = Error;

    fn try_from(vector: &'a Matrix<T, R, U1, S>) -> Result<Self> {
        MatrixRef::try_from(vector)?.col(0)
    }
}

impl<'a, T: Storable, R: Dim, S: RawStorageMut<T, R>> TryFrom<&'a mut Matrix<T, R, U1, S>> for VectorMut<'a, T> {
    type Error = Error;

    fn try_from(vector: &'a mut Matrix<T, R, U1, S>) -> Result<Self> {
        MatrixMut::try_from(vector)?.col(0)
    }
}

impl<T: Storable> Sealed for DMatrix<T> {}

impl<T: Storable> HostMatrix for DMatrix<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        Ok(Self::from_vec(from.rows(), from.cols(), from.to_col_major(blas)?))
    }
}

impl<T: Storable> Sealed for DVector<T> {}

impl<T: Storable> HostMatrix for DVector<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        Vec::download(blas, from).map(Self::from_vec)
    }
}
