//! Quantises whole rows in one launch.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::runs::{RUN, Runs};
use super::{Args, THREADS, for_code_type, magnitudes, scale_for, times};
use crate::parts::{Matrix, Pack, of_each_warp, warp_index};

/// The runs that a thread has in flight.
const BURST: u32 = 4;

pub(super) fn quantize(dtype: DType, args: Param<Args>) {
    let matrices =
        [Matrix::new(args.part(|args| &args.values), dtype), Matrix::new(args.part(|args| &args.codes), DType::I8)];
    let (team, warp) = (args.get(|args| &args.team), warp_index());
    let (is_block, own, block) = (team.eq(THREADS), thread_index() & (team - 1), block_index().cast::<i64>());
    let row = is_block.select(block, block * i64::from(THREADS / 32) + warp.cast::<i64>());
    let span = (team * (BURST * RUN)).cast::<i64>();
    let for_bursts = |body: &dyn Fn([Runs; 2])| {
        for_range(0, matrices[0].cols, span, |left| {
            body([0, 1].map(|which| {
                let (first, steps) =
                    ([row, left + (own * RUN).cast::<i64>()], (0..BURST).map(|run| [val(0), team * (run * RUN)]));
                Runs::new(
                    matrices[which],
                    args.get(|args| &args.aligned[which]).ne(0),
                    left + span,
                    first,
                    steps.collect(),
                )
            }));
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
    for_bursts(&|[values, codes]| {
        let (values, results) = (values.load(), codes.registers(DType::I8));
        for_code_type(args, |code_type| {
            for (result, values) in results.iter().zip(&values) {
                result.set(&Pack { dtype: DType::I8, ..Pack::codes(code_type, &times(&values.get(), &[factor])) });
            }
        });
        codes.store(&results);
    });
}
