//! Awaiting an event, under any async runtime or none.
//!
//! One thread polls the events that tasks wait for, and ends when there are none. The driver's own
//! host callbacks would not do: after a fault they never run, and the task would never wake.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::Event;
use crate::Result;

const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// A future that is ready when an [`Event`] is reached, or its device has failed. Dropping it cancels nothing.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion(Arc<Waiter>);

#[derive(Debug)]
struct Waiter {
    event: Result<Event>,
    /// Set for as long as the waiter is in [`WATCHED`].
    waker: Mutex<Option<Waker>>,
}

/// `None` while no thread is watching.
static WATCHED: Mutex<Option<Vec<Weak<Waiter>>>> = Mutex::new(None);

impl Completion {
    pub(crate) fn new(event: Result<Event>) -> Self {
        Self(Arc::new(Waiter { event, waker: Mutex::new(None) }))
    }
}

impl Waiter {
    fn outcome(&self) -> Option<Result<()>> {
        match self.event.clone().and_then(|event| event.is_reached()) {
            Ok(false) => None,
            outcome => Some(outcome.map(drop)),
        }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(outcome) = self.0.outcome() {
            return Poll::Ready(outcome);
        }
        let already_watched = self.0.waker.lock().replace(context.waker().clone()).is_some();
        if !already_watched && !watch(&self.0) {
            // With no thread to wake it, the task polls for itself.
            self.0.waker.lock().take();
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(Ok(self))
    }
}

/// Hands a waiter to the watching thread, unless there is none and none can be started.
fn watch(waiter: &Arc<Waiter>) -> bool {
    let mut watched = WATCHED.lock();
    if watched.is_none() && std::thread::Builder::new().name("warpblas-events".into()).spawn(watcher).is_err() {
        return false;
    }
    watched.get_or_insert_default().push(Arc::downgrade(waiter));
    true
}

fn watcher() {
    let mut waiting: Vec<Weak<Waiter>> = Vec::new();
    loop {
        {
            let mut watched = WATCHED.lock();
            waiting.append(watched.get_or_insert_default());
            if waiting.is_empty() {
                *watched = None;
                return;
            }
        }
        std::thread::sleep(POLL_INTERVAL);
        waiting.retain(|waiter| {
            let Some(waiter) = waiter.upgrade() else { return false };
            if waiter.outcome().is_none() {
                return true;
            }
            let waker = waiter.waker.lock().take();
            // One task's waker must not take down the thread that all the others rely on.
            std::panic::catch_unwind(|| waker.into_iter().for_each(Waker::wake)).ok();
            false
        });
    }
}
