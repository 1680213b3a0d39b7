//! Gives each task a worker, and keeps the caches coherent.
//!
//! A tile's newest values are at its home and in any number of caches, or else in one cache alone. Tasks are
//! planned in program order, well ahead of the devices, so loads start as soon as their slots are free.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpblas_driver::cuda::Whereabouts;

use super::Runtime;
use super::algorithms::Order;
use super::cache::{Budget, Cache, Slot};
use super::executor::{Board, Executor, Failure, Hazards, Load, Step, StepIds};
use super::home::{Home, TileId, bytes_of, in_slot};
use super::lane::{Computation, Job, Settings};
use super::report::{Counts, Progress, Report};
use super::task::{Mode, Task, Use};
use super::transfer::{STAGING_THREADS, Transfer};
use super::window::Window;
use crate::{Device, Engine, Error, ErrorKind, Result};

/// How many tasks for each worker may be planned and unfinished. It is also how far ahead tiles are fetched.
const PLANNED_AHEAD: usize = 256;
/// The side of a cube of tasks that takes a GPU longer than its tiles take to arrive.
const OPENING: usize = 6;
/// Seconds to move a byte, and to start moving. Both are overstated fourfold, since the bus has other tiles to carry.
const BYTE_SECONDS: f64 = 4.0 / 50e9;
const COPY_SECONDS: f64 = 4.0 * 10e-6;

#[derive(Default)]
struct TileState {
    /// The worker whose copy is newer than the home's. Some task in the window will write that tile again.
    owner: Option<usize>,
    home: Hazards,
    /// When its last writer is expected to finish, in seconds from the start.
    ready: f64,
}

pub(super) struct Planner {
    // Declared first so that its threads end before the slots are freed.
    executor: Executor,
    caches: Vec<Cache>,
    counts: Vec<Counts>,
    pub homes: Vec<Home>,
    tiles: FxHashMap<TileId, TileState>,
    window: Window,
    /// The outputs of tasks that were given up.
    abandoned: Vec<bool>,
    has_failed: bool,
    /// For each call whose tasks may find an error and yet carry on. It ends the scope once they have all run.
    pub findings: Vec<Arc<OnceLock<Error>>>,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    reported: Progress,
    shuffle: Option<u64>,
    most_tasks_held: usize,
}

