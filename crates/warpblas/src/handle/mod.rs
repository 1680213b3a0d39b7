//! Handles, and the way of a call from a routine to a stream.

mod allocate;
mod aside;
mod call;
mod defaults;
mod dry_run;
mod execute;
mod executor;
mod foreign;
mod graph;
mod staging;
mod submit;
mod trace;
mod transfer;

use std::fmt;
use std::sync::Arc;

use warpblas_kernels::{Blocking, Resources};

pub(crate) use self::call::{Access, Call};
pub use self::defaults::{default_math_mode, set_default_math_mode};
use self::dry_run::DryRun;
pub(crate) use self::executor::{Executor, Invocation};
pub(crate) use self::foreign::OnForeignStream;
pub use self::foreign::{ForeignStream, Need, Workspace};
use self::graph::Recorder;
pub use self::graph::{Graph, Retained};
pub(crate) use self::staging::Staging;
pub(crate) use self::transfer::{has_runs, host_buffer, region};
use crate::{Completion, Device, Engine, Error, ErrorKind, Event, MathMode, Result, Stream};

/// A stream and the settings for the routines that are called on it.
///
/// Handles are cheap, and may be cloned, sent and shared between threads; a clone uses the same
/// stream. All handles of a device share its compiled kernels and its memory pool.
///
/// # Errors
///
/// A routine first checks its arguments, and a call that is refused changes nothing: operands must fit
/// together ([`ShapeMismatch`](ErrorKind::ShapeMismatch)) and be on the handle's device
/// ([`DeviceMismatch`](ErrorKind::DeviceMismatch)). It may then run [out of memory](ErrorKind::OutOfMemory)
/// for its workspace, which also changes nothing, except in the factorisations and their solves. A
/// [failure of the device](ErrorKind::Device) may show only in a later call that waits. In a [capture](Self::capture),
/// borrowed memory is a [`Capture`](ErrorKind::Capture) error; on the CPU, a buffer that a replay is using is
/// [`Busy`](ErrorKind::Busy).
#[derive(Clone)]
#[must_use = "a handle with other settings is a new one; the old one keeps its own"]
pub struct Handle {
    stream: Stream,
    /// Never `Auto`.
    engine: Engine,
    /// `None` follows the process's default.
    math: Option<MathMode>,
    batch_invariant: bool,
    mode: Mode,
    /// `None` is [`executor::OwnStream`], which then costs no indirect call.
    executor: Option<Arc<dyn Executor>>,
    /// What each plan starts from. The largest limit on scratch stands for the default.
    pub(crate) resources: Resources<'static>,
    /// How factorisations are cut up, if not as suits the device. Only tests and the benchmark set it.
    pub(crate) blocking: Option<Blocking>,
    /// Workspace is rounded up to this, so that the pool keeps one block for it and not one of each size.
    pub(crate) least_scratch: usize,
    /// Whether new buffers are zeroed. Only tests set it.
    pub(crate) clears_workspace: bool,
}

/// What becomes of a call.
#[derive(Clone)]
enum Mode {
    Run,
    Plan(Arc<DryRun>),
    Record(Arc<Recorder>),
}

impl Handle {
    /// A handle with a new stream of its own, and [`Engine::Auto`].
    pub fn new(device: &Device) -> Result<Self> {
        Self::on_stream(Stream::new(device)?, Engine::Auto)
    }

    /// A handle that queues its work on `stream`, with this engine.
    ///
    /// # Errors
    ///
    /// [`Engine::Cublas`] needs a real GPU and cuBLAS.
    pub fn on_stream(stream: Stream, engine: Engine) -> Result<Self> {
        let engine = engine.resolve(stream.device())?;
        Ok(Self {
            stream,
            engine,
            math: None,
            batch_invariant: false,
            mode: Mode::Run,
            executor: None,
            resources: Resources { scratch_limit: usize::MAX, ..Resources::default() },
            blocking: None,
            least_scratch: 0,
            clears_workspace: false,
        })
    }

    /// A handle like this one on another stream of the same device.
    pub fn with_stream(&self, stream: Stream) -> Result<Self> {
        self.device().require_same("the stream", stream.device())?;
        self.require_not_recording("a change of stream")?;
        Ok(Self { stream, ..self.clone() })
    }

