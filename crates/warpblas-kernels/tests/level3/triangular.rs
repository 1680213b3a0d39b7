//! What the conformance suite's tolerances cannot see in the triangular kernels: exact bits.

use num_complex::Complex32;
use warpblas_core::{Coefficient, Element, MathMode, Op, Operand, Structure, Triangle, Triangular};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::{Plan, Resources};

use crate::rig::Rig;

const SMALL: &str = "small_solve";
const SOLVERS: [&str; 4] = [SMALL, "solve_direct", "solve_chain", "solve_panel"];

/// A batch of lower triangles of `order` and their right-hand sides, all column-major without gaps.
struct Batch<T> {
    order: usize,
    a: Vec<T>,
    b: Vec<T>,
}

impl<T: Element> Batch<T> {
    /// The plan for `op`, and what it makes of `b`.
    fn run_on(&self, rig: &Rig, op: fn(Triangular) -> Op, resources: Resources<'_>) -> (Plan, Vec<T>) {
        let (order, count) = (self.order, self.a.len() / self.order.pow(2));
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let a = Operand { structure, ..Operand::contiguous(rig.place(&self.a), T::DTYPE, order, order) };
        let b = Operand::contiguous(rig.place(&self.b), T::DTYPE, order, self.b.len() / order / count);
        let op = op(Triangular { alpha: Coefficient::ONE, a, b, count, math: MathMode::Default });
        rig.run(&op, resources, (b.address, &self.b))
    }

    /// What `op` makes of `b` on an Ampere, and the scratch that it took.
    fn run(&self, op: fn(Triangular) -> Op, resources: Resources<'_>) -> (Vec<T>, usize) {
        let (plan, b) = self.run_on(&Rig::new(Architecture::Sm80), op, resources);
        (b, plan.scratch_bytes)
    }

    fn solved_by(&self, kernel: &str) -> Vec<T> {
        let (order, rig) = (self.order, Rig::new(Architecture::Sm80));
        let resources = Resources { forced: Some(kernel), ..Resources::default() };
        if kernel != SMALL {
            return self.run_on(&rig, Op::Solve, resources).1;
        }
        // It takes no batches.
        let systems = self.a.chunks(order * order).zip(self.b.chunks(order));
        let solve =
            |(a, b): (&[T], &[T])| Self { order, a: a.to_vec(), b: b.to_vec() }.run_on(&rig, Op::Solve, resources);
        systems.map(solve).flat_map(|(_, x)| x).collect()
    }
}

/// Numbers of both signs with random fractions, and exponents within `spread` of zero.
fn numbers(seed: u64, len: usize, spread: i32) -> Vec<f32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let number = |state: u64| {
        let fraction = f32::from_bits((state >> 32) as u32 & 0x807f_ffff | 0x3f80_0000);
        (f64::from(fraction) * 2f64.powi(((state >> 16) & 0xffff) as i32 % (2 * spread + 1) - spread)) as f32
    };
    std::iter::successors(Some(seed), step).skip(1).take(len).map(number).collect()
}

#[test]
fn a_limit_on_scratch_changes_no_bit_of_a_product() {
    // The last panel of the first has one column. The second splits its sums, which take scratch too.
    for (order, cols, count, forced, limits) in
        [(40, 7, 2, "gemm", [1280, 512, 0]), (300, 1, 3, "matvec", [8192, 4096, 0])]
    {
        let batch = Batch { order, a: numbers(1, order * order * count, 2), b: numbers(2, order * cols * count, 2) };
        let run = |scratch_limit| {
            batch.run(Op::TriangularProduct, Resources { scratch_limit, forced: Some(forced), ..Resources::default() })
        };
        let ((expected, ample), least) = (run(1 << 30), run(0).1);
        for scratch_limit in limits {
            let (found, used) = run(scratch_limit);
            assert!(used <= scratch_limit.max(least) && least < ample, "{used} of {scratch_limit}");
            assert_eq!(found, expected, "order {order} in {scratch_limit} bytes");
        }
    }
}

#[test]
fn panels_of_a_surveyed_product_all_take_the_route_of_the_whole() {
    let (order, cols, rig) = (130, 300, Rig::new(Architecture::Sm90));
    let mut batch = Batch { order, a: numbers(1, order * order, 2), b: numbers(2, order * cols, 2) };
    let run = |batch: &Batch<f32>, scratch_limit| {
        batch.run_on(
            &rig,
            Op::TriangularProduct,
            Resources { scratch_limit, forced: Some("survey"), ..Resources::default() },
        )
    };
    let narrow_range = run(&batch, 1 << 30).1;
    // Only the last panel has an element that `f16` cannot hold.
    batch.b[order * cols - 1] = 1e-30;
    let ((whole, expected), (panels, found)) = (run(&batch, 1 << 30), run(&batch, 0));
    assert!(panels.steps.len() > whole.steps.len() && expected[..order] != narrow_range[..order]);
    assert_eq!(found, expected);
}

