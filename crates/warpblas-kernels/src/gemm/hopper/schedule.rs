//! Which tiles a persistent block computes, in an order that the L2 cache likes.
//!
//! A unit is the tiles of one cluster. Units are numbered down and then across a band of c, so those
//! that run at the same time form a near square and share their inputs. Odd bands run backwards, and
//! so start on the columns of b that the band before has just used.
//!
//! A triangle is folded into a rectangle, each long row of units continued by a short one, so that all
//! blocks get equal shares of it.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Mirror, Operand, Triangle};
use warpblas_ptx::build::*;

use super::{Epilogue, Hopper, Job, Method, Tile};
use crate::parts::{Matrix, MatrixArg, Radix};

/// Units down a band.
const BAND: u32 = 8;

/// The units of one matrix.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    down: u32,
    across: u32,
    /// The triangle that has been folded, and its units down.
    fold: Option<(Triangle, u32)>,
}

impl Grid {
    /// For `shape` rows and columns of c. With a `triangle`, they are a square on its diagonal.
    pub fn new(method: Method, tile: Tile, [rows, cols]: [usize; 2], triangle: Option<Triangle>) -> Self {
        let ([height, width], parts) = (tile.unit(), method.parts());
        let (down, across) = ((rows as u32).div_ceil(height), (cols as u32 * parts).div_ceil(width));
        match triangle.filter(|_| down > 1 && (height * parts).is_multiple_of(width)) {
            Some(triangle) => Self {
                down: down.div_ceil(2),
                across: (down | 1) * height * parts / width,
                fold: Some((triangle, down)),
            },
            None => Self { down, across, fold: None },
        }
    }

    pub fn units(self) -> u32 {
        self.down * self.across
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ScheduleArg {
    /// Zero, or the address of the rows at which groups end.
    ends: u64,
    /// The numbers of the first group that has its matrix in b, and of the one after the last.
    groups: [u32; 2],
    /// With groups, no more than this.
    pub units: u32,
    per_matrix: Radix,
    per_band: Radix,
    /// The units down the last band, if it is short.
    last_band: Radix,
    /// Those of k.
    parts: Radix,
    down: u32,
    across: u32,
    /// Zero, or the units down the triangle that is folded.
    folded: u32,
    upper: u32,
    /// Where in c the first tile lies, and the row at which this launch's share of c ends.
    corner: [u32; 2],
    bottom: u32,
    steps: u32,
    part_steps: u32,
    /// For a and b: a row is zero outside this range of k, counted from where it meets the diagonal.
    reach: [[i32; 2]; 2],
}

impl ScheduleArg {
    pub fn new(kernel: Hopper, job: &Job<'_>) -> Self {
        let (product, method, parts) = (&job.matmul.product, kernel.method, job.parts as u32);
        let triangle = product.c.structure.triangle().filter(|_| job.rows == job.cols);
        let grid = Grid::new(method, kernel.tile, [job.rows.len(), job.cols.len()], triangle);
        let (count, steps) =
            (product.count as u32, (job.depth.len() as u32 * method.parts()).div_ceil(method.step_depth()));
        let reach = |input: &Operand, first_row: usize| {
            let far = |diagonals: usize| {
                if input.structure.mirror == Mirror::None { diagonals.min(1 << 30) } else { 1 << 30 }
            };
            let (lag, parts) = (first_row as i64 - job.depth.start as i64, i64::from(method.parts()));
            [lag - far(input.structure.below) as i64, lag + far(input.structure.above) as i64]
                .map(|k| (k * parts).clamp(i32::MIN.into(), i32::MAX.into()) as i32)
        };
        Self {
            ends: job.groups.map_or(0, |groups| groups.ends),
            groups: job.groups.map_or([0; 2], |groups| [groups.first as u32, groups.first as u32 + count]),
            units: if job.groups.is_some() {
                (grid.down + count - 1) * grid.across
            } else {
                grid.units() * count * parts
            },
            per_matrix: Radix::new(grid.units()),
            per_band: Radix::new(grid.across * BAND),
            last_band: Radix::new((grid.down % BAND).max(1)),
            parts: Radix::new(parts),
            down: grid.down,
            across: grid.across,
            folded: grid.fold.map_or(0, |(_, down)| down),
            upper: matches!(grid.fold, Some((Triangle::Upper, _))).into(),
            corner: [job.rows.start as u32, job.cols.start as u32 * method.parts()],
            bottom: job.rows.end as u32,
            steps,
            part_steps: steps.div_ceil(parts),
            reach: match method {
                Method::Split(_) => [reach(&product.a, job.rows.start), reach(&product.b.t(), job.cols.start)],
                Method::Whole(_) => [[0; 2]; 2],
            },
        }
    }
}

/// The corner of a block's tile, and its share of k. The tile may lie partly or wholly outside c.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// In the inputs, which may be panels.
    pub row: Val<u32>,
    pub col: Val<u32>,
    pub batch: Val<u32>,
    /// In c.
    pub c_row: Val<u32>,
    pub c_col: Val<u32>,
    pub c_batch: Val<u32>,
    /// The row of c from which on nothing is to be written.
    pub bottom: Val<u32>,
    pub first_step: Val<u32>,
    pub steps: Val<u32>,
}

impl Place {
    pub fn below(self, rows: Val<u32>) -> Self {
        Self { row: self.row + rows, c_row: self.c_row + rows, ..self }
    }

