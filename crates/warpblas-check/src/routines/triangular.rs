//! Products and solves in place with a triangular matrix.

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::{Field, Handle, MathMode, Result, Side};
use warpblas_core::{DType, Mirror};

use super::{MATH_MODES, SIDES, all, is_sampled, volume};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Operand, Placed, Role, STORAGES, Shape, Values};
use crate::oracle::{Bound, Lines, Sum};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Up to this order, the rounding errors that an ill-conditioned triangle magnifies stay finite in `f32`.
const MOST_ILL_CONDITIONED: usize = 160;

/// Calls a routine with alpha, a and b.
type Call = fn(&Handle, Side, &mut [Placed<'_>; 3]) -> Result<()>;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Vector,
    Matrix,
    Batch,
}

#[derive(Clone, Copy)]
struct Routine {
    name: &'static str,
    dtype: DType,
    target: Target,
    solves: bool,
    call: Call,
}

pub fn cases<T: Field>() -> Vec<Case> {
    let routines: [(_, _, _, Call); 5] = [
        ("trsm", Target::Matrix, true, |blas, side, [alpha, a, b]| {
            blas.trsm::<T>(side, alpha.scalar()?, a.triangle()?, b.matrix_mut()?)
        }),
        ("trmm", Target::Matrix, false, |blas, side, [alpha, a, b]| {
            blas.trmm::<T>(side, alpha.scalar()?, a.triangle()?, b.matrix_mut()?)
        }),
        ("trsm_batched", Target::Batch, true, |blas, side, [alpha, a, b]| {
            blas.trsm_batched::<T>(side, alpha.scalar()?, a.triangles()?, b.batch_mut()?)
        }),
        ("trsv", Target::Vector, true, |blas, _, [_, a, x]| blas.trsv::<T>(a.triangle()?, x.vector_mut()?)),
        ("trmv", Target::Vector, false, |blas, _, [_, a, x]| blas.trmv::<T>(a.triangle()?, x.vector_mut()?)),
    ];
    routines
        .into_iter()
        .flat_map(|(name, target, solves, call)| Routine { name, dtype: T::DTYPE, target, solves, call }.cases())
        .collect()
}

impl Routine {
    fn cases(self) -> Vec<Case> {
        let name = format!("{}/{}", self.name, self.dtype);
        let large =
            sweep(format!("{name}/large"), 1, move |context, dice| self.large(context, dice)).needs(Need::RealGpu);
        let any = sweep(name, 64, move |context, dice| self.any(context, dice));
        if self.target == Target::Batch { vec![any] } else { vec![large, any] }
    }

    fn any(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let volume = volume(context, self.dtype);
        let (most, volume) = match self.target {
            Target::Vector => ([600, 1, 1], volume / 8),
            Target::Matrix => ([300, 300, 1], volume),
            Target::Batch => ([140, 40, 300], volume / 8),
        };
        let sizes = loop {
            let sizes @ [order, others, count] = dice.sizes(most, volume);
            if order * order * others.max(1) * count <= volume {
                break sizes;
            }
        };
        self.run(context, dice, sizes, false)
    }

    fn large(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let sizes = if self.target == Target::Vector { [3100, 1, 1] } else { [2100, 1030, 1] };
        self.run(context, &mut super::for_large(context, dice)?, sizes, true)
    }

    fn run(
        self,
        context: &Context,
        dice: &mut Dice,
        [order, others, count]: [usize; 3],
        is_large: bool,
    ) -> Result<(), Failure> {
        let (dtype, is_vector) = (self.dtype, self.target == Target::Vector);
        let shape = |rows, cols| Shape {
            batch: (self.target == Target::Batch).then_some(count),
            ..Shape::new(dtype, rows, cols)
        };
        let side = if is_vector { Side::Left } else { dice.turn(&SIDES) };
        let a = if is_vector { shape(order, order).stored(dice.turn(&STORAGES), dice) } else { shape(order, order) };
        let a = Shape { unit_diagonal: dice.turn(&[false, true]), ..a.halved(Mirror::None, dice).viewed(dice) };
        let b = if side == Side::Left { shape(order, others) } else { shape(others, order) };
        let mut a = Operand::new("a", Role::Input, a, dice);
        let mut b = Operand::new(
            if is_vector { "x" } else { "b" },
            Role::Output,
            Shape { transposed: dice.one_in(2), ..b },
            dice,
        );
        let (alpha, math) = match is_vector || is_large {
            true => (Operand::constant("alpha", dtype, Complex64::ONE, dice), MathMode::Default),
            false => (Operand::coefficient("alpha", dtype, 12, dice), dice.pick(&MATH_MODES)),
        };

        let is_ill = self.solves && order <= MOST_ILL_CONDITIONED && dice.one_in(3);
        let mut values = [Values::ORDINARY; 2];
        if !self.solves && !is_large && !a.shape.unit_diagonal {
            let [for_a, for_b, _] = Values::for_product(dtype, order, false, dice);
            values = [for_a, for_b];
        }
        if alpha.value() != Complex64::ZERO {
            a.fill(values[0], dice);
            b.fill(values[1], dice);
            if self.solves {
                make_regular(&mut a, is_ill, dice);
            }
            if is_ill {
                // With a solution this small, multiplying by an inverse would leave a large residual.
                let factors = factors(side, &a, &b);
                b.fill_with(&mut |at| factors.0.product(&factors.1, at).rounded());
            }
        }

        let zero_mean = !self.solves && values == [Values::ORDINARY; 2];
        let bound = Bound::for_product(dtype, order, math, !context.handle.device().is_cpu(), zero_mean);
        let title = format!(
            "{} with a on the {side:?}, values {values:?}{}",
            self.name,
            if is_ill { ", ill-conditioned" } else { "" }
        );
        let trial = Trial { math, ..Trial::new(title, vec![alpha, a, b]) };
        let [alpha, a, b] = &trial.operands[..] else { unreachable!() };
        let (alpha, sampled) = (alpha.value(), |at| is_sampled(b.shape.rows, b.shape.cols, order, at));
        let given = LazyCell::new(|| factors(side, a, b));
        trial.run(context, dice, &|blas, placed| (self.call)(blas, side, all(placed)), &|after| {
            if !self.solves || alpha == Complex64::ZERO {
                return bound
                    .check_all(&after[2], &|at| sampled(at).then(|| given.0.product(&given.1, at).times(alpha)));
            }
            let (left, right) = factors(side, a, &after[2]);
            bound.check_residual(&after[2], &|at| {
                sampled(at).then(|| left.product(&right, at) + Sum::of(b.get(at)).times(-alpha))
            })
        })
    }
}

fn factors(side: Side, a: &Operand, b: &Operand) -> (Lines, Lines) {
    if side == Side::Left { (Lines::rows(a), Lines::columns(b)) } else { (Lines::rows(b), Lines::columns(a)) }
}

/// Keeps the diagonal away from zero. Unless the rest shrinks too, the condition grows exponentially with the order.
fn make_regular(a: &mut Operand, is_ill: bool, dice: &mut Dice) {
    let (dtype, [below, above]) = (a.shape.dtype, a.shape.diagonals);
    let terms = (below + above).min(a.shape.rows).max(1) as f64;
    // Along a band, growth compounds over the whole order, so its diagonal must dominate.
    let rest = Values::Within(if is_ill {
        0.7
    } else if below + above < a.shape.rows {
        0.4 / terms
    } else {
        0.7 / terms.sqrt()
    });
    a.fill_with(&mut |At { row, col, .. }| match row == col {
        true => Values::Positive.draw(dtype, dice) * dice.pick(&[1.0, -1.0]),
        false => rest.draw(dtype, dice),
    });
}
