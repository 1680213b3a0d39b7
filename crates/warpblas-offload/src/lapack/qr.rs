//! QR, and least squares. A unitary routine on a real type is the orthogonal one.

use warpblas::c_support::{qr_apply_by_tiles, qr_form_q_by_tiles};
use warpblas::tiles::Tiled;
use warpblas::{Field, Layout, Matrix, MatrixMut, Side, Transpose, VectorMut, VectorRef};
use warpblas_classic::arguments::{flag, is_complex, size};
use warpblas_classic::{Context, Outcome};

use super::resident::{Resident, Sizes, by_tiles, final_error, fits, for_columns};
use super::{input, is_zero, output, report, require_diagonal, singular, transpose, workspace};
use crate::arguments::Arguments;
use crate::server::Server;

/// The next argument: the factors of `len` reflectors.
unsafe fn taus<'a, T: Field>(cx: &Context<'a>, arguments: &mut Arguments, len: usize) -> Outcome<MatrixMut<'a, T>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { cx.view_mut(arguments.pointer(), Layout::col_major(len, 1)) }?)
}

/// The next argument: no transpose, or the one that is the inverse of `q`.
unsafe fn adjoint_or_not<T: Field>(arguments: &mut Arguments, position: i32) -> Outcome<Transpose> {
    let adjoint = if is_complex::<T>() { Transpose::Adjoint } else { Transpose::Yes };
    // SAFETY: the caller's promise.
    let trans = transpose(unsafe { arguments.trans() }, position)?;
    flag((trans == Transpose::No || trans == adjoint).then_some(trans), position)
}

/// Of `count` reflectors of this length, applied to `lines` rows or columns.
fn sizes(len: usize, count: usize, lines: usize, pivots: usize) -> Sizes {
    let [len, count, lines] = [len, count, lines].map(|size| size as f64);
    // A factorisation applies each only to the columns after it.
    let applied = if pivots > 0 { lines - count / 2.0 } else { lines };
    Sizes { operations: 4.0 * (len - count / 3.0) * count * applied, moved: len * (2.0 * lines + count), pivots }
}

pub unsafe fn geqrf<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    let (a, tau) = unsafe {
        let [m, n] = [size(arguments.int(), 1)?, size(arguments.int(), 2)?];
        let operands = (output::<T>(cx, arguments, [m, n], 4)?, taus::<T>(cx, arguments, m.min(n))?);
        workspace::<T>(arguments, if m == 0 { 0 } else { n }, 7)?;
        operands
    };
    Ok(server.offer(&sizes(a.rows(), tau.rows(), a.cols(), tau.rows()).workload::<T>(), |runtime| {
        if !fits::<T>(runtime, a.rows() * a.cols())? {
            let outcome = by_tiles(&for_columns::<T>(runtime, a.rows())?, |scope| {
                scope.qr(scope.output("a", a)?, scope.output("tau", tau)?)
            })?;
            return Ok(outcome.map_err(final_error));
        }
        let device = Resident::on(runtime)?;
        let (mut factors, mut scales) = (device.load(a.view())?, Matrix::zeros(&device.blas, tau.rows(), 1)?);
        device.blas.qr(&mut factors, scales.view_mut().col(0)?)?;
        device.finish()?;
        Ok(device.store(scales.view(), tau).and_then(|()| device.store(factors.view(), a)))
    })?)
}

pub unsafe fn ungqr<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    let (a, tau) = unsafe {
        let m = size(arguments.int(), 1)?;
        let n = flag(Some(size(arguments.int(), 2)?).filter(|&n| n <= m), 2)?;
        let k = flag(Some(size(arguments.int(), 3)?).filter(|&k| k <= n), 3)?;
        let operands = (output::<T>(cx, arguments, [m, n], 5)?, taus::<T>(cx, arguments, k)?);
        workspace::<T>(arguments, n, 8)?;
        operands
    };
    Ok(server.offer(&sizes(a.rows(), tau.rows(), a.cols(), 0).workload::<T>(), |runtime| {
        if !fits::<T>(runtime, a.rows() * (a.cols() + tau.rows()))? {
            let outcome = by_tiles(&for_columns::<T>(runtime, a.rows())?, |scope| {
                qr_form_q_by_tiles(scope, scope.output("a", a)?, scope.input("tau", tau.view())?)
            })?;
            return Ok(outcome.map_err(final_error));
        }
        let device = Resident::on(runtime)?;
        let (factors, scales) = (device.load(a.view().block(.., ..tau.rows())?)?, device.load(tau.view())?);
        let mut q = Matrix::zeros(&device.blas, a.rows(), a.cols())?;
        device.blas.qr_form_q(&factors, scales.col(0)?, &mut q)?;
        device.finish()?;
        Ok(device.store(q.view(), a))
    })?)
}

