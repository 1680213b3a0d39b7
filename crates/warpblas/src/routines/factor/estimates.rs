//! What factors say of their matrix: its determinant and its condition.

use num_complex::Complex64;
use warpblas_core::{FactorStep, Operand, Structure};

use super::blocked::{READ, WRITTEN};
use super::{Steps, Transpose, one};
use crate::structure::Triangular;
use crate::view::View;
use crate::{Element, Field, Handle, MatrixRef, Real, Result, Vector, VectorRef};

/// # Determinants and condition numbers
///
/// Each of these waits for its result, so none can be captured.
impl Handle {
    /// The largest sum of the magnitudes in a column; for the transpose, that is the infinity norm. A NaN gives NaN.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, -2.0, 3.0, 4.0])?;
    /// assert_eq!((blas.one_norm(&a)?, blas.one_norm(a.t())?), (6.0, 7.0));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [Those of every routine](Self#errors).
    #[doc(alias("lange", "slange", "dlange", "clange", "zlange"))]
    pub fn one_norm<'a, T: Field>(&'a self, a: impl Into<MatrixRef<'a, T>>) -> Result<T::Real> {
        Ok(real(largest(&self.column_norms::<T::Real>("one_norm", a.into().view)?)))
    }

    /// The determinant of `a` as its sign and the logarithm of its magnitude, given what [`Self::lu`] has made of `a`.
    ///
    /// A complex sign has a magnitude of one. A singular matrix gives zero and minus infinity.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut pivots) = (Matrix::from_row_major(&blas, 2, 2, &[0.0f64, 1.0, 8.0, 0.0])?, Vector::zeros(&blas, 2)?);
    /// blas.lu(&mut a, &mut pivots)?;
    /// assert_eq!(blas.lu_log_determinant(&a, &pivots)?, (-1.0, 8f64.ln()));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is n×n and there are n pivots. Also [those of every routine](Self#errors).
    #[doc(alias("slogdet", "det"))]
    pub fn lu_log_determinant<'a, T: Field>(
        &'a self,
        factors: impl Into<MatrixRef<'a, T>>,
        pivots: impl Into<VectorRef<'a, i32>>,
    ) -> Result<(T, T::Real)> {
        let (factors, pivots) = (factors.into(), pivots.into());
        let Some(diagonal) = self.diagonal_of("lu_log_determinant", factors, pivots)? else {
            return Ok(Default::default());
        };
        if diagonal.contains(&Complex64::ZERO) {
            return Ok((T::default(), real(f64::NEG_INFINITY)));
        }
        let last = diagonal.len() as i32;
        let swaps = (1..).zip(pivots.to_vec(self)?).filter(|&(own, pivot)| pivot.min(last) > own).count();
        let sign =
            diagonal.iter().fold(Complex64::from(if swaps % 2 == 0 { 1.0 } else { -1.0 }), |sign, &u| sign * unit(u));
        Ok((T::from_c64(unit(sign)), real(diagonal.iter().map(|u| u.norm().ln()).sum())))
    }

    /// An estimate of the condition number of `a` in the one-norm, given what [`Self::lu`] has made of `a`, and its
    /// [`one_norm`](Self::one_norm) from before that.
    ///
    /// It takes about five solves. But for rounding the estimate is never too large, and it is rarely under a third of
    /// the truth. A singular matrix gives infinity. LAPACK's `rcond` is the reciprocal.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut pivots) = (Matrix::from_row_major(&blas, 2, 2, &[0.0f64, 0.5, 64.0, 0.0])?, Vector::zeros(&blas, 2)?);
    /// let norm = blas.one_norm(&a)?;
    /// blas.lu(&mut a, &mut pivots)?;
    /// assert_eq!(blas.lu_condition(&a, &pivots, norm)?, 128.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::lu_log_determinant`].
    #[doc(alias("gecon", "sgecon", "dgecon", "cgecon", "zgecon", "rcond"))]
    pub fn lu_condition<'a, T: Field>(
        &'a self,
        factors: impl Into<MatrixRef<'a, T>>,
        pivots: impl Into<VectorRef<'a, i32>>,
        norm: T::Real,
    ) -> Result<T::Real> {
        let (factors, pivots) = (factors.into(), pivots.into());
        let diagonal = self.diagonal_of("lu_condition", factors, pivots)?;
        self.condition(diagonal, norm, &|transpose, x: &mut Vector<T>| self.lu_solve(transpose, factors, pivots, x))
    }

    /// The same estimate from the `factor` that [`Self::cholesky`] has made. The `norm` is that of the whole matrix.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[16.0f32, 0.0, 0.0, 0.25])?;
    /// let norm = blas.one_norm(&a)?;
    /// blas.cholesky(a.view_mut().lower())?;
    /// assert_eq!(blas.cholesky_condition(a.lower(), norm)?, 64.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factor` is square, and `Unsupported` for a band or a packed triangle. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("pocon", "spocon", "dpocon", "cpocon", "zpocon"))]
    pub fn cholesky_condition<T: Field>(&self, factor: MatrixRef<'_, T, Triangular>, norm: T::Real) -> Result<T::Real> {
        const ROUTINE: &str = "cholesky_condition";
        let arguments = [("factor", one(factor.view), READ)];
        Steps::on(self, ROUTINE, arguments, |steps, [factor]| steps.require_whole_triangle("factor", &factor))?;
        let diagonal = self.download_diagonal::<T>(ROUTINE, factor.view)?;
        self.condition(diagonal, norm, &|_, x: &mut Vector<T>| self.cholesky_solve(factor, x))
    }

    /// That of a matrix with this norm, given the diagonal of its factor and a way to solve with it.
    fn condition<T: Field>(
        &self,
        diagonal: Option<Vec<Complex64>>,
        norm: T::Real,
        solve: Solve<'_, T>,
    ) -> Result<T::Real> {
        let (Some(diagonal), norm) = (diagonal, Into::<f64>::into(norm)) else { return Ok(Default::default()) };
        if diagonal.is_empty() || norm.is_nan() || diagonal.iter().any(|u| u.is_nan()) {
            return Ok(real(if diagonal.is_empty() { 1.0 } else { f64::NAN }));
        }
        // Right-hand sides of this size keep both them and their solutions in range, however the matrix is scaled.
        let scale = norm.sqrt();
        let estimate = estimate_norm(diagonal.len(), &|transpose, x| {
            let mut x = Vector::from_slice(self, &x.iter().map(|x| T::from_c64(x * scale)).collect::<Vec<_>>())?;
            solve(transpose, &mut x)?;
            Ok(x.to_vec(self)?.into_iter().map(|x| x.to_c64() * scale).collect())
        })?;
        Ok(real(if estimate.is_nan() { f64::INFINITY } else { estimate }))
    }

    /// Checks the factors of a square matrix, and downloads the diagonal of `u`.
    fn diagonal_of<T: Field>(
        &self,
        routine: &'static str,
        factors: MatrixRef<'_, T>,
        pivots: VectorRef<'_, i32>,
    ) -> Result<Option<Vec<Complex64>>> {
        let arguments = [("factors", one(factors.view), READ), ("pivots", one(pivots.view), READ)];
        Steps::on(self, routine, arguments, |steps, [factors, pivots]| {
            steps.require_square("factors", &factors).and_then(|()| steps.require_pivots(&factors, &pivots))
        })?;
        self.download_diagonal::<T>(routine, factors.view)
    }

    /// `None` in a dry run.
    fn download_diagonal<T: Field>(&self, routine: &'static str, a: View<'_>) -> Result<Option<Vec<Complex64>>> {
        self.require_not_recording("a result for the host").map_err(|error| error.during(routine))?;
        let diagonal = VectorRef::<T>::of(a.map(|a| Operand { structure: Structure::GENERAL, ..a }).diagonal());
        let download = || Ok(diagonal.to_vec(self)?.into_iter().map(Element::to_c64).collect());
        (!self.is_dry_run()).then(download).transpose()
    }

    /// The sum of the magnitudes in each column. `R` is the matrix's real type.
    pub(super) fn column_norms<R: Real>(&self, routine: &'static str, a: View<'_>) -> Result<Vec<f64>> {
        self.require_not_recording("a result for the host").map_err(|error| error.during(routine))?;
        let norms = Vector::<R>::unwritten(self, a.operand.cols)?;
        let arguments = [("a", one(a), READ), ("the norms", one(norms.view().view), WRITTEN)];
        Steps::on(self, routine, arguments, |steps, [a, out]: [Operand; 2]| {
            steps.step(FactorStep::ColumnNorms { a, out })
        })?;
        Ok(norms.to_vec(self)?.into_iter().map(Into::into).collect())
    }
}

