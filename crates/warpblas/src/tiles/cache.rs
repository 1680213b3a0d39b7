//! One worker's tiles, as they will be once the steps planned so far have run.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use warpblas_kernels::COUNTER_BYTES;

use super::executor::Hazards;
use super::home::TileId;
use super::transfer::{COPY_LANES, PART_BYTES, STAGING_THREADS};
use crate::engine::cublas;
use crate::memory::{Buffer, Request, size_class};
use crate::{Device, Engine, MemoryKind, Result};

/// The bytes of a complex `f64`.
pub(super) const WIDEST_ELEMENT: usize = 16;
/// Tasks that a GPU is given at once. While one is being launched or waited for, or runs small kernels, the others fill it.
const GPU_LANES: usize = 3;
const CPU_BUDGET: usize = 2 << 30;

/// How a worker's share of a device's memory is divided.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// How many workers have such a share.
    pub sharers: usize,
    /// Threads that run tasks, and the most workspace that each may give its kernels.
    pub lanes: usize,
    pub scratch: usize,
    /// What each thread that uploads has for a stack of tiles. A tight budget has nothing.
    pub landing: usize,
    /// What those take in all, and what is left for tiles.
    pub workspace: usize,
    pub tiles: usize,
    /// How much of that the device had free at the start.
    pub room: usize,
    /// Whether the user set it, in which case what the pool keeps counts too.
    is_strict: bool,
}

impl Budget {
    /// `Auto` does not choose cuBLAS if its workspace would take much of the memory that the user allows. The engine
    /// decides the bits, so the number of workers has no say.
    pub fn affordable(engine: Engine, memory: Option<usize>) -> Engine {
        let is_tight = memory.is_some_and(|bytes| bytes < 4 * cublas::WORKSPACE_BYTES);
        if engine == Engine::Auto && is_tight { Engine::Native } else { engine }
    }

    pub fn new(
        device: &Device,
        engine: Engine,
        memory: Option<usize>,
        sharers: usize,
        tile_size: usize,
    ) -> Result<Self> {
        let free = device.gpu().map(|gpu| gpu.driver.free_bytes()).transpose()?;
        let (free, headroom) =
            (free.map_or(usize::MAX, |free| free + device.memory_usage().cached), device.pool().headroom());
        let available = free.min(headroom) / 8 * 7;
        let bytes = memory.unwrap_or(if device.is_cpu() { CPU_BUDGET.min(available) } else { available }) / sharers;

        let widest = tile_size * tile_size * WIDEST_ELEMENT;
        // The residues of three tiles take up to six times one of them, and in less they are converted again and again.
        let ample = if memory.is_some() { widest } else { (bytes / 64).clamp(widest, 6 * widest) };
        let library = if engine == Engine::Cublas { cublas::WORKSPACE_BYTES } else { 0 };
        let scratch = if device.is_cpu() { 0 } else { size_class(ample + library) };
        let each = if device.is_cpu() { 0 } else { scratch + COUNTER_BYTES };
        let lanes = if device.is_cpu() || bytes.min(available / sharers) < 16 * each { 1 } else { GPU_LANES };
        let landing = if lanes == 1 { 0 } else { size_class(widest) };
        let workspace = lanes * each + COPY_LANES * landing;
        // Lanes allocate only when they run, by which time the cache may be full. The pool's limit counts pinned memory.
        let staging = STAGING_THREADS * size_class(widest.min(PART_BYTES));
        let room = (available / sharers).min((headroom / sharers).saturating_sub(staging)).saturating_sub(workspace);
        let tiles = bytes.saturating_sub(workspace);
        let is_strict = memory.is_some();
        Ok(Self { sharers, lanes, scratch, landing, workspace, tiles, room: room.min(tiles), is_strict })
    }
}

/// Memory for one tile.
pub(super) struct Slot {
    buffer: Arc<Buffer>,
    pub address: u64,
    pub bytes: usize,
    pub hazards: Hazards,
    /// The tile whose newest values it holds.
    pub tile: Option<TileId>,
}

pub(super) struct Cache {
    pub device: Device,
    pub budget: Budget,
    /// By the time of their last use.
    slots: BTreeMap<u64, Slot>,
    times: FxHashMap<TileId, u64>,
    clock: u64,
    /// The bytes of all slots, the most that they may be now, and the most that they have been.
    held: usize,
    limit: usize,
    pub peak: usize,
}

impl Cache {
    pub fn new(device: Device, budget: Budget) -> Self {
        let (slots, times) = Default::default();
        Self { device, budget, slots, times, clock: 0, held: 0, limit: budget.room, peak: 0 }
    }

