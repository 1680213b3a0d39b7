//! ndarray's arrays and views.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, ArrayViewMut1, ArrayViewMut2, ArrayViewMut3, Axis};

use super::HostMatrix;
use super::sealed::Sealed;
use crate::{
    BatchMut, BatchRef, Device, Error, Handle, Layout, MatrixMut, MatrixRef, Result, Storable, VectorMut, VectorRef,
};

fn layout(shape: &[usize], strides: &[isize]) -> Layout {
    Layout::strided(shape[0], shape[1], strides[0], strides[1])
}

/// The layout of each matrix along the first axis, their count and their stride.
fn stack(shape: &[usize], strides: &[isize]) -> (Layout, usize, isize) {
    (layout(&shape[1..], &strides[1..]), shape[0], strides[0])
}

impl<'a, T: Storable> TryFrom<ArrayView2<'a, T>> for MatrixRef<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayView2<'a, T>) -> Result<Self> {
        // SAFETY: the view lends its elements for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_ptr(), layout(view.shape(), view.strides())) }
    }
}

impl<'a, T: Storable> TryFrom<ArrayViewMut2<'a, T>> for MatrixMut<'a, T> {
    type Error = Error;

    fn try_from(mut view: ArrayViewMut2<'a, T>) -> Result<Self> {
        // SAFETY: the view lends its elements exclusively for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_mut_ptr(), layout(view.shape(), view.strides())) }
    }
}

impl<'a, T: Storable> TryFrom<ArrayView1<'a, T>> for VectorRef<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayView1<'a, T>) -> Result<Self> {
        MatrixRef::try_from(view.insert_axis(Axis(1)))?.col(0)
    }
}

impl<'a, T: Storable> TryFrom<ArrayViewMut1<'a, T>> for VectorMut<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayViewMut1<'a, T>) -> Result<Self> {
        MatrixMut::try_from(view.insert_axis(Axis(1)))?.col(0)
    }
}

/// The first axis counts the matrices, as in NumPy's stacks.
///
/// ```
/// # use warpblas::*;
/// use ndarray::{Array3, array};
///
/// let (a, mut c) = (array![[[1.0f32, 2.0]], [[3.0, 4.0]]], Array3::zeros((2, 1, 1)));
/// let rows = BatchRef::try_from(a.view())?;
/// Handle::new(&Device::cpu())?.gemm_batched(1.0, rows.clone(), rows.t(), 0.0, c.view_mut().try_into()?)?;
/// assert_eq!(c, array![[[5.0]], [[25.0]]]);
/// # Ok::<(), Error>(())
/// ```
impl<'a, T: Storable> TryFrom<ArrayView3<'a, T>> for BatchRef<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayView3<'a, T>) -> Result<Self> {
        let (each, count, stride) = stack(view.shape(), view.strides());
        // SAFETY: the view lends its elements for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_ptr(), each, count, stride) }
    }
}

/// The first axis counts the matrices. Sorted by size, each stride must step over all that the smaller ones cover.
impl<'a, T: Storable> TryFrom<ArrayViewMut3<'a, T>> for BatchMut<'a, T> {
    type Error = Error;

    fn try_from(mut view: ArrayViewMut3<'a, T>) -> Result<Self> {
        let (each, count, stride) = stack(view.shape(), view.strides());
        // SAFETY: the view lends its elements exclusively for `'a`, and calls on the CPU finish before they return.
        unsafe { Self::from_raw_parts(Device::host(), view.as_mut_ptr(), each, count, stride) }
    }
}

impl<T: Storable> Sealed for Array2<T> {}

impl<T: Storable> HostMatrix for Array2<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        let elements = from.to_row_major(blas)?;
        Ok(Self::from_shape_vec((from.rows(), from.cols()), elements).expect("a view's elements can be counted"))
    }
}

impl<T: Storable> Sealed for Array1<T> {}

impl<T: Storable> HostMatrix for Array1<T> {
    type Element = T;

    fn download(blas: &Handle, from: MatrixRef<'_, T>) -> Result<Self> {
        Vec::download(blas, from).map(Self::from_vec)
    }
}
