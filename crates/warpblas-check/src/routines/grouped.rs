//! Grouped products, with sizes from the host and with any ends at all from the device.

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::{Element, Groups, Handle, MathMode, Result};
use warpblas_core::DType;

use super::{MATH_MODES, all, for_large, is_sampled, volume};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Habit, Operand, Placed, Role, Shape, Values};
use crate::oracle::{Bound, Lines, Sum};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Takes the sizes if they are on the host, and alpha, a, b, beta, c and the ends.
type Call = fn(&Handle, Option<&[usize]>, &mut [Placed<'_>; 6]) -> Result<()>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ends {
    OnHost,
    /// In order, up to the last row.
    Tidy,
    /// In order, with rows left over.
    Short,
    /// Decreasing, negative or beyond the last row as well.
    Wild,
}

pub(super) const ENDS: [Ends; 4] = [Ends::OnHost, Ends::Tidy, Ends::Short, Ends::Wild];

#[derive(Clone, Copy)]
struct Routine {
    dtype: DType,
    call: Call,
}

pub fn cases<T: Element>() -> Vec<Case> {
    let call: Call = |blas, sizes, [alpha, a, b, beta, c, ends]| {
        let groups = sizes.map_or(Groups::from_ends(ends.vector::<i32>()?), Groups::from_sizes);
        blas.gemm_grouped::<T>(groups, alpha.scalar()?, a.matrix()?, b.batch()?, beta.scalar()?, c.matrix_mut()?)
    };
    Routine { dtype: T::DTYPE, call }.cases()
}

impl Routine {
    fn cases(self) -> Vec<Case> {
        let case = |what: &str, trials, run: fn(Self, &Context, &mut Dice) -> Result<(), Failure>| {
            sweep(format!("gemm_grouped/{}{what}", self.dtype), trials, move |context, dice| run(self, context, dice))
        };
        let mut cases = vec![case("", 20, Self::any)];
        if self.dtype.is_half() || self.dtype == DType::F64 {
            cases.push(case("/aligned", 1, Self::aligned).needs(Need::Ampere));
        }
        cases.push(case("/large", 2, Self::large).needs(Need::RealGpu));
        cases
    }

    fn any(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let ends = dice.turn(&ENDS);
        let [rows, n, k] = dice.sizes([400, 140, 140], volume(context, self.dtype) / 16);
        let count = if dice.one_in(5) && n * k <= 1024 { 70 } else { 1 + dice.below(6) };
        self.run(context, dice, ends, [rows, n, k, count], None)
    }

    /// Each order of aligned matrices, in groups that start anywhere in a tile.
    fn aligned(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let habits = [(); 3].map(|()| Habit::aligned(dice.turn(&[false, true])));
        let (ends, [rows, n, k]) = match context.emulator {
            Some(_) => (ENDS[(dice.index + dice.index / 4) % 4], dice.pick(&[[296, 72, 136], [152, 264, 72]])),
            None => (dice.turn(&ENDS), dice.pick(&[[704, 264, 200], [304, 520, 584]])),
        };
        let count = 2 + dice.below(4);
        self.run(context, dice, ends, [rows, n, k, count], Some(habits))
    }

    fn large(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let (ends, count, by_rows) = dice.turn(&[(Ends::OnHost, 8, true), (Ends::Tidy, 40, false)]);
        let habits = [by_rows, false, by_rows].map(Habit::aligned);
        self.run(context, &mut for_large(context, dice)?, ends, [5000, 1024, 8192 / count / 8 * 8, count], Some(habits))
    }

    fn run(
        self,
        context: &Context,
        dice: &mut Dice,
        kind: Ends,
        [rows, n, k, count]: [usize; 4],
        habits: Option<[Habit; 3]>,
    ) -> Result<(), Failure> {
        let dtype = self.dtype;
        let matrices = [("a", Role::Input, rows, k), ("b", Role::Input, k, n), ("c", Role::Output, rows, n)];
        let [mut a, mut b, mut c] = [0, 1, 2].map(|index| {
            let (name, role, rows, cols) = matrices[index];
            let shape = Shape { batch: (name == "b").then_some(count), ..Shape::new(dtype, rows, cols) };
            let Some(habits) = habits else {
                let conjugated = dtype.is_complex() && role == Role::Input && dice.one_in(2);
                return Operand::new(name, role, Shape { transposed: dice.one_in(2), conjugated, ..shape }, dice);
            };
            Operand::with_habit(name, role, shape, habits[index], dice)
        });
        let [mut alpha, beta] =
            [("alpha", 12), ("beta", 2)].map(|(name, odds)| Operand::coefficient(name, dtype.scalar(), odds, dice));
        alpha.on_host &= habits.is_none() || alpha.value() != Complex64::ZERO;
        let is_whole = rows * n * k <= 1 << 28;
        let values = if is_whole { Values::for_product(dtype, k, true, dice) } else { [Values::ORDINARY; 3] };
        a.fill_unless_zero(&alpha, values[0], dice);
        b.fill_unless_zero(&alpha, values[1], dice);
        c.fill_unless_zero(&beta, values[2], dice);

        let given = draw_ends(kind, rows as i32, count, dice);
        let mut ends =
            Operand::with_habit("ends", Role::Input, Shape::new(DType::I32, count, 1), Habit::aligned(false), dice);
        ends.fill_with(&mut |at| f64::from(given[at.row]).into());
        let groups = group_of_each_row(&given, rows);
        let sizes: Vec<usize> = (0..count).map(|group| groups.iter().filter(|&&own| own == group).count()).collect();

        let math = if habits.is_some() { MathMode::Default } else { dice.pick(&MATH_MODES) };
        let bound = Bound::for_product(dtype, k, math, !context.handle.device().is_cpu(), false);
        let title = format!("gemm_grouped with {kind:?} ends {given:?}, values {values:?}");
        let trial = Trial { math, ..Trial::new(title, vec![alpha, a, b, beta, c, ends]) };
        let [alpha, a, b, beta, c, _] = &trial.operands[..] else { unreachable!() };
        let factors = LazyCell::new(|| (Lines::rows(a), Lines::columns(b).into_members()));
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| {
            (self.call)(blas, (kind == Ends::OnHost).then_some(&sizes), all(placed))
        };
        trial.run(context, dice, &invoke, &|after| {
            let [before, computed] = [c, &after[4]].map(|whole| {
                let mut top = whole.clone();
                top.shape.rows = groups.len();
                top
            });
            before.require_rest_untouched(&computed)?;
            bound.check_all(&computed, &|at: At| {
                let product = || factors.0.product(&factors.1[groups[at.row]], at).times(alpha.value());
                is_sampled(rows, n, k, at).then(|| product() + Sum::of(c.get(at)).times(beta.value()))
            })
        })
    }
}

/// Up to the last end.
pub(super) fn group_of_each_row(ends: &[i32], rows: usize) -> Vec<usize> {
    let mut groups = Vec::new();
    for (group, &end) in ends.iter().enumerate() {
        groups.resize((end.max(0) as usize).min(rows).max(groups.len()), group);
    }
    groups
}

pub(super) fn draw_ends(kind: Ends, rows: i32, count: usize, dice: &mut Dice) -> Vec<i32> {
    let mut ends: Vec<i32> = (0..count).map(|_| dice.below(rows as usize + 1) as i32).collect();
    // Some groups are empty, and some end with a tile.
    for index in 0..count {
        ends[index] = dice.pick(&[ends[index], ends[index], ends[index], ends[0], ends[index] / 64 * 64]);
    }
    ends.sort_unstable();
    match kind {
        Ends::OnHost | Ends::Tidy => ends[count - 1] = rows,
        Ends::Short => (),
        Ends::Wild => {
            for index in (0..count).filter(|index| index % 2 == count % 2 || count == 1) {
                ends[index] = dice.pick(&[-1, i32::MIN, ends[index] / 2, ends[index] - 70, rows + 1, i32::MAX]);
            }
        }
    }
    ends
}
