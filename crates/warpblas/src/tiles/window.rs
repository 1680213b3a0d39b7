//! The tasks that wait to be planned, and what can be learned by looking through them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::home::TileId;
use super::task::Task;

/// The most tasks that wait. Half of them are planned at a time, so each is planned with half a window in sight.
const CAPACITY: usize = 4096;

/// What the tasks after some point do with a tile.
#[derive(Clone, Copy)]
pub(super) struct Future {
    /// The position of the next one that uses it.
    pub next_use: f64,
    /// The earliest deadline among those that use it, and that of the next one that writes it.
    user_deadline: f64,
    writer_deadline: f64,
}

impl Future {
    const NONE: Self = Self { next_use: f64::INFINITY, user_deadline: f64::INFINITY, writer_deadline: f64::INFINITY };

    pub fn is_written(&self) -> bool {
        self.writer_deadline.is_finite()
    }
}

struct Entry {
    task: Task,
    /// The cost of all the tasks before it.
    position: f64,
    deadline: f64,
    /// For each of its uses.
    futures: SmallVec<[Future; 3]>,
}

#[derive(Default)]
pub(super) struct Window {
    entries: VecDeque<Entry>,
    end: f64,
    /// As seen from the first entry.
    futures: FxHashMap<TileId, Future>,
}

impl Window {
    pub fn push(&mut self, task: Task) {
        let position = self.end;
        self.end += task.cost;
        self.entries.push_back(Entry { task, position, deadline: position, futures: SmallVec::new() });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many tasks must leave before more may come.
    pub fn surplus(&self) -> usize {
        if self.len() >= CAPACITY { CAPACITY / 2 } else { 0 }
    }

    /// Works out each task's deadline: its position, or earlier if a chain of tasks that starts with it would
    /// otherwise be late. So the critical path goes first, and all else keeps the order that suits the caches.
    ///
    /// With `concurrency` tasks running at once, positions pass that much faster than one task does its cost.
    pub fn look_ahead(&mut self, concurrency: usize) {
        self.futures.clear();
        for entry in self.entries.iter_mut().rev() {
            let future = |tile| self.futures.get(&tile).copied().unwrap_or(Future::NONE);
            entry.futures = entry.task.uses.iter().map(|used| future(used.tile.corner)).collect();
            let uses = || entry.task.uses.iter().zip(&entry.futures);
            let needed =
                uses().map(|(used, after)| if used.writes() { after.user_deadline } else { after.writer_deadline });
            let deadline = needed.fold(f64::INFINITY, f64::min) - entry.task.cost * concurrency as f64;
            entry.deadline = deadline.min(entry.position);
            for (used, after) in uses() {
                let future = Future {
                    next_use: entry.position,
                    user_deadline: after.user_deadline.min(entry.deadline),
                    writer_deadline: if used.writes() { entry.deadline } else { after.writer_deadline },
                };
                self.futures.insert(used.tile.corner, future);
            }
        }
    }

    /// The first task and its deadline. There has been no `push` since `look_ahead`.
    pub fn pop(&mut self) -> Option<(Task, f64)> {
        let Entry { task, deadline, futures, .. } = self.entries.pop_front()?;
        self.futures.extend(task.uses.iter().map(|used| used.tile.corner).zip(futures));
        Some((task, deadline))
    }

    /// What the tasks that are still here do with `tile`.
    pub fn future(&self, tile: TileId) -> Future {
        self.futures.get(&tile).copied().unwrap_or(Future::NONE)
    }

    /// Gives up the tasks.
    pub fn drain(&mut self) -> impl Iterator<Item = Task> {
        self.entries.drain(..).map(|entry| entry.task)
    }
}
