//! One call of a routine: its checks, and the memory that it touches.

use std::fmt::Arguments;
use std::sync::Arc;

use smallvec::SmallVec;
use warpblas_core::{Coefficient, Op, Operand};

use super::{Handle, Invocation};
use crate::memory::Buffer;
use crate::view::{Source, View};
use crate::{Error, ErrorKind, Result, Scalar, ScalarMut};

/// A call's use of some memory.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub source: Source<'a>,
    pub writes: bool,
    /// The address of the [`Operand`] that names it. `None` if the op has only a bare address for it.
    pub operand: Option<u64>,
}

pub(crate) type Accesses<'a> = SmallVec<[Access<'a>; 8]>;

impl<'a> Access<'a> {
    /// A use of a view whose device has been checked.
    pub fn operand(view: View<'a>, writes: bool) -> Self {
        Self { name: "an operand", source: view.source, writes, operand: Some(view.operand.address) }
    }

    /// A use of a buffer that the user never sees.
    pub fn workspace(buffer: &'a Arc<Buffer>, writes: bool) -> Self {
        Self { name: "the workspace", source: Source::Buffer(buffer), writes, operand: None }
    }

    pub fn is_operand(&self) -> bool {
        self.operand.is_some()
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.source, Source::Host)
    }
}

/// Turns a routine's views into the parts of an [`Op`], and remembers whose memory they are. It is the
/// only way to an `Op`, so none runs on memory that was not declared.
pub(crate) struct Call<'a> {
    pub handle: &'a Handle,
    pub routine: &'static str,
    accesses: Accesses<'a>,
}

impl<'a> Call<'a> {
    pub fn new(handle: &'a Handle, routine: &'static str) -> Self {
        Self { handle, routine, accesses: Accesses::new() }
    }

    /// The same call on a `handle` that has the same stream.
    pub fn on<'b>(&'b self, handle: &'b Handle) -> Call<'b> {
        Call { handle, routine: self.routine, accesses: Accesses::from_slice(self.accesses()) }
    }

    /// What has been declared so far.
    pub fn accesses(&self) -> &[Access<'a>] {
        &self.accesses
    }

    /// Refuses the call, as a shape mismatch, unless `holds`.
    #[inline]
    pub fn require(&self, holds: bool, otherwise: Arguments<'_>) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(ErrorKind::ShapeMismatch, otherwise)) }
    }

    #[cold]
    pub fn error(&self, kind: ErrorKind, text: Arguments<'_>) -> Error {
        Error::new(kind, text).during(self.routine)
    }

    #[inline]
    pub fn declare(&mut self, name: &'static str, source: Source<'a>, operand: &Operand, writes: bool) {
        self.accesses.push(Access { name, source, writes, operand: Some(operand.address) });
    }

    #[inline]
    pub fn input(&mut self, name: &'static str, view: View<'a>) -> Operand {
        self.declare(name, view.source, &view.operand, false);
        view.operand
    }

    #[inline]
    pub fn output(&mut self, name: &'static str, view: View<'a>) -> Operand {
        self.declare(name, view.source, &view.operand, true);
        view.operand
    }

    /// Declares memory that the op reads at a bare address.
    pub fn declare_address(&mut self, name: &'static str, source: Source<'a>) {
        self.accesses.push(Access { name, source, writes: false, operand: None });
    }

    pub fn coefficient<T>(&mut self, name: &'static str, scalar: Scalar<'a, T>) -> Coefficient {
        if let Some(source) = scalar.source {
            self.declare_address(name, source);
        }
        scalar.coefficient
    }

    /// The address of a scalar that the call writes.
    pub fn result<T>(&mut self, name: &'static str, scalar: ScalarMut<'a, T>) -> u64 {
        self.accesses.push(Access { name, source: scalar.source, writes: true, operand: None });
        scalar.address
    }

    /// Runs `op`, whose memory has all been declared. Further accesses are of buffers made for this call.
    pub fn run_with(&self, op: &Op, temporaries: &[Access<'_>]) -> Result<()> {
        let run =
            |accesses: &[Access<'_>]| Invocation { handle: self.handle, routine: self.routine, op, accesses }.run();
        let outcome =
            if temporaries.is_empty() { run(&self.accesses) } else { run(&[&self.accesses, temporaries].concat()) };
        outcome.map_err(|error| error.during(self.routine))
    }

    #[inline]
    pub fn run(&self, op: Op) -> Result<()> {
        self.run_with(&op, &[])
    }
}
