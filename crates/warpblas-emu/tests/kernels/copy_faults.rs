//! Faults in the use of mbarriers, TMA and wgmma.

use warpblas_emu::FaultKind::*;
use warpblas_ptx::build::*;

use crate::planted::{Kit, assert_caught, blame, in_thread};

fn origin() -> [Val<u32>; 3] {
    [val(0); 3]
}

fn ready_barrier(arrivals: u32) -> Mbarrier {
    let barrier = Mbarrier(Shared::allocate(8, 8));
    in_thread(0, || {
        barrier.init(arrivals);
        fence_barrier_init();
    });
    sync_cluster();
    barrier
}

fn start_load(kit: &Kit, loaded: Mbarrier) {
    in_thread(0, || {
        loaded.arrive_expecting(8192);
        blame(kit.zeros_tensor.load(origin(), kit.tile, loaded, None));
    });
}

/// Gives the barrier, whose phase 0 has ended.
fn load_tile(kit: &Kit) -> Mbarrier {
    let loaded = ready_barrier(1);
    start_load(kit, loaded);
    loaded.wait(0);
    loaded
}

fn fill_tile(kit: &Kit, threads: u32) {
    for_range(thread_index() * 4, val(8192), 4 * threads, |at| blame(kit.tile.offset(at).store(at)));
}

fn start_store(kit: &Kit) {
    in_thread(0, || {
        blame(kit.fresh_tensor.store(origin(), kit.tile));
        commit_tensor_stores();
    });
}

fn descriptor(tile: Shared) -> Val<u64> {
    ((tile.address() >> 4) & 0x3FFF).cast::<u64>() | (1 << 62 | 64 << 32)
}

fn start_product(kit: &Kit, sums: &Accumulator) {
    blame(sums.multiply([TensorInput::BF16; 2], [descriptor(kit.tile); 2], [false; 2], val(false)));
    wgmma_commit();
}

#[test]
fn a_loaded_tile_is_used_before_the_wait() {
    assert_caught(MissingWait, [1, 64], |kit| {
        let loaded = ready_barrier(1);
        start_load(kit, loaded);
        sync_block();
        kit.mend(|| loaded.wait(0));
        blame(kit.tile.load::<u32>());
        loaded.wait(0);
    });
    // One lane's wait says nothing to the others.
    assert_caught(MissingWait, [1, 32], |kit| {
        let loaded = ready_barrier(1);
        start_load(kit, loaded);
        in_thread(0, || loaded.wait(0));
        kit.mend(sync_warp);
        blame(kit.tile.load::<u32>());
    });
    // Too few bytes are expected, so the phase can end before the second copy does.
    assert_caught(MissingWait, [1, 32], |kit| {
        let (loaded, second) = (ready_barrier(1), Shared::allocate(8192, 1024));
        in_thread(0, || {
            loaded.arrive_expecting(kit.either(16384, 8192));
            for tile in [kit.tile, second] {
                kit.zeros_tensor.load(origin(), tile, loaded, None);
            }
        });
        loaded.wait(0);
        blame(second.load::<u32>());
    });
}

#[test]
fn a_tile_is_loaded_again_while_threads_read_it() {
    assert_caught(Race, [1, 32], |kit| {
        let loaded = load_tile(kit);
        kit.tile.offset(lane_index() * 4).load::<u32>();
        fence_async_proxy();
        kit.mend(sync_warp);
        start_load(kit, loaded);
        loaded.wait(1);
    });
}

#[test]
fn a_stage_that_threads_have_read_is_refilled_with_no_fence() {
    let refill = |kit: &Kit, read: &dyn Fn(), by_producer: &dyn Fn()| {
        let (emptied, loaded) = (ready_barrier(1), load_tile(kit));
        when(thread_index().ge(32), || {
            read();
            kit.mend(fence_async_proxy);
            sync_warp();
            in_thread(32, || emptied.arrive());
        });
        emptied.wait(0);
        by_producer();
        // Nobody may still be waiting for the first phase when the second ends.
        sync_block();
        start_load(kit, loaded);
        loaded.wait(1);
    };
    assert_caught(MissingFence, [1, 64], |kit| refill(kit, &|| _ = kit.tile.offset(8188).load::<u32>(), &|| ()));
    assert_caught(MissingFence, [1, 64], |kit| refill(kit, &|| _ = load_matrices(kit.tile, false), &|| ()));
    // The producer's own fence does not wait for another warp's loads.
    assert_caught(MissingFence, [1, 64], |kit| {
        refill(kit, &|| _ = kit.tile.load::<u32>(), &|| when(thread_index().lt(32), fence_async_proxy));
    });
    // A store that is still on its way could land on top of the new tile.
    assert_caught(MissingFence, [1, 64], |kit| refill(kit, &|| kit.tile.store(val(1u32)), &|| ()));
}

