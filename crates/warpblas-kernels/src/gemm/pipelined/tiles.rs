//! The tiles that exist.

use warpblas_core::DType;

use super::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    /// Rows and columns, of which the schedule of a triangle needs one tile or two to make a square.
    pub size: [u32; 2],
    /// The k in a step.
    pub depth: u32,
    /// Warps down, across, and along k.
    pub warps: [u32; 3],
    /// A warp reads its rows in so many bands. More take fewer registers.
    pub bands: u32,
    pub stages: u32,
    /// Blocks on a multiprocessor.
    pub resident: u32,
    /// If not zero, four more warps do all the copying, with so many registers a thread.
    pub feeder_registers: u32,
}

const fn tile(size: [u32; 2], depth: u32, warps: [u32; 3], [bands, stages, resident]: [u32; 3]) -> Tile {
    Tile { size, depth, warps, bands, stages, resident, feeder_registers: 0 }
}

const fn fed(size: [u32; 2], depth: u32, warps: [u32; 3], counts: [u32; 3], feeder_registers: u32) -> Tile {
    Tile { feeder_registers, ..tile(size, depth, warps, counts) }
}

type Tiles = &'static [Tile];

const HALF: Tiles = &[tile([128, 128], 32, [2, 2, 1], [1, 4, 2]), tile([64, 64], 64, [2, 2, 1], [1, 4, 3])];
const SINGLE: Tiles = &[
    tile([128, 128], 8, [2, 4, 1], [2, 4, 2]),
    tile([64, 64], 16, [2, 2, 1], [1, 4, 4]),
    tile([32, 32], 32, [1, 1, 4], [1, 4, 3]),
];
const COMPLEX_SINGLE: Tiles = &[
    tile([64, 64], 8, [1, 4, 1], [4, 4, 4]),
    tile([32, 32], 16, [1, 2, 2], [2, 4, 3]),
    tile([16, 16], 32, [1, 1, 4], [1, 3, 3]),
];
// No warps share k in `f64`, so all its tiles give the same bits.
const DOUBLE_BY_TMA: Tiles = &[
    fed([128, 128], 32, [2, 4, 1], [2, 3, 1], 40),
    fed([128, 64], 16, [2, 2, 1], [2, 4, 2], 24),
    fed([64, 64], 16, [2, 2, 1], [1, 6, 2], 56),
    fed([32, 32], 32, [2, 2, 1], [1, 4, 3], 40),
];
const DOUBLE: Tiles = &[
    fed([128, 128], 32, [2, 4, 1], [2, 3, 1], 40),
    fed([64, 64], 16, [2, 2, 1], [1, 6, 2], 56),
    tile([32, 32], 16, [2, 2, 1], [1, 4, 4]),
];
const DOUBLE_ON_AMPERE: Tiles = &[tile([64, 64], 16, [2, 2, 1], [2, 3, 2]), tile([32, 32], 16, [2, 2, 1], [1, 4, 4])];
const COMPLEX_DOUBLE: Tiles = &[
    fed([64, 64], 16, [1, 4, 1], [4, 3, 2], 40),
    fed([32, 32], 32, [2, 4, 1], [1, 3, 2], 40),
    tile([16, 16], 32, [1, 1, 4], [1, 3, 4]),
];
const WIDENED: Tiles = &[fed([64, 64], 16, [2, 2, 1], [2, 6, 2], 32), fed([32, 32], 16, [2, 2, 1], [1, 4, 3], 40)];
const TF32: Tiles = &[
    tile([128, 128], 16, [2, 2, 1], [2, 4, 2]),
    tile([64, 64], 16, [2, 2, 1], [1, 4, 4]),
    tile([32, 32], 32, [1, 1, 4], [1, 4, 4]),
];
const COMPLEX_TF32: Tiles = &[tile([64, 64], 16, [2, 2, 1], [1, 3, 2]), tile([32, 32], 16, [2, 2, 1], [1, 4, 4])];

pub(super) const ALL: &[(Unit, DType, Tiles)] = &[
    (Unit::Fma, DType::F32, SINGLE),
    (Unit::Fma, DType::C32, COMPLEX_SINGLE),
    (Unit::DmmaTma, DType::F64, DOUBLE_BY_TMA),
    (Unit::Dmma, DType::C32, WIDENED),
    (Unit::Dmma, DType::F64, DOUBLE),
    (Unit::Dmma, DType::C64, COMPLEX_DOUBLE),
    (Unit::Sm80, DType::F64, DOUBLE_ON_AMPERE),
    (Unit::Sm80, DType::C64, &[tile([32, 32], 16, [2, 2, 1], [1, 3, 2])]),
    (Unit::Sm80, DType::F16, HALF),
    (Unit::Sm80, DType::BF16, HALF),
    (Unit::Sm80, DType::F32, TF32),
    (Unit::Sm80, DType::C32, COMPLEX_TF32),
    (Unit::Sm80, DType::I8, &[tile([128, 128], 64, [2, 2, 1], [1, 4, 2])]),
];
