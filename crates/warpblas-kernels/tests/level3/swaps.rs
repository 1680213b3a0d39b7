//! More row swaps than the suite's factorisations have time for.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas_core::{DType, FactorStep, Interchange, Operand};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::Resources;

use crate::rig::Rig;

#[test]
fn long_runs_of_swaps_are_made_and_undone_in_order() {
    let (rig, mut dice) = (Rig::new(Architecture::Sm80), SmallRng::seed_from_u64(1));
    let (cols, count, first) = (2, 2, 7);
    for (rows, swaps, undoes) in [(2300, 2300, false), (2600, 2049, true), (9000, 515, false)] {
        let mut target = |swap: usize| if dice.random_bool(0.1) { swap } else { dice.random_range(swap..rows) };
        let targets = Vec::from_iter((0..count * swaps).map(|index| target(index % swaps)));
        let values = Vec::from_iter((0..rows * cols * count).map(|index| index as f64));
        let mut expected = values.clone();
        for (number, column) in expected.chunks_mut(rows).enumerate() {
            for swap in (0..swaps).map(|turn| if undoes { swaps - 1 - turn } else { turn }) {
                column.swap(swap, targets[number / cols * swaps + swap]);
            }
        }
        let pivots = Vec::from_iter(targets.iter().map(|&target| (first + target + 1) as i32));
        let a = Operand::contiguous(rig.place(&values), DType::F64, rows, cols);
        let pivots = Operand::contiguous(rig.place(&pivots), DType::I32, swaps, 1);
        let op = FactorStep::Interchange(Interchange { a, first, pivots, undoes }).times(count);
        let (plan, found) = rig.run(&op, Resources::default(), (a.address, &values));
        assert_eq!(plan.steps[1].variant.name(), "interchange_traced_f64");
        assert!(found == expected, "{swaps} swaps in {rows} rows");
    }
}