    fn right(self, cols: Val<u32>) -> Self {
        Self { col: self.col + cols, c_col: self.c_col + cols, ..self }
    }
}

/// The matrix or the group that a block has come to.
struct Sheet {
    index: Var<u32>,
    /// Its rows in c.
    top: Var<u32>,
    bottom: Var<u32>,
    /// The numbers of its first unit, and of the next one's.
    first_unit: Var<u32>,
    end_unit: Var<u32>,
}

pub(super) struct Schedule {
    pub kernel: Hopper,
    pub arg: Param<ScheduleArg>,
    pub c: Option<Param<MatrixArg>>,
    /// With a zero alpha there are no steps.
    pub reads_inputs: Val<bool>,
}

impl Schedule {
    /// Every thread of a cluster gets the same units in the same order.
    pub fn for_each_tile(&self, body: impl FnOnce(Place)) {
        let (arg, tile, is_general) = (self.arg, self.kernel.tile, self.kernel.epilogue == Epilogue::Scatter);
        let corner = [0, 1].map(|axis| arg.get(|arg| &arg.corner[axis]));
        let grouped =
            if is_general && !self.kernel.method.is_split() { arg.get(|arg| &arg.ends).ne(0) } else { val(false) };
        let sheet = Sheet {
            index: Var::new(grouped.select(val(!0), 0)),
            top: Var::new(corner[0]),
            bottom: Var::new(grouped.select(corner[0], arg.get(|arg| &arg.bottom))),
            first_unit: Var::new(0),
            end_unit: Var::new(grouped.select(val(0), !0)),
        };
        for_range(block_index() / tile.cluster(), arg.get(|arg| &arg.units), block_count() / tile.cluster(), |unit| {
            let at = [(); 2].map(|()| Var::<u32>::new(0));
            branch(grouped, || self.find_in_groups(unit, &sheet, at), || self.find_in_batch(unit, &sheet, at));
            let [row, col] = if is_general { self.unfolded(at.map(Var::get)) } else { at.map(Var::get) };
            let (c_row, col) = (sheet.top.get() + row * tile.unit()[0], col * tile.unit()[1]);
            let c_batch = sheet.index.get() - grouped.select(arg.get(|arg| &arg.groups[0]), 0);
            let place = self.with_steps(Place {
                row: c_row - corner[0],
                col,
                batch: c_batch,
                c_row,
                c_col: corner[1] + col,
                c_batch,
                bottom: sheet.bottom.get(),
                first_step: val(0),
                steps: arg.get(|arg| &arg.steps),
            });
            let place = Place { steps: self.reads_inputs.select(place.steps, 0), ..place };
            let exists = if is_general { unit.lt(sheet.end_unit.get()) & self.stores_any(place) } else { val(true) };
            when(exists, || {
                body(match tile.sharers {
                    [1, 1] => place,
                    [1, _] => place.below(cluster_rank() * tile.rows),
                    _ => place.right(cluster_rank() * tile.cols),
                });
            });
        });
    }

    fn find_in_batch(&self, unit: Val<u32>, sheet: &Sheet, at: [Var<u32>; 2]) {
        let (matrix, unit) = Radix::divide(self.arg.part(|arg| &arg.per_matrix), unit);
        sheet.index.set(matrix);
        let short = |unit| Radix::divide(self.arg.part(|arg| &arg.last_band), unit);
        self.find_in_bands(unit, self.arg.get(|arg| &arg.down), short, at);
    }

