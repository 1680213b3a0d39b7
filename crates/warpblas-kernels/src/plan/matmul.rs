//! Products with mixed types, epilogues, invariant bits or groups.

use warpblas_core::{Error, ErrorKind, Grouped, Matmul, Result};

use super::Planner;

impl Planner<'_> {
    pub(super) fn matmul(&mut self, _matmul: Matmul) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "no kernel computes this product"))
    }

    pub(super) fn grouped(&mut self, _grouped: Grouped) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "no kernel computes groups"))
    }
}
