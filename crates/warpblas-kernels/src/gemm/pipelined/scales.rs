//! Block scales, for FP8 that has been widened to 16 bits. After each block of k, a warp's sums are added to its totals
//! times their scales, and start again from zero.

use warpblas_core::{DType, SCALE_BLOCK};
use warpblas_ptx::build::*;

use super::units::Multiplier;
use super::warp::Warp;
use crate::parts::{Number, NumberVar, Precision, Variables, variables};
use crate::tile::block_scales::{BlockScalesArg, ScaleGrid, add_scaled};

pub(super) struct Totals<F> {
    /// They run down the thread's columns.
    sums: Vec<NumberVar<F>>,
    totals: Vec<NumberVar<F>>,
    grids: [ScaleGrid; 2],
    /// The thread's rows and its columns, and their scales for the block that is being summed.
    lines: [Vec<Val<i64>>; 2],
    scales: [Vec<Var<f32>>; 2],
}

impl<F: Precision> Totals<F> {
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
            Vec::from_iter(steps.into_iter().map(|step| start + (first + step).cast::<i64>()))
        });
        let scales = lines.each_ref().map(|lines| variables(lines.len() as u32, 0.0));
        Self { totals: NumberVar::zeros(DType::F32, sums.len() as u32), sums, grids, lines, scales }
    }

    /// Call it when the sums have all that comes before `k`, and nothing else, of a part that began at `start`.
    pub fn reach(&self, k: Val<i32>, start: Val<i32>) {
        when(k.eq(start) | (k & (SCALE_BLOCK as i32 - 1)).eq(0), || {
            add_scaled(&self.totals, &self.sums, &self.scales);
            self.sums.assign(std::iter::repeat(Number::constant(DType::F32, 0.0)));
            for ((grid, lines), scales) in self.grids.iter().zip(&self.lines).zip(&self.scales) {
                let block = (k >> SCALE_BLOCK.ilog2()).cast();
                scales.assign(lines.iter().map(|&line| grid.at(line, block).load()));
            }
        });
    }

    /// Adds the last block, and leaves the totals in the warp's sums.
    pub fn finish(self) {
        add_scaled(&self.totals, &self.sums, &self.scales);
        self.sums.assign(self.totals.iter().map(|total| total.get()));
    }
}
