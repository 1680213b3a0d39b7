//! Streams and events.

mod completion;
mod event;
mod timeline;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use warpblas_driver::StreamId;

pub use self::completion::Completion;
pub use self::event::Event;
pub(crate) use self::timeline::Timeline;
use crate::memory::Buffer;
use crate::{Device, Error, ErrorKind, Result};

/// A queue of work on one device, which runs in order. Clones are the same stream.
///
/// Work on different streams may overlap; where it shares a buffer, warpblas orders it as the calls
/// were made. Dropping a stream does not wait, and its work still runs. On the CPU a stream is always idle.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    device: Device,
    timeline: Option<Arc<Timeline>>,
    /// The counters of this stream's kernels, once one has needed them.
    counters: Mutex<Option<Arc<Buffer>>>,
    /// Its twin for work that the rest is about to wait for, once a call has needed one.
    urgent: Mutex<Option<Stream>>,
}

impl Stream {
    /// A new stream, which does not synchronise with CUDA's default stream.
    pub fn new(device: &Device) -> Result<Self> {
        let create = |gpu: &crate::device::Gpu| {
            Ok(Timeline::new(Arc::clone(&gpu.driver), gpu.driver.create_stream()?, false, None))
        };
        Ok(Self::on(device, device.gpu().map(create).transpose()?))
    }

    /// Adopts a `CUstream` or `cudaStream_t`, which stays the caller's. Null is the legacy default stream.
    ///
    /// # Errors
    ///
    /// The device must be a GPU. The per-thread default stream is refused, as it is another stream on each thread.
    ///
    /// # Safety
    ///
    /// The stream belongs to the device's context and outlives the result, its clones and their handles.
    /// It is not being captured when the last of those is dropped.
    pub unsafe fn from_raw(device: &Device, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller keeps the stream alive.
        unsafe { Self::adopt(device, stream, None) }
    }

    /// # Safety
    ///
    /// The stream lasts as long as `owner` or, with none, as [`Self::from_raw`] says.
    pub(crate) unsafe fn adopt(
        device: &Device,
        stream: *mut c_void,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        const PER_THREAD: usize = 2;
        let gpu = device.gpu().ok_or_else(|| Error::new(ErrorKind::DeviceMismatch, "the CPU has no CUDA streams"))?;
        if gpu.cuda().is_some() && stream.addr() == PER_THREAD {
            return Err(Error::new(ErrorKind::InvalidArgument, "the per-thread default stream cannot be adopted"));
        }
        Ok(Self::on(device, Some(Timeline::new(Arc::clone(&gpu.driver), StreamId(stream as u64), true, owner))))
    }

    fn on(device: &Device, timeline: Option<Timeline>) -> Self {
        let (device, timeline) = (device.clone(), timeline.map(Arc::new));
        Self(Arc::new(Shared { device, timeline, counters: Mutex::new(None), urgent: Mutex::new(None) }))
    }

    /// A second stream, always the same one, whose blocks get multiprocessors first. `None` on the CPU.
    pub(crate) fn urgent(&self) -> Result<Option<Self>> {
        let mut urgent = self.0.urgent.lock();
        if let Some(gpu) = self.device().gpu().filter(|_| urgent.is_none()) {
            let timeline = Timeline::new(Arc::clone(&gpu.driver), gpu.driver.create_urgent_stream()?, false, None);
            *urgent = Some(Self::on(self.device(), Some(timeline)));
        }
        Ok(urgent.clone())
    }

    /// The `CUstream` on a GPU, valid while this stream is. Capturing it is for [`Handle::capture`](crate::Handle::capture) alone.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.timeline().map(|timeline| timeline.stream.0 as *mut c_void)
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits for all its work, and reports any failure of that work.
    pub fn synchronize(&self) -> Result<()> {
        self.timeline().map_or(Ok(()), |timeline| timeline.synchronize())
    }

    /// An event that is reached when the work queued so far has run.
    pub fn record_event(&self) -> Result<Event> {
        Event::record(self)
    }

    /// Holds back later work until `event`, of the same device, is reached. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.precede(self)
    }

    /// `None` on the CPU.
    pub(crate) fn timeline(&self) -> Option<&Arc<Timeline>> {
        self.0.timeline.as_ref()
    }

    pub(crate) fn counters(&self) -> &Mutex<Option<Arc<Buffer>>> {
        &self.0.counters
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(timeline) = &self.timeline {
            timeline.retire();
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", self.device()).field("raw", &self.as_raw()).finish()
    }
}
