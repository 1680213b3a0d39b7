//! What TMA can read, its tensor maps, and its stores. A box is a stack of [swizzled](super::layout) lines.

use warpblas_core::{Batch, DType, Operand};
use warpblas_ptx::build::*;
use warpblas_ptx::{Swizzle, TensorMap};

use super::layout::{CHUNK, LINE_BYTES, Major};

/// Matrices that TMA can read, whose columns run along k: a, or the transpose of b.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feed {
    pub matrix: Operand,
    /// How many there are at the batch's stride. The pieces of one matrix follow one another.
    pub planes: usize,
    pub major: Major,
}

impl Feed {
    /// A batch of `count` inputs as it is, if TMA can read that.
    pub fn direct(matrix: Operand, count: usize) -> Option<Self> {
        let major = if !matrix.is_general() {
            return None;
        } else if has_aligned_rows(&matrix, count) {
            Major::K
        } else if has_aligned_lines(&matrix, [1, 0], count) {
            Major::MN
        } else {
            return None;
        };
        Some(Self { matrix, planes: if matrix.batch == Batch::Strided(0) { 1 } else { count }, major })
    }

    /// Its map, for blocks that fetch `lines` lines of a tile.
    pub fn map(&self, lines: u32) -> TensorMap {
        let map = match self.major {
            Major::K => tensor_map(&self.matrix, self.planes, lines),
            Major::MN => tensor_map(&self.matrix.t(), self.planes, lines.min(CHUNK)),
        };
        // wgmma would truncate.
        TensorMap { rounds_to_tf32: self.matrix.dtype == DType::F32, ..map }
    }
}

/// Whether TMA can take the rows of `count` matrices. Loads fill in beyond the edges, so sizes may be ragged.
pub(crate) fn has_aligned_rows(matrix: &Operand, count: usize) -> bool {
    has_aligned_lines(matrix, [0, 1], count)
}

/// The same for lines that follow one another on the axis `across`, and run on the axis `along`.
#[inline(always)]
fn has_aligned_lines(matrix: &Operand, [across, along]: [usize; 2], count: usize) -> bool {
    let (sizes, strides) = ([matrix.rows, matrix.cols], [matrix.row_stride, matrix.col_stride]);
    let Batch::Strided(batch_stride) = matrix.batch else { return false };
    let is_pitch = |stride: isize| matches!(stride.checked_mul(matrix.dtype.bytes() as isize), Some(pitch @ 1..0x100_0000_0000) if pitch % 16 == 0);
    (strides[along] == 1 || sizes[along] == 1)
        && count < 1 << 31
        && matrix.address.is_multiple_of(16)
        && (sizes[across] == 1 || is_pitch(strides[across]))
        && (count == 1 || batch_stride == 0 || is_pitch(batch_stride))
}

/// The map of matrices that pass [`has_aligned_rows`], in boxes of `box_rows` lines.
pub(crate) fn tensor_map(matrix: &Operand, count: usize, box_rows: u32) -> TensorMap {
    let (count, batch_stride) = match matrix.batch {
        Batch::Strided(stride) if stride != 0 => (count, stride),
        _ => (1, 0),
    };
    let element_bytes = matrix.dtype.bytes() as u32;
    // A stride that is never taken must still be one that the driver accepts.
    let pitch = |size: usize, stride: isize| if size > 1 { u64::from(element_bytes) * stride as u64 } else { 16 };
    TensorMap {
        address: matrix.address,
        element_bytes,
        sizes: [matrix.cols, matrix.rows, count].map(|size| size as u64),
        strides: [pitch(matrix.rows, matrix.row_stride), pitch(count, batch_stride)],
        box_sizes: [LINE_BYTES >> element_bytes.ilog2(), box_rows, 1],
        swizzle: Swizzle::Bytes128,
        rounds_to_tf32: false,
        fetches_ahead: false,
    }
}

/// Lets a warp `fill` a buffer once TMA has read all but the last `pending` of its stores, and one lane then `store` it.
pub(crate) fn store_from_warp(pending: u32, fill: impl FnOnce(), store: impl FnOnce()) {
    when(elect_one(), || wait_tensor_store_reads(pending));
    sync_warp();
    fill();
    fence_async_proxy();
    sync_warp();
    when(elect_one(), || {
        store();
        commit_tensor_stores();
    });
}
