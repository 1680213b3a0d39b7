//! The planner of products: families list candidates, the contract and any forcing filter them, the cost table
//! estimates each, and the quickest wins.

mod candidate;
mod composite;
mod hopper;
mod matvec;
mod memo;
mod pipelined;
mod portable;
mod problem;
mod residues;
mod short_k;
mod skinny;
mod small;
mod split_k;
mod strips;
mod unaligned;
mod unstaged;

use std::rc::Rc;

use warpblas_core::{Error, ErrorKind, Matmul, Op, Product, Result};

use self::candidate::Arithmetic;
pub use self::candidate::Candidate;
use self::problem::{Problem, Scope};
use super::{Gpu, Planner};
use crate::gemm::hopper::Hopper;

/// Adds the ways in which a family can run a problem, however slow.
type List = fn(&Problem, &Gpu, &mut Vec<Candidate>);

/// Those that take two matrices, apart from their output.
const MATRIX_FAMILIES: &[List] = &[
    portable::list,
    pipelined::list,
    hopper::list,
    skinny::list,
    unaligned::list,
    short_k::list,
    unstaged::list,
    residues::list,
];

fn list(problem: &Problem, gpu: &Gpu) -> Vec<Candidate> {
    let mut all = list_without_narrowing(problem, gpu);
    let Product { a, b, .. } = problem.product();
    // Tiles would multiply the zeros that a triangle or a band implies, which only level 3 may.
    if a.cols > 0 && (!matvec::takes(problem) || (a.is_general() && b.is_general())) {
        hopper::list_fused(problem, gpu, &mut all);
    }
    all
}

/// All but Hopper's tiles that narrow, which are many.
fn list_without_narrowing(problem: &Problem, gpu: &Gpu) -> Vec<Candidate> {
    if problem.product().a.cols == 0 {
        let mut epilogues = Vec::new();
        portable::list(problem, gpu, &mut epilogues);
        return epilogues;
    }
    let families: &[List] = match problem.scope {
        Scope::InPlace => &[composite::through_copy],
        _ if matvec::takes(problem) => &[matvec::list],
        _ => MATRIX_FAMILIES,
    };
    let mut all = Vec::new();
    for list in families.iter().chain(&[small::list as List, composite::term_by_term, composite::unfused]) {
        list(problem, gpu, &mut all);
    }
    all
}

/// What the contract leaves of the candidates, and of those the forced ones if there are any.
fn admitted(problem: &Problem, gpu: &Gpu, forced: Option<&str>) -> Vec<Candidate> {
    let (mut all, must_be_invariant) = (list(problem, gpu), problem.matmul.invariant);
    all.retain(|candidate| candidate.arithmetic.suits(problem) && (candidate.is_invariant || !must_be_invariant));
    if let Some(part) = forced {
        let is_forced = |candidate: &Candidate| candidate.answers_to(part);
        if all.iter().any(is_forced) {
            all.retain(is_forced);
        }
    }
    if must_be_invariant {
        let order = |candidate: &Candidate| (candidate.arithmetic, !candidate.is_unfused);
        let last = all.iter().map(order).max();
        all.retain(|candidate| Some(order(candidate)) == last);
    }
    all
}

/// All that the planner could choose for `op`: none unless it is a product that has a choice.
pub fn candidates(op: &Op, gpu: Gpu) -> Vec<Candidate> {
    problem_of(op).map_or_else(Vec::new, |problem| admitted(&problem.outline(), &gpu, None))
}

fn problem_of(op: &Op) -> Option<Problem> {
    match op.simplified()? {
        Op::Product(product) if !super::update::is_update(&product) => Some(product.into()),
        Op::Matmul(matmul) => Some(matmul.into()),
        Op::Grouped(grouped) => Some(grouped.into()),
        Op::TriangularProduct(triangular) => Some(triangular.into()),
        _ => None,
    }
}

