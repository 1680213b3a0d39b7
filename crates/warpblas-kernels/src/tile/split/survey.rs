//! Looks through both inputs of an `f32` product, and chooses on the GPU which [pieces](super::pieces) to use.
//!
//! For `f16`, each row is scaled so that its largest element lies in [2^14, 2^15). An element that then lies `g`
//! binades below 2^-14, the smallest normal `f16`, is held less exactly, and tensor cores truncate sooner beside it.
//! With `G` the largest `g` in a plus that in b, a product errs by at most `44 2^G + k / 4` roundings of the sum of
//! its terms' sizes. The contract allows k, so `f16` is chosen if `2^G` is at most `k / 64`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, Radix, across_warp, load_or_zero, spaced};
use crate::variant::Family;

/// The rows of a block, and the threads that share each.
const SIDE: u32 = 32;
/// Loads that a thread has in flight.
const BURST: u32 = 8;
/// The most that `2^G` may be at any depth, which keeps the low pieces' own errors within the `k / 4`.
const MOST_LOSS: u32 = 64;
/// A survey's memory starts with the route, and the number of shifts for a. Then come the shifts of the rows of each a in
/// the batch, and of the columns of each b.
const SHIFTS_OFFSET: i64 = 16;

/// What is found in one input, as bits that are combined by OR. Above the two flags stands `2^g - 1`.
const OVER_8_BITS: u32 = 1;
const OVER_11_BITS: u32 = 2;
const LOSS_SHIFT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    /// Three `bf16` pieces of each input, which suit any data.
    Bf16,
    /// Two `f16` pieces of each.
    F16,
    /// One `bf16` holds all of this input, so three products are exact.
    ShortA,
    ShortB,
}

impl Route {
    pub const ALL: [Self; 4] = [Self::Bf16, Self::F16, Self::ShortA, Self::ShortB];

    /// Those of a and of b.
    pub fn pieces(self) -> [u32; 2] {
        [[3, 3], [2, 2], [1, 3], [3, 1]][self as usize]
    }
}

/// A survey's result, inside a later kernel.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    memory: Global,
    route: Val<u32>,
    shifts_of_a: Val<u32>,
}

impl Survey {
    /// With a zero address there was none, and the route is the one for any data.
    pub fn read(address: Val<u64>) -> Self {
        let (memory, words) = (Global::at(address), [Route::Bf16 as u32, 0].map(Var::new));
        when(address.ne(0), || words.iter().zip(memory.load_vector(2)).for_each(|(word, read)| word.set(read)));
        Self { memory, route: words[0].get(), shifts_of_a: words[1].get() }
    }

    pub fn chose(&self, route: Route) -> Val<bool> {
        self.route.eq(route as u32)
    }

    pub fn pieces(&self) -> [Val<u32>; 2] {
        let pick = |side: usize| move |rest, route: Route| self.chose(route).select(val(route.pieces()[side]), rest);
        [0, 1].map(|side| Route::ALL.into_iter().fold(val(0), pick(side)))
    }

    /// The power of two that scales a row of a (side 0) or a column of b, for a `member` of a batch whose c has this
    /// `shape`. Any index is safe.
    pub fn shift(&self, shape: [Val<u32>; 2], side: usize, [member, index]: [Val<u32>; 2]) -> Val<i32> {
        self.shift_at(index.min(shape[side] - 1) + (member * shape[side] + self.shifts_of_a * side as u32))
    }

