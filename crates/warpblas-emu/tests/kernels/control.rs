//! Branches, loops, shared rows of registers, and the order of blocks.

use std::collections::BTreeSet;
use std::time::Instant;

use warpblas_emu::{FaultKind, Gpu, Program};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::bench::Bench;

fn on_words(threads: u32, body: impl FnOnce(&dyn Fn(Val<u32>) -> Global)) -> Kernel {
    kernel(Header::new("words", Target::Sm75, threads), |args: Param<[u64; 1]>| {
        let words = Global::at(args.get(|args| &args[0]));
        body(&|index| words.offset((index * 4).cast::<i64>()));
    })
}

#[test]
fn lanes_take_their_own_ways_through_nested_loops() {
    let kernel = on_words(64, |word| {
        let (thread, total) = (thread_index(), Var::new(0u64));
        // Last named in the inner loop, but needed in every turn of the outer one.
        let weight = thread * 3 + 1;
        for_range(0, thread % 5, 1, |round| {
            let (value, mut last_tested) = (Var::new(thread + round + 1), None);
            let test = || last_tested.insert(value.get()).ne(1);
            while_loop(test, || {
                let now = value.get();
                total.set(total.get() + (now * weight).cast::<u64>());
                branch((now & 1).eq(0), || value.set(now / 2), || value.set(now * 3 + 1));
            });
            total.set(total.get() + (last_tested.unwrap() + round * 7 + round * 11).cast::<u64>());
        });
        word(thread).store(total.get().cast::<u32>());
    });
    let expected = |thread: u32| {
        let next = |&now: &u32| Some(if now % 2 == 0 { now / 2 } else { now * 3 + 1 });
        let path = |start| std::iter::successors(Some(start), next).take_while(|&now| now != 1).sum::<u32>();
        (0..thread % 5).map(|round| path(thread + round + 1) * (thread * 3 + 1) + 1 + 18 * round).sum::<u32>()
    };
    let mut bench = Bench::new(0);
    let output = bench.unwritten(256);
    bench.run(kernel, &Launch::new(1, &output)).unwrap();
    assert_eq!(bench.download::<u32>(output, 64), Vec::from_iter((0..64).map(expected)));
}

#[test]
fn idle_lanes_may_hold_anything() {
    let kernel = on_words(32, |word| {
        let (lane, mut unset_elsewhere) = (lane_index(), None);
        let signed = lane.cast::<i32>() - 1;
        let quotient = val(60) / lane + (val(i32::MIN) / signed + val(i32::MIN) % signed).cast::<u32>();
        when(lane.eq(3), || unset_elsewhere = Some(word(lane - 3).load::<u32>() + quotient));
        let chosen = lane.eq(3).select(unset_elsewhere.unwrap(), 0);
        let from_three = chosen.shuffle(3);
        sync_warp();
        when(lane.eq(0), || word(lane * 1_000_000).store(from_three));
    });
    let mut bench = Bench::new(0);
    let word = bench.upload(&[100u32]);
    bench.run(kernel, &Launch::new(1, &word)).unwrap();
    assert_eq!(bench.download::<u32>(word, 1), [100 + 20 + (i32::MIN / 2).cast_unsigned()]);
}

/// Each block takes a ticket, notes it, and waits for `awaited(ticket)` blocks to have done so.
fn tickets(awaited: fn(Val<u32>) -> Val<u32>) -> Kernel {
    on_words(64, |word| {
        when(thread_index().eq(33), || {
            let ticket = word(val(0)).atomic_add(1);
            word(ticket + 1).store(block_index());
            word(val(0)).await_counter(awaited(ticket));
        });
        sync_block();
    })
}

#[test]
fn blocks_start_in_an_order_that_the_seed_fixes() {
    let order = |seed| {
        let mut bench = Bench::new(seed);
        let words = bench.upload(&[0u32; 13]);
        // Blocks wait in groups of four, which is as many as are resident.
        bench.run(tickets(|ticket| ticket / 4 * 4 + 4), &Launch::new(12, &words)).unwrap();
        bench.download::<u32>(words + 4, 12)
    };
    assert_eq!(order(1), order(1));
    assert_eq!(BTreeSet::from_iter((0..6).map(order)).len(), 6);
    assert_eq!(BTreeSet::from_iter(order(2)), BTreeSet::from_iter(0..12));
}

#[test]
fn waiting_for_a_block_that_has_no_room_to_start_is_a_deadlock() {
    let mut bench = Bench::new(0);
    let words = bench.upload(&[0u32; 6]);
    let fault = bench.run(tickets(|_| block_count()), &Launch::new(5, &words)).unwrap_err();
    assert_eq!((fault.kind, fault.place.unwrap().thread), (FaultKind::Deadlock, 33));
}

#[test]
fn no_launch_sees_the_records_of_earlier_ones() {
    let kernel = on_words(256, |word| {
        let (tile, thread) = (Shared::allocate(32 << 10, 16), thread_index());
        tile.offset(thread * 4).store(word(thread).load::<u32>() + 1);
        sync_block();
        word(thread).store(tile.offset((thread ^ 255) * 4).load::<u32>());
    });
    let (mut bench, launches) = (Bench::new(0), 2000);
    let (program, words) = (Program::new(kernel, Gpu::sm80(4)).unwrap(), bench.upload(&[0u32; 256]));
    let started = Instant::now();
    for _ in 0..launches {
        bench.machine.run(&program, &Launch::new(1, &words), &mut bench.memory).unwrap();
    }
    println!("a small launch: {:?}", started.elapsed() / launches);
    assert_eq!(bench.download::<u32>(words, 256), [launches; 256]);
}

#[test]
fn time_starts_again_before_it_runs_out() {
    // Each launch takes more than a seventh of all the times that there are.
    let kernel = on_words(32, |word| {
        let tile = Shared::allocate(128, 4);
        tile.offset(lane_index() * 4).store(lane_index());
        for_range(0u32, val(48_000), 1, |_| (0..100).for_each(|_| sync_warp()));
        word(lane_index()).store(tile.offset((lane_index() ^ 1) * 4).load::<u32>());
    });
    let mut bench = Bench::new(0);
    let (program, words) = (Program::new(kernel, bench.gpu).unwrap(), bench.unwritten(128));
    for _ in 0..8 {
        bench.machine.run(&program, &Launch::new(1, &words), &mut bench.memory).unwrap();
    }
    assert_eq!(bench.download::<u32>(words, 2), [1, 0]);
}
