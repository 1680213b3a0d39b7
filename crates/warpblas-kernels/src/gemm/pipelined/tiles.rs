//! The tiles that exist, and how fast they are.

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

/// What a tile takes on an H100, in nanoseconds: measured, or scaled from a like tile. Elsewhere only ratios matter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    /// A multiprocessor's time for each step of each block, when it has all the blocks that it can hold.
    pub step: f32,
    /// A block's time for a step when it has the multiprocessor to itself.
    pub lone_step: f32,
    /// What starting and storing add to each block, in the same two cases.
    pub ends: f32,
    pub lone_ends: f32,
}

const fn tile(size: [u32; 2], depth: u32, warps: [u32; 3], [bands, stages, resident]: [u32; 3]) -> Tile {
    Tile { size, depth, warps, bands, stages, resident, feeder_registers: 0 }
}

const fn fed(size: [u32; 2], depth: u32, warps: [u32; 3], counts: [u32; 3], feeder_registers: u32) -> Tile {
    Tile { feeder_registers, ..tile(size, depth, warps, counts) }
}

const fn times([step, lone_step]: [f32; 2], [ends, lone_ends]: [f32; 2]) -> Times {
    Times { step, lone_step, ends, lone_ends }
}

type Tiles = &'static [(Tile, Times)];

const HALF: Tiles = &[
    (tile([128, 128], 32, [2, 2, 1], [1, 4, 2]), times([260.0, 310.0], [4600.0, 4600.0])),
    (tile([64, 64], 64, [2, 2, 1], [1, 4, 3]), times([220.0, 365.0], [1170.0, 3050.0])),
];
const SINGLE: Tiles = &[
    (tile([128, 128], 8, [2, 4, 1], [2, 4, 2]), times([720.0, 800.0], [3000.0, 3900.0])),
    (tile([64, 64], 16, [2, 2, 1], [1, 4, 4]), times([387.0, 565.0], [880.0, 2960.0])),
    (tile([32, 32], 32, [1, 1, 4], [1, 4, 3]), times([297.0, 405.0], [975.0, 2500.0])),
];
const COMPLEX_SINGLE: Tiles = &[
    (tile([64, 64], 8, [1, 4, 1], [4, 4, 4]), times([670.0, 880.0], [1360.0, 4320.0])),
    (tile([32, 32], 16, [1, 2, 2], [2, 4, 3]), times([480.0, 660.0], [970.0, 3480.0])),
    (tile([16, 16], 32, [1, 1, 4], [1, 3, 3]), times([295.0, 425.0], [870.0, 2790.0])),
];
// No warps share k in `f64`, so all its tiles give the same bits.
const DOUBLE_BY_TMA: Tiles = &[
    (fed([128, 128], 32, [2, 4, 1], [2, 3, 1], 40), times([2200.0, 2250.0], [9000.0, 8000.0])),
    (fed([128, 64], 16, [2, 2, 1], [2, 4, 2], 24), times([570.0, 660.0], [3400.0, 5200.0])),
    (fed([64, 64], 16, [2, 2, 1], [1, 6, 2], 56), times([293.0, 375.0], [2100.0, 3550.0])),
    (fed([32, 32], 32, [2, 2, 1], [1, 4, 3], 40), times([215.0, 240.0], [700.0, 2800.0])),
];
const DOUBLE: Tiles = &[
    (fed([128, 128], 32, [2, 4, 1], [2, 3, 1], 40), times([2350.0, 2350.0], [11000.0, 9000.0])),
    (fed([64, 64], 16, [2, 2, 1], [1, 6, 2], 56), times([355.0, 435.0], [2400.0, 3900.0])),
    (tile([32, 32], 16, [2, 2, 1], [1, 4, 4]), times([158.0, 227.0], [800.0, 2900.0])),
];
const DOUBLE_ON_AMPERE: Tiles = &[
    (tile([64, 64], 16, [2, 2, 1], [2, 3, 2]), times([600.0, 700.0], [1300.0, 3500.0])),
    (tile([32, 32], 16, [2, 2, 1], [1, 4, 4]), times([190.0, 300.0], [500.0, 2800.0])),
];
const COMPLEX_DOUBLE: Tiles = &[
    (fed([64, 64], 16, [1, 4, 1], [4, 3, 2], 40), times([1120.0, 1450.0], [4000.0, 5700.0])),
    (fed([32, 32], 32, [2, 4, 1], [1, 3, 2], 40), times([625.0, 800.0], [1370.0, 2800.0])),
    (tile([16, 16], 32, [1, 1, 4], [1, 3, 4]), times([268.0, 460.0], [700.0, 3040.0])),
];
const WIDENED: Tiles = &[
    (fed([64, 64], 16, [2, 2, 1], [2, 6, 2], 32), times([1050.0, 1310.0], [1900.0, 4050.0])),
    (fed([32, 32], 16, [2, 2, 1], [1, 4, 3], 40), times([312.0, 480.0], [755.0, 2670.0])),
];
const TF32: Tiles = &[
    (tile([128, 128], 16, [2, 2, 1], [2, 4, 2]), times([535.0, 650.0], [3400.0, 5500.0])),
    (tile([64, 64], 16, [2, 2, 1], [1, 4, 4]), times([200.0, 340.0], [850.0, 3130.0])),
    (tile([32, 32], 32, [1, 1, 4], [1, 4, 4]), times([220.0, 325.0], [780.0, 2740.0])),
];
const COMPLEX_TF32: Tiles = &[
    (tile([64, 64], 16, [2, 2, 1], [1, 3, 2]), times([570.0, 670.0], [2430.0, 5970.0])),
    (tile([32, 32], 16, [2, 2, 1], [1, 4, 4]), times([266.0, 440.0], [790.0, 4130.0])),
];

pub(super) const ALL: &[(Unit, DType, Tiles)] = &[
    (Unit::Fma, DType::F32, SINGLE),
    (Unit::Fma, DType::C32, COMPLEX_SINGLE),
    (Unit::DmmaTma, DType::F64, DOUBLE_BY_TMA),
    (Unit::Dmma, DType::C32, WIDENED),
    (Unit::Dmma, DType::F64, DOUBLE),
    (Unit::Dmma, DType::C64, COMPLEX_DOUBLE),
    (Unit::Sm80, DType::F64, DOUBLE_ON_AMPERE),
    (Unit::Sm80, DType::C64, &[(tile([32, 32], 16, [2, 2, 1], [1, 3, 2]), times([650.0, 800.0], [700.0, 3500.0]))]),
    (Unit::Sm80, DType::F16, HALF),
    (Unit::Sm80, DType::BF16, HALF),
    (Unit::Sm80, DType::F32, TF32),
    (Unit::Sm80, DType::C32, COMPLEX_TF32),
    (Unit::Sm80, DType::I8, &[(tile([128, 128], 64, [2, 2, 1], [1, 4, 2]), HALF[0].1)]),
];
