//! Takes both inputs through the ring, step after step.
//!
//! The second term of a symmetrized product follows the first as more of k. Its a is the transpose of b and its b that
//! of a, so each loader stays with its matrix, and takes over the other's rows and place in the ring.

use warpblas_ptx::build::*;

use super::loader::Loader;
use super::{Args, Pipelined};
use crate::parts::Precision;
use crate::tile::pipeline::Cursor;

pub(super) struct Producer {
    kernel: Pipelined,
    /// At the stage that is filled next.
    pub cursor: Cursor,
    pub loaders: [Loader; 2],
    /// The block's part of k. It starts on a step.
    pub start: Val<i32>,
    pub end: Val<i32>,
    /// The k of one term, and that at which the second starts.
    depth: Val<i32>,
    seam: Val<i32>,
    /// The k of the next step to copy.
    next: Var<i32>,
}

impl Producer {
    /// For one `part` of k, and the tile at `corner` of product number `index`.
    pub fn new(
        kernel: Pipelined,
        cursor: Cursor,
        args: Param<Args>,
        [index, part]: [Val<u32>; 2],
        corner: [Val<i32>; 2],
    ) -> Self {
        let loaders =
            [0, 1].map(|side| Loader::new(kernel, side, args.part(|args| &args.inputs[side]), index, corner[side]));
        let part_depth = args.get(|args| &args.part_depth);
        let start = part.cast::<i32>() * part_depth;
        let end = (start + part_depth).min(args.get(|args| &args.end));
        let [start, end] = loaders.iter().fold([start, end], |range, loader| loader.clip(range));
        let (depth, seam) = (args.get(|args| &args.depth), args.get(|args| &args.seam));
        Self { kernel, cursor, loaders, start, end, depth, seam, next: Var::new(start) }
    }

    /// Where a (side 0) or b (side 1) lies in a stage.
    pub fn panel(&self, stage: Val<u32>, side: Val<u32>) -> Shared {
        self.cursor.pipeline.stage(stage).offset(side * self.kernel.layout(0).bytes())
    }

    /// Gives `body` the k of each further step up to `limit`, and a way to copy each of its inputs. From the end on that
    /// reads nothing. With `spares_masks`, the steps that lie wholly inside both inputs get a loop of their own.
    ///
    /// With `primed`, the steps that fill all stages but one are only copied, and then that is called. They share a run
    /// with those that follow, since starting one takes 200 instructions.
    pub fn for_each_step<F: Precision>(
        &self,
        limit: Val<i32>,
        spares_masks: bool,
        primed: Option<&dyn Fn()>,
        body: impl Fn(Val<i32>, &dyn Fn(usize)),
    ) {
        let cursor = self.cursor;
        let each_run = || {
            let (shift, swap, end, limit, loaders) = if self.kernel.takes_two_terms() {
                let is_second = self.next.get().ge(self.seam);
                let (shift, [a, b]) = (is_second.select(self.seam, 0), self.loaders);
                let tops = [is_second.select(b.top, a.top), is_second.select(a.top, b.top)];
                (
                    shift,
                    is_second.select(val(1), 0),
                    (self.end - shift).min(self.depth),
                    is_second.select(limit, limit.min(self.seam)),
                    [a.with_top(tops[0]), b.with_top(tops[1])],
                )
            } else {
                (val(0), val(0), self.end, limit, self.loaders)
            };
            let panel = |side: usize| self.panel(cursor.index(), swap ^ side as u32);
            cursor.await_room();
            let runs = [0, 1].map(|side| loaders[side].run::<F>(self.next.get() - shift, end, panel(side)));
            let steps_until = |limit: Val<i32>, is_whole: bool, body: &dyn Fn(Val<i32>, &dyn Fn(usize))| {
                let each_step = || {
                    let k = self.next.get();
                    cursor.await_room();
                    body(k, &|side| runs[side].fetch(k - shift, is_whole, panel(side), cursor));
                    self.next.set(k + self.kernel.tile.depth as i32);
                    cursor.advance();
                };
                while_loop(|| self.next.get().lt(limit), each_step);
            };
            let run_end = (limit - shift).min(runs[0].end).min(runs[1].end) + shift;
            if let Some(primed) = primed {
                let last = self.start + ((self.kernel.tile.stages - 2) * self.kernel.tile.depth) as i32;
                steps_until(run_end.min(last + 1), false, &|k, copy| {
                    (0..2).for_each(copy);
                    commit_copies();
                    when(k.eq(last), primed);
                });
            }
            if spares_masks {
                steps_until(run_end.min(runs[0].whole_end).min(runs[1].whole_end), true, &body);
            }
            steps_until(run_end, false, &body);
        };
        while_loop(|| self.next.get().lt(limit), each_run);
    }

    /// Conjugates those inputs of the step at `k` that need it, where they lie in `stage`. The whole block takes part,
    /// once the step has arrived.
    pub fn conjugate<F: Precision>(&self, k: Val<i32>, stage: Val<u32>) {
        let wanted = self.loaders.map(|loader| loader.conjugates(k));
        when((wanted[0] | wanted[1]) & k.lt(self.end), || {
            for (side, loader) in self.loaders.iter().enumerate() {
                when(wanted[side], || loader.conjugate::<F>(k, self.panel(stage, val(side as u32))));
            }
            sync_block();
        });
    }

    /// All that a feeder does.
    pub fn fill_ring<F: Precision>(&self) {
        self.for_each_step::<F>(self.end, false, None, |_, copy| {
            // One lane publishes what the whole warp has stored.
            sync_warp();
            (0..2).for_each(copy);
            if !self.kernel.uses_tma {
                when(elect_one(), || self.cursor.filled().arrive());
            }
            self.cursor.filled().arrive_after_copies();
        });
        commit_copies();
        wait_copies(0);
    }
}
