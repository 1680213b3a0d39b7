//! Matrices so small that a few lanes have one each: a row to a lane, read once and written once.

use bytemuck::{Pod, Zeroable};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::PanelArgs;
use super::interchange::named_row;
use super::pivot::{Claim, swapped};
use super::quotient::Denominator;
use super::team::{Team, load_row, store_row};
use crate::parts::{Matrix, MatrixArg, Number, NumberVar, Precision, load_or_zero, spaced};

/// A lane's place in the launch.
struct Seat {
    /// A team beyond the batch has the last matrix, and none of its rows.
    member: Val<i64>,
    exists: Val<bool>,
    row: Val<u32>,
    /// The team's first lane.
    first_lane: Val<u32>,
}

impl Seat {
    fn new(team: Team, count: Val<i64>) -> Self {
        let (member, row) = (team.member(), team.places()[0]);
        Self { member: member.min(count - 1), exists: member.lt(count), row, first_lane: lane_index() - row }
    }

    fn has_row_of(&self, a: &Matrix) -> Val<bool> {
        self.exists & self.row.lt(a.rows.cast::<u32>())
    }

    /// A number as the lane with `row` has it.
    fn in_row<F: Precision>(&self, row: u32, number: Number<F>) -> Number<F> {
        number.map(|part| part.shuffle(self.first_lane + row))
    }
}

pub(super) fn lu<F: Precision>(args: Param<PanelArgs>, dtype: DType, team: Team) {
    let (seat, order) = (Seat::new(team, args.get(|args| &args.count)), team.threads);
    let a = Matrix::in_batch(args.part(|args| &args.a), dtype, seat.member);
    let (has_row, cols) = (seat.has_row_of(&a), a.cols.cast::<u32>());
    let values = load_row::<F>(&a, has_row, [seat.row, val(0)], order);
    let (position, pivot, failure) = (Var::new(seat.row), Var::new(0u32), Var::new(0u32));
    for col in 0..order {
        when(cols.gt(col), || {
            let (own, is_live) = (values[col as usize], has_row & position.get().ge(col));
            let precedence = is_live.select(val(32) - position.get(), 0);
            let claim = Claim::new(own.get(), is_live, &[(precedence << 5) | lane_index()]).best_among(order);
            // A shuffle looks only at the five bits that name the lane.
            let (lane, chosen) = (claim.ties()[0], val(32) - (claim.ties()[0] >> 5));
            let above = |value: NumberVar<F>| value.get().map(|part| part.shuffle(lane));
            position.set(swapped(position.get(), [val(col), chosen]));
            pivot.set(seat.row.eq(col).select(chosen, pivot.get()));
            failure.set(claim.first_failure(failure.get(), val(col)));
            let (is_below, quotient) = (position.get().gt(col), claim.denominator(above(own)).divide(own.get()));
            let factor = -Number::select(is_below, quotient, Number::constant(dtype, 0.0));
            own.set(Number::select(is_below, quotient, own.get()));
            values[col as usize + 1..].iter().for_each(|&value| value.set(factor.mul_add(above(value), value.get())));
        });
    }
    sync_warp();
    when(has_row, || {
        store_row(&a, [position.get().cast(), val(0)], &values, &|col| cols.gt(col));
        when(seat.row.lt(cols), || PanelArgs::pivot(args, seat.member)(seat.row, pivot.get()));
        when(seat.row.eq(0), || PanelArgs::report(args, seat.member, failure.get()));
    });
}

pub(super) fn cholesky<F: Precision>(args: Param<PanelArgs>, dtype: DType, team: Team) {
    let (seat, order) = (Seat::new(team, args.get(|args| &args.count)), team.threads);
    let a = Matrix::in_batch(args.part(|args| &args.a), dtype, seat.member);
    let (has_row, failure) = (seat.has_row_of(&a), Var::new(0u32));
    let is_stored = |col: u32| has_row & seat.row.ge(col);
    let places = (0..).zip(spaced(a.at(seat.row.cast(), val(0)), a.col_stride, order));
    let values = Vec::from_iter(places.map(|(col, at)| NumberVar::new(load_or_zero::<F>(is_stored(col), dtype, at))));
    for col in 0..order {
        when(a.cols.cast::<u32>().gt(col), || {
            let (own, is_diagonal) = (values[col as usize], seat.row.eq(col));
            let pivot = seat.in_row(col, Number::real(own.get().re)).re;
            let is_sound = pivot.gt(F::from(0.0)) & pivot.lt(F::from(f32::INFINITY));
            failure.set((failure.get().eq(0) & !is_sound).select(val(col + 1), failure.get()));
            let root = pivot.sqrt();
            let denominator = Denominator::new(Number::real(root));
            let factor = own.get().map(|re| denominator.divide(Number::real(re)).re);
            own.set(Number { re: is_diagonal.select(root, factor.re), ..factor }.real_if(is_diagonal));
            for (later, value) in (0..).zip(&values).skip(col as usize + 1) {
                value.set((-factor).mul_add(seat.in_row(later, factor).conj(), value.get()));
            }
        });
    }
    store_row(&a, [seat.row.cast(), val(0)], &values, &is_stored);
    when(has_row & seat.row.eq(0), || PanelArgs::report(args, seat.member, failure.get()));
}

