//! The pipelined product on operands that the suite's buffers cannot hold. Small integers make every result exact.

use num_complex::Complex64;
use warpblas_core::{Coefficient, DType, MathMode, Mirror, Op, Operand, Product, Structure, Triangle};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::Resources;

use crate::rig::Rig;

fn integers(len: usize, seed: usize) -> Vec<f64> {
    (0..len).map(|index| ((index * index + seed * index) % 13) as f64 - 6.0).collect()
}

/// `c += a b` in a kernel whose name contains `forced`.
fn multiply(rig: &Rig, [a, b, c]: [Operand; 3], before: &[f64], forced: &str) -> Vec<f64> {
    let (one, math) = (Coefficient::ONE, MathMode::Default);
    let op = Op::Product(Product { alpha: one, a, b, beta: one, c, symmetrized: false, count: 1, math });
    let (plan, after) = rig.run(&op, Resources { forced: Some(forced), ..Resources::default() }, (c.address, before));
    assert!(plan.steps[0].variant.name().contains(forced), "{forced} does not take it");
    after
}

#[test]
fn a_triangle_of_several_bands_gets_each_tile_once() {
    let rig = Rig::new(Architecture::Sm90);
    for (forced, order, triangle) in [
        ("tile32x32", 550, Triangle::Lower),
        ("tile32x32", 513, Triangle::Upper),
        ("tile64x64", 590, Triangle::Upper),
        ("tile128x64", 300, Triangle::Lower),
        ("tile128x64", 330, Triangle::Upper),
    ] {
        let (x, before) = (integers(order * 2, 1), vec![1.0; order * order]);
        let structure = Structure::GENERAL.restricted_to(triangle);
        let a = Operand::contiguous(rig.place(&x), DType::F64, 2, order).t();
        let c = Operand { structure, ..Operand::contiguous(rig.place(&before), DType::F64, order, order) };
        for (index, found) in multiply(&rig, [a, a.t(), c], &before, forced).into_iter().enumerate() {
            let (i, j) = (index % order, index / order);
            let added = if structure.stores(i, j) { x[2 * i] * x[2 * j] + x[2 * i + 1] * x[2 * j + 1] } else { 0.0 };
            assert_eq!(found, 1.0 + added, "{forced} at ({i}, {j})");
        }
    }
}

#[test]
fn the_low_bands_of_a_triangular_input_get_each_tile_once() {
    // 26 lines of tiles, in bands of three and a last one of two.
    let (rig, order, cols) = (Rig::new(Architecture::Sm90), 810, 33);
    let (x, y, before) = (integers(order * order, 7), integers(order * cols, 8), vec![1.0; order * cols]);
    let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
    let a = Operand { structure, ..Operand::contiguous(rig.place(&x), DType::F64, order, order) };
    let [b, c] = [&y, &before].map(|values| Operand::contiguous(rig.place(values), DType::F64, order, cols));
    for (index, found) in multiply(&rig, [a, b, c], &before, "tile32x32").into_iter().enumerate() {
        let (i, j) = (index % order, index / order);
        assert_eq!(found, 1.0 + (0..=i).map(|l| x[i + l * order] * y[l + j * order]).sum::<f64>(), "({i}, {j})");
    }
}

#[test]
fn both_terms_of_a_symmetrized_product_are_summed_in_one_launch() {
    let (rig, order, depth, one) = (Rig::new(Architecture::Sm90), 70, 75, Coefficient::ONE);
    let (x, y, before) = (integers(order * depth + 1, 4), integers(order * depth, 5), vec![1.0; order * order]);
    // By TMA, by the feeders' copies, by each warp's own, and with a part of k that spans both terms.
    for (forced, offset, launches) in
        [("tile64x64_f64_tma", 0, 1), ("tile64x64", 1, 1), ("tile32x32", 1, 1), ("sum_parts", 0, 2)]
    {
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let [a, b] = [rig.place(&x) + 8 * offset as u64, rig.place(&y)]
            .map(|address| Operand::contiguous(address, DType::F64, order, depth));
        let c = Operand { structure, ..Operand::contiguous(rig.place(&before), DType::F64, order, order) };
        let math = MathMode::Default;
        let op = Op::Product(Product { alpha: one, a, b: b.t(), beta: one, c, symmetrized: true, count: 1, math });
        let (plan, after) =
            rig.run(&op, Resources { forced: Some(forced), ..Resources::default() }, (c.address, &before));
        assert_eq!(plan.steps.len(), launches, "{forced}");
        let term = |i: usize, j: usize| (0..depth).map(|l| x[offset + i + l * order] * y[j + l * order]).sum::<f64>();
        for (index, found) in after.into_iter().enumerate() {
            let (i, j) = (index % order, index / order);
            assert_eq!(found, 1.0 + if i >= j { term(i, j) + term(j, i) } else { 0.0 }, "{forced} at ({i}, {j})");
        }
    }
}

#[test]
fn a_hermitian_input_may_be_aligned_to_half_an_element() {
    let (rig, order, cols) = (Rig::new(Architecture::Sm90), 70, 3);
    let (x, y, before) =
        (integers(2 * order * order + 1, 2), integers(2 * order * cols, 3), vec![0.0; 2 * order * cols]);
    let structure = Structure { mirror: Mirror::Hermitian, ..Structure::GENERAL.restricted_to(Triangle::Lower) };
    let a = Operand { structure, ..Operand::contiguous(rig.place(&x) + 8, DType::C64, order, order) };
    let [b, c] = [&y, &before].map(|parts| Operand::contiguous(rig.place(parts), DType::C64, order, cols));
    let found = multiply(&rig, [a, b, c], &before, "tile32x");

    let element =
        |parts: &[f64], i: usize, j: usize| Complex64::new(parts[2 * (i + j * order)], parts[2 * (i + j * order) + 1]);
    let a = |i: usize, j: usize| match i.cmp(&j) {
        std::cmp::Ordering::Less => element(&x[1..], j, i).conj(),
        std::cmp::Ordering::Equal => element(&x[1..], i, i).re.into(),
        std::cmp::Ordering::Greater => element(&x[1..], i, j),
    };
    for (i, j) in (0..order).flat_map(|i| (0..cols).map(move |j| (i, j))) {
        assert_eq!(element(&found, i, j), (0..order).map(|l| a(i, l) * element(&y, l, j)).sum(), "({i}, {j})");
    }
}

#[test]
fn a_stride_may_be_too_long_for_the_distances_that_threads_keep() {
    let (rig, depth, stride) = (Rig::new(Architecture::Sm80), 40, 1 << 24);
    let (rows, y, before) = ([4, 5].map(|seed| integers(depth, seed)), integers(depth * 2, 6), [0.0; 4]);
    let mut x = vec![0.0; stride + depth];
    rows.iter().zip([0, stride]).for_each(|(row, start)| x[start..][..depth].copy_from_slice(row));
    let a = Operand::strided(rig.place(&x), DType::F64, [2, depth], [stride as isize, 1]);
    let [b, c] = [(&y[..], depth), (&before, 2)]
        .map(|(values, rows)| Operand::contiguous(rig.place(values), DType::F64, rows, 2));
    let expected =
        y.chunks(depth).flat_map(|y| rows.iter().map(move |x| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>()));
    assert_eq!(multiply(&rig, [a, b, c], &before, "gemm_sm80"), Vec::from_iter(expected));
}
