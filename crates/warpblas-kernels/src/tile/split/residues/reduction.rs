//! The byte that the INT8 kernels make of each sum, and the planes in which later passes find it.
//!
//! A plane runs down the columns of c. Within each 64 rows the bytes lie as the lanes of a wgmma hold them, so that those
//! store 16 at a time with no exchange: see [`rows_of_word`].

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::guard::{Verdict, level};
use super::rebuild::{OFFSET, STRIP};
use super::survey::Record;
use super::{CELL, Moduli, ResiduePass, Round};
use crate::parts::{CoefficientArg, Matrix, MatrixArg, join_bytes, spaced};

/// A quotient is a number under 2^30 times a multiplier, over 2 to this power. That is exact, and the multiplier fits 32 bits,
/// for divisors from 65 to 256.
const QUOTIENT_BITS: u32 = 38;
/// So many moduli are added to a sum, which makes it positive at any of the [depths](super::DEPTHS).
const BIAS: u32 = 1 << 21;

/// The rows whose bytes are in word number `word` of a column.
pub(crate) fn rows_of_word(word: Val<u32>) -> [Val<u32>; 4] {
    let first = word / 16 * 64 + word % 4 * 16 + word / 4 % 4 * 2;
    [0, 1, 8, 9].map(|further| first + further)
}

/// A block of c, and the planes of its sums in one round.
pub(crate) struct Panel<'a> {
    pub round: Round,
    pub product: &'a Product,
    /// Both start on a cell.
    pub ranges: [Range<usize>; 2],
    pub address: u64,
    pub verdict: u64,
}

/// What the INT8 kernels are told. The `f64` kernel that follows is told only the verdict.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct ReductionArg {
    pub verdict: u64,
    round: u32,
    /// In the guard's rounds the multiplier that gives levels, and otherwise the planes of a modulus.
    detail: u32,
}

impl From<u64> for ReductionArg {
    fn from(verdict: u64) -> Self {
        Self { verdict, ..Self::zeroed() }
    }
}

/// What the guard and the pass that rebuilds are told.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct PanelArg {
    c: MatrixArg,
    pub coefficients: [CoefficientArg; 2],
    records: [u64; 2],
    pub verdict: u64,
    planes: u64,
    plane_bytes: i64,
    /// [`OFFSET`]. As a constant it would cost a move for each digit, since an instruction has room for only one.
    pub offset: f64,
    start: [u32; 2],
    end: [u32; 2],
    pitch: u32,
    pub round: u32,
}

impl Panel<'_> {
    /// The first of the batch of planes. One on the diagonal of a triangle is a triangle.
    pub fn plane(&self) -> Operand {
        let [rows, cols] = self.ranges.clone();
        let (c, pitch) = (self.product.c.block(rows, cols), self.ranges[0].len().next_multiple_of(CELL as usize));
        let plane = Operand::strided(self.address, DType::I8, [c.rows, c.cols], [1, pitch as isize]);
        Operand { structure: c.structure, batch: Batch::Strided((pitch * c.cols) as isize), ..plane }
    }

    pub fn bytes(&self) -> usize {
        let plane = self.plane();
        (plane.col_stride as usize * plane.cols * self.round.planes(self.product.c.dtype)).next_multiple_of(256)
    }

    pub fn reduction(&self) -> ReductionArg {
        let Operand { dtype, cols: k, .. } = self.product.a;
        let detail = match self.round {
            Round::Residues => Moduli::of(dtype).parts as u32,
            round => ((1u64 << QUOTIENT_BITS) as f64 / level(dtype, round, k)) as u32,
        };
        ReductionArg { verdict: self.verdict, round: self.round as u32, detail }
    }

    /// The pass that reads the planes.
    pub fn launch(&self, records: [u64; 2]) -> (ResiduePass, Launch) {
        let (Product { alpha, beta, c, .. }, plane) = (*self.product, self.plane());
        let args = PanelArg {
            c: c.into(),
            coefficients: [alpha.into(), beta.into()],
            records,
            verdict: self.verdict,
            planes: self.address,
            plane_bytes: plane.col_stride as i64 * plane.cols as i64,
            offset: OFFSET,
            start: self.ranges.each_ref().map(|range| range.start as u32),
            end: self.ranges.each_ref().map(|range| range.end as u32),
            pitch: plane.col_stride as u32,
            round: self.round as u32,
        };
        let (kernel, width) = if self.round == Round::Residues {
            (ResiduePass::Rebuild(c.dtype), STRIP)
        } else {
            (ResiduePass::Guard, CELL)
        };
        (kernel, Launch::new(args.pitch / CELL * (plane.cols as u32).div_ceil(width), &args))
    }
}

