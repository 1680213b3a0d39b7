//! Routines that work element by element, on vectors, matrices, triangles and bands.

use num_complex::{Complex32, Complex64};
use warpblas::structure::Structure;
use warpblas::{Element, Handle, MatrixMut, MatrixRef, Result, Side, bf16, f16};
use warpblas_core::{DType, Mirror};

use super::{SIDES, all};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Format, Operand, Placed, Role, STORAGES, Shape, Storage, Values, power_of_two};
use crate::oracle::{Bound, Sum, check_bits, check_exact};
use crate::trial::{Invoke, Trial};
use crate::{Case, Context, Failure};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Routine {
    Copy,
    Scal,
    Axpy,
    Axpby,
    Geam,
    Dgmm(Side),
}

/// Calls a routine with those that it takes of alpha, beta, two inputs and the output.
type Call = fn(&Handle, Routine, &mut [Placed<'_>; 5]) -> Result<()>;

pub fn cases<T: Element>() -> Vec<Case> {
    let conversions = [
        conversion::<T, f16>(),
        conversion::<T, bf16>(),
        conversion::<T, f32>(),
        conversion::<T, f64>(),
        conversion::<T, Complex32>(),
        conversion::<T, Complex64>(),
    ];
    formulas(T::DTYPE, call::<T>).into_iter().chain(conversions.into_iter().flatten()).collect()
}

fn formulas(dtype: DType, call: Call) -> [Case; 6] {
    const DGMM: [Routine; 2] = [Routine::Dgmm(SIDES[0]), Routine::Dgmm(SIDES[1])];
    let routines: [(_, &[_]); 6] = [
        ("copy", &[Routine::Copy]),
        ("scal", &[Routine::Scal]),
        ("axpy", &[Routine::Axpy]),
        ("axpby", &[Routine::Axpby]),
        ("geam", &[Routine::Geam]),
        ("dgmm", &DGMM),
    ];
    routines.map(|(name, routines)| {
        sweep(format!("{name}/{dtype}"), 60, move |context, dice| {
            let routine = dice.turn(routines);
            formula(context, dice, dtype, routine, &|blas, placed| call(blas, routine, all(placed)))
        })
    })
}

fn call<T: Element>(blas: &Handle, routine: Routine, [alpha, beta, x, y, out]: &mut [Placed<'_>; 5]) -> Result<()> {
    let scalars = [&*alpha, beta];
    match (
        routine,
        x.shape().triangle.is_some(),
        x.shape().storage,
        out.shape().triangle.is_some(),
        out.shape().storage,
    ) {
        (Routine::Geam, ..) => {
            blas.geam::<T>(alpha.scalar()?, x.matrix()?, beta.scalar()?, y.matrix()?, out.matrix_mut()?)
        }
        (Routine::Dgmm(side), ..) => blas.dgmm::<T>(side, x.matrix()?, y.vector()?, out.matrix_mut()?),
        (_, true, ..) => structured::<T, _, _>(blas, routine, scalars, x.triangle()?, out.triangle_mut()?),
        (_, _, _, true, _) => structured::<T, _, _>(blas, routine, scalars, x.matrix()?, out.triangle_mut()?),
        (_, _, Storage::Band, ..) => structured::<T, _, _>(blas, routine, scalars, x.band()?, out.band_mut()?),
        (.., Storage::Band) => structured::<T, _, _>(blas, routine, scalars, x.matrix()?, out.band_mut()?),
        _ => structured::<T, _, _>(blas, routine, scalars, x.matrix()?, out.matrix_mut()?),
    }
}

fn structured<T: Element, S: Structure, Z: Structure>(
    blas: &Handle,
    routine: Routine,
    [alpha, beta]: [&Placed<'_>; 2],
    x: MatrixRef<'_, T, S>,
    mut y: MatrixMut<'_, T, Z>,
) -> Result<()> {
    match routine {
        Routine::Scal => blas.scal::<T, Z>(alpha.scalar()?, &mut y),
        Routine::Axpy => blas.axpy::<T, S, Z>(alpha.scalar()?, x, &mut y),
        Routine::Axpby => blas.axpby::<T, S, Z>(alpha.scalar()?, x, beta.scalar()?, &mut y),
        _ => blas.copy::<T, S, Z>(x, &mut y),
    }
}

/// A vector or a matrix.
fn general(dtype: DType, dice: &mut Dice) -> Shape {
    let [rows, cols] = match dice.turn(&[0, 1, 2]) {
        0 => [dice.size(600) * dice.pick(&[1, 1, 37]), 1],
        1 => dice.sizes([300, 300], 20_000),
        _ => dice.sizes([4500, 70], 20_000),
    };
    Shape::new(dtype, rows, cols)
}

/// An input, and an output of any structure whose elements the input has too.
fn structured_pair(dtype: DType, dice: &mut Dice) -> [Shape; 2] {
    let (whole, is_triangle) = (general(dtype, dice), dice.turn(&[false, true]));
    if !is_triangle {
        let out = whole.stored(dice.pick(&[Storage::Full, Storage::Full, Storage::Full, Storage::Band]), dice);
        return [dice.pick(&[whole, out]), out];
    }
    let (order, storage) = (dice.size(140), dice.turn(&STORAGES));
    let whole = if storage == Storage::Full && dice.one_in(3) { whole } else { Shape::new(dtype, order, order) };
    let out = whole.stored(storage, dice).halved(Mirror::None, dice);
    let repacked = match storage {
        Storage::Full if whole.rows == whole.cols => Shape { storage: Storage::Packed, ..out },
        _ => Shape { storage: Storage::Full, ..out },
    };
    [dice.pick(&[whole, out, if storage == Storage::Band { whole } else { repacked }]), out]
}

fn input(name: &'static str, shape: Shape, dice: &mut Dice) -> Operand {
    let (transposed, conjugated) = (dice.one_in(2), shape.dtype.is_complex() && dice.one_in(3));
    Operand::new(name, Role::Input, Shape { transposed, conjugated, ..shape }, dice)
}

fn output(shape: Shape, dice: &mut Dice) -> Operand {
    Operand::new("the output", Role::Output, Shape { transposed: dice.one_in(2), ..shape }, dice)
}

fn formula(
    context: &Context,
    dice: &mut Dice,
    dtype: DType,
    routine: Routine,
    invoke: Invoke<'_>,
) -> Result<(), Failure> {
    let is_general = matches!(routine, Routine::Geam | Routine::Dgmm(_));
    let [x, out] = if is_general { [general(dtype, dice); 2] } else { structured_pair(dtype, dice) };
    let y = match routine {
        Routine::Geam => out,
        Routine::Dgmm(side) => Shape::new(dtype, if side == Side::Left { out.rows } else { out.cols }, 1),
        _ => Shape::new(dtype, 0, 0),
    };
    let (mut x, mut y, mut out) = (input("the input", x, dice), input("the second input", y, dice), output(out, dice));
    let mut coefficient = |name, is_taken: bool| match is_taken {
        true => Operand::coefficient(name, dtype.scalar(), 5, dice),
        false => Operand::constant(name, dtype.scalar(), Complex64::ONE, dice),
    };
    let alpha = coefficient("alpha", !matches!(routine, Routine::Copy | Routine::Dgmm(_)));
    let beta = coefficient("beta", matches!(routine, Routine::Axpby | Routine::Geam));

    let tiny = Values::Within(Format::of(dtype).smallest_normal());
    let values = dice.pick(&[Values::ORDINARY, Values::Spoiled(50), Values::Wide, tiny]);
    match routine {
        Routine::Copy if x.shape.conjugated => x.fill(Values::Anything, dice),
        Routine::Copy => x.fill_with_bits(dice),
        Routine::Scal => out.fill(values, dice),
        _ => {
            x.fill_unless_zero(&alpha, values, dice);
            if is_general { &mut y } else { &mut out }.fill_unless_zero(&beta, values, dice);
        }
    }

    let trial = Trial::new(format!("{routine:?}, values {values:?}"), vec![alpha, beta, x, y, out]);
    let [alpha, beta, x, y, out] = &trial.operands[..] else { unreachable!() };
    let (alpha, beta) = (alpha.value(), beta.value());
    let term = |operand: &Operand, at, coefficient| Sum::of(operand.stored(at)).times(coefficient);
    let expected = |at: At| match routine {
        Routine::Scal => Sum::product(out.stored(at), alpha),
        Routine::Dgmm(side) => {
            let row = if side == Side::Left { at.row } else { at.col };
            Sum::product(x.stored(at), y.stored(At { row, ..At::default() }))
        }
        _ => term(x, at, alpha) + term(if is_general { y } else { out }, at, beta),
    };
    trial.run(context, dice, invoke, &|after| match routine {
        Routine::Copy if x.shape.conjugated => check_exact(&after[4], &|at| x.stored(at)),
        Routine::Copy => check_bits(&after[4], x),
        _ => Bound::new(dtype, 1).check_all(&after[4], &|at| Some(expected(at))),
    })
}

fn conversion<T: Element, U: Element>() -> Option<Case> {
    conversion_case([T::DTYPE, U::DTYPE], |blas, placed| {
        let [x, y] = all(placed);
        match y.shape().triangle {
            Some(_) => blas.convert::<T, U, _, _>(x.matrix()?, y.triangle_mut()?),
            None => blas.convert::<T, U, _, _>(x.matrix()?, y.matrix_mut()?),
        }
    })
}

fn conversion_case([from, to]: [DType; 2], call: fn(&Handle, &mut [Placed<'_>]) -> Result<()>) -> Option<Case> {
    let case = sweep(format!("convert/{from}/{to}"), 24, move |context, dice| {
        let (shape, format) = (general(to, dice), Format::of(to));
        let mut x = input("x", Shape { dtype: from, ..shape }, dice);
        let y = output(if dice.one_in(5) { shape.halved(Mirror::None, dice) } else { shape }, dice);
        let nudge = 2.0 * Format::of(from).unit_roundoff();
        let mut part = || match dice.below(3) {
            0 => Values::Anything.draw(from, dice).re,
            1 => Values::Anything.draw(to, dice).re,
            // At or just beside a tie, where rounding twice goes wrong.
            _ => {
                let tie = format.round(1.5 + dice.signed() / 2.0) + format.unit_roundoff();
                (tie + dice.pick(&[0.0, nudge, -nudge]))
                    * power_of_two(dice.below(20) as i32 - 10)
                    * dice.pick(&[1.0, -1.0])
            }
        };
        x.fill_with(&mut |_| Complex64::new(part(), part()));
        let trial = Trial::new("convert", vec![x, y]);
        let rounded = |value: Complex64| Complex64::new(format.round(value.re), format.round(value.im));
        trial.run(context, dice, &call, &|after| check_exact(&after[1], &|at| rounded(trial.operands[0].stored(at))))
    });
    (to.is_complex() || !from.is_complex()).then_some(case)
}