#[test]
fn tma_reads_global_memory_that_its_own_grid_wrote() {
    assert_caught(MissingFence, [1, 32], |kit| {
        kit.either(kit.fresh, kit.zeros).store(val(0u32));
        load_tile(kit);
    });
}

#[test]
fn a_relaxed_cluster_barrier_orders_no_access() {
    assert_caught(Race, [1, 64], |kit| {
        in_thread(0, || kit.tile.store(val(1u32)));
        kit.either(sync_cluster as fn(), meet_cluster)();
        blame(kit.tile.load::<u32>());
    });
    assert_caught(EarlyExit, [2, 32], |kit| {
        let barrier = ready_barrier(1);
        in_thread(0, || blame(barrier.arrive_in(cluster_rank() ^ 1)));
        kit.mend(|| barrier.wait(0));
        meet_cluster();
    });
}

#[test]
fn a_stored_tile_is_written_before_the_wait() {
    let rewrite = |kit: &Kit, wait: &dyn Fn()| {
        fill_tile(kit, 32);
        fence_async_proxy();
        sync_warp();
        start_store(kit);
        wait();
        fill_tile(kit, 32);
    };
    assert_caught(MissingWait, [1, 32], |kit| {
        rewrite(kit, &|| {
            in_thread(0, || wait_tensor_store_reads(kit.either(0, 1)));
            sync_warp();
        });
    });
    assert_caught(MissingWait, [1, 32], |kit| {
        rewrite(kit, &|| {
            in_thread(0, || wait_tensor_store_reads(0));
            kit.mend(sync_warp);
        });
    });
}

#[test]
fn a_stores_data_is_read_before_it_has_landed() {
    assert_caught(Unwritten, [1, 32], |kit| {
        load_tile(kit);
        start_store(kit);
        in_thread(0, || {
            kit.either(wait_tensor_stores as fn(u32), wait_tensor_store_reads)(0);
            blame(kit.fresh.load::<u32>());
        });
    });
}

#[test]
fn a_products_registers_or_tiles_are_used_before_the_wait() {
    assert_caught(MissingWait, [1, 128], |kit| {
        let (first, second) = (Accumulator::new(8), Accumulator::new(8));
        load_tile(kit);
        wgmma_fence();
        start_product(kit, &first);
        start_product(kit, &second);
        wgmma_wait(1);
        blame(kit.either(&first, &second).get(3));
        wgmma_wait(0);
    });
    assert_caught(MissingWait, [1, 128], |kit| {
        let (loaded, sums) = (load_tile(kit), Accumulator::new(8));
        wgmma_fence();
        start_product(kit, &sums);
        // Each warp's wait speaks for itself alone.
        when(thread_index().lt(kit.either(128, 96)), || wgmma_wait(0));
        sync_block();
        start_load(kit, loaded);
        loaded.wait(1);
    });
}

#[test]
fn missing_fences() {
    assert_caught(MissingFence, [1, 128], |kit| {
        fill_tile(kit, 128);
        kit.mend(fence_async_proxy);
        sync_block();
        wgmma_fence();
        start_product(kit, &Accumulator::new(8));
        wgmma_wait(0);
    });
    assert_caught(MissingFence, [1, 32], |kit| {
        fence_async_proxy();
        fill_tile(kit, 32);
        sync_warp();
        kit.mend(|| in_thread(0, fence_async_proxy));
        start_store(kit);
        wait_tensor_stores(0);
    });
    assert_caught(MissingFence, [1, 128], |kit| {
        let sums = Accumulator::new(8);
        load_tile(kit);
        wgmma_fence();
        sums.clear();
        kit.mend(wgmma_fence);
        start_product(kit, &sums);
        wgmma_wait(0);
    });
    assert_caught(MissingFence, [1, 32], |kit| {
        let loaded = Mbarrier(Shared::allocate(8, 8));
        in_thread(0, || loaded.init(1));
        kit.mend(fence_barrier_init);
        sync_cluster();
        start_load(kit, loaded);
        loaded.wait(0);
    });
}

#[test]
fn a_block_ends_too_soon() {
    assert_caught(EarlyExit, [1, 32], |kit| {
        let loaded = ready_barrier(1);
        start_load(kit, loaded);
        kit.mend(|| loaded.wait(0));
    });
    assert_caught(EarlyExit, [1, 32], |kit| {
        load_tile(kit);
        start_store(kit);
        kit.mend(|| wait_tensor_store_reads(0));
    });
    assert_caught(EarlyExit, [2, 32], |kit| {
        let barrier = ready_barrier(1);
        in_thread(0, || blame(barrier.arrive_in(cluster_rank() ^ 1)));
        kit.mend(sync_cluster);
    });
    assert_caught(EarlyExit, [2, 32], |kit| {
        let (loaded, leads) = (ready_barrier(1), cluster_rank().eq(0));
        in_thread(0, || {
            loaded.arrive_expecting(8192);
            when(leads, || blame(kit.zeros_tensor.load(origin(), kit.tile, loaded, Some(0b11))));
        });
        when(leads | kit.mended, || loaded.wait(0));
    });
}

