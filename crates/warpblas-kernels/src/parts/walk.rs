//! Going along a row or a column of a matrix in any storage, several loads at a time.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::{Access, Matrix, Number, NumberVar, Precision};

/// The addresses of successive elements, by additions alone. In packed storage the gap itself changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    at: Var<u64>,
    gap: Var<i64>,
    curve: Val<i64>,
}

impl Walk {
    /// From `(row, col)` down the column if `down`, or else along the row.
    pub fn new(matrix: &Matrix, row: Val<i64>, col: Val<i64>, down: Val<bool>) -> Self {
        let curve = down.select(matrix.row_curve, matrix.col_curve);
        let gap = down.select(matrix.row_stride, matrix.col_stride) + curve * (down.select(row, col) + 1);
        Self { at: Var::new(matrix.at_packed(row, col).address()), gap: Var::new(gap), curve }
    }

    /// The addresses of the next `count` elements.
    pub fn take(self, count: u32) -> Vec<Global> {
        let (mut at, mut gap) = (Global::at(self.at.get()), self.gap.get());
        let mut addresses = Vec::new();
        for _ in 0..count {
            addresses.push(at);
            (at, gap) = (at.offset(gap), gap + self.curve);
        }
        self.at.set(at.address());
        self.gap.set(gap);
        addresses
    }
}

/// `count` addresses from `first` on, `step` bytes apart.
pub(crate) fn spaced(first: Global, step: Val<i64>, count: u32) -> Vec<Global> {
    let mut addresses = vec![first];
    for index in 1..count as usize {
        addresses.push(addresses[index - 1].offset(step));
    }
    addresses
}

/// The element at `at` where `wanted` holds. Elsewhere it is zero, and memory is not touched.
#[track_caller]
pub(crate) fn load_or_zero<F: Precision>(wanted: Val<bool>, dtype: DType, at: Global) -> Number<F> {
    if dtype.is_half() {
        return Access::single(dtype).fetch(wanted, at).get().numbers()[0];
    }
    let value = NumberVar::zero(dtype);
    when(wanted, || value.set(Number::load(dtype, at)));
    value.get()
}

/// `count` elements from `first` on, `step` bytes apart, with zeros for the numbers that are not `wanted`.
pub(crate) fn load_spaced<F: Precision>(
    dtype: DType,
    (first, step, count): (Global, Val<i64>, u32),
    wanted: &dyn Fn(u32) -> Val<bool>,
) -> Vec<Number<F>> {
    (0..).zip(spaced(first, step, count)).map(|(number, at)| load_or_zero(wanted(number), dtype, at)).collect()
}

/// Covers `start..end` with `body(first, len)`: runs of `unroll` while they fit, and then runs of one.
pub(crate) fn in_runs(start: Val<i32>, end: Val<i32>, unroll: u32, body: impl Fn(Val<i32>, u32)) {
    let next = Var::new(start);
    for len in [unroll, 1] {
        let last_start = end - len as i32;
        while_loop(
            || next.get().le(last_start),
            || {
                let first = next.get();
                body(first, len);
                next.set(first + len as i32);
            },
        );
    }
}

/// The nearest value in `0..=limit`, which 32 bits hold.
pub(crate) fn clamped(value: Val<i64>, limit: u32) -> Val<u32> {
    value.max(0).min(i64::from(limit)).cast()
}

/// The nearest value in `-limit..=limit`, for a distance of which only the first few steps either way matter.
pub(crate) fn saturated(distance: Val<i64>, limit: u32) -> Val<i32> {
    distance.max(-i64::from(limit)).min(i64::from(limit)).cast()
}
