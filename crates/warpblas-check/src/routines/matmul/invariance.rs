//! In the batch-invariant mode, a part of a product has the same bits when it is computed alone.

use warpblas::Result;

use super::kinds::Kind;
use super::problem::{Addend, Bias, C, Options, Problem, Scales};
use crate::dice::Dice;
use crate::operand::{At, Habit, Operand, Placed, Values};
use crate::oracle::check_bits;
use crate::routines::all;
use crate::{Context, Failure};

/// The whole is deep enough for k to be cut, and the parts thin enough for any kernel that is meant for vectors.
pub fn parts_of_a_product(kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let is_fused = dice.turn(&[false, true]);
    let plain = Options { addend: Addend::Output, ..Options::default() };
    let options = Options { invariant: true, ..if is_fused { Options::draw(kind.types[2], dice) } else { plain } };
    let [m, n, k] = match context.handle.device().raw_context() {
        Some(_) => dice.pick(&[[300, 520, 2100], [130, 70, 9000], [1100, 1030, 600]]),
        None => [66 + dice.below(8), 20 + dice.below(40), if is_fused { 70 } else { 270 }],
    };
    let batch = dice.one_in(3).then_some(2);
    let mut whole = Problem::new(kind, options, [m, n, k], batch, None, dice);
    whole.fix("alpha", 768.0, dice);
    whole.fill([Values::ORDINARY, Values::ORDINARY, Values::Within(1.0 / 1024.0)], dice);
    cancel(&mut whole);
    let result = execute(context, &whole, false)?;

    for [rows, cols] in [[1, n], [m, 1], [dice.pick(&[2, 17, 64]), dice.pick(&[n, 3, 16])]] {
        let count = dice.pick(&[None, None, batch]);
        let member = if count.is_none() { dice.below(batch.unwrap_or(1)) } else { 0 };
        let corner = At { member, row: dice.below(m - rows + 1), col: dice.below(n - cols + 1) };
        let mut part = Problem::new(kind, options, [rows, cols, k], count, None, dice);
        part.trial.math = whole.trial.math;
        copy_part(&whole, corner, &mut part, dice);

        let actual = execute(context, &part, !is_fused)?;
        let mut expected = actual.clone();
        expected.fill_with(&mut |at| result.get(moved(at, corner)));
        check_bits(&actual, &expected).map_err(|text| {
            let [operands, others] =
                [&part, &whole].map(|problem| problem.operands().each_ref().map(Operand::to_string));
            let (operands, others, math) = (operands.join("\n  "), others.join("\n  "), whole.trial.math);
            format!("{text}\nwith {options:?} and {math:?} math, alone:\n  {operands}\nand at {corner} in:\n  {others}")
        })?;
    }
    Ok(())
}

/// Makes the sums of most columns cancel. What is left is their rounding errors, which tell one order of summing from
/// another even in a 16-bit output.
fn cancel(problem: &mut Problem) {
    let [_, a, b, ..] = problem.operands_mut();
    let (left, right, half) = (a.clone(), b.clone(), (a.shape.cols / 2 - 1) | 1);
    a.fill_with(&mut |at| left.get(At { col: at.col % half, ..at }));
    b.fill_with(&mut |at| {
        let sign = if at.col % 4 == 3 { 1.0 } else { [1.0, -1.0, 0.0][at.row / half] };
        right.get(At { row: at.row % half, ..at }) * sign
    });
}

/// Gives `part` the values that make it the block of `whole` from `corner` on.
fn copy_part(whole: &Problem, corner: At, part: &mut Problem, dice: &mut Dice) {
    let (At { row, col, .. }, options) = (corner, whole.options);
    let from = |row| At { row, ..At::default() };
    let scales = |side: usize, first| from(if options.scales[side] == Some(Scales::PerLine) { first } else { 0 });
    let bias = from(if options.bias == Some(Bias::Rows) { row } else { col });
    let [a, b] = [At { col: 0, ..corner }, At { row: 0, ..corner }];
    let corners = [from(0), a, b, from(0), corner, corner, scales(0, row), scales(1, col), bias];
    for ((operand, source), corner) in part.operands_mut().iter_mut().zip(whole.operands()).zip(corners) {
        if operand.placement.repeats() || operand.placement.stride == Some(0) {
            // Such a layout cannot hold these values.
            *operand = Operand::with_habit(operand.name, operand.role, operand.shape, Habit::aligned(false), dice);
        }
        operand.on_host = source.on_host;
        operand.fill_with(&mut |at| source.get(moved(at, corner)));
    }
}

fn moved(at: At, corner: At) -> At {
    At { member: corner.member + at.member, row: corner.row + at.row, col: corner.col + at.col }
}

/// c as the call leaves it.
fn execute(context: &Context, problem: &Problem, prefers_classical: bool) -> Result<Operand> {
    let blas = context.handle.with_math_mode(problem.trial.math);
    let call = problem.kind.classical.filter(|_| prefers_classical).unwrap_or(problem.kind.call);
    let mut placed =
        problem.operands().iter().map(|operand| Placed::upload(&blas, operand)).collect::<Result<Vec<_>>>()?;
    call(&blas, problem.options, all(&mut placed))?;
    placed[C].download(&blas)
}
