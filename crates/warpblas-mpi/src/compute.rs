//! A rank's arithmetic: on its device if the matrix is there or fits there, and otherwise by tiles.

use warpblas::structure::Triangular;
use warpblas::tiles::Runtime;
use warpblas::{
    Device, Engine, ErrorKind, Field, Handle, MathMode, Matrix, MatrixMut, MatrixRef, Result, Side, Stream,
};

use crate::axis::Axis;
use crate::call::{Call, require};
use crate::{DistMut, Options};

/// The most of a budget that is kept back from a resident part, for workspace and for the copies in and out.
const RESERVE: usize = 2 << 30;
/// A quarter of this is the least in which the tile runtime can run a task.
const LEAST_MEMORY: usize = 512 << 10;

/// A rank's device.
pub struct Worker {
    pub cpu: Handle,
    /// For updates.
    main: Handle,
    /// For copies and panels, on a stream of its own so that they run beside an update.
    pub aside: Handle,
    memory: usize,
    engine: Engine,
    math: Option<MathMode>,
}

impl Worker {
    pub fn new(device: &Device, sharers: usize, options: &Options) -> Result<Self> {
        let handle = || {
            let blas = Handle::on_stream(Stream::new(device)?, options.engine)?;
            Ok(options.math.map_or_else(|| blas.clone(), |mode| blas.with_math_mode(mode)))
        };
        // It decides the order of sums, so it does not follow the memory that happens to be free.
        let memory = options.memory.unwrap_or(device.total_memory().unwrap_or(0) / 8 * 7 / sharers);
        let text = format_args!("a rank has {memory} bytes of {device}; at least {LEAST_MEMORY} are needed");
        require(device.is_cpu() || memory >= LEAST_MEMORY, ErrorKind::OutOfMemory, text)?;
        let Options { engine, math, .. } = *options;
        Ok(Self { cpu: Handle::new(&Device::cpu())?, main: handle()?, aside: handle()?, memory, engine, math })
    }

    pub fn device(&self) -> &Device {
        self.main.device()
    }

    /// Copies within the host or the device, or between them, and waits.
    pub fn copy<T: Field>(&self, from: MatrixRef<'_, T>, to: MatrixMut<'_, T>) -> Result<()> {
        match (from.device().is_cpu(), to.device().is_cpu()) {
            (true, true) => self.cpu.copy(from, to),
            (true, false) => self.aside.upload(from, to),
            (false, true) => self.aside.download(from, to),
            (false, false) => finish(&self.aside, self.aside.copy(from, to)),
        }
    }

    fn tiles(&self, memory: usize) -> Runtime {
        let runtime = Runtime::on([self.device().clone()]).with_memory(memory).with_engine(self.engine);
        self.math.into_iter().fold(runtime, Runtime::with_math_mode)
    }

    /// Copies a whole part in or out. The tile runtime's threads and pinned buffers are several times as fast as the driver.
    fn stage<T: Field>(&self, from: MatrixRef<'_, T>, to: MatrixMut<'_, T>) -> Result<()> {
        // All the rest of the budget, since the runtime frees what the pool keeps beyond that, panels included.
        let runtime = self.tiles(self.memory - from.rows() * from.cols() * size_of::<T>());
        runtime
            .scope(|scope| scope.copy(scope.input("the local part", from)?, scope.output("the local part", to)?))
            .map(drop)
    }
}

/// Waits even after a failure, since what has been queued may use memory that is only borrowed.
pub fn finish(blas: &Handle, outcome: Result<()>) -> Result<()> {
    outcome.and(blas.synchronize())
}

/// Where a call's arithmetic runs. Each method waits for its work.
#[derive(Clone)]
pub enum Executor {
    /// On memory of the handle's device.
    Direct(Handle),
    Tiles(Runtime),
}

/// The two that may run at a time.
pub struct Executors {
    pub updates: Executor,
    pub panels: Executor,
}

impl Executors {
    /// Whether they want their operands in a GPU's memory.
    pub fn are_on_gpu(&self) -> bool {
        matches!(&self.updates, Executor::Direct(blas) if !blas.device().is_cpu())
    }
}

impl Call<'_> {
    /// Runs `routine` on an output, or on a copy of it on the GPU if there is room for that and `panel_elements` more.
    pub fn computing<T: Field, R>(
        &self,
        mut output: DistMut<'_, T>,
        is_read: bool,
        panel_elements: usize,
        routine: impl FnOnce(&Executors, DistMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let (worker, [rows, cols]) = (&self.grid.worker, [output.local.rows(), output.local.cols()]);
        let is_in_place = output.local.device() == worker.device();
        let fits = (rows * cols + panel_elements) * size_of::<T>() <= worker.memory - RESERVE.min(worker.memory / 2);
        let [updates, panels] = match is_in_place || fits {
            true => [&worker.main, &worker.aside].map(|blas| Executor::Direct(blas.clone())),
            false => [3, 1].map(|quarters| Executor::Tiles(worker.tiles(worker.memory / 4 * quarters))),
        };
        let mut resident = self.agreed(|| {
            if is_in_place || !fits {
                return Ok(None);
            }
            let (down, across) = output.local.view().strides();
            let mut copy = match down.unsigned_abs() <= across.unsigned_abs() {
                true => Matrix::zeros(&worker.aside, rows, cols)?,
                false => Matrix::zeros(&worker.aside, cols, rows)?.into_transpose(),
            };
            if is_read {
                worker.stage(output.local.view(), copy.view_mut())?;
            }
            Ok(Some(copy))
        })?;
        let local = resident.as_mut().map_or(output.local.reborrow(), Matrix::view_mut);
        let result = routine(&Executors { updates, panels }, DistMut { place: output.place, local })?;
        self.agreed(|| resident.map_or(Ok(()), |copy| worker.stage(copy.view(), output.local)))?;
        Ok(result)
    }
}

