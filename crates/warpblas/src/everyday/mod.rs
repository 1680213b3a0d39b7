//! Arithmetic that needs no handle: it runs on the thread's default one for the operands' device.

mod display;
mod methods;
mod operators;
mod solves;

use warpblas_core::{Mirror, Operand};

pub(crate) use self::operators::or_panic;
pub use self::solves::{Lu, Qr};
use crate::structure::{General, Structure};
use crate::{Element, Error, ErrorKind, Handle, Layout, Matrix, MatrixRef, Result, Side, Vector, VectorRef};

type ScalarOf<A> = <<A as Arithmetic>::Element as Element>::Scalar;

mod sealed {
    pub trait Sealed {}
}

/// Matrices, vectors, their views and references to those: what the operators take.
///
/// All of this runs on the thread's [default handle](Handle::default_for) for the operands' device. An
/// operator panics where its twin returns an error:
///
/// | operator | twin |
/// |---|---|
/// | `a * b` | [`try_mul`](Self::try_mul) |
/// | `a + b`, `a - b`, `-a` | [`try_add`](Self::try_add), [`try_sub`](Self::try_sub), [`try_neg`](Self::try_neg) |
/// | `a * 2.0`, `2.0 * a` | [`try_scale`](Self::try_scale) |
/// | `a / 2.0` | [`try_div`](Self::try_div) |
/// | `a += b`, `a -= b`, `a *= 2.0` | [`Handle::axpy`], [`Handle::scal`] |
/// | `a /= 2.0` | [`try_div`](Self::try_div), and [`Handle::copy`] |
///
/// ```
/// # use warpblas::*;
/// let blas = Handle::current()?;
/// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
/// let x = Vector::from_slice(&blas, &[1.0, -1.0])?;
///
/// let mut y = a.t() * &x + &x * 2.0;
/// y -= a.lower() * &x;
/// assert_eq!(y.to_string(), "[-1, -3]");
/// assert_eq!(format!("{:.1}", &a * &a), "[[ 7.0, 10.0],\n [15.0, 22.0]]");
/// assert_eq!(a.sum()?, 10.0);
/// # Ok::<(), Error>(())
/// ```
pub trait Arithmetic: sealed::Sealed {
    /// The type of its elements.
    type Element: Element;
    /// Its [structure](crate::structure). One that is not general takes part in products only.
    type Structure: Structure;
    /// [`Matrix`] or [`Vector`].
    type Owned;

    #[doc(hidden)]
    fn operand(&self) -> MatrixRef<'_, Self::Element, Self::Structure>;

    #[doc(hidden)]
    fn owned(result: Matrix<Self::Element>) -> Self::Owned;

    /// The matrix product, in which a vector is a column. A structured factor is used as it is stored.
    ///
    /// # Errors
    ///
    /// At most one of the two may be structured.
    fn try_mul<R: Arithmetic<Element = Self::Element>>(&self, right: R) -> Result<R::Owned> {
        product(self.operand(), right.operand()).map(R::owned)
    }

    /// `self + right`.
    fn try_add<R>(&self, right: R) -> Result<Self::Owned>
    where
        Self: Arithmetic<Structure = General>,
        R: Arithmetic<Element = Self::Element, Structure = General, Owned = Self::Owned>,
    {
        combination("add", self.operand(), 1.0, right.operand()).map(Self::owned)
    }

    /// `self - right`.
    fn try_sub<R>(&self, right: R) -> Result<Self::Owned>
    where
        Self: Arithmetic<Structure = General>,
        R: Arithmetic<Element = Self::Element, Structure = General, Owned = Self::Owned>,
    {
        combination("sub", self.operand(), -1.0, right.operand()).map(Self::owned)
    }

    /// `-self`.
    fn try_neg(&self) -> Result<Self::Owned>
    where
        Self: Arithmetic<Structure = General>,
    {
        self.try_scale(real(-1.0))
    }

    /// `alpha self`. It multiplies even by zero, so a NaN stays.
    fn try_scale(&self, alpha: ScalarOf<Self>) -> Result<Self::Owned>
    where
        Self: Arithmetic<Structure = General>,
    {
        multiple(alpha, self.operand()).map(Self::owned)
    }

