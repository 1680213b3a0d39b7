use warpblas_core::{
    Activation, Broadcast, Formula, Matmul, Product, Reduce, Reduction, Structure, Triangle, Triangular,
};

use super::*;
use crate::Side;
use crate::engine::cublas::arguments::{AnyAlgorithm, Transpose};

const SCRATCH: u64 = 1 << 60;
/// Where the operands are.
const A: u64 = 1 << 40;
const B: u64 = 2 << 40;
const C: u64 = 3 << 40;
const ON_DEVICE: Coefficient = Coefficient::Device { address: 256, real: false, conjugate: false };
const TWO: Coefficient = Coefficient::real(2.0);

fn parts(op: Op) -> Vec<Part> {
    outline(&op, Resources { scratch: SCRATCH, ..Resources::default() }).parts.into_vec()
}

/// cuBLAS's functions by name, `map` for one of our maps, and `ours` if our kernels get it all.
fn route(op: Op) -> String {
    let name = |part: &Part| match part {
        Part::Cublas(call) => call.to_string(),
        Part::Native(native) => if **native == op { "ours" } else { "map" }.into(),
    };
    parts(op).iter().map(name).collect::<Vec<_>>().join(" ")
}

fn calls(op: Op) -> Vec<Call> {
    parts(op).into_iter().filter_map(|part| if let Part::Cublas(call) = part { Some(call) } else { None }).collect()
}

fn only_routine(op: Op) -> Routine {
    let [Part::Cublas(call)] = parts(op)[..] else { panic!("{op:?} is not one call") };
    call.routine
}

fn product(dtype: DType, m: usize, n: usize, k: usize) -> Product {
    let [a, b, c] =
        [(A, m, k), (B, k, n), (C, m, n)].map(|(at, rows, cols)| Operand::contiguous(at, dtype, rows, cols));
    let (alpha, beta) = (Coefficient::ONE, Coefficient::ONE);
    Product { alpha, a, b, beta, c, symmetrized: false, count: 1, math: MathMode::Default }
}

fn system(dtype: DType, m: usize, n: usize) -> Triangular {
    let Product { alpha, a, b, count, math, .. } = product(dtype, m, n, m);
    Triangular { alpha, a: lower(a), b, count, math }
}

fn lower(operand: Operand) -> Operand {
    Operand { structure: Structure::GENERAL.restricted_to(Triangle::Lower), ..operand }
}

fn listed(operand: Operand) -> Operand {
    Operand { address: 0, batch: Batch::List(operand.address), ..operand }
}

fn one(dtype: DType) -> Scalar {
    Scalar::of(1.0.into(), dtype)
}

#[test]
fn a_row_major_product_is_one_call_on_its_transpose() {
    let straight = product(DType::C64, 2, 3, 4);
    let adjoint = Operand::contiguous(A, DType::C64, 4, 2).t().conj();
    let one = one(DType::C64);
    let gemm = Routine::Gemm(Transpose::Conjugate, Transpose::No, 2, 3, 4, one, A, 4, B, 4, one, C, 2);
    assert_eq!(only_routine(Op::Product(Product { a: adjoint, ..straight }.t())), gemm);
}

#[test]
fn sixteen_bit_products_keep_their_math_mode() {
    let (dtype, math, no, one) = (DType::BF16, MathMode::Pedantic, Transpose::No, one(DType::F32));
    let gemm = Routine::GemmEx(no, no, 2, 3, 4, one, A, dtype, 2, B, dtype, 4, one, C, dtype, 2, math, AnyAlgorithm);
    let op = Op::Product(Product { math, ..product(dtype, 2, 3, 4) });
    assert_eq!(calls(op), [Call { routine: gemm, dtype, twin: false, math }]);
}

#[test]
fn each_structure_gets_its_own_routine() {
    for (dtype, mirror, expected) in [
        (DType::F64, Mirror::Symmetric, "Dsymm Dsymv Dspmv Dsyrk Dsyr2k Dsyr Dsyr2 Dspr"),
        (DType::C32, Mirror::Hermitian, "Chemm Chemv Chpmv map Cherk map Cher2k Cher Cher2 Chpr"),
        (DType::C64, Mirror::Symmetric, "Zsymm Zsymv ours Zsyrk Zsyr2k Zsyr Zsyr2 ours"),
    ] {
        let [square, vector, outer] = [(4, 4), (1, 4), (4, 1)].map(|(n, k)| product(dtype, 4, n, k));
        let packed = |address| Operand::packed(address, dtype, 4, Triangle::Upper).mirrored(mirror);
        let update = |p: Product| Product { b: layout::reflected(p.a, mirror), c: lower(p.c).mirrored(mirror), ..p };
        let products = [
            Product { a: lower(square.a).mirrored(mirror), ..square },
            Product { a: lower(vector.a).mirrored(mirror), ..vector },
            Product { a: packed(A), ..vector },
            update(square),
            Product { symmetrized: true, ..update(square) },
            update(outer),
            Product { symmetrized: true, ..update(outer) },
            Product { c: packed(C), ..update(outer) },
        ];
        assert_eq!(products.map(|product| route(Op::Product(product))).join(" ").replace("cublas", ""), expected);
    }
}

