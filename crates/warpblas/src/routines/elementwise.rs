//! Routines that work element by element.

use warpblas_core::{Coefficient, Formula, Map, Mirror, Op, Operand};

use super::Side;
use super::product::Named;
use crate::handle::Call;
use crate::structure::Structure;
use crate::view::View;
use crate::{Element, ErrorKind, Handle, MatrixMut, MatrixRef, Result, Scalar, Storable, VectorRef};

/// # Element by element
///
/// These take vectors, matrices, triangles and bands alike. Only the stored elements of the output are
/// written, and an input must store at least those.
impl Handle {
    /// `y = x`, bit for bit. With `x.t()` it transposes, and between structured views it packs and unpacks.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1, 2, 3, 4])?;
    /// let mut packed = Vector::<i32>::zeros(&blas, 3)?;
    /// blas.copy(&a, packed.view_mut().as_packed(2, Triangle::Lower)?)?;
    /// assert_eq!(packed.to_vec(&blas)?, [1, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("scopy", "dcopy", "ccopy", "zcopy", "lacpy", "tpttr", "trttp"))]
    pub fn copy<'a, T: Storable, S: Structure, Z: Structure>(
        &'a self,
        x: impl Into<MatrixRef<'a, T, S>>,
        y: impl Into<MatrixMut<'a, T, Z>>,
    ) -> Result<()> {
        self.assign("copy", x.into().view, y.into().view)
    }

    /// `y = x` in another type, rounded once to nearest even.
    ///
    /// In FP8 and the integers, a finite value beyond the range becomes the nearest one within it. An integer does that
    /// with an infinity too, and makes zero of a NaN. [`Self::quantize`] scales as it converts.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[0.5f32, 257.0])?, Vector::<bf16>::zeros(&blas, 2)?);
    /// blas.convert(&x, &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [0.5, 256.0].map(bf16::from_f32));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. `InvalidArgument` if
    /// `x` is complex and `y` is not. Also [those of every routine](Self#errors).
    pub fn convert<'a, T: Storable, U: Storable, S: Structure, Z: Structure>(
        &'a self,
        x: impl Into<MatrixRef<'a, T, S>>,
        y: impl Into<MatrixMut<'a, U, Z>>,
    ) -> Result<()> {
        self.assign("convert", x.into().view, y.into().view)
    }

    /// `x = alpha x`. It multiplies even by zero, so a NaN stays.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// blas.scal(10.0, a.view_mut().diagonal())?;
    /// assert_eq!(a.to_row_major(&blas)?, [10.0, 2.0, 3.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    #[doc(alias("sscal", "dscal", "cscal", "zscal", "csscal", "zdscal"))]
    pub fn scal<'a, T: Element, S: Structure>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        x: impl Into<MatrixMut<'a, T, S>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "scal");
        let formula = Formula::Scale { alpha: call.coefficient("alpha", alpha.into()) };
        let out = call.output("x", x.into().view);
        call.run(Op::Map(Map { out, formula, count: 1 }))
    }

    /// `y += alpha x`. With a zero `alpha`, `x` is not read.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[1.0, 2.0])?;
    /// let mut y = Vector::from_slice(&blas, &[0.5, 0.5])?;
    /// blas.axpy(2.0, x.view().reversed(), &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [4.5, 2.5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("saxpy", "daxpy", "caxpy", "zaxpy"))]
    pub fn axpy<'a, T: Element, S: Structure, Z: Structure>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        x: impl Into<MatrixRef<'a, T, S>>,
        y: impl Into<MatrixMut<'a, T, Z>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "axpy");
        let alpha = call.coefficient("alpha", alpha.into());
        call.combine(alpha, ("x", x.into().view), Coefficient::ONE, None, ("y", y.into().view))
    }

    /// `y = alpha x + beta y`. An operand whose scalar is zero is not read.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (x, mut y) = (Vector::from_slice(&blas, &[1.0f32, 2.0])?, Vector::from_slice(&blas, &[3.0, 4.0])?);
    /// blas.axpby(10.0, &x, -1.0, &mut y)?;
    /// assert_eq!(y.to_vec(&blas)?, [7.0, 16.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` has the shape of `y`, and stores every element that `y` does. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("saxpby", "daxpby", "caxpby", "zaxpby"))]
    pub fn axpby<'a, T: Element, S: Structure, Z: Structure>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        x: impl Into<MatrixRef<'a, T, S>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        y: impl Into<MatrixMut<'a, T, Z>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("axpby", alpha.into(), beta.into());
        call.combine(alpha, ("x", x.into().view), beta, None, ("y", y.into().view))
    }

    /// `c = alpha a + beta b`. An operand whose scalar is zero is not read. In place, it is [`Self::axpby`].
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 4.0, 5.0])?;
    /// let mut symmetric = Matrix::zeros(&blas, 2, 2)?;
    /// blas.geam(0.5, &a, 0.5, a.t(), &mut symmetric)?;
    /// assert_eq!(symmetric.to_row_major(&blas)?, [1.0, 3.0, 3.0, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless all three have one shape. Also [those of every routine](Self#errors).
    #[doc(alias("sgeam", "dgeam", "cgeam", "zgeam"))]
    pub fn geam<'a, T: Element>(
        &'a self,
        alpha: impl Into<Scalar<'a, T::Scalar>>,
        a: impl Into<MatrixRef<'a, T>>,
        beta: impl Into<Scalar<'a, T::Scalar>>,
        b: impl Into<MatrixRef<'a, T>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let (mut call, alpha, beta) = self.scaled("geam", alpha.into(), beta.into());
        call.combine(alpha, ("a", a.into().view), beta, Some(("b", b.into().view)), ("c", c.into().view))
    }

    /// `c = diag(x) a`, which scales the rows, or `c = a diag(x)` with `x` on the right, which scales the columns.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let (x, mut c) = (Vector::from_slice(&blas, &[1.0, 10.0])?, Matrix::zeros(&blas, 2, 2)?);
    /// blas.dgmm(Side::Right, &a, &x, &mut c)?;
    /// assert_eq!(c.to_row_major(&blas)?, [1.0, 20.0, 3.0, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` and `c` are m×n, and `x` has m elements on the left or n on the right. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("sdgmm", "ddgmm", "cdgmm", "zdgmm"))]
    pub fn dgmm<'a, T: Element>(
        &'a self,
        side: Side,
        a: impl Into<MatrixRef<'a, T>>,
        x: impl Into<VectorRef<'a, T>>,
        c: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let (mut call, a, x, c) = (Call::new(self, "dgmm"), a.into().view, x.into().view, c.into().view);
        let (Operand { rows, cols, .. }, len, stride) = (a.operand, x.operand.rows, x.operand.row_stride);
        let (size, what, row_stride, col_stride) =
            if side == Side::Left { (rows, "rows", stride, 0) } else { (cols, "columns", 0, stride) };
        call.require(
            len == size,
            format_args!("a is {a} and x has {len} elements; it must have one for each of a's {what}"),
        )?;
        let factors = call.input("x", x.map(|x| Operand { rows, cols, row_stride, col_stride, ..x }));
        let formula = Formula::Multiply { x: call.matching(("a", a), ("c", c))?, y: factors };
        let out = call.output("c", c);
        call.run(Op::Map(Map { out, formula, count: 1 }))
    }

    fn assign<'a>(&'a self, routine: &'static str, x: View<'a>, y: View<'a>) -> Result<()> {
        let mut call = Call::new(self, routine);
        let (from, to) = (x.operand.dtype, y.operand.dtype);
        if from.is_complex() && !to.is_complex() {
            return Err(call.error(
                ErrorKind::InvalidArgument,
                format_args!("x is {from} and y is {to}, which has no imaginary part"),
            ));
        }
        let copy = Map::copy(call.matching(("x", x), ("y", y))?, call.output("y", y), 1);
        match (from == to).then(|| self.copy_pinned(x, y)).flatten() {
            Some(outcome) => outcome.map_err(|error| error.during(routine)),
            None => call.run(Op::Map(copy)),
        }
    }
}

