//! LU of a panel whose rows are spread over a column of the grid.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::ops::Range;

use warpblas::{ErrorKind, Field, Handle, MatrixMut, Result, Side, Vector};

use crate::axis::Axis;
use crate::call::Call;
use crate::compute::{Executor, Executors, number};
use crate::exchange::zeros;
use crate::panel::Stack;
use crate::team::Broadcast;

/// The words of a bid that come before its row: the candidate's magnitude, and its row within the step's columns.
const HEADER: usize = 2;
const NO_ROW: u64 = u64::MAX;

/// Finds a step's pivots.
pub struct Pivots<T> {
    axes: [Axis; 2],
    /// Counted from 1 and from the step's first row.
    rows: Vec<i32>,
    /// The step's first column with a zero pivot, counted from 1, or 0.
    singular: i32,
    /// This rank's candidate for a pivot with the row that it is in, and every rank's.
    bid: Vec<u64>,
    bids: Vec<u64>,
    marker: PhantomData<T>,
}

impl<T: Field> Pivots<T> {
    pub fn new(axes: [Axis; 2], width: usize) -> Result<Self> {
        let words = Self::words(width);
        let bids = zeros(words * axes[0].dimension.size)?;
        Ok(Self { axes, rows: zeros(width + 1)?, singular: 0, bid: zeros(words)?, bids, marker: PhantomData })
    }

    fn words(width: usize) -> usize {
        HEADER + (width * size_of::<T>()).div_ceil(size_of::<u64>())
    }

    /// Factors the stack, on the ranks that have loaded it.
    pub fn factor(&mut self, call: &Call<'_>, executors: &Executors, stack: &mut Stack<T>) {
        let ([rows, cols], width) = (self.axes, stack.step.len());
        if !cols.owns(stack.step.start) {
            return;
        }
        self.singular = 0;
        stack.share_top(call, &rows);
        match &executors.panels {
            Executor::Direct(blas) if rows.dimension.size == 1 => {
                stack.panel.compute(call, |all| self.factor_whole(blas, all))
            }
            _ => self.factor_columns(call, stack, 0..width),
        }
    }

    /// Hands the stack and its pivots along the grid's rows. Returns its first column with a zero pivot.
    pub fn broadcast(&mut self, call: &Call<'_>, stack: &mut Stack<T>, pivots: &mut [i32]) -> Option<usize> {
        let ([_, cols], step) = (self.axes, stack.step.clone());
        let message = &mut self.rows[..=step.len()];
        message[step.len()] = self.singular;
        let found = call.grid.line(&cols).broadcast(cols.owner(step.start), message);
        Broadcast::run_together([found, stack.broadcast(call, &cols)]);
        for (pivot, row) in pivots[step.clone()].iter_mut().zip(&self.rows) {
            *pivot = row.saturating_add(step.start as i32);
        }
        (self.rows[step.len()] as usize).checked_sub(1).map(|column| step.start + column)
    }

    fn factor_whole(&mut self, blas: &Handle, columns: MatrixMut<'_, T>) -> Result<()> {
        let mut rows = Vector::zeros(blas, columns.cols())?;
        if let Err(error) = blas.lu(columns, &mut rows) {
            let ErrorKind::Singular { column } = error.kind() else { return Err(error) };
            self.singular = column as i32 + 1;
        }
        self.rows[..rows.len()].copy_from_slice(&rows.to_vec(blas)?);
        Ok(())
    }

    /// The recursive algorithm, on the host: each column waits for a message, which a GPU would only make slower.
    fn factor_columns(&mut self, call: &Call<'_>, stack: &mut Stack<T>, cols: Range<usize>) {
        let (cpu, one) = (&call.grid.worker.cpu, number::<T>(1.0));
        if cols.len() == 1 {
            let col = cols.start;
            if self.bring_up_pivot(call, stack, col) != number(0.0) {
                call.local(|| {
                    let (pivot, below) = stack.panel.on_host_mut().block(col.., cols)?.split_at_row(1)?;
                    cpu.trsm(Side::Right, one, pivot.view().upper(), below)
                });
            } else if self.singular == 0 {
                self.singular = col as i32 + 1;
            }
            return;
        }
        let half = cols.len() / 2;
        self.factor_columns(call, stack, cols.start..cols.start + half);
        call.local(|| {
            let (left, right) = stack.panel.on_host_mut().block(cols.start.., cols.clone())?.split_at_col(half)?;
            let ((triangle, left), (mut top, rest)) = (left.view().split_at_row(half)?, right.split_at_row(half)?);
            cpu.trsm(Side::Left, one, triangle.lower().unit_diagonal(), &mut top)?;
            cpu.gemm(number::<T>(-1.0), left, &top, one, rest)
        });
        self.factor_columns(call, stack, cols.start + half..cols.end);
    }

    /// Swaps the row with a column's first largest element onto the diagonal, in one round of messages. Returns that element.
    fn bring_up_pivot(&mut self, call: &Call<'_>, stack: &mut Stack<T>, col: usize) -> T {
        let (rows, step) = (self.axes[0], stack.step.clone());
        let (width, height, below) = (step.len(), stack.panel.on_host().rows(), rows.tail(step.end));
        // All have the top, and only its owner bids with it.
        let first = if rows.owns(step.start) { col } else { width };
        let best = call.local(|| call.grid.worker.cpu.iamax(stack.panel.on_host().block(first.., ..)?.col(col)?));
        let (elements, words) = (stack.panel.elements(), Self::words(width));

        self.bid[..HEADER].copy_from_slice(&[0, NO_ROW]);
        if let Some(local) = best.flatten().map(|index| first + index) {
            let (re, im) = elements[col * height + local].to_re_im();
            // The bits of a magnitude have its order. It is rounded as `iamax` rounds it, and NaNs are equal and above all.
            let magnitude: f64 = number::<T::Real>(re.abs() + im.abs()).into();
            self.bid[0] = if magnitude.is_nan() { u64::MAX } else { magnitude.to_bits() };
            self.bid[1] = if local < width { local } else { width + below.global(local - width) } as u64;
            let row = bytemuck::cast_slice_mut::<_, T>(&mut self.bid[HEADER..words]);
            row.iter_mut().zip(elements[local..].iter().step_by(height)).for_each(|(to, from)| *to = *from);
        }
        let bids = &mut self.bids[..words * rows.dimension.size];
        call.grid.line(&rows).all_gather(&self.bid[..words], bids);

        // Only after a failure is there no bid.
        let winner = bids.chunks(words).filter(|bid| bid[1] != NO_ROW).max_by_key(|bid| (bid[0], Reverse(bid[1])));
        let Some(winner) = winner else { return number(0.0) };
        let row = winner[1] as usize;
        self.rows[col] = row as i32 + 1;
        let local =
            if row < width { Some(row) } else { below.owns(row - width).then(|| width + below.local(row - width)) };
        for (column, &value) in elements.chunks_mut(height).zip(bytemuck::cast_slice::<_, T>(&winner[HEADER..])) {
            if let Some(local) = local {
                column[local] = column[col];
            }
            column[col] = value;
        }
        elements[col * height + col]
    }
}
