//! The product of 16-bit matrices on Hopper's tensor cores.
//!
//! Blocks are persistent. In each, one thread copies tiles of a and b into a ring in shared memory with
//! TMA, and each consumer warpgroup multiplies 64 rows of them with wgmma. The two blocks of a cluster
//! need the same tile of b, so each fetches half of it for both.
//!
//! wgmma leaves neighbours along a row in one thread, so this kernel likes a c that runs along its rows.

mod epilogue;
mod input;
mod ring;
mod schedule;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use warpblas_core::{Coefficient, DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

pub(crate) use self::epilogue::Epilogue;
use self::epilogue::{Output, STAGING_BYTES};
pub(crate) use self::input::Major;
use self::input::{CHUNK, CHUNK_BYTES, Input, tensor_map};
use self::ring::Ring;
use self::schedule::{Schedule, ScheduleArg};
use crate::parts::{CoefficientArg, MatrixArg};
use crate::variant::Family;

const WARPGROUP: u32 = 128;

/// The part of c that a block computes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub rows: u32,
    pub cols: u32,
    /// Blocks, one below the other, that share a tile of b.
    pub cluster: u32,
    stages: u32,
    /// Blocks that fit on a multiprocessor.
    pub resident: u32,
}

impl Tile {
    pub const LARGE: Self = Self { rows: 128, cols: 256, cluster: 2, stages: 4, resident: 1 };
    pub const MEDIUM: Self = Self { rows: 128, cols: 128, cluster: 1, stages: 6, resident: 1 };
    pub const SMALL: Self = Self { rows: 64, cols: 64, cluster: 1, stages: 6, resident: 2 };

    fn consumers(self) -> u32 {
        self.rows / CHUNK
    }

    fn stage_bytes(self) -> u32 {
        (self.rows + self.cols) / CHUNK * CHUNK_BYTES
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hopper {
    pub dtype: DType,
    pub tile: Tile,
    /// Of a and of b.
    pub majors: [Major; 2],
    pub epilogue: Epilogue,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    c: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    schedule: ScheduleArg,
    /// For a and b: 0 if the whole batch shares one matrix, else 1.
    batch_steps: [u32; 2],
    /// Steps of [`CHUNK`] along k.
    steps: u32,
    padding: u32,
}

impl Family for Hopper {
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for dtype in [DType::F16, DType::BF16] {
            for tile in [Tile::LARGE, Tile::MEDIUM, Tile::SMALL] {
                for majors in [Major::K, Major::MN].into_iter().flat_map(|a| [[a, Major::K], [a, Major::MN]]) {
                    all.extend(Epilogue::ALL.map(|epilogue| Self { dtype, tile, majors, epilogue }));
                }
            }
        }
        all
    }

    fn name(self) -> String {
        let Self { dtype, tile, majors: [a, b], epilogue } = self;
        format!(
            "gemm_hopper_{}x{}_{dtype}_{}{}_{}",
            tile.rows,
            tile.cols,
            a.letter('m'),
            b.letter('n'),
            epilogue.name()
        )
    }

    fn build(self) -> Kernel {
        let header = Header::new(self.name(), Target::Sm90a, (1 + self.tile.consumers()) * WARPGROUP);
        let header = Header { cluster: self.tile.cluster, resident_blocks: self.tile.resident, ..header };
        kernel(header, |args| if self.dtype == DType::F16 { self.body::<f16>(args) } else { self.body::<bf16>(args) })
    }
}

impl Hopper {
    /// The kernel with this tile for `product`, if TMA can read its inputs.
    pub fn for_product(product: &Product, tile: Tile) -> Option<Self> {
        let Product { a, b, c, beta, count, .. } = *product;
        if !c.dtype.is_half() || !ScheduleArg::can_cover(&c, count) {
            return None;
        }
        let majors = [Major::of(&a, count)?, Major::of(&b.t(), count)?];
        let epilogue = match Epilogue::can_copy(&c, count) {
            true if beta == Coefficient::ZERO => Epilogue::Store,
            true => Epilogue::Update,
            false => Epilogue::Scatter,
        };
        Some(Self { dtype: c.dtype, tile, majors, epilogue })
    }

    /// The tiles of a cluster in all of `product`.
    pub fn units(self, product: &Product) -> u32 {
        ScheduleArg::new(self.tile, &product.c, product.count).units()
    }

    /// Rounds of work for a GPU with `multiprocessors`, and the fewest clusters that need no more.
    pub fn rounds_and_clusters(self, product: &Product, multiprocessors: u32) -> (u32, u32) {
        let (units, room) = (self.units(product), (multiprocessors * self.tile.resident / self.tile.cluster).max(1));
        let rounds = units.div_ceil(room);
        (rounds, units.div_ceil(rounds))
    }

