//! Panels: the few columns that a step multiplies by, of which each rank holds the rows that meet its part.

use std::ops::Range;

use warpblas::{Field, Layout, MatrixMut, MatrixRef, MemoryKind, Result, Vector};

use crate::axis::Axis;
use crate::call::Call;
use crate::compute::Executors;
use crate::exchange::{Mailbox, Placement, zeros};
use crate::team::Broadcast;
use crate::{DistMut, DistRef, Grid};

const FITS: &str = "a panel is sized for its largest step";

/// A matrix without gaps in host memory, for messages, with a twin on the GPU if the arithmetic is there.
pub struct Panel<T> {
    host: Vector<T>,
    /// `host`'s elements. Asking it for them fails once the device has, and messages must go on even then.
    elements: *mut [T],
    twin: Option<Vector<T>>,
    layout: Layout,
}

impl<T: Field> Panel<T> {
    pub fn new(grid: &Grid, executors: &Executors, capacity: usize) -> Result<Self> {
        let blas = &grid.worker.aside;
        let mut host = Vector::zeros_in(blas, capacity, MemoryKind::Pinned)?;
        let elements = std::ptr::from_mut::<[T]>(&mut host.host_mut()?);
        let twin = executors.are_on_gpu().then(|| Vector::zeros(blas, capacity)).transpose()?;
        Ok(Self { host, elements, twin, layout: Layout::col_major(0, 0) })
    }

    /// Gives it a shape, by columns if it `is_upright`, and no particular elements.
    pub fn reshape(&mut self, call: &Call<'_>, rows: usize, cols: usize, is_upright: bool) {
        // This waits for the last upload.
        let waited = self.host.host_mut().map(drop);
        call.local(|| waited);
        self.layout = if is_upright { Layout::col_major(rows, cols) } else { Layout::row_major(rows, cols) };
    }

    fn len(&self) -> usize {
        self.layout.rows() * self.layout.cols()
    }

    pub fn elements(&mut self) -> &mut [T] {
        // SAFETY: `host` keeps them alive. Only `upload` leaves work on them in flight, which reads them, and they are not
        // written again before `reshape` has waited for it, or a download that follows it on its stream.
        &mut (unsafe { &mut *self.elements })[..self.len()]
    }

    pub fn on_host(&self) -> MatrixRef<'_, T> {
        // SAFETY: `host` keeps them alive, and whatever writes them borrows the panel mutably until it has finished.
        MatrixRef::from_slice(unsafe { &*self.elements }, self.layout).expect(FITS)
    }

    pub fn on_host_mut(&mut self) -> MatrixMut<'_, T> {
        let layout = self.layout;
        MatrixMut::from_slice(self.elements(), layout).expect(FITS)
    }

    /// Where the arithmetic wants it.
    pub fn view(&self) -> MatrixRef<'_, T> {
        self.twin.as_ref().map_or_else(|| self.on_host(), |twin| twin.view().as_matrix(self.layout).expect(FITS))
    }

    /// Starts to bring [`Self::view`] up to date with the host. Whatever uses that waits for it.
    pub fn upload(&mut self, call: &Call<'_>) {
        if let Some(twin) = &mut self.twin {
            let (from, to) = (self.host.view().as_matrix(self.layout), twin.view_mut().as_matrix(self.layout));
            call.local(|| call.grid.worker.aside.copy(from?, to?));
        }
    }

    /// Lets `work` change the host's elements, from where the arithmetic is.
    pub fn compute(&mut self, call: &Call<'_>, work: impl FnOnce(MatrixMut<'_, T>) -> Result<()>) {
        self.upload(call);
        let (layout, worker) = (self.layout, &call.grid.worker);
        let mut twin = self.twin.take();
        call.local(|| match &mut twin {
            None => work(self.on_host_mut()),
            Some(twin) => {
                work(twin.view_mut().as_matrix(layout)?)?;
                worker.copy(twin.view().as_matrix(layout)?, self.on_host_mut())
            }
        });
        self.twin = twin;
    }

    /// Becomes the matrix `from`, with its rows dealt out as `rows` is, on the ranks at one coordinate of `across`. The
    /// broadcast takes it to the others. `owner` is the coordinate that has `from`, on whichever dimension.
    pub fn collect<'a>(
        &'a mut self,
        call: &'a Call<'_>,
        mailbox: &mut Mailbox<T>,
        (from, source): (Placement, MatrixRef<'_, T>),
        owner: usize,
        [rows, across]: [Axis; 2],
    ) -> Broadcast<'a> {
        // If the axes are aligned this root has the panel already, and otherwise the ranks take turns.
        let (root, width) = (owner % across.dimension.size, from.axes[1].len);
        self.reshape(call, rows.local_len(), width, from.is_upright);
        mailbox.exchange(call, (from, source), (Placement::of_panel(rows, width, &across, root), self.on_host_mut()));
        call.grid.line(&across).broadcast(root, self.elements())
    }

    /// [`Self::collect`] for columns of a distributed matrix that lie within one block.
    pub fn collect_columns<'a>(
        &'a mut self,
        call: &'a Call<'_>,
        mailbox: &mut Mailbox<T>,
        from: DistRef<'_, T>,
        axes: [Axis; 2],
    ) -> Broadcast<'a> {
        self.collect(call, mailbox, (Placement::of(&from.place), from.local), from.place.axes[1].owner(0), axes)
    }
}

