//! Products whose inputs are repacked for Hopper's tensor cores, as `f32` always is.

use num_complex::Complex64;
use warpblas::{Handle, MathMode, Side};
use warpblas_core::DType;

use super::{Form, Problem, Routine};
use crate::dice::{Dice, Style, sweep};
use crate::operand::{At, Habit, Operand, Placed, Role, Shape, Values, power_of_two};
use crate::oracle::{Bound, Lines, check_exact};
use crate::routines::{SIDES, all};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Inputs on which splitting an `f32` into 16-bit pieces could go wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Data {
    /// Rows of a and columns of b scaled by 2^-60 to 2^60.
    ScaledLines,
    /// The second half of each sum all but undoes the first.
    Cancelling,
    Integers,
    /// Every exponent, subnormal ones too, times the identity.
    Identity,
    /// Positive, so that truncation piles up, and so deep that k is cut into panels.
    Deep,
    /// One infinity, which a few warps must leave to the portable kernel while the others go on.
    OneInfinity,
}

impl Routine {
    pub(super) fn repacked_cases(self) -> Vec<Case> {
        let is_level_3 =
            matches!(self.form, Form::Gemm | Form::Batched | Form::Gemmtr | Form::Symm(_) | Form::RankK(..));
        let name = |what: &str| format!("{}/{}/{what}", self.name, self.dtype);
        let mut cases = Vec::new();
        if is_level_3 && self.dtype.real() == DType::F32 {
            let trials = if self.form == Form::Gemm { 4 } else { 2 };
            cases.push(sweep(name("repacked"), trials, move |context, dice| self.repacked(context, dice)));
        }
        if self.form == Form::Gemm && self.dtype.real() == DType::F32 && !self.dtype.is_half() {
            cases.push(sweep(name("hard_data"), 1, move |context, dice| self.hard(context, dice)));
        }
        cases.into_iter().map(|case| case.needs(Need::Hopper)).collect()
    }

    /// Any layout, in sizes that make several panels when a trial is repeated with the least scratch.
    fn repacked(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        // Only gemm's input orders are crossed, since each pair has a kernel. All else is left to chance.
        let crossed = (self.form == Form::Gemm).then(|| [dice.turn(&[false, true]), dice.turn(&[false, true])]);
        let dice = &mut Dice::new(dice.bits(), dice.below(1 << 16));
        dice.style = Style::Wild;
        let (side, k) = (dice.pick(&SIDES), dice.pick(&[128, 128, 131]));
        let sizes = match self.form {
            Form::Gemm => dice.pick(&[[257, 260, k, 1], [270, 21, k, 1], [70, 259, k, 1]]),
            Form::Batched => [30 + dice.below(50), 70, k, 3],
            Form::Symm(_) => [133, 20, 133, 1],
            Form::RankK(_, 1) if self.dtype != DType::C32 => [259, 0, k, 1],
            _ => [70, 0, k, 1],
        };
        let side = if let Form::Symm(_) = self.form { side } else { Side::Left };
        let shapes = self.shapes(side, sizes, dice);
        let matrices = [0, 1, 2].map(|index| {
            let habit = Habit::draw(&shapes[index], if index == 2 { Role::Output } else { Role::Input }, dice);
            let habit = crossed.map_or(Habit { shift: 1, ..habit }, |[a, b]| Habit {
                shift: 1,
                ..Habit::aligned([a, b, true][index] != shapes[index].transposed)
            });
            self.matrix(index, shapes[index], Some(habit), dice)
        });
        let mut coefficients = self.coefficients(dice);
        coefficients[0].on_host &= coefficients[0].value() != Complex64::ZERO;
        let problem = Problem {
            side,
            coefficients,
            matrices,
            math: MathMode::Default,
            plain: false,
            every_plan_with: Some("hopper_128x128"),
        };
        self.run(context, dice, problem)
    }

    fn hard(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        use Data::*;
        let data = dice.turn(&[ScaledLines, Cancelling, Integers, Identity, Deep, OneInfinity]);
        let deep = if context.emulator.is_some() || context.quick { 8200 } else { 1 << 20 };
        let [m, n, k] = if data == Deep { [2, 3, deep] } else { [140, 128, 128] };
        let [mut a, mut b, c] = [(0, m, k), (1, k, n), (2, m, n)].map(|(index, rows, cols)| {
            self.matrix(index, Shape::new(self.dtype, rows, cols), Some(Habit::aligned(dice.one_in(2))), dice)
        });
        let values = match data {
            Integers => Values::Integers,
            Deep => Values::Positive,
            _ => Values::ORDINARY,
        };
        a.fill(values, dice);
        b.fill(values, dice);
        let (plain_a, plain_b) = (a.clone(), b.clone());
        let scale = |line: usize| power_of_two((line * 37 % 121) as i32 - 60);
        match data {
            ScaledLines => {
                a.fill_with(&mut |at| plain_a.get(at) * scale(at.row));
                b.fill_with(&mut |at| plain_b.get(at) * scale(at.col));
            }
            Cancelling => {
                a.fill_with(&mut |at| plain_a.get(At { col: at.col % (k / 2), ..at }));
                let sign = |row: usize| if row < k / 2 { 1.0 } else { -1.0 - power_of_two(-18) };
                b.fill_with(&mut |at| plain_b.get(At { row: at.row % (k / 2), ..at }) * sign(at.row));
            }
            Identity => {
                a.fill_with(&mut |at| plain_a.get(at) * power_of_two(2 * at.row as i32 - 152));
                b.fill_with(&mut |at| f64::from(at.row == at.col).into());
            }
            OneInfinity => a.set(At { member: 0, row: 70, col: 3 }, f64::INFINITY.into()),
            Integers | Deep => (),
        }

        let [alpha, beta] = [("alpha", 1.0), ("beta", 0.0)]
            .map(|(name, value)| Operand::constant(name, self.dtype, value.into(), dice));
        let (rows, columns) = (Lines::rows(&a), Lines::columns(&b));
        let trial = Trial {
            every_plan_with: Some("hopper"),
            ..Trial::new(format!("gemm on {data:?}"), vec![alpha, a, b, beta, c])
        };
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| (self.call)(blas, Side::Left, all(placed));
        trial.run(context, dice, &invoke, &|after| match data {
            Integers | Identity => check_exact(&after[4], &|at| rows.product(&columns, at).rounded() + Complex64::ZERO),
            _ => Bound::new(self.dtype, k).check_all(&after[4], &|at| Some(rows.product(&columns, at))),
        })
    }
}
