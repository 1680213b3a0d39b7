//! What the producer and the consumers do.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::input::TmaInput;
use super::output::Output;
use super::scales::StagedScales;
use super::schedule::{Place, Schedule};
use super::{Args, Details, Encoding, Hopper, MOST_STEPS, Major, Scaled, Writeback};
use crate::parts::{CoefficientArg, uniform_warp_index};
use crate::tile::fragment::WARP_ROWS;
use crate::tile::layout::{CHUNK, CHUNK_BYTES, LINE_BYTES, descriptors};
use crate::tile::pipeline::{Cursor, Pipeline, Reader, Roles};
use crate::tile::split::survey::Survey;
use crate::tile::split::tensor_input;
use crate::tile::stream_k::{StreamArg, WarpSums};

/// The steps in a turn of the widest FP8 loop.
const FP8_UNROLL: u32 = 4;
/// The most columns of one FP8 wgmma. There are no registers for two whole sets of the widest tile's sums.
const FP8_WIDTH: u32 = 128;

/// What every thread of a block knows.
pub(super) struct Block<'a> {
    pub kernel: Hopper,
    pub inputs: [TmaInput; 2],
    pub pipeline: Pipeline,
    pub schedule: Schedule,
    pub output: Output<'a>,
    scales: Option<StagedScales>,
    /// Whether a is streamed, and whether b is. At most one can be.
    streamed: [Val<bool>; 2],
}

/// What a consumer warp has for itself.
#[derive(Clone, Copy)]
pub(super) struct Warp {
    pub index: Val<u32>,
    pub buffer: Shared,
}

impl Hopper {
    pub(super) fn body(self, args: Param<Args>, details: Option<Param<Details>>, scaled: Option<Param<Scaled>>) {
        let (tile, warps) = (self.tile, 4 * self.tile.consumers());
        let (fused, adapted) =
            (details.filter(|_| self.writeback == Writeback::Fused), details.filter(|_| self.adapts()));
        let lines = [
            (if self.may_shorten_a() { args.get(|args| &args.lines_of_a) } else { val(tile.rows) }, tile.rows),
            (fused.map_or(val(tile.cols), |details| details.get(|details| &details.lines_of_b)), tile.cols),
        ];
        let inputs = [0, 1].map(|side| {
            let batch_step = args.get(|args| &args.batch_steps[side]);
            TmaInput::declare(self.majors[side], lines[side], tile.sharers[side], batch_step)
        });
        let c_maps: Vec<Tensor> = self.writeback.box_rows(tile).map(|_| Tensor::declare()).collect();
        let staging = Shared::allocate(warps * self.writeback.staging_bytes(), 1024);
        when(thread_index().eq(32 * warps), || {
            inputs.iter().map(|input| &input.map).chain(&c_maps).for_each(|map| map.prefetch())
        });
        // Each lane that copies scales arrives for its own.
        let arrivals = 1 + 32 * (self.producer_warps() - 1);
        let roles = Roles { arrivals, uses_tma: true, consumer_warps: warps, cluster: tile.cluster() };
        // A stage holds each of its steps of a, and then of b.
        let (memory, step_bytes) = (Shared::allocate(self.ring_bytes(), 1024), (tile.rows + tile.cols) * LINE_BYTES);
        let stages = if self.adapts() { MOST_STEPS } else { self.most_steps(step_bytes) } / self.stage_steps();
        let pipeline = Pipeline::new(memory, stages, self.stage_steps() * step_bytes, Some(roles));
        let pipeline = adapted.map_or(pipeline, |details| {
            let step_bytes = inputs[0].bytes() + inputs[1].bytes();
            pipeline.recut(details.get(|details| &details.stages), step_bytes * self.stage_steps())
        });
        let starts_by_role = self.starts_by_role();
        when(val(!starts_by_role), || self.start());
        let coefficients = args.part(|args| &args.coefficients);
        when(
            if starts_by_role { CoefficientArg::any_on_device(coefficients) } else { val(false) },
            await_previous_grid,
        );

        let output = Output::new(self, args, details, &c_maps);
        let (arg, c) = (args.part(|args| &args.schedule), details.map(|details| details.part(|details| &details.c)));
        let stream = details.filter(|_| self.streams()).map(|details| details.part(|details| &details.stream));
        let width = output.width();
        let schedule = Schedule { kernel: self, arg, c, stream, width, reads_inputs: output.epilogue.has_product };
        // The scales follow the last stage.
        let scales = scaled.map(|arg| StagedScales::new(arg, tile, pipeline.stage(arg.get(|arg| &arg.details.stages))));
        let streamed = [0, 1]
            .map(|side| adapted.map_or(val(false), |details| details.get(|details| &details.streamed[side]).ne(0)));
        let block = Block { kernel: self, inputs, pipeline, schedule, output, scales, streamed };
        let index = uniform_warp_index();
        let produce = || {
            when(val(self.trades_registers()), || release_registers(40));
            branch(index.eq(warps), || block.produce(), || when(val(starts_by_role), || self.start()));
            if let Some(scales) = &scales {
                when(index.eq(warps + 1), || block.fetch_scales(scales));
            }
        };
        let consume = || {
            when(val(self.trades_registers()), || take_registers(232));
            when(val(starts_by_role), || self.start());
            let warp = Warp { index, buffer: staging.offset(index * self.writeback.staging_bytes()) };
            match self.encoding {
                Encoding::Split(_) => block.consume_pieces(warp),
                Encoding::Whole(types) if self.encoding.is_fp8() => block.consume_fp8(warp, types),

                Encoding::Whole(types) => block.consume(warp, types),
            }
        };
        branch(index.lt(warps), consume, produce);
    }

