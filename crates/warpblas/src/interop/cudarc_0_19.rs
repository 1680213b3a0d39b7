//! cudarc's contexts, streams and slices.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, CudaView, CudaViewMut, DeviceSlice, SyncOnDrop};
use parking_lot::Mutex;
use warpblas_driver::cuda::Context;

use super::loan::Loan;
use crate::view::{Source, View};
use crate::{Device, Error, ErrorKind, Handle, Layout, MatrixMut, MatrixRef, Result, Storable, Stream};
use crate::{VectorMut, VectorRef};

impl Device {
    /// The device that works in a cudarc context, which it keeps alive. For a primary context it is [`Device::cuda`].
    pub fn from_cudarc(context: &Arc<CudaContext>) -> Result<Self> {
        // SAFETY: the context lives as long as the clone that the device keeps.
        unsafe { Self::in_context(Context::from_raw(context.cu_ctx() as u64)?, Some(Box::new(Arc::clone(context)))) }
    }
}

impl Stream {
    /// Adopts a cudarc stream, and keeps it alive. Its device is [that of its context](Device::from_cudarc).
    ///
    /// # Errors
    ///
    /// The per-thread default stream is refused, as it is another stream on each thread.
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> Result<Self> {
        let device = Device::from_cudarc(stream.context())?;
        // SAFETY: the stream is of that context, and lives as long as the clone that is kept.
        unsafe { Self::adopt(&device, stream.cu_stream().cast(), Some(Box::new(Arc::clone(stream)))) }
    }
}

impl Handle {
    /// Lends cudarc's slices to the routines that `calls` makes, with no copy and no wait on the host.
    ///
    /// To cudarc, all that is done with a slice here is one use on the slice's own stream, whether it tracks
    /// events or not. Any handle of the device may use the views; one on that same stream needs no event.
    ///
    /// ```no_run
    /// # use warpblas::*;
    /// let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let (a, mut c) = (stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?, stream.alloc_zeros::<f32>(4)?);
    ///
    /// let blas = Handle::on_stream(Stream::from_cudarc(&stream)?, Engine::Auto)?;
    /// blas.with_cudarc(|scope| {
    ///     let a = scope.matrix(a.as_view(), Layout::row_major(2, 2))?;
    ///     blas.gemm(1.0, a, a, 0.0, scope.matrix_mut(c.as_view_mut(), Layout::row_major(2, 2))?)
    /// })?;
    /// assert_eq!(stream.clone_dtoh(&c)?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A view cannot leave the scope:
    ///
    /// ```compile_fail
    /// # fn escape(blas: &warpblas::Handle, x: &cudarc::driver::CudaSlice<f32>) {
    /// let view = blas.with_cudarc(|scope| scope.vector(x.as_view()));
    /// # }
    /// ```
    ///
    /// Nor can a slice be dropped inside it:
    ///
    /// ```compile_fail,E0597
    /// # fn free_early(blas: &warpblas::Handle, x: cudarc::driver::CudaSlice<f32>) {
    /// let length = blas.with_cudarc(|scope| {
    ///     let x = x;
    ///     Ok(scope.vector(x.as_view())?.len())
    /// });
    /// # }
    /// ```
    pub fn with_cudarc<'env, R>(&self, calls: impl FnOnce(&CudarcScope<'env>) -> Result<R>) -> Result<R> {
        calls(&CudarcScope { stream: self.stream().clone(), borrowed: Mutex::default() })
    }
}

/// Turns cudarc's slices into views, for the length of [`Handle::with_cudarc`].
///
/// A slice of another context is a [`DeviceMismatch`](ErrorKind::DeviceMismatch).
pub struct CudarcScope<'env> {
    stream: Stream,
    /// It only grows, and views point into its entries.
    borrowed: Mutex<Vec<Arc<Borrowed<'env>>>>,
}

struct Borrowed<'env> {
    // Declared first, so that cudarc's stream is behind our work when the guard records the slice's use.
    loan: Loan,
    _guard: SyncOnDrop<'env>,
}

impl<'env> CudarcScope<'env> {
    /// A slice's elements, to read.
    pub fn vector<T: Storable>(&self, slice: CudaView<'env, T>) -> Result<VectorRef<'_, T>> {
        let (stream, len) = (Arc::clone(slice.stream()), slice.len());
        self.borrow::<T>(&stream, len, |stream| slice.view_ptr(stream)).map(VectorRef::of)
    }

    /// A slice's elements, to write.
    pub fn vector_mut<T: Storable>(&self, slice: CudaViewMut<'env, T>) -> Result<VectorMut<'_, T>> {
        let (stream, len) = (Arc::clone(slice.stream()), slice.len());
        self.borrow::<T>(&stream, len, |stream| slice.view_ptr_mut(stream)).map(VectorMut::of)
    }

    /// The matrix that `layout` picks from a slice, to read.
    pub fn matrix<T: Storable>(&self, slice: CudaView<'env, T>, layout: Layout) -> Result<MatrixRef<'_, T>> {
        self.vector(slice)?.as_matrix(layout)
    }

    /// The matrix that `layout` picks from a slice, to write.
    pub fn matrix_mut<T: Storable>(&self, slice: CudaViewMut<'env, T>, layout: Layout) -> Result<MatrixMut<'_, T>> {
        self.vector_mut(slice)?.as_matrix(layout)
    }

    fn borrow<T: Storable>(
        &self,
        stream: &Arc<CudaStream>,
        len: usize,
        begin_use: impl FnOnce(&'env CudaStream) -> (u64, SyncOnDrop<'env>),
    ) -> Result<View<'_>> {
        let lender = self.adopted(stream)?;
        // SAFETY: the slice, which is borrowed for `'env`, holds this stream.
        let (address, guard) = begin_use(unsafe { &*Arc::as_ptr(stream) });
        // This is how cudarc tells that it could not make the stream wait for the slice's earlier uses.
        (stream.context().check_err()).map_err(|error| {
            Error::new(ErrorKind::Device, format_args!("cudarc reports {error}")).with_source(error)
        })?;
        let borrowed = Arc::new(Borrowed { loan: Loan::new(lender), _guard: guard });
        let buffer = &raw const borrowed.loan.buffer;
        self.borrowed.lock().push(borrowed);
        // SAFETY: the entry stays where it is until the scope is dropped.
        View::from_pointer::<T>(Source::Buffer(unsafe { &*buffer }), address, Layout::col_major(len, 1))
    }

    /// One `Stream` for each of cudarc's, so that work on the same one is known to be in order.
    fn adopted(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        let device = self.stream.device();
        if device.raw_context() != Some(stream.context().cu_ctx().cast()) {
            device.require_same("the slice", &Device::from_cudarc(stream.context())?)?;
        }
        let borrowed = self.borrowed.lock();
        let mut known = std::iter::once(&self.stream).chain(borrowed.iter().map(|borrowed| &borrowed.loan.lender));
        let same = known.find(|known| known.as_raw() == Some(stream.cu_stream().cast()));
        same.cloned().map_or_else(|| Stream::from_cudarc(stream), Ok)
    }
}

impl fmt::Debug for CudarcScope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudarcScope").field("stream", &self.stream).finish_non_exhaustive()
    }
}
