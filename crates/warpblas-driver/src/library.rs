//! Shared libraries that are opened at run time, so that a program starts without them.

use libloading::Library;
use warpblas_core::{Error, ErrorKind, Result};

/// Opens the first of `names` that the system's loader finds. It stays loaded for good.
///
/// # Safety
///
/// The library's initialisers run, so the names must be those of a library that is sound to load.
pub unsafe fn open(what: &str, names: &[&str]) -> Result<&'static Library> {
    let mut first_failure = None;
    for &name in names {
        // SAFETY: the caller vouches for the names.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    let error = Error::new(ErrorKind::Unavailable, format_args!("{what} ({}) was not found", names.join(" or ")));
    Err(first_failure.into_iter().fold(error, Error::with_source))
}

/// Finds a function.
///
/// # Safety
///
/// `F` must be the function's pointer type.
pub unsafe fn symbol<F: Copy>(library: &'static Library, what: &str, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }.map(|function| *function).map_err(|failure| lacking(what, name, failure))
}

/// It is not generic, as `symbol` is compiled for each of some hundred signatures.
fn lacking(what: &str, name: &str, failure: libloading::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format_args!("{what} lacks {name}; CUDA 12.0 or later is needed"))
        .with_source(failure)
}

/// Declares a struct of C functions that return a status, with a `load` that finds them all or says
/// which one is missing.
#[macro_export]
macro_rules! symbol_table {
    ($(#[$meta:meta])* $visibility:vis struct $table:ident { $(fn $name:ident($($argument:ty),* $(,)?);)* }) => {
        $(#[$meta])*
        #[allow(non_snake_case, reason = "the names are the library's")]
        $visibility struct $table {
            $($visibility $name: unsafe extern "C" fn($($argument),*) -> ::std::ffi::c_int,)*
        }

        impl $table {
            /// # Safety
            ///
            /// The library's functions must have the declared signatures.
            $visibility unsafe fn load(library: &'static ::libloading::Library, what: &str) -> ::warpblas_core::Result<Self> {
                // SAFETY: the caller vouches for the signatures.
                unsafe { Ok(Self { $($name: $crate::library::symbol(library, what, stringify!($name))?,)* }) }
            }
        }
    };
}
