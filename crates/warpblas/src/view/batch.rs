//! Many matrices of one shape, for one call.

use std::fmt;
use std::marker::PhantomData;

use warpblas_core::{Batch, Operand};

use super::structure::{General, Structure, Triangular};
use super::{Layout, MatrixMut, MatrixRef, Source, View, check_alignment};
use crate::{Device, Error, ErrorKind, Result, Storable, Triangle};

/// Borrowed matrices that differ only in where they are: [at a stride](crate::VectorRef::as_batch),
/// [in a list](Self::from_list), or [all the same one](Self::repeat). A batch of vectors has one column.
#[derive(Clone)]
#[must_use = "a view changes nothing by itself"]
pub struct BatchRef<'a, T, S = General> {
    pub(crate) members: Members<'a>,
    marker: PhantomData<MatrixRef<'a, T, S>>,
}

/// Exclusively borrowed matrices that differ only in where they are: [at a stride](crate::VectorMut::as_batch)
/// or [in a list](Self::from_list).
#[must_use = "a view changes nothing by itself"]
pub struct BatchMut<'a, T> {
    pub(crate) members: Members<'a>,
    marker: PhantomData<MatrixMut<'a, T>>,
}

#[derive(Clone)]
pub(crate) struct Members<'a> {
    /// The first, and the stride to the others unless they are listed.
    pub first: View<'a>,
    pub count: usize,
    /// Where each one's element `(0, 0)` is, or nothing if they lie at a stride.
    pub list: Vec<(u64, Source<'a>)>,
}

impl<'a> Members<'a> {
    fn strided(first: View<'a>, count: usize) -> Self {
        Self { first, count, list: Vec::new() }
    }

    /// Matrices `stride` elements apart, of which the first has its layout's offset from `address`.
    fn from_pointer<T: Storable>(
        device: &'a Device,
        address: u64,
        layout: Layout,
        count: usize,
        stride: isize,
    ) -> Result<Self> {
        check_alignment::<T>(address)?;
        let (first, _) = layout.resolve(T::DTYPE, count, stride)?;
        let operand = Operand { address: address.wrapping_add(first.address), ..first };
        Ok(Self::strided(View { operand, source: Source::raw(device) }, count))
    }

    /// Matrices that each have the layout's offset from an entry of a table in the device's memory.
    fn from_table<T: Storable>(device: &'a Device, table: u64, layout: Layout, count: usize) -> Result<Self> {
        check_alignment::<u64>(table)?;
        if table == 0 && count > 0 {
            return Err(Error::new(ErrorKind::InvalidArgument, "the pointer to a batch's table is null"));
        }
        let members = Self::from_pointer::<T>(device, 0, layout, count, 0)?;
        Ok(members.map(|first| Operand { batch: Batch::List(table), ..first }))
    }

    fn listed<T: Storable>(views: impl Iterator<Item = View<'a>>) -> Result<Self> {
        // A stride that is never taken may differ.
        let shape = |view: &View<'_>| {
            let Operand { rows, cols, row_stride, col_stride, .. } = view.operand;
            let used = |size: usize, stride: isize| if size > 1 && !view.operand.is_empty() { stride } else { 0 };
            let (row_stride, col_stride) = (used(rows, row_stride), used(cols, col_stride));
            Operand { address: 0, row_stride, col_stride, batch: Batch::Strided(0), ..view.operand }
        };
        let mut members = Self::strided(View::of_elements::<T>(Source::Host, 0, 0), 0);
        for view in views {
            if members.count == 0 {
                members.first = view;
            } else if shape(&view) != shape(&members.first) {
                let [first, other] = [members.first, view]
                    .map(|v| format!("{v} with strides ({}, {})", v.operand.row_stride, v.operand.col_stride));
                let text = format!(
                    "a batch's matrices must be alike, but number 0 is {first} and number {} is {other}, or differs in structure",
                    members.count
                );
                return Err(Error::new(ErrorKind::ShapeMismatch, text));
            }
            members.list.push((view.operand.address, view.source));
            members.count += 1;
        }
        Ok(members)
    }

    /// Whether there is no first member, and so no shape or device to check.
    pub fn is_empty_list(&self) -> bool {
        self.count == 0 && self.first.operand.address == 0 && matches!(self.first.source, Source::Host)
    }

    pub fn map(self, change: impl FnOnce(Operand) -> Operand) -> Self {
        Self { first: self.first.map(change), ..self }
    }
}

impl<'a, T: Storable, S: Structure> BatchRef<'a, T, S> {
    fn of(members: Members<'a>) -> Self {
        Self { members, marker: PhantomData }
    }

    pub(crate) fn strided(first: View<'a>, count: usize) -> Self {
        Self::of(Members::strided(first, count))
    }

    /// One matrix, `count` times.
    pub fn repeat(matrix: impl Into<MatrixRef<'a, T, S>>, count: usize) -> Self {
        Self::strided(matrix.into().view.map(|one| Operand { batch: Batch::Strided(0), ..one }), count)
    }

