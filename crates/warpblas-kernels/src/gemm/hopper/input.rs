//! An input's way from global memory to the tensor cores: its tensor map, its boxes and its descriptors.
//!
//! In shared memory a tile is a stack of swizzled lines of 128 bytes. They run along k, one for each row; or, for
//! 16-bit inputs only, across it, in chunks of 64 x 64.

use warpblas_core::{Batch, DType, Operand};
use warpblas_ptx::build::*;
use warpblas_ptx::{Swizzle, TensorMap};

/// The rows of a warpgroup, and the 16-bit elements in a line.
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
    /// The way that `input` runs, whose columns are k.
    pub fn of(input: Operand) -> Self {
        if input.runs_down_columns() { Self::MN } else { Self::K }
    }

    pub(super) fn letter(self, across: char) -> char {
        if self == Self::K { 'k' } else { across }
    }
}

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
        let major = if has_aligned_rows(&matrix, count) {
            Major::K
        } else if has_aligned_lines(&matrix, [1, 0], count) {
            Major::MN
        } else {
            return None;
        };
        Some(Self { matrix, planes: if matrix.batch == Batch::Strided(0) { 1 } else { count }, major })
    }

    /// Its map, for blocks that fetch `lines` lines of a tile.
    pub(super) fn map(&self, lines: u32) -> TensorMap {
        let map = match self.major {
            Major::K => tensor_map(&self.matrix, self.planes, lines),
            Major::MN => tensor_map(&self.matrix.t(), self.planes, lines.min(CHUNK)),
        };
        // wgmma would truncate.
        TensorMap { rounds_to_tf32: self.matrix.dtype == DType::F32, ..map }
    }
}

/// Whether TMA can take the rows of `count` matrices. Loads fill in beyond the edges, so sizes may be ragged.
pub(super) fn has_aligned_rows(matrix: &Operand, count: usize) -> bool {
    has_aligned_lines(matrix, [0, 1], count)
}

/// The same for lines that follow one another on the axis `across`, and run on the axis `along`.
#[inline(always)]
fn has_aligned_lines(matrix: &Operand, [across, along]: [usize; 2], count: usize) -> bool {
    let (sizes, strides) = ([matrix.rows, matrix.cols], [matrix.row_stride, matrix.col_stride]);
    let Batch::Strided(batch_stride) = matrix.batch else { return false };
    let is_pitch = |stride: isize| (1..1 << 38).contains(&stride) && stride * matrix.dtype.bytes() as isize % 16 == 0;
    (strides[along] == 1 || sizes[along] == 1)
        && matrix.is_general()
        && matrix.address.is_multiple_of(16)
        && (sizes[across] == 1 || is_pitch(strides[across]))
        && (count == 1 || batch_stride == 0 || is_pitch(batch_stride))
}

/// The map of matrices that pass [`has_aligned_rows`], in boxes of `box_rows` lines.
pub(super) fn tensor_map(matrix: &Operand, count: usize, box_rows: u32) -> TensorMap {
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
    pub fn load(&self, [row, k, batch]: [Val<u32>; 3], piece: Val<u32>, tile: Shared, filled: Mbarrier) {
        let (lines, batch) = (self.rows / self.sharers, batch * self.batch_step + piece);
        let first = if self.sharers > 1 { cluster_rank() * lines } else { val(0) };
        let ranks = (self.sharers > 1).then(|| (1 << self.sharers) - 1);
        match self.major {
            Major::K => self.map.load([k, row + first, batch], tile.offset(first * LINE_BYTES), filled, ranks),
            Major::MN => {
                for line in (0..lines).step_by(CHUNK as usize).map(|offset| first + offset) {
                    let corner = [row + (line & !(CHUNK - 1)), k + line % CHUNK, batch];
                    self.map.load(corner, tile.offset(line * LINE_BYTES), filled, ranks);
                }
            }
        }
    }

    /// wgmma's descriptors of the four slices, 32 bytes deep, of the tile at `tile`.
    pub fn descriptors(&self, tile: Shared) -> [Val<u64>; 4] {
        const SWIZZLE_128: u32 = 1 << 30;
        // Offsets count 16 bytes. The leading one steps between chunks of an MN-major tile; the other, over 8 lines.
        let (leading, slice_bytes) = if self.major == Major::K { (16, 32) } else { (CHUNK_BYTES, 16 * LINE_BYTES) };
        let low = ((tile.address() >> 4) & 0x3fff) | ((leading / 16) << 16);
        let high = val(SWIZZLE_128 | (8 * LINE_BYTES / 16));
        [0, 1, 2, 3].map(|slice| Val::join(low + slice * slice_bytes / 16, high))
    }
}
