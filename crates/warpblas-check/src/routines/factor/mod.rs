//! LU, QR and the batches of every factorisation, held to LAPACK's residual tests.

mod cholesky;
mod dense;
mod lu;
mod qr;
mod solvers;

use warpblas::internal::kernels::{Blocking, COUNTER_BYTES};
use warpblas::internal::{blocking, driver_of, forcing, shuffling};
use warpblas::tiles::Runtime;
use warpblas::{Engine, Field, Transpose};
use warpblas_core::DType;

use self::dense::{KINDS, Kind};
use crate::dice::{Dice, sweep};
use crate::operand::{Habit, Operand, Role, Shape, Spacing};
use crate::trial::{Invoke, Judge, Trial};
use crate::{Case, Context, Failure, Need};

const TRANSPOSES: [Transpose; 3] = [Transpose::No, Transpose::Yes, Transpose::Adjoint];

pub fn cases<T: Field>() -> Vec<Case> {
    [lu::cases::<T>(), qr::cases::<T>(), cholesky::cases::<T>(), solvers::cases::<T>()].into_iter().flatten().collect()
}

/// The matrices of a trial, and how they are to be factored.
#[derive(Clone, Copy, Debug)]
struct Problem {
    dtype: DType,
    rows: usize,
    cols: usize,
    batch: Option<usize>,
    /// In a batch, that of one member; the rest are ordinary.
    kind: Kind,
    forced: Option<&'static str>,
    blocking: Option<Blocking>,
    /// The size of its tiles, if it goes to the tile runtime.
    tile: Option<usize>,
}

