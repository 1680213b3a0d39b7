//! Products in residues, against 128-bit integers, and on a GPU with few `f64` units, which the suite has no emulator for.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas_core::{Coefficient, DType, MathMode, Op, Operand, Product};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::{Gpu, Resources, plan};

use crate::rig::Rig;

const GEFORCE: (u32, u32) = (8, 9);

fn product(addresses: [u64; 3], [m, n, k]: [usize; 3]) -> Op {
    let [a, b, c] = [(0, m, k), (1, k, n), (2, m, n)]
        .map(|(index, rows, cols)| Operand::contiguous(addresses[index], DType::F64, rows, cols));
    let (alpha, beta, math) = (Coefficient::ONE, Coefficient::ONE, MathMode::Default);
    Op::Product(Product { alpha, a, b, beta, c, symmetrized: false, count: 1, math })
}

#[test]
fn the_largest_sums_are_rounded_once_and_the_portable_kernel_computes_only_the_marked_cell() {
    let (rig, mut dice, sizes @ [m, n, k]) = (Rig::new(Architecture::Sm80), SmallRng::seed_from_u64(1), [400, 16, 128]);
    // Rows and columns have nearly the largest norm that needs no scaling.
    let [a, mut b] =
        [m * k, k * n].map(|len| Vec::from_iter((0..len).map(|_| dice.random_range(15i128 << 47..1 << 51))));
    b[..k].iter_mut().for_each(|value| *value = -*value);
    let [mut a_values, b_values] = [&a, &b].map(|all| Vec::from_iter(all.iter().map(|&value| value as f64)));
    a_values[130] = f64::NAN;
    let c = vec![0.0f64; m * n];
    let addresses = [&a_values, &b_values, &c].map(|values| rig.place(values));
    let resources = Resources { forced: Some("residues"), ..Resources::default() };
    let (plan, found) = rig.run_as(Gpu::new(GEFORCE, 4), &product(addresses, sizes), resources, (addresses[2], &c));
    assert_eq!(plan.steps.last().unwrap().variant.name(), "gemm_portable_large_f64");

    for (row, col) in (0..m * n).map(|index| (index % m, index / m)) {
        let expected = match row {
            128..256 => (0..k).fold(0.0, |sum, l| a_values[row + l * m].mul_add(b_values[l + col * k], sum)),
            _ => (0..k).map(|l| a[row + l * m] * b[l + col * k]).sum::<i128>() as f64,
        };
        let found = found[row + col * m];
        assert!(found == expected || (found.is_nan() && row == 130), "({row}, {col}) is {found}, not {expected}");
    }
}

#[test]
fn a_large_product_takes_residues_on_any_gpu_that_has_the_kernel_and_keeps_to_its_scratch() {
    let op = product([1 << 40, 2 << 40, 3 << 40], [8192, 9000, 40_000]);
    for (capability, is_able) in [((7, 5), false), ((8, 0), true), (GEFORCE, true), ((9, 0), true), ((12, 0), true)] {
        for scratch_limit in [200 << 20, 1 << 30] {
            let plan =
                plan(&op, Gpu::new(capability, 128), Resources { scratch_limit, ..Resources::default() }).unwrap();
            assert_eq!(plan.steps.iter().any(|step| step.variant.name() == "rebuild_f64"), is_able, "{capability:?}");
            assert!(plan.scratch_bytes <= scratch_limit);
        }
    }
}
