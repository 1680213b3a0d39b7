//! The one error type.

use std::fmt::{self, Debug, Display};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of anything in warpblas that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: a [kind](Error::kind) to match on, and a text that names the routine, the
/// argument and the numbers involved.
///
/// An error that began elsewhere, as in the system's loader, has that one as its [source](std::error::Error::source).
/// Errors are equal if their kinds and their texts are.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    /// It is only ever read, so a panic cannot leave it half changed.
    source: Option<Arc<AssertUnwindSafe<Source>>>,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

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
        Self { kind, message: message.to_string().into(), source: None }
    }

    /// The same error, with `source` as its cause.
    ///
    /// ```
    /// # use warpblas_core::{Error, ErrorKind};
    /// use std::error::Error as _;
    ///
    /// let cause = "12x".parse::<usize>().unwrap_err();
    /// let error = Error::new(ErrorKind::InvalidArgument, "cannot read the order").with_source(cause.clone());
    /// assert_eq!(error.source().unwrap().downcast_ref(), Some(&cause));
    /// ```
    #[cold]
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(source.into()))), ..self }
    }

    /// Puts the routine's name, or whatever else was being done, before the text.
    #[doc(hidden)]
    #[cold]
    pub fn during(self, activity: impl Display) -> Self {
        self.recast(self.kind, format_args!("{activity}: {}", self.message))
    }

    /// An error with the same source, and another kind and text.
    #[doc(hidden)]
    #[cold]
    pub fn recast(&self, kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self { source: self.source.clone(), ..Self::new(kind, message) }
    }

    /// The kind, to match on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("kind", &self.kind).field("message", &self.message);
        if let Some(source) = &self.source {
            fields.field("source", &source.0);
        }
        fields.finish()
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}
