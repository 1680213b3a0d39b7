//! The products that wgmma does not take: which family they get, and the portable kernel's tile.

use std::ops::Range;

use warpblas_core::{Matmul, Op, Operand, Product, Result};

use super::Planner;
use super::matvec::as_matvec;
use super::pipelined::Cut;
use super::shapes::{part_of_batch, per_grid, ranges};
use crate::gemm::pipelined::Pipelined;
use crate::gemm::tiled::Tiled;

/// From this k on, the best tile for each term gains more than a second launch and a second pass over c cost.
const DEEPEST_PAIR: usize = 2048;

/// How far the order of a product's sums may follow its shape.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freedom {
    Any,
    /// k is not cut into parts, which would take scratch.
    OnePart,
    /// The bits of an element depend on k, and on nothing that m, n or the batch could change.
    Invariant,
}

/// All that is chosen for a product. It settles the bits, so the panels of one product share it.
#[derive(Clone, Copy)]
pub(super) struct Method {
    /// Whether it is computed as it stands, and not as its transpose.
    upright: bool,
    kernel: Kernel,
}

#[derive(Clone, Copy)]
enum Kernel {
    Portable(Tiled),
    Pipelined(Cut),
}

impl Planner<'_> {
    /// A product with no banded or packed operand.
    pub(super) fn gemm(&mut self, product: Product) -> Result<()> {
        let method = self.gemm_method(&product, Freedom::Any);
        let ragged = matches!(method.kernel, Kernel::Portable(_)).then(|| self.ragged(&product, true));
        ragged.flatten().unwrap_or_else(|| self.gemm_by(method, product))
    }

    /// Sums both terms in one pass over c if the pipelined product can, and would have been given each.
    pub(super) fn symmetrized(&mut self, product: Product) -> Result<()> {
        let first = Product { symmetrized: false, ..product };
        let second = product.terms().last().unwrap_or(first);
        if !are_alike(&first, &second) || as_matvec(first).is_some() {
            return product.terms().try_for_each(|term| self.product(term));
        }
        if let Some(planned) = self.thin(&first).or_else(|| self.on_tensor_cores(first)) {
            return planned.and_then(|()| self.product(second));
        }
        match self.gemm_method(&product, Freedom::Any) {
            method @ Method { kernel: Kernel::Pipelined(_), .. } => self.gemm_by(method, product),
            _ => product.terms().try_for_each(|term| self.gemm(term)),
        }
    }

    pub(super) fn gemm_method(&self, product: &Product, freedom: Freedom) -> Method {
        // Stores are fastest down columns. But the transpose of a complex product has other bits.
        let upright = product.c.runs_down_columns() || (freedom == Freedom::Invariant && product.c.dtype.is_complex());
        let product = if upright { product } else { &product.t() };
        let portable @ [small, large] = portable_kernels(product);
        let cut =
            if portable.iter().any(|&kernel| self.is_forced(kernel)) { None } else { self.best_cut(product, freedom) };
        let kernel = cut.map_or_else(
            || {
                let fills_tile = product.c.rows.min(product.c.cols) > large.tile() as usize / 2;
                let fills_gpu = blocks(large, product) >= self.gpu.multiprocessors as usize / 2;
                Kernel::Portable(self.choose(if fills_tile && fills_gpu { large } else { small }, portable))
            },
            Kernel::Pipelined,
        );
        Method { upright, kernel }
    }

    pub(super) fn gemm_by(&mut self, method: Method, product: Product) -> Result<()> {
        let product = if method.upright { product } else { product.t() };
        match method.kernel {
            Kernel::Portable(kernel) => self.tiled(kernel, product, 0..product.a.cols, 0),
            Kernel::Pipelined(cut) => self.pipelined(cut, &product.into()),
        }
    }

    /// Plans a matmul that has some depth, if its inputs are narrow or its bits must be invariant, and a unit takes it.
    pub(super) fn pipelined_matmul(&mut self, matmul: &Matmul) -> Option<Result<()>> {
        let Product { a, c, .. } = matmul.product;
        if Pipelined::fuses(a.dtype) {
            let matmul = if c.runs_down_columns() { *matmul } else { matmul.t() };
            let freedom = match matmul.invariant {
                true => Freedom::Invariant,
                false if matmul.has_epilogue() || a.dtype.is_integer() => Freedom::OnePart,
                false => Freedom::Any,
            };
            return self.best_cut(&matmul.product, freedom).map(|cut| self.pipelined(cut, &matmul));
        }
        // All steps but the product treat each element by itself.
        let mut steps = Matmul { invariant: false, ..*matmul }.unfused(c).filter(|_| matmul.invariant)?;
        Some(steps.try_for_each(|step| match step {
            Op::Product(product) => self.gemm_by(self.gemm_method(&product, Freedom::Invariant), product),
            step => self.op(step),
        }))
    }

    /// Whether a kernel that [`Self::gemm`] could give this product is forced.
    pub(super) fn forces_other_than_wgmma(&self, product: &Product) -> bool {
        self.resources.forced.is_some()
            && match self.gemm_method(product, Freedom::Any).kernel {
                Kernel::Portable(kernel) => self.is_forced(kernel),
                Kernel::Pipelined(cut) => self.is_forced(cut.kernel),
            }
    }

    /// `depth` of a product: all of its c, or only the parts under `marks`.
    pub(super) fn tiled(&mut self, kernel: Tiled, product: Product, depth: Range<usize>, marks: u64) -> Result<()> {
        let each = blocks(kernel, &Product { count: 1, ..product });
        for batch in ranges(product.count, per_grid(each)?) {
            let part = part_of_batch(product, batch);
            self.push(kernel, kernel.launch(&part, (each * part.count) as u32, depth.clone(), marks));
        }
        Ok(())
    }
}

/// Whether the second term of a symmetrized product can follow the first as more of k.
fn are_alike(first: &Product, second: &Product) -> bool {
    let is_like = |one: Operand, other: Operand| {
        one.is_general() && one.conjugate == other.conjugate && one.runs_down_columns() == other.runs_down_columns()
    };
    first.alpha == second.alpha
        && is_like(first.a, second.a)
        && is_like(first.b.t(), second.b.t())
        && !first.c.is_packed()
        && (1..DEEPEST_PAIR).contains(&first.a.cols)
}

/// The small tile and the large one.
pub(super) fn portable_kernels(product: &Product) -> [Tiled; 2] {
    let structured = !product.a.is_general() || !product.b.is_general();
    [false, true].map(|large| Tiled { dtype: product.c.dtype, large, structured })
}

fn blocks(kernel: Tiled, product: &Product) -> usize {
    kernel.tiles(product).into_iter().fold(product.count, usize::saturating_mul)
}
