//! LU, and the solves with a triangle.

use warpblas::{Field, Layout, Matrix, MatrixMut, Result, Side, Transpose, Vector, VectorMut, VectorRef};
use warpblas_classic::arguments::{flag, size};
use warpblas_classic::{Context, Diagonal, Outcome};

use super::resident::{Resident, Sizes, by_tiles, final_error, fits, for_columns};
use super::{info_of, input, output, report, require_diagonal, transpose, workspace};
use crate::arguments::{Arguments, Integers};
use crate::server::Server;

pub unsafe fn getrf<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let shape = [size(arguments.int(), 1)?, size(arguments.int(), 2)?];
        let (a, pivots) = (output::<T>(cx, arguments, shape, 4)?, arguments.integers());
        Ok(lu(server, arguments, a, pivots, MatrixMut::from_slice(&mut [], Layout::col_major(shape[0], 0))?)?)
    }
}

pub unsafe fn gesv<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (n, count) = (size(arguments.int(), 1)?, size(arguments.int(), 2)?);
        let (a, pivots) = (output::<T>(cx, arguments, [n, n], 4)?, arguments.integers());
        let b = output(cx, arguments, [n, count], 7)?;
        Ok(lu(server, arguments, a, pivots, b)?)
    }
}

/// Factors `a`, and solves for the columns of `b` unless it is singular.
unsafe fn lu<T: Field>(
    server: &Server,
    arguments: &Arguments,
    a: MatrixMut<'_, T>,
    pivots: Integers,
    b: MatrixMut<'_, T>,
) -> Result<()> {
    let order = a.rows().min(a.cols());
    let [m, n, k, width] = [a.rows(), a.cols(), order, b.cols()].map(|size| size as f64);
    let operations = k * k * (m.max(n) - k / 3.0 + 2.0 * width);
    server.offer(&Sizes { operations, moved: 2.0 * m * (n + width), pivots: order }.workload::<T>(), |runtime| {
        if !fits::<T>(runtime, a.rows() * (a.cols() + b.cols()))? {
            let mut swaps = vec![0; order];
            let outcome = by_tiles(&for_columns::<T>(runtime, a.rows())?, |scope| {
                let (a, swaps) =
                    (scope.output("a", a)?, scope.output("the pivots", VectorMut::from_slice(&mut swaps))?);
                scope.lu(a, swaps)?;
                if b.cols() > 0 { scope.lu_solve(Transpose::No, a, swaps, scope.output("b", b)?) } else { Ok(()) }
            })?;
            // SAFETY: the caller's promise.
            return Ok(unsafe {
                write_pivots(pivots, &swaps);
                report(arguments, outcome)
            });
        }
        let device = Resident::on(runtime)?;
        let (mut factors, mut swaps) = (device.load(a.view())?, Vector::zeros(&device.blas, order)?);
        let outcome = match device.blas.lu(&mut factors, &mut swaps) {
            Err(error) if info_of(&error).is_none() => return Err(error),
            outcome => outcome,
        };
        let mut x = None;
        if outcome.is_ok() && b.cols() > 0 {
            device.blas.lu_solve(Transpose::No, &factors, &swaps, x.insert(device.load(b.view())?))?;
        }
        // SAFETY: the caller's promise.
        unsafe { write_pivots(pivots, &swaps.to_vec(&device.blas)?) };
        let stored = device.store(factors.view(), a).and_then(|()| x.map_or(Ok(()), |x| device.store(x.view(), b)));
        // SAFETY: the caller's promise.
        Ok(stored.and_then(|()| unsafe { report(arguments, outcome) }))
    })
}

unsafe fn write_pivots(pivots: Integers, swaps: &[i32]) {
    // SAFETY: the caller's promise.
    swaps.iter().enumerate().for_each(|(index, &swap)| unsafe { pivots.set(index, swap.into()) });
}

unsafe fn read_pivots(pivots: Integers, len: usize) -> Vec<i32> {
    // SAFETY: the caller's promise.
    (0..len).map(|index| unsafe { pivots.get(index) } as i32).collect()
}

pub unsafe fn getrs<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (trans, n, count) =
            (transpose(arguments.trans(), 1)?, size(arguments.int(), 2)?, size(arguments.int(), 3)?);
        let (a, pivots) = (input::<T>(cx, arguments, [n, n], 5)?, arguments.integers());
        let b = output::<T>(cx, arguments, [n, count], 8)?;
        Ok(server.offer(&Sizes::of_solve(n, count, 2).workload::<T>(), |runtime| {
            let pivots = read_pivots(pivots, n);
            if !fits::<T>(runtime, n * (n + count))? {
                let outcome = by_tiles(&for_columns::<T>(runtime, n)?, |scope| {
                    let pivots = scope.input("the pivots", VectorRef::from_slice(&pivots))?;
                    scope.lu_solve(trans, scope.input("a", a)?, pivots, scope.output("b", b)?)
                })?;
                return Ok(outcome.map_err(final_error));
            }
            let device = Resident::on(runtime)?;
            let (mut x, pivots) = (device.load(b.view())?, Vector::from_slice(&device.blas, &pivots)?);
            device.blas.lu_solve(trans, &device.load(a)?, &pivots, &mut x)?;
            device.finish()?;
            Ok(device.store(x.view(), b))
        })?)
    }
}

pub unsafe fn getri<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let n = size(arguments.int(), 1)?;
        let (a, pivots) = (output::<T>(cx, arguments, [n, n], 3)?, arguments.integers());
        workspace::<T>(arguments, n, 6)?;
        require_diagonal(a.view())?;
        Ok(server.offer(&Sizes::of_solve(n, n, 2).workload::<T>(), |runtime| {
            let device = Resident::for_elements::<T>(runtime, 2 * n * n)?;
            let pivots = Vector::from_slice(&device.blas, &read_pivots(pivots, n))?;
            let mut inverse = Matrix::zeros(&device.blas, n, n)?;
            device.blas.lu_inverse(&device.load(a.view())?, &pivots, &mut inverse)?;
            device.finish()?;
            Ok(device.store(inverse.view(), a))
        })?)
    }
}

pub unsafe fn trtrs<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (triangle, trans, diag) =
            (flag(arguments.uplo(), 1)?, flag(arguments.trans(), 2)?, flag(arguments.diag(), 3)?);
        let (n, count) = (size(arguments.int(), 4)?, size(arguments.int(), 5)?);
        let (a, b) = (input::<T>(cx, arguments, [n, n], 7)?, output::<T>(cx, arguments, [n, count], 9)?);
        if diag == Diagonal::Stored {
            require_diagonal(a)?;
        }
        let (a, one) = (trans.of(diag.of(a.triangle(triangle))), T::from_re_im(1.0, 0.0));
        Ok(server.offer(&Sizes::of_solve(n, count, 1).workload::<T>(), |runtime| {
            let outcome =
                by_tiles(runtime, |scope| scope.trsm(Side::Left, one, scope.input("a", a)?, scope.output("b", b)?))?;
            Ok(outcome.map_err(final_error))
        })?)
    }
}
