//! The tasks of the tile runtime that need a whole column of tiles. Each copies its tiles into one matrix of workspace,
//! does what is done to a resident matrix, and copies them back.
//!
//! All of their operands are in the device's memory, and nothing else is using them.

use warpblas_core::{FactorStep, Formula, Interchange, Map, Op, Operand};
use warpblas_kernels::Blocking;

use super::super::singular;
use super::{Steps, WRITTEN, rows_of, unit_lower};
use crate::handle::Call;
use crate::{Error, Handle, Result};

/// Some tiles, one below another, and room for all of them.
#[derive(Clone, Copy)]
pub(crate) struct Column<'a> {
    pub tiles: &'a [Operand],
    pub room: Operand,
    /// The number of its first row in the whole matrix.
    pub first: usize,
}

impl Column<'_> {
    fn whole(&self) -> Operand {
        self.room.block(0..self.tiles.iter().map(|tile| tile.rows).sum(), 0..self.tiles[0].cols)
    }

    /// Copies each tile into the room or, unless it `gathers`, back.
    fn copy(&self, steps: &Steps<'_>, gathers: bool) -> Result<()> {
        let mut top = 0;
        self.tiles.iter().try_for_each(|&tile| {
            top += tile.rows;
            let place = rows_of(self.whole(), top - tile.rows..top);
            if gathers { steps.copy(tile, place) } else { steps.copy(place, tile) }
        })
    }

    /// The runtime has other tasks to run beside a panel. Its budget has no workspace for another stream, and so little for
    /// a whole column's residues that one product would take hundreds of launches.
    fn for_panel(&self, blas: &Handle) -> Handle {
        let blocking = Blocking { looks_ahead: false, ..Steps::bare(blas).blocking(&self.whole()) };
        let mut blas = blas.clone();
        (blas.blocking, blas.resources.without_residues) = (Some(blocking), true);
        blas
    }

    /// Factors it whole. If it has a zero pivot, the result is the error that names the first.
    pub fn lu(&self, blas: &Handle, pivots: Operand) -> Result<Option<Error>> {
        let blas = &self.for_panel(blas);
        let failed = blas.failed_column(ROUTINE, |status| {
            Steps::on(blas, ROUTINE, [("the status", status, WRITTEN)], |steps, [status]| {
                self.copy(steps, true)?;
                steps.lu_from(self.first, [self.whole(), pivots, status])?;
                self.copy(steps, false)
            })
        })?;
        Ok(failed.map(|column| singular("lu", column)))
    }

    /// Makes or `undoes` the swaps of some tiles of pivots, which start at its first row.
    pub fn swap(&self, blas: &Handle, pivots: &[Operand], undoes: bool) -> Result<()> {
        let (steps, whole, mut top) = (&Steps::bare(blas), self.whole(), 0);
        let swaps = pivots.iter().map(|&pivots| {
            let (a, first) = (rows_of(whole, top..whole.rows), self.first + top);
            top += pivots.rows;
            FactorStep::Interchange(Interchange { a, first, pivots, undoes })
        });
        let mut swaps: Vec<_> = swaps.collect();
        if undoes {
            swaps.reverse();
        }
        self.copy(steps, true)?;
        swaps.into_iter().try_for_each(|swaps| steps.step(swaps))?;
        self.copy(steps, false)
    }

    /// Replaces it with its QR factors, unless it `is_factored`. Its reflectors' product is then `I - v t vᴴ`, where
    /// `v` is `top` over the rest of the tiles.
    pub fn reflectors(&self, blas: &Handle, is_factored: bool, [tau, top, t]: [Operand; 3]) -> Result<()> {
        let blas = self.for_panel(blas);
        let (steps, v) = (&mut Steps::bare(&blas), self.whole().block(0..self.whole().rows, 0..tau.rows));
        self.copy(steps, true)?;
        if !is_factored {
            steps.qr(self.whole(), tau)?;
            self.copy(steps, false)?;
        }
        steps.step(FactorStep::Densify { x: unit_lower(rows_of(v, 0..top.rows)), out: top })?;
        steps.copy(top, rows_of(v, 0..top.rows))?;
        steps.multiply([1.0, 0.0], v.t().conj(), v, t)?;
        // `t = (I + d u)⁻¹ d`, with the triangle where `v` was.
        let (triangle, taus) = (rows_of(v, 0..tau.rows), Operand { cols: tau.rows, col_stride: 0, ..tau });
        let weigh = |out| steps.run(Op::Map(Map { out, formula: Formula::Multiply { x: t, y: taus }, count: 1 }));
        weigh(triangle)?;
        steps.step(FactorStep::identity(t))?;
        weigh(t)?;
        steps.solve(unit_lower(triangle.t()).t(), t)
    }

    /// Replaces it with `-v w`, where `v` is as many of its first columns as `w` has rows.
    pub fn negated_times(&self, blas: &Handle, w: Operand) -> Result<()> {
        let (steps, mut top) = (&Steps::bare(blas), 0);
        self.copy(steps, true)?;
        self.tiles.iter().try_for_each(|&tile| {
            top += tile.rows;
            steps.multiply([-1.0, 0.0], self.whole().block(top - tile.rows..top, 0..w.rows), w, tile)
        })
    }

    /// Replaces a tile with the first columns of the identity.
    pub fn identity(blas: &Handle, tile: Operand) -> Result<()> {
        Steps::bare(blas).step(FactorStep::identity(tile))
    }
}

/// The runtime puts the name of the user's call before it.
const ROUTINE: &str = "a column of tiles";

impl<'a> Steps<'a> {
    /// For memory that need not be declared.
    fn bare(blas: &'a Handle) -> Self {
        Self { call: Call::new(blas, ROUTINE), held: Vec::new(), count: 1, loan: None }
    }
}
