//! Which calls we take, and where they run.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::race::OnceBox;
use warpblas::c_support::{Offload, Rule, Workload, declining, offloading};
use warpblas::tiles::Runtime;
use warpblas::{Device, Error, ErrorKind, Handle, Result};
use warpblas_classic::guest::Host;
use warpblas_classic::offload;
use warpblas_classic::summary::{tell, variable};

/// With fewer multiply-adds, one core has finished before a GPU could begin.
const LEAST_VOLUME: u64 = 1 << 23;

/// `WARPBLAS_OFFLOAD`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    None,
    Large,
    All,
}

impl Policy {
    #[inline]
    fn get() -> Self {
        static POLICY: OnceBox<Policy> = OnceBox::new();
        *POLICY.get_or_init(|| Box::new(Self::read()))
    }

    #[cold]
    fn read() -> Self {
        match variable("WARPBLAS_OFFLOAD").as_deref() {
            Some("none") => Self::None,
            Some("all") => Self::All,
            None | Some("large") => Self::Large,
            Some(other) => {
                tell(format_args!("WARPBLAS_OFFLOAD={other} means nothing; its values are large, all and none"));
                Self::Large
            }
        }
    }
}

/// The process that loaded the library.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub extern "C" fn note_process() {
    PROCESS.store(std::process::id(), Ordering::Relaxed);
}

/// A fork inherits no GPU, and a pool of children that each opened one would fill it. It may find any lock held, too.
pub fn is_forked_child() -> bool {
    PROCESS.load(Ordering::Relaxed) != std::process::id()
}

/// Whether a call of about this many multiply-adds is worth a closer look.
#[inline]
pub fn wants(volume: u64) -> bool {
    let is_enough = match Policy::get() {
        Policy::None => false,
        Policy::Large => volume >= LEAST_VOLUME,
        Policy::All => true,
    };
    is_enough && !is_forked_child()
}

/// Why no GPU takes the calls, once one was wanted.
static OBSTACLE: OnceLock<String> = OnceLock::new();

/// For the summary.
pub fn notes() -> Option<String> {
    OBSTACLE.get().map(|obstacle| format!("calls that warpblas would have taken stayed with the program: {obstacle}"))
}

/// The devices that the environment names, or else every GPU, or else the CPU.
fn open() -> Result<Runtime> {
    let note = |obstacle: String| _ = OBSTACLE.set(obstacle);
    let runtime = Runtime::new().inspect_err(|error| {
        tell(format_args!("the program keeps its BLAS calls: {error}"));
        note(error.to_string());
    })?;
    if Policy::get() == Policy::Large && runtime.devices().iter().any(Device::is_cpu) {
        note(variable("WARPBLAS_DEVICE").map_or("there is no GPU".into(), |name| format!("WARPBLAS_DEVICE is {name}")));
    }
    Ok(offload::within_bounds(runtime))
}

pub struct Server {
    /// For level 3. A call that it leaves is `Unsupported`.
    pub blas: Handle,
    pub host: Host,
    site: Site,
}

enum Site {
    /// It gets what it finishes sooner.
    Large(&'static Offload),
    All(Runtime),
}

impl Server {
    pub fn get() -> Option<&'static Self> {
        static SERVER: OnceLock<Option<Server>> = OnceLock::new();
        let new = || if Policy::get() == Policy::All { open().and_then(Self::for_all) } else { Self::for_large() };
        SERVER.get_or_init(|| new().ok()).as_ref()
    }

    pub fn on_cpu() -> Self {
        Self::for_all(Runtime::on([Device::cpu()])).expect("the CPU is always there")
    }

    fn for_large() -> Result<Self> {
        let rule = offload::beside_the_cpu();
        // Whoever names a device knows that it is there, and wants it used.
        let opening = if variable("WARPBLAS_DEVICE").is_some() { 0.0 } else { rule.opening };
        let offload = Box::leak(Box::new(Offload::new(Rule { opening, open: Box::new(open), ..rule })));
        Ok(Self {
            blas: declining(Handle::new(&Device::cpu())?, offload),
            host: Host(Device::cpu()),
            site: Site::Large(offload),
        })
    }

    fn for_all(runtime: Runtime) -> Result<Self> {
        let first = runtime.devices().swap_remove(0);
        let mut blas = Handle::new(&first)?;
        if !first.is_cpu() {
            blas = offloading(blas, Box::leak(Box::new(Offload::new(offload::on(first)))));
        }
        Ok(Self { blas, host: Host(Device::cpu()), site: Site::All(runtime) })
    }

    /// Lends `work` a runtime, if this workload is ours. An error that `work` gives at once is the devices', and has
    /// changed nothing; so it is `Unsupported`, like a workload that is not ours.
    pub fn offer(&self, workload: &Workload, work: impl FnOnce(&Runtime) -> Result<Result<()>>) -> Result<()> {
        let outcome = match &self.site {
            Site::Large(offload) => offload.offer(workload, work),
            Site::All(runtime) => Some(work(runtime)),
        };
        let outcome = outcome.ok_or_else(|| Error::new(ErrorKind::Unsupported, "no GPU has taken it"))?;
        outcome.map_err(|error| Error::new(ErrorKind::Unsupported, error))?
    }
}
