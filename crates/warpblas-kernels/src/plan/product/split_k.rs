//! Split-K: products whose k is cut into parts, because their output alone would not fill the GPU.

use warpblas_core::{Activation, Coefficient, Matmul, Operand, Product, Result};

use super::problem::{Problem, Scope};
use crate::cost::{Pass, Traffic, Work};
use crate::gemm::split_k::PartialSums;
use crate::plan::{Gpu, Planner};

/// A product that fills the GPU is still offered in so many parts, which can even out its last wave, if their sums
/// take no more than so many bytes.
const FEW_PARTS: usize = 3;
const MOST_BYTES: f64 = (40 << 20) as f64;

/// The numbers of parts to list for `steps` of k: one, and those that would be `filling` the GPU. None is left empty.
pub(super) fn parts(problem: &Problem, steps: usize, filling: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut all = vec![1];
    if can_add_parts(problem) {
        all.extend(filling.into_iter().filter(|&parts| parts > 1));
        if all.len() == 1 && sum_bytes(problem.product()) * FEW_PARTS as f64 <= MOST_BYTES {
            all.push(FEW_PARTS);
        }
        all.iter_mut().for_each(|parts| *parts = steps.div_ceil(steps.div_ceil(*parts)));
        all.dedup();
    }
    all
}

/// The kernel that adds them knows only alpha and beta.
fn can_add_parts(problem: &Problem) -> bool {
    let Matmul { product, addend, scales, bias, activation, invariant, .. } = &problem.matmul;
    problem.scope == Scope::Whole
        && bias.is_none()
        && *activation == Activation::None
        && (*scales == [None; 2] || matches!(product.alpha, Coefficient::Host(_)))
        && (product.beta == Coefficient::ZERO || *addend == product.c)
        && !(*invariant || product.c.dtype.is_integer())
}

/// The size of one part's sums.
fn sum_bytes(Product { c, count, .. }: &Product) -> f64 {
    c.rows.next_multiple_of(4) as f64 * c.cols as f64 * *count as f64 * c.dtype.scalar().bytes() as f64
}

/// What the launch that multiplies moves.
pub(super) fn traffic(problem: &Problem, parts: usize) -> Traffic {
    let whole = problem.traffic();
    if parts == 1 {
        whole
    } else {
        Traffic { written: sum_bytes(problem.product()) * parts as f64, reread: 0.0, ..whole }
    }
}

/// The launch that adds the parts.
pub(super) fn adding(problem: &Problem, parts: usize, gpu: &Gpu) -> Pass {
    let (product, [sharers, trips]) =
        (problem.product(), PartialSums::sharers_and_trips(parts).map(|count| count as f64));
    let (sums, count) = (sum_bytes(product), product.count as f64);
    let blocks = (sums / count * sharers / f64::from(PartialSums::BLOCK_BYTES)).ceil() * count;
    let traffic = Traffic { inputs: sums * parts as f64, ..problem.traffic() };
    let own = [trips, sharers, problem.reads_c(), parts as f64 / sharers];
    let work = Work::new(gpu.multiprocessors, blocks, 4, traffic, own);
    let kernel = PartialSums::new(product.c.dtype);
    Pass::new(kernel, kernel, work)
}

impl Planner<'_> {
    /// Lets `body` append steps that store the plain sums of `parts` parts of k in a [batch](PartialSums::layout),
    /// and then adds those into c. With a zero alpha the batch is not read.
    ///
    /// `parts` changes the bits, so it may depend on the call and the GPU but not on the scratch that is left.
    pub(super) fn with_partial_sums(
        &mut self,
        product: &Product,
        parts: usize,
        body: impl FnOnce(&mut Self, Operand) -> Result<()>,
    ) -> Result<()> {
        let kernel = PartialSums::new(product.c.dtype);
        let bytes = PartialSums::part_elements(&product.c) * kernel.dtype.bytes() * parts * product.count;
        self.with_scratch(bytes, |planner, sums| {
            body(planner, PartialSums::layout(&product.c, sums))?;
            planner.push(kernel, kernel.launch(product, parts, sums));
            Ok(())
        })
    }
}
