//! From an operation to launches.

#[cfg(test)]
mod fixtures;
mod map;
mod product;
mod quantize;
mod reduce;
mod shapes;
mod solve;
mod update;
mod weights;

use warpblas_core::{Error, ErrorKind, Op, Result};
use warpblas_ptx::Launch;
use warpblas_ptx::ir::{Capability, Target};

pub use self::product::{Candidate, candidates};
use crate::Variant;
use crate::cost::CostTable;
use crate::givens::RotationSetup;

/// The size of [`Resources::counters`].
pub const COUNTER_BYTES: usize = 1 << 16;

/// What the planner needs to know of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// The compute capability, major and minor.
    pub capability: (u32, u32),
    /// Streaming multiprocessors.
    pub multiprocessors: u32,
    /// What its kernels cost.
    pub costs: &'static CostTable,
}

impl Gpu {
    /// With the built-in costs.
    pub fn new(capability: (u32, u32), multiprocessors: u32) -> Self {
        Self { capability, multiprocessors, costs: CostTable::built_in() }
    }

    pub(crate) fn has(&self, capability: Capability) -> bool {
        capability.is_on(self.capability.0, self.capability.1)
    }

    pub(crate) fn runs(&self, target: Target) -> bool {
        target.runs_on(self.capability.0, self.capability.1)
    }
}

/// What a plan may use besides its operands.
///
/// Their addresses decide nothing, so a caller plans once with zeros to learn what is needed, and
/// again with real memory if anything is.
#[derive(Clone, Copy, Debug)]
pub struct Resources<'a> {
    /// Memory with no defined contents, aligned to 256 bytes.
    pub scratch: u64,
    /// The most scratch to use. The limit never changes a result's bits; a plan that cannot keep
    /// to it asks for the least that it can do with.
    pub scratch_limit: usize,
    /// `u32` counters through which blocks meet. Each kernel finds them zero and leaves them zero.
    pub counters: u64,
    /// For tests and tuning: of the kernels that can run a step, prefer one whose name contains this.
    pub forced: Option<&'a str>,
    /// Keeps `f64` off the INT8 tensor cores.
    pub without_residues: bool,
}

impl Default for Resources<'_> {
    fn default() -> Self {
        Self { scratch: 0, scratch_limit: 1 << 30, counters: 0, forced: None, without_residues: false }
    }
}

/// One launch of one kernel.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Step {
    pub variant: Variant,
    pub launch: Launch,
    /// If the plan was [forced](Resources::forced), words such as " swapped" for how the kernel is launched. By those tests
    /// tell two launches of one kernel apart.
    pub way: &'static str,
}

/// The launches that carry out an operation, in stream order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// The launches.
    pub steps: Vec<Step>,
    /// How much of [`Resources::scratch`] they use.
    pub scratch_bytes: usize,
    /// Whether they use [`Resources::counters`].
    pub uses_counters: bool,
}

/// Plans `op`. It touches no memory, and the same arguments give the same plan.
pub fn plan(op: &Op, gpu: Gpu, resources: Resources<'_>) -> Result<Plan> {
    let mut planner = Planner::new(gpu, resources);
    if op.is_simple_product() { planner.simple(op) } else { planner.op(*op) }?;
    Ok(planner.plan)
}

/// A plan in the making. Each family adds its methods in a file of its own.
pub(crate) struct Planner<'a> {
    pub gpu: Gpu,
    resources: Resources<'a>,
    scratch_held: usize,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(gpu: Gpu, resources: Resources<'a>) -> Self {
        Self { gpu, resources, scratch_held: 0, plan: Plan::default() }
    }

    /// Appends the steps of `op`, which may be a part of a larger one.
    pub fn op(&mut self, op: Op) -> Result<()> {
        op.simplified().map_or(Ok(()), |op| self.simple(&op))
    }

    /// Appends the steps of an op that has no quick return.
    fn simple(&mut self, op: &Op) -> Result<()> {
        match *op {
            Op::Map(map) => self.map(map),
            Op::Scaling(scaling) => self.scaling(scaling),
            Op::Rotate(rotate) => self.rotate(rotate),
            Op::Reduce(reduce) => self.reduce(reduce),
            Op::Factoring(factoring) => self.factor(factoring),
            Op::Givens(givens) => self.set_up_rotation(RotationSetup::plane(givens)),
            Op::ModifiedGivens(givens) => self.set_up_rotation(RotationSetup::modified(givens)),
            Op::Product(product) if update::is_update(&product) => self.update(product),
            Op::Product(product) => self.product(&product.into()),
            Op::Matmul(matmul) => self.product(&matmul.into()),
            Op::Grouped(grouped) => self.product(&grouped.into()),
            Op::Weighted(ref weighted) => self.weighted(weighted),
            Op::TriangularProduct(triangular) => self.product(&triangular.into()),
            Op::Solve(system) => self.solve(system),
        }
    }

    pub fn push(&mut self, variant: impl Into<Variant>, launch: Launch) {
        // Most plans have one step, and a `Vec` would start with room for four.
        self.plan.steps.reserve_exact(usize::from(self.plan.steps.capacity() == 0));
        self.plan.steps.push(Step { variant: variant.into(), launch, way: "" });
    }

    /// Whether a kernel for small maps or solves is chosen. They stand aside when any other is forced.
    fn takes(&self, kernel: impl Into<Variant>, should: bool) -> bool {
        if self.resources.forced.is_some() { self.is_forced(kernel) } else { should }
    }

    /// The forced one of `best` and `others`, all of which can run the step, or else `best`.
    fn choose<F: Copy + Into<Variant>>(&self, best: F, others: impl IntoIterator<Item = F>) -> F {
        std::iter::once(best).chain(others).find(|&member| self.is_forced(member)).unwrap_or(best)
    }

    pub fn is_forced(&self, variant: impl Into<Variant>) -> bool {
        self.resources.forced.is_some_and(|part| variant.into().name().contains(part))
    }

    /// Lends `bytes` of scratch to the steps that `body` appends. Later steps reuse it.
    pub fn with_scratch(&mut self, bytes: usize, body: impl FnOnce(&mut Self, u64) -> Result<()>) -> Result<()> {
        let start = self.scratch_held;
        self.scratch_held = (bytes.checked_next_multiple_of(256))
            .and_then(|bytes| start.checked_add(bytes))
            .ok_or_else(|| Error::new(ErrorKind::TooLarge, "the workspace does not fit in 64 bits"))?;
        self.plan.scratch_bytes = self.plan.scratch_bytes.max(self.scratch_held);
        body(self, self.resources.scratch.wrapping_add(start as u64))?;
        self.scratch_held = start;
        Ok(())
    }

    /// Scratch that is still within the limit.
    fn scratch_left(&self) -> usize {
        self.resources.scratch_limit.saturating_sub(self.scratch_held)
    }

    fn counters(&mut self) -> u64 {
        self.plan.uses_counters = true;
        self.resources.counters
    }
}
