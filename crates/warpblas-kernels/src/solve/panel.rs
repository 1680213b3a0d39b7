//! A block of the diagonal against many right-hand sides: the leaf of trsm's recursion.
//!
//! A block has 32 right-hand sides, one for each lane, and each warp keeps a strip of eight rows in
//! registers. The warps solve their strips in turn, and those below subtract what that gives.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Coefficient, DType, Triangular};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::divisor::{Divisor, QuickDivisor};
use super::tensor::{self, Tiles};
use super::{System, SystemArg};
use crate::parts::{Number, NumberVar, Precision, Staged, clamped, load_or_zero, spaced};

/// Rows in a warp's strip, and so the side of a tile of `a`.
pub(super) const STRIP: u32 = 8;
/// From one row of `b` to the next in shared memory: eight rows of four columns meet in no bank.
pub(super) const PITCH: u32 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Panel {
    pub dtype: DType,
    /// The large one makes for a shallow recursion; the small one wastes fewer warps in a batch.
    pub large: bool,
    /// Only the large one of `f64` can be, and only on Hopper.
    pub on_tensor_cores: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    system: SystemArg,
    gates: u64,
    writes_gates: u32,
    /// Blocks for each system.
    blocks: u32,
}

impl Panel {
    /// The scratch that [`Self::gates`] take.
    pub const GATE_BYTES: usize = 16;

    /// The largest triangle.
    pub fn order(self) -> usize {
        match (self.large, self.dtype) {
            (false, _) => 32,
            (true, DType::C64) => 64,
            (true, _) => 128,
        }
    }

    /// Blocks for one system.
    pub fn blocks(system: &Triangular) -> usize {
        system.b.cols.div_ceil(32)
    }

    /// 1 and -1, or zeros if alpha is zero, as a launch that is given `address` leaves them there.
    /// With these as their coefficients, later steps read nothing when an alpha on the device is zero.
    pub fn gates(address: u64) -> [Coefficient; 2] {
        [0, 8].map(|offset| Coefficient::Device { address: address + offset, real: true, conjugate: false })
    }

    pub fn launch(self, system: &Triangular, gates: Option<u64>) -> Launch {
        let (blocks, writes_gates) = (Self::blocks(system) as u32, gates.is_some().into());
        let args = Args { system: system.into(), gates: gates.unwrap_or(0), writes_gates, blocks };
        Launch::new(blocks * system.count as u32, &args)
    }

    pub(super) fn build<F: Precision>(self, name: String) -> Kernel {
        let threads = self.order() as u32 / STRIP * 32;
        let resident_blocks = if self.dtype == DType::F32 || self.on_tensor_cores { 1024 } else { 512 } / threads;
        let target = if self.on_tensor_cores { Target::Sm90a } else { Target::Sm75 };
        kernel(Header { resident_blocks, ..Header::new(name, target, threads) }, |args| self.body::<F>(args))
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        if self.on_tensor_cores {
            await_previous_grid();
        }
        let blocks = args.get(|args| &args.blocks);
        let index = block_index() / blocks;
        let system = System::<F>::new(args.part(|args| &args.system), self.dtype, index);
        let reads = !system.alpha.is_zero();
        when(args.get(|args| &args.writes_gates).ne(0) & (block_index() | thread_index()).eq(0), || {
            let (at, one) = (Global::at(args.get(|args| &args.gates)), reads.select(val(F::from(1.0)), F::from(0.0)));
            at.store(one);
            at.offset(8).store(val(F::from(0.0)) - one);
        });

        let strip = Strip::new(self, system, (block_index() - index * blocks).cast::<i64>() * 32);
        let strips = system.a.rows.cast::<u32>().div_ceil(STRIP);
        let active = strip.number.lt(strips);
        when(reads, || {
            let divisor = strip.load(active);
            for_range(0, strips, 1, |turn| {
                let follows = active & strip.number.gt(turn);
                if let Left::Streamed(tile) = strip.left_tiles {
                    when(follows, || strip.advance(tile, turn));
                }
                when(strip.number.eq(turn), || strip.solve(divisor));
                sync_block();
                when(follows, || strip.subtract(turn));
                when(strip.number.eq(turn), || strip.store(true));
            });
        });
        when(active & !reads, || strip.store(false));
    }
}

/// The tiles that a strip subtracts.
enum Left<F> {
    /// The next one, by columns.
    Streamed(Staged<F>),
    /// All of them, for the tensor cores.
    Resident(Tiles),
}