fn real<R: Real>(value: f64) -> R {
    R::from_re_im(value, 0.0)
}

/// Of some magnitudes; a NaN, if there is one.
pub(super) fn largest(sizes: &[f64]) -> f64 {
    sizes.iter().map(|size| size.abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// The number of magnitude one that points the same way; one, for zero.
fn unit(value: Complex64) -> Complex64 {
    if value == Complex64::ZERO { Complex64::ONE } else { value.unscale(value.norm()) }
}

type Solve<'a, T> = &'a dyn Fn(Transpose, &mut Vector<T>) -> Result<()>;
type Product<'a> = &'a dyn Fn(Transpose, &[Complex64]) -> Result<Vec<Complex64>>;

/// Hager's and Higham's estimate of the one-norm of a matrix that is known only by its products: a climb from column to
/// column along the gradient, and one more try for the matrices on which that is known to stall.
fn estimate_norm(order: usize, times: Product<'_>) -> Result<f64> {
    let vector =
        |element: &dyn Fn(usize) -> f64| (0..order).map(|index| element(index).into()).collect::<Vec<Complex64>>();
    let size = |x: &[Complex64]| x.iter().map(|x| x.norm()).sum::<f64>();
    let mut image = times(Transpose::No, &vector(&|_| 1.0 / order as f64))?;
    let (mut estimate, mut visited) = (size(&image), None);
    for _ in 0..5 {
        let gradient = times(Transpose::Adjoint, &image.iter().copied().map(unit).collect::<Vec<_>>())?;
        let steepest = (0..order).max_by(|&one, &other| gradient[one].norm().total_cmp(&gradient[other].norm()));
        if steepest == visited {
            break;
        }
        (image, visited) = (times(Transpose::No, &vector(&|index| f64::from(Some(index) == steepest)))?, steepest);
        if size(&image) <= estimate {
            break;
        }
        estimate = size(&image);
    }
    let zigzag = vector(&|index| (1.0 + index as f64 / order as f64) * if index % 2 == 0 { 0.5 } else { -0.5 });
    Ok(largest(&[estimate, size(&times(Transpose::No, &zigzag)?) / size(&zigzag)]))
}
