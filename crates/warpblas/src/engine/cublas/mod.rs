//! The cuBLAS engine.

use crate::device::Gpu;
use crate::{Error, ErrorKind, Result};

pub(crate) type CublasProgram = warpblas_kernels::Plan;

/// cuBLAS on one device.
pub(crate) struct Cublas;

impl Cublas {
    pub fn open(_gpu: &Gpu) -> Result<Self> {
        version().map(|_| Self)
    }
}

pub(crate) fn version() -> Result<String> {
    Err(Error::new(ErrorKind::Unavailable, "this build has no cuBLAS engine"))
}
