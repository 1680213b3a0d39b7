//! `matmul` with block scales, alone and in groups. It is judged against the exactly dequantised operands.

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::{
    Activation, Factor, Groups, Handle, MathMode, QuantizedElement, Result, Storable, bf16, e4m3, e5m2, f16,
};
use warpblas_core::DType;

use super::grouped::{ENDS, Ends, draw_ends, group_of_each_row};
use super::{MATH_MODES, all, for_large, is_sampled};
use crate::dice::{Dice, Style, sweep};
use crate::operand::{At, Format, Habit, Operand, Placed, Role, Shape, Values};
use crate::oracle::{Bound, Lines, Sum, check_bits};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// The operands are alpha, a, b, beta, c, the scales of a and of b, the bias and the ends. What is left out is empty.
type Call = fn(&Handle, &Options, &mut [Placed<'_>; 9]) -> Result<()>;

#[derive(Clone, Copy)]
struct Kind {
    /// Those of a, b and c.
    types: [DType; 3],
    call: Call,
}

#[derive(Clone, Debug, Default)]
struct Options {
    /// The rows of a, and the columns of b, that share a scale.
    lines: Option<[usize; 2]>,
    /// The matrices of the batch, or the groups.
    count: Option<usize>,
    ends: Option<Ends>,
    /// Those of the groups, if they are on the host.
    sizes: Vec<usize>,
    /// Whether it adds to c, and has a bias and ReLU.
    is_fused: bool,
    invariant: bool,
}

/// One call.
struct Problem {
    kind: Kind,
    options: Options,
    trial: Trial,
    /// The group of each row, up to the last end.
    groups: Vec<usize>,
    /// Whether the data leaves the sums nothing to round.
    is_exact: bool,
}

type Sweep = fn(Kind, &Context, &mut Dice) -> Result<(), Failure>;

pub fn cases() -> Vec<Case> {
    let fp8 = [of::<e4m3, e4m3, bf16>(), of::<e4m3, e5m2, f16>(), of::<e5m2, e4m3, f32>(), of::<e5m2, e5m2, bf16>()];
    let case = |kind: Kind, what: &str, trials, run: Sweep| {
        sweep(format!("matmul/{}/{what}", kind.types.map(DType::name).join("-")), trials, move |context, dice| {
            run(kind, context, dice)
        })
    };
    let mut cases = Vec::new();
    for kind in fp8 {
        cases.push(case(kind, "block_scales", 8, any));
        cases.push(case(kind, "block_scales/aligned", 1, aligned));
    }
    for kind in [fp8[0], fp8[2]] {
        cases.push(case(kind, "block_scales/one_token", 1, one_token));
        cases.push(case(kind, "block_scales/deep", 2, deep));
        cases.push(case(kind, "block_scales/invariant", 2, invariant).without_twin());
    }
    cases.push(case(fp8[0], "block_scales/large", 1, large).needs(Need::RealGpu));
    for kind in [fp8[0], fp8[1]] {
        cases.push(case(kind, "groups", 4, groups));
    }
    cases
}

fn of<A: QuantizedElement + Factor<B, C, Sum = f32>, B: Storable, C: Storable>() -> Kind {
    let call: Call = |blas, options, [alpha, a, b, beta, c, of_a, of_b, bias, ends]| {
        let blas = blas.with_batch_invariance(options.invariant);
        let mut matmul = blas.matmul::<A, B, C>(a.batch::<A>()?, b.batch::<B>()?).alpha(alpha.scalar::<f32>()?);
        if options.lines.is_some() {
            matmul = matmul.block_scales(of_a.batch::<f32>()?, of_b.batch::<f32>()?);
        }
        if options.is_fused {
            matmul = matmul.bias(bias.vector::<C>()?).activation(Activation::Relu);
        }
        matmul = match options.ends {
            Some(Ends::OnHost) => matmul.groups(Groups::from_sizes(&options.sizes)),
            Some(_) => matmul.groups(Groups::from_ends(ends.vector::<i32>()?)),
            None => matmul,
        };
        matmul.accumulate(beta.scalar::<f32>()?, c.batch_mut::<C>()?)
    };
    Kind { types: [A::DTYPE, B::DTYPE, C::DTYPE], call }
}

fn draw_lines(dice: &mut Dice) -> Option<[usize; 2]> {
    Some([(); 2].map(|()| dice.pick(&[1, 128])))
}

/// Any sizes and layouts, in any math mode.
fn any(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let [m, n, k, count] = dice.sizes([300, 300, 400, 3], 1 << 20);
    let options = Options {
        lines: draw_lines(dice),
        count: (count != 1).then_some(count),
        is_fused: dice.one_in(2),
        ..Options::default()
    };
    let mut problem = Problem::new(kind, options, [m, n, k], None, dice);
    problem.trial.math = dice.pick(&MATH_MODES);
    problem.run(context, dice)
}

/// Several tiles and blocks each way, with scales for the columns of a tile and for its blocks, alone and in groups.
fn aligned(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (of_b, is_grouped) = dice.turn(&[(128, false), (1, false), (128, true), (1, true)]);
    let is_fused = dice.index == 1;
    let is_real = context.emulator.is_none() && !context.quick;
    let sizes = if is_real {
        [392, 520, 1100]
    } else if of_b == 1 {
        [72, 136, 136]
    } else {
        [136, 264, 520]
    };
    let (lines, ends) = (Some([dice.pick(&[1, 1, 128]), of_b]), is_grouped.then(|| dice.pick(&ENDS)));
    let options = Options { lines, ends, count: is_grouped.then_some(3), is_fused, ..Options::default() };
    Problem::new(kind, options, sizes, Some([true, false, true]), dice).run(context, dice)
}

/// The CPU has loops of its own for this, which depend on how the weights lie and on their scales.
fn one_token(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (lines, by_rows) = (Some([1, dice.turn(&[128, 1])]), dice.turn(&[false, true]));
    let sizes = if context.emulator.is_some() { [1, 140, 300] } else { [1, 600, 4300] };
    Problem::new(kind, Options { lines, ..Options::default() }, sizes, Some([true, by_rows, true]), dice)
        .run(context, dice)
}

/// A small output and a long k, which may be cut into parts.
fn deep(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let sizes = if context.emulator.is_some() { [20, 24, 1700] } else { [64, 136, 16_400] };
    let options = Options { lines: draw_lines(dice), ..Options::default() };
    Problem::new(kind, options, sizes, Some([true, false, dice.one_in(2)]), dice).run(context, dice)
}

/// So large that each multiprocessor of a real GPU gets several tiles.
fn large(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (of_b, ends) = dice.turn(&[(128, None), (1, None), (128, Some(Ends::Tidy))]);
    let options = Options { lines: Some([1, of_b]), ends, count: ends.map(|_| 5), ..Options::default() };
    let dice = &mut for_large(context, dice)?;
    Problem::new(kind, options, [4000, 2560, 656], Some([true, false, true]), dice).run(context, dice)
}

/// With any epilogue, with block scales and without.
fn groups(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (ends, lines) = (Some(dice.turn(&ENDS)), draw_lines(dice).filter(|_| dice.index.is_multiple_of(2)));
    let options =
        Options { lines, ends, count: Some(1 + dice.below(4)), is_fused: !dice.one_in(3), ..Options::default() };
    let (sizes, by_rows) = match dice.one_in(2) {
        true => ([150, 72, 144], Some([true, false, dice.one_in(2)])),
        false => (dice.sizes([300, 300, 300], 1 << 20), None),
    };
    Problem::new(kind, options, sizes, by_rows, dice).run(context, dice)
}

/// The first token has the same bits alone as among others, whose results lie the other way.
fn invariant(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let options = Options { lines: Some([1, dice.turn(&[128, 1])]), invariant: true, ..Options::default() };
    let [mut whole, mut part] = [(70, false), (1, true)]
        .map(|(m, by_rows)| Problem::new(kind, options.clone(), [m, 136, 600], Some([true, false, by_rows]), dice));
    [1, 2, 5, 6].into_iter().for_each(|index| whole.trial.operands[index].fill(Values::ORDINARY, dice));
    for (own, source) in part.trial.operands.iter_mut().zip(&whole.trial.operands) {
        *own = Operand::with_habit(own.name, own.role, own.shape, Habit::aligned(true), dice);
        own.fill_with(&mut |at| source.get(at));
    }
    let [among, alone] = [whole, part].map(|problem| {
        problem.trial.execute(&context.handle, &|blas, placed| (kind.call)(blas, &options, all(placed)))
    });
    Ok(check_bits(&alone?[4], &among?[4])?)
}

impl Problem {
    /// If it is said whether a, b and c lie `by_rows`, they are aligned, alpha is not zero and only a fused c is read.
    fn new(
        kind: Kind,
        mut options: Options,
        [m, n, k]: [usize; 3],
        by_rows: Option<[bool; 3]>,
        dice: &mut Dice,
    ) -> Self {
        let (count, [lines_of_a, lines_of_b]) = (options.count, options.lines.unwrap_or([1; 2]));
        let (batch, blocks) = (count.filter(|_| options.ends.is_none()), options.lines.map_or(0, |_| k.div_ceil(128)));
        let matrices =
            [("a", Role::Input, [m, k], batch), ("b", Role::Input, [k, n], count), ("c", Role::Output, [m, n], batch)];
        let [mut a, mut b, mut c] = [0, 1, 2].map(|index| {
            let (name, role, [rows, cols], batch) = matrices[index];
            let shape = Shape { batch, ..Shape::new(kind.types[index], rows, cols) };
            match by_rows {
                Some(by_rows) => Operand::with_habit(name, role, shape, Habit::aligned(by_rows[index]), dice),
                None => Operand::new(name, role, Shape { transposed: dice.one_in(2), ..shape }, dice),
            }
        });
        dice.style = dice.pick(&[dice.style, Style::Wild]);
        let scales = [
            ("a's scales", m.div_ceil(lines_of_a), blocks, batch),
            ("b's scales", blocks, n.div_ceil(lines_of_b), count),
        ];
        let [mut of_a, mut of_b] = scales.map(|(name, rows, cols, batch)| {
            Operand::new(name, Role::Input, Shape { batch, ..Shape::new(DType::F32, rows, cols) }, dice)
        });
        let mut bias = Operand::new(
            "the bias",
            Role::Input,
            Shape::new(kind.types[2], n * usize::from(options.is_fused), 1),
            dice,
        );

        // The bound on FP8's sums would hide a wrong scale, so most calls have data that leaves no error in them.
        let is_exact = !dice.one_in(4);
        let mut coefficient = |name, zero_odds, usual: f64| match by_rows.is_some() {
            true => Operand::constant(name, DType::F32, usual.into(), dice),
            false => Operand::coefficient(name, DType::F32, zero_odds, dice),
        };
        let (alpha, beta) =
            (coefficient("alpha", 12, 0.5), coefficient("beta", 2, f64::from(u8::from(options.is_fused))));
        let values = if is_exact { Values::Integers } else { Values::ORDINARY };
        [&mut a, &mut b].into_iter().for_each(|input| input.fill_unless_zero(&alpha, values, dice));
        for scales in [&mut of_a, &mut of_b].into_iter().filter(|_| alpha.value() != Complex64::ZERO) {
            scales.fill_with(&mut |_| match is_exact {
                true => dice.pick(&[0.25, -0.5, 0.75, 1.0, -1.25, 1.5, 0.0]).into(),
                false => values.draw(DType::F32, dice),
            });
        }
        c.fill_unless_zero(&beta, Values::ORDINARY, dice);
        bias.fill(Values::ORDINARY, dice);

        let given =
            options.ends.zip(count).map_or_else(Vec::new, |(ends, count)| draw_ends(ends, m as i32, count, dice));
        let mut ends = Operand::with_habit(
            "ends",
            Role::Input,
            Shape::new(DType::I32, given.len(), 1),
            Habit::aligned(false),
            dice,
        );
        ends.fill_with(&mut |at| f64::from(given[at.row]).into());
        let groups = if options.ends.is_some() { group_of_each_row(&given, m) } else { vec![0; m] };
        options.sizes = (0..given.len()).map(|group| groups.iter().filter(|&&own| own == group).count()).collect();
        let title = format!("matmul with {options:?}, ends {given:?}, values {values:?}");
        Self {
            kind,
            options,
            trial: Trial::new(title, vec![alpha, a, b, beta, c, of_a, of_b, bias, ends]),
            groups,
            is_exact,
        }
    }

    fn run(&self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let (Self { kind, options, trial, groups, .. }, device) = (self, context.handle.device());
        let [alpha, a, b, beta, c, of_a, of_b, bias, _] = &trial.operands[..] else { unreachable!() };
        let (Shape { rows, cols, .. }, depth) = (c.shape, a.shape.cols);
        let has_fp8_sums =
            device.compute_capability() == Some((9, 0)) && trial.math != MathMode::Pedantic && !self.is_exact;
        let bound = Bound::for_matmul([kind.types[0], kind.types[2]], depth, trial.math, !device.is_cpu(), false);
        let bound = if has_fp8_sums { bound.with_fp8_sums(depth) } else { bound };
        // Their values, and the sizes that a tensor core aligns them by.
        let factors = LazyCell::new(|| {
            [false, has_fp8_sums].map(|aligns| {
                let dequantized = |input: &Operand, scales: &Operand, side: usize, at: At| {
                    let (value, least) = (input.get(at).re, Format::of(input.shape.dtype).smallest_normal());
                    let value = if aligns { value.abs().max(least) } else { value };
                    let Some(lines) = options.lines else { return Complex64::from(value) };
                    let [rows, cols] = if side == 0 { [lines[0], 128] } else { [128, lines[1]] };
                    value * scales.get(At { row: at.row / rows, col: at.col / cols, ..at })
                };
                let left = Lines::new(a, [rows, depth], &|at| dequantized(a, of_a, 0, at));
                (
                    left.into_members(),
                    Lines::new(b, [cols, depth], &|at| dequantized(b, of_b, 1, at.t())).into_members(),
                )
            })
        });
        let activation = if options.is_fused { Activation::Relu } else { Activation::None };
        trial.run(context, dice, &|blas, placed| (kind.call)(blas, options, all(placed)), &|after| {
            let [before, computed] = [c, &after[4]].map(|whole| {
                let mut top = whole.clone();
                top.shape.rows = groups.len();
                top
            });
            before.require_rest_untouched(&computed)?;
            bound.check_activated(activation, &computed, &|at: At| {
                let product = |(a, b): &(Vec<Lines>, Vec<Lines>)| {
                    a[at.member].product(&b[at.member + groups[at.row]], At { member: 0, ..at })
                };
                is_sampled(rows, cols, depth, at).then(|| {
                    let sum = product(&factors[0]);
                    let sum = if has_fp8_sums { sum.with_size(product(&factors[1]).size) } else { sum };
                    let bias =
                        if options.is_fused { bias.get(At { row: at.col, ..At::default() }) } else { Complex64::ZERO };
                    sum.times(alpha.value()) + Sum::of(c.get(at)).times(beta.value()) + Sum::of(bias)
                })
            })
        })
    }
}
