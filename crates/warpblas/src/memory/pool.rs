//! A device's memory pool. The driver's allocator takes tens of microseconds and its free waits for
//! the whole GPU, so dropped buffers are kept by size and reused in stream order.

use std::alloc::Layout;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use warpblas_driver::Driver;

use super::history::History;
use crate::stream::Timeline;
use crate::{Error, ErrorKind, MemoryKind, Result};

/// With this many blocks of a size waiting on other streams, one is reused although its new stream must then wait.
const BACKLOG: usize = 4;
/// The same where it is the host that must wait. A stream that is never idle would otherwise pile blocks up for ever.
const HOST_BACKLOG: usize = 256;
const HOST_ALIGNMENT: usize = 64;

/// What warpblas holds of a device's memory, in bytes, of every [kind](MemoryKind) together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Live buffers, and the workspace of graphs and streams.
    pub in_use: usize,
    /// Dropped buffers that are kept for reuse.
    pub cached: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub kind: MemoryKind,
    pub bytes: usize,
    /// The stream that will write the memory first. With `None`, no queued work may still be using it.
    pub timeline: Option<&'a Arc<Timeline>>,
    /// Whether running out is worth calling the user's hook.
    pub insistent: bool,
    pub is_workspace: bool,
}

impl Request<'_> {
    /// For a buffer that no queued work still uses.
    pub fn new(kind: MemoryKind, bytes: usize) -> Self {
        Self { kind, bytes, timeline: None, insistent: true, is_workspace: false }
    }
}

/// One allocation of the driver's.
pub(crate) struct Block {
    pub class: Class,
    pub address: u64,
    pub history: History,
}

/// Blocks that can stand in for one another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub kind: MemoryKind,
    pub bytes: usize,
    /// Whether it is workspace under a limit. Without one, workspace is like any other buffer.
    pub is_capped: bool,
}

type Hook = Arc<dyn Fn(usize) + Send + Sync>;

pub(crate) struct Pool {
    /// `None` on the CPU, whose own allocator needs no cache.
    driver: Option<Arc<dyn Driver>>,
    state: Mutex<State>,
    /// Shared by those who allocate or free. A thread that has run out takes it alone, so that no memory is
    /// about to be freed, and no other thread takes what it frees.
    traffic: RwLock<()>,
    /// Every call reads it, so it is outside the lock.
    workspace_limit: AtomicUsize,
}

struct State {
    /// Oldest first.
    cache: FxHashMap<Class, Vec<Block>>,
    usage: MemoryUsage,
    limit: usize,
    cache_limit: usize,
    hook: Option<Hook>,
}

impl Pool {
    pub fn new(driver: Option<Arc<dyn Driver>>) -> Self {
        let cache_limit = driver.as_ref().map_or(0, |driver| driver.properties().memory_bytes / 8);
        let state = State {
            cache: FxHashMap::default(),
            usage: MemoryUsage::default(),
            limit: usize::MAX,
            cache_limit,
            hook: None,
        };
        Self {
            driver,
            state: Mutex::new(state),
            traffic: RwLock::new(()),
            workspace_limit: AtomicUsize::new(usize::MAX),
        }
    }

    pub fn usage(&self) -> MemoryUsage {
        self.state.lock().usage
    }

    /// How much more may be in use under the limit.
    pub fn headroom(&self) -> usize {
        let state = self.state.lock();
        state.limit.saturating_sub(state.usage.in_use)
    }

    pub fn set_limit(&self, bytes: usize) {
        self.state.lock().limit = bytes;
        self.shrink();
    }

    pub fn set_cache_limit(&self, bytes: usize) {
        self.state.lock().cache_limit = if self.driver.is_some() { bytes } else { 0 };
        self.shrink();
    }

    pub fn workspace_limit(&self) -> usize {
        self.workspace_limit.load(Ordering::Relaxed)
    }

    /// The workspace that is no burden when the driver has so much `free`. The cache must be able to keep it, or each
    /// call would wait for the driver to allocate and free it.
    pub fn spare_workspace(&self, free: usize) -> usize {
        let (headroom, state) = (self.headroom(), self.state.lock());
        let available = free.saturating_add(state.usage.cached).min(headroom);
        (available / 4).min(state.cache_limit / 8 * 7).min(self.workspace_limit())
    }

    pub fn set_workspace_limit(&self, bytes: usize) {
        self.workspace_limit.store(bytes, Ordering::Relaxed);
        // What was cached with no limit cannot be told from other buffers.
        self.trim();
    }

    pub fn set_hook(&self, hook: Hook) {
        // The old hook may own buffers, so it is dropped after the lock.
        let _old = self.state.lock().hook.replace(hook);
    }

