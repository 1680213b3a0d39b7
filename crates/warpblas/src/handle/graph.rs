//! Capturing calls in a graph, and replaying it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpblas_core::Op;
use warpblas_driver::{GraphId, StreamId};

use super::call::Access;
use super::submit::uses;
use super::{Handle, Mode};
use crate::memory::{Buffer, Claimant};
use crate::{Device, Error, ErrorKind, Result, Stream};

/// Calls that were recorded once, to be [replayed](Handle::replay) with one launch.
///
/// It keeps their buffers alive. Scalars on the host are fixed; [`DeviceScalar`](crate::DeviceScalar)s are read at each replay.
#[must_use = "the calls run only when the graph is replayed"]
pub struct Graph {
    device: Device,
    recording: Recording,
    /// `None` on the CPU. The driver lets one thread at a time launch a graph.
    executable: Option<Mutex<GraphId>>,
}

/// The buffers and workspace of calls that [joined someone else's capture](Handle::join_capture).
/// Keep it until the last replay of their graph has finished.
#[must_use = "the graph's workspace is freed when this is dropped"]
pub struct Retained {
    _recording: Recording,
}

#[derive(Default)]
struct Recording {
    /// By address of the buffer's record, and with whether it is written.
    buffers: FxHashMap<usize, (Arc<Buffer>, bool)>,
    /// What the CPU replays.
    ops: Vec<Op>,
    /// Whether a call failed after it may have queued a part of its work.
    damaged: bool,
}

/// The state of a capture, shared by every clone of the handle that it lent.
pub(super) struct Recorder {
    /// Runs what must happen at once.
    pub outside: Handle,
    pub counters: Mutex<Option<Arc<Buffer>>>,
    scratch: Mutex<Option<Arc<Buffer>>>,
    /// The stream under capture; `None` on the CPU.
    stream: Option<StreamId>,
    /// Whether the caller has taken over the care of memory that is not ours.
    pub joined: bool,
    /// `None` once the capture is over.
    recording: Mutex<Option<Recording>>,
}

