//! Views of one dimension. They are also how a run of memory is read as anything else.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use warpblas_core::Operand;

use super::structure::Triangular;
use super::{BatchMut, BatchRef, Layout, MatrixMut, MatrixRef, Members, Scalar, ScalarMut, Source, View};
use crate::{Device, Handle, Result, Storable, Triangle};

/// A borrowed vector on some device, with any stride.
#[derive(Clone, Copy)]
#[must_use = "a view changes nothing by itself"]
pub struct VectorRef<'a, T> {
    pub(crate) view: View<'a>,
    marker: PhantomData<&'a [T]>,
}

/// An exclusively borrowed vector on some device.
///
/// Its methods consume it; pass `&mut view`, or call [`reborrow`](Self::reborrow), to use it again.
#[must_use = "a view changes nothing by itself"]
pub struct VectorMut<'a, T> {
    pub(crate) view: View<'a>,
    marker: PhantomData<&'a mut [T]>,
}

impl<'a, T: Storable> VectorRef<'a, T> {
    pub(crate) fn of(view: View<'a>) -> Self {
        Self { view, marker: PhantomData }
    }

    /// A view of a slice, which is memory of the [CPU](Device::cpu).
    pub fn from_slice(elements: &'a [T]) -> Self {
        Self::of(View::of_elements::<T>(Source::Host, elements.as_ptr() as u64, elements.len()))
    }

    /// A view of `len` elements, `stride` apart, of which `pointer` is the first even if the stride is negative.
    ///
    /// # Safety
    ///
    /// That of [`MatrixRef::from_raw_parts`].
    pub unsafe fn from_raw_parts(device: &'a Device, pointer: *const T, len: usize, stride: isize) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { MatrixRef::from_raw_parts(device, pointer, Layout::strided(len, 1, stride, 0)) }?.col(0)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.operand.rows
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where its memory is.
    pub fn device(&self) -> &'a Device {
        self.view.source.device()
    }

    /// The address of the first element on its device. Uses through it are not ordered with warpblas's own.
    pub fn as_ptr(&self) -> *const T {
        self.view.operand.address as *const T
    }

    /// Elements from one to the next.
    pub fn stride(&self) -> isize {
        self.view.operand.row_stride
    }

    /// The complex conjugate, which of a real vector is itself.
    pub fn conj(self) -> Self {
        Self::of(self.view.map(Operand::conj))
    }

    /// The elements in `range`.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.view.block(range, ..).map(Self::of)
    }

    /// `len` elements, from number `first` on in steps of `step`. A step of zero repeats one.
    pub fn strided(self, first: usize, len: usize, step: isize) -> Result<Self> {
        self.as_matrix(Layout::strided(len, 1, step, 0).with_offset(first))?.col(0)
    }

    /// Last element first.
    pub fn reversed(self) -> Self {
        Self::of(self.view.reversed())
    }

    /// One element, to serve as an alpha or a beta without leaving the device.
    pub fn element(self, index: usize) -> Result<Scalar<'a, T>> {
        Ok(Scalar::in_memory(self.view.row(index)?))
    }

    /// The matrix that `layout` picks from these elements.
    pub fn as_matrix(self, layout: Layout) -> Result<MatrixRef<'a, T>> {
        self.view.arranged(layout, 1, 0).map(MatrixRef::of)
    }

    /// `count` matrices with this layout, each `stride` elements after the one before.
    pub fn as_batch(self, layout: Layout, count: usize, stride: isize) -> Result<BatchRef<'a, T>> {
        Ok(BatchRef::strided(self.view.arranged(layout, count, stride)?, count))
    }

    /// `counts[0] * counts[1]` matrices with this layout, in two dimensions: number `i * counts[1] + j` lies
    /// `i * strides[0] + j * strides[1]` elements after the first.
    ///
    /// It is for the heads of a tensor of the shape `[batch, token, head, depth]`, with no transposing copy:
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (batch, tokens, heads, depth) = (2, 3, 4, 8);
    /// let q = Vector::from_slice(&blas, &vec![0.5f32; batch * tokens * heads * depth])?;
    /// let mut scores = Vector::zeros(&blas, batch * heads * tokens * tokens)?;
    ///
    /// let head = Layout::strided(tokens, depth, (heads * depth) as isize, 1);
    /// let q = q.view().as_batch_2d(head, [batch, heads], [(tokens * heads * depth) as isize, depth as isize])?;
    /// let square = Layout::row_major(tokens, tokens);
    /// let each = scores.view_mut().as_batch(square, batch * heads, (tokens * tokens) as isize)?;
    /// blas.gemm_batched(1.0, q.clone(), q.t(), 0.0, each)?;
    /// assert_eq!(scores.to_vec(&blas)?, [2.0; 72]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// Where one stride reaches all the matrices, this is [`Self::as_batch`]. Otherwise a routine treats it as a
    /// [list](BatchRef::from_list), and queues a copy of the addresses before its kernels. Both can be captured.
    ///
    /// # Errors
    ///
    /// `OutOfBounds` unless every matrix stays within these elements.
    pub fn as_batch_2d(self, layout: Layout, counts: [usize; 2], strides: [isize; 2]) -> Result<BatchRef<'a, T>> {
        Members::at_two_strides(self.view, layout, counts, strides).map(BatchRef::of)
    }

    /// The triangle of order `n` whose columns follow one another here: BLAS's packed storage. One that is
    /// packed by rows is the transpose of the opposite triangle.
    pub fn as_packed(self, n: usize, triangle: Triangle) -> Result<MatrixRef<'a, T, Triangular>> {
        self.view.packed(n, triangle).map(MatrixRef::of)
    }

    /// Downloads the elements.
    pub fn to_vec(self, blas: &Handle) -> Result<Vec<T>> {
        MatrixRef::from(self).to_col_major(blas)
    }
}

