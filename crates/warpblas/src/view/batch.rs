//! Many matrices of one shape, for one call.

use std::fmt;
use std::marker::PhantomData;

use warpblas_core::{Batch, Operand};

use super::structure::{General, Structure, Triangular};
use super::{Layout, MatrixMut, MatrixRef, Source, View, check_alignment};
use crate::{Device, Error, ErrorKind, Result, Storable, Triangle};

/// Borrowed matrices that differ only in where they are: [at a stride](crate::VectorRef::as_batch),
/// [at two](crate::VectorRef::as_batch_2d), [in a list](Self::from_list), or [all the same one](Self::repeat). A batch of vectors has one column.
#[derive(Clone)]
#[must_use = "a view changes nothing by itself"]
pub struct BatchRef<'a, T, S = General> {
    pub(crate) members: Members<'a>,
    marker: PhantomData<MatrixRef<'a, T, S>>,
}

/// Exclusively borrowed matrices that differ only in where they are: [at a stride](crate::VectorMut::as_batch),
/// [at two](crate::VectorMut::as_batch_2d) or [in a list](Self::from_list).
#[must_use = "a view changes nothing by itself"]
pub struct BatchMut<'a, T, S = General> {
    pub(crate) members: Members<'a>,
    marker: PhantomData<MatrixMut<'a, T, S>>,
}

#[derive(Clone)]
pub(crate) struct Members<'a> {
    /// The first, and the stride to the others unless they are listed.
    pub first: View<'a>,
    pub count: usize,
    /// Where each one's element `(0, 0)` is, or nothing if they lie at strides.
    pub list: Vec<(u64, Source<'a>)>,
    /// The second stride, if no single one reaches them all.
    pub outer: Option<Outer>,
}

/// Runs of `inner` members, each run `stride` elements after the one before.
#[derive(Clone, Copy)]
pub(crate) struct Outer {
    inner: usize,
    stride: isize,
}

impl<'a> Members<'a> {
    pub fn strided(first: View<'a>, count: usize) -> Self {
        Self { first, count, list: Vec::new(), outer: None }
    }

    /// Member `i * inner + j` is `i * outer_stride + j * inner_stride` elements after `layout`'s place in `vector`.
    pub fn at_two_strides(
        vector: View<'a>,
        layout: Layout,
        [outer, inner]: [usize; 2],
        [outer_stride, inner_stride]: [isize; 2],
    ) -> Result<Self> {
        let too_large = || {
            let text = format_args!("{outer}x{inner} of {layout} are too many to address");
            Error::new(ErrorKind::TooLarge, text)
        };
        let count = outer.checked_mul(inner).ok_or_else(too_large)?;
        let first = vector.arranged(layout, count, 0)?;
        let single = match [outer, inner] {
            _ if count == 0 || first.operand.is_empty() => Some(0),
            [1, _] => Some(inner_stride),
            [_, 1] => Some(outer_stride),
            _ => (inner_stride.checked_mul(inner as isize) == Some(outer_stride)).then_some(inner_stride),
        };
        if let Some(stride) = single {
            return Ok(Self::strided(vector.arranged(layout, count, stride)?, count));
        }

        // The runs between the first and the last lie between them in memory too.
        let first = vector.arranged(layout, inner, inner_stride)?;
        let last =
            outer_stride.checked_mul(outer as isize - 1).and_then(|way| way.checked_add_unsigned(layout.offset()));
        let last = last.ok_or_else(too_large)?;
        let last = usize::try_from(last).map_err(|_| {
            let text = format_args!("{outer} runs of {layout}, {outer_stride} apart, reach back to element {last}");
            Error::new(ErrorKind::OutOfBounds, text)
        })?;
        vector.arranged(layout.with_offset(last), inner, inner_stride)?;
        let stride = outer_stride * vector.operand.row_stride;
        Ok(Self { outer: Some(Outer { inner, stride }), ..Self::strided(first, count) })
    }

    /// Refuses outputs at strides of which two elements share an address.
    pub fn without_overlap(self) -> Result<Self> {
        let Some(Outer { inner, stride }) = self.outer else {
            return self.first.without_overlap(self.count).map(|_| self);
        };
        let (first, outer) = (self.first.without_overlap(inner)?, self.count / inner);
        if first.operand.overlaps_itself_repeated(inner, outer, stride) {
            let text =
                format_args!("a mutable batch of {inner} {first} views, {outer} times {stride} apart, overlaps itself");
            return Err(Error::new(ErrorKind::Overlap, text));
        }
        Ok(self)
    }

