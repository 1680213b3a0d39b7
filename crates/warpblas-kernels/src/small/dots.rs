//! Each output is the sum of a few threads, which read their terms straight from global memory.
//!
//! From its low bits up, a thread's index gives the term of a symmetrized product, a row, a column and
//! a slice of k. A block reads all that its outputs need before it writes any, so `c` may be `b` if `a`
//! is upper triangular and the block has all the rows: it goes down them, and never looks back up.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::THREADS;
use super::near::Fetched;
use super::problem::{Problem, ProblemArg};
use crate::parts::{Number, NumberVar, Precision, Radix, Staged, sum_lanes};

/// How a block's threads are dealt out. Those that are left over share k.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dots {
    /// The rows and the columns that it takes at once: powers of two.
    pub tile: [usize; 2],
    /// Whether it goes on through all the rows.
    pub in_place: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    /// Blocks down and across each `c`.
    grid: [Radix; 2],
    /// The rows of a block.
    span: i32,
    tile_bits: [u32; 2],
    padding: u32,
    problem: ProblemArg,
}

impl Dots {
    /// Terms that a thread loads at once.
    pub const LOADS: usize = 4;

    /// Blocks down and across `c`.
    pub fn grid(self, product: &Product) -> [usize; 2] {
        [if self.in_place { 1 } else { product.c.rows.div_ceil(self.tile[0]) }, product.c.cols.div_ceil(self.tile[1])]
    }

    pub fn launch(self, product: &Product) -> Launch {
        let grid = self.grid(product).map(|blocks| Radix::new(blocks as u32));
        let args = Args {
            grid,
            span: if self.in_place { product.c.rows } else { self.tile[0] } as i32,
            tile_bits: self.tile.map(usize::ilog2),
            padding: 0,
            problem: product.into(),
        };
        Launch::new(grid[0].value * grid[1].value * product.count as u32, &args)
    }
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    let (member, [block_row, block_col]) = Radix::digits(args.part(|args| &args.grid), block_index());
    let problem = Problem::<F>::new(args.part(|args| &args.problem), dtype, member);
    let [row_bits, col_bits] = [0, 1].map(|axis| args.get(|args| &args.tile_bits[axis]));
    let (thread, pair) = (thread_index(), problem.symmetrized);
    let sum_bits = pair + row_bits + col_bits;
    let (sums, height) = (val(1u32) << sum_bits, val(1u32) << row_bits);
    let (second, own) = ((thread & pair).ne(0), (thread & (sums - 1)) >> pair);
    let [slice, slices] = [thread, val(THREADS)].map(|threads| (threads >> sum_bits).cast::<i32>());
    let col = ((block_col << col_bits) + (own >> row_bits)).cast::<i32>();
    let (span, exchange) = (args.get(|args| &args.span), Staged::<F>::allocate(dtype, THREADS).skip(thread));
    let first = block_row.cast::<i32>() * span;

    for_range(first, first + span, height.cast::<i32>(), |top| {
        let place @ [row, _] = [top + (own & (height - 1)).cast::<i32>(), col];
        let exists = problem.stores(place);
        let output = problem.output(exists & slice.eq(0) & !second, place, problem.c.at_packed(place));
        let source = [second.select(col, row), second.select(row, col)];
        let sum = sum_slice(&problem, dtype, exists, source, [slice, slices]);

        // Slices are added over a warp, and then over the warps.
        sum_lanes(&[sum], sums, val(32));
        when(top.ne(first), sync_block);
        exchange.set(0, sum.get());
        sync_block();
        let group = sums.max(32);
        when(thread.lt(group), || {
            let others = (1..THREADS / 32).map(|index| {
                let other = NumberVar::zero(dtype);
                when((group * index).lt(THREADS), || other.set(exchange.skip(group * index).get(0)));
                other.get()
            });
            let total = Vec::from_iter(others).into_iter().fold(sum.get(), |total, other| total + other);
            let terms = NumberVar::new(problem.term(total, second));
            when(pair.ne(0), || terms.set(terms.get().map(|part| part + part.shuffle_xor(1))));
            problem.finish(&output, terms.get());
        });
    });
}

/// One slice of the sum for an element of `a b`. What `a` does not store is left out.
fn sum_slice<F: Precision>(
    problem: &Problem<F>,
    dtype: DType,
    exists: Val<bool>,
    [row, col]: [Val<i32>; 2],
    [slice, slices]: [Val<i32>; 2],
) -> NumberVar<F> {
    let (Problem { a, b, .. }, sum) = (problem, NumberVar::zero(dtype));
    let end = exists.select((row + a.above + 1).min(problem.depth), 0);
    for_range((row - a.below).max(0) + slice, end, slices * Dots::LOADS as i32, |first| {
        let fetch = |index: usize| {
            let inner = first + slices * index as i32;
            let wanted = if index == 0 { val(true) } else { inner.lt(end) };
            (a.fetch_structured(wanted, [row, inner]), b.fetch(wanted, b.at([inner, col])))
        };
        let terms: Vec<_> = (0..Dots::LOADS).map(fetch).collect();
        let add = |sum, (a, b): (Fetched, Number<F>)| a.value().mul_add_real_if(a.real, b, sum);
        sum.set(terms.into_iter().map(|(a, b)| (a, b.value())).fold(sum.get(), add));
    });
    sum
}
