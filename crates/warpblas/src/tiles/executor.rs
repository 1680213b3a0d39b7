//! Runs steps on threads, each once those that it depends on have finished.
//!
//! A step depends only on earlier ones and never waits for another while it runs, so there is no deadlock.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::home::TileId;
use super::lane::{Job, Lane, Queue, Settings};
use super::report::Span;
use crate::Error;

pub(super) type StepId = u64;
pub(super) type StepIds = SmallVec<[StepId; 8]>;

/// The last step that writes some memory, and those that read it since.
#[derive(Default)]
pub(super) struct Hazards {
    write: Option<StepId>,
    reads: SmallVec<[StepId; 4]>,
}

impl Hazards {
    /// The steps that a new use must come after.
    pub fn conflicts(&self, writes: bool) -> impl Iterator<Item = StepId> {
        self.write.into_iter().chain(self.reads.iter().copied().take_while(move |_| writes))
    }

    /// Notes a use by the executor's next step, and adds what that must come after to `after`.
    pub fn order(&mut self, executor: &Executor, writes: bool, after: &mut StepIds) {
        after.extend(self.conflicts(writes));
        if writes {
            *self = Self { write: Some(executor.next), reads: SmallVec::new() };
            return;
        }
        if self.reads.len() == self.reads.capacity() {
            let board = executor.shared.board.lock();
            self.reads.retain(|read| board.is_unfinished(*read));
            self.reads.reserve(self.reads.len());
        }
        self.reads.push(executor.next);
    }
}

pub(super) struct Step {
    pub worker: usize,
    pub job: Job,
    /// Of the steps that are ready in one queue, the lowest goes first.
    pub deadline: f64,
    /// The tile that the timeline names.
    pub tile: Option<TileId>,
    /// The matrices that are incomplete without it.
    pub outputs: SmallVec<[usize; 2]>,
}

struct Pending {
    step: Step,
    /// Unfinished steps that it depends on, and those that depend on it.
    awaited: usize,
    dependents: SmallVec<[StepId; 4]>,
    unfinished_parts: usize,
}

pub(super) enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

/// A worker's tasks.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub unfinished: usize,
    pub unfinished_cost: f64,
    pub finished: u64,
    /// The most cost per second that one of them was run at.
    pub best_rate: f64,
}

#[derive(Default)]
struct QueueState {
    /// Deadlines, steps and their parts.
    ready: BinaryHeap<Reverse<(i64, StepId, usize)>>,
    unfinished_parts: usize,
}

/// All that the threads share.
pub(super) struct Board {
    steps: FxHashMap<StepId, Pending>,
    /// By worker, and then by [`Queue`].
    queues: Vec<QueueState>,
    pub loads: Vec<Load>,
    pub finished_cost: f64,
    /// The first one. No step starts after it.
    pub failure: Option<Failure>,
    /// Whether a copy to some home has started.
    pub has_stored: bool,
    is_closed: bool,
    spans: Option<Vec<Span>>,
}

