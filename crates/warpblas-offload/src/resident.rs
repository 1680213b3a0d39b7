//! Where a factorisation runs: on a copy in one device's memory if that fits, and otherwise by tiles, in place.

use warpblas::c_support::{Workload, scope_in_place};
use warpblas::structure::Structure;
use warpblas::tiles::{Runtime, Scope};
use warpblas::{Error, ErrorKind, Field, Handle, MatrixMut, MatrixRef, Result};
use warpblas_classic::offload::MEMORY;

/// Enough for the runtime's largest tiles, which copy fastest.
const COPYING_MEMORY: usize = 3 << 29;

/// The sizes of a call, in elements.
pub struct Sizes {
    /// Multiplications and additions.
    pub operations: f64,
    /// What goes to the device, and what comes back.
    pub moved: f64,
    pub pivots: usize,
}

impl Sizes {
    pub fn workload<T: Field>(&self) -> Workload {
        Workload {
            operations: self.operations * if T::DTYPE.is_complex() { 4.0 } else { 1.0 },
            is_double: size_of::<T::Real>() == 8,
            bytes: self.moved * size_of::<T>() as f64,
            pivots: self.pivots,
        }
    }
}

/// Whether this many elements are worked on as a whole.
pub fn fits<T>(elements: usize) -> bool {
    elements.saturating_mul(size_of::<T>()) <= MEMORY
}

/// One device. The caller's matrices change only when a result is stored, so a call can be given up until then.
pub struct Resident {
    pub blas: Handle,
    copier: Runtime,
}

impl Resident {
    pub fn on(runtime: &Runtime) -> Result<Self> {
        let device = runtime.devices().swap_remove(0);
        Ok(Self { blas: Handle::new(&device)?, copier: Runtime::on([device]).with_memory(COPYING_MEMORY) })
    }

    /// Copies in either direction. The runtime's threads do that several times faster than the driver.
    pub fn copy<T: Field, S: Structure>(&self, from: MatrixRef<'_, T, S>, to: MatrixMut<'_, T, S>) -> Result<()> {
        if to.rows() == 0 || to.cols() == 0 {
            return Ok(());
        }
        self.copier.scope(|scope| scope.copy(scope.input("the source", from)?, scope.output("the copy", to)?)).map(drop)
    }

    /// The same for a result, after which there is no way back.
    pub fn store<T: Field, S: Structure>(&self, from: MatrixRef<'_, T, S>, to: MatrixMut<'_, T, S>) -> Result<()> {
        self.copy(from, to).map_err(final_error)
    }
}

/// Runs `calls` on the caller's own matrices. The outer error has changed nothing, and the inner one may have.
pub fn by_tiles<'env>(runtime: &Runtime, calls: impl FnOnce(&Scope<'env>) -> Result<()>) -> Result<Result<()>> {
    match scope_in_place(runtime, calls) {
        Err((error, false)) if crate::lapack::info_of(&error).is_none() => Err(error),
        outcome => Ok(outcome.map_err(|(error, _)| error)),
    }
}

/// An error after which the call cannot be passed on.
pub fn final_error(error: Error) -> Error {
    Error::new(ErrorKind::Device, error)
}
