//! Level 2: matrices and vectors.

use warpblas_core::{Coefficient, Mirror, Op, Operand};

use super::Side;
use crate::handle::Call;
use crate::structure::{Hermitian, Structure, Symmetric, Triangular};
use crate::view::View;
use crate::{Element, Field, Handle, MatrixMut, MatrixRef, Result, Scalar, VectorMut, VectorRef};

/// # Level 2
///
/// Band and packed matrices go to the same routines as full ones; see [`structure`](crate::structure).
impl Handle {
    /// `y = alpha a x + beta y`, for an `a` of any structure. With no columns in `a`, `y = beta y`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// // A tridiagonal matrix, a diagonal to a row.
    /// let diagonals = Matrix::from_row_major(&blas, 3, 3, &[0.0, -1.0, -1.0, 2.0, 2.0, 2.0, -1.0, -1.0, 0.0])?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[1.0, 1.0, 1.0])?, Vector::zeros(&blas, 3)?);
    /// blas.gemv(1.0, diagonals.view().as_band(3, 1, 1)?, &x, 0.0, &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [1.0, 0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×n, `x` has n elements and `y` has m. A symmetric or Hermitian `a` must be
    /// square. Also [those of every routine](Self#errors).
    #[doc(alias("sgemv", "dgemv", "cgemv", "zgemv", "gbmv", "sgbmv", "dgbmv", "cgbmv", "zgbmv"))]
    pub fn gemv<'a, T: Element, S: Structure>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T, S>>,
        x: impl Into<VectorRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        y: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        self.times_vector("gemv", [alpha.into(), beta.into()], [a.into().view, x.into().view, y.into().view])
    }

    /// `y = alpha a x + beta y`, for a symmetric `a`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0, f32::NAN, 2.0, 3.0])?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[1.0, 10.0])?, Vector::zeros(&blas, 2)?);
    /// blas.symv(1.0, a.lower().symmetric(), &x, 0.0, &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [21.0, 32.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n, and `x` and `y` have n elements. Also [those of every routine](Self#errors).
    #[doc(alias("ssymv", "dsymv", "csymv", "zsymv", "sbmv", "ssbmv", "dsbmv", "spmv", "sspmv", "dspmv"))]
    pub fn symv<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Symmetric>,
        x: impl Into<VectorRef<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        self.times_vector("symv", [alpha.into(), beta.into()], [a.view, x.into().view, y.into().view])
    }

    /// `y = alpha a x + beta y`, for a Hermitian `a`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let packed = Vector::from_slice(&blas, &[one, i, one])?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[one, one])?, Vector::zeros(&blas, 2)?);
    /// blas.hemv(1.0, packed.view().as_packed(2, Triangle::Lower)?.hermitian(), &x, 0.0, &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [one - i, one + i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n, and `x` and `y` have n elements. Also [those of every routine](Self#errors).
    #[doc(alias("chemv", "zhemv", "hbmv", "chbmv", "zhbmv", "hpmv", "chpmv", "zhpmv"))]
    pub fn hemv<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Hermitian>,
        x: impl Into<VectorRef<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        self.times_vector("hemv", [alpha.into(), beta.into()], [a.view, x.into().view, y.into().view])
    }

    /// `x = a x`, for a triangular `a`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut x = Vector::from_slice(&blas, &[1.0, 10.0])?;
    /// blas.trmv(a.upper(), &mut x)?;
    /// assert_eq!(x.to_vec(&blas)?, [21.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n and `x` has n elements. Also [those of every routine](Self#errors).
    #[doc(alias("strmv", "dtrmv", "ctrmv", "ztrmv", "tbmv", "stbmv", "dtbmv", "ctbmv", "ztbmv"))]
    #[doc(alias("tpmv", "stpmv", "dtpmv", "ctpmv", "ztpmv"))]
    pub fn trmv<'a, T: Field>(&'a self, a: MatrixRef<'a, T, Triangular>, x: impl Into<VectorMut<'a, T>>) -> Result<()> {
        Call::new(self, "trmv").apply(Op::TriangularProduct, Side::Left, Coefficient::ONE, a.view, ("x", x.into().view))
    }

    /// `x = a⁻¹ x`, for a triangular `a`. A singular one is not an error: it gives infinities or NaNs.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut x = Vector::from_slice(&blas, &[1.0, 10.0])?;
    /// blas.trsv(a.lower().unit_diagonal(), &mut x)?;
    /// assert_eq!(x.to_vec(&blas)?, [1.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n and `x` has n elements. Also [those of every routine](Self#errors).
    #[doc(alias("strsv", "dtrsv", "ctrsv", "ztrsv", "tbsv", "stbsv", "dtbsv", "ctbsv", "ztbsv"))]
    #[doc(alias("tpsv", "stpsv", "dtpsv", "ctpsv", "ztpsv"))]
    pub fn trsv<'a, T: Field>(&'a self, a: MatrixRef<'a, T, Triangular>, x: impl Into<VectorMut<'a, T>>) -> Result<()> {
        Call::new(self, "trsv").apply(Op::Solve, Side::Left, Coefficient::ONE, a.view, ("x", x.into().view))
    }

    /// `a += alpha x yᵀ`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, y) = (Vector::from_slice(&blas, &[1.0f32, 2.0])?, Vector::from_slice(&blas, &[3.0, 4.0])?);
    /// let mut a = Matrix::zeros(&blas, 2, 2)?;
    /// blas.ger(1.0, &x, &y, &mut a)?;
    /// assert_eq!(a.to_row_major(&blas)?, [3.0, 4.0, 6.0, 8.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×n, `x` has m elements and `y` has n. Also [those of every routine](Self#errors).
    #[doc(alias("sger", "dger", "geru", "cgeru", "zgeru"))]
    pub fn ger<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.outer("ger", alpha.into(), [x.into().view, y.into().view, a.into().view])
    }

    /// `a += alpha x yᴴ`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (x, mut a) = (Vector::from_slice(&blas, &[one, i])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.gerc(1.0, &x, &x, &mut a)?;
    /// assert_eq!(a.to_row_major(&blas)?, [one, -i, i, one]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×n, `x` has m elements and `y` has n. Also [those of every routine](Self#errors).
    #[doc(alias("cgerc", "zgerc"))]
    pub fn gerc<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.outer("gerc", alpha.into(), [x.into().view, y.into().conj().view, a.into().view])
    }

    /// One triangle of `a += alpha x xᵀ`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, mut a) = (Vector::from_slice(&blas, &[1.0f32, 2.0])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.syr(1.0, &x, a.view_mut().upper())?;
    /// assert_eq!(a.to_row_major(&blas)?, [1.0, 2.0, 0.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n and `x` has n elements. `Unsupported` for a band. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("ssyr", "dsyr", "csyr", "zsyr", "spr", "sspr", "dspr"))]
    pub fn syr<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        self.mirrored_outer("syr", Mirror::Symmetric, alpha.into(), x.into().view, None, a.into().view)
    }

    /// One triangle of the Hermitian `a += alpha x xᴴ`, with a real `alpha`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (x, mut packed) = (Vector::from_slice(&blas, &[one, i])?, Vector::zeros(&blas, 3)?);
    /// blas.her(1.0, &x, packed.view_mut().as_packed(2, Triangle::Lower)?)?;
    /// assert_eq!(packed.to_vec(&blas)?, [one, i, one]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n and `x` has n elements. `Unsupported` for a band. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("cher", "zher", "hpr", "chpr", "zhpr"))]
    pub fn her<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Real>>,
        x: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        self.mirrored_outer("her", Mirror::Hermitian, alpha.into(), x.into().view, None, a.into().view)
    }

    /// One triangle of `a += alpha x yᵀ + alpha y xᵀ`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, y) = (Vector::from_slice(&blas, &[1.0f32, 2.0])?, Vector::from_slice(&blas, &[3.0, 4.0])?);
    /// let mut a = Matrix::zeros(&blas, 2, 2)?;
    /// blas.syr2(1.0, &x, &y, a.view_mut().lower())?;
    /// assert_eq!(a.to_row_major(&blas)?, [6.0, 0.0, 10.0, 16.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n, and `x` and `y` have n elements. `Unsupported` for a band. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("ssyr2", "dsyr2", "csyr2", "zsyr2", "spr2", "sspr2", "dspr2"))]
    pub fn syr2<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        self.mirrored_outer("syr2", Mirror::Symmetric, alpha.into(), x.into().view, Some(y.into().view), a.into().view)
    }

    /// One triangle of the Hermitian `a += alpha x yᴴ + conj(alpha) y xᴴ`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (x, y) = (Vector::from_slice(&blas, &[one, i])?, Vector::from_slice(&blas, &[one, one])?);
    /// let mut packed = Vector::zeros(&blas, 3)?;
    /// blas.her2(1.0, &x, &y, packed.view_mut().as_packed(2, Triangle::Lower)?)?;
    /// assert_eq!(packed.to_vec(&blas)?, [one + one, one + i, i - i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×n, and `x` and `y` have n elements. `Unsupported` for a band. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("cher2", "zher2", "hpr2", "chpr2", "zhpr2"))]
    pub fn her2<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        a: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        self.mirrored_outer("her2", Mirror::Hermitian, alpha.into(), x.into().view, Some(y.into().view), a.into().view)
    }
}

