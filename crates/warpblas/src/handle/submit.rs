//! Queues work on a GPU in order with every other use of its buffers.

use std::sync::Arc;

use smallvec::SmallVec;
use warpblas_driver::StreamId;

use super::call::Access;
use super::{Handle, Mode};
use crate::Result;
use crate::memory::{Buffer, Claimant};

/// Buffers, each once, in the order of their locks, and whether each is written.
pub(super) type Uses<'a> = SmallVec<[(&'a Arc<Buffer>, bool); 8]>;

pub(super) fn uses<'a>(buffers: impl Iterator<Item = (&'a Arc<Buffer>, bool)>) -> Uses<'a> {
    let mut uses: Uses<'a> = buffers.collect();
    // Writes sort first, so that they are what is kept of a buffer that is also read.
    uses.sort_unstable_by_key(|&(buffer, writes)| (Arc::as_ptr(buffer), !writes));
    uses.dedup_by_key(|(buffer, _)| Arc::as_ptr(buffer));
    uses
}

impl Handle {
    /// Lets `work` queue things that touch `accesses` and nothing else. The device is a GPU.
    pub(crate) fn submit(&self, accesses: &[Access<'_>], work: impl FnOnce(StreamId) -> Result<()>) -> Result<()> {
        match &self.mode {
            Mode::Plan(dry_run) => dry_run.note([]),
            Mode::Record(recorder) => recorder.record_work(accesses, work),
            Mode::Run => {
                let buffers = accesses.iter().filter_map(|access| Some((access.source.buffer()?, access.writes)));
                self.submit_now(&uses(buffers), Claimant::Borrower, work)
            }
        }
    }

    /// The buffers stay locked from ordering to recording, so that a graph's replay on another thread
    /// falls wholly before or after this work.
    pub(super) fn submit_now(
        &self,
        uses: &Uses<'_>,
        claimant: Claimant,
        work: impl FnOnce(StreamId) -> Result<()>,
    ) -> Result<()> {
        let timeline = self.stream.timeline().expect("a GPU's stream has a timeline");
        // SAFETY: this handle keeps the stream alive.
        unsafe { timeline.refuse_foreign_capture() }?;
        let mut states: SmallVec<[_; 8]> = uses.iter().map(|&(buffer, writes)| (buffer.lock(), writes)).collect();
        for (state, writes) in &states {
            state.admit(claimant, *writes)?;
            state.history.order(timeline, *writes)?;
        }
        // Work that fails may have queued a part of itself, so it is recorded all the same.
        let outcome = work(timeline.stream);
        let ticket = timeline.issue();
        states.iter_mut().for_each(|(state, writes)| state.history.record(timeline, ticket, *writes));
        outcome
    }
}
