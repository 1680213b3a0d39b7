//! Runs operations on host memory. Internal to warpblas: nothing here is stable.

use warpblas_core::{Error, ErrorKind, Op, Result};

/// Runs `op`, which [`Op::simplified`] has left, to its end.
///
/// # Safety
///
/// Every address in `op` is host memory that is valid for what `op` does with it, and that no other
/// thread writes, or reads if `op` writes it, until this returns.
pub unsafe fn run(op: &Op) -> Result<()> {
    Err(Error::new(ErrorKind::Unsupported, format_args!("the CPU cannot run {op:?}")))
}

/// The names of the loops that [`run`] would use, in order.
pub fn explain(_op: &Op) -> Vec<String> {
    Vec::new()
}
