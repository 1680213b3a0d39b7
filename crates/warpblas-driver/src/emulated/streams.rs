//! Queues of deferred work, and the seeded order in which they run.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rand::Rng;
use warpblas_core::{Error, ErrorKind, Result};

use super::state::{State, Work};
use crate::StreamId;

/// A queue this long runs its first half, as a real one would hold up the host.
const LONGEST_QUEUE: usize = 1024;
/// How likely each further piece of work that nobody waits for is to run, at each chance.
const EAGERNESS: f64 = 0.4;

/// A place in a stream. Tickets count up over all streams, in the order of the calls.
#[derive(Clone, Copy)]
pub(super) struct Point {
    stream: u64,
    ticket: u64,
}

#[derive(Clone)]
pub(super) struct Event {
    pub point: Point,
    /// When it was reached, if it is timed.
    pub time: Option<Arc<OnceLock<Instant>>>,
}

pub(super) enum Entry {
    Work(Work),
    Record(Option<Arc<OnceLock<Instant>>>),
    Wait(Point),
}

#[derive(Default)]
pub(super) struct Stream {
    queue: VecDeque<(u64, Entry)>,
    pub capture: Option<Vec<Work>>,
    /// It is kept until its work has run.
    is_destroyed: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    /// Ordered, so that a seed always picks the same one.
    all: BTreeMap<u64, Stream>,
    tickets: u64,
}

impl Streams {
    pub fn create(&mut self, id: u64) {
        self.all.insert(id, Stream::default());
    }

    pub fn live(&self) -> usize {
        self.all.values().filter(|stream| !stream.is_destroyed).count()
    }

    pub fn next_ticket(&self) -> u64 {
        self.tickets
    }

    /// That of the oldest entry yet to run, or the next if there is none.
    pub fn oldest_ticket(&self) -> u64 {
        self.all.values().filter_map(|stream| Some(stream.queue.front()?.0)).min().unwrap_or(self.tickets)
    }

    pub fn abandon_work(&mut self) {
        self.all.values_mut().for_each(|stream| stream.queue.clear());
    }

    /// The point after all that the stream holds.
    pub fn end_of(&self, stream: StreamId) -> Point {
        Point { stream: stream.0, ticket: self.tickets }
    }

    pub fn ends(&self) -> Vec<Point> {
        self.all.keys().map(|&stream| self.end_of(StreamId(stream))).collect()
    }

    pub fn has_reached(&self, point: Point) -> bool {
        self.all.get(&point.stream).and_then(|stream| stream.queue.front()).is_none_or(|next| next.0 >= point.ticket)
    }

    /// The stream whose next entry has to run before `stream`'s can, which may be itself.
    /// A wait is always for an earlier ticket, so the chain ends.
    fn first_needed(&self, mut stream: u64) -> u64 {
        while let Some((_, Entry::Wait(point))) = self.all[&stream].queue.front()
            && !self.has_reached(*point)
        {
            stream = point.stream;
        }
        stream
    }

    fn pop(&mut self, id: u64) -> Option<Entry> {
        let stream = self.all.get_mut(&id)?;
        let entry = stream.queue.pop_front();
        if stream.is_destroyed && stream.queue.is_empty() {
            self.all.remove(&id);
        }
        Some(entry?.1)
    }
}

impl State {
    pub fn stream(&mut self, id: StreamId) -> Result<&mut Stream> {
        if self.streams.all.get(&id.0).is_none_or(|stream| stream.is_destroyed) {
            return Err(self.unknown("stream", id.0));
        }
        Ok(self.streams.all.get_mut(&id.0).expect("it was just found"))
    }

    pub fn destroy_stream(&mut self, id: StreamId) -> Result<()> {
        let stream = self.stream(id)?;
        stream.is_destroyed = true;
        if stream.queue.is_empty() {
            self.streams.all.remove(&id.0);
        }
        Ok(())
    }

    /// Checks a call that a capture forbids.
    pub fn check_not_capturing(&mut self, id: StreamId, call: &str) -> Result<()> {
        self.check_health()?;
        match self.stream(id)?.capture {
            None => Ok(()),
            Some(_) => Err(Error::new(ErrorKind::Capture, format_args!("{call}: the stream is being captured"))),
        }
    }

    /// Queues work, or records it if the stream is being captured.
    pub fn submit(&mut self, id: StreamId, work: Work) -> Result<()> {
        match &mut self.stream(id)?.capture {
            Some(captured) => captured.push(work),
            None => self.enqueue(id, Entry::Work(work))?,
        }
        Ok(())
    }

    pub fn enqueue(&mut self, id: StreamId, entry: Entry) -> Result<()> {
        let queue = &self.stream(id)?.queue;
        if queue.len() >= LONGEST_QUEUE {
            let ticket = queue[LONGEST_QUEUE / 2].0;
            self.run_to(Point { stream: id.0, ticket })?;
        }
        let ticket = self.streams.tickets;
        self.streams.tickets += 1;
        self.stream(id)?.queue.push_back((ticket, entry));
        Ok(())
    }

    /// Runs what `point` needs, and a seeded amount of other work in between.
    pub fn run_to(&mut self, point: Point) -> Result<()> {
        while !self.streams.has_reached(point) {
            if self.random.random_bool(EAGERNESS) { self.step_any() } else { self.step(point.stream) }?;
        }
        Ok(())
    }

    /// Whether `point` has been reached, after a seeded amount of progress toward it.
    pub fn poll(&mut self, point: Point) -> Result<bool> {
        while !self.streams.has_reached(point) && self.random.random_bool(EAGERNESS) {
            if self.random.random_bool(EAGERNESS) { self.step_any() } else { self.step(point.stream) }?;
        }
        Ok(self.streams.has_reached(point))
    }

    /// Some stream must have work.
    fn step_any(&mut self) -> Result<()> {
        let busy = || self.streams.all.iter().filter(|(_, stream)| !stream.queue.is_empty());
        let chosen = self.random.random_range(0..busy().count());
        let (&stream, _) = busy().nth(chosen).expect("it was counted");
        self.step(stream)
    }

    fn step(&mut self, stream: u64) -> Result<()> {
        match self.streams.pop(self.streams.first_needed(stream)) {
            Some(Entry::Work(work)) => self.perform(&work)?,
            Some(Entry::Record(Some(time))) => _ = time.set(Instant::now()),
            _ => {}
        }
        Ok(())
    }
}
