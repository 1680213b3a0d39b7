//! Planning calls without running them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Handle, Mode};
use crate::{Error, ErrorKind, Result};

pub(super) struct DryRun {
    pub compiles: bool,
    /// `None` once it is over.
    names: Mutex<Option<Vec<String>>>,
}

impl DryRun {
    /// Notes what a call would run. A handle that outlives its dry run must not go on doing nothing in silence.
    pub fn note(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let over = || Error::new(ErrorKind::InvalidArgument, "the handle's dry run is over");
        self.names.lock().as_mut().map(|all| all.extend(names)).ok_or_else(over)
    }
}

/// Ends a dry run, also after an error or a panic.
struct Ending(Arc<DryRun>);

impl Drop for Ending {
    fn drop(&mut self) {
        *self.0.names.lock() = None;
    }
}

impl Handle {
    /// The kernels and library calls that the routines in `calls` would run, in order. The names are for
    /// people, and may change.
    ///
    /// The routines of the handle that `calls` is given check their arguments and then do nothing; one
    /// that returns a value returns zero. Afterwards, those of a clone of that handle are an
    /// [`InvalidArgument`](ErrorKind::InvalidArgument).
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
        let run = Ending(Arc::new(DryRun { compiles, names: Mutex::new(Some(Vec::new())) }));
        calls(&Self { mode: Mode::Plan(Arc::clone(&run.0)), ..self.clone() })?;
        Ok(run.0.names.lock().take().unwrap_or_default())
    }
}
