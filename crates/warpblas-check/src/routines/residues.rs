//! `f64` and complex `f64` on the INT8 tensor cores: data that residues could get wrong, and what the guard does with it.

use num_complex::Complex64;
use warpblas::internal::{forcing, limiting_scratch};
use warpblas::{Field, MathMode, Matrix, Result};
use warpblas_core::DType;

use super::gemm_rig::{Gemm, Pattern, products};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Operand, Values, power_of_two};
use crate::oracle::{Sum, check_bits};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Data {
    Ordinary,
    /// Each line of the first has its own scale from 2^-900 to 2^900, and of the second from 2^-100 to 2^100.
    ScaledLines,
    /// The first is scaled by 2 to one power, and the second to another.
    Scaled(i32, i32),
    /// The first has scales of up to so many binades either way along k, which the second undoes.
    ScaledDepth(i32),
    /// Each element has a scale of its own, from 2^-40 to 2^40.
    WideRanges,
    /// Each line of the first has an element so many binades above the rest, which meets only zeros.
    LargeMeetsZero(i32),
    /// The second half of each sum all but undoes the first.
    Cancelling,
    Positive,
    /// Each line is one element of nearly any size, over and over. The sums are as large as the moduli allow.
    Constant,
    ZeroLines,
    Sparse,
    Triangular,
    OneInfinity,
    OneNan,
    /// Integers of so many bits. With more than 53 in a sum, only residues round it correctly.
    Integers(i32, i32),
    /// Integers near 2^52 meet ones of alternating sign, so that every partial sum of `f64` is exact.
    Differences,
    /// The first has all its bits in use, in this many binades, and each line of the second has a single one.
    Permutation(usize),
    /// Each line of the first is a single integer of 52 bits, which is as large as a scaled element can be.
    Spikes,
    /// The first has tiny imaginary parts and the second none, as in a complex-step derivative.
    ComplexStep,
}

use Data::*;

/// In an order in which ordinary data follows unusual data, as well as the reverse.
const KINDS: [Data; 28] = [
    Ordinary,
    OneNan,
    ScaledLines,
    ScaledDepth(3),
    Integers(30, 30),
    Permutation(1),
    OneInfinity,
    Positive,
    WideRanges,
    Cancelling,
    Scaled(-900, 900),
    Integers(2, 40),
    Scaled(-1030, 1000),
    ZeroLines,
    LargeMeetsZero(6),
    Scaled(1022, -20),
    Permutation(30),
    Scaled(-530, -520),
    Sparse,
    Constant,
    Triangular,
    Scaled(505, 505),
    Differences,
    ScaledDepth(400),
    Spikes,
    LargeMeetsZero(60),
    ComplexStep,
    Integers(2, 2),
];

/// How many kinds of data an emulator replays. Other devices replay all.
const EMULATED_REPLAYS: usize = 4;
const STEP: f64 = 1e-20;
/// The side of the squares that the guard judges.
const CELL: usize = 128;

pub fn cases() -> Vec<Case> {
    typed::<f64>().into_iter().chain(typed::<Complex64>()).map(|case| case.needs(Need::Ampere)).collect()
}

fn typed<T: Field>() -> [Case; 5] {
    let (gemm, name) = (Gemm::of::<T>(), |what: &str| format!("gemm/{}/residues{what}", T::NAME));
    let ranges = move |context: &Context, dice: &mut Dice| {
        let data = dice.turn(&KINDS);
        match context.emulator {
            Some(_) if gemm.dtype.is_complex() && !dice.index.is_multiple_of(2) => Ok(()),
            Some(_) => run(gemm, context, dice, data, [40, 24, 136]),
            None => [[264, 136, 320], [24, 520, 1100]]
                .into_iter()
                .try_for_each(|sizes| run(gemm, context, dice, data, sizes)),
        }
    };
    // Sums of bytes would overflow at 2^17. An emulator goes just beyond one layer of k.
    let deep = move |context: &Context, dice: &mut Dice| match context.emulator {
        Some(_) if context.quick || gemm.dtype.is_complex() => Err(Failure::skip("too large for this run")),
        Some(_) => run(gemm, context, dice, Integers(17, 17), [16, 16, (1 << 14) + 3]),
        None => [Positive, Integers(17, 17), Ordinary]
            .into_iter()
            .try_for_each(|data| run(gemm, context, dice, data, [16, 19, (1 << 17) + 4099])),
    };
    [
        sweep(name(""), 1, ranges),
        sweep(name("/deep"), 1, deep),
        Case::new(name("/replayed"), move |context| replay(gemm, context)),
        Case::new(name("/guard"), move |context| guard_picks_cells(gemm, context)),
        Case::new(name("/handles"), is_kept_from_some_handles::<T>),
    ]
}

