//! The NVIDIA driver, opened at run time.

mod api;
pub mod assembled;
mod calls;
mod foreign;
mod kernel;
mod reservation;

use std::any::Any;
use std::ffi::{CStr, c_int};

use warpblas_core::{Error, ErrorKind, Result};

use self::api::{Api, Opaque};
pub use self::foreign::{OrderedPool, Whereabouts};
pub use self::reservation::{Capture, Reservation};
use crate::Properties;

/// The newest CUDA version that the driver supports, major and minor.
pub fn version() -> Result<(u32, u32)> {
    let api = Api::get()?;
    // SAFETY: `output` supplies the pointer.
    let version = api.output("reading the driver's version", |out| unsafe { (api.cuDriverGetVersion)(out) })? as u32;
    Ok((version / 1000, version % 1000 / 10))
}

/// How many GPUs the driver shows.
pub fn device_count() -> Result<usize> {
    let api = Api::get()?;
    // SAFETY: `output` supplies the pointer.
    Ok(api.output("counting GPUs", |out| unsafe { (api.cuDeviceGetCount)(out) })? as usize)
}

/// A `CUcontext`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The pointer.
    pub raw: u64,
    /// Unique in the process, even when a new context is given a destroyed one's pointer.
    pub id: u64,
}

impl Context {
    /// The context that the CUDA runtime uses for a GPU. Each call retains it for good.
    pub fn primary(ordinal: usize) -> Result<Self> {
        let (api, count) = (Api::get()?, device_count()?);
        if ordinal >= count {
            let text = format!("there is no cuda:{ordinal}; the driver shows {count} GPU(s)");
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        // SAFETY: `output` supplies the pointers, and the context has just been retained.
        unsafe {
            let device = api.output("finding a GPU", |out| (api.cuDeviceGet)(out, ordinal as c_int))?;
            Self::from_raw(api.output("creating a context", |out| (api.cuDevicePrimaryCtxRetain)(out, device))?)
        }
    }

    /// The calling thread's context, if there is a driver and the thread has one.
    pub fn current() -> Option<Self> {
        let api = Api::get().ok()?;
        // SAFETY: `output` supplies the pointer, and the driver refuses a current context that was destroyed.
        unsafe {
            let raw = api.output("finding the context", |out| (api.cuCtxGetCurrent)(out)).ok()?;
            (raw != 0).then(|| Self::from_raw(raw).ok())?
        }
    }

    /// # Safety
    ///
    /// `raw` is a live `CUcontext`.
    pub unsafe fn from_raw(raw: u64) -> Result<Self> {
        let api = Api::get()?;
        // SAFETY: the caller vouches for the context.
        Ok(Self { raw, id: api.output("identifying a context", |out| unsafe { (api.cuCtxGetId)(raw, out) })? })
    }
}

/// A [`Driver`](crate::Driver) for one context.
pub struct Cuda {
    api: &'static Api,
    context: Context,
    ordinal: usize,
    properties: Properties,
    functions: parking_lot::RwLock<Vec<kernel::Function>>,
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

impl dyn crate::Driver {
    /// The driver, unless it is the emulator.
    pub fn as_cuda(&self) -> Option<&Cuda> {
        (self as &dyn Any).downcast_ref()
    }
}

impl Cuda {
    /// # Safety
    ///
    /// The context outlives the result, which keeps its `owner`, if it has one, alive.
    pub unsafe fn new(context: Context, owner: Option<Box<dyn Any + Send + Sync>>) -> Result<Self> {
        const ACTIVITY: &str = "describing a GPU";
        let api = Api::get()?;
        let _bound = Bound::new(api, context.raw)?;
        // SAFETY: `output` supplies the pointers, and the name's buffer keeps its final zero.
        unsafe {
            let device = api.output(ACTIVITY, |out| (api.cuCtxGetDevice)(out))?;
            let attribute = |which| -> Result<u32> {
                Ok(api.output(ACTIVITY, |out| (api.cuDeviceGetAttribute)(out, which, device))? as u32)
            };
            let mut name = [0; 256];
            api.check(ACTIVITY, (api.cuDeviceGetName)(name.as_mut_ptr(), 255, device))?;
            let properties = Properties {
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
                capability: (attribute(api::ATTRIBUTE_MAJOR)?, attribute(api::ATTRIBUTE_MINOR)?),
                multiprocessors: attribute(api::ATTRIBUTE_MULTIPROCESSORS)?,
                shared_bytes: attribute(api::ATTRIBUTE_SHARED_OPT_IN)?,
                memory_bytes: api.output(ACTIVITY, |out| (api.cuDeviceTotalMem_v2)(out, device))?,
                concurrent_unified: attribute(api::ATTRIBUTE_CONCURRENT_MANAGED)? != 0,
            };
            Ok(Self {
                api,
                context,
                ordinal: device as usize,
                properties,
                functions: Default::default(),
                _owner: owner,
            })
        }
    }

    /// Its context.
    pub fn context(&self) -> Context {
        self.context
    }

    /// Whether the program has neither destroyed nor reset that context.
    pub fn is_live(&self) -> bool {
        // SAFETY: the driver refuses a context that has been destroyed, and one that was reset has another id.
        unsafe { Context::from_raw(self.context.raw) }.ok() == Some(self.context)
    }

    /// The N of `cuda:N`.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Makes the context current on this thread until the result is dropped.
    #[inline]
    pub fn bind(&self) -> Result<Bound> {
        Bound::new(self.api, self.context.raw)
    }

    /// Runs `action` in the context, free of the ban that anyone's capture puts on allocating and waiting.
    pub fn unrestricted<R>(&self, action: impl FnOnce() -> Result<R>) -> Result<R> {
        let _bound = self.bind()?;
        let mut mode = api::CAPTURE_RELAXED;
        // SAFETY: it swaps the thread's mode with a local.
        let mut swap = || unsafe { (self.api.cuThreadExchangeStreamCaptureMode)(&raw mut mode) };
        self.api.check("relaxing the capture mode", swap())?;
        let result = action();
        swap();
        result
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let _bound = self.bind();
        for function in self.functions.get_mut() {
            // SAFETY: the module is this driver's own, and unloading waits for its kernels.
            unsafe { (self.api.cuModuleUnload)(function.module) };
        }
    }
}

/// Gives the thread its own context back when dropped.
pub struct Bound {
    pushed: Option<&'static Api>,
    this_thread: std::marker::PhantomData<*const ()>,
}

impl Bound {
    #[inline]
    fn new(api: &'static Api, context: Opaque) -> Result<Self> {
        // SAFETY: `output` supplies the pointer, and `Cuda::new`'s caller keeps the context alive.
        unsafe {
            let differs = api.output("finding the context", |out| (api.cuCtxGetCurrent)(out))? != context;
            if differs {
                api.check("entering the context", (api.cuCtxPushCurrent_v2)(context))?;
            }
            Ok(Self { pushed: differs.then_some(api), this_thread: std::marker::PhantomData })
        }
    }
}

impl Drop for Bound {
    #[inline]
    fn drop(&mut self) {
        if let Some(api) = self.pushed {
            // SAFETY: this thread pushed a context in `new`.
            unsafe { (api.cuCtxPopCurrent_v2)(&mut 0) };
        }
    }
}
