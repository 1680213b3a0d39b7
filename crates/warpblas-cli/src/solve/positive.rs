//! A positive definite system, by its Cholesky factor and by tiles.

use rayon::prelude::*;
use warpblas::{Device, ErrorKind, Field, Handle, MatrixMut, MatrixRef};

use super::{Solved, kind_of};
use crate::array::Dtype;
use crate::factor::Factor;
use crate::{Result, memory, tiled};

/// `None` if `a` is not positive definite.
pub fn solve<T: Field>(
    a: &Factor,
    elements: &[T],
    (b_name, b): (&str, MatrixRef<'_, T>),
    x: MatrixMut<'_, T>,
    options: &tiled::Options,
) -> Result<Option<Solved>> {
    if a.layout.rows() != a.layout.cols() || !is_hermitian(a, elements) {
        return Ok(None);
    }
    let (matrix, mut factor) = (MatrixRef::from_slice(elements, a.layout)?, memory::zeros::<T>(elements.len())?);
    let triangle = MatrixMut::from_slice(&mut factor, a.layout)?.lower();
    let outcome = options.run(|scope| {
        let (factor, x) = (scope.output("the factor", triangle)?, scope.output("the solution", x)?);
        scope.copy(scope.input(&a.name, matrix.lower())?, factor)?;
        scope.cholesky(factor)?;
        scope.copy(scope.input(b_name, b)?, x)?;
        scope.cholesky_solve(factor, x)
    });
    if let Some(ErrorKind::NotPositiveDefinite { .. }) = kind_of(&outcome) {
        return Ok(None);
    }
    outcome?;
    let cpu = Handle::new(&Device::cpu())?;
    let condition = cpu.cholesky_condition(MatrixRef::from_slice(&factor, a.layout)?.lower(), cpu.one_norm(matrix)?)?;
    Ok(Some(Solved { method: "Cholesky", condition: condition.into() }))
}

/// Only one triangle is factored, so a matrix whose other one differs would get the solution of another system.
fn is_hermitian<T: Field>(a: &Factor, elements: &[T]) -> bool {
    /// Columns that are compared together, so that both triangles are read a cache line at a time.
    const STRIP: usize = 64;
    let (order, down, across) = (a.layout.rows(), a.layout.row_stride() as usize, a.layout.col_stride() as usize);
    let at = |row: usize, col: usize| elements[row * down + col * across].to_c64();
    // A product such as `x xᵀ` is symmetric but for its rounding, which is relative to the diagonal.
    let roundoff = |dtype| match dtype {
        Dtype::Bf16 => 2f64.powi(-7),
        Dtype::F16 => 2f64.powi(-10),
        Dtype::F32 | Dtype::C32 => 64.0 * f64::from(f32::EPSILON),
        Dtype::F64 | Dtype::C64 => 64.0 * f64::EPSILON,
    };
    let tolerance = a.array.format().float().map_or(0.0, roundoff).max(roundoff(Dtype::of::<T>()));
    let roots: Vec<f64> = (0..order).map(|index| at(index, index).re.abs().sqrt()).collect();
    let agrees = |(row, col): (usize, usize)| {
        (at(row, col) - at(col, row).conj()).l1_norm() <= tolerance * roots[row] * roots[col]
    };
    (0..order).into_par_iter().step_by(STRIP).all(|left| {
        (left..order).flat_map(|row| (left..(left + STRIP).min(row + 1)).map(move |col| (row, col))).all(agrees)
    })
}
