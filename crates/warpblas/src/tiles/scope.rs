//! Lending matrices to the runtime, and handing it work.

use std::cell::RefCell;
use std::fmt::{self, Arguments};
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use warpblas_core::{DType, Operand};

use super::action::Action;
use super::home::{Home, TileId};
use super::planner::Planner;
use super::task::{Closure, Mode, Task, Use};
use super::view::Block;
use super::{Report, Runtime, Tiled, algorithms};
use crate::handle::host_buffer;
use crate::memory::{Buffer, Claim, Claimant};
use crate::structure::Structure;
use crate::view::{Source, View};
use crate::{Element, Error, ErrorKind, Handle, MatrixMut, MatrixRef, Result, Storable};

/// Takes matrices, which stay borrowed until [`Runtime::scope`] returns, and calls on them.
///
/// A call returns once its tasks are in the scope's window, which holds a few thousand. Work starts when
/// that is full, at [`wait`](Self::wait), and at the end of the scope.
///
/// # Errors
///
/// A call fails only if it is refused, and then changes nothing: shapes must fit together, an output must
/// have been lent as one and share no tile with an input, and the memory budget must hold one task. A
/// failure of the work itself ends the scope, and the calls after it do nothing.
///
/// ```compile_fail,E0502
/// # use warpblas::{*, tiles::Runtime};
/// let mut x = [1.0f32; 4];
/// Runtime::new()?.scope(|scope| {
///     scope.scal(2.0, scope.output("x", VectorMut::from_slice(&mut x))?)?;
///     println!("{x:?}"); // the scope still has it
///     Ok(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
pub struct Scope<'env> {
    // Declared first so that all work ends before the claims do, and before its own matrices go.
    planner: RefCell<Planner>,
    claims: RefCell<Vec<Claim<'env>>>,
    owned: RefCell<Vec<Arc<Buffer>>>,
    tile_size: usize,
    /// Invariant, so that nothing which ends before the scope can pass for `'env`.
    marker: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// An argument of a call.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub name: &'static str,
    pub block: Block,
    scope: usize,
}

impl Argument {
    pub fn new<T, S>(name: &'static str, matrix: Tiled<'_, T, S>) -> Self {
        Self { name, block: matrix.block, scope: matrix.scope }
    }

    pub fn map(self, change: impl FnOnce(Block) -> Block) -> Self {
        Self { block: change(self.block), ..self }
    }
}

/// Refuses a call unless `holds`.
pub(super) fn require(holds: bool, kind: ErrorKind, otherwise: Arguments<'_>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(kind, otherwise)) }
}

impl<'env> Scope<'env> {
    pub(super) fn new(runtime: &Runtime) -> Result<Self> {
        let planner = RefCell::new(Planner::new(runtime)?);
        let (claims, owned) = Default::default();
        Ok(Self { planner, claims, owned, tile_size: runtime.tile_size(), marker: PhantomData })
    }

    pub(super) fn finish(self) -> Result<Report> {
        self.planner.into_inner().finish()
    }

    /// The rows and columns of a whole tile.
    pub fn tile_size(&self) -> usize {
        self.tile_size
    }

