//! Which tiles a persistent block computes, and which steps of k they need.
//!
//! A unit is the tiles of one cluster. The clusters take the units in turn, in a [`TileOrder`].

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Mirror, Operand, Triangle};
use warpblas_ptx::build::*;

use super::{Encoding, Hopper, Job, Tile, Writeback};
use crate::parts::{Matrix, MatrixArg, Radix, Variables};
use crate::tile::groups::GroupWalk;
use crate::tile::schedule::{Grid, TileOrder};
use crate::tile::stream_k::{Part, StreamArg};

impl Grid {
    /// The units for `shape` rows and columns of c. With a `triangle`, they are a square on its diagonal.
    pub fn new(encoding: Encoding, tile: Tile, shape: [usize; 2], triangle: Option<Triangle>) -> Self {
        let unit = unit_in_c(encoding, tile);
        Self::cover(shape, unit, triangle.filter(|_| shape[0] > unit[0] as usize))
    }

    pub fn units(self) -> u32 {
        self.tiles() as u32
    }
}

/// The rows and columns of a unit, where a complex column counts as one.
fn unit_in_c(encoding: Encoding, tile: Tile) -> [u32; 2] {
    [tile.unit()[0], tile.unit()[1] / encoding.parts()]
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
    order: TileOrder,
    /// Those of k.
    parts: Radix,
    /// Where in c the first tile lies, and the row and the column at which this launch's share of c ends.
    corner: [u32; 2],
    pub bottom: u32,
    pub right: u32,
    /// That of a tile.
    pub width: u32,
    /// The last row and column at which one starts: see [`Hopper::keeps_inside`].
    last: [u32; 2],
    steps: u32,
    part_steps: u32,
    /// For a and b: a row is zero outside this range of k, counted from where it meets the diagonal.
    reach: [[i32; 2]; 2],
}

