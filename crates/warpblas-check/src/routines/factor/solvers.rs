//! The routines that wait: the everyday solves, determinants, condition numbers and refinement. And graphs of those
//! that do not.

use num_complex::Complex64;
use warpblas::internal::blocking;
use warpblas::internal::kernels::Blocking;
use warpblas::tiles::Runtime;
use warpblas::{DeviceScalar, ErrorKind, Field, Handle, Layout, Matrix, MatrixRef, Result, Transpose, Vector};
use warpblas_core::DType;

use super::dense::{Dense, Kind, distance, require_small, size};
use crate::dice::{Dice, sweep};
use crate::expect::equal;
use crate::operand::Format;
use crate::{Case, Context, Failure};

pub fn cases<T: Field>() -> Vec<Case> {
    let case = |kind: &str, trial: fn(&Context, &mut Dice) -> Result<(), Failure>| {
        sweep(format!("solve/{}/{kind}", T::NAME), 1, trial).without_twin()
    };
    vec![
        case("square", square::<T>),
        case("least-squares", least_squares::<T>),
        case("refined", refined::<T>),
        case("singular", singular::<T>),
        case("graph", graph::<T>),
    ]
}

/// A matrix on the device, and the same as it is there.
fn upload<T: Field>(blas: &Handle, a: &Dense) -> Result<(Matrix<T>, Dense)> {
    let values: Vec<_> = a.values.iter().map(|&value| T::from_c64(value)).collect();
    let rounded = Dense { values: values.iter().map(|value| value.to_c64()).collect(), ..*a };
    Ok((Matrix::from_col_major(blas, a.rows, a.cols, &values)?, rounded))
}

fn download<'a, T: Field>(blas: &Handle, a: impl Into<MatrixRef<'a, T>>) -> Result<Dense> {
    let a = a.into();
    Ok(Dense { rows: a.rows(), cols: a.cols(), values: a.to_col_major(blas)?.into_iter().map(T::to_c64).collect() })
}

/// A right-hand side of two columns.
fn right_side<T: Field>(blas: &Handle, kind: Kind, rows: usize, dice: &mut Dice) -> Result<(Matrix<T>, Dense)> {
    let kind = if matches!(kind, Kind::Tiny | Kind::Huge) { kind } else { Kind::Ordinary };
    upload(blas, &Dense::draw(kind, T::DTYPE, [rows, 2], dice))
}

fn require_solves(a: &Dense, dtype: DType, x: &Dense, b: &Dense) -> Result<(), String> {
    (0..b.cols).try_for_each(|col| a.require_solved("the residual", dtype, x.col(col), b.col(col)))
}

/// The matrix is a triangle with its rows in reverse, so its determinant is known; and it is well conditioned, so its
/// computed inverse is the truth that the estimate is compared with.
fn square<T: Field>(context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (blas, dtype, kind) = (&context.handle, T::DTYPE, dice.turn(&[Kind::Ordinary, Kind::Tiny, Kind::Huge]));
    let (order, scale) = (1 + dice.below(40), kind.scale(dtype));
    let values = Dense::draw(Kind::Ordinary, dtype, [order; 2], dice);
    let triangle = |row: usize, col: usize| match row.cmp(&col) {
        std::cmp::Ordering::Less => Complex64::ZERO,
        std::cmp::Ordering::Equal => values[[row, col]] + 0.75f64.copysign(values[[row, col]].re),
        std::cmp::Ordering::Greater => values[[row, col]] * 2.0 / (order as f64).sqrt(),
    };
    let (a, host) = upload::<T>(blas, &Dense::new(order, order, |row, col| triangle(order - 1 - row, col) * scale))?;
    let (b, right) = right_side::<T>(blas, kind, order, dice)?;
    require_solves(&host, dtype, &download(blas, &a.solve(&b)?)?, &right)?;
    let lu = a.lu()?;
    let x = download(blas, &lu.solve_with(Transpose::Adjoint, &b)?)?;
    require_solves(&host.with(Transpose::Adjoint), dtype, &x, &right)?;

    let norm: f64 = blas.one_norm(&a)?.into();
    require_small("the error in the norm", dtype, (norm - true_norm(&host)).abs(), norm)?;
    let (condition, estimate): (_, f64) = (norm * true_norm(&download(blas, &a.inverse()?)?), lu.condition()?.into());
    // LAPACK's own test of the estimate.
    if !(condition / 30.0..condition * 1.01).contains(&estimate) {
        return Err(format!("the condition number is {condition}, and its estimate {estimate}").into());
    }

    let ((sign, logarithm), diagonal) = (lu.log_determinant()?, (0..order).map(|col| host[[order - 1 - col, col]]));
    let reversal = Complex64::from(if order / 2 % 2 == 0 { 1.0 } else { -1.0 });
    let expected = diagonal.clone().fold(reversal, |sign, value| sign * value.unscale(value.norm()));
    require_small("the error in the sign", dtype, (sign.to_c64() - expected).norm(), condition)?;
    let (expected, logarithm): (f64, f64) = (diagonal.map(|value| value.norm().ln()).sum(), logarithm.into());
    Ok(require_small("the error in the logarithm", dtype, (logarithm - expected).abs(), condition + expected.abs())?)
}

