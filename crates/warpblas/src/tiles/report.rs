//! What a scope tells of its work.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use super::home::TileId;
use super::lane::Queue;
use crate::Device;

/// How far a scope has got.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub(super) done: f64,
    pub(super) total: f64,
}

impl Progress {
    /// The finished share of the calls that have been made so far, from 0 to 1. A further call can lower it.
    pub fn fraction(&self) -> f64 {
        if self.done < self.total { self.done / self.total } else { 1.0 }
    }
}

/// What one worker did, or all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Tasks that it ran.
    pub tasks: u64,
    /// Bytes of tiles that came to it from the host or from another device.
    pub bytes_uploaded: u64,
    /// Bytes of tiles that went back.
    pub bytes_downloaded: u64,
    /// Tiles whose values a task needed, and found in the cache.
    pub cache_hits: u64,
    /// Those that had to be loaded.
    pub cache_misses: u64,
    /// The most memory in its tiles, together with what was set aside for the kernels' workspace.
    pub peak_bytes: usize,
}

/// One run of a task, or of a part of a copy.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub worker: usize,
    pub queue: Queue,
    pub thread: usize,
    pub name: &'static str,
    pub tile: Option<TileId>,
    pub start: Duration,
    pub end: Duration,
}

/// What a scope did.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) workers: Vec<(Device, Counts)>,
    pub(super) elapsed: Duration,
    pub(crate) most_tasks_held: usize,
    pub(super) spans: Option<Vec<Span>>,
    /// Each one's name, and whether its tiles are numbered as its transpose's.
    pub(super) matrices: Vec<(String, bool)>,
}

impl Report {
    /// Each worker's device and counts, in the order of [`Runtime::devices`](super::Runtime::devices).
    pub fn workers(&self) -> impl ExactSizeIterator<Item = (&Device, Counts)> {
        self.workers.iter().map(|(device, counts)| (device, *counts))
    }

    /// The sums over all workers.
    pub fn total(&self) -> Counts {
        self.workers().fold(Counts::default(), |sum, (_, own)| Counts {
            tasks: sum.tasks + own.tasks,
            bytes_uploaded: sum.bytes_uploaded + own.bytes_uploaded,
            bytes_downloaded: sum.bytes_downloaded + own.bytes_downloaded,
            cache_hits: sum.cache_hits + own.cache_hits,
            cache_misses: sum.cache_misses + own.cache_misses,
            peak_bytes: sum.peak_bytes + own.peak_bytes,
        })
    }

    /// From the start of the scope until its last output was written.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Writes when each task and copy ran, in the JSON trace format that Perfetto and Chrome open. A worker
    /// is a process there, with a track for each of its threads.
    ///
    /// # Errors
    ///
    /// Those of `out`. The runtime must have been made [`with_timeline`](super::Runtime::with_timeline).
    pub fn write_timeline(&self, out: impl Write) -> io::Result<()> {
        let missing =
            || io::Error::new(io::ErrorKind::InvalidInput, "no timeline was kept; see Runtime::with_timeline");
        let (spans, mut out) = (self.spans.as_ref().ok_or_else(missing)?, io::BufWriter::new(out));
        // The tracks of all processes share one set of numbers, in which zero has a meaning of its own.
        let ids = |worker: usize, queue: Queue, thread: usize| {
            format!(r#""pid":{},"tid":{}"#, worker + 1, (worker + 1) * 1000 + queue as usize * 100 + thread)
        };
        let processes = self.workers.iter().enumerate().map(|(worker, (device, _))| {
            let name = format!("worker {worker} on {device}");
            format!(r#"{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"{name}"}}}}"#, worker + 1)
        });
        let tracks: BTreeSet<_> = spans.iter().map(|span| (span.worker, span.queue, span.thread)).collect();
        let tracks = tracks.into_iter().map(|(worker, queue, thread)| {
            let (ids, name) = (ids(worker, queue, thread), queue.name());
            format!(r#"{{"ph":"M","name":"thread_name",{ids},"args":{{"name":"{name} {thread}"}}}}"#)
        });
        let spans = spans.iter().map(|span| {
            let (ids, name) = (ids(span.worker, span.queue, span.thread), escaped(span.name));
            let [start, length] = [span.start, span.end - span.start].map(|time| time.as_secs_f64() * 1e6);
            let tile = span.tile.map_or(String::new(), |TileId { matrix, row, col }| {
                let (name, is_turned) = &self.matrices[matrix];
                format!("{}{:?}", escaped(name), if *is_turned { (col, row) } else { (row, col) })
            });
            format!(
                r#"{{"ph":"X","name":"{name}",{ids},"ts":{start:.3},"dur":{length:.3},"args":{{"tile":"{tile}"}}}}"#
            )
        });
        out.write_all(br#"{"traceEvents":["#)?;
        for (index, event) in processes.chain(tracks).chain(spans).enumerate() {
            write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }
}

/// The inside of a JSON string.
fn escaped(text: &str) -> String {
    text.chars().fold(String::new(), |mut json, letter| {
        match letter {
            '"' | '\\' | ..' ' => _ = write!(json, "\\u{:04x}", u32::from(letter)),
            _ => json.push(letter),
        }
        json
    })
}