/// A warp's rows of the block's right-hand sides.
struct Strip<F> {
    system: System<F>,
    number: Val<u32>,
    left: Val<i64>,
    /// This lane's [share](Self::own_places) of them.
    rest: Vec<NumberVar<F>>,
    /// The whole block's rows, and this warp's: right-hand sides on their way in, and then solutions.
    all_rows: Staged<F>,
    rows: Staged<F>,
    /// The strip's tile on the diagonal, by columns.
    diagonal: Staged<F>,
    left_tiles: Left<F>,
    /// This lane's two elements of a tile on its way to shared memory.
    fetched: [NumberVar<F>; 2],
}

impl<F: Precision> Strip<F> {
    fn new(panel: Panel, system: System<F>, left: Val<i64>) -> Self {
        let (dtype, order, number) = (panel.dtype, panel.order() as u32, thread_index() >> 5);
        let all_rows = Staged::allocate(dtype, order * PITCH);
        let tile = || Staged::allocate(dtype, order * STRIP).skip(number * STRIP.pow(2));
        let left_tiles = match panel.on_tensor_cores {
            true => Left::Resident(Tiles::allocate(order / STRIP, number)),
            false => Left::Streamed(tile()),
        };
        Self {
            system,
            number,
            left,
            rest: (0..STRIP).map(|_| NumberVar::zero(dtype)).collect(),
            all_rows,
            rows: all_rows.skip(number * (STRIP * PITCH)),
            diagonal: tile(),
            left_tiles,
            fetched: [(); 2].map(|()| NumberVar::zero(dtype)),
        }
    }

    /// Where in the strip the first of `rest` belongs, and the way from there to each.
    fn own_places(&self) -> (Val<u32>, Vec<u32>) {
        match self.left_tiles {
            Left::Streamed(_) => (lane_index(), (0..STRIP).map(|row| row * PITCH).collect()),
            Left::Resident(_) => tensor::own_places(),
        }
    }

    /// The elements of `b` that this lane moves, chosen so that the warp's accesses are coalesced:
    /// whether each exists, its address, and its place in shared memory.
    fn transfers(&self) -> Vec<(Val<bool>, Global, Staged<F>)> {
        let (b, down, lane) = (self.system.b, self.system.b_runs_down, lane_index());
        let (row, row_step) = (down.select(lane % STRIP, 0), down.select(val(0u32), 1));
        let (col, col_step) = (down.select(lane / STRIP, lane), down.select(val(32 / STRIP), 0));
        let top = (self.number * STRIP).cast::<i64>();
        let (rows, cols) = (clamped(b.rows - top, STRIP), clamped(b.cols - self.left, 32));
        let first = b.at(top + row.cast::<i64>(), self.left + col.cast::<i64>());
        let addresses = spaced(first, down.select(b.col_stride * i64::from(32 / STRIP), b.row_stride), STRIP);
        let transfer = |(n, at): (u32, _)| {
            let (row, col) = (row + row_step * n, col + col_step * n);
            (row.lt(rows) & col.lt(cols), at, self.rows.skip(row * PITCH + col))
        };
        (0..).zip(addresses).map(transfer).collect()
    }

    /// The row and column, within a tile, of this lane's two elements.
    fn places(&self) -> [[Val<u32>; 2]; 2] {
        let (down, near) = (self.system.a_runs_down, lane_index() % STRIP);
        [0, STRIP / 2].map(|half| {
            let far = lane_index() / STRIP + half;
            [down.select(near, far), down.select(far, near)]
        })
    }

    /// Starts loading the tile in the columns of strip `turn`. Past its end, `a` goes on as the identity.
    fn fetch(&self, turn: Val<u32>) {
        let System { dtype, a, .. } = self.system;
        for ([row, col], slot) in self.places().into_iter().zip(self.fetched) {
            let (row, col) = (self.number * STRIP + row, turn * STRIP + col);
            let [zero, one] = [0.0, 1.0].map(|value| Number::constant(dtype, value));
            slot.set(Number::select(row.eq(col), one, zero));
            let stored = row.lt(a.rows.cast::<u32>()) & (col.lt(row) | (col.eq(row) & !a.unit_diagonal));
            let at = a.at(row.cast(), col.cast());
            when(stored, || slot.set(Number::load(dtype, at)));
        }
    }

    fn publish(&self, tile: Staged<F>) {
        sync_warp();
        for ([row, col], slot) in self.places().into_iter().zip(self.fetched) {
            tile.skip(col * STRIP + row).set(0, slot.get().conj_if(self.system.a.conjugate));
        }
        sync_warp();
    }