impl Handle {
    fn times_vector<'a, T>(
        &'a self,
        routine: &'static str,
        [alpha, beta]: [Scalar<'a, T>; 2],
        [a, x, y]: [View<'a>; 3],
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled(routine, alpha, beta);
        call.multiply(alpha, [&("a", a), &("x", x)], beta, &("y", y), self.is_batch_invariant())
    }

    fn outer<'a, T>(&'a self, routine: &'static str, alpha: Scalar<'a, T>, [x, y, a]: [View<'a>; 3]) -> Result<()> {
        let mut call = Call::new(self, routine);
        let alpha = call.coefficient("alpha", alpha);
        call.multiply(alpha, [&("x", x), &("y'", y.map(Operand::t))], Coefficient::ONE, &("a", a), false)
    }

    fn mirrored_outer<'a, T>(
        &'a self,
        routine: &'static str,
        mirror: Mirror,
        alpha: Scalar<'a, T>,
        x: View<'a>,
        y: Option<View<'a>>,
        a: View<'a>,
    ) -> Result<()> {
        let mut call = Call::new(self, routine);
        let alpha = call.coefficient("alpha", alpha);
        let (name, right) = y.map_or(("x'", x), |y| ("y'", y));
        let right = right.map(|right| if mirror == Mirror::Hermitian { right.t().conj() } else { right.t() });
        call.update(alpha, [("x", x), (name, right)], Coefficient::ONE, ("a", a), mirror, y.is_some())
    }
}
