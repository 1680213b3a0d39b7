//! A whole system with few right-hand sides, in any storage, in one launch.
//!
//! A warp has 32 rows, one for each lane. It goes along them a square tile at a time, subtracting
//! each as soon as its solutions exist, and ends by solving its tile on the diagonal. Solutions pass
//! through shared memory within a block, and through `b` and a counter from one block to those below.
//! Blocks take their rows by ticket, so any block that is waited for has started.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Triangular};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::divisor::{Divisor, QuickDivisor};
use super::{System, SystemArg};
use crate::COUNTER_BYTES;
use crate::parts::{Number, NumberVar, Precision, Staged, Walk, clamped, in_runs, spaced};

const TILE: u32 = 32;
/// From one row of a tile to the next in shared memory. Neither a row nor a column meets itself in a bank.
const PITCH: u32 = TILE + 1;
/// Bytes from one counter to the next: a sector each. The first hands out tickets.
const COUNTER_SPACING: usize = 32;
/// A block waits for an extra tile for every 2 to this power that are left before its own, so that
/// those far from the front stream the matrix without asking after each tile.
const PATIENCE_LOG: u32 = 2;

/// The blocks that solve one group of right-hand sides form a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chain {
    pub dtype: DType,
    /// Whether a group has several right-hand sides, which share each load of `a`.
    pub several: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    system: SystemArg,
    counters: u64,
    /// Chains in each system, and in the whole batch.
    groups: u32,
    chains: u32,
}

impl Chain {
    /// The most chains of more than one block in a launch.
    pub const MOST_LINKED: usize = COUNTER_BYTES / COUNTER_SPACING - 1;
    /// The largest triangle, whose tiles are still counted in 31 bits.
    pub const ORDER: usize = 1 << 35;

    /// Right-hand sides in a group.
    pub fn width(self) -> u32 {
        match (self.several, self.dtype.is_complex()) {
            (false, _) => 1,
            (true, true) => 2,
            (true, false) => 4,
        }
    }

    /// As many as have room for their tiles in shared memory.
    fn warps(self) -> u32 {
        if self.dtype == DType::C64 { 2 } else { 4 }
    }

    /// Columns in a step of the inner loops.
    fn unroll(self) -> u32 {
        match self.dtype {
            DType::F32 | DType::F64 if !self.several => 16,
            DType::F32 | DType::F64 => 8,
            _ => 4,
        }
    }

    /// Chains in one system, and blocks in each.
    pub fn shape(self, system: &Triangular) -> [usize; 2] {
        [system.b.cols.div_ceil(self.width() as usize), system.b.rows.div_ceil((self.warps() * TILE) as usize)]
    }

    /// Chains of one block do not touch `counters`.
    pub fn launch(self, system: &Triangular, counters: u64) -> Launch {
        let [groups, links] = self.shape(system).map(|count| count as u32);
        let chains = groups * system.count as u32;
        Launch::new(chains * links, &Args { system: system.into(), counters, groups, chains })
    }

    pub(super) fn build<F: Precision>(self, name: String) -> Kernel {
        let header = Header { resident_blocks: 2, ..Header::new(name, Target::Sm75, self.warps() * 32) };
        kernel(header, |args| self.body::<F>(args))
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        let (groups, chains) = (args.get(|args| &args.groups), args.get(|args| &args.chains));
        let (counters, linked) = (Global::at(args.get(|args| &args.counters)), block_count().gt(chains));
        let ticket = take_ticket(counters, linked);
        let link = ticket / chains;
        let chain = ticket - link * chains;
        let index = chain / groups;
        let system = System::<F>::new(args.part(|args| &args.system), self.dtype, index);
        // It counts the tiles that are solved. They are solved in order, whichever is counted first.
        let progress = counters.offset((chain + 1).cast::<i64>() * COUNTER_SPACING as i64);

        let first = (link * self.warps()).cast::<i32>();
        let rows = Rows::new(self, system, first, (chain - index * groups).cast::<i64>() * i64::from(self.width()));
        branch(system.alpha.is_zero(), || rows.store(), || self.sweep(&rows, first, progress, linked));
    }

