//! The short way for small and narrow calls on the CPU: from the arguments straight to [`warpblas_cpu::direct`].
//!
//! Each routine has the name and the arguments of its twin in `warpblas-classic`, and the same safety contract. It
//! gives `None`, having changed nothing, for a call that is large, illegal or unusual, and the twin then takes that.

#![allow(clippy::too_many_arguments, reason = "the signatures are BLAS's")]

pub mod level1;
pub mod level2;
pub mod level3;

use warpblas::{Field, Triangle};
use warpblas_classic::{Diag, Diagonal, Int, MULTIPLY, Order, Trans, Transpose, Uplo, first};
use warpblas_core::{Operand, Structure};
use warpblas_cpu::direct::{Action, Direct};

pub trait Number: Field + Direct {
    #[inline(always)]
    fn real(value: impl Into<f64>) -> Self {
        Self::from_re_im(value.into(), 0.0)
    }

    #[inline(always)]
    fn conj(self) -> Self {
        let (re, im) = self.to_re_im();
        Self::from_re_im(re, -im)
    }

    /// An alpha of zero has rules of its own.
    #[inline(always)]
    fn nonzero(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

impl<T: Field + Direct> Number for T {}

/// A size, which must not be zero.
#[inline(always)]
fn size(size: Int) -> Option<usize> {
    (size > 0).then_some(size as usize)
}

#[inline(always)]
fn action(solves: bool) -> Action {
    if solves == MULTIPLY { Action::Multiply } else { Action::Solve }
}

/// A column.
#[inline(always)]
fn vector<T: Number>(x: *const T, len: usize, inc: Int) -> Option<Operand> {
    let start = x.wrapping_offset(first(len, inc as isize));
    (inc != 0).then(|| Operand::strided(start as u64, T::DTYPE, [len, 1], [inc as isize, 0]))
}

#[inline(always)]
fn matrix<T: Number>(order: Order, a: *const T, [rows, cols]: [usize; 2], ld: Int) -> Option<Operand> {
    let (run, strides) = if order == Order::ColumnMajor { (rows, [1, ld as isize]) } else { (cols, [ld as isize, 1]) };
    (ld >= run as Int && !a.is_null()).then(|| Operand::strided(a as u64, T::DTYPE, [rows, cols], strides))
}

#[inline(always)]
fn half<T: Number>(order: Order, a: *const T, uplo: Uplo, n: usize, ld: Int) -> Option<Operand> {
    Some(Operand { structure: Structure::GENERAL.restricted_to(uplo?), ..matrix(order, a, [n, n], ld)? })
}

#[inline(always)]
fn band<T: Number>(order: Order, a: *const T, shape: [usize; 2], [below, above]: [Int; 2], ld: Int) -> Option<Operand> {
    let structure = Structure { below: below.try_into().ok()?, above: above.try_into().ok()?, ..Structure::GENERAL };
    let step = ld as isize - 1;
    let (skipped, strides) = if order == Order::ColumnMajor { (above, [1, step]) } else { (below, [step, 1]) };
    let start = a.wrapping_add(skipped as usize) as u64;
    (ld > below + above).then(|| Operand { structure, ..Operand::strided(start, T::DTYPE, shape, strides) })
}

#[inline(always)]
fn half_band<T: Number>(order: Order, a: *const T, uplo: Uplo, n: usize, k: Int, ld: Int) -> Option<Operand> {
    band(order, a, [n, n], if uplo? == Triangle::Lower { [k, 0] } else { [0, k] }, ld)
}

#[inline(always)]
fn packed<T: Number>(order: Order, a: *const T, uplo: Uplo, n: usize) -> Option<Operand> {
    let by_columns = order == Order::ColumnMajor;
    let triangle = if (uplo? == Triangle::Lower) == by_columns { Triangle::Lower } else { Triangle::Upper };
    let a = Operand::packed(a as u64, T::DTYPE, n, triangle);
    Some(if by_columns { a } else { a.t() })
}

#[inline(always)]
fn transposed(a: Operand, trans: Trans) -> Option<Operand> {
    Some(match trans? {
        Transpose::No => a,
        Transpose::Yes => a.t(),
        Transpose::Conjugate => a.t().conj(),
    })
}

#[inline(always)]
fn triangle(a: Operand, trans: Trans, diag: Diag) -> Option<Operand> {
    transposed(Operand { structure: Structure { unit_diagonal: diag? == Diagonal::Unit, ..a.structure }, ..a }, trans)
}
