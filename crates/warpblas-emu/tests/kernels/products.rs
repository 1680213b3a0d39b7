//! Whole matrix products, in the shapes that real kernels have. They must raise no alarm.

use std::time::Instant;

use half::bf16;
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::bench::{Bench, matrix_map};

/// Small integers, whose products and sums are exact.
fn integers(count: u32, salt: u32) -> Vec<f32> {
    (0..count).map(|i| ((i ^ salt).wrapping_mul(2_654_435_761) >> 29) as f32 - 3.0).collect()
}

/// `A B^T`, with all three by rows.
fn product(a: &[f32], b: &[f32], k: usize) -> Vec<f32> {
    a.chunks(k).flat_map(|a| b.chunks(k).map(move |b| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() + 0.0)).collect()
}

/// 64 x 64 tiles through shared memory, with 4 x 4 sums in each thread.
fn fma_kernel(n: u32) -> Kernel {
    kernel(Header::new("fma_product", Target::Sm75, 256), |args: Param<[u64; 3]>| {
        let [a, b, c] = [0, 1, 2].map(|i| Global::at(args.get(|args| &args[i])));
        let element = |matrix: Global, row: Val<u32>, column| matrix.offset(((row * n + column) * 4).cast::<i64>());
        let tiles = [(); 2].map(|()| Shared::allocate(64 * 16 * 4, 16));
        let (thread, corner) = (thread_index(), [block_index() / (n / 64) * 64, block_index() % (n / 64) * 64]);
        let mine = [thread / 16 * 4, thread % 16 * 4];
        let sums = [[(); 4]; 4].map(|row| row.map(|()| Var::new(0f32)));
        for_range(0, val(n), 16, |k| {
            for (side, matrix) in [a, b].into_iter().enumerate() {
                let (row, column) = (thread / 4, thread % 4 * 4);
                for (i, value) in (0..).zip(element(matrix, corner[side] + row, k + column).load_vector::<f32>(4)) {
                    tiles[side].offset(((column + i) * 64 + row) * 4).store(value);
                }
            }
            sync_block();
            for step in 0..16 {
                let [x, y] = [0, 1].map(|side| tiles[side].offset((mine[side] + 64 * step) * 4).load_vector::<f32>(4));
                for (row, x) in sums.iter().zip(x) {
                    row.iter().zip(&y).for_each(|(sum, &y)| sum.set(x.mul_add(y, sum.get())));
                }
            }
            sync_block();
        });
        for (i, row) in (0..).zip(sums) {
            element(c, corner[0] + mine[0] + i, corner[1] + mine[1]).store_vector(&row.map(Var::get));
        }
    })
}

#[test]
fn a_product_through_shared_memory_is_right() {
    let (n, mut bench) = (256, Bench::new(1));
    let (a, b) = (integers(n * n, 1), integers(n * n, 77));
    let addresses = [bench.upload(&a), bench.upload(&b), bench.unwritten(4 * a.len())];
    let started = Instant::now();
    bench.run(fma_kernel(n), &Launch::new((n / 64).pow(2), &addresses)).unwrap();
    println!("{n}^3 with FMA: {:?}", started.elapsed());
    assert_eq!(bench.download::<f32>(addresses[2], a.len()), product(&a, &b, n as usize));
}

const STAGES: u32 = 3;
const STAGE_BYTES: u32 = 2 * 128 * 128;

/// A place in the ring of stages.
struct Cursor {
    tiles: Shared,
    barriers: Shared,
    count: Var<u32>,
}

impl Cursor {
    /// The next stage's memory, its full and empty barriers, and its parity.
    fn advance(&self) -> (Shared, [Mbarrier; 2], Val<u32>) {
        let count = self.count.get();
        self.count.set(count + 1);
        let barriers = [0, 8].map(|at| Mbarrier(self.barriers.offset(count % STAGES * 16 + at)));
        (self.tiles.offset(count % STAGES * STAGE_BYTES), barriers, (count / STAGES) & 1)
    }
}

