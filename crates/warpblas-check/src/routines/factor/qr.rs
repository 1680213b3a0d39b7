//! QR, applying and forming `q`, and least squares.

use num_complex::Complex64;
use warpblas::tiles::Runtime;
use warpblas::{Field, Handle, Result, Side, Transpose};
use warpblas_core::DType;

use super::dense::{Dense, Kind, distance, each_member, fill, fill_to_suit, require_small, size};
use super::{Panel, Problem, TRANSPOSES, sweeps};
use crate::dice::Dice;
use crate::operand::{Operand, Placed, Values};
use crate::routines::{SIDES, all};
use crate::{Case, Context, Failure};

/// The last three go by chunks: one, two of which the second is shorter than it is wide, and a stack that has chunks
/// itself.
const PANELS: &[Panel] = &[
    ("qr_block128", [128, 40, 32]),
    ("qr_block512", [512, 37, 32]),
    ("qr_cluster2048", [2048, 33, 32]),
    ("qr_cluster8192", [8192, 7, 4]),
    ("qr_cluster16384", [16384, 6, 4]),
    ("qr_cluster32768", [32768, 3, 2]),
    ("qr_reconstruct", [60, 40, 32]),
    ("qr_reconstruct", [540, 35, 32]),
    ("qr_reconstruct", [9500, 32, 32]),
];

/// One that looks ahead in 64 bits, and ones whose panels take the largest clusters, and chunks.
const LARGE: &[[usize; 2]] = &[[2100, 2100], [7000, 70], [15000, 70], [40000, 70]];

#[derive(Clone, Copy, Debug)]
struct Choices {
    side: Side,
    applied: Transpose,
    solved: Transpose,
}

