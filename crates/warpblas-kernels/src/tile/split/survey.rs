//! What a look through both inputs of an `f32` product finds, and how that chooses which [pieces](super::pieces) to use.
//!
//! For `f16`, each row is scaled so that its largest element lies in [2^14, 2^15). An element that then lies `g`
//! binades below 2^-14, the smallest normal `f16`, is held less exactly, and tensor cores truncate sooner beside it.
//! With `G` the largest `g` in a plus that in b, a product errs by at most `44 2^G + k / 4` roundings of the sum of
//! its terms' sizes. The contract allows k, so `f16` is chosen if `2^G` is at most `k / 64`. Slices of k share
//! out the terms, so each may lose as much as their whole may.

use warpblas_ptx::build::*;

/// Members of a batch that lie so far apart form a class, and take one route. The routes of all classes fill a word.
pub(super) const CLASSES: u32 = 16;
/// The most that `2^G` may be at any depth, which keeps the low pieces' own errors within the `k / 4`.
pub(super) const MOST_LOSS: usize = 64;
/// A survey's memory starts with the routes, and the number of shifts for a. Then come the shifts of the rows of each a in
/// the batch, and of the columns of each b.
pub(super) const SHIFTS_OFFSET: i64 = 16;

/// What is found in one input, as bits that are combined by OR. Above the two flags stands `2^g - 1`.
const OVER_8_BITS: u32 = 1;
const OVER_11_BITS: u32 = 2;
const LOSS_SHIFT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    /// Three `bf16` pieces of each input, which suit any data.
    Bf16,
    /// Two `f16` pieces of each.
    F16,
    /// One `bf16` holds all of this input, so three products are exact.
    ShortA,
    ShortB,
}

impl Route {
    pub const ALL: [Self; 4] = [Self::Bf16, Self::F16, Self::ShortA, Self::ShortB];

    /// Those of a and of b.
    pub fn pieces(self) -> [u32; 2] {
        [[3, 3], [2, 2], [1, 3], [3, 1]][self as usize]
    }
}

/// A survey's result, inside a later kernel.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    memory: Global,
    routes: Val<u32>,
    shifts_of_a: Val<u32>,
}

impl Survey {
    /// With a zero address there was none, and the route is the one for any data.
    pub fn read(address: Val<u64>) -> Self {
        let (memory, words) = (Global::at(address), [Route::Bf16 as u32, 0].map(Var::new));
        when(address.ne(0), || words.iter().zip(memory.load_vector(2)).for_each(|(word, read)| word.set(read)));
        Self { memory, routes: words[0].get(), shifts_of_a: words[1].get() }
    }

    pub fn chose(&self, member: Val<u32>, route: Route) -> Val<bool> {
        ((self.routes >> (member % CLASSES * 2)) & 3).eq(route as u32)
    }

    pub fn chose_for_all(&self, route: Route) -> Val<bool> {
        self.routes.eq(route as u32 * 0x5555_5555)
    }

    pub fn pieces(&self, member: Val<u32>) -> [Val<u32>; 2] {
        let pick =
            |side: usize| move |rest, route: Route| self.chose(member, route).select(val(route.pieces()[side]), rest);
        [0, 1].map(|side| Route::ALL.into_iter().fold(val(0), pick(side)))
    }

    /// The power of two that scales a row of a (side 0) or a column of b, for a `member` of a batch whose c has this
    /// `shape`. Any index is safe.
    pub fn shift(&self, shape: [Val<u32>; 2], side: usize, [member, index]: [Val<u32>; 2]) -> Val<i32> {
        self.shift_at(index.min(shape[side] - 1) + (member * shape[side] + self.shifts_of_a * side as u32))
    }

    /// The same, by its number among all of them.
    pub fn shift_at(&self, index: Val<u32>) -> Val<i32> {
        self.memory.offset(index.cast::<i64>() * 4 + SHIFTS_OFFSET).load()
    }
}

/// The shift of a row with this `largest` magnitude, and what some of its elements add to the findings.
pub(super) fn judge(largest: Val<u32>, below_smallest: Val<u32>, bits: Val<u32>) -> (Val<i32>, Val<u32>) {
    let smallest = below_smallest.min(largest - 1) + 1;
    let [top, bottom] = [largest, smallest].map(|size| (size >> 23).cast::<i32>());
    // Inf, NaN, subnormal numbers, and rows so small that their scale is no `f32`, lose more than is ever allowed.
    let unfit = top.eq(255) | top.lt(14) | bottom.eq(0);
    let (is_zero, lost) = (largest.eq(0), unfit.select(val(7), (top - bottom - 28).max(0).min(7)).cast::<u32>());
    let flag = |low_bits: u32, flag: u32| (bits & low_bits).ne(0).select(val(flag), 0);
    let found = flag(0xffff, OVER_8_BITS) | flag(0x1fff, OVER_11_BITS) | (((val(1u32) << lost) - 1) << LOSS_SHIFT);
    (is_zero.select(val(0), val(127 + 14) - top), is_zero.select(val(0), found))
}

/// The cheapest route that keeps the bound, and that is exact if one input is as plain as an identity.
pub(super) fn route(found: Val<u32>, most_loss: Val<u32>) -> Val<u32> {
    let [a, b] = [found & 0xffff, found >> 16];
    let loss = ((a >> LOSS_SHIFT) + 1) * ((b >> LOSS_SHIFT) + 1);
    let lacks = |found: Val<u32>, flag: u32| (found & flag).eq(0);
    let (short_a, short_b) = (lacks(a, OVER_11_BITS), lacks(b, OVER_11_BITS));
    let fits = (short_a | short_b).select(short_a & short_b & loss.eq(1), loss.le(most_loss));
    let choices = [(fits, Route::F16), (lacks(b, OVER_8_BITS), Route::ShortB), (lacks(a, OVER_8_BITS), Route::ShortA)];
    choices.into_iter().fold(val(Route::Bf16 as u32), |other, (holds, route)| holds.select(val(route as u32), other))
}