/// A persistent cluster of two, with 128 x 128 tiles: a producer, two consumers, and a shared B.
fn hopper_kernel([m, n, k]: [u32; 3]) -> Kernel {
    kernel(Header { cluster: 2, ..Header::new("hopper_product", Target::Sm90a, 384) }, |_: Param<u32>| {
        let [a, b, c] = [(); 3].map(|()| Tensor::declare());
        let (tiles, out) = (Shared::allocate(STAGES * STAGE_BYTES, 1024), Shared::allocate(8 * 2048, 1024));
        let ring = Cursor { tiles, barriers: Shared::allocate(16 * STAGES, 8), count: Var::new(0) };
        let (warp, lane, rank) = (thread_index() / 32, lane_index(), cluster_rank());
        when(thread_index().eq(0), || {
            for stage in 0..STAGES {
                Mbarrier(ring.barriers.offset(16 * stage)).init(1);
                Mbarrier(ring.barriers.offset(16 * stage + 8)).init(16);
            }
            fence_barrier_init();
        });
        sync_cluster();
        await_previous_grid();
        let for_each_tile = |body: &dyn Fn(Val<u32>, Val<u32>)| {
            let across = n.div_ceil(128);
            for_range(block_index() / 2, val(m.div_ceil(256) * across), block_count() / 2, |tile| {
                body(tile / across * 256 + rank * 128, tile % across * 128);
            });
        };
        let produce = |row, column: Val<u32>| {
            for_range(0, val(k), 64, |depth| {
                let (stage, [full, empty], parity) = ring.advance();
                empty.wait(parity ^ 1);
                full.arrive_expecting(STAGE_BYTES);
                a.load([depth, row, val(0)], stage, full, None);
                b.load([depth, column + rank * 64, val(0)], stage.offset(rank * 8192 + 16384), full, Some(0b11));
            });
        };
        let consume = |row: Val<u32>, column: Val<u32>| {
            let (sums, previous) = (Accumulator::new(128), Var::new(0u32));
            let release = || when(lane.lt(2), || Mbarrier(Shared::at(previous.get())).arrive_in(lane));
            for_range(0, val(k), 64, |depth| {
                let (stage, [full, empty], parity) = ring.advance();
                full.wait(parity);
                wgmma_fence();
                for step in 0..4 {
                    let descriptors = [stage.offset((warp / 4 - 1) * 8192), stage.offset(16384)].map(|tile| {
                        (((tile.address() + 32 * step) >> 4) & 0x3FFF).cast::<u64>() | (1 << 62 | 64 << 32 | 1 << 16)
                    });
                    sums.multiply([TensorInput::BF16; 2], descriptors, [false; 2], (depth + step).ne(0));
                }
                wgmma_commit();
                wgmma_wait(1);
                when(depth.ne(0), release);
                previous.set(empty.0.address());
            });
            wgmma_wait(0);
            release();
            let buffer = out.offset((warp - 4) * 2048);
            for half in 0..2 {
                when(elect_one(), || wait_tensor_store_reads(0));
                sync_warp();
                for part in 0..4 {
                    let first = 32 * half + 8 * part;
                    let pairs =
                        [0, 2, 4, 6].map(|i| Val::round_pair::<bf16>(sums.get(first + i), sums.get(first + i + 1)));
                    store_matrices(
                        buffer.offset(lane % 16 * 128 + ((lane / 16 + 2 * part) ^ (lane % 8)) * 16),
                        pairs,
                        false,
                    );
                }
                fence_async_proxy();
                sync_warp();
                when(elect_one(), || {
                    c.store([column + 64 * half, row + (warp - 4) * 16, val(0)], buffer);
                    commit_tensor_stores();
                });
            }
        };
        branch(
            warp.lt(4),
            || {
                release_registers(40);
                when(warp.eq(0), || when(elect_one(), || for_each_tile(&produce)));
            },
            || {
                take_registers(232);
                for_each_tile(&consume);
                when(elect_one(), || wait_tensor_stores(0));
            },
        );
        sync_cluster();
    })
}

#[test]
fn a_pipelined_hopper_product_is_right_whatever_the_order() {
    let shapes = [([256, 256, 256], 4), ([300, 136, 200], 2), ([8, 8, 8], 6), ([70, 520, 72], 4)];
    // One machine for all, so that each launch meets the last one's records.
    let mut bench = Bench::new(5);
    for ([m, n, k], blocks) in shapes {
        let round = |values: &[f32]| values.iter().map(|&value| bf16::from_f32(value)).collect::<Vec<_>>();
        let (a, b) = (integers(m * k, 3), integers(n * k, 99));
        let c = bench.unwritten(2 * (m * n) as usize);
        let mut launch = Launch::new(blocks, &0u32);
        launch.tensor_maps.push(matrix_map(bench.upload(&round(&a)), [k, m], 128));
        launch.tensor_maps.push(matrix_map(bench.upload(&round(&b)), [k, n], 64));
        launch.tensor_maps.push(matrix_map(c, [n, m], 16));
        let started = Instant::now();
        bench.run(hopper_kernel([m, n, k]), &launch).unwrap_or_else(|fault| panic!("{fault}"));
        println!("{m}x{n}x{k} with wgmma: {:?}", started.elapsed());
        assert!(bench.download::<bf16>(c, (m * n) as usize) == round(&product(&a, &b, k as usize)), "{m}x{n}x{k}");
    }
}