    /// Matrices that lie anywhere.
    ///
    /// # Errors
    ///
    /// They must have the same shape, strides and structure.
    pub fn from_list(matrices: impl IntoIterator<Item: Into<MatrixRef<'a, T, S>>>) -> Result<Self> {
        Members::listed::<T>(matrices.into_iter().map(|matrix| matrix.into().view)).map(Self::of)
    }

    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.members.count
    }

    /// Their transposes.
    pub fn t(self) -> Self {
        Self::of(self.members.map(Operand::t))
    }

    /// Their complex conjugates.
    pub fn conj(self) -> Self {
        Self::of(self.members.map(Operand::conj))
    }

    /// Their conjugate transposes.
    pub fn adjoint(self) -> Self {
        self.t().conj()
    }
}

impl<'a, T: Storable> BatchRef<'a, T> {
    /// `count` matrices in memory that warpblas does not own, each `stride` elements after the one before.
    ///
    /// # Safety
    ///
    /// That of [`MatrixRef::from_raw_parts`], for each.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        pointer: *const T,
        layout: Layout,
        count: usize,
        stride: isize,
    ) -> Result<Self> {
        Members::from_pointer::<T>(device, pointer as u64, layout, count, stride).map(Self::of)
    }

    /// `count` matrices whose pointers lie side by side in the memory of `device`, as in cuBLAS's batched routines.
    /// They are read when a routine runs.
    ///
    /// # Safety
    ///
    /// That of [`MatrixRef::from_raw_parts`], for the pointers and for each matrix. Each pointer is aligned for `T`.
    pub unsafe fn from_raw_list(
        device: &'a Device,
        pointers: *const *const T,
        layout: Layout,
        count: usize,
    ) -> Result<Self> {
        Members::from_table::<T>(device, pointers as u64, layout, count).map(Self::of)
    }

    /// What lies on and below the diagonal of each.
    pub fn lower(self) -> BatchRef<'a, T, Triangular> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal of each.
    pub fn upper(self) -> BatchRef<'a, T, Triangular> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> BatchRef<'a, T, Triangular> {
        BatchRef::of(Members { first: self.members.first.triangle(triangle), ..self.members })
    }
}

impl<T: Storable> BatchRef<'_, T, Triangular> {
    /// The same triangles with ones on their diagonals.
    pub fn unit_diagonal(mut self) -> Self {
        self.members.first.operand.structure.unit_diagonal = true;
        self
    }
}

impl<'a, T: Storable> BatchMut<'a, T> {
    fn of(members: Members<'a>) -> Self {
        Self { members, marker: PhantomData }
    }

    pub(crate) fn strided(first: View<'a>, count: usize) -> Self {
        Self::of(Members::strided(first, count))
    }

    /// Matrices that lie anywhere.
    ///
    /// # Errors
    ///
    /// They must have the same shape and strides.
    pub fn from_list(matrices: impl IntoIterator<Item: Into<MatrixMut<'a, T>>>) -> Result<Self> {
        Members::listed::<T>(matrices.into_iter().map(|matrix| matrix.into().view)).map(Self::of)
    }

    /// As [`BatchRef::from_raw_parts`], with the strides that [`VectorMut::as_batch`](crate::VectorMut::as_batch) allows.
    ///
    /// # Safety
    ///
    /// That of [`MatrixMut::from_raw_parts`], for each.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        pointer: *mut T,
        layout: Layout,
        count: usize,
        stride: isize,
    ) -> Result<Self> {
        let members = Members::from_pointer::<T>(device, pointer as u64, layout, count, stride)?;
        members.first.without_overlap(count).map(|_| Self::of(members))
    }

    /// As [`BatchRef::from_raw_list`].
    ///
    /// # Safety
    ///
    /// That of [`BatchRef::from_raw_list`] for the pointers, and of [`MatrixMut::from_raw_parts`] for each matrix,
    /// so no two share an element.
    pub unsafe fn from_raw_list(
        device: &'a Device,
        pointers: *const *mut T,
        layout: Layout,
        count: usize,
    ) -> Result<Self> {
        let members = Members::from_table::<T>(device, pointers as u64, layout, count)?;
        members.first.without_overlap(count).map(|_| Self::of(members))
    }

    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.members.count
    }

    /// The same matrices, to read.
    pub fn view(&self) -> BatchRef<'_, T> {
        BatchRef::of(self.members.clone())
    }

    /// The same matrices, for a shorter time.
    pub fn reborrow(&mut self) -> BatchMut<'_, T> {
        BatchMut::of(self.members.clone())
    }

    /// Their transposes.
    pub fn t(self) -> Self {
        Self::of(self.members.map(Operand::t))
    }
}

/// A matrix or a vector is a batch of one.
impl<'a, T: Storable, M: Into<MatrixRef<'a, T>>> From<M> for BatchRef<'a, T> {
    fn from(matrix: M) -> Self {
        Self::repeat(matrix, 1)
    }
}

/// A matrix or a vector is a batch of one.
impl<'a, T: Storable, M: Into<MatrixMut<'a, T>>> From<M> for BatchMut<'a, T> {
    fn from(matrix: M) -> Self {
        Self::strided(matrix.into().view.map(|one| Operand { batch: Batch::Strided(0), ..one }), 1)
    }
}

impl<T, S> fmt::Debug for BatchRef<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchRef({} of {})", self.members.count, self.members.first)
    }
}

impl<T> fmt::Debug for BatchMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchMut({} of {})", self.members.count, self.members.first)
    }
}
