//! Who runs a call once its routine has made an operation of it.

use warpblas_core::Op;

use super::{Access, Handle};
use crate::Result;

/// An operation on its way from a routine to a backend.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub handle: &'a Handle,
    pub routine: &'static str,
    /// The views behind it are borrowed for as long as this is.
    pub op: &'a Op,
    /// All the memory that the op touches.
    pub accesses: &'a [Access<'a>],
}

/// A way to run a handle's operations. As a trait, each is linked only into the programs that use it.
pub(crate) trait Executor: Send + Sync {
    /// Refuses memory that it cannot reach, even if there will be nothing to do.
    #[inline]
    fn admit(&self, call: &Invocation<'_>) -> Result<()> {
        call.require_on_device(|_| true)
    }

    /// Runs a call that it has admitted, and whose op has been [simplified](Op::simplified).
    fn run(&self, call: &Invocation<'_>) -> Result<()>;
}

/// The executor of every handle that a user makes: the handle's own device and stream.
pub(super) struct OwnStream;

impl Executor for OwnStream {
    #[inline]
    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        match call.handle.device().gpu() {
            Some(gpu) => call.run_on_gpu(gpu),
            None => call.run_on_cpu(),
        }
    }
}

impl Invocation<'_> {
    /// Gives it to its handle's executor.
    pub(super) fn run(&self) -> Result<()> {
        match &self.handle.executor {
            None => self.run_by(&OwnStream),
            Some(executor) => self.run_by(&**executor),
        }
    }

    fn run_by(&self, executor: &(impl Executor + ?Sized)) -> Result<()> {
        executor.admit(self)?;
        if self.op.is_simple_product() {
            return executor.run(self);
        }
        match &self.op.simplified() {
            Some(op) => executor.run(&Invocation { op, ..*self }),
            None => {
                self.trace(Vec::new);
                Ok(())
            }
        }
    }

    /// Refuses the call unless each access that is `chosen` is of memory on the handle's device.
    pub(super) fn require_on_device(&self, chosen: impl Fn(&Access<'_>) -> bool) -> Result<()> {
        let mut accesses = self.accesses.iter().filter(|access| chosen(access));
        accesses.try_for_each(|access| self.handle.device().require_same(access.name, access.source.device()))
    }
}
