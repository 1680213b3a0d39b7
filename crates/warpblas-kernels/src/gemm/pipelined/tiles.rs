//! The tiles that exist.

use warpblas_core::DType;

use super::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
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

type Tiles = &'static [Shape];

const HALF: Tiles = &[
    Shape { size: [128, 128], depth: 32, warps: [2, 2, 1], bands: 1, stages: 4, resident: 2, feeder_registers: 0 },
    Shape { size: [64, 64], depth: 64, warps: [2, 2, 1], bands: 1, stages: 4, resident: 3, feeder_registers: 0 },
];
const SINGLE: Tiles = &[
    Shape { size: [128, 128], depth: 8, warps: [2, 4, 1], bands: 2, stages: 4, resident: 2, feeder_registers: 0 },
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 32, warps: [1, 1, 4], bands: 1, stages: 4, resident: 3, feeder_registers: 0 },
];
const COMPLEX_SINGLE: Tiles = &[
    Shape { size: [64, 64], depth: 8, warps: [1, 4, 1], bands: 4, stages: 4, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 16, warps: [1, 2, 2], bands: 2, stages: 4, resident: 3, feeder_registers: 0 },
    Shape { size: [16, 16], depth: 32, warps: [1, 1, 4], bands: 1, stages: 3, resident: 3, feeder_registers: 0 },
];
// No warps share k in `f64`, so all its tiles give the same bits.
const DOUBLE_BY_TMA: Tiles = &[
    Shape { size: [128, 128], depth: 32, warps: [2, 4, 1], bands: 2, stages: 3, resident: 1, feeder_registers: 40 },
    Shape { size: [128, 64], depth: 16, warps: [2, 2, 1], bands: 2, stages: 4, resident: 2, feeder_registers: 24 },
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 1, stages: 6, resident: 2, feeder_registers: 56 },
    Shape { size: [32, 32], depth: 32, warps: [2, 2, 1], bands: 1, stages: 3, resident: 4, feeder_registers: 24 },
];
const DOUBLE: Tiles = &[
    Shape { size: [128, 128], depth: 32, warps: [2, 4, 1], bands: 2, stages: 3, resident: 1, feeder_registers: 40 },
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 1, stages: 6, resident: 2, feeder_registers: 56 },
    Shape { size: [64, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 16], depth: 32, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
];
const DOUBLE_ON_AMPERE: Tiles = &[
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 2, stages: 3, resident: 2, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
];
const COMPLEX_DOUBLE: Tiles = &[
    Shape { size: [64, 64], depth: 16, warps: [1, 4, 1], bands: 4, stages: 3, resident: 2, feeder_registers: 40 },
    Shape { size: [32, 32], depth: 32, warps: [2, 4, 1], bands: 1, stages: 3, resident: 2, feeder_registers: 40 },
    Shape { size: [32, 32], depth: 16, warps: [1, 4, 1], bands: 2, stages: 3, resident: 4, feeder_registers: 24 },
    Shape { size: [16, 16], depth: 32, warps: [1, 1, 4], bands: 1, stages: 3, resident: 4, feeder_registers: 0 },
];
const WIDENED: Tiles = &[
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 2, stages: 6, resident: 2, feeder_registers: 32 },
    Shape { size: [32, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 3, feeder_registers: 40 },
];
const WIDENED_REAL: Tiles = &[
    Shape { size: [128, 64], depth: 16, warps: [2, 2, 1], bands: 2, stages: 4, resident: 2, feeder_registers: 32 },
    Shape { size: [64, 32], depth: 32, warps: [2, 2, 1], bands: 1, stages: 3, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 16], depth: 64, warps: [1, 1, 4], bands: 1, stages: 3, resident: 4, feeder_registers: 0 },
];
const TF32: Tiles = &[
    Shape { size: [128, 128], depth: 16, warps: [2, 2, 1], bands: 2, stages: 4, resident: 2, feeder_registers: 0 },
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 32, warps: [1, 1, 4], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
];
const COMPLEX_TF32: Tiles = &[
    Shape { size: [64, 64], depth: 16, warps: [2, 2, 1], bands: 1, stages: 3, resident: 2, feeder_registers: 0 },
    Shape { size: [32, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 4, resident: 4, feeder_registers: 0 },
];
const COMPLEX_DOUBLE_ON_AMPERE: Tiles =
    &[Shape { size: [32, 32], depth: 16, warps: [2, 2, 1], bands: 1, stages: 3, resident: 2, feeder_registers: 0 }];
const BYTES: Tiles =
    &[Shape { size: [128, 128], depth: 64, warps: [2, 2, 1], bands: 1, stages: 4, resident: 2, feeder_registers: 0 }];

pub(super) const ALL: &[(Unit, DType, Tiles)] = &[
    (Unit::Fma, DType::F32, SINGLE),
    (Unit::Fma, DType::C32, COMPLEX_SINGLE),
    (Unit::DmmaTma, DType::F64, DOUBLE_BY_TMA),
    (Unit::Dmma, DType::F32, WIDENED_REAL),
    (Unit::Dmma, DType::C32, WIDENED),
    (Unit::Dmma, DType::F64, DOUBLE),
    (Unit::Dmma, DType::C64, COMPLEX_DOUBLE),
    (Unit::Sm80, DType::F64, DOUBLE_ON_AMPERE),
    (Unit::Sm80, DType::C64, COMPLEX_DOUBLE_ON_AMPERE),
    (Unit::Sm80, DType::F16, HALF),
    (Unit::Sm80, DType::BF16, HALF),
    (Unit::Sm80, DType::F32, TF32),
    (Unit::Sm80, DType::C32, COMPLEX_TF32),
    (Unit::Sm80, DType::I8, BYTES),
];