/// Turns four sums into a word of a plane.
pub(crate) type Reduce<'a> = &'a dyn Fn([Val<u32>; 4]) -> Val<u32>;

/// The reduction, inside an INT8 kernel. Each lane has the constants of the plane with its number.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    arg: Param<ReductionArg>,
    modulus: Val<u32>,
    multiplier: Val<u32>,
}

impl Reduction {
    /// Whether the kernel has anything to do.
    pub fn is_wanted(arg: Param<ReductionArg>) -> Val<bool> {
        Verdict::at(arg.get(|arg| &arg.verdict)).admits(arg.get(|arg| &arg.round))
    }

    pub fn new(arg: Param<ReductionArg>) -> Self {
        let pick = |constant: fn(i32) -> u32| {
            let [real, complex] = [DType::F64, DType::C64]
                .map(Moduli::of)
                .map(|moduli| moduli.pick(lane_index() / moduli.parts as u32, constant));
            arg.get(|arg| &arg.detail).eq(1).select(real, complex)
        };
        let multiplier = pick(|modulus| (1u64 << QUOTIENT_BITS).div_ceil(modulus as u64) as u32);
        Self { arg, modulus: pick(i32::cast_unsigned), multiplier }
    }

    /// Gives `store` the reduction of a `plane`. The whole warp takes part.
    pub fn with_plane(self, plane: Val<u32>, store: impl Fn(Reduce<'_>)) {
        let quotient = |sum: Val<u32>, multiplier: Val<u32>| {
            (sum.cast::<u64>() * multiplier.cast::<u64>()).split::<u32>()[1] >> (QUOTIENT_BITS - 32)
        };
        let (modulus, multiplier) = (self.modulus.shuffle(plane), self.multiplier.shuffle(plane));
        let (bias, negated) = (modulus * BIAS, -modulus);
        // The bias has no low byte.
        let residue = |sum| quotient(sum + bias, multiplier) * negated + sum;
        let level = |sum| quotient(sum, self.arg.get(|arg| &arg.detail)).min(255);
        branch(
            self.arg.get(|arg| &arg.round).eq(Round::Residues as u32),
            || store(&|sums| join_bytes(&sums.map(residue), 0)[0]),
            || store(&|sums| join_bytes(&sums.map(level), 0)[0]),
        );
    }
}

/// A block's cell of a panel, or some columns of one, in which each lane has one word of every column.
pub(super) struct Cell {
    arg: Param<PanelArg>,
    pub c: Matrix,
    pub corner: [Val<u32>; 2],
    pub end: [Val<u32>; 2],
    pub is_stored: Val<bool>,
    /// Those of the lane's word, which exists if the first does.
    pub rows: [Val<u32>; 4],
    words: Global,
}

impl Cell {
    pub fn new(arg: Param<PanelArg>, dtype: DType, width: u32) -> Self {
        let (c, down) = (Matrix::in_batch(arg.part(|arg| &arg.c), dtype, val(0)), arg.get(|arg| &arg.pitch) / CELL);
        let inside = [block_index() % down * CELL, block_index() / down * width];
        let corner = [0, 1].map(|axis| arg.get(|arg| &arg.start[axis]) + inside[axis]);
        Self {
            arg,
            c,
            corner,
            end: [0, 1].map(|axis| arg.get(|arg| &arg.end[axis]).min(corner[axis] + [CELL, width][axis])),
            is_stored: c.meets(corner.map(Val::cast), [CELL, width]),
            rows: rows_of_word(lane_index()).map(|row| corner[0] + row),
            words: Global::at(arg.get(|arg| &arg.planes)).offset((inside[0] + lane_index() * 4).cast::<i64>()),
        }
    }

    /// That of a row (side 0) or a column of c, or of the cell's last.
    pub fn record(&self, side: usize, line: Val<u32>) -> Record {
        Record::read(self.arg.get(|arg| &arg.records[side]), line.min(self.end[side] - 1))
    }

    /// The lane's word for a column of c, in each of so many `planes`.
    pub fn words(&self, col: Val<u32>, planes: usize) -> Vec<Val<u32>> {
        let (own, pitch) = (col - self.arg.get(|arg| &arg.start[1]), self.arg.get(|arg| &arg.pitch));
        let first = self.words.offset(own.cast::<i64>() * pitch.cast::<i64>());
        spaced(first, self.arg.get(|arg| &arg.plane_bytes), planes as u32).into_iter().map(Global::load).collect()
    }
}
