//! The owned vector.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::everyday::or_panic;
use crate::memory::Buffer;
use crate::view::{Source, View};
use crate::{
    Device, Error, ErrorKind, Handle, HostMut, HostRef, Matrix, MatrixMut, MatrixRef, MemoryKind, Result, Storable,
    VectorMut, VectorRef,
};

/// Elements side by side on a device. It may be dropped while work on it is in flight.
///
/// It is also the way to memory with any other layout: see [`VectorRef::as_matrix`].
pub struct Vector<T> {
    buffer: Arc<Buffer>,
    len: usize,
    marker: PhantomData<T>,
}

impl<T: Storable> Vector<T> {
    /// `len` zeros in the device's own memory.
    pub fn zeros(blas: &Handle, len: usize) -> Result<Self> {
        Self::zeros_in(blas, len, MemoryKind::Device)
    }

    /// `len` zeros in memory of any kind.
    pub fn zeros_in(blas: &Handle, len: usize, kind: MemoryKind) -> Result<Self> {
        Ok(Self { buffer: blas.allocate_zeros(kind, Self::bytes(len)?)?, len, marker: PhantomData })
    }

    /// Uploads `elements`.
    pub fn from_slice(blas: &Handle, elements: &[T]) -> Result<Self> {
        let mut vector = Self::unwritten(blas, elements.len())?;
        blas.for_real().upload(VectorRef::from_slice(elements), &mut vector)?;
        Ok(vector)
    }

    /// A copy, without gaps, of a view that is on the handle's device or on the CPU.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1, 2, 3, 4])?;
    /// assert_eq!(Vector::from_view(&blas, a.col(1)?)?.to_vec(&blas)?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_view<'a>(blas: &Handle, view: impl Into<VectorRef<'a, T>>) -> Result<Self> {
        Matrix::from_view(blas, view.into()).map(Matrix::into_elements)
    }

    /// A copy in the same kind of memory, made on the thread's [default handle](Handle::default_for) for its device.
    /// `clone` panics where this returns an error.
    ///
    /// ```
    /// # use warpblas::*;
    /// let x = Vector::from_slice(&Handle::current()?, &[1.0f32, 2.0])?;
    /// let mut y = x.try_clone()?;
    /// y += &x;
    /// assert_eq!(format!("{x} {y}"), "[1, 2] [2, 4]");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn try_clone(&self) -> Result<Self> {
        let blas = Handle::default_for(self.device())?.for_real();
        let buffer = blas.allocate_result(self.memory_kind(), Self::bytes(self.len)?)?;
        let mut copy = Self { buffer, ..*self };
        blas.copy(self, &mut copy)?;
        Ok(copy)
    }

    /// One element, for `blas`'s later calls to read. Unlike an upload, it waits for nothing and can be captured.
    pub(crate) fn constant(blas: &Handle, value: T) -> Result<Self> {
        Ok(Self { buffer: blas.constant(bytemuck::bytes_of(&value))?, len: 1, marker: PhantomData })
    }

    /// A vector that the caller writes whole, on `blas`, before anyone else sees it.
    pub(crate) fn unwritten(blas: &Handle, len: usize) -> Result<Self> {
        Ok(Self { buffer: blas.allocate_result(MemoryKind::Device, Self::bytes(len)?)?, len, marker: PhantomData })
    }

    /// The same vector, for generic code that has found `U` to be `T`.
    pub(super) fn retyped<U: Storable>(self) -> Vector<U> {
        assert_eq!(T::DTYPE, U::DTYPE, "a vector keeps its type");
        Vector { buffer: self.buffer, len: self.len, marker: PhantomData }
    }

    fn bytes(len: usize) -> Result<usize> {
        let too_large = || {
            Error::new(
                ErrorKind::TooLarge,
                format_args!("{len} elements of {} are more than any memory holds", T::NAME),
            )
        };
        len.checked_mul(size_of::<T>()).ok_or_else(too_large)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// What memory it is in.
    pub fn memory_kind(&self) -> MemoryKind {
        self.buffer.kind()
    }

    /// All of it, to read.
    pub fn view(&self) -> VectorRef<'_, T> {
        VectorRef::of(View::of_elements::<T>(Source::Buffer(&self.buffer), self.buffer.address(), self.len))
    }

    /// All of it, to write.
    pub fn view_mut(&mut self) -> VectorMut<'_, T> {
        VectorMut::of(self.view().view)
    }

    /// Downloads the elements.
    pub fn to_vec(&self, blas: &Handle) -> Result<Vec<T>> {
        self.view().to_vec(blas)
    }

    /// Waits for the work that writes it, and lends its elements to the host without a copy.
    ///
    /// # Errors
    ///
    /// The host cannot reach a GPU's [own memory](MemoryKind::Device).
    pub fn host(&self) -> Result<HostRef<'_, T>> {
        // SAFETY: the buffer holds `len` elements, and `self` stays borrowed.
        unsafe { self.buffer.read_on_host(self.len) }
    }

    /// Waits for all work that uses it, and lends its elements to the host to change.
    ///
    /// # Errors
    ///
    /// The host cannot reach a GPU's [own memory](MemoryKind::Device).
    pub fn host_mut(&mut self) -> Result<HostMut<'_, T>> {
        // SAFETY: the buffer holds `len` elements, and `self` stays borrowed mutably.
        unsafe { self.buffer.write_on_host(self.len) }
    }
}

/// It panics where [`Vector::try_clone`] returns an error.
impl<T: Storable> Clone for Vector<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        or_panic(self.try_clone())
    }
}

impl<'a, T: Storable> From<&'a Vector<T>> for VectorRef<'a, T> {
    fn from(vector: &'a Vector<T>) -> Self {
        vector.view()
    }
}

impl<'a, T: Storable> From<&'a mut Vector<T>> for VectorMut<'a, T> {
    fn from(vector: &'a mut Vector<T>) -> Self {
        vector.view_mut()
    }
}

impl<'a, T: Storable> From<&'a Vector<T>> for MatrixRef<'a, T> {
    fn from(vector: &'a Vector<T>) -> Self {
        vector.view().into()
    }
}

impl<'a, T: Storable> From<&'a mut Vector<T>> for MatrixMut<'a, T> {
    fn from(vector: &'a mut Vector<T>) -> Self {
        vector.view_mut().into()
    }
}

impl<T: Storable> fmt::Debug for Vector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vector({} {}, on {})", self.len, T::NAME, self.device())
    }
}