/// The right-hand sides that are solved together, so that one's shuffles hide another's.
const TOGETHER: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct SubstituteArgs {
    pub triangles: [MatrixArg; 2],
    pub pivots: MatrixArg,
    pub b: MatrixArg,
    pub count: i64,
    pub swaps_last: u32,
    pub inverts: u32,
}

pub(super) fn substitute<F: Precision>(args: Param<SubstituteArgs>, dtype: DType, team: Team) {
    let (seat, order) = (Seat::new(team, args.get(|args| &args.count)), team.threads);
    let triangles = [0, 1].map(|index| Matrix::in_batch(args.part(|args| &args.triangles[index]), dtype, seat.member));
    let b = Matrix::in_batch(args.part(|args| &args.b), dtype, seat.member);
    let (has_row, rows, row) = (seat.has_row_of(&b), b.rows.cast::<u32>(), seat.row);

    // The lane's row of both triangles, without the diagonal.
    let [lower, upper] = triangles.map(|a| spaced(a.at(row.cast(), val(0)), a.col_stride, order));
    let element = |(col, (lower, upper)): (u32, (Global, Global))| {
        let is_lower = row.gt(col);
        let at = Global::at(is_lower.select(lower.address(), upper.address()));
        let value = load_or_zero::<F>(has_row & rows.gt(col) & row.ne(col), dtype, at);
        value.conj_if(is_lower.select(triangles[0].conjugate, triangles[1].conjugate))
    };
    let elements: Vec<_> = (0..).zip(lower.into_iter().zip(upper)).map(element).collect();
    let diagonals =
        triangles.map(|a| Denominator::new(a.load_if::<F>(has_row & !a.unit_diagonal, row, row).conj_if(a.conjugate)));

    // The row that the swaps bring to this one.
    let pivots = Matrix::in_batch(args.part(|args| &args.pivots), DType::I32, seat.member);
    let (target, origin, swaps) = (Var::new(row), Var::new(row), pivots.rows.cast::<u32>());
    when(seat.has_row_of(&pivots), || target.set(named_row(&pivots, row, val(0), b.rows)));
    for_range(0, swaps, 1, |turn| {
        let step = swaps - 1 - turn;
        origin.set(swapped(origin.get(), [step, target.get().shuffle(seat.first_lane + step)]));
    });
    let (swaps_last, inverts) = (args.get(|args| &args.swaps_last).ne(0), args.get(|args| &args.inverts).ne(0));
    let (from, to) = (swaps_last.select(row, origin.get()), swaps_last.select(origin.get(), row));

    let cols = b.cols.cast::<u32>();
    for_range(0, cols, TOGETHER, |left| {
        let x = load_row::<F>(&b, has_row & !inverts, [from, left], TOGETHER);
        for (col, x) in (0u32..).zip(&x) {
            x.set(Number::select(inverts & from.eq(left + col), Number::constant(dtype, 1.0), x.get()));
        }
        for (is_lower, (a, diagonal)) in [true, false].into_iter().zip(triangles.iter().zip(diagonals)) {
            for step in (0..order).map(|turn| if is_lower { turn } else { order - 1 - turn }) {
                when(rows.gt(step), || {
                    when(row.eq(step) & !a.unit_diagonal, || x.iter().for_each(|x| x.set(diagonal.divide(x.get()))));
                    let solved: Vec<_> = x.iter().map(|x| seat.in_row(step, x.get())).collect();
                    when(if is_lower { row.gt(step) } else { row.lt(step) }, || {
                        let factor = -elements[step as usize];
                        x.iter().zip(solved).for_each(|(x, solved)| x.set(factor.mul_add(solved, x.get())));
                    });
                });
            }
        }
        sync_warp();
        store_row(&b, [to, left].map(Val::cast), &x, &|col| has_row & cols.gt(left + col));
    });
}
