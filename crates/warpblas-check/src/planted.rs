//! The suite itself under test: a product with a fault planted in it must fail, and for that reason.

use std::cell::Cell;

use num_complex::Complex64;
use warpblas::{Device, Handle, MathMode, Result};
use warpblas_core::DType;

use crate::Context;
use crate::dice::Dice;
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values};
use crate::oracle::{Bound, Lines, Sum};
use crate::trial::Trial;

const SIDE: usize = 16;
/// So deep that TF32's errors lie within the bound on each element.
const DEPTH: usize = 4096;

/// What the suite says of `c = a b` in `f32`, once `tamper` has had the result and the number of the attempt.
fn complaint(tamper: &dyn Fn(&mut [Operand], usize)) -> Option<String> {
    let context = Context::new(Handle::new(&Device::cpu()).unwrap(), 0, false, None);
    let dice = &mut Dice::new(0, 0);
    let mut operand = |name, role, rows, cols| {
        let habit = Habit { shift: 1, ..Habit::aligned(false) };
        let mut operand = Operand::with_habit(name, role, Shape::new(DType::F32, rows, cols), habit, dice);
        if role == Role::Input {
            operand.fill(Values::ORDINARY, dice);
        }
        operand
    };
    let operands = [("a", Role::Input, SIDE, DEPTH), ("b", Role::Input, DEPTH, SIDE), ("c", Role::Output, SIDE, SIDE)];
    let trial = Trial::new("gemm", operands.map(|(name, role, rows, cols)| operand(name, role, rows, cols)).into());

    let calls = Cell::new(0);
    let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| -> Result<()> {
        // The first call only plans.
        let Some(attempt) = usize::checked_sub(calls.replace(calls.get() + 1), 1) else { return Ok(()) };
        let mut results = trial.operands.clone();
        multiply(&mut results, |value| value);
        tamper(&mut results, attempt);
        placed.iter_mut().zip(&results).try_for_each(|(placed, result)| placed.overwrite(blas, result))
    };
    let (rows, columns) = (Lines::rows(&trial.operands[0]), Lines::columns(&trial.operands[1]));
    let bound = Bound::for_product(DType::F32, DEPTH, MathMode::Default, false, true);
    let judge = |after: &[Operand]| bound.check_all(&after[2], &|at| Some(rows.product(&columns, at)));
    trial.run(&context, dice, &invoke, &judge).err().map(|failure| failure.to_string())
}

fn multiply(operands: &mut [Operand], round: fn(f64) -> f64) {
    let [a, b, c] = operands else { unreachable!() };
    let term = |at: At, k| round(a.get(At { col: k, ..at }).re) as f32 * round(b.get(At { row: k, ..at }).re) as f32;
    c.fill_with(&mut |at| f64::from((0..DEPTH).map(|k| term(at, k)).sum::<f32>()).into());
}

fn assert_caught(words: &str, tamper: &dyn Fn(&mut [Operand], usize)) {
    let complaint = complaint(tamper).expect("the fault went unnoticed");
    assert!(complaint.contains(words), "{complaint}");
}

const LAST: At = At { member: 0, row: SIDE - 1, col: SIDE - 1 };

#[test]
fn plain_arithmetic_passes() {
    assert_eq!(complaint(&|_, _| ()), None);
}

#[test]
fn tf32_is_caught() {
    assert_caught("Frobenius", &|operands, _| {
        multiply(operands, |value| Format { digits: 11, max_exponent: 127 }.round(value))
    });
}

#[test]
fn one_wrong_or_unwritten_element_is_caught() {
    for error in [0.5, f64::NAN, f64::INFINITY] {
        assert_caught("c is wrong in 1 places:\n  (15, 15)", &|operands, _| {
            operands[2].set(LAST, operands[2].get(LAST) + error)
        });
    }
}

#[test]
fn touched_padding_is_caught() {
    assert_caught("1 elements of c's buffer changed", &|operands, _| operands[2].memory[0] ^= 1);
}

#[test]
fn a_changed_input_is_caught() {
    assert_caught("a's buffer changed", &|operands, _| operands[0].set(LAST, Complex64::ZERO));
}

#[test]
fn other_bits_on_a_repeat_are_caught() {
    assert_caught("the second time", &|operands, attempt| {
        let place = operands[2].place(LAST);
        operands[2].memory[place.start] ^= attempt as u8;
    });
}

#[test]
fn the_oracle_keeps_what_f64_loses() {
    let (large, next) = (Complex64::from(2f64.powi(30) + 1.0), Complex64::from(2f64.powi(30) - 1.0));
    assert_eq!((Sum::product(large, next) + Sum::of((-2f64.powi(60)).into())).rounded(), -Complex64::ONE);
}

#[test]
fn a_solution_with_a_large_residual_is_caught() {
    let solution = Operand::constant("x", DType::F64, Complex64::ONE, &mut Dice::new(0, 0));
    let residual = |b: f64| {
        Bound::new(DType::F64, 1).check_residual(&solution, &|_| Some(Sum::of(1.0.into()) + Sum::of((-b).into())))
    };
    assert!(residual(1.0 + f64::EPSILON).is_ok());
    assert!(residual(1.0 + 16.0 * f64::EPSILON).is_err());
}

#[test]
fn an_infinity_is_admitted_only_where_the_bound_reaches_it() {
    let admits = |size: f64, actual: f64| {
        let expected = Sum::of((-143_810.0).into()).with_size(size);
        Bound::new(DType::F16, 8).check("c", expected, actual.into()).is_ok()
    };
    // The bound is 2^-20 of the size.
    assert!(admits(1e14, f64::INFINITY) && admits(1e14, f64::NEG_INFINITY) && admits(1e11, f64::NEG_INFINITY));
    assert!(!admits(1e11, f64::INFINITY) && !admits(1e14, f64::NAN));
}
