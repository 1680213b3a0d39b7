//! Swaps and plane rotations. The routines that make a rotation are judged by the equations that define it.

use num_complex::Complex64;
use warpblas::{Element, Field, Handle, Real, Result};
use warpblas_core::DType;

use super::all;
use crate::dice::{Dice, sweep};
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values, power_of_two};
use crate::oracle::{Bound, Sum, check_bits, magnitude};
use crate::trial::{Invoke, Trial};
use crate::{Case, Context, Failure};

type Call = fn(&Handle, &mut [Placed<'_>]) -> Result<()>;
type Draw = fn(&Context, &mut Dice, DType, Invoke<'_>) -> Result<(), Failure>;

fn case(name: &str, dtype: DType, draw: Draw, call: Call) -> Case {
    sweep(format!("{name}/{dtype}"), 64, move |context, dice| draw(context, dice, dtype, &call))
}

pub fn element_cases<T: Element>() -> Vec<Case> {
    vec![case("swap", T::DTYPE, swap, |blas, placed| {
        let [x, y] = all(placed);
        blas.swap::<T>(x.vector_mut()?, y.vector_mut()?)
    })]
}

pub fn field_cases<T: Field>() -> Vec<Case> {
    let rot = case("rot", T::DTYPE, rot, |blas, placed| {
        let [x, y, c, s] = all(placed);
        blas.rot::<T>(x.vector_mut()?, y.vector_mut()?, c.scalar()?, s.scalar()?)
    });
    let rotg = case("rotg", T::DTYPE, rotg, |blas, placed| {
        let [a, b, c, s] = all(placed);
        if !a.operand.on_host {
            return blas.rotg_into::<T>(a.scalar_mut()?, b.scalar_mut()?, c.scalar_mut()?, s.scalar_mut()?);
        }
        let made = blas.rotg(T::from_c64(a.operand.value()), T::from_c64(b.operand.value()))?;
        [a.returned, b.returned, c.returned, s.returned] =
            [made.r.to_c64(), made.z.to_c64(), made.c.to_c64(), made.s.to_c64()].map(|value| vec![value]);
        Ok(())
    });
    vec![rot, rotg]
}

pub fn real_cases<T: Real>() -> Vec<Case> {
    let rotm = case("rotm", T::DTYPE, rotm, |blas, placed| {
        let [x, y, parameters] = all(placed);
        match parameters.operand.on_host {
            true => blas.rotm(
                x.vector_mut()?,
                y.vector_mut()?,
                five(parameters.operand).map(|value| T::from_c64(value.into())),
            ),
            false => blas.rotm_from::<T>(x.vector_mut()?, y.vector_mut()?, parameters.vector()?),
        }
    });
    let rotmg = case("rotmg", T::DTYPE, rotmg, |blas, placed| {
        let [d1, d2, x1, y1, parameters] = all(placed);
        if !d1.operand.on_host {
            let (d1, d2, x1, y1) = (d1.scalar_mut()?, d2.scalar_mut()?, x1.scalar_mut()?, y1.scalar()?);
            return blas.rotmg_into::<T>(d1, d2, x1, y1, parameters.vector_mut()?);
        }
        let value = |placed: &Placed<'_>| T::from_c64(placed.operand.value());
        let made = blas.rotmg(value(d1), value(d2), value(x1), value(y1))?;
        [d1.returned, d2.returned, x1.returned] = [made.d1, made.d2, made.x1].map(|value| vec![value.to_c64()]);
        parameters.returned = made.parameters.map(T::to_c64).into();
        Ok(())
    });
    vec![rotm, rotmg]
}

fn vectors(dtype: DType, dice: &mut Dice) -> [Operand; 2] {
    let shape = Shape::new(dtype, dice.size(600) * dice.pick(&[1, 1, 37]), 1);
    ["x", "y"].map(|name| {
        let mut vector = Operand::new(name, Role::Output, shape, dice);
        vector.fill(Values::ORDINARY, dice);
        vector
    })
}

fn swap(context: &Context, dice: &mut Dice, dtype: DType, invoke: Invoke<'_>) -> Result<(), Failure> {
    let mut trial = Trial::new("swap", vectors(dtype, dice).into());
    trial.operands.iter_mut().for_each(|vector| vector.fill_with_bits(dice));
    let before = &trial.operands;
    trial.run(context, dice, invoke, &|after| check_bits(&after[0], &before[1]).and(check_bits(&after[1], &before[0])))
}

/// Judges the first two operands by the matrix that their pairs of elements were multiplied by.
fn transform(
    context: &Context,
    dice: &mut Dice,
    trial: &Trial,
    invoke: Invoke<'_>,
    matrix: [[Complex64; 2]; 2],
) -> Result<(), Failure> {
    let (x, y) = (&trial.operands[0], &trial.operands[1]);
    trial.run(context, dice, invoke, &|after| {
        after.iter().zip(matrix).try_for_each(|(result, [of_x, of_y])| {
            let expected = |at| Some(Sum::product(x.stored(at), of_x) + Sum::product(y.stored(at), of_y));
            Bound::new(x.shape.dtype, 2).check_all(result, &expected)
        })
    })
}

fn rot(context: &Context, dice: &mut Dice, dtype: DType, invoke: Invoke<'_>) -> Result<(), Failure> {
    let [x, y] = vectors(dtype, dice);
    let (c, s) = (Operand::coefficient("c", dtype.real(), 8, dice), Operand::coefficient("s", dtype, 8, dice));
    let matrix = [[c.value(), s.value()], [-s.value().conj(), c.value()]];
    transform(context, dice, &Trial::new("rot", vec![x, y, c, s]), invoke, matrix)
}

fn parameters(dtype: DType, role: Role, on_host: bool, dice: &mut Dice) -> Operand {
    let habit = Habit { shift: dice.below(2), ..Habit::aligned(false) };
    let mut parameters = Operand::with_habit("parameters", role, Shape::new(dtype, 5, 1), habit, dice);
    parameters.on_host = on_host;
    parameters
}

fn five(parameters: &Operand) -> [f64; 5] {
    std::array::from_fn(|row| parameters.stored(At { row, ..At::default() }).re)
}

/// What a flag says `h11`, `h21`, `h12` and `h22` are, where it says so.
fn implied(flag: f64) -> [Option<f64>; 4] {
    match flag {
        -2.0 => [1.0, 0.0, 0.0, 1.0].map(Some),
        0.0 => [Some(1.0), None, None, Some(1.0)],
        1.0 => [None, Some(-1.0), Some(1.0), None],
        _ => [None; 4],
    }
}

fn modified_matrix([flag, given @ ..]: [f64; 5]) -> [[Complex64; 2]; 2] {
    let [h11, h21, h12, h22] = std::array::from_fn(|index| implied(flag)[index].unwrap_or(given[index]).into());
    [[h11, h12], [h21, h22]]
}

fn rotm(context: &Context, dice: &mut Dice, dtype: DType, invoke: Invoke<'_>) -> Result<(), Failure> {
    let ([x, y], flag) = (vectors(dtype, dice), dice.turn(&[-1.0, 0.0, 1.0, -2.0]));
    let mut parameters = parameters(dtype, Role::Input, dice.turn(&[true, false]), dice);
    parameters.fill_with(&mut |at| match at.row.checked_sub(1) {
        None => flag.into(),
        Some(index) => implied(flag)[index].map_or(dice.signed(), |_| f64::NAN).into(),
    });
    let values = five(&parameters);
    transform(
        context,
        dice,
        &Trial::new(format!("rotm with {values:?}"), vec![x, y, parameters]),
        invoke,
        modified_matrix(values),
    )
}

/// A scalar that the routine may change. It is NaN if it has no value.
fn variable(name: &'static str, dtype: DType, value: Option<Complex64>, on_host: bool, dice: &mut Dice) -> Operand {
    let mut scalar = Operand::new(name, Role::Output, Shape::new(dtype, 1, 1), dice);
    scalar.on_host = on_host;
    value.into_iter().for_each(|value| scalar.set(At::default(), value));
    scalar
}

fn rotg(context: &Context, dice: &mut Dice, dtype: DType, invoke: Invoke<'_>) -> Result<(), Failure> {
    let (on_host, format) = (dice.turn(&[true, false]), Format::of(dtype));
    let [a, b] = ["a", "b"].map(|name| {
        let size = dice.turn(&[1.0, 0.0, 1e-4, format.largest() / 4.0, format.smallest_normal()]);
        variable(name, dtype, Some(Values::Within(size).draw(dtype, dice)), on_host, dice)
    });
    let [c, s] = [("c", dtype.real()), ("s", dtype)].map(|(name, dtype)| variable(name, dtype, None, on_host, dice));
    let trial = Trial::new("rotg", vec![a, b, c, s]);
    let [a, b] = [0, 1].map(|index| trial.operands[index].value());
    trial.run(context, dice, invoke, &|after| {
        let ([r, z, c, s], bound) = ([0, 1, 2, 3].map(|index| after[index].value()), Bound::new(dtype, 2));
        // A c or an s that underflows is still right beside the length of (a, b).
        let beside_length = |sum: Sum| sum.with_size(magnitude(a).hypot(magnitude(b)));
        bound.check("c c + s conj(s)", Sum::product(c, c) + Sum::product(s, s.conj()), Complex64::ONE)?;
        bound.check("r", beside_length(Sum::product(c, a) + Sum::product(s, b)), r)?;
        bound.check(
            "what b becomes",
            beside_length(Sum::product(c, b) + Sum::product(-s.conj(), a)),
            Complex64::ZERO,
        )?;
        let a_leads = a.re.abs() > b.re.abs();
        let (has_right_sign, expected_z) = match dtype.is_complex() {
            true => (c.re >= 0.0 && (a != Complex64::ZERO || r.re >= 0.0), b),
            false if a_leads || b == Complex64::ZERO => (c.re > 0.0, s),
            false => (s.re > 0.0, if c.re == 0.0 { 1.0 } else { 1.0 / c.re }.into()),
        };
        if !has_right_sign {
            return Err(format!("c = {c}, s = {s} and r = {r} have the wrong signs"));
        }
        // The reciprocal of a subnormal c has few digits to compare.
        let is_vague = !dtype.is_complex() && c.re != 0.0 && c.re.abs() < format.smallest_normal();
        if is_vague { Ok(()) } else { bound.check("z", Sum::of(expected_z), z) }
    })
}

fn rotmg(context: &Context, dice: &mut Dice, dtype: DType, invoke: Invoke<'_>) -> Result<(), Failure> {
    let on_host = dice.turn(&[true, false]);
    // Weights beyond 2^24 and its reciprocal are rescaled, those beyond 2^48 twice.
    let mut given = [0, 1, 2, 3].map(|index| match index {
        0 | 1 => (0.75 + dice.signed() / 4.0) * power_of_two(dice.turn(&[0, 30, -30, 52])),
        _ => (0.75 + dice.signed() / 4.0) * dice.pick(&[1.0, -1.0, 0.01, -100.0]),
    });
    match dice.turn(&[0, 1]) * dice.below(6) {
        0 => (),
        5 => given[0] = -given[0],
        which => given[which - 1] = 0.0,
    }
    let names = ["d1", "d2", "x1", "y1"].into_iter().zip(given);
    let mut operands: Vec<_> =
        names.map(|(name, value)| variable(name, dtype, Some(value.into()), on_host, dice)).collect();
    operands[3].role = Role::Input;
    operands.push(parameters(dtype, Role::Output, on_host, dice));
    let trial = Trial::new("rotmg", operands);
    let [d1, d2, x1, y1] = [0, 1, 2, 3].map(|index| trial.operands[index].value());

    trial.run(context, dice, invoke, &|after| {
        let (made @ [new_d1, new_d2, new_x1], parameters) =
            ([0, 1, 2].map(|index| after[index].value()), five(&after[4]));
        let require =
            |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("{what}: {made:?}, {parameters:?}")) };
        let [flag, entries @ ..] = parameters;
        let is_left_alone = |(entry, implied): (f64, Option<f64>)| {
            implied.is_none() || if on_host { entry == 0.0 } else { entry.is_nan() }
        };
        require(
            entries.into_iter().zip(implied(flag)).all(is_left_alone),
            "an entry that the flag implies was written",
        )?;
        if d1.re < 0.0 {
            return require(
                parameters == [-1.0, 0.0, 0.0, 0.0, 0.0] && made == [Complex64::ZERO; 3],
                "a negative d1 must give zeros",
            );
        }
        if d2 * y1 == Complex64::ZERO {
            return require(flag == -2.0 && made == [d1, d2, x1], "with nothing to zero, nothing must change");
        }
        let is_moderate = |weight: f64| weight == 0.0 || (power_of_two(-24)..=power_of_two(24)).contains(&weight);
        require(
            [-1.0, 0.0, 1.0].contains(&flag) && is_moderate(new_d1.re) && is_moderate(new_d2.re),
            "the flag or a weight is out of range",
        )?;

        let (h, bound) = (modified_matrix(parameters), Bound::new(dtype, 8));
        let row = |row: usize| Sum::product(h[row][0], x1) + Sum::product(h[row][1], y1);
        bound.check("x1", row(0), new_x1)?;
        bound.check("what y1 becomes", row(1), Complex64::ZERO)?;
        // The rotation keeps weighted lengths: the transpose of h, times the new weights, times h is the old weights.
        [(0, 0, d1), (1, 1, d2), (0, 1, Complex64::ZERO)].into_iter().try_for_each(|(i, j, old)| {
            let sum = Sum::product(h[0][i], h[0][j]).times(new_d1) + Sum::product(h[1][i], h[1][j]).times(new_d2);
            bound.check(&format!("the old weight ({i}, {j})"), sum, old)
        })
    })
}
