//! Copies between a tile's home and a slot.

use std::ops::Range;

use warpblas_core::{Map, Op, Operand};
use warpblas_driver::Direction;

use super::cache::Cache;
use super::home::{Home, Place, TileId, in_slot};
use super::lane::{Lane, Queue};
use super::pack::copy_columns;
use crate::handle::{Call, has_runs, region};
use crate::{Device, Handle, Result};

/// What one thread stages at a time: enough to hide the cost of queueing and waiting for a copy.
pub(super) const PART_BYTES: usize = 4 << 20;
/// Host threads that reach the rate of one bus.
pub(super) const STAGING_THREADS: usize = 12;
/// Threads that copy in each direction. The second has its copy queued when the first one's ends.
pub(super) const COPY_LANES: usize = 2;
/// The shortest columns that cross the bus at its full rate. Beside kernels, an H100 starts one each half microsecond.
const FULL_RATE_COLUMN_BYTES: usize = 32 << 10;

#[derive(Clone)]
enum Route {
    /// The worker's device reaches both ends.
    Local,
    /// The copy engine takes pinned memory as it lies.
    Direct,
    /// The host packs the elements into a pinned buffer, as the driver's own way is several times slower.
    Staged,
    /// Another GPU, where the home is, does that packing.
    Remote(Device),
}

#[derive(Clone)]
pub(super) struct Transfer {
    /// Whether it goes from the home to the slot.
    pub is_load: bool,
    home: Operand,
    slot: Operand,
    route: Route,
    /// The most tiles of one column that are worth loading as a stack: in one copy, which is then cut up on the device.
    pub stack_height: usize,
    /// The rest of the stack, if this is the top of one.
    pub below: Vec<Transfer>,
}

impl Transfer {
    pub fn new(is_load: bool, matrix: &Home, tile: TileId, slot: u64, cache: &Cache) -> Self {
        let (home, worker) = (matrix.tile(tile), &cache.device);
        let route = match &matrix.place {
            _ if matrix.is_on(worker) => Route::Local,
            Place::Pinned if home.is_general() && has_runs(&home) => Route::Direct,
            Place::Pinned | Place::Host => Route::Staged,
            Place::Gpu(device) => Route::Remote(device.clone()),
        };
        let may_stack = is_load && matches!(route, Route::Direct) && home.cols > 1;
        let column_bytes = matrix.tile_size * home.dtype.bytes();
        let fitting = cache.budget.landing / (column_bytes * matrix.tile_size);
        let stack_height =
            if may_stack { FULL_RATE_COLUMN_BYTES.div_ceil(column_bytes).min(fitting).max(1) } else { 1 };
        Self { is_load, home, slot: in_slot(&home, slot), route, stack_height, below: Vec::new() }
    }

    pub fn queue(&self) -> Queue {
        match self.route {
            Route::Staged | Route::Remote(_) => Queue::Staging,
            _ if self.is_load => Queue::Upload,
            _ => Queue::Download,
        }
    }

    fn column_bytes(&self) -> usize {
        self.slot.col_stride as usize * self.slot.dtype.bytes()
    }

    fn columns_in_part(&self) -> usize {
        let most = if self.queue() == Queue::Staging { PART_BYTES / self.column_bytes() } else { usize::MAX };
        most.clamp(1, self.home.cols)
    }

    pub fn parts(&self) -> usize {
        self.home.cols.div_ceil(self.columns_in_part())
    }

    /// Starts one part.
    ///
    /// # Safety
    ///
    /// Both ends stay valid, and free of races, until the lane has been waited for.
    pub unsafe fn run(&self, lane: &mut Lane, part: usize) -> Result<()> {
        let (worker, width) = (lane.device().clone(), self.columns_in_part());
        let blas = lane.handle(&worker)?;
        let packer = match &self.route {
            Route::Local => return self.copy(&blas, self.home, self.slot),
            // SAFETY: the caller's promise.
            Route::Direct if !self.below.is_empty() => return unsafe { self.load_stack(lane, &blas) },
            // SAFETY: the caller's promise.
            Route::Direct => return unsafe { self.cross_bus(&blas, self.home, self.slot) },
            Route::Staged => None,
            Route::Remote(device) => Some(lane.handle(device)?),
        };
        let cols = part * width..self.home.cols.min((part + 1) * width);
        let buffer = lane.staging(packer.as_ref().map_or(&worker, Handle::device), width * self.column_bytes())?;
        // The whole tile as it would lie if `cols` started at the buffer. Only those columns are touched.
        let packed = Operand { address: buffer.wrapping_sub((cols.start * self.column_bytes()) as u64), ..self.slot };
        let pack = || match &packer {
            Some(packer) => {
                let mut pieces = stored_pieces(self.home, cols.clone()).zip(stored_pieces(packed, cols.clone()));
                pieces.try_for_each(|(home, packed)| self.copy(packer, home, packed))?;
                packer.synchronize()
            }
            None => {
                let [from, to] = self.ends(self.home, packed);
                // SAFETY: the caller's promise, and the buffer holds these columns.
                unsafe { copy_columns(&from, &to, cols.clone()) };
                Ok(())
            }
        };
        let whole_columns = |tile: Operand| Operand {
            structure: warpblas_core::Structure::GENERAL,
            ..tile.block(0..tile.rows, cols.clone())
        };
        // SAFETY: the caller's promise, and the buffer is the lane's.
        let cross = || unsafe { self.cross_bus(&blas, whole_columns(packed), whole_columns(self.slot)) };
        if self.is_load {
            pack().and_then(|()| cross())
        } else {
            cross().and_then(|()| blas.synchronize()).and_then(|()| pack())
        }
    }

