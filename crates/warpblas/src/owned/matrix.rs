//! The owned matrix.

use std::fmt;
use std::ops::RangeBounds;

use warpblas_core::Operand;

use crate::generic::Number;
use crate::structure::Triangular;
use crate::{
    Device, Element, Error, ErrorKind, Handle, HostMut, HostRef, Layout, MatrixMut, MatrixRef, MemoryKind, Result,
    Storable, Vector, VectorMut, VectorRef,
};

/// A matrix without gaps on a device, by rows or by columns. It may be dropped while work on it is in flight.
///
/// `&matrix` and `&mut matrix` serve as views. The other views start at [`view`](Self::view) and [`view_mut`](Self::view_mut).
pub struct Matrix<T> {
    elements: Vector<T>,
    layout: Layout,
}

impl<T: Storable> Matrix<T> {
    /// Zeros in the device's own memory, column by column.
    pub fn zeros(blas: &Handle, rows: usize, cols: usize) -> Result<Self> {
        Self::zeros_in(blas, rows, cols, MemoryKind::Device)
    }

    /// Zeros in memory of any kind, column by column.
    pub fn zeros_in(blas: &Handle, rows: usize, cols: usize, kind: MemoryKind) -> Result<Self> {
        Self::build(Layout::col_major(rows, cols), |len| Vector::zeros_in(blas, len, kind))
    }

