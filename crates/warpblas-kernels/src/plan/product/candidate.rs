//! One way to run a product.

use std::fmt;
use std::rc::Rc;

use warpblas_core::{DType, Error, ErrorKind, MathMode, Op, Operand, Product, Result};

use super::problem::Problem;
use crate::Variant;
use crate::cost::Pass;
use crate::plan::{Gpu, Plan, Planner, Resources, Step};
use crate::tile::stream_k::Sharing;

/// Split `f32` errs by about 40 roundings at worst and 3 in norm whatever k is, which the contract allows from here on.
const SHALLOWEST_SPLIT: usize = 128;

/// How sums are made. Those of one kind that are [invariant](Candidate::is_invariant) give the same bits, and an
/// invariant product gets the last kind that its GPU has for its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arithmetic {
    /// Fused multiply-adds, in the portable kernel's order.
    Portable,
    /// The same in any other.
    Fma,
    Mma,
    LargeMma,
    MmaTf32,
    Wgmma,
    WgmmaTf32,
    SplitF32,
    Residues,
}

impl Arithmetic {
    /// Whether it keeps the error bound of the `problem`. A family with many candidates asks before it lists them, to save time.
    pub fn suits(self, problem: &Problem) -> bool {
        let Product { a, math, .. } = problem.product();
        match self {
            Self::Portable | Self::Fma => true,
            Self::MmaTf32 | Self::WgmmaTf32 => *math == MathMode::Fast,
            Self::SplitF32 if a.cols < SHALLOWEST_SPLIT => false,
            // Sums of integers are exact however they are made.
            _ => *math != MathMode::Pedantic || a.dtype.is_integer(),
        }
    }
}

/// What a launch decides for itself.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Manner {
    /// That of a tile that narrows.
    pub width: Option<u32>,
    /// Whether wgmma's N is the side that c does not run along.
    pub is_swapped: bool,
    pub sharing: Sharing,
    /// The warps that share the k of a tile, where that can differ.
    pub team: usize,
}

impl Manner {
    /// What follows a kernel's name in a forced plan.
    fn way(self) -> &'static str {
        match self.is_swapped {
            _ if self.team > 1 => " team",
            true => [" swapped", " swapped stream_aligned", " swapped stream_even"][self.sharing as usize],
            false => ["", " stream_aligned", " stream_even"][self.sharing as usize],
        }
    }
}

impl fmt::Display for Manner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.width.iter().try_for_each(|width| write!(f, " n{width}"))?;
        f.write_str(self.way())?;
        if self.team > 1 { write!(f, "{}", self.team) } else { Ok(()) }
    }
}

/// It is given the problem anew, with its real addresses, and so holds decisions only.
type Launcher = dyn Fn(&mut Planner<'_>, &Problem) -> Result<()>;

/// A family's kernel, with all that is decided about its use. None of that depends on the scratch that is left.
#[derive(Clone)]
pub struct Candidate {
    /// Its launches, whose times add up.
    pub passes: Vec<Pass>,
    /// Those of k.
    pub parts: usize,
    pub(super) manner: Manner,
    pub(super) arithmetic: Arithmetic,
    /// Whether the bits of an element depend on nothing that m, n, the batch or the layout could change.
    pub(super) is_invariant: bool,
    /// Whether a survey of the data chooses its arithmetic.
    pub(super) is_surveyed: bool,
    /// Whether an epilogue is left to other launches.
    pub(super) is_unfused: bool,
    /// Whether it was made for the problem's transpose.
    pub(super) transposed: bool,
    pub(super) launcher: Rc<Launcher>,
}

impl Candidate {
    pub(super) fn new(
        arithmetic: Arithmetic,
        passes: impl IntoIterator<Item = Pass>,
        launcher: impl Fn(&mut Planner<'_>, &Problem) -> Result<()> + 'static,
    ) -> Self {
        let (passes, launcher) = (passes.into_iter().collect(), Rc::new(launcher));
        Self {
            passes,
            parts: 1,
            manner: Manner::default(),
            arithmetic,
            is_invariant: false,
            is_surveyed: false,
            is_unfused: false,
            transposed: false,
            launcher,
        }
    }

    /// A candidate for a larger problem, of which this one runs a part. The `launcher` is given it.
    pub(super) fn within(
        self,
        more: impl IntoIterator<Item = Pass>,
        launcher: impl Fn(&mut Planner<'_>, &Problem, &Self) -> Result<()> + 'static,
    ) -> Self {
        let (passes, inner) = (self.passes.iter().copied().chain(more).collect(), self.clone());
        let launcher = Rc::new(move |planner: &mut Planner<'_>, problem: &Problem| launcher(planner, problem, &inner));
        Self { passes, transposed: false, launcher, ..self }
    }

    pub(super) fn launch(&self, planner: &mut Planner<'_>, problem: &Problem) -> Result<()> {
        let start = planner.plan.steps.len();
        if self.transposed {
            (self.launcher)(planner, &problem.transposed_if(true))?;
        } else {
            (self.launcher)(planner, problem)?;
        }
        if planner.resources.forced.is_some() && self.manner != Manner::default() {
            let is_product = |step: &&mut Step| step.variant.name().starts_with("gemm_");
            planner.plan.steps[start..]
                .iter_mut()
                .find(is_product)
                .into_iter()
                .for_each(|step| step.way = self.manner.way());
        }
        Ok(())
    }

    /// What tells it from the others for its product, in a file of timings.
    pub fn label(&self) -> String {
        let entries = Vec::from_iter(self.passes.iter().map(|pass| pass.entry.to_string()));
        format!("{} {}{}", entries.join(" "), self.parts, self.manner)
    }

    /// Whether each word of `forced` is part of the name of one of its kernels, or of its manner.
    pub fn answers_to(&self, forced: &str) -> bool {
        let kernels = self.passes.iter().filter_map(|pass| pass.variant).map(Variant::name);
        let names = Vec::from_iter(kernels.chain([self.manner.to_string()]));
        forced.split(' ').all(|word| names.iter().any(|name| name.contains(word)))
    }

    /// Its launches, for the `op` that it was listed for or the same one at other addresses of like alignment.
    pub fn plan(&self, op: &Op, gpu: Gpu, resources: Resources<'_>) -> Result<Plan> {
        let problem = super::problem_of(op).ok_or_else(|| Error::new(ErrorKind::Unsupported, "it is no product"))?;
        let mut planner = Planner::new(gpu, resources);
        self.launch(&mut planner, &problem).map(|()| planner.plan)
    }
}

/// The type whose rows of the cost table serve `dtype` too.
pub(super) fn priced_as(dtype: DType) -> DType {
    match dtype {
        DType::F16 => DType::BF16,
        DType::E5M2 => DType::E4M3,
        _ => dtype,
    }
}

/// The same for an input. A structure in 16 bits is too rare to be timed.
pub(super) fn input_priced_as(input: &Operand) -> DType {
    if input.dtype.is_half() && !input.is_general() { DType::F32 } else { priced_as(input.dtype) }
}
