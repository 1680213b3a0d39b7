//! The view that routines read.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use warpblas_core::{Mirror, Operand};

use super::structure::{Band, General, Hermitian, Structure, Symmetric, Triangular, TwoSided};
use super::{Layout, Source, VectorRef, View};
use crate::{Device, Error, ErrorKind, Handle, Result, Storable, Triangle};

/// A borrowed matrix on some device, with any strides and a [structure](super::structure).
///
/// Transposing, conjugating and slicing make new views and move no data.
#[derive(Clone, Copy)]
#[must_use = "a view changes nothing by itself"]
pub struct MatrixRef<'a, T, S = General> {
    pub(crate) view: View<'a>,
    marker: PhantomData<(&'a [T], S)>,
}

impl<'a, T: Storable, S: Structure> MatrixRef<'a, T, S> {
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

    /// The transpose.
    pub fn t(self) -> Self {
        Self::of(self.view.map(Operand::t))
    }

    /// The complex conjugate, which of a real matrix is itself.
    pub fn conj(self) -> Self {
        Self::of(self.view.map(Operand::conj))
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        self.t().conj()
    }
}

impl<'a, T: Storable> MatrixRef<'a, T> {
    /// A view of a slice, which is memory of the [CPU](Device::cpu).
    ///
    /// # Errors
    ///
    /// The layout must stay within the slice.
    pub fn from_slice(elements: &'a [T], layout: Layout) -> Result<Self> {
        VectorRef::from_slice(elements).as_matrix(layout)
    }

    /// A view of memory that warpblas does not own. The layout may reach to either side of `pointer`.
    ///
    /// # Safety
    ///
    /// The elements that calls use are initialised memory of `device`. Nothing writes or frees them from
    /// the time of such a call until its work has finished, which on a GPU may be after `'a` has ended.
    pub unsafe fn from_raw_parts(device: &'a Device, pointer: *const T, layout: Layout) -> Result<Self> {
        View::from_pointer::<T>(Source::raw(device), pointer as u64, layout).map(Self::of)
    }

    /// The address of element `(0, 0)` on its device. Uses through it are not ordered with warpblas's own.
    pub fn as_ptr(&self) -> *const T {
        self.view.operand.address as *const T
    }

    /// Elements from one row to the next, and from one column to the next.
    pub fn strides(&self) -> (isize, isize) {
        (self.view.operand.row_stride, self.view.operand.col_stride)
    }

    /// The given rows and columns.
    pub fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self> {
        self.view.block(rows, cols).map(Self::of)
    }

    /// The rows before `row`, and the rest.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        Ok((self.block(..row, ..)?, self.block(row.., ..)?))
    }

    /// The columns before `col`, and the rest.
    pub fn split_at_col(self, col: usize) -> Result<(Self, Self)> {
        Ok((self.block(.., ..col)?, self.block(.., col..)?))
    }

    /// One row.
    pub fn row(self, row: usize) -> Result<VectorRef<'a, T>> {
        self.view.row(row).map(VectorRef::of)
    }

    /// One column.
    pub fn col(self, col: usize) -> Result<VectorRef<'a, T>> {
        self.view.col(col).map(VectorRef::of)
    }

    /// The main diagonal.
    pub fn diagonal(self) -> VectorRef<'a, T> {
        VectorRef::of(self.view.diagonal())
    }

    /// Reads this as LAPACK's band storage of a matrix with `rows` rows, as many columns as this has, and
    /// `below` and `above` diagonals beside the main one: element `(i, j)` is this one's `(above + i - j, j)`.
    pub fn as_band(self, rows: usize, below: usize, above: usize) -> Result<MatrixRef<'a, T, Band>> {
        self.view.band(rows, below, above).map(MatrixRef::of)
    }

    /// Downloads the elements, row after row.
    pub fn to_row_major(self, blas: &Handle) -> Result<Vec<T>> {
        self.t().to_col_major(blas)
    }

    /// Downloads the elements, column after column.
    pub fn to_col_major(self, blas: &Handle) -> Result<Vec<T>> {
        let len = self.rows() * self.cols();
        let mut elements = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
            Error::new(ErrorKind::OutOfMemory, format_args!("download: the host has no room for {len} elements"))
        })?;
        let host = crate::MatrixMut::from_slice(&mut elements, Layout::col_major(self.rows(), self.cols()))?;
        blas.for_real().download(self, host)?;
        Ok(elements)
    }
}

impl<'a, T: Storable, S: TwoSided> MatrixRef<'a, T, S> {
    /// What lies on and below the diagonal.
    pub fn lower(self) -> MatrixRef<'a, T, Triangular> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal.
    pub fn upper(self) -> MatrixRef<'a, T, Triangular> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> MatrixRef<'a, T, Triangular> {
        MatrixRef::of(self.view.triangle(triangle))
    }
}

impl<'a, T: Storable> MatrixRef<'a, T, Triangular> {
    /// The same triangle with ones on its diagonal, whatever is stored there.
    pub fn unit_diagonal(mut self) -> Self {
        self.view.operand.structure.unit_diagonal = true;
        self
    }

    /// The symmetric matrix that has this triangle, with the diagonal as it is stored. Routines need it to be square.
    pub fn symmetric(self) -> MatrixRef<'a, T, Symmetric> {
        self.mirrored(Mirror::Symmetric)
    }

    /// The Hermitian matrix that has this triangle, with the diagonal's stored real part. Routines need it to be square.
    pub fn hermitian(self) -> MatrixRef<'a, T, Hermitian> {
        self.mirrored(Mirror::Hermitian)
    }

    fn mirrored<S: Structure>(mut self, mirror: Mirror) -> MatrixRef<'a, T, S> {
        self.view.operand.structure.unit_diagonal = false;
        MatrixRef::of(self.view.map(|triangle| triangle.mirrored(mirror)))
    }
}

/// A vector is a matrix of one column.
impl<'a, T: Storable> From<VectorRef<'a, T>> for MatrixRef<'a, T> {
    fn from(vector: VectorRef<'a, T>) -> Self {
        Self::of(vector.view)
    }
}

impl<T, S> fmt::Debug for MatrixRef<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.describe("MatrixRef", f)
    }
}
