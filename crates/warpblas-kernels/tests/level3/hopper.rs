//! Every way in which the planner can launch Hopper's kernel, where the suite forces only some. Small integers make every
//! result exact.

use std::collections::BTreeSet;

use half::bf16;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas_core::{Activation, Batch, Broadcast, Coefficient, DType, MathMode, Matmul, Op, Operand, Product};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::Resources;

use crate::rig::Rig;

/// What stands between the lines of c, and must stay.
const GAP: f32 = 77.0;

/// A batch of matrices with padded lines.
struct Batched {
    values: Vec<f32>,
    operand: Operand,
}

impl Batched {
    fn new(dtype: DType, [rows, cols, count]: [usize; 3], by_rows: bool, mut value: impl FnMut() -> f32) -> Self {
        let [line, lines] = if by_rows { [cols, rows] } else { [rows, cols] };
        let pitch = line.next_multiple_of(8) + 8;
        let upright = Operand::strided(0, dtype, [line, lines], [1, pitch as isize]);
        let operand = Operand { batch: Batch::Strided((pitch * lines) as isize), ..upright };
        let values = Vec::from_iter((0..pitch * lines * count).map(|_| value()));
        Self { values, operand: if by_rows { operand.t() } else { operand } }
    }

    fn index(&self, [row, col, member]: [usize; 3]) -> usize {
        let Operand { row_stride, col_stride, batch: Batch::Strided(stride), .. } = self.operand else {
            unreachable!()
        };
        row * row_stride as usize + col * col_stride as usize + member * stride as usize
    }

    fn bytes(&self, values: &[f32]) -> Vec<u8> {
        match self.operand.dtype {
            DType::BF16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
            _ => bytemuck::cast_slice(values).to_vec(),
        }
    }

    fn placed(&self, rig: &Rig) -> Operand {
        Operand { address: rig.place(&self.bytes(&self.values)), ..self.operand }
    }
}

/// Draws a product, runs some of its candidates that answer to `forced`, and gives their labels.
fn try_drawn(dice: &mut SmallRng, dtype: DType, forced: &str) -> Vec<String> {
    let rig = Rig::with_multiprocessors(Architecture::Sm90, dice.random_range(2..14));
    let by_rows = [(); 3].map(|()| dice.random_bool(0.5));
    let mut size = |most: f64| dice.random_range(1.0..most.ln()).exp() as usize;
    let (mut sides, k, count) = ([size(700.0), size(700.0)], 128 + size(700.0), size(3.5) - 1);
    sides[usize::from(by_rows[2])] = sides[usize::from(by_rows[2])].next_multiple_of(8);
    try_product(dice, &rig, dtype, [sides[0], sides[1], k, count], by_rows, forced)
}

/// The same for given sizes and layouts, with drawn values and a drawn epilogue.
fn try_product(
    dice: &mut SmallRng,
    rig: &Rig,
    dtype: DType,
    [m, n, k, count]: [usize; 4],
    by_rows: [bool; 3],
    forced: &str,
) -> Vec<String> {
    let mut small = || dice.random_range(-2..=2) as f32;
    let a = Batched::new(dtype, [m, k, count], by_rows[0], &mut small);
    let b = Batched::new(dtype, [k, n, count], by_rows[1], &mut small);
    let biases = Batched::new(dtype, [m.max(n), 1, 1], false, &mut small);
    let c = Batched::new(dtype, [m, n, count], by_rows[2], || GAP);
    let updates = dtype == DType::BF16 && dice.random_bool(0.3);
    let c =
        if updates { Batched::new(dtype, [m, n, count], by_rows[2], || dice.random_range(-9..=9) as f32) } else { c };
    let bias_strides = [[1, 0], [0, 1]].get(dice.random_range(0..3)).filter(|_| !updates);
    let (is_relu, beta) = (dice.random_bool(0.3) && !updates, if updates { -3.0 } else { 0.0 });

    let mut expected = c.values.clone();
    for (i, j, member) in (0..m * n * count).map(|index| (index % m, index / m % n, index / m / n)) {
        let sum: f32 = (0..k).map(|l| a.values[a.index([i, l, member])] * b.values[b.index([l, j, member])]).sum();
        let value = 2.0 * sum + bias_strides.map_or(0.0, |[down, across]| biases.values[i * down + j * across]);
        let value = value + beta * c.values[c.index([i, j, member])];
        expected[c.index([i, j, member])] = if is_relu { value.max(0.0) } else { value } + 0.0;
    }
    let (alpha, beta, math) = (Coefficient::real(2.0), Coefficient::real(beta.into()), MathMode::Default);
    let [a, b, out] = [&a, &b, &c].map(|matrices| matrices.placed(rig));
    let bias = bias_strides.map(|&[down, across]| Broadcast {
        address: biases.placed(rig).address,
        dtype,
        row_stride: down as isize,
        col_stride: across as isize,
    });
    let activation = if is_relu { Activation::Relu } else { Activation::None };
    let op = |c| {
        let product = Product { alpha, a, b, beta, c, symmetrized: false, count, math };
        Op::Matmul(Matmul { bias, activation, ..product.into() })
    };
    let mut all = rig.candidates(&op(out));
    all.retain(|candidate| candidate.answers_to(forced));
    let chance = (3.0 / all.len() as f64).min(1.0);
    all.retain(|_| dice.random_bool(chance));
    for candidate in &all {
        let (out, expected) = (c.placed(rig), c.bytes(&expected));
        let found = rig.run_candidate(candidate, &op(out), (out.address, &expected));
        assert!(found == expected, "{} on {:?}", candidate.label(), op(out));
    }
    all.iter().map(|candidate| candidate.label()).collect()
}

