//! Instructions in which the lanes of a warp work together.

use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Target};

use super::Probe;
use super::sheet::Sheet;

/// Two warps, so that a lane's index differs from its thread's.
const THREADS: u32 = 64;

pub(super) fn probes() -> Vec<Probe> {
    let probe = |name, target, fill: fn(&mut Sheet)| Probe::new(name, target, THREADS, move |h| Sheet::case(h, fill));
    vec![
        probe("shuffle", Target::Sm75, shuffles),
        probe("warp_max", Target::Sm75, maxima),
        Probe::new("remote_store", Target::Sm90a, THREADS, |h| Sheet::case(Header { cluster: 2, ..h }, remote_stores)),
        probe("elect", Target::Sm90a, elections),
        probe("mma_f64_m8k4", Target::Sm80, |sheet| double_products(sheet, [8, 4])),
        probe("mma_f64_m16k4", Target::Sm90a, |sheet| double_products(sheet, [16, 4])),
        probe("mma_f64_m16k8", Target::Sm90a, |sheet| double_products(sheet, [16, 8])),
        probe("mma_f64_m16k16", Target::Sm90a, |sheet| double_products(sheet, [16, 16])),
        probe("ldmatrix", Target::Sm75, matrix_loads),
        probe("stmatrix", Target::Sm90a, matrices),
    ]
}

fn shuffles(sheet: &mut Sheet) {
    let (value_of, lane_of) = (|thread: usize| (thread as u64 + 1) * 0x1_0000_0101, |thread: usize| thread * 7 + 3);
    let (wide, lane) = (sheet.input("value", &value_of), sheet.input("lane", &|thread| lane_of(thread) as u32));
    let from = |thread: usize, lane: usize| value_of(thread / 32 * 32 + lane % 32);
    let word = wide.cast::<u32>();
    sheet.column("shuffle(5)", word.shuffle(5), &|t| from(t, 5) as u32);
    sheet.column("shuffle(lane)", word.shuffle(lane), &|t| from(t, lane_of(t)) as u32);
    sheet.column("shuffle(lane) of 64 bits", wide.shuffle(lane), &|t| from(t, lane_of(t)));
    sheet.column("shuffle_xor(lane % 32)", word.shuffle_xor(lane & 31), &|t| from(t, t ^ lane_of(t)) as u32);
    for mask in [1, 2, 4, 8, 16, 31] {
        sheet.column(&format!("shuffle_xor({mask})"), wide.shuffle_xor(mask as u32), &|t| from(t, t ^ mask));
    }
}

fn maxima(sheet: &mut Sheet) {
    let value_of = |thread: usize| (thread as u32 + 1).wrapping_mul(0x9E37_79B9);
    let largest = sheet.input("value", &value_of).warp_max();
    sheet.column("warp_max", largest, &|t| (t / 32 * 32..).take(32).map(value_of).max().expect("a warp has lanes"));
}

/// The two blocks send each other stores of every size, with the threads in reverse. The first shows what it has got.
fn remote_stores(sheet: &mut Sheet) {
    let word_of = |thread: usize, word: usize, rank: usize| (rank << 16 | word << 8 | thread) as u32;
    let words: Vec<_> =
        (0..8).map(|word| sheet.input("word", &|t| word_of(t, word, 0)) | (cluster_rank() << 16)).collect();
    let (arrived, inbox) = (Mbarrier(Shared::allocate(8, 8)), Shared::allocate(32 * THREADS, 16));
    when(thread_index().eq(0), || {
        arrived.init(1);
        fence_barrier_init();
    });
    meet_cluster();
    let (other, place) = (cluster_rank() ^ 1, inbox.offset((thread_index() ^ (THREADS - 1)) * 32));
    arrived.send(other, place, &words[..4]);
    arrived.send(other, place.offset(16), &[Val::<u64>::join(words[4], words[5])]);
    [6, 7].into_iter().for_each(|word| arrived.send(other, place.offset(4 * word), &[words[word as usize]]));
    when(thread_index().eq(0), || arrived.arrive_expecting(32 * THREADS));
    arrived.wait(0);
    when(cluster_rank().eq(0), || {
        for word in 0..8 {
            let value = inbox.offset(thread_index() * 32 + 4 * word as u32).load::<u32>();
            sheet.column(&format!("word {word}"), value, &|t| word_of(THREADS as usize - 1 - t, word, 1));
        }
    });
}