/// The columns of one step of a factorisation, from the diagonal down. Each rank has the whole block on the diagonal, and
/// under it the rows that it holds, so a factorisation of this matrix needs no messages but for pivots.
pub struct Stack<T> {
    pub panel: Panel<T>,
    pub step: Range<usize>,
    /// The block on the diagonal, on its way down the grid's column.
    top: Vec<T>,
}

impl<T: Field> Stack<T> {
    pub fn capacity(rows: &Axis, width: usize) -> usize {
        (rows.local_len() + width) * width
    }

    pub fn new(grid: &Grid, executors: &Executors, rows: &Axis, width: usize) -> Result<Self> {
        Ok(Self {
            panel: Panel::new(grid, executors, Self::capacity(rows, width))?,
            step: 0..0,
            top: zeros(width * width)?,
        })
    }

    /// Copies in what this rank has of a step's columns.
    pub fn load(&mut self, call: &Call<'_>, a: DistRef<'_, T>, step: Range<usize>) {
        let (width, worker) = (step.len(), &call.grid.worker);
        let [top, below] = [step.clone(), step.end..a.rows()].map(|rows| a.block(rows, step.clone()).local);
        self.panel.reshape(call, width + below.rows(), width, true);
        self.step = step;
        if below.cols() > 0 {
            call.local(|| {
                worker.copy(top, MatrixMut::from_slice(&mut self.top, Layout::col_major(top.rows(), width))?)?;
                worker.copy(below, self.panel.on_host_mut().block(width.., ..)?)
            });
        }
    }

    /// Hands the block on the diagonal to the other ranks that have loaded something. Only those call it.
    pub fn share_top(&mut self, call: &Call<'_>, rows: &Axis) {
        let width = self.step.len();
        call.grid.line(rows).broadcast(rows.owner(self.step.start), &mut self.top[..width * width]).run();
        let top = MatrixRef::from_slice(&self.top, Layout::col_major(width, width));
        call.local(|| call.grid.worker.copy(top?, self.panel.on_host_mut().block(..width, ..)?));
    }

    /// Hands the factored columns along the grid's rows.
    pub fn broadcast<'a>(&'a mut self, call: &'a Call<'_>, cols: &Axis) -> Broadcast<'a> {
        call.grid.line(cols).broadcast(cols.owner(self.step.start), self.panel.elements())
    }

    /// The block on the diagonal, and this rank's rows below it, where the arithmetic wants them.
    pub fn parts(&self) -> (MatrixRef<'_, T>, MatrixRef<'_, T>) {
        self.panel.view().split_at_row(self.step.len()).expect(FITS)
    }

    /// Copies what this rank has of the columns back.
    pub fn store(&self, call: &Call<'_>, mut a: DistMut<'_, T>) {
        let (step, (top, below)) = (&self.step, self.parts());
        for (from, rows) in [(top, step.clone()), (below, step.end..a.view().rows())] {
            let to = a.reborrow().block(rows, step.clone()).local;
            if to.rows() > 0 && to.cols() > 0 {
                call.local(|| call.grid.worker.copy(from, to));
            }
        }
    }
}
