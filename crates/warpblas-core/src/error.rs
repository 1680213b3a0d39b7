//! The one error type.

use std::fmt::Display;

/// The result of anything in warpblas that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: a [kind](Error::kind) to match on, and a text that names the routine, the
/// argument and the numbers involved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operands' shapes do not fit together.
    ShapeMismatch,
    /// A view reaches outside its memory or its parent.
    OutOfBounds,
    /// Two elements of an output share an address.
    Overlap,
    /// A size or an offset does not fit in 64 bits.
    TooLarge,
    /// Some other argument has no meaning, such as an unknown device name.
    InvalidArgument,
    /// An operand, a stream or a graph belongs to another device than the handle.
    DeviceMismatch,
    /// A device, the driver or cuBLAS is not there, or is too old.
    Unavailable,
    /// The device or engine cannot do this.
    Unsupported,
    /// Memory ran out, or its limit was reached. The handle still works.
    OutOfMemory,
    /// The call cannot be part of a graph, or the capture is over.
    Capture,
    /// A graph and the host want the same buffer at the same time.
    Busy,
    /// The driver or cuBLAS reported a failure, or the emulator found a fault. Outputs may be incomplete.
    Device,
    /// A matrix has no Cholesky factor.
    NotPositiveDefinite {
        /// The first one, counted from zero, that has none. LAPACK's `info` is one more.
        column: usize,
    },
    /// A matrix is exactly singular, or in least squares does not have full rank.
    Singular {
        /// The first one, counted from zero, in which its triangular factor has a zero on the diagonal. LAPACK's `info`
        /// is one more.
        column: usize,
    },
}

impl Error {
    /// An error of your own, for a closure that warpblas calls to fail with.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// Puts the routine's name, or whatever else was being done, before the text.
    #[doc(hidden)]
    #[cold]
    pub fn during(self, activity: impl Display) -> Self {
        Self::new(self.kind, format_args!("{activity}: {}", self.message))
    }

    /// The kind, to match on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
