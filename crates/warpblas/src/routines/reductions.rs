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
    /// The sum of `x[i] y[i]`, with nothing conjugated.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 2, 2, &[1.0f64, 2.0, 3.0, 4.0])?;
    /// assert_eq!(blas.dot(a.row(0)?, a.col(1)?)?, 10.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("sdot", "ddot", "dotu", "cdotu", "zdotu"))]
    pub fn dot<'a, T: Element>(
        &self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
    ) -> Result<T::Scalar> {
        let (x, y) = (x.into(), y.into());
        self.returning("dot", |result| self.dot_into(x, y, result))
    }

    /// [`Self::dot`], into a scalar on the device.
    pub fn dot_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        self.inner_product("dot", x.into().view, y.into().view, T::DTYPE.scalar(), result.into())
    }

    /// The sum of `conj(x[i]) y[i]`. On the device, it is [`Self::dot_into`] of `x.conj()`.
    #[doc(alias("cdotc", "zdotc"))]
    pub fn dotc<'a, T: Element>(
        &self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
    ) -> Result<T::Scalar> {
        let (x, y) = (x.into(), y.into());
        self.returning("dotc", |result| self.dotc_into(x, y, result))
    }

    /// [`Self::dotc`], into a scalar on the device.
    pub fn dotc_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        y: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        self.inner_product("dotc", x.into().conj().view, y.into().view, T::DTYPE.scalar(), result.into())
    }

    /// The dot product of two `f32` vectors, summed in `f64`. BLAS's sdsdot is this plus a constant.
    #[doc(alias("sdsdot"))]
    pub fn dsdot<'a>(&self, x: impl Into<VectorRef<'a, f32>>, y: impl Into<VectorRef<'a, f32>>) -> Result<f64> {
        let (x, y) = (x.into(), y.into());
        self.returning("dsdot", |result| self.dsdot_into(x, y, result))
    }

    /// [`Self::dsdot`], into a scalar on the device.
    pub fn dsdot_into<'a>(
        &'a self,
        x: impl Into<VectorRef<'a, f32>>,
        y: impl Into<VectorRef<'a, f32>>,
        result: impl Into<ScalarMut<'a, f64>>,
    ) -> Result<()> {
        self.inner_product("dsdot", x.into().view, y.into().view, DType::F64, result.into())
    }

    /// The Euclidean norm. Nothing overflows or underflows on the way; an infinity gives infinity, and a NaN gives NaN.
    #[doc(alias("snrm2", "dnrm2", "scnrm2", "dznrm2"))]
    pub fn nrm2<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Real> {
        let x = x.into();
        self.returning("nrm2", |result| self.nrm2_into(x, result))
    }

    /// [`Self::nrm2`], into a scalar on the device.
    pub fn nrm2_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Real>>,
    ) -> Result<()> {
        Call::new(self, "nrm2").reduce(x.into().view, Reduction::Norm, result.into())
    }

    /// The sum of `|re| + |im|`.
    #[doc(alias("sasum", "dasum", "scasum", "dzasum"))]
    pub fn asum<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Real> {
        let x = x.into();
        self.returning("asum", |result| self.asum_into(x, result))
    }

    /// [`Self::asum`], into a scalar on the device.
    pub fn asum_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Real>>,
    ) -> Result<()> {
        Call::new(self, "asum").reduce(x.into().view, Reduction::AbsSum, result.into())
    }

    /// The sum of the elements.
    pub fn sum<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<T::Scalar> {
        let x = x.into();
        self.returning("sum", |result| self.sum_into(x, result))
    }

    /// [`Self::sum`], into a scalar on the device.
    pub fn sum_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, T::Scalar>>,
    ) -> Result<()> {
        Call::new(self, "sum").reduce(x.into().view, Reduction::Sum, result.into())
    }

    /// The index, from zero, of the first NaN, or else of the first largest `|re| + |im|`; `None` of an empty vector.
    #[doc(alias("isamax", "idamax", "icamax", "izamax"))]
    pub fn iamax<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<Option<usize>> {
        let x = x.into();
        let index = self.returning("iamax", |result| self.iamax_into(x, result))?;
        Ok((!x.is_empty()).then_some(index as usize))
    }

    /// [`Self::iamax`], into a scalar on the device.
    pub fn iamax_into<'a, T: Element>(
        &'a self,
        x: impl Into<VectorRef<'a, T>>,
        result: impl Into<ScalarMut<'a, u64>>,
    ) -> Result<()> {
        Call::new(self, "iamax").reduce(x.into().view, Reduction::MaxIndex, result.into())
    }

    /// The index, from zero, of the first NaN, or else of the first smallest `|re| + |im|`; `None` of an empty vector.
    #[doc(alias("isamin", "idamin", "icamin", "izamin"))]
    pub fn iamin<'a, T: Element>(&self, x: impl Into<VectorRef<'a, T>>) -> Result<Option<usize>> {
        let x = x.into();
        let index = self.returning("iamin", |result| self.iamin_into(x, result))?;
        Ok((!x.is_empty()).then_some(index as usize))
    }

    /// [`Self::iamin`], into a scalar on the device.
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
