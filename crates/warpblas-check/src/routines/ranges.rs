//! `f32` and complex `f32` on data that a product in narrower pieces could get wrong, and `Fast` on the same.
//!
//! Which pieces are used may be chosen on the device, so each kind of data is also replayed from one graph.

use std::cell::LazyCell;

use num_complex::{Complex32, Complex64};
use warpblas::{Engine, Field, Layout, MathMode, Matrix, Result, Vector};
use warpblas_core::DType;

use super::gemm_rig::{Gemm, Pattern, products};
use crate::dice::{Dice, sweep};
use crate::operand::{Format, Habit, Operand, Values, power_of_two};

use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Data {
    Ordinary,
    /// Each line has its own scale, from 2^-60 to 2^60.
    ScaledLines,
    /// The first has a range of 2^80 in each line, which the second undoes, so that every term counts.
    ScaledDepth,
    /// Each line of the first has an element so many binades above the rest, which meets only zeros.
    LargeMeetsZero(i32),
    /// One element of the first lies so many binades below the rest, and one line of the second picks it alone.
    OneSmallElement(i32),
    /// The second half of each sum all but undoes the first.
    Cancelling,
    Positive,
    /// Some lines of each are zeros, which no scale brings into range.
    ZeroLines,
    SubnormalInputs,
    SubnormalResults,
    /// The first reaches the largest number, and the second is small.
    HugeInputs,
    /// Sums a few binades short of overflow.
    HugeResults,
    OneInfinity,
    OneNan,
    SmallIntegers,
    /// Integers of 12 bits times small ones.
    WideIntegers,
    /// The first has all 24 bits in use, in this many binades, and the second is the identity.
    Identity(usize),
}

use Data::*;

/// In an order in which ordinary data follows unusual data, as well as the reverse.
const KINDS: [Data; 20] = [
    Ordinary,
    OneNan,
    ScaledLines,
    ScaledDepth,
    SmallIntegers,
    LargeMeetsZero(14),
    Identity(1),
    OneInfinity,
    Positive,
    OneSmallElement(20),
    Cancelling,
    HugeInputs,
    WideIntegers,
    SubnormalInputs,
    ZeroLines,
    LargeMeetsZero(40),
    HugeResults,
    Identity(30),
    SubnormalResults,
    OneSmallElement(70),
];

/// Those on which TF32 keeps its bound: it has no more range than `f32`, and rounds the largest numbers up.
const FAST_KINDS: [Data; 8] =
    [Ordinary, ScaledLines, OneInfinity, ScaledDepth, SmallIntegers, Cancelling, OneNan, Positive];

/// How many kinds of data an emulator replays. Other devices replay all.
const EMULATED_REPLAYS: usize = 5;

pub fn cases() -> Vec<Case> {
    typed::<f32>().into_iter().chain(typed::<Complex32>()).collect()
}

fn typed<T: Field>() -> [Case; 5] {
    let (gemm, name) = (Gemm::of::<T>(), |what: &str| format!("gemm/{}/{what}", T::NAME));
    let ranges = move |context: &Context, dice: &mut Dice| {
        let data = dice.turn(&KINDS);
        // An emulator leaves the side to chance, except for the identity, and tries a third of the complex kinds.
        if context.emulator.is_some() && gemm.dtype.is_complex() && !dice.index.is_multiple_of(3) {
            return Ok(());
        }
        let sides = if context.emulator.is_none() || data == Identity(1) { 2 } else { 1 };
        let first = dice.one_in(2);
        [first, !first].into_iter().take(sides).try_for_each(|swapped| {
            let orders = [(); 3].map(|()| dice.one_in(2));
            run(gemm, context, dice, MathMode::Default, data, swapped, orders)
        })
    };
    let fast = move |context: &Context, dice: &mut Dice| {
        let orders = [(); 3].map(|()| dice.turn(&[false, true]));
        let (data, swapped) = (FAST_KINDS[(dice.index + dice.below(2) * 4) % FAST_KINDS.len()], dice.one_in(2));
        run(gemm, context, dice, MathMode::Fast, data, swapped, orders)
    };
    [
        sweep(name("ranges"), 1, ranges),
        sweep(name("ranges/replayed"), 1, move |context, dice| replay(gemm, context, dice))
            .needs(Need::Gpu)
            .without_twin(),
        sweep(name("fast"), 1, fast).needs(Need::Gpu),
        Case::new(name("fast/effect"), move |context| fast_has_an_effect(gemm, context)).needs(Need::Gpu),
        Case::new(name("positive/large"), long_positive_sums::<T>).needs(Need::RealGpu).needs(Need::Hopper),
    ]
}