    /// Lends a matrix or a vector to be read. It may be in the host's memory, ordinary, mapped or pinned, or on any
    /// device, and have any strides. Of a triangular, symmetric or Hermitian view, only the triangle is touched.
    ///
    /// Errors and the timeline use `name`. Work that is queued on the matrix is waited for.
    ///
    /// # Errors
    ///
    /// Band and packed storage is [unsupported](ErrorKind::Unsupported), and a triangle must be square.
    pub fn input<T: Storable, S: Structure>(
        &self,
        name: &str,
        matrix: impl Into<MatrixRef<'env, T, S>>,
    ) -> Result<Tiled<'_, T, S>> {
        self.lend(name, matrix.into().view, false).map(|block| Tiled::of(block, self.id()))
    }

    /// As [`Self::input`], for a matrix that calls may also write. It has its results when the scope ends.
    pub fn output<T: Storable, S: Structure>(
        &self,
        name: &str,
        matrix: impl Into<MatrixMut<'env, T, S>>,
    ) -> Result<Tiled<'_, T, S>> {
        self.lend(name, matrix.into().view, true).map(|block| Tiled::of(block, self.id()))
    }

    /// Adds a task of your own, which reads some [tiles](Tiled::tile) and updates others. It is ordered like any call.
    ///
    /// `body` runs on some worker's thread, with a handle on that worker's device and views of the tiles
    /// there. What it queues need not have finished when it returns. An error from it ends the scope.
    ///
    /// ```
    /// # use warpblas::{*, tiles::Runtime};
    /// let (x, mut y) = ([1.0f32, 2.0, 3.0], [0.0; 3]);
    /// Runtime::new()?.with_tile_size(2).scope(|scope| {
    ///     let x = scope.input("x", VectorRef::from_slice(&x))?;
    ///     let y = scope.output("y", VectorMut::from_slice(&mut y))?;
    ///     (0..y.grid().0).try_for_each(|i| {
    ///         scope.task("square", [x.tile(i, 0)?], [y.tile(i, 0)?], |blas, [x], [y]| {
    ///             blas.dgmm(Side::Left, x, x.col(0)?, y)
    ///         })
    ///     })
    /// })?;
    /// assert_eq!(y, [1.0, 4.0, 9.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn task<T: Element, const READS: usize, const WRITES: usize>(
        &self,
        name: &'static str,
        reads: [Tiled<'_, T>; READS],
        writes: [Tiled<'_, T>; WRITES],
        body: impl FnOnce(&Handle, [MatrixRef<'_, T>; READS], [MatrixMut<'_, T>; WRITES]) -> Result<()> + Send + 'env,
    ) -> Result<()> {
        let closure = move |blas: &Handle, operands: &[Operand]| {
            let loan = TileLoan::new(blas);
            let view = |index: usize| View { operand: operands[index], source: loan.source() };
            let reads = std::array::from_fn(|index| MatrixRef::of(view(index)));
            body(blas, reads, std::array::from_fn(|index| MatrixMut::of(view(READS + index))))
        };
        let reads = reads.map(|tile| Argument::new("a tile to read", tile));
        let writes = writes.map(|tile| Argument::new("a tile to write", tile));
        self.add_task(name, &reads, &writes, Box::new(closure)).map_err(|error| error.during(name))
    }

    /// Finishes the calls that have been made, so that what [tasks](Self::task) have found out can decide the
    /// next ones. Tiles stay in the caches.
    ///
    /// # Errors
    ///
    /// If the work has failed, which also ends the scope with that error.
    pub fn wait(&self) -> Result<()> {
        self.planner.borrow_mut().drain()
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn lend(&self, name: &str, view: View<'env>, is_output: bool) -> Result<Block> {
        let Operand { rows, cols, structure, .. } = view.operand;
        let is_full = !view.operand.is_packed() && !structure.is_banded();
        require(is_full, ErrorKind::Unsupported, format_args!("{name} is banded or packed, and cannot be tiled"))?;
        let is_square = rows == cols || structure.is_general();
        require(is_square, ErrorKind::ShapeMismatch, format_args!("{name} is {view}; a triangle must be square"))?;
        if let Some(buffer) = view.source.buffer() {
            let claim = buffer.claim(Claimant::Borrower, is_output).map_err(|error| error.during(name))?;
            self.claims.borrow_mut().push(claim);
        }
        Ok(self.place(Home::new(name, view, is_output, self.tile_size), view.operand))
    }

    /// A matrix of the scope's own in host memory. Of one that has several rows of tiles, only the diagonal ones may be
    /// used.
    pub(super) fn own(&self, dtype: DType, shape @ [rows, cols]: [usize; 2]) -> Result<Block> {
        // With columns of one tile's height, each tile on the diagonal starts after the one before has ended.
        let height = rows.min(self.tile_size);
        let buffer = host_buffer((height + 1).saturating_mul(cols + height).saturating_mul(dtype.bytes()))?;
        let operand = Operand::strided(buffer.address(), dtype, shape, [1, height as isize]);
        self.owned.borrow_mut().push(buffer);
        Ok(self.workspace(operand, self.tile_size))
    }

    /// One tile of any size, which lies only in the caches.
    pub(super) fn room(&self, dtype: DType, rows: usize, cols: usize) -> Block {
        self.workspace(Operand::contiguous(0, dtype, rows, cols), rows.max(cols).max(1))
    }

    fn workspace(&self, operand: Operand, tile_size: usize) -> Block {
        let home = Home::new("workspace", View { operand, source: Source::Host }, true, tile_size);
        self.place(Home { is_workspace: true, ..home }, operand)
    }

    fn place(&self, home: Home, shape: Operand) -> Block {
        let (is_turned, tile_size) = (home.is_turned, home.tile_size);
        let corner = TileId { matrix: self.planner.borrow_mut().lend(home), row: 0, col: 0 };
        Block { corner, is_turned, shape, tile_size }
    }

    /// How many tiles of a matrix every cache has room for.
    pub(super) fn slots_for(&self, block: Block) -> usize {
        let planner = self.planner.borrow();
        planner.slots(planner.homes[block.corner.matrix].slot_bytes)
    }

    /// Refuses arguments that are another scope's, and outputs that cannot be written.
    pub(super) fn check(&self, inputs: &[Argument], outputs: &[Argument]) -> Result<()> {
        for Argument { name, scope, .. } in inputs.iter().chain(outputs) {
            require(*scope == self.id(), ErrorKind::InvalidArgument, format_args!("{name} is another scope's"))?;
        }
        for (index, Argument { name, block, .. }) in outputs.iter().enumerate() {
            let Home { name: lent, is_output, .. } = &self.planner.borrow().homes[block.corner.matrix];
            let text = format_args!("{name} is written, but {lent} was lent as an input");
            require(*is_output, ErrorKind::InvalidArgument, text)?;
            let is_plain = !block.shape.conjugate && !block.shape.structure.unit_diagonal;
            let text = format_args!("{name} is written, so it cannot be conjugated or have a unit diagonal");
            require(is_plain, ErrorKind::InvalidArgument, text)?;
            for other in inputs.iter().chain(&outputs[..index]) {
                let text = format_args!("{name} is written, and shares a tile of {lent} with {}", other.name);
                require(!block.overlaps(&other.block), ErrorKind::Overlap, text)?;
            }
        }
        Ok(())
    }

    /// Submits the tasks of a call whose shapes agree.
    pub(super) fn submit(&self, routine: &'static str, action: Action<Argument>) -> Result<()> {
        self.check(&action.inputs(), &[action.output()])?;
        let (planner, action) = (self.planner.borrow(), action.map(|argument, _| argument.block));
        let blocks = action.inputs().into_iter().chain([action.output()]);
        let tiles = blocks.clone().map(|block| block.grid().iter().product()).fold(0, usize::saturating_add);
        let slot_bytes = blocks.map(|block| planner.homes[block.corner.matrix].slot_bytes).fold(1, usize::max);
        let order = planner.order(tiles, slot_bytes, action.output().grid());
        drop(planner);
        self.submit_all(&|emit| algorithms::expand(action, order, &mut |action| emit(Task::new(routine, action))))
    }

    /// Submits all the tasks that `make` emits, unless one of them is too large. It is called twice, and emits the
    /// same.
    pub(super) fn submit_all(&self, make: Maker<'_>) -> Result<()> {
        let (mut planner, mut task_bytes, mut cost) = (self.planner.borrow_mut(), 0, 0.0);
        make(&mut |task| (task_bytes, cost) = (planner.bytes_for(&task).max(task_bytes), cost + task.cost));
        planner.admit(task_bytes, cost)?;
        make(&mut |task| planner.submit(task));
        Ok(())
    }

    /// Lends the operands of a valid operation, and submits it.
    ///
    /// # Safety
    ///
    /// They are valid for the operation, and free of races, until the scope ends.
    pub(super) unsafe fn submit_views(&self, routine: &'static str, action: Action<View<'env>>) -> Result<()> {
        let mut lent: Option<Block> = None;
        let action = action.try_map(|view, is_output| {
            let name = if is_output { "the output" } else { "an input" };
            // syrk names its input twice.
            let mut twins = lent.into_iter().flat_map(|input| [input.t(), input.t().conj()]);
            let block = match twins.find(|twin| !is_output && twin.shape == view.operand) {
                Some(twin) => twin,
                None => self.lend(name, view, is_output)?,
            };
            lent = Some(block);
            Ok(Argument { name, block, scope: self.id() })
        })?;
        self.submit(routine, action)
    }

    /// A place for an error that lets a call's other tasks finish. The next [wait](Self::wait) fails with it.
    pub(super) fn finding(&self) -> Arc<OnceLock<Error>> {
        let finding = Arc::default();
        self.planner.borrow_mut().findings.push(Arc::clone(&finding));
        finding
    }

    /// Waits if a call may yet have such an error, so that later calls do nothing if it does.
    pub(super) fn await_findings(&self) {
        if !self.planner.borrow().findings.is_empty() {
            // The end of the scope reports it.
            _ = self.wait();
        }
    }

    pub(super) fn has_stored(&self) -> bool {
        self.planner.borrow().has_stored()
    }

    fn add_task(
        &self,
        name: &'static str,
        reads: &[Argument],
        writes: &[Argument],
        body: Borrowing<'env>,
    ) -> Result<()> {
        self.check(reads, writes)?;
        for Argument { name, block, .. } in reads.iter().chain(writes) {
            let [down, across] = block.grid();
            let text = format_args!("{name} has {down}x{across} tiles; it must be one");
            require([down, across] == [1, 1], ErrorKind::ShapeMismatch, text)?;
        }
        let uses = (reads.iter().map(|read| Use { tile: read.block, mode: Mode::Read }))
            .chain(writes.iter().map(|write| Use { tile: write.block, mode: Mode::Update }));
        // SAFETY: `'env` outlasts `Runtime::scope`, which owns this scope. Before that returns or unwinds,
        // the planner has ended its threads and dropped every task.
        let task =
            Task::of_user(name, uses.collect(), unsafe { std::mem::transmute::<Borrowing<'env>, Closure>(body) });
        let mut planner = self.planner.borrow_mut();
        let task_bytes = planner.bytes_for(&task);
        planner.admit(task_bytes, task.cost)?;
        planner.submit(task);
        Ok(())
    }
}

type Maker<'a> = &'a dyn Fn(&mut dyn FnMut(Task));
type Borrowing<'env> = Box<dyn FnOnce(&Handle, &[Operand]) -> Result<()> + Send + 'env>;

/// Stands for the tiles of a user's task, which may use them on any stream. Dropping it waits for those uses.
struct TileLoan(Option<Arc<Buffer>>);

impl TileLoan {
    fn new(blas: &Handle) -> Self {
        Self((!blas.device().is_cpu()).then(|| Buffer::foreign(blas.device())))
    }

    fn source(&self) -> Source<'_> {
        self.0.as_ref().map_or(Source::Host, Source::Buffer)
    }
}

impl Drop for TileLoan {
    fn drop(&mut self) {
        if let Some(buffer) = &self.0 {
            let history = std::mem::take(&mut buffer.lock().history);
            history.wait_at_any_cost();
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("tile_size", &self.tile_size).finish_non_exhaustive()
    }
}
