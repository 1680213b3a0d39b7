//! Workspace for a client's graphs, beyond the client's own.
//!
//! It is reserved while a graph is captured, so a replay allocates nothing and the graph has no memory nodes, which
//! would keep it from being cloned or nested. Graphs that use one of the client's workspaces may not run together, so
//! they share ours too. It is released with the last of them.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Once, Weak};
use std::thread::ThreadId;

use parking_lot::{Mutex, RwLock};
use warpblas::c_support::COUNTER_BYTES;
use warpblas::c_support::driver::{Cuda, Driver, Reservation, StreamId};
use warpblas::{Error, ErrorKind, Result};

use crate::Word;

/// The addresses that are set aside for growth, which cover any call that keeps to the workspace's limit.
const ROOM: usize = 2 << 30;
/// `cudaStreamPerThread`, which is another stream in each thread.
const PER_THREAD: StreamId = StreamId(2);

/// Work that never runs at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharers {
    /// All that uses the client's workspace at this address.
    Workspace(Word),
    /// One branch of one capture.
    Branch(u64, StreamId, Option<ThreadId>),
}

struct Arena {
    /// Counters, and then scratch.
    memory: Reservation,
    /// The latest branch of a capture that has cleared the counters.
    cleared_in: Option<Sharers>,
    /// The latest capture whose graph holds it.
    capture: Option<u64>,
}

/// The memory of one context's graphs.
#[derive(Default)]
pub struct GraphMemory(Mutex<Vec<(Sharers, Weak<Mutex<Arena>>)>>);

impl GraphMemory {
    /// The address of `bytes` for the graph that `stream` is captured into, whose calls have the client's `workspace`.
    ///
    /// # Safety
    ///
    /// The stream is live, and its capture does not end meanwhile.
    pub unsafe fn reserve(&self, cuda: &Cuda, stream: StreamId, workspace: Option<Word>, bytes: usize) -> Result<u64> {
        // SAFETY: the caller's promise.
        let (arena, _) = unsafe { self.held(cuda, stream, workspace, bytes.saturating_add(COUNTER_BYTES)) }?;
        Ok(arena.lock().memory.address() + COUNTER_BYTES as u64)
    }

    /// The address of counters for the same graph. Kernels leave them zero, so a branch clears them only once: a memset node
    /// before each product would take a tenth of a decode step's time.
    ///
    /// # Safety
    ///
    /// That of [`Self::reserve`].
    pub unsafe fn counters(&self, cuda: &Cuda, stream: StreamId, workspace: Option<Word>) -> Result<u64> {
        // SAFETY: the caller's promise.
        let (arena, branch) = unsafe { self.held(cuda, stream, workspace, COUNTER_BYTES) }?;
        let mut arena = arena.lock();
        if arena.cleared_in != Some(branch) {
            // SAFETY: the stream is live, and the graph holds the memory.
            unsafe { cuda.zero(stream, arena.memory.address(), COUNTER_BYTES) }?;
            arena.cleared_in = Some(branch);
        }
        Ok(arena.memory.address())
    }

    /// An arena of at least `bytes` that the stream's graph holds, and the stream's branch of it.
    unsafe fn held(
        &self,
        cuda: &Cuda,
        stream: StreamId,
        workspace: Option<Word>,
        bytes: usize,
    ) -> Result<(Arc<Mutex<Arena>>, Sharers)> {
        // SAFETY: the caller's promise.
        let capture = unsafe { cuda.capture_of(stream) }?;
        let capture =
            capture.ok_or_else(|| Error::new(ErrorKind::Capture, "an earlier error has spoilt the capture"))?;
        let thread = (stream == PER_THREAD).then(|| std::thread::current().id());
        let branch = Sharers::Branch(capture.id, stream, thread);
        let shared = self.arena(cuda, workspace.map_or(branch, Sharers::Workspace), bytes)?;
        let mut arena = shared.lock();
        cuda.commit(&mut arena.memory, bytes)?;
        if arena.capture != Some(capture.id) {
            // SAFETY: the caller's promise.
            unsafe { cuda.after_graph(capture, release_later(Arc::clone(&shared))) }?;
            arena.capture = Some(capture.id);
        }
        drop(arena);
        Ok((shared, branch))
    }

    fn arena(&self, cuda: &Cuda, sharers: Sharers, bytes: usize) -> Result<Arc<Mutex<Arena>>> {
        let mut arenas = self.0.lock();
        arenas.retain(|(_, arena)| arena.strong_count() > 0);
        let mut theirs = arenas.iter().filter(|known| known.0 == sharers).filter_map(|known| known.1.upgrade());
        if let Some(arena) = theirs.find(|arena| arena.lock().memory.capacity() >= bytes) {
            return Ok(arena);
        }
        // A GPU that has no such memory is one that has run out of it: the call may still fit in the client's.
        let memory = cuda.reserve(bytes.max(ROOM)).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        let arena = Arc::new(Mutex::new(Arena { memory, cleared_in: None, capture: None }));
        arenas.push((sharers, Arc::downgrade(&arena)));
        Ok(arena)
    }
}

/// What the driver calls when a graph has gone. CUDA may not be used there, so a thread of its own lets go of the arena.
fn release_later(arena: Arc<Mutex<Arena>>) -> Box<dyn FnOnce() + Send> {
    static IS_EXITING: RwLock<bool> = RwLock::new(false);
    // It is registered after the driver's own handler, and so runs before that takes the driver apart.
    extern "C" fn at_exit() {
        // A thread that a fork left behind may hold the lock for ever.
        if let Some(mut is_exiting) = IS_EXITING.try_write_for(std::time::Duration::from_secs(1)) {
            *is_exiting = true;
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });

    // If no thread can be started, the memory stays.
    let arena = ManuallyDrop::new(arena);
    let release = move || {
        let is_exiting = IS_EXITING.read();
        if !*is_exiting {
            drop(ManuallyDrop::into_inner(arena));
        }
    };
    Box::new(|| drop(std::thread::Builder::new().spawn(release)))
}
