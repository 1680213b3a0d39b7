//! A handle's call as a scope of its own, for the C interfaces whose matrices may lie anywhere.

use warpblas_core::Operand;

use super::action::Action;
use super::{Runtime, Scope};
use crate::handle::{Access, Executor, Invocation};
use crate::view::View;
use crate::{Error, ErrorKind, Result};

/// The executor that gives every call to a runtime.
pub(crate) struct OnTiles(pub Runtime);

impl Executor for OnTiles {
    /// Operands may lie on any device, but scalars must be on the host.
    fn admit(&self, call: &Invocation<'_>) -> Result<()> {
        if call.accesses.iter().all(Access::is_operand) { Ok(()) } else { Err(no_such_routine()) }
    }

    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        let view = |operand: Operand, is_output| {
            let names_it = |access: &&Access<'_>| (access.operand, access.writes) == (Some(operand.address), is_output);
            Some(View { operand, source: call.accesses.iter().find(names_it)?.source })
        };
        let action = Action::of(call.op).ok_or_else(no_such_routine)?;
        let action = action.try_map(|operand, is_output| view(operand, is_output).ok_or_else(no_such_routine))?;
        // SAFETY: the views behind the op are borrowed for this call.
        let outcome = unsafe { self.0.run_views(call.routine, action) };
        // Every other kind of error promises that nothing has changed.
        outcome.map_err(|(error, has_stored)| if has_stored { Error::new(ErrorKind::Device, error) } else { error })
    }
}

fn no_such_routine() -> Error {
    Error::new(ErrorKind::Unsupported, "the tile runtime has no such routine")
}

impl Runtime {
    /// Runs a valid action as a whole scope. An error comes with whether the output may have changed.
    ///
    /// # Safety
    ///
    /// The views are valid for the action, and free of races, until this returns.
    pub(super) unsafe fn run_views(
        &self,
        routine: &'static str,
        action: Action<View<'_>>,
    ) -> Result<(), (Error, bool)> {
        // SAFETY: the caller's promise lasts until after the scope.
        scope_in_place(self, |scope| unsafe { scope.submit_views(routine, action) })
    }
}

/// Runs a scope. An error comes with whether an output may have changed.
pub fn scope_in_place<'env>(
    runtime: &Runtime,
    calls: impl FnOnce(&Scope<'env>) -> Result<()>,
) -> Result<(), (Error, bool)> {
    let mut has_stored = false;
    let outcome = runtime.scope(|scope| {
        let outcome = calls(scope).and(scope.wait());
        has_stored = scope.has_stored();
        outcome
    });
    outcome.map(drop).map_err(|error| (error, has_stored))
}
