//! A part of a call that runs on a second stream, beside the rest.

use super::{Access, Call, Handle};
use crate::Result;

impl Handle {
    /// This handle on its stream's urgent twin. `None` where calls can only follow one another: on the CPU, in a
    /// capture or a dry run, and on a stream that only its owner may order.
    pub(crate) fn aside(&self) -> Result<Option<Self>> {
        if self.executor.is_some() || !self.runs_calls() {
            return Ok(None);
        }
        Ok(self.stream.urgent()?.map(|stream| Self { stream, ..self.clone() }))
    }
}

impl Call<'_> {
    /// Lets `work` queue things on `aside` too, which start after all that this call has queued and end before what it
    /// queues next. They may touch the call's memory without declaring it, so the call must have run an op already.
    pub fn beside(&self, aside: &Handle, temporaries: &[Access<'_>], work: impl FnOnce() -> Result<()>) -> Result<()> {
        let [own, other] = [self.handle, aside].map(|handle| handle.stream.timeline().expect("only a GPU has two"));
        let during = |error: crate::Error| error.during(self.routine);
        own.precede(other).map_err(during)?;
        let outcome = work();
        // The buffers' histories name only this stream, so it must cover the other's work whatever has happened.
        let accesses = [self.accesses(), temporaries].concat();
        let joined = other.precede(own).and_then(|()| self.handle.submit(&accesses, |_| Ok(())));
        outcome.and(joined.inspect_err(|_| other.synchronize_at_any_cost()).map_err(during))
    }
}