/// The one-norm with true magnitudes.
fn true_norm(a: &Dense) -> f64 {
    (0..a.cols).map(|col| a.col(col).iter().map(|value| value.norm()).sum()).fold(0.0, f64::max)
}

/// The solution is known: any for a tall matrix, and one in the span of the rows for a wide one.
fn least_squares<T: Field>(context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (blas, dtype, short) = (&context.handle, T::DTYPE, 1 + dice.below(20));
    let [rows, cols] = dice.turn(&[[3 * short + 9, short], [short, 3 * short + 9]]);
    let (a, host) = upload::<T>(blas, &Dense::draw(Kind::Ordinary, dtype, [rows, cols], dice))?;
    let (drawn, zeros) =
        (Dense::draw(Kind::Ordinary, dtype, [short, 1], dice).values, vec![Complex64::ZERO; rows + cols]);
    let expected = if rows > cols { drawn } else { host.with(Transpose::Adjoint).residual(&drawn, &zeros) };
    let (b, _) = upload::<T>(blas, &Dense { rows, cols: 1, values: host.residual(&expected, &zeros) })?;
    let (qr, b) = (a.qr()?, b.col(0)?);
    let solutions = [Ok(a.least_squares(b)?), qr.solve(b)];
    if rows < cols {
        equal(
            "a wide solve's error",
            solutions[1].as_ref().err().map(warpblas::Error::kind),
            Some(ErrorKind::ShapeMismatch),
        )?;
    }
    for x in solutions.into_iter().take(if rows < cols { 1 } else { 2 }) {
        let x = download(blas, &x?)?;
        equal("the solution's length", x.rows, cols)?;
        require_small(
            "the error in the solution",
            dtype,
            distance(&x.values, &expected),
            size(&expected) * short as f64,
        )?;
    }
    let (q, r) = (download(blas, &qr.q()?)?, download(blas, &qr.r()?)?);
    let error: f64 = (0..cols).map(|col| size(&q.residual(r.col(col), host.col(col)))).sum();
    Ok(require_small("q r - a", dtype, error, size(&host.values) * rows as f64)?)
}

fn refined<T: Field>(context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (blas, dtype, order) = (&context.handle, T::DTYPE, 20 + dice.below(20));
    let kind = dice.turn(&[Kind::Ordinary, Kind::NearlySingular, Kind::Tiny, Kind::Huge]);
    let mut a = Dense::draw(if kind == Kind::NearlySingular { Kind::Ordinary } else { kind }, dtype, [order; 2], dice);
    if kind == Kind::NearlySingular {
        // Far beyond `f32`, and yet on no seed exactly singular.
        let noise = Format::of(dtype).unit_roundoff() * 1024.0;
        (0..order).for_each(|row| a[[row, 2]] = a[[row, 0]] + a[[row, 1]] + a[[row, 2]] * noise);
    } else if kind == Kind::Ordinary {
        // So that no seed gives one that is too hard.
        (0..order).for_each(|row| a[[row, (row + 1) % order]] += 12.0);
    }
    let ((a, host), (b, right)) = (upload::<T>(blas, &a)?, right_side::<T>(blas, kind, order, dice)?);
    let mut x = Matrix::zeros(blas, order, 2)?;
    let solves = blas.solve_refined(&a, &b, &mut x)?;
    let is_easy = kind == Kind::Ordinary && Format::of(dtype).digits == 53;
    equal(&format!("whether refinement served a matrix that is {kind:?}"), solves.is_some(), is_easy)?;
    Ok(require_solves(&host, dtype, &download(blas, &x)?, &right)?)
}