    /// Takes a block, whose own tiles start at `first`, through every tile that its rows meet.
    fn sweep<F: Precision>(self, rows: &Rows<F>, first: Val<i32>, progress: Global, linked: Val<bool>) {
        let a = rows.system.a;
        let tiles = ((a.rows + i64::from(TILE - 1)) >> TILE.ilog2()).cast::<i32>();
        // Even in a diagonal matrix a block waits for the one before, which is what orders the count.
        let first_met = |tile: Val<i32>| ((start_of(tile) - a.below.max(1)).max(0) >> TILE.ilog2()).cast::<i32>();
        let (start, own_start) = (first_met(first), first_met(rows.tile));
        let exists = rows.tile.lt(tiles);
        let meets = |tile: Val<i32>| tile.ge(own_start) & tile.lt(rows.tile) & exists;
        let divisor = rows.load();
        let quick = divisor.quick();
        let solutions: Vec<_> = (0..self.width()).map(|_| NumberVar::zero(self.dtype)).collect();
        let fetch_solutions = |tile: Val<i32>| rows.load_b(tile, &solutions);
        // The tiles before `known` are solved.
        let (known, end) = (Var::new(start), tiles.min(first + self.warps() as i32));

        // The first round only starts the first tile's loads. Each of the block's own tiles has one
        // barrier, which the warp that solves it reaches last.
        for_range(start - 1, rows.tile.min(end), 1, |tile| {
            let earlier = tile.lt(first);
            when(meets(tile), || rows.publish());
            when(earlier & tile.ge(known.get()), || {
                known.set(tile + 1 + ((first - 1 - tile) >> PATIENCE_LOG));
                when(thread_index().eq(0), || progress.await_counter(known.get().cast::<u32>()));
                sync_block();
                fetch_solutions(tile);
            });
            when(earlier & meets(tile), || rows.share(&solutions));
            // A wait for any load is a wait for all, so nothing that this round needs is loaded after these.
            when(meets(tile + 1), || rows.fetch(tile + 1));
            when((tile + 1).lt(known.get()), || fetch_solutions(tile + 1));
            when(!earlier, sync_block);
            when(meets(tile), || rows.subtract(tile, earlier.select(rows.tile, tile) - first));
        });
        when(exists, || {
            rows.solve(divisor, quick);
            sync_block();
            // Nobody waits for the last tile, which takes the count back to zero.
            let step = (rows.tile + 1).eq(tiles).select(-rows.tile, 1).cast::<u32>();
            when(linked & lane_index().eq(0), || _ = progress.atomic_add(step));
            for_range(rows.tile + 1, end, 1, |_| sync_block());
        });
    }
}

/// The block's place in the order of starting, or just its index if blocks are not `linked`.
fn take_ticket(counter: Global, linked: Val<bool>) -> Val<u32> {
    let (shared, ticket) = (Shared::allocate(4, 4), Var::new(block_index()));
    when(linked, || {
        when(thread_index().eq(0), || {
            let taken = counter.atomic_add(1);
            shared.store(taken);
            when((taken + 1).eq(block_count()), || _ = counter.atomic_add(-block_count()));
        });
        sync_block();
        ticket.set(shared.load::<u32>());
    });
    ticket.get()
}

fn start_of(tile: Val<i32>) -> Val<i64> {
    tile.cast::<i64>() * i64::from(TILE)
}

/// Where a row starts in a packed lower triangle. No two of 32 rows start in one bank.
fn triangle_row(row: Val<u32>) -> Val<u32> {
    (row * (row + 1)) >> 1
}

/// A warp's rows.
struct Rows<F> {
    chain: Chain,
    system: System<F>,
    /// The number of their tile on the diagonal, and this lane's row.
    tile: Val<i32>,
    row: Val<i64>,
    /// The group's first column of `b`.
    left: Val<i64>,
    /// What is left of this lane's right-hand sides, and in the end their solutions.
    rest: Vec<NumberVar<F>>,
    /// The tile on the diagonal, and the one to subtract next, by rows and not yet conjugated.
    diagonal: Staged<F>,
    current: Staged<F>,
    /// The tile after that: lanes run along memory, whether that is down it or across.
    fetched: Vec<NumberVar<F>>,
    /// A tile's solutions for each warp: first those that it takes from other blocks, and then its own.
    solutions: Staged<F>,
}

