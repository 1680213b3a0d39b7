//! LAPACK's LU, Cholesky and QR factorisations, and their solves.

mod cholesky;
mod lu;
mod qr;
mod resident;

use warpblas::{Error, ErrorKind, Field, MatrixMut, MatrixRef, Result};
use warpblas_classic::arguments::flag;
use warpblas_classic::{Context, Int, Outcome, Trans, Transpose};

pub use self::cholesky::{posv, potrf, potrs};
pub use self::lu::{gesv, getrf, getri, getrs, trtrs};
pub use self::qr::{gels, geqrf, ungqr, unmqr};
use crate::arguments::Arguments;

/// The position that stands for a query of the workspace's size. The original must answer that, since it may yet get
/// the call itself.
pub const QUERY: i32 = -1;

/// LAPACK's `info` for an error that is the matrix's own.
pub fn info_of(error: &Error) -> Option<Int> {
    match error.kind() {
        ErrorKind::NotPositiveDefinite { column } | ErrorKind::Singular { column } => Some(column as Int + 1),
        _ => None,
    }
}

/// The next two arguments: a matrix, and its leading dimension, which has this position.
unsafe fn input<'a, T: Field>(
    cx: &Context<'a>,
    arguments: &mut Arguments,
    shape: [usize; 2],
    position: i32,
) -> Outcome<MatrixRef<'a, T>> {
    // SAFETY: the caller's promise.
    unsafe { cx.matrix(arguments.pointer(), shape, (arguments.int(), position)) }
}

/// The same for one that is written.
unsafe fn output<'a, T: Field>(
    cx: &Context<'a>,
    arguments: &mut Arguments,
    shape: [usize; 2],
    position: i32,
) -> Outcome<MatrixMut<'a, T>> {
    // SAFETY: the caller's promise.
    unsafe { cx.matrix_mut(arguments.pointer(), shape, (arguments.int(), position)) }
}

/// The next two arguments: a workspace, which we have no use for, and its size, which has this position.
unsafe fn workspace<T: Field>(arguments: &mut Arguments, least: usize, position: i32) -> Outcome {
    // SAFETY: the caller's promise, and a legal workspace has an element.
    unsafe {
        let (work, size, least) = (arguments.pointer::<T>(), arguments.int(), least.max(1));
        flag((size == -1 || size >= least as Int).then_some(()), position)?;
        work.write_unaligned(T::from_re_im(least as f64, 0.0));
        flag((size != -1).then_some(()), QUERY)
    }
}

fn transpose(trans: Trans, position: i32) -> Outcome<warpblas::Transpose> {
    Ok(match flag(trans, position)? {
        Transpose::No => warpblas::Transpose::No,
        Transpose::Yes => warpblas::Transpose::Yes,
        Transpose::Conjugate => warpblas::Transpose::Adjoint,
    })
}

/// Of an element of a matrix in host memory.
unsafe fn is_zero<T: Field>(a: MatrixRef<'_, T>, [row, col]: [usize; 2]) -> bool {
    let (down, across) = a.strides();
    // SAFETY: the caller's promise.
    unsafe { a.as_ptr().offset(row as isize * down + col as isize * across).read_unaligned() == T::default() }
}

/// Refuses a triangle in host memory that has a zero on its diagonal.
unsafe fn require_diagonal<T: Field>(a: MatrixRef<'_, T>) -> Result<()> {
    // SAFETY: the caller's promise.
    let zero = (0..a.rows().min(a.cols())).find(|&index| unsafe { is_zero(a, [index; 2]) });
    zero.map_or(Ok(()), |column| Err(singular(column)))
}

fn singular(column: usize) -> Error {
    Error::new(ErrorKind::Singular { column }, "the matrix is singular")
}

/// Sets `info` for an outcome that comes after the caller's matrices have changed, when the original cannot be asked.
unsafe fn report(arguments: &Arguments, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| {
        // SAFETY: the caller's promise.
        info_of(&error).map(|info| unsafe { arguments.set_info(info) }).ok_or_else(|| resident::final_error(error))
    })
}
