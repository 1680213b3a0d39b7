//! Faults in threads' own accesses and barriers.

use warpblas_emu::FaultKind::*;
use warpblas_ptx::build::*;

use crate::planted::{assert_caught, blame, in_thread};

fn word(memory: Global, index: Val<u32>) -> Global {
    memory.offset((index * 4).cast::<i64>())
}

#[test]
fn global_accesses_out_of_bounds() {
    let fault = assert_caught(OutOfBounds, [1, 64], |kit| {
        let index = thread_index() + 2000;
        when(index.lt(kit.either(2048, 2049)), || blame(word(kit.fresh, index).store(index)));
    });
    let line = fault.place.unwrap().source.line();
    let text = fault.to_string();
    assert!(text.starts_with(&format!("kernel planted, block 0, thread 48, at {}:{line}: ", file!())), "{text}");
    assert!(text.ends_with("at offset 8192 of an allocation of 8192"), "{text}");
    assert_caught(OutOfBounds, [1, 32], |kit| _ = blame(kit.zeros.offset(kit.either(0, -4)).load::<u32>()));
    assert_caught(OutOfBounds, [1, 32], |kit| _ = blame(kit.zeros.offset(kit.either(8188, 8192)).atomic_add(1)));
}

#[test]
fn shared_accesses_out_of_bounds() {
    assert_caught(OutOfBounds, [1, 32], |kit| blame(kit.tile.offset(kit.either(8188, 8192)).store(val(1u32))));
    // Shared memory does not start at zero.
    assert_caught(OutOfBounds, [1, 32], |kit| blame(kit.either(kit.tile, Shared::at(val(0))).store(val(1u32))));
}

#[test]
fn misaligned_accesses() {
    assert_caught(Misaligned, [1, 32], |kit| _ = blame(kit.zeros.offset(kit.either(16, 8)).load_vector::<f32>(4)));
    assert_caught(Misaligned, [1, 32], |kit| blame(kit.tile.offset(kit.either(8, 4)).store(val(1f64))));
}

#[test]
fn reads_of_what_nothing_wrote() {
    assert_caught(Unwritten, [1, 32], |kit| {
        kit.fresh.store_vector(&vec![val(1u16); kit.either(2, 1)]);
        sync_warp();
        blame(kit.fresh.load::<u32>());
    });
    let fault = assert_caught(Unwritten, [1, 64], |kit| {
        let mine = kit.tile.offset(thread_index() * 2);
        when(thread_index().lt(kit.either(64, 63)), || mine.store(val(1u16)));
        sync_block();
        blame(mine.load::<u16>());
    });
    assert_eq!(fault.place.unwrap().thread, 63);
}

/// Each thread writes its word and reads that of thread `index ^ partner`, twice over.
fn exchange(tile: Shared, partner: u32, [before_read, after_read]: [&dyn Fn(); 2]) {
    for round in 0..2u32 {
        blame(tile.offset(thread_index() * 4).store(val(round)));
        before_read();
        blame(tile.offset((thread_index() ^ partner) * 4).load::<u32>());
        after_read();
    }
}

#[test]
fn races_between_warps() {
    let start = |tile: Shared| {
        tile.offset(thread_index() * 4).store(val(9u32));
        sync_block();
    };
    assert_caught(Race, [1, 64], |kit| {
        start(kit.tile);
        exchange(kit.tile, 32, [&kit.either(sync_block as fn(), sync_warp), &sync_block]);
    });
    assert_caught(Race, [1, 64], |kit| {
        exchange(kit.tile, 32, [&sync_block, &kit.either(sync_block as fn(), sync_warp)])
    });
    // A numbered barrier orders only the warps that meet at it.
    assert_caught(Race, [1, 128], |kit| {
        start(kit.tile);
        let in_pairs = || sync_threads(thread_index() / 64 + 1, 64);
        exchange(kit.tile, kit.either(32, 64), [&in_pairs; 2]);
    });
    assert_caught(Race, [1, 64], |kit| {
        when(lane_index().eq(0), || blame(kit.tile.offset(thread_index() * kit.either(1, 0)).store(thread_index())));
    });
}

#[test]
fn races_between_lanes() {
    assert_caught(Race, [1, 32], |kit| exchange(kit.tile, 1, [&|| kit.mend(sync_warp), &sync_warp]));
    assert_caught(Race, [1, 32], |kit| exchange(kit.tile, 1, [&sync_warp, &|| kit.mend(sync_warp)]));
    assert_caught(Race, [1, 32], |kit| blame(kit.tile.store(kit.either(val(1), lane_index()))));
    // Its own read of the word does not let a lane forget the others'.
    assert_caught(Race, [1, 32], |kit| {
        kit.tile.store(val(1u32));
        sync_warp();
        kit.tile.load::<u32>();
        kit.mend(sync_warp);
        in_thread(31, || blame(kit.tile.store(val(2u32))));
    });
}

#[test]
fn a_lane_that_arrives_alone_speaks_only_for_itself() {
    assert_caught(Race, [1, 64], |kit| {
        let (done, mine) = (Mbarrier(Shared::allocate(8, 8)), kit.tile.offset(lane_index() * 4));
        in_thread(0, || done.init(1));
        sync_block();
        let write = || {
            mine.store(val(1u32));
            kit.mend(sync_warp);
            in_thread(0, || done.arrive());
        };
        branch(thread_index().lt(32), write, || {
            done.wait(0);
            blame(mine.load::<u32>());
        });
    });
}

#[test]
fn warp_wide_instructions_in_part_of_a_warp() {
    let instructions: [fn(); 5] = [
        || _ = blame(lane_index().shuffle(0)),
        || _ = blame(elect_one()),
        || blame(sync_warp()),
        || blame(sync_threads(1, 32)),
        || blame(wgmma_commit()),
    ];
    for instruction in instructions {
        assert_caught(Divergence, [1, 64], |kit| when(thread_index().lt(kit.either(32, 31)), instruction));
    }
}

#[test]
fn deadlocks() {
    assert_caught(Deadlock, [1, 64], |kit| when(thread_index().lt(kit.either(64, 32)), || blame(sync_block())));
    assert_caught(Deadlock, [2, 32], |kit| when(cluster_rank().lt(kit.either(2, 1)), || blame(sync_cluster())));
    assert_caught(Deadlock, [1, 64], |kit| {
        kit.zeros.atomic_add(1);
        blame(kit.zeros.await_counter(kit.either(64, 65)));
    });
    assert_caught(Deadlock, [1, 32], |kit| blame(for_range(0u32, val(100), kit.either(1, 0), |_| ())));
    // This one never runs for long at a time, as each atomic lets the other warps in.
    assert_caught(Deadlock, [1, 32], |kit| {
        blame(while_loop(|| kit.zeros.atomic_add(kit.either(1, 0)).lt(99), || ()));
    });
}

#[test]
fn barriers_that_do_not_add_up() {
    assert_caught(BarrierMisuse, [1, 32], |kit| blame(sync_threads(kit.either(15, 16), 32)));
    assert_caught(BarrierMisuse, [1, 96], |kit| {
        branch(thread_index().lt(32), || blame(sync_threads(1, kit.either(96, 64))), || blame(sync_threads(1, 96)));
    });
}

#[test]
fn more_registers_than_the_block_has() {
    assert_caught(Refused, [1, 384], |kit| {
        branch(thread_index().lt(128), || release_registers(40), || blame(take_registers(kit.either(232, 240))));
    });
    assert_caught(Refused, [1, 384], |kit| blame(release_registers(kit.either(168, 176))));
}