/// A kernel to force, and the rows, columns and panel width with which it runs.
type Panel = (&'static str, [usize; 3]);

/// The sweeps of a factorisation: drawn shapes, each of its `panels`, batches, and some `large` shapes on a real GPU.
fn sweeps(
    name: &str,
    dtype: DType,
    panels: &'static [Panel],
    large: &'static [[usize; 2]],
    run: impl Fn(Problem, &Context, &mut Dice) -> Result<(), Failure> + Copy + Send + Sync + 'static,
) -> Vec<Case> {
    let name = |kind: &str| format!("{name}/{dtype}{kind}");
    let plain = move |[rows, cols]: [usize; 2], kind| Problem {
        dtype,
        rows,
        cols,
        batch: None,
        kind,
        forced: None,
        blocking: None,
        tile: None,
    };
    let drawn = move |context: &Context, dice: &mut Dice| {
        let (kind, is_cut_small) = (dice.turn(&KINDS), dice.turn(&[false, true]));
        let rows = dice.size(if context.emulator.is_some() { 70 } else { 300 });
        let cols = if dice.one_in(2) { rows } else { dice.size(if context.emulator.is_some() { 70 } else { 300 }) };
        // Small matrices then take the ways of large ones.
        let blocking = is_cut_small.then(|| Blocking {
            panel: Some(dice.pick(&[8, 16])),
            block: dice.pick(&[16, 32]),
            looks_ahead: !dice.one_in(3),
            swapped_at_once: dice.pick(&[16, 64]),
        });
        let is_due = !context.quick || dice.index.is_multiple_of(3);
        if is_due { run(Problem { blocking, ..plain([rows, cols], kind) }, context, dice) } else { Ok(()) }
    };
    let each_panel = move |context: &Context, dice: &mut Dice| {
        let (forced, [rows, cols, width]) = dice.turn(panels);
        let has_room =
            driver_of(context.handle.device()).is_some_and(|driver| driver.properties().multiprocessors > 112);
        let has_clusters = context.handle.device().compute_capability() == Some((9, 0));
        if forced.contains("cluster") && !(has_clusters && (rows <= 2048 || has_room || context.emulator.is_some())) {
            return Ok(());
        }
        let blocking = Some(Blocking { panel: Some(width), block: 256, looks_ahead: false, swapped_at_once: 256 });
        let batch = (rows < 2048 && dice.one_in(2)).then_some(2);
        let problem = plain([rows - dice.below(rows / 8), cols], dice.pick(&KINDS));
        run(Problem { forced: Some(forced), blocking, batch, ..problem }, context, dice)
    };
    let batched = move |context: &Context, dice: &mut Dice| {
        let (most, is_square) = (dice.turn(&[4, 8, 16, 32, 50]), dice.turn(&[true, false]));
        let rows = most - dice.below(most / 2);
        let cols = if is_square { rows } else { 1 + dice.below(most) };
        let batch = Some(2 + dice.below(if context.emulator.is_some() { 160 } else { 1600 } / most));
        run(Problem { batch, ..plain([rows, cols], dice.pick(&KINDS)) }, context, dice)
    };
    let large = move |context: &Context, dice: &mut Dice| {
        let (shape, mut dice) = (dice.turn(large), super::for_large(context, dice)?);
        run(plain(shape, dice.pick(&[Kind::Ordinary, Kind::Graded])), context, &mut dice)
    };
    let tiled = move |context: &Context, dice: &mut Dice| {
        let most = if context.emulator.is_some() { 36 } else { 150 };
        let [rows, cols] = [dice.size(most), dice.size(most)];
        let shape =
            dice.turn(&[[rows; 2], [rows.max(cols), rows.min(cols)], [rows.min(cols), rows.max(cols)], [most; 2]]);
        let tile = Some(shape[0].max(shape[1]) / (1 + dice.below(5)) + 1 + dice.below(2));
        let kind = dice.pick(&[Kind::Ordinary, Kind::Graded, Kind::Tiny, Kind::Huge, Kind::ZeroColumns]);
        run(Problem { tile, ..plain(shape, kind) }, context, dice)
    };
    vec![
        sweep(name("/tiles"), 8, tiled).without_twin(),
        sweep(name("/large"), 1, large).needs(Need::RealGpu),
        sweep(name("/panels"), 1, each_panel).needs(Need::Gpu),
        sweep(name(""), 1, drawn),
        sweep(name("/batched"), 1, batched),
    ]
}

impl Problem {
    /// An output with a member for each matrix.
    fn output(&self, name: &'static str, dtype: DType, [rows, cols]: [usize; 2], dice: &mut Dice) -> Operand {
        let shape = Shape { batch: self.batch, transposed: dice.one_in(3), ..Shape::new(dtype, rows, cols) };
        let habit = Habit::draw(&shape, Role::Output, dice);
        let spacing = if self.batch.is_some() && dice.one_in(4) { Spacing::Listed } else { habit.spacing };
        Operand::with_habit(name, Role::Output, shape, Habit { spacing, ..habit }, dice)
    }

    /// Some workers on the device, at times with so little memory that the columns go by in several groups.
    fn runtime(&self, context: &Context, dice: &mut Dice) -> Option<Runtime> {
        let (blas, size, workers) = (&context.handle, self.tile?, 1 + dice.below(2));
        let runtime = Runtime::on(vec![blas.device().clone(); workers]).with_engine(blas.engine()).with_tile_size(size);
        let column =
            (self.rows.div_ceil(size) + 2) * (size * (size + 4) * self.dtype.bytes()).next_power_of_two().max(512);
        let is_tight = blas.engine() == Engine::Native && dice.one_in(2);
        let reserved = if blas.device().is_cpu() { 0 } else { COUNTER_BYTES + 32 * size * size + 512 };
        let runtime = if is_tight { runtime.with_memory(workers * (3 * column + reserved)) } else { runtime };
        Some(shuffling(runtime, dice.bits()))
    }

    fn status(&self, dice: &mut Dice) -> Operand {
        Operand::new("status", Role::Output, Shape::new(DType::I32, self.batch.unwrap_or(1), 1), dice)
    }

    /// The kind of each member.
    fn kinds(&self, dice: &mut Dice) -> Vec<Kind> {
        let (count, odd) = (self.batch.unwrap_or(1), dice.bits() as usize);
        (0..count).map(|member| if member == odd % count { self.kind } else { Kind::Ordinary }).collect()
    }

    fn run(
        &self,
        title: String,
        operands: Vec<Operand>,
        (context, dice): (&Context, &mut Dice),
        invoke: Invoke<'_>,
        judge: Judge<'_>,
    ) -> Result<(), Failure> {
        let blas =
            self.blocking.into_iter().fold(self.forced.into_iter().fold(context.handle.clone(), forcing), blocking);
        let trial =
            Trial::new(format!("{title}; {:?}, {:?}, in tiles of {:?}", self.kind, self.blocking, self.tile), operands);
        match self.tile {
            // A scope has no dry run.
            Some(_) => trial.run_unplanned(dice, &blas, invoke, judge),
            None => trial.run_as(context, dice, (blas, self.forced), invoke, judge),
        }
    }
}
