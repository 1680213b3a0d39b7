//! Products that memory bounds: batches of tiny ones, tall and skinny ones, and a few columns times a large matrix.

use num_complex::Complex64;
use warpblas::Side;

use super::{Form, Problem, Routine};
use crate::dice::{Dice, sweep};
use crate::routines::MATH_MODES;
use crate::{Case, Context, Failure, Need};

#[derive(Clone, Copy)]
enum Kind {
    /// Many members to a block.
    Tiny,
    /// A block to a member, in one chunk of k or a few.
    Small,
    Tall,
    /// A small c and a long k, which blocks share.
    Deep,
    FewColumns,
}

impl Routine {
    pub(super) fn skinny_cases(self) -> Option<Case> {
        let kinds: &[Kind] = match self.form {
            Form::Batched => &[Kind::Tiny, Kind::Small, Kind::Tiny, Kind::Deep],
            Form::Gemm => &[Kind::Tall, Kind::Deep, Kind::FewColumns],
            Form::RankK(_, 1) => &[Kind::Deep],
            _ => return None,
        };
        let name = format!("{}/{}/thin", self.name, self.dtype);
        Some(
            sweep(name, 3 * kinds.len(), move |context, dice| self.skinny(dice.turn(kinds), context, dice))
                .needs(Need::Ampere),
        )
    }

    fn skinny(self, kind: Kind, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        // Only the kinds are crossed. All else is left to chance.
        let dice = &mut Dice::new(dice.bits(), dice.below(1 << 16));
        // A real GPU has far more blocks to fill.
        let scale = if context.emulator.is_some() || context.quick { 1 } else { 32 };
        let mut side = |most: usize| match dice.below(2) {
            0 => 2 << dice.below(most.ilog2() as usize),
            _ => 2 + dice.below(most - 1),
        };
        let [m, n, k, count] = match kind {
            Kind::Tiny => [side(8), side(8), side(16), side(512) * scale],
            Kind::Small => [side(64), side(64), side(128), 5 * scale],
            Kind::Tall => [(500 + side(512)) * scale, side(32), side(32), 1],
            Kind::Deep => [side(16), side(16), (2000 + side(2048)) * scale.min(8), side(3)],
            Kind::FewColumns => [100 + side(128) * scale.min(8), side(16), 500 + side(512) * scale.min(8), 1],
        };
        let sizes = if dice.one_in(2) { [m, n, k, count] } else { [n, m, k, count] };
        let shapes = self.shapes(Side::Left, sizes, dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], None, dice));
        let mut coefficients = self.coefficients(dice);
        coefficients[0].on_host &= coefficients[0].value() != Complex64::ZERO;
        let (math, every_plan_with) = (dice.pick(&MATH_MODES), Some("skinny"));
        self.run(
            context,
            dice,
            Problem { side: Side::Left, coefficients, matrices, math, plain: false, every_plan_with },
        )
    }
}
