//! Any system that fits on one device: by LU if it is square, and otherwise by QR.

use warpblas::{ErrorKind, Field, Handle, Matrix, MatrixMut, MatrixRef, Transpose, Vector};

use super::Solved;
use crate::output::say;
use crate::{Result, tiled};

pub fn solve<T: Field>(
    name: &str,
    a: MatrixRef<'_, T>,
    b: MatrixRef<'_, T>,
    x: MatrixMut<'_, T>,
    options: &tiled::Options,
) -> Result<Solved> {
    let (blas, is_wide) = (options.open()?, a.rows() < a.cols());
    let tall = if is_wide { a.t() } else { a };
    let (mut factors, mut both) =
        (Matrix::zeros(&blas, tall.rows(), tall.cols())?, Matrix::zeros(&blas, tall.rows(), b.cols())?);
    blas.upload(tall, &mut factors)?;
    blas.upload(b, both.view_mut().block(..b.rows(), ..)?)?;
    let outcome = match a.rows() == a.cols() {
        true => by_lu(&blas, &mut factors, &mut both),
        false => by_qr(&blas, &mut factors, is_wide, &mut both),
    };
    let solved = outcome.map_err(|error| match error.kind() {
        ErrorKind::Singular { column } => {
            let fault = if a.rows() == a.cols() { "is singular" } else { "does not have full rank" };
            format!("{name} {fault} in {}: its factor has a zero in column {column}, counted from 0", T::NAME)
        }
        _ => error.to_string(),
    })?;
    blas.download(both.block(..a.cols(), ..)?, x)?;
    if options.explain {
        let device = blas.device();
        say(format_args!("device: {device} ({})\nengine: {}", device.model(), blas.engine()))?;
    }
    Ok(solved)
}

fn by_lu<T: Field>(blas: &Handle, a: &mut Matrix<T>, b: &mut Matrix<T>) -> warpblas::Result<Solved> {
    let (norm, mut pivots) = (blas.one_norm(&*a)?, Vector::zeros(blas, a.rows())?);
    blas.lu(&mut *a, &mut pivots)?;
    blas.lu_solve(Transpose::No, &*a, &pivots, b)?;
    Ok(Solved { method: "LU with partial pivoting", condition: blas.lu_condition(&*a, &pivots, norm)?.into() })
}

/// `tall` is the transpose of a matrix that `is_wide`.
fn by_qr<T: Field>(blas: &Handle, tall: &mut Matrix<T>, is_wide: bool, b: &mut Matrix<T>) -> warpblas::Result<Solved> {
    blas.least_squares(if is_wide { tall.view_mut().t() } else { tall.view_mut() }, b)?;
    // `r` has the matrix's singular values, and is its own LU factorisation.
    let order = tall.cols();
    let (mut r, unswapped) =
        (Matrix::zeros(blas, order, order)?, Vector::from_slice(blas, &Vec::from_iter(1..=order as i32))?);
    blas.copy(tall.block(..order, ..)?.upper(), r.view_mut().upper())?;
    let method = if is_wide { "least norm, by QR" } else { "least squares, by QR" };
    Ok(Solved { method, condition: blas.lu_condition(&r, &unswapped, blas.one_norm(&r)?)?.into() })
}
