//! NVIDIA's cuBLAS, if the program has loaded it. We never load it ourselves.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use crate::Word;
use crate::dispatch::Symbol;

/// As many as `cublasGemmStridedBatchedEx` has.
const MOST_ARGUMENTS: usize = 23;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

static FOUND: OnceLock<Nvidia> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Nvidia {
    library: usize,
}

impl Nvidia {
    /// It is asked for by name, since `RTLD_NEXT` misses a library that was loaded locally, as Python's are.
    pub fn find() -> Option<Self> {
        if let Some(found) = Self::known() {
            return Some(found);
        }
        let found = [c"libcublas.so.13", c"libcublas.so.12"].into_iter().find_map(Self::named)?;
        Some(*FOUND.get_or_init(|| found))
    }

    /// What [`Self::find`] has found. A search that fails goes through the file system, and is slow.
    pub fn known() -> Option<Self> {
        FOUND.get().copied()
    }

    fn named(name: &CStr) -> Option<Self> {
        // SAFETY: the names are C strings, and nothing is loaded. A library that is found stays for good.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let create = if library.is_null() { library } else { libc::dlsym(library, c"cublasCreate_v2".as_ptr()) };
            // This library may itself go by that name.
            let is_other = !create.is_null() && file_of(create) != file_of(file_of as *const c_void);
            is_other.then(|| Self { library: library.expose_provenance() })
        }
    }

    /// Whether this thread is in a call that was forwarded. What that calls in turn belongs to NVIDIA's library too.
    pub fn is_calling() -> bool {
        IS_INSIDE.get()
    }

    /// Its definition of a symbol. Older versions lack some.
    pub fn function(self, symbol: &Symbol) -> Option<*mut c_void> {
        let mut function = symbol.nvidias.load(Ordering::Relaxed);
        if function.is_null() {
            let library = std::ptr::with_exposed_provenance_mut(self.library);
            // SAFETY: the library is open, and the name is a C string.
            function = unsafe { libc::dlsym(library, symbol.c_name().as_ptr()) };
            symbol.nvidias.store(function, Ordering::Relaxed);
        }
        (!function.is_null()).then_some(function)
    }

    /// Calls its definition of a symbol whose arguments are all integers and pointers.
    pub unsafe fn call(self, symbol: &Symbol, words: &[Word]) -> Option<Word> {
        let mut all = [0; MOST_ARGUMENTS];
        all[..words.len()].copy_from_slice(words);
        let function = self.function(symbol)?;
        let was_inside = IS_INSIDE.replace(true);
        macro_rules! call_with {
            ($($word:ident)*) => {{
                let [$($word),*] = all;
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($word: Word),*) -> Word>(function)($($word),*)
            }};
        }
        // SAFETY: the caller's promise. A function does not see the words after its own arguments.
        let result = unsafe { call_with!(a b c d e f g h i j k l m n o p q r s t u v w) };
        IS_INSIDE.set(was_inside);
        Some(result)
    }
}

/// Where the file that holds an address is mapped.
fn file_of(address: *const c_void) -> *mut c_void {
    // SAFETY: zeros are null pointers, and `dladdr` takes any address.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &raw mut found);
        found.dli_fbase
    }
}
