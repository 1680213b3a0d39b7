//! Level 3: matrices times matrices.

use warpblas_core::{Coefficient, Mirror, Op};

use super::Side;
use crate::handle::Call;
use crate::structure::{Hermitian, Structure, Symmetric, Triangular};
use crate::view::View;
use crate::{Element, Field, Handle, MatrixMut, MatrixRef, Result, Scalar};

/// # Level 3
///
/// With a zero `beta` the output is not read, and with a zero `alpha` the inputs are not, so a NaN
/// there does not reach the result.
impl Handle {
    /// `c = alpha a b + beta c`. The 16-bit types are summed in `f32`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 1, 2, &[1.0, 2.0])?;
    /// let mut c = Matrix::from_row_major(&blas, 2, 2, &[1.0; 4])?;
    /// blas.gemm(10.0, a.t(), &a, 1.0, &mut c)?;
    /// assert_eq!(c.to_row_major(&blas)?, [11.0, 21.0, 21.0, 41.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×k, `b` is k×n and `c` is m×n. Also [those of every routine](Self#errors).
    #[doc(alias("sgemm", "dgemm", "cgemm", "zgemm", "hgemm"))]
    pub fn gemm<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T>>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.sided("gemm", Side::Left, [alpha.into(), beta.into()], a.into(), b.into(), c.into())
    }

    /// One triangle of `c = alpha a b + beta c`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut c = Matrix::zeros(&blas, 2, 2)?;
    /// blas.gemmtr(1.0, &a, &a, 0.0, c.view_mut().upper())?;
    /// assert_eq!(c.to_row_major(&blas)?, [7.0, 10.0, 0.0, 22.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k, `b` is k×n and `c` is n×n. `Unsupported` if `c` is a band, or is packed and k
    /// is over 1 or the type has 16 bits. Also [those of every routine](Self#errors).
    #[doc(alias("sgemmtr", "dgemmtr", "cgemmtr", "zgemmtr", "gemmt"))]
    pub fn gemmtr<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T>>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        c: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("gemmtr", alpha.into(), beta.into());
        call.update(
            alpha,
            [("a", a.into().view), ("b", b.into().view)],
            beta,
            ("c", c.into().view),
            Mirror::None,
            false,
        )
    }

    /// `c = alpha a b + beta c` for a symmetric `a`, or `c = alpha b a + beta c` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0, f32::NAN, 2.0, 3.0])?;
    /// let (b, mut c) = (Matrix::from_row_major(&blas, 1, 2, &[1.0, 10.0])?, Matrix::zeros(&blas, 1, 2)?);
    /// blas.symm(Side::Right, 1.0, a.lower().symmetric(), &b, 0.0, &mut c)?;
    /// assert_eq!(c.to_row_major(&blas)?, [21.0, 32.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` and `c` are m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("ssymm", "dsymm", "csymm", "zsymm"))]
    pub fn symm<'a, T: Field>(
        &'a self,
        side: Side,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Symmetric>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.sided("symm", side, [alpha.into(), beta.into()], a, b.into(), c.into())
    }

    /// `c = alpha a b + beta c` for a Hermitian `a`, or `c = alpha b a + beta c` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[one, i, i, one])?;
    /// let (b, mut c) = (Matrix::from_row_major(&blas, 2, 1, &[one, one])?, Matrix::zeros(&blas, 2, 1)?);
    /// blas.hemm(Side::Left, 1.0, a.lower().hermitian(), &b, 0.0, &mut c)?;
    /// assert_eq!(c.to_row_major(&blas)?, [one - i, one + i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` and `c` are m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("chemm", "zhemm"))]
    pub fn hemm<'a, T: Field>(
        &'a self,
        side: Side,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Hermitian>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.sided("hemm", side, [alpha.into(), beta.into()], a, b.into(), c.into())
    }

    /// One triangle of `c = alpha a aᵀ + beta c`. For `aᵀ a`, pass `a.t()`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 1, &[2.0, 3.0])?;
    /// let mut c = Matrix::zeros(&blas, 2, 2)?;
    /// blas.syrk(1.0, &a, 0.0, c.view_mut().lower())?;
    /// assert_eq!(c.to_row_major(&blas)?, [4.0, 0.0, 6.0, 9.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k and `c` is n×n. `Unsupported` if `c` is a band, or is packed and k is over 1
    /// or the type has 16 bits. Also [those of every routine](Self#errors).
    #[doc(alias("ssyrk", "dsyrk", "csyrk", "zsyrk"))]
    pub fn syrk<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        c: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        let ((mut call, alpha, beta), a) = (self.scaled("syrk", alpha.into(), beta.into()), a.into());
        call.update(alpha, [("a", a.view), ("a'", a.t().view)], beta, ("c", c.into().view), Mirror::Symmetric, false)
    }

    /// One triangle of the Hermitian `c = alpha a aᴴ + beta c`, with real scalars. For `aᴴ a`, pass `a.adjoint()`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let (a, mut c) = (Matrix::from_row_major(&blas, 2, 1, &[one, i])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.herk(1.0, &a, 0.0, c.view_mut().lower())?;
    /// assert_eq!(c.row(1)?.to_vec(&blas)?, [i, one]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is n×k and `c` is n×n. `Unsupported` if `c` is a band, or is packed and k is over 1.
    /// Also [those of every routine](Self#errors).
    #[doc(alias("cherk", "zherk"))]
    pub fn herk<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Real>>,
        a: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Real>>,
        c: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        let ((mut call, alpha, beta), a) = (self.scaled("herk", alpha.into(), beta.into()), a.into());
        call.update(
            alpha,
            [("a", a.view), ("a'", a.adjoint().view)],
            beta,
            ("c", c.into().view),
            Mirror::Hermitian,
            false,
        )
    }

    /// One triangle of `c = alpha a bᵀ + alpha b aᵀ + beta c`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 1, &[1.0f32, 2.0])?;
    /// let (b, mut c) = (Matrix::from_row_major(&blas, 2, 1, &[3.0, 4.0])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.syr2k(1.0, &a, &b, 0.0, c.view_mut().lower())?;
    /// assert_eq!(c.to_row_major(&blas)?, [6.0, 0.0, 10.0, 16.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` and `b` are n×k, and `c` is n×n. `Unsupported` if `c` is a band, or is packed and k
    /// is over 1. Also [those of every routine](Self#errors).
    #[doc(alias("ssyr2k", "dsyr2k", "csyr2k", "zsyr2k"))]
    pub fn syr2k<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<MatrixRef<'a, T>>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("syr2k", alpha.into(), beta.into());
        call.update(
            alpha,
            [("a", a.into().view), ("b'", b.into().t().view)],
            beta,
            ("c", c.into().view),
            Mirror::Symmetric,
            true,
        )
    }

    /// One triangle of the Hermitian `c = alpha a bᴴ + conj(alpha) b aᴴ + beta c`, with a real `beta`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (one, i) = (Complex::new(1.0f32, 0.0), Complex::new(0.0, 1.0));
    /// let a = Matrix::from_row_major(&blas, 2, 1, &[one, i])?;
    /// let (b, mut c) = (Matrix::from_row_major(&blas, 2, 1, &[one, one])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.her2k(1.0, &a, &b, 0.0, c.view_mut().lower())?;
    /// assert_eq!(c.col(0)?.to_vec(&blas)?, [one + one, one + i]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` and `b` are n×k, and `c` is n×n. `Unsupported` if `c` is a band, or is packed and k
    /// is over 1. Also [those of every routine](Self#errors).
    #[doc(alias("cher2k", "zher2k"))]
    pub fn her2k<'a, T: Field>(
        &'a self,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<MatrixRef<'a, T>>,
        b: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Real>>,
        c: impl Into<MatrixMut<'a, T, Triangular>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("her2k", alpha.into(), beta.into());
        let factors = [("a", a.into().view), ("b'", b.into().adjoint().view)];
        call.update(alpha, factors, beta, ("c", c.into().view), Mirror::Hermitian, true)
    }

    /// `b = alpha a b` for a triangular `a`, or `b = alpha b a` with `a` on the right.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0, 2.0, f32::NAN, 4.0])?;
    /// let mut b = Matrix::from_row_major(&blas, 1, 2, &[1.0, 10.0])?;
    /// blas.trmm(Side::Right, 1.0, a.upper(), &mut b)?;
    /// assert_eq!(b.to_row_major(&blas)?, [1.0, 42.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` is m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("strmm", "dtrmm", "ctrmm", "ztrmm"))]
    pub fn trmm<'a, T: Field>(
        &'a self,
        side: Side,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Triangular>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "trmm");
        let alpha = call.coefficient("alpha", alpha.into());
        call.apply(Op::TriangularProduct, side, alpha, a.view, ("b", b.into().view))
    }

    /// `b = alpha a⁻¹ b` for a triangular `a`, or `b = alpha b a⁻¹` with `a` on the right.
    ///
    /// As in every BLAS, a singular `a` is not an error: it gives infinities or NaNs.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let l = Matrix::from_row_major(&blas, 2, 2, &[2.0, f64::NAN, 1.0, 4.0])?;
    /// let mut b = Matrix::from_row_major(&blas, 2, 1, &[2.0, 9.0])?;
    /// blas.trsm(Side::Left, 1.0, l.lower(), &mut b)?;
    /// assert_eq!(b.to_row_major(&blas)?, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `b` is m×n, and `a` is m×m on the left or n×n on the right. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("strsm", "dtrsm", "ctrsm", "ztrsm"))]
    pub fn trsm<'a, T: Field>(
        &'a self,
        side: Side,
        alpha: impl Into<Scalar<'a, T>>,
        a: MatrixRef<'a, T, Triangular>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "trsm");
        let alpha = call.coefficient("alpha", alpha.into());
        call.apply(Op::Solve, side, alpha, a.view, ("b", b.into().view))
    }
}

impl Handle {
    /// A call that has taken its two scalars.
    pub(super) fn scaled<'a, A, B>(
        &'a self,
        routine: &'static str,
        alpha: Scalar<'a, A>,
        beta: Scalar<'a, B>,
    ) -> (Call<'a>, Coefficient, Coefficient) {
        let mut call = Call::new(self, routine);
        let (alpha, beta) = (call.coefficient("alpha", alpha), call.coefficient("beta", beta));
        (call, alpha, beta)
    }

    /// A product with `a`, of any structure, on one side.
    pub(crate) fn sided<'a, T: Element, S: Structure>(
        &'a self,
        routine: &'static str,
        side: Side,
        [alpha, beta]: [Scalar<'a, T::Scalar>; 2],
        a: MatrixRef<'a, T, S>,
        b: MatrixRef<'a, T>,
        c: MatrixMut<'a, T>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled(routine, alpha, beta);
        let (a, b): ((_, View<'a>), _) = (("a", a.view), ("b", b.view));
        let factors = if side == Side::Left { [&a, &b] } else { [&b, &a] };
        call.multiply(alpha, factors, beta, &("c", c.view), self.is_batch_invariant())
    }
}
