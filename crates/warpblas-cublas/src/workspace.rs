//! Workspace for the work on a client's streams.
//!
//! | a call | gets |
//! |---|---|
//! | that needs little | its stream's own block |
//! | that needs more | memory from the driver's stream-ordered pool, for that call alone |
//! | in a capture | the client's workspace if that will do, and otherwise [memory that the graph holds](crate::graphs) |
//!
//! So nothing here waits, and nothing touches a stream after the call that named it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, ReentrantMutex};
use warpblas::c_support::driver::{Cuda, Driver, OrderedPool, StreamId};
use warpblas::c_support::{COUNTER_BYTES, ForeignStream, Need, Workspace, workspace_limit};
use warpblas::{Error, ErrorKind, MemoryKind, Result, Stream};

use crate::Word;
use crate::graphs::GraphMemory;

/// The scratch in a stream's own block, after its counters.
const OWN_SCRATCH_BYTES: usize = (1 << 20) - COUNTER_BYTES;
/// Nobody tells us when a stream is destroyed, so only the first ones get a block.
const MOST_BLOCKS: usize = 128;
/// The most free memory that the pool keeps: the workspace of the largest product, on two streams.
const KEPT_BYTES: usize = 2 << 30;
/// The room for a call's temporary scalars, and the alignment of what follows.
const TEMPORARY_BYTES: usize = 256;

/// The client's workspace.
#[derive(Clone, Copy)]
pub enum Offer {
    None,
    /// An aligned address and a size.
    Memory(Word, usize),
    /// What a function finds for a handle. Only a call in a capture asks.
    OfHandle(fn(Word) -> Offer, Word),
}

impl Offer {
    /// The aligned part of the client's memory.
    pub fn given(address: Word, bytes: Word) -> Self {
        let skipped = address.wrapping_neg() % 256;
        let bytes = bytes.saturating_sub(skipped) as usize;
        if address == 0 || bytes == 0 { Self::None } else { Self::Memory(address.wrapping_add(skipped), bytes) }
    }

    fn memory(self) -> Option<(Word, usize)> {
        match self {
            Self::None => None,
            Self::Memory(address, bytes) => Some((address, bytes)),
            Self::OfHandle(find, handle) => find(handle).memory(),
        }
    }
}

/// Each GPU's pool, by its ordinal. A pool outlives any context, so one for each of those would hold its memory for good.
static POOLS: Mutex<BTreeMap<usize, Option<OrderedPool>>> = Mutex::new(BTreeMap::new());

pub struct Gpu {
    pub driver: Arc<dyn Driver>,
    /// What a null stream means.
    default_stream: StreamId,
    /// Without one, memory is allocated at once and freed after a wait.
    pool: Option<OrderedPool>,
    /// Each is locked while a call is queued, as threads may share a stream.
    blocks: Mutex<BTreeMap<u64, Arc<Mutex<u64>>>>,
    graphs: GraphMemory,
}

impl Gpu {
    /// An emulated GPU has no default stream, and `own` stands in for it.
    pub fn new(driver: Arc<dyn Driver>, own: &Stream) -> Self {
        let kept_bytes = KEPT_BYTES.min(driver.properties().memory_bytes / 16).min(workspace_limit(own.device()));
        let default_stream = StreamId(own.as_raw().unwrap_or_default() as u64);
        let gpu = Self { driver, default_stream, pool: None, blocks: Mutex::default(), graphs: GraphMemory::default() };
        let Some(cuda) = gpu.cuda() else { return gpu };
        let pool = *POOLS.lock().entry(cuda.ordinal()).or_insert_with(|| cuda.create_ordered_pool(kept_bytes).ok());
        Self { default_stream: StreamId(0), pool, ..gpu }
    }

    pub fn cuda(&self) -> Option<&Cuda> {
        self.driver.as_cuda()
    }

    /// The stream that a `cudaStream_t` names.
    pub fn stream(&self, stream: Word) -> StreamId {
        if stream == 0 { self.default_stream } else { StreamId(stream) }
    }

    /// # Safety
    ///
    /// The stream is live for as long as the result is used, and the offer's memory is the stream's to use.
    pub unsafe fn lender(&'static self, stream: Word, offer: Offer) -> Lender {
        Lender { gpu: self, stream: self.stream(stream), offer, temporary_bytes: TEMPORARY_BYTES }
    }

    /// Gives the pool's free memory back to the driver. A failure only leaves it where it is.
    pub fn trim(&self) {
        self.cuda().zip(self.pool).map(|(cuda, pool)| cuda.trim_ordered_pool(pool).ok());
    }

