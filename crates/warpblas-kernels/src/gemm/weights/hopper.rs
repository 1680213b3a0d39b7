//! The kernel on compute capability 9.0, where one thread fills the stages by TMA.

use warpblas_core::{Operand, Packed, WeightLayout};
use warpblas_ptx::build::*;
use warpblas_ptx::{Swizzle, TensorMap};

use super::output::Output;
use super::warp::Warp;
use super::{Args, CONSUMERS, PackedArg, Widening};
use crate::parts::uniform_warp_index;
use crate::tile::layout::{CHUNK, LINE_BYTES};
use crate::tile::pipeline::{Reader, Roles};
use crate::tile::tma::tensor_map;

/// The threads beside the consumers. For the widest tile they are a warpgroup, which gives up its registers.
pub(super) fn producers(kernel: Widening) -> u32 {
    if kernel.tokens > 32 { 128 } else { 32 }
}

/// That of a, and one whose box is a block of weights.
pub(super) fn maps(kernel: Widening, a: &Operand, weights: &Packed) -> [TensorMap; 2] {
    let box_sizes = [Packed::GROUP_BYTES / 8, weights.block_bytes() / Packed::GROUP_BYTES, 1];
    let blocks = TensorMap {
        address: weights.address,
        element_bytes: 8,
        sizes: [box_sizes[0].into(), box_sizes[1].into(), (weights.tiles() * weights.blocks()) as u64],
        strides: [Packed::GROUP_BYTES, weights.block_bytes()].map(u64::from),
        box_sizes,
        swizzle: Swizzle::None,
        rounds_to_tf32: false,
        fetches_ahead: false,
    };
    [tensor_map(a, 1, kernel.tokens), blocks]
}

pub(super) fn body(kernel: Widening, args: Param<Args>) {
    let (maps @ [tokens, blocks], weights) = ([(); 2].map(|()| Tensor::declare()), args.part(|args| &args.weights));
    let (block_bytes, is_first) = (weights.get(|weights| &weights.block_bytes), Var::new(true));
    // All warps ask, since a branch here would cost wgmma's descriptors their uniform registers.
    maps.iter().for_each(|map| map.prefetch());
    // The memory would be idle while the kernel ahead ends, so the first blocks come into the L2 cache meanwhile.
    kernel.for_each_place(args, val(true), |place| {
        let (first, at) = (PackedArg::block(weights, place.across, place.first_step), thread_index() * LINE_BYTES);
        let bytes = is_first.get().select(place.steps.min(3) * block_bytes, 0);
        when(at.lt(bytes), || first.offset(at.cast()).prefetch());
        is_first.set(false);
    });
    let roles = Roles { arrivals: 1, uses_tma: true, consumer_warps: CONSUMERS / 32, cluster: 1 };
    let pipeline = kernel.pipeline(args, Some(roles));
    let sums = Shared::allocate(Output::bytes(kernel), 16);
    sync_block();
    await_previous_grid();
    release_next_grid();

    let (output, trades_registers) = (Output::new(kernel, args, sums), val(producers(kernel) == 128));
    let produce = || {
        let cursor = pipeline.cursor();
        kernel.for_each_place(args, output.has_terms(), |place| {
            for_range(place.first_step, place.first_step + place.steps, 1, |step| {
                cursor.fill(block_bytes + kernel.token_bytes(), |stage, filled| {
                    let block = [val(0), val(0), place.across * weights.get(|weights| &weights.blocks) + step];
                    // Weights that no other tile of tokens will read are the first to leave the L2 cache.
                    let (to, is_read_once) = (stage.offset(kernel.token_bytes()), args.get(|it| &it.down.value).eq(1));
                    let streamed = || blocks.load_streaming(block, to, filled, None);
                    branch(is_read_once, streamed, || blocks.load(block, to, filled, None));
                    for k in (0..kernel.format.block_depth()).step_by(CHUNK as usize) {
                        let corner = [step * kernel.format.block_depth() + k, place.top, val(0)];
                        tokens.load(corner, stage.offset(k / CHUNK * kernel.tokens * LINE_BYTES), filled, None);
                    }
                });
            });
        });
    };
    let consume = || {
        when(trades_registers, || take_registers(232));
        let cursor = pipeline.cursor();
        kernel.for_each_place(args, output.has_terms(), |place| {
            let warp = Warp::new(kernel, args);
            for_range(0, place.steps, 1, |_| {
                let stage = cursor.next_filled();
                warp.multiply(stage.data);
                pipeline.release(stage.index, Reader::Both);
            });
            output.write(&warp, place);
        });
    };
    let index = uniform_warp_index();
    branch(index.lt(CONSUMERS / 32), consume, || {
        when(trades_registers, || release_registers(40));
        when(index.eq(CONSUMERS / 32), || when(elect_one(), produce));
    });
}
