//! The part of `cuda.h` that we use. Every symbol is in CUDA 12.0.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use warpblas_core::{Error, ErrorKind, Result};

use crate::{library, symbol_table};

/// Any of the driver's opaque pointers. warpblas runs on 64-bit hosts only.
pub(super) type Opaque = u64;
const _: () = assert!(size_of::<*const c_void>() == size_of::<Opaque>());

pub(super) const WHAT: &str = "the NVIDIA driver";
pub(super) const FILE: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(super) const OUT_OF_MEMORY: c_int = 2;
const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
pub(super) const NOT_READY: c_int = 600;
const CAPTURE_ERRORS: std::ops::RangeInclusive<c_int> = 900..=908;

pub(super) const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
pub(super) const ATTRIBUTE_MAJOR: c_int = 75;
pub(super) const ATTRIBUTE_MINOR: c_int = 76;
pub(super) const ATTRIBUTE_CONCURRENT_MANAGED: c_int = 89;
pub(super) const ATTRIBUTE_SHARED_OPT_IN: c_int = 97;
pub(super) const FUNCTION_MAX_DYNAMIC_SHARED: c_int = 8;
pub(super) const FUNCTION_SHARED_CARVEOUT: c_int = 9;
pub(super) const FUNCTION_LARGE_CLUSTERS: c_int = 14;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const HOST_ALLOC_PORTABLE_MAPPED: c_uint = 1 | 2;
pub(super) const ATTACH_GLOBAL: c_uint = 1;
pub(super) const ALLOCATION_PINNED: c_int = 1;
pub(super) const LOCATION_DEVICE: c_int = 1;
pub(super) const CAPTURE_RELAXED: c_int = 2;
pub(super) const MEMORY_HOST: c_uint = 1;
pub(super) const MEMORY_UNIFIED: c_uint = 4;
pub(super) const JIT_ERROR_LOG: c_int = 5;
pub(super) const JIT_ERROR_LOG_BYTES: c_int = 6;
pub(super) const LAUNCH_PROGRAMMATIC_SERIALIZATION: c_uint = 6;
pub(super) const TENSOR_TFLOAT32: c_uint = 11;
pub(super) const SWIZZLE_128B: c_uint = 3;
pub(super) const L2_PROMOTION_128B: c_uint = 2;
pub(super) const L2_PROMOTION_256B: c_uint = 3;

