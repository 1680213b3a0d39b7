//! Running an operation on the CPU, or planning and queuing it on the handle's stream.

use smallvec::SmallVec;
use warpblas_driver::Start;
use warpblas_kernels::Resources;

use super::call::{Access, Accesses};
use super::{Invocation, Mode};
use crate::device::Gpu;
use crate::engine::cublas::CublasProgram;
use crate::engine::{NativeProgram, Program};
use crate::memory::{Claim, Claimant};
use crate::{Engine, ErrorKind, Result};

impl Invocation<'_> {
    pub(super) fn run_on_cpu(&self) -> Result<()> {
        self.trace(|| warpblas_cpu::explain(self.op));
        match &self.handle.mode {
            Mode::Plan(dry_run) => dry_run.note(warpblas_cpu::explain(self.op)),
            Mode::Record(recorder) => recorder.record_op(*self.op, self.accesses),
            Mode::Run => {
                let _claims = self.claim_buffers()?;
                // SAFETY: the views behind the op are borrowed for this call, and the claims keep graphs away.
                unsafe { warpblas_cpu::run(self.op) }
            }
        }
    }

    /// Waits for its buffers, and holds them for a use that their histories will not show.
    #[inline]
    pub(super) fn claim_buffers(&self) -> Result<SmallVec<[Claim<'_>; 4]>> {
        let buffers = self.accesses.iter().filter_map(|access| Some((access.source.buffer()?, access.writes)));
        buffers.map(|(buffer, writes)| buffer.claim(Claimant::Borrower, writes)).collect()
    }

    pub(super) fn run_on_gpu(&self, gpu: &Gpu) -> Result<()> {
        match self.handle.engine {
            Engine::Cublas => self.run_program::<CublasProgram>(gpu),
            _ => self.run_program::<NativeProgram>(gpu),
        }
    }

    pub(super) fn run_program<P: Program>(&self, gpu: &Gpu) -> Result<()> {
        let (handle, mut resources) = (self.handle, self.resources());
        let mut program = P::plan(self.op, gpu, resources)?;
        // Only a plan that comes near the usual limit can have been cut up for it, and is worth a question to the driver.
        if program.scratch_bytes() > resources.scratch_limit / 4 && self.may_grow_scratch() {
            let spare = handle.device().pool().spare_workspace(gpu.driver.free_bytes()?);
            if spare > resources.scratch_limit {
                resources.scratch_limit = spare;
                program = P::plan(self.op, gpu, resources)?;
            }
        }
        if let Mode::Plan(dry_run) = &handle.mode {
            dry_run.note(program.names())?;
            return if dry_run.compiles { program.prepare(gpu).map(drop) } else { Ok(()) };
        }
        if program.scratch_bytes() == 0 && !program.uses_counters() {
            return self.queue(gpu, &program);
        }

        let counters = program.uses_counters().then(|| handle.counters()).transpose()?;
        let scratch = self.shrink_to_fit(gpu, &mut program, &mut resources, |program, _, is_first| {
            (program.scratch_bytes() > 0).then(|| handle.scratch(program.scratch_bytes(), is_first)).transpose()
        })?;
        let mut accesses = Accesses::from_slice(self.accesses);
        if scratch.is_some() || counters.is_some() {
            [resources.scratch, resources.counters] =
                [&scratch, &counters].map(|buffer| buffer.as_ref().map_or(0, |b| b.address()));
            accesses.extend(scratch.iter().chain(&counters).map(|buffer| Access::workspace(buffer, true)));
            program = P::plan(self.op, gpu, resources)?;
        }
        Invocation { accesses: &accesses, ..*self }.queue(gpu, &program)
    }

    /// What its plan starts from.
    pub(super) fn resources(&self) -> Resources<'static> {
        let (resources, device) = (self.handle.resources, self.handle.device());
        let own = if resources.scratch_limit == usize::MAX { Resources::default() } else { resources }.scratch_limit;
        // Most routines do not tell the planner of batch invariance.
        let without_residues = resources.without_residues || self.handle.is_batch_invariant();
        Resources { scratch_limit: own.min(device.pool().workspace_limit()), without_residues, ..resources }
    }

    /// A graph would hold its workspace for as long as it lives.
    fn may_grow_scratch(&self) -> bool {
        self.handle.resources.scratch_limit == usize::MAX && !matches!(self.handle.mode, Mode::Record(_))
    }

    /// Asks `obtain` for the workspace of `program`, and tells it whether this is the first try. For as long as that
    /// runs out of memory, `program` is planned again with half as much.
    pub(super) fn shrink_to_fit<P: Program, T>(
        &self,
        gpu: &Gpu,
        program: &mut P,
        resources: &mut Resources<'static>,
        mut obtain: impl FnMut(&P, Resources<'static>, bool) -> Result<T>,
    ) -> Result<T> {
        let mut is_first = true;
        loop {
            let error = match obtain(program, *resources, is_first) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => error,
                outcome => return outcome,
            };
            let wanted = program.scratch_bytes();
            (resources.scratch_limit, is_first) = (wanted / 2, false);
            *program = P::plan(self.op, gpu, *resources)?;
            if program.scratch_bytes() >= wanted {
                return Err(error.during("making workspace"));
            }
        }
    }

    /// Queues a program whose workspace is among the accesses.
    fn queue<P: Program>(&self, gpu: &Gpu, program: &P) -> Result<()> {
        let functions = program.prepare(gpu)?;
        self.trace(|| program.names());
        let is_joined = matches!(&self.handle.mode, Mode::Record(recorder) if recorder.joined);
        let start = if is_joined { Start::InTurn } else { Start::Early };
        // SAFETY: `submit` orders the work against every other use of its memory.
        self.handle.submit(self.accesses, |stream| unsafe { program.enqueue(gpu, stream, start, &functions) })
    }
}
