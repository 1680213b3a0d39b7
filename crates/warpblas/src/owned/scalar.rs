//! The owned scalar.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::view::View;
use crate::{Accumulator, Device, Handle, Result, Scalar, ScalarMut, Vector, VectorMut, VectorRef};

/// One value on a device: an alpha, a beta, or the result of a reduction (a `u64` for an index).
///
/// ```
/// # use warpblas::*;
/// # let blas = Handle::new(&Device::best()?)?;
/// let mut x = Vector::from_slice(&blas, &[3.0f32, 4.0])?;
/// let mut norm = DeviceScalar::new(&blas, 0.0)?;
/// blas.nrm2_into(&x, &mut norm)?;
/// blas.scal(&norm, &mut x)?; // the host has not waited for the norm
/// assert_eq!(x.to_vec(&blas)?, [15.0, 20.0]);
/// # Ok::<(), Error>(())
/// ```
pub struct DeviceScalar<T> {
    /// Copies keep every bit, so bytes carry any value.
    storage: Vector<i8>,
    marker: PhantomData<T>,
}

impl<T: Pod> DeviceScalar<T> {
    /// Uploads `value`.
    pub fn new(blas: &Handle, value: T) -> Result<Self> {
        Ok(Self { storage: Vector::from_slice(blas, Self::bytes(&value))?, marker: PhantomData })
    }

    /// Zero. Unlike [`Self::new`] it waits for nothing, and can be captured.
    pub fn zero(blas: &Handle) -> Result<Self> {
        Ok(Self { storage: Vector::zeros(blas, size_of::<T>())?, marker: PhantomData })
    }

    /// Uploads a new value, after the work that uses the old one.
    pub fn set(&mut self, blas: &Handle, value: T) -> Result<()> {
        blas.upload(VectorRef::from_slice(Self::bytes(&value)), &mut self.storage)
    }

    /// Downloads the value, once the work that writes it has run.
    pub fn get(&self, blas: &Handle) -> Result<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::cast_slice_mut(bytemuck::bytes_of_mut(&mut value));
        blas.for_real().download(&self.storage, VectorMut::<i8>::from_slice(bytes))?;
        Ok(value)
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    fn bytes(value: &T) -> &[i8] {
        bytemuck::cast_slice(bytemuck::bytes_of(value))
    }
}

/// A vector of one element.
impl<'a, T: Accumulator> From<&'a DeviceScalar<T>> for VectorRef<'a, T> {
    fn from(scalar: &'a DeviceScalar<T>) -> Self {
        let storage = scalar.storage.view().view;
        Self::of(View::of_elements::<T>(storage.source, storage.operand.address, 1))
    }
}

impl<'a, T: Accumulator> From<&'a DeviceScalar<T>> for Scalar<'a, T> {
    fn from(scalar: &'a DeviceScalar<T>) -> Self {
        Self::in_memory(VectorRef::from(scalar).view)
    }
}

impl<'a, T: Pod> From<&'a mut DeviceScalar<T>> for ScalarMut<'a, T> {
    fn from(scalar: &'a mut DeviceScalar<T>) -> Self {
        let storage = scalar.storage.view().view;
        Self::at(storage.source, storage.operand.address)
    }
}

impl<T: Pod> fmt::Debug for DeviceScalar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceScalar(on {})", self.device())
    }
}
