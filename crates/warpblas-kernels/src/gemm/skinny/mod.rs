//! Products that memory bounds: batches of tiny ones, tall and skinny ones, and a few columns times a large matrix.
//!
//! The launch gives the shape of a block's work, so one kernel serves every size. A block takes one tile of each of
//! several members of the batch, and one part of k. It copies their inputs into shared memory, a chunk of k at a
//! time. Each thread sums a few rows of four columns by fused multiply-adds, over its own slice of each chunk. The
//! sums go back through shared memory, where the slices are added in order, so that c too moves in whole lines.

mod body;
mod input;
mod layout;
mod walk;

use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::kernel;
use warpblas_ptx::ir::{Kernel, Target};

use self::body::Args;
use self::layout::{GROUP, run_length};
use crate::variant::Family;

const TARGET: Target = Target::Sm80;
/// Threads in a block.
pub(crate) const THREADS: u32 = 128;
/// Loads that a thread has in flight where it has to wait for them.
const BURST: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Skinny {
    pub dtype: DType,
    /// The rows of a thread's sums: 4, or 8 for fewer reads of shared memory.
    pub rows: u32,
}

/// The work of one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    /// Rows and columns of c, in whole threads.
    pub tile: [u32; 2],
    pub members: u32,
    /// The k of a chunk: all of it, or a multiple of four of which two chunks fit.
    pub depth: u32,
    /// Threads that share each sum.
    pub slices: u32,
    /// Blocks that share each sum, and take its chunks in turn.
    pub parts: u32,
}

impl Family for Skinny {
    fn all() -> Vec<Self> {
        let each = |dtype| [4, 8].map(|rows| Self { dtype, rows });
        DType::ALL.into_iter().flat_map(each).filter(|kernel| kernel.exists()).collect()
    }

    fn name(self) -> String {
        format!("gemm_skinny_{}x4_{}", self.rows, self.dtype)
    }

    fn build(self) -> Kernel {
        let body = if self.dtype.real() == DType::F64 { Self::body::<f64> } else { Self::body::<f32> };
        kernel(self.header(TARGET, THREADS, self.resident_blocks()), |args| body(self, args))
    }
}

impl Skinny {
    /// Complex numbers get as much from each read in four rows as real ones do in eight.
    pub fn exists(self) -> bool {
        self.rows == 4 || matches!(self.dtype, DType::F32 | DType::F64)
    }

    /// The rows and columns of a thread's sums.
    pub fn share(self) -> [u32; 2] {
        [self.rows, GROUP]
    }

    /// Blocks on a multiprocessor, as many as the bytes of the sums allow. While some compute, the others keep the memory busy.
    pub fn resident_blocks(self) -> u32 {
        match self.rows * self.dtype.scalar().bytes() as u32 {
            16 => 6,
            32 if self.dtype == DType::F64 => 4,
            32 => 5,
            _ => 3,
        }
    }

    /// A block's part of the 228 KiB of an H100, less what the system keeps.
    pub fn shared_bytes(self) -> u32 {
        (228 / self.resident_blocks() - 1) << 10
    }

    fn run(self) -> u32 {
        run_length(self.dtype.bytes() as u32)
    }

    /// The most members whose tiles fit in one stage, which has all the shared memory only if `depth` is all of k.
    pub fn room(self, product: &Product, tile: [u32; 2], depth: u32) -> u32 {
        let (a, b) = (input::bytes(&product.a, tile[0], depth), input::bytes(&product.b.t(), tile[1], depth));
        let stage = self.shared_bytes() / if depth as usize >= product.a.cols { 1 } else { 2 };
        stage.checked_sub(a[0] + b[0]).map_or(0, |left| left.checked_div(a[1] + b[1]).unwrap_or(u32::MAX))
    }

    /// If it `is_partial`, `product.c` is the batch of partial sums, which get neither alpha nor beta.
    pub fn launch(self, product: &Product, tiling: &Tiling, is_partial: bool) -> Launch {
        let blocks = tiling.blocks(product) * tiling.parts as usize;
        Launch::new(blocks as u32, &Args::new(self, product, tiling, is_partial))
    }
}

impl Tiling {
    /// Tiles down and across c.
    fn tiles(&self, product: &Product) -> [usize; 2] {
        [product.c.rows.div_ceil(self.tile[0] as usize), product.c.cols.div_ceil(self.tile[1] as usize)]
    }

    /// From one of a block's chunks to its next.
    fn k_step(&self) -> i64 {
        i64::from(self.depth) * i64::from(self.parts)
    }

    /// The blocks of one part.
    pub fn blocks(&self, product: &Product) -> usize {
        self.tiles(product).into_iter().fold(product.count.div_ceil(self.members as usize), usize::saturating_mul)
    }
}
