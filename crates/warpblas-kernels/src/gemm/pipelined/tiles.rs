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
    (tile([128, 128], 32, [2, 2, 1], [1, 4, 2]), times([280.0, 350.0], [2000.0, 4500.0])),
    (tile([64, 64], 64, [2, 2, 1], [1, 4, 3]), times([220.0, 350.0], [800.0, 3300.0])),
];
const SINGLE: Tiles = &[
    (tile([128, 128], 8, [2, 4, 1], [2, 4, 2]), times([720.0, 800.0], [3000.0, 3900.0])),
    (tile([64, 64], 16, [2, 2, 1], [1, 4, 3]), times([425.0, 625.0], [1000.0, 3000.0])),
    (tile([32, 32], 32, [1, 1, 4], [1, 4, 3]), times([290.0, 420.0], [800.0, 2800.0])),
];
const COMPLEX_SINGLE: Tiles = &[
    (tile([64, 64], 8, [1, 4, 1], [4, 4, 4]), times([690.0, 900.0], [1700.0, 4300.0])),
    (tile([32, 32], 16, [1, 2, 2], [2, 4, 3]), times([550.0, 675.0], [1000.0, 3350.0])),
    (tile([16, 16], 32, [1, 1, 4], [1, 3, 3]), times([415.0, 510.0], [780.0, 2900.0])),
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
    (fed([32, 32], 16, [2, 2, 1], [1, 4, 3], 40), times([370.0, 600.0], [1300.0, 3100.0])),
    (tile([16, 16], 32, [1, 4, 1], [1, 3, 4]), times([300.0, 455.0], [750.0, 3100.0])),
];
const WIDENED: Tiles = &[
    (fed([64, 64], 16, [2, 2, 1], [2, 6, 2], 32), times([1140.0, 1380.0], [2300.0, 4150.0])),
    (fed([32, 32], 16, [2, 2, 1], [1, 4, 3], 40), times([330.0, 490.0], [910.0, 2800.0])),
];
const TF32: Tiles = &[
    (tile([128, 128], 16, [2, 2, 1], [2, 4, 2]), times([720.0, 800.0], [3000.0, 4500.0])),
    (tile([64, 64], 16, [2, 2, 1], [1, 4, 4]), times([250.0, 350.0], [1000.0, 3000.0])),
    (tile([32, 32], 32, [1, 1, 4], [1, 4, 4]), times([220.0, 320.0], [800.0, 2800.0])),
];
const COMPLEX_TF32: Tiles = &[
    (tile([64, 64], 16, [2, 2, 1], [1, 3, 2]), times([330.0, 600.0], [1700.0, 4300.0])),
    (tile([32, 32], 16, [2, 2, 1], [1, 4, 4]), times([170.0, 280.0], [900.0, 2900.0])),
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