    /// Every warp calls it, before it uses a stage or an operand.
    fn start(self) {
        branch(val(self.tile.cluster() > 1), meet_cluster, if self.starts_by_role() { sync_roles } else { sync_block });
        await_previous_grid();
        release_next_grid();
    }

    /// Whether the producer finds its first tile before it [starts](Self::start), while others set up the barriers. That saves a
    /// brief fused launch up to 3%. With these epilogues it reads no memory, and every block has a tile.
    fn starts_by_role(self) -> bool {
        self.writeback.holds_tile()
    }

    /// Whether the sums need more than a third of the registers, so that the producer must be a whole warpgroup
    /// and give up its share.
    pub(super) fn trades_registers(self) -> bool {
        self.tile.consumers() > 1 && (self.tile.cols > 128 || self.encoding.sums_outside())
    }
}

impl Block<'_> {
    /// All that the producer's warp does.
    fn produce(&self) {
        let (survey, cursor) = (self.kernel.encoding.is_split().then(|| self.survey()), self.pipeline.cursor());
        if !self.kernel.starts_by_role() {
            return when(elect_one(), || {
                self.schedule.for_each_tile(|place| self.fetch(place, survey, cursor));
                cursor.drain();
            });
        }
        let has_started = Var::new(false);
        self.schedule.for_each_tile(|place| {
            when(!has_started.get(), || self.kernel.start());
            has_started.set(true);
            cursor.in_one_lane(|cursor| self.fetch(place, survey, cursor));
        });
        when(elect_one(), || cursor.drain());
    }

    /// Runs `body` with the first step and the number of steps of each stage, for so many `steps`.
    fn for_each_stage(&self, steps: Val<u32>, body: &dyn Fn(Val<u32>, u32)) {
        let most = self.kernel.stage_steps();
        let in_full_stages = steps / most * most;
        for_range(0, in_full_stages, most, |step| body(step, most));
        if most > 1 {
            for_range(in_full_stages, steps, 1, |step| body(step, 1));
        }
    }

    /// Where a step's tiles lie in a `stage`.
    fn step_in(&self, stage: Shared, step: u32) -> Shared {
        stage.offset((self.inputs[0].bytes() + self.inputs[1].bytes()) * step)
    }

    fn fetch(&self, place: Place, survey: Option<Survey>, cursor: Cursor) {
        // Branches inside the loop would make it slower than a small tile's steps.
        let with = |streamed| move || self.fetch_steps(place, survey, cursor, streamed);
        branch(self.streamed[0], with(Some(0)), || branch(self.streamed[1], with(Some(1)), with(None)));
        self.output.fetch(cursor, place);
    }

    /// Split inputs take a stage for each piece of the one that has more.
    fn fetch_steps(&self, place: Place, survey: Option<Survey>, cursor: Cursor, streamed: Option<usize>) {
        let (depth, pieces) = (self.kernel.encoding.step_depth(), survey.map(|survey| survey.pieces(place.batch)));
        self.for_each_stage(place.steps, &|first, steps| {
            let fill = |piece: Val<u32>, wanted: [Val<bool>; 2]| {
                let bytes = [0, 1].map(|side| wanted[side].select(self.inputs[side].bytes(), 0));
                cursor.fill((bytes[0] + bytes[1]) * steps, |stage, filled| {
                    for step in 0..steps {
                        let (k, to) = ((place.first_step + first + step) * depth, self.step_in(stage, step));
                        for (side, row, to) in [(0, place.row, to), (1, place.col, to.offset(self.inputs[0].bytes()))] {
                            let (corner, is_streamed) = ([row, k, place.batch], streamed == Some(side));
                            when(wanted[side], || self.inputs[side].load(corner, piece, to, filled, is_streamed));
                        }
                    }
                });
            };
            if let Some(pieces) = pieces {
                for_range(0, pieces[0].max(pieces[1]), 1, |piece| fill(piece, pieces.map(|count| piece.lt(count))));
            } else {
                fill(val(0), [val(true); 2]);
            }
        });
    }

    /// Starts one step's product of the a in one stage and the b in another, or the same.
    pub fn multiply(&self, sums: &Accumulator, warp: Warp, types: [DType; 2], [a, b]: [Shared; 2], adds: Val<bool>) {
        let tiles = [a.offset(warp.index / 4 * CHUNK_BYTES), b.offset(self.inputs[0].bytes())];
        let repeats =
            [if self.kernel.repeats_a() { self.inputs[0].bytes().eq(8 * LINE_BYTES) } else { val(false) }, val(false)];
        let [a, b] = [0, 1].map(|side| descriptors(self.kernel.majors[side], tiles[side], repeats[side]));
        let transposed = self.kernel.majors.map(|major| major == Major::MN);
        for (slice, (a, b)) in a.into_iter().zip(b).enumerate() {
            sums.multiply(types.map(tensor_input), [a, b], transposed, if slice == 0 { adds } else { val(true) });
        }
    }

    /// Runs `body` with the tile's width, which an instruction must know, out of the `widths` that it may have.
    fn with_width(&self, widths: &[u32], body: &dyn Fn(u32)) {
        match widths.split_at(widths.len() / 2) {
            ([], only) => body(only[0]),
            (narrow, wide) => branch(
                self.schedule.width.lt(wide[0]),
                || self.with_width(narrow, body),
                || self.with_width(wide, body),
            ),
        }
    }

    /// Runs `finish` in the one warp that ends up with all the sums of its rows at `place`.
    pub fn combine(
        &self,
        (warp, place): (Warp, Place),
        get: &dyn Fn(u32) -> Val<f32>,
        set: &dyn Fn(u32, Val<f32>),
        gathered: impl FnOnce(),
        finish: impl FnOnce(),
    ) {
        let (Some(stream), tile) = (self.schedule.stream, self.kernel.tile) else { return finish() };
        let (warps, rank) = (4 * tile.consumers(), if tile.cluster() > 1 { cluster_rank() } else { val(0) });
        let (warp, warps, cols) = (rank * warps + warp.index, warps * tile.cluster(), self.schedule.width);
        let least_cols = self.kernel.widths().min().unwrap_or(tile.cols);
        let sums = WarpSums { warp, warps, cols, least_cols, most_cols: tile.cols, get, set };
        let is_moved_out = if self.kernel.writeback == Writeback::Fused {
            (place.c_row + WARP_ROWS).le(place.start[0])
        } else {
            val(false)
        };
        when(place.c_row.lt(place.bottom) & !is_moved_out, || {
            StreamArg::combine(stream, [self.schedule.worker(), place.unit], &sums, gathered, finish)
        });
    }

    pub fn release(&self, stage: Val<u32>) {
        self.pipeline.release(stage, Reader::Wgmma);
    }

    /// All of k is summed inside the tensor cores.
    fn consume(&self, warp: Warp, types: [DType; 2]) {
        let (sums, widths) = (Accumulator::new(self.kernel.tile.cols), Vec::from_iter(self.kernel.widths()));
        let (cursor, writer) = (self.pipeline.cursor(), self.output.writer(warp));
        // A zero alpha makes no steps. Clearing anywhere later would make older drivers serialise the products.
        sums.clear();
        self.schedule.for_each_tile(|place| {
            let (previous, own) = (Var::<u32>::new(0), place.below(warp.index * WARP_ROWS));
            let bias = (self.kernel.writeback == Writeback::Fused).then(|| {
                self.output.prefetch_old(own);
                self.output.fetch_bias(own)
            });
            let steps = self.pass_if_idle(cursor, warp, place);
            let sum = |widths: &[u32]| {
                self.for_each_stage(steps, &|first, steps| {
                    let stage = cursor.next_filled();
                    self.with_width(widths, &|width| {
                        wgmma_fence();
                        for step in 0..steps {
                            let adds = if step == 0 { first.ne(0) } else { val(true) };
                            self.multiply(&sums.left(width), warp, types, [self.step_in(stage.data, step); 2], adds);
                        }
                        wgmma_commit();
                    });
                    // One group stays in flight, so the tensor cores never wait for this loop.
                    wgmma_wait(1);
                    when(first.ne(0), || self.release(previous.get()));
                    previous.set(stage.index);
                    writer.advance();
                });
            };
            // Long steps hide the choice of a width, and a loop for each would repeat the writer's code.
            if writer.defers() {
                sum(&widths)
            } else {
                self.with_width(&widths, &|width| sum(&[width]))
            }
            writer.flush();
            wgmma_wait(0);
            when(steps.ne(0), || self.release(previous.get()));
            let (get, set) = (|index| sums.get(index), |index, sum| sums.set(index, sum));
            self.combine((warp, own), &get, &set, || writer.forget(), || writer.take(&get, cursor, own, bias));
        });
        writer.finish();
    }

    /// A warpgroup below the last row of a group lets the tile's steps go by, and so leaves the tensor cores to the
    /// other. This gives the steps that are left.
    fn pass_if_idle(&self, cursor: Cursor, warp: Warp, place: Place) -> Val<u32> {
        if !self.kernel.is_general() || self.kernel.tile.consumers() == 1 {
            return place.steps;
        }
        let passed = (place.c_row + warp.index / 4 * CHUNK).ge(place.bottom).select(place.steps, 0);
        for_range(0, passed, 1, |_| self.release(cursor.next_filled().index));
        place.steps - passed
    }

    /// FP8 sums keep only about 13 bits inside the tensor cores, so each step starts from zero and is added to totals
    /// outside them. While one warpgroup adds, the other has the tensor cores.
    fn consume_fp8(&self, warp: Warp, types: [DType; 2]) {
        let (cols, cursor) = (self.kernel.tile.cols, self.pipeline.cursor());
        let (width, writer) = (cols.min(FP8_WIDTH), self.output.writer(warp));
        self.schedule.for_each_tile(|place| {
            let (totals, step_sums) = (new_totals(cols), Accumulator::new(width));
            step_sums.clear();
            let steps = if self.kernel.is_scaled { self.pass_if_idle(cursor, warp, place) } else { place.steps };
            let sum = |by_column: bool| {
                let step = || self.step_fp8(cursor, warp, types, (&totals, &step_sums), by_column);
                // The tensor cores wait for whatever a turn of the loop does between two steps.
                let unrolls = cols > width && !by_column;
                let unrolled = if unrolls { steps / FP8_UNROLL * FP8_UNROLL } else { val(0) };
                if unrolls {
                    for_range(0, unrolled, FP8_UNROLL, |_| (0..FP8_UNROLL).for_each(|_| step()));
                }
                for_range(unrolled, steps, 1, |_| step());
            };
            branch(self.scales.map_or(val(false), |scales| scales.by_column), || sum(true), || sum(false));
            writer.take(&|index| totals[index as usize].get(), cursor, place.below(warp.index * WARP_ROWS), None);
        });
        writer.finish();
    }

    /// Adds the next stage's product to the `totals`, as many columns at a time as `sums` has.
    fn step_fp8(
        &self,
        cursor: Cursor,
        warp: Warp,
        types: [DType; 2],
        (totals, sums): (&[Var<f32>], &Accumulator),
        by_column: bool,
    ) {
        let (cols, stage) = (self.kernel.tile.cols, cursor.next_filled());
        let (width, mut factors) = (cols.min(FP8_WIDTH), Vec::new());
        for (left, totals) in (0..cols).step_by(width as usize).zip(totals.chunks(width as usize / 2)) {
            let release_if = |is_read: bool| {
                if is_read && left + width == cols {
                    when(val(self.kernel.is_scaled), sync_warp);
                    self.release(stage.index);
                }
            };
            wgmma_fence();
            self.multiply(sums, warp, types, [stage.data, stage.data.offset(left * LINE_BYTES)], val(false));
            wgmma_commit();
            // The first product hides these reads. The compiler would put later ones between two wgmmas.
            if let Some(scales) = self.scales.filter(|_| left == 0) {
                factors = scales.of_rows(stage.index, warp, by_column);
            }
            wgmma_wait(0);
            release_if(!by_column);
            let Some(scales) = self.scales else {
                add_to_totals(totals, sums);
                continue;
            };
            let rows = factors[(left / width) as usize];
            for (group, totals) in (0..).zip(totals.chunks(4)) {
                let cols = by_column.then(|| scales.of_columns(stage.index, left + 8 * group));
                for (index, total) in totals.iter().enumerate() {
                    let factor = cols.as_ref().map_or(rows[index / 2], |cols| rows[index / 2] * cols[index % 2]);
                    total.set(sums.get(4 * group + index as u32).mul_add(factor, total.get()));
                }
            }
            release_if(by_column);
        }
    }
}

/// A thread's share of 64 x `cols` sums, outside the tensor cores.
pub(super) fn new_totals(cols: u32) -> Vec<Var<f32>> {
    (0..cols / 2).map(|_| Var::new(0.0)).collect()
}

pub(super) fn add_to_totals(totals: &[Var<f32>], sums: &Accumulator) {
    (0..).zip(totals).for_each(|(index, total)| total.set(total.get() + sums.get(index)));
}
