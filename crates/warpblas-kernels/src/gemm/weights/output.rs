//! From the warps' sums to c: the slices are added in shared memory, and then any parts of stream-K.

use warpblas_core::{DType, Packed};
use warpblas_ptx::build::*;

use super::warp::Warp;
use super::{Args, CONSUMERS, Place, SLICES, Widening};
use crate::parts::{Matrix, Number, Variables};
use crate::tile::fusion::{Fusion, Patch, Run};
use crate::tile::stream_k::{StreamArg, WarpSums};

/// Bytes from one token's sums to the next in shared memory. The padding spreads a warp's stores over the banks.
const PITCH: u32 = Packed::GROUP_BYTES + 16;
/// The tokens whose epilogue a thread has in flight together. Stream-K moves no fewer.
const PATCH: u32 = 8;

pub(super) struct Output {
    kernel: Widening,
    args: Param<Args>,
    memory: Shared,
    fusion: Fusion<f32>,
}

impl Output {
    pub fn bytes(kernel: Widening) -> u32 {
        SLICES * kernel.tokens * PITCH
    }

    /// `memory` has room for [`Self::bytes`].
    pub fn new(kernel: Widening, args: Param<Args>, memory: Shared) -> Self {
        let arg = args.part(|args| &args.output);
        let c = Matrix::new(arg.part(|arg| &arg.c), DType::F32);
        Self { kernel, args, memory, fusion: Fusion::new(kernel.target, kernel.dtype, arg, c, val(0)) }
    }

    pub fn has_terms(&self) -> Val<bool> {
        self.fusion.epilogue.has_product
    }

    /// Each thread finishes a share of the tokens, all in one column.
    pub fn write(&self, warp: &Warp, place: Place) {
        let (tokens, share) = (self.kernel.tokens, self.kernel.tokens / SLICES);
        sync_threads(1, CONSUMERS);
        warp.leave_sums(self.memory, PITCH);
        sync_threads(1, CONSUMERS);
        let (first, col) = (thread_index() / Packed::TILE * share, thread_index() % Packed::TILE);
        let own = self.memory.offset(first * PITCH + col * 4);
        let total = |token: u32| {
            let part = |slice: u32| own.offset((slice * tokens + token) * PITCH).load::<f32>();
            (1..SLICES).fold(part(0), |sum, slice| sum + part(slice))
        };
        let sums = Vec::from_iter((0..share).map(total).chain((share..PATCH).map(|_| val(0.0))).map(Var::new));

        let (get, set) = (|index: u32| sums[index as usize].get(), |index: u32, sum| sums[index as usize].set(sum));
        let (warp, warps, cols) = (warp.index, CONSUMERS / 32, 2 * share);
        let all = WarpSums { warp, warps, cols: val(cols), least_cols: cols, most_cols: cols, get: &get, set: &set };
        let col = place.across.cast::<i64>() * i64::from(Packed::TILE) + col.cast::<i64>();
        let store = || self.store(&sums[..share as usize], (place.top + first).cast(), col);
        StreamArg::combine(self.args.part(|args| &args.stream), [block_index(), place.tile], &all, || (), store);
    }

    /// A loop over patches, which keeps the epilogue's code small. The sums move up each time.
    fn store(&self, sums: &[Var<f32>], top: Val<i64>, col: Val<i64>) {
        let (c, (patch, rest)) = (&self.fusion.c, sums.split_at(sums.len().min(PATCH as usize)));
        for_range(top, c.rows.min(top + sums.len() as i64), i64::from(PATCH), |row| {
            let element = |(below, sum): (u32, &Var<f32>)| {
                let stored = c.contains(row + i64::from(below), col);
                Run::new(below, [stored, val(false)], vec![Number::real(sum.get())])
            };
            let runs = (0..).zip(patch).map(element).collect();
            self.fusion.write(&Patch { corner: [row, col], axis: 0, is_wide: false, runs });
            sums.assign(rest.iter().map(|next| next.get()));
        });
    }
}
