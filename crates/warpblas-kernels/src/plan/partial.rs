//! Products whose k is cut into parts, because their output alone would not fill the GPU.

use warpblas_core::{MathMode, Operand, Product, Result};

use super::Planner;
use crate::gemm::partial::PartialSums;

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
        let kernel = PartialSums::new(product.c.dtype, self.allows_tensor_cores(MathMode::Default));
        let bytes = PartialSums::part_elements(&product.c) * kernel.dtype.bytes() * parts * product.count;
        self.with_scratch(bytes, |planner, sums| {
            body(planner, PartialSums::layout(&product.c, sums))?;
            planner.push(kernel, kernel.launch(product, parts, sums));
            Ok(())
        })
    }
}