#[test]
fn a_transposed_band_starts_where_its_storage_does() {
    let (dtype, one) = (DType::F32, one(DType::F32));
    let structure = Structure { below: 1, above: 2, ..Structure::GENERAL };
    let band = |n| Operand { structure, ..Operand::strided(A + 2 * 4, dtype, [6, n], [1, 4]) };
    let op = |n| Op::Product(Product { a: band(n).t(), ..product(dtype, n, 1, 6) });
    assert_eq!(only_routine(op(7)), Routine::Gbmv(Transpose::Yes, 6, 7, 1, 2, one, A, 5, B, 1, one, C, 1));
    assert_eq!(route(op(1 << 22)), "ours");
}

#[test]
fn a_row_major_solve_is_one_from_the_right() {
    let (dtype, one) = (DType::F64, one(DType::F64));
    let op = Op::Solve(Triangular { b: Operand::contiguous(B, dtype, 5, 3).t(), ..system(dtype, 3, 5) });
    let trsm = Routine::Trsm(Side::Right, Triangle::Lower, Transpose::Yes, false, 5, 3, one, A, 3, B, 5);
    assert_eq!(only_routine(op), trsm);
}

#[test]
fn matrices_that_cublas_cannot_read_are_copied_and_vectors_are_not() {
    let awkward: [fn(Operand) -> Operand; 4] = [
        Operand::conj,
        |a| Operand { address: a.address + 4, ..a },
        |a| Operand { row_stride: -1, ..a },
        |a| Operand { row_stride: 0, ..a },
    ];
    for spoil in awkward {
        let [matrix, vector] = [3, 1].map(|n| product(DType::C32, 3, n, 3));
        assert_eq!(route(Op::Product(Product { b: spoil(matrix.b), ..matrix })), "map cublasCgemm");
        assert_eq!(route(Op::Product(Product { b: spoil(vector.b), ..vector })), "ours");
    }
    let gemm = product(DType::F32, 3, 3, 3);
    let gapped = Product { c: Operand { row_stride: 2, col_stride: 6, ..gemm.c }, ..gemm };
    assert_eq!(route(Op::Product(gapped)), "map cublasSgemm map");
    assert_eq!(route(Op::Product(Product { beta: Coefficient::ZERO, ..gapped })), "cublasSgemm map");
}

#[test]
fn copies_lie_after_the_workspace_whatever_the_limit() {
    let gemm = product(DType::C64, 3, 3, 3);
    let op = Op::Product(Product {
        a: Operand { address: A + 8, ..gemm.a },
        b: Operand { address: B + 8, ..gemm.b },
        ..gemm
    });
    let Routine::Gemm(.., a, _, b, _, _, _, _) = calls(op)[0].routine else { panic!("not gemm") };
    assert_eq!([a, b], [0, 256].map(|offset| SCRATCH + WORKSPACE_BYTES as u64 + offset));
    let starved = outline(&op, Resources { scratch: SCRATCH, scratch_limit: 0, ..Resources::default() });
    assert_eq!((starved.parts.into_vec(), starved.scratch_bytes), (parts(op), WORKSPACE_BYTES + 512));
}

#[test]
fn cublas_never_sees_a_scalar_on_the_device() {
    let gemm = |dtype| Op::Product(Product { alpha: ON_DEVICE, ..product(dtype, 3, 3, 3) });
    assert_eq!(route(gemm(DType::F64)), "cublasDgemm map");
    assert_eq!(route(gemm(DType::F16)), "cublasGemmEx map map map");
    assert!(matches!(calls(gemm(DType::F16))[0].routine, Routine::GemmEx(.., DType::F32, 3, _, _)));
    assert_eq!(route(Op::Product(Product { beta: ON_DEVICE, ..product(DType::F64, 3, 1, 3) })), "ours");
    let square = product(DType::C32, 3, 3, 3);
    let herk = Product { b: square.a.t().conj(), c: lower(square.c).mirrored(Mirror::Hermitian), ..square };
    assert_eq!(route(Op::Product(Product { alpha: ON_DEVICE, ..herk })), "ours");
    assert_eq!(route(Op::Solve(Triangular { alpha: ON_DEVICE, ..system(DType::F64, 3, 3) })), "ours");
}

