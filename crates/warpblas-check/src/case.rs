//! What a case is, what it is given, and how it fails.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;
use warpblas::internal::driver::emulated::Emulated;
use warpblas::{Device, Engine, Handle};

use crate::busy::Neighbours;

/// What a running case has to itself.
pub struct Context {
    /// A handle on a stream of its own. On an emulated GPU, the whole device is the case's own too.
    pub handle: Handle,
    /// Made from the run's seed and the case's name, so that a case fails alone as it did among others.
    pub seed: u64,
    /// Whether to do only a fraction of the work.
    pub quick: bool,
    /// The controls of the device, if it is emulated.
    pub emulator: Option<Arc<Emulated>>,
    pub(crate) notes: Mutex<Vec<String>>,
    /// The kernels of the calls that have been judged, each with the bytes of its largest call's operands.
    pub(crate) kernels: Mutex<BTreeMap<String, usize>>,
    /// With them, trials are compared on a busy GPU and not judged by their oracles.
    pub(crate) neighbours: Option<Arc<Neighbours>>,
}

impl Context {
    pub(crate) fn new(handle: Handle, seed: u64, quick: bool, emulator: Option<Arc<Emulated>>) -> Self {
        Self { handle, seed, quick, emulator, notes: Mutex::default(), kernels: Mutex::default(), neighbours: None }
    }

    /// Records something that a verbose run shows.
    pub fn note(&self, text: impl Into<String>) {
        self.notes.lock().push(text.into());
    }
}

/// What a case cannot run without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A GPU, real or emulated.
    Gpu,
    /// A GPU that is not emulated.
    RealGpu,
    /// An emulated GPU.
    Emulator,
    /// Our own kernels, on a GPU of compute capability 8.0 or later.
    Ampere,
    /// Our own kernels, on a GPU of compute capability 9.0.
    Hopper,
    /// Our own kernels on a real GPU, beside hostile work. Such cases run together, and with no others.
    Neighbours,
    /// No other case running meanwhile. Such cases come last.
    Solitude,
}

impl Need {
    /// Why the device does not meet it, if it does not.
    pub(crate) fn unmet(self, device: &Device, engine: Engine) -> Option<&'static str> {
        let is_real = device.raw_context().is_some();
        let (met, reason) = match self {
            Self::Gpu => (!device.is_cpu(), "needs a GPU"),
            Self::RealGpu => (is_real, "needs a real GPU"),
            Self::Emulator => (!device.is_cpu() && !is_real, "needs an emulated GPU"),
            Self::Ampere => (
                device.compute_capability() >= Some((8, 0)) && engine == Engine::Native,
                "needs the native engine on an Ampere or later GPU",
            ),
            Self::Hopper => (
                device.compute_capability() == Some((9, 0)) && engine == Engine::Native,
                "needs the native engine on a Hopper GPU",
            ),
            Self::Neighbours => (is_real && engine == Engine::Native, "needs the native engine on a real GPU"),
            Self::Solitude => return None,
        };
        (!met).then_some(reason)
    }
}

type Body = dyn Fn(&Context) -> Result<(), Failure> + Send + Sync;

/// One named test.
pub struct Case {
    pub(crate) name: String,
    pub(crate) needs: Vec<Need>,
    /// Whether all its calls are trials, which can be made beside neighbours too.
    pub(crate) is_trials: bool,
    pub(crate) body: Arc<Body>,
}

impl Case {
    /// A case that runs on every device. A panic in `run` is a failure.
    pub fn new(name: impl Into<String>, run: impl Fn(&Context) -> Result<(), Failure> + Send + Sync + 'static) -> Self {
        Self { name: name.into(), needs: Vec::new(), is_trials: false, body: Arc::new(run) }
    }

    /// The same case, skipped wherever this is missing.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// The same sweep, which makes its calls in a way of its own.
    pub(crate) fn without_twin(self) -> Self {
        Self { is_trials: false, ..self }
    }

    /// Whether it runs beside hostile neighbours.
    pub fn is_busy(&self) -> bool {
        self.needs.contains(&Need::Neighbours)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.name).finish()
    }
}

/// Why a case did not pass.
#[derive(Clone, Debug)]
pub struct Failure {
    text: String,
    pub(crate) is_skip: bool,
}

impl Failure {
    /// Ends a case as not run, for a reason that showed only once it had started.
    pub fn skip(reason: impl Display) -> Self {
        Self { text: reason.to_string(), is_skip: true }
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self { text, is_skip: false }
    }
}

impl From<&str> for Failure {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<warpblas::Error> for Failure {
    fn from(error: warpblas::Error) -> Self {
        format!("{error} ({:?})", error.kind()).into()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
