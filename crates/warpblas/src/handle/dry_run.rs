//! Planning calls without running them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Handle, Mode};
use crate::Result;

pub(super) struct DryRun {
    pub compiles: bool,
    pub names: Mutex<Vec<String>>,
}

impl Handle {
    /// The kernels and library calls that the routines in `calls` would run, in order. The names are for
    /// people, and may change.
    ///
    /// The routines of the handle that `calls` is given check their arguments and then do nothing; one
    /// that returns a value returns zero.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (a, mut c) = (Matrix::<bf16>::zeros(&blas, 512, 64)?, Matrix::zeros(&blas, 512, 512)?);
    /// let kernels = blas.explain(|blas| blas.gemm(1.0, &a, a.t(), 0.0, &mut c))?;
    /// assert!(!kernels.is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn explain<R>(&self, calls: impl FnOnce(&Self) -> Result<R>) -> Result<Vec<String>> {
        self.dry_run(false, calls)
    }

    /// As [`Self::explain`], and compiles those kernels now, so that the first real calls do not have to.
    pub fn precompile<R>(&self, calls: impl FnOnce(&Self) -> Result<R>) -> Result<Vec<String>> {
        self.dry_run(true, calls)
    }

    fn dry_run<R>(&self, compiles: bool, calls: impl FnOnce(&Self) -> Result<R>) -> Result<Vec<String>> {
        self.require_not_recording("a dry run")?;
        let run = Arc::new(DryRun { compiles, names: Mutex::default() });
        calls(&Self { mode: Mode::Plan(Arc::clone(&run)), ..self.clone() })?;
        Ok(std::mem::take(&mut run.names.lock()))
    }
}
