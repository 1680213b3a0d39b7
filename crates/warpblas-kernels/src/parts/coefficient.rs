//! An alpha or a beta, wherever it lives.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Coefficient, DType};
use warpblas_ptx::build::*;

use super::{Number, NumberVar, Precision, ROUNDER};

/// A [`Coefficient`] as a kernel parameter. One kernel serves both kinds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct CoefficientArg {
    re: f64,
    im: f64,
    /// Zero if the value is `re` and `im`.
    address: u64,
    real: u32,
    conjugate: u32,
}

impl From<Coefficient> for CoefficientArg {
    fn from(coefficient: Coefficient) -> Self {
        match coefficient {
            Coefficient::Host(value) => Self { re: value.re, im: value.im, ..Self::zeroed() },
            Coefficient::Device { address, real, conjugate } => {
                Self { address, real: real.into(), conjugate: conjugate.into(), ..Self::zeroed() }
            }
        }
    }
}

impl CoefficientArg {
    /// Its value, in a kernel whose output has type `dtype`.
    pub fn read<F: Precision>(arg: Param<Self>, dtype: DType) -> Number<F> {
        if dtype.is_integer() {
            return Number::from_integer(Self::read_integer(arg));
        }
        let im = dtype.is_complex().then(|| arg.get(|arg| &arg.im).cast());
        let value = NumberVar::new(Number { re: arg.get(|arg| &arg.re).cast(), im });
        let address = arg.get(|arg| &arg.address);
        when(address.ne(0), || {
            let at = Global::at(address);
            let only_real = if dtype.is_complex() { arg.get(|arg| &arg.real).ne(0) } else { val(true) };
            branch(
                only_real,
                || value.set(Number::load(dtype.real(), at)),
                || value.set(Number::load(dtype, at).conj_if(arg.get(|arg| &arg.conjugate).ne(0))),
            );
        });
        value.get()
    }

    /// The same for an alpha and a beta.
    pub fn read_both<F: Precision>(both: Param<[Self; 2]>, dtype: DType) -> [Number<F>; 2] {
        [0, 1].map(|which| Self::read(both.part(|both| &both[which]), dtype))
    }

    /// Whether that touches memory.
    pub fn any_on_device(both: Param<[Self; 2]>) -> Val<bool> {
        (both.get(|both| &both[0].address) | both.get(|both| &both[1].address)).ne(0)
    }

    /// Whether it is zero, in such a kernel.
    pub fn is_zero(arg: Param<Self>, dtype: DType) -> Val<bool> {
        match dtype.real() {
            DType::F64 => Self::read::<f64>(arg, dtype).is_zero(),
            _ => Self::read::<f32>(arg, dtype).is_zero_as(dtype),
        }
    }

    fn read_integer(arg: Param<Self>) -> Val<i32> {
        let value = Var::new((arg.get(|arg| &arg.re) + ROUNDER).split::<i32>()[0]);
        let address = arg.get(|arg| &arg.address);
        when(address.ne(0), || value.set(Global::at(address).load::<i32>()));
        value.get()
    }
}
