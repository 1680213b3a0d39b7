//! Batches of Cholesky factorisations and their solves.

use num_complex::Complex64;
use warpblas::internal::kernels::Blocking;
use warpblas::{Field, Handle, Result, Transpose, Triangle};
use warpblas_core::{DType, Mirror};

use super::Problem;
use super::dense::{Dense, Kind, each_member, fill_to_suit, require_small, size};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Operand, Placed, Role, Shape, Values};
use crate::routines::all;
use crate::{Case, Context, Failure};

/// Factors the first operand, and solves for the third.
type Call = fn(&Handle, Triangle, &mut [Placed<'_>; 3]) -> Result<()>;

pub fn cases<T: Field>() -> Vec<Case> {
    let call: Call = |blas, triangle, [a, status, b]| {
        blas.cholesky_batched(a.batch_mut::<T>()?.triangle(triangle), status.vector_mut()?)?;
        blas.cholesky_solve_batched(a.triangles::<T>()?, b.batch_mut()?)
    };
    vec![sweep(format!("cholesky/{}/batched", T::NAME), 1, move |context, dice| run(T::DTYPE, call, context, dice))]
}

fn run(dtype: DType, call: Call, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (most, is_alone) =
        dice.turn(&[(4, false), (8, false), (16, false), (32, false), (60, false), (140, false), (80, true)]);
    let order = if most > 128 { most } else { most - dice.below(most / 2) };
    let count = if is_alone { 1 } else { 2 + dice.below(if context.emulator.is_some() { 160 } else { 1600 } / most) };
    // Only a batch of one looks ahead.
    let blocking = is_alone.then_some(Blocking { panel: None, block: 16, looks_ahead: true, swapped_at_once: 16 });
    let kind = dice.pick(&[Kind::Tiny, Kind::Huge]);
    let problem =
        Problem { dtype, rows: order, cols: order, batch: Some(count), kind, forced: None, blocking, tile: None };
    let shape = Shape { batch: problem.batch, transposed: dice.one_in(2), ..Shape::new(dtype, order, order) };
    let (shape, kinds) = (shape.halved(Mirror::None, dice), problem.kinds(dice));
    let triangle = shape.triangle.expect("it was halved");

    // One of several members has no factor from this row on.
    let bad = At { member: dice.below(count) + usize::from(is_alone), row: dice.below(order), col: 0 };
    let spoiler = dice.pick(&[-1.0, 0.0, f64::NAN, f64::INFINITY]);
    let mut a = Operand::new("a", Role::Output, shape, dice);
    a.fill_with(&mut |at| {
        let (value, scale) = (Values::ORDINARY.draw(dtype, dice), kinds[at.member].scale(dtype));
        let diagonal = if (At { col: 0, ..at }) == bad { spoiler } else { (value.re + 4.0) * (order as f64).sqrt() };
        if at.row == at.col { Complex64::new(diagonal * scale, f64::NAN) } else { value * scale }
    });
    let mut b = problem.output("b", dtype, [order, dice.size(9)], dice);
    fill_to_suit(&mut b, &kinds, dice);
    let operands = vec![a.clone(), problem.status(dice), b.clone()];
    a.shape.mirror = Mirror::Hermitian;

    let judge = |after: &[Operand]| {
        each_member(count, |member| {
            let status = after[1].stored(At { row: member, ..At::default() }).re;
            let expected = if member == bad.member { bad.row as f64 + 1.0 } else { 0.0 };
            if status != expected {
                return Err(format!("the status is {status}, and not {expected}"));
            } else if member == bad.member {
                return Ok(());
            }
            let [a, b, factor, x] = [&a, &b, &after[0], &after[2]].map(|all| Dense::of(all, member));
            let lower = factor.with(if triangle == Triangle::Lower { Transpose::No } else { Transpose::Adjoint });
            let upper = lower.with(Transpose::Adjoint);
            a.sampled_cols().try_for_each(|col| {
                let error = size(&lower.residual(upper.col(col), a.col(col)));
                require_small(&format!("column {col} of l lᴴ - a"), dtype, error, size(a.col(col)) * order as f64)
            })?;
            (0..x.cols).try_for_each(|col| a.require_solved("a solve's residual", dtype, x.col(col), b.col(col)))
        })
    };
    let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| call(blas, triangle, all(placed));
    problem.run("cholesky_batched".into(), operands, (context, dice), &invoke, &judge)
}
