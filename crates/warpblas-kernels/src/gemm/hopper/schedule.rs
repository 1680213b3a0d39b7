//! Which tiles a persistent block computes, in an order that the L2 cache likes.
//!
//! A unit is the tiles of one cluster. Units are numbered down and then across a band of c, so those
//! that run at the same time form a near square and share their inputs. Odd bands run backwards, and
//! so start on the columns of b that the band before has just used.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand};
use warpblas_ptx::build::*;

use super::Tile;
use crate::parts::{Matrix, MatrixArg};

/// Units down a band.
const BAND: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ScheduleArg {
    down: u32,
    across: u32,
    count: u32,
    padding: u32,
}

impl ScheduleArg {
    /// Whether 32 bits can number the tiles, whatever their size.
    pub fn can_cover(c: &Operand, count: usize) -> bool {
        let tiles = [c.rows, c.cols].map(|size| size.div_ceil(Tile::SMALL.rows as usize));
        tiles.into_iter().fold(count, usize::saturating_mul) < i32::MAX as usize / BAND as usize
    }

    pub fn new(tile: Tile, c: &Operand, count: usize) -> Self {
        let (down, across) =
            (c.rows.div_ceil((tile.rows * tile.cluster) as usize), c.cols.div_ceil(tile.cols as usize));
        Self { down: down as u32, across: across as u32, count: count as u32, padding: 0 }
    }

    pub fn units(self) -> u32 {
        self.down * self.across * self.count
    }
}

/// The corner of a block's tile, and its matrix in the batch. The tile may lie partly or wholly outside c.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub row: Val<u32>,
    pub col: Val<u32>,
    pub batch: Val<u32>,
}

pub(super) struct Schedule {
    tile: Tile,
    arg: Param<ScheduleArg>,
    /// An output that may be a triangle, whose other units are skipped.
    mask: Option<Param<MatrixArg>>,
}

impl Schedule {
    pub fn new(tile: Tile, arg: Param<ScheduleArg>, mask: Option<Param<MatrixArg>>) -> Self {
        Self { tile, arg, mask }
    }

    /// Every thread of a cluster gets the same units in the same order.
    pub fn for_each_tile(&self, body: impl FnOnce(Place)) {
        let Tile { rows, cols, cluster, .. } = self.tile;
        let (down, across) = (self.arg.get(|arg| &arg.down), self.arg.get(|arg| &arg.across));
        let (per_matrix, per_band) = (down * across, across * BAND);
        for_range(
            block_index() / cluster,
            per_matrix * self.arg.get(|arg| &arg.count),
            block_count() / cluster,
            |unit| {
                let (batch, unit) = quotient_and_rest(unit, per_matrix);
                let (band, unit) = quotient_and_rest(unit, per_band);
                let (column, row) = quotient_and_rest(unit, (down - band * BAND).min(BAND));
                let top = (band * BAND + row) * (rows * cluster);
                let col = (band & 1).eq(0).select(column, across - 1 - column) * cols;
                let stores_any = self.mask.map_or(val(true), |c| {
                    let (c, lag) = (Matrix::new(c, DType::F16), top.cast::<i64>() - col.cast::<i64>());
                    (lag - i64::from(cols)).lt(c.below) & (-lag - i64::from(rows * cluster)).lt(c.above)
                });
                let row = if cluster > 1 { top + cluster_rank() * rows } else { top };
                when(stores_any, || body(Place { row, col, batch }));
            },
        );
    }
}

fn quotient_and_rest(value: Val<u32>, divisor: Val<u32>) -> (Val<u32>, Val<u32>) {
    let quotient = value / divisor;
    (quotient, value - quotient * divisor)
}
