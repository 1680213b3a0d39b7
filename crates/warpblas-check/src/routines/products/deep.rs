//! Deep products into small triangles, whose k may be cut into parts. Those into whole matrices are with `matmul`'s.

use warpblas::Side;
use warpblas_core::{DType, Mirror};

use super::{Form, Problem, Routine};
use crate::dice::{Dice, sweep};
use crate::routines::MATH_MODES;
use crate::{Case, Context, Failure};

impl Routine {
    pub(super) fn deep_case(self) -> Option<Case> {
        let name = format!("{}/{}/deep", self.name, self.dtype);
        // Each kind of triangle, and one update of two terms.
        let is_typical = match self.form {
            Form::RankK(Mirror::Hermitian, 1) => self.dtype.is_complex(),
            Form::RankK(Mirror::Symmetric, terms) => terms == 1 || self.dtype == DType::F32,
            _ => false,
        };
        is_typical.then(|| {
            sweep(name, 1, move |context, dice| {
                let trials = if context.handle.device().raw_context().is_none() { 1 } else { 4 };
                // The shapes' many turns are left to chance.
                (0..trials).try_for_each(|_| self.deep(context, &mut Dice::new(dice.bits(), dice.below(1 << 16))))
            })
        })
    }

    fn deep(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let [order, depth] = match context.handle.device().raw_context() {
            Some(_) => dice.pick(&[[16, 40_000], [67, 8200], [136, 4096]]),
            None => [dice.pick(&[9, 16]), dice.pick(&[1024, 1100])],
        };
        let shapes = self.shapes(Side::Left, [order, order, depth, 1], dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], None, dice));
        let (coefficients, math) = (self.coefficients(dice), dice.pick(&MATH_MODES));
        let problem = Problem { side: Side::Left, coefficients, matrices, math, plain: true, every_plan_with: None };
        self.run(context, dice, problem)
    }
}