    /// # Safety
    ///
    /// As for [`Self::run`], for each tile of the stack.
    unsafe fn load_stack(&self, lane: &mut Lane, blas: &Handle) -> Result<()> {
        let mut loads = [self].into_iter().chain(&self.below);
        let stack = Operand { rows: loads.clone().map(|load| load.home.rows).sum(), ..self.home };
        let Some(address) = has_runs(&stack).then(|| lane.landing()).flatten() else {
            // SAFETY: the caller's promise.
            return loads.try_for_each(|load| unsafe { load.cross_bus(blas, load.home, load.slot) });
        };
        let (landed, mut top) = (Operand::contiguous(address, stack.dtype, stack.rows, stack.cols), 0);
        // SAFETY: the caller's promise. The tiles adjoin, and the lane's memory has room for as many whole ones.
        unsafe {
            self.cross_bus(blas, stack, landed)?;
            loads.try_for_each(|load| {
                top += load.home.rows;
                let tile = landed.block(top - load.home.rows..top, 0..stack.cols);
                copy_by_engine(blas, Direction::DeviceToDevice, [tile, load.slot])
            })
        }
    }

    /// The source and the destination, of an end that is nearer to the home and one that is nearer to the slot.
    fn ends(&self, near: Operand, far: Operand) -> [Operand; 2] {
        if self.is_load { [near, far] } else { [far, near] }
    }

    fn copy(&self, blas: &Handle, near: Operand, far: Operand) -> Result<()> {
        let [from, to] = self.ends(near, far);
        Call::new(blas, "copying a tile").run(Op::Map(Map::copy(from, to, 1)))
    }

    /// # Safety
    ///
    /// As for [`Self::run`]. Both are general and have runs.
    unsafe fn cross_bus(&self, blas: &Handle, pinned: Operand, slot: Operand) -> Result<()> {
        let direction = if self.is_load { Direction::HostToDevice } else { Direction::DeviceToHost };
        // SAFETY: the caller's promise.
        unsafe { copy_by_engine(blas, direction, self.ends(pinned, slot)) }
    }
}

/// It leaves the multiprocessors free, unless the copy engine might refuse the pitches.
///
/// # Safety
///
/// Both are general and have runs, and stay valid and free of races until `blas` has been waited for.
unsafe fn copy_by_engine(blas: &Handle, direction: Direction, [from, to]: [Operand; 2]) -> Result<()> {
    let region = region(direction, &from, &to);
    match blas.device().gpu().filter(|_| direction != Direction::DeviceToDevice || region.suits_one_gpu()) {
        // SAFETY: the caller's promise.
        Some(gpu) => blas.submit(&[], |stream| unsafe { gpu.driver.copy(stream, &region) }),
        None => Call::new(blas, "copying a tile").run(Op::Map(Map::copy(from, to, 1))),
    }
}

/// The stored elements in some columns of a tile: above the diagonal, around it, and below it.
fn stored_pieces(tile: Operand, cols: Range<usize>) -> impl Iterator<Item = Operand> {
    let [top, bottom] = [cols.start, cols.end].map(|row| row.min(tile.rows));
    let pieces =
        [(0..top, tile.structure.above > 0), (top..bottom, true), (bottom..tile.rows, tile.structure.below > 0)];
    let pieces = pieces.into_iter().filter(|(rows, is_stored)| *is_stored && !rows.is_empty());
    pieces.map(move |(rows, _)| tile.block(rows, cols.clone()))
}
