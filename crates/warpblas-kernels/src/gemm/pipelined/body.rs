//! What a block does: it sums one tile, over a ring of stages in shared memory, and stores it.

use warpblas_ptx::build::*;

use super::groups::GroupsArg;
use super::output::{self, Output};
use super::producer::Producer;
use super::scales::Totals;
use super::units::Multiplier;
use super::warp::Warp;
use super::{Args, Pipelined};
use crate::parts::{CoefficientArg, Matrix, Radix, uniform_warp_index};
use crate::tile::pipeline::{Cursor, Reader};
use crate::tile::schedule::TileOrder;

pub(super) fn body<M: Multiplier>(kernel: Pipelined, unit: &M, args: Param<Args>) {
    let (Pipelined { dtype, tile, .. }, pipeline) = (kernel, kernel.open_pipeline());
    let (output, [row, col]) = TileOrder::place(args.part(|args| &args.order), block_index(), tile.size);
    let corner = [row * tile.size[0], col * tile.size[1]];
    let (index, part) = Radix::divide(args.part(|args| &args.parts), output);
    if kernel.feeders() > 0 {
        // No block is released early: it would crowd onto whichever multiprocessors finish first.
        await_previous_grid();
    }
    let group = kernel.is_grouped.then(|| GroupsArg::place(args.part(|args| &args.groups), corner, tile.size));
    let (index, corner, window) =
        group.map_or((index, corner, None), |(group, corner, window)| (group, corner, Some(window)));
    let corner = corner.map(Val::cast::<i32>);
    let producer = Producer::new(kernel, pipeline.cursor(), args, [index, part], corner);
    let is_void = CoefficientArg::is_zero(args.part(|args| &args.gate), dtype);
    let is_void = window.map_or(is_void, |window| is_void | window.is_empty());
    let is_wanted = output::is_wanted(kernel, args, corner);
    let has_work = producer.start.lt(producer.end) & !is_void & is_wanted;

    let sum_and_store = || {
        output::prefetch(kernel, args, output, corner);
        let warp = Warp::new(kernel, unit);
        when(has_work, || match kernel.feeders() {
            0 if kernel.is_scaled => {
                let (c, scales) =
                    (Matrix::new(args.part(|args| &args.output.c), dtype), args.part(|args| &args.scales));
                let totals = Totals::new(&warp, scales, index, [corner.map(Val::cast), [c.rows, c.cols]]);
                copy_and_sum(kernel, &producer, &warp, |k| totals.reach(k, producer.start));
                totals.finish();
            }
            0 => copy_and_sum(kernel, &producer, &warp, |_| ()),
            _ => sum(kernel, pipeline.cursor(), &producer, &warp),
        });
        when(is_wanted, || Output::new(kernel, args, output, corner, window, pipeline.memory).store(&warp.share()));
    };
    if kernel.feeders() == 0 {
        return sum_and_store();
    }
    let fill_ring = || {
        release_registers(tile.feeder_registers);
        when(has_work, || producer.fill_ring::<M::Part>());
    };
    branch(uniform_warp_index().ge(kernel.threads() / 32), fill_ring, || {
        take_registers(kernel.registers_beside_feeders());
        sum_and_store();
    });
}

/// With feeders, no warp waits for another, and so they take turns on the tensor cores.
fn sum<M: Multiplier>(kernel: Pipelined, cursor: Cursor, producer: &Producer, warp: &Warp<M>) {
    let summation = warp.start(producer);
    for_range(producer.start, producer.end, kernel.tile.depth as i32, |k| {
        cursor.await_filled();
        summation.step(k, cursor.index(), |_| ());
        cursor.pipeline.release(cursor.index(), Reader::Loads);
        cursor.advance();
    });
    summation.finish(producer.end);
}

/// Without them, all warps copy among their sums, all but one stage ahead, and meet after each step. `reach` is
/// given the k of each step, when the sums have all that comes before it.
fn copy_and_sum<M: Multiplier>(kernel: Pipelined, producer: &Producer, warp: &Warp<M>, reach: impl Fn(Val<i32>)) {
    let (stages, lead) = (kernel.tile.stages, ((kernel.tile.stages - 1) * kernel.tile.depth) as i32);
    let await_step = |k: Val<i32>, stage: Val<u32>| {
        wait_copies(stages - 2);
        sync_block();
        if kernel.dtype.is_complex() && !M::CONJUGATES {
            producer.conjugate::<M::Part>(k, stage);
        }
    };
    let (summation, primed) = (warp.start(producer), || await_step(producer.start, val(0)));
    // Narrow types are multiplied so fast that every other instruction counts.
    let spares_masks = kernel.wide_majors().is_some();
    producer.for_each_step::<M::Part>(producer.end + lead, spares_masks, Some(&primed), |copied, copy| {
        let meanwhile = |turn| {
            (0..2).filter(|&side| turn == side as u32 * summation.turns() / 2).for_each(copy);
            // The first turn multiplies the last band of the step before.
            if turn == 1 {
                reach(copied - lead);
            }
        };
        let oldest = || producer.cursor.pipeline.after(producer.cursor.index());
        summation.step(copied - lead, oldest(), meanwhile);
        commit_copies();
        await_step(copied - lead + kernel.tile.depth as i32, producer.cursor.pipeline.after(oldest()));
    });
    summation.finish(producer.end);
    wait_copies(0);
}
