//! `dlsym`, for programs that open NVIDIA's libraries and look their functions up, which passes a preload by.
//!
//! An `LD_AUDIT` library would hear of those lookups too. But under any such library glibc refuses to start programs
//! that have much static thread-local storage, as all do that use jemalloc.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::nvidia::{Nvidia, file_of};
use crate::{tell, variable};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The first version of glibc's own, which every later one still has.
const VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| match variable("WARPBLAS_DLSYM").as_deref() {
    None | Some("0") => false,
    Some("1") => true,
    Some(other) => {
        tell(format_args!("WARPBLAS_DLSYM={other} means nothing; its values are 0 and 1"));
        false
    }
});

/// It jumps to what [`route`] gives. A call would not do: `RTLD_NEXT` and `RTLD_DEFAULT` depend on the return address.
// SAFETY: the arguments, the return address and the stack are as they came, and the stack is aligned for the call.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi", "push rsi", "push rsi", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax", sym route);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!",
        "str x30, [sp, #16]",
        "bl {}",
        "mov x16, x0",
        "ldr x30, [sp, #16]",
        "ldp x0, x1, [sp], #32",
        "br x16",
        sym route,
    );
}

/// Allocators and sanitisers ask for `RTLD_NEXT` before the process is set up, so that way does next to nothing.
unsafe extern "C" fn route(library: *mut c_void, name: *const c_char) -> Dlsym {
    let is_opened = library != libc::RTLD_NEXT && library != libc::RTLD_DEFAULT;
    // SAFETY: the name is a C string.
    let is_ours = is_opened && unsafe { CStr::from_ptr(name) }.to_bytes().starts_with(b"cublas") && *IS_WANTED;
    if is_ours { substitute } else { next() }
}

/// The `dlsym` that the program would have without this library: glibc's, or that of a later preload.
pub fn next() -> Dlsym {
    // Not a lock, since an older glibc allocates in here, and an allocator may call `dlsym` in turn.
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let mut next = NEXT.load(Ordering::Relaxed);
    // SAFETY: the names are C strings. Ours has no version, so the first lookup finds glibc's, which is always there.
    unsafe {
        if next.is_null() {
            let glibcs = libc::dlvsym(libc::RTLD_DEFAULT, c"dlsym".as_ptr(), VERSION.as_ptr());
            let later = std::mem::transmute::<*mut c_void, Dlsym>(glibcs)(libc::RTLD_NEXT, c"dlsym".as_ptr());
            next = if later.is_null() { glibcs } else { later };
            NEXT.store(next, Ordering::Relaxed);
        }
        std::mem::transmute::<*mut c_void, Dlsym>(next)
    }
}

/// Our function of that name, if the program would get the very one that ours forwards to.
unsafe extern "C" fn substitute(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise. This library's file name is a C string, and it is never unloaded.
    unsafe {
        let (theirs, own) = (next()(library, name), file_of(substitute as *const c_void));
        if theirs.is_null() || file_of(theirs).dli_fbase == own.dli_fbase {
            return theirs;
        }
        let name = CStr::from_ptr(name);
        let nvidia = if name.to_bytes().starts_with(b"cublasLt") { Nvidia::find_lt() } else { Nvidia::find() };
        let own = libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let is_forwarded_to = !own.is_null() && nvidia.is_some_and(|nvidia| nvidia.address_of(name) == theirs);
        let ours = if is_forwarded_to { next()(own, name.as_ptr()) } else { std::ptr::null_mut() };
        // The lookup has succeeded, whatever failed on the way.
        libc::dlerror();
        if ours.is_null() { theirs } else { ours }
    }
}