impl Board {
    pub fn is_unfinished(&self, step: StepId) -> bool {
        self.steps.contains_key(&step)
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    /// A step that has left its queue and, if it is a load, those of adjoining tiles that are ready to go in one
    /// copy with it. They are in the order of their rows, and leave the queue too.
    fn take_stack(&mut self, id: StepId) -> SmallVec<[StepId; 4]> {
        let step = &self.steps[&id].step;
        let (height, ready) = (step.job.stack_height(), &mut self.queues[queue_of(step)].ready);
        let Some(own) = step.tile.filter(|_| height > 1) else { return smallvec![id] };
        let neighbour = |id: StepId| {
            let Step { job, tile, .. } = &self.steps[&id].step;
            let is_near =
                |tile: &TileId| (tile.matrix, tile.col, tile.row / height) == (own.matrix, own.col, own.row / height);
            tile.filter(|tile| is_near(tile) && job.stack_height() == height).map(|tile| (tile.row, id))
        };
        let ids = ready.iter().map(|&Reverse((_, id, _))| id).chain([id]);
        let mut near: SmallVec<[_; 4]> = ids.filter_map(neighbour).collect();
        near.sort_unstable();
        let adjoining = near.chunk_by(|above, below| above.0 + 1 == below.0).find(|run| run.contains(&(own.row, id)));
        let stack: SmallVec<_> = adjoining.expect("it is its own neighbour").iter().map(|&(_, id)| id).collect();
        ready.retain(|Reverse((_, id, _))| !stack.contains(id));
        stack
    }
}

struct Shared {
    board: Mutex<Board>,
    /// For the threads of each queue, and for the planner.
    has_work: Vec<Condvar>,
    has_changed: Condvar,
    start: Instant,
}

/// What is left when the threads have ended.
pub(super) struct Remains {
    pub failure: Option<Failure>,
    pub incomplete: Vec<usize>,
    pub spans: Option<Vec<Span>>,
}

/// Dropping it abandons the steps that have not started, and waits for the others.
pub(super) struct Executor {
    shared: Arc<Shared>,
    workers: Vec<Settings>,
    threads: Vec<Vec<JoinHandle<()>>>,
    next: StepId,
}

fn queue_of(step: &Step) -> usize {
    step.worker * Queue::COUNT + step.job.queue() as usize
}

impl Executor {
    pub fn new(workers: Vec<Settings>, keeps_timeline: bool) -> Self {
        let queues = 0..workers.len() * Queue::COUNT;
        let board = Board {
            steps: FxHashMap::default(),
            queues: queues.clone().map(|_| QueueState::default()).collect(),
            loads: vec![Load::default(); workers.len()],
            finished_cost: 0.0,
            failure: None,
            has_stored: false,
            is_closed: false,
            spans: keeps_timeline.then(Vec::new),
        };
        let has_work = queues.clone().map(|_| Condvar::new()).collect();
        let shared = Shared { board: Mutex::new(board), has_work, has_changed: Condvar::new(), start: Instant::now() };
        Self { shared: Arc::new(shared), workers, threads: queues.map(|_| Vec::new()).collect(), next: 0 }
    }

    pub fn elapsed(&self) -> Duration {
        self.shared.start.elapsed()
    }

    /// Adds the next step, to run after those in `after`. Threads are started as there is work for them.
    /// If its queue can have none, the step runs here and now.
    pub fn add(&mut self, step: Step, after: &[StepId]) {
        let (id, worker, kind, queue, parts) =
            (self.next, step.worker, step.job.queue(), queue_of(&step), step.job.parts());
        self.next += 1;
        let mut board = self.shared.board.lock();
        let awaited = (after.iter().filter(|&&earlier| earlier != id))
            .filter_map(|earlier| board.steps.get_mut(earlier).map(|earlier| earlier.dependents.push(id)))
            .count();
        if let Some(cost) = step.job.cost() {
            board.loads[worker].unfinished += 1;
            board.loads[worker].unfinished_cost += cost;
        }
        board.queues[queue].unfinished_parts += parts;
        board.steps.insert(id, Pending { step, awaited, dependents: SmallVec::new(), unfinished_parts: parts });
        if awaited == 0 {
            self.shared.release(&mut board, id);
        }
        let wanted = board.queues[queue].unfinished_parts.min(self.workers[worker].threads(kind));
        drop(board);

        while let number = self.threads[queue].len()
            && number < wanted
        {
            let (shared, lane) = (Arc::clone(&self.shared), Lane::new(self.workers[worker].clone()));
            let thread = std::thread::Builder::new().name(format!("warpblas-{}", kind.name()));
            match thread.spawn(move || shared.serve(queue, Some(number), lane)) {
                Ok(thread) => self.threads[queue].push(thread),
                Err(_) if number > 0 => break,
                Err(_) => return self.shared.serve(queue, None, Lane::new(self.workers[worker].clone())),
            }
        }
    }

    pub fn fail(&self, error: Error) {
        self.shared.board.lock().failure.get_or_insert(Failure::Error(error));
    }

    /// Asks `look` now and whenever a step has ended, until it has an answer.
    pub fn wait_for<R>(&self, mut look: impl FnMut(&Board) -> Option<R>) -> R {
        let mut board = self.shared.board.lock();
        loop {
            match look(&board) {
                Some(answer) => return answer,
                None => self.shared.has_changed.wait(&mut board),
            }
        }
    }

