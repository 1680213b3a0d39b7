//! `matmul`: each mix of types, with every epilogue.

mod invariance;
mod kinds;
mod problem;

use num_complex::Complex64;
use warpblas::{Activation, MathMode};
use warpblas_core::DType;

use self::kinds::Kind;
use self::problem::{Addend, Options, Problem, Scales};
use super::{for_large, volume};
use crate::dice::{Dice, Style, sweep};
use crate::operand::{At, Habit, Spacing, Values, power_of_two};
use crate::{Case, Context, Failure, Need};

/// An emulator makes one call in so many of the sweep for Hopper, besides those that reach a new kernel.
const EMULATED_ODDS: usize = 64;

type Sweep = fn(Kind, &Context, &mut Dice) -> Result<(), Failure>;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for kind in Kind::all() {
        let case = |what: &str, trials, run: Sweep| {
            sweep(format!("matmul/{}{what}", kind.name()), trials, move |context, dice| run(kind, context, dice))
        };
        let [a, b, c] = kind.types;
        // The twelve mixes of FP8 differ little, so each gets fewer trials, and two of them stand for all.
        let is_typical = !a.is_fp8()
            || matches!((a, b, c), (DType::E4M3, DType::E4M3, DType::BF16) | (DType::E5M2, DType::E4M3, DType::F32));
        cases.push(case("", if a.is_fp8() { 8 } else { 32 }, any));
        if a.bytes() <= 2 {
            // An emulator tries each pair of FP8 inputs with one output, and each output with some pair.
            let is_emulated = is_typical || (b == DType::E5M2 && c == DType::F16);
            let case = case("/hopper", 1, hopper).needs(Need::Hopper);
            cases.push(if is_emulated { case } else { case.needs(Need::RealGpu) });
        }
        if a.bytes() == 1 || a == DType::F32 {
            cases.push(case("/direct", 1, direct).needs(Need::Hopper));
        }
        if is_typical {
            cases.push(case("/invariant", 2, invariance::parts_of_a_product).without_twin());
            cases.push(case("/deep", 2, deep));
            cases.push(case("/in_groups", 6, in_groups));
        }
        if is_typical && !c.is_complex() {
            cases.push(case("/large", 2, large).needs(Need::RealGpu));
        }
        if a == c && !c.is_complex() {
            cases.push(case("/activations", 1, activations));
        }
    }
    cases
}

fn any(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (volume, options) = (volume(context, kind.types[2]) / 8, Options::draw(kind.types[2], dice));
    let [m, n, k, count] = match dice.below(8) {
        0 => dice.sizes([70, 70, 1200, 1], volume),
        1 | 2 => dice.sizes([140, 140, 140, 9], volume),
        _ => dice.sizes([300, 300, 300, 1], volume),
    };
    let mut problem = Problem::new(kind, options, [m, n, k], (count != 1).then_some(count), None, dice);
    problem.fill(problem.draw_values(dice), dice);
    problem.run(context, dice)
}

/// Two groups, with any epilogue. The ends of groups have sweeps of their own.
fn in_groups(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (sizes @ [m, ..], habits) = match dice.turn(&[false, true]) {
        true => ([150, 72, 80], Some([true, false, dice.one_in(2)].map(Habit::aligned))),
        false => (dice.sizes([300, 140, 140], volume(context, kind.types[2]) / 16), None),
    };
    let first = dice.below(m + 1);
    let options = Options { groups: Some([first, m - first]), invariant: false, ..Options::draw(kind.types[2], dice) };
    let mut problem = Problem::new(kind, options, sizes, None, habits, dice);
    problem.fill(problem.draw_values(dice), dice);
    problem.run(context, dice)
}

/// A few tiles, with each order of aligned inputs, and each kind of output, of beta and of epilogue.
fn hopper(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let mut habits = [(); 3].map(|()| Habit::aligned(dice.turn(&[false, true])));
    let [is_scattered, adds, is_fused] = [(); 3].map(|()| dice.turn(&[false, true]));
    let options = loop {
        let options = Options::draw(kind.types[2], dice);
        // Without that, one type and no epilogue would be gemm, which has a sweep of its own.
        let invariant = options.invariant || kind.classical.is_some();
        let plain = Options { addend: options.addend, invariant, ..Options::default() };
        let options = if is_fused { options } else { plain };
        // A bias and an activation alone have kernels of their own.
        let is_alone = kind.classical.is_some() && !adds && !is_scattered;
        let options = if is_alone { Options { scales: [None; 2], ..options } } else { options };
        if (options.addend != Addend::None) == adds && options.has_epilogue() == is_fused {
            break options;
        }
    };
    let shapes: &[_] = match context.emulator {
        Some(_) => &[[144, 272, 144], [272, 80, 272], [80, 144, 592]],
        None => &[[304, 528, 208], [528, 144, 592], [144, 272, 1040], [16, 528, 400]],
    };
    let mut sizes = dice.pick(shapes);
    sizes[2] -= dice.pick(&[0, 0, 8, 15]);
    if is_scattered {
        (habits[2].step, habits[2].shift) = dice.pick(&[(1, 0), (1, 1), (1, 3), (2, 0), (-1, 0)]);
        sizes[usize::from(habits[2].by_rows)] -= 1;
    }
    // Across its lines, c may end anywhere.
    sizes[usize::from(!habits[2].by_rows)] -= dice.pick(&[0, 0, 3, 7]);
    let batch = dice.one_in(5).then_some(2);
    if dice.one_in(2) {
        habits[dice.below(2)].spacing = Spacing::Shared;
    }
    if dice.one_in(12) {
        habits[dice.below(2)].shift = 1;
    }
    dice.style = dice.pick(&[Style::Aligned, Style::Aligned, Style::Wild]);

    let mut problem = Problem::new(kind, options, sizes, batch, Some(habits), dice);
    problem.trial.math = MathMode::Default;
    let [alpha, _, _, beta, ..] = problem.operands_mut();
    // A zero that the host knows would take the call elsewhere.
    alpha.on_host &= alpha.value() != Complex64::ZERO;
    beta.on_host &= !adds || beta.value() != Complex64::ZERO;
    let is_due = (context.emulator.is_none() && !context.quick) || dice.one_in(EMULATED_ODDS);
    if !is_due && !problem.trial.reaches_new_kernel(context, &|blas, placed| problem.invoke(blas, placed))? {
        return Ok(());
    }
    problem.fill(problem.draw_values(dice), dice);
    problem.run(context, dice)
}