impl Planner<'_> {
    pub(super) fn product(&mut self, problem: &Problem) -> Result<()> {
        if let Some(halves) = problem.matmul.invariant.then(|| halves_if_too_large(&problem.matmul)).flatten() {
            return halves.into_iter().try_for_each(|half| self.product(&half.into()));
        }
        self.choice(problem)?.launch(self, problem)
    }

    fn choice(&self, problem: &Problem) -> Result<Rc<Candidate>> {
        let (gpu, forced, outline) = (self.gpu, self.resources.forced, problem.outline());
        let choose = || memo::quickest(admitted(&outline, &gpu, forced), &gpu);
        let chosen = if forced.is_some() { choose() } else { memo::recall(&outline, &gpu, choose) };
        let is_allowed = |it: &Candidate| !(self.resources.without_residues && it.arithmetic == Arithmetic::Residues);
        let chosen = match chosen {
            // What is forced may leave no other.
            Some(chosen) if !is_allowed(&chosen) => [forced, None].into_iter().find_map(|forced| {
                memo::quickest(admitted(&outline, &gpu, forced).into_iter().filter(is_allowed).collect(), &gpu)
            }),
            chosen => chosen,
        };
        let refusal =
            || Error::new(ErrorKind::Unsupported, "no kernel takes packed storage in a product of two matrices");
        chosen.ok_or_else(refusal)
    }
}

/// A product with more rows, columns or members than some family can count would get another, and so other bits.
fn halves_if_too_large(matmul: &Matmul) -> Option<[Matmul; 2]> {
    let Product { c, count, .. } = &matmul.product;
    if Hopper::can_cover(&matmul.product, false) || !Hopper::can_cover(&matmul.part(0..1, 0..1, 0..1).product, false) {
        return None;
    }
    let sizes = [c.rows, c.cols, *count];
    let longest = (0..3).max_by_key(|&axis| sizes[axis])?;
    Some([0..sizes[longest] / 2, sizes[longest] / 2..sizes[longest]].map(|half| {
        let [rows, cols, batch] = [0, 1, 2].map(|axis| if axis == longest { half.clone() } else { 0..sizes[axis] });
        matmul.part(rows, cols, batch)
    }))
}

#[cfg(test)]
mod tests {
    use warpblas_core::{
        Activation, Batch, BlockScales, Broadcast, Coefficient, DType, MathMode, Mirror, Operand, Structure, Triangle,
        Triangular,
    };

    use super::*;
    use crate::cost::CostTable;
    use crate::plan::fixtures::{h100, product};
    use crate::{Resources, plan};

    fn kernels(op: Op, forced: Option<&str>) -> Vec<String> {
        let steps = plan(&op, h100(), Resources { forced, ..Resources::default() }).unwrap().steps;
        steps.iter().map(|step| step.variant.name()).collect()
    }

    #[test]
    fn each_family_gets_the_shapes_that_it_is_for() {
        for (dtype, sizes, family) in [
            (DType::BF16, [1 << 20, 24, 9, 1], "gemm_short_k"),
            (DType::F16, [19, 19, 19, 16_000], "gemm_short_k"),
            (DType::F16, [154, 154, 154, 1], "gemm_short_k_team"),
            (DType::BF16, [51, 53, 1 << 20, 1], "gemm_unaligned"),
            (DType::BF16, [3000, 5000, 2000, 1], "gemm_hopper"),
            (DType::BF16, [3001, 5001, 2001, 1], "gemm_hopper"),
            (DType::F32, [3000, 5000, 2000, 1], "gemm_hopper"),
            (DType::F32, [1 << 22, 7, 20, 1], "gemm_skinny"),
            (DType::F32, [3000, 5000, 100, 1], "gemm_dmma"),
            (DType::F32, [160, 160, 160, 1], "gemm_unstaged"),
            (DType::F64, [2, 12288, 64, 1], "gemm_unstaged"),
            (DType::C64, [89, 91, 21, 1], "gemm_unstaged"),
            (DType::C64, [3000, 5000, 100, 1], "gemm_dmma"),
            (DType::F64, [3072, 3072, 3072, 1], "residues"),
            (DType::C64, [1536, 1536, 1536, 1], "residues"),
        ] {
            let kernels = kernels(Op::Product(product(dtype, sizes)), None);
            assert!(kernels.iter().any(|name| name.starts_with(family)), "{dtype} {sizes:?}: {kernels:?}");
        }
    }