/// Tries drawn products until so many different candidates have run.
fn try_some(dtype: DType, forced: &str, wanted: usize) {
    let (mut dice, mut labels) = (SmallRng::seed_from_u64(1), BTreeSet::new());
    let is_enough = |_| {
        labels.extend(try_drawn(&mut dice, dtype, forced));
        labels.len() >= wanted
    };
    assert!((0..200).any(is_enough), "{forced}: {labels:?}");
}

#[test]
fn narrowed_swapped_and_shared_tiles_give_the_exact_product_and_touch_nothing_else() {
    for (forced, wanted) in [("_fused", 30), ("_fused swapped", 30), ("_fused stream_", 20)] {
        try_some(DType::BF16, forced, wanted);
    }
}

#[test]
fn one_round_of_many_tiles_covers_c_in_low_bands() {
    let (mut dice, rig) = (SmallRng::seed_from_u64(5), Rig::with_multiprocessors(Architecture::Sm90, 132));
    for (sizes, forced) in [
        ([264, 456, 320, 1], "64x64_bf16_kk_fused"),
        ([456, 264, 264, 2], "64x64_bf16_kk"),
        ([328, 392, 640, 1], "stream_"),
    ] {
        let labels = try_product(&mut dice, &rig, DType::BF16, sizes, [true, false, false], forced);
        assert!(!labels.is_empty(), "{forced}");
    }
}

#[test]
fn a_thin_input_is_transposed_for_a_fused_tile() {
    let (mut dice, rig) = (SmallRng::seed_from_u64(6), Rig::new(Architecture::Sm90));
    let labels = try_product(&mut dice, &rig, DType::BF16, [24, 2050, 264, 1], [false; 3], "transpose _fused");
    assert!(!labels.is_empty());
}

#[test]
fn split_f32_shares_tiles_too() {
    for forced in ["stream_aligned", "stream_even"] {
        try_some(DType::F32, forced, 4);
    }
}

/// Lines of `k` positive numbers. Each has a scale of its own, and somewhere a peak that sets its shift.
fn scaled_lines(dice: &mut SmallRng, [lines, k, count]: [usize; 3], by_rows: bool) -> Batched {
    let mut all = Batched::new(DType::F32, [lines, k, count], by_rows, || 1.0 + dice.random::<f32>());
    for (line, member) in (0..lines * count).map(|index| (index % lines, index / lines)) {
        let (scale, peak) = (dice.random_range(-30..30), dice.random_range(0..k));
        for l in 0..k {
            let index = all.index([line, l, member]);
            all.values[index] *= 2f32.powi(scale + if l == peak { 4 } else { 0 });
        }
    }
    all
}

/// The product of `a` and the transpose of `b` into `c`.
fn product_of(rig: &Rig, [a, b, c]: [&Batched; 3], count: usize) -> (Op, u64) {
    let (alpha, beta, math) = (Coefficient::ONE, Coefficient::ZERO, MathMode::Default);
    let [a, b, c] = [a, b, c].map(|matrices| matrices.placed(rig));
    (Op::Product(Product { alpha, a, b: b.t(), beta, c, symmetrized: false, count, math }), c.address)
}

