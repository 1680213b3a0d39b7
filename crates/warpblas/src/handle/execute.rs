//! From an operation to its backend.

use std::sync::Arc;

use smallvec::SmallVec;
use warpblas_core::{Grouped, Map, Matmul, Op, Operand, Reduce, Rotate};
use warpblas_driver::Start;
use warpblas_kernels::{COUNTER_BYTES, Plan, Resources};

use super::call::{Access, Accesses};
use super::{Handle, Mode};
use crate::device::Gpu;
use crate::engine::Program;
use crate::engine::cublas::CublasProgram;
use crate::memory::{Buffer, Claim, Claimant, Request};
use crate::view::Source;
use crate::{Engine, ErrorKind, MathMode, MemoryKind, Result};

impl Handle {
    pub(super) fn run(&self, routine: &'static str, op: &Op, accesses: &[Access<'_>]) -> Result<()> {
        if let Some(substitute) = &self.substitute {
            return substitute(routine, op, accesses);
        }
        let gpu = self.device().gpu();
        let on_host = |access: &Access<'_>| matches!(access.source, Source::Host);
        let staged = self.stages_host_memory
            && gpu.is_some()
            && accesses.iter().all(|access| access.is_operand == on_host(access));
        for access in accesses.iter().filter(|access| !(staged && access.is_operand)) {
            self.device().require_same(access.name, access.source.device())?;
        }
        let detour = self.detour.filter(|_| matches!(self.mode, Mode::Run) && accesses.iter().all(on_host));
        let dispatch = |op: &Op| match gpu {
            // SAFETY: the views behind the op are borrowed for this call.
            _ if let Some(outcome) = detour.and_then(|detour| unsafe { detour.run(routine, op) }) => outcome,
            None => self.run_on_cpu(routine, op, accesses),
            Some(gpu) if staged => self.run_staged(routine, *op, gpu, accesses),
            Some(gpu) => self.run_on_gpu(routine, op, gpu, accesses),
        };
        if op.is_simple_product() {
            return dispatch(op);
        }
        match &op.simplified() {
            Some(simplified) => dispatch(simplified),
            None => {
                trace(routine, op, self, Vec::new);
                Ok(())
            }
        }
    }

    fn run_on_cpu(&self, routine: &'static str, op: &Op, accesses: &[Access<'_>]) -> Result<()> {
        trace(routine, op, self, || warpblas_cpu::explain(op));
        match &self.mode {
            Mode::Plan(dry_run) => dry_run.note(warpblas_cpu::explain(op)),
            Mode::Record(recorder) => recorder.record_op(*op, accesses),
            Mode::Run => {
                let buffers = accesses.iter().filter_map(|access| Some((access.source.buffer()?, access.writes)));
                let claims = buffers.map(|(buffer, writes)| buffer.claim(Claimant::Borrower, writes));
                let _claims: SmallVec<[Claim<'_>; 4]> = claims.collect::<Result<_>>()?;
                // SAFETY: the views behind the op are borrowed for this call, and the claims keep graphs away.
                unsafe { warpblas_cpu::run(op) }
            }
        }
    }

    pub(super) fn run_on_gpu(&self, routine: &'static str, op: &Op, gpu: &Gpu, accesses: &[Access<'_>]) -> Result<()> {
        if let (Some(stream), Mode::Run) = (&self.foreign, &self.mode) {
            return self.run_foreign(&**stream, routine, op, gpu, accesses);
        }
        match self.engine {
            Engine::Cublas => self.run_program::<CublasProgram>(routine, op, gpu, accesses),
            _ => self.run_program::<Plan>(routine, op, gpu, accesses),
        }
    }

    pub(super) fn run_program<P: Program>(
        &self,
        routine: &'static str,
        op: &Op,
        gpu: &Gpu,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let mut resources = self.resources();
        let mut program = P::plan(op, gpu, resources)?;
        if let Mode::Plan(dry_run) = &self.mode {
            dry_run.note(program.names())?;
            return if dry_run.compiles { program.prepare(gpu).map(drop) } else { Ok(()) };
        }
        if program.scratch_bytes() == 0 && !program.uses_counters() {
            return self.queue(routine, op, gpu, &program, accesses);
        }

        let counters = program.uses_counters().then(|| self.counters()).transpose()?;
        let mut insistent = true;
        let scratch = loop {
            let wanted = program.scratch_bytes();
            match (wanted > 0).then(|| self.scratch(wanted, insistent)).transpose() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    (resources.scratch_limit, insistent) = (wanted / 2, false);
                    program = P::plan(op, gpu, resources)?;
                    if program.scratch_bytes() >= wanted {
                        return Err(error.during("making workspace"));
                    }
                }
                scratch => break scratch?,
            }
        };
        let mut accesses = Accesses::from_slice(accesses);
        if scratch.is_some() || counters.is_some() {
            [resources.scratch, resources.counters] =
                [&scratch, &counters].map(|buffer| buffer.as_ref().map_or(0, |b| b.address()));
            accesses.extend(scratch.iter().chain(&counters).map(|buffer| Access::workspace(buffer, true)));
            program = P::plan(op, gpu, resources)?;
        }
        self.queue(routine, op, gpu, &program, &accesses)
    }

    /// What a plan starts from.
    pub(super) fn resources(&self) -> Resources<'static> {
        let scratch_limit = self.resources.scratch_limit.min(self.device().pool().workspace_limit());
        Resources { scratch_limit, ..self.resources }
    }

    /// Queues a program whose workspace is among `accesses`.
    fn queue<P: Program>(
        &self,
        routine: &'static str,
        op: &Op,
        gpu: &Gpu,
        program: &P,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let functions = program.prepare(gpu)?;
        trace(routine, op, self, || program.names());
        let start =
            if matches!(&self.mode, Mode::Record(recorder) if recorder.joined) { Start::InTurn } else { Start::Early };
        // SAFETY: `submit` orders the work against every other use of its memory.
        self.submit(accesses, |stream| unsafe { program.enqueue(gpu, stream, start, &functions) })
    }

    /// A buffer with no defined contents, to be written first by this handle.
    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        Buffer::allocate(self.device(), self.request(kind, bytes))
    }

    fn request(&self, kind: MemoryKind, bytes: usize) -> Request<'_> {
        // A graph may run on any stream, or under someone else's control, so it gets memory that is at rest.
        let timeline = self.stream.timeline().filter(|_| !matches!(self.mode, Mode::Record(_)));
        Request { timeline, ..Request::new(kind, bytes) }
    }

    pub(crate) fn scratch(&self, bytes: usize, insistent: bool) -> Result<Arc<Buffer>> {
        let bytes =
            if insistent { bytes.max(self.least_scratch.min(self.device().pool().workspace_limit())) } else { bytes };
        let request = Request { insistent, is_workspace: true, ..self.request(MemoryKind::Device, bytes) };
        let allocate = || Buffer::allocate(self.device(), request);
        match &self.mode {
            Mode::Record(recorder) => recorder.scratch(bytes, allocate),
            _ => allocate(),
        }
    }

    fn counters(&self) -> Result<Arc<Buffer>> {
        let slot = if let Mode::Record(recorder) = &self.mode { &recorder.counters } else { self.stream.counters() };
        if let Some(counters) = &*slot.lock() {
            return Ok(Arc::clone(counters));
        }
        let counters = self.allocate(MemoryKind::Device, COUNTER_BYTES)?;
        self.clear(&counters, COUNTER_BYTES)?;
        *slot.lock() = Some(Arc::clone(&counters));
        Ok(counters)
    }

    /// A buffer of zeros. In a capture it is cleared now, and again by each replay.
    pub(crate) fn allocate_zeros(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        let buffer = self.allocate_result(kind, bytes)?;
        self.clear(&buffer, bytes)?;
        Ok(buffer)
    }

    /// A buffer that this handle's next call writes whole. In a capture or a dry run that call does not run,
    /// and the user could read what the memory held before, so it is cleared now.
    pub(crate) fn allocate_result(&self, kind: MemoryKind, bytes: usize) -> Result<Arc<Buffer>> {
        let buffer = self.allocate(kind, bytes)?;
        match &self.mode {
            Mode::Run => {}
            Mode::Plan(_) => self.for_real().clear(&buffer, bytes)?,
            Mode::Record(recorder) => {
                recorder.outside.clear(&buffer, bytes)?;
                recorder.outside.synchronize()?;
            }
        }
        Ok(buffer)
    }

    /// Zeroes the first `bytes` of a new buffer.
    fn clear(&self, buffer: &Arc<Buffer>, bytes: usize) -> Result<()> {
        let accesses = [Access::workspace(buffer, true)];
        match (self.device().gpu(), &self.mode) {
            _ if bytes == 0 => Ok(()),
            (Some(gpu), _) => {
                // SAFETY: the buffer has that many bytes, and `submit` orders the work.
                self.submit(&accesses, |stream| unsafe { gpu.driver.zero(stream, buffer.address(), bytes) })
            }
            (None, Mode::Record(recorder)) => {
                static ZERO: u8 = 0;
                let all = Operand::contiguous(buffer.address(), warpblas_core::DType::I8, bytes, 1);
                let zeros = Operand { address: &raw const ZERO as u64, row_stride: 0, ..all };
                recorder.record_op(Op::Map(Map::copy(zeros, all, 1)), &accesses)
            }
            // The CPU's pool gives zeros.
            (None, _) => Ok(()),
        }
    }
}

