//! Routines on a stream that its owner may capture or destroy at any time.
//!
//! Nothing may be remembered of such a stream once a call has returned, so the pool cannot order memory by it.
//! The owner supplies the workspace instead.

use warpblas_driver::{Start, StreamId};
use warpblas_kernels::Resources;

use super::executor::{Executor, Invocation, OwnStream};
use crate::device::Gpu;
use crate::engine::{NativeProgram, Program};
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

/// The executor that queues our kernels on such a stream. A dry run or a capture of the handle's own is left to it.
pub(crate) struct OnForeignStream<S>(pub S);

impl<S: ForeignStream> Executor for OnForeignStream<S> {
    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        let Some(gpu) = call.handle.device().gpu().filter(|_| call.handle.runs_calls()) else {
            return OwnStream.run(call);
        };
        // SAFETY: the stream is live.
        let is_captured = unsafe { gpu.driver.is_capturing(self.0.id()) }?;
        if call.accesses.iter().all(|access| access.source.buffer().is_none()) {
            return self.queue(call, gpu, is_captured);
        }
        // A buffer of ours, such as the place for a result, cannot note this use. So the host waits before and after.
        if is_captured {
            return Err(Error::new(ErrorKind::Capture, "a call that waits cannot be part of a graph"));
        }
        let _claims = call.claim_buffers()?;
        let outcome = self.queue(call, gpu, is_captured);
        // SAFETY: the stream is live.
        outcome.and(unsafe { gpu.driver.synchronize(self.0.id()) })
    }
}

impl<S: ForeignStream> OnForeignStream<S> {
    fn queue(&self, call: &Invocation<'_>, gpu: &Gpu, is_captured: bool) -> Result<()> {
        let (mut resources, start) = (call.resources(), if is_captured { Start::InTurn } else { Start::Early });
        let mut plan = NativeProgram::plan(call.op, gpu, resources)?;
        // The outer error is the refusal of workspace, and the inner one is final.
        call.shrink_to_fit(gpu, &mut plan, &mut resources, |plan, resources, _| {
            let functions = match plan.prepare(gpu) {
                Ok(functions) => functions,
                Err(error) => return Ok(Err(error)),
            };
            let queue = |plan: &NativeProgram| {
                call.trace(|| plan.names());
                // SAFETY: the operands are raw memory, whose maker orders its uses, or are claimed. Addresses decide
                // nothing, so the functions are this plan's too.
                unsafe { plan.enqueue(gpu, self.0.id(), start, &functions) }
            };
            // The output may be partly written, which every other kind of error promises that it is not.
            let midway = |error| Error::new(ErrorKind::Device, error);
            let need = Need { scratch_bytes: plan.scratch_bytes, counters: plan.uses_counters, is_captured };
            if need.scratch_bytes == 0 && !need.counters {
                return Ok(queue(plan).map_err(midway));
            }
            let mut is_lent = false;
            let outcome = self.0.lend(need, &mut |Workspace { scratch, counters }| {
                is_lent = true;
                queue(&NativeProgram::plan(call.op, gpu, Resources { scratch, counters, ..resources })?)
            });
            if is_lent { Ok(outcome.map_err(midway)) } else { outcome.map(Ok) }
        })?
    }
}
