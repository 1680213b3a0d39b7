//! Hopper's way to bring the squares of an `f64` input: TMA, which unlike copies of 8 bytes leaves the bandwidth of
//! shared memory to the sums. Half of the feeders' warps fetch a, and the other half b.

use warpblas_core::{Batch, Operand};
use warpblas_ptx::build::*;
use warpblas_ptx::{Swizzle, TensorMap};

use super::layout::Layout;

/// The map of a batch of `count` inputs, in boxes of one square, if TMA can read them.
pub(super) fn tensor_map(input: &Operand, count: usize) -> Option<TensorMap> {
    let lines = if input.runs_down_columns() { *input } else { input.t() };
    let Batch::Strided(batch_stride) = lines.batch else { return None };
    let (bytes, count) = (lines.dtype.bytes(), if batch_stride == 0 { 1 } else { count });
    // A stride that is never taken must still be one that the driver accepts.
    let pitch =
        |size: usize, stride: isize| match u64::try_from(stride).map(|stride| stride.saturating_mul(bytes as u64)) {
            _ if size == 1 => Some(16),
            Ok(pitch @ 1..0x100_0000_0000) if pitch.is_multiple_of(16) => Some(pitch),
            _ => None,
        };
    let strides = [pitch(lines.cols, lines.col_stride)?, pitch(count, batch_stride)?];
    let is_readable = lines.address.is_multiple_of(16) && (lines.rows == 1 || lines.row_stride == 1) && count < 1 << 31;
    is_readable.then_some(TensorMap {
        address: lines.address,
        element_bytes: 8,
        sizes: [lines.rows, lines.cols, count].map(|size| size as u64),
        strides,
        box_sizes: [16, 16, 1],
        swizzle: Swizzle::Bytes128,
        rounds_to_tf32: false,
    })
}

/// One warp's squares of an input.
#[derive(Clone, Copy)]
pub(super) struct Boxes {
    layout: Layout,
    tensor: Tensor,
    matrix: Val<u32>,
    /// The warp's number among those that fetch this input. For the others it is out of range.
    warp: Val<u32>,
}

impl Boxes {
    /// For matrix number `matrix` of the launch's next tensor map, which is that of a (side 0) or b (side 1).
    pub fn new(layout: Layout, side: u32, matrix: Val<u32>) -> Self {
        // The shuffle shows the compiler that the whole warp has one value, as a copy's operands must.
        let warp = (thread_index() % layout.threads / 32).shuffle(0) - side * (layout.threads / 64);
        Self { layout, tensor: Tensor::declare(), matrix, warp }
    }

    /// Arrives at `filled`, and if `copies` starts bringing the step whose first element is at `corner`.
    pub fn fetch(
        &self,
        corner: [Val<i32>; 2],
        runs_down: Val<bool>,
        copies: Val<bool>,
        stage: Shared,
        filled: Mbarrier,
    ) {
        let (layout, side, warps) = (self.layout, self.layout.side(), self.layout.threads / 64);
        let (down, square_bytes) = (layout.extent[0] / side, side * 128);
        let each = layout.bytes() / square_bytes / warps;
        assert!(each > 0, "every warp has a square");
        let load = |square: Val<u32>| {
            let [row, k] =
                [(0, square % down), (1, square / down)].map(|(axis, at)| corner[axis].cast::<u32>() + at * side);
            let [along, line] = [runs_down.select(row, k), runs_down.select(k, row)];
            self.tensor.load([along, line, self.matrix], stage.offset(square * square_bytes), filled, None);
        };
        when(self.warp.lt(warps), || {
            when(elect_one(), || {
                filled.arrive_expecting(copies.select(val(each * square_bytes), 0));
                when(copies, || (0..each).for_each(|square| load(self.warp * each + square)));
            });
        });
    }
}