#[test]
fn every_solver_gives_the_bits_of_plain_substitution_at_any_scale() {
    for (order, count, spread) in [(1, 300, 140), (2, 100, 70), (3, 100, 30), (16, 2, 1), (20, 3, 1)] {
        let batch = Batch { order, a: numbers(3, order * order * count, spread), b: numbers(4, order * count, spread) };
        let mut expected = batch.b.clone();
        for (a, x) in batch.a.chunks(order * order).zip(expected.chunks_mut(order)) {
            for i in 0..order {
                x[i] = (0..i).fold(x[i], |rest, j| (-a[i + j * order]).mul_add(x[j], rest)) / a[i + i * order];
            }
        }
        for kernel in SOLVERS {
            for (found, expected) in batch.solved_by(kernel).into_iter().zip(&expected) {
                assert!(found == *expected || found.is_nan() && expected.is_nan(), "{kernel}: {found} for {expected}");
            }
        }
    }
}

/// Random entries of one size make the condition grow exponentially with the order.
fn ill_conditioned(order: usize, cols: usize) -> Batch<f64> {
    let [a, b] = [(5, order * order), (6, order * cols)]
        .map(|(seed, len)| numbers(seed, len, 0).into_iter().map(|x| f64::from(x) / 3.0).collect());
    Batch { order, a, b }
}

#[test]
fn tensor_cores_give_the_bits_of_plain_substitution_too() {
    let batch @ Batch { order, .. } = &ill_conditioned(123, 35);
    let mut expected = batch.b.clone();
    for x in expected.chunks_mut(*order) {
        for i in 0..*order {
            let rest = (0..i).fold(x[i], |rest, j| (-batch.a[i + j * order]).mul_add(x[j], rest));
            x[i] = rest / batch.a[i + i * order];
        }
    }
    let (plan, found) = batch.run_on(&Rig::new(Architecture::Sm90), Op::Solve, Resources::default());
    assert!(plan.steps[0].variant.name().contains("dmma"));
    assert_eq!(found, expected);
}

#[test]
fn the_recursion_leaves_a_small_residual_on_an_ill_conditioned_triangle() {
    let Batch { order, a, b: solution } = ill_conditioned(400, 34);
    // With a solution of ordinary size, multiplying by the inverse of any block would leave a large residual.
    let terms = |x: &[f64], i: usize| Vec::from_iter((0..=i).map(|j| a[i + j * order] * x[j]));
    let b = solution.chunks(order).flat_map(|x| (0..order).map(move |i| terms(x, i).iter().sum())).collect();
    let batch = Batch { order, a: a.clone(), b };
    let (_, found) = batch.run_on(&Rig::new(Architecture::Sm90), Op::Solve, Resources::default());
    assert!(found.iter().any(|x| x.abs() > 1e6), "the triangle is too kind");
    for (x, b) in found.chunks(order).zip(batch.b.chunks(order)) {
        for (i, b) in b.iter().enumerate() {
            let (sum, size) = terms(x, i).iter().fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            assert!((sum - b).abs() <= (i + 8) as f64 * f64::EPSILON * size, "row {i}: {sum} for {b}");
        }
    }
}

#[test]
fn complex_division_neither_overflows_nor_underflows_on_the_way() {
    let (huge, tiny) = (f32::MAX, f32::from_bits(3));
    let cases = [
        [(huge, huge), (huge, huge)],
        [(huge, -huge), (1.0, 1.0)],
        [(huge, huge), (0.875, -1.75)],
        [(1e30, 1e30), (-3e38, 2e38)],
        [(tiny, -tiny), (tiny, 2.0 * tiny)],
        [(1e-10, 3e-10), (2e-42, -1e-42)],
        [(3e-30, 1e-30), (1e-25, 7e-25)],
        [(tiny, huge), (0.0, -1.0)],
    ];
    let [b, a] = [0, 1].map(|side| cases.map(|case| Complex32::new(case[side].0, case[side].1)).to_vec());
    let batch = Batch { order: 1, a, b };
    for kernel in SOLVERS {
        for ((found, a), b) in batch.solved_by(kernel).into_iter().zip(&batch.a).zip(&batch.b) {
            let expected = b.to_c64() / a.to_c64();
            let error = (found.to_c64() - expected).norm() / expected.norm();
            assert!(error <= 2.0 * f64::from(f32::EPSILON), "{kernel}: {b} / {a} gave {found}");
        }
    }
}
