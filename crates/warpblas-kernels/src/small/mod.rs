//! Products and solves that take a few microseconds, or have one tiny side, each in one launch.
//!
//! Their time is that of the launch, of one trip to memory, and of the instructions on a thread's
//! longest path. So these kernels count in 32 bits, and issue all loads before the first use.

mod dots;
mod near;
mod problem;
mod solve;
mod tile;

use warpblas_core::DType;
use warpblas_ptx::build::kernel;
use warpblas_ptx::ir::{Kernel, Target};

pub(crate) use dots::Dots;
pub(crate) use near::is_near;
pub(crate) use solve::Lanes;
pub(crate) use tile::{Footprint, Share};

use crate::parts::Precision;
use crate::variant::Family;

/// Threads in a block.
pub(crate) const THREADS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scheme {
    /// A few threads for each output, straight from global memory.
    Dots,
    /// Tiles, through shared memory.
    Tile(Share),
    /// Substitution with a lane for each unknown.
    Solve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Small {
    pub scheme: Scheme,
    pub dtype: DType,
}

impl Family for Small {
    fn all() -> Vec<Self> {
        let each = |scheme| DType::ALL.map(|dtype| Self { scheme, dtype });
        let tiles = [Share::One, Share::Four, Share::Sixteen].map(Scheme::Tile);
        [Scheme::Dots, Scheme::Solve].into_iter().chain(tiles).flat_map(each).filter(|it| it.exists()).collect()
    }

    fn name(self) -> String {
        match self.scheme {
            Scheme::Dots => format!("small_dots_{}", self.dtype),
            Scheme::Tile(share) => format!("small_tile{}_{}", share.outputs(), self.dtype),
            Scheme::Solve => format!("small_solve_{}", self.dtype),
        }
    }

    fn build(self) -> Kernel {
        if self.dtype.real() == DType::F64 { self.build_in::<f64>() } else { self.build_in::<f32>() }
    }
}

impl Small {
    pub fn exists(self) -> bool {
        match self.scheme {
            Scheme::Dots => true,
            // In 64 bits the tensor cores are faster.
            Scheme::Tile(Share::Sixteen) => matches!(self.dtype, DType::F32 | DType::C32),
            _ => !self.dtype.is_half(),
        }
    }

    pub fn resident_blocks(self) -> u32 {
        match (self.scheme, self.dtype) {
            (Scheme::Tile(Share::Sixteen), _) | (Scheme::Tile(Share::Four), DType::C32) | (_, DType::C64) => 2,
            (Scheme::Tile(Share::Four), _) => 3,
            _ => 4,
        }
    }

    fn build_in<F: Precision>(self) -> Kernel {
        let (Self { scheme, dtype }, header) = (self, self.header(Target::Sm75, THREADS, self.resident_blocks()));
        match scheme {
            Scheme::Dots => kernel(header, |args| dots::body::<F>(dtype, args)),
            Scheme::Tile(share) => kernel(header, |args| tile::body::<F>(share, dtype, args)),
            Scheme::Solve => kernel(header, |args| solve::body::<F>(dtype, args)),
        }
    }
}
