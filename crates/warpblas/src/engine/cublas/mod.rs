//! The cuBLAS engine: an operation becomes calls of cuBLAS, and launches of our kernels for the rest.

mod arguments;
mod library;
mod plan;
mod pool;
mod routines;

use smallvec::SmallVec;
use warpblas_core::Op;
use warpblas_driver::{FunctionId, Start, StreamId};
use warpblas_kernels::Resources;

use self::library::Library;
pub(crate) use self::pool::Cublas;
use self::routines::Call;
use super::{Functions, NativeProgram, Program};
use crate::Result;
use crate::device::Gpu;

/// What cuBLAS gets at the start of the scratch. Its choice of kernel, and so a result's bits, depends on the size.
pub(crate) const WORKSPACE_BYTES: usize = 32 << 20;

/// The version of the cuBLAS that the loader finds. It needs no GPU.
pub(crate) fn version() -> Result<String> {
    Library::get()?.version()
}

/// The calls and launches that carry out an operation, in stream order.
pub(crate) struct CublasProgram {
    steps: SmallVec<[Step; 1]>,
    workspace: u64,
    scratch_bytes: usize,
}

enum Step {
    Cublas(Call),
    Native(NativeProgram),
}

impl CublasProgram {
    fn native_plans(&self) -> impl Iterator<Item = &NativeProgram> {
        self.steps.iter().filter_map(|step| if let Step::Native(plan) = step { Some(plan) } else { None })
    }
}

impl Program for CublasProgram {
    fn plan(op: &Op, gpu: &Gpu, resources: Resources<'_>) -> Result<Self> {
        let outline = plan::outline(op, resources);
        let held = outline.scratch_bytes;
        let rest = Resources {
            scratch: resources.scratch.wrapping_add(held as u64),
            scratch_limit: resources.scratch_limit.saturating_sub(held),
            without_residues: true,
            ..resources
        };
        let steps = outline.parts.into_iter().map(|part| match part {
            plan::Part::Cublas(call) => Ok(Step::Cublas(call)),
            plan::Part::Native(op) => Ok(Step::Native(NativeProgram::plan(&op, gpu, rest)?)),
        });
        let program = Self { steps: steps.collect::<Result<_>>()?, workspace: resources.scratch, scratch_bytes: 0 };
        let native_bytes = program.native_plans().map(|plan| plan.scratch_bytes).max().unwrap_or(0);
        Ok(Self { scratch_bytes: held.saturating_add(native_bytes), ..program })
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn uses_counters(&self) -> bool {
        self.native_plans().any(|plan| plan.uses_counters)
    }

    fn names(&self) -> Vec<String> {
        let names = |step: &Step| match step {
            Step::Cublas(call) => vec![call.to_string()],
            Step::Native(plan) => plan.names(),
        };
        self.steps.iter().flat_map(names).collect()
    }

    fn prepare(&self, gpu: &Gpu) -> Result<Functions> {
        let mut functions = Functions::new();
        for step in &self.steps {
            match step {
                Step::Cublas(_) => gpu.cublas()?.reserve()?,
                Step::Native(plan) => functions.extend(plan.prepare(gpu)?),
            }
        }
        Ok(functions)
    }

    unsafe fn enqueue(&self, gpu: &Gpu, stream: StreamId, start: Start, mut functions: &[FunctionId]) -> Result<()> {
        // SAFETY: the steps touch only what the caller vouches for, and the scratch starts with the workspace.
        self.steps.iter().try_for_each(|step| unsafe {
            match step {
                Step::Cublas(call) => gpu.cublas()?.enqueue(call, stream, self.workspace),
                Step::Native(plan) => {
                    let own;
                    (own, functions) = functions.split_at(plan.steps.len());
                    plan.enqueue(gpu, stream, start, own)
                }
            }
        })
    }
}
