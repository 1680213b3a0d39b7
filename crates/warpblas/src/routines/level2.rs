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
    #[doc(alias("strmv", "dtrmv", "ctrmv", "ztrmv", "tbmv", "stbmv", "dtbmv", "ctbmv", "ztbmv"))]
    #[doc(alias("tpmv", "stpmv", "dtpmv", "ctpmv", "ztpmv"))]
    pub fn trmv<'a, T: Field>(&'a self, a: MatrixRef<'a, T, Triangular>, x: impl Into<VectorMut<'a, T>>) -> Result<()> {
        Call::new(self, "trmv").apply(Op::TriangularProduct, Side::Left, Coefficient::ONE, a.view, ("x", x.into().view))
    }

    /// Replaces `x` with the solution of a triangular system that has it as its right-hand side.
    /// A singular `a` gives infinities or NaNs.
    #[doc(alias("strsv", "dtrsv", "ctrsv", "ztrsv", "tbsv", "stbsv", "dtbsv", "ctbsv", "ztbsv"))]
    #[doc(alias("tpsv", "stpsv", "dtpsv", "ctpsv", "ztpsv"))]
    pub fn trsv<'a, T: Field>(&'a self, a: MatrixRef<'a, T, Triangular>, x: impl Into<VectorMut<'a, T>>) -> Result<()> {
        Call::new(self, "trsv").apply(Op::Solve, Side::Left, Coefficient::ONE, a.view, ("x", x.into().view))
    }

    /// `a += alpha x yᵀ`.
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
