//! Products on Hopper's tensor cores: of 16-bit matrices, and of `f32` ones that are split into 16-bit pieces.
//!
//! Blocks are persistent. In each, one thread copies tiles of a and b into a ring in shared memory with
//! TMA, and each consumer warpgroup multiplies 64 rows of them with wgmma. The two blocks of a cluster
//! need the same tile of b, so each fetches half of it for both.
//!
//! wgmma leaves neighbours along a row in one thread, so this kernel likes a c that runs along its rows.

mod body;
mod epilogue;
mod input;
mod repack;
mod ring;
mod scatter;
mod schedule;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

pub(crate) use self::epilogue::Epilogue;
use self::input::{CHUNK, tensor_map};
pub(crate) use self::input::{Feed, Major};
pub(crate) use self::repack::{Planes, Repack};
use self::schedule::ScheduleArg;
use crate::parts::{CoefficientArg, MatrixArg};
use crate::variant::Family;

const WARPGROUP: u32 = 128;

/// The 16-bit pieces that each part of an element is multiplied as.
fn pieces(dtype: DType) -> u32 {
    if dtype.is_half() { 1 } else { 3 }
}

/// The real numbers in an element.
fn parts(dtype: DType) -> u32 {
    1 + u32::from(dtype.is_complex())
}

/// The part of c that a block computes at a time. A complex column counts as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// Blocks, one below the other, that share a tile of b.
    pub cluster: u32,
    stages: u32,
    /// Blocks that fit on a multiprocessor.
    resident: u32,
}

impl Tile {
    pub const LARGE: Self = Self { rows: 128, cols: 256, cluster: 2, stages: 4, resident: 1 };
    pub const MEDIUM: Self = Self { rows: 128, cols: 128, cluster: 1, stages: 6, resident: 1 };
    pub const SMALL: Self = Self { rows: 64, cols: 64, cluster: 1, stages: 6, resident: 2 };
    /// For split `f32`, which needs two sets of sums and three times the shared memory for a stage.
    pub const SPLIT: Self = Self { rows: 128, cols: 128, cluster: 2, stages: 2, resident: 1 };

    fn consumers(self) -> u32 {
        self.rows / CHUNK
    }

    /// Rounds of work on a GPU with `multiprocessors`, and the fewest blocks that need no more.
    pub fn rounds_and_blocks(self, shape: [usize; 2], count: usize, multiprocessors: u32) -> (u32, u32) {
        let (units, room) =
            (ScheduleArg::new(self, shape, count).units(), multiprocessors * self.resident / self.cluster);
        let rounds = units.div_ceil(room.max(1));
        (rounds, units.div_ceil(rounds) * self.cluster)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hopper {
    pub dtype: DType,
    pub tile: Tile,
    /// Of a and of b.
    pub majors: [Major; 2],
    pub epilogue: Epilogue,
}

/// One launch's share of a product: some rows and columns of c, from inputs that hold just those.
pub(crate) struct Job<'a> {
    pub product: &'a Product,
    /// Each starts at a multiple of [`Hopper::PANEL`].
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub feeds: [Feed; 2],
    /// Where split `f32` leaves its [marks](super::marks).
    pub marks: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    c: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    marks: u64,
    schedule: ScheduleArg,
    /// For a and b: the planes from one matrix of the batch to the next.
    batch_steps: [u32; 2],
    /// Steps of [`CHUNK`] along k.
    steps: u32,
}

impl Family for Hopper {
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for majors in [Major::K, Major::MN].into_iter().flat_map(|a| [[a, Major::K], [a, Major::MN]]) {
            for dtype in [DType::F16, DType::BF16] {
                for tile in [Tile::LARGE, Tile::MEDIUM, Tile::SMALL] {
                    all.extend(Epilogue::ALL.map(|epilogue| Self { dtype, tile, majors, epilogue }));
                }
            }
            all.extend([DType::F32, DType::C32].map(|dtype| Self::split(dtype, majors)));
        }
        all
    }

    fn name(self) -> String {
        let Self { dtype, tile: Tile { rows, cols, .. }, majors: [a, b], epilogue } = self;
        format!("gemm_hopper_{rows}x{cols}_{dtype}_{}{}_{}", a.letter('m'), b.letter('n'), epilogue.name())
    }

    fn build(self) -> Kernel {
        let header = Header::new(self.name(), Target::Sm90a, (1 + self.tile.consumers()) * WARPGROUP);
        let header = Header { cluster: self.tile.cluster, resident_blocks: self.tile.resident, ..header };
        kernel(header, |args| if self.dtype == DType::F16 { self.body::<f16>(args) } else { self.body::<bf16>(args) })
    }
}

impl Hopper {
    /// Rows and columns of c that every tile and cluster divides.
    pub const PANEL: usize = 256;

    /// The kernel for split `f32`, real or complex.
    pub fn split(dtype: DType, majors: [Major; 2]) -> Self {
        Self { dtype, tile: Tile::SPLIT, majors, epilogue: Epilogue::Scatter }
    }

    /// Whether 32 bits hold every coordinate, and can number the tiles and planes.
    pub fn can_cover(product: &Product) -> bool {
        let Product { a, c, count, .. } = product;
        let tiles = [c.rows, c.cols].map(|size| size.div_ceil(32)).into_iter().fold(*count, usize::saturating_mul);
        tiles < 1 << 27 && c.rows.max(c.cols).max(a.cols) < 1 << 29
    }

    pub fn launch(self, job: &Job<'_>, multiprocessors: u32) -> Launch {
        let (Product { c, count, alpha, beta, .. }, [a, b], tile) = (*job.product, job.feeds, self.tile);
        let (parts, pieces) = (parts(self.dtype) as usize, pieces(self.dtype));
        let shape = [job.rows.len(), job.cols.len() * parts];
        let args = Args {
            c: c.into(),
            alpha: alpha.into(),
            beta: beta.into(),
            marks: job.marks,
            schedule: ScheduleArg::new(tile, shape, count).at([job.rows.start, job.cols.start * parts]),
            batch_steps: job.feeds.map(|feed| if feed.planes > pieces as usize { pieces } else { 0 }),
            steps: a.matrix.cols.div_ceil(CHUNK as usize) as u32,
        };
        let mut launch = Launch::new(tile.rounds_and_blocks(shape, count, multiprocessors).1, &args);
        launch.tensor_maps.extend([a.map(tile.rows), b.map(tile.cols / tile.cluster)]);
        launch.tensor_maps.extend(self.epilogue.box_rows(tile).map(|rows| tensor_map(&c, count, rows)));
        launch
    }
}