    /// `self / divisor`. It divides each element, and does not multiply by a rounded reciprocal.
    ///
    /// ```
    /// # use warpblas::*;
    /// let blas = Handle::current()?;
    /// let x = Vector::from_slice(&blas, &[49.0f64, -24.5])?;
    /// assert_eq!((&x / 49.0).to_vec(&blas)?, [1.0, -0.5]);
    /// assert_eq!(x.try_div(0.0)?.to_string(), "[inf, -inf]");
    /// # Ok::<(), Error>(())
    /// ```
    fn try_div(&self, divisor: ScalarOf<Self>) -> Result<Self::Owned>
    where
        Self: Arithmetic<Structure = General>,
    {
        quotient(self.operand(), divisor).map(Self::owned)
    }

    /// The root of the sum of the elements' squared magnitudes: a vector's Euclidean norm, and a matrix's Frobenius norm.
    fn norm(&self) -> Result<<Self::Element as Element>::Real>
    where
        Self: Arithmetic<Structure = General>,
    {
        reduce(self.operand(), |blas, elements| blas.nrm2(elements))
    }

    /// The sum of all elements.
    fn sum(&self) -> Result<ScalarOf<Self>>
    where
        Self: Arithmetic<Structure = General>,
    {
        reduce(self.operand(), |blas, elements| blas.sum(elements))
    }
}

impl<T: Element> sealed::Sealed for Matrix<T> {}
impl<T: Element, S: Structure> sealed::Sealed for MatrixRef<'_, T, S> {}
impl<T: Element> sealed::Sealed for Vector<T> {}
impl<T: Element> sealed::Sealed for VectorRef<'_, T> {}
impl<A: Arithmetic> sealed::Sealed for &A {}

impl<T: Element> Arithmetic for Matrix<T> {
    type Element = T;
    type Structure = General;
    type Owned = Self;

    fn operand(&self) -> MatrixRef<'_, T> {
        self.view()
    }

    fn owned(result: Self) -> Self {
        result
    }
}

impl<T: Element, S: Structure> Arithmetic for MatrixRef<'_, T, S> {
    type Element = T;
    type Structure = S;
    type Owned = Matrix<T>;

    fn operand(&self) -> MatrixRef<'_, T, S> {
        *self
    }

    fn owned(result: Matrix<T>) -> Matrix<T> {
        result
    }
}

impl<T: Element> Arithmetic for Vector<T> {
    type Element = T;
    type Structure = General;
    type Owned = Self;

    fn operand(&self) -> MatrixRef<'_, T> {
        self.into()
    }

    fn owned(result: Matrix<T>) -> Self {
        result.into_elements()
    }
}

impl<T: Element> Arithmetic for VectorRef<'_, T> {
    type Element = T;
    type Structure = General;
    type Owned = Vector<T>;

    fn operand(&self) -> MatrixRef<'_, T> {
        (*self).into()
    }

    fn owned(result: Matrix<T>) -> Vector<T> {
        result.into_elements()
    }
}

impl<A: Arithmetic> Arithmetic for &A {
    type Element = A::Element;
    type Structure = A::Structure;
    type Owned = A::Owned;

    fn operand(&self) -> MatrixRef<'_, A::Element, A::Structure> {
        A::operand(self)
    }

    fn owned(result: Matrix<A::Element>) -> A::Owned {
        A::owned(result)
    }
}

fn real<T: Element>(value: f64) -> T {
    T::from_c64(value.into())
}

/// A place for a result, by rows if `like` is.
fn result_like<T: Element>(blas: &Handle, like: &Operand, rows: usize, cols: usize) -> Result<Matrix<T>> {
    let order = if like.runs_down_columns() { Layout::col_major } else { Layout::row_major };
    Matrix::unwritten(blas, order(rows, cols))
}

/// The handle for two operands, unless `fault` is what is wrong with their shapes.
fn handle_for(operation: &str, [left, right]: [crate::view::View<'_>; 2], fault: Option<&str>) -> Result<Handle> {
    let device = left.source.device();
    let fits = fault.map_or(Ok(()), |fault| {
        Err(Error::new(ErrorKind::ShapeMismatch, format_args!("left is {left} and right is {right}; {fault}")))
    });
    fits.and_then(|()| device.require_same("right", right.source.device())).map_err(|error| error.during(operation))?;
    Handle::default_for(device)
}

fn product<T: Element, S: Structure, Z: Structure>(
    left: MatrixRef<'_, T, S>,
    right: MatrixRef<'_, T, Z>,
) -> Result<Matrix<T>> {
    let (side, special, plain) = match (left.view.operand.is_general(), right.view.operand.is_general()) {
        (_, true) => (Side::Left, left.view, right.view),
        (true, false) => (Side::Right, right.view, left.view),
        _ => return Err(Error::new(ErrorKind::Unsupported, "mul: both factors are structured; one must be general")),
    };
    let fault = (left.cols() != right.rows()).then_some("left's columns must equal right's rows");
    let blas = handle_for("mul", [left.view, right.view], fault)?;
    let mut result = result_like(&blas, &plain.operand, left.rows(), right.cols())?;
    let (routine, scalars) = (routine(&special.operand, right.cols() == 1), [1.0, 0.0].map(real::<T::Scalar>));
    // `sided` takes the structure from the view, and not from its type.
    let [special, plain] = [special, plain].map(MatrixRef::<T>::of);
    blas.sided(routine, side, scalars.map(Into::into), special, plain, result.view_mut())?;
    Ok(result)
}

/// What BLAS calls a product with `a`.
fn routine(a: &Operand, with_vector: bool) -> &'static str {
    let [matrix, vector] = match a.structure.mirror {
        Mirror::Symmetric => ["symm", "symv"],
        Mirror::Hermitian => ["hemm", "hemv"],
        Mirror::None if a.structure.triangle().is_some() => ["trmm", "trmv"],
        Mirror::None => ["gemm", "gemv"],
    };
    if with_vector { vector } else { matrix }
}

