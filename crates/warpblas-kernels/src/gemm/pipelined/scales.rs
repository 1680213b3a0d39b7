//! Block scales, for FP8 that has been widened to 16 bits. After each block of k, a warp's sums are added to its totals
//! times their scales, and start again from zero.

use warpblas_core::SCALE_BLOCK;
use warpblas_ptx::build::*;

use super::units::Multiplier;
use super::warp::Warp;
use crate::parts::{Number, NumberVar};
use crate::tile::block_scales::{BlockScalesArg, ScaleGrid};

pub(super) struct Totals<F> {
    /// They run down the thread's columns.
    sums: Vec<NumberVar<F>>,
    totals: Vec<Var<F>>,
    grids: [ScaleGrid; 2],
    /// The thread's rows and its columns, each with its scale for the block that is being summed.
    lines: [Vec<(Val<i64>, Var<f32>)>; 2],
}

impl<F: crate::parts::Precision> Totals<F> {
    /// For the tile at `corner` of product number `index`, whose c has this `shape`.
    pub fn new<M: Multiplier<Sum = F>>(
        warp: &Warp<M>,
        args: Param<[BlockScalesArg; 2]>,
        index: Val<u32>,
        [corner, shape]: [[Val<i64>; 2]; 2],
    ) -> Self {
        let (share, sums) = (warp.share(), warp.sums());
        let grids = [0, 1].map(|side| ScaleGrid::new(args.part(|args| &args[side]), index.cast(), shape[side]));
        let lines = [(corner[0], share.rows), (corner[1], share.cols)].map(|(start, (first, steps))| {
            steps.into_iter().map(|step| (start + (first + step).cast::<i64>(), Var::new(0.0))).collect()
        });
        Self { totals: sums.iter().map(|_| Var::new(F::from(0.0))).collect(), sums, grids, lines }
    }

    /// Call it when the sums have all that comes before `k`, and nothing else, of a part that began at `start`.
    pub fn reach(&self, k: Val<i32>, start: Val<i32>) {
        when(k.eq(start) | (k & (SCALE_BLOCK as i32 - 1)).eq(0), || {
            self.add();
            self.sums.iter().for_each(|sum| sum.set(Number::from_parts(&[val(F::from(0.0))])));
            for (grid, lines) in self.grids.iter().zip(&self.lines) {
                let block = (k >> SCALE_BLOCK.ilog2()).cast();
                lines.iter().for_each(|(line, scale)| scale.set(grid.at(*line, block).load::<f32>()));
            }
        });
    }

    /// Adds the last block, and leaves the totals in the warp's sums.
    pub fn finish(self) {
        self.add();
        self.sums.iter().zip(self.totals).for_each(|(sum, total)| sum.set(Number::from_parts(&[total.get()])));
    }

    fn add(&self) {
        let [rows, cols] = &self.lines;
        let factors = cols.iter().flat_map(|(_, col)| rows.iter().map(|(_, row)| row.get() * col.get()));
        for ((total, sum), factor) in self.totals.iter().zip(&self.sums).zip(factors) {
            total.set(sum.get().re.mul_add(factor.cast::<F>(), total.get()));
        }
    }
}
