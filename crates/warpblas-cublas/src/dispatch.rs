//! The one way of every call: it is served, or else forwarded, or else refused.

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use warpblas::ErrorKind;
use warpblas_classic::{Failure, Outcome};

use crate::nvidia::Nvidia;
use crate::status::{self, Status};
use crate::summary::{self, Fate};
use crate::{Word, tell};

/// One of NVIDIA's functions.
pub struct Symbol {
    /// With a NUL at its end.
    name: &'static str,
    /// NVIDIA's definition, once it has been looked up.
    pub nvidias: AtomicPtr<c_void>,
    has_complained: AtomicBool,
}

/// The `&'static Symbol` whose name is these parts.
macro_rules! symbol {
    ($($part:expr),+) => {{
        static SYMBOL: $crate::dispatch::Symbol = $crate::dispatch::Symbol::new(concat!($($part),+, "\0"));
        &SYMBOL
    }};
}
pub(crate) use symbol;

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, nvidias: AtomicPtr::new(std::ptr::null_mut()), has_complained: AtomicBool::new(false) }
    }

    pub fn name(&self) -> &'static str {
        &self.name[..self.name.len() - 1]
    }

    pub fn c_name(&self) -> &CStr {
        CStr::from_bytes_with_nul(self.name.as_bytes()).unwrap_or_default()
    }

    /// Runs `ours`. What that declines goes to `nvidia`, which must be the maker of any handle among the `words`.
    pub unsafe fn serve(&self, words: &[Word], nvidia: Option<Nvidia>, ours: &dyn Fn() -> Outcome) -> Status {
        // SAFETY: the caller's promise.
        let forward = || unsafe { nvidia?.call(self, words) }.map(|status| (Fate::Forwarded, status as Status));
        let (fate, status) = match Nvidia::is_calling().then(forward).flatten() {
            Some(forwarded) => forwarded,
            None => match catch_unwind(AssertUnwindSafe(ours)) {
                Ok(Ok(())) => (Fate::Served, status::SUCCESS),
                Ok(Err(failure)) => {
                    // After any other failure, the output is as it was.
                    let has_begun = matches!(&failure, Failure::Error(error) if error.kind() == ErrorKind::Device);
                    (!has_begun).then(forward).flatten().unwrap_or_else(|| (Fate::Refused, self.refuse(&failure)))
                }
                Err(_) => (Fate::Refused, self.panicked()),
            },
        };
        summary::count(self.name(), fate);
        status
    }

    /// For a call that computes nothing, and so is left out of the summary: NVIDIA's answer if there is one, or ours.
    pub unsafe fn manage(&self, words: &[Word], nvidia: Option<Nvidia>, ours: &dyn Fn() -> Outcome) -> Status {
        // SAFETY: the caller's promise.
        if let Some(status) = nvidia.and_then(|nvidia| unsafe { nvidia.call(self, words) }) {
            return status as Status;
        }
        match catch_unwind(AssertUnwindSafe(ours)) {
            Ok(outcome) => outcome.map_or_else(|failure| self.refuse(&failure), |()| status::SUCCESS),
            Err(_) => self.panicked(),
        }
    }

    #[cold]
    fn refuse(&self, failure: &Failure) -> Status {
        if let Failure::Error(error) = failure {
            self.complain(error);
        }
        self.in_its_library(status::of(failure))
    }

    #[cold]
    fn panicked(&self) -> Status {
        self.complain(&"it panicked, which is a bug in warpblas");
        self.in_its_library(status::INTERNAL_ERROR)
    }

    fn in_its_library(&self, status: Status) -> Status {
        if self.name.starts_with("cusolver") { status::in_cusolver(status) } else { status }
    }

    /// A status cannot say why, so each symbol says it once.
    fn complain(&self, reason: &dyn std::fmt::Display) {
        if !self.has_complained.swap(true, Ordering::Relaxed) {
            tell(format_args!("{}: {reason}", self.name()));
        }
    }
}
