//! An input's way from global memory to the tensor cores: its tensor map, its boxes and its descriptors.
//!
//! In shared memory a tile is a stack of 64 x 64 chunks, whose lines of 128 bytes are swizzled.

use warpblas_core::{Batch, Operand};
use warpblas_ptx::build::*;
use warpblas_ptx::{Swizzle, TensorMap};

/// Elements along each side of a chunk, and so the depth of a step along k.
pub(super) const CHUNK: u32 = 64;
pub(super) const LINE_BYTES: u32 = 128;
pub(super) const CHUNK_BYTES: u32 = CHUNK * LINE_BYTES;

/// The direction in which an input is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Major {
    K,
    /// Along m for a, and along n for b.
    MN,
}

impl Major {
    pub(super) fn letter(self, across: char) -> char {
        if self == Self::K { 'k' } else { across }
    }
}

/// 16-bit matrices that TMA can read, whose columns run along k: a, or the transpose of b.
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
        let ways = [(Major::K, matrix), (Major::MN, matrix.t())];
        let (major, _) = ways.into_iter().find(|(_, lines)| has_aligned_rows(lines, count))?;
        Some(Self { matrix, planes: if matrix.batch == Batch::Strided(0) { 1 } else { count }, major })
    }

    /// Its map, for blocks that fetch `rows` rows at a time.
    pub(super) fn map(&self, rows: u32) -> TensorMap {
        match self.major {
            Major::K => tensor_map(&self.matrix, self.planes, rows),
            Major::MN => tensor_map(&self.matrix.t(), self.planes, CHUNK),
        }
    }
}

/// Whether TMA can take the rows of `count` matrices. Loads fill in beyond the edges, so sizes may be ragged.
pub(super) fn has_aligned_rows(matrix: &Operand, count: usize) -> bool {
    let Batch::Strided(batch_stride) = matrix.batch else { return false };
    let is_pitch = |stride: isize| (1..1 << 39).contains(&stride) && stride % 8 == 0;
    matrix.dtype.is_half()
        && matrix.is_general()
        && matrix.address.is_multiple_of(16)
        && (matrix.cols == 1 || matrix.col_stride == 1)
        && (matrix.rows == 1 || is_pitch(matrix.row_stride))
        && (count == 1 || batch_stride == 0 || is_pitch(batch_stride))
}

/// The map of matrices that pass [`has_aligned_rows`], in boxes of `box_rows` lines.
pub(super) fn tensor_map(matrix: &Operand, count: usize, box_rows: u32) -> TensorMap {
    let (count, batch_stride) = match matrix.batch {
        Batch::Strided(stride) if stride != 0 => (count, stride),
        _ => (1, 0),
    };
    // A stride that is never taken must still be one that the driver accepts.
    let pitch = |size: usize, stride: isize| if size > 1 { 2 * stride as u64 } else { 16 };
    TensorMap {
        address: matrix.address,
        element_bytes: 2,
        sizes: [matrix.cols, matrix.rows, count].map(|size| size as u64),
        strides: [pitch(matrix.rows, matrix.row_stride), pitch(count, batch_stride)],
        box_sizes: [CHUNK, box_rows, 1],
        swizzle: Swizzle::Bytes128,
        rounds_to_tf32: false,
    }
}

/// Where the 16 bytes numbered `piece` of line `line` lie in a swizzled box.
pub(super) fn swizzled(line: Val<u32>, piece: Val<u32>) -> Val<u32> {
    line * LINE_BYTES + (piece ^ (line & 7)) * 16
}

/// a, or the transpose of b, inside the kernel.
pub(super) struct Input {
    pub map: Tensor,
    major: Major,
    rows: u32,
    /// The blocks that need the same tile, each of which fetches a part for all.
    sharers: u32,
    batch_step: Val<u32>,
}

impl Input {
    pub fn declare(major: Major, rows: u32, sharers: u32, batch_step: Val<u32>) -> Self {
        Self { map: Tensor::declare(), major, rows, sharers, batch_step }
    }

    /// Starts copying this block's part of one piece of a tile into `tile`.
    pub fn load(&self, [row, k, batch]: [Val<u32>; 3], piece: u32, tile: Shared, filled: Mbarrier) {
        let (part, batch) = (self.rows / self.sharers, batch * self.batch_step + piece);
        let first = if self.sharers > 1 { cluster_rank() * part } else { val(0) };
        let ranks = (self.sharers > 1).then(|| (1 << self.sharers) - 1);
        let (row, tile) = (row + first, tile.offset(first * LINE_BYTES));
        match self.major {
            Major::K => self.map.load([k, row, batch], tile, filled, ranks),
            Major::MN => {
                for offset in (0..part).step_by(CHUNK as usize) {
                    self.map.load([row + offset, k, batch], tile.offset(offset * LINE_BYTES), filled, ranks);
                }
            }
        }
    }

    /// wgmma's descriptors of the four 16-deep slices of the tile at `tile`.
    pub fn descriptors(&self, tile: Shared) -> [Val<u64>; 4] {
        const SWIZZLE_128: u32 = 1 << 30;
        // Offsets count 16 bytes. The leading one steps between chunks of an MN-major tile; the other, over 8 lines.
        let (leading, slice_bytes) = if self.major == Major::K { (16, 32) } else { (CHUNK_BYTES, 16 * LINE_BYTES) };
        let low = ((tile.address() >> 4) & 0x3fff) | ((leading / 16) << 16);
        let high = val(SWIZZLE_128 | (8 * LINE_BYTES / 16));
        [0, 1, 2, 3].map(|slice| Val::join(low + slice * slice_bytes / 16, high))
    }
}
