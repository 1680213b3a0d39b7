//! Routines on a stream that its owner may capture or destroy at any time.
//!
//! Nothing may be remembered of such a stream once a call has returned, so the pool cannot order memory by it.
//! The owner supplies the workspace instead.

use smallvec::SmallVec;
use warpblas_core::Op;
use warpblas_driver::{Start, StreamId};
use warpblas_kernels::{Plan, Resources};

use super::Handle;
use super::call::Access;
use super::execute::trace;
use crate::device::Gpu;
use crate::engine::Program;
use crate::memory::{Claim, Claimant};
use crate::{Error, ErrorKind, Result};

/// Addresses for [`Resources::scratch`] and [`Resources::counters`].
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the names are those of `Resources`")]
pub struct Workspace {
    pub scratch: u64,
    pub counters: u64,
}

/// What a call wants of a [`Workspace`].
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// The size of its scratch.
    pub scratch_bytes: usize,
    /// Whether it uses counters.
    pub counters: bool,
    /// Whether the stream is being captured.
    pub is_captured: bool,
}

/// Someone else's stream, and memory for the work on it.
///
/// # Safety
///
/// The stream is live while a routine is being called. A workspace is as [`Resources`] says, and belongs to
/// what `work` queues until that has finished, in every replay if the stream is being captured.
pub unsafe trait ForeignStream: Send + Sync {
    /// The stream.
    fn id(&self) -> StreamId;

    /// Calls `work` once, unless the memory cannot be had.
    fn lend(&self, need: Need, work: &mut dyn FnMut(Workspace) -> Result<()>) -> Result<()>;
}

impl Handle {
    pub(super) fn run_foreign(
        &self,
        stream: &dyn ForeignStream,
        routine: &'static str,
        op: &Op,
        gpu: &Gpu,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        // SAFETY: the stream is live.
        let is_captured = unsafe { gpu.driver.is_capturing(stream.id()) }?;
        let mut buffers =
            accesses.iter().filter_map(|access| Some((access.source.buffer()?, access.writes))).peekable();
        if buffers.peek().is_none() {
            return self.queue_foreign(stream, is_captured, routine, op, gpu);
        }
        // A buffer of ours, such as the place for a result, cannot note this use. So the host waits before and after.
        if is_captured {
            return Err(Error::new(ErrorKind::Capture, "a call that waits cannot be part of a graph"));
        }
        let claims = buffers.map(|(buffer, writes)| buffer.claim(Claimant::Borrower, writes));
        let _claims: SmallVec<[Claim<'_>; 4]> = claims.collect::<Result<_>>()?;
        let outcome = self.queue_foreign(stream, is_captured, routine, op, gpu);
        // SAFETY: the stream is live.
        outcome.and(unsafe { gpu.driver.synchronize(stream.id()) })
    }

    fn queue_foreign(
        &self,
        stream: &dyn ForeignStream,
        is_captured: bool,
        routine: &'static str,
        op: &Op,
        gpu: &Gpu,
    ) -> Result<()> {
        let (mut resources, start) = (self.resources(), if is_captured { Start::InTurn } else { Start::Early });
        let mut plan = Plan::plan(op, gpu, resources)?;
        loop {
            let functions = plan.prepare(gpu)?;
            let queue = |plan: &Plan| {
                trace(routine, op, self, || plan.names());
                // SAFETY: the operands are raw memory, whose maker orders its uses, or are claimed. Addresses decide
                // nothing, so the functions are this plan's too.
                unsafe { plan.enqueue(gpu, stream.id(), start, &functions) }
            };
            let (wanted, mut is_lent) = (plan.scratch_bytes, false);
            if wanted == 0 && !plan.uses_counters {
                return queue(&plan).map_err(|error| Error::new(ErrorKind::Device, error));
            }
            let need = Need { scratch_bytes: wanted, counters: plan.uses_counters, is_captured };
            let outcome = stream.lend(need, &mut |Workspace { scratch, counters }| {
                is_lent = true;
                queue(&Plan::plan(op, gpu, Resources { scratch, counters, ..resources })?)
            });
            match outcome {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && !is_lent => {
                    resources.scratch_limit = wanted / 2;
                    plan = Plan::plan(op, gpu, resources)?;
                    if plan.scratch_bytes >= wanted {
                        return Err(error.during("making workspace"));
                    }
                }
                // The output may be partly written, which running out of memory promises that it is not.
                Err(error) if is_lent => return Err(Error::new(ErrorKind::Device, error)),
                outcome => return outcome,
            }
        }
    }
}
