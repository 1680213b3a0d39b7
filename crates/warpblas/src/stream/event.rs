//! Points in a stream.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpblas_driver::EventId;

use super::{Stream, Timeline};
use crate::{Device, Result};

/// A point in a [`Stream`], to wait for, time or `.await`. Clones are the same point.
#[derive(Clone)]
pub struct Event(Arc<Shared>);

struct Shared {
    device: Device,
    point: Point,
}

enum Point {
    Cpu(Instant),
    Gpu { timeline: Arc<Timeline>, ticket: u64, event: EventId },
}

impl Event {
    pub(super) fn record(stream: &Stream) -> Result<Self> {
        let point = match stream.timeline() {
            None => Point::Cpu(Instant::now()),
            // SAFETY: `stream` keeps the driver's stream alive.
            Some(timeline) => unsafe {
                timeline.refuse_foreign_capture()?;
                let ticket = timeline.newest();
                Point::Gpu {
                    timeline: Arc::clone(timeline),
                    ticket,
                    event: timeline.driver.record_event(timeline.stream, true)?,
                }
            },
        };
        Ok(Self(Arc::new(Shared { device: stream.device().clone(), point })))
    }

    pub(super) fn precede(&self, stream: &Stream) -> Result<()> {
        stream.device().require_same("the event", &self.0.device)?;
        let (Point::Gpu { event, .. }, Some(later)) = (&self.0.point, stream.timeline()) else { return Ok(()) };
        // SAFETY: both are alive, and of one driver.
        unsafe { later.refuse_foreign_capture().and_then(|()| later.driver.wait_event(later.stream, *event)) }
    }

    /// Whether the work before it has run.
    pub fn is_reached(&self) -> Result<bool> {
        let Point::Gpu { timeline, ticket, event } = &self.0.point else { return Ok(true) };
        // SAFETY: the event lives as long as `self`.
        let reached = unsafe { timeline.driver.is_reached(*event) }?;
        if reached {
            timeline.note_finished(*ticket);
        }
        Ok(reached)
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        let Point::Gpu { timeline, ticket, event } = &self.0.point else { return Ok(()) };
        // SAFETY: the event lives as long as `self`.
        unsafe { timeline.driver.synchronize_event(*event) }?;
        timeline.note_finished(*ticket);
        Ok(())
    }

    /// Waits for both events, and gives the device's time from `start` to this one; zero if `start` came later.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.0.device.require_same("the start event", &start.0.device)?;
        start.synchronize()?;
        self.synchronize()?;
        match (&start.0.point, &self.0.point) {
            (Point::Gpu { event: start, .. }, Point::Gpu { timeline, event: end, .. }) => {
                // SAFETY: both events are alive, timed and reached.
                let seconds = unsafe { timeline.driver.elapsed_seconds(*start, *end) }?;
                Ok(Duration::try_from_secs_f64(seconds).unwrap_or_default())
            }
            (Point::Cpu(start), Point::Cpu(end)) => Ok(end.saturating_duration_since(*start)),
            _ => unreachable!("one device has one kind of event"),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Point::Gpu { timeline, event, .. } = &self.point {
            // SAFETY: the event is this value's own.
            unsafe { timeline.driver.destroy_event(*event) }.ok();
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("device", &self.0.device).finish_non_exhaustive()
    }
}