    /// A handle like this one, on the same stream, with another engine.
    pub fn with_engine(&self, engine: Engine) -> Result<Self> {
        Ok(Self { engine: engine.resolve(self.device())?, ..self.clone() })
    }

    /// A handle like this one, on the same stream, with another math mode. It is cheap enough for one call:
    /// `blas.with_math_mode(MathMode::Fast).gemm(..)`.
    pub fn with_math_mode(&self, mode: MathMode) -> Self {
        Self { math: Some(mode), ..self.clone() }
    }

    /// The handle's own math mode, or else [the process's](default_math_mode).
    pub fn math_mode(&self) -> MathMode {
        self.math.unwrap_or_else(default_math_mode)
    }

    /// A handle like this one, on the same stream, whose products are batch-invariant or not.
    ///
    /// In that mode the bits of a row of the output depend neither on the other rows nor on how many there are, and
    /// the same holds of a column and of a matrix in a batch. It covers [`gemm`](Self::gemm), [`gemv`](Self::gemv)
    /// with a general matrix, their batches and [`matmul`](Self::matmul). It is slower for some shapes.
    /// [`gemm_grouped`](Self::gemm_grouped) has no such mode and is refused; other routines are as they always are.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let blas = blas.with_batch_invariance(true);
    /// let values: Vec<f32> = (0..20 * 300).map(|i| (i as f32).sin()).collect();
    /// let x = Matrix::from_row_major(&blas, 20, 300, &values)?;
    /// let (mut all, mut one) = (Matrix::zeros(&blas, 20, 20)?, Matrix::zeros(&blas, 1, 20)?);
    /// blas.gemm(1.0, &x, x.t(), 0.0, &mut all)?;
    /// blas.gemm(1.0, x.block(7..8, ..)?, x.t(), 0.0, &mut one)?;
    /// assert_eq!(all.row(7)?.to_vec(&blas)?, one.to_row_major(&blas)?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn with_batch_invariance(&self, invariant: bool) -> Self {
        Self { batch_invariant: invariant, ..self.clone() }
    }

    /// Whether its products are [batch-invariant](Self::with_batch_invariance). Those of a new handle are not.
    pub fn is_batch_invariant(&self) -> bool {
        self.batch_invariant
    }

    /// The engine in use: never [`Engine::Auto`].
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    /// Its stream.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Waits for all work on its stream, and reports any failure of that work.
    pub fn synchronize(&self) -> Result<()> {
        self.require_not_recording("a wait")?;
        self.stream.synchronize()
    }

    /// An event that is reached when the work queued so far has run.
    pub fn record_event(&self) -> Result<Event> {
        self.require_not_recording("an event")?;
        self.stream.record_event()
    }

    /// A future that is ready when the work queued so far has run. It needs no particular runtime.
    pub fn completion(&self) -> Completion {
        Completion::new(self.record_event())
    }

    /// This handle with `executor` in the place of the one that it had.
    pub(crate) fn with_executor(self, executor: impl Executor + 'static) -> Self {
        Self { executor: Some(Arc::new(executor)), ..self }
    }

    /// Whether its calls run now, and are not planned or recorded.
    pub(crate) fn runs_calls(&self) -> bool {
        matches!(self.mode, Mode::Run)
    }

    pub(crate) fn require_not_recording(&self, what: &str) -> Result<()> {
        match self.mode {
            Mode::Record(_) => Err(Error::new(ErrorKind::Capture, format_args!("{what} cannot be part of a graph"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        matches!(self.mode, Mode::Plan(_))
    }

    /// This handle without its dry run, for making and reading buffers, which happens even in one.
    pub(crate) fn for_real(&self) -> Self {
        let mode = if let Mode::Plan(_) = self.mode { Mode::Run } else { self.mode.clone() };
        Self { mode, ..self.clone() }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Handle");
        fields
            .field("stream", &self.stream)
            .field("engine", &self.engine)
            .field("math_mode", &self.math_mode())
            .field("batch_invariant", &self.batch_invariant)
            .finish()
    }
}
