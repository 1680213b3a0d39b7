//! Substitution with a tiny triangle: a lane for each unknown, and a few right-hand sides to a warp.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Triangle, Triangular};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::THREADS;
use super::near::{Near, NearArg};
use crate::parts::{CoefficientArg, Number, NumberVar, Precision, Staged};
use crate::solve::{Divisor, QuickDivisor, with_triangle};

/// The kernel's limits and launches.
pub(crate) struct Lanes;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    order: i32,
    cols: i32,
    /// A right-hand side has 2 to this power lanes.
    lane_bits: u32,
    padding: u32,
    alpha: CoefficientArg,
    a: NearArg,
    b: NearArg,
}

impl Lanes {
    /// The largest triangle, whose square has an element for each thread.
    pub const ORDER: usize = THREADS.isqrt() as usize;

    /// For one system. It takes no batches.
    pub fn blocks(system: &Triangular) -> usize {
        system.b.cols.div_ceil(THREADS as usize / system.b.rows.next_power_of_two())
    }

    pub fn launch(system: &Triangular) -> Launch {
        let Triangular { alpha, a, b, .. } = with_triangle(*system, Triangle::Lower);
        let args = Args {
            order: b.rows as i32,
            cols: b.cols as i32,
            lane_bits: b.rows.next_power_of_two().ilog2(),
            padding: 0,
            alpha: alpha.into(),
            a: NearArg::stored(a),
            b: NearArg::stored(b),
        };
        Launch::new(Self::blocks(system) as u32, &args)
    }
}

pub(super) fn body<F: Precision>(dtype: DType, args: Param<Args>) {
    const SIDE: u32 = Lanes::ORDER as u32;
    let [a, b] = [args.part(|args| &args.a), args.part(|args| &args.b)].map(|arg| Near::new(arg, dtype, val(0)));
    let alpha = CoefficientArg::read::<F>(args.part(|args| &args.alpha), dtype);
    let (order, lane_bits, thread) = (args.get(|args| &args.order), args.get(|args| &args.lane_bits), thread_index());
    // The unknowns that are solved for. The others stay zero.
    let steps = alpha.is_zero().select(val(0), order);
    let own = thread & ((val(1u32) << lane_bits) - 1);
    let place @ [row, col] = [own, block_index() * (val(THREADS) >> lane_bits) + (thread >> lane_bits)].map(Val::cast);
    let (exists, at) = (row.lt(order) & col.lt(args.get(|args| &args.cols)), b.at(place));

    let in_triangle = [thread % SIDE, thread / SIDE].map(Val::cast::<i32>);
    let is_below = in_triangle[0].lt(steps) & in_triangle[1].lt(in_triangle[0]) & a.in_band(in_triangle);
    let has_pivot = row.lt(steps) & !a.unit_diagonal;
    let pivot = a.fetch(has_pivot, a.at_packed([row, row]));
    let (element, given) = (a.fetch(is_below, a.at_packed(in_triangle)), b.fetch(exists & row.lt(steps), at));
    let triangle = Staged::<F>::allocate(dtype, THREADS);
    triangle.skip(thread).set(0, element.value());
    let divisor = Divisor::new(Number::select(has_pivot, pivot.value(), Number::constant(dtype, 1.0)));
    let (quick, rest) = (divisor.quick(), NumberVar::new(alpha.scale(given.value())));
    sync_block();

    let (first_lane, own_row) = (lane_index() - own, triangle.skip(own));
    for_range(0, steps, 1, |step| {
        let (factor, is_due) = (own_row.skip(step.cast::<u32>() * SIDE).get(0), row.eq(step));
        let quotient = NumberVar::new(quick.divide(rest.get()));
        when(is_due & !QuickDivisor::is_sound(quotient.get()), || quotient.set(divisor.divide(rest.get())));
        let solved = quotient.get().map(|part| part.shuffle(first_lane + step.cast::<u32>()));
        let meets = row.gt(step) & (row - step).le(a.below);
        let less = Number::select(meets, (-factor).mul_add(solved, rest.get()), rest.get());
        rest.set(Number::select(is_due, solved, less));
    });
    b.store(exists, at, rest.get());
}
