//! What a block does: it sums one tile, over a ring of stages in shared memory, and stores it.

use warpblas_ptx::build::*;

use super::epilogue::{Epilogue, Share};
use super::layout::Cursor;
use super::loader::Loader;
use super::schedule::{ScheduleArg, quotient_and_rest};
use super::units::{Multiplier, Strip};
use super::{Args, Pipelined, Tile, Unit};
use crate::parts::{CoefficientArg, NumberVar};

pub(super) fn body<M: Multiplier>(kernel: Pipelined, unit: &M, args: Param<Args>) {
    let Pipelined { dtype, tile, .. } = kernel;
    if matches!(kernel.unit, Unit::Dmma | Unit::DmmaTma) {
        // No block is released early: it would crowd onto whichever multiprocessors finish first.
        await_previous_grid();
    }
    let (output, corner) = ScheduleArg::place(args.part(|args| &args.schedule), tile.size);
    let (matrix, part) = quotient_and_rest(output, args.get(|args| &args.parts));
    let corner = corner.map(Val::cast::<i32>);
    let loaders =
        [0, 1].map(|side| Loader::new(kernel, side, args.part(|args| &args.inputs[side]), matrix, corner[side]));
    let part_depth = args.get(|args| &args.part_depth);
    let start = part.cast::<i32>() * part_depth;
    let end = (start + part_depth).min(args.get(|args| &args.depth));
    let [start, end] = loaders.iter().fold([start, end], |range, loader| loader.clip(range));

    let pipeline = Pipeline::new(kernel, unit, loaders);
    let shares = pipeline.strips.map(|strip| strip.rows).iter().product::<u32>() / 32;
    let sums: Vec<Vec<_>> = (0..tile.bands).map(|_| (0..shares).map(|_| NumberVar::zero(dtype)).collect()).collect();
    let gate = args.part(|args| &args.gate);
    let is_void = match dtype.is_integer() {
        true => CoefficientArg::read_integer(gate).eq(0),
        false => CoefficientArg::read::<M::Sum>(gate, dtype).is_zero(),
    };
    when(start.lt(end) & !is_void, || pipeline.sum(&sums, start, end));

    let ([top, left, layer], band_rows) = (warp_place(tile), pipeline.strips[0].rows);
    let [(row, rows), (col, cols)] = pipeline.strips.map(|strip| unit.own_rows(strip));
    let each = rows.len();
    let column = |col: usize| sums.iter().flat_map(move |band| &band[col * each..][..each]);
    let share = Share {
        sums: (0..cols.len()).flat_map(column).map(|sum| sum.get()).collect(),
        rows: (
            top + row,
            (0..tile.bands).flat_map(|band| rows.iter().map(move |row| band * band_rows + row)).collect(),
        ),
        cols: (left + col, cols.clone()),
        layer,
    };
    Epilogue::new(kernel, args.part(|args| &args.output), output, corner, pipeline.ring).store(&share);
}

/// The first row and column of this warp's part of the tile, and which share of each step's k it has.
fn warp_place(tile: Tile) -> [Val<u32>; 3] {
    let ([down, across, layers], warp) = (tile.warps, thread_index() / 32);
    let [row, col, layer] = [(1, down), (down, across), (down * across, layers)]
        .map(|(every, count)| if count == 1 { val(0) } else { warp / every % count });
    [row * (tile.size[0] / down), col * (tile.size[1] / across), layer]
}

struct Pipeline<'a, M> {
    kernel: Pipelined,
    unit: &'a M,
    loaders: [Loader; 2],
    /// One band of the warp's rows, and all its columns.
    strips: [Strip; 2],
    ring: Shared,
    /// For TMA: one for each stage, which completes when that is filled.
    barriers: Shared,
    /// The k of the next step to copy, and its stage.
    next: Var<i32>,
    filling: Var<u32>,
}

impl<'a, M: Multiplier> Pipeline<'a, M> {
    fn new(kernel: Pipelined, unit: &'a M, loaders: [Loader; 2]) -> Self {
        let Tile { size, warps, bands, .. } = kernel.tile;
        let rows = [size[0] / warps[0] / bands, size[1] / warps[1]];
        let strips = [0, 1].map(|side| Strip { side, rows: rows[side], layout: kernel.layout(side) });
        let ring = Shared::allocate(kernel.shared_bytes(), 1024);
        let barriers = Shared::allocate(if kernel.uses_tma { 8 * kernel.tile.stages } else { 0 }, 8);
        Self { kernel, unit, loaders, strips, ring, barriers, next: Var::new(0), filling: Var::new(0) }
    }

    /// Where one input lies in a stage.
    fn panel(&self, stage: Val<u32>, side: usize) -> Shared {
        self.ring.offset(stage * self.kernel.stage_bytes()).offset(side as u32 * self.strips[0].layout.bytes())
    }

    fn filled(&self, stage: Val<u32>) -> Mbarrier {
        Mbarrier(self.barriers.offset(stage * 8))
    }

    fn stage_after(&self, stage: Val<u32>) -> Val<u32> {
        stage.eq(self.kernel.tile.stages - 1).select(val(0), stage + 1)
    }

