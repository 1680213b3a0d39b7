//! The tiled product's sums on the `f64` tensor cores.
//!
//! Eight warps stand two down and four across the tile. It does not matter which rows and columns an mma
//! takes for its own, so a lane's are those that one 16-byte read brings: two real ones, or one complex one.

use warpblas_ptx::build::*;

use super::Tiled;
use crate::parts::{Number, Precision};

/// The first row (side 0) or column (side 1) of the thread's warp.
fn warp_start(shape: Tiled, side: usize) -> Val<u32> {
    let warp = thread_index() / 32;
    if side == 0 { warp % 2 * (shape.tile() / 2) } else { warp / 2 * (shape.tile() / 4) }
}

/// The thread's first row or column in the tile, and the way from there to each of its own.
pub(super) fn own_indices(shape: Tiled, side: usize) -> (Val<u32>, Vec<u32>) {
    let run = 16 / shape.number_bytes();
    let (place, length) = if side == 0 { (lane_index() / 4, run) } else { (lane_index() % 4, 2 * run) };
    let offsets = (0..shape.share()).map(|own| own / length * 8 * run + own % length);
    (warp_start(shape, side) + place * length, offsets.collect())
}

/// Adds the products of the four k at `slices` to a thread's sums, which run down its columns.
pub(super) fn multiply<F: Precision>(shape: Tiled, slices: [Shared; 2], totals: &mut [Number<F>]) {
    let (lane, share, run) = (lane_index(), shape.share() as usize, 16 / shape.number_bytes() as usize);
    let [a, b] = [(0, share), (1, share / 2)].map(|(side, count)| {
        let own = slices[side]
            .offset(lane % 4 * shape.pitch() + warp_start(shape, side) * shape.number_bytes() + lane / 4 * 16);
        (0..(count / run) as u32).flat_map(|index| shape.read_run::<F>(own.offset(index * 8 * 16))).collect::<Vec<_>>()
    });
    for (column, b) in b.into_iter().enumerate() {
        for (pair, a) in a.chunks(2).enumerate() {
            let places =
                [0, 1, 2, 3].map(|i| (column / run * 2 * run + i % 2 * run + column % run) * share + 2 * pair + i / 2);
            let old = places.map(|place| totals[place]);
            let re = mma([a[0].re, a[1].re], b.re, old.map(|sum| sum.re));
            let new = match b.im {
                None => re.map(|re| Number { re, im: None }),
                Some(b_im) => {
                    let imaginary = |number: Number<F>| number.parts()[1];
                    let a_im = [a[0], a[1]].map(imaginary);
                    let (re, im) =
                        (mma(a_im, -b_im, re), mma(a_im, b.re, mma([a[0].re, a[1].re], b_im, old.map(imaginary))));
                    [0, 1, 2, 3].map(|i| Number { re: re[i], im: Some(im[i]) })
                }
            };
            places.into_iter().zip(new).for_each(|(place, sum)| totals[place] = sum);
        }
    }
}

/// `F` is `f64`; the cast is for the type checker.
fn mma<F: Precision>(a: [Val<F>; 2], b: Val<F>, c: [Val<F>; 4]) -> [Val<F>; 4] {
    let sums = mma_f64(&a.map(Val::bitcast), &[b.bitcast()], &c.map(Val::bitcast));
    std::array::from_fn(|i| sums[i].bitcast())
}
