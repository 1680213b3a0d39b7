//! What a block does: it sums one tile, over a ring of stages in shared memory, and stores it.

use warpblas_ptx::build::*;

use super::feed::Feed;
use super::groups::GroupsArg;
use super::output::Output;
use super::ring::Ring;
use super::units::Multiplier;
use super::warp::Warp;
use super::{Args, Pipelined};
use crate::parts::{CoefficientArg, Radix};
use crate::tile::schedule::TileOrder;

pub(super) fn body<M: Multiplier>(kernel: Pipelined, unit: &M, args: Param<Args>) {
    let (Pipelined { dtype, tile, .. }, ring) = (kernel, Ring::new(kernel));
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
    let feed = Feed::new(kernel, ring, args, [index, part], corner);
    let is_void = CoefficientArg::is_zero(args.part(|args| &args.gate), dtype);
    let is_void = window.map_or(is_void, |window| is_void | window.is_empty());
    let has_work = feed.start.lt(feed.end) & !is_void;

    let sum_and_store = || {
        let warp = Warp::new(kernel, unit);
        when(has_work, || match kernel.feeders() {
            0 => copy_and_sum(kernel, ring, &feed, &warp),
            _ => sum(kernel, ring.restarted(), &feed, &warp),
        });
        Output::new(kernel, args.part(|args| &args.output), output, corner, window, ring.memory).store(&warp.share());
    };
    if kernel.feeders() == 0 {
        return sum_and_store();
    }
    let fill_ring = || {
        release_registers(tile.feeder_registers);
        when(has_work, || feed.fill_ring::<M::Part>());
    };
    // The shuffle shows the compiler that a whole warp goes one way.
    branch((thread_index() / 32).shuffle(0).ge(kernel.threads() / 32), fill_ring, || {
        take_registers(kernel.registers_beside_feeders());
        sum_and_store();
    });
}

/// With feeders, no warp waits for another, and so they take turns on the tensor cores.
fn sum<M: Multiplier>(kernel: Pipelined, ring: Ring, feed: &Feed, warp: &Warp<M>) {
    let summation = warp.start(ring, feed.loaders);
    for_range(feed.start, feed.end, kernel.tile.depth as i32, |k| {
        ring.await_step();
        summation.step(k, ring.stage(), |_| ());
        ring.release();
        ring.advance();
    });
    summation.finish(feed.end);
}

/// Without them, all warps copy among their sums, all but one stage ahead, and meet after each step.
fn copy_and_sum<M: Multiplier>(kernel: Pipelined, ring: Ring, feed: &Feed, warp: &Warp<M>) {
    let (stages, lead) = (kernel.tile.stages, ((kernel.tile.stages - 1) * kernel.tile.depth) as i32);
    let await_step = |k: Val<i32>, stage: Val<u32>| {
        wait_copies(stages - 2);
        sync_block();
        if kernel.dtype.is_complex() && !M::CONJUGATES {
            feed.conjugate::<M::Part>(k, stage);
        }
    };
    feed.for_each_step::<M::Part>(feed.start + lead, false, |_, copy| {
        (0..2).for_each(copy);
        commit_copies();
    });
    await_step(feed.start, val(0));
    let summation = warp.start(ring, feed.loaders);
    // Narrow types are multiplied so fast that every other instruction counts.
    feed.for_each_step::<M::Part>(feed.end + lead, kernel.wide_majors().is_some(), |copied, copy| {
        let copy_some = |turn| (0..2).filter(|&side| turn == side as u32 * summation.turns() / 2).for_each(copy);
        summation.step(copied - lead, ring.next_stage(), copy_some);
        commit_copies();
        await_step(copied - lead + kernel.tile.depth as i32, ring.stage_after(ring.next_stage()));
    });
    summation.finish(feed.end);
    wait_copies(0);
}
