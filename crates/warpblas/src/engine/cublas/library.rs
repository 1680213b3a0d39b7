//! Finding cuBLAS, and what its statuses mean.

use std::ffi::c_int;
use std::sync::OnceLock;

use warpblas_driver::{cuda, library, symbol_table};

use super::routines::Routines;
use crate::{Error, ErrorKind, Result};

/// A `cublasHandle_t`, a `cudaStream_t` or an address on the device.
pub(super) type Opaque = u64;

symbol_table! {
    /// All but the routines.
    pub(super) struct Management {
        fn cublasGetProperty(c_int, *mut c_int);
        fn cublasCreate_v2(*mut Opaque);
        fn cublasDestroy_v2(Opaque);
        fn cublasSetStream_v2(Opaque, Opaque);
        fn cublasSetWorkspace_v2(Opaque, Opaque, usize);
        fn cublasSetPointerMode_v2(Opaque, c_int);
        fn cublasSetMathMode(Opaque, c_int);
    }
}

/// Every function that the engine calls. cuBLAS 12.0 has them all.
pub(super) struct Library {
    pub management: Management,
    pub routines: Routines,
}

impl Library {
    /// Loads it once for the process.
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let mut names = match cfg!(windows) {
            true => ["cublas64_13.dll", "cublas64_12.dll"],
            false => ["libcublas.so.13", "libcublas.so.12"],
        };
        // cuBLAS 13 loads beside an older driver, but cannot run on it.
        if cuda::version().is_ok_and(|(major, _)| major < 13) {
            names.reverse();
        }
        // SAFETY: the names are NVIDIA's, and the tables follow its header.
        unsafe {
            let library = library::open("cuBLAS", &names)?;
            Ok(Self { management: Management::load(library, "cuBLAS")?, routines: Routines::load(library)? })
        }
    }

    /// Major, minor and patch, with dots between.
    pub fn version(&self) -> Result<String> {
        let mut parts = [0; 3];
        for (property, part) in (0..).zip(&mut parts) {
            // SAFETY: it writes one `int`.
            check("cublasGetProperty", unsafe { (self.management.cublasGetProperty)(property, part) })?;
        }
        Ok(parts.map(|part| part.to_string()).join("."))
    }
}

/// Turns the `cublasStatus_t` that `function` returned into a result.
pub(super) fn check(function: impl std::fmt::Display, status: c_int) -> Result<()> {
    let (kind, name) = match status {
        0 => return Ok(()),
        1 => (ErrorKind::Unavailable, "NOT_INITIALIZED"),
        3 => (ErrorKind::OutOfMemory, "ALLOC_FAILED"),
        7 => (ErrorKind::Device, "INVALID_VALUE"),
        8 => (ErrorKind::Unsupported, "ARCH_MISMATCH"),
        11 => (ErrorKind::Device, "MAPPING_ERROR"),
        13 => (ErrorKind::Device, "EXECUTION_FAILED"),
        14 => (ErrorKind::Device, "INTERNAL_ERROR"),
        15 => (ErrorKind::Unsupported, "NOT_SUPPORTED"),
        _ => return Err(Error::new(ErrorKind::Device, format_args!("{function} returned status {status}"))),
    };
    Err(Error::new(kind, format_args!("{function} returned CUBLAS_STATUS_{name}")))
}