impl<F: Precision> Rows<F> {
    fn new(chain: Chain, system: System<F>, first: Val<i32>, left: Val<i64>) -> Self {
        let (dtype, warp) = (chain.dtype, thread_index() >> 5);
        let own = |len: u32| Staged::allocate(dtype, chain.warps() * len).skip(warp * len);
        let zeros = |len: u32| (0..len).map(|_| NumberVar::zero(dtype)).collect();
        let tile = first + warp.cast::<i32>();
        Self {
            chain,
            system,
            tile,
            row: start_of(tile) + lane_index().cast::<i64>(),
            left,
            rest: zeros(chain.width()),
            diagonal: own(TILE * (TILE + 1) / 2),
            current: own(TILE * PITCH),
            fetched: zeros(TILE),
            solutions: Staged::allocate(dtype, chain.warps() * TILE * chain.width()),
        }
    }

    /// For this lane's row of `tile`: whether each of the group's columns exists, and its address.
    fn b_at(&self, tile: Val<i32>) -> Vec<(Val<bool>, Global)> {
        let (b, row) = (self.system.b, start_of(tile) + lane_index().cast::<i64>());
        let addresses = spaced(b.at(row, self.left), b.col_stride, self.chain.width());
        (0..).zip(addresses).map(|(col, at)| (b.contains(row, self.left + col), at)).collect()
    }

    fn load_b(&self, tile: Val<i32>, slots: &[NumberVar<F>]) {
        for ((exists, at), slot) in self.b_at(tile).into_iter().zip(slots) {
            when(exists, || slot.set(Number::load(self.chain.dtype, at)));
        }
    }

    fn store(&self) {
        for ((exists, at), x) in self.b_at(self.tile).into_iter().zip(&self.rest) {
            when(exists, || x.get().store(self.chain.dtype, at));
        }
    }

    /// Loads the right-hand sides and the tile on the diagonal, and gives this lane's divisor.
    fn load(&self) -> Divisor<F> {
        let System { dtype, a, alpha, a_runs_down: down, .. } = self.system;
        let lane = lane_index();
        self.load_b(self.tile, &self.rest);
        self.fetch(self.tile);
        self.rest.iter().for_each(|rest| rest.set(alpha.scale(rest.get())));
        for (n, element) in (0..).zip(&self.fetched) {
            let (row, col) = (down.select(lane, n), down.select(val(n), lane));
            let place = self.diagonal.skip(triangle_row(row) + col);
            when(col.le(row), || place.set(0, element.get()));
        }
        sync_warp();
        let pivot = self.diagonal.skip(triangle_row(lane) + lane).get(0).conj_if(a.conjugate);
        Divisor::new(Number::select(a.unit_diagonal | self.row.ge(a.rows), Number::constant(dtype, 1.0), pivot))
    }

    /// Starts loading the stored elements of a tile. The other registers keep what they had.
    fn fetch(&self, tile: Val<i32>) {
        let System { dtype, a, a_runs_down: down, .. } = self.system;
        let (top, left) = (start_of(self.tile), start_of(tile));
        let (row, col) = (down.select(self.row, top), down.select(left, left + lane_index().cast::<i64>()));
        let (lag, unit) = (row - col, a.unit_diagonal.select(val(1i64), 0));
        let start = clamped(down.select(lag - a.below, unit - lag), TILE);
        let end = down.select(row.lt(a.rows).select(lag + 1 - unit, 0), (a.below + 1 - lag).min(a.rows - row));
        let under = |index: Val<u32>| (val(1u32) << index) - 1;
        let stored = under(clamped(end, TILE)) & !under(start);
        let walk = Walk::new(&a, row, col, !down);
        for (n, slot) in self.fetched.iter().enumerate() {
            let at = walk.take(1)[0];
            when((stored & (1 << n)).ne(0), || slot.set(Number::load(dtype, at)));
        }
    }