/// `CUtensorMap`.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub(super) struct EncodedTensorMap(pub [u64; 16]);

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub(super) struct LaunchAttribute {
    pub id: c_uint,
    pub padding: c_uint,
    pub value: [c_int; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Opaque,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct CopyEnd {
    pub origin: [usize; 2],
    pub memory_type: c_uint,
    pub host: u64,
    pub device: u64,
    pub array: Opaque,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct Copy2d {
    pub source: CopyEnd,
    pub destination: CopyEnd,
    pub width_bytes: usize,
    pub height: usize,
}

symbol_table! {
    pub(super) struct Api {
        fn cuInit(c_uint);
        fn cuDriverGetVersion(*mut c_int);
        fn cuGetErrorName(c_int, *mut *const c_char);
        fn cuGetErrorString(c_int, *mut *const c_char);
        fn cuDeviceGetCount(*mut c_int);
        fn cuDeviceGet(*mut c_int, c_int);
        fn cuDeviceGetName(*mut c_char, c_int, c_int);
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        fn cuDeviceTotalMem_v2(*mut usize, c_int);
        fn cuDevicePrimaryCtxRetain(*mut Opaque, c_int);
        fn cuCtxGetCurrent(*mut Opaque);
        fn cuCtxGetDevice(*mut c_int);
        fn cuCtxGetId(Opaque, *mut u64);
        fn cuCtxPushCurrent_v2(Opaque);
        fn cuCtxPopCurrent_v2(*mut Opaque);
        fn cuCtxSynchronize();
        fn cuMemGetInfo_v2(*mut usize, *mut usize);
        fn cuMemAlloc_v2(*mut u64, usize);
        fn cuMemAllocManaged(*mut u64, usize, c_uint);
        fn cuMemHostAlloc(*mut u64, usize, c_uint);
        fn cuMemFree_v2(u64);
        fn cuMemFreeHost(u64);
        fn cuMemcpyAsync(u64, u64, usize, Opaque);
        fn cuMemcpy2DAsync_v2(*const Copy2d, Opaque);
        fn cuMemsetD8Async(u64, u8, usize, Opaque);
        fn cuStreamCreate(*mut Opaque, c_uint);
        fn cuStreamCreateWithPriority(*mut Opaque, c_uint, c_int);
        fn cuStreamDestroy_v2(Opaque);
        fn cuStreamSynchronize(Opaque);
        fn cuStreamQuery(Opaque);
        fn cuStreamWaitEvent(Opaque, Opaque, c_uint);
        fn cuEventCreate(*mut Opaque, c_uint);
        fn cuEventDestroy_v2(Opaque);
        fn cuEventRecord(Opaque, Opaque);
        fn cuEventSynchronize(Opaque);
        fn cuEventQuery(Opaque);
        fn cuEventElapsedTime(*mut f32, Opaque, Opaque);
        fn cuModuleLoadDataEx(*mut Opaque, *const c_char, c_uint, *const c_int, *mut *mut c_void);
        fn cuModuleUnload(Opaque);
        fn cuModuleGetFunction(*mut Opaque, Opaque, *const c_char);
        fn cuFuncSetAttribute(Opaque, c_int, c_int);
        fn cuLaunchKernelEx(*const LaunchConfig, Opaque, *const *const c_void, *const *const c_void);
        fn cuTensorMapEncodeTiled(
            *mut EncodedTensorMap, c_uint, u32, u64, *const u64, *const u64, *const u32, *const u32,
            c_uint, c_uint, c_uint, c_uint,
        );
        fn cuStreamBeginCapture_v2(Opaque, c_int);
        fn cuStreamEndCapture(Opaque, *mut Opaque);
        fn cuStreamIsCapturing(Opaque, *mut c_int);
        fn cuThreadExchangeStreamCaptureMode(*mut c_int);
        fn cuGraphInstantiateWithFlags(*mut Opaque, Opaque, u64);
        fn cuGraphDestroy(Opaque);
        fn cuGraphLaunch(Opaque, Opaque);
        fn cuGraphExecDestroy(Opaque);
    }
}

impl Api {
    /// The driver, loaded and initialised on first use.
    pub(super) fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::open).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        // SAFETY: this is the driver's name, and the signatures above are those of `cuda.h`.
        let api = unsafe { Self::load(library::open(WHAT, &[FILE])?, WHAT)? };
        // SAFETY: it takes no pointers.
        let status = unsafe { (api.cuInit)(0) };
        // Any other failure is a GPU that is there and broken, which must not pass for none.
        let kind = if matches!(status, NO_DEVICE | STUB_LIBRARY) { ErrorKind::Unavailable } else { ErrorKind::Device };
        api.check("starting the NVIDIA driver", status).map_err(|error| error.recast(kind, format_args!("{error}")))?;
        Ok(api)
    }

    /// Turns a status into a result.
    #[inline]
    pub(super) fn check(&self, activity: &str, status: c_int) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(activity, status)) }
    }

    /// Calls a function that gives its result through a pointer.
    #[inline]
    pub(super) fn output<T: Default>(&self, activity: &str, call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
        let mut value = T::default();
        self.check(activity, call(&raw mut value))?;
        Ok(value)
    }

    #[cold]
    fn error(&self, activity: &str, status: c_int) -> Error {
        let kind = match status {
            OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ if CAPTURE_ERRORS.contains(&status) => ErrorKind::Capture,
            _ => ErrorKind::Device,
        };
        let [name, text] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text = std::ptr::null();
            // SAFETY: the driver stores null or a pointer to a static C string.
            unsafe {
                describe(status, &raw mut text);
                if text.is_null() { format!("status {status}") } else { CStr::from_ptr(text).to_string_lossy().into() }
            }
        });
        Error::new(kind, format_args!("{activity}: {text} ({name})"))
    }
}
