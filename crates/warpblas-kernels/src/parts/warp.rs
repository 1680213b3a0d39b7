//! What the lanes of a warp do together.

use warpblas_ptx::build::*;

use super::{NumberVar, Precision};

/// The warp's index in its block. The shuffle shows the compiler that the whole warp has one value, and so goes one way.
pub(crate) fn uniform_warp_index() -> Val<u32> {
    (thread_index() / 32).shuffle(0)
}

/// Combines the values of all lanes, in every lane.
pub(crate) fn across_warp<T: Bits>(own: Val<T>, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Val<T> {
    [16, 8, 4, 2, 1].into_iter().fold(own, |all, mask| combine(all, all.shuffle_xor(mask)))
}

/// Adds each sum over the lanes that differ only in the bits from `low` up to `high`, both powers of two.
pub(crate) fn sum_lanes<F: Precision>(sums: &[NumberVar<F>], low: Val<u32>, high: Val<u32>) {
    let bit = Var::new(low);
    while_loop(
        || bit.get().lt(high),
        || {
            let mask = bit.get();
            sums.iter().for_each(|sum| sum.set(sum.get().map(|part| part + part.shuffle_xor(mask))));
            bit.set(mask << 1);
        },
    );
}