    /// The same, by its number among all of them.
    pub fn shift_at(&self, index: Val<u32>) -> Val<i32> {
        self.memory.offset(index.cast::<i64>() * 4 + SHIFTS_OFFSET).load()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Surveyor {
    pub dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// a, and the transpose of b.
    inputs: [MatrixArg; 2],
    alpha: CoefficientArg,
    result: u64,
    /// Zero, or an earlier survey whose route this one takes.
    earlier: u64,
    /// The blocks that have finished, and what they found.
    counters: u64,
    depth: [u32; 2],
    /// For each input: whether it runs down its columns, and whether it is general.
    runs_down: [u32; 2],
    general: [u32; 2],
    /// The blocks for each a, and for each member of the batch. If those are the same, b is a's transpose.
    blocks_of_a: u32,
    blocks: Radix,
    /// The members whose shifts are kept.
    kept: u32,
    most_loss: u32,
}

impl Family for Surveyor {
    fn all() -> Vec<Self> {
        [DType::F32, DType::C32].map(|dtype| Self { dtype }).into()
    }

    fn name(self) -> String {
        format!("survey_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        let resident_blocks = if self.dtype.is_complex() { 1 } else { 2 };
        let header = Header { resident_blocks, ..Header::new(self.name(), Target::Sm90a, SIDE * SIDE) };
        kernel(header, |args| self.body(args))
    }
}

impl Surveyor {
    /// The size of a result without shifts.
    pub const ROUTE_BYTES: usize = SHIFTS_OFFSET as usize;

    /// The size of its result.
    pub fn bytes(product: &Product) -> usize {
        Self::ROUTE_BYTES + (4 * (product.c.rows + product.c.cols) * product.count).next_multiple_of(8)
    }

    /// For `depth` of a product, whose whole batch gets one route. That of a panel takes the route of an `earlier` one of the whole, so that panels change
    /// no bit.
    pub fn launch(
        self,
        product: &Product,
        depth: Range<usize>,
        [result, earlier, counters]: [u64; 3],
        keeps_shifts: bool,
    ) -> Launch {
        let inputs = [product.a, product.b.t()];
        let twins = inputs[0] == inputs[1];
        let [a_blocks, b_blocks] = inputs.map(|input| (input.rows as u32).div_ceil(SIDE));
        let blocks = a_blocks + if twins { 0 } else { b_blocks };
        let args = Args {
            inputs: inputs.map(MatrixArg::from),
            alpha: product.alpha.into(),
            result,
            earlier,
            counters,
            depth: [depth.start as u32, depth.end as u32],
            runs_down: inputs.map(|input| input.runs_down_columns().into()),
            general: inputs.map(|input| input.is_general().into()),
            blocks_of_a: a_blocks,
            blocks: Radix::new(blocks),
            kept: if keeps_shifts { product.count as u32 } else { 0 },
            most_loss: (product.a.cols as u32 / 64).min(MOST_LOSS),
        };
        Launch::new(blocks * product.count as u32, &args)
    }

    fn body(self, args: Param<Args>) {
        await_previous_grid();
        release_next_grid();
        let (blocks_of_a, blocks) = (args.get(|args| &args.blocks_of_a), args.get(|args| &args.blocks.value));
        let (member, block) = Radix::divide(args.part(|args| &args.blocks), block_index());
        let (of_b, twins) = (block.ge(blocks_of_a), blocks.eq(blocks_of_a));
        let top = (block - of_b.select(blocks_of_a, 0)) * SIDE;
        let (warp, lane, extremes) = (thread_index() / SIDE, lane_index(), Extremes::new());
        let runs_down = of_b.select(args.get(|args| &args.runs_down[1]), args.get(|args| &args.runs_down[0])).ne(0);
        let (own_row, own_k) = (runs_down.select(lane, warp), runs_down.select(warp, lane));
        when(!CoefficientArg::is_zero(args.part(|args| &args.alpha), self.dtype), || {
            let scan = |side| self.scan(args, side, member.cast(), [top + own_row, own_k], &extremes);
            branch(of_b, || scan(1), || scan(0));
        });

        // From here on a warp has a row, whichever way the input runs.
        let shared = Shared::allocate(3 * SIDE * (SIDE + 1) * 4, 4);
        let slot = |which: u32, row: Val<u32>, k: Val<u32>| shared.offset(((row + which * SIDE) * (SIDE + 1) + k) * 4);
        let own = [extremes.largest, extremes.below_smallest, extremes.bits];
        (0..).zip(own).for_each(|(which, value)| slot(which, own_row, own_k).store(value.get()));
        sync_block();
        let largest = across_warp(slot(0, warp, lane).load(), |a, b| a.max(b));
        let smallest = across_warp(slot(1, warp, lane).load(), |a, b| a.min(b)) + 1;
        let (shift, found) = judge_row(largest, smallest, across_warp(slot(2, warp, lane).load(), |a, b| a | b));

        let rows = |side: usize| Matrix::new(args.part(|args| &args.inputs[side]), self.dtype).rows.cast::<u32>();
        let (result, row, [a_rows, b_rows]) = (Global::at(args.get(|args| &args.result)), top + warp, [0, 1].map(rows));
        let kept = args.get(|args| &args.kept);
        let (shifts_of_a, [a_rows, b_rows]) = (a_rows * kept, [a_rows, b_rows].map(|rows| kept.ne(0).select(rows, 0)));
        let keep = |first: Val<u32>| result.offset((first + row).cast::<i64>() * 4 + SHIFTS_OFFSET).store(shift);
        when(lane.eq(0), || {
            when(!of_b & row.lt(a_rows), || keep(member * a_rows));
            when((of_b | twins) & row.lt(b_rows), || keep(shifts_of_a + member * b_rows));
            slot(0, warp, val(SIDE)).store(of_b.select(val(0), found) | (of_b | twins).select(found << 16, 0));
        });
        sync_block();
        when(warp.eq(0), || {
            let found = across_warp(slot(0, lane, val(SIDE)).load(), |a, b| a | b);
            let (finished, all_found) = (Global::at(args.get(|args| &args.counters)), 4);
            when(lane.eq(0), || {
                finished.offset(all_found).atomic_or(found);
                when(finished.atomic_add(1).eq(block_count() - 1), || {
                    let (own, earlier) = (finished.offset(all_found).load(), args.get(|args| &args.earlier));
                    let route = Var::new(route(own, args.get(|args| &args.most_loss)));
                    when(earlier.ne(0), || route.set(Global::at(earlier).load()));
                    result.store_vector(&[route.get(), shifts_of_a]);
                    finished.store_vector(&[val(0u32); 2]);
                });
            });
        });
    }

    /// Notes every 32nd element of a row, from number `own_k` on.
    fn scan(self, args: Param<Args>, side: usize, member: Val<i64>, [row, own_k]: [Val<u32>; 2], extremes: &Extremes) {
        let input = Matrix::in_batch(args.part(|args| &args.inputs[side]), self.dtype, member);
        let [start, end] = [0, 1].map(|bound| args.get(|args| &args.depth[bound]));
        let row = row.cast::<i64>();
        let end = row.lt(input.rows).select(end, 0);
        let general = || {
            for_range(start + own_k, end, BURST * SIDE, |k| {
                let places = (0..).zip(spaced(input.at(row, k.cast()), input.col_stride * i64::from(SIDE), BURST));
                let load = |(turn, at): (u32, Global)| load_or_zero((end - k).gt(turn * SIDE), self.dtype, at);
                Vec::from_iter(places.map(load)).into_iter().for_each(|value| extremes.note(value));
            })
        };
        let structured = || {
            for_range(start + own_k, end, BURST * SIDE, |k| {
                // Noting the last element again changes nothing.
                let load = |turn: u32| input.element(row, (k + turn * SIDE).min(end - 1).cast());
                Vec::from_iter((0..BURST).map(load)).into_iter().for_each(|value| extremes.note(value));
            })
        };
        branch(args.get(|args| &args.general[side]).ne(0), general, structured);
    }
}

/// What a thread has seen, as the bits of magnitudes.
struct Extremes {
    largest: Var<u32>,
    /// One less than the smallest, so that zeros wrap round and do not count.
    below_smallest: Var<u32>,
    bits: Var<u32>,
}

impl Extremes {
    fn new() -> Self {
        Self { largest: Var::new(0), below_smallest: Var::new(!0), bits: Var::new(0) }
    }

    fn note(&self, value: Number<f32>) {
        for size in value.parts().into_iter().map(|part| part.bitcast::<u32>() & 0x7fff_ffff) {
            self.largest.set(self.largest.get().max(size));
            self.below_smallest.set(self.below_smallest.get().min(size - 1));
            self.bits.set(self.bits.get() | size);
        }
    }
}

/// A row's shift, and what it adds to the findings.
fn judge_row(largest: Val<u32>, smallest: Val<u32>, bits: Val<u32>) -> (Val<i32>, Val<u32>) {
    let [top, bottom] = [largest, smallest].map(|size| (size >> 23).cast::<i32>());
    // Inf, NaN, subnormal numbers, and rows so small that their scale is no `f32`, lose more than is ever allowed.
    let unfit = top.eq(255) | top.lt(14) | bottom.eq(0);
    let (is_zero, lost) = (largest.eq(0), unfit.select(val(7), (top - bottom - 28).max(0).min(7)).cast::<u32>());
    let flag = |low_bits: u32, flag: u32| (bits & low_bits).ne(0).select(val(flag), 0);
    let found = flag(0xffff, OVER_8_BITS) | flag(0x1fff, OVER_11_BITS) | (((val(1u32) << lost) - 1) << LOSS_SHIFT);
    (is_zero.select(val(0), val(127 + 14) - top), is_zero.select(val(0), found))
}

/// The cheapest route that keeps the bound, and that is exact if one input is as plain as an identity.
fn route(found: Val<u32>, most_loss: Val<u32>) -> Val<u32> {
    let [a, b] = [found & 0xffff, found >> 16];
    let loss = ((a >> LOSS_SHIFT) + 1) * ((b >> LOSS_SHIFT) + 1);
    let lacks = |found: Val<u32>, flag: u32| (found & flag).eq(0);
    let (short_a, short_b) = (lacks(a, OVER_11_BITS), lacks(b, OVER_11_BITS));
    let fits = (short_a | short_b).select(short_a & short_b & loss.eq(1), loss.le(most_loss));
    let choices = [(fits, Route::F16), (lacks(b, OVER_8_BITS), Route::ShortB), (lacks(a, OVER_8_BITS), Route::ShortA)];
    choices.into_iter().fold(val(Route::Bf16 as u32), |other, (holds, route)| holds.select(val(route as u32), other))
}