    /// The address of each one's element `(0, 0)`, unless one stride reaches them all.
    pub fn addresses(&self) -> Result<Option<Vec<u64>>> {
        let Some(Outer { inner, stride }) = self.outer else {
            return Ok((self.list.len() > 1).then(|| self.list.iter().map(|&(address, _)| address).collect()));
        };
        let (first, mut addresses) = (self.first.operand, Vec::new());
        addresses.try_reserve_exact(self.count).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format_args!("the host has no room for {} addresses", self.count))
        })?;
        let address = |index: usize| first.skip_batch(index % inner).address_at(stride * (index / inner) as isize);
        addresses.extend((0..self.count).map(address));
        Ok(Some(addresses))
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
    pub(crate) fn of(members: Members<'a>) -> Self {
        Self { members, marker: PhantomData }
    }

    pub(crate) fn strided(first: View<'a>, count: usize) -> Self {
        Self::of(Members::strided(first, count))
    }

    /// One matrix, `count` times: the way to multiply a batch by one matrix.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[1.0f32, 2.0, 3.0, 4.0])?, Vector::<f32>::zeros(&blas, 2)?);
    /// let w = Matrix::from_row_major(&blas, 2, 1, &[1.0f32, 10.0])?;
    /// let x = x.view().as_batch(Layout::row_major(1, 2), 2, 2)?;
    /// blas.matmul(x, BatchRef::repeat(&w, 2)).store(y.view_mut().as_batch(Layout::row_major(1, 1), 2, 1)?)?;
    /// assert_eq!(y.to_vec(&blas)?, [21.0, 43.0]);
    /// # Ok::<(), Error>(())
    /// ```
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

impl<'a, T: Storable, S: Structure> BatchMut<'a, T, S> {
    pub(crate) fn of(members: Members<'a>) -> Self {
        Self { members, marker: PhantomData }
    }

    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.members.count
    }

    /// The same matrices, to read.
    pub fn view(&self) -> BatchRef<'_, T, S> {
        BatchRef::of(self.members.clone())
    }

    /// The same matrices, for a shorter time.
    pub fn reborrow(&mut self) -> BatchMut<'_, T, S> {
        BatchMut::of(self.members.clone())
    }

    /// Their transposes.
    pub fn t(self) -> Self {
        Self::of(self.members.map(Operand::t))
    }
}

impl<'a, T: Storable> BatchMut<'a, T> {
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

    /// What lies on and below the diagonal of each. [`Handle::cholesky_batched`](crate::Handle::cholesky_batched) has
    /// an example.
    pub fn lower(self) -> BatchMut<'a, T, Triangular> {
        self.triangle(Triangle::Lower)
    }

    /// What lies on and above the diagonal of each.
    pub fn upper(self) -> BatchMut<'a, T, Triangular> {
        self.triangle(Triangle::Upper)
    }

    /// [`Self::lower`] or [`Self::upper`].
    pub fn triangle(self, triangle: Triangle) -> BatchMut<'a, T, Triangular> {
        BatchMut::of(Members { first: self.members.first.triangle(triangle), ..self.members })
    }
}

/// `From`, with a message of its own. For a type that has one product, the compiler infers the other two types from
/// [`Factor`](crate::Factor), and so finds fault with a conversion and never shows that trait's message.
#[diagnostic::on_unimplemented(
    message = "expected what converts into `{Self}`, or a batch of those, and found `{M}`",
    label = "not a matrix, a vector or a batch of the type that is needed here",
    note = "`matmul` multiplies: any float or complex type by itself into itself; `f16` or `bf16` by itself into `f32`; \
            `e4m3` or `e5m2` by either into `f16`, `bf16` or `f32`; and `i8` by `i8` into `i32`",
    note = "`Handle::convert` changes the type of a matrix"
)]
pub trait ViewOf<M> {
    fn view_of(matrix: M) -> Self;
}

#[diagnostic::do_not_recommend]
impl<V, M: Into<V>> ViewOf<M> for V {
    fn view_of(matrix: M) -> V {
        matrix.into()
    }
}

/// Whatever converts into a [`MatrixRef`] is a batch of one.
impl<'a, T: Storable, M> From<M> for BatchRef<'a, T>
where
    MatrixRef<'a, T>: ViewOf<M>,
{
    fn from(matrix: M) -> Self {
        Self::repeat(MatrixRef::<T>::view_of(matrix), 1)
    }
}

/// Whatever converts into a [`MatrixMut`] is a batch of one.
impl<'a, T: Storable, M> From<M> for BatchMut<'a, T>
where
    MatrixMut<'a, T>: ViewOf<M>,
{
    fn from(matrix: M) -> Self {
        Self::strided(MatrixMut::<T>::view_of(matrix).view.map(|one| Operand { batch: Batch::Strided(0), ..one }), 1)
    }
}

impl<T, S> fmt::Debug for BatchRef<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchRef({} of {})", self.members.count, self.members.first)
    }
}

impl<T, S> fmt::Debug for BatchMut<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchMut({} of {})", self.members.count, self.members.first)
    }
}