    /// Memory with no defined contents on a GPU, and zeros on the CPU.
    pub fn take(&self, request: Request<'_>) -> Result<Block> {
        let Request { kind, bytes, .. } = request;
        if bytes > isize::MAX as usize / 2 {
            return Err(Error::new(ErrorKind::TooLarge, format_args!("{bytes} bytes are more than any memory holds")));
        }
        if kind == MemoryKind::Unified
            && self.driver.as_ref().is_some_and(|driver| !driver.properties().concurrent_unified)
        {
            let text = "unified memory is not safe here, as the host may not touch it while any kernel runs";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let exact = bytes.max(1);
        let mut state = self.state.lock();
        let size = if size_class(exact) <= state.cache_limit { size_class(exact) } else { exact };
        let cap = Some(self.workspace_limit()).filter(|&limit| request.is_workspace && limit != usize::MAX);
        let class = Class { kind, bytes: cap.map_or(size, |cap| size.min(cap).max(exact)), is_capped: cap.is_some() };
        let reused = match cap.zip(request.timeline) {
            Some((cap, timeline)) => state.reuse_workspace(exact, cap.saturating_sub(class.bytes), timeline),
            None => state.reuse(class, request.timeline),
        };
        drop(state);
        match reused {
            Some(block) if request.timeline.is_some() || block.history.wait(true).is_ok() => return Ok(block),
            Some(block) => self.give_back(block),
            None => {}
        }

        let is_out = |block: &Result<Block>| block.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory);
        let after_release = |wait| {
            let _alone = self.traffic.write();
            self.release(|_| true, wait);
            self.allocate(Class { bytes: exact, ..class })
        };
        let mut block = {
            let _shared = self.traffic.read();
            self.allocate(class)
        };
        for wait in [false, true] {
            if is_out(&block) {
                block = after_release(wait);
            }
        }
        if is_out(&block) && request.insistent {
            self.call_hook(exact);
            block = after_release(true);
        }
        if is_out(&block) { Err(self.out_of_memory(kind, exact)) } else { block }
    }

    pub fn give_back(&self, block: Block) {
        let mut state = self.state.lock();
        state.usage.in_use -= block.class.bytes;
        if self.driver.is_none() {
            drop(state);
            return self.free(&block);
        }
        let is_capped = block.class.is_capped;
        state.store(block);
        let overfull = state.is_overfull();
        drop(state);
        if is_capped {
            self.shrink_workspace();
        }
        if overfull {
            self.shrink();
        }
    }

    /// Takes back a block that no work uses, and frees it at once.
    pub fn discard(&self, block: &Block) {
        let _shared = self.traffic.read();
        self.free(block);
        self.state.lock().usage.in_use -= block.class.bytes;
    }

    /// Frees the whole cache, waiting for its work.
    pub fn trim(&self) {
        let _shared = self.traffic.read();
        self.release(|_| true, true);
    }

    /// Frees idle blocks until the cache holds at most `bytes`.
    pub fn trim_to(&self, bytes: usize) {
        let _shared = self.traffic.read();
        self.release(|state| state.usage.cached > bytes, false);
    }

    /// Frees idle blocks until the cache is within its limits, and waits for busy ones only if it is far over.
    fn shrink(&self) {
        const FAR_OVER: usize = 256 << 20;
        let _shared = self.traffic.read();
        self.release(State::is_overfull, false);
        self.release(|state| state.usage.cached > state.cache_limit.saturating_mul(2).max(FAR_OVER), true);
    }

    /// Keeps the largest workspace that is within the limit, since that serves any call. The rest is waited for.
    fn shrink_workspace(&self) {
        let (_shared, mut room, mut released) = (self.traffic.read(), self.workspace_limit(), Vec::new());
        let mut state = self.state.lock();
        for class in state.workspace_classes().into_iter().rev() {
            let blocks = state.cache.entry(class).or_default();
            released.extend(blocks.drain(..blocks.len().saturating_sub(room / class.bytes)));
            room -= blocks.len() * class.bytes;
        }
        state.cache.retain(|class, blocks| !(class.is_capped && blocks.is_empty()));
        state.usage.cached -= released.iter().map(|block| block.class.bytes).sum::<usize>();
        drop(state);
        self.free_when_idle(released);
    }

    /// Frees cached blocks, the largest first, for as long as `wanted` holds.
    fn release(&self, wanted: impl Fn(&State) -> bool, wait: bool) {
        let mut state = self.state.lock();
        let mut released = Vec::new();
        let mut classes: Vec<_> = if wanted(&state) { state.cache.keys().copied().collect() } else { return };
        classes.sort_unstable_by_key(|class| std::cmp::Reverse(class.bytes));
        for class in classes {
            for block in state.cache.remove(&class).unwrap_or_default() {
                if wanted(&state) && (wait || block.history.is_free_for(None)) {
                    state.usage.cached -= block.class.bytes;
                    released.push(block);
                } else {
                    state.cache.entry(class).or_default().push(block);
                }
            }
        }
        drop(state);
        self.free_when_idle(released);
    }

    fn free_when_idle(&self, blocks: Vec<Block>) {
        for block in blocks {
            match block.history.wait(true) {
                // Its stream cannot be waited for now. Any other failure has stopped the work.
                Err(error) if error.kind() == ErrorKind::Capture => self.state.lock().store(block),
                _ => self.free(&block),
            }
        }
    }

