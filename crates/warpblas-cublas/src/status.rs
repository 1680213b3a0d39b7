//! `cublasStatus_t`.

use std::ffi::{CStr, c_int};

use warpblas::{Error, ErrorKind};
use warpblas_classic::{Failure, Outcome};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const NOT_INITIALIZED: Status = 1;
pub const ALLOC_FAILED: Status = 3;
pub const INVALID_VALUE: Status = 7;
pub const MAPPING_ERROR: Status = 11;
pub const EXECUTION_FAILED: Status = 13;
pub const INTERNAL_ERROR: Status = 14;
pub const NOT_SUPPORTED: Status = 15;

/// An illegal argument. cuBLAS's statuses do not say which.
pub const ILLEGAL: Failure = Failure::Argument(0);

pub fn of(failure: &Failure) -> Status {
    let Failure::Error(error) = failure else { return INVALID_VALUE };
    match error.kind() {
        ErrorKind::Unavailable => NOT_INITIALIZED,
        ErrorKind::OutOfMemory => ALLOC_FAILED,
        ErrorKind::OutOfBounds => MAPPING_ERROR,
        ErrorKind::Unsupported | ErrorKind::DeviceMismatch => NOT_SUPPORTED,
        ErrorKind::Device | ErrorKind::Capture => EXECUTION_FAILED,
        _ => INVALID_VALUE,
    }
}

/// The `cusolverStatus_t` of the same name.
pub fn in_cusolver(status: Status) -> Status {
    match status {
        SUCCESS | NOT_INITIALIZED => status,
        ALLOC_FAILED => 2,
        INVALID_VALUE => 3,
        MAPPING_ERROR => 5,
        EXECUTION_FAILED => 6,
        NOT_SUPPORTED => 9,
        _ => 7,
    }
}

pub fn require(is_legal: bool) -> Outcome {
    if is_legal { Ok(()) } else { Err(ILLEGAL) }
}

pub fn unsupported(what: &str) -> Failure {
    Error::new(ErrorKind::Unsupported, format_args!("{what} is not supported")).into()
}

pub fn unknown_handle() -> Failure {
    Error::new(ErrorKind::Unavailable, "the handle was never created, or has been destroyed").into()
}

/// A status's name and its meaning.
pub fn describe(status: Status) -> [&'static CStr; 2] {
    match status {
        SUCCESS => [c"CUBLAS_STATUS_SUCCESS", c"success"],
        NOT_INITIALIZED => [c"CUBLAS_STATUS_NOT_INITIALIZED", c"there is no such handle, or no GPU to use"],
        ALLOC_FAILED => [c"CUBLAS_STATUS_ALLOC_FAILED", c"memory ran out"],
        INVALID_VALUE => [c"CUBLAS_STATUS_INVALID_VALUE", c"an argument is illegal"],
        8 => [c"CUBLAS_STATUS_ARCH_MISMATCH", c"this GPU cannot do that"],
        MAPPING_ERROR => [c"CUBLAS_STATUS_MAPPING_ERROR", c"a copy to or from the GPU failed"],
        EXECUTION_FAILED => [c"CUBLAS_STATUS_EXECUTION_FAILED", c"the GPU did not run the work"],
        INTERNAL_ERROR => [c"CUBLAS_STATUS_INTERNAL_ERROR", c"the library failed"],
        NOT_SUPPORTED => [c"CUBLAS_STATUS_NOT_SUPPORTED", c"that is not supported"],
        16 => [c"CUBLAS_STATUS_LICENSE_ERROR", c"a licence is missing"],
        _ => [c"unrecognized status", c"not a status of cuBLAS"],
    }
}