pub unsafe fn unmqr<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let (side, trans) = (flag(arguments.side(), 1)?, adjoint_or_not::<T>(arguments, 2)?);
        let [m, n] = [size(arguments.int(), 3)?, size(arguments.int(), 4)?];
        let (len, lines) = if side == Side::Left { (m, n) } else { (n, m) };
        let k = flag(Some(size(arguments.int(), 5)?).filter(|&k| k <= len), 5)?;
        let (a, tau) = (input::<T>(cx, arguments, [len, k], 7)?, taus::<T>(cx, arguments, k)?);
        let c = output::<T>(cx, arguments, [m, n], 10)?;
        workspace::<T>(arguments, lines, 12)?;
        Ok(server.offer(&sizes(len, k, lines, 0).workload::<T>(), |runtime| {
            if !fits::<T>(runtime, len * (k + lines))? {
                let outcome = by_tiles(&for_columns::<T>(runtime, len)?, |scope| {
                    let operands = [scope.input("a", a)?, scope.input("tau", tau.view())?, scope.output("c", c)?];
                    qr_apply_by_tiles(scope, side, trans != Transpose::No, operands)
                })?;
                return Ok(outcome.map_err(final_error));
            }
            let device = Resident::on(runtime)?;
            let (factors, scales, mut product) = (device.load(a)?, device.load(tau.view())?, device.load(c.view())?);
            device.blas.qr_apply(side, trans, &factors, scales.col(0)?, &mut product)?;
            device.finish()?;
            Ok(device.store(product.view(), c))
        })?)
    }
}

/// LAPACK stores the LQ factors of a wide matrix as the transpose of the QR factors of its transpose.
pub unsafe fn gels<T: Field>(server: &Server, cx: &Context, arguments: &mut Arguments) -> Outcome {
    // SAFETY: the caller's promise.
    let (trans, a, b) = unsafe {
        let trans = adjoint_or_not::<T>(arguments, 1)?;
        let [m, n, count] = [size(arguments.int(), 2)?, size(arguments.int(), 3)?, size(arguments.int(), 4)?];
        let (a, b) = (output::<T>(cx, arguments, [m, n], 6)?, output::<T>(cx, arguments, [m.max(n), count], 8)?);
        workspace::<T>(arguments, m.min(n) + m.min(n).max(count), 10)?;
        (trans, a, b)
    };
    let (order, is_wide) = (a.rows().min(a.cols()), a.rows() < a.cols());
    // The adjoint of a wide `a` is the conjugate of what is factored, and so are its factors.
    let (is_conjugated, trans) = match trans {
        _ if !is_wide => (false, trans),
        Transpose::No => (false, Transpose::Yes),
        _ => (true, Transpose::No),
    };
    Ok(server.offer(&sizes(b.rows(), order, order + b.cols(), order).workload::<T>(), |runtime| {
        let elements = b.rows() * (order + b.cols());
        if order > 0 && b.cols() > 0 && !fits::<T>(runtime, elements)? {
            let runtime = &for_columns::<T>(runtime, b.rows())?;
            let (mut a, mut tau) = (if is_wide { a.t() } else { a }, vec![T::default(); order]);
            // SAFETY: the caller's promise.
            if (0..a.rows()).all(|row| unsafe { is_zero(a.view(), [row, 0]) }) {
                // LAPACK has an answer of its own if the whole matrix is zero, and can still be asked.
                return Ok(Err(singular(0)));
            }
            let factored = by_tiles(runtime, |scope| {
                scope.qr(scope.output("a", a.reborrow())?, scope.output("tau", VectorMut::from_slice(&mut tau))?)
            })?;
            // SAFETY: the caller's promise.
            let solved = factored.and_then(|()| unsafe { require_diagonal(a.view()) }).and_then(|()| {
                by_tiles(runtime, |scope| {
                    let factors = [scope.input("a", a.view())?, scope.input("tau", VectorRef::from_slice(&tau))?];
                    let [a, tau] = if is_conjugated { factors.map(Tiled::conj) } else { factors };
                    scope.qr_solve(trans, a, tau, scope.output("b", b)?)
                })?
            });
            // SAFETY: the caller's promise.
            return Ok(unsafe { report(arguments, solved) });
        }
        let device = Resident::for_elements::<T>(runtime, elements)?;
        if order == 0 || b.cols() == 0 {
            return Ok(device.store(Matrix::zeros(&device.blas, b.rows(), b.cols())?.view(), b));
        }
        let (mut factors, mut tau) = (device.load(a.view())?, Matrix::zeros(&device.blas, order, 1)?);
        let mut tall = if is_wide { factors.view_mut().t() } else { factors.view_mut() };
        device.blas.qr(tall.reborrow(), tau.view_mut().col(0)?)?;
        if let Some(column) = tall.view().diagonal().to_vec(&device.blas)?.iter().position(|&r| r == T::default()) {
            return Ok(Err(singular(column)));
        }
        let (mut x, tall, scales) = (device.load(b.view())?, tall.view(), tau.view());
        let (tall, scales) = if is_conjugated { (tall.conj(), scales.conj()) } else { (tall, scales) };
        device.blas.qr_solve(trans, tall, scales.col(0)?, &mut x)?;
        device.finish()?;
        Ok(device.store(factors.view(), a).and_then(|()| device.store(x.view(), b)))
    })?)
}
