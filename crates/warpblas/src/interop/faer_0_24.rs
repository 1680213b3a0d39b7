//! faer's matrices, columns, rows and views.

use faer::{Col, ColMut, ColRef, Mat, MatMut, MatRef, RowMut, RowRef};

use super::HostMatrix;
use super::sealed::Sealed;
use crate::{Device, Error, Handle, Layout, MatrixMut, MatrixRef, Result, Storable, VectorMut, VectorRef};

impl<'a, T: Storable> TryFrom<MatRef<'a, T>> for MatrixRef<'a, T> {
    type Error = Error;

    fn try_from(view: MatRef<'a, T>) -> Result<Self> {
        let layout = Layout::strided(view.nrows(), view.ncols(), view.row_stride(), view.col_stride());
        // SAFETY: the view lends its elements for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_ptr(), layout) }
    }
}

impl<'a, T: Storable> TryFrom<MatMut<'a, T>> for MatrixMut<'a, T> {
    type Error = Error;

    fn try_from(view: MatMut<'a, T>) -> Result<Self> {
        let layout = Layout::strided(view.nrows(), view.ncols(), view.row_stride(), view.col_stride());
        // SAFETY: the view lends its elements exclusively for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_ptr_mut(), layout) }
    }
}

impl<'a, T: Storable> TryFrom<ColRef<'a, T>> for VectorRef<'a, T> {
    type Error = Error;

    fn try_from(view: ColRef<'a, T>) -> Result<Self> {
        MatrixRef::try_from(view.as_mat())?.col(0)
    }
}

impl<'a, T: Storable> TryFrom<ColMut<'a, T>> for VectorMut<'a, T> {
    type Error = Error;

    fn try_from(view: ColMut<'a, T>) -> Result<Self> {
        MatrixMut::try_from(view.as_mat_mut())?.col(0)
    }
}

impl<'a, T: Storable> TryFrom<RowRef<'a, T>> for VectorRef<'a, T> {
    type Error = Error;

    fn try_from(view: RowRef<'a, T>) -> Result<Self> {
        view.transpose().try_into()
    }
}

impl<'a, T: Storable> TryFrom<RowMut<'a, T>> for VectorMut<'a, T> {
    type Error = Error;

    fn try_from(view: RowMut<'a, T>) -> Result<Self> {
        view.transpose_mut().try_into()
    }
}

impl<T: Storable> Sealed for Mat<T> {}

impl<T: Storable> HostMatrix for Mat<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        // faer cannot take over a `Vec`, so the download goes straight to its own padded storage.
        let (rows, cols, mut matrix) = (from.rows(), from.cols(), Self::new());
        matrix.try_reserve(rows, cols).map_err(|_| {
            let text = format!("download_as: the host has no room for a {rows}x{cols} matrix");
            Error::new(crate::ErrorKind::OutOfMemory, text)
        })?;
        matrix.resize_with(rows, cols, |_, _| T::default());
        blas.for_real().download(from, MatrixMut::try_from(matrix.as_mut())?)?;
        Ok(matrix)
    }
}

impl<T: Storable> Sealed for Col<T> {}

impl<T: Storable> HostMatrix for Col<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        Vec::download(blas, from).map(|elements| Self::from_fn(elements.len(), |i| elements[i]))
    }
}