    #[test]
    fn f32_is_widened_only_where_f64_is_fast() {
        let models =
            [("NVIDIA H100 PCIe", true), ("NVIDIA H200", true), ("NVIDIA H800", false), ("NVIDIA H20-3e", false)];
        for (model, is_fast) in models {
            let gpu = Gpu { costs: CostTable::built_in_for(model), ..h100() };
            for dtype in [DType::F32, DType::C32] {
                let steps =
                    plan(&Op::Product(product(dtype, [401, 401, 100, 1])), gpu, Resources::default()).unwrap().steps;
                let widens =
                    ["gemm_dmma", "gemm_unstaged"].iter().any(|family| steps[0].variant.name().starts_with(family));
                assert_eq!(widens, is_fast, "{dtype} on the {model}");
            }
        }
    }

    #[test]
    fn small_or_shallow_products_stay_on_the_f64_tensor_cores() {
        let shapes = [
            (DType::F64, [2048, 2048, 2048, 1]),
            (DType::F64, [16384, 16384, 512, 1]),
            (DType::C64, [1024, 1024, 1024, 1]),
        ];
        for (dtype, sizes) in shapes {
            let kernels = kernels(Op::Product(product(dtype, sizes)), None);
            assert!(kernels[0].starts_with("gemm_dmma"), "{dtype} {sizes:?}: {kernels:?}");
        }
    }

    #[test]
    fn block_scaled_layers_get_one_launch_of_a_tile_that_suits_their_tokens() {
        let (address, batch) = (1 << 44, Batch::Strided(0));
        let scales =
            [1, 128].map(|lines| BlockScales { address, lines, skipped: 0, line_stride: 1, depth_stride: 0, batch });
        for (tokens, k, tile) in [(64, 16384, "64x64_"), (4096, 2048, "128x256b"), (4096, 16384, "128x256b")] {
            let layer = product(DType::E4M3, [7168, tokens, k, 1]);
            let weights = Operand::contiguous(layer.a.address, DType::E4M3, k, 7168).t();
            let product = Product { a: weights, c: Operand { dtype: DType::BF16, ..layer.c }, ..layer }.t();
            let kernels = kernels(Op::Matmul(Matmul { block_scales: Some(scales), ..product.into() }), None);
            assert!(matches!(&kernels[..], [only] if only.contains(tile)), "{tokens} tokens: {kernels:?}");
        }
    }

    #[test]
    fn only_a_forced_plan_names_its_stream_k() {
        let op = Op::Product(product(DType::F32, [1536, 1536, 2048, 1]));
        let ways = |forced| {
            let steps = plan(&op, h100(), Resources { forced, ..Resources::default() }).unwrap().steps;
            String::from_iter(steps.iter().map(|step| step.way))
        };
        assert_eq!([None, Some("stream_aligned")].map(ways), ["", " stream_aligned"]);
    }

    #[test]
    fn a_layer_of_some_hundred_tokens_is_priced_with_its_weights_out_of_the_cache() {
        let layer = product(DType::BF16, [2112, 572, 3648, 1]);
        let a = Operand::contiguous(layer.a.address, DType::BF16, 3648, 2112).t();
        assert!(Problem::from(Product { a, ..layer }).traffic().is_cold && !Problem::from(layer).traffic().is_cold);
    }

