//! Quantises or dequantises a square tile. Its lines are its rows, unless the scales go by column.
//!
//! The first threads each stand for a line: they find or fetch its scale, and leave its factor in shared memory.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::runs::{RUN, Runs};
use super::{Args, SIDE, THREADS, encode, magnitudes, recode, scale_for, times};
use crate::parts::{Matrix, Number, Pack, PackVar, Radix, across_lanes, warp_index};

/// The threads that share a row, and the rows and the columns from one of a thread's runs to the next.
const ABREAST: u32 = 8;
const GAPS: [u32; 2] = [THREADS / ABREAST, ABREAST * RUN];
/// Of a row of codes that are turned. The padding spreads each column over the banks.
const PITCH: u32 = SIDE + 4;

pub(super) struct Tile {
    /// That of the values.
    dtype: DType,
    by_column: bool,
    args: Param<Args>,
    corner: [Val<i64>; 2],
    /// The row and the column of the thread's first run in the tile, and the way from there to each.
    own: [Val<u32>; 2],
    steps: Vec<[u32; 2]>,
    factors: Shared,
}

/// The scale of a line.
struct Scale {
    at: Global,
    /// Its number among those of the other tiles' lines.
    number: Val<i64>,
    /// Whether the line is the first of its block, and whether the tile is too.
    is_first: [Val<bool>; 2],
}

impl Tile {
    pub fn new(dtype: DType, by_column: bool, args: Param<Args>) -> Self {
        let (down, across) = Radix::divide(args.part(|args| &args.across), block_index());
        let [rows, cols] = GAPS.map(|gap| (0..SIDE).step_by(gap as usize));
        Self {
            dtype,
            by_column,
            args,
            corner: [down, across].map(|tiles| tiles.cast::<i64>() * i64::from(SIDE)),
            own: [thread_index() / ABREAST, thread_index() % ABREAST * RUN],
            steps: rows.flat_map(|row| cols.clone().map(move |col| [row, col])).collect(),
            factors: Shared::allocate(SIDE * 4, 16),
        }
    }

    pub fn quantize(&self) {
        let (args, values) = (self.args, self.runs(0, self.corner).load());
        let (largest, shared) = (Var::new(self.measure(&values)), args.get(|args| &args.largest));
        let only_measures = args.get(|args| &args.only_measures).ne(0);
        self.set_factors(|Scale { at, number, is_first }, factor| {
            let shared_at = Global::at(shared).offset(number * 4);
            let use_scale = || {
                when(shared.ne(0), || largest.set(shared_at.load::<u32>()));
                let scale = scale_for(largest.get(), self.dtype, args);
                when(is_first[0] & is_first[1], || at.store(scale));
                factor.set(val(1.0) / scale);
            };
            branch(only_measures, || when(is_first[0], || shared_at.atomic_max(largest.get())), use_scale);
        });
        when(!only_measures, || {
            let (codes, results) = (self.codes(), encode(args, &values, &|run| self.factors_of(run)));
            self.turn(&results);
            codes.store(&results);
        });
    }

    pub fn dequantize(&self) {
        let (codes, values) = (self.codes().load(), self.runs(0, self.corner));
        self.set_factors(|scale, factor| factor.set(scale.at.load::<f32>()));
        self.turn(&codes);
        values.store(&recode(self.args, &codes, self.dtype, &|dtype, run, codes| {
            let products = times(&Pack { dtype, ..codes }, &self.factors_of(run));
            Pack::rounded(self.dtype, &Vec::from_iter(products.into_iter().map(Number::real)))
        }));
    }

    /// In the values (0) or the codes (1).
    fn runs(&self, which: usize, corner: [Val<i64>; 2]) -> Runs {
        let (right, first) =
            (corner[1] + i64::from(SIDE), [0, 1].map(|axis| corner[axis] + self.own[axis].cast::<i64>()));
        Runs::new((self.args, which, self.dtype), right, first, self.steps.iter().map(|step| step.map(val)).collect())
    }

    fn is_turned(&self) -> Val<bool> {
        self.args.get(|args| &args.turned).ne(0)
    }

    /// They are bytes of any type. If they are turned, the runs are those of the transposed tile.
    fn codes(&self) -> Runs {
        self.runs(1, [0, 1].map(|axis| self.is_turned().select(self.corner[1 - axis], self.corner[axis])))
    }

