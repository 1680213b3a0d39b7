//! The plans of a thread's recent products.
//!
//! A model makes the same calls on the same buffers in every step. Its framework runs so much code between them that the
//! planner has left the instruction cache by the next, and then costs several microseconds.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use warpblas_core::{Coefficient, Matmul, Op};
use warpblas_kernels::cost::CostTable;
use warpblas_kernels::{Gpu, Plan, Resources};

use crate::Result;

/// With more, all are forgotten.
const MOST_PLANS: usize = 1024;
/// A longer plan takes much room, and its launches cost the host far more than making it.
const MOST_STEPS: usize = 6;

/// All that a plan depends on besides its op.
#[derive(PartialEq)]
struct Setting {
    /// Tables are never freed, so an address names one.
    gpu: ((u32, u32), u32, *const CostTable),
    resources: (u64, usize, u64, bool),
    /// Those of the scalars' parts, since the two zeros compare equal.
    signs: [[bool; 2]; 2],
}

struct Known {
    op: Op,
    setting: Setting,
    plan: Rc<Plan>,
}

thread_local! {
    static PLANS: RefCell<FxHashMap<u64, Box<Known>>> = RefCell::default();
}

/// What [`warpblas_kernels::plan`] gives. A thread that is ending has no memory, and plans anew.
pub(super) fn plan(op: &Op, gpu: Gpu, resources: Resources<'_>) -> Result<Rc<Plan>> {
    let fresh = || warpblas_kernels::plan(op, gpu, resources).map(Rc::new);
    let Resources { scratch, scratch_limit, counters, forced, without_residues } = resources;
    let (Op::Product(product) | Op::Matmul(Matmul { product, .. }), None) = (op, forced) else { return fresh() };
    let signs = [product.alpha, product.beta].map(|scalar| match scalar {
        Coefficient::Host(value) => [value.re, value.im].map(f64::is_sign_negative),
        Coefficient::Device { .. } => [false; 2],
    });
    let setting = Setting {
        gpu: (gpu.capability, gpu.multiprocessors, gpu.costs),
        resources: (scratch, scratch_limit, counters, without_residues),
        signs,
    };
    let addresses = [product.a.address, product.b.address, product.c.address, scratch, counters];
    let hash = FxBuildHasher.hash_one((addresses, product.c.rows, product.c.cols, product.a.cols, scratch_limit));

    let recalled = PLANS.try_with(|plans| {
        let mut plans = plans.borrow_mut();
        if let Some(known) = plans.get(&hash).filter(|known| known.setting == setting && known.op == *op) {
            return Ok(Rc::clone(&known.plan));
        }
        let plan = fresh()?;
        if plan.steps.len() <= MOST_STEPS {
            if plans.len() >= MOST_PLANS {
                plans.clear();
            }
            plans.insert(hash, Box::new(Known { op: *op, setting, plan: Rc::clone(&plan) }));
        }
        Ok(plan)
    });
    recalled.unwrap_or_else(|_| fresh())
}

#[cfg(test)]
mod tests {
    use warpblas_core::{DType, MathMode, Operand, Product};

    use super::*;

    fn product(alpha: Coefficient, address: u64) -> Product {
        let [a, b, c] = [1, 2, 3].map(|number| Operand::contiguous(address * number, DType::C32, 300, 300));
        Product { alpha, a, b, beta: Coefficient::ZERO, c, symmetrized: false, count: 1, math: MathMode::Default }
    }

    #[test]
    fn a_repeated_call_is_not_planned_again() {
        let op = Op::Product(product(Coefficient::ONE, 1 << 30));
        let [first, second] = [(); 2].map(|()| plan(&op, Gpu::new((9, 0), 132), Resources::default()).unwrap());
        assert!(Rc::ptr_eq(&first, &second));
    }

    #[test]
    fn what_came_before_never_changes_a_plan() {
        let plain = product(Coefficient::ONE, 1 << 30);
        let products = [
            plain,
            product(Coefficient::ONE, 1 << 31),
            Product { alpha: Coefficient::ONE.conj(), ..plain },
            Product { beta: Coefficient::ONE, ..plain },
            Product { a: plain.a.t(), ..plain },
            Product { math: MathMode::Pedantic, ..plain },
        ];
        let usual = Resources::default();
        let resources =
            [usual, Resources { scratch: 1 << 40, ..usual }, Resources { forced: Some("portable"), ..usual }];
        let gpus = [Gpu::new((9, 0), 132), Gpu::new((9, 0), 2), Gpu::new((8, 0), 132)];
        for op in products.map(Op::Product) {
            for (gpu, resources) in gpus.into_iter().flat_map(|gpu| resources.map(|resources| (gpu, resources))) {
                // A first call in the plainest setting, as near to this one as any other is.
                plan(&Op::Product(plain), gpus[0], usual).unwrap();
                assert_eq!(*plan(&op, gpu, resources).unwrap(), warpblas_kernels::plan(&op, gpu, resources).unwrap());
            }
        }
    }
}