/// Operands with no values, for the lines of the first input, those of the second, and the depth.
fn trial(gemm: Gemm, sizes: [usize; 3], swapped: bool, dice: &mut Dice) -> Trial {
    let operands = gemm.matrices(sizes, swapped).map(|(name, role, shape)| Operand::new(name, role, shape, dice));
    // Inputs that repeat their elements could not hold the data.
    let is_plain =
        |operand: &Operand| operand.memory.len() >= operand.shape.rows * operand.shape.cols * gemm.dtype.bytes();
    if !operands.iter().all(is_plain) {
        return trial(gemm, sizes, swapped, dice);
    }
    Trial { every_plan_with: Some("residues"), ..Trial::new("gemm", operands.into()) }
}

fn run(gemm: Gemm, context: &Context, dice: &mut Dice, data: Data, sizes: [usize; 3]) -> Result<(), Failure> {
    let swapped = dice.one_in(2);
    let mut trial = trial(gemm, sizes, swapped, dice);
    (trial.title, trial.math) =
        (format!("gemm on {data:?}, swapped: {swapped}"), dice.pick(&[MathMode::Default, MathMode::Fast]));
    data.fill(&mut trial.operands, swapped, dice);
    let sums = std::cell::LazyCell::new(|| products(&trial.operands));
    // `Fast` must be no less accurate.
    let judge = |after: &[Operand]| data.judge(after, &sums, MathMode::Default);
    if context.emulator.is_some() && sizes[2] > 1000 {
        return Ok(judge(&trial.execute(&forcing(context.handle.clone(), "sm80 residues"), &gemm.call)?)?);
    }
    trial.run(context, dice, &gemm.call, &judge)
}

/// One graph, replayed on one kind of data after another.
fn replay(gemm: Gemm, context: &Context) -> Result<(), Failure> {
    let (blas, dice) = (forcing(context.handle.clone(), "residues"), &mut Dice::new(context.seed, 0));
    let trial = trial(gemm, if context.emulator.is_some() { [24, 16, 128] } else { [520, 24, 300] }, false, dice);
    let kinds = if context.emulator.is_some() || context.quick { &KINDS[1..=EMULATED_REPLAYS] } else { &KINDS };
    gemm.replay(&[blas], (&trial.operands, false), kinds, dice)
}

/// A cell that the guard turns away has the bits of the `f64` kernel, and one that it accepts has others.
fn guard_picks_cells(gemm: Gemm, context: &Context) -> Result<(), Failure> {
    let (dice, is_emulated) = (&mut Dice::new(context.seed, 0), context.emulator.is_some());
    let mut trial = trial(gemm, [3 * CELL + 20, 17, 264], false, dice);
    let blas = context.handle.with_math_mode(MathMode::Default);
    let handles = ["hopper residues", "sm80 residues"].map(|part| forcing(blas.clone(), part));
    let handles = &handles[usize::from(blas.device().compute_capability() != Some((9, 0)))..];
    // The cells in which a row has one huge element, and those that are then turned away.
    let plots: [(&[usize], &[usize]); 3] = [(&[2], &[2]), (&[0, 3], &[0, 1, 2, 3]), (&[], &[])];
    for (spoiled, expected) in &plots[..if is_emulated && gemm.dtype.is_complex() { 2 } else { 3 }] {
        Ordinary.fill(&mut trial.operands, false, dice);
        spoiled
            .iter()
            .for_each(|cell| trial.operands[0].set(At { member: 0, row: cell * CELL + 7, col: 3 }, 1e9.into()));
        // A NaN in its first column leaves all of c to the `f64` kernel.
        let (sums, mut poisoned) = (products(&trial.operands), Trial::new("gemm", trial.operands.clone()));
        poisoned.operands[1].set(At { member: 0, row: 0, col: 0 }, f64::NAN.into());
        for blas in handles {
            let (after, plain) = (trial.execute(blas, &gemm.call)?, poisoned.execute(blas, &gemm.call)?);
            Positive.judge(&after, &sums, MathMode::Default)?;
            if spoiled.len() == 1 {
                check_bits(&trial.execute(&limiting_scratch(blas.clone(), 0), &gemm.call)?[2], &after[2])?;
            }
            let mut differences = [0; 4];
            let differs = |at: At| at.col > 0 && after[2].get(at) != plain[2].get(at);
            after[2].shape.for_each(&mut |at| differences[at.row / CELL] += usize::from(differs(at)));
            if !(0..4).filter(|&cell| differences[cell] == 0).eq(expected.iter().copied()) {
                return Err(
                    format!("with {spoiled:?} spoiled, the cells differ from f64's in {differences:?} places").into()
                );
            }
        }
    }
    Ok(())
}