    /// Transposes the tile of `codes`, if they are turned.
    fn turn(&self, codes: &[PackVar]) {
        let (tile, [row, col]) = (Shared::allocate(SIDE * PITCH, 4), self.own);
        let [written, read] = [row * PITCH + col, col * PITCH + row].map(|own| tile.offset(own));
        when(self.is_turned(), || {
            for (codes, &[down, across]) in codes.iter().zip(&self.steps) {
                for (at, word) in (0..).zip(codes.get().words) {
                    written.offset(down * PITCH + across + 4 * at).store(word);
                }
            }
            sync_block();
            for (codes, &[down, across]) in codes.iter().zip(&self.steps) {
                let byte = |at: u32| Pack::one(DType::I8, read.offset((across + at) * PITCH + down).load_byte());
                codes.set(&Pack::gather(&Vec::from_iter((0..RUN).map(byte))));
            }
        });
    }

    /// The largest magnitude in this tile of the block that has the thread's line.
    fn measure(&self, values: &[PackVar]) -> Val<u32> {
        let sizes = Vec::from_iter(values.iter().map(|values| magnitudes(&values.get())));
        let (line, runs_in_row) = (thread_index() % SIDE, (SIDE / GAPS[1]) as usize);

        if self.by_column {
            let of_warps = Shared::allocate(THREADS / 32 * SIDE * 4, 16);
            for (run, &[_, across]) in self.steps[..runs_in_row].iter().enumerate() {
                let of_column =
                    |at: usize| sizes[run..].iter().step_by(runs_in_row).map(|sizes| sizes[at]).fold(val(0), Val::max);
                let largest = Vec::from_iter(
                    (0..RUN as usize).map(|at| across_lanes(of_column(at), [ABREAST, 2 * ABREAST], Val::max)),
                );
                let at = of_warps.offset((warp_index() * SIDE + self.own[1] + across) * 4);
                when(lane_index().lt(ABREAST), || {
                    (0..).zip(largest.chunks(4)).for_each(|(half, four)| at.offset(16 * half).store_vector(four))
                });
            }
            sync_block();
            let of_warp = |warp: u32| of_warps.offset((line + warp * SIDE) * 4).load::<u32>();
            return (0..THREADS / 32).map(of_warp).fold(val(0), Val::max);
        }
        let of_rows = Shared::allocate(SIDE * 4, 16);
        for (row, sizes) in (0..).zip(sizes.chunks(runs_in_row)) {
            let largest = across_lanes(sizes.iter().flatten().copied().fold(val(0), Val::max), [1, 2, 4], Val::max);
            when(self.own[1].eq(0), || of_rows.offset((self.own[0] + row * GAPS[0]) * 4).store(largest));
        }
        sync_block();
        let largest = Var::new(of_rows.offset(line * 4).load::<u32>());
        when(self.args.get(|args| &args.shifts[0]).ne(0), || {
            let four = of_rows.offset(lane_index() * 16).load_vector::<u32>(4);
            largest.set(four.into_iter().fold(val(0), Val::max).warp_max());
        });
        largest.get()
    }

    /// Lets the thread of each line that the matrix has `find` its factor. The whole block takes part.
    fn set_factors(&self, find: impl FnOnce(Scale, Var<f32>)) {
        let (args, axis, line) = (self.args, usize::from(self.by_column), thread_index());
        when(line.lt(SIDE), || {
            let values = Matrix::new(args.part(|args| &args.matrices[0]), self.dtype);
            let scales = Matrix::new(args.part(|args| &args.scales), DType::F32);
            let at =
                [0, 1].map(|own| if own == axis { self.corner[own] + line.cast::<i64>() } else { self.corner[own] });
            let shifts = [0, 1].map(|own| args.get(|args| &args.shifts[own]));
            let (block, factor) = ([0, 1].map(|own| at[own] >> shifts[own]), Var::<f32>::new(0.0));
            let is_first = [
                line.eq(0) | shifts[axis].eq(0),
                (block[0] << shifts[0]).eq(at[0]) & (block[1] << shifts[1]).eq(at[1]),
            ];
            let scale = Scale { at: scales.at(block[0], block[1]), number: block[axis], is_first };
            when(values.contains(at[0], at[1]), || find(scale, factor));
            self.factors.offset(line * 4).store(factor.get());
        });
        sync_block();
    }

    /// Those of the run with this number: one for all, or one for each element.
    fn factors_of(&self, run: usize) -> Vec<Val<f32>> {
        let [down, across] = self.steps[run];
        let four = |at: u32| self.factors.offset((self.own[1] + (across + at)) * 4).load_vector(4);
        match self.by_column {
            true => (0..RUN).step_by(4).flat_map(four).collect(),
            false => vec![self.factors.offset((self.own[0] + down) * 4).load()],
        }
    }
}
