//! Routines that turn vectors into one value.

use num_complex::Complex64;
use warpblas::{DeviceScalar, Element, Handle, Result};
use warpblas_core::DType;

use super::all;
use crate::dice::{Dice, sweep};
use crate::operand::{At, Format, Operand, Placed, Role, Shape, Values, power_of_two};
use crate::oracle::{Bound, Lines, Sum};
use crate::trial::Trial;
use crate::{Case, Context, Failure};

/// What stands for the index of nothing.
const NO_INDEX: f64 = -1.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Routine {
    Dot,
    Dotc,
    Dsdot,
    Sum,
    Asum,
    Nrm2,
    Iamax,
    Iamin,
}

/// Calls a routine with x, y and its result: the twin that returns it, if the result is on the host.
type Call = fn(&Handle, Routine, &mut [Placed<'_>; 3]) -> Result<()>;

pub fn cases<T: Element>() -> Vec<Case> {
    cases_of(T::DTYPE, call::<T>)
}

fn cases_of(dtype: DType, call: Call) -> Vec<Case> {
    use Routine::*;
    let routines = [Dot, Dotc, Dsdot, Sum, Asum, Nrm2, Iamax, Iamin].into_iter();
    let case = |routine: Routine| {
        let name = format!("{routine:?}/{dtype}").to_lowercase();
        sweep(name, 48, move |context, dice| routine.run(context, dice, dtype, call))
    };
    routines.filter(|&routine| routine != Dsdot || dtype == DType::F32).map(case).collect()
}

fn call<T: Element>(blas: &Handle, routine: Routine, [x, y, result]: &mut [Placed<'_>; 3]) -> Result<()> {
    let index = |index: Option<usize>| Complex64::from(index.map_or(NO_INDEX, |index| index as f64));
    if result.operand.on_host {
        result.returned.push(match routine {
            Routine::Dot => blas.dot::<T>(x.vector()?, y.vector()?)?.to_c64(),
            Routine::Dotc => blas.dotc::<T>(x.vector()?, y.vector()?)?.to_c64(),
            Routine::Dsdot => blas.dsdot(x.vector()?, y.vector()?)?.into(),
            Routine::Sum => blas.sum::<T>(x.vector()?)?.to_c64(),
            Routine::Asum => blas.asum::<T>(x.vector()?)?.to_c64(),
            Routine::Nrm2 => blas.nrm2::<T>(x.vector()?)?.to_c64(),
            Routine::Iamax => index(blas.iamax::<T>(x.vector()?)?),
            Routine::Iamin => index(blas.iamin::<T>(x.vector()?)?),
        });
        return Ok(());
    }
    match routine {
        Routine::Dot => blas.dot_into::<T>(x.vector()?, y.vector()?, result.scalar_mut()?),
        Routine::Dotc => blas.dot_into::<T>(x.vector()?.conj(), y.vector()?, result.scalar_mut()?),
        Routine::Dsdot => blas.dsdot_into(x.vector()?, y.vector()?, result.scalar_mut()?),
        Routine::Sum => blas.sum_into::<T>(x.vector()?, result.scalar_mut()?),
        Routine::Asum => blas.asum_into::<T>(x.vector()?, result.scalar_mut()?),
        Routine::Nrm2 => blas.nrm2_into::<T>(x.vector()?, result.scalar_mut()?),
        Routine::Iamax | Routine::Iamin => {
            // No vector holds integers, so an index goes through a scalar of its own.
            let mut found = DeviceScalar::new(blas, u64::MAX)?;
            match routine {
                Routine::Iamax => blas.iamax_into::<T>(x.vector()?, &mut found)?,
                _ => blas.iamin_into::<T>(x.vector()?, &mut found)?,
            }
            result.returned.push(index(Some(found.get(blas)? as usize)));
            Ok(())
        }
    }
}

impl Routine {
    fn run(self, context: &Context, dice: &mut Dice, dtype: DType, call: Call) -> Result<(), Failure> {
        let (on_host, format) = (dice.turn(&[true, false]), Format::of(dtype));
        let len = match dice.turn(&[0, 1, 2]) {
            _ if dice.index < 2 => 0,
            0 => dice.size(600),
            1 => 8 * dice.size(600) + dice.below(3),
            // Enough for several blocks, which on a real GPU have several tiles each.
            _ if context.handle.device().raw_context().is_some() && dice.index == 4 => 3_000_001,
            _ => dice.size(600) * dice.pick(&[64, 1024]) / dtype.bytes() + dice.below(3),
        };
        let is_dot = matches!(self, Self::Dot | Self::Dotc | Self::Dsdot);
        let [mut x, mut y] = [("x", len), ("y", if is_dot { len } else { 0 })].map(|(name, len)| {
            let shape = Shape { conjugated: dtype.is_complex() && dice.one_in(3), ..Shape::new(dtype, len, 1) };
            Operand::new(name, Role::Input, shape, dice)
        });
        let huge = Values::Within(format.largest() / (4 * len + 4) as f64);
        let (tiny, spoiled) = (Values::Within(format.smallest_normal()), Values::Spoiled(len / 2 + 1));
        let values =
            dice.turn(&[Values::Integers, Values::ORDINARY, spoiled, Values::Positive, Values::Wide, tiny, huge]);
        x.fill(values, dice);
        y.fill(if values == huge { Values::ORDINARY } else { values }, dice);

        let result = match self {
            Self::Dot | Self::Dotc | Self::Sum => dtype.scalar(),
            Self::Asum | Self::Nrm2 => dtype.real(),
            Self::Dsdot | Self::Iamax | Self::Iamin => DType::F64,
        };
        let expected = self.expected(&x, &y, on_host);
        // An index is exact, and so is a sum of small integers in any order: that shows one missing term in a long sum.
        let is_exact = matches!(self, Self::Iamax | Self::Iamin)
            || (values == Values::Integers && self != Self::Nrm2 && expected.size < 1e7);
        let bound = if is_exact {
            Bound::exact(result)
        } else {
            Bound::new(result, if dtype.is_complex() && !result.is_complex() { 2 * len } else { len })
        };
        let mut result = Operand::new("the result", Role::Output, Shape::new(result, 1, 1), dice);
        result.on_host = on_host;
        let trial = Trial::new(format!("{self:?}, values {values:?}"), vec![x, y, result]);
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| call(blas, self, all(placed));
        trial.run(context, dice, &invoke, &|after| bound.check("the result", expected, after[2].value()))
    }

    fn expected(self, x: &Operand, y: &Operand, on_host: bool) -> Sum {
        let (dtype, first) = (x.shape.dtype, At::default());
        let elements = (0..x.shape.rows).map(|row| x.stored(At { row, ..first }));
        let parts = elements.clone().flat_map(|element| [element.re.abs(), element.im.abs()]);
        let total = |terms: &mut dyn Iterator<Item = Sum>| terms.fold(Sum::default(), |sum, term| sum + term);
        match self {
            Self::Dot => Lines::columns(x).product(&Lines::columns(y), first),
            Self::Dotc => Lines::columns(x).conj().product(&Lines::columns(y), first),
            Self::Dsdot => Lines::columns(x).widened(DType::F64).product(&Lines::columns(y), first),
            Self::Sum => total(&mut elements.map(Sum::of)),
            Self::Asum => total(&mut parts.map(|part| Sum::of(part.into()))),
            Self::Nrm2 => {
                let scale = match parts.clone().fold(0.0, f64::max) {
                    ..1e-100 => power_of_two(700),
                    1e100.. => power_of_two(-700),
                    _ => 1.0,
                };
                let mut squares = parts.map(|part| Complex64::from(part * scale)).map(|part| Sum::product(part, part));
                Sum::of((total(&mut squares).rounded().re.sqrt() / scale).into())
            }
            Self::Iamax | Self::Iamin => {
                let (format, sign) = (Format::of(dtype.real()), if self == Self::Iamax { 1.0 } else { -1.0 });
                let sizes = elements.map(|element| sign * format.round(element.re.abs() + element.im.abs()));
                let extreme = sizes.clone().fold(f64::NEG_INFINITY, f64::max);
                let index =
                    sizes.clone().position(f64::is_nan).or_else(|| sizes.clone().position(|size| size == extreme));
                Sum::of(index.map_or(if on_host { NO_INDEX } else { 0.0 }, |index| index as f64).into())
            }
        }
    }
}
