//! What the dynamic loader has loaded.

use std::ffi::{CStr, CString, c_int, c_void};

/// The paths of the process's libraries.
pub fn loaded_files() -> Vec<CString> {
    unsafe extern "C" fn note(file: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a file's description, and the list below.
        unsafe { (*files.cast::<Vec<CString>>()).push(CStr::from_ptr((*file).dlpi_name).into()) };
        0
    }
    let mut files = Vec::new();
    // SAFETY: the list is what `note` takes.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files
}
