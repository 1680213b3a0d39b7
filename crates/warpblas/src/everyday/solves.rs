//! Systems, inverses and least squares, with no pivots or reflectors in sight.

use std::fmt;

use super::{Arithmetic, handle_for, real, result_like};
use crate::structure::{General, Solvable, Triangular};
use crate::{Error, ErrorKind, Field, Handle, Layout, Matrix, MatrixRef, Result, Side, Transpose, Vector};

/// The LU factors of a square matrix that is not singular, for solving with it again and again.
///
/// It runs on the thread's [default handle](Handle::default_for) for the matrix's device.
///
/// ```
/// # use warpblas::*;
/// let blas = Handle::current()?;
/// let lu = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 4.0, 2.0, 2.0])?.lu()?;
/// let b = Vector::from_slice(&blas, &[9.0, 6.0])?;
/// assert_eq!(lu.solve(&b)?.to_string(), "[1, 2]");
/// assert_eq!(lu.log_determinant()?.0, -1.0);
/// assert!(lu.condition()? < 10.0);
/// # Ok::<(), Error>(())
/// ```
pub struct Lu<T> {
    factors: Matrix<T>,
    pivots: Vector<i32>,
    /// The one-norm of the matrix.
    norm: f64,
}

/// The QR factors of a matrix of any shape.
///
/// It runs on the thread's [default handle](Handle::default_for) for the matrix's device.
///
/// ```
/// # use warpblas::*;
/// let blas = Handle::current()?;
/// let qr = Matrix::from_col_major(&blas, 2, 1, &[0.0, 2.0])?.qr()?;
/// assert_eq!((qr.q()?.to_col_major(&blas)?, qr.r()?.to_col_major(&blas)?), (vec![0.0, -1.0], vec![-2.0]));
/// assert_eq!(qr.solve(&Vector::from_slice(&blas, &[1.0, 6.0])?)?.to_string(), "[3]");
/// # Ok::<(), Error>(())
/// ```
pub struct Qr<T> {
    factors: Matrix<T>,
    tau: Vector<T>,
}

/// A copy by columns, which is how the panels are quickest, in the first rows of a matrix with so many.
fn copy_in<T: Field>(blas: &Handle, a: MatrixRef<'_, T>, rows: usize) -> Result<Matrix<T>> {
    let mut copy = match rows == a.rows() {
        true => Matrix::unwritten(blas, Layout::col_major(rows, a.cols())),
        false => Matrix::zeros(blas, rows, a.cols()),
    }?;
    blas.copy(a, copy.view_mut().block(..a.rows(), ..)?)?;
    Ok(copy)
}

/// The handle for a system with this matrix, which the right-hand side must fit.
fn handle_to_solve<T: Field>(operation: &str, left: MatrixRef<'_, T>, right: MatrixRef<'_, T>) -> Result<Handle> {
    let fault = (left.rows() != right.rows()).then_some("they must have as many rows as each other");
    handle_for(operation, [left.view, right.view], fault)
}

/// The first rows.
fn shortened<T: Field>(blas: &Handle, all: Matrix<T>, rows: usize) -> Result<Matrix<T>> {
    if rows == all.rows() { Ok(all) } else { copy_in(blas, all.block(..rows, ..)?, rows) }
}

impl<T: Field> Lu<T> {
    /// The matrix or vector `x` for which `a x = right`.
    pub fn solve<R: Arithmetic<Element = T, Structure = General>>(&self, right: R) -> Result<R::Owned> {
        self.solve_with(Transpose::No, right)
    }

    /// The same with the transpose or the adjoint of `a`.
    pub fn solve_with<R>(&self, transpose: Transpose, right: R) -> Result<R::Owned>
    where
        R: Arithmetic<Element = T, Structure = General>,
    {
        let blas = handle_to_solve("solve", self.factors.view(), right.operand())?;
        let mut x = copy_in(&blas, right.operand(), self.factors.rows())?;
        blas.lu_solve(transpose, &self.factors, &self.pivots, &mut x)?;
        Ok(R::owned(x))
    }

    /// The inverse of `a`.
    pub fn inverse(&self) -> Result<Matrix<T>> {
        let blas = Handle::default_for(self.factors.device())?;
        let mut inverse = Matrix::unwritten(&blas, self.factors.layout())?;
        blas.lu_inverse(&self.factors, &self.pivots, &mut inverse)?;
        Ok(inverse)
    }

