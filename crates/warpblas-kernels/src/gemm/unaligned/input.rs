//! a, or the transpose of b: from global memory to registers, to shared memory, and to the tensor cores.
//!
//! A tile keeps the lines that it has in global memory. Each thread takes a pair from each of up to eight lines. Short
//! lines get fewer threads each, and so fewer turns. Zeros fill the last square each way.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::Operand;
use warpblas_ptx::build::*;

use super::{SIDE, SQUARE, THREADS};
use crate::parts::{Variables, batch_in_bytes, kept, spaced, strides_in_bytes};
use crate::tile::fragment;
use crate::tile::layout::Major;

const WARPS: u32 = THREADS / 32;
/// The padding puts the eight lines that a warp reads at once into different banks.
const PITCH: u32 = 2 * SIDE + 16;
pub(super) const TILE_BYTES: u32 = SIDE * PITCH;
/// A thread's turns, in the groups that are skipped if the tile has no lines for them. Each covers whole squares.
const GROUPS: [Range<u32>; 3] = [0..2, 2..4, 4..8];

/// Strides are in bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct InputArg {
    address: u64,
    /// Zero unless the batch is a list.
    pub table: u64,
    batch_stride: i64,
    line_stride: i64,
    /// Whether its lines run across k.
    upright: u32,
    /// The logarithm of the threads that share a line.
    sharer_shift: u32,
}

/// Whether the neighbours of an input whose columns are k lie across k or along it, if either.
pub(super) fn runs_across_k(input: &Operand) -> Option<bool> {
    match (input.rows, input.cols) {
        (2.., _) if input.row_stride == 1 => Some(true),
        (_, cols) if cols == 1 || input.col_stride == 1 => Some(false),
        (rows, _) => (rows == 1).then_some(true),
    }
}

impl InputArg {
    pub fn new(input: &Operand) -> Self {
        let upright = runs_across_k(input).expect("the planner has seen that it can be read");
        let lines = if upright { *input } else { input.t() };
        let ((batch_stride, table), line_stride) = (batch_in_bytes(input), strides_in_bytes(&lines)[1]);
        let sharer_shift = lines.rows.clamp(SQUARE as usize, SIDE as usize).next_power_of_two().ilog2() - 1;
        Self { address: input.address, table, batch_stride, line_stride, upright: upright.into(), sharer_shift }
    }
}

pub(super) struct UnalignedInput {
    arg: Param<InputArg>,
    /// Those of the block's tile that exist.
    pub rows: Val<u32>,
    tile: Shared,
    upright: Val<bool>,
    /// The thread's first line, and its place in each.
    line: Val<u32>,
    place: Val<u32>,
    /// Its first pair of the next step.
    next: Var<u64>,
    /// Its pairs on their way from memory.
    held: [[Var<u16>; 2]; 8],
}

impl UnalignedInput {
    /// The block's first step starts at this row, k and member.
    pub fn new(arg: Param<InputArg>, [row, k, member]: [Val<i64>; 3], rows: Val<u32>, tile: Shared) -> Self {
        let (upright, shift) = (arg.get(|arg| &arg.upright).ne(0), arg.get(|arg| &arg.sharer_shift));
        let line = thread_index() >> shift;
        let place = (thread_index() - (line << shift)) * 2;
        let [along, across] = [(upright.select(row, k), place), (upright.select(k, row), line)]
            .map(|(first, own)| first + own.cast::<i64>());
        let offset = along * 2 + across * arg.get(|arg| &arg.line_stride) + member * arg.get(|arg| &arg.batch_stride);
        let next = Var::new(Global::at(arg.get(|arg| &arg.address)).offset(offset).address());
        let table = arg.get(|arg| &arg.table);
        when(table.ne(0), || next.set(next.get() + Global::at(table).offset(member * 8).load::<u64>()));
        let held = [(); 8].map(|()| [(); 2].map(|()| Var::new(0)));
        Self { arg, rows, tile, upright, line, place, next, held }
    }

    /// From one of a thread's lines to its next.
    fn line_step(&self) -> Val<u32> {
        val(THREADS) >> self.arg.get(|arg| &arg.sharer_shift)
    }