/// PTX does not say which lane wins, so neither does this.
fn elections(sheet: &mut Sheet) {
    let [first, second] = [elect_one(), elect_one()].map(|elected| elected.select(val(1u32), 0));
    let winners = [1, 2, 4, 8, 16].iter().fold(first, |sum, &mask| sum + sum.shuffle_xor(mask));
    sheet.column("lanes elected", winners, &|_| 1);
    sheet.condition("the same lane wins twice", first.eq(second), &|_| true);
}

fn matrices(sheet: &mut Sheet) {
    let pair_of = |thread: usize, matrix: usize| (matrix << 8 | thread) as u32 * 0x1_0001 + 0x8000_0000;
    let pairs = [0, 1, 2, 3].map(|matrix| sheet.input(&format!("pair {matrix}"), &|thread| pair_of(thread, matrix)));
    let rows = Shared::allocate(16 * THREADS, 16).offset(thread_index() / 32 * 512);
    // Rows go in reverse, to show that each lane's own address counts.
    store_matrices(rows.offset((lane_index() ^ 31) * 16), pairs, false);
    sync_warp();
    for (word, value) in rows.offset(lane_index() * 16).load_vector::<u32>(4).into_iter().enumerate() {
        sheet.column(&format!("word {word} of the row at the lane's index"), value, &|thread| {
            let row = 31 - thread % 32;
            pair_of(thread / 32 * 32 + row % 8 * 4 + word, row / 8)
        });
    }
    sync_warp();
    store_matrices(rows.offset(lane_index() * 16), pairs, true);
    sync_warp();
    for (word, value) in rows.offset(lane_index() * 16).load_vector::<u32>(4).into_iter().enumerate() {
        sheet.column(&format!("word {word} of that row, transposed"), value, &|thread| {
            let (matrix, row) = (thread % 32 / 8, thread % 8);
            let element = |column| pair_of(thread / 32 * 32 + column * 4 + row / 2, matrix) >> (row % 2 * 16) & 0xffff;
            element(2 * word) | element(2 * word + 1) << 16
        });
    }
}

fn matrix_loads(sheet: &mut Sheet) {
    let element = |thread: usize, column: usize| (thread << 8 | column) as u32;
    let words = [0, 1, 2, 3].map(|word| {
        sheet.input(&format!("word {word}"), &|thread| element(thread, 2 * word) | element(thread, 2 * word + 1) << 16)
    });
    let rows = Shared::allocate(16 * THREADS, 16);
    rows.offset(thread_index() * 16).store_vector(&words);
    sync_warp();
    for transposed in [false, true] {
        for (matrix, pair) in load_matrices(rows.offset((thread_index() ^ 31) * 16), transposed).into_iter().enumerate()
        {
            sheet.column(&format!("matrix {matrix}, transposed: {transposed}"), pair, &|thread| {
                let [low, high] = [0, 1].map(|half| {
                    let (line, along) = (thread % 32 / 4, thread % 4 * 2 + half);
                    let (row, column) = if transposed { (along, line) } else { (line, along) };
                    element((thread / 32 * 32 + 8 * matrix + row) ^ 31, column)
                });
                low | high << 16
            });
        }
    }
}

/// No sum here is exact, so this also shows the order and the rounding of the additions.
fn double_products(sheet: &mut Sheet, [m, k]: [usize; 2]) {
    let value = |register: usize, thread: usize| {
        (f64::from((register * 64 + thread) as u32 * 7919 % 1009) - 500.5) / 7.0 / f64::from(1 << (thread % 5 * 4))
    };
    let (first_b, first_c) = (m * k / 32, m * k / 32 + k / 4);
    let inputs: Vec<_> =
        (0..first_c + m / 4).map(|i| sheet.input(&format!("input {i}"), &|thread| value(i, thread))).collect();
    for (i, sum) in mma_f64(&inputs[..first_b], &inputs[first_b..first_c], &inputs[first_c..]).into_iter().enumerate() {
        sheet.column(&format!("sum {i}"), sum, &|thread| {
            let (row_start, col_start) = (thread / 4 * 4, thread / 32 * 32 + (thread % 4 * 2 + i % 2) * 4);
            (0..k).fold(value(first_c + i, thread), |sum, k| {
                let a = value(k / 4 * (m / 8) + i / 2, row_start + k % 4);
                a.mul_add(value(first_b + k / 4, col_start + k % 4), sum)
            })
        });
    }
}