/// Aligned operands with no values, for the lines of the first input, those of the second, and the depth.
fn trial(gemm: Gemm, context: &Context, sizes: [usize; 3], swapped: bool, orders: [bool; 3], dice: &mut Dice) -> Trial {
    let operand =
        |((name, role, shape), by_rows)| Operand::with_habit(name, role, shape, Habit::aligned(by_rows), dice);
    let every_plan_with = Need::Hopper.unmet(context.handle.device(), context.handle.engine()).is_none();
    let trial = Trial::new("gemm", gemm.matrices(sizes, swapped).into_iter().zip(orders).map(operand).collect());
    Trial { every_plan_with: every_plan_with.then_some("hopper"), ..trial }
}

fn run(
    gemm: Gemm,
    context: &Context,
    dice: &mut Dice,
    math: MathMode,
    data: Data,
    swapped: bool,
    orders: [bool; 3],
) -> Result<(), Failure> {
    let mut trial = trial(gemm, context, sizes(context, matches!(data, Identity(_))), swapped, orders, dice);
    (trial.title, trial.math) = (format!("gemm on {data:?}, swapped: {swapped}"), math);
    if math == MathMode::Fast {
        trial.every_plan_with = trial.every_plan_with.and(Some("tf32"));
    }
    data.fill(&mut trial.operands, swapped, dice);
    let sums = LazyCell::new(|| products(&trial.operands));
    trial.run(context, dice, &gemm.call, &|after| data.judge(after, &sums, math))
}

/// One graph for each way to run the call, replayed on one kind of data after another.
fn replay(gemm: Gemm, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (swapped, orders) = (dice.one_in(2), [(); 3].map(|()| dice.one_in(2)));
    let trial = trial(gemm, context, sizes(context, context.emulator.is_none()), swapped, orders, dice);
    let kinds = if context.emulator.is_some() || context.quick { &KINDS[..EMULATED_REPLAYS] } else { &KINDS };
    gemm.replay(&trial.handles(context, &gemm.call)?, (&trial.operands, swapped), kinds, dice)
}

/// Some way to run the call must be less accurate than `f32` may be. On a real GPU, the planner's own choice must.
fn fast_has_an_effect(gemm: Gemm, context: &Context) -> Result<(), Failure> {
    let (blas, dice) = (&context.handle, &mut Dice::new(context.seed, 0));
    if blas.engine() == Engine::Native && blas.device().compute_capability() != Some((9, 0)) {
        return Err(Failure::skip("needs cuBLAS or a Hopper GPU"));
    }
    let sizes = if context.emulator.is_some() { [136, 136, 256] } else { [1024, 1024, 512] };
    let mut trial = trial(gemm, context, sizes, false, [true, false, false], dice);
    (trial.math, trial.every_plan_with) = (MathMode::Fast, None);
    Ordinary.fill(&mut trial.operands, false, dice);
    let (sums, mut handles) = (products(&trial.operands), trial.handles(context, &gemm.call)?);
    handles.truncate(if context.emulator.is_some() { usize::MAX } else { 1 });
    for blas in handles {
        let after = trial.execute(&blas, &gemm.call)?;
        Ordinary.judge(&after, &sums, MathMode::Fast)?;
        if Ordinary.judge(&after, &sums, MathMode::Default).is_err() {
            return Ok(());
        }
    }
    Err("Fast is as accurate as Default, so it has not used TF32".into())
}

/// The lines of the two inputs, and the depth.
fn sizes(context: &Context, has_identity: bool) -> [usize; 3] {
    let [first, second, depth] =
        if context.handle.device().raw_context().is_some() { [264, 136, 320] } else { [40, 24, 256] };
    [first, if has_identity { depth } else { second }, depth]
}

impl Pattern for Data {
    fn lines(self, dtype: DType, lines: [usize; 2], depth: usize, dice: &mut Dice) -> [Vec<Complex64>; 2] {
        // The place of whatever is special is often the last, which a search for it is likeliest to miss.
        let special = [lines[0], lines[1], depth].map(|len| if dice.one_in(2) { len - 1 } else { dice.below(len) });
        let mut inputs = [0, 1].map(|side| {
            let values = (0..lines[side] * depth).map(|index| {
                let (line, k) = (index / depth, index % depth);
                self.draw(dtype, side, [line, k], [line == special[side], k == special[2]], dice)
            });
            values.collect::<Vec<_>>()
        });
        if self == Cancelling {
            for (side, factor) in [(0, 1.0), (1, -1.0 - power_of_two(-18))] {
                for (front, back) in inputs[side].chunks_mut(depth).map(|line| line.split_at_mut(depth / 2)) {
                    back.iter_mut().zip(front).for_each(|(back, front)| *back = *front * factor);
                }
            }
        }
        inputs
    }

