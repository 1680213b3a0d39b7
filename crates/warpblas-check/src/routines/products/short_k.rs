//! 16-bit products with a short k.

use num_complex::Complex64;
use warpblas::{MathMode, Side};

use super::{Form, Problem, Routine};
use crate::dice::{Dice, sweep};
use crate::operand::Habit;
use crate::{Case, Context, Failure, Need};

impl Routine {
    pub(super) fn short_k_case(self) -> Option<Case> {
        let name = format!("{}/{}/shallow", self.name, self.dtype);
        let case = || sweep(name, 24, move |context, dice| self.short_k(context, dice)).needs(Need::Ampere);
        (self.dtype.is_half() && matches!(self.form, Form::Gemm | Form::Batched)).then(case)
    }

    fn short_k(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        // An aligned c is stored in runs as far as they are whole, and most others an element at a time.
        let habit = dice.turn(&[Some(false), Some(true), None]).map(Habit::aligned);
        // Only that is crossed. All else is left to chance.
        let dice = &mut Dice::new(dice.bits(), dice.below(1 << 16));
        // A real GPU has far more blocks to fill.
        let scale = if context.emulator.is_some() || context.quick { 1 } else { 32 };
        let [long, short, k] = [150, 70, 90].map(|most| 2 + dice.below(most - 1));
        let [long, count] =
            if self.form == Form::Batched { [long, 2 + dice.below(3 * scale)] } else { [long * scale, 1] };
        let sizes = if dice.one_in(2) { [long, short, k, count] } else { [short, long, k, count] };
        // In a misaligned c with 512 rows, and about a power of two of columns, warps take those that are alike.
        let combed = [512 + dice.below(40), (64 << dice.below(4)) - dice.below(16), k.min(20), count.min(2)];
        let misaligned = Habit { padded: dice.one_in(4), shift: dice.below(16), ..Habit::aligned(false) };
        let (sizes, habit) = if dice.one_in(4) { (combed, Some(misaligned)) } else { (sizes, habit) };
        let shapes = self.shapes(Side::Left, sizes, dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], habit.filter(|_| index == 2), dice));
        let mut coefficients = self.coefficients(dice);
        coefficients[0].on_host &= coefficients[0].value() != Complex64::ZERO;
        let (side, math, every_plan_with) = (Side::Left, MathMode::Default, Some("short_k"));
        self.run(context, dice, Problem { side, coefficients, matrices, math, plain: false, every_plan_with })
    }
}
