//! A solve in double precision from factors in single precision.

use warpblas_core::{Coefficient, DType, Formula, Map, Op, Operand};

use super::blocked::{READ, WRITTEN};
use super::estimates::largest;
use super::{Steps, Transpose, one, singular, status_at};
use crate::view::View;
use crate::{DeviceScalar, Field, Handle, Layout, MathMode, Matrix, MatrixMut, MatrixRef, Result, ScalarMut};

const ROUTINE: &str = "solve_refined";

/// Each must at least halve the backward error, so few are ever made.
const MOST_SOLVES: usize = 30;

/// # Mixed precision
impl Handle {
    /// `x = a⁻¹ b` with the backward error of `f64`, from LU factors in `f32`, which a GPU makes much sooner.
    ///
    /// It solves with those factors, takes the residual in `f64`, and solves for a correction until the residual is no
    /// more than rounding. It gives the number of solves. If the residual stops falling, as it does from a condition
    /// number of about 10⁷ on, or if `a` does not fit in `f32`, it factors `a` again in `f64` and gives `None`. So it
    /// does at once for the types of single precision. It waits after each solve.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[0.1f64, 0.7, 0.3, 0.2])?;
    /// let (b, mut x) = (Vector::from_slice(&blas, &[0.8, 0.5])?, Vector::zeros(&blas, 2)?);
    /// assert!(blas.solve_refined(&a, &b, &mut x)?.is_some());
    /// assert!(x.to_vec(&blas)?.iter().all(|x| (x - 1.0).abs() < 1e-14));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Singular`](crate::ErrorKind::Singular) if the factors in `f64` are. After that, or after running out of memory for a
    /// copy of `a`, `x` may hold anything. `ShapeMismatch` unless `a` is n×n, and `b` and `x` have n rows and one
    /// shape. Also [those of every routine](Self#errors).
    #[doc(alias("dsgesv", "zcgesv"))]
    pub fn solve_refined<'a, T: Field>(
        &'a self,
        a: impl Into<MatrixRef<'a, T>>,
        b: impl Into<MatrixRef<'a, T>>,
        x: impl Into<MatrixMut<'a, T>>,
    ) -> Result<Option<usize>> {
        let views @ [a, b, x] = [a.into().view, b.into().view, x.into().view];
        self.require_not_recording("a wait").map_err(|error| error.during(ROUTINE))?;
        let arguments = || [("a", one(a), READ), ("b", one(b), READ), ("x", one(x), WRITTEN)];
        Steps::on(self, ROUTINE, arguments(), |steps, [a, b, x]| {
            steps.require_square("a", &a)?;
            steps.require_shape("b", &b, [a.rows, b.cols], "to fit a")?;
            steps.require_shape("x", &x, [b.rows, b.cols], "as b is")
        })?;
        if T::DTYPE.real() == DType::F64 {
            let residual = Matrix::<T>::unwritten(self, Layout::col_major(x.operand.rows, x.operand.cols))?;
            // TF32 would leave too few digits to gain any.
            let math = if self.math_mode() == MathMode::Fast { MathMode::Default } else { self.math_mode() };
            if let Some(solves) = self.with_math_mode(math).refine(views, residual.view().view)? {
                return Ok(Some(solves));
            }
        }
        let failed = self.failed_column(ROUTINE, |status| {
            let [a, b, x] = arguments();
            Steps::on(self, ROUTINE, [a, b, x, ("the status", status, WRITTEN)], |steps, [a, b, x, status]| {
                let [factors, pivots] = steps.factor_a_copy(a, a.dtype, status)?;
                steps.copy(b, x)?;
                steps.lu_solve(Transpose::No, [factors, pivots, x], false)
            })
        })?;
        failed.map_or(Ok(None), |column| Err(singular(ROUTINE, column)))
    }

    /// The number of solves, if they have reached the backward error of `f64`.
    fn refine(&self, [a, b, x]: [View<'_>; 3], residual: View<'_>) -> Result<Option<usize>> {
        let norms = |view| self.column_norms::<f64>(ROUTINE, view);
        let (norm, mut solves) = (largest(&norms(a)?), None);
        if !(f64::from(f32::MIN_POSITIVE)..f64::from(f32::MAX)).contains(&norm) {
            return Ok(None);
        }
        // Factors that are singular give NaNs, which end the refinement as any other failure does.
        let mut status = DeviceScalar::<i32>::zero(self)?;
        let status = ScalarMut::from(&mut status);
        let arguments = [
            ("a", one(a), READ),
            ("b", one(b), READ),
            ("x", one(x), WRITTEN),
            ("the residual", one(residual), WRITTEN),
            ("the status", status_at(status.source, status.address), WRITTEN),
        ];
        let views = [residual, x];
        Steps::on(self, ROUTINE, arguments, |steps, [a, b, x, residual, status]| {
            let single = if a.dtype.is_complex() { DType::C32 } else { DType::F32 };
            let correction = steps.workspace(single, b.rows, b.cols)?;
            steps.copy(b, residual)?;
            let (mut size, mut before) = (largest(&norms(views[0])?), f64::INFINITY);
            let [factors, pivots] = steps.factor_a_copy(a, single, status)?;
            for solve in 1..=MOST_SOLVES {
                // A power of two that keeps the residual and its correction well within the range of `f32`.
                let scale = (norm.sqrt() / size).log2().round().clamp(-1000.0, 1000.0).exp2();
                steps.combine(scale, residual, 0.0, residual)?;
                steps.copy(residual, correction)?;
                steps.lu_solve(Transpose::No, [factors, pivots, correction], false)?;
                steps.copy(correction, residual)?;
                steps.combine(scale.recip(), residual, if solve == 1 { 0.0 } else { 1.0 }, x)?;
                steps.copy(b, residual)?;
                steps.subtract(a, x, residual)?;

                let (residuals, solutions) = (norms(views[0])?, norms(views[1])?);
                let relative =
                    |(&residual, solution): (&f64, f64)| if residual == 0.0 { 0.0 } else { residual / solution / norm };
                let error = largest(&residuals.iter().zip(solutions).map(relative).collect::<Vec<_>>());
                if error > f64::EPSILON && error < before / 2.0 {
                    (size, before) = (largest(&residuals), error);
                    continue;
                }
                // The residual's own rounding may keep it above epsilon. This is the bound of LAPACK's dsgesv.
                solves = (error <= f64::EPSILON * (a.rows as f64).sqrt()).then_some(solve);
                break;
            }
            Ok(())
        })?;
        Ok(solves)
    }
}

impl Steps<'_> {
    /// The factors of `a` in workspace of this type, and their pivots.
    fn factor_a_copy(&mut self, a: Operand, dtype: DType, status: Operand) -> Result<[Operand; 2]> {
        let (factors, pivots) = (self.workspace(dtype, a.rows, a.cols)?, self.workspace(DType::I32, a.rows, 1)?);
        self.require_pivots(&a, &pivots)?;
        self.copy(a, factors)?;
        self.lu(factors, pivots, status).map(|()| [factors, pivots])
    }

    /// `y = alpha x + beta y`.
    fn combine(&self, alpha: f64, x: Operand, beta: f64, y: Operand) -> Result<()> {
        let [alpha, beta] = [alpha, beta].map(Coefficient::real);
        self.run(Op::Map(Map { out: y, formula: Formula::Combine { alpha, x, beta, y }, count: 1 }))
    }
}
