//! Device memory that another library uses in the order of one of its streams.

use std::sync::Arc;

use crate::Stream;
use crate::memory::Buffer;
use crate::stream::Timeline;

/// Our uses of the memory come after all that the lender's stream holds when this is made, and before
/// all that it is given once this is dropped.
pub(super) struct Loan {
    pub buffer: Arc<Buffer>,
    pub lender: Stream,
}

impl Loan {
    /// The stream is a GPU's.
    pub fn new(lender: Stream) -> Self {
        let loan = Self { buffer: Buffer::foreign(lender.device()), lender };
        loan.buffer.lock().history.record(loan.timeline(), loan.timeline().issue(), true);
        loan
    }

    fn timeline(&self) -> &Arc<Timeline> {
        self.lender.timeline().expect("a GPU's stream has a timeline")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let history = std::mem::take(&mut self.buffer.lock().history);
        // The lender may free the memory next, so returning with our work unordered is never an option.
        if history.order(self.timeline(), true).is_err() {
            history.wait_at_any_cost();
        }
    }
}

#[cfg(all(test, feature = "emulator"))]
mod tests {
    use warpblas_driver::Driver;
    use warpblas_driver::emulated::{Architecture, Config};

    use super::*;
    use crate::view::{Source, View};
    use crate::{Device, Engine, Handle, Result, Vector, VectorMut};

    /// The lender adds, we triple on another stream, and the lender adds again. Only the loan orders the three.
    fn lend(seed: u64, begins_capture: bool) -> Result<()> {
        let config = Config { architecture: Architecture::Sm80, multiprocessors: 1, memory_bytes: 1 << 20, seed };
        let (device, driver) = Device::emulated(config);
        let (lender, raw) = (Handle::new(&device)?, driver.create_stream()?);
        // SAFETY: the stream is never destroyed.
        let borrower = Handle::on_stream(unsafe { Stream::from_raw(&device, raw.0 as _) }?, Engine::Native)?;
        let (one, mut memory) = (Vector::from_slice(&lender, &[1.0f32])?, Vector::<f32>::zeros(&lender, 1)?);
        let address = memory.view().view.operand.address;

        lender.axpy(1.0, &one, &mut memory)?;
        let loan = Loan::new(lender.stream().clone());
        borrower.scal(3.0, VectorMut::<f32>::of(View::of_elements::<f32>(Source::Buffer(&loan.buffer), address, 1)))?;
        if begins_capture {
            // SAFETY: the stream is live.
            unsafe { driver.begin_capture(raw) }?;
        }
        drop(loan);
        assert_eq!(driver.executed_kernels().is_empty(), !begins_capture, "the host waits only if it must");
        lender.axpy(1.0, &one, &mut memory)?;
        assert_eq!(memory.to_vec(&lender)?, [4.0], "seed {seed}");
        Ok(())
    }

    #[test]
    fn work_on_another_stream_falls_between_the_lenders() -> Result<()> {
        (0..16).try_for_each(|seed| lend(seed, false))
    }

    #[test]
    fn a_capture_that_is_left_open_cannot_hide_work() -> Result<()> {
        (0..16).try_for_each(|seed| lend(seed, true))
    }
}
