//! The factorisations as recursions over operations: narrow panels, with products and solves between them.
//!
//! Every backend runs these same operations, on one matrix or on a batch.

mod cholesky;
mod columns;
mod lu;
mod qr;

use std::fmt::Arguments;
use std::ops::Range;
use std::sync::Arc;

use warpblas_core::{
    Coefficient, DType, FactorStep, Map, Op, Operand, Product, Structure, Substitute, Triangle, Triangular,
};
use warpblas_kernels::{Blocking, Gpu};

pub(crate) use self::columns::Column;
use super::{Loan, shape};
use crate::handle::{Access, Call};
use crate::memory::Buffer;
use crate::view::Members;
use crate::{ErrorKind, Handle, MemoryKind, Result};

/// Whether a routine writes an argument.
pub(super) const READ: bool = false;
pub(super) const WRITTEN: bool = true;

/// One call of a routine that takes many operations.
pub(super) struct Steps<'a> {
    call: Call<'a>,
    /// The tables of its lists, and its workspace.
    held: Vec<Arc<Buffer>>,
    /// The problems in the batch.
    count: usize,
    /// What takes the place of the pool.
    pub loan: Option<Loan>,
}

/// A part of a factorisation, given the stream's steps and some columns.
type Part<'a> = &'a dyn Fn(&Steps<'_>, Range<usize>) -> Result<()>;
/// Brings the second range of columns up to date with the first, which has been factored.
type Update<'a> = &'a dyn Fn(&Steps<'_>, Range<usize>, Range<usize>) -> Result<()>;

impl<'a> Steps<'a> {
    /// Checks the counts and the devices of the arguments, and lets `body` check the rest and run. An empty list has no
    /// shape to check, so then nothing more happens.
    pub fn on<const N: usize>(
        handle: &'a Handle,
        routine: &'static str,
        arguments: [(&'static str, Members<'a>, bool); N],
        body: impl FnOnce(&mut Self, [Operand; N]) -> Result<()>,
    ) -> Result<()> {
        let (writes, batches) = (arguments.each_ref().map(|argument| argument.2), arguments.map(|(n, m, _)| (n, m)));
        let (mut call, mut held) = (Call::new(handle, routine), Vec::new());
        let count = call.common_count(&batches)?;
        if batches.iter().any(|(_, members)| members.is_empty_list()) {
            return Ok(());
        }
        let mut operands = batches.each_ref().map(|(_, members)| members.first.operand);
        for ((operand, batch), writes) in operands.iter_mut().zip(&batches).zip(writes) {
            *operand = call.members(batch, writes, &mut held)?;
        }
        let on_device = |access: &Access<'_>| handle.device().require_same(access.name, access.source.device());
        call.accesses().iter().try_for_each(on_device).map_err(|error| error.during(routine))?;
        body(&mut Self { call, held, count, loan: None }, operands)
    }

    pub fn refuse(&self, kind: ErrorKind, text: Arguments<'_>) -> Result<()> {
        Err(self.call.error(kind, text))
    }

    /// Refuses the call unless an argument has these rows and columns. `reason` says whose they are.
    pub fn require_shape(&self, name: &str, a: &Operand, [rows, cols]: [usize; 2], reason: &str) -> Result<()> {
        if [a.rows, a.cols] == [rows, cols] {
            return Ok(());
        }
        self.refuse(
            ErrorKind::ShapeMismatch,
            format_args!("{name} is {}; it must be {rows}x{cols}, {reason}", shape(a)),
        )
    }

    pub fn require_square(&self, name: &str, a: &Operand) -> Result<()> {
        if a.rows == a.cols {
            return Ok(());
        }
        self.refuse(ErrorKind::ShapeMismatch, format_args!("{name} is {}; it must be square", shape(a)))
    }

    /// A matrix for each problem, with aligned columns and no defined contents, that lasts until the call ends.
    pub fn workspace(&mut self, dtype: DType, rows: usize, cols: usize) -> Result<Operand> {
        let pitch = rows.next_multiple_of(16 / dtype.bytes());
        let bytes = [cols, self.count, dtype.bytes()].into_iter().fold(pitch, usize::saturating_mul);
        if bytes == 0 {
            return Ok(Operand::contiguous(0, dtype, rows, cols));
        }
        let at = |address| Ok(Operand { rows, ..Operand::contiguous(address, dtype, pitch, cols) });
        if let Some(loan) = &mut self.loan {
            return at(loan.take(bytes));
        }
        let buffer = self.call.handle.allocate(MemoryKind::Device, bytes);
        let buffer = buffer.map_err(|error| error.during("making workspace").during(self.call.routine))?;
        let address = buffer.address();
        self.held.push(buffer);
        at(address)
    }

    fn temporaries(&self) -> Vec<Access<'_>> {
        self.held.iter().map(|buffer| Access::workspace(buffer, true)).collect()
    }

    pub fn run(&self, op: Op) -> Result<()> {
        if self.loan.is_some_and(Loan::only_counts) { Ok(()) } else { self.call.run_with(&op, &self.temporaries()) }
    }

    pub fn step(&self, step: FactorStep) -> Result<()> {
        self.run(step.times(self.count))
    }

    pub fn copy(&self, from: Operand, to: Operand) -> Result<()> {
        self.run(Op::Map(Map::copy(from, to, self.count)))
    }

    pub fn clear(&self, out: Operand) -> Result<()> {
        // Zero has the same bits in every type.
        let out = if out.dtype == DType::I32 { Operand { dtype: DType::F32, ..out } } else { out };
        self.run(Op::Map(Map::rescale(out, Coefficient::ZERO, self.count)))
    }

    /// `c = alpha a b + beta c`.
    fn multiply(&self, [alpha, beta]: [f64; 2], a: Operand, b: Operand, c: Operand) -> Result<()> {
        let ([alpha, beta], math) = ([alpha, beta].map(Coefficient::real), self.call.handle.math_mode());
        self.run(Op::Product(Product { alpha, a, b, beta, c, symmetrized: false, count: self.count, math }))
    }

    /// `c -= a b`.
    pub fn subtract(&self, a: Operand, b: Operand, c: Operand) -> Result<()> {
        self.multiply([-1.0, 1.0], a, b, c)
    }

    /// `b = a⁻¹ b`, for a triangle.
    fn solve(&self, a: Operand, b: Operand) -> Result<()> {
        let (count, math) = (self.count, self.call.handle.math_mode());
        self.run(Op::Solve(Triangular { alpha: Coefficient::ONE, a, b, count, math }))
    }

    /// Two solves and their swaps. Small ones stay together, as a GPU has one kernel for all of that.
    fn substitute(&self, op: Substitute) -> Result<()> {
        match op.b.rows <= 32 {
            true => self.step(FactorStep::Substitute(op)),
            false => op.steps(self.count).try_for_each(|op| self.run(op)),
        }
    }

    fn gpu(&self) -> Option<Gpu> {
        self.call.handle.device().gpu().map(|gpu| gpu.description())
    }

    fn blocking(&self, a: &Operand) -> Blocking {
        self.call.handle.blocking.unwrap_or_else(|| Blocking::new(self.gpu(), a))
    }

    fn looks_ahead(&self, a: &Operand) -> bool {
        self.count == 1 && self.blocking(a).looks_ahead
    }

    /// Factors `a` a block of columns at a time. While one block updates the matrix, the next is
    /// already being factored on a second stream. Without a second stream the same operations run in turn, and give the
    /// same bits.
    fn look_ahead(&self, a: &Operand, factor: Part<'_>, update: Update<'_>) -> Result<()> {
        let (order, width) = (a.rows.min(a.cols), self.blocking(a).block);
        let block = |first: usize| first..order.min(first + width);
        let mut handle = self.call.handle.clone();
        handle.resources.without_residues |= !Blocking::updates_with_residues(self.gpu());
        let own = &Steps { call: self.call.on(&handle), held: self.held.clone(), ..*self };
        let aside = handle.aside().map_err(|error| error.during(self.call.routine))?;
        factor(own, block(0))?;
        for done in (0..order).step_by(width).map(block) {
            let next = block(done.end);
            let both = |ahead: &Steps<'_>| {
                // These are few and long, so they are queued first.
                update(own, done.clone(), next.end..a.cols)?;
                if next.is_empty() {
                    Ok(())
                } else {
                    update(ahead, done, next.clone()).and_then(|()| factor(ahead, next))
                }
            };
            match &aside {
                None => both(own),
                Some(aside) => self.call.beside(aside, &self.temporaries(), || {
                    both(&Steps { call: Call::new(aside, self.call.routine), held: Vec::new(), ..*self })
                }),
            }?;
        }
        Ok(())
    }
}

/// Two ranges of about the same length, of which the first is a whole number of panels.
///
/// Halving puts nearly all the work into a few large products.
fn halves(cols: Range<usize>, panel: usize) -> [Range<usize>; 2] {
    let middle = cols.start + cols.len().div_ceil(2 * panel) * panel;
    [cols.start..middle, middle..cols.end]
}

fn upper(a: Operand) -> Operand {
    Operand { structure: Structure::GENERAL.restricted_to(Triangle::Upper), ..a }
}

fn unit_lower(a: Operand) -> Operand {
    Operand { structure: Structure { above: 0, unit_diagonal: true, ..Structure::GENERAL }, ..a }
}

/// Some rows, whole.
fn rows_of(a: Operand, rows: Range<usize>) -> Operand {
    a.block(rows, 0..a.cols)
}
