//! Scalars on the host or on the device: cuBLAS's pointer mode, chosen argument by argument.

use std::fmt;
use std::marker::PhantomData;

use warpblas_core::Coefficient;

use super::{Source, View, check_alignment};
use crate::{Accumulator, Device, Result};

/// An alpha or a beta: a number, a [`&DeviceScalar`](crate::DeviceScalar) or an [element](crate::VectorRef::element) of a vector.
///
/// One on the device is read when the routine runs, so nothing waits for the host. A real one serves a complex routine too.
#[derive(Clone, Copy)]
pub struct Scalar<'a, T> {
    pub(crate) coefficient: Coefficient,
    pub(crate) source: Option<Source<'a>>,
    marker: PhantomData<&'a T>,
}

/// A place on the device for the result of a routine: a [`&mut DeviceScalar`](crate::DeviceScalar) or an
/// [element](crate::VectorMut::element) of a vector.
pub struct ScalarMut<'a, T> {
    pub(crate) address: u64,
    pub(crate) source: Source<'a>,
    marker: PhantomData<&'a mut T>,
}

impl<'a, T> Scalar<'a, T> {
    pub(crate) fn on_host(coefficient: Coefficient) -> Self {
        Self { coefficient, source: None, marker: PhantomData }
    }

    /// The same value under another type: `()` for code that is not generic, or a real one's complex type.
    pub(crate) fn retyped<U>(self) -> Scalar<'a, U> {
        Scalar { coefficient: self.coefficient, source: self.source, marker: PhantomData }
    }

    pub(crate) fn in_memory(element: View<'a>) -> Self {
        let warpblas_core::Operand { address, dtype, conjugate, .. } = element.operand;
        let coefficient = Coefficient::Device { address, real: !dtype.is_complex(), conjugate };
        Self { coefficient, source: Some(element.source), marker: PhantomData }
    }
}

impl<'a, T: Accumulator> Scalar<'a, T> {
    /// The scalar at `pointer`.
    ///
    /// # Safety
    ///
    /// That of [`MatrixRef::from_raw_parts`](crate::MatrixRef::from_raw_parts).
    pub unsafe fn from_raw(device: &'a Device, pointer: *const T) -> Result<Self> {
        check_pointer::<T>(pointer as u64)?;
        Ok(Self::in_memory(View::of_elements::<T>(Source::raw(device), pointer as u64, 1)))
    }
}

impl<'a, T> ScalarMut<'a, T> {
    pub(crate) fn at(source: Source<'a>, address: u64) -> Self {
        Self { address, source, marker: PhantomData }
    }

    /// The place at `pointer`.
    ///
    /// # Safety
    ///
    /// That of [`MatrixMut::from_raw_parts`](crate::MatrixMut::from_raw_parts).
    pub unsafe fn from_raw(device: &'a Device, pointer: *mut T) -> Result<Self> {
        check_pointer::<T>(pointer as u64)?;
        Ok(Self::at(Source::raw(device), pointer as u64))
    }
}

fn check_pointer<T>(address: u64) -> Result<()> {
    if address == 0 {
        return Err(crate::Error::new(crate::ErrorKind::InvalidArgument, "a scalar's pointer is null"));
    }
    check_alignment::<T>(address)
}

impl<T: Accumulator> From<T> for Scalar<'_, T> {
    fn from(value: T) -> Self {
        Self::on_host(value.coefficient())
    }
}

impl<T> fmt::Debug for Scalar<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.coefficient, self.source) {
            (Coefficient::Host(value), _) => write!(f, "Scalar({value})"),
            (_, source) => write!(f, "Scalar(on {})", source.unwrap_or(Source::Host).device()),
        }
    }
}

impl<T> fmt::Debug for ScalarMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScalarMut(on {})", self.source.device())
    }
}