    /// Gives `body` the k of each step up to `limit`, and a way to copy each of its inputs. From `end` on that reads
    /// nothing. With `spares_masks`, the steps that lie wholly inside both inputs get a loop of their own.
    fn for_each_step(&self, [end, limit]: [Val<i32>; 2], spares_masks: bool, body: impl Fn(Val<i32>, &dyn Fn(usize))) {
        let each_run = || {
            let (first, stage) = (self.next.get(), self.filling.get());
            let runs = [0, 1].map(|side| self.loaders[side].run::<M::Sum>(first, end, self.panel(stage, side)));
            let steps_until = |limit: Val<i32>, is_whole: bool| {
                let each_step = || {
                    let (k, stage) = (self.next.get(), self.filling.get());
                    body(k, &|side| runs[side].fetch(k, is_whole, self.panel(stage, side), self.filled(stage)));
                    self.next.set(k + self.kernel.tile.depth as i32);
                    self.filling.set(self.stage_after(stage));
                };
                while_loop(|| self.next.get().lt(limit), each_step);
            };
            let run_end = limit.min(runs[0].end).min(runs[1].end);
            if spares_masks {
                steps_until(run_end.min(runs[0].whole_end).min(runs[1].whole_end), true);
            }
            steps_until(run_end, false);
        };
        while_loop(|| self.next.get().lt(limit), each_run);
    }

    /// Adds the products for `start..end` of k.
    ///
    /// Copies are all but one stage ahead of the sums, and reads of shared memory one band ahead. A step's last band
    /// is multiplied in the next turn of the loop, where the compiler cannot move it above the barrier, and so covers
    /// the wait for that turn's first reads.
    fn sum(&self, sums: &[Vec<NumberVar<M::Sum>>], start: Val<i32>, end: Val<i32>) {
        let Tile { depth, stages, bands, warps: [.., layers], .. } = self.kernel.tile;
        let (lead, slices) = (((stages - 1) * depth) as i32, depth / layers / self.unit.depth());
        let (uses_tma, lap) = (self.kernel.uses_tma, Var::<u32>::new(0));
        if uses_tma {
            when(thread_index().lt(stages), || {
                self.filled(thread_index()).init(self.kernel.threads() / 32);
                fence_barrier_init();
            });
            sync_cluster();
        }
        let await_boxes = |stage: Val<u32>| {
            if uses_tma {
                self.filled(stage).wait(lap.get());
                lap.set(stage.eq(stages - 1).select(lap.get() ^ 1, lap.get()));
            }
        };
        let await_copies = || {
            wait_copies(stages - 2);
            sync_block();
        };
        self.next.set(start);
        self.for_each_step([end, start + lead], false, |_, copy| {
            (0..2).for_each(copy);
            commit_copies();
        });
        await_boxes(val(0));
        await_copies();

        let warp = warp_place(self.kernel.tile);
        let first_reads = self.strips.map(|strip| {
            let [row, k] = self.unit.first_read(strip);
            let first = [warp[strip.side] + row, warp[2] * (depth / layers) + k];
            [true, false].map(|runs_down| strip.layout.own_offset(first, val(runs_down)))
        });
        let held =
            self.strips.map(|strip| Vec::from_iter((0..self.unit.words(strip)).map(|_| Var::new(M::Word::default()))));
        let held_words = || held.each_ref().map(|words| Vec::from_iter(words.iter().map(|word| word.get())));
        let multiply = |words: &[Vec<Val<M::Word>>; 2], band: u32, k: Val<i32>| {
            let mut totals: Vec<_> = sums[band as usize].iter().map(|sum| sum.get()).collect();
            let conjugates = self.loaders.each_ref().map(|loader| loader.conjugates(k));
            self.unit.multiply([&words[0], &words[1]], conjugates, &mut totals);
            sums[band as usize].iter().zip(totals).for_each(|(sum, total)| sum.set(total));
        };
        // Narrow types are multiplied so fast that every other instruction counts.
        self.for_each_step([end, end + lead], self.kernel.wide_majors().is_some(), |copied, copy| {
            let (k, stage, mut words) = (copied - lead, self.stage_after(self.filling.get()), held_words());
            let cursors = self.strips.map(|Strip { side, layout, .. }| {
                let (runs_down, [down, along]) = (self.loaders[side].runs_down(k), first_reads[side]);
                let own = if layout.major().is_some() { down } else { runs_down & (down ^ along) ^ along };
                Cursor { layout, own: self.panel(stage, side).offset(own), runs_down }
            });
            let read = |strip: Strip, band: u32, slice: u32| {
                self.unit.read(strip, cursors[strip.side], [band * strip.rows, slice * self.unit.depth()])
            };
            for turn in 0..slices * bands {
                let (slice, band) = (turn / bands, turn % bands);
                let b = if band == 0 { read(self.strips[1], 0, slice) } else { words[1].clone() };
                let ready = std::mem::replace(&mut words, [read(self.strips[0], band, slice), b]);
                let (turns, sides) = (slices * bands, 0..2);
                if !uses_tma {
                    sides.clone().filter(|&side| turn == side as u32 * turns / 2).for_each(copy);
                } else if turn == turns - 1 {
                    await_boxes(self.stage_after(stage));
                }
                multiply(&ready, (band + bands - 1) % bands, if turn == 0 { k - depth as i32 } else { k });
                // These branch, so they come when the tensor cores have work.
                sides.filter(|&side| uses_tma && turn == side as u32 * (turns - 1) / 2).for_each(copy);
            }
            held.iter().flatten().zip(words.into_iter().flatten()).for_each(|(kept, word)| kept.set(word));
            commit_copies();
            await_copies();
        });
        multiply(&held_words(), bands - 1, (end - 1) & -(depth as i32));
        wait_copies(0);
    }
}
