//! Finding devices, by name or by CUDA context.

use std::any::Any;
use std::ffi::c_void;
use std::str::FromStr;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use parking_lot::Mutex;
use warpblas_driver::Driver;
use warpblas_driver::cuda::{self, Context, Cuda};
#[cfg(feature = "emulator")]
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_kernels::Variant;
use warpblas_ptx::ir::Target;

use super::{Device, Gpu, Shared};
use crate::{Error, ErrorKind, Result};

/// The devices that have a name of their own. They last as long as the process.
static NAMED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
/// The device of each context, by the context's id.
static BY_CONTEXT: Mutex<Vec<(u64, Weak<Shared>)>> = Mutex::new(Vec::new());

impl Device {
    /// The CPU. `WARPBLAS_THREADS` sets how many threads it uses.
    pub fn cpu() -> Self {
        Self::host().clone()
    }

    pub(crate) fn host() -> &'static Self {
        // A lock here could be left held by a fork.
        static CPU: OnceBox<Device> = OnceBox::new();
        CPU.get_or_init(|| Box::new(Device::new("cpu".into(), None)))
    }

    /// GPU number `ordinal`, in the primary context that the CUDA runtime and most libraries use.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable), saying what is missing, without a driver for CUDA 12.0 or
    /// later and such a GPU of compute capability 7.5 or more.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        // SAFETY: a primary context is retained for good.
        named(&format!("cuda:{ordinal}"), || unsafe { Self::in_context(Context::primary(ordinal)?, None) })
    }

    /// How many GPUs the driver shows: none if there is no driver.
    pub fn cuda_count() -> usize {
        cuda::device_count().unwrap_or(0)
    }

    /// The first GPU that warpblas supports, or the CPU if there is none.
    ///
    /// # Errors
    ///
    /// A GPU that is there but cannot be opened is an error, and not a reason to use the CPU.
    pub fn best() -> Result<Self> {
        let unavailable = |opened: &Result<Self>| opened.as_ref().is_err_and(|e| e.kind() == ErrorKind::Unavailable);
        let count = match cuda::device_count() {
            Err(error) if error.kind() == ErrorKind::Unavailable => 0,
            count => count?,
        };
        (0..count).map(Self::cuda).find(|opened| !unavailable(opened)).unwrap_or_else(|| Ok(Self::cpu()))
    }

    /// The device with this [name](Device).
    pub fn open(name: &str) -> Result<Self> {
        let ordinal = name.strip_prefix("cuda:").filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()));
        match (name, ordinal.and_then(|digits| digits.parse().ok())) {
            ("cpu", _) => Ok(Self::cpu()),
            ("cuda", _) => Self::cuda(0),
            (_, Some(ordinal)) => Self::cuda(ordinal),
            #[cfg(feature = "emulator")]
            ("emu:sm80" | "emu:sm90", _) => named(name, || {
                let architecture = if name == "emu:sm80" { Architecture::Sm80 } else { Architecture::Sm90 };
                // So few multiprocessors that small problems reach the loops of persistent kernels.
                Self::emulated(Config { architecture, multiprocessors: 4, memory_bytes: 2 << 30, seed: 0 })
                    .0
                    .configured()
            }),
            #[cfg(not(feature = "emulator"))]
            ("emu:sm80" | "emu:sm90", _) => {
                Err(Error::new(ErrorKind::Unavailable, format_args!("{name} needs warpblas's `emulator` feature")))
            }
            _ => Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("no device is named {name:?}; the names are cpu, cuda, cuda:N, emu:sm80 and emu:sm90"),
            )),
        }
    }

    /// The device that the environment variable `WARPBLAS_DEVICE` names; or else the one behind this
    /// thread's current CUDA context; or else the [best](Self::best).
    pub fn current() -> Result<Self> {
        if let Some(name) = std::env::var_os("WARPBLAS_DEVICE").filter(|name| !name.is_empty()) {
            return Self::open(&name.to_string_lossy()).map_err(|error| error.during("WARPBLAS_DEVICE"));
        }
        let Some(context) = Context::current() else { return Self::best() };
        let known = find(&BY_CONTEXT.lock(), context);
        // Nobody has promised that an unknown context will last, so its GPU is used through the primary one.
        // SAFETY: the context is current on this thread while its GPU is looked up.
        known.map_or_else(|| Self::cuda(unsafe { Cuda::new(context, None) }?.ordinal()), Ok)
    }

    /// The device that works in another library's `CUcontext`.
    ///
    /// # Safety
    ///
    /// The context outlives the device and all that is made on it, [default handles](crate::Handle::default_for)
    /// included.
    pub unsafe fn from_raw_context(context: *mut c_void) -> Result<Self> {
        if context.is_null() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the context is null"));
        }
        // SAFETY: the caller vouches for the context.
        unsafe { Self::in_context(Context::from_raw(context as u64)?, None) }
    }

    /// The `CUcontext` of a real GPU.
    pub fn raw_context(&self) -> Option<*mut c_void> {
        Some(self.gpu()?.cuda()?.context().raw as *mut c_void)
    }

    /// # Safety
    ///
    /// The context lasts as long as `owner`, or for good.
    pub(crate) unsafe fn in_context(context: Context, owner: Option<Box<dyn Any + Send + Sync>>) -> Result<Self> {
        let mut known = BY_CONTEXT.lock();
        if let Some(device) = find(&known, context) {
            return Ok(device);
        }
        // SAFETY: the driver keeps the owner.
        let driver = unsafe { Cuda::new(context, owner) }?;
        let (name, (major, minor)) = (format!("cuda:{}", driver.ordinal()), driver.properties().capability);
        if !Target::Sm75.runs_on(major, minor) {
            let text = format!("{name} has compute capability {major}.{minor}; 7.5 or more is needed");
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        let device = Self::new(name, Some(Gpu::new(Arc::new(driver)))).configured()?;
        known.retain(|(_, device)| device.strong_count() > 0);
        known.push((context.id, Arc::downgrade(&device.0)));
        Ok(device)
    }

    /// A new GPU with the settings of the environment.
    fn configured(self) -> Result<Self> {
        if let Some(text) = std::env::var_os("WARPBLAS_WORKSPACE").filter(|text| !text.is_empty()) {
            let text = text.to_string_lossy();
            let refusal =
                |rule| Error::new(ErrorKind::InvalidArgument, format_args!("WARPBLAS_WORKSPACE={text}: {rule}"));
            self.set_workspace_limit(Some(warpblas_core::parse_size(&text).map_err(refusal)?));
        }
        // Loading a kernel waits for all that the GPU is running, which those who set this cannot afford later.
        if let Some(gpu) =
            self.gpu().filter(|_| std::env::var_os("CUDA_MODULE_LOADING").is_some_and(|mode| mode == "EAGER"))
        {
            gpu.load(&Variant::all(), warpblas_cpu::threads(), &|| ())?;
        }
        Ok(self)
    }

    #[cfg(feature = "emulator")]
    pub(crate) fn emulated(config: Config) -> (Self, Arc<Emulated>) {
        let name = if config.architecture == Architecture::Sm80 { "emu:sm80" } else { "emu:sm90" };
        let driver = Arc::new(Emulated::new(config));
        (Self::new(name.into(), Some(Gpu::new(Arc::clone(&driver) as _))), driver)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::open(name)
    }
}

fn find(known: &[(u64, Weak<Shared>)], context: Context) -> Option<Device> {
    known.iter().filter(|(id, _)| *id == context.id).find_map(|(_, device)| device.upgrade()).map(Device)
}

fn named(name: &str, open: impl FnOnce() -> Result<Device>) -> Result<Device> {
    let mut devices = NAMED.lock();
    if let Some(device) = devices.iter().find(|device| device.0.name == name) {
        return Ok(device.clone());
    }
    let device = open()?;
    devices.push(device.clone());
    Ok(device)
}