    pub fn launch(self, product: &Product, multiprocessors: u32) -> Launch {
        let (Product { a, c, count, .. }, b, tile) = (*product, product.b.t(), self.tile);
        let maps = [self.majors[0].map(&a, count, tile.rows), self.majors[1].map(&b, count, tile.cols / tile.cluster)];
        let args = Args {
            c: c.into(),
            alpha: product.alpha.into(),
            beta: product.beta.into(),
            schedule: ScheduleArg::new(tile, &c, count),
            batch_steps: maps.map(|map| (map.sizes[2] > 1).into()),
            steps: a.cols.div_ceil(CHUNK as usize) as u32,
            padding: 0,
        };
        let mut launch = Launch::new(self.rounds_and_clusters(product, multiprocessors).1 * tile.cluster, &args);
        launch.tensor_maps.extend(maps);
        launch.tensor_maps.extend(self.epilogue.box_rows(tile).map(|rows| tensor_map(&c, count, rows)));
        launch
    }

    fn body<H: Half>(self, args: Param<Args>) {
        let tile = self.tile;
        let batch_step = |side: usize| args.get(|args| &args.batch_steps[side]);
        let a = Input::declare(self.majors[0], tile.rows, 1, batch_step(0));
        let b = Input::declare(self.majors[1], tile.cols, tile.cluster, batch_step(1));
        let c_maps: Vec<Tensor> = self.epilogue.box_rows(tile).map(|_| Tensor::declare()).collect();
        let staging = Shared::allocate(4 * tile.consumers() * STAGING_BYTES, 1024);
        let ring = Ring::new(tile.stages, tile.stage_bytes(), 4 * tile.consumers(), tile.cluster);
        when(thread_index().eq(32), || [a.map, b.map].iter().chain(&c_maps).for_each(|map| map.prefetch()));
        ring.open();
        release_next_grid();
        await_previous_grid();

        let alpha = CoefficientArg::read::<f32>(args.part(|args| &args.alpha), self.dtype);
        let beta = CoefficientArg::read::<f32>(args.part(|args| &args.beta), self.dtype);
        let steps = alpha.is_zero().select(val(0), args.get(|args| &args.steps));
        let c = args.part(|args| &args.c);
        let schedule =
            Schedule::new(tile, args.part(|args| &args.schedule), (self.epilogue == Epilogue::Scatter).then_some(c));
        let output = Output { kernel: self, c, maps: &c_maps, alpha: alpha.re, beta: beta.re };
        // The shuffle tells the compiler that the value is the same throughout the warp.
        let warp = (thread_index() / 32).shuffle(0);
        // 128 sums and 64 finished pairs do not fit in a third of the registers, so the producer gives up its share.
        let trades_registers = tile.cols > 128;
        let b_offset = tile.rows / CHUNK * CHUNK_BYTES;

        let produce = || {
            let mut cursor = ring.cursor();
            schedule.for_each_tile(|place| {
                for_range(0, steps * CHUNK, CHUNK, |k| {
                    cursor.fill(tile.stage_bytes(), |stage, filled| {
                        a.load(place.row, k, place.batch, stage, filled);
                        b.load(place.col, k, place.batch, stage.offset(b_offset), filled);
                    });
                });
                output.fetch(&mut cursor, place);
            });
        };
        let consume = || {
            let (mut cursor, sums) = (ring.cursor(), Accumulator::new(tile.cols));
            let writer = output.writer::<H>(warp - 4, staging);
            let own_rows = (warp / 4 - 1) * CHUNK_BYTES;
            schedule.for_each_tile(|place| {
                let previous = Var::<u32>::new(0);
                for_range(0, steps, 1, |step| {
                    let stage = cursor.next_filled();
                    let tiles =
                        [a.descriptors(stage.data.offset(own_rows)), b.descriptors(stage.data.offset(b_offset))];
                    wgmma_fence();
                    for (slice, (a_slice, b_slice)) in tiles[0].into_iter().zip(tiles[1]).enumerate() {
                        let accumulate = if slice == 0 { step.ne(0) } else { val(true) };
                        sums.multiply::<H>([a_slice, b_slice], self.majors.map(|major| major == Major::MN), accumulate);
                    }
                    wgmma_commit();
                    // One group stays in flight, so the tensor cores never wait for this loop.
                    wgmma_wait(1);
                    when(step.ne(0), || ring.release(previous.get()));
                    previous.set(stage.index);
                    writer.advance();
                });
                writer.flush();
                wgmma_wait(0);
                branch(steps.ne(0), || ring.release(previous.get()), || sums.clear());
                writer.take(&sums, &mut cursor, place);
            });
            writer.finish();
        };
        branch(
            warp.lt(4),
            || {
                when(val(trades_registers), || release_registers(40));
                when(warp.eq(0), || when(elect_one(), produce));
            },
            || {
                when(val(trades_registers), || take_registers(232));
                consume();
            },
        );
        ring.close();
    }
}
