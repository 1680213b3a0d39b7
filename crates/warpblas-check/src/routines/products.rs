//! Every routine that computes `c = alpha a b + beta c`.

mod deep;
mod repacked;
mod residues;
mod short_k;
mod skinny;

use std::cell::LazyCell;

use num_complex::Complex64;
use warpblas::c_support::trmm_into;
use warpblas::{Arithmetic, Element, Field, Handle, MathMode, Result, Side};
use warpblas_core::{DType, Mirror};

use super::{MATH_MODES, SIDES, is_sampled, volume};
use crate::dice::{Dice, sweep};
use crate::operand::{At, Habit, Operand, Placed, Role, STORAGES, Shape, Spacing, Storage, Values};
use crate::oracle::{Bound, Lines, Sum, check_bits};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Calls a routine with alpha, a, b, beta and c, of which it may leave out b and beta.
type Call = fn(&Handle, Side, &mut [Placed<'_>; 5]) -> Result<()>;

/// What a routine's operands look like.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Gemm,
    Batched,
    Gemmtr,
    Symm(Mirror),
    /// The operator, with a symmetric factor.
    Mul,
    /// trmm into another matrix.
    Trmm,
    /// syrk, or with two terms syr2k.
    RankK(Mirror, usize),
    Gemv,
    BatchedGemv,
    Gbmv,
    /// A triangular matrix if there is no mirror.
    Symv(Mirror),
    /// Whether `y` is conjugated.
    Ger(bool),
    /// syr, or with two terms syr2.
    Syr(Mirror, usize),
}

#[derive(Clone, Copy)]
struct Routine {
    name: &'static str,
    dtype: DType,
    form: Form,
    call: Call,
}

pub fn element_cases<T: Element>() -> Vec<Case> {
    let routines: [(_, _, Call); 8] = [
        ("gemm", Form::Gemm, |blas, _, [alpha, a, b, beta, c]| {
            blas.gemm::<T>(alpha.scalar()?, a.matrix()?, b.matrix()?, beta.scalar()?, c.matrix_mut()?)
        }),
        ("gemm_batched", Form::Batched, |blas, _, [alpha, a, b, beta, c]| {
            blas.gemm_batched::<T>(alpha.scalar()?, a.batch()?, b.batch()?, beta.scalar()?, c.batch_mut()?)
        }),
        ("gemmtr", Form::Gemmtr, |blas, _, [alpha, a, b, beta, c]| {
            blas.gemmtr::<T>(alpha.scalar()?, a.matrix()?, b.matrix()?, beta.scalar()?, c.triangle_mut()?)
        }),
        ("syrk", Form::RankK(Mirror::Symmetric, 1), |blas, _, [alpha, a, _, beta, c]| {
            blas.syrk::<T>(alpha.scalar()?, a.matrix()?, beta.scalar()?, c.triangle_mut()?)
        }),
        ("gemv", Form::Gemv, |blas, _, [alpha, a, x, beta, y]| {
            blas.gemv::<T, _>(alpha.scalar()?, a.matrix()?, x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
        ("gemv_batched", Form::BatchedGemv, |blas, _, [alpha, a, x, beta, y]| {
            blas.gemv_batched::<T>(alpha.scalar()?, a.batch()?, x.batch()?, beta.scalar()?, y.batch_mut()?)
        }),
        ("gbmv", Form::Gbmv, |blas, _, [alpha, a, x, beta, y]| {
            blas.gemv::<T, _>(alpha.scalar()?, a.band()?, x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
        ("gemv_triangular", Form::Symv(Mirror::None), |blas, _, [alpha, a, x, beta, y]| {
            blas.gemv::<T, _>(alpha.scalar()?, a.triangle()?, x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
    ];
    cases(T::DTYPE, &routines)
}

/// The only ways to the kernels for structured 16-bit matrices, which other types reach through symv and symm.
pub fn half_cases<T: Element>() -> Vec<Case> {
    let routines: [(_, _, Call); 2] = [
        ("gemv_symmetric", Form::Symv(Mirror::Symmetric), |blas, _, [alpha, a, x, beta, y]| {
            blas.gemv::<T, _>(alpha.scalar()?, a.triangle()?.symmetric(), x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
        ("mul_symmetric", Form::Mul, |blas, side, [_, a, b, _, c]| {
            let (a, b) = (a.triangle::<T>()?.symmetric(), b.matrix::<T>()?);
            blas.copy(
                &blas.as_default(|| if side == Side::Left { a.try_mul(b) } else { b.try_mul(a) })?,
                c.matrix_mut()?,
            )
        }),
    ];
    cases(T::DTYPE, &routines)
}

pub fn field_cases<T: Field>() -> Vec<Case> {
    use Mirror::{Hermitian, Symmetric};
    let routines: [(_, _, Call); 14] = [
        ("trmm_into", Form::Trmm, |blas, side, [alpha, a, b, _, c]| {
            trmm_into::<T>(blas, side, alpha.scalar()?, a.triangle()?, b.matrix()?, c.matrix_mut()?)
        }),
        ("symm", Form::Symm(Symmetric), |blas, side, [alpha, a, b, beta, c]| {
            blas.symm::<T>(
                side,
                alpha.scalar()?,
                a.triangle()?.symmetric(),
                b.matrix()?,
                beta.scalar()?,
                c.matrix_mut()?,
            )
        }),
        ("hemm", Form::Symm(Hermitian), |blas, side, [alpha, a, b, beta, c]| {
            blas.hemm::<T>(
                side,
                alpha.scalar()?,
                a.triangle()?.hermitian(),
                b.matrix()?,
                beta.scalar()?,
                c.matrix_mut()?,
            )
        }),
        ("herk", Form::RankK(Hermitian, 1), |blas, _, [alpha, a, _, beta, c]| {
            blas.herk::<T>(alpha.scalar()?, a.matrix()?, beta.scalar()?, c.triangle_mut()?)
        }),
        ("syr2k", Form::RankK(Symmetric, 2), |blas, _, [alpha, a, b, beta, c]| {
            blas.syr2k::<T>(alpha.scalar::<T>()?, a.matrix()?, b.matrix()?, beta.scalar::<T>()?, c.triangle_mut()?)
        }),
        ("her2k", Form::RankK(Hermitian, 2), |blas, _, [alpha, a, b, beta, c]| {
            blas.her2k::<T>(alpha.scalar()?, a.matrix()?, b.matrix()?, beta.scalar()?, c.triangle_mut()?)
        }),
        ("symv", Form::Symv(Symmetric), |blas, _, [alpha, a, x, beta, y]| {
            blas.symv::<T>(alpha.scalar()?, a.triangle()?.symmetric(), x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
        ("hemv", Form::Symv(Hermitian), |blas, _, [alpha, a, x, beta, y]| {
            blas.hemv::<T>(alpha.scalar()?, a.triangle()?.hermitian(), x.vector()?, beta.scalar()?, y.vector_mut()?)
        }),
        ("ger", Form::Ger(false), |blas, _, [alpha, x, y, _, a]| {
            blas.ger::<T>(alpha.scalar()?, x.vector()?, y.vector()?, a.matrix_mut()?)
        }),
        ("gerc", Form::Ger(true), |blas, _, [alpha, x, y, _, a]| {
            blas.gerc::<T>(alpha.scalar()?, x.vector()?, y.vector()?, a.matrix_mut()?)
        }),
        ("syr", Form::Syr(Symmetric, 1), |blas, _, [alpha, x, _, _, a]| {
            blas.syr::<T>(alpha.scalar()?, x.vector()?, a.triangle_mut()?)
        }),
        ("her", Form::Syr(Hermitian, 1), |blas, _, [alpha, x, _, _, a]| {
            blas.her::<T>(alpha.scalar()?, x.vector()?, a.triangle_mut()?)
        }),
        ("syr2", Form::Syr(Symmetric, 2), |blas, _, [alpha, x, y, _, a]| {
            blas.syr2::<T>(alpha.scalar()?, x.vector()?, y.vector()?, a.triangle_mut()?)
        }),
        ("her2", Form::Syr(Hermitian, 2), |blas, _, [alpha, x, y, _, a]| {
            blas.her2::<T>(alpha.scalar()?, x.vector()?, y.vector()?, a.triangle_mut()?)
        }),
    ];
    cases(T::DTYPE, &routines)
}

fn cases(dtype: DType, routines: &[(&'static str, Form, Call)]) -> Vec<Case> {
    let mut cases = Vec::new();
    for &(name, form, call) in routines {
        let routine = Routine { name, dtype, form, call };
        if matches!(
            form,
            Form::Gemm
                | Form::Gemv
                | Form::Trmm
                | Form::RankK(_, 1)
                | Form::Symm(Mirror::Symmetric)
                | Form::Symv(Mirror::Hermitian)
        ) {
            let large = sweep(format!("{name}/{dtype}/large"), 1, move |context, dice| routine.large(context, dice));
            cases.push(large.needs(Need::RealGpu));
        }
        if dtype.is_half() && matches!(form, Form::Gemm | Form::Batched | Form::Gemmtr) {
            let name = format!("{name}/{dtype}/hopper");
            cases.push(sweep(name, 1, move |context, dice| routine.hopper(context, dice)).needs(Need::Hopper));
        }
        cases.extend(routine.repacked_cases());
        cases.extend(routine.deep_case());
        cases.extend(routine.residues_case());
        cases.extend(routine.short_k_case());
        cases.extend(routine.skinny_cases());
        let trials = match form {
            Form::Gemm => 96,
            Form::Trmm => 12,
            _ => 48,
        };
        cases.push(sweep(format!("{name}/{dtype}"), trials, move |context, dice| routine.any(context, dice)));
    }
    cases
}

/// A call before its matrices have values.
struct Problem {
    side: Side,
    coefficients: [Operand; 2],
    matrices: [Operand; 3],
    math: MathMode,
    /// Whether all values are ordinary ones.
    plain: bool,
    every_plan_with: Option<&'static str>,
}

impl Routine {
    fn any(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let volume = volume(context, self.dtype);
        let side = if let Form::Symm(_) | Form::Mul | Form::Trmm = self.form { dice.turn(&SIDES) } else { Side::Left };
        let (long, short) = (5000, 600);
        let [m, n, k, count] = match self.form {
            Form::Gemm if dice.one_in(8) => dice.sizes([70, 70, long, 1], volume),
            Form::Gemm => dice.sizes([short, short, short, 1], volume),
            Form::Batched => dice.sizes([140, 140, 140, 70], volume / 4),
            Form::BatchedGemv => dice.sizes([300, 1, 300, 300], volume / 32),
            Form::Gemv if dice.one_in(3) => dice.sizes([long, 1, long, 1], volume / 8),
            Form::Gemv | Form::Gbmv | Form::Symv(_) => dice.sizes([short, 1, short, 1], volume / 8),
            Form::Ger(_) | Form::Syr(..) => dice.sizes([300, 300, 1, 1], volume / 16),
            Form::Gemmtr | Form::Symm(_) | Form::Mul | Form::Trmm | Form::RankK(..) => loop {
                let [order, other] = dice.sizes([300, 300], volume);
                if order * order * other <= volume {
                    break [order, other, other, 1];
                }
            },
        };
        let shapes = self.shapes(side, [m, n, k, count], dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], None, dice));
        let (coefficients, math) = (self.coefficients(dice), dice.pick(&MATH_MODES));
        self.run(context, dice, Problem { side, coefficients, matrices, math, plain: false, every_plan_with: None })
    }

    /// So large that each multiprocessor of a real GPU gets several tiles.
    fn large(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        let sizes = match (self.form, self.dtype.is_half()) {
            (Form::Gemm, true) => dice.turn(&[[4096, 2048, 2048, 1], [2056, 4100, 2050, 1]]),
            (Form::Gemv | Form::Symv(_), _) => [if self.dtype.is_complex() { 2100 } else { 4100 }, 1, 2500, 1],
            _ => [2048 + dice.below(300), 2049, 2048, 1],
        };
        let mut dice = super::for_large(context, dice)?;
        let side = if let Form::Symm(_) | Form::Trmm = self.form { dice.pick(&SIDES) } else { Side::Left };
        let shapes = self.shapes(side, sizes, &mut dice);
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], None, &mut dice));
        let [alpha, beta] = self.coefficients(&mut dice).map(|scalar| scalar.shape.dtype);
        // With a zero beta, an element that is outside the sample and was not written is still NaN.
        let coefficients = [("alpha", alpha, 0.75), ("beta", beta, 0.0)]
            .map(|(name, dtype, value)| Operand::constant(name, dtype, value.into(), &mut dice));
        let math = MathMode::Default;
        self.run(context, &mut dice, Problem { side, coefficients, matrices, math, plain: true, every_plan_with: None })
    }

    /// Each order of each matrix with each epilogue and each tile, at depths that go round the pipeline.
    fn hopper(self, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
        #[derive(Clone, Copy, PartialEq)]
        enum Epilogue {
            Overwrite,
            Accumulate,
            Scattered,
        }
        let mut habits = [(); 3].map(|()| Habit::aligned(dice.turn(&[false, true])));
        let epilogues = [Epilogue::Overwrite, Epilogue::Accumulate, Epilogue::Scattered];
        let epilogue = if self.form == Form::Gemmtr { dice.pick(&epilogues) } else { dice.turn(&epilogues) };
        if epilogue == Epilogue::Scattered {
            (habits[2].step, habits[2].shift) = dice.pick(&[(1, 0), (1, 1), (1, 3), (2, 0), (-1, 0)]);
        }
        if dice.one_in(3) {
            habits[dice.below(2)].spacing = Spacing::Shared;
        }

        let stages = 1 + dice.index * 7 % 10;
        let k = 64 * stages - dice.pick(&[0, 0, 1, 8, 17, 61]);
        let count = if self.form == Form::Batched { 2 + dice.below(2) } else { 1 };
        let mut sizes = loop {
            let [m, n] = dice.sizes([800, 800], 4 * volume(context, self.dtype) / (k.max(192) * count));
            let n = if self.form == Form::Gemmtr { m.min(400) } else { n };
            if m.min(n) > 30 {
                break [if self.form == Form::Gemmtr { n } else { m }, n];
            }
        };
        // Whole tiles of c are copied only if its lines end on a multiple of 16 bytes, as well as starting on one.
        let line = &mut sizes[usize::from(habits[2].by_rows)];
        match epilogue {
            _ if self.form == Form::Gemmtr => (),
            Epilogue::Scattered => *line |= usize::from((habits[2].step, habits[2].shift) == (1, 0)),
            _ => *line = line.next_multiple_of(8),
        }
        let ([m, n], batch) = (sizes, (self.form == Form::Batched).then_some(count));
        let mut shapes =
            [[m, k], [k, n], [m, n]].map(|[rows, cols]| Shape { batch, ..Shape::new(self.dtype, rows, cols) });
        if self.form == Form::Gemmtr {
            shapes[2] = shapes[2].halved(Mirror::None, dice);
        }
        let matrices = [0, 1, 2].map(|index| self.matrix(index, shapes[index], Some(habits[index]), dice));

        let mut coefficients = self.coefficients(dice);
        let [alpha, beta] = &mut coefficients;
        alpha.on_host &= alpha.value() != Complex64::ZERO;
        match epilogue {
            Epilogue::Overwrite => *beta = Operand::constant("beta", DType::F32, Complex64::ZERO, dice),
            Epilogue::Accumulate => beta.on_host &= beta.value() != Complex64::ZERO,
            Epilogue::Scattered => (),
        }
        let (side, math, every_plan_with) = (Side::Left, MathMode::Default, Some("hopper"));
        self.run(context, dice, Problem { side, coefficients, matrices, math, plain: false, every_plan_with })
    }

    /// Those of a, b and c as the routine takes them. A square one has the order `m`.
    fn shapes(self, side: Side, [m, n, k, count]: [usize; 4], dice: &mut Dice) -> [Shape; 3] {
        let batch = matches!(self.form, Form::Batched | Form::BatchedGemv).then_some(count);
        let shape = |rows, cols| Shape { batch, ..Shape::new(self.dtype, rows, cols) };
        let [a, b, c] = match self.form {
            Form::Gemm | Form::Batched => [shape(m, k).viewed(dice), shape(k, n).viewed(dice), shape(m, n)],
            Form::Gemmtr => {
                [shape(m, k).viewed(dice), shape(k, m).viewed(dice), shape(m, m).halved(Mirror::None, dice)]
            }
            Form::Mul => {
                return Self { form: Form::Symm(Mirror::Symmetric), ..self }.shapes(side, [m, n, k, count], dice);
            }
            Form::Trmm => {
                let [a, b, c] = Self { form: Form::Symm(Mirror::None), ..self }.shapes(side, [m, n, k, count], dice);
                return [Shape { unit_diagonal: dice.one_in(2), ..a }, b, c];
            }
            Form::Symm(mirror) => {
                let other = if side == Side::Left { shape(m, n) } else { shape(n, m) };
                [shape(m, m).halved(mirror, dice).viewed(dice), other.maybe_conjugated(dice), other]
            }
            Form::RankK(mirror, terms) => {
                let b = if terms == 2 { shape(m, k).viewed(dice) } else { shape(0, 0) };
                [shape(m, k).viewed(dice), b, shape(m, m).halved(mirror, dice)]
            }
            Form::Gemv | Form::BatchedGemv | Form::Gbmv => {
                let storage = if self.form == Form::Gbmv { Storage::Band } else { Storage::Full };
                [shape(m, k).stored(storage, dice).viewed(dice), shape(k, 1).maybe_conjugated(dice), shape(m, 1)]
            }
            Form::Symv(mirror) => {
                let a = shape(m, m).stored(dice.turn(&STORAGES), dice).halved(mirror, dice).viewed(dice);
                let unit_diagonal = mirror == Mirror::None && dice.one_in(2);
                [Shape { unit_diagonal, ..a }, shape(m, 1).maybe_conjugated(dice), shape(m, 1)]
            }
            Form::Ger(_) => [shape(m, 1).maybe_conjugated(dice), shape(n, 1).maybe_conjugated(dice), shape(m, n)],
            Form::Syr(mirror, terms) => {
                let c = shape(m, m).stored(dice.turn(&[Storage::Full, Storage::Packed]), dice).halved(mirror, dice);
                let b = if terms == 2 { shape(m, 1).maybe_conjugated(dice) } else { shape(0, 0) };
                [shape(m, 1).maybe_conjugated(dice), b, c]
            }
        };
        [a, b, Shape { transposed: dice.one_in(2), ..c }]
    }

    fn matrix(self, index: usize, shape: Shape, habit: Option<Habit>, dice: &mut Dice) -> Operand {
        let names = match self.form {
            Form::Gemv | Form::BatchedGemv | Form::Gbmv | Form::Symv(_) => ["a", "x", "y"],
            Form::Ger(_) | Form::Syr(..) => ["x", "y", "a"],
            _ => ["a", "b", "c"],
        };
        let role = if index == 2 { Role::Output } else { Role::Input };
        Operand::with_habit(names[index], role, shape, habit.unwrap_or_else(|| Habit::draw(&shape, role, dice)), dice)
    }

    fn coefficients(self, dice: &mut Dice) -> [Operand; 2] {
        let (scalar, real) = (self.dtype.scalar(), self.dtype.real());
        let [alpha, beta] = match self.form {
            Form::Mul => {
                return [("alpha", 1.0), ("beta", 0.0)]
                    .map(|(name, value)| Operand::constant(name, scalar, value.into(), dice));
            }
            Form::RankK(Mirror::Hermitian, 1) | Form::Syr(Mirror::Hermitian, 1) => [real, real],
            Form::RankK(Mirror::Hermitian, _) => [scalar, real],
            _ => [scalar, scalar],
        };
        let beta = match self.form {
            Form::Ger(_) | Form::Syr(..) => Operand::constant("beta", beta, Complex64::ONE, dice),
            Form::Trmm => Operand::constant("beta", beta, Complex64::ZERO, dice),
            _ => Operand::coefficient("beta", beta, 3, dice),
        };
        [Operand::coefficient("alpha", alpha, 12, dice), beta]
    }

    fn run(self, context: &Context, dice: &mut Dice, problem: Problem) -> Result<(), Failure> {
        let Problem {
            side,
            coefficients: [alpha, beta],
            matrices: [mut a, mut b, mut c],
            math,
            plain,
            every_plan_with,
        } = problem;
        let (outer, terms) = match self.form {
            Form::RankK(mirror, terms) | Form::Syr(mirror, terms) => (Some(mirror == Mirror::Hermitian), terms),
            Form::Ger(conjugates) => (Some(conjugates), 1),
            _ => (None, 1),
        };
        let is_square_of_a = matches!(self.form, Form::RankK(_, 1) | Form::Syr(_, 1));
        let depth = a.shape.cols * terms;

        // The implied zeros of a structure have no defined product with an infinity.
        let is_dense = a.shape.storage != Storage::Band && (a.shape.is_general() || a.shape.mirror != Mirror::None);
        let mut values = Values::for_product(self.dtype, depth, is_dense && c.shape.mirror != Mirror::Hermitian, dice);
        let would_overflow = (is_square_of_a || a.shape.unit_diagonal)
            && values.iter().any(|values| matches!(values, Values::Within(2.0..)));
        if plain || would_overflow {
            values = [Values::ORDINARY; 3];
        }
        a.fill_unless_zero(&alpha, values[0], dice);
        b.fill_unless_zero(&alpha, values[1], dice);
        c.fill_unless_zero(&beta, values[2], dice);
        let zero_mean = values == [Values::ORDINARY; 3] && !a.placement.repeats() && !b.placement.repeats();
        let bound = Bound::for_product(self.dtype, depth, math, !context.handle.device().is_cpu(), zero_mean);

        let title = format!("{} with a on the {side:?}, values {values:?}", self.name);
        let trial = Trial { math, every_plan_with, ..Trial::new(title, vec![alpha, a, b, beta, c]) };
        let [alpha, a, b, beta, c] = &trial.operands[..] else { unreachable!() };
        let (alpha, beta) = (alpha.value(), beta.value());
        let factors = LazyCell::new(|| match (outer, side) {
            (Some(conjugates), _) => {
                let right = Lines::rows(if is_square_of_a { a } else { b });
                (Lines::rows(a), if conjugates { right.conj() } else { right })
            }
            (None, Side::Left) => (Lines::rows(a), Lines::columns(b)),
            (None, Side::Right) => (Lines::rows(b), Lines::columns(a)),
        });
        let expected = |at: At| {
            let term = |at| factors.0.product(&factors.1, at).times(alpha);
            let mirrored = match (terms, outer) {
                (2, Some(true)) => term(at.t()).conj(),
                (2, _) => term(at.t()),
                _ => Sum::default(),
            };
            term(at) + mirrored + Sum::of(c.get(at)).times(beta)
        };
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| (self.call)(blas, side, super::all(placed));
        trial.run(context, dice, &invoke, &|after| {
            // As in the reference, a call that has nothing to do need not tidy a Hermitian diagonal.
            if (alpha == Complex64::ZERO || depth == 0) && beta == Complex64::ONE && check_bits(&after[4], c).is_ok() {
                return Ok(());
            }
            bound.check_all(&after[4], &|at| is_sampled(c.shape.rows, c.shape.cols, depth, at).then(|| expected(at)))
        })
    }
}
