//! Each routine that can multiply `f64` as residues, in any layout and with any coefficients.

use num_complex::Complex64;
use warpblas::MathMode;
use warpblas_core::DType;

use super::{Form, Problem, Routine};
use crate::dice::{Dice, sweep};
use crate::operand::Operand;
use crate::routines::SIDES;
use crate::{Case, Context, Failure, Need};

impl Routine {
    pub(super) fn residues_case(self) -> Option<Case> {
        let is_dense = matches!(self.form, Form::Gemm | Form::Batched | Form::Gemmtr | Form::Symm(_) | Form::RankK(..));
        (is_dense && self.dtype.real() == DType::F64).then(|| {
            let name = format!("{}/{}/residues/any", self.name, self.dtype);
            let trials = move |context: &Context, dice: &mut Dice| {
                let trials = if context.emulator.is_none() { 5 } else { 1 + usize::from(self.form == Form::Gemm) };
                // The shapes' many turns are left to chance.
                (0..trials).try_for_each(|trial| {
                    self.residues(context, &mut Dice::new(dice.bits(), dice.below(1 << 16)), trial)
                })
            };
            sweep(name, 1, trials).needs(Need::Ampere)
        })
    }

    /// The first trial has data that the guard accepts, and the second a zero alpha that only the device knows of.
    fn residues(self, context: &Context, dice: &mut Dice, trial: usize) -> Result<(), Failure> {
        let [m, n, k] = match context.emulator {
            Some(_) => [129 + dice.below(16), 16 + dice.below(16), 128 + dice.below(32)],
            None => [128 + dice.below(420), 16 + dice.below(300), 128 + dice.below(200)],
        };
        let side = if let Form::Symm(_) = self.form { dice.pick(&SIDES) } else { SIDES[0] };
        let shapes = self.shapes(side, [m, n, k, 2], dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], None, dice));
        let [mut alpha, beta] = self.coefficients(dice);
        if trial == 1 || alpha.value() == Complex64::ZERO {
            let value = if trial == 1 { 0.0 } else { -0.75 };
            alpha = Operand::constant("alpha", alpha.shape.dtype, value.into(), dice);
            alpha.on_host = false;
        }
        let (math, every_plan_with) = (MathMode::Default, Some("residues"));
        self.run(
            context,
            dice,
            Problem { side, coefficients: [alpha, beta], matrices, math, plain: trial == 0, every_plan_with },
        )
    }
}
