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
        self.hand_out(Buffer::allocate(self.device(), self.request(kind, bytes))?, bytes)
    }

    fn hand_out(&self, buffer: Arc<Buffer>, bytes: usize) -> Result<Arc<Buffer>> {
        self.clear(&buffer, if self.clears_workspace { bytes } else { 0 }).map(|()| buffer)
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
            _ => self.hand_out(allocate()?, bytes),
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

#[cfg(all(test, feature = "emulator"))]
mod tests {
    use warpblas_driver::{CopyRegion, Direction};

    use crate::internal::clearing_workspace;
    use crate::{Device, Handle};

    #[test]
    fn cleared_workspace_has_nothing_of_its_last_use() {
        let blas = Handle::new(&Device::open("emu:sm90").unwrap()).unwrap();
        let (driver, stream) = (&blas.device().gpu().unwrap().driver, blas.stream.timeline().unwrap().stream);
        let copy = |direction, from, to| {
            let region = CopyRegion::contiguous(direction, from, to, 1024);
            // SAFETY: both ends have that size, and outlive the wait.
            unsafe { driver.copy(stream, &region).and_then(|()| driver.synchronize(stream)) }.unwrap();
        };
        let (used, mut bytes) = (blas.scratch(1024, true).unwrap(), [7u8; 1024]);
        let address = used.address();
        copy(Direction::HostToDevice, &raw const bytes as u64, address);
        drop(used);
        let scratch = clearing_workspace(blas.clone()).scratch(1024, true).unwrap();
        copy(Direction::DeviceToHost, scratch.address(), &raw mut bytes as u64);
        assert_eq!((scratch.address(), bytes), (address, [0; 1024]));
    }
}
