//! Which routine a product gets, and the copies that make it fit.

use warpblas_core::{Coefficient, Formula, Map, Matmul, Mirror, Op, Operand, Product, Structure};

use super::layout::{Dense, Form, is_small};
use super::{Part, Planner, on_host, require};

impl Planner {
    pub(super) fn product(&mut self, product: Product) -> Option<()> {
        let Product { alpha, a, b, beta, c, count, .. } = product;
        // Level 2 has no batches and no 16-bit types; gemm serves those.
        let suits_level2 = count == 1 && !a.dtype.is_half();
        if suits_level2 && a.cols == 1 && beta == Coefficient::ONE && a.is_general() && b.is_general() {
            return self.update(product).or_else(|| self.update(product.t()));
        }
        if c.is_general() && (c.cols == 1 || c.rows == 1) {
            return if suits_level2 {
                self.matvec(product).or_else(|| self.matvec(product.t()))
            } else {
                let product = arranged(product);
                require(misfits(&product) == 0 && [a, b, c].into_iter().all(is_small))?;
                self.gemm(product)
            };
        }
        require(!c.is_packed())?;
        let product = arranged(product);
        match on_host(alpha).and(on_host(beta)) {
            Some(_) if has_routine(&product) => self.matrix_product(product),
            _ => self.scaled_afterwards(product),
        }
    }

    /// cuBLAS multiplies, and our kernels do the epilogue around that. It has no FP8 and no invariant bits, and
    /// takes integers only at some alignments.
    pub(super) fn matmul(&mut self, matmul: Matmul) -> Option<()> {
        let Product { a, c, count, .. } = matmul.product;
        require(a.cols > 0 && (a.dtype.is_half() || a.dtype == c.dtype))?;
        let mut steps = match matmul.unfused(c) {
            Some(steps) => steps,
            None => matmul.unfused(self.temporary(c, c.dtype.scalar(), count)?)?,
        };
        steps.try_for_each(|step| match step {
            Op::Product(product) | Op::Matmul(Matmul { product, .. }) if product.a.cols > 0 => self.product(product),
            _ => {
                self.outline.parts.push(Part::Native(Box::new(step)));
                Some(())
            }
        })
    }

    /// cuBLAS computes `a b` alone, and our kernel makes `c` of it. That serves a triangle for which cuBLAS
    /// has no routine, and scalars on the device: cuBLAS does not promise to look for a zero alpha there,
    /// and cannot take one scalar from each side.
    fn scaled_afterwards(&mut self, product: Product) -> Option<()> {
        let Product { alpha, beta, c, count, .. } = product;
        // her2k's two terms have different coefficients, and herk leaves the diagonal alone if they turn out 0 and 1.
        require(c.structure.mirror != Mirror::Hermitian)?;
        let structure = if has_routine(&product) { c.structure } else { Structure::GENERAL };
        let x = self.temporary(Operand { structure, ..c }, c.dtype.scalar(), count)?;
        self.matrix_product(Product { alpha: Coefficient::ONE, beta: Coefficient::ZERO, c: x, ..product })?;
        let combine = |planner: &mut Self, y| {
            planner.native(Map { out: y, formula: Formula::Combine { alpha, x, beta, y }, count });
            Some(())
        };
        // A 16-bit output is widened, so that it is rounded only once.
        match c.dtype.is_half() {
            true => self.through_copy(c, x.dtype, count, beta != Coefficient::ZERO, combine),
            false => combine(self, c),
        }
    }

    fn matrix_product(&mut self, product: Product) -> Option<()> {
        let Product { a, b, beta, c, count, .. } = product;
        let body = |planner: &mut Self, c: Operand| match (c.is_general(), a.is_general() && b.is_general()) {
            (true, true) => planner.gemm(Product { c, ..product }),
            (true, false) => planner.symm(Product { c, ..product }),
            (false, _) => planner.rank_update(Product { c, ..product }),
        };
        let form = Form::of(&[a, b, c], count);
        match Dense::plain(c, form) {
            // A copy is a strided batch, which cannot go with lists.
            Some(_) if form != Form::Listed || misfits(&product) == 0 => body(self, c),
            _ => self.through_copy(c, c.dtype, count, beta != Coefficient::ZERO, body),
        }
    }
}

/// cuBLAS has no gemmtr, and no syrk for 16 bits.
fn has_routine(Product { c, .. }: &Product) -> bool {
    c.is_general() || (c.structure.mirror != Mirror::None && !c.dtype.is_half())
}

/// How many operands gemm could take only as copies.
fn misfits(&Product { a, b, c, count, .. }: &Product) -> usize {
    let form = Form::of(&[a, b, c], count);
    [Dense::of(a, form), Dense::of(b, form), Dense::plain(c, form)].iter().filter(|dense| dense.is_none()).count()
}

/// The product or its transpose, whichever needs fewer copies.
fn arranged(product: Product) -> Product {
    let (straight, turned) =
        if product.c.runs_down_columns() { (product, product.t()) } else { (product.t(), product) };
    match misfits(&straight) {
        copies @ 1.. if misfits(&turned) < copies => turned,
        _ => straight,
    }
}
