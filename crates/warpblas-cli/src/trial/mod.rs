//! Calls on random operands whose results can be checked, for `bench` and `matmul --random`.

mod gemm;
mod noise;
mod oracle;

use warpblas::Handle;

pub use self::gemm::{Gemm, Shape};
pub use self::noise::Fill;
use crate::Result;

/// A routine with its operands on a device.
pub trait Trial {
    /// Makes the call. Operands that would otherwise stay in the cache take turns from call to call.
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()>;

    /// Resets the output, with NaN if the routine does not read it, makes the call, and compares a sample of
    /// the result with f64 arithmetic on the host.
    fn check(&mut self, blas: &Handle) -> Result<()>;
}
