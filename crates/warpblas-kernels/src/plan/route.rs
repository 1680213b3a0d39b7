//! Which family gets a product of two matrices: each that can run it offers a time, and the quickest wins.

use warpblas_core::{Operand, Product, Result};

use super::cost::Offer;
use super::gemm::Freedom;
use super::matvec::as_matvec;
use super::{Planner, gemm, hopper, ragged, thin};

/// From this k on, the best tile for each term gains more than a second launch and a second pass over c cost.
const DEEPEST_PAIR: usize = 2048;
/// A call this brief is bound by the host, so looking for a quicker kernel would only delay it.
const BRIEF: f32 = 2600.0;

#[derive(Clone, Copy)]
enum Route {
    Shallow,
    Ragged(ragged::Cut),
    Thin(thin::Sharing),
    Wgmma(hopper::Way),
    Tiled(gemm::Method),
}

impl Planner<'_> {
    /// A product with no banded or packed operand.
    pub(super) fn gemm(&mut self, product: Product) -> Result<()> {
        self.follow(self.route(&product).way, product)
    }

    /// Sums both terms in one pass over c if the pipelined product can, and that is quicker.
    pub(super) fn symmetrized(&mut self, product: Product) -> Result<()> {
        let first = Product { symmetrized: false, ..product };
        let second = product.terms().last().unwrap_or(first);
        if are_alike(&first, &second) && as_matvec(first).is_none() {
            let (each, both) = (self.route(&first), self.gemm_method(&product, Freedom::Any));
            if both.way.is_pipelined() && (both.time < 2.0 * each.time || matches!(each.way, Route::Tiled(_))) {
                return self.gemm_by(both.way, product);
            }
        }
        product.terms().try_for_each(|term| self.product(term))
    }

    fn route(&self, product: &Product) -> Offer<Route> {
        let turned = (!product.c.runs_down_columns()).then(|| product.t());
        let upright = turned.as_ref().unwrap_or(product);
        let mut best = Offer { way: None, time: f32::INFINITY };
        // Each is told the time to beat, and is quick to say that it cannot.
        let mut ask = |family: &dyn Fn(f32) -> Option<Offer<Route>>| {
            let is_settled = best.time < BRIEF && (best.time == 0.0 || self.resources.forced.is_none());
            if let Some(offer) = if is_settled { None } else { family(best.time) } {
                best = if best.way.is_some() { best.or(offer.map(Some)) } else { offer.map(Some) };
            }
        };
        let tiled = |rival| self.tiled_offer(product, rival).map(|offer| offer.map(Route::Tiled));
        let wgmma = |rival| self.wgmma_offer(product, rival).map(|offer| offer.map(Route::Wgmma));
        if product.c.dtype.is_half() {
            ask(&|_| self.shallow_offer(upright).map(|offer| offer.map(|()| Route::Shallow)));
            ask(&|_| self.ragged_offer(upright).map(|offer| offer.map(Route::Ragged)));
            ask(&wgmma);
            ask(&tiled);
        } else {
            ask(&tiled);
            ask(&wgmma);
        }
        ask(&|rival| self.thin_offer(upright, rival).map(|offer| offer.map(Route::Thin)));
        best.map(|route| route.expect("the tiled kernels take every product"))
    }

    fn follow(&mut self, route: Route, product: Product) -> Result<()> {
        let upright = || if product.c.runs_down_columns() { product } else { product.t() };
        match route {
            Route::Shallow => self.shallow(&upright()),
            Route::Ragged(cut) => self.ragged(cut, &upright()),
            Route::Thin(sharing) => self.thin(sharing, &upright()),
            Route::Wgmma(way) => self.wgmma(way, product),
            Route::Tiled(method) => self.gemm_by(method, product),
        }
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

#[cfg(test)]
mod tests {
    use warpblas_core::{DType, ErrorKind, MathMode, Matmul, Mirror, Op, Structure, Triangle};

    use super::*;
    use crate::plan::fixtures::{H100, product};
    use crate::{Resources, plan};

    fn kernels(op: Op, forced: Option<&str>) -> Vec<String> {
        let steps = plan(&op, H100, Resources { forced, ..Resources::default() }).unwrap().steps;
        steps.iter().map(|step| step.variant.name()).collect()
    }

    #[test]
    fn each_family_gets_the_shapes_that_it_is_for() {
        for (dtype, sizes, family) in [
            (DType::BF16, [1 << 20, 24, 9, 1], "gemm_shallow"),
            (DType::F16, [12, 12, 12, 100_000], "gemm_shallow"),
            (DType::BF16, [51, 53, 1 << 20, 1], "gemm_ragged"),
            (DType::BF16, [3000, 5000, 2000, 1], "gemm_hopper"),
            (DType::BF16, [3001, 5001, 2001, 1], "gemm_hopper"),
            (DType::F32, [3000, 5000, 2000, 1], "gemm_hopper"),
            (DType::F32, [1 << 22, 7, 20, 1], "gemm_thin"),
            (DType::F32, [3000, 5000, 100, 1], "gemm_fma"),
            (DType::C64, [3000, 5000, 2000, 1], "gemm_dmma"),
        ] {
            let kernels = kernels(Op::Product(product(dtype, sizes)), None);
            assert!(kernels.iter().any(|name| name.starts_with(family)), "{dtype} {sizes:?}: {kernels:?}");
        }
    }

    #[test]
    fn a_symmetric_input_is_never_turned() {
        let whole = product(DType::BF16, [100, 1 << 16, 100, 1]);
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let a = Operand { structure, ..whole.a }.mirrored(Mirror::Symmetric);
        let turns = |product| kernels(Op::Product(product), Some("turn_16")).iter().any(|name| name.contains("turn"));
        assert!(turns(whole) && !turns(Product { a, ..whole }));
    }

    #[test]
    fn a_turned_input_shares_no_copy_with_its_transpose() {
        let whole = product(DType::BF16, [100, 100, 4096, 1]);
        let gram = Product { b: whole.a.t(), c: Operand { dtype: DType::F32, ..whole.c }, ..whole };
        let kernels = kernels(Op::Matmul(Matmul::from(gram)), Some("turn_16"));
        assert!(kernels[0].contains("repack") && kernels[1].contains("turn"), "{kernels:?}");
    }

    #[test]
    fn deep_complex_products_keep_to_the_scratch_limit() {
        for k in [1 << 15, 1 << 19] {
            let op = Op::Product(Product { math: MathMode::Fast, ..product(DType::C32, [2048, 2048, k, 1]) });
            assert!(plan(&op, H100, Resources::default()).unwrap().scratch_bytes <= 1 << 30, "{k}");
        }
    }

    #[test]
    fn a_product_beyond_all_estimates_is_refused() {
        for dtype in [DType::BF16, DType::F32, DType::C64] {
            for sizes in [[1 << 28, 1 << 28, 1 << 28, 1], [1 << 40; 4]] {
                let error = plan(&Op::Product(product(dtype, sizes)), H100, Resources::default()).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TooLarge, "{dtype} {sizes:?}");
            }
        }
    }
}
