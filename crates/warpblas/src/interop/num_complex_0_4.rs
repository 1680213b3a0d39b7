//! num-complex's numbers: a real alpha or beta serves a routine on them.

use num_complex::Complex;

use crate::{DeviceScalar, Real, Scalar};

impl<R: Real> From<R> for Scalar<'_, Complex<R>> {
    fn from(value: R) -> Self {
        Scalar::<R>::from(value).retyped()
    }
}

impl<'a, R: Real> From<Scalar<'a, R>> for Scalar<'a, Complex<R>> {
    fn from(scalar: Scalar<'a, R>) -> Self {
        scalar.retyped()
    }
}

impl<'a, R: Real> From<&'a DeviceScalar<R>> for Scalar<'a, Complex<R>> {
    fn from(scalar: &'a DeviceScalar<R>) -> Self {
        Scalar::<R>::from(scalar).retyped()
    }
}
