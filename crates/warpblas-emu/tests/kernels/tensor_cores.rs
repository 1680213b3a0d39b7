//! How tensor cores round.

use half::bf16;
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Target};

use crate::bench::{Bench, matrix_map};

/// Adds up to four steps of up to 16 terms, each of them a product with 1.
fn sum(steps: &[&[f32]]) -> f32 {
    let kernel = kernel(Header::new("sum", Target::Sm90a, 128), |args: Param<[u64; 1]>| {
        let (tile, loaded) = (Shared::allocate(8192, 1024), Mbarrier(Shared::allocate(8, 8)));
        when(thread_index().eq(0), || {
            loaded.init(1);
            fence_barrier_init();
            loaded.arrive_expecting(8192);
            Tensor::declare().load([val(0); 3], tile, loaded, None);
        });
        sync_block();
        loaded.wait(0);
        let sums = Accumulator::new(8);
        wgmma_fence();
        for step in 0..4 {
            let descriptor = ((tile.address() + 32 * step) >> 4).cast::<u64>() | (1 << 62 | 64 << 32);
            sums.multiply([TensorInput::BF16; 2], [descriptor; 2], [false; 2], val(step > 0));
        }
        wgmma_commit();
        wgmma_wait(0);
        when(thread_index().eq(0), || Global::at(args.get(|args| &args[0])).store(sums.get(1)));
    });
    // The terms are row 0, and row 1 is all ones.
    let mut rows = [[bf16::ZERO; 64], [bf16::ONE; 64]];
    for (slots, terms) in rows[0].chunks_mut(16).zip(steps) {
        slots.iter_mut().zip(*terms).for_each(|(slot, &term)| *slot = bf16::from_f32(term));
    }
    let mut bench = Bench::new(0);
    let result = bench.unwritten(4);
    let mut launch = Launch::new(1, &result);
    launch.tensor_maps.push(matrix_map(bench.upload(&rows), [64, 2], 64));
    bench.run(kernel, &launch).unwrap();
    bench.download(result, 1)[0]
}

fn bit(place: i32) -> f32 {
    2f32.powi(-place)
}

#[test]
fn a_sum_is_cut_toward_zero_where_f32_would_round_up() {
    assert_eq!(1.0 + 1.5 * bit(24), 1.0 + bit(23));
    assert_eq!(sum(&[&[1.0], &[1.5 * bit(24)]]), 1.0);
    assert_eq!(sum(&[&[-1.0, -1.5 * bit(24)]]), -1.0);
    assert_eq!(sum(&[&[1.0, -bit(25)]]), 1.0 - bit(24));
}

#[test]
fn terms_keep_two_bits_below_the_largest_ones_last() {
    assert_eq!(sum(&[&[1.0], &[bit(25); 16]]), 1.0 + bit(21));
    assert_eq!(sum(&[&[1.0], &[bit(26); 16]]), 1.0);
    assert_eq!(sum(&[&[1.0], &[-bit(26); 16]]), 1.0);
    // The small term is lost even though the large ones cancel; in a later step it is not.
    assert_eq!(sum(&[&[1.0, -1.0, bit(26)]]), 0.0);
    assert_eq!(sum(&[&[1.0, -1.0], &[bit(26)]]), bit(26));
}

#[test]
fn the_ends_of_the_range_follow_ieee() {
    assert_eq!(sum(&[&[2f32.powi(127); 2]]), f32::INFINITY);
    assert_eq!(sum(&[&[f32::NEG_INFINITY], &[1.0]]), f32::NEG_INFINITY);
    assert!(sum(&[&[f32::INFINITY], &[f32::NEG_INFINITY]]).is_nan());
    assert!(sum(&[&[f32::NAN, 1.0]]).is_nan());
    let subnormal = f32::MIN_POSITIVE / 64.0;
    assert_eq!(sum(&[&[subnormal; 3]]), 3.0 * subnormal);
}
