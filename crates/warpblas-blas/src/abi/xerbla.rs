//! Reports of bad arguments, through the handlers that a program may replace.
//!
//! Rust binds a library's uses of its own symbols directly, so the loader is asked for them by name.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use warpblas_classic::guest::end_program;
use warpblas_classic::summary::tell;

type FortranHandler = unsafe extern "C-unwind" fn(*const c_char, *const c_int, usize);
type CblasHandler = unsafe extern "C-unwind" fn(c_int, *const c_char, *const c_char, ...);

/// While a program has it set, its `cblas_xerbla` expects the positions of the transposed call. We never set it.
#[unsafe(export_name = "RowMajorStrg")]
static ROW_MAJOR: AtomicI32 = AtomicI32::new(0);

/// Unused, but programs that were linked with the reference may name it.
#[unsafe(export_name = "CBLAS_CallFromC")]
static CALL_FROM_C: AtomicI32 = AtomicI32::new(0);

/// The definition that the loader would bind this library to: the program's, if it has one.
fn bound(name: &CStr, ours: *const c_void) -> *const c_void {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if found.is_null() { ours } else { found }
}

fn call_xerbla(name: &[u8], position: c_int) {
    // SAFETY: whoever defines `xerbla_` gives it this signature, and the length is the name's.
    unsafe {
        let handler = std::mem::transmute::<*const c_void, FortranHandler>(bound(c"xerbla_", xerbla_ as _));
        handler(name.as_ptr().cast(), &position, name.len());
    }
}

#[cold]
pub fn report_fortran(name: &str, position: c_int) {
    // Handlers written in C tend to print the name as a C string, so a NUL follows it.
    let padded = format!("{:6}\0", name.to_ascii_uppercase());
    call_xerbla(&padded.as_bytes()[..padded.len() - 1], position);
}

#[cold]
pub fn report_cblas(name: &str, position: c_int) {
    let symbol = CString::new(format!("cblas_{name}")).expect("the names in our tables have no NUL");
    let position = as_flagged(symbol.to_bytes(), position);
    // SAFETY: whoever defines `cblas_xerbla` gives it this signature; ours takes the same fixed arguments.
    unsafe {
        let handler = std::mem::transmute::<*const c_void, CblasHandler>(bound(c"cblas_xerbla", cblas_xerbla as _));
        handler(position, symbol.as_ptr(), c"".as_ptr());
    }
}

/// While `RowMajorStrg` is set, the position that trades places with this one in the transposed call.
fn as_flagged(symbol: &[u8], position: c_int) -> c_int {
    // SAFETY: whoever defines it makes it an `int`. A program that uses it has the copy that counts.
    let flag = unsafe { &*bound(c"RowMajorStrg", ROW_MAJOR.as_ptr().cast()).cast::<AtomicI32>() };
    let pairs: &[(c_int, c_int)] = match symbol.get("cblas_s".len()..).unwrap_or_default() {
        _ if flag.load(Ordering::Relaxed) == 0 => &[],
        b"gemm" => &[(4, 5), (9, 11)],
        b"gemmtr" | b"gemmt" => &[(9, 11)],
        b"symm" | b"hemm" => &[(4, 5)],
        b"trmm" | b"trsm" => &[(6, 7)],
        b"gemv" => &[(3, 4)],
        b"gbmv" => &[(3, 4), (5, 6)],
        b"ger" | b"geru" | b"gerc" => &[(2, 3), (6, 8)],
        b"her2" | b"hpr2" => &[(6, 8)],
        _ => &[],
    };
    pairs.iter().find(|(a, b)| position == *a || position == *b).map_or(position, |(a, b)| a + b - position)
}

/// Whether a routine, by its name without the type's letter, is one of BLAS's that have an illegal argument.
fn is_of_blas(name: &str) -> bool {
    const STEMS: &str = "GEMV GBMV SYMV SBMV SPMV HEMV HBMV HPMV TRMV TBMV TPMV TRSV TBSV TPSV GER GERU GERC \
                         SYR SPR HER HPR SYR2 SPR2 HER2 HPR2 GEMM GEMMT GEMMTR SYMM HEMM SYRK HERK SYR2K HER2K \
                         TRMM TRSM";
    name.starts_with("cblas_")
        || STEMS.split(' ').any(|stem| name.get(1..).is_some_and(|own| own.eq_ignore_ascii_case(stem)))
}

/// Ends the program for BLAS's routines, whose callers could not tell that nothing was done. LAPACK's have an `info`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn xerbla_(name: *const c_char, position: *const c_int, len: usize) {
    // SAFETY: the name has `len` characters, or is a C string whose caller left the length out or passed
    // it as an `int`. Reading stops at the first thing that cannot be part of a name.
    let (name, position) = unsafe {
        let letters = (0..(len as u32).min(32)).map(|index| char::from(*name.add(index as usize) as u8));
        (letters.take_while(|&c| c.is_ascii_alphanumeric() || c == '_').collect::<String>(), *position)
    };
    let text = format_args!("argument {position} of {name} has an illegal value");
    if is_of_blas(&name) { end_program(text) } else { tell(text) }
}

/// `xerbla_` for callers whose name is an array of characters.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn xerbla_array_(name: *const u8, len: *const c_int, position: *const c_int) {
    let mut padded = [b' '; 32];
    // SAFETY: the name has `len` characters, and no more than that or `padded`'s are copied.
    unsafe {
        name.copy_to_nonoverlapping(padded.as_mut_ptr(), (*len).clamp(0, 32) as usize);
        call_xerbla(&padded, *position);
    }
}

/// Hands over to `xerbla_`, so that a program that replaces only that one hears of both interfaces.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn cblas_xerbla(position: c_int, symbol: *const c_char, _format: *const c_char) {
    // SAFETY: it is a C string.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_bytes();
    call_xerbla(symbol, as_flagged(symbol, position));
}