    pub fn holds(&self, tile: TileId) -> bool {
        self.times.contains_key(&tile)
    }

    /// The slot of a tile that it holds.
    pub fn slot(&mut self, tile: TileId) -> &mut Slot {
        self.slots.get_mut(&self.times[&tile]).expect("each time is a slot's")
    }

    /// Notes a use of `tile`, if it holds that.
    pub fn touch(&mut self, tile: TileId) {
        if let Some(slot) = self.times.get(&tile).and_then(|time| self.slots.remove(time)) {
            self.insert(tile, slot);
        }
    }

    pub fn insert(&mut self, tile: TileId, slot: Slot) {
        self.clock += 1;
        self.times.insert(tile, self.clock);
        self.slots.insert(self.clock, Slot { tile: Some(tile), ..slot });
    }

    /// Takes back a slot, which holds no tile now.
    pub fn keep(&mut self, slot: Slot) {
        self.clock += 1;
        self.slots.insert(self.clock, Slot { tile: None, ..slot });
    }

    /// Forgets its copy of `tile`, if it has one.
    pub fn invalidate(&mut self, tile: TileId) {
        if let Some(slot) = self.times.remove(&tile).and_then(|time| self.slots.get_mut(&time)) {
            slot.tile = None;
        }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.held + bytes <= self.limit
    }

    /// Takes out a slot for which `keep` does not hold: one of `bytes` if possible, and then of the greatest `worth`.
    ///
    /// Only the longest unused are considered. A slot is not free until its last task has run, so taking a
    /// recent one would keep loads from running ahead.
    pub fn evict(
        &mut self,
        bytes: usize,
        keep: impl Fn(TileId) -> bool,
        mut worth: impl FnMut(TileId) -> f64,
    ) -> Option<Slot> {
        let candidates = self.slots.iter().filter(|(_, slot)| !slot.tile.is_some_and(&keep));
        let ranked = (candidates.take((self.slots.len() / 8).clamp(2, 16)))
            .map(|(&time, slot)| (time, (slot.bytes == bytes, slot.tile.map_or(f64::INFINITY, &mut worth))));
        let (time, _) = ranked.reduce(|best, next| if next.1 > best.1 { next } else { best })?;
        let slot = self.slots.remove(&time)?;
        slot.tile.and_then(|tile| self.times.remove(&tile));
        Some(slot)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Slot> {
        let request = Request { insistent: false, ..Request::new(MemoryKind::Device, bytes) };
        let buffer = Buffer::allocate(&self.device, request)?;
        self.held += bytes;
        self.peak = self.peak.max(self.held);
        // The slots of an earlier scope wait in the pool, and are of no use if they have another size.
        let Budget { tiles, workspace, sharers, is_strict, .. } = self.budget;
        if is_strict {
            self.device.pool().trim_to((tiles + workspace).saturating_sub(self.held) * sharers);
        }
        Ok(Slot { address: buffer.address(), buffer, bytes, hazards: Hazards::default(), tile: None })
    }

    /// Gives the memory of a slot whose steps have finished to the driver: in the pool it would be beyond the budget.
    pub fn free(&mut self, slot: Slot) {
        self.held -= slot.bytes;
        slot.buffer.release();
    }

    /// Makes do with less than it holds, as the device has turned out to have no more, and kernels need some.
    pub fn shrink(&mut self) {
        self.limit = self.held.saturating_sub(self.budget.workspace).max(self.held / 2);
    }
}

#[cfg(all(test, feature = "emulator"))]
mod tests {
    use super::*;

    #[test]
    fn the_workspace_of_cublas_comes_out_of_the_budget() -> Result<()> {
        let device = Device::open("emu:sm90")?;
        let budget = |engine| Budget::new(&device, engine, Some(1 << 30), 1, 256);
        let (native, library) = (budget(Engine::Native)?, budget(Engine::Cublas)?);
        assert!(library.scratch >= native.scratch + cublas::WORKSPACE_BYTES);
        assert!(library.tiles + library.lanes * library.scratch <= 1 << 30);
        Ok(())
    }

    #[test]
    fn a_tight_budget_keeps_the_automatic_engine_from_cublas() {
        assert_eq!(Budget::affordable(Engine::Auto, Some(16 << 20)), Engine::Native);
        assert_eq!(Budget::affordable(Engine::Auto, Some(128 << 20)), Engine::Auto);
        assert_eq!(Budget::affordable(Engine::Auto, None), Engine::Auto);
        assert_eq!(Budget::affordable(Engine::Cublas, Some(16 << 20)), Engine::Cublas);
    }
}