/// An aligned output that is only written, with scales for whole matrices at most.
fn direct(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let habits = [true, false, dice.one_in(2)].map(Habit::aligned);
    let scales = [(); 2].map(|()| (kind.types[0].is_fp8() && !dice.one_in(3)).then_some(Scales::PerTensor));
    let mut sizes = if context.emulator.is_some() { [264, 264, 48] } else { [2056, 2312, 656] };
    sizes[usize::from(!habits[2].by_rows)] -= dice.below(8);
    dice.style = Style::Aligned;
    let batch = (context.emulator.is_some() && dice.one_in(4)).then_some(2);
    let mut problem = Problem::new(kind, Options { scales, ..Options::default() }, sizes, batch, Some(habits), dice);
    (problem.trial.math, problem.trial.every_plan_with) = (MathMode::Fast, Some("direct"));
    problem.fix("alpha", dice.pick(&[1.0, -3.0]), dice);
    problem.fill([Values::ORDINARY; 3], dice);
    problem.run(context, dice)
}

/// A small output and a long k, which may be cut into parts. With nothing fused it is gemm.
///
/// The error bound at such a depth would hide a missing term, so the data is mostly integers, which leave no error.
fn deep(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let shapes: &[_] = match context.handle.device().raw_context() {
        Some(_) => {
            &[[16, 16, 70_000], [128, 128, 8192], [1, 264, 16_384], [40, 3, 50_001], [16, 520, 4096], [72, 64, 4104]]
        }
        None => &[[16, 16, 2048], [1, 72, 1536], [40, 3, 1201], [32, 64, 1032]],
    };
    let is_real = context.handle.device().raw_context().is_some();
    let sizes = if is_real { dice.turn(shapes) } else { dice.pick(shapes) };
    if is_real {
        dice.style = dice.turn(&[Style::Aligned, Style::Wild, dice.style]);
    }
    let any = Options::draw(kind.types[2], dice);
    let options = if dice.one_in(4) {
        any
    } else {
        Options { addend: dice.pick(&[Addend::None, Addend::Output]), ..Options::default() }
    };
    let mut problem = Problem::new(kind, options, sizes, dice.one_in(5).then_some(2), None, dice);
    problem.is_exact = options.scales == [None; 2] && !dice.one_in(4);
    if problem.is_exact {
        problem.fix("alpha", dice.pick(&[1.0, -2.0]), dice);
        problem.fix("beta", if options.addend == Addend::None { 0.0 } else { 3.0 }, dice);
    }
    problem.fill([if problem.is_exact { Values::Integers } else { Values::ORDINARY }; 3], dice);
    problem.run(context, dice)
}

/// So large that each multiprocessor of a real GPU gets several tiles.
fn large(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let sizes = dice.turn(&[[4096, 2048, 1024], [2056, 2500, 530]]);
    let dice = &mut for_large(context, dice)?;
    // With no addend in c, an element that is outside the sample and was not written is still NaN.
    let options = Options { addend: dice.pick(&[Addend::None, Addend::Apart]), ..Options::draw(kind.types[2], dice) };
    let habits = [true, sizes[0] != 4096, dice.one_in(2)].map(Habit::aligned);
    let mut problem = Problem::new(kind, options, sizes, None, Some(habits), dice);
    problem.trial.math = MathMode::Default;
    problem.fix("alpha", 1.0, dice);
    problem.fill([if kind.types[0].is_fp8() { Values::Integers } else { Values::ORDINARY }; 3], dice);
    problem.run(context, dice)
}

/// Each function over the whole range of the type, with Inf and NaN, at arguments that have no error of their own.
fn activations(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let activation = dice.turn(&[Activation::Relu, Activation::Gelu, Activation::Silu]);
    // An invariant product has its epilogue fused, where another may get a pass of its own.
    let options =
        Options { addend: Addend::Apart, activation, invariant: dice.turn(&[false, true]), ..Options::default() };
    let habits = [true, false, true].map(Habit::aligned);
    let mut problem = Problem::new(kind, options, [64, 64, 16], None, Some(habits), dice);
    problem.trial.math = MathMode::Default;
    problem.fix("alpha", 1.0, dice);
    problem.fix("beta", 1.0, dice);
    problem.fill([Values::Within(0.0); 3], dice);
    problem.is_exact = true;
    let [.., addend, _, _, _] = problem.operands_mut();
    addend.fill_with(&mut |at: At| match at.row % 2 {
        // Where SiLU leaves the normal numbers of `f64`, and of `f32`.
        _ if at.row == 1 => (-706.0 - at.col as f64 / 8.0).into(),
        _ if at.row == 3 => (-86.0 - at.col as f64 / 8.0).into(),
        0 => Values::Anything.draw(kind.types[2], dice),
        _ => (dice.signed() * power_of_two(at.col as i32 % 12 - 1)).into(),
    });
    problem.run(context, dice)
}
