//! Candidates that are another candidate with something around it.

use warpblas_core::{Formula, Map, Matmul, Op, Operand, Product, Result, Triangular};

use super::candidate::{Arithmetic, Candidate};
use super::problem::{Problem, Scope, bytes, flag};
use super::{list, list_without_narrowing, portable};
use crate::cost::{Pass, Traffic, Work};
use crate::gemm::hopper::Hopper;
use crate::plan::shapes::{has_aligned_columns, parts_of_batch, ranges, upright};
use crate::plan::{Gpu, Planner, Resources};

/// Panels of a product that has had no survey.
const PANELS: Scope = Scope::Panels { surveys: [0; 2] };

/// A launch of the map kernel that copies `count` matrices.
pub(super) fn copying(from: &Operand, to: &Operand, count: usize, gpu: &Gpu) -> Pass {
    const BLOCK_BYTES: f64 = 16384.0;
    let traffic = Traffic { inputs: bytes(from, count), written: bytes(to, count), ..Traffic::default() };
    let blocks = (traffic.written / BLOCK_BYTES).ceil();
    let elements = traffic.written / blocks / to.dtype.bytes() as f64;
    let unaligned = |operand| flag(!has_aligned_columns(&upright(operand), count));
    let transposes = flag(from.runs_down_columns() != to.runs_down_columns());
    let own = [unaligned(from), unaligned(to), transposes, 1.0 / upright(to).rows as f64].map(|share| share * elements);
    Pass::named("copy", Work::new(gpu.multiprocessors, blocks, 4, traffic, own))
}

/// For a product in place: copies b, and multiplies the copy back into it.
pub(super) fn through_copy(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let product = problem.triangular().product_through(0).1;
    let copy = copying(&product.c, &product.b, product.count, gpu);
    let inner = list(&Problem { matmul: product.into(), scope: PANELS }, gpu);
    all.extend(inner.into_iter().map(|inner| inner.within([copy], in_panels)));
}

/// As many columns at a time as the scratch holds.
fn in_panels(planner: &mut Planner<'_>, problem: &Problem, inner: &Candidate) -> Result<()> {
    let whole @ Triangular { b, .. } = problem.triangular();
    // Split `f32` needs room for its pieces, and marks whole tiles for the portable kernel.
    let (share, least) = if inner.arithmetic == Arithmetic::SplitF32 { (2, Hopper::PANEL) } else { (1, 1) };
    let inner_problem = |product: Product, scope: Scope| Problem { matmul: product.into(), scope };
    // A batch is the columns that meet a band, and leaves room for the partial sums of one.
    let mut one = Planner::new(planner.gpu, Resources { scratch_limit: 0, ..planner.resources });
    if whole.count > 1 {
        inner.launch(&mut one, &inner_problem(Triangular { count: 1, ..whole }.product_through(0).1, PANELS))?;
    }
    let column_bytes = b.rows * b.dtype.bytes();
    let columns = planner.scratch_left().saturating_sub(one.plan.scratch_bytes) / share / 256 * 256 / column_bytes;
    let cols = match columns {
        _ if columns >= b.cols => b.cols,
        ..Hopper::PANEL => columns.max(least).min(b.cols),
        _ => columns - columns % Hopper::PANEL,
    };
    let count = (columns / b.cols).clamp(1, whole.count);
    let panels = |planner: &mut Planner<'_>, surveys: [u64; 2]| {
        planner.with_scratch(column_bytes * cols * count, |planner, scratch| {
            for part in parts_of_batch(whole, count) {
                for cols in ranges(b.cols, cols) {
                    let (copy, product) =
                        Triangular { b: part.b.block(0..b.rows, cols), ..part }.product_through(scratch);
                    planner.op(Op::Map(copy))?;
                    inner.launch(planner, &inner_problem(product, Scope::Panels { surveys }))?;
                }
            }
            Ok(())
        })
    };
    match inner.is_surveyed && cols < b.cols {
        true => planner.with_surveys(problem.transposed_if(inner.transposed).product(), b.rows, panels),
        false => panels(planner, [0; 2]),
    }
}

/// For syr2k and her2k: runs one term and then the other, in the same way.
pub(super) fn term_by_term(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    if !problem.product().symmetrized {
        return;
    }
    let [firsts, seconds] = terms(problem).map(|term| list(&term, gpu));
    let entries = |candidate: &Candidate| Vec::from_iter(candidate.passes.iter().map(|pass| pass.entry));
    for first in firsts {
        let is_alike = |second: &&Candidate| {
            (second.parts, second.manner) == (first.parts, first.manner) && entries(second) == entries(&first)
        };
        let Some(second) = seconds.iter().find(is_alike).cloned() else { continue };
        all.push(first.within(second.passes.clone(), move |planner, problem, first| {
            [first, &second].iter().zip(terms(problem)).try_for_each(|(way, term)| way.launch(planner, &term))
        }));
    }
}

fn terms(problem: &Problem) -> [Problem; 2] {
    let mut terms = problem.product().terms().map(Problem::from);
    [(); 2].map(|()| terms.next().expect("a symmetrized product has two terms"))
}

/// For a product with an epilogue: runs a plain one, with a copy before it or a pass over c after it.
pub(super) fn unfused(problem: &Problem, gpu: &Gpu, all: &mut Vec<Candidate>) {
    let Product { a, c, .. } = problem.product();
    if !problem.matmul.has_epilogue() || a.dtype != c.dtype || problem.ends().is_some() {
        return;
    }
    let (mut inner, mut around, mut last_passes) = (Vec::new(), Vec::new(), Vec::new());
    for step in steps(problem) {
        match step {
            // A tile that narrows could mostly have had the epilogue too.
            Op::Product(product) => inner = list_without_narrowing(&bare(product, problem), gpu),
            Op::Map(Map { out, formula: Formula::Copy { x }, count }) => around.push(copying(&x, &out, count, gpu)),
            Op::Matmul(pass) => portable::list(&pass.into(), gpu, &mut last_passes),
            _ => unreachable!("no other step is made"),
        }
    }
    let last_passes = if last_passes.is_empty() { vec![None] } else { last_passes.into_iter().map(Some).collect() };
    for (inner, last) in
        inner.iter().flat_map(|inner| last_passes.iter().map(move |last| (inner.clone(), last.clone())))
    {
        let around = Vec::from_iter(around.iter().chain(last.iter().flat_map(|last| &last.passes)).copied());
        let launcher = move |planner: &mut Planner<'_>, problem: &Problem, inner: &Candidate| {
            steps(problem).try_for_each(|step| match (step, &last) {
                (Op::Product(product), _) => inner.launch(planner, &bare(product, problem)),
                (Op::Matmul(pass), Some(last)) => last.launch(planner, &pass.into()),
                _ => planner.op(step),
            })
        };
        all.push(Candidate { is_unfused: true, ..inner.within(around, launcher) });
    }
}

/// None, if they would round twice. All but the product treat each element by itself, and so are invariant.
fn steps(problem: &Problem) -> impl Iterator<Item = Op> {
    Matmul { invariant: false, ..problem.matmul }.unfused(problem.product().c).into_iter().flatten()
}

fn bare(product: Product, whole: &Problem) -> Problem {
    Matmul { invariant: whole.matmul.invariant, ..product.into() }.into()
}
