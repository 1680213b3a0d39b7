//! The time that a candidate takes on a GPU, among others of its like in a graph.

use half::{bf16, f16};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use warpblas_core::{DType, Op, Operand, Reduce, Reduction, Result};
use warpblas_driver::{CopyRegion, Direction, Driver, EventId, FunctionId, GraphId, MemoryKind, Start, StreamId};
use warpblas_kernels::{COUNTER_BYTES, Candidate, Gpu, Plan, Resources, Variant, plan};

use crate::case::{Case, Places, Routine};
use crate::timings::Timed;

/// The types that have memory of their own, so that no call finds another's bits and takes them for NaN.
const KINDS: [DType; 5] = [DType::E4M3, DType::F16, DType::BF16, DType::F32, DType::F64];
const MOST_ROOM: usize = 1 << 30;
/// The random values, which repeat after so many bytes.
const NOISE_BYTES: usize = 4 << 20;
/// A graph holds calls for about so many nanoseconds.
const GRAPH_TIME: f64 = 100e3;
const MOST_CALLS: usize = 32;
const ROUNDS: usize = 3;
/// Reading so much leaves nothing else in an L2 cache.
const EVICTING_BYTES: usize = 64 << 20;

/// A call, and the candidates that are timed on it.
pub(crate) struct Contest {
    pub case: Case,
    pub gpu: Gpu,
    pub candidates: Vec<Candidate>,
    /// That of the best, in nanoseconds.
    pub estimate: f64,
}

/// A contest's graphs. The host makes them while the GPU runs the heat before.
pub(crate) struct Heat {
    case: Case,
    /// Those in each graph.
    calls: usize,
    entrants: Vec<(String, GraphId)>,
    /// Once it has started, the events around each graph of each round.
    turns: Vec<[EventId; 2]>,
}

pub(crate) struct Stopwatch<'a> {
    driver: &'a dyn Driver,
    stream: StreamId,
    /// For each kind, `room` bytes of inputs and as many of outputs; then twice that of scratch, the counters and the ends.
    memory: u64,
    room: usize,
    functions: FxHashMap<Variant, FunctionId>,
    /// What empties the L2 cache.
    eviction: Plan,
}

impl<'a> Stopwatch<'a> {
    pub fn new(driver: &'a dyn Driver, gpu: Gpu) -> Result<Self> {
        let room = 1 << (driver.free_bytes()? / 16).clamp(NOISE_BYTES, MOST_ROOM).ilog2();
        let stream = driver.create_stream()?;
        let memory = driver.allocate(MemoryKind::Device, (2 * KINDS.len() + 2) * room + 2 * COUNTER_BYTES)?;
        let mut stopwatch =
            Self { driver, stream, memory, room, functions: FxHashMap::default(), eviction: Plan::default() };
        for dtype in KINDS {
            let (start, mut filled) = (stopwatch.inputs(dtype), NOISE_BYTES);
            stopwatch.upload(&noise(dtype), start)?;
            while filled < 2 * room {
                let region = CopyRegion::contiguous(Direction::DeviceToDevice, start, start + filled as u64, filled);
                // SAFETY: both ends lie in the kind's memory, which lasts until the stream is idle.
                unsafe { driver.copy(stream, &region) }?;
                filled *= 2;
            }
        }
        stopwatch.upload(&[0; COUNTER_BYTES], stopwatch.counters())?;

        // The end of the scratch is seldom any call's.
        let bytes = EVICTING_BYTES.min(room);
        let (start, len) = (stopwatch.counters() - bytes as u64, bytes / 4);
        let (x, result) = (Operand::contiguous(start, DType::F32, len, 1), stopwatch.ends() + COUNTER_BYTES as u64 - 8);
        let eviction =
            plan(&Op::Reduce(Reduce { x, reduction: Reduction::AbsSum, result }), gpu, stopwatch.resources())?;
        stopwatch.compile([&eviction].into_iter())?;
        stopwatch.eviction = eviction;
        Ok(stopwatch)
    }