    /// Loads the strip and its diagonal tile, and gives lane `i` the divisor of row `i`.
    fn load(&self, active: Val<bool>) -> QuickDivisor<F> {
        let System { dtype, alpha, .. } = self.system;
        let pivot = NumberVar::new(Number::constant(dtype, 1.0));
        when(active, || {
            self.fetch(self.number);
            let load = |(exists, at, place)| (load_or_zero(exists, dtype, at), place);
            let values: Vec<(_, Staged<F>)> = self.transfers().into_iter().map(load).collect();
            if let Left::Resident(tiles) = &self.left_tiles {
                tiles.fetch(&self.system.a, self.number);
            }
            values.into_iter().for_each(|(value, place)| place.set(0, value));
            self.publish(self.diagonal);
            if let Left::Streamed(_) = self.left_tiles {
                when(self.number.ne(0), || self.fetch(val(0)));
            }
            let (first, places) = self.own_places();
            self.rest.iter().zip(places).for_each(|(rest, at)| rest.set(alpha.scale(self.rows.skip(first).get(at))));
            pivot.set(self.diagonal.skip(lane_index() % STRIP * (STRIP + 1)).get(0));
        });
        Divisor::new(pivot.get()).quick()
    }

    /// Makes the tile for `turn` ready, and starts on the next.
    fn advance(&self, tile: Staged<F>, turn: Val<u32>) {
        self.publish(tile);
        when((turn + 1).lt(self.number), || self.fetch(turn + 1));
    }

    fn subtract(&self, turn: Val<u32>) {
        let solved = self.all_rows.skip(turn * (STRIP * PITCH));
        let (solved, tile) = match &self.left_tiles {
            Left::Streamed(tile) => (solved.skip(lane_index()), tile),
            Left::Resident(tiles) => return tiles.subtract(turn, solved, &self.rest),
        };
        let mut rest: Vec<_> = self.rest.iter().map(|rest| rest.get()).collect();
        for col in 0..STRIP {
            let x = solved.get(col * PITCH);
            rest.iter_mut().zip(tile.run(col * STRIP, STRIP)).for_each(|(rest, a)| *rest = (-a).mul_add(x, *rest));
        }
        self.rest.iter().zip(rest).for_each(|(kept, rest)| kept.set(rest));
    }

    /// Leaves the strip's solutions in shared memory.
    fn solve(&self, divisor: QuickDivisor<F>) {
        let own = self.rows.skip(lane_index());
        let mut x: Vec<_> = self.rest.iter().map(|rest| rest.get()).collect();
        let (first, places) = self.own_places();
        places.into_iter().zip(&x).for_each(|(at, &rest)| self.rows.skip(first).set(at, rest));
        if let Left::Resident(_) = self.left_tiles {
            sync_warp();
            x = (0..STRIP).map(|row| own.get(row * PITCH)).collect();
        }
        let mut sound = val(true);
        for col in 0..STRIP {
            let solved = divisor.of_lane(col).divide(x[col as usize]);
            (x[col as usize], sound) = (solved, QuickDivisor::is_sound(solved) & sound);
            let below = x.iter_mut().zip(self.diagonal.run(col * STRIP, STRIP)).skip(col as usize + 1);
            below.for_each(|(rest, a)| *rest = (-a).mul_add(solved, *rest));
        }
        branch(sound, || (0..).zip(x).for_each(|(row, x)| own.set(row * PITCH, x)), || self.solve_with_care(own));
    }

    /// The same steps with division in full, in place in shared memory.
    fn solve_with_care(&self, own: Staged<F>) {
        for_range(0, val(STRIP), 1, |col| {
            let (column, x) = (self.diagonal.skip(col * STRIP), own.skip(col * PITCH));
            let solved = Divisor::new(column.skip(col).get(0)).divide(x.get(0));
            x.set(0, solved);
            for_range(col + 1, val(STRIP), 1, |row| {
                let rest = own.skip(row * PITCH);
                rest.set(0, (-column.skip(row).get(0)).mul_add(solved, rest.get(0)));
            });
        });
    }

    /// Writes the solutions, or zeros if there are none.
    fn store(&self, is_solved: bool) {
        let dtype = self.system.dtype;
        for (exists, at, place) in self.transfers() {
            let value = if is_solved { place.get(0) } else { Number::constant(dtype, 0.0) };
            when(exists, || value.store(dtype, at));
        }
    }
}