impl Planner {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let (devices, math) = (runtime.devices(), runtime.math.unwrap_or_else(crate::default_math_mode));
        let staging_threads = (warpblas_cpu::threads() / devices.len()).clamp(2, STAGING_THREADS);
        let settings = |device: &Device| {
            let sharers = devices.iter().filter(|&other| other == device).count();
            let engine = Budget::affordable(runtime.engine, runtime.memory);
            let engine = if device.is_cpu() { Engine::Native } else { engine.resolve(device)? };
            let budget = Budget::new(device, engine, runtime.memory, sharers, runtime.tile_size())?;
            Ok(Settings { device: device.clone(), engine, math, budget, staging_threads })
        };
        let workers: Vec<Settings> = (devices.iter())
            .map(|device| settings(device).map_err(|error: Error| error.during(device)))
            .collect::<Result<_>>()?;
        Ok(Self {
            caches: workers.iter().map(|worker| Cache::new(worker.device.clone(), worker.budget)).collect(),
            counts: vec![Counts::default(); workers.len()],
            executor: Executor::new(workers, runtime.keeps_timeline),
            homes: Vec::new(),
            tiles: FxHashMap::default(),
            window: Window::default(),
            abandoned: Vec::new(),
            has_failed: false,
            findings: Vec::new(),
            progress: runtime.progress.clone(),
            reported: Progress::default(),
            shuffle: runtime.shuffle,
            most_tasks_held: 0,
        })
    }

    pub fn lend(&mut self, mut home: Home) -> usize {
        if let Some(cuda) = self.caches.iter().find_map(|cache| cache.device.gpu()?.cuda()) {
            let is_pinned = |address| cuda.whereabouts(address) == Ok(Whereabouts::Pinned);
            home.find_out_if_pinned(|address| cuda.identify_allocation(address).ok().filter(|_| is_pinned(address)));
        }
        self.homes.push(home);
        self.abandoned.push(false);
        self.homes.len() - 1
    }

    /// What a task takes of a cache.
    pub fn bytes_for(&self, task: &Task) -> usize {
        task.distinct_uses().map(|used| self.homes[used.tile.corner.matrix].slot_bytes).sum()
    }

    /// Accepts a call of this cost, unless its largest task does not fit in every cache.
    pub fn admit(&mut self, task_bytes: usize, cost: f64) -> Result<()> {
        if let Some(Cache { device, budget, .. }) = self.caches.iter().find(|cache| cache.budget.tiles < task_bytes) {
            // Enough for any routine on these matrices, so that a later call does not ask for more again.
            let largest =
                self.homes.iter().filter(|home| !home.is_workspace).map(|home| home.slot_bytes).max().unwrap_or(0);
            let needed = (task_bytes.max(3 * largest) + budget.workspace) * budget.sharers;
            let text =
                format_args!("the memory budget of {device} is too small for one task; {needed} bytes are needed");
            return Err(Error::new(ErrorKind::OutOfMemory, text));
        }
        self.reported.total += cost;
        Ok(())
    }

    /// How many tiles of `bytes` every cache has room for.
    pub fn slots(&self, bytes: usize) -> usize {
        self.caches.iter().map(|cache| cache.budget.room / bytes).min().unwrap_or(0)
    }

    /// The order for a call with `tiles` tiles of at most `bytes`, whose output has this `grid`.
    pub fn order(&self, tiles: usize, bytes: usize, grid: [usize; 2]) -> Order {
        let slots = self.slots(bytes);
        // If nothing has to be loaded twice, small groups start and end soonest. If not, large ones load least,
        // and what they leave free is for inputs and for fetching ahead.
        if tiles <= slots {
            // The opening's tiles all end together, so others must be left to work on while those are stored.
            let opening = OPENING.min(grid[0].max(grid[1]).saturating_sub(2));
            Order { opening, group: 2 * self.caches.len() }
        } else {
            Order { opening: 0, group: (slots.saturating_mul(3) / 5).isqrt().clamp(1, 16) }
        }
    }

    pub fn submit(&mut self, task: Task) {
        self.window.push(task);
        self.plan(if self.has_failed { self.window.len() } else { self.window.surplus() });
    }

    /// Runs all that has been submitted.
    pub fn drain(&mut self) -> Result<()> {
        self.plan(self.window.len());
        self.wait_until(Board::is_idle);
        if let Some(error) = self.findings.drain(..).find_map(|finding| finding.get().cloned()) {
            self.executor.fail(error);
            self.has_failed = true;
        }
        self.executor.wait_for(|board| match &board.failure {
            None => Some(Ok(())),
            Some(Failure::Error(error)) => Some(Err(error.clone())),
            Some(Failure::Panic(_)) => Some(Err(Error::new(ErrorKind::Device, "a task has panicked"))),
        })
    }

    /// Whether any output may have changed. After a failure, the answer is final.
    pub fn has_stored(&self) -> bool {
        self.executor.wait_for(|board| Some(board.has_stored))
    }

    pub fn finish(mut self) -> Result<Report> {
        if self.drain().is_ok() {
            self.report(self.reported.total);
        }
        let remains = self.executor.stop();
        remains.incomplete.into_iter().for_each(|matrix| self.abandoned[matrix] = true);
        match remains.failure {
            None => {}
            Some(Failure::Panic(panic)) => std::panic::resume_unwind(panic),
            Some(Failure::Error(error)) => {
                let names = self.homes.iter().zip(&self.abandoned).filter(|(home, is)| **is && !home.is_workspace);
                let names = names.map(|(home, _)| &*home.name);
                let names = Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
                let names = names.as_deref().unwrap_or("none");
                return Err(error.recast(error.kind(), format_args!("{error}; incomplete outputs: {names}")));
            }
        }
        let worker = |(cache, counts): (&Cache, &Counts)| {
            let peak_bytes = if cache.peak == 0 { 0 } else { cache.peak + cache.budget.workspace };
            (cache.device.clone(), Counts { peak_bytes, ..*counts })
        };
        Ok(Report {
            workers: self.caches.iter().zip(&self.counts).map(worker).collect(),
            elapsed: self.executor.elapsed(),
            most_tasks_held: self.most_tasks_held,
            spans: remains.spans,
            matrices: self.homes.iter().map(|home| (home.name.clone(), home.is_turned)).collect(),
        })
    }

    /// Plans the first `count` tasks of the window. After a failure, it gives up all of them.
    fn plan(&mut self, count: usize) {
        if count > 0 && !self.has_failed {
            self.window.look_ahead(self.caches.iter().map(|cache| cache.budget.lanes).sum());
        }
        let unfinished = |loads: &[Load]| loads.iter().map(|load| load.unfinished).sum::<usize>();
        let most = PLANNED_AHEAD * self.caches.len();
        for _ in 0..count {
            let Some(loads) = self.wait_until(|board| unfinished(&board.loads) < most) else { break };
            self.most_tasks_held = self.most_tasks_held.max(self.window.len() + unfinished(&loads));
            let Some((task, deadline)) = self.window.pop() else { break };
            let (worker, outputs) = (self.place(&task, &loads), task.outputs().collect::<SmallVec<[_; 2]>>());
            let deadline = self.random().map_or(deadline, |random| random as u32 as f64);
            if let Err(error) = self.plan_task(task, worker, deadline) {
                self.executor.fail(error);
                outputs.into_iter().for_each(|matrix| self.abandoned[matrix] = true);
                self.has_failed = true;
            }
        }
        if self.has_failed {
            self.window.drain().for_each(|task| task.outputs().for_each(|matrix| self.abandoned[matrix] = true));
        }
    }

    /// The workers' loads once `holds` does, or `None` after a failure. It reports progress meanwhile.
    fn wait_until(&mut self, holds: impl Fn(&Board) -> bool) -> Option<SmallVec<[Load; 4]>> {
        while !self.has_failed {
            let due =
                if self.progress.is_some() { self.reported.done + self.reported.total / 1024.0 } else { f64::MAX };
            let (failed, loads, done) = self.executor.wait_for(|board| {
                let loads = holds(board).then(|| SmallVec::from_slice(&board.loads));
                let (failed, done) = (board.failure.is_some(), board.finished_cost);
                (failed || loads.is_some() || done > due).then_some((failed, loads, done))
            });
            self.has_failed = failed;
            if done > due {
                self.report(done);
            }
            if !failed && loads.is_some() {
                return loads;
            }
        }
        None
    }

    fn report(&mut self, done: f64) {
        self.reported.done = done;
        self.progress.iter().for_each(|report| report(self.reported));
    }

    /// The next of the numbers that stand in for choices, if the schedule is shuffled.
    fn random(&mut self) -> Option<u64> {
        self.shuffle = self.shuffle.map(scrambled);
        self.shuffle
    }

    /// The worker that would finish `task` first, counting what it has to do and the tiles that it lacks.
    fn place(&mut self, task: &Task, loads: &[Load]) -> usize {
        if self.caches.len() == 1 {
            return 0;
        }
        if let Some(random) = self.random() {
            return random as usize % self.caches.len();
        }
        let state = |used: &Use| self.tiles.get(&used.tile.corner);
        let now = self.executor.elapsed().as_secs_f64();
        let ready = task.uses.iter().filter_map(state).map(|state| state.ready).fold(now, f64::max);
        let estimate = |(worker, (cache, load)): (usize, (&Cache, &Load))| {
            // A worker's first tasks wait for the compiler.
            let rate = if load.finished < 8 { nominal_rate(&cache.device) } else { load.best_rate };
            let end = ready.max(now + load.unfinished_cost / rate) + task.cost / rate;
            let missing = task.distinct_uses().filter(|used| !cache.holds(used.tile.corner));
            let moving = missing.filter(|used| self.needs_values(used)).map(|used| {
                let is_far = !self.homes[used.tile.corner.matrix].is_on(&cache.device);
                let crossings = u8::from(is_far) + u8::from(state(used).is_some_and(|state| state.owner.is_some()));
                COPY_SECONDS + f64::from(crossings) * BYTE_SECONDS * bytes_of(&used.tile.shape) as f64
            });
            (end + moving.sum::<f64>(), end, worker)
        };
        let estimates = self.caches.iter().zip(loads).enumerate().map(estimate);
        let (_, end, worker) = estimates.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a worker");
        for used in task.uses.iter().filter(|used| used.writes()) {
            self.tiles.entry(used.tile.corner).or_default().ready = end;
        }
        worker
    }

    /// Whether a slot must hold the tile's values before the use: it does unless all that is stored is overwritten.
    fn needs_values(&self, used: &Use) -> bool {
        let covers = used.tile.shape.structure.is_general() || !self.homes[used.tile.corner.matrix].stored.is_general();
        !(used.mode == Mode::Overwrite && covers) && used.mode != Mode::Scratch
    }

    fn plan_task(&mut self, task: Task, worker: usize, deadline: f64) -> Result<()> {
        let mut to_clear = None;
        for used in task.distinct_uses() {
            let (tile, needs_values) = (used.tile.corner, self.needs_values(used));
            if self.caches[worker].holds(tile) {
                self.caches[worker].touch(tile);
                self.counts[worker].cache_hits += u64::from(needs_values);
                continue;
            }
            let mut slot = self.obtain(worker, self.homes[tile.matrix].slot_bytes, &task, deadline)?;
            if needs_values {
                self.store(tile, deadline);
                self.transfer(true, worker, tile, &mut slot.hazards, slot.address, deadline);
                self.counts[worker].cache_misses += 1;
            } else if !used.tile.shape.structure.is_general() {
                to_clear = Some((slot.address, slot.bytes));
            }
            self.caches[worker].insert(tile, slot);
        }

        let (mut after, outputs) = (StepIds::new(), task.outputs().collect());
        for used in task.distinct_uses() {
            let is_exclusive = used.mode != Mode::Read;
            self.caches[worker].slot(used.tile.corner).hazards.order(&self.executor, is_exclusive, &mut after);
        }
        let operand = |&Use { tile, .. }: &Use| {
            let address = self.caches[worker].slot(tile.corner).address;
            tile.seen_in(in_slot(&self.homes[tile.corner.matrix].tile(tile.corner), address))
        };
        let Task { name, uses, body, cost } = task;
        let work = Computation { body, operands: uses.iter().map(operand).collect(), to_clear };
        let (job, tile) =
            (Job::Compute { name, cost, work: Some(Box::new(work)) }, uses.last().map(|used| used.tile.corner));
        self.executor.add(Step { worker, job, deadline, tile, outputs }, &after);
        self.counts[worker].tasks += 1;

        for tile in uses.iter().filter(|used| used.writes()).map(|used| used.tile.corner) {
            let others = self.caches.iter_mut().enumerate().filter(|(other, _)| *other != worker);
            others.for_each(|(_, cache)| cache.invalidate(tile));
            self.tiles.entry(tile).or_default().owner = Some(worker);
            if !self.window.future(tile).is_written() {
                self.store(tile, deadline);
            }
        }
        Ok(())
    }

    /// A slot of `bytes` that holds nothing which is still needed, and is in no cache.
    fn obtain(&mut self, worker: usize, bytes: usize, task: &Task, deadline: f64) -> Result<Slot> {
        // The device's refusal, which stands unless there is a slot to give up.
        let mut failure = None;
        loop {
            let (random, cache) = (self.random(), &mut self.caches[worker]);
            let keep = |tile| task.uses.iter().any(|used| used.tile.corner == tile);
            let worth = |tile| random.map_or(self.window.future(tile).next_use, |seed| scrambled((seed, tile)) as f64);
            let victim = if cache.has_room(bytes) { None } else { cache.evict(bytes, keep, worth) };
            let Some(mut slot) = victim else {
                match failure.take().map_or_else(|| Ok(cache.allocate(bytes)), Err)? {
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => failure = Some(error),
                    slot => return slot,
                }
                cache.shrink();
                continue;
            };
            failure = None;
            if let Some(tile) = slot.tile
                && self.tiles.get_mut(&tile).and_then(|state| state.owner.take()).is_some()
            {
                self.transfer(false, worker, tile, &mut slot.hazards, slot.address, deadline);
            }
            if slot.bytes == bytes && self.caches[worker].has_room(0) {
                return Ok(slot);
            }
            // No progress is reported here, since a panic in that would free the slot.
            let is_unused = self.executor.wait_for(|board| {
                let is_unused = !slot.hazards.conflicts(true).any(|step| board.is_unfinished(step));
                (is_unused || board.failure.is_some()).then_some(is_unused)
            });
            if !is_unused {
                // A step may still be running on it, and the earlier failure is the one that is reported.
                self.caches[worker].keep(slot);
                return Err(Error::new(ErrorKind::Device, "the work has stopped"));
            }
            self.caches[worker].free(slot);
        }
    }

    /// Brings the home of `tile` up to date.
    fn store(&mut self, tile: TileId, deadline: f64) {
        if let Some(owner) = self.tiles.get_mut(&tile).and_then(|state| state.owner.take()) {
            let slot = self.caches[owner].slot(tile);
            let (mut hazards, address) = (std::mem::take(&mut slot.hazards), slot.address);
            self.transfer(false, owner, tile, &mut hazards, address, deadline);
            self.caches[owner].slot(tile).hazards = hazards;
        }
    }

    /// Plans a copy between the home of `tile` and the slot at `address`.
    fn transfer(
        &mut self,
        is_load: bool,
        worker: usize,
        tile: TileId,
        slot: &mut Hazards,
        address: u64,
        deadline: f64,
    ) {
        let (home, cache, mut after) = (&self.homes[tile.matrix], &self.caches[worker], StepIds::new());
        slot.order(&self.executor, is_load, &mut after);
        // Nothing writes an input, so its tiles need no state.
        if home.is_output {
            self.tiles.entry(tile).or_default().home.order(&self.executor, !is_load, &mut after);
        }
        let Counts { bytes_uploaded, bytes_downloaded, .. } = &mut self.counts[worker];
        let bytes = if home.is_on(&cache.device) { 0 } else { bytes_of(&home.tile(tile)) as u64 };
        *if is_load { bytes_uploaded } else { bytes_downloaded } += bytes;
        let job = Job::Transfer(Box::new(Transfer::new(is_load, home, tile, address, cache)));
        let outputs = (!is_load).then_some(tile.matrix).into_iter().collect();
        self.executor.add(Step { worker, job, deadline, tile: Some(tile), outputs }, &after);
    }
}

/// Operations per second in `f64`, to go by until a worker has been timed.
fn nominal_rate(device: &Device) -> f64 {
    device.multiprocessors().map_or(35e9 * warpblas_cpu::threads() as f64, |count| 400e9 * f64::from(count))
}

fn scrambled(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