impl Recorder {
    fn record(&self, accesses: &[Access<'_>], work: impl FnOnce(&mut Recording) -> Result<()>) -> Result<()> {
        let mut recording = self.recording.lock();
        let recording =
            recording.as_mut().ok_or_else(|| Error::new(ErrorKind::Capture, "the handle's capture is over"))?;
        let is_ours = |access: &&Access<'_>| access.source.buffer().is_some_and(|buffer| buffer.capacity().is_some());
        if let Some(borrowed) = accesses.iter().find(|access| !self.joined && !is_ours(access)) {
            let text = format!("{} is borrowed memory, which a graph cannot keep alive", borrowed.name);
            return Err(Error::new(ErrorKind::Capture, text));
        }
        for (buffer, writes) in accesses.iter().filter_map(|access| Some((access.source.buffer()?, access.writes))) {
            recording.buffers.entry(Arc::as_ptr(buffer).addr()).or_insert_with(|| (Arc::clone(buffer), false)).1 |=
                writes;
        }
        work(recording).inspect_err(|_| recording.damaged = true)
    }

    pub fn record_op(&self, op: Op, accesses: &[Access<'_>]) -> Result<()> {
        self.record(accesses, |recording| {
            recording.ops.push(op);
            Ok(())
        })
    }

    pub fn record_work(&self, accesses: &[Access<'_>], work: impl FnOnce(StreamId) -> Result<()>) -> Result<()> {
        self.record(accesses, |_| work(self.stream.expect("only a GPU queues work")))
    }

    /// A graph's calls run one after another, so they share the largest workspace so far.
    pub fn scratch(&self, bytes: usize, allocate: impl FnOnce() -> Result<Arc<Buffer>>) -> Result<Arc<Buffer>> {
        if let Some(scratch) = self.scratch.lock().clone().filter(|scratch| scratch.capacity() >= Some(bytes)) {
            return Ok(scratch);
        }
        let scratch = allocate()?;
        *self.scratch.lock() = Some(Arc::clone(&scratch));
        Ok(scratch)
    }
}

/// Closes a recorder, so that a clone of its handle that escaped, or a panic, does no harm.
struct Closing(Arc<Recorder>);

impl Drop for Closing {
    fn drop(&mut self) {
        let _recording = self.0.recording.lock().take();
    }
}

/// A stream of the capture's own, so that the handle's stream stays usable and no event lands in the graph.
struct Capturing(Option<Stream>);

impl Capturing {
    fn begin(device: &Device) -> Result<Self> {
        let stream = Stream::new(device)?;
        if let Some(timeline) = stream.timeline() {
            // SAFETY: the stream is live, and `end` or `drop` ends the capture.
            unsafe { timeline.driver.begin_capture(timeline.stream) }?;
        }
        Ok(Self(Some(stream)))
    }

    fn end(&mut self, recording: Recording) -> Result<Graph> {
        let stream = self.0.take().expect("a capture ends once");
        // SAFETY: the stream is live and under capture.
        let executable = stream.timeline().map(|timeline| unsafe { timeline.driver.end_capture(timeline.stream) });
        Ok(Graph { device: stream.device().clone(), recording, executable: executable.transpose()?.map(Mutex::new) })
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.end(Recording::default()).ok();
        }
    }
}

impl Handle {
    /// Records the routines that `calls` makes on the handle it is given, without running them.
    ///
    /// Kernels are compiled as needed, so a process's first call can be captured too.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[1.0f32, 2.0])?;
    /// let mut y = Vector::zeros(&blas, 2)?;
    /// let graph = blas.capture(|blas| blas.axpy(10.0, &x, &mut y))?;
    /// blas.replay(&graph)?;
    /// blas.replay(&graph)?;
    /// assert_eq!(y.to_vec(&blas)?, [20.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Capture`](ErrorKind::Capture) from any call that takes borrowed memory, waits, or returns a value
    /// to the host; each reduction has a twin that leaves its result on the device.
    pub fn capture(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<Graph> {
        self.require_not_recording("a capture")?;
        let mut capturing = Capturing::begin(self.device())?;
        let stream = capturing.0.as_ref().and_then(Stream::timeline).map(|timeline| timeline.stream);
        let recording = self.record_calls(stream, false, calls)?;
        capturing.end(recording)
    }

    /// Adds the routines that `calls` makes to a capture that the owner of this handle's
    /// [adopted](Stream::from_raw) stream has begun. Outside this, calls on such a stream are refused.
    ///
    /// # Safety
    ///
    /// warpblas cannot see that graph's replays. The caller keeps the result, and any memory that is not
    /// warpblas's, alive until the last one has finished, and sees to it that no replay overlaps another,
    /// or any other write to its operands, or any read of its outputs. If this fails, the graph is not replayed.
    pub unsafe fn join_capture(&self, calls: impl FnOnce(&Self) -> Result<()>) -> Result<Retained> {
        self.require_not_recording("a capture")?;
        let stream = match self.stream.timeline() {
            // SAFETY: this handle keeps the stream alive.
            Some(timeline) if unsafe { timeline.driver.is_capturing(timeline.stream) }? => timeline.stream,
            _ => return Err(Error::new(ErrorKind::Capture, "join_capture: the handle's stream is not being captured")),
        };
        Ok(Retained { _recording: self.record_calls(Some(stream), true, calls)? })
    }

    fn record_calls(
        &self,
        stream: Option<StreamId>,
        joined: bool,
        calls: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Recording> {
        let outside = Self { stream: Stream::new(self.device())?, mode: Mode::Run, ..self.clone() };
        let (counters, scratch, recording) =
            (Mutex::default(), Mutex::default(), Mutex::new(Some(Recording::default())));
        let recorder = Closing(Arc::new(Recorder { outside, counters, scratch, stream, joined, recording }));
        calls(&Self { mode: Mode::Record(Arc::clone(&recorder.0)), ..self.clone() })?;
        let recording = recorder.0.recording.lock().take().filter(|recording| !recording.damaged);
        recording.ok_or_else(|| Error::new(ErrorKind::Capture, "a call failed halfway, so the graph is incomplete"))
    }

    /// Runs a graph of the same device on this handle's stream. It counts as a use of the graph's buffers,
    /// so it is ordered with all others.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy), with nothing run, if the host is using one of those buffers in a way that
    /// conflicts: through a [`HostRef`](crate::HostRef) or [`HostMut`](crate::HostMut), or in a call on the CPU.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.require_not_recording("a replay")?;
        self.device().require_same("the graph", &graph.device)?;
        let uses = uses(graph.recording.buffers.values().map(|(buffer, writes)| (buffer, *writes)));
        let outcome = match (&self.mode, self.device().gpu().zip(graph.executable.as_ref())) {
            (Mode::Plan(dry_run), _) => dry_run.note([]),
            (_, Some((gpu, executable))) => {
                // SAFETY: the graph keeps its buffers alive, and `submit_now` orders the work on them.
                self.submit_now(&uses, Claimant::Graph, |stream| unsafe {
                    gpu.driver.launch_graph(stream, *executable.lock())
                })
            }
            (_, None) => (uses.iter().map(|(buffer, writes)| buffer.claim(Claimant::Graph, *writes)))
                .collect::<Result<Vec<_>>>()
                // SAFETY: the graph keeps its buffers alive, and the claims keep all others away.
                .and_then(|_claims| graph.recording.ops.iter().try_for_each(|op| unsafe { warpblas_cpu::run(op) })),
        };
        outcome.map_err(|error| error.during("replay"))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let (Some(gpu), Some(executable)) = (self.device.gpu(), &mut self.executable) {
            // SAFETY: the graph is this value's own, and replays in flight are in its buffers' histories.
            unsafe { gpu.driver.destroy_graph(*executable.get_mut()) }.ok();
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", &self.device).finish_non_exhaustive()
    }
}

impl fmt::Debug for Retained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retained").finish_non_exhaustive()
    }
}
