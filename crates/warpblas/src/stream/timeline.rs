//! How far a stream has got.
//!
//! Each piece of work takes a ticket once it is queued. A buffer remembers tickets, not events, so a
//! program with one stream records no event at all; one is made only when another stream has to wait.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use warpblas_driver::{Driver, EventId, StreamId};

use crate::{Error, ErrorKind, Result};

pub(crate) struct Timeline {
    pub driver: Arc<dyn Driver>,
    /// Valid until [`Self::retire`].
    pub stream: StreamId,
    /// Whether the stream is someone else's, who may start to capture it at any time.
    pub adopted: bool,
    issued: AtomicU64,
    finished: AtomicU64,
    /// Read-locked while the stream is used by anyone who does not hold its `Stream`.
    state: RwLock<State>,
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

enum State {
    Live,
    /// The stream is gone. Its last work, if any was unfinished, ends at this event.
    Retired(Option<EventId>),
}

impl Timeline {
    pub fn new(
        driver: Arc<dyn Driver>,
        stream: StreamId,
        adopted: bool,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let (issued, finished) = (AtomicU64::new(0), AtomicU64::new(0));
        Self { driver, stream, adopted, issued, finished, state: RwLock::new(State::Live), _owner: owner }
    }

    /// The ticket for work that has just been queued.
    pub fn issue(&self) -> u64 {
        self.issued.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// The newest ticket. Read before a wait, it names work that the wait is sure to cover.
    pub fn newest(&self) -> u64 {
        self.issued.load(Ordering::Acquire)
    }

    pub fn note_finished(&self, ticket: u64) {
        self.finished.fetch_max(ticket, Ordering::AcqRel);
    }

    /// Whether the work is known to be over, without asking the driver.
    pub fn is_known_finished(&self, ticket: u64) -> bool {
        self.finished.load(Ordering::Acquire) >= ticket
    }

    /// Whether the work is over. It may say no for as long as later work keeps the stream busy.
    pub fn poll(&self, ticket: u64) -> bool {
        if self.is_known_finished(ticket) {
            return true;
        }
        let newest = self.newest();
        // SAFETY: the lock keeps the stream or the event alive.
        let idle = unsafe {
            match *self.state.read() {
                State::Live => self.refuse_foreign_capture().and_then(|()| self.driver.is_idle(self.stream)),
                State::Retired(last) => last.map_or(Ok(true), |event| self.driver.is_reached(event)),
            }
        };
        if idle == Ok(true) {
            self.note_finished(newest);
        }
        idle == Ok(true)
    }

    /// Waits on the host for everything in the stream.
    pub fn synchronize(&self) -> Result<()> {
        let newest = self.newest();
        // SAFETY: the lock keeps the stream or the event alive.
        unsafe {
            match *self.state.read() {
                State::Live => self.refuse_foreign_capture().and_then(|()| self.driver.synchronize(self.stream))?,
                State::Retired(last) => last.map_or(Ok(()), |event| self.driver.synchronize_event(event))?,
            }
        }
        self.note_finished(newest);
        Ok(())
    }

    /// Returns once the stream's work is over or has stopped. A capture that stands in the way is thrown away,
    /// or waited out if only its own thread may end it.
    pub fn synchronize_at_any_cost(&self) {
        while self.synchronize().is_err_and(|error| error.kind() == ErrorKind::Capture) {
            if let State::Live = *self.state.read() {
                // SAFETY: the lock keeps the stream alive, and the graph is nobody else's.
                unsafe { self.driver.end_capture(self.stream).and_then(|graph| self.driver.destroy_graph(graph)) }.ok();
            }
            std::thread::yield_now();
        }
    }

    /// Holds back `later`, which must be live, until everything now in this stream has run.
    pub fn precede(&self, later: &Self) -> Result<()> {
        // SAFETY: the lock keeps this stream or its event alive, and the caller holds the other stream.
        unsafe {
            match *self.state.read() {
                State::Live => {
                    self.refuse_foreign_capture()?;
                    let event = self.driver.record_event(self.stream, false)?;
                    self.driver.wait_event(later.stream, event).and(self.driver.destroy_event(event))
                }
                State::Retired(last) => last.map_or(Ok(()), |event| self.driver.wait_event(later.stream, event)),
            }
        }
    }

    /// Touching a stream that its owner is capturing would record into the graph, or ruin the capture.
    ///
    /// # Safety
    ///
    /// The stream is live.
    pub unsafe fn refuse_foreign_capture(&self) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        if self.adopted && unsafe { self.driver.is_capturing(self.stream) }? {
            let text = "the stream is being captured by its owner; only `Handle::join_capture` may use it now";
            return Err(Error::new(ErrorKind::Capture, text));
        }
        Ok(())
    }

    /// Lets go of the stream, without waiting for its work.
    pub fn retire(&self) {
        let mut state = self.state.write();
        // SAFETY: the stream is live until the end of this block, and nothing uses it afterwards.
        unsafe {
            let last = if self.is_known_finished(self.newest()) {
                None
            } else if self.refuse_foreign_capture().is_err_and(|error| error.kind() == ErrorKind::Capture) {
                // No event can be made now. Only a stream whose owner we hold may be dropped like this.
                return;
            } else {
                // With no event, wait instead. If that fails too, the context is dead and its work has stopped.
                self.driver.record_event(self.stream, false).map_err(|_| self.driver.synchronize(self.stream)).ok()
            };
            *state = State::Retired(last);
            if !self.adopted {
                self.driver.destroy_stream(self.stream).ok();
            }
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if let State::Retired(Some(event)) = *self.state.get_mut() {
            // SAFETY: the event is this timeline's own.
            unsafe { self.driver.destroy_event(event) }.ok();
        }
    }
}