    /// Makes the fetched tile the current one.
    fn publish(&self) {
        // Each layout has its own stores, whose offsets are constants and take no registers.
        let store = |[lane_step, step]: [u32; 2]| {
            let own = self.current.skip(lane_index() * lane_step);
            (0..).zip(&self.fetched).for_each(|(n, a)| own.set(n * step, a.get()));
        };
        sync_warp();
        branch(self.system.a_runs_down, || store([PITCH, 1]), || store([1, PITCH]));
    }

    /// Puts this lane's solutions in the warp's part of shared memory.
    fn share(&self, solved: &[NumberVar<F>]) {
        let own = self.solutions.skip(thread_index() * self.chain.width());
        sync_warp();
        (0..).zip(solved).for_each(|(col, x)| own.set(col, x.get()));
        sync_warp();
    }

    /// The first column of `tile` in which this lane's row is stored.
    fn first_column(&self, tile: Val<i32>) -> Val<u32> {
        let a = self.system.a;
        self.row.lt(a.rows).select(clamped(self.row - a.below - start_of(tile), TILE), TILE)
    }

    /// Subtracts the current tile times its solutions, which `warp` has shared.
    fn subtract(&self, tile: Val<i32>, warp: Val<i32>) {
        let width = self.chain.width();
        let solutions = self.solutions.skip(warp.cast::<u32>() * (TILE * width));
        let own = self.current.skip(lane_index() * PITCH);
        // Summed apart, a tile's small terms are rounded against the right-hand side once and not one by one.
        let sums: Vec<_> = self.rest.iter().map(|_| NumberVar::zero(self.chain.dtype)).collect();
        in_runs(self.first_column(tile).cast(), val(TILE as i32), self.chain.unroll(), |first, len| {
            let (elements, solutions) = (own.skip(first.cast()), solutions.skip(first.cast::<u32>() * width));
            let mut totals: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
            for n in 0..len {
                let a = elements.get(n).conj_if(self.system.a.conjugate);
                totals.iter_mut().zip(solutions.run(n * width, width)).for_each(|(sum, x)| *sum = a.mul_add(x, *sum));
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
        });
        self.rest.iter().zip(sums).for_each(|(rest, sum)| rest.set(rest.get() - sum.get()));
    }

    /// Solves the tile on the diagonal and hands on the solutions.
    fn solve(&self, divisor: Divisor<F>, quick: QuickDivisor<F>) {
        let given: Vec<_> = self.rest.iter().map(|rest| rest.get()).collect();
        // Every lane sees every solution, so they all agree on this.
        let sound = Var::new(true);
        let check = |x| sound.set(sound.get() & QuickDivisor::is_sound(x));
        self.substitute(self.chain.unroll() / 2, |rest| quick.divide(rest), check);
        when(!sound.get(), || {
            self.rest.iter().zip(given).for_each(|(rest, given)| rest.set(given));
            self.substitute(1, |rest| divisor.divide(rest), |_| ());
        });
        self.share(&self.rest);
        self.store();
    }

    /// Turns `rest` into solutions, a lane at a time, and shows each to `check` in every lane.
    fn substitute(&self, unroll: u32, divide: impl Fn(Number<F>) -> Number<F>, check: impl Fn(Number<F>)) {
        let (lane, start) = (lane_index(), self.first_column(self.tile));
        let (own, stored) = (self.diagonal.skip(triangle_row(lane)), lane - start.min(lane));
        for_range(0, clamped(self.system.a.rows - start_of(self.tile), TILE), unroll, |first| {
            let own = own.skip(first);
            let elements: Vec<_> = (0..unroll).map(|n| -own.get(n).conj_if(self.system.a.conjugate)).collect();
            for (n, a) in (0..).zip(elements) {
                let col = first + n;
                let applies = (col - start).lt(stored);
                for rest in &self.rest {
                    let x = divide(rest.get()).map(|part| part.shuffle(col));
                    check(x);
                    when(applies, || rest.set(a.mul_add(x, rest.get())));
                }
            }
        });
        self.rest.iter().for_each(|rest| rest.set(divide(rest.get())));
    }
}
