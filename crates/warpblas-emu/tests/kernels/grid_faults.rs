//! Faults between the blocks of a grid, and between one grid and the next.

use warpblas_emu::FaultKind::*;
use warpblas_ptx::build::*;

use crate::planted::{Kit, assert_caught, assert_caught_in_grid, blame, in_thread};

const BLOCKS: u32 = 3;

/// A word of the zeros. The first ones are left to be counters.
fn word(kit: &Kit, index: Val<u32>) -> Global {
    kit.zeros.offset((index * 4 + 64).cast::<i64>())
}

fn is_last(counter: Global) -> Val<bool> {
    counter.atomic_add(1).eq(BLOCKS - 1)
}

#[test]
fn two_blocks_write_one_place() {
    let fault = assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        blame(word(kit, block_index() * kit.either(32, 31) + thread_index()).store(block_index()));
    });
    assert!(fault.detail.contains("races with a write by block") && fault.detail.contains("grid_faults.rs"), "{fault}");
    // Neighbouring bytes of one word are apart, until a wider store covers both.
    assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        blame(kit.zeros.offset(block_index().cast::<i64>()).store_byte(val(1)));
        when(block_index().eq(0) & val(!kit.mended), || in_thread(0, || blame(kit.zeros.store(val(0u16)))));
    });
}

#[test]
fn a_block_overwrites_what_another_reads() {
    assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        let old = blame(word(kit, (block_index() ^ 1) * 32 + thread_index()).load::<u32>());
        blame(word(kit, (block_index() + kit.either(2, 0)) * 32 + thread_index()).store(old + 1));
    });
    assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        blame(copy_async(kit.tile.offset(thread_index() * 4), word(kit, (block_index() ^ 1) * 32), 4, None));
        commit_copies();
        wait_copies(0);
        blame(word(kit, (block_index() + kit.either(2, 0)) * 32 + thread_index()).store(val(1u32)));
    });
}

#[test]
fn two_blocks_store_one_box() {
    assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        for_range(thread_index() * 4, val(8192), 128, |at| kit.tile.offset(at).store(at));
        fence_async_proxy();
        sync_warp();
        in_thread(0, || {
            blame(kit.fresh_tensor.store([val(0), block_index() * kit.either(64, 63), val(0)], kit.tile));
            commit_tensor_stores();
            wait_tensor_store_reads(0);
        });
    });
}

#[test]
fn a_ticket_publishes_only_what_was_ordered_before_it() {
    assert_caught_in_grid(Race, [BLOCKS, 1, 64], |kit| {
        in_thread(32, || blame(word(kit, block_index()).store(val(1u32))));
        kit.mend(sync_block);
        in_thread(0, || {
            when(is_last(kit.zeros), || (0..BLOCKS).for_each(|block| _ = blame(word(kit, val(block)).load::<u32>())));
        });
    });
}

#[test]
fn only_the_thread_that_waits_for_a_counter_sees_what_it_publishes() {
    assert_caught_in_grid(Race, [BLOCKS, 1, 64], |kit| {
        in_thread(0, || {
            blame(word(kit, block_index()).store(val(1u32)));
            kit.zeros.atomic_add(1);
            kit.zeros.await_counter(BLOCKS);
        });
        kit.mend(sync_block);
        in_thread(32, || _ = blame(word(kit, (block_index() + 1) % BLOCKS).load::<u32>()));
    });
}

#[test]
fn a_relaxed_flag_orders_nothing() {
    assert_caught_in_grid(Race, [2, 1, 32], |kit| {
        let send = || {
            word(kit, val(0)).store(val(1u32));
            if kit.mended { _ = kit.zeros.atomic_add(1) } else { kit.zeros.atomic_or(1) }
        };
        let receive = || {
            kit.zeros.await_counter(1);
            blame(word(kit, val(0)).load::<u32>());
        };
        in_thread(0, || branch(block_index().eq(0), send, receive));
    });
}

#[test]
fn order_passes_along_a_chain_of_counters() {
    assert_caught_in_grid(Race, [BLOCKS, 1, 32], |kit| {
        let counter = |block: Val<u32>| kit.zeros.offset((block * 4).cast::<i64>());
        in_thread(0, || {
            when(block_index().eq(0), || blame(word(kit, val(0)).store(val(1u32))));
            // Without the middle block's wait, the chain is broken.
            when(block_index().ge(kit.either(1, 2)), || counter(block_index() - 1).await_counter(1));
            when(block_index().eq(2), || _ = blame(word(kit, val(0)).load::<u32>()));
            counter(block_index()).atomic_add(1);
        });
    });
}

#[test]
fn a_counter_is_cleared_while_others_add_to_it() {
    assert_caught_in_grid(Race, [BLOCKS, 1, 32], |kit| {
        in_thread(0, || {
            let taken = blame(kit.zeros.atomic_add(1));
            when(taken.eq(kit.either(BLOCKS - 1, 0)), || blame(kit.zeros.store(val(0u32))));
        });
    });
}

#[test]
fn warps_of_one_block_race_in_global_memory() {
    assert_caught(Race, [1, 64], |kit| {
        let other = blame(word(kit, thread_index() ^ 32).load::<u32>());
        kit.mend(sync_block);
        blame(word(kit, thread_index()).store(other + 1));
    });
}

#[test]
fn global_memory_before_the_previous_grid_is_awaited() {
    assert_caught(EarlyAccess, [1, 64], |kit| {
        in_thread(0, await_previous_grid);
        kit.mend(sync_block);
        blame(kit.zeros.load::<u32>());
    });
}

#[test]
fn the_next_grid_is_released_before_the_previous_is_awaited() {
    assert_caught(EarlyRelease, [1, 64], |kit| {
        kit.mend(await_previous_grid);
        blame(release_next_grid());
        await_previous_grid();
    });
    // One thread is enough to release it.
    assert_caught(EarlyRelease, [1, 64], |kit| {
        in_thread(0, await_previous_grid);
        kit.mend(sync_block);
        blame(release_next_grid());
    });
    // So is the end of the block.
    assert_caught(EarlyRelease, [1, 32], |kit| {
        when(block_index().eq(kit.either(0, 1)), || blame(await_previous_grid()));
    });
}