fn singular<T: Field>(context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (blas, order) = (&context.handle, dice.turn(&[5, 40]));
    let (column, mut a) = (dice.below(order), Dense::draw(Kind::Ordinary, T::DTYPE, [order; 2], dice));
    (0..order).for_each(|row| a[[row, column]] = Complex64::ZERO);
    let ((mut a, _), (b, _)) = (upload::<T>(blas, &a)?, right_side::<T>(blas, Kind::Ordinary, order, dice)?);
    let (mut x, mut pivots) = (Matrix::zeros(blas, order, 2)?, Vector::zeros(blas, order)?);
    let (mut copy, runtime) =
        (Matrix::from_view(blas, &a)?, Runtime::on([blas.device().clone()]).with_tile_size(order / 3 + 1));
    let outcomes = [
        runtime.scope(|scope| scope.lu(scope.output("a", &mut copy)?, scope.output("pivots", &mut pivots)?)).map(drop),
        a.solve(&b).map(drop),
        a.inverse().map(drop),
        a.least_squares(&b).map(drop),
        blas.solve_refined(&a, &b, &mut x).map(drop),
        blas.lu(&mut a, &mut pivots),
    ];
    let kinds = outcomes.map(|outcome| outcome.map_err(|error| error.kind()));
    equal("the errors", kinds, [Err(ErrorKind::Singular { column }); 6])?;
    let (sign, logarithm) = blas.lu_log_determinant(&a, &pivots)?;
    equal("the determinant", (sign, logarithm.into()), (T::default(), f64::NEG_INFINITY))?;
    equal("the condition number", blas.lu_condition(&a, &pivots, blas.one_norm(&b)?)?.into(), f64::INFINITY)?;

    // Pivots that name no row swap nothing outside the matrix.
    let wild: Vec<_> = (0..order).map(|_| dice.pick(&[i32::MIN, -1, 0, 1, order as i32 + 1, i32::MAX])).collect();
    let (identity, _) = upload::<T>(blas, &Dense::new(order, order, |row, col| f64::from(row == col).into()))?;
    let (wild, before) = (Vector::from_slice(blas, &wild)?, b.to_col_major(blas)?);
    blas.copy(&b, &mut x)?;
    [Transpose::No, Transpose::Yes].into_iter().try_for_each(|way| blas.lu_solve(way, &identity, &wild, &mut x))?;
    equal("whether swaps and their undoing changed anything", x.to_col_major(blas)? != before, false)
}

/// A graph leaves the bits of the calls themselves, although those use two streams; and each replay sets its status
/// anew.
fn graph<T: Field>(context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    const ORDER: usize = 40;
    let cut = Blocking { panel: Some(8), block: 16, looks_ahead: true, swapped_at_once: 16 };
    let blas = &blocking(context.handle.clone(), cut);
    let (mut a, mut all) = (Matrix::<T>::zeros(blas, ORDER, ORDER)?, Vector::<T>::zeros(blas, 3 * ORDER * ORDER)?);
    let (mut pivots, mut tau) = (Vector::zeros(blas, ORDER)?, Vector::zeros(blas, ORDER)?);
    let mut statuses = [DeviceScalar::zero(blas)?, DeviceScalar::zero(blas)?];
    let mut calls =
        |blas: &Handle, a: &Matrix<T>, all: &mut Vector<T>, [for_lu, for_cholesky]: &mut [DeviceScalar<i32>; 2]| {
            let copy = |number: usize| Layout::col_major(ORDER, ORDER).with_offset(number * ORDER * ORDER);
            (0..3).try_for_each(|number| blas.copy(a, all.view_mut().as_matrix(copy(number))?))?;
            blas.lu_into(all.view_mut().as_matrix(copy(0))?, &mut pivots, for_lu)?;
            blas.qr(all.view_mut().as_matrix(copy(1))?, &mut tau)?;
            blas.cholesky_into(all.view_mut().as_matrix(copy(2))?.lower(), for_cholesky)
        };
    let graph = blas.capture(|blas| calls(blas, &a, &mut all, &mut statuses))?;
    blas.replay(&graph)?;
    equal("the statuses of zeros", [statuses[0].get(blas)?, statuses[1].get(blas)?], [1, 1])?;

    let mut values = Dense::draw(Kind::Ordinary, T::DTYPE, [ORDER; 2], dice);
    (0..ORDER).for_each(|row| values[[row, row]] += 30.0);
    blas.copy(&upload::<T>(blas, &values)?.0, &mut a)?;
    blas.replay(&graph)?;
    equal("the statuses", [statuses[0].get(blas)?, statuses[1].get(blas)?], [0, 0])?;
    let replayed = all.to_vec(blas)?;
    calls(blas, &a, &mut all, &mut statuses)?;
    equal("whether the graph left other values than the calls", replayed != all.to_vec(blas)?, false)
}
