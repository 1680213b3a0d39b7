//! Quantises whole rows in one launch.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::runs::{RUN, Runs};
use super::{Args, THREADS, encode, magnitudes, scale_for};
use crate::parts::{Matrix, of_each_warp, warp_index};

/// The runs that a thread has in flight.
const BURST: u32 = 4;

pub(super) fn quantize(dtype: DType, args: Param<Args>) {
    let cols = Matrix::new(args.part(|args| &args.matrices[0]), dtype).cols;
    let (team, warp) = (args.get(|args| &args.team), warp_index());
    let (is_block, own, block) = (team.eq(THREADS), thread_index() & (team - 1), block_index().cast::<i64>());
    let row = is_block.select(block, block * i64::from(THREADS / 32) + warp.cast::<i64>());
    let span = (team * (BURST * RUN)).cast::<i64>();
    let for_bursts = |body: &dyn Fn([Runs; 2])| {
        for_range(0, cols, span, |left| {
            let (first, right) = ([row, left + (own * RUN).cast::<i64>()], left + span);
            let steps = Vec::from_iter((0..BURST).map(|run| [val(0), team * (run * RUN)]));
            body([0, 1].map(|which| Runs::new((args, which, dtype), right, first, steps.clone())));
        });
    };

    let largest = Var::<u32>::new(0);
    for_bursts(&|[values, _]| {
        largest.set(values.load().iter().flat_map(|pack| magnitudes(&pack.get())).fold(largest.get(), Val::max));
    });
    let largest = largest.get().warp_max();
    let largest = is_block.select(of_each_warp(&[largest], THREADS / 32)[0].warp_max(), largest);
    let (scale, scales) = (scale_for(largest, dtype, args), Matrix::new(args.part(|args| &args.scales), DType::F32));
    when(own.eq(0) & row.lt(scales.rows), || scales.at(row, val(0)).store(scale));

    let factor = val(1.0) / scale;
    for_bursts(&|[values, codes]| codes.store(&encode(args, &values.load(), &|_| vec![factor])));
}
