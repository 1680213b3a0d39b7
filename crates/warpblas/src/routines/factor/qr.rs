//! Householder QR, and least squares.

use warpblas_core::Operand;

use super::blocked::{READ, WRITTEN};
use super::{Steps, Transpose, one, shape, singular};
use crate::view::Members;
use crate::{ErrorKind, Field, Handle, MatrixMut, MatrixRef, Result, Side, Vector, VectorMut, VectorRef};

/// # QR
///
/// Factors are stored as LAPACK stores them. [`Matrix::least_squares`](crate::Matrix::least_squares) and
/// [`Matrix::qr`](crate::Matrix::qr) take care of that. After running out of memory for workspace, an output may hold anything.
impl Handle {
    /// Replaces an m×n matrix with `r`, on and above the diagonal, and with the Householder reflectors whose product is
    /// the m×m `q` for which the matrix is `q r`.
    ///
    /// Reflector `k` is `I - tau[k] v vᴴ`, where `v` has a one in row `k` and the rest of column `k` below that. The
    /// diagonal of `r` is real. Every matrix has such factors, so this never waits, and can be captured.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut tau) = (Matrix::from_col_major(&blas, 2, 1, &[3.0f64, 4.0])?, Vector::zeros(&blas, 1)?);
    /// blas.qr(&mut a, &mut tau)?;
    /// assert_eq!(a.to_col_major(&blas)?, [-5.0, 0.5]);
    /// assert_eq!(tau.to_vec(&blas)?, [1.6]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `tau` has min(m, n) elements. Also [those of every routine](Self#errors).
    #[doc(alias("geqrf", "sgeqrf", "dgeqrf", "cgeqrf", "zgeqrf"))]
    pub fn qr<'a, T: Field>(&'a self, a: impl Into<MatrixMut<'a, T>>, tau: impl Into<VectorMut<'a, T>>) -> Result<()> {
        self.qr_each("qr", [a.into().view, tau.into().view].map(one))
    }

    /// `c = q c` or `c = c q`, or the same with the transpose or the adjoint of `q`, given what [`Self::qr`] has made.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut tau) = (Matrix::from_col_major(&blas, 2, 1, &[0.0f64, 2.0])?, Vector::zeros(&blas, 1)?);
    /// let mut c = Vector::from_slice(&blas, &[1.0, 3.0])?;
    /// blas.qr(&mut a, &mut tau)?;
    /// blas.qr_apply(Side::Left, Transpose::Adjoint, &a, &tau, &mut c)?;
    /// assert_eq!(c.to_vec(&blas)?, [-3.0, -1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is m×n, `tau` has min(m, n) elements, and `c` has m rows (m columns, with `q`
    /// on the right). Also [those of every routine](Self#errors).
    #[doc(alias("ormqr", "unmqr", "sormqr", "dormqr", "cunmqr", "zunmqr"))]
    pub fn qr_apply<'a, T: Field>(
        &'a self,
        side: Side,
        transpose: Transpose,
        factors: impl Into<MatrixRef<'a, T>>,
        tau: impl Into<VectorRef<'a, T>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let (views, is_left) = ([factors.into().view, tau.into().view, c.into().view], side == Side::Left);
        self.with_reflectors("qr_apply", "c", views.map(one), |steps, factors, c| {
            let order = factors[0].rows;
            steps.require_shape(
                "c",
                &c,
                if is_left { [order, c.cols] } else { [c.rows, order] },
                "to fit the factors",
            )?;
            steps.multiply_by_q(side, transpose, factors, c)
        })
    }

    /// Writes the first columns of `q`, given what [`Self::qr`] has made: min(m, n) of them for the thin `q`, or all m.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut tau) = (Matrix::from_col_major(&blas, 2, 1, &[0.0f32, 2.0])?, Vector::zeros(&blas, 1)?);
    /// let mut q = Matrix::zeros(&blas, 2, 2)?;
    /// blas.qr(&mut a, &mut tau)?;
    /// blas.qr_form_q(&a, &tau, &mut q)?;
    /// assert_eq!(q.to_col_major(&blas)?, [0.0, -1.0, -1.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `factors` is m×n, `tau` has min(m, n) elements, and `q` has m rows and at most m columns.
    /// Also [those of every routine](Self#errors).
    #[doc(alias("orgqr", "ungqr", "sorgqr", "dorgqr", "cungqr", "zungqr"))]
    pub fn qr_form_q<'a, T: Field>(
        &'a self,
        factors: impl Into<MatrixRef<'a, T>>,
        tau: impl Into<VectorRef<'a, T>>,
        q: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let views = [factors.into().view, tau.into().view, q.into().view];
        self.with_reflectors("qr_form_q", "q", views.map(one), |steps, factors @ [a, _], q| {
            steps.require_shape("q", &q, [a.rows, q.cols.min(a.rows)], "as its columns are those of a square")?;
            steps.apply_q(factors, false, q, true)
        })
    }

    /// Solves with an m×n matrix `a` of full rank, where m ≥ n, given what [`Self::qr`] has made of it. `b` has m rows.
    ///
    /// With `a` itself, the first n rows of `b` become the `x` that minimises the norm of `a x - b`, and the rest have
    /// that norm. With its transpose or its adjoint, the right-hand side is the first n rows, and `b` becomes the
    /// solution of least norm. A zero on the diagonal of `r` gives infinities or NaNs.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut tau) = (Matrix::from_col_major(&blas, 2, 1, &[0.0f64, 2.0])?, Vector::zeros(&blas, 1)?);
    /// let mut b = Vector::from_slice(&blas, &[1.0, 6.0])?;
    /// blas.qr(&mut a, &mut tau)?;
    /// blas.qr_solve(Transpose::No, &a, &tau, &mut b)?;
    /// assert_eq!(b.to_vec(&blas)?[0], 3.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless m ≥ n, `tau` has n elements and `b` has m rows. Also [those of every
    /// routine](Self#errors).
    #[doc(alias("geqrs"))]
    pub fn qr_solve<'a, T: Field>(
        &'a self,
        transpose: Transpose,
        factors: impl Into<MatrixRef<'a, T>>,
        tau: impl Into<VectorRef<'a, T>>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.qr_solve_each("qr_solve", transpose, [factors.into().view, tau.into().view, b.into().view].map(one))
    }

    /// Solves `a x = b` for an m×n matrix of full rank: by least squares if it is tall, and with the least norm if it
    /// is wide.
    ///
    /// `b` has max(m, n) rows, of which the first m are the right-hand side and the first n become `x`. `a` becomes the
    /// factors of itself or, if it is wide, of its transpose. It
    /// waits once, between the factorisation and the solve.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 1, 2, &[0.0f64, 2.0])?;
    /// let mut b = Vector::from_slice(&blas, &[6.0, f64::NAN])?;
    /// blas.least_squares(&mut a, &mut b)?;
    /// assert_eq!(b.to_vec(&blas)?, [0.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Singular`](ErrorKind::Singular), with `b` unchanged, if the diagonal of `r` has an exact zero. Rounding usually hides
    /// a lack of rank, and `x` is then huge. `ShapeMismatch` unless `b` has max(m, n) rows. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("gels", "sgels", "dgels", "cgels", "zgels", "lstsq"))]
    pub fn least_squares<'a, T: Field>(
        &'a self,
        a: impl Into<MatrixMut<'a, T>>,
        b: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        const ROUTINE: &str = "least_squares";
        let (a, b) = (a.into(), b.into().view);
        let (tall, transpose) = if a.rows() >= a.cols() { (a, Transpose::No) } else { (a.t(), Transpose::Yes) };
        self.require_not_recording("a wait").map_err(|error| error.during(ROUTINE))?;
        let tau = Vector::<T>::unwritten(self, tall.cols())?;
        let arguments =
            [("a", tall.view), ("tau", tau.view().view), ("b", b)].map(|(name, view)| (name, one(view), WRITTEN));
        Steps::on(self, ROUTINE, arguments, |steps, [a, tau, b]| {
            steps.require_shape("b", &b, [a.rows, b.cols], "with room for the right-hand side and for the solution")?;
            steps.qr(a, tau)?;
            self.require_full_rank(ROUTINE, tall.view())?;
            steps.qr_solve(transpose, [a, tau], b)
        })
    }

    /// Waits for `r`, and refuses a zero on its diagonal.
    pub(crate) fn require_full_rank<T: Field>(&self, routine: &'static str, r: MatrixRef<'_, T>) -> Result<()> {
        let diagonal = if self.is_dry_run() { Vec::new() } else { r.diagonal().to_vec(self)? };
        diagonal.iter().position(|&value| value == T::default()).map_or(Ok(()), |column| Err(singular(routine, column)))
    }

    pub(super) fn qr_each(&self, routine: &'static str, [a, tau]: [Members<'_>; 2]) -> Result<()> {
        Steps::on(self, routine, [("a", a, WRITTEN), ("tau", tau, WRITTEN)], |steps, [a, tau]| {
            steps.require_taus(&a, &tau)?;
            steps.qr(a, tau)
        })
    }

    pub(super) fn qr_solve_each(
        &self,
        routine: &'static str,
        transpose: Transpose,
        all: [Members<'_>; 3],
    ) -> Result<()> {
        self.with_reflectors(routine, "b", all, |steps, factors @ [a, _], b| {
            if a.rows < a.cols {
                let text = format_args!("factors is {}; for a wide system, factor its transpose", shape(&a));
                return steps.refuse(ErrorKind::ShapeMismatch, text);
            }
            steps.require_shape("b", &b, [a.rows, b.cols], "to fit the factors")?;
            steps.qr_solve(transpose, factors, b)
        })
    }

    /// Checks the factors, and lets `body` use them on an output of this name.
    fn with_reflectors(
        &self,
        routine: &'static str,
        name: &'static str,
        [factors, tau, out]: [Members<'_>; 3],
        body: impl FnOnce(&mut Steps<'_>, [Operand; 2], Operand) -> Result<()>,
    ) -> Result<()> {
        let arguments = [("factors", factors, READ), ("tau", tau, READ), (name, out, WRITTEN)];
        Steps::on(self, routine, arguments, |steps, [factors, tau, out]| {
            steps.require_taus(&factors, &tau)?;
            body(steps, [factors, tau], out)
        })
    }
}

impl Steps<'_> {
    fn require_taus(&self, a: &Operand, tau: &Operand) -> Result<()> {
        self.require_shape("tau", tau, [a.rows.min(a.cols), 1], "one for each element of the diagonal")
    }
}