fn is_kept_from_some_handles<T: Field>(context: &Context) -> Result<(), Failure> {
    let blas = forcing(context.handle.with_math_mode(MathMode::Default), "residues");
    let (a, mut c) = (Matrix::<T>::zeros(&blas, 16, 128)?, Matrix::<T>::zeros(&blas, 16, 16)?);
    let one = T::from_c64(1.0.into());
    for (blas, may) in
        [(blas.with_math_mode(MathMode::Pedantic), false), (blas.with_batch_invariance(true), false), (blas, true)]
    {
        let gemm = blas.explain(|blas| blas.gemm(one, &a, a.t(), one, &mut c))?;
        let syrk = blas.explain(|blas| blas.syrk(one, &a, one, c.view_mut().lower()))?;
        if [&gemm, &syrk].iter().any(|kernels| kernels.iter().any(|kernel| kernel.contains("residues")) != may) {
            return Err(format!("{blas:?} runs {gemm:?} for gemm, and {syrk:?} for syrk").into());
        }
    }
    Ok(())
}

impl Pattern for Data {
    fn lines(self, dtype: DType, lines: [usize; 2], depth: usize, dice: &mut Dice) -> [Vec<Complex64>; 2] {
        [0, 1].map(|side| {
            let lines = lines[side];
            // The place of whatever is special is often the last, which a search for it is likeliest to miss.
            let special = if dice.one_in(2) { lines * depth - 1 } else { dice.below(lines * depth) };
            let draw = |at: usize| self.draw(dtype, side, [at / depth, at % depth], at == special, dice);
            let mut values = Vec::from_iter((0..lines * depth).map(draw));
            for line in values.chunks_mut(depth) {
                let (front, back) = line.split_at_mut(depth / 2);
                match self {
                    Cancelling => {
                        back.iter_mut().zip(front).for_each(|(back, front)| *back = *front * [1.0, -1.0 - 1e-12][side])
                    }
                    Constant => line.fill(line[0]),
                    _ => {}
                }
            }
            values
        })
    }

    fn is_exact(self, dtype: DType) -> bool {
        // Some complex kernels add the terms in another order, in which differences are not exact.
        matches!(self, Integers(..) | Permutation(_) | Spikes) || (self == Differences && !dtype.is_complex())
    }

    fn has_zero_mean(self) -> bool {
        matches!(
            self,
            Ordinary
                | Scaled(-900 | -1030, _)
                | ScaledDepth(_)
                | WideRanges
                | LargeMeetsZero(_)
                | ZeroLines
                | Sparse
                | Triangular
        )
    }

    fn check_more(self, c: &Operand, depth: usize, sum: &dyn Fn(At) -> Sum) -> Result<(), String> {
        let mut worst = 0f64;
        if self == ComplexStep {
            c.shape.for_each(&mut |at| worst = worst.max((c.get(at).im - sum(at).rounded().im).abs()));
        }
        if worst > STEP * (depth * depth) as f64 * f64::EPSILON {
            return Err(format!("an imaginary part is off by {worst:.2e}"));
        }
        Ok(())
    }
}

impl Data {
    /// An element of the first input (side 0) or of the second.
    fn draw(self, dtype: DType, side: usize, [line, k]: [usize; 2], is_special: bool, dice: &mut Dice) -> Complex64 {
        let (any, positive) = (Values::ORDINARY.draw(dtype, dice), Values::Positive.draw(dtype, dice));
        let spread = |index: usize, reach: i32| (index * 437 % (2 * reach as usize + 1)) as i32 - reach;
        let whole = |value: Complex64, bits: i32| {
            Complex64::new((value.re * power_of_two(bits)).round(), (value.im * power_of_two(bits)).round())
        };
        match (self, side) {
            (ScaledLines, _) => any * power_of_two(spread(line, [900, 100][side])),
            (Scaled(first, second), _) => any * power_of_two([first, second][side]),
            (ScaledDepth(reach), _) => any * power_of_two([1, -1][side] * spread(k, reach)),
            (WideRanges, _) => any * power_of_two(dice.below(81) as i32 - 40),
            (LargeMeetsZero(binades), _) if k == 5 => positive * [power_of_two(binades), 0.0][side],
            (Positive, _) => positive,
            (ZeroLines, _) if line % 7 == side => Complex64::ZERO,
            (Sparse, _) if !dice.one_in(12) => Complex64::ZERO,
            (Triangular, 0) if k > line => Complex64::ZERO,
            (OneInfinity, 0) if is_special => f64::NEG_INFINITY.into(),
            (OneNan, 0) if is_special => f64::NAN.into(),
            (Integers(first, second), _) => whole(any, [first, second][side]),
            (Differences, 0) => whole(any, 20) + power_of_two(52),
            (Differences, _) => [1.0, -1.0][k % 2].into(),
            (Permutation(binades), 0) => positive * power_of_two(dice.below(binades) as i32) * dice.pick(&[1.0, -1.0]),
            (Permutation(_), _) => f64::from(k == line * 7 % 128).into(),
            (Spikes, 0) => {
                if k == line % 128 {
                    whole(positive, 52)
                } else {
                    Complex64::ZERO
                }
            }
            (Spikes, _) => whole(positive, 9),
            (ComplexStep, _) => Complex64::new(any.re, any.im * [STEP, 0.0][side]),
            _ => any,
        }
    }
}
