//! A handle's call as a scope of its own, for the C interfaces whose matrices may lie anywhere.

use warpblas_core::{Coefficient, Formula, Map, Op, Operand};

use super::Runtime;
use super::task::Action;
use crate::handle::Access;
use crate::view::View;
use crate::{Error, ErrorKind, Result};

impl Runtime {
    /// Runs one operation, whose routine has declared its operands in order with the output last.
    pub(crate) fn run_alone(&self, routine: &'static str, op: &Op, accesses: &[Access<'_>]) -> Result<()> {
        let has_host_scalars = accesses.iter().all(|access| access.is_operand);
        let Some((action, operands)) = action_of(op).filter(|_| has_host_scalars) else {
            return Err(Error::new(ErrorKind::Unsupported, "the tile runtime has no such routine"));
        };
        let sources = accesses[accesses.len() - operands.len()..].iter().map(|access| access.source);
        let views: Vec<_> =
            operands.into_iter().zip(sources).map(|(operand, source)| View { operand, source }).collect();
        // SAFETY: the views behind the op are borrowed for this call.
        let outcome = unsafe { self.run_views(routine, action, &views) };
        // Every other kind of error promises that nothing has changed.
        outcome.map_err(|(error, has_stored)| if has_stored { Error::new(ErrorKind::Device, error) } else { error })
    }

    /// Runs a valid action as a whole scope. An error comes with whether the output may have changed.
    ///
    /// # Safety
    ///
    /// The views are valid for the action, and free of races, until this returns.
    pub(super) unsafe fn run_views(
        &self,
        routine: &'static str,
        action: Action,
        views: &[View<'_>],
    ) -> Result<(), (Error, bool)> {
        let mut has_stored = false;
        let outcome = self.scope(|scope| {
            // SAFETY: the caller's promise lasts until after the scope.
            unsafe { scope.submit_views(routine, action, views) }?;
            scope.wait().inspect_err(|_| has_stored = scope.has_stored())
        });
        outcome.map(drop).map_err(|error| (error, has_stored))
    }
}

pub(super) fn action_of(op: &Op) -> Option<(Action, Vec<Operand>)> {
    Some(match *op {
        Op::Product(product) if product.count == 1 => {
            let action = Action::Product { alpha: product.alpha, beta: product.beta, symmetrized: product.symmetrized };
            (action, vec![product.a, product.b, product.c])
        }
        Op::TriangularProduct(it) if it.count == 1 => (Action::Multiply { alpha: it.alpha }, vec![it.a, it.b]),
        Op::Solve(it) if it.count == 1 => (Action::Solve { alpha: it.alpha }, vec![it.a, it.b]),
        Op::Map(Map { out, formula: Formula::Copy { x }, count: 1 }) if x.dtype == out.dtype => {
            (Action::Copy, vec![x, out])
        }
        Op::Map(Map { out, formula: Formula::Combine { alpha, beta, y, .. }, count: 1 })
            if alpha == Coefficient::ZERO && y == out =>
        {
            (Action::Rescale { beta }, vec![out])
        }
        _ => return None,
    })
}
