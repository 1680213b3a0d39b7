//! Flags and integers, and their checks. A position counts from one in the Fortran routine's arguments.

use warpblas::structure::{Structure, Triangular};
use warpblas::{Element, Error, MatrixRef, Side, Triangle};

/// A size, a leading dimension or an increment, as the caller gave it.
pub type Int = i64;
/// A flag as the caller gave it: `None` if it is not one of the legal values.
pub type Trans = Option<Transpose>;
pub type Uplo = Option<Triangle>;
pub type Diag = Option<Diagonal>;
pub type Sided = Option<Side>;

pub type Outcome<R = ()> = Result<R, Failure>;

pub enum Failure {
    /// The first illegal argument. Nothing was changed.
    Argument(i32),
    /// The arguments were legal, but the call failed.
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transpose {
    No,
    Yes,
    Conjugate,
}

impl Transpose {
    /// The shape of `op(a)` from that of `a`, or the other way round.
    #[inline]
    pub fn shape(self, [rows, cols]: [usize; 2]) -> [usize; 2] {
        if self == Self::No { [rows, cols] } else { [cols, rows] }
    }

    pub fn of<T: Element, S: Structure>(self, a: MatrixRef<'_, T, S>) -> MatrixRef<'_, T, S> {
        match self {
            Self::No => a,
            Self::Yes => a.t(),
            Self::Conjugate => a.adjoint(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Diagonal {
    Stored,
    Unit,
}

impl Diagonal {
    pub fn of<T: Element>(self, a: MatrixRef<'_, T, Triangular>) -> MatrixRef<'_, T, Triangular> {
        if self == Self::Unit { a.unit_diagonal() } else { a }
    }
}

pub fn flag<F>(flag: Option<F>, position: i32) -> Outcome<F> {
    flag.ok_or(Failure::Argument(position))
}

pub fn size(size: Int, position: i32) -> Outcome<usize> {
    flag(size.try_into().ok(), position)
}

/// The distance between runs of `len` elements.
pub fn leading(ld: Int, len: usize, position: i32) -> Outcome<isize> {
    flag(isize::try_from(ld).ok().filter(|&ld| ld >= 1 && ld as usize >= len), position)
}

/// An increment at level 2, where zero is illegal.
pub fn increment(increment: Int, position: i32) -> Outcome<isize> {
    flag(isize::try_from(increment).ok().filter(|&increment| increment != 0), position)
}

/// Whether `T` has an imaginary part.
pub const fn is_complex<T: Element>() -> bool {
    size_of::<T>() > size_of::<T::Real>()
}