    /// The sign of the determinant, and the logarithm of its magnitude.
    pub fn log_determinant(&self) -> Result<(T, T::Real)> {
        Handle::default_for(self.factors.device())?.lu_log_determinant(&self.factors, &self.pivots)
    }

    /// [An estimate](Handle::lu_condition) of the condition number in the one-norm. A solution may lose as many digits as that has.
    pub fn condition(&self) -> Result<T::Real> {
        Handle::default_for(self.factors.device())?.lu_condition(&self.factors, &self.pivots, real(self.norm))
    }
}

impl<T: Field> Qr<T> {
    /// The m×min(m, n) factor with orthonormal columns.
    pub fn q(&self) -> Result<Matrix<T>> {
        let blas = Handle::default_for(self.factors.device())?;
        let mut q = Matrix::unwritten(&blas, Layout::col_major(self.factors.rows(), self.tau.len()))?;
        blas.qr_form_q(&self.factors, &self.tau, &mut q)?;
        Ok(q)
    }

    /// The min(m, n)×n factor with zeros below its diagonal.
    pub fn r(&self) -> Result<Matrix<T>> {
        let (blas, rows) = (Handle::default_for(self.factors.device())?, self.tau.len());
        let mut r = Matrix::zeros(&blas, rows, self.factors.cols())?;
        blas.copy(self.factors.block(..rows, ..)?.upper(), r.view_mut().upper())?;
        Ok(r)
    }

    /// The matrix or vector `x` that minimises the norm of `a x - right`.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` if `a` is wide, and [`Singular`](ErrorKind::Singular) if the diagonal of `r` has a zero.
    pub fn solve<R: Arithmetic<Element = T, Structure = General>>(&self, right: R) -> Result<R::Owned> {
        let blas = handle_to_solve("solve", self.factors.view(), right.operand())?;
        let mut x = copy_in(&blas, right.operand(), self.factors.rows())?;
        blas.qr_solve(Transpose::No, &self.factors, &self.tau, &mut x)?;
        blas.require_full_rank("solve", self.factors.view())?;
        shortened(&blas, x, self.factors.cols()).map(R::owned)
    }
}

// One method serves both structures, as two of one name would make the path `MatrixRef::solve` ambiguous.
impl<T: Field, S: Solvable> MatrixRef<'_, T, S> {
    /// The matrix or vector `x` for which `self x = right`, on the thread's [default handle](Handle::default_for).
    ///
    /// A general matrix is copied, and factored by LU with partial pivoting. A triangle is used as it is, and a singular
    /// one gives infinities or NaNs.
    ///
    /// ```
    /// # use warpblas::*;
    /// let blas = Handle::current()?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0, 4.0, 2.0, 2.0])?;
    /// let b = Vector::from_slice(&blas, &[9.0, 6.0])?;
    /// assert_eq!(a.solve(&b)?.to_string(), "[1, 2]");
    /// assert_eq!(a.lower().solve(&b)?.to_string(), "[9, -6]");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless it is square and `right` has as many rows, and [`Singular`](ErrorKind::Singular) if a
    /// pivot of a general matrix is exactly zero.
    #[doc(alias("gesv", "sgesv", "dgesv", "cgesv", "zgesv"))]
    pub fn solve<R: Arithmetic<Element = T, Structure = General>>(self, right: R) -> Result<R::Owned> {
        if !self.view.operand.is_general() {
            return substitute(MatrixRef::of(self.view), right.operand()).map(R::owned);
        }
        let a = MatrixRef::<T>::of(self.view);
        handle_to_solve("solve", a, right.operand()).map(drop)?;
        a.factored("solve", 0.0)?.solve(right)
    }
}

fn substitute<T: Field>(left: MatrixRef<'_, T, Triangular>, right: MatrixRef<'_, T>) -> Result<Matrix<T>> {
    let fits = left.view.shape() == (right.rows(), right.rows());
    let fault = (!fits).then_some("left must be square, with as many rows as right");
    let blas = handle_for("solve", [left.view, right.view], fault)?;
    let mut x = result_like(&blas, &right.view.operand, right.rows(), right.cols())?;
    blas.copy(right, &mut x)?;
    blas.trsm(Side::Left, real::<T>(1.0), left, &mut x)?;
    Ok(x)
}

