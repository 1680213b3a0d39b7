//! Hopper's way to bring the squares of an `f64` input: TMA, which unlike copies of 8 bytes leaves the bandwidth of
//! shared memory to the sums. Half of the feeders' warps fetch a, and the other half b.

use warpblas_ptx::build::*;

use crate::tile::layout::{LINE_BYTES, Layout};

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
        let (down, square_bytes) = (layout.extent[0] / side, side * LINE_BYTES);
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
