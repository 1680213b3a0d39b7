//! LU, its solves and the inverse.

use num_complex::Complex64;
use warpblas::c_support::zero_pivots;
use warpblas::tiles::Runtime;
use warpblas::{ErrorKind, Field, Handle, Result, Transpose};
use warpblas_core::DType;

use super::dense::{Dense, Kind, each_member, fill, fill_to_suit, require_small, size};
use super::{Panel, Problem, TRANSPOSES, sweeps};
use crate::dice::Dice;
use crate::operand::{At, Format, Operand, Placed};
use crate::oracle::Sum;
use crate::routines::all;
use crate::{Case, Context, Failure};

/// Each team has more than one strip, and rows in every block and register.
const PANELS: &[Panel] = &[
    ("lu_block128", [128, 50, 128]),
    ("lu_block512", [512, 37, 128]),
    ("lu_cluster2048", [2048, 35, 64]),
    ("lu_cluster8192", [8192, 19, 64]),
    ("lu_cluster16384", [16384, 18, 64]),
    ("lu_cluster32768", [32768, 17, 64]),
    ("lu_column", [700, 21, 16]),
    ("interchange_traced", [40, 40, 16]),
];

/// One that looks ahead in 64 bits, and one that is taller than any cluster.
const LARGE: &[[usize; 2]] = &[[2100, 2100], [33000, 70]];