    #[test]
    fn a_large_layer_with_an_activation_gets_the_fused_epilogue() {
        let bias = Some(Broadcast { address: 0, dtype: DType::BF16, row_stride: 1, col_stride: 0 });
        for [m, n, k] in [[4096; 3], [1600, 14232, 12544], [10048, 1913, 19968]] {
            let layer = product(DType::BF16, [m, n, k, 1]);
            let a = Operand::contiguous(layer.a.address, DType::BF16, k, m).t();
            let matmul = Matmul { bias, activation: Activation::Gelu, ..Product { a, ..layer }.into() };
            let kernels = kernels(Op::Matmul(matmul), None);
            assert!(matches!(&kernels[..], [only] if only.ends_with("fused")), "{m}x{n}x{k}: {kernels:?}");
        }
    }

    #[test]
    fn a_fused_tile_takes_a_thin_input_that_many_blocks_read_only_along_k() {
        for (n, is_transposed) in [(6144, true), (512, false)] {
            let kernels = kernels(Op::Product(product(DType::BF16, [8, n, 768, 1])), Some("fused"));
            assert_eq!(kernels[0].starts_with("transpose"), is_transposed, "{kernels:?}");
        }
    }

    #[test]
    fn a_band_meets_many_columns_in_a_few_launches() {
        let structure = Structure { below: 5, above: 0, ..Structure::GENERAL };
        let (a, b) = (Operand::strided(0, DType::F32, [64, 64], [1, 5]), Operand::contiguous(0, DType::F32, 64, 1));
        let (alpha, math) = (Coefficient::ONE, MathMode::Default);
        let op = Op::TriangularProduct(Triangular { alpha, a: Operand { structure, ..a }, b, count: 100_000, math });
        assert!(kernels(op, None).len() <= 3);
    }

    #[test]
    fn scales_that_a_zero_alpha_leaves_unused_are_one_pass_over_c() {
        let scale = Some(Broadcast { address: 0, dtype: DType::F32, row_stride: 0, col_stride: 0 });
        let product = Product { alpha: Coefficient::ZERO, ..product(DType::BF16, [70, 70, 70, 1]) };
        assert_eq!(kernels(Op::Matmul(Matmul { scales: [scale; 2], ..product.into() }), None).len(), 1);
    }

    #[test]
    fn a_symmetric_input_is_never_transposed() {
        let whole = product(DType::BF16, [100, 1 << 16, 100, 1]);
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let a = Operand { structure, ..whole.a }.mirrored(Mirror::Symmetric);
        let turns =
            |product| kernels(Op::Product(product), Some("transpose_16")).iter().any(|name| name.contains("transpose"));
        assert!(turns(whole) && !turns(Product { a, ..whole }));
    }

    #[test]
    fn a_transposed_input_shares_no_copy_with_its_transpose() {
        let whole = product(DType::BF16, [100, 100, 4096, 1]);
        let gram = Product { b: whole.a.t(), c: Operand { dtype: DType::F32, ..whole.c }, ..whole };
        let kernels = kernels(Op::Matmul(Matmul::from(gram)), Some("transpose_16"));
        assert!(kernels[0].contains("repack") && kernels[1].contains("transpose"), "{kernels:?}");
    }

    #[test]
    fn deep_complex_products_keep_to_the_scratch_limit() {
        for k in [1 << 15, 1 << 19] {
            let op = Op::Product(Product { math: MathMode::Fast, ..product(DType::C32, [2048, 2048, k, 1]) });
            assert!(plan(&op, h100(), Resources::default()).unwrap().scratch_bytes <= 1 << 30, "{k}");
        }
    }

    #[test]
    fn a_product_beyond_all_estimates_is_refused() {
        for dtype in [DType::BF16, DType::F32, DType::C64] {
            for sizes in [[1 << 28, 1 << 28, 1 << 28, 1], [1 << 40; 4]] {
                let error = plan(&Op::Product(product(dtype, sizes)), h100(), Resources::default()).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TooLarge, "{dtype} {sizes:?}");
            }
        }
    }
}
