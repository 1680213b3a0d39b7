//! Routines that turn vectors into one value.

use bytemuck::Pod;
use warpblas_core::{DType, Op, Reduce, Reduction};

use crate::handle::Call;
use crate::view::View;
use crate::{Element, Handle, Result, ScalarMut, VectorRef};

/// # Reductions
///
/// Each returns its value to the host, and so waits. Its `_into` twin leaves the value on the device, waits
/// for nothing and can be captured. The order of summation is fixed, and a reduction of nothing is zero.
impl Handle {
    /// `xᵀ y`: the sum of `x[i] y[i]`, with nothing conjugated.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 2.0, 3.0, 4.0])?;
    /// assert_eq!(blas.dot(a.row(0)?, a.col(1)?)?, 10.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. `Capture` in a capture, as it waits. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("sdot", "ddot", "dotu", "cdotu", "zdotu"))]
    pub fn dot<'a, T: Element>(
        &self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
    ) -> Result<T::Scalar> {
        let (x, y) = (x.into(), y.into());
        self.returning("dot", |result| self.dot_into(x, y, result))
    }

    /// `result = xᵀ y`: [`Self::dot`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.dot_into(&x, x.view().reversed(), &mut result)?;
    /// assert_eq!(result.get(&blas)?, -24.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    pub fn dot_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        self.inner_product("dot", x.into().view, y.into().view, T::DTYPE.scalar(), result.into())
    }

    /// `xᴴ y`: the sum of `conj(x[i]) y[i]`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[Complex::new(3.0f32, 4.0)])?;
    /// assert_eq!(blas.dotc(&x, &x)?, Complex::new(25.0, 0.0));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. `Capture` in a capture, as it waits. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("cdotc", "zdotc"))]
    pub fn dotc<'a, T: Element>(
        &self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
    ) -> Result<T::Scalar> {
        let (x, y) = (x.into(), y.into());
        self.returning("dotc", |result| self.dotc_into(x, y, result))
    }

    /// `result = xᴴ y`: [`Self::dotc`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[Complex::new(3.0f32, 4.0)])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.dotc_into(&x, &x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, Complex::new(25.0, 0.0));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    pub fn dotc_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        self.inner_product("dotc", x.into().conj().view, y.into().view, T::DTYPE.scalar(), result.into())
    }

    /// `xᵀ y` of two `f32` vectors, summed in `f64`. BLAS's sdsdot is this plus a constant.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[4096.0, 1.0])?;
    /// assert_eq!(blas.dsdot(&x, &x)?, 16777217.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. `Capture` in a capture, as it waits. Also
    /// [those of every routine](Self#errors).
    #[doc(alias("sdsdot"))]
    pub fn dsdot<'a>(&self, x: impl Into<VectorRef<'a, f32>>, y: impl Into<VectorRef<'a, f32>>) -> Result<f64> {
        let (x, y) = (x.into(), y.into());
        self.returning("dsdot", |result| self.dsdot_into(x, y, result))
    }

    /// `result = xᵀ y`: [`Self::dsdot`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[4096.0, 1.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.dsdot_into(&x, &x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, 16777217.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    pub fn dsdot_into<'a>(
        &'a self,
        x: impl Into<VectorRef<'a, f32>>,
        y: impl Into<VectorRef<'a, f32>>,
        result: impl Into<ScalarMut<'a, f64>>,
    ) -> Result<()> {
        self.inner_product("dsdot", x.into().view, y.into().view, DType::F64, result.into())
    }

    /// `sqrt(xᴴ x)`, the Euclidean norm. Nothing overflows or underflows on the way; an infinity gives infinity,
    /// and a NaN gives NaN.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// assert_eq!(blas.nrm2(&x)?, 5.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("snrm2", "dnrm2", "scnrm2", "dznrm2"))]
    pub fn nrm2<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Real> {
        let x = x.into();
        self.returning("nrm2", |result| self.nrm2_into(x, result))
    }

    /// `result = sqrt(xᴴ x)`: [`Self::nrm2`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.nrm2_into(&x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, 5.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn nrm2_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Real>>,
    ) -> Result<()> {
        Call::new(self, "nrm2").reduce(x.into().view, Reduction::Norm, result.into())
    }

    /// The sum of `|re| + |im|`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// assert_eq!(blas.asum(&x)?, 7.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("sasum", "dasum", "scasum", "dzasum"))]
    pub fn asum<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Real> {
        let x = x.into();
        self.returning("asum", |result| self.asum_into(x, result))
    }

    /// `result = Σ |re x[i]| + |im x[i]|`: [`Self::asum`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.asum_into(&x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, 7.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn asum_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Real>>,
    ) -> Result<()> {
        Call::new(self, "asum").reduce(x.into().view, Reduction::AbsSum, result.into())
    }

    /// The sum of the elements.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// assert_eq!(blas.sum(&x)?, -1.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    pub fn sum<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Scalar> {
        let x = x.into();
        self.returning("sum", |result| self.sum_into(x, result))
    }

    /// `result = Σ x[i]`: [`Self::sum`], into a scalar on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.sum_into(&x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, -1.0);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn sum_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        Call::new(self, "sum").reduce(x.into().view, Reduction::Sum, result.into())
    }

    /// The index, from zero, of the first NaN, or else of the first largest `|re| + |im|`; `None` of an empty vector.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// assert_eq!(blas.iamax(&x)?, Some(1));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("isamax", "idamax", "icamax", "izamax"))]
    pub fn iamax<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<Option<usize>> {
        let x = x.into();
        let index = self.returning("iamax", |result| self.iamax_into(x, result))?;
        Ok((!x.is_empty()).then_some(index as usize))
    }

    /// [`Self::iamax`], into a scalar on the device. An empty vector gives zero.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -4.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.iamax_into(&x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn iamax_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, u64>>,
    ) -> Result<()> {
        Call::new(self, "iamax").reduce(x.into().view, Reduction::MaxIndex, result.into())
    }

    /// The index, from zero, of the first NaN, or else of the first smallest `|re| + |im|`; `None` of an empty vector.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -2.0, 2.0])?;
    /// assert_eq!(blas.iamin(&x)?, Some(1));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("isamin", "idamin", "icamin", "izamin"))]
    pub fn iamin<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<Option<usize>> {
        let x = x.into();
        let index = self.returning("iamin", |result| self.iamin_into(x, result))?;
        Ok((!x.is_empty()).then_some(index as usize))
    }

    /// [`Self::iamin`], into a scalar on the device. An empty vector gives zero.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Vector::from_slice(&blas, &[3.0f32, -2.0, 2.0])?;
    /// let mut result = DeviceScalar::zero(&blas)?;
    /// blas.iamin_into(&x, &mut result)?;
    /// assert_eq!(result.get(&blas)?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn iamin_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, u64>>,
    ) -> Result<()> {
        Call::new(self, "iamin").reduce(x.into().view, Reduction::MinIndex, result.into())
    }
}