impl<'a, T: Storable> VectorMut<'a, T> {
    pub(crate) fn of(view: View<'a>) -> Self {
        Self { view, marker: PhantomData }
    }

    /// A view of a slice, which is memory of the [CPU](Device::cpu).
    pub fn from_slice(elements: &'a mut [T]) -> Self {
        Self::of(View::of_elements::<T>(Source::Host, elements.as_mut_ptr() as u64, elements.len()))
    }

    /// As [`VectorRef::from_raw_parts`].
    ///
    /// # Safety
    ///
    /// That of [`MatrixMut::from_raw_parts`].
    pub unsafe fn from_raw_parts(device: &'a Device, pointer: *mut T, len: usize, stride: isize) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { MatrixMut::from_raw_parts(device, pointer, Layout::strided(len, 1, stride, 0)) }?.col(0)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.operand.rows
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where its memory is.
    pub fn device(&self) -> &'a Device {
        self.view.source.device()
    }

    /// As [`VectorRef::as_ptr`], to write.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.operand.address as *mut T
    }

    /// The same elements, to read.
    pub fn view(&self) -> VectorRef<'_, T> {
        VectorRef::of(self.view)
    }

    /// The same elements, for a shorter time.
    pub fn reborrow(&mut self) -> VectorMut<'_, T> {
        VectorMut::of(self.view)
    }

    /// The elements in `range`.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.view.block(range, ..).map(Self::of)
    }

    /// The elements before number `index`, and the rest, which may be used at the same time.
    pub fn split_at(self, index: usize) -> Result<(Self, Self)> {
        Ok((Self::of(self.view.block(..index, ..)?), Self::of(self.view.block(index.., ..)?)))
    }

    /// `len` elements, from number `first` on in steps of `step`.
    pub fn strided(self, first: usize, len: usize, step: isize) -> Result<Self> {
        self.as_matrix(Layout::strided(len, 1, step, 0).with_offset(first))?.col(0)
    }

    /// Last element first.
    pub fn reversed(self) -> Self {
        Self::of(self.view.reversed())
    }

    /// One element, to receive the result of a reduction.
    pub fn element(self, index: usize) -> Result<ScalarMut<'a, T>> {
        Ok(ScalarMut::at(self.view.source, self.view.row(index)?.operand.address))
    }

    /// The matrix that `layout` picks from these elements. It must not overlap itself.
    pub fn as_matrix(self, layout: Layout) -> Result<MatrixMut<'a, T>> {
        self.view.arranged(layout, 1, 0)?.without_overlap(1).map(MatrixMut::of)
    }

    /// As [`VectorRef::as_batch`]. Sorted by size, each of the three strides must step over all that the smaller ones cover.
    pub fn as_batch(self, layout: Layout, count: usize, stride: isize) -> Result<BatchMut<'a, T>> {
        Ok(BatchMut::strided(self.view.arranged(layout, count, stride)?.without_overlap(count)?, count))
    }

    /// As [`VectorRef::as_batch_2d`]. Sorted by size, each of the four strides must step over all that the smaller ones cover.
    pub fn as_batch_2d(self, layout: Layout, counts: [usize; 2], strides: [isize; 2]) -> Result<BatchMut<'a, T>> {
        Members::at_two_strides(self.view, layout, counts, strides)?.without_overlap().map(BatchMut::of)
    }

    /// As [`VectorRef::as_packed`].
    pub fn as_packed(self, n: usize, triangle: Triangle) -> Result<MatrixMut<'a, T, Triangular>> {
        self.view.packed(n, triangle).map(MatrixMut::of)
    }
}

impl<'a, T: Storable> From<&'a mut VectorMut<'_, T>> for VectorMut<'a, T> {
    fn from(vector: &'a mut VectorMut<'_, T>) -> Self {
        vector.reborrow()
    }
}

impl<'a, T: Storable> From<&'a VectorMut<'_, T>> for VectorRef<'a, T> {
    fn from(vector: &'a VectorMut<'_, T>) -> Self {
        vector.view()
    }
}

impl<'a, T: Storable> From<VectorMut<'a, T>> for VectorRef<'a, T> {
    fn from(vector: VectorMut<'a, T>) -> Self {
        Self::of(vector.view)
    }
}

impl<T> fmt::Debug for VectorRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.describe("VectorRef", f)
    }
}

impl<T> fmt::Debug for VectorMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.describe("VectorMut", f)
    }
}
