//! The function that a caller would have reached without us.
//!
//! One process may hold several libraries with the same names, such as PyTorch's MKL and NumPy's OpenBLAS, and Python
//! loads each where only its own users see it. So the answer depends on who calls.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use once_cell::race::{OnceBool, OnceBox};
use warpblas_classic::loaded_files;

use crate::symbols::Symbol;

/// What one place in a program has been bound to. The libraries at both ends stay loaded for good.
pub struct Original {
    caller: usize,
    pub function: *const c_void,
    has_narrow_integers: OnceBool,
    next: OnceBox<Original>,
}

// SAFETY: the pointer is to code.
unsafe impl Send for Original {}
// SAFETY: as above.
unsafe impl Sync for Original {}

/// A hash table by the caller, with a list in each place. It takes no lock that a fork could leave held.
pub struct Originals([OnceBox<Original>; 16]);

impl Originals {
    pub const fn new() -> Self {
        Self([const { OnceBox::new() }; 16])
    }
}

impl Symbol {
    #[inline]
    pub fn original(&'static self, caller: usize) -> Option<&'static Original> {
        let mut place = &self.originals.0[(caller ^ (caller >> 4) ^ (caller >> 8)) % 16];
        loop {
            let original = place.get_or_try_init(|| Original::find(self.c_name(), caller).ok_or(())).ok()?;
            if original.caller == caller {
                return Some(original);
            }
            place = &original.next;
        }
    }
}

impl Original {
    /// In the loader's order: what is global, and then what the caller's library needs. A call that came by a jump
    /// returns to some other library, and gets the first definition that is loaded.
    #[cold]
    fn find(name: &CStr, caller: usize) -> Option<Box<Self>> {
        let function =
            look_up(libc::RTLD_NEXT, name).or_else(|| look_up(library_at(caller as *const c_void)?, name)).or_else(
                || loaded_files().iter().find_map(|file| with_library(file, |library| look_up(library, name))),
            )?;
        library_at(function);
        Some(Box::new(Self { caller, function, has_narrow_integers: OnceBool::new(), next: OnceBox::new() }))
    }

    /// Some libraries have 64-bit integers under LAPACK's plain names. Their `info` and pivots are not ours to write.
    pub fn agrees_with(&self, symbol: &Symbol) -> bool {
        symbol.routine.info.is_none()
            || symbol.name().starts_with("scipy_")
            || self.has_narrow_integers.get_or_init(|| self.probe(symbol))
    }

    /// Makes an empty call, whose arguments mean the same in both widths, and sees how much of `info` is written.
    fn probe(&self, symbol: &Symbol) -> bool {
        let (routine, mut values) = (symbol.routine, [[1i64; 2]; 16]);
        let info = routine.info.map_or(0, |position| position - 1);
        values[routine.flags.len()..][..routine.sizes].fill([0; 2]);
        values.iter_mut().zip(routine.flags).for_each(|(value, &flag)| value[0] = flag.into());
        values[info] = [-1; 2];
        // After `info` come the hidden lengths of the flags.
        let start = values.as_mut_ptr();
        let words: [usize; 16] =
            std::array::from_fn(|index| if index <= info { start.wrapping_add(index) as usize } else { 1 });
        macro_rules! call_with {
            ($($word:ident)*) => {{
                let [$($word),*] = words;
                std::mem::transmute::<*const c_void, unsafe extern "C" fn($($word: usize),*)>(self.function)($($word),*)
            }};
        }
        // SAFETY: the call is legal, and has no element to touch. A function does not see the words after its own.
        unsafe {
            call_with!(a b c d e f g h i j k l m n o p);
            start.add(info).read()[0] == -1 << 32
        }
    }
}

/// A definition other than ours.
fn look_up(library: *mut c_void, name: &CStr) -> Option<*const c_void> {
    // SAFETY: the library is open. Asking for the error takes it out of the program's way.
    let found = unsafe {
        let found = libc::dlsym(library, name.as_ptr());
        libc::dlerror();
        found.cast_const()
    };
    (file_at(found)?.dli_fbase != file_at(file_at as *const c_void)?.dli_fbase).then_some(found)
}

fn file_at(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: zeros are null pointers, and `dladdr` takes any address.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &raw mut found) != 0 && !found.dli_fname.is_null()).then_some(found)
    }
}

/// The library that holds an address, which from now on stays loaded.
fn library_at(address: *const c_void) -> Option<*mut c_void> {
    // SAFETY: the loader's names are C strings.
    open(unsafe { CStr::from_ptr(file_at(address)?.dli_fname) })
}

fn open(file: &CStr) -> Option<*mut c_void> {
    // SAFETY: nothing is loaded. Asking for the error takes it out of the program's way.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
        NonNull::new(library).map(NonNull::as_ptr)
    }
}

fn with_library<R>(file: &CStr, body: impl FnOnce(*mut c_void) -> Option<R>) -> Option<R> {
    let library = open(file)?;
    let result = body(library);
    // SAFETY: it was opened just now.
    unsafe { libc::dlclose(library) };
    result
}

/// For the summary: the packages that are loaded, and that call their BLAS by names that we lack.
pub fn notes() -> Vec<String> {
    let packages = [
        ("NumPy", "/_multiarray_umath.", &[c"scipy_cblas_dgemm64_", c"scipy_cblas_dgemm", c"cblas_dgemm"][..]),
        ("SciPy", "/_fblas.", &[c"scipy_dgemm_", c"scipy_dgemm_64_", c"dgemm_"]),
    ];
    let files = loaded_files();
    let is_unknown = |module: &str, names: &[&CStr]| {
        let mut own = files.iter().filter(|file| file.to_string_lossy().contains(module));
        own.any(|file| with_library(file, |library| names.iter().find_map(|name| look_up(library, name))).is_none())
    };
    let unknown = packages.into_iter().filter(|(_, module, names)| is_unknown(module, names));
    unknown
        .map(|(package, ..)| {
            format!("this {package}'s BLAS has names that warpblas does not know, so it keeps all its calls")
        })
        .collect()
}