    fn allocate(&self, class @ Class { kind, bytes, .. }: Class) -> Result<Block> {
        let out_of_memory = || Error::new(ErrorKind::OutOfMemory, "out of memory");
        let mut state = self.state.lock();
        if (state.usage.in_use + state.usage.cached).saturating_add(bytes) > state.limit {
            return Err(out_of_memory());
        }
        // Counted before the lock is let go, so that two threads cannot both squeeze under the limit.
        state.usage.in_use += bytes;
        drop(state);
        let address = match &self.driver {
            Some(driver) => driver.allocate(kind, bytes),
            // SAFETY: the size is not zero.
            None => match unsafe { std::alloc::alloc_zeroed(host_layout(bytes)) } as u64 {
                0 => Err(out_of_memory()),
                address => Ok(address),
            },
        };
        let address = address.inspect_err(|_| self.state.lock().usage.in_use -= bytes)?;
        Ok(Block { class, address, history: History::default() })
    }

    fn free(&self, block: &Block) {
        // SAFETY: the block came from `allocate` and no work uses it any more.
        unsafe {
            match &self.driver {
                // It fails only in a dead context, whose memory is gone anyway.
                Some(driver) => drop(driver.free(block.class.kind, block.address)),
                None => std::alloc::dealloc(block.address as *mut u8, host_layout(block.class.bytes)),
            }
        }
    }

    fn call_hook(&self, bytes: usize) {
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                INSIDE.set(false);
            }
        }
        let hook = self.state.lock().hook.clone();
        if let Some(hook) = hook.filter(|_| !INSIDE.replace(true)) {
            let _leave = Leave;
            hook(bytes);
        }
    }

    fn out_of_memory(&self, kind: MemoryKind, bytes: usize) -> Error {
        let state = self.state.lock();
        let (in_use, limit) = (state.usage.in_use, state.limit);
        drop(state);
        let mut text = format!("out of memory: {bytes} bytes are needed, and {in_use} are in use by warpblas");
        if limit != usize::MAX {
            text += &format!(" under a limit of {limit}");
        }
        if let Some(Ok(free)) =
            self.driver.as_ref().filter(|_| kind != MemoryKind::Pinned).map(|driver| driver.free_bytes())
        {
            text += &format!("; the device has {free} free");
        }
        Error::new(ErrorKind::OutOfMemory, text)
    }
}

impl State {
    fn is_overfull(&self) -> bool {
        self.usage.cached > self.cache_limit || self.usage.in_use + self.usage.cached > self.limit
    }

    fn store(&mut self, block: Block) {
        self.usage.cached += block.class.bytes;
        self.cache.entry(block.class).or_default().push(block);
    }

    fn reuse(&mut self, class: Class, timeline: Option<&Arc<Timeline>>) -> Option<Block> {
        let blocks = self.cache.get(&class)?;
        let candidates = (0..blocks.len()).rev().take(BACKLOG).chain((blocks.len() > BACKLOG).then_some(0));
        let ready = candidates.into_iter().find(|&index| blocks[index].history.is_free_for(timeline));
        let backlog = if timeline.is_some() { BACKLOG } else { HOST_BACKLOG };
        self.withdraw(class, ready.or((blocks.len() >= backlog).then_some(0))?)
    }

    /// The smallest capped workspace of at least `bytes`. If more than `room` is cached, a new block could not be kept
    /// beside it, so streams then take turns on the ones that there are.
    fn reuse_workspace(&mut self, bytes: usize, room: usize, timeline: &Arc<Timeline>) -> Option<Block> {
        let classes = self.workspace_classes();
        let blocks = classes.iter().flat_map(|class| self.cache[class].iter().enumerate());
        let is_full = blocks.clone().map(|(_, block)| block.class.bytes).sum::<usize>() > room;
        let mut fitting = blocks.filter(|(_, block)| block.class.bytes >= bytes);
        let ready = fitting.clone().find(|(_, block)| block.history.is_free_for(Some(timeline)));
        let (index, block) = ready.or_else(|| fitting.next().filter(|_| is_full))?;
        self.withdraw(block.class, index)
    }

    /// The smallest first.
    fn workspace_classes(&self) -> Vec<Class> {
        let mut classes: Vec<_> = self.cache.keys().copied().filter(|class| class.is_capped).collect();
        classes.sort_unstable_by_key(|class| class.bytes);
        classes
    }

    fn withdraw(&mut self, class: Class, index: usize) -> Option<Block> {
        // A block that was busy when the limit was lowered is still here.
        let allowed = self.cache_limit > 0 && self.usage.in_use + class.bytes <= self.limit;
        let block = self.cache.get_mut(&class).filter(|_| allowed)?.remove(index);
        self.usage.cached -= class.bytes;
        self.usage.in_use += class.bytes;
        Some(block)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.trim();
    }
}

/// Four sizes to each doubling, so that shapes that vary share few sizes. Blocks over 64 MiB waste less than 16.
pub(crate) fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).clamp(512, 16 << 20))
}

fn host_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, HOST_ALIGNMENT).expect("`take` has bounded the size")
}
