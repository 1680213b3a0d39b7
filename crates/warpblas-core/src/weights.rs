//! Quantised weights: how they are packed, and the operations on them.
//!
//! The columns are cut into tiles of [`Packed::TILE`], and each tile along k into blocks, all of which follow one another.
//! A block has [`Packed::SLABS`] slabs of values; then an `f32` scale for each column of each of its groups; and then as
//! many offsets, if there are any. What lies beyond the matrix's edges is zero.
//!
//! A slab has four 32-bit words of each column: for eight columns at a time, their first words, then their second ones,
//! and so on. [`WeightLayout::row_in_slab`] puts into a word what one lane gives to mma, so that a mask takes two values
//! to the halves of a register. To a CPU, eight neighbouring words are one vector of columns with the same k.

use std::ops::Range;

use crate::{Matmul, Operand};

/// What each value of a quantised matrix is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// An integer from -8 to 7, in half a byte.
    Int4,
    /// An integer from -128 to 127.
    Int8,
    /// A finite [`e4m3`](crate::e4m3).
    E4m3,
}

/// How a format is packed. These are not the format's own methods, since that is public and the packing is not.
pub trait WeightLayout: Copy {
    /// Every format.
    const ALL: [Self; 3];

    /// Its name in those of kernels.
    fn name(self) -> &'static str;

    /// The size of a value.
    fn bits(self) -> u32;

    /// The values in a word.
    #[inline]
    fn fields(self) -> u32 {
        32 / self.bits()
    }

    /// The k of a slab.
    #[inline]
    fn slab_depth(self) -> u32 {
        4 * self.fields()
    }

    /// The k of a block.
    #[inline]
    fn block_depth(self) -> u32 {
        Packed::SLABS * self.slab_depth()
    }

    /// The k, within its slab, of a field of one of a column's four words. Fields count from the lowest bits.
    #[inline]
    fn row_in_slab(self, word: u32, field: u32) -> u32 {
        let half = self.fields() / 2;
        field % half * 8 + 2 * word + field / half
    }
}

impl WeightLayout for WeightFormat {
    const ALL: [Self; 3] = [Self::Int4, Self::Int8, Self::E4m3];

    fn name(self) -> &'static str {
        ["int4", "int8", "e4m3"][self as usize]
    }

    #[inline]
    fn bits(self) -> u32 {
        if self == Self::Int4 { 4 } else { 8 }
    }
}

/// A matrix of weights `scale value + offset`, aligned to 16 bytes. Its rows are k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Packed {
    pub address: u64,
    pub format: WeightFormat,
    pub rows: usize,
    pub cols: usize,
    /// The rows that share a scale: a power of two from 32 to a block's depth. That of a whole column is in each block.
    pub group: u32,
    pub has_offsets: bool,
}

impl Packed {
    /// The columns of a tile.
    pub const TILE: u32 = 128;
    /// The slabs of a block.
    pub const SLABS: u32 = 8;
    /// The size of a slab.
    pub const SLAB_BYTES: u32 = 16 * Self::TILE;
    /// The size of a block's values, and so where its scales start.
    pub const VALUE_BYTES: u32 = Self::SLABS * Self::SLAB_BYTES;
    /// The size of the scales of one group of a tile.
    pub const GROUP_BYTES: u32 = 4 * Self::TILE;

    /// The size of a block's scales, and so the way from a scale to its offset.
    #[inline]
    pub fn scale_bytes(&self) -> u32 {
        self.format.block_depth() / self.group * Self::GROUP_BYTES
    }

    /// The size of a block.
    #[inline]
    pub fn block_bytes(&self) -> u32 {
        Self::VALUE_BYTES + self.scale_bytes() * (1 + u32::from(self.has_offsets))
    }

    /// The blocks of a tile.
    #[inline]
    pub fn blocks(&self) -> usize {
        self.rows.div_ceil(self.format.block_depth() as usize)
    }

    /// The number of tiles.
    pub fn tiles(&self) -> usize {
        self.cols.div_ceil(Self::TILE as usize)
    }

    /// The address of a block of a tile.
    #[inline]
    pub fn block(&self, tile: usize, block: usize) -> u64 {
        self.address + (tile * self.blocks() + block) as u64 * u64::from(self.block_bytes())
    }

    /// The bytes from the start of a slab to one of the four words of a column of its tile.
    #[inline]
    pub const fn word_in_slab(col: u32, word: u32) -> u32 {
        col / 8 * 128 + word * 32 + col % 8 * 4
    }

    /// Some columns, of which the first starts a tile.
    pub fn columns(self, cols: Range<usize>) -> Self {
        Self { address: self.block(cols.start / Self::TILE as usize, 0), cols: cols.len(), ..self }
    }
}

/// An operation on quantised weights.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Weighted {
    pub weights: Packed,
    pub task: WeightTask,
}

/// What is done with the weights. The other operands are single general matrices of `F16`, `BF16` or `F32`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call, which a box would slow")]
pub enum WeightTask {
    /// They are its `b`. That operand has their shape and the type of `a`, and no elements to read.
    Multiply(Matmul),
    /// Each is made by one fused multiply-add in `f32`, and rounded into this output.
    Dequantize(Operand),
}
