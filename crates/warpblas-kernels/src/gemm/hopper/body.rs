//! What the producer and the consumers do.

use warpblas_ptx::build::*;

use super::epilogue::{Output, STAGING_BYTES, WARP_ROWS};
use super::input::{CHUNK, CHUNK_BYTES, Input};
use super::repack::SPLIT_SCALE;
use super::ring::Ring;
use super::schedule::Schedule;
use super::{Args, Epilogue, Hopper, Major, parts, pieces};
use crate::parts::CoefficientArg;

/// The pairs of pieces that split `f32` multiplies, smallest first so that truncation costs least.
/// The three that are left out come to about two roundings of an `f32`.
const PIECE_PAIRS: [[u32; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// What every thread of a block knows.
struct Block<'a> {
    kernel: Hopper,
    inputs: [Input; 2],
    ring: Ring,
    schedule: Schedule,
    steps: Val<u32>,
    output: Output<'a>,
}

impl Hopper {
    pub(super) fn body<H: Half>(self, args: Param<Args>) {
        let tile = self.tile;
        let inputs = [(0, tile.rows, 1), (1, tile.cols, tile.cluster)].map(|(side, rows, sharers)| {
            Input::declare(self.majors[side], rows, sharers, args.get(|args| &args.batch_steps[side]))
        });
        let c_maps: Vec<Tensor> = self.epilogue.box_rows(tile).map(|_| Tensor::declare()).collect();
        let staging = Shared::allocate(4 * tile.consumers() * STAGING_BYTES, 1024);
        let ring = Ring::new(tile.stages, self.stage_bytes(), 4 * tile.consumers(), tile.cluster);
        when(thread_index().eq(32), || {
            inputs.iter().map(|input| &input.map).chain(&c_maps).for_each(|map| map.prefetch())
        });
        ring.open();
        release_next_grid();
        await_previous_grid();

        let alpha = CoefficientArg::read::<f32>(args.part(|args| &args.alpha), self.dtype);
        let beta = CoefficientArg::read::<f32>(args.part(|args| &args.beta), self.dtype);
        let c = args.part(|args| &args.c);
        let mask = (self.epilogue == Epilogue::Scatter).then_some((c, parts(self.dtype)));
        let block = Block {
            kernel: self,
            inputs,
            ring,
            schedule: Schedule::new(tile, args.part(|args| &args.schedule), mask),
            steps: alpha.is_zero().select(val(0), args.get(|args| &args.steps)),
            output: Output { kernel: self, c, maps: &c_maps, alpha, beta },
        };
        // The shuffle tells the compiler that the value is the same throughout the warp.
        let warp = (thread_index() / 32).shuffle(0);
        // Two sets of sums do not fit in a third of the registers, so the producer gives up its share.
        let trades_registers = val(tile.cols > 128 || !self.dtype.is_half());
        let produce = || {
            when(trades_registers, || release_registers(40));
            when(warp.eq(0), || when(elect_one(), || block.produce()));
        };
        let consume = || {
            when(trades_registers, || take_registers(232));
            let (warp, buffer) = (warp - 4, staging.offset((warp - 4) * STAGING_BYTES));
            match self.dtype.is_half() {
                true => block.consume::<H>(warp, buffer),
                false => block.consume_pieces::<H>(warp, buffer, args.get(|args| &args.marks)),
            }
        };
        branch(warp.lt(4), produce, consume);
        ring.close();
    }

    /// Where a stage holds one piece of a (side 0) or b (side 1).
    fn tile_offset(self, side: usize, piece: u32) -> u32 {
        (piece * (self.tile.rows + self.tile.cols) + side as u32 * self.tile.rows) / CHUNK * CHUNK_BYTES
    }

    fn stage_bytes(self) -> u32 {
        self.tile_offset(0, pieces(self.dtype))
    }
}

impl Block<'_> {
    fn produce(&self) {
        let (kernel, mut cursor) = (self.kernel, self.ring.cursor());
        self.schedule.for_each_tile(|place| {
            for_range(0, self.steps * CHUNK, CHUNK, |k| {
                cursor.fill(kernel.stage_bytes(), |stage, filled| {
                    for (piece, side) in (0..pieces(kernel.dtype)).flat_map(|piece| [(piece, 0), (piece, 1)]) {
                        let (row, tile) = ([place.row, place.col][side], stage.offset(kernel.tile_offset(side, piece)));
                        self.inputs[side].load([row, k, place.batch], piece, tile, filled);
                    }
                });
            });
            self.output.fetch(&mut cursor, place);
        });
    }

    /// Starts one step's product of a piece of a and a piece of b.
    fn multiply<H: Half>(
        &self,
        sums: &Accumulator,
        warp: Val<u32>,
        stage: Shared,
        pair: [u32; 2],
        accumulate: Val<bool>,
    ) {
        let tiles = [stage.offset(warp / 4 * CHUNK_BYTES), stage];
        let [a, b] = [0, 1]
            .map(|side| self.inputs[side].descriptors(tiles[side].offset(self.kernel.tile_offset(side, pair[side]))));
        for (slice, (a, b)) in a.into_iter().zip(b).enumerate() {
            let transposed = self.kernel.majors.map(|major| major == Major::MN);
            sums.multiply([H::INPUT; 2], [a, b], transposed, if slice == 0 { accumulate } else { val(true) });
        }
    }

    /// 16-bit inputs: all of k is summed inside the tensor cores.
    fn consume<H: Half>(&self, warp: Val<u32>, buffer: Shared) {
        let (ring, sums) = (self.ring, Accumulator::new(self.kernel.tile.cols));
        let (mut cursor, writer) = (ring.cursor(), self.output.writer::<H>(warp, buffer));
        // A zero alpha makes no steps. Clearing anywhere later would make older drivers serialise the products.
        sums.clear();
        self.schedule.for_each_tile(|place| {
            let previous = Var::<u32>::new(0);
            for_range(0, self.steps, 1, |step| {
                let stage = cursor.next_filled();
                wgmma_fence();
                self.multiply::<H>(&sums, warp, stage.data, [0, 0], step.ne(0));
                wgmma_commit();
                // One group stays in flight, so the tensor cores never wait for this loop.
                wgmma_wait(1);
                when(step.ne(0), || ring.release(previous.get()));
                previous.set(stage.index);
                writer.advance();
            });
            writer.flush();
            wgmma_wait(0);
            when(self.steps.ne(0), || ring.release(previous.get()));
            writer.take(&sums, &mut cursor, place);
        });
        writer.finish();
    }

    /// Split `f32`. Tensor cores truncate as they add, so each step starts from zero and the long sum is
    /// kept outside them. While one warpgroup adds, the other has the tensor cores.
    fn consume_pieces<H: Half>(&self, warp: Val<u32>, buffer: Shared, marks: Val<u64>) {
        let (cols, mut cursor) = (self.kernel.tile.cols, self.ring.cursor());
        let step_sums = Accumulator::new(cols);
        self.schedule.for_each_tile(|place| {
            let totals: Vec<_> = (0..cols / 2).map(|_| Var::<f32>::new(0.0)).collect();
            for_range(0, self.steps, 1, |_| {
                let stage = cursor.next_filled();
                wgmma_fence();
                for (turn, pair) in PIECE_PAIRS.into_iter().enumerate() {
                    self.multiply::<H>(&step_sums, warp, stage.data, pair, val(turn > 0));
                }
                wgmma_commit();
                wgmma_wait(0);
                self.ring.release(stage.index);
                (0..).zip(&totals).for_each(|(index, total)| total.set(total.get() + step_sums.get(index)));
            });
            let sums: Vec<_> = totals.iter().map(|total| total.get() * SPLIT_SCALE.powi(-2)).collect();
            let place = place.below(warp * WARP_ROWS);
            let marked = self.output.mark_unless_finite(&sums, marks, place);
            when(!marked, || self.output.scatter::<H>(&|index| sums[index as usize], buffer, place));
        });
    }
}
