//! Row swaps. A step's swaps are composed first, so that each row moves once and two ranks exchange one message.

use std::collections::BTreeMap;

use warpblas::{Field, Layout, MatrixMut, MatrixRef, Result, Vector};

use crate::call::Call;
use crate::compute::finish;
use crate::exchange::zeros;
use crate::team::take;
use crate::{DistMut, DistRef, Grid};

/// Room for the rows that a step moves.
pub struct Swapper<T> {
    sent: Vec<T>,
    received: Vec<T>,
    /// For a matrix on a GPU: the rows that stay on this rank, or one message.
    staging: Option<Vector<T>>,
}

/// The local rows that leave for one coordinate, and those that are filled from it, in the order of their messages.
#[derive(Clone, Default)]
struct Route {
    leaving: Vec<usize>,
    arriving: Vec<usize>,
}

impl<T: Field> Swapper<T> {
    /// For steps of at most `width` pivots that lie in one block of `a`'s rows. Every row that such a step moves comes from
    /// that block or goes to it, so at most `width` go to other ranks, and twice as many move at all.
    pub fn new(grid: &Grid, a: DistRef<'_, T>, width: usize) -> Result<Self> {
        let message = width * a.local.cols();
        let staging =
            (!a.local.device().is_cpu()).then(|| Vector::zeros(&grid.worker.aside, 2 * message)).transpose()?;
        let message = if a.place.axes[0].dimension.size > 1 { message } else { 0 };
        Ok(Self { sent: zeros(message)?, received: zeros(message)?, staging })
    }

    /// Makes the swaps of the rows from `first` on, or `undoes` them.
    pub fn swap(&mut self, call: &Call<'_>, a: DistMut<'_, T>, first: usize, pivots: &[i32], undoes: bool) {
        let (rows, mut a) = (a.place.axes[0], a.local);
        let mut origins = BTreeMap::new();
        for (row, &pivot) in (first..).zip(pivots) {
            let other = (i64::from(pivot) - 1).clamp(row as i64, rows.len as i64 - 1) as usize;
            let [here, there] = [row, other].map(|row| origins.get(&row).copied().unwrap_or(row));
            origins.extend([(row, there), (other, here)]);
        }
        let mut routes = vec![Route::default(); rows.dimension.size];
        for (to, from) in origins.into_iter().filter(|(to, from)| to != from) {
            let (from, to) = if undoes { (to, from) } else { (from, to) };
            if rows.owns(from) {
                routes[rows.owner(to)].leaving.push(rows.local(from));
            }
            if rows.owns(to) {
                routes[rows.owner(from)].arriving.push(rows.local(to));
            }
        }
        let (within, cols) = (std::mem::take(&mut routes[rows.dimension.own]), a.cols());
        if cols == 0 {
            return;
        }

        let mut mover = Mover { grid: call.grid, staging: self.staging.as_mut() };
        let (mut outbox, mut inbox) = (&mut self.sent[..], &mut self.received[..]);
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for (peer, Route { leaving, arriving }) in routes.iter().enumerate() {
            let message = take(&mut outbox, leaving.len() * cols);
            call.local(|| mover.gather(a.view(), leaving, message));
            sends.push((peer, bytemuck::cast_slice(message)));
            receives.push((peer, bytemuck::cast_slice_mut(take(&mut inbox, arriving.len() * cols))));
        }
        call.local(|| mover.permute(a.reborrow(), &within));
        call.grid.line(&rows).exchange(sends, receives);
        let mut inbox = &mut self.received[..];
        for Route { arriving, .. } in &routes {
            let message = take(&mut inbox, arriving.len() * cols);
            call.local(|| mover.scatter(message, a.reborrow(), arriving));
        }
    }
}

/// Copies listed rows. A message holds them by columns, which is the order that the host's caches want.
struct Mover<'a, T> {
    grid: &'a Grid,
    staging: Option<&'a mut Vector<T>>,
}

impl<T: Field> Mover<'_, T> {
    fn gather(&mut self, a: MatrixRef<'_, T>, rows: &[usize], message: &mut [T]) -> Result<()> {
        let layout = Layout::col_major(rows.len(), a.cols());
        match &mut self.staging {
            _ if rows.is_empty() => {}
            Some(staging) => {
                let mut staged = staging.view_mut().as_matrix(layout)?;
                copy_rows(self.grid, a, staged.reborrow(), rows.iter().copied().zip(0..))?;
                self.grid.worker.copy(staged.view(), MatrixMut::from_slice(message, layout)?)?;
            }
            None => {
                for (col, message) in message.chunks_mut(rows.len()).enumerate() {
                    // SAFETY: `a` is in host memory and borrowed, and the rows are its own.
                    message.iter_mut().zip(rows).for_each(|(to, &row)| *to = unsafe { *address(a, row, col) });
                }
            }
        }
        Ok(())
    }

    fn scatter(&mut self, message: &[T], a: MatrixMut<'_, T>, rows: &[usize]) -> Result<()> {
        let layout = Layout::col_major(rows.len(), a.cols());
        match &mut self.staging {
            _ if rows.is_empty() => {}
            Some(staging) => {
                let mut staged = staging.view_mut().as_matrix(layout)?;
                self.grid.worker.copy(MatrixRef::from_slice(message, layout)?, staged.reborrow())?;
                copy_rows(self.grid, staged.view(), a, rows.iter().copied().enumerate())?;
            }
            // SAFETY: `a` is in host memory and borrowed exclusively, and the rows are its own.
            None => (message.chunks(rows.len()).enumerate())
                .for_each(|(col, values)| unsafe { put(a.view(), rows, col, values) }),
        }
        Ok(())
    }

    fn permute(&mut self, a: MatrixMut<'_, T>, Route { leaving, arriving }: &Route) -> Result<()> {
        if let Some(staging) = &mut self.staging {
            let mut staged = staging.view_mut().as_matrix(Layout::row_major(leaving.len(), a.cols()))?;
            copy_rows(self.grid, a.view(), staged.reborrow(), leaving.iter().copied().zip(0..))?;
            return copy_rows(self.grid, staged.view(), a, arriving.iter().copied().enumerate());
        }
        let (a, mut values) = (a.view(), zeros(leaving.len())?);
        for col in 0..a.cols() {
            // SAFETY: `a` is in host memory and borrowed exclusively, and the rows are its own.
            unsafe {
                values.iter_mut().zip(leaving).for_each(|(to, &row)| *to = *address(a, row, col));
                put(a, arriving, col, &values);
            }
        }
        Ok(())
    }
}

fn copy_rows<T: Field>(
    grid: &Grid,
    from: MatrixRef<'_, T>,
    mut to: MatrixMut<'_, T>,
    mut pairs: impl Iterator<Item = (usize, usize)>,
) -> Result<()> {
    let blas = &grid.worker.aside;
    finish(blas, pairs.try_for_each(|(source, target)| blas.copy(from.row(source)?, to.reborrow().row(target)?)))
}

fn address<T: Field>(a: MatrixRef<'_, T>, row: usize, col: usize) -> *mut T {
    let (down, across) = a.strides();
    a.as_ptr().cast_mut().wrapping_offset(row as isize * down + col as isize * across)
}

/// # Safety
///
/// `a` is host memory that the caller may write, and has these rows and this column.
unsafe fn put<T: Field>(a: MatrixRef<'_, T>, rows: &[usize], col: usize, values: &[T]) {
    // SAFETY: the caller's promise.
    rows.iter().zip(values).for_each(|(&row, &value)| unsafe { *address(a, row, col) = value });
}