impl<'a> Call<'a> {
    /// An input that has an element in memory for each that the output stores.
    fn matching(&mut self, (name, x): Named<'a>, (out_name, out): Named<'_>) -> Result<Operand> {
        self.require(
            x.shape() == out.shape(),
            format_args!("{name} is {x} and {out_name} is {out}; the shapes must be equal"),
        )?;
        let (has, needs, (rows, cols)) = (x.operand.structure, out.operand.structure, x.shape());
        let reaches = has.below >= needs.below.min(rows.saturating_sub(1))
            && has.above >= needs.above.min(cols.saturating_sub(1));
        let stores_diagonal = !has.unit_diagonal && has.mirror != Mirror::Hermitian;
        self.require(
            x.operand.is_empty() || (reaches && stores_diagonal),
            format_args!("{name} must store every element that {out_name} does"),
        )?;
        Ok(self.input(name, x))
    }

    /// `out = alpha x + beta y`, where `y` is `out` itself unless it is given.
    fn combine(
        &mut self,
        alpha: Coefficient,
        x: Named<'a>,
        beta: Coefficient,
        y: Option<Named<'a>>,
        out: Named<'a>,
    ) -> Result<()> {
        let (x, y) = (self.matching(x, out)?, y.map(|y| self.matching(y, out)).transpose()?);
        let out = self.output(out.0, out.1);
        self.run(Op::Map(Map { out, formula: Formula::Combine { alpha, x, beta, y: y.unwrap_or(out) }, count: 1 }))
    }
}
