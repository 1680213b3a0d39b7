//! Where a call runs: in the caller's CUDA context.

use std::sync::LazyLock;

use parking_lot::RwLock;
use warpblas::c_support::driver::{Context, Cuda, Whereabouts};
use warpblas::{Device, Engine, Error, ErrorKind, Handle, Result, Stream, c_support};

use crate::workspace::{Gpu, Offer};
use crate::{Word, variable};

/// What we keep for one context. It is never dropped, as the context may be gone by then.
pub struct Site {
    blas: Handle,
    /// `None` on the CPU, where the device's pointers are the host's and calls finish before they return.
    pub gpu: Option<Gpu>,
}

/// By the id of the context, or with none for a device that has no context.
static SITES: RwLock<Vec<(Option<u64>, &Site)>> = RwLock::new(Vec::new());

impl Site {
    /// That of the thread's context. A thread that has none gets `home`, or else what [`Self::named`] gives.
    pub fn current(home: Option<&'static Self>) -> Result<&'static Self> {
        match Context::current() {
            Some(context) => Self::in_context(context),
            None => home.map_or_else(|| Self::named(0), Ok),
        }
    }

    /// That of the thread's context, if it has been used.
    pub fn known() -> Option<&'static Self> {
        let is_unused = SITES.read().is_empty();
        if is_unused { None } else { Self::find(Some(Context::current()?.id)) }
    }

    /// That of a GPU's primary context, unless the thread has no context and `WARPBLAS_DEVICE` names another device.
    pub fn named(ordinal: usize) -> Result<&'static Self> {
        static NAME: LazyLock<Option<String>> = LazyLock::new(|| variable("WARPBLAS_DEVICE"));
        let device = match NAME.as_ref().filter(|_| Context::current().is_none()) {
            Some(name) => Device::open(name)
                .map_err(|error| Error::new(ErrorKind::Unavailable, format_args!("WARPBLAS_DEVICE: {error}")))?,
            None => Device::cuda(ordinal)?,
        };
        let driver = c_support::driver_of(&device);
        let Some(cuda) = driver.as_deref().and_then(|driver| driver.as_cuda()) else {
            return Self::of(None, || Ok(device));
        };
        // `cudaDeviceReset` ends all that `device` holds. The context keeps its pointer, and starts again with a new id.
        // SAFETY: the primary context is retained for good.
        let context = unsafe { Context::from_raw(cuda.context().raw) };
        Self::in_context(context.or_else(|_| Context::primary(cuda.ordinal()))?)
    }

    fn in_context(context: Context) -> Result<&'static Self> {
        // SAFETY: a site is found by an id that no later context has, so it is used only while its context lives.
        Self::of(Some(context.id), || unsafe { Device::from_raw_context(context.raw as _) })
    }

    fn find(id: Option<u64>) -> Option<&'static Self> {
        SITES.read().iter().rfind(|site| site.0 == id).map(|site| site.1)
    }

    fn of(id: Option<u64>, open: impl FnOnce() -> Result<Device>) -> Result<&'static Self> {
        if let Some(site) = Self::find(id) {
            return Ok(site);
        }
        let mut sites = SITES.write();
        if let Some(&(_, site)) = sites.iter().find(|site| site.0 == id) {
            return Ok(site);
        }
        // A setting that means nothing is no fault of this call's arguments.
        let device = open().map_err(|error| match error.kind() {
            ErrorKind::InvalidArgument => Error::new(ErrorKind::Unavailable, error),
            _ => error,
        })?;
        let site = &*Box::leak(Box::new(Self::new(&device)?));
        sites.push((id, site));
        Ok(site)
    }

    fn new(device: &Device) -> Result<Self> {
        // The cuBLAS engine would call the library that we stand in for.
        let blas = Handle::on_stream(Stream::new(device)?, Engine::Native)?;
        let blas = blas.with_batch_invariance(match variable("WARPBLAS_BATCH_INVARIANT").as_deref() {
            None | Some("0") => false,
            Some("1") => true,
            Some(other) => {
                let text = format_args!("WARPBLAS_BATCH_INVARIANT={other} means nothing; its values are 0 and 1");
                return Err(Error::new(ErrorKind::Unavailable, text));
            }
        });
        let gpu = c_support::driver_of(device).map(|driver| Gpu::new(driver, blas.stream()));
        Ok(Self { blas, gpu })
    }

    pub fn device(&self) -> &Device {
        self.blas.device()
    }

    /// A handle on a stream of our own.
    pub fn own_handle(&self) -> Handle {
        self.blas.clone()
    }

    /// A handle on the caller's stream.
    ///
    /// # Safety
    ///
    /// The stream is live for as long as the result is used, and the offer's memory is the stream's to use.
    pub unsafe fn handle_on(&'static self, stream: Word, offer: Offer) -> Handle {
        let Some(gpu) = &self.gpu else { return self.own_handle() };
        // SAFETY: the caller's promise.
        c_support::on_foreign_stream(self.own_handle(), unsafe { gpu.lender(stream, offer) })
    }

    /// Waits for the work on a `cudaStream_t`, which must be live.
    pub unsafe fn synchronize(&self, stream: Word) -> Result<()> {
        // SAFETY: the caller's promise.
        self.gpu.as_ref().map_or(Ok(()), |gpu| unsafe { gpu.driver.synchronize(gpu.stream(stream)) })
    }

    /// Waits for all work on the GPU, unless the context has gone. A failure of that work has been another call's to report.
    pub fn finish(&self) {
        if let Some(gpu) = self.gpu.as_ref().filter(|gpu| gpu.cuda().is_none_or(Cuda::is_live)) {
            gpu.driver.synchronize_all().ok();
        }
    }

    /// Where an address leads. `None` on an emulated GPU, which cannot tell.
    pub fn whereabouts(&self, address: Word) -> Option<Whereabouts> {
        self.gpu.as_ref().map_or(Some(Whereabouts::Unknown), |gpu| gpu.cuda()?.whereabouts(address).ok())
    }
}