    /// Ends the threads. Steps that have not started never will.
    pub fn stop(&mut self) -> Remains {
        self.shared.board.lock().is_closed = true;
        self.shared.has_work.iter().for_each(|queue| _ = queue.notify_all());
        // A panic in a step has been caught, and is the failure.
        self.threads.iter_mut().flat_map(|threads| threads.drain(..)).for_each(|thread| _ = thread.join());
        let mut board = self.shared.board.lock();
        let (steps, failure, spans) = (std::mem::take(&mut board.steps), board.failure.take(), board.spans.take());
        drop(board);
        Remains { failure, incomplete: steps.into_values().flat_map(|pending| pending.step.outputs).collect(), spans }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    /// Queues a step that waits for nothing more.
    fn release(&self, board: &mut Board, id: StepId) {
        let step = &board.steps[&id].step;
        let queue = queue_of(step);
        for part in 0..step.job.parts() {
            board.queues[queue].ready.push(Reverse((step.deadline as i64, id, part)));
            self.has_work[queue].notify_one();
        }
    }

    /// Runs a queue's steps as its thread of this `number`. With none it is the planner, which stays only until they are done.
    fn serve(&self, queue: usize, number: Option<usize>, mut lane: Lane) {
        let mut board = self.board.lock();
        while !board.is_closed && board.failure.is_none() {
            let Some(Reverse((_, id, part))) = board.queues[queue].ready.pop() else {
                match number {
                    Some(_) => self.has_work[queue].wait(&mut board),
                    None if board.queues[queue].unfinished_parts == 0 => return,
                    None => self.has_changed.wait(&mut board),
                }
                continue;
            };
            let stack = board.take_stack(id);
            let step = &mut board.steps.get_mut(&stack[0]).expect("a step stays until it has finished").step;
            let (mut job, worker) = (step.job.take(), step.worker);
            stack[1..].iter().for_each(|below| job.stack_on(&board.steps[below].step.job));
            let (name, kind) = (job.name(), job.queue());
            board.has_stored |= matches!(&job, Job::Transfer(transfer) if !transfer.is_load);
            drop(board);

            let start = self.start.elapsed();
            let ran = catch_unwind(AssertUnwindSafe(|| lane.run(job, part)));
            // After a failure too, as a part of the work may have been queued.
            let waited = lane.wait();
            let end = self.start.elapsed();

            board = self.board.lock();
            if let Board { spans: Some(spans), steps, .. } = &mut *board {
                let span = |tile| Span { worker, queue: kind, thread: number.unwrap_or(0), name, tile, start, end };
                spans.extend(stack.iter().map(|id| span(steps[id].step.tile)));
            }
            match ran.map(|ran| ran.and(waited)) {
                Ok(Ok(())) => stack.iter().for_each(|&id| self.finish(&mut board, id, end - start)),
                Ok(Err(error)) => _ = board.failure.get_or_insert(Failure::Error(error.during(lane.device()))),
                Err(panic) if matches!(board.failure, Some(Failure::Panic(_))) => drop(panic),
                Err(panic) => board.failure = Some(Failure::Panic(panic)),
            }
            self.has_changed.notify_one();
        }
    }

    /// Notes that a part of a step has run.
    fn finish(&self, board: &mut Board, id: StepId, took: Duration) {
        let pending = board.steps.get_mut(&id).expect("a step stays until it has finished");
        board.queues[queue_of(&pending.step)].unfinished_parts -= 1;
        pending.unfinished_parts -= 1;
        if pending.unfinished_parts > 0 {
            return;
        }
        let Pending { step, dependents, .. } = board.steps.remove(&id).expect("it was just found");
        if let Some(cost) = step.job.cost() {
            let load = &mut board.loads[step.worker];
            (load.unfinished, load.finished) = (load.unfinished - 1, load.finished + 1);
            load.unfinished_cost -= cost;
            load.best_rate = load.best_rate.max(cost / took.as_secs_f64().max(1e-6));
            board.finished_cost += cost;
        }
        for dependent in dependents {
            let pending = board.steps.get_mut(&dependent).expect("it cannot have run yet");
            pending.awaited -= 1;
            if pending.awaited == 0 {
                self.release(board, dependent);
            }
        }
    }
}
