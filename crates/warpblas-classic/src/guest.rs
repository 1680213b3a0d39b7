//! What the libraries that stand in for a BLAS on the CPU do alike, in a program that cannot be told of errors.

use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use warpblas::Device;

use crate::Memory;

/// The program's own memory, where elements may lie at any address.
pub struct Host(pub Device);

impl Memory for Host {
    fn device_of(&self, _: usize) -> &Device {
        &self.0
    }

    fn allows_any_alignment(&self) -> bool {
        true
    }
}

/// Runs the routine `name`, and lets no panic out of it.
#[inline(always)]
pub fn without_panics<R>(name: &str, body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| end_program(format_args!("{name} failed: it panicked, which is a bug in warpblas")))
}

/// Runs `body` on a stack of our own if the caller's is small: a driver that compiles a kernel goes deep.
pub fn with_stack<R>(body: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(256 << 10, 2 << 20, body)
}

/// A caller that carried on would use a wrong result.
#[cold]
pub fn end_program(reason: impl Display) -> ! {
    crate::summary::tell(reason);
    std::process::exit(1)
}

/// For `warpblas_get_num_threads`.
pub fn threads() -> c_int {
    warpblas::c_support::cpu_threads() as c_int
}

/// For `warpblas_set_num_threads`.
pub fn set_threads(count: c_int) {
    warpblas::c_support::set_cpu_threads(count.try_into().unwrap_or(1));
}
