//! Faults in the use of `cp.async`, `ldmatrix` and single bytes.

use warpblas_emu::FaultKind::*;
use warpblas_ptx::build::*;

use crate::planted::{Kit, assert_caught, blame, in_thread};

/// The chunk of the thread whose index differs from this one's by `partner`.
fn chunk(kit: &Kit, partner: u32) -> Shared {
    kit.tile.offset((thread_index() ^ partner) * 16)
}

#[track_caller]
fn copy(kit: &Kit, dst: Shared) {
    copy_async(dst, kit.zeros, 16, None);
}

fn finish() {
    commit_copies();
    wait_copies(0);
}

#[test]
fn a_barrier_does_not_stand_in_for_the_wait() {
    assert_caught(MissingWait, [1, 64], |kit| {
        copy(kit, chunk(kit, 0));
        commit_copies();
        copy(kit, chunk(kit, 64));
        commit_copies();
        wait_copies(kit.either(1, 2));
        sync_block();
        blame(chunk(kit, 32).load::<u32>());
        wait_copies(0);
    });
}

#[test]
fn a_wait_covers_only_the_threads_own_committed_copies() {
    assert_caught(MissingWait, [1, 32], |kit| {
        copy(kit, chunk(kit, 0));
        kit.mend(commit_copies);
        wait_copies(0);
        blame(chunk(kit, 0).load::<u32>());
    });
    assert_caught(Race, [1, 32], |kit| {
        copy(kit, chunk(kit, 0));
        finish();
        kit.mend(sync_warp);
        blame(load_matrices(chunk(kit, 1), false));
    });
}

#[test]
fn a_copy_over_what_others_still_read() {
    assert_caught(Race, [1, 64], |kit| {
        chunk(kit, 0).store(val(1u32));
        sync_block();
        blame(chunk(kit, 32).load::<u32>());
        kit.mend(sync_block);
        blame(copy(kit, chunk(kit, 0)));
        finish();
    });
}

#[test]
fn an_mbarrier_publishes_only_the_copies_before_the_arrival() {
    assert_caught(MissingWait, [1, 64], |kit| {
        let done = Mbarrier(Shared::allocate(8, 8));
        in_thread(0, || done.init(64));
        sync_block();
        copy(kit, chunk(kit, 0));
        done.arrive_after_copies();
        copy(kit, chunk(kit, 64));
        done.wait(0);
        blame(chunk(kit, kit.either(32, 96)).load::<u32>());
        finish();
    });
}

#[test]
fn what_a_thread_copied_needs_a_proxy_fence() {
    assert_caught(MissingFence, [1, 512], |kit| {
        copy(kit, chunk(kit, 0));
        finish();
        kit.mend(fence_async_proxy);
        sync_block();
        in_thread(0, || {
            blame(kit.fresh_tensor.store([val(0); 3], kit.tile));
            commit_tensor_stores();
            wait_tensor_stores(0);
        });
    });
}

#[test]
fn copies_that_are_misplaced_or_abandoned() {
    let copy_from = |kit: &Kit, offset: i64, count: u32| {
        blame(copy_async(chunk(kit, 0), kit.zeros.offset(offset), 16, Some(val(count))));
        finish();
    };
    assert_caught(OutOfBounds, [1, 32], |kit| copy_from(kit, 8192, kit.either(0, 1)));
    assert_caught(OutOfBounds, [1, 32], |kit| copy_from(kit, 0, kit.either(16, 17)));
    assert_caught(Misaligned, [1, 32], |kit| copy_from(kit, kit.either(16, 8), 8));
    assert_caught(EarlyExit, [1, 32], |kit| {
        blame(copy(kit, chunk(kit, 0)));
        kit.mend(finish);
    });
    assert_caught(Divergence, [1, 32], |kit| when(lane_index().lt(kit.either(32, 31)), || blame(commit_copies())));
}

#[test]
fn neighbouring_bytes_are_told_apart() {
    assert_caught(Race, [1, 64], |kit| {
        blame(kit.tile.offset(thread_index() / kit.either(1, 2)).store_byte(thread_index()));
    });
    assert_caught(Unwritten, [1, 32], |kit| {
        chunk(kit, 0).store_byte(val(1));
        blame(chunk(kit, 0).offset(kit.either(0, 1)).load_byte());
    });
}
