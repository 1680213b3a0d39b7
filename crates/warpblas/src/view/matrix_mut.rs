//! The view that routines write.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use warpblas_core::Operand;

use super::structure::{Band, General, Structure, Triangular, TwoSided};
use super::{Layout, MatrixRef, Source, VectorMut, View};
use crate::{Device, Result, Storable, Triangle};

/// An exclusively borrowed matrix on some device. No two of its elements share an address.
///
/// Its methods consume it; pass `&mut view`, or call [`reborrow`](Self::reborrow), to use it again.
#[must_use = "a view changes nothing by itself"]
pub struct MatrixMut<'a, T, S = General> {
    pub(crate) view: View<'a>,
    marker: PhantomData<(&'a mut [T], S)>,
}

impl<'a, T: Storable, S: Structure> MatrixMut<'a, T, S> {
    pub(crate) fn of(view: View<'a>) -> Self {
        Self { view, marker: PhantomData }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.view.operand.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.view.operand.cols
    }

    /// Where its memory is.
    pub fn device(&self) -> &'a Device {
        self.view.source.device()
    }

    /// The same elements, to read.
    pub fn view(&self) -> MatrixRef<'_, T, S> {
        MatrixRef::of(self.view)
    }

    /// The same elements, for a shorter time.
    pub fn reborrow(&mut self) -> MatrixMut<'_, T, S> {
        MatrixMut::of(self.view)
    }

    /// The transpose.
    pub fn t(self) -> Self {
        Self::of(self.view.map(Operand::t))
    }
}

impl<'a, T: Storable> MatrixMut<'a, T> {
    /// A view of a slice, which is memory of the [CPU](Device::cpu).
    ///
    /// # Errors
    ///
    /// The layout must stay within the slice, and not overlap itself.
    pub fn from_slice(elements: &'a mut [T], layout: Layout) -> Result<Self> {
        VectorMut::from_slice(elements).as_matrix(layout)
    }

    /// A view of memory that warpblas does not own. The layout may reach to either side of `pointer`.
    ///
    /// # Safety
    ///
    /// The elements that calls use are writable memory of `device`, initialised if a call reads them.
    /// Nothing else uses or frees them from the time of such a call until its work has finished, which
    /// on a GPU may be after `'a` has ended.
    pub unsafe fn from_raw_parts(device: &'a Device, pointer: *mut T, layout: Layout) -> Result<Self> {
        View::from_pointer::<T>(Source::raw(device), pointer as u64, layout)?.without_overlap(1).map(Self::of)
    }

    /// The address of element `(0, 0)` on its device. Uses through it are not ordered with warpblas's own.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.operand.address as *mut T
    }

    /// The given rows and columns.
    pub fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self> {
        self.view.block(rows, cols).map(Self::of)
    }

    /// The rows before `row`, and the rest, which may be used at the same time.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        Ok((Self::of(self.view.block(..row, ..)?), Self::of(self.view.block(row.., ..)?)))
    }

    /// The columns before `col`, and the rest, which may be used at the same time.
    pub fn split_at_col(self, col: usize) -> Result<(Self, Self)> {
        Ok((Self::of(self.view.block(.., ..col)?), Self::of(self.view.block(.., col..)?)))
    }

    /// One row.
    pub fn row(self, row: usize) -> Result<VectorMut<'a, T>> {
        self.view.row(row).map(VectorMut::of)
    }

    /// One column.
    pub fn col(self, col: usize) -> Result<VectorMut<'a, T>> {
        self.view.col(col).map(VectorMut::of)
    }

    /// The main diagonal.
    pub fn diagonal(self) -> VectorMut<'a, T> {
        VectorMut::of(self.view.diagonal())
    }

    /// As [`MatrixRef::as_band`].
    pub fn as_band(self, rows: usize, below: usize, above: usize) -> Result<MatrixMut<'a, T, Band>> {
        self.view.band(rows, below, above).map(MatrixMut::of)
    }
}

impl<'a, T: Storable, S: TwoSided> MatrixMut<'a, T, S> {
    /// What lies on and below the diagonal.
    pub fn lower(self) -> MatrixMut<'a, T, Triangular> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal.
    pub fn upper(self) -> MatrixMut<'a, T, Triangular> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> MatrixMut<'a, T, Triangular> {
        MatrixMut::of(self.view.triangle(triangle))
    }
}

impl<'a, T: Storable, S: Structure> From<&'a mut MatrixMut<'_, T, S>> for MatrixMut<'a, T, S> {
    fn from(matrix: &'a mut MatrixMut<'_, T, S>) -> Self {
        matrix.reborrow()
    }
}

impl<'a, T: Storable, S: Structure> From<&'a MatrixMut<'_, T, S>> for MatrixRef<'a, T, S> {
    fn from(matrix: &'a MatrixMut<'_, T, S>) -> Self {
        matrix.view()
    }
}

impl<'a, T: Storable, S: Structure> From<MatrixMut<'a, T, S>> for MatrixRef<'a, T, S> {
    fn from(matrix: MatrixMut<'a, T, S>) -> Self {
        Self::of(matrix.view)
    }
}

/// A vector is a matrix of one column.
impl<'a, T: Storable> From<VectorMut<'a, T>> for MatrixMut<'a, T> {
    fn from(vector: VectorMut<'a, T>) -> Self {
        Self::of(vector.view)
    }
}

impl<'a, T: Storable> From<&'a mut VectorMut<'_, T>> for MatrixMut<'a, T> {
    fn from(vector: &'a mut VectorMut<'_, T>) -> Self {
        Self::of(vector.view)
    }
}

impl<'a, T: Storable> From<&'a VectorMut<'_, T>> for MatrixRef<'a, T> {
    fn from(vector: &'a VectorMut<'_, T>) -> Self {
        Self::of(vector.view)
    }
}

impl<T, S> fmt::Debug for MatrixMut<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.describe("MatrixMut", f)
    }
}