/// Factors the first operand, and if it is square solves for the fourth and inverts into the fifth.
type Call = fn(&Handle, Option<&Runtime>, Transpose, &mut [Placed<'_>; 5]) -> Result<()>;

pub fn cases<T: Field>() -> Vec<Case> {
    let call: Call = |blas, runtime, transpose, [a, pivots, status, b, inverse]| {
        let (is_square, inverts) = (a.shape().rows == a.shape().cols, inverse.shape().rows > 0);
        if let Some(runtime) = runtime {
            let (a, pivots, b) = (a.matrix_mut::<T>()?, pivots.matrix_mut()?, b.matrix_mut()?);
            let scope = runtime.scope(|scope| {
                let (a, pivots) = (scope.output("a", a)?, scope.output("pivots", pivots)?);
                scope.lu(a, pivots)?;
                if is_square { scope.lu_solve(transpose, a, pivots, scope.output("b", b)?) } else { Ok(()) }
            });
            let first_zero = match scope {
                Ok(_) => 0,
                Err(error) if let ErrorKind::Singular { column } = error.kind() => column + 1,
                Err(error) => return Err(error),
            };
            status.returned = vec![(first_zero as f64).into()];
            return Ok(());
        } else if a.shape().batch.is_none() {
            blas.lu_into(a.matrix_mut::<T>()?, pivots.vector_mut()?, status.scalar_mut()?)?;
            if is_square {
                blas.lu_solve(transpose, a.matrix::<T>()?, pivots.vector()?, b.matrix_mut()?)?;
            }
            return if inverts {
                blas.lu_inverse(a.matrix::<T>()?, pivots.vector()?, inverse.matrix_mut()?)
            } else {
                Ok(())
            };
        }
        blas.lu_batched(a.batch_mut::<T>()?, pivots.batch_mut()?, status.vector_mut()?)?;
        if transpose == Transpose::Adjoint {
            zero_pivots(blas, a.batch::<T>()?, status.vector_mut()?)?;
        }
        if is_square {
            blas.lu_solve_batched(transpose, a.batch::<T>()?, pivots.batch()?, b.batch_mut()?)?;
        }
        if inverts { blas.lu_inverse_batched(a.batch::<T>()?, pivots.batch()?, inverse.batch_mut()?) } else { Ok(()) }
    };
    sweeps("lu", T::DTYPE, PANELS, LARGE, move |problem, context, dice| run(problem, call, context, dice))
}

fn run(problem: Problem, call: Call, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (Problem { dtype, rows, cols, .. }, kinds, transpose) = (problem, problem.kinds(dice), dice.pick(&TRANSPOSES));
    let order = if rows == cols { rows } else { 0 };
    let mut a = problem.output("a", dtype, [rows, cols], dice);
    let mut b = problem.output("b", dtype, [order, dice.size(problem.tile.map_or(9, |size| 2 * size))], dice);
    fill(&mut a, &kinds, dice);
    fill_to_suit(&mut b, &kinds, dice);
    let pivots = problem.output("pivots", DType::I32, [rows.min(cols), 1], dice);
    let inverse =
        problem.output("the inverse", dtype, [if order < 1000 && problem.tile.is_none() { order } else { 0 }; 2], dice);
    let operands = vec![a.clone(), pivots, problem.status(dice), b.clone(), inverse];

    let judge = |after: &[Operand]| {
        each_member(kinds.len(), |member| {
            let [a, b, factors, x, inverse] =
                [&a, &b, &after[0], &after[3], &after[4]].map(|all| Dense::of(all, member));
            let pivots: Vec<_> = Dense::of(&after[1], member).values.iter().map(|pivot| pivot.re as i64 - 1).collect();
            if let Some((col, pivot)) = (0..).zip(&pivots).find(|&(col, pivot)| !(col..rows as i64).contains(pivot)) {
                return Err(format!("the pivot of column {col} is row {pivot}"));
            }
            let first_zero = (0..pivots.len()).find(|&col| factors[[col, col]] == Complex64::ZERO);
            let status = after[2].stored(At { row: member, ..At::default() }).re;
            if status != first_zero.map_or(0.0, |col| col as f64 + 1.0) {
                return Err(format!("the status is {status}, and the first zero pivot is in column {first_zero:?}"));
            } else if kinds[member] == Kind::Spoiled {
                return Ok(());
            }
            require_factors(dtype, &a, &factors, &pivots)?;
            if order == 0 || first_zero.is_some() {
                return Ok(());
            }
            let turned = a.with(transpose);
            (0..x.cols)
                .try_for_each(|col| turned.require_solved("a solve's residual", dtype, x.col(col), b.col(col)))?;
            // That of a matrix that is scaled to an end of the range may lie beyond the other end.
            let is_in_range = Format::of(dtype).largest() * a.one_norm() > 1e12;
            inverse.sampled_cols().filter(|_| is_in_range).try_for_each(|col| {
                let unit: Vec<_> = (0..order).map(|row| f64::from(row == col).into()).collect();
                a.require_solved("the inverse's residual", dtype, inverse.col(col), &unit)
            })
        })
    };
    let runtime = problem.runtime(context, dice);
    let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| call(blas, runtime.as_ref(), transpose, all(placed));
    problem.run(format!("lu, with Transpose::{transpose:?}"), operands, (context, dice), &invoke, &judge)
}

/// LAPACK's test of `p a - l u`, but for each column by itself; and that the pivots are those of partial pivoting.
fn require_factors(dtype: DType, a: &Dense, factors: &Dense, pivots: &[i64]) -> Result<(), String> {
    let Some(&first) = pivots.first() else { return Ok(()) };
    let sizes: Vec<_> = a.col(0).iter().map(|x| Format::of(dtype).round(x.l1_norm())).collect();
    let expected = (0..a.rows).fold(0, |best, row| if sizes[row] > sizes[best] { row } else { best });
    if first != expected as i64 {
        return Err(format!("the first pivot is row {first}, but the first largest is row {expected}"));
    }
    let most = if dtype.is_complex() { 2.001 } else { 1.0 };
    let is_large = |&col: &usize| factors.col(col)[col + 1..].iter().any(|l| l.norm_sqr() > most);
    if let Some(col) = (0..pivots.len()).find(is_large) {
        return Err(format!("column {col} of l has an element that is larger than its pivot"));
    }
    a.sampled_cols().try_for_each(|col| {
        let mut swapped = a.col(col).to_vec();
        pivots.iter().enumerate().for_each(|(row, &pivot)| swapped.swap(row, pivot as usize));
        let residual = |row: usize| {
            let below = (0..row.min(col + 1).min(pivots.len())).map(|k| [factors[[row, k]], factors[[k, col]]]);
            let on_diagonal = if row <= col { factors[[row, col]] } else { Complex64::ZERO };
            (Sum::of_products(below) + Sum::of(on_diagonal) + Sum::of(-swapped[row])).rounded()
        };
        let error = size(&(0..a.rows).map(residual).collect::<Vec<_>>());
        require_small(&format!("column {col} of p a - l u"), dtype, error, size(&swapped) * pivots.len() as f64)
    })
}
