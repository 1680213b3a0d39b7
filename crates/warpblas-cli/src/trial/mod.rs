//! Calls on random operands whose results can be checked, for `bench` and `matmul --random`.

pub mod formula;
mod gemm;
mod noise;
mod oracle;
mod reduction;
mod triangular;

use warpblas::{Element, Handle};

pub use self::gemm::{Gemm, Shape};
pub use self::noise::Fill;
pub use self::reduction::Reduction;
pub use self::triangular::Triangular;
use crate::Result;

/// A routine with its operands on a device.
pub trait Trial {
    /// Makes the call. Operands that would otherwise stay in the cache take turns from call to call.
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()>;

    /// Resets the output, with NaN if the routine does not read it, makes the call, and compares a sample of
    /// the result with f64 arithmetic on the host.
    fn check(&mut self, blas: &Handle) -> Result<()>;

    /// Queues the restoring of operands that repeated calls would drive out of range.
    fn refresh(&mut self, _blas: &Handle) -> warpblas::Result<()> {
        Ok(())
    }
}

/// An alpha or a beta.
pub fn scalar<T: Element>(value: f64) -> T::Scalar {
    T::Scalar::from_c64(value.into())
}

/// Equal sets of operands, which calls use in turn.
struct Rotation<S> {
    sets: Vec<S>,
    turn: usize,
}

impl<S> Rotation<S> {
    fn new(copies: usize, mut make: impl FnMut() -> warpblas::Result<S>) -> warpblas::Result<Self> {
        Ok(Self { sets: (0..copies).map(|_| make()).collect::<warpblas::Result<_>>()?, turn: 0 })
    }

    fn next(&mut self) -> &mut S {
        self.turn = (self.turn + 1) % self.sets.len();
        &mut self.sets[self.turn]
    }
}
