//! What the runtime and the contract take for granted of any plan.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use warpblas_core::{MathMode, Op};
use warpblas_kernels::{Gpu, Plan, Resources, candidates, plan};

use crate::dice::Dice;

fn planned(op: &Op, gpu: Gpu, scratch_limit: usize) -> Plan {
    plan(op, gpu, Resources { scratch: 1 << 43, counters: 1 << 42, scratch_limit, ..Resources::default() }).unwrap()
}

prop_compose! {
    /// One that is short enough to plan again in the smallest panels.
    fn calls()(
        seed in any::<u64>(),
        math in select(vec![MathMode::Default, MathMode::Pedantic, MathMode::Fast]),
        capability in select(vec![(7, 5), (8, 0), (8, 9), (9, 0), (9, 0), (9, 0)]),
        multiprocessors in 1..200u32,
    ) -> (Op, Gpu) {
        let (mut dice, gpu) = (Dice::new(seed), Gpu::new(capability, multiprocessors));
        let is_short = |op: &Op| planned(op, gpu, 1 << 30).scratch_bytes < 1 << 26;
        (std::iter::repeat_with(|| dice.op(math)).find(is_short).unwrap(), gpu)
    }
}

/// The kernels that multiply, which decide the bits. Copies and repacking decide none.
fn arithmetic(plan: &Plan) -> HashSet<String> {
    let names = plan.steps.iter().map(|step| step.variant.name());
    names.filter(|name| ["gemm", "matmul", "sum_parts", "solve"].iter().any(|part| name.contains(part))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The runtime plans with no addresses, compiles those kernels, and plans again with the memory that it was told of.
    #[test]
    fn addresses_of_workspace_decide_nothing((op, gpu) in calls()) {
        let outline = |plan: Plan| {
            let steps = Vec::from_iter(plan.steps.iter().map(|step| (step.variant, step.launch.blocks)));
            (steps, plan.scratch_bytes, plan.uses_counters)
        };
        prop_assert_eq!(outline(plan(&op, gpu, Resources::default()).unwrap()), outline(planned(&op, gpu, 1 << 30)));
    }

    #[test]
    fn a_limit_gives_way_only_to_the_smallest_plan((op, gpu) in calls(), share in 0.0..1.0) {
        let [most, least] = [1 << 30, 0].map(|limit| planned(&op, gpu, limit).scratch_bytes);
        let limit = (most as f64 * share) as usize;
        let taken = planned(&op, gpu, limit).scratch_bytes;
        prop_assert!(least <= most && taken <= limit.max(least), "{} of {}, where {} will do", taken, limit, least);
    }

    #[test]
    fn a_limit_never_changes_which_kernels_multiply((op, gpu) in calls(), share in 0.0..1.0) {
        let whole = planned(&op, gpu, 1 << 30);
        let limited = planned(&op, gpu, (whole.scratch_bytes as f64 * share) as usize);
        prop_assert_eq!(arithmetic(&limited), arithmetic(&whole));
    }

    /// Every name contains the empty string, so forcing it weighs all candidates anew.
    #[test]
    fn what_a_thread_remembers_changes_no_plan((op, gpu) in calls().prop_filter("no choice", |(op, gpu)| !candidates(op, *gpu).is_empty())) {
        let anew = plan(&op, gpu, Resources { forced: Some(""), ..Resources::default() }).unwrap();
        for _ in 0..2 {
            prop_assert_eq!(arithmetic(&plan(&op, gpu, Resources::default()).unwrap()), arithmetic(&anew));
        }
    }
}