    fn is_exact(self, _: DType) -> bool {
        matches!(self, SmallIntegers | WideIntegers | Identity(_))
    }

    fn has_zero_mean(self) -> bool {
        matches!(self, Ordinary | ScaledDepth | LargeMeetsZero(_) | OneSmallElement(_) | ZeroLines | SubnormalInputs)
    }
}

impl Data {
    /// An element of the first input (side 0) or of the second.
    fn draw(self, dtype: DType, side: usize, [line, k]: [usize; 2], special: [bool; 2], dice: &mut Dice) -> Complex64 {
        let (any, positive) = (Values::ORDINARY.draw(dtype, dice), Values::Positive.draw(dtype, dice));
        let spread = |index: usize, reach: i32| (index * 37 % (2 * reach as usize + 1)) as i32 - reach;
        let (largest, zero) = (Format::of(dtype).largest(), Complex64::ZERO);
        match (self, side, special) {
            (ScaledLines, ..) => any * power_of_two(spread(line + side, 60)),
            (ScaledDepth, ..) => any * power_of_two([1, -1][side] * spread(k, 40)),
            (LargeMeetsZero(binades), 0, [_, true]) => positive * power_of_two(binades),
            (LargeMeetsZero(_), 1, [_, true]) | (OneSmallElement(_), 1, [true, false]) => zero,
            (OneSmallElement(binades), 0, [true, true]) => positive * power_of_two(-binades),
            (Positive, ..) => positive,
            (ZeroLines, ..) if line % 7 == side => zero,
            (SubnormalInputs, ..) => any * power_of_two([-127, 100][side]),
            (SubnormalResults, ..) => any * power_of_two(-68),
            (HugeInputs, 0, [_, true]) => largest.into(),
            (HugeInputs, ..) => any * [largest, power_of_two(-12)][side],
            (HugeResults, ..) => positive * power_of_two([59, 58][side]),
            (OneInfinity, 0, [true, true]) => f64::NEG_INFINITY.into(),
            (OneNan, 0, [true, true]) => f64::NAN.into(),
            (WideIntegers, 0, _) => Complex64::new((any.re * 4095.0).round(), (any.im * 4095.0).round()),
            (WideIntegers, ..) => Complex64::new((any.re * 2.0).round(), (any.im * 2.0).round()),
            (SmallIntegers, ..) => Values::Integers.draw(dtype, dice),
            (Identity(binades), 0, _) => positive * power_of_two(dice.below(binades) as i32) * dice.pick(&[1.0, -1.0]),
            (Identity(_), ..) => f64::from(line == k).into(),
            _ => any,
        }
    }
}

/// Errors of one sign must not pile up. The worst-case bound would let that pass, so this asks for what rounding to
/// nearest gives with room to spare.
fn long_positive_sums<T: Field>(context: &Context) -> Result<(), Failure> {
    if context.quick {
        return Err(Failure::skip("too large for a quick run"));
    }
    let (blas, dice, side, depth) = (&context.handle, &mut Dice::new(context.seed, 0), 256, 1 << 20);
    let lines =
        [(); 2].map(|()| (0..depth).map(|_| T::from_c64(Values::Positive.draw(T::DTYPE, dice))).collect::<Vec<_>>());
    let expected: Complex64 = lines[0].iter().zip(&lines[1]).map(|(x, y)| x.to_c64() * y.to_c64()).sum();
    let repeated = |line: &[T]| -> Result<Matrix<T>> {
        let line = Vector::from_slice(blas, line)?;
        let mut matrix = Matrix::zeros(blas, depth, side)?;
        blas.copy(line.view().as_matrix(Layout::strided(depth, side, 1, 0))?, &mut matrix)?;
        Ok(matrix)
    };
    let (a, b, mut c) = (repeated(&lines[0])?, repeated(&lines[1])?, Matrix::<T>::zeros(blas, side, side)?);
    blas.matmul(a.t(), &b).store(&mut c)?;
    let allowed = 4.0 * (depth as f64).sqrt() * Format::of(T::DTYPE).unit_roundoff();
    let mut errors = c.to_row_major(blas)?.into_iter().map(|sum| (sum.to_c64() - expected).norm() / expected.norm());
    match errors.find(|error| error.is_nan() || *error > allowed) {
        Some(error) => Err(format!("a sum is off by {error:.2e} of itself, and {allowed:.2e} is allowed").into()),
        None => Ok(()),
    }
}
