//! Any other system, by tiles: by LU if it is square, and otherwise by QR.

use std::cmp::Ordering;

use warpblas::{Device, ErrorKind, Field, Handle, Layout, MatrixMut, MatrixRef, Transpose, VectorMut, VectorRef};

use super::{Solved, kind_of};
use crate::{Result, memory, tiled};

pub fn solve<T: Field>(
    name: &str,
    [a, b]: [MatrixRef<'_, T>; 2],
    x: MatrixMut<'_, T>,
    options: &tiled::Options,
) -> Result<Solved> {
    let (cpu, is_square, is_wide) = (Handle::new(&Device::cpu())?, a.rows() == a.cols(), a.rows() < a.cols());
    let tall = if is_wide { a.t() } else { a };
    let (rows, order) = (tall.rows(), tall.cols());
    let (mut factors, mut both) = (memory::zeros::<T>(rows * order)?, memory::zeros::<T>(rows * b.cols())?);
    let mut factors = MatrixMut::from_slice(&mut factors, Layout::col_major(rows, order))?;
    let mut both = MatrixMut::from_slice(&mut both, Layout::col_major(rows, b.cols()))?;
    cpu.copy(b, both.reborrow().block(..b.rows(), ..)?)?;
    // Those of QR stay as they start, and swap nothing.
    let (mut pivots, mut tau) = (Vec::from_iter((1..=order).map(|row| row as i32)), memory::zeros::<T>(order)?);
    let outcome = options.run(|scope| {
        let (factors, both) = (scope.output("the factors", &mut factors)?, scope.output("the solution", &mut both)?);
        scope.copy(scope.input(name, tall)?, factors)?;
        if is_square {
            let pivots = scope.output("the pivots", VectorMut::from_slice(&mut pivots))?;
            return scope.lu(factors, pivots).and_then(|()| scope.lu_solve(Transpose::No, factors, pivots, both));
        }
        let tau = scope.output("the reflectors", VectorMut::from_slice(&mut tau))?;
        scope.qr(factors, tau)?;
        scope.qr_solve(if is_wide { Transpose::Yes } else { Transpose::No }, factors, tau, both)
    });
    let zero = match kind_of(&outcome) {
        Some(ErrorKind::Singular { column }) => Some(column),
        _ => outcome.and(Ok(factors.view().diagonal().to_vec(&cpu)?))?.iter().position(|&value| value == T::default()),
    };
    if let Some(column) = zero {
        let (fault, dtype) = (if is_square { "is singular" } else { "does not have full rank" }, T::NAME);
        return Err(
            format!("{name} {fault} in {dtype}: its factor has a zero in column {column}, counted from 0").into()
        );
    }
    cpu.copy(both.view().block(..a.cols(), ..)?, x)?;

    let mut top = factors.block(..order, ..)?;
    if !is_square && order > 1 {
        // `r` has the matrix's singular values, and without the reflectors below it is its own LU factorisation.
        let zeros = [T::default()];
        let zeros = MatrixRef::from_slice(&zeros, Layout::strided(order - 1, order - 1, 0, 0))?;
        cpu.copy(zeros, top.reborrow().block(1.., ..order - 1)?.lower())?;
    }
    let norm = cpu.one_norm(if is_square { a } else { top.view() })?;
    let condition = cpu.lu_condition(top.view(), VectorRef::from_slice(&pivots), norm)?.into();
    let method = match a.rows().cmp(&a.cols()) {
        Ordering::Equal => "LU with partial pivoting",
        Ordering::Less => "minimum norm, by QR",
        Ordering::Greater => "least squares, by QR",
    };
    Ok(Solved { method, condition })
}