    /// Runs `whole` if a step of this depth has every line, a warp to each, and needs no zeros. Otherwise it runs `part`
    /// on each group of turns that has any.
    fn for_turns(&self, depth: Val<u32>, whole: impl FnOnce(), part: impl Fn(Range<u32>)) {
        let lines = self.upright.select(depth, self.rows);
        branch(lines.eq(SIDE) & depth.eq(SIDE) & self.line_step().eq(WARPS), whole, || {
            for turns in GROUPS {
                let is_due = if turns.start == 0 { val(true) } else { (self.line_step() * turns.start).lt(lines) };
                when(is_due, || part(turns));
            }
        });
    }

    /// Starts loading the next step.
    pub fn fetch(&self, depth: Val<u32>) {
        let (length, lines) = (self.upright.select(self.rows, depth), self.upright.select(depth, self.rows));
        let (stride, step) = (self.arg.get(|arg| &arg.line_stride), self.line_step());
        let (first, exists) = (Global::at(self.next.get()), [0, 1].map(|half| (self.place + half).lt(length)));
        let load = |turn: u32, half: usize, at: Global| {
            self.held[turn as usize][half].set(at.offset(2 * half as i64).load::<u16>());
        };
        let whole = || {
            let addresses = spaced(first, stride * i64::from(WARPS), SIDE / WARPS);
            for (half, exists) in exists.into_iter().enumerate() {
                when(exists, || (0..).zip(&addresses).for_each(|(turn, &at)| load(turn, half, at)));
            }
        };
        self.for_turns(depth, whole, |turns| {
            let left = exists.map(|exists| exists.select(lines.max(self.line) - self.line, 0));
            let turn_bytes = stride * step.cast::<i64>();
            let addresses = spaced(first.offset(turn_bytes * i64::from(turns.start)), turn_bytes, turns.len() as u32);
            for (turn, at) in turns.zip(addresses) {
                for (half, left) in left.into_iter().enumerate() {
                    self.held[turn as usize][half].set(0);
                    when((step * turn).lt(left), || load(turn, half, at));
                }
            }
        });
        self.next.set(first.offset(self.upright.select(stride, 2) * i64::from(SIDE)).address());
    }

    /// Puts the step that was fetched into shared memory.
    pub fn publish(&self, depth: Val<u32>) {
        let first = self.tile.offset(self.line * PITCH + self.place * 2);
        let store = |turns: Range<u32>, step: Val<u32>| {
            for turn in turns {
                let [low, high] = self.held[turn as usize].map(Var::get);
                first.offset(step * (turn * PITCH)).store(Val::<u32>::join(low, high));
            }
        };
        self.for_turns(depth, || store(0..SIDE / WARPS, val(WARPS)), |turns| store(turns, self.line_step()));
    }

    /// The squares at `row`, in the order in which an mma takes an a (side 0), or two take a b (side 1).
    pub fn squares(&self, side: usize, row: Val<u32>) -> Squares {
        let ([down, along], upright) =
            ([Major::MN, Major::K].map(|major| fragment::line_to_load(side, major, SQUARE)), self.upright);
        let at = self
            .tile
            .offset(upright.select(down[1] * PITCH + (row + down[0]) * 2, (row + along[0]) * PITCH + along[1] * 2));
        let first = kept(at.address());
        Squares { upright, first, step: upright.select(val(SQUARE * PITCH), SQUARE * 2) }
    }
}

/// Sixteen rows of a tile, as a lane reads them.
#[derive(Clone, Copy)]
pub(super) struct Squares {
    upright: Val<bool>,
    first: Val<u32>,
    step: Val<u32>,
}

impl Squares {
    /// Number `index` along k.
    pub fn read(self, index: Val<u32>) -> [Val<u32>; 4] {
        let (at, words) = (Shared::at(self.first + index * self.step), [(); 4].map(|()| Var::new(0)));
        let load = |turned| words.assign(load_matrices(at, turned));
        branch(self.upright, || load(true), || load(false));
        words.map(Var::get)
    }
}
