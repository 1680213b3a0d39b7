//! What the lanes of a warp do together, and how the warps of a block meet.

use warpblas_ptx::build::*;

use super::{Number, NumberVar, Precision};

/// The warp's index in its block.
pub(crate) fn warp_index() -> Val<u32> {
    thread_index() / 32
}

/// The same, with a shuffle that shows the compiler that the whole warp has one value, and so goes one way.
pub(crate) fn uniform_warp_index() -> Val<u32> {
    warp_index().shuffle(0)
}

/// The same value, which the compiler must now keep in a register. It would otherwise work it out again in every step.
pub(crate) fn kept<T: Bits>(value: Val<T>) -> Val<T> {
    value.shuffle(lane_index())
}

/// Combines the values of the lanes that differ only in the bits of `masks`, in each of them.
pub(crate) fn across_lanes<T: Bits>(
    own: Val<T>,
    masks: impl IntoIterator<Item = u32>,
    combine: impl Fn(Val<T>, Val<T>) -> Val<T>,
) -> Val<T> {
    masks.into_iter().fold(own, |all, mask| combine(all, all.shuffle_xor(mask)))
}

/// The same for all lanes.
pub(crate) fn across_warp<T: Bits>(own: Val<T>, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Val<T> {
    across_lanes(own, [16, 8, 4, 2, 1], combine)
}

/// The same for `len` terms at once, of which each lane ends with one total. With each of the first masks, lanes trade halves
/// of what they hold, and the higher keeps the higher terms. So eight sums over a warp take nine shuffles and not forty.
pub(crate) fn scatter_across_lanes<F: Precision>(
    (len, term): (usize, &dyn Fn(usize) -> Number<F>),
    masks: &[u32],
    combine: fn(Val<F>, Val<F>) -> Val<F>,
) -> Number<F> {
    if len == 1 {
        return term(0).map(|part| across_lanes(part, masks.iter().copied(), combine));
    }
    let trade = |index: usize| {
        let (low, high, is_high) = (term(index), term(index + len / 2), (lane_index() & masks[0]).ne(0));
        let given = Number::select(is_high, low, high).map(|part| part.shuffle_xor(masks[0]));
        Number::select(is_high, high, low).zip(given, combine)
    };
    let terms = Vec::from_iter((0..len / 2).map(trade));
    scatter_across_lanes((len / 2, &|index| terms[index]), &masks[1..], combine)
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

/// Every lane gets the `words` of one of the block's `warps`, in turn. The whole block takes part.
#[track_caller]
pub(crate) fn of_each_warp(words: &[Val<u32>], warps: u32) -> Vec<Val<u32>> {
    let bytes = 4 * words.len() as u32;
    let (all, warp) = (Shared::allocate(warps * bytes, bytes), warp_index());
    when(lane_index().eq(0), || all.offset(warp * bytes).store_vector(words));
    sync_block();
    all.offset(lane_index() % warps * bytes).load_vector(words.len())
}