    /// Runs `work` with the address of `bytes` for what it queues on a live stream that is not being captured.
    unsafe fn with_memory<E: From<Error>>(
        &self,
        stream: StreamId,
        bytes: usize,
        work: impl FnOnce(u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let pool = self.cuda().zip(self.pool);
        // SAFETY: the caller's promise, and the memory is freed after that work.
        unsafe {
            let address = match pool {
                Some((cuda, pool)) => cuda.allocate_in_order(pool, stream, bytes),
                None => self.driver.allocate(MemoryKind::Device, bytes),
            }?;
            let outcome = work(address);
            let freed = match pool {
                Some((cuda, _)) => cuda.free_in_order(stream, address),
                None => self.driver.synchronize(stream).and_then(|()| self.driver.free(MemoryKind::Device, address)),
            };
            // Work has been queued by now, so this is never a reason to try the call again.
            outcome.and(freed.map_err(|error| Error::new(ErrorKind::Device, error).into()))
        }
    }

    /// The block of a live stream that is not being captured, with its counters zero.
    unsafe fn block_of(&self, stream: StreamId) -> Result<Option<Arc<Mutex<u64>>>> {
        // SAFETY: the caller's promise.
        let id = self.cuda().map_or(Ok(stream.0), |cuda| unsafe { cuda.identify_stream(stream) })?;
        let mut blocks = self.blocks.lock();
        if !blocks.contains_key(&id) && blocks.len() < MOST_BLOCKS {
            let Ok(address) = self.driver.allocate(MemoryKind::Device, COUNTER_BYTES + OWN_SCRATCH_BYTES) else {
                return Ok(None);
            };
            // SAFETY: the memory is new.
            unsafe { self.driver.zero(stream, address, COUNTER_BYTES) }?;
            blocks.insert(id, Arc::new(Mutex::new(address)));
        }
        Ok(blocks.get(&id).cloned())
    }
}

/// Workspace for one call's stream.
#[derive(Clone, Copy)]
pub struct Lender {
    gpu: &'static Gpu,
    stream: StreamId,
    offer: Offer,
    /// In a capture they come before the rest of the workspace.
    temporary_bytes: usize,
}

impl Lender {
    /// The same, with a temporary of at least `bytes`.
    pub fn with_room_for(self, bytes: usize) -> Self {
        Self { temporary_bytes: bytes.max(1).next_multiple_of(TEMPORARY_BYTES), ..self }
    }

    /// Runs `work` with the address of a temporary for what it queues, apart from that work's own workspace.
    pub fn with_temporary<E: From<Error>>(&self, work: impl FnOnce(u64) -> Result<(), E>) -> Result<(), E> {
        // SAFETY: the stream is live.
        unsafe {
            match self.gpu.driver.is_capturing(self.stream)? {
                true => self.in_capture(self.temporary_bytes, work),
                false => self.gpu.with_memory(self.stream, self.temporary_bytes, work),
            }
        }
    }

    /// Runs `work` with the address of `bytes` that last as long as the graph. Other calls get the same ones.
    fn in_capture<E: From<Error>>(&self, bytes: usize, work: impl FnOnce(u64) -> Result<(), E>) -> Result<(), E> {
        // Threads that share a capturing stream must not interleave their launches on the same memory.
        static CAPTURING: ReentrantMutex<()> = ReentrantMutex::new(());
        let (_one_at_a_time, Self { gpu, stream, offer, .. }) = (CAPTURING.lock(), *self);
        work(match (offer.memory(), gpu.cuda()) {
            (Some((address, size)), _) if size >= bytes => address,
            (offer, Some(cuda)) => {
                // SAFETY: the stream is live, and its owner is in a call on it.
                let reserve = || unsafe { gpu.graphs.reserve(cuda, stream, offer.map(|offer| offer.0), bytes) };
                reserve().or_else(|_| {
                    gpu.trim();
                    reserve()
                })?
            }
            (_, None) => {
                Err(Error::new(ErrorKind::OutOfMemory, "a graph on this GPU has only the client's workspace"))?
            }
        })
    }
}

// SAFETY: `Gpu::lender`'s caller keeps the stream alive. Each kind of memory is used in the order of that one stream,
// and counters are cleared unless the last kernel to use them has left them zero.
unsafe impl ForeignStream for Lender {
    fn id(&self) -> StreamId {
        self.stream
    }

    fn lend(&self, need: Need, work: &mut dyn FnMut(Workspace) -> Result<()>) -> Result<()> {
        let Self { gpu, stream, temporary_bytes, .. } = *self;
        // SAFETY: the stream is live, and each address has the bytes that are used of it.
        unsafe {
            let block = if need.is_captured { None } else { gpu.block_of(stream)? };
            let block = block.as_ref().map(|block| block.lock());
            if let Some(&block) = block.as_deref().filter(|_| need.scratch_bytes <= OWN_SCRATCH_BYTES) {
                return work(Workspace { scratch: block + COUNTER_BYTES as u64, counters: block });
            }
            let counter_bytes = if need.counters && block.is_none() { COUNTER_BYTES } else { 0 };
            let mut work_at = |address: u64| {
                if counter_bytes > 0 {
                    gpu.driver.zero(stream, address, counter_bytes)?;
                }
                let counters = block.as_deref().map_or(address, |&block| block);
                work(Workspace { scratch: address + counter_bytes as u64, counters })
            };
            let bytes = need.scratch_bytes.saturating_add(counter_bytes);
            if !need.is_captured {
                return gpu.with_memory(stream, bytes, work_at);
            }
            self.in_capture(bytes.saturating_add(temporary_bytes), |address| work_at(address + temporary_bytes as u64))
        }
    }
}
