//! Calls on random operands whose results can be checked, for `bench` and `matmul --random`.

mod block_scaled;
mod call;
pub mod case;
mod definition;
mod extended;
mod gemm;
mod noise;
mod prepared;
mod sample;

use warpblas::{Element, Handle, MatrixRef, Storable, VectorRef};

pub use self::block_scaled::{Quantizing, ScaledLayer};
pub use self::case::Case;
pub use self::definition::alpha;
pub use self::extended::{Extended, GROUP_SIZES};
pub use self::gemm::{Gemm, Shape};
pub use self::noise::{Fill, Noise};
pub use self::sample::{Sample, bound, fetching};
use crate::Result;

/// A routine with its operands on a device.
pub trait Trial {
    /// Makes the call. Operands that would otherwise stay in the cache take turns from call to call.
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()>;

    /// The operands whose turn it is, for another library to make the call.
    fn addresses(&mut self) -> Addresses;

    /// Restores the output of the next call, with NaN if the routine does not read it.
    fn reset(&mut self, blas: &Handle) -> Result<()>;

    /// Compares a sample of what the one call since [`Self::reset`] gave with f64 arithmetic on the host. It returns
    /// the norm of the sample's error over the sample's own.
    fn judge(&self, blas: &Handle) -> Result<f64>;

    /// Makes one call and judges it.
    fn check(&mut self, blas: &Handle) -> Result<f64> {
        self.reset(blas)?;
        self.call(blas)?;
        self.judge(blas)
    }

    /// Queues the restoring of operands that repeated calls would drive out of range.
    fn refresh(&mut self, _blas: &Handle) -> warpblas::Result<()> {
        Ok(())
    }
}

/// Of the first element of each operand.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub a: u64,
    /// For a routine that works in place, a copy of the output as it began.
    pub b: u64,
    /// The output, or a dot product's result.
    pub c: u64,
    pub bias: u64,
}

pub fn address<T: Storable>(vector: VectorRef<'_, T>) -> u64 {
    MatrixRef::from(vector).as_ptr() as u64
}

/// An alpha or a beta.
pub fn scalar<T: Element>(value: f64) -> T::Scalar {
    T::Scalar::from_c64(value.into())
}
