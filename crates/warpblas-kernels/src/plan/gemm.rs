//! The kernels that take a product of any size and structure: the pipelined ones, and else the portable one.

use std::ops::Range;

use warpblas_core::{Matmul, Op, Product, Result};

use super::Planner;
use super::cost::{self, Offer};
use super::pipelined::Cut;
use super::shapes::{part_of_batch, per_grid, ranges};
use crate::gemm::pipelined::Pipelined;
use crate::gemm::portable::Portable;

/// The least [time](cost) of any of them, for the launch and for a multiprocessor's multiply-add.
const LEAST_LAUNCH: f32 = 2600.0;
const LEAST_MULTIPLY_ADD: f32 = 0.0005;
/// The portable kernel's: the launch; each k of a block that is alone; and a multiprocessor's multiply-add, of which
/// starting and storing a tile are worth so many for each element.
const PORTABLE_LAUNCH: f32 = 3000.0;
const PORTABLE_LONE_K: f32 = 25.0;
const PORTABLE_MULTIPLY_ADD: f32 = 0.008;
const PORTABLE_ENDS: f32 = 64.0;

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
    Portable(Portable),
    Pipelined(Cut),
}

impl Method {
    pub fn is_pipelined(self) -> bool {
        matches!(self.kernel, Kernel::Pipelined(_))
    }
}

impl Planner<'_> {
    pub(super) fn gemm_method(&self, product: &Product, freedom: Freedom) -> Offer<Method> {
        // Stores are fastest down columns. But the transpose of a complex product has other bits.
        let upright = product.c.runs_down_columns() || (freedom == Freedom::Invariant && product.c.dtype.is_complex());
        let product = if upright { product } else { &product.t() };
        let is_portable =
            self.resources.forced.is_some() && portable_kernels(product).iter().any(|&kernel| self.is_forced(kernel));
        let cut = if is_portable { None } else { self.best_cut(product, freedom) };
        let offer =
            cut.map_or_else(|| self.portable_offer(product).map(Kernel::Portable), |cut| cut.map(Kernel::Pipelined));
        offer.map(|kernel| Method { upright, kernel })
    }

    /// It makes no offer if it could not beat a `rival`.
    pub(super) fn tiled_offer(&self, product: &Product, rival: f32) -> Option<Offer<Method>> {
        let least = cost::work(product) * LEAST_MULTIPLY_ADD / self.gpu.multiprocessors as f32;
        let least = LEAST_LAUNCH + cost::overlapped([least, cost::memory_time(product), 0.0]);
        (least <= rival || self.resources.forced.is_some()).then(|| self.gemm_method(product, Freedom::Any))
    }

    pub(super) fn portable_offer(&self, product: &Product) -> Offer<Portable> {
        let kernels @ [small, large] = portable_kernels(product);
        let fills_tile = product.c.rows.min(product.c.cols) > large.tile() as usize / 2;
        let fills_gpu = blocks(large, product) >= self.gpu.multiprocessors as usize / 2;
        let kernel = self.choose(if fills_tile && fills_gpu { large } else { small }, kernels);

        let (depth, load) = (product.a.cols as f32, self.load(blocks(kernel, product), 1));
        let each_k = kernel.tile().pow(2) as f32 * cost::multiply_adds(kernel.inputs[0]) * PORTABLE_MULTIPLY_ADD;
        let bounds =
            [depth * PORTABLE_LONE_K, load.blocks * (depth + PORTABLE_ENDS) * each_k, cost::memory_time(product)];
        Offer { way: kernel, time: PORTABLE_LAUNCH + cost::overlapped(bounds) }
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
            return self.best_cut(&matmul.product, freedom).map(|cut| self.pipelined(cut.way, &matmul));
        }
        // All steps but the product treat each element by itself.
        let mut steps = Matmul { invariant: false, ..*matmul }.unfused(c).filter(|_| matmul.invariant)?;
        Some(steps.try_for_each(|step| match step {
            Op::Product(product) => self.gemm_by(self.gemm_method(&product, Freedom::Invariant).way, product),
            step => self.op(step),
        }))
    }

    /// Whether a kernel that [`Self::gemm_method`] could give this product is forced.
    pub(super) fn forces_other_than_wgmma(&self, product: &Product) -> bool {
        self.resources.forced.is_some()
            && match self.gemm_method(product, Freedom::Any).way.kernel {
                Kernel::Portable(kernel) => self.is_forced(kernel),
                Kernel::Pipelined(cut) => self.is_forced(cut.kernel),
            }
    }

    /// `depth` of a product: all of its c, or only the parts under `marks`.
    pub(super) fn tiled(&mut self, kernel: Portable, product: Product, depth: Range<usize>, marks: u64) -> Result<()> {
        let each = blocks(kernel, &Product { count: 1, ..product });
        for batch in ranges(product.count, per_grid(each)?) {
            let part = part_of_batch(product, batch);
            self.push(kernel, kernel.launch(&part.into(), None, depth.clone(), marks));
        }
        Ok(())
    }
}

/// The small tile and the large one.
pub(super) fn portable_kernels(product: &Product) -> [Portable; 2] {
    Portable::for_product(product)
}

fn blocks(kernel: Portable, product: &Product) -> usize {
    kernel.tiles(product).into_iter().fold(product.count, usize::saturating_mul)
}
