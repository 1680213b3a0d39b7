//! Which tiles a persistent block computes, in an order that the L2 cache likes.
//!
//! A unit is the tiles of one cluster. Units are numbered down and then across a band of c, so those
//! that run at the same time form a near square and share their inputs. Odd bands run backwards, and
//! so start on the columns of b that the band before has just used.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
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
    /// Where in c the first tile lies.
    corner: [u32; 2],
}

impl ScheduleArg {
    pub fn new(tile: Tile, [rows, cols]: [usize; 2], count: usize) -> Self {
        let (down, across) = (rows.div_ceil((tile.rows * tile.cluster) as usize), cols.div_ceil(tile.cols as usize));
        Self { down: down as u32, across: across as u32, count: count as u32, corner: [0; 2] }
    }

    pub fn at(self, corner: [usize; 2]) -> Self {
        Self { corner: corner.map(|index| index as u32), ..self }
    }

    pub fn units(self) -> u32 {
        self.down * self.across * self.count
    }
}

/// The corner of a block's tile, and its matrix in the batch. The tile may lie partly or wholly outside c.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// In the inputs, which may be panels.
    pub row: Val<u32>,
    pub col: Val<u32>,
    /// In c.
    pub c_row: Val<u32>,
    pub c_col: Val<u32>,
    pub batch: Val<u32>,
}

impl Place {
    pub fn below(self, rows: Val<u32>) -> Self {
        Self { row: self.row + rows, c_row: self.c_row + rows, ..self }
    }
}

pub(super) struct Schedule {
    tile: Tile,
    arg: Param<ScheduleArg>,
    /// An output that may be a triangle, whose other units are skipped; and the parts of its elements.
    mask: Option<(Param<MatrixArg>, u32)>,
}

impl Schedule {
    pub fn new(tile: Tile, arg: Param<ScheduleArg>, mask: Option<(Param<MatrixArg>, u32)>) -> Self {
        Self { tile, arg, mask }
    }

    /// Every thread of a cluster gets the same units in the same order.
    pub fn for_each_tile(&self, body: impl FnOnce(Place)) {
        let Tile { rows, cols, cluster, .. } = self.tile;
        let (down, across) = (self.arg.get(|arg| &arg.down), self.arg.get(|arg| &arg.across));
        let (per_matrix, per_band) = (down * across, across * BAND);
        let corner = [0, 1].map(|axis| self.arg.get(|arg| &arg.corner[axis]));
        let units = per_matrix * self.arg.get(|arg| &arg.count);
        for_range(block_index() / cluster, units, block_count() / cluster, |unit| {
            let (batch, unit) = quotient_and_rest(unit, per_matrix);
            let (band, unit) = quotient_and_rest(unit, per_band);
            let (column, row) = quotient_and_rest(unit, (down - band * BAND).min(BAND));
            let row = (band * BAND + row) * (rows * cluster);
            let col = (band & 1).eq(0).select(column, across - 1 - column) * cols;
            let place = Place { row, col, c_row: corner[0] + row, c_col: corner[1] + col, batch };
            let stores_any = self.mask.map_or(val(true), |(c, parts)| {
                let (c, lag) =
                    (Matrix::new(c, DType::F16), place.c_row.cast::<i64>() - (place.c_col / parts).cast::<i64>());
                (lag - i64::from(cols / parts)).lt(c.below) & (-lag - i64::from(rows * cluster)).lt(c.above)
            });
            when(stores_any, || body(if cluster > 1 { place.below(cluster_rank() * rows) } else { place }));
        });
    }
}

fn quotient_and_rest(value: Val<u32>, divisor: Val<u32>) -> (Val<u32>, Val<u32>) {
    let quotient = value / divisor;
    (quotient, value - quotient * divisor)
}