    fn resources(&self) -> Resources<'static> {
        Resources {
            scratch: self.scratch(),
            scratch_limit: self.room,
            counters: self.counters(),
            ..Resources::default()
        }
    }

    pub fn room(&self) -> usize {
        self.room
    }

    fn inputs(&self, dtype: DType) -> u64 {
        let part = if dtype.is_complex() { dtype.real() } else { dtype };
        // Any bits are an integer, but an integer's bits may be a NaN: its outputs go where no others do.
        let kind = KINDS.iter().position(|&kind| kind == part).unwrap_or(0);
        self.memory + (2 * kind * self.room) as u64
    }

    fn scratch(&self) -> u64 {
        self.memory + (2 * KINDS.len() * self.room) as u64
    }

    fn counters(&self) -> u64 {
        self.scratch() + 2 * self.room as u64
    }

    fn ends(&self) -> u64 {
        self.counters() + COUNTER_BYTES as u64
    }

    fn upload(&self, bytes: &[u8], to: u64) -> Result<()> {
        let region = CopyRegion::contiguous(Direction::HostToDevice, bytes.as_ptr() as u64, to, bytes.len());
        // SAFETY: the callers give places in `memory`, and `bytes` outlives the copy.
        unsafe { self.driver.copy(self.stream, &region).and_then(|()| self.driver.synchronize(self.stream)) }
    }

    /// Those candidates that lack the scratch are left out.
    pub fn prepare(&mut self, contest: &Contest) -> Result<Heat> {
        let (case, resources) = (contest.case, self.resources());
        let calls = ((GRAPH_TIME / contest.estimate) as usize).clamp(1, MOST_CALLS);
        let mut entrants = Vec::new();
        for (index, candidate) in contest.candidates.iter().enumerate() {
            let plan =
                |call| candidate.plan(&case.op(self.places(&case, index * calls + call)), contest.gpu, resources);
            let plans = (0..calls).map(plan).collect::<Result<Vec<_>>>()?;
            if plans[0].scratch_bytes <= 2 * self.room {
                entrants.push((candidate.label(), plans));
            }
        }
        self.compile(entrants.iter().map(|(_, plans)| &plans[0]))?;
        let start = if case.is_layer() { Start::InTurn } else { Start::Early };
        let entrants = entrants.into_iter().map(|(label, plans)| Ok((label, self.capture(&plans, start)?)));
        Ok(Heat { case, calls, entrants: entrants.collect::<Result<_>>()?, turns: Vec::new() })
    }

    /// Where memory is the limit, each call has operands of its own, as a program's seldom wait in the L2 cache.
    fn places(&self, case: &Case, call: usize) -> Places {
        let ([a, b, c], [input, output]) = (case.spans(), case.types.dtypes());
        let turn = if case.is_cold() { call } else { 0 };
        let place = |span: usize| (turn % (self.room / span) * span) as u64;
        let offsets = match case.is_layer() {
            true => [(b + turn % ((self.room - b) / a) * a) as u64, 0, 0],
            false => [place(a + b), place(a + b) + a as u64, place(c)],
        };
        let starts = [self.inputs(input), self.inputs(input), self.inputs(output) + self.room as u64];
        let operands = [0, 1, 2].map(|operand| starts[operand] + offsets[operand]);
        Places { operands, values: self.inputs(output), ends: self.ends() }
    }

    fn compile<'p>(&mut self, plans: impl Iterator<Item = &'p Plan>) -> Result<()> {
        let variants = plans.flat_map(|plan| &plan.steps).map(|step| step.variant);
        let missing = FxHashSet::from_iter(variants.filter(|variant| !self.functions.contains_key(variant)));
        let load = |variant: Variant| Ok((variant, self.driver.load(variant.build())?));
        let loaded = Vec::from_iter(missing).into_par_iter().map(load).collect::<Result<Vec<_>>>()?;
        self.functions.extend(loaded);
        Ok(())
    }

    fn capture(&self, plans: &[Plan], start: Start) -> Result<GraphId> {
        // SAFETY: the stream is ours, and the graph runs only on it.
        unsafe {
            self.driver.begin_capture(self.stream)?;
            let queued = plans.iter().try_for_each(|plan| self.queue(plan, start));
            let graph = self.driver.end_capture(self.stream);
            queued.and(graph)
        }
    }

    fn queue(&self, plan: &Plan, start: Start) -> Result<()> {
        // SAFETY: every plan here was made for places in `memory`, which only this stream uses.
        plan.steps.iter().try_for_each(|step| unsafe {
            self.driver.launch(self.stream, self.functions[&step.variant], &step.launch, start)
        })
    }

    /// Queues the candidates in turn. A first round uploads their graphs, and lets the host get ahead.
    pub fn start(&self, mut heat: Heat) -> Result<Heat> {
        let (driver, stream, case) = (self.driver, self.stream, heat.case);
        if case.routine == Routine::Grouped {
            // Groups grow in size, as a router's experts differ in load.
            let end =
                |group: usize| (case.sizes[0] as f64 * (group as f64 / case.count as f64).powf(1.5)).round() as i32;
            let ends = Vec::from_iter((1..=case.count).flat_map(|group| end(group).to_le_bytes()));
            self.upload(&ends, self.ends())?;
        }
        // SAFETY: every id is this driver's, and lives until the heat is finished.
        unsafe {
            heat.entrants.iter().try_for_each(|&(_, graph)| driver.launch_graph(stream, graph))?;
            for &(_, graph) in heat.entrants.iter().cycle().take(ROUNDS * heat.entrants.len()) {
                // Kernels that stream their inputs evict little, so the others' would stay from one round to the next.
                if case.is_cold() {
                    self.queue(&self.eviction, Start::Early)?;
                }
                let start = driver.record_event(stream, true)?;
                driver.launch_graph(stream, graph)?;
                heat.turns.push([start, driver.record_event(stream, true)?]);
            }
        }
        Ok(heat)
    }

    /// Waits for a heat that has started. Each candidate gets the median of its rounds.
    pub fn finish(&self, Heat { case, calls, entrants, turns }: Heat) -> Result<Timed> {
        let (driver, count) = (self.driver, entrants.len());
        // SAFETY: every id is this driver's, and is destroyed only after its last use.
        let seconds = unsafe {
            turns.last().into_iter().try_for_each(|&[_, end]| driver.synchronize_event(end))?;
            let seconds = turns.iter().map(|&[start, end]| driver.elapsed_seconds(start, end));
            let seconds = seconds.collect::<Result<Vec<_>>>()?;
            turns.into_iter().flatten().try_for_each(|event| driver.destroy_event(event))?;
            entrants.iter().try_for_each(|&(_, graph)| driver.destroy_graph(graph))?;
            seconds
        };
        let time = |(first, (label, _)): (usize, (String, GraphId))| {
            let mut own = Vec::from_iter(seconds[first..].iter().copied().step_by(count));
            let median = *own.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1;
            (label, (median * 1e9 / calls as f64).round().max(1.0) as u64)
        };
        Ok(Timed { case, times: entrants.into_iter().enumerate().map(time).collect() })
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else has the stream or the memory, which is freed only once the stream is idle.
        unsafe {
            if self.driver.synchronize(self.stream).is_ok() {
                self.driver.free(MemoryKind::Device, self.memory).ok();
            }
            self.driver.destroy_stream(self.stream).ok();
        }
    }
}

/// Values between -1 and 1. Zeros would draw less power, and so run at a higher clock.
fn noise(dtype: DType) -> Vec<u8> {
    let (mut rng, mut bytes) = (SmallRng::seed_from_u64(0), Vec::with_capacity(NOISE_BYTES));
    while bytes.len() < NOISE_BYTES {
        let value = rng.random_range(-1.0..1.0);
        match dtype {
            DType::F64 => bytes.extend(f64::to_le_bytes(value)),
            DType::F32 => bytes.extend((value as f32).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f64(value).to_le_bytes()),
            DType::F16 => bytes.extend(f16::from_f64(value).to_le_bytes()),
            // Without the exponent's top bit, it is finite as either FP8.
            _ => bytes.push(rng.random::<u8>() & 0xbf),
        }
    }
    bytes
}
