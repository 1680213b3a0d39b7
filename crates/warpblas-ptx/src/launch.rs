//! What the host gives a kernel when it starts it.

use smallvec::SmallVec;

/// The arguments of one launch. Block size, cluster size and shared memory belong to the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// Blocks in the grid. Grids have one dimension, since the other two stop at 65535.
    pub blocks: u32,
    /// The bytes of the kernel's parameter struct.
    pub params: SmallVec<[u8; 512]>,
    /// One description for each tensor map that the kernel declared, in order.
    pub tensor_maps: SmallVec<[TensorMap; 4]>,
    /// A hint that it is slower if it starts before the launch ahead of it has ended.
    pub prefers_its_turn: bool,
    /// A hint that its blocks seldom find any work, so that it cannot matter where an early start puts them.
    pub is_mostly_idle: bool,
}

impl Launch {
    /// A launch of `blocks` blocks with no tensor maps.
    pub fn new<P: bytemuck::Pod>(blocks: u32, params: &P) -> Self {
        let params = SmallVec::from_slice(bytemuck::bytes_of(params));
        Self { blocks, params, tensor_maps: SmallVec::new(), prefers_its_turn: false, is_mostly_idle: false }
    }
}

/// A three-dimensional array in global memory, and the box in which TMA copies it.
///
/// Dimension 0 is contiguous. Loads fill what lies out of range with zeros. Stores skip it, but write
/// whole 16-byte chunks, and so overrun a row whose length is not a multiple of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The first element; a multiple of 16.
    pub address: u64,
    /// 1, 2, 4 or 8.
    pub element_bytes: u32,
    /// Elements along each dimension; 1 to 2^32.
    pub sizes: [u64; 3],
    /// Bytes from one index to the next in dimensions 1 and 2; multiples of 16 under 2^40.
    pub strides: [u64; 2],
    /// Elements that one copy moves along each dimension; 1 to 256.
    pub box_sizes: [u32; 3],
    /// How the box is laid out in shared memory.
    pub swizzle: Swizzle,
    /// Whether the elements are `f32`s that a load rounds to 10 fraction bits. Such a map is not for stores.
    pub rounds_to_tf32: bool,
    /// A hint that a miss in the L2 cache should fetch 256 bytes, and not 128.
    pub fetches_ahead: bool,
}

/// A permutation of 16-byte chunks in shared memory that spreads a tile's columns over the banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Swizzle {
    /// Rows follow one another.
    None,
    /// Rows of 128 bytes; address bits 7 to 9 are XORed into bits 4 to 6.
    Bytes128,
}