/// Factors the first operand, solves for the third unless it is wide, forms the fourth and applies `q` to the fifth.
type Call = fn(&Handle, Option<&Runtime>, Choices, &mut [Placed<'_>; 5]) -> Result<()>;

pub fn cases<T: Field>() -> Vec<Case> {
    let call: Call = |blas, runtime, Choices { side, applied, solved }, [a, tau, b, q, c]| {
        let solves = a.shape().rows >= a.shape().cols;
        if let Some(runtime) = runtime {
            let (a, tau, b) = (a.matrix_mut::<T>()?, tau.matrix_mut()?, b.matrix_mut()?);
            let scope = runtime.scope(|scope| {
                let (a, tau) = (scope.output("a", a)?, scope.output("tau", tau)?);
                scope.qr(a, tau)?;
                if solves { scope.qr_solve(solved, a, tau, scope.output("b", b)?) } else { Ok(()) }
            });
            return scope.map(drop);
        } else if a.shape().batch.is_some() {
            blas.qr_batched(a.batch_mut::<T>()?, tau.batch_mut()?)?;
            return if solves {
                blas.qr_solve_batched(solved, a.batch::<T>()?, tau.batch()?, b.batch_mut()?)
            } else {
                Ok(())
            };
        }
        blas.qr(a.matrix_mut::<T>()?, tau.vector_mut()?)?;
        let (a, tau) = (a.matrix::<T>()?, tau.vector()?);
        if solves {
            blas.qr_solve(solved, a, tau, b.matrix_mut()?)?;
        }
        blas.qr_form_q(a, tau, q.matrix_mut()?)?;
        blas.qr_apply(side, applied, a, tau, c.matrix_mut()?)
    };
    sweeps("qr", T::DTYPE, PANELS, LARGE, move |problem, context, dice| run(problem, call, context, dice))
}

fn run(problem: Problem, call: Call, context: &Context, dice: &mut Dice) -> Result<(), Failure> {
    let (Problem { dtype, rows, cols, .. }, kinds) = (problem, problem.kinds(dice));
    let choices = Choices { side: dice.pick(&SIDES), applied: dice.pick(&TRANSPOSES), solved: dice.pick(&TRANSPOSES) };
    // The emulator takes long over a tall matrix, and only its panels are new.
    let most =
        if problem.batch.or(problem.tile).is_some() || (context.emulator.is_some() && rows > 500) { 0 } else { 1 };
    let [few, others] = [dice.size(problem.tile.map_or(5, |size| 2 * size)), most * dice.size(5)];
    let formed = most * dice.pick(&[rows.min(cols), rows, rows.min(cols) / 2]).min(300);
    let mut a = problem.output("a", dtype, [rows, cols], dice);
    let mut b =
        problem.output("b", dtype, [rows, if rows < cols || (most == 0 && rows > 500) { 0 } else { few }], dice);
    let mut c =
        problem.output("c", dtype, if choices.side == Side::Left { [rows, others] } else { [others, rows] }, dice);
    fill(&mut a, &kinds, dice);
    fill_to_suit(&mut b, &kinds, dice);
    c.fill(Values::ORDINARY, dice);
    let (tau, q) =
        (problem.output("tau", dtype, [rows.min(cols), 1], dice), problem.output("q", dtype, [rows, formed], dice));
    let operands = vec![a.clone(), tau, b.clone(), q, c.clone()];

    let judge = |after: &[Operand]| {
        each_member(kinds.len(), |member| {
            let [a, b, c, factors, tau, x, q, product] =
                [&a, &b, &c, &after[0], &after[1], &after[2], &after[3], &after[4]].map(|all| Dense::of(all, member));
            let reflectors = Reflectors { dtype, factors, tau: tau.values };
            if kinds[member] == Kind::Spoiled {
                return Ok(());
            }
            reflectors.require_factors_of(&a)?;
            q.sampled_cols().step_by(1 + rows / 200).try_for_each(|col| {
                let unit: Vec<_> = (0..rows).map(|row| f64::from(row == col).into()).collect();
                reflectors.require_product("a column of q", Transpose::No, &unit, q.col(col))
            })?;
            // `c q` is the adjoint of `qᴴ cᴴ`, and so on.
            let (turn, applied) = match (choices.side, choices.applied) {
                (Side::Left, applied) => (Transpose::No, applied),
                (Side::Right, Transpose::No) => (Transpose::Adjoint, Transpose::Adjoint),
                (Side::Right, applied) => (applied, Transpose::No),
            };
            let [c, product] = [c, product].map(|matrix| matrix.with(turn));
            (0..c.cols).try_for_each(|col| reflectors.require_product("q c", applied, c.col(col), product.col(col)))?;
            let has_full_rank = (0..rows.min(cols)).all(|k| reflectors.factors[[k, k]] != Complex64::ZERO);
            (0..b.cols)
                .filter(|_| has_full_rank)
                .try_for_each(|col| reflectors.require_solved(&a, choices.solved, x.col(col), b.col(col)))
        })
    };
    let runtime = problem.runtime(context, dice);
    let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| call(blas, runtime.as_ref(), choices, all(placed));
    problem.run(format!("qr, with {choices:?}"), operands, (context, dice), &invoke, &judge)
}

/// Factors, with the meaning that LAPACK gives them.
struct Reflectors {
    dtype: DType,
    factors: Dense,
    tau: Vec<Complex64>,
}

impl Reflectors {
    /// What errors may grow with. LAPACK's tests allow the number of rows, which would hide much in a tall matrix.
    fn growth(&self) -> f64 {
        let rows = self.factors.rows as f64;
        rows.min(self.tau.len() as f64 + rows.sqrt())
    }

    /// `q x`, or the same with its transpose or its adjoint.
    fn times(&self, transpose: Transpose, x: &[Complex64]) -> Vec<Complex64> {
        let conjugated = |x: &[Complex64]| x.iter().map(Complex64::conj).collect::<Vec<_>>();
        if transpose == Transpose::Yes {
            return conjugated(&self.times(Transpose::Adjoint, &conjugated(x)));
        }
        let (mut x, count, is_plain) = (x.to_vec(), self.tau.len(), transpose == Transpose::No);
        for k in (0..count).map(|turn| if is_plain { count - 1 - turn } else { turn }) {
            let v = || [Complex64::ONE].into_iter().chain(self.factors.col(k)[k + 1..].iter().copied());
            let along: Complex64 = v().zip(&x[k..]).map(|(v, x)| v.conj() * x).sum();
            let factor = along * if is_plain { self.tau[k] } else { self.tau[k].conj() };
            v().zip(&mut x[k..]).for_each(|(v, x)| *x -= factor * v);
        }
        x
    }

    fn require_product(
        &self,
        what: &str,
        transpose: Transpose,
        x: &[Complex64],
        product: &[Complex64],
    ) -> Result<(), String> {
        let expected = self.times(transpose, x);
        let scale = size(x).max(size(&expected)) * self.growth();
        require_small(&format!("the error in {what}"), self.dtype, distance(&expected, product), scale)
    }

    /// LAPACK's tests of `a - q r`, but for each column by itself, and of `q` being unitary, but for each reflector.
    fn require_factors_of(&self, a: &Dense) -> Result<(), String> {
        for (k, tau) in self.tau.iter().enumerate() {
            let squared = 1.0 + self.factors.col(k)[k + 1..].iter().map(Complex64::norm_sqr).sum::<f64>();
            let error = (tau.norm_sqr() * squared - 2.0 * tau.re).abs();
            require_small(&format!("how far reflector {k} is from unitary"), self.dtype, error, self.growth())?;
            if self.factors[[k, k]].im != 0.0 {
                return Err(format!("element {k} of the diagonal is {}", self.factors[[k, k]]));
            }
        }
        a.sampled_cols().try_for_each(|col| {
            let r: Vec<_> =
                (0..a.rows).map(|row| if row <= col { self.factors[[row, col]] } else { Complex64::ZERO }).collect();
            self.require_product(&format!("column {col} of q r"), Transpose::No, &r, a.col(col))
        })
    }

    fn require_solved(&self, a: &Dense, transpose: Transpose, x: &[Complex64], b: &[Complex64]) -> Result<(), String> {
        let norm = a.one_norm();
        if a.cols == 0 {
            return Ok(());
        } else if transpose == Transpose::No {
            // The residual is orthogonal to the columns.
            let residual: Vec<_> = a.residual(x, b).into_iter().map(|residual| residual / norm).collect();
            let error = size(&a.with(Transpose::Adjoint).residual(&residual, &vec![Complex64::ZERO; a.cols]));
            let scale = (size(b) + norm * size(&x[..a.cols])) * self.growth();
            return require_small("the gradient at the least-squares solution", self.dtype, error, scale);
        }
        // The solution of least norm is one that lies in the span of the rows.
        let turned = a.with(transpose);
        let scale = size(x) * self.growth();
        require_small("the residual of least norm", self.dtype, size(&turned.residual(x, b)) / norm, scale)?;
        require_small("the part outside the rows' span", self.dtype, size(&self.times(transpose, x)[a.cols..]), scale)
    }
}
