//! LAPACK's Cholesky factorisation and its solves.

use warpblas::structure::Triangular;
use warpblas::{Error, ErrorKind, Field, Matrix, MatrixMut, Result, Triangle};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::{Context, Int, Outcome};

use crate::arguments::Arguments;
use crate::resident::{Resident, Sizes, by_tiles, final_error, fits};
use crate::server::Server;

/// LAPACK's `info` for an error that is the matrix's own.
pub fn info_of(error: &Error) -> Option<Int> {
    match error.kind() {
        ErrorKind::NotPositiveDefinite { column } => Some(column as Int + 1),
        _ => None,
    }
}

/// The next two arguments: a matrix, and its leading dimension, which has this position.
pub unsafe fn matrix<'a, T: Field>(
    cx: &Context<'a>,
    arguments: &mut Arguments,
    shape: [usize; 2],
    position: i32,
) -> Outcome<MatrixMut<'a, T>> {
    // SAFETY: the caller's promise.
    unsafe { cx.matrix_mut(arguments.pointer(), shape, (arguments.int(), position)) }
}

/// After a factorisation in place, the original can no longer be asked what is wrong with the matrix.
pub unsafe fn report(arguments: &Arguments, outcome: Result<()>) -> Result<()> {
    // SAFETY: the caller's promise.
    outcome.or_else(|error| {
        info_of(&error).map(|info| unsafe { arguments.set_info(info) }).ok_or_else(|| final_error(error))
    })
}

pub unsafe fn potrf<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (triangle, n) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?);
        let a = matrix::<T>(cx, arguments, [n, n], 4)?;
        let none = MatrixMut::from_slice(&mut [], warpblas::Layout::col_major(n, 0))?;
        Ok(cholesky(server, arguments, triangle, a, none)?)
    }
}

pub unsafe fn posv<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (triangle, n, count) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?, size(arguments.int(), 3)?);
        let (a, b) = (matrix::<T>(cx, arguments, [n, n], 5)?, matrix(cx, arguments, [n, count], 7)?);
        Ok(cholesky(server, arguments, triangle, a, b)?)
    }
}

/// Factors `a`, and solves for the columns of `b`.
unsafe fn cholesky<T: Field>(
    server: &Server,
    arguments: &Arguments,
    triangle: Triangle,
    a: MatrixMut<'_, T>,
    b: MatrixMut<'_, T>,
) -> Result<()> {
    let (a, n, count): (MatrixMut<'_, T, Triangular>, _, _) = (a.triangle(triangle), b.rows(), b.cols());
    let [order, width] = [n as f64, count as f64];
    let sizes = Sizes {
        operations: order * order * (order / 3.0 + 2.0 * width),
        moved: order * (order + 2.0 * width),
        pivots: n,
    };
    server.offer(&sizes.workload::<T>(), |runtime| {
        if !fits::<T>(n * (n + count)) {
            let outcome = by_tiles(runtime, |scope| {
                let a = scope.output("a", a)?;
                scope.cholesky(a)?;
                // `b` keeps its values unless there is a factor.
                scope.wait()?;
                scope.cholesky_solve(a, scope.output("b", b)?)
            })?;
            // SAFETY: the caller's promise.
            return Ok(unsafe { report(arguments, outcome) });
        }
        let device = Resident::on(runtime)?;
        let (mut factor, mut x) = (Matrix::zeros(&device.blas, n, n)?, Matrix::zeros(&device.blas, n, count)?);
        device.copy(a.view(), factor.view_mut().triangle(triangle))?;
        match device.blas.cholesky(factor.view_mut().triangle(triangle)) {
            Err(error) if info_of(&error).is_some() => return Ok(Err(error)),
            outcome => outcome?,
        }
        device.copy(b.view(), x.view_mut())?;
        device.blas.cholesky_solve(factor.view().triangle(triangle), &mut x)?;
        Ok(device.store(factor.view().triangle(triangle), a).and_then(|()| device.store(x.view(), b)))
    })
}

pub unsafe fn potrs<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    let (a, b) = unsafe {
        let (triangle, n, count) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?, size(arguments.int(), 3)?);
        let a = cx.matrix::<T>(arguments.pointer(), [n, n], (arguments.int(), 5))?;
        (a.triangle(triangle), matrix::<T>(cx, arguments, [n, count], 7)?)
    };
    let [order, width] = [b.rows() as f64, b.cols() as f64];
    let sizes =
        Sizes { operations: 2.0 * order * order * width, moved: order * (order / 2.0 + 2.0 * width), pivots: 0 };
    Ok(server.offer(&sizes.workload::<T>(), |runtime| {
        let outcome = by_tiles(runtime, |scope| scope.cholesky_solve(scope.input("a", a)?, scope.output("b", b)?))?;
        Ok(outcome.map_err(final_error))
    })?)
}