/// The largest relative error in what was `found` for that product.
fn worst_error([a, b, c]: [&Batched; 3], count: usize, found: &[f32]) -> f64 {
    let (Operand { rows: m, cols: n, .. }, k) = (c.operand, a.operand.cols);
    let error = |(i, j, member)| {
        let term = |l| f64::from(a.values[a.index([i, l, member])]) * f64::from(b.values[b.index([j, l, member])]);
        (f64::from(found[c.index([i, j, member])]) / (0..k).map(term).sum::<f64>() - 1.0).abs()
    };
    let errors = (0..m * n * count).map(|index| error((index % m, index / m % n, index / m / n)));
    errors.max_by(f64::total_cmp).unwrap()
}

/// Checks a surveyed product, whole and in the smallest panels, and gives it.
fn surveyed(a: &Batched, b: &Batched, count: usize) -> Vec<f32> {
    let rig = Rig::new(Architecture::Sm90);
    let c = Batched::new(DType::F32, [a.operand.rows, b.operand.rows, count], true, || GAP);
    let [whole, in_panels] = [usize::MAX, 1].map(|scratch_limit| {
        let (op, address) = product_of(&rig, [a, b, &c], count);
        let resources = Resources { scratch_limit, forced: Some("survey"), ..Resources::default() };
        rig.run(&op, resources, (address, &c.values))
    });
    assert!(whole.0.steps[0].variant.name() == "survey_f32" && in_panels.0.steps.len() > whole.0.steps.len());
    assert_eq!(whole.1, in_panels.1);
    let error = worst_error([a, b, &c], count, &whole.1);
    assert!(error < 2e-6, "{error} with {:?} and {:?}", a.operand, b.operand);
    whole.1
}

#[test]
fn a_survey_scales_rows_of_any_depth_that_run_either_way() {
    let mut dice = SmallRng::seed_from_u64(2);
    for (k, by_rows) in
        [(129, [false; 2]), (511, [true, false]), (777, [false, true]), (2049, [false; 2]), (8192, [true, false])]
    {
        let [a, b] = [(67, by_rows[0]), (19, by_rows[1])]
            .map(|(lines, by_rows)| scaled_lines(&mut dice, [lines, k, 2], by_rows));
        surveyed(&a, &b, 2);
    }
}

#[test]
fn a_wide_range_in_one_member_changes_the_pieces_of_its_class_or_of_all_that_share_an_input() {
    let (mut dice, count) = (SmallRng::seed_from_u64(3), 19);
    for shares_b in [false, true] {
        let [mut a, mut b] = [12, 8].map(|lines| scaled_lines(&mut dice, [lines, 128, count], true));
        b.operand.batch = if shares_b { Batch::Strided(0) } else { b.operand.batch };
        let narrow = surveyed(&a, &b, count);
        let tiny = a.index([0, 0, 17]);
        a.values[tiny] *= 1e-15;
        let (wide, size) = (surveyed(&a, &b, count), narrow.len() / count);
        for (member, (narrow, wide)) in narrow.chunks(size).zip(wide.chunks(size)).enumerate() {
            assert_eq!(narrow != wide, shares_b || member % 16 == 1, "member {member}");
        }
    }
}

#[test]
fn slices_of_k_lose_as_much_to_f16_as_their_whole_may_and_no_more() {
    let (rig, mut dice, [m, n, k]) = (Rig::new(Architecture::Sm90), SmallRng::seed_from_u64(4), [16, 8, 4096]);
    for (range, is_f16) in [(34, true), (35, false)] {
        // Each sum is one term, whose factor from a lies far below the largest of its row.
        let mut a = Batched::new(DType::F32, [m, k, 1], true, || 1.0 + dice.random::<f32>());
        let mut b = Batched::new(DType::F32, [n, k, 1], true, || 0.0);
        a.values.iter_mut().step_by(a.operand.row_stride as usize).for_each(|first| *first = 2f32.powi(range));
        b.values.iter_mut().skip(1).step_by(b.operand.row_stride as usize).for_each(|second| *second = 1.1);
        let c = Batched::new(DType::F32, [m, n, 1], true, || GAP);
        let (op, address) = product_of(&rig, [&a, &b, &c], 1);
        let mut all = rig.candidates(&op);
        all.retain(|candidate| candidate.answers_to("survey"));
        let sliced = all.iter().find(|candidate| candidate.label().contains("sum_parts")).unwrap();
        let error = worst_error([&a, &b, &c], 1, &rig.run_candidate(sliced, &op, (address, &c.values)));
        assert!((error > 1e-6) == is_f16 && error < k as f64 * 2f64.powi(-24), "{error} at 2^{range}");
    }
}
