//! Allocations that fail with an error if the host has no room.

use bytemuck::Zeroable;
pub use warpblas_bench::memory::require;

use crate::Result;

/// Unlike `vec!`, it makes too many an error.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    require("an array", len as u128 * size_of::<T>() as u128)?;
    bytemuck::try_zeroed_vec(len).map_err(|()| format!("there is no memory for {len} elements").into())
}