/// `left + sign right`.
fn combination<T: Element>(
    operation: &str,
    left: MatrixRef<'_, T>,
    sign: f64,
    right: MatrixRef<'_, T>,
) -> Result<Matrix<T>> {
    let fault = (left.view.shape() != right.view.shape()).then_some("the shapes must be equal");
    let blas = handle_for(operation, [left.view, right.view], fault)?;
    let mut result = result_like(&blas, &left.view.operand, left.rows(), left.cols())?;
    blas.geam(real::<T::Scalar>(1.0), left, real::<T::Scalar>(sign), right, &mut result)?;
    Ok(result)
}

fn multiple<T: Element>(alpha: T::Scalar, a: MatrixRef<'_, T>) -> Result<Matrix<T>> {
    let (blas, zero) = (Handle::default_for(a.device())?, real::<T::Scalar>(0.0));
    let mut result = result_like(&blas, &a.view.operand, a.rows(), a.cols())?;
    if alpha == zero {
        // geam would not read `a`.
        blas.copy(a, &mut result)?;
        blas.scal(alpha, &mut result)?;
    } else {
        blas.geam(alpha, a, zero, a, &mut result)?;
    }
    Ok(result)
}

fn quotient<T: Element>(a: MatrixRef<'_, T>, divisor: T::Scalar) -> Result<Matrix<T>> {
    if let Some(reciprocal) = exact_reciprocal(divisor) {
        return multiple(reciprocal, a);
    }
    // A triangular solve of order one is a true division. It has no 16-bit types, so those are widened for it.
    let blas = Handle::default_for(a.device())?;
    let mut wide = result_like::<T::Scalar>(&blas, &a.view.operand, a.rows(), a.cols())?;
    blas.convert(a, &mut wide)?;
    // A GPU's solve keeps the sign of a zero only if it divides by something positive.
    let (re, im) = divisor.to_re_im();
    let (sign, divisor) = if re < 0.0 && im == 0.0 { (-1.0, real(-re)) } else { (1.0, divisor) };
    let divisor = Vector::constant(&blas, divisor)?;
    blas.trsm(Side::Right, real::<T::Scalar>(sign), MatrixRef::from(&divisor).lower(), wide.elements_mut())?;
    wide.into_type(&blas)
}

/// That of a power of two, unless it is out of range.
fn exact_reciprocal<S: Element>(value: S) -> Option<S> {
    let (re, im) = value.to_re_im();
    let is_power_of_two = re.is_normal() && re.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    let reciprocal = real::<S>(re.recip());
    (im == 0.0 && is_power_of_two && reciprocal.to_re_im().0 == re.recip()).then_some(reciprocal)
}

/// Gives `reduction` all of `a` as one vector, which takes a copy if no single stride walks it.
fn reduce<T: Element, R>(
    a: MatrixRef<'_, T>,
    reduction: impl FnOnce(&Handle, VectorRef<'_, T>) -> Result<R>,
) -> Result<R> {
    let blas = Handle::default_for(a.device())?;
    let is_one_line = |a: &Operand| a.cols <= 1 || a.row_stride.checked_mul(a.rows as isize) == Some(a.col_stride);
    match [a.view.operand, a.view.operand.t()].into_iter().find(is_one_line) {
        Some(line) => {
            reduction(&blas, VectorRef::of(a.view.map(|_| Operand { rows: line.rows * line.cols, cols: 1, ..line })))
        }
        None => reduction(&blas, Matrix::from_view(&blas, a)?.elements().view()),
    }
}