impl Handle {
    fn inner_product<'a, R>(
        &'a self,
        routine: &'static str,
        x: View<'a>,
        y: View<'a>,
        sum: DType,
        result: ScalarMut<'a, R>,
    ) -> Result<()> {
        let mut call = Call::new(self, routine);
        call.require_same_length(x, y)?;
        let y = call.input("y", y);
        call.reduce(x, Reduction::Dot { y, sum }, result)
    }

    pub(crate) fn position_into<'a, I>(&'a self, x: View<'a>, smallest: bool, result: ScalarMut<'a, I>) -> Result<()> {
        let reduction = Reduction::Position { smallest, narrow: size_of::<I>() == 4 };
        Call::new(self, if smallest { "iamin" } else { "iamax" }).reduce(x, reduction, result)
    }

    fn returning<R: Pod>(
        &self,
        routine: &'static str,
        compute: impl FnOnce(ScalarMut<'_, R>) -> Result<()>,
    ) -> Result<R> {
        self.with_host_values(routine, R::zeroed(), |source, address| compute(ScalarMut::at(source, address)))
    }
}

impl<'a> Call<'a> {
    pub(super) fn require_same_length(&self, x: View<'_>, y: View<'_>) -> Result<()> {
        let (x, y) = (x.operand.rows, y.operand.rows);
        self.require(x == y, format_args!("x has {x} elements and y has {y}; the lengths must be equal"))
    }

    fn reduce<R>(&mut self, x: View<'a>, reduction: Reduction, result: ScalarMut<'a, R>) -> Result<()> {
        let reduce = Reduce { x: self.input("x", x), reduction, result: self.result("result", result) };
        self.run(Op::Reduce(reduce))
    }
}
