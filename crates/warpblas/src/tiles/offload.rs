//! Sends a handle's large level 3 calls on host memory through a runtime, for the C libraries.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;
use warpblas_core::{Coefficient, DType, Op, Operand, Role};
use warpblas_cpu::quietly;

use super::Runtime;
use super::action::Action;
use super::home::bytes_of;
use crate::handle::{Access, Executor, Invocation, Staging};
use crate::view::{Source, View};
use crate::{Device, Error, ErrorKind, Result};

/// What a call has to compute and to move.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// Real floating-point operations.
    pub operations: f64,
    /// Whether they are in `f64`.
    pub is_double: bool,
    /// Of the operands, with an output that is read counted twice.
    pub bytes: f64,
    /// The columns that a factorisation finishes one after another. Other calls have none.
    pub pivots: usize,
}

/// When the runtime is worth using.
pub struct Rule {
    /// The seconds that it would save on a call. There are no devices until it has been opened.
    pub saving: fn(&Workload, &[Device]) -> f64,
    /// It is opened once calls could have saved this many seconds in all.
    pub opening: f64,
    /// Opens it.
    pub open: Box<dyn Fn() -> Result<Runtime> + Send + Sync>,
}

enum State {
    Closed,
    Open(Runtime),
    Unusable,
}

/// A [`Rule`], and what has come of it so far. A call that the runtime cannot take stays with its handle.
pub struct Offload {
    rule: Rule,
    forgone_nanoseconds: AtomicU64,
    /// The process that may use `state`. A forked child has none of the driver's threads, and may find the lock held.
    owner: AtomicU32,
    /// Held during a call: calls from several threads would only share the bus.
    state: Mutex<State>,
}

impl Offload {
    /// It opens nothing yet.
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            forgone_nanoseconds: AtomicU64::new(0),
            owner: AtomicU32::new(0),
            state: Mutex::new(State::Closed),
        }
    }

    fn is_due(&self, workload: &Workload) -> bool {
        let saving = (self.rule.saving)(workload, &[]);
        if saving <= 0.0 {
            return false;
        }
        let forgone =
            self.forgone_nanoseconds.fetch_add((saving * 1e9) as u64, Ordering::Relaxed) as f64 / 1e9 + saving;
        let is_owner = |id| {
            self.owner
                .compare_exchange(0, id, Ordering::AcqRel, Ordering::Acquire)
                .err()
                .is_none_or(|owner| owner == id)
        };
        forgone >= self.rule.opening && is_owner(std::process::id())
    }

    /// Runs a call on the runtime, unless it is better left to the handle.
    fn take(&self, call: &Invocation<'_>) -> Option<Result<()>> {
        let action = level_3(call.op)?;
        if !call.handle.runs_calls() || !call.accesses.iter().all(Access::is_on_host) {
            return None;
        }
        let moved = |(operand, role): (Operand, Role)| {
            let passes = f64::from(role.reads) + f64::from(role.writes);
            passes * bytes_of(&operand) as f64 * if operand.is_general() { 1.0 } else { 0.5 }
        };
        let workload = Workload {
            operations: action.operations(),
            is_double: action.output().dtype.real() == DType::F64,
            bytes: call.op.operands().map(moved).sum(),
            pivots: 0,
        };
        let (views, mut has_stored) = (action.map(|operand, _| View { operand, source: Source::Host }), false);
        let outcome = self.offer(&workload, |runtime| {
            // SAFETY: the views behind the op are borrowed for this call.
            unsafe { runtime.run_views(call.routine, views) }.map_err(|(error, stored)| {
                has_stored = stored;
                error
            })
        })?;
        // The work can still be done elsewhere, unless values that it needs have been replaced.
        (outcome.is_ok() || (has_stored && action.reads_output())).then_some(outcome)
    }

    /// Lends the runtime to `work`, if the rule says so. If that fails, other than for memory, it is not used again.
    pub fn offer<R>(&self, workload: &Workload, work: impl FnOnce(&Runtime) -> Result<R>) -> Option<Result<R>> {
        quietly(|| self.is_due(workload).then(|| self.lend(workload, work))?)
    }

    fn lend<R>(&self, workload: &Workload, work: impl FnOnce(&Runtime) -> Result<R>) -> Option<Result<R>> {
        let mut state = self.state.lock();
        if let State::Closed = *state {
            let on_gpus = (self.rule.open)().ok().filter(|runtime| !runtime.devices().iter().any(Device::is_cpu));
            *state = on_gpus.map_or(State::Unusable, State::Open);
        }
        if matches!(&*state, State::Open(runtime) if runtime.devices().iter().any(was_reset)) {
            // Its addresses may by now be the program's, and so must not even be freed.
            std::mem::forget(std::mem::replace(&mut *state, State::Unusable));
        }
        let State::Open(runtime) = &*state else { return None };
        let outcome = ((self.rule.saving)(workload, &runtime.devices()) > 0.0).then(|| work(runtime))?;
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::OutOfMemory) {
            *state = State::Unusable;
        }
        Some(outcome)
    }
}

/// A program does not know that its BLAS holds a GPU, and may call `cudaDeviceReset`.
fn was_reset(device: &Device) -> bool {
    device.gpu().and_then(|gpu| gpu.driver.as_cuda()).is_some_and(|cuda| !cuda.is_live())
}

/// The executor that offers each call to the runtime, and refuses those that are left.
pub(crate) struct Declining(pub &'static Offload);

impl Executor for Declining {
    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        self.0.take(call).unwrap_or_else(|| Err(Error::new(ErrorKind::Unsupported, "no GPU has taken it")))
    }
}

/// The executor that offers each call to the runtime, and [stages](Staging) those that are left.
impl Executor for &Offload {
    fn admit(&self, call: &Invocation<'_>) -> Result<()> {
        Staging.admit(call)
    }

    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        let stage = || Staging.run(call);
        self.take(call).unwrap_or_else(|| if call.handle.device().is_cpu() { stage() } else { quietly(stage) })
    }
}

/// What the runtime calls `op`, if it is a product or a solve of whole matrices with its scalars on the host.
#[inline]
fn level_3(op: &Op) -> Option<Action<Operand>> {
    /// Spares small calls all further thought.
    const FEWEST_ROWS: usize = 32;
    let (a, out, scalars) = match op {
        Op::Product(product) => (&product.a, &product.c, [product.alpha, product.beta]),
        Op::TriangularProduct(op) | Op::Solve(op) => (&op.a, &op.b, [op.alpha; 2]),
        _ => return None,
    };
    let is_large = out.rows.min(out.cols) >= FEWEST_ROWS && a.cols > 1 && !out.dtype.is_half();
    (is_large && scalars.iter().all(|scalar| matches!(scalar, Coefficient::Host(_)))).then(|| Action::of(op))?
}
