//! Products with mixed types, epilogues, invariant bits or groups.

use warpblas_core::{Grouped, Matmul, Product, Result};

use super::Planner;
use super::shapes::{per_grid, ranges};

impl Planner<'_> {
    /// Whether a kernel takes an invariant product must not depend on the size or the layout of c, or on the batch.
    pub(super) fn matmul(&mut self, matmul: Matmul) -> Result<()> {
        let product = &matmul.product;
        if product.a.cols == 0 {
            return self.general(&matmul, None);
        }
        // From the fastest route to the most general.
        if let Some(planned) = self.matmul_on_tensor_cores(&matmul) {
            return planned;
        }
        if let Some(mut steps) = matmul.unfused(product.c).filter(|_| product.a.dtype == product.c.dtype) {
            return steps.try_for_each(|step| self.op(step));
        }
        self.pipelined_matmul(&matmul).unwrap_or_else(|| self.general(&matmul, None))
    }

    pub(super) fn grouped(&mut self, grouped: Grouped) -> Result<()> {
        // From the fastest route to the most general. The product may have no depth.
        if let Some(planned) = self.grouped_on_tensor_cores(&grouped) {
            return planned;
        }
        self.pipelined_groups(&grouped).map_or_else(|| self.general(&grouped.product.into(), Some(grouped.ends)), Ok)
    }

    /// A batch, or with `ends` groups, on the kernel that takes everything.
    fn general(&mut self, matmul: &Matmul, ends: Option<u64>) -> Result<()> {
        let product @ Product { a, c, count, .. } = matmul.product;
        let rows = if ends.is_some() { c.rows.div_ceil(count) } else { c.rows };
        let kernel = self.portable_offer(&Product { c: c.block(0..rows, 0..c.cols), ..product }).way;
        let at_once = per_grid(kernel.grid(&product, ends.is_some()).tiles())?;
        if ends.is_some() || count <= at_once {
            self.push(kernel, kernel.launch(matmul, ends, 0..a.cols, 0));
            return Ok(());
        }
        for batch in ranges(count, at_once) {
            self.push(kernel, kernel.launch(&matmul.part(0..c.rows, 0..c.cols, batch), None, 0..a.cols, 0));
        }
        Ok(())
    }
}