/// Which elements of its output a product writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    All,
    /// Those on and below the diagonal, where the right factor is the transpose of the left one.
    Symmetric,
    /// The same with the adjoint.
    Hermitian,
}

/// `c = alpha a b + beta c` for the local part `c` of a matrix with these axes.
pub struct Update<'a, T> {
    pub fill: Fill,
    pub axes: [Axis; 2],
    pub alpha: T,
    pub a: MatrixRef<'a, T>,
    pub b: MatrixRef<'a, T>,
    pub beta: T,
    pub c: MatrixMut<'a, T>,
}

impl<'a, T: Field> Update<'a, T> {
    /// `c -= a b`.
    pub fn subtraction(fill: Fill, a: MatrixRef<'a, T>, b: MatrixRef<'a, T>, c: DistMut<'a, T>) -> Self {
        Self { fill, axes: c.place.axes, alpha: number(-1.0), a, b, beta: number(1.0), c: c.local }
    }

    /// The rows before `row` of the whole matrix, and the rest.
    fn split_at_row(self, row: usize) -> Result<[Self; 2]> {
        let [rows, cols] = self.axes;
        let (a, c) = (self.a.split_at_row(rows.local(row))?, self.c.split_at_row(rows.local(row))?);
        Ok([
            Self { axes: [rows.slice(0..row), cols], a: a.0, c: c.0, ..self },
            Self { axes: [rows.tail(row), cols], a: a.1, c: c.1, ..self },
        ])
    }

    fn split_at_col(self, col: usize) -> Result<[Self; 2]> {
        let [rows, cols] = self.axes;
        let (b, c) = (self.b.split_at_col(cols.local(col))?, self.c.split_at_col(cols.local(col))?);
        Ok([
            Self { axes: [rows, cols.slice(0..col)], b: b.0, c: c.0, ..self },
            Self { axes: [rows, cols.tail(col)], b: b.1, c: c.1, ..self },
        ])
    }

    /// A rank's part of a triangle is a staircase. Halving cuts it into large rectangles, and blocks of the diagonal.
    fn cut(self, pieces: &mut Vec<Self>) -> Result<()> {
        let [rows, cols] = self.axes;
        let step_around = |index| {
            let [down, across] = [rows, cols].map(|axis| axis.block_around(index));
            down.start.max(across.start)..down.end.min(across.end)
        };
        if self.c.rows() == 0 || self.c.cols() == 0 {
            return Ok(());
        } else if self.fill != Fill::All && rows.len > cols.len {
            let [triangle, below] = self.split_at_row(cols.len)?;
            triangle.cut(pieces)?;
            return Self { fill: Fill::All, ..below }.cut(pieces);
        } else if self.fill == Fill::All || step_around(0).end == cols.len {
            pieces.push(self);
            return Ok(());
        }
        let middle = step_around(cols.len / 2).start.max(step_around(0).end);
        let [left, right] = self.split_at_col(middle)?;
        let [_, right] = right.split_at_row(middle)?;
        left.cut(pieces)?;
        right.cut(pieces)
    }
}

impl Executor {
    pub fn update<T: Field>(&self, update: Update<'_, T>) -> Result<()> {
        let mut pieces = Vec::new();
        update.cut(&mut pieces)?;
        let real = |value: T| number::<T::Real>(value.to_re_im().0);
        match self {
            _ if pieces.is_empty() => Ok(()),
            Self::Direct(blas) => {
                let outcome = pieces.into_iter().try_for_each(|Update { fill, alpha, a, b, beta, c, .. }| match fill {
                    Fill::All => blas.gemm(alpha, a, b, beta, c),
                    Fill::Symmetric => blas.syrk(alpha, a, beta, c.lower()),
                    Fill::Hermitian => blas.herk(real(alpha), a, real(beta), c.lower()),
                });
                finish(blas, outcome)
            }
            Self::Tiles(runtime) => runtime
                .scope(|scope| {
                    pieces.into_iter().try_for_each(|Update { fill, alpha, a, b, beta, c, .. }| {
                        let (a, name) = (scope.input("a panel", a)?, "the local part");
                        match fill {
                            Fill::All => scope.gemm(alpha, a, scope.input("a panel", b)?, beta, scope.output(name, c)?),
                            Fill::Symmetric => scope.syrk(alpha, a, beta, scope.output(name, c.lower())?),
                            Fill::Hermitian => scope.herk(real(alpha), a, real(beta), scope.output(name, c.lower())?),
                        }
                    })
                })
                .map(drop),
        }
    }

    /// `b = a⁻¹ b`.
    pub fn solve<T: Field>(&self, a: MatrixRef<'_, T, Triangular>, b: MatrixMut<'_, T>) -> Result<()> {
        let one = number::<T>(1.0);
        match self {
            _ if b.cols() == 0 => Ok(()),
            Self::Direct(blas) => finish(blas, blas.trsm(Side::Left, one, a, b)),
            Self::Tiles(runtime) => runtime
                .scope(|scope| scope.trsm(Side::Left, one, scope.input("a block", a)?, scope.output("a panel", b)?))
                .map(drop),
        }
    }

    pub fn cholesky<T: Field>(&self, a: MatrixMut<'_, T, Triangular>) -> Result<()> {
        match self {
            Self::Direct(blas) => finish(blas, blas.cholesky(a)),
            Self::Tiles(runtime) => runtime.scope(|scope| scope.cholesky(scope.output("a block", a)?)).map(drop),
        }
    }
}

pub fn number<T: Field>(value: f64) -> T {
    T::from_re_im(value, 0.0)
}
