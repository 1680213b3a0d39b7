//! Single bytes, atomics and `cp.async`.

use warpblas_ptx::build::*;
use warpblas_ptx::ir::Target;

use super::Probe;
use super::case::at;
use super::sheet::Sheet;

const THREADS: u32 = 64;

pub(super) fn probes() -> Vec<Probe> {
    let probe = |name, target, fill: fn(&mut Sheet)| Probe::new(name, target, THREADS, move |h| Sheet::case(h, fill));
    vec![
        probe("bytes", Target::Sm75, bytes),
        probe("atomics", Target::Sm75, atomics),
        probe("cp_async", Target::Sm80, |sheet| copies(sheet, false)),
        probe("cp_async_mbarrier", Target::Sm80, |sheet| copies(sheet, true)),
    ]
}

fn bytes(sheet: &mut Sheet) {
    let value_of = |thread: usize| 0x1234_5600 + 5 * thread as u32;
    let (value, thread) = (sheet.input("value", &value_of), thread_index());
    let (global, shared) = (sheet.memory(&[0; THREADS as usize]), Shared::allocate(THREADS, 4));
    at(global, thread).store_byte(value);
    shared.offset(thread).store_byte(value);
    sync_block();
    let opposite = |thread: usize| value_of(thread ^ 63) & 0xFF;
    sheet.column("the opposite global byte", at(global, thread ^ 63).load_byte(), &opposite);
    sheet.column("the opposite shared byte", shared.offset(thread ^ 63).load_byte(), &opposite);
}

fn atomics(sheet: &mut Sheet) {
    let value_of = |thread: usize| (thread as u32).wrapping_mul(0x9E37_79B9) & 0x8421_8421;
    let (value, words) = (sheet.input("value", &value_of), sheet.memory(&[0; 64]));
    let mine = at(words, thread_index() % 8 * 8);
    mine.atomic_max(value);
    mine.offset(4).atomic_or(value);
    sync_block();
    let peers = |thread: usize| (thread % 8..THREADS as usize).step_by(8).map(value_of);
    sheet.column("the largest", mine.load(), &|thread| peers(thread).fold(0, u32::max));
    sheet.column("all the bits", mine.offset(4).load(), &|thread| peers(thread).fold(0, |all, bits| all | bits));
}

/// Each size of copy, whole and with every count of source bytes. A thread reads back what another warp copied.
fn copies(sheet: &mut Sheet, on_mbarrier: bool) {
    let byte_at = |offset: usize| (offset % 251 + 1) as u8;
    let source = sheet.memory(&(0..16 * THREADS as usize).map(byte_at).collect::<Vec<_>>());
    let (thread, done) = (thread_index(), Mbarrier(Shared::allocate(8, 8)));
    when(thread.eq(0), || done.init(THREADS));
    sync_block();
    let copies = [4, 8, 16].map(|bytes| {
        let [whole, part] = [(); 2].map(|()| Shared::allocate(bytes * THREADS, 16));
        let (src, count) = (at(source, thread * bytes), thread % (bytes + 1));
        copy_async(whole.offset(thread * bytes), src, bytes, None);
        // A copy that reads nothing is given an address that is neither mapped nor aligned.
        let src = Global::at(count.eq(0).select(val(6), src.address()));
        copy_async(part.offset(thread * bytes), src, bytes, Some(count));
        commit_copies();
        (bytes, [whole, part])
    });
    if on_mbarrier {
        done.arrive_after_copies();
        done.wait(0);
    } else {
        wait_copies(0);
        sync_block();
    }
    for (bytes, places) in copies {
        for (place, is_whole) in places.into_iter().zip([true, false]) {
            let words = place.offset((thread ^ 32) * bytes).load_vector::<u32>(bytes as usize / 4);
            for (word, value) in words.into_iter().enumerate() {
                let name = format!("word {word} of {bytes} bytes, {}", if is_whole { "whole" } else { "in part" });
                sheet.column(&name, value, &|thread| {
                    let (copier, bytes) = (thread ^ 32, bytes as usize);
                    let count = if is_whole { bytes } else { copier % (bytes + 1) };
                    let byte = |i: usize| if i < count { byte_at(copier * bytes + i) } else { 0 };
                    u32::from_le_bytes([0, 1, 2, 3].map(|i| byte(4 * word + i)))
                });
            }
        }
    }
}
