//! The queued work that a piece of memory may still be part of.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::Result;
use crate::stream::Timeline;

/// Readers are pruned at this many, so that a buffer read on ever new streams does not keep them all.
const PRUNE_AT: usize = 8;

#[derive(Clone)]
struct Use {
    timeline: Arc<Timeline>,
    ticket: u64,
}

impl Use {
    fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    fn is_known_finished(&self) -> bool {
        self.timeline.is_known_finished(self.ticket)
    }
}

/// The last write, and each stream's last read since. Every use is ordered after that write.
#[derive(Clone, Default)]
pub(crate) struct History {
    write: Option<Use>,
    reads: SmallVec<[Use; 2]>,
}

impl History {
    /// The uses that a new one must come after.
    fn conflicts(&self, writes: bool) -> impl Iterator<Item = &Use> {
        self.write.iter().chain(self.reads.iter().filter(move |_| writes))
    }

    /// Makes the stream wait for what a new use conflicts with on other streams.
    pub fn order(&self, timeline: &Arc<Timeline>, writes: bool) -> Result<()> {
        if !writes && self.reads.iter().any(|read| read.is_on(timeline)) {
            return Ok(());
        }
        (self.conflicts(writes))
            .filter(|earlier| !earlier.is_on(timeline) && !earlier.is_known_finished())
            .try_for_each(|earlier| earlier.timeline.precede(timeline))
    }

    /// Notes a use that [`Self::order`] has ordered.
    pub fn record(&mut self, timeline: &Arc<Timeline>, ticket: u64, writes: bool) {
        if writes {
            self.reads.clear();
        }
        let previous = if writes { self.write.as_mut_slice() } else { self.reads.as_mut_slice() };
        if let Some(same_stream) = previous.iter_mut().find(|earlier| earlier.is_on(timeline)) {
            same_stream.ticket = ticket;
        } else if writes {
            self.write = Some(Use { timeline: Arc::clone(timeline), ticket });
        } else {
            if self.reads.len() >= PRUNE_AT && self.reads.len().is_power_of_two() {
                self.reads.retain(|read| !read.timeline.poll(read.ticket));
            }
            self.reads.push(Use { timeline: Arc::clone(timeline), ticket });
        }
    }

    /// Waits on the host for what a new use conflicts with.
    pub fn wait(&self, writes: bool) -> Result<()> {
        (self.conflicts(writes))
            .filter(|earlier| !earlier.is_known_finished())
            .try_for_each(|earlier| earlier.timeline.synchronize())
    }

    /// Waits on the host for every use, even if that takes the end of someone's capture.
    pub fn wait_at_any_cost(&self) {
        self.conflicts(true).for_each(|earlier| earlier.timeline.synchronize_at_any_cost());
    }

    /// Whether a write on `timeline`, or with `None` on the host, would have to wait for nothing.
    pub fn is_free_for(&self, timeline: Option<&Arc<Timeline>>) -> bool {
        self.conflicts(true)
            .all(|earlier| timeline.is_some_and(|own| earlier.is_on(own)) || earlier.timeline.poll(earlier.ticket))
    }
}
