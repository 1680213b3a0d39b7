//! Which elements of a tile the registers of a lane hold, in every mma and wgmma.
//!
//! A warp's sums are 16 rows, in groups of eight columns. Four lanes share a row, and each has two neighbours from it
//! and two from the row eight below. In the inputs the same four lanes share a row, and have neighbouring words of k.

use half::{bf16, f16};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::layout::Major;

/// The rows of a warp's sums.
pub(crate) const WARP_ROWS: u32 = 16;

/// `sums + a b` for 16 rows, eight columns and 32 bytes of k, where a and b are 16-bit floats, TF32 or `i8`. Integer sums are
/// carried in the bits of an `f32`.
#[track_caller]
pub(crate) fn mma(dtype: DType, a: [Val<u32>; 4], b: [Val<u32>; 2], sums: [Val<f32>; 4]) -> [Val<f32>; 4] {
    match dtype {
        DType::F16 => mma_half::<f16>(a, b, sums),
        DType::BF16 => mma_half::<bf16>(a, b, sums),
        DType::I8 => mma_i8(a, b, sums.map(Val::bitcast)).map(Val::bitcast),
        _ => mma_tf32(a, b, sums),
    }
}

/// This lane's row of each eight, and its place among the four lanes that share it.
pub(crate) fn row_and_word() -> [Val<u32>; 2] {
    let lane = lane_index();
    [lane / 4, lane % 4]
}

/// The row and the column of this lane's sum number `index`.
pub(crate) fn sum_place(index: u32) -> [Val<u32>; 2] {
    let ([row, pair], [down, across]) = (row_and_word(), sum_offset(index));
    [row + down, pair * 2 + across]
}

/// The rows and columns from a lane's first sum to number `index`.
pub(crate) fn sum_offset(index: u32) -> [u32; 2] {
    [index / 2 % 2 * 8, index / 4 * 8 + index % 2]
}

/// Where 64 columns are dealt out to the lanes in pairs, the lane that gets the column of this lane's sum `index`.
pub(crate) fn lane_with_pair(index: u32) -> Val<u32> {
    row_and_word()[1] + sum_offset(index)[1] / 2 % 32
}

/// Of `len` rows (side 0) or columns (side 1), those in which this lane has sums: the first, and the way to each.
pub(crate) fn own_lines(side: usize, len: u32) -> (Val<u32>, Vec<u32>) {
    (sum_place(0)[side], (0..len).step_by(8).flat_map(|line| line..=line + side as u32).collect())
}

/// Where the four sums of the mma at `row` and `col` are, among a lane's that run down columns of `height`.
pub(crate) fn sums_of_mma([row, col]: [usize; 2], height: usize) -> [usize; 4] {
    [0, 1, 2, 3].map(|index| (2 * col + index % 2) * height + 2 * row + index / 2)
}

/// The row and the k at which this lane's line starts, for an `ldmatrix` of 16 rows and `depth` k. Each eight lanes
/// name one quarter, in the order in which an mma takes an a (side 0), or two take a b (side 1).
pub(crate) fn line_to_load(side: usize, major: Major, depth: u32) -> [Val<u32>; 2] {
    let (line, quarter) = (lane_index() % 8, [lane_index() / 8 % 2, lane_index() / 16]);
    let [row, k] = [quarter[side] * 8, quarter[1 - side] * (depth / 2)];
    if major == Major::K { [row + line, k] } else { [row, k + line] }
}

/// The row, and the 16 bytes along it, that this lane names in an `ldmatrix` of eight rows and 64 bytes, which two mmas take as b.
pub(crate) fn line_of_eight() -> [Val<u32>; 2] {
    [lane_index() % 8, lane_index() / 8]
}

/// The row, and the 16 bytes along it, that this lane names in an `stmatrix` of 16-bit sums from number `8 square` on.
pub(crate) fn line_to_store(square: u32) -> [Val<u32>; 2] {
    let lane = lane_index();
    [lane % 16, lane / 16 + 2 * square]
}

/// The same in one that transposes, as the number of its 16 bytes among 16 columns of 16 rows.
pub(crate) fn piece_to_store_transposed(lane: Val<u32>) -> Val<u32> {
    (lane / 16 * 8 + lane % 8) * 2 + lane / 8 % 2
}