    /// Moves on to the group that holds `unit`, or to the last. Whatever the ends are, groups stay within c.
    fn find_in_groups(&self, unit: Val<u32>, sheet: &Sheet, at: [Var<u32>; 2]) {
        let (arg, height) = (self.arg, self.kernel.tile.unit()[0]);
        let [first, end] = [0, 1].map(|bound| arg.get(|arg| &arg.groups[bound]));
        let down = || (sheet.bottom.get() - sheet.top.get()).div_ceil(height);
        let next_group = || {
            let (index, top) = (sheet.index.get() + 1, sheet.bottom.get());
            let claimed = Global::at(arg.get(|arg| &arg.ends)).offset(index.cast::<i64>() * 4).load::<i32>();
            sheet.index.set(index);
            sheet.top.set(top);
            sheet.bottom.set(claimed.max(top.cast::<i32>()).cast::<u32>().min(arg.get(|arg| &arg.bottom)));
            sheet.first_unit.set(sheet.end_unit.get());
            sheet.end_unit.set(sheet.end_unit.get() + index.ge(first).select(down() * arg.get(|arg| &arg.across), 0));
        };
        while_loop(|| unit.ge(sheet.end_unit.get()) & (sheet.index.get() + 1).lt(end), next_group);
        let (down, height) = (down(), (down() % BAND).max(1));
        self.find_in_bands(unit - sheet.first_unit.get(), down, |unit| (unit / height, unit % height), at);
    }

    /// `short` divides by the height of the last band.
    fn find_in_bands(
        &self,
        unit: Val<u32>,
        down: Val<u32>,
        short: impl FnOnce(Val<u32>) -> (Val<u32>, Val<u32>),
        [row, col]: [Var<u32>; 2],
    ) {
        let (band, unit) = Radix::divide(self.arg.part(|arg| &arg.per_band), unit);
        let (is_full, (short_col, short_row)) = (band.lt(down / BAND), short(unit));
        let along = is_full.select(unit / BAND, short_col);
        row.set(band * BAND + is_full.select(unit % BAND, short_row));
        col.set((band & 1).eq(0).select(along, self.arg.get(|arg| &arg.across) - 1 - along));
    }

    /// The unit of a triangle that stands at this place in its fold.
    fn unfolded(&self, [row, col]: [Val<u32>; 2]) -> [Val<u32>; 2] {
        let ([height, width], down) = (self.kernel.tile.unit(), self.arg.get(|arg| &arg.folded));
        let ratio = height * self.kernel.method.parts() / width;
        let long = (down - row) * ratio;
        let is_long = col.lt(long);
        let lower = [is_long.select(down - 1 - row, row - (down & 1)), is_long.select(col, col - long)];
        let (upper, is_upper) =
            ([down - 1 - lower[0], down * ratio - 1 - lower[1]], self.arg.get(|arg| &arg.upper).ne(0));
        [0, 1].map(|axis| down.ne(0).select(is_upper.select(upper[axis], lower[axis]), [row, col][axis]))
    }

    /// Narrows a unit's steps to its part of k, or to where no triangular input is zero.
    fn with_steps(&self, place: Place) -> Place {
        let Hopper { method, tile, epilogue, .. } = self.kernel;
        if method.is_split() {
            let bound = |side: usize, end: usize| {
                let row = [place.row, place.col][side] + end as u32 * tile.unit()[side];
                let reach = self.arg.get(|arg| &arg.reach[side][end]).cast::<i64>();
                // The rows of b were doubled along with k, and those of a were not.
                row.cast::<i64>() * i64::from([method.parts(), 1][side]) + reach
            };
            let (depth, steps) = (i64::from(method.step_depth()), place.steps.cast::<i64>());
            let first = bound(0, 0).max(bound(1, 0)).max(0) / depth;
            let end = bound(0, 1).min(bound(1, 1)).max(0).div_ceil(depth).min(steps);
            return Place { first_step: first.cast(), steps: (end - first).max(0).cast(), ..place };
        }
        if epilogue != Epilogue::Scatter {
            return place;
        }
        let (batch, part) = Radix::divide(self.arg.part(|arg| &arg.parts), place.c_batch);
        let part_steps = self.arg.get(|arg| &arg.part_steps);
        let first_step = part * part_steps;
        Place { batch, first_step, steps: (place.steps - first_step).min(part_steps), ..place }
    }

    fn stores_any(&self, unit: Place) -> Val<bool> {
        let Some(c) = self.c else { return val(true) };
        let (c, parts, [height, width]) =
            (Matrix::new(c, DType::F32), self.kernel.method.parts(), self.kernel.tile.unit());
        let col = (unit.c_col / parts).cast::<i64>();
        let lag = unit.c_row.cast::<i64>() - col;
        col.lt(c.cols) & (lag - i64::from(width / parts)).lt(c.below) & (-lag - i64::from(height)).lt(c.above)
    }
}
