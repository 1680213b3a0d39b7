//! Shared libraries that are opened at run time, so that a program starts without them.

use libloading::Library;
use warpblas_core::{Error, ErrorKind, Result};

/// Opens the first of `names` that the system's loader finds. It stays loaded for good.
///
/// # Safety
///
/// The library's initialisers run, so the names must be those of a library that is sound to load.
pub unsafe fn open(what: &str, names: &[&str]) -> Result<&'static Library> {
    // SAFETY: the caller vouches for the names.
    match names.iter().find_map(|&name| unsafe { Library::new(name) }.ok()) {
        Some(library) => Ok(Box::leak(Box::new(library))),
        None => Err(Error::new(ErrorKind::Unavailable, format_args!("{what} ({}) was not found", names.join(" or ")))),
    }
}

/// Finds a function.
///
/// # Safety
///
/// `F` must be the function's pointer type.
pub unsafe fn symbol<F: Copy>(library: &'static Library, what: &str, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    match unsafe { library.get::<F>(name) } {
        Ok(function) => Ok(*function),
        Err(_) => {
            Err(Error::new(ErrorKind::Unavailable, format_args!("{what} lacks {name}; CUDA 12.0 or later is needed")))
        }
    }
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
