//! Calls on random operands whose results can be checked, for `bench` and `matmul --random`.

mod call;
pub mod case;
mod definition;
mod gemm;
mod noise;
mod oracle;
mod prepared;
mod sample;

use warpblas::{Element, Handle};

pub use self::case::Case;
pub use self::gemm::{Gemm, Shape};
pub use self::noise::Fill;
use crate::Result;

/// A routine with its operands on a device.
pub trait Trial {
    /// Makes the call. Operands that would otherwise stay in the cache take turns from call to call.
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()>;

    /// Resets the output, with NaN if the routine does not read it, makes the call, and compares a sample of
    /// the result with f64 arithmetic on the host. It returns the norm of the sample's error over the sample's own.
    fn check(&mut self, blas: &Handle) -> Result<f64>;

    /// Queues the restoring of operands that repeated calls would drive out of range.
    fn refresh(&mut self, _blas: &Handle) -> warpblas::Result<()> {
        Ok(())
    }
}

/// An alpha or a beta.
pub fn scalar<T: Element>(value: f64) -> T::Scalar {
    T::Scalar::from_c64(value.into())
}