#[test]
fn misused_mbarriers() {
    assert_caught(Unwritten, [2, 32], |kit| {
        let barrier = Mbarrier(Shared::allocate(8, 8));
        in_thread(0, || barrier.init(1));
        kit.either(sync_cluster as fn(), sync_block)();
        in_thread(0, || blame(barrier.arrive_in(cluster_rank() ^ 1)));
        sync_cluster();
    });
    assert_caught(OutOfBounds, [2, 32], |kit| {
        blame(ready_barrier(64).arrive_in(val(kit.either(1, 2))));
        sync_cluster();
    });
    assert_caught(BarrierMisuse, [1, 32], |kit| blame(ready_barrier(kit.either(32, 1)).arrive_expecting(16)));
    assert_caught(BarrierMisuse, [1, 32], |kit| blame(kit.either(kit.tile, ready_barrier(1).0).store(val(0u32))));
    assert_caught(Deadlock, [1, 32], |kit| {
        let barrier = ready_barrier(kit.either(32, 33));
        barrier.arrive();
        blame(barrier.wait(0));
    });
}

#[test]
fn boxes_in_the_wrong_place() {
    let load = |kit: &Kit, tensor: Tensor, column: u32, offset: u32| {
        let loaded = ready_barrier(1);
        let tile = Shared::allocate(8192 + 128, 1024).offset(offset);
        in_thread(0, || {
            loaded.arrive_expecting(8192);
            blame(tensor.load([val(column), val(0), val(0)], tile, loaded, None));
        });
        loaded.wait(0);
        kit.mend(|| _ = tile.load::<u32>());
    };
    assert_caught(Misaligned, [1, 32], |kit| load(kit, kit.zeros_tensor, 0, kit.either(128, 64)));
    assert_caught(Misaligned, [1, 32], |kit| load(kit, kit.zeros_tensor, kit.either(8, 4), 0));
    assert_caught(OutOfBounds, [1, 32], |kit| load(kit, kit.zeros_tensor, 0, kit.either(128, 256)));
    assert_caught(Unwritten, [1, 32], |kit| load(kit, kit.fresh_tensor, kit.either(64, 56), 0));
}

#[test]
fn products_that_cannot_run() {
    assert_caught(Divergence, [1, 256], |kit| {
        load_tile(kit);
        when(thread_index().lt(kit.either(128, 160)), || {
            wgmma_fence();
            start_product(kit, &Accumulator::new(8));
            wgmma_wait(0);
        });
    });
    assert_caught(Unmodelled, [1, 128], |kit| {
        load_tile(kit);
        wgmma_fence();
        let narrower_swizzle = descriptor(kit.tile) ^ kit.either(0, 3 << 62);
        blame(Accumulator::new(8).multiply([TensorInput::BF16; 2], [narrower_swizzle; 2], [false; 2], val(false)));
        wgmma_commit();
        wgmma_wait(0);
    });
}

/// Each block's first thread sends a word to the other's tile, and its own barrier expects one.
fn exchange_words(kit: &Kit, arrived: Mbarrier) {
    in_thread(0, || {
        blame(arrived.send(cluster_rank() ^ 1, kit.tile, &[cluster_rank()]));
        arrived.arrive_expecting(4);
    });
}

#[test]
fn a_remote_store_is_read_before_the_wait() {
    assert_caught(MissingWait, [2, 32], |kit| {
        let arrived = ready_barrier(1);
        exchange_words(kit, arrived);
        sync_cluster();
        kit.mend(|| arrived.wait(0));
        blame(kit.tile.load::<u32>());
        arrived.wait(0);
    });
}

#[test]
fn a_remote_store_overwrites_what_is_still_being_read() {
    assert_caught(Race, [2, 32], |kit| {
        let [first, second] = [(); 2].map(|()| ready_barrier(1));
        exchange_words(kit, first);
        first.wait(0);
        sync_cluster();
        blame(kit.tile.load::<u32>());
        if kit.mended {
            sync_cluster()
        } else {
            meet_cluster()
        }
        exchange_words(kit, second);
        second.wait(0);
    });
}

#[test]
fn a_block_ends_before_a_remote_store_has_reached_it() {
    assert_caught(EarlyExit, [2, 32], |kit| {
        let arrived = ready_barrier(1);
        exchange_words(kit, arrived);
        kit.mend(|| arrived.wait(0));
    });
}

#[test]
fn only_a_full_cluster_barrier_orders_global_memory_between_its_blocks() {
    assert_caught(Race, [2, 32], |kit| {
        when((cluster_rank() | thread_index()).eq(0), || blame(kit.zeros.store(val(1u32))));
        if kit.mended {
            sync_cluster()
        } else {
            meet_cluster()
        }
        when(cluster_rank().eq(1), || _ = blame(kit.zeros.load::<u32>()));
    });
}
