//! Matrices of 8 bits that stand for their elements times a scale for each block.

use crate::{Batch, DType, Operand, e4m3, e5m2};

/// The side of a block that has one scale.
pub const SCALE_BLOCK: usize = 128;

/// The `f32` scales of a product's input: one for each [`SCALE_BLOCK`] of k, and for each line or each as many lines.
/// The lines of `a` are its rows, and those of `b` its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockScales {
    /// Where the first is.
    pub address: u64,
    /// The lines that share a scale: one, or [`SCALE_BLOCK`].
    pub lines: u32,
    /// Those of the first scale that lie before the input, which is then a part of a larger one.
    pub skipped: u32,
    /// Elements to the scale of the next lines.
    pub line_stride: isize,
    /// Elements to the scale of the next block of k.
    pub depth_stride: isize,
    /// Where those of the rest of the batch are.
    pub batch: Batch,
}

impl BlockScales {
    /// The address of the scale for a line at `k`, in a batch that is no list.
    #[inline]
    pub fn address_of(&self, line: usize, k: usize) -> u64 {
        let [down, along] =
            [(line + self.skipped as usize) >> self.lines.ilog2(), k / SCALE_BLOCK].map(|at| at as isize);
        self.first().address_at(down.wrapping_mul(self.line_stride).wrapping_add(along.wrapping_mul(self.depth_stride)))
    }

    /// The first scale of each matrix of the batch.
    #[inline]
    pub fn first(&self) -> Operand {
        Operand { batch: self.batch, ..Operand::strided(self.address, DType::F32, [1, 1], [0, 0]) }
    }

    /// Those from a `line` on, and from a `member` of the batch on.
    pub fn skip(self, line: usize, member: usize) -> Self {
        let Operand { address, batch, .. } =
            Operand { address: self.address_of(line, 0), ..self.first() }.skip_batch(member);
        Self { address, batch, skipped: ((self.skipped as usize + line) % self.lines as usize) as u32, ..self }
    }
}

/// Quantises `values`, or makes them again: each stands for its code times the scale of its block.
///
/// A block's scale is its largest magnitude over the [largest code](Self::largest_code), but no less than the smallest
/// normal `f32`; or NaN, if that magnitude is not finite. A code is its value times the reciprocal of the scale, in
/// `f32`, rounded to nearest even. All three operands are general.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    /// `F16`, `BF16` or `F32`.
    pub values: Operand,
    /// `E4M3`, `E5M2` or `I8`, in the shape of the values.
    pub codes: Operand,
    /// An `F32` for each block.
    pub scales: Operand,
    /// One of [`Self::BLOCKS`].
    pub block: [usize; 2],
    /// Whether the values are the output, and not the other two.
    pub dequantizes: bool,
}

impl Scaling {
    /// The side of a block that spans its matrix.
    pub const WHOLE: usize = 1 << (usize::BITS - 2);
    /// The rows and columns that a block can have. Where several give scales of one shape, they cut the matrix alike.
    pub const BLOCKS: [[usize; 2]; 6] =
        [[1, SCALE_BLOCK], [SCALE_BLOCK, 1], [SCALE_BLOCK; 2], [1, Self::WHOLE], [Self::WHOLE, 1], [Self::WHOLE; 2]];

    /// The same, on the transposes.
    pub fn t(self) -> Self {
        let [values, codes, scales] = [self.values, self.codes, self.scales].map(Operand::t);
        Self { values, codes, scales, block: [self.block[1], self.block[0]], ..self }
    }

    /// The same, with values that run along their rows.
    pub fn along_rows(self) -> Self {
        if self.values.runs_down_columns() { self.t() } else { self }
    }

    /// What the largest magnitude of a block becomes in `dtype`.
    pub fn largest_code(dtype: DType) -> f32 {
        match dtype {
            DType::E4M3 => e4m3::MAX.to_f32(),
            DType::E5M2 => e5m2::MAX.to_f32(),
            _ => i8::MAX.into(),
        }
    }
}