impl ScheduleArg {
    /// For a GPU with `room` for so many clusters.
    pub fn new(kernel: Hopper, job: &Job<'_>, room: u32) -> Self {
        let (product, encoding, parts) = (&job.matmul.product, kernel.encoding, job.parts as u32);
        let triangle = product.c.structure.triangle().filter(|_| job.rows == job.cols);
        let grid = Grid::new(encoding, job.tile, [job.rows.len(), job.cols.len()], triangle);
        let (count, steps) =
            (product.count as u32, (job.depth.len() as u32 * encoding.parts()).div_ceil(encoding.step_depth()));
        let reach = |input: &Operand, first_row: usize| {
            let far = |diagonals: usize| {
                if input.structure.mirror == Mirror::None { diagonals.min(1 << 30) } else { 1 << 30 }
            };
            let (lag, parts) = (first_row as i64 - job.depth.start as i64, i64::from(encoding.parts()));
            [lag - far(input.structure.below) as i64, lag + far(input.structure.above) as i64]
                .map(|k| (k * parts).clamp(i32::MIN.into(), i32::MAX.into()) as i32)
        };
        let units = match job.groups {
            Some(_) => (grid.down as u32 + count - 1) * grid.across as u32,
            None => grid.units() * count * parts,
        };
        // Products of 32 bits gain nothing from the order for one round.
        let is_one_round = units <= room && encoding.is_half() && job.groups.is_none() && grid.triangle.is_none();
        Self {
            ends: job.groups.map_or(0, |groups| groups.ends),
            groups: job.groups.map_or([0; 2], |groups| [groups.first as u32, groups.first as u32 + count]),
            units,
            order: if is_one_round { TileOrder::all_at_once(grid, job.tile.unit()) } else { TileOrder::new(grid) },
            parts: Radix::new(parts),
            corner: [job.rows.start as u32, job.cols.start as u32 * encoding.parts()],
            bottom: job.rows.end as u32,
            right: job.cols.end as u32,
            width: job.tile.cols,
            last: [0, 1].map(|side| {
                let (range, size) = ([&job.rows, &job.cols][side], [job.tile.rows, job.tile.cols][side]);
                if kernel.keeps_inside(job.tile, side, range.len()) { range.end as u32 - size } else { u32::MAX }
            }),
            steps,
            part_steps: steps.div_ceil(parts),
            reach: match encoding {
                Encoding::Split(_) => [reach(&product.a, job.rows.start), reach(&product.b.t(), job.cols.start)],
                Encoding::Whole(_) => [[0; 2]; 2],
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
    /// The row and the column of c from which on the tile is to be written, if it has been moved back.
    pub start: [Val<u32>; 2],
    /// The row of c from which on nothing is.
    pub bottom: Val<u32>,
    pub first_step: Val<u32>,
    pub steps: Val<u32>,
    /// The number of its unit.
    pub unit: Val<u32>,
}

/// What the stores of a [`Place`] need of it, as values or in variables.
#[derive(Clone, Copy)]
pub(super) struct Corner<T> {
    /// The row and the column in c, and those from which on it is to be written.
    pub at: [T; 2],
    pub start: [T; 2],
    pub batch: T,
}

impl<T> Corner<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Corner<U> {
        Corner { at: self.at.map(&convert), start: self.start.map(&convert), batch: convert(self.batch) }
    }
}

impl Corner<Var<u32>> {
    pub fn set(self, to: Corner<Val<u32>>) {
        self.at.assign(to.at);
        self.batch.set(to.batch);
        self.start.assign(to.start);
    }
}

impl Place {
    pub fn corner(self) -> Corner<Val<u32>> {
        Corner { at: [self.c_row, self.c_col], start: self.start, batch: self.batch }
    }

    pub fn below(self, rows: Val<u32>) -> Self {
        Self { row: self.row + rows, c_row: self.c_row + rows, ..self }
    }

    fn right(self, cols: Val<u32>) -> Self {
        Self { col: self.col + cols, c_col: self.c_col + cols, ..self }
    }
}

pub(super) struct Schedule {
    pub kernel: Hopper,
    pub arg: Param<ScheduleArg>,
    pub c: Option<Param<MatrixArg>>,
    pub stream: Option<Param<StreamArg>>,
    /// That of a tile.
    pub width: Val<u32>,
    /// With a zero alpha there are no steps.
    pub reads_inputs: Val<bool>,
}

impl Schedule {
    /// Every thread of a cluster gets the same units in the same order.
    pub fn for_each_tile(&self, body: impl FnOnce(Place)) {
        let (arg, tile, is_gated) = (self.arg, self.kernel.tile, self.kernel.writeback == Writeback::Residues);
        let is_general = is_gated || self.kernel.is_general();
        let corner = [0, 1].map(|axis| arg.get(|arg| &arg.corner[axis]));
        let grouped =
            if is_general && !self.kernel.encoding.is_split() { arg.get(|arg| &arg.ends).ne(0) } else { val(false) };
        let (order, bottom) = (arg.part(|arg| &arg.order), arg.get(|arg| &arg.bottom));
        let [first_group, end_group] = [0, 1].map(|bound| arg.get(|arg| &arg.groups[bound]));
        let group = GroupWalk::new(corner[0]);
        self.for_each_part(|unit, part| {
            let (found, exists) = ([(); 3].map(|()| Var::<u32>::new(0)), Var::new(true));
            let find = |(batch, [row, col]): (Val<u32>, [Val<u32>; 2])| found.assign([batch, row, col]);
            let in_groups = || {
                let down = || group.tiles_down(tile.unit()[0]);
                let units = || group.index.get().ge(first_group).select(down() * order.get(|order| &order.length), 0);
                exists.set(group.seek(arg.get(|arg| &arg.ends), [end_group, bottom], unit, units));
                find((
                    group.index.get() - first_group,
                    TileOrder::place_in_group(order, unit - group.first_work.get(), down()),
                ));
            };
            branch(grouped, in_groups, || match is_general {
                true => find(TileOrder::place(order, unit, unit_in_c(self.kernel.encoding, tile))),
                false => find(TileOrder::place_in_rectangle(order, unit)),
            });
            let [c_batch, row, col] = found.map(Var::get);
            let (c_row, col) = (group.start.get() + row * tile.unit()[0], col * (self.width * tile.sharers[0]));
            let place = self.with_steps(Place {
                row: c_row - corner[0],
                col,
                batch: c_batch,
                c_row,
                c_col: corner[1] + col,
                c_batch,
                start: [val(0); 2],
                bottom: grouped.select(group.end.get(), bottom),
                first_step: val(0),
                steps: arg.get(|arg| &arg.steps),
                unit,
            });
            let place = part.map_or(place, |Part { first_step, most_steps, .. }| Place {
                first_step: place.first_step + first_step,
                steps: (place.steps - first_step).min(most_steps),
                ..place
            });
            let place = Place { steps: self.reads_inputs.select(place.steps, 0), ..place };
            let exists = if is_general { exists.get() & self.stores_any(place) } else { val(true) };
            when(if is_gated { exists & self.reads_inputs } else { exists }, || {
                body(self.kept_inside(match tile.sharers {
                    [1, 1] => place,
                    [1, _] => place.below(cluster_rank() * tile.rows),
                    _ => place.right(cluster_rank() * self.width),
                }));
            });
        });
    }

    fn kept_inside(&self, place: Place) -> Place {
        if self.kernel.writeback != Writeback::Fused {
            return place;
        }
        let start = [place.c_row, place.c_col];
        let [down, across] = [0, 1].map(|side| start[side].min(self.arg.get(|arg| &arg.last[side])) - start[side]);
        Place { start, ..place.below(down).right(across) }
    }

    /// The number of this block's cluster.
    pub fn worker(&self) -> Val<u32> {
        block_index() / self.kernel.tile.cluster()
    }

    fn for_each_part(&self, body: impl FnOnce(Val<u32>, Option<Part>)) {
        let workers = block_count() / self.kernel.tile.cluster();
        match self.stream {
            Some(stream) => {
                StreamArg::for_each_part(stream, self.worker(), workers, |part| body(part.tile, Some(part)))
            }
            None => for_range(self.worker(), self.arg.get(|arg| &arg.units), workers, |unit| body(unit, None)),
        }
    }

    /// Narrows a unit's steps to its part of k, or to where no triangular input is zero.
    fn with_steps(&self, place: Place) -> Place {
        let Hopper { encoding, tile, writeback, .. } = self.kernel;
        if encoding.is_split() {
            let bound = |side: usize, end: usize| {
                let row = [place.row, place.col][side] + end as u32 * tile.unit()[side];
                let reach = self.arg.get(|arg| &arg.reach[side][end]).cast::<i64>();
                // The rows of b were doubled along with k, and those of a were not.
                row.cast::<i64>() * i64::from([encoding.parts(), 1][side]) + reach
            };
            let (depth, steps) = (i64::from(encoding.step_depth()), place.steps.cast::<i64>());
            let first = bound(0, 0).max(bound(1, 0)).max(0) / depth;
            let end = bound(0, 1).min(bound(1, 1)).max(0).div_ceil(depth).min(steps);
            return Place { first_step: first.cast(), steps: (end - first).max(0).cast(), ..place };
        }
        if writeback != Writeback::Scatter {
            return place;
        }
        let (batch, part) = Radix::divide(self.arg.part(|arg| &arg.parts), place.c_batch);
        let part_steps = self.arg.get(|arg| &arg.part_steps);
        let first_step = part * part_steps;
        Place { batch, first_step, steps: (place.steps - first_step).min(part_steps), ..place }
    }

    fn stores_any(&self, unit: Place) -> Val<bool> {
        let Some(c) = self.c else { return val(true) };
        let (c, Hopper { encoding, tile, .. }) = (Matrix::new(c, DType::F32), self.kernel);
        let corner = [unit.c_row, unit.c_col / encoding.parts()].map(Val::cast::<i64>);
        corner[1].lt(c.cols) & c.meets(corner, unit_in_c(encoding, tile))
    }
}
