//! Devices, and what their handles share.

mod costs;
mod gpu;
mod open;

use std::fmt;
use std::sync::Arc;

pub use self::costs::Costs;
pub(crate) use self::gpu::Gpu;
use crate::memory::{MemoryUsage, Pool};
use crate::{Error, ErrorKind, Result};

/// The CPU, a GPU or an emulated GPU. Clones are the same device, and share its compiled kernels and its memory pool.
///
/// A device has a name, which [`Device::open`] takes and `Display` gives: `cpu`, `cuda:N` (or `cuda`
/// for the first) and, with the `emulator` feature, `emu:sm80` and `emu:sm90`.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    name: String,
    // Declared first so that it frees its memory before the GPU lets go of its context.
    pool: Pool,
    gpu: Option<Gpu>,
}

impl Device {
    fn new(name: String, gpu: Option<Gpu>) -> Self {
        Self(Arc::new(Shared { name, pool: Pool::new(gpu.as_ref().map(|gpu| Arc::clone(&gpu.driver))), gpu }))
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.0.gpu.as_ref()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// Refuses something of `other`'s.
    pub(crate) fn require_same(&self, what: &str, other: &Self) -> Result<()> {
        if self == other {
            return Ok(());
        }
        let another = if self.0.name == other.0.name { "another context of " } else { "" };
        Err(Error::new(
            ErrorKind::DeviceMismatch,
            format_args!("{what} is on {another}{other}, but this runs on {self}"),
        ))
    }

    /// Whether this is the CPU, whose calls finish before they return.
    pub fn is_cpu(&self) -> bool {
        self.0.gpu.is_none()
    }

    /// The product's name, such as `NVIDIA H100 80GB HBM3`, or `CPU`.
    pub fn model(&self) -> &str {
        self.gpu().map_or("CPU", |gpu| &gpu.driver.properties().name)
    }

    /// A GPU's architecture as its compute capability: `(9, 0)` for an H100.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        self.gpu().map(|gpu| gpu.driver.properties().capability)
    }

    /// A GPU's streaming multiprocessors.
    pub fn multiprocessors(&self) -> Option<u32> {
        self.gpu().map(|gpu| gpu.driver.properties().multiprocessors)
    }

    /// A GPU's memory, in bytes.
    pub fn total_memory(&self) -> Option<usize> {
        self.gpu().map(|gpu| gpu.driver.properties().memory_bytes)
    }

    /// What warpblas holds of this device's memory.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.pool().usage()
    }

    /// Caps the bytes of buffers, workspace and cache, of every [kind](crate::MemoryKind), that warpblas
    /// holds for this device; `None` lifts the cap. Buffers that exist are not affected.
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.pool().set_limit(bytes.unwrap_or(usize::MAX));
    }

    /// Caps the bytes of dropped buffers that a GPU keeps for reuse: an eighth of its memory at first.
    ///
    /// With zero, each buffer is an allocation of its exact size, as memory checkers need.
    pub fn set_cache_limit(&self, bytes: usize) {
        self.pool().set_cache_limit(bytes);
    }

    /// Caps the workspace that a call on a GPU takes, and all that is kept of it between calls. `None` restores the
    /// defaults: a call takes up to 1 GiB, and the [cache](Self::set_cache_limit) keeps that as it does any buffer.
    /// Outside a capture it may take more: up to a quarter of the free memory, if the cache has room for that.
    ///
    /// A GPU starts with the size in the variable `WARPBLAS_WORKSPACE`, such as `256MiB`, if that is set.
    ///
    /// Large products then work in smaller panels, which changes no bit of a result. A call that cannot do with so
    /// little takes the least that it can, and waits for its work to give that back. Setting the cap [trims](Self::trim).
    ///
    /// ```
    /// # use warpblas::*;
    /// let device = Device::best()?;
    /// device.set_workspace_limit(Some(256 << 20));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_workspace_limit(&self, bytes: Option<usize>) {
        self.pool().set_workspace_limit(bytes.unwrap_or(usize::MAX));
    }

    /// Waits for the work on dropped buffers, and gives their memory back to the driver.
    pub fn trim(&self) {
        self.pool().trim();
    }

    /// Sets what to call, with the bytes wanted, when memory has run out and trimming was not enough.
    ///
    /// The hook may free memory, ours or another library's, and the allocation is then tried again.
    /// It runs on the thread that allocates, with no lock held, and is never entered twice on one thread.
    /// One that owns a buffer or a handle of this device keeps the device alive until it is replaced.
    pub fn on_out_of_memory(&self, hook: impl Fn(usize) + Send + Sync + 'static) {
        self.pool().set_hook(Arc::new(hook));
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
