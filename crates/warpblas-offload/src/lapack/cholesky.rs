//! Cholesky.

use warpblas::structure::Triangular;
use warpblas::{Field, Layout, Matrix, MatrixMut, Result, Triangle};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::{Context, Outcome};

use super::resident::{Resident, Sizes, by_tiles, final_error, fits, for_columns};
use super::{info_of, input, output, report};
use crate::arguments::Arguments;
use crate::server::Server;

pub unsafe fn potrf<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (triangle, n) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?);
        let a = output::<T>(cx, arguments, [n, n], 4)?;
        let none = MatrixMut::from_slice(&mut [], Layout::col_major(n, 0))?;
        Ok(cholesky(server, arguments, triangle, a, none)?)
    }
}

pub unsafe fn posv<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (triangle, n, count) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?, size(arguments.int(), 3)?);
        let (a, b) = (output::<T>(cx, arguments, [n, n], 5)?, output(cx, arguments, [n, count], 7)?);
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
        if !fits::<T>(runtime, n * (n + count))? {
            let outcome = by_tiles(&for_columns::<T>(runtime, 0)?, |scope| {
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
        let mut factor = Matrix::zeros(&device.blas, n, n)?;
        device.copy(a.view(), factor.view_mut().triangle(triangle))?;
        match device.blas.cholesky(factor.view_mut().triangle(triangle)) {
            Err(error) if info_of(&error).is_some() => return Ok(Err(error)),
            outcome => outcome?,
        }
        let mut x = device.load(b.view())?;
        device.blas.cholesky_solve(factor.view().triangle(triangle), &mut x)?;
        device.finish()?;
        let stored = device.copy(factor.view().triangle(triangle), a).map_err(final_error);
        Ok(stored.and_then(|()| device.store(x.view(), b)))
    })
}

pub unsafe fn potrs<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    let (a, b) = unsafe {
        let (triangle, n, count) = (flag(arguments.uplo(), 1)?, size(arguments.int(), 2)?, size(arguments.int(), 3)?);
        let a = input::<T>(cx, arguments, [n, n], 5)?;
        (a.triangle(triangle), output::<T>(cx, arguments, [n, count], 7)?)
    };
    Ok(server.offer(&Sizes::of_solve(b.rows(), b.cols(), 2).workload::<T>(), |runtime| {
        let outcome = by_tiles(runtime, |scope| scope.cholesky_solve(scope.input("a", a)?, scope.output("b", b)?))?;
        Ok(outcome.map_err(final_error))
    })?)
}