#[test]
fn a_long_batch_is_split() {
    let op = Op::Product(Product { count: 70000, ..product(DType::F32, 2, 2, 2) });
    let share = |call: Call| match call.routine {
        Routine::GemmStrided(.., c, _, _, count) => (c, count),
        other => panic!("{other:?}"),
    };
    assert_eq!(calls(op).into_iter().map(share).collect::<Vec<_>>(), [(C, 65520), (C + 16 * 65520, 4480)]);
}

#[test]
fn lists_reach_cublas_only_where_any_alignment_will_do() {
    let op = |dtype| {
        let Product { a, b, c, .. } = product(dtype, 4, 4, 4);
        let (a, b, c, math) = (listed(a), listed(b), listed(c), MathMode::Fast);
        Op::Product(Product { a, b, c, count: 3, math, ..product(dtype, 4, 4, 4) })
    };
    assert_eq!(route(op(DType::F32)), "cublasSgemmBatched");
    assert_eq!(calls(op(DType::F32))[0].math, MathMode::Default);
    assert_eq!(route(op(DType::F16)), "map map map cublasGemmStridedBatchedEx map");
    assert_eq!(route(op(DType::C32)), "map map map cublasCgemmStridedBatched map");
}

#[test]
fn sizes_that_have_broken_cublas_are_ours() {
    assert_eq!(route(Op::Product(product(DType::F32, 35783, 1, 65133))), "ours");
    assert_eq!(route(Op::Product(product(DType::F32, 1 << 22, 1, 16))), "cublasSgemv");
    assert_eq!(route(Op::Solve(system(DType::F32, 2, 524281))), "ours");
}

#[test]
fn scaling_keeps_nans_and_the_parts_of_a_complex_number_apart() {
    let map = |formula| route(Op::Map(Map { out: Operand::contiguous(C, DType::C32, 9, 1), formula, count: 1 }));
    let [x, y] = [A, C].map(|address| Operand::contiguous(address, DType::C32, 9, 1));
    let axpy = |alpha| map(Formula::Combine { alpha, x, beta: Coefficient::ONE, y });
    assert_eq!(map(Formula::Scale { alpha: Coefficient::ZERO }), "ours");
    assert_eq!(map(Formula::Scale { alpha: TWO }), "ours");
    assert_eq!([axpy(TWO), axpy(Coefficient::Host(Complex64::I))], ["ours", "cublasCaxpy"]);
}

#[test]
fn reductions_that_differ_from_ours_run_only_when_forced() {
    let [x, y] = [A, B].map(|address| Operand::contiguous(address, DType::C64, 9, 1));
    let op = |reduction| Op::Reduce(Reduce { x, reduction, result: C });
    let dotc = op(Reduction::Dot { y: y.conj(), sum: DType::C64 });
    assert_eq!((route(dotc), only_routine(dotc)), ("cublasZdotc".into(), Routine::Dot(9, B, 1, A, 1, C)));
    for (reduction, name) in [(Reduction::Norm, "cublasDznrm2"), (Reduction::MaxIndex, "cublasIzamax")] {
        assert_eq!(route(op(reduction)), "ours");
        let forced = outline(&op(reduction), Resources { forced: Some("cublas"), ..Resources::default() });
        assert!(matches!(&forced.parts[..], [Part::Cublas(call)] if call.to_string() == name && call.has_result()));
    }
}

#[test]
fn cublas_multiplies_and_our_kernels_do_the_epilogue_unless_that_would_round_twice() {
    use DType::{BF16, E4M3, F32, I8, I32};
    let plain = |input, output| {
        let Product { c, .. } = product(output, 4, 4, 4);
        Matmul::from(Product { c, beta: Coefficient::ZERO, ..product(input, 4, 4, 4) })
    };
    let values = |dtype| Some(Broadcast { address: 512, dtype, row_stride: 1, col_stride: 0 });
    let layer = |dtype, activation| Matmul { bias: values(dtype), activation, ..plain(dtype, dtype) };
    for (matmul, expected) in [
        (plain(BF16, F32), "cublasGemmEx"),
        (layer(F32, Activation::Gelu), "cublasSgemm map"),
        (layer(BF16, Activation::None), "map cublasGemmEx"),
        (layer(BF16, Activation::Relu), "map cublasGemmEx map"),
        (layer(BF16, Activation::Silu), "map cublasGemmEx map map"),
        (Matmul { product: product(BF16, 4, 4, 4), ..layer(BF16, Activation::None) }, "ours"),
        (Matmul { scales: [values(F32), None], ..plain(BF16, F32) }, "ours"),
        (Matmul { invariant: true, ..plain(F32, F32) }, "ours"),
        (plain(E4M3, BF16), "ours"),
        (plain(I8, I32), "ours"),
    ] {
        assert_eq!(route(Op::Matmul(matmul)), expected, "{matmul:?}");
    }
    assert!(matches!(calls(Op::Matmul(layer(BF16, Activation::Gelu)))[0].routine, Routine::GemmEx(.., F32, 4, _, _)));
}