/// One `tracing` event for each call. The names are worked out only if someone listens.
#[inline]
pub(super) fn trace(routine: &'static str, op: &Op, handle: &Handle, kernels: impl FnOnce() -> Vec<String>) {
    tracing::debug!(
        target: "warpblas",
        routine,
        device = %handle.device(),
        shapes = shapes(op),
        math = math_mode(op).map(tracing::field::debug),
        kernels = kernels().join(", "),
    );
}

fn math_mode(op: &Op) -> Option<MathMode> {
    match op {
        Op::Product(product) | Op::Matmul(Matmul { product, .. }) | Op::Grouped(Grouped { product, .. }) => {
            Some(product.math)
        }
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => Some(triangular.math),
        _ => None,
    }
}

fn shapes(op: &Op) -> String {
    let (operands, count): (&[&Operand], usize) = match op {
        Op::Map(Map { out, count, .. }) => (&[out], *count),
        Op::Rotate(Rotate { x, .. }) | Op::Reduce(Reduce { x, .. }) => (&[x], 1),
        Op::Product(product) | Op::Matmul(Matmul { product, .. }) | Op::Grouped(Grouped { product, .. }) => {
            (&[&product.a, &product.b, &product.c], product.count)
        }
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => {
            (&[&triangular.a, &triangular.b], triangular.count)
        }
        Op::Cholesky(block) => (&[&block.a], 1),
        Op::Givens(_) | Op::ModifiedGivens(_) => return "scalars".into(),
    };
    let sizes: Vec<String> = operands.iter().map(|operand| format!("{}x{}", operand.rows, operand.cols)).collect();
    let batch = if count == 1 { String::new() } else { format!(", {count} times") };
    format!("{} {}{batch}", operands[0].dtype, sizes.join(" "))
}