    /// Zeros in the device's own memory, row by row.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// assert_eq!(Matrix::<f32>::zeros_row_major(&blas, 2, 3)?.layout(), Layout::row_major(2, 3));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn zeros_row_major(blas: &Handle, rows: usize, cols: usize) -> Result<Self> {
        Self::build(Layout::row_major(rows, cols), |len| Vector::zeros(blas, len))
    }

    /// The identity of this order in the device's own memory, column by column. It waits for nothing, and can be captured.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// assert_eq!(Matrix::<f64>::identity(&blas, 2)?.to_string(), "[[1, 0],\n [0, 1]]");
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("eye"))]
    pub fn identity(blas: &Handle, order: usize) -> Result<Self>
    where
        T: Element,
    {
        let (mut identity, blas) = (Self::zeros(blas, order, order)?, blas.for_real());
        let one = Vector::constant(&blas, T::ONE)?;
        blas.copy(one.view().strided(0, order, 0)?, identity.view_mut().diagonal())?;
        Ok(identity)
    }

    /// Uploads `rows * cols` elements that are given row after row, and keeps them in that order.
    pub fn from_row_major(blas: &Handle, rows: usize, cols: usize, elements: &[T]) -> Result<Self> {
        Self::upload(blas, Layout::row_major(rows, cols), elements)
    }

    /// Uploads `rows * cols` elements that are given column after column.
    pub fn from_col_major(blas: &Handle, rows: usize, cols: usize, elements: &[T]) -> Result<Self> {
        Self::upload(blas, Layout::col_major(rows, cols), elements)
    }

    /// A copy of a view that is on the handle's device or on the CPU, in whichever order is nearer to the view's.
    pub fn from_view<'a>(blas: &Handle, view: impl Into<MatrixRef<'a, T>>) -> Result<Self> {
        let (view, blas) = (view.into(), blas.for_real());
        let order = if view.view.operand.runs_down_columns() { Layout::col_major } else { Layout::row_major };
        let mut copy = Self::unwritten(&blas, order(view.rows(), view.cols()))?;
        if view.device() == blas.device() { blas.copy(view, &mut copy) } else { blas.upload(view, &mut copy) }?;
        Ok(copy)
    }

    /// A copy with the same layout, as [`Vector::try_clone`] makes it. `clone` panics where this returns an error.
    ///
    /// ```
    /// # use warpblas::*;
    /// let a = Matrix::from_row_major(&Handle::current()?, 1, 2, &[1.0f32, 2.0])?;
    /// let mut b = a.try_clone()?;
    /// b *= 2.0;
    /// assert_eq!(format!("{a} {b}"), "[[1, 2]] [[2, 4]]");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { elements: self.elements.try_clone()?, layout: self.layout })
    }

    /// A matrix, with a layout that has no gaps, that the caller writes whole before anyone else sees it.
    pub(crate) fn unwritten(blas: &Handle, layout: Layout) -> Result<Self> {
        Self::build(layout, |len| Vector::unwritten(blas, len))
    }

    fn upload(blas: &Handle, layout: Layout, elements: &[T]) -> Result<Self> {
        Self::build(layout, |len| {
            if len != elements.len() {
                let text = format!(
                    "a {}x{} matrix has {len} elements, but {} were given",
                    layout.rows(),
                    layout.cols(),
                    elements.len()
                );
                return Err(Error::new(ErrorKind::ShapeMismatch, text));
            }
            Vector::from_slice(blas, elements)
        })
    }

    fn build(layout: Layout, elements: impl FnOnce(usize) -> Result<Vector<T>>) -> Result<Self> {
        layout.resolve(T::DTYPE, 1, 0)?;
        Ok(Self { elements: elements(layout.rows() * layout.cols())?, layout })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols()
    }

    /// How its elements lie in memory.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        self.elements.device()
    }

    /// Its elements, in the order of its [layout](Self::layout).
    pub fn elements(&self) -> &Vector<T> {
        &self.elements
    }

    /// The same elements, to write.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::<f32>::zeros_row_major(&blas, 2, 2)?;
    /// blas.upload(VectorRef::from_slice(&[1.0, 2.0, 3.0, 4.0]), a.elements_mut())?;
    /// assert_eq!(a.row(1)?.to_vec(&blas)?, [3.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    // A `&mut Vector` could be given another length.
    pub fn elements_mut(&mut self) -> VectorMut<'_, T> {
        self.elements.view_mut()
    }

    /// Itself if `U` is `T`, and otherwise a rounded copy.
    pub(crate) fn into_type<U: Element>(self, blas: &Handle) -> Result<Matrix<U>>
    where
        T: Element,
    {
        if T::DTYPE == U::DTYPE {
            return Ok(Matrix { elements: self.elements.retyped(), layout: self.layout });
        }
        let mut copy = Matrix::<U>::unwritten(blas, self.layout)?;
        blas.convert(&self, &mut copy)?;
        Ok(copy)
    }

    pub(crate) fn into_elements(self) -> Vector<T> {
        self.elements
    }

    /// The transpose, which keeps the same memory. It turns a matrix by columns into one by rows.
    #[must_use]
    pub fn into_transpose(self) -> Self {
        let layout = self.layout;
        Self { layout: Layout::strided(layout.cols(), layout.rows(), layout.col_stride(), layout.row_stride()), ..self }
    }

    /// All of it, to read.
    pub fn view(&self) -> MatrixRef<'_, T> {
        let (shape, strides) = ([self.rows(), self.cols()], [self.layout.row_stride(), self.layout.col_stride()]);
        MatrixRef::of(self.elements.view().view.map(|all| Operand::strided(all.address, all.dtype, shape, strides)))
    }

    /// All of it, to write.
    pub fn view_mut(&mut self) -> MatrixMut<'_, T> {
        MatrixMut::of(self.view().view)
    }

    /// A view of the transpose.
    pub fn t(&self) -> MatrixRef<'_, T> {
        self.view().t()
    }

    /// A view of the conjugate transpose.
    pub fn adjoint(&self) -> MatrixRef<'_, T> {
        self.view().adjoint()
    }

    /// A view of the given rows and columns.
    pub fn block(&self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<MatrixRef<'_, T>> {
        self.view().block(rows, cols)
    }

    /// A view of one row.
    pub fn row(&self, row: usize) -> Result<VectorRef<'_, T>> {
        self.view().row(row)
    }

    /// A view of one column.
    pub fn col(&self, col: usize) -> Result<VectorRef<'_, T>> {
        self.view().col(col)
    }

    /// A view of what lies on and below the diagonal.
    pub fn lower(&self) -> MatrixRef<'_, T, Triangular> {
        self.view().lower()
    }

    /// A view of what lies on and above the diagonal.
    pub fn upper(&self) -> MatrixRef<'_, T, Triangular> {
        self.view().upper()
    }

    /// Downloads the elements, row after row.
    pub fn to_row_major(&self, blas: &Handle) -> Result<Vec<T>> {
        self.view().to_row_major(blas)
    }

    /// Downloads the elements, column after column.
    pub fn to_col_major(&self, blas: &Handle) -> Result<Vec<T>> {
        self.view().to_col_major(blas)
    }

    /// As [`Vector::host`], in the order of its [layout](Self::layout).
    pub fn host(&self) -> Result<HostRef<'_, T>> {
        self.elements.host()
    }

    /// As [`Vector::host_mut`], in the order of its [layout](Self::layout).
    pub fn host_mut(&mut self) -> Result<HostMut<'_, T>> {
        self.elements.host_mut()
    }
}

/// It panics where [`Matrix::try_clone`] returns an error.
impl<T: Storable> Clone for Matrix<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        Self { elements: self.elements.clone(), layout: self.layout }
    }
}

impl<'a, T: Storable> From<&'a Matrix<T>> for MatrixRef<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view()
    }
}

impl<'a, T: Storable> From<&'a mut Matrix<T>> for MatrixMut<'a, T> {
    fn from(matrix: &'a mut Matrix<T>) -> Self {
        matrix.view_mut()
    }
}

impl<T: Storable> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().view.describe("Matrix", f)
    }
}
