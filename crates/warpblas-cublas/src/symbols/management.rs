//! The functions that are no routine of a handle, and those that only NVIDIA's library has.

use std::ffi::{c_char, c_int};

use warpblas::c_support::driver::Direction::{DeviceToHost, HostToDevice};

use super::export;
use crate::call::Width::{Narrow, Wide};
use crate::dispatch::symbol;
use crate::handles::{self, Setting};
use crate::routines::copies::copy;
use crate::status::{self, Status};
use crate::{Word, legacy, lt, xt};

macro_rules! functions {
    ($($name:ident($($word:ident),*) -> $result:ty = $function:path;)*) => {$(
        export!([stringify!($name)] ($($word),*) -> $result = |symbol| $function(symbol, [$($word),*]));
    )*};
}

functions! {
    Create_v2(place) -> Status = handles::create;
    Destroy_v2(handle) -> Status = handles::destroy;
    SetStream_v2(handle, stream) -> Status = handles::set_stream;
    GetStream_v2(handle, place) -> Status = handles::get_stream;
    SetWorkspace_v2(handle, address, bytes) -> Status = handles::set_workspace;
    GetVersion_v2(handle, place) -> Status = handles::get_version;
    GetVersion(place) -> Status = handles::get_version;
    GetProperty(property, place) -> Status = handles::get_property;
    GetCudartVersion() -> Word = handles::get_runtime_version;

    Init() -> Status = legacy::init;
    Shutdown() -> Status = legacy::shutdown;
    GetError() -> Status = legacy::take_error;
    SetKernelStream(stream) -> Status = legacy::set_stream;
    Alloc(len, size, place) -> Status = legacy::allocate;
    Free(address) -> Status = legacy::free;
    Xerbla(name, position) -> () = legacy::xerbla;

    LtMatmul(
        handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace,
        bytes, stream
    ) -> Status = lt::matmul;

    XtCreate(place) -> Status = xt::create;
    XtDestroy(handle) -> Status = xt::destroy;
    XtDeviceSelect(handle, count, list) -> Status = xt::select_devices;
    XtGetNumBoards(count, list, place) -> Status = xt::count_boards;
    XtMaxBoards(place) -> Status = xt::most_boards;
    XtSetBlockDim(handle, size) -> Status = xt::set_tile_size;
    XtGetBlockDim(handle, place) -> Status = xt::get_tile_size;
    XtSetPinningMemMode(handle, mode) -> Status = xt::set_pinning;
    XtGetPinningMemMode(handle, place) -> Status = xt::get_pinning;
    XtSetCpuRoutine(handle, routine, dtype, function) -> Status = xt::set_cpu_routine;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasXtSetCpuRatio(handle: Word, routine: c_int, dtype: c_int, ratio: f32) -> Status {
    // SAFETY: the caller's promise.
    unsafe { xt::set_cpu_ratio(symbol!("cublasXtSetCpuRatio"), handle, routine, dtype, ratio) }
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: Status) -> *const c_char {
    status::describe(status)[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: Status) -> *const c_char {
    status::describe(status)[1].as_ptr()
}

macro_rules! settings {
    ($($setting:ident $suffix:literal),*) => {$(
        export!(["Set", stringify!($setting), $suffix] (handle, value) -> Status
            = |symbol| handles::set(symbol, Setting::$setting, [handle, value]));
        export!(["Get", stringify!($setting), $suffix] (handle, place) -> Status
            = |symbol| handles::get(symbol, Setting::$setting, [handle, place]));
    )*};
}

settings!(PointerMode "_v2", MathMode "", AtomicsMode "", SmCountTarget "", EmulationStrategy "");

macro_rules! copies {
    ($($name:ident($($word:ident),*) = $direction:ident, $is_matrix:literal;)*) => {$(
        copies!(@ [stringify!($name)] ($($word),*), $direction, $is_matrix);
        copies!(@ [stringify!($name), "Async"] ($($word,)* stream), $direction, $is_matrix);
    )*};
    (@ [$($part:expr),+] ($($word:ident),*), $direction:ident, $is_matrix:literal) => {
        export!([$($part),+] ($($word),*) -> Status
            = |symbol| copy(symbol, Narrow, $direction, $is_matrix, &[$($word),*]));
        export!([$($part),+, "_64"] ($($word),*) -> Status
            = |symbol| copy(symbol, Wide, $direction, $is_matrix, &[$($word),*]));
    };
}

copies! {
    SetVector(n, size, x, incx, y, incy) = HostToDevice, false;
    GetVector(n, size, x, incx, y, incy) = DeviceToHost, false;
    SetMatrix(m, n, size, a, lda, b, ldb) = HostToDevice, true;
    GetMatrix(m, n, size, a, lda, b, ldb) = DeviceToHost, true;
}

/// They are exported so that a program which imports them loads, and so that the summary sees them.
macro_rules! foreign {
    ($($words:tt => $($name:ident)+;)*) => {$($(foreign!(@ $name $words);)+)*};
    (@ $name:ident($($word:ident),*)) => {
        export!([stringify!($name)] ($($word),*) -> Status = |symbol| handles::foreign(symbol, &[$($word),*]));
    };
}

foreign! {
    (handle, transa, transb, transc, m, n, k, a, a_bias, lda, b, b_bias, ldb, c, c_bias, ldc, factor, shift)
        => Uint8gemmBias;
    (handle, value) =>
        SetEmulationSpecialValuesSupport GetEmulationSpecialValuesSupport
        SetFixedPointEmulationMantissaControl GetFixedPointEmulationMantissaControl
        SetFixedPointEmulationMaxMantissaBitCount GetFixedPointEmulationMaxMantissaBitCount
        SetFixedPointEmulationMantissaBitOffset GetFixedPointEmulationMantissaBitOffset
        SetFixedPointEmulationMantissaBitCountPointer GetFixedPointEmulationMantissaBitCountPointer;
    (is_on, to_output, to_error, file) => LoggerConfigure;
    (callback) => SetLoggerCallback GetLoggerCallback;
}
