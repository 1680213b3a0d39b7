//! NVIDIA's cuBLAS, cuBLASLt and cuSOLVER, if the program has loaded them. We never load them ourselves.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use crate::dispatch::Symbol;
use crate::{Word, lookup};

/// As many as `cublasGemmStridedBatchedEx` has.
const MOST_ARGUMENTS: usize = 23;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

static FOUND: OnceLock<Nvidia> = OnceLock::new();

/// One of the three libraries.
#[derive(Clone, Copy)]
pub struct Nvidia {
    library: usize,
}

impl Nvidia {
    /// cuBLAS.
    pub fn find() -> Option<Self> {
        Self::first_of(&FOUND, &[c"libcublas.so.13", c"libcublas.so.12"], c"cublasCreate_v2")
    }

    /// cuBLASLt. Its calls come here whatever its version, and can be neither served nor forwarded without it.
    pub fn find_lt() -> Option<Self> {
        static FOUND: OnceLock<Nvidia> = OnceLock::new();
        Self::under_any_name(
            &FOUND,
            &[c"libcublasLt.so.13", c"libcublasLt.so.12", c"libcublasLt.so.11"],
            c"cublasLtMatmul",
        )
    }

    /// cuSOLVER, of which the same is true.
    pub fn find_solver() -> Option<Self> {
        static FOUND: OnceLock<Nvidia> = OnceLock::new();
        let names = [c"libcusolver.so.12", c"libcusolver.so.11", c"libcusolver.so.10"];
        Self::under_any_name(&FOUND, &names, c"cusolverDnGetStream")
    }

    /// It is asked for by name, since `RTLD_NEXT` misses a library that was loaded locally, as Python's are.
    fn first_of(known: &OnceLock<Self>, names: &[&CStr], function: &CStr) -> Option<Self> {
        if let Some(&found) = known.get() {
            return Some(found);
        }
        let found = names.iter().find_map(|name| Self::named(name, function))?;
        Some(*known.get_or_init(|| found))
    }

    /// A wheel may carry its own copy, renamed.
    fn under_any_name(known: &OnceLock<Self>, usual: &[&CStr], function: &CStr) -> Option<Self> {
        Self::first_of(known, usual, function).or_else(|| {
            let files = warpblas_classic::loaded_files();
            Self::first_of(known, &Vec::from_iter(files.iter().map(|file| file.as_c_str())), function)
        })
    }

    /// What [`Self::find`] has found. A search that fails goes through the file system, and is slow.
    pub fn known() -> Option<Self> {
        FOUND.get().copied()
    }

    /// The library in which the one of this name finds `function`. That may be one that it needs, and only a search that
    /// starts there is sure not to meet our own symbols first.
    fn named(name: &CStr, function: &CStr) -> Option<Self> {
        let file = file_of(Self::loaded(name)?.address_of(function));
        // This library may itself go by that name.
        let is_other = !file.dli_fname.is_null() && file.dli_fbase != file_of(file_of as *const c_void).dli_fbase;
        // SAFETY: the loader's names are C strings.
        is_other.then(|| Self::loaded(unsafe { CStr::from_ptr(file.dli_fname) }))?
    }

    fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and nothing is loaded. A library that is found stays for good.
        let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!library.is_null()).then(|| Self { library: library.expose_provenance() })
    }

    /// Null if it has no such symbol.
    pub fn address_of(self, name: &CStr) -> *mut c_void {
        // SAFETY: the library is open, and the name is a C string.
        unsafe { lookup::next()(std::ptr::with_exposed_provenance_mut(self.library), name.as_ptr()) }
    }

    /// Whether this thread is in a call that was forwarded. What that calls in turn belongs to NVIDIA's library too.
    pub fn is_calling() -> bool {
        IS_INSIDE.get()
    }

    /// Its definition of a symbol. Older versions lack some.
    pub fn function(self, symbol: &Symbol) -> Option<*mut c_void> {
        let mut function = symbol.nvidias.load(Ordering::Relaxed);
        if function.is_null() {
            function = self.address_of(symbol.c_name());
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

/// The file that holds an address.
pub fn file_of(address: *const c_void) -> libc::Dl_info {
    // SAFETY: zeros are null pointers, and `dladdr` takes any address.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &raw mut found);
        found
    }
}