/// These run on the thread's [default handle](Handle::default_for), and work on a copy of the matrix.
impl<T: Field> MatrixRef<'_, T> {
    /// Its LU factors.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless it is square, and [`Singular`](ErrorKind::Singular) if a pivot is exactly zero. For a
    /// matrix that may be nearly singular, ask for the [condition](Lu::condition).
    pub fn lu(self) -> Result<Lu<T>> {
        self.factored("lu", Handle::default_for(self.device())?.one_norm(self)?.into())
    }

    /// Its inverse, with the errors of [`Self::lu`]. To solve a system, [`Self::solve`] is quicker and more accurate.
    pub fn inverse(self) -> Result<Matrix<T>> {
        self.factored("inverse", 0.0)?.inverse()
    }

    /// Its QR factors.
    pub fn qr(self) -> Result<Qr<T>> {
        let blas = Handle::default_for(self.device())?;
        let mut factors = copy_in(&blas, self, self.rows())?;
        let mut tau = Vector::unwritten(&blas, self.rows().min(self.cols()))?;
        blas.qr(&mut factors, &mut tau)?;
        Ok(Qr { factors, tau })
    }

    /// The matrix or vector `x` that minimises the norm of `self x - right`, by QR. For a wide matrix it is the
    /// solution of least norm.
    ///
    /// ```
    /// # use warpblas::*;
    /// let blas = Handle::current()?;
    /// let line = Matrix::from_row_major(&blas, 3, 2, &[1.0, 0.0, 1.0, 1.0, 1.0, 2.0])?;
    /// let fit = line.least_squares(&Vector::from_slice(&blas, &[1.0, 2.0, 6.0])?)?;
    /// assert_eq!(format!("{fit:.3}"), "[0.500, 2.500]");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `right` has as many rows, and [`Singular`](ErrorKind::Singular) as in
    /// [`Handle::least_squares`].
    pub fn least_squares<R: Arithmetic<Element = T, Structure = General>>(self, right: R) -> Result<R::Owned> {
        let blas = handle_to_solve("least_squares", self, right.operand())?;
        let mut a = match self.rows() >= self.cols() {
            true => copy_in(&blas, self, self.rows())?,
            false => copy_in(&blas, self.t(), self.cols())?.into_transpose(),
        };
        let mut x = copy_in(&blas, right.operand(), self.rows().max(self.cols()))?;
        blas.least_squares(&mut a, &mut x)?;
        shortened(&blas, x, self.cols()).map(R::owned)
    }

    /// The `norm` matters only if the user gets the factors.
    fn factored(self, operation: &str, norm: f64) -> Result<Lu<T>> {
        if self.rows() != self.cols() {
            let text = format_args!("the matrix is {}; it must be square, or else needs least squares", self.view);
            return Err(Error::new(ErrorKind::ShapeMismatch, text).during(operation));
        }
        let blas = Handle::default_for(self.device())?;
        let (mut factors, mut pivots) = (copy_in(&blas, self, self.rows())?, Vector::unwritten(&blas, self.rows())?);
        blas.lu(&mut factors, &mut pivots)?;
        Ok(Lu { factors, pivots, norm })
    }
}

impl<T: Field> Matrix<T> {
    /// As [`MatrixRef::solve`]: `x` for which `self x = right`, by LU with partial pivoting.
    pub fn solve<R: Arithmetic<Element = T, Structure = General>>(&self, right: R) -> Result<R::Owned> {
        self.view().solve(right)
    }

    /// As [`MatrixRef::lu`].
    pub fn lu(&self) -> Result<Lu<T>> {
        self.view().lu()
    }

    /// As [`MatrixRef::inverse`].
    pub fn inverse(&self) -> Result<Self> {
        self.view().inverse()
    }

    /// As [`MatrixRef::qr`].
    pub fn qr(&self) -> Result<Qr<T>> {
        self.view().qr()
    }

    /// As [`MatrixRef::least_squares`].
    pub fn least_squares<R: Arithmetic<Element = T, Structure = General>>(&self, right: R) -> Result<R::Owned> {
        self.view().least_squares(right)
    }
}

impl<T: Field> fmt::Debug for Lu<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.factors.view().view.describe("Lu", f)
    }
}

impl<T: Field> fmt::Debug for Qr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.factors.view().view.describe("Qr", f)
    }
}
