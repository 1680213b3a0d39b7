//! The buffers that a handle makes: results, zeros and workspace.

use std::sync::Arc;

use warpblas_core::{Map, Op, Operand};
use warpblas_kernels::COUNTER_BYTES;

use super::{Access, Handle, Mode};
use crate::memory::{Buffer, Request};
use crate::{MemoryKind, Result};

impl Handle {
    /// A buffer with no defined contents, to be written first by this handle.
    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        Buffer::allocate(self.device(), self.request(kind, bytes))
    }

    fn request(&self, kind: MemoryKind, bytes: usize) -> Request<'_> {
        // A graph may run on any stream, or under someone else's control, so it gets memory that is at rest.
        let timeline = self.stream.timeline().filter(|_| !matches!(self.mode, Mode::Record(_)));
        Request { timeline, ..Request::new(kind, bytes) }
    }

    pub(crate) fn scratch(&self, bytes: usize, insistent: bool) -> Result<Arc<Buffer>> {
        let bytes =
            if insistent { bytes.max(self.least_scratch.min(self.device().pool().workspace_limit())) } else { bytes };
        let request = Request { insistent, is_workspace: true, ..self.request(MemoryKind::Device, bytes) };
        let allocate = || Buffer::allocate(self.device(), request);
        match &self.mode {
            Mode::Record(recorder) => recorder.scratch(bytes, allocate),
            _ => allocate(),
        }
    }

    pub(super) fn counters(&self) -> Result<Arc<Buffer>> {
        let slot = if let Mode::Record(recorder) = &self.mode { &recorder.counters } else { self.stream.counters() };
        if let Some(counters) = &*slot.lock() {
            return Ok(Arc::clone(counters));
        }
        let counters = self.allocate(MemoryKind::Device, COUNTER_BYTES)?;
        self.clear(&counters, COUNTER_BYTES)?;
        *slot.lock() = Some(Arc::clone(&counters));
        Ok(counters)
    }

    /// A buffer of zeros. In a capture it is cleared now, and again by each replay.
    pub(crate) fn allocate_zeros(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        let buffer = self.allocate_result(kind, bytes)?;
        self.clear(&buffer, bytes)?;
        Ok(buffer)
    }

    /// A buffer that this handle's next call writes whole. In a capture or a dry run that call does not run,
    /// and the user could read what the memory held before, so it is cleared now.
    pub(crate) fn allocate_result(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        let buffer = self.allocate(kind, bytes)?;
        match &self.mode {
            Mode::Run => {}
            Mode::Plan(_) => self.for_real().clear(&buffer, bytes)?,
            Mode::Record(recorder) => {
                recorder.outside.clear(&buffer, bytes)?;
                recorder.outside.synchronize()?;
            }
        }
        Ok(buffer)
    }

    /// Zeroes the first `bytes` of a new buffer.
    fn clear(&self, buffer: &Arc<Buffer>, bytes: usize) -> Result<()> {
        let accesses = [Access::workspace(buffer, true)];
        match (self.device().gpu(), &self.mode) {
            _ if bytes == 0 => Ok(()),
            (Some(gpu), _) => {
                // SAFETY: the buffer has that many bytes, and `submit` orders the work.
                self.submit(&accesses, |stream| unsafe { gpu.driver.zero(stream, buffer.address(), bytes) })
            }
            (None, Mode::Record(recorder)) => {
                static ZERO: u8 = 0;
                let all = Operand::contiguous(buffer.address(), warpblas_core::DType::I8, bytes, 1);
                let zeros = Operand { address: &raw const ZERO as u64, row_stride: 0, ..all };
                recorder.record_op(Op::Map(Map::copy(zeros, all, 1)), &accesses)
            }
            // The CPU's pool gives zeros.
            (None, _) => Ok(()),
        }
    }
}
