//! Leaving no temporary file behind when a signal ends the command.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The name of the latest temporary file. It is never freed, as a handler on another thread may be reading it.
static DRAFT: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// Makes a write past `ulimit -f` an error like any other, where it would end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Has the file at `path` removed if a signal ends the process. Only the latest call counts.
pub fn remove_if_stopped(path: &Path) {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return };
    DRAFT.store(path.into_raw(), Ordering::Release);
    // The last three are how batch systems warn of a job's end.
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGXCPU, libc::SIGUSR1, libc::SIGUSR2]
    {
        // SAFETY: zeros are a valid `sigaction`, and the handler only makes calls that are allowed in one.
        unsafe {
            let mut old: libc::sigaction = std::mem::zeroed();
            // One that is ignored, as under `nohup`, stays so.
            if libc::sigaction(signal, ptr::null(), &raw mut old) == 0 && old.sa_sigaction == libc::SIG_DFL {
                libc::signal(signal, remove_and_stop as extern "C" fn(c_int) as libc::sighandler_t);
            }
        }
    }
}

extern "C" fn remove_and_stop(signal: c_int) {
    // SAFETY: these three are async-signal-safe, and `DRAFT` has been a C string since before this was a handler.
    unsafe {
        libc::unlink(DRAFT.load(Ordering::Acquire));
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
