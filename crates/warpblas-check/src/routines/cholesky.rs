//! The Cholesky factorisation and its solve, on resident matrices and by tiles.

use num_complex::Complex64;
use warpblas::internal::shuffling;
use warpblas::structure::Triangular;
use warpblas::tiles::Runtime;
use warpblas::{ErrorKind, Field, Handle, MathMode, MatrixMut, Result, Triangle};
use warpblas_core::{DType, Mirror};

use super::is_sampled;
use crate::dice::{Dice, sweep};
use crate::expect::equal;
use crate::operand::{At, Operand, Placed, Role, Shape, Values};
use crate::oracle::{Bound, Lines, Sum};
use crate::trial::Trial;
use crate::{Case, Context, Failure, Need};

/// Factors the first operand, and solves for the second. With a runtime, that does both in one scope.
type Call = fn(&Handle, Option<&Runtime>, &mut [Placed<'_>; 2]) -> Result<()>;

pub fn cases<T: Field>() -> Vec<Case> {
    let call: Call = |blas, runtime, [a, b]| {
        let (mut a, b): (MatrixMut<'_, T, Triangular>, _) = (a.triangle_mut()?, b.matrix_mut()?);
        let Some(runtime) = runtime else {
            blas.cholesky(&mut a)?;
            return blas.cholesky_solve(a.view(), b);
        };
        let scope = runtime.scope(|scope| {
            let (a, b) = (scope.output("a", a)?, scope.output("b", b)?);
            scope.cholesky(a).and_then(|()| scope.cholesky_solve(a, b))
        });
        scope.map(drop)
    };
    let (dtype, name) = (T::DTYPE, |kind: &str| format!("cholesky/{}{kind}", T::NAME));
    let large = move |context: &Context, dice: &mut Dice| {
        let system = System::new(dtype, 2300, &mut super::for_large(context, dice)?);
        [None, Some(1024)].into_iter().try_for_each(|tile| system.solve(context, call, tile, dice))
    };
    vec![
        sweep(name("/large"), 1, large).needs(Need::RealGpu),
        sweep(name(""), 16, move |context, dice| {
            let (order, tile) = draw_order(context, dice);
            System::new(dtype, order, dice).solve(context, call, tile, dice)
        }),
        sweep(name("/indefinite"), 12, move |context, dice| {
            let (order, tile) = draw_order(context, dice);
            System::new(dtype, order.max(1), dice).refuse(context, call, tile, dice)
        })
        .without_twin(),
    ]
}

/// An order, and in turn no tile size or one. The first trials take several blocks, whatever the seed.
fn draw_order(context: &Context, dice: &mut Dice) -> (usize, Option<usize>) {
    let is_tiled = dice.turn(&[false, true]);
    let most = if context.handle.device().raw_context().is_some() && !context.quick { 200 } else { 70 };
    let order = if dice.index < 2 && !context.quick { 2 * most } else { dice.size(most) };
    (order, is_tiled.then(|| order / (2 + dice.below(3)) + 1))
}

struct System {
    a: Operand,
    b: Operand,
}

impl System {
    /// A dominant diagonal, with rows and columns that are at times scaled over most of the type's range.
    fn new(dtype: DType, order: usize, dice: &mut Dice) -> Self {
        let shape = Shape::new(dtype, order, order).halved(Mirror::None, dice);
        let mut a = Operand::new("a", Role::Output, Shape { transposed: dice.one_in(2), ..shape }, dice);
        let reach = if dice.one_in(3) { if dtype.real() == DType::F32 { 40.0 } else { 400.0 } } else { 0.0 };
        let scales: Vec<f64> = (0..order).map(|_| (dice.signed() * reach).round().exp2()).collect();
        a.fill_with(&mut |At { row, col, .. }| {
            let value = Values::ORDINARY.draw(dtype, dice);
            let diagonal = (value.re + 4.0) * (order as f64).sqrt();
            let scale = scales[row] * scales[col];
            if row == col { Complex64::new(diagonal * scale, f64::NAN) } else { value * scale }
        });
        let mut b = Operand::new("b", Role::Output, Shape::new(dtype, order, dice.size(5)), dice);
        b.fill_with(&mut |at| Values::ORDINARY.draw(dtype, dice) * scales[at.row]);
        Self { a, b }
    }

    /// The outcome, and the two operands afterwards.
    fn run(
        &self,
        context: &Context,
        call: Call,
        tile: Option<usize>,
        dice: &mut Dice,
    ) -> Result<(Result<()>, [Operand; 2]), Failure> {
        let blas = &context.handle;
        let runtime = tile.map(|size| {
            let workers = Runtime::on(vec![blas.device().clone(); 1 + dice.below(2)]);
            shuffling(workers.with_engine(blas.engine()).with_tile_size(size), dice.bits())
        });
        let mut placed = [Placed::upload(blas, &self.a)?, Placed::upload(blas, &self.b)?];
        let outcome = call(blas, runtime.as_ref(), &mut placed);
        if tile.is_none() {
            let kernels = blas.explain(|blas| call(blas, None, &mut placed))?;
            context.kernels.lock().extend(kernels.into_iter().map(|kernel| (kernel, 0)));
        }
        let after = [placed[0].download(blas)?, placed[1].download(blas)?];
        self.a.require_rest_untouched(&after[0])?;
        self.b.require_rest_untouched(&after[1])?;
        Ok((outcome, after))
    }

    fn solve(&self, context: &Context, call: Call, tile: Option<usize>, dice: &mut Dice) -> Result<(), Failure> {
        if context.neighbours.is_some() {
            let trial = Trial::new("cholesky", vec![self.a.clone(), self.b.clone()]);
            return trial.run(context, dice, &|blas, placed| call(blas, None, super::all(placed)), &|_| Ok(()));
        }
        let (outcome, after) = self.run(context, call, tile, dice)?;
        let (order, dtype) = (self.a.shape.rows, self.a.shape.dtype);
        let describe = |text: String| format!("{text}\nin tiles of {tile:?}\n  {}\n  {}", self.a, self.b);
        outcome.map_err(|error| describe(error.to_string()))?;
        let [factor, x] = &after;

        let is_lower = factor.shape.triangle == Some(Triangle::Lower);
        let (left, right) = match is_lower {
            true => (Lines::rows(factor), Lines::rows(factor).conj()),
            false => (Lines::columns(factor).conj(), Lines::columns(factor)),
        };
        let mut whole = self.a.clone();
        whole.shape.mirror = Mirror::Hermitian;
        let bound =
            |depth| Bound::for_product(dtype, depth, MathMode::Default, !context.handle.device().is_cpu(), false);
        let residual = |at| left.product(&right, at) + Sum::of(-whole.get(at));
        bound(order)
            .check_residual(factor, &|at| is_sampled(order, order, order, at).then(|| residual(at)))
            .map_err(describe)?;
        let diagonal = |index| factor.stored(At { row: index, col: index, member: 0 });
        if let Some(index) = (0..order).find(|&index| !(diagonal(index).re > 0.0 && diagonal(index).im == 0.0)) {
            return Err(describe(format!("element {index} of the diagonal is {}", diagonal(index))).into());
        }

        // Each of the three steps errs by its share of |l| |lᴴ| |x|, which a dominant diagonal keeps near |a| |x|.
        let (rows, columns) = (Lines::rows(&whole), Lines::columns(x));
        let residual = |at| Some(rows.product(&columns, at) + Sum::of(-self.b.get(at)));
        bound(3 * order + 16).check_residual(x, &residual).map_err(describe)?;

        let (_, again) = self.run(context, call, tile, dice)?;
        equal(
            "whether a second run left the same bits",
            after.iter().zip(&again).all(|(a, b)| a.memory == b.memory),
            true,
        )
    }

    /// Spoils a row, and often a later one too.
    fn refuse(mut self, context: &Context, call: Call, tile: Option<usize>, dice: &mut Dice) -> Result<(), Failure> {
        let order = self.a.shape.rows;
        let column = [dice.below(order), order - 1, dice.below(order)][dice.index % 3];
        for row in [column, column + dice.below(order - column)] {
            let spoiler = dice.pick(&[-1.0, 0.0, f64::NAN, f64::INFINITY]);
            let at = At { row, col: if spoiler.is_finite() { row } else { dice.below(row + 1) }, member: 0 };
            self.a.set(if self.a.shape.stores(at.row, at.col) { at } else { at.t() }, spoiler.into());
        }
        let (outcome, _) = self.run(context, call, tile, dice)?;
        let what = format!("the error, in tiles of {tile:?}, for {}", self.a);
        equal(&what, outcome.map_err(|error| error.kind()), Err(ErrorKind::NotPositiveDefinite { column }))
    }
}
