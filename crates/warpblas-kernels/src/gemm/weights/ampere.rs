//! The kernel for any GPU from sm_80 on, where all warps fill the stages by `cp.async`.

use warpblas_core::{Packed, WeightLayout};
use warpblas_ptx::build::*;

use super::output::Output;
use super::warp::Warp;
use super::{Args, CONSUMERS, PackedArg, Place, Widening};
use crate::parts::{Matrix, clamped, kept, spaced};
use crate::tile::layout::LINE_BYTES;

/// The bytes of values that a warp copies. They are neighbours, so that its instructions share an address.
const WARP_BYTES: u32 = Packed::VALUE_BYTES / (CONSUMERS / 32);

pub(super) fn body(kernel: Widening, args: Param<Args>) {
    let (pipeline, stages) = (kernel.pipeline(args, None), args.get(|args| &args.stages));
    let output = Output::new(kernel, args, pipeline.memory);
    kernel.for_each_place(args, output.has_terms(), |place| {
        let (loader, warp) = (Loader::new(kernel, args, place), Warp::new(kernel, args));
        let fetch = |step: Val<u32>, stage: Val<u32>| {
            when(step.lt(place.steps), || loader.fetch(step, pipeline.stage(stage)));
            commit_copies();
        };
        for_range(0, stages - 1, 1, |step| fetch(step, step));
        let (current, free) = (Var::<u32>::new(0), Var::new(stages - 1));
        for_range(0, place.steps, 1, |step| {
            wait_copies(2);
            when(stages.lt(4), || branch(stages.eq(3), || wait_copies(1), || wait_copies(0)));
            sync_block();
            fetch(step + stages - 1, free.get());
            warp.multiply(pipeline.stage(current.get()));
            free.set(current.get());
            current.set(pipeline.after(current.get()));
        });
        output.write(&warp, place);
        // The sums have passed through the stages.
        sync_block();
    });
}

/// What one thread copies of a [`Place`]. Steps count from the first of that.
struct Loader {
    kernel: Widening,
    block_bytes: Val<u32>,
    /// The first block, and the bytes into any block of this thread's first values and first scales.
    weights: Global,
    own: [Val<u32>; 2],
    /// Its first 16 bytes of a, and where they go in a stage.
    a: Global,
    in_stage: Val<u32>,
    /// The bytes from there to the end of that row, and the rows from there to the end of the tile.
    row_bytes: Val<i32>,
    rows: Val<u32>,
    row_stride: Val<i64>,
}

impl Loader {
    fn new(kernel: Widening, args: Param<Args>, place: Place) -> Self {
        let (a, thread) = (Matrix::new(args.part(|args| &args.a), kernel.dtype), thread_index());
        let pieces = kernel.format.block_depth() / 8;
        let (token, piece) = (thread / pieces, thread % pieces);
        let (row, skipped) = ((place.top + token).cast::<i64>(), (place.first_step * pieces + piece) * 16);
        Self {
            kernel,
            block_bytes: args.get(|args| &args.weights.block_bytes),
            weights: PackedArg::block(args.part(|args| &args.weights), place.across, place.first_step),
            own: [thread / 32 * WARP_BYTES + lane_index() * 16, thread * 16 + Packed::VALUE_BYTES].map(kept),
            a: Global::at(kept(a.origin.offset(row * a.row_stride + skipped.cast::<i64>()).address())),
            in_stage: kept(kernel.place_of_piece(token, piece)),
            row_bytes: kept(a.cols.cast::<i32>() * 2 - skipped.cast::<i32>()),
            rows: kept(clamped(a.rows - row, kernel.tokens)),
            row_stride: a.row_stride,
        }
    }

    fn fetch(&self, step: Val<u32>, stage: Shared) {
        let (kernel, depth, [values, scales]) = (self.kernel, self.kernel.format.block_depth(), self.own);
        let block = self.weights.offset(step.cast::<i64>() * self.block_bytes.cast::<i64>());
        let copy = |own: Val<u32>, at: u32| {
            let (from, to) = (block.offset(own.cast()), stage.offset(own));
            copy_async(to.offset(kernel.token_bytes() + at), from.offset(i64::from(at)), 16, None);
        };
        (0..WARP_BYTES).step_by(32 * 16).for_each(|at| copy(values, at));
        let most_scale_bytes = 2 * depth / 32 * Packed::GROUP_BYTES;
        for at in (0..most_scale_bytes).step_by(16 * CONSUMERS as usize) {
            when((scales + at).lt(self.block_bytes), || copy(scales, at));
        }

        let (passed, gap) = (step * (2 * depth), CONSUMERS / (depth / 8));
        let bytes = (self.row_bytes - passed.cast::<i32>()).max(0).min(16).cast::<u32>();
        let rows = spaced(self.a.offset(passed.cast()), self.row_stride * i64::from(gap), kernel.tokens / gap);
        for (below, from) in (0..).step_by(gap as usize).zip(rows) {
            // Lines that are eight apart have the same swizzle.
            let to = stage.offset(self.in_stage).offset(below * LINE_BYTES);
            copy_async(to, from, 16, Some(self.rows.gt(below).select(bytes, 0)));
        }
    }
}
