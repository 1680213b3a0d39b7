//! Products of `f32` at full accuracy, from pieces of 16 bits.
//!
//! Any `f32` of moderate size is the sum of three `bf16`, and six of the nine products of those are needed. Where a
//! [survey](super::survey) finds that each row keeps to a narrow range, the row is scaled into that of `f16`; then two
//! pieces hold 22 bits of it, and three products will do.

use half::{bf16, f16};
use warpblas_ptx::build::*;

/// What an `f32` is multiplied by before it is split into `bf16`, so that no piece of even the smallest is subnormal.
/// What overflows because of it gives sums that are not finite, and those are computed again.
pub(crate) const BF16_SCALE: f32 = (1 << 24) as f32;
/// What the second `f16` piece is multiplied by, which gives it the range of the first.
pub(crate) const LOW_SCALE: f32 = (1 << 11) as f32;
/// The pairs of `bf16` pieces to multiply, smallest first so that truncation costs least.
/// The three that are left out come to about two roundings of an `f32`.
pub(crate) const PIECE_PAIRS: [[u32; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// The three `bf16` pieces of two neighbours, each the rounded rest of those before. They add up exactly.
pub(super) fn bf16_pieces(values: [Val<f32>; 2]) -> Vec<Val<u32>> {
    let mut rest = values.map(|value| value * BF16_SCALE);
    (0..3).map(|_| take_piece::<bf16>(&mut rest)).collect()
}

/// The two `f16` pieces of two neighbours that have been scaled.
pub(super) fn f16_pieces(mut rest: [Val<f32>; 2]) -> Vec<Val<u32>> {
    let high = take_piece::<f16>(&mut rest);
    vec![high, Val::round_pair::<f16>(rest[0] * LOW_SCALE, rest[1] * LOW_SCALE)]
}

fn take_piece<H: Half>(rest: &mut [Val<f32>; 2]) -> Val<u32> {
    let word = Val::round_pair::<H>(rest[0], rest[1]);
    let taken = word.split::<H>();
    *rest = [0, 1].map(|half| rest[half] - taken[half].cast::<f32>());
    word
}

/// For an exponent from -126 to 127.
pub(crate) fn power_of_two(exponent: Val<i32>) -> Val<f32> {
    ((exponent + 127) << 23).bitcast()
}
