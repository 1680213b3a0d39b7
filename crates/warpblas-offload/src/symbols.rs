//! The exported symbols.

use std::arch::naked_asm;
use std::ffi::CStr;

use warpblas::Complex;
use warpblas_classic::{Context, Outcome};

use crate::arguments::Arguments;
use crate::original::Originals;
use crate::server::Server;
use crate::{blas, lapack};

type C32 = Complex<f32>;
type C64 = Complex<f64>;

/// A routine in one type.
pub struct Routine {
    pub serve: unsafe fn(&Server, &Context, &mut Arguments) -> Outcome,
    /// Its Fortran arguments start with flags, of which these are legal values, and then this many sizes.
    pub flags: &'static [u8],
    pub sizes: usize,
    /// The position of LAPACK's `info`, from one.
    pub info: Option<usize>,
}

pub struct Symbol {
    /// With a NUL after it.
    name: &'static str,
    pub routine: &'static Routine,
    pub is_cblas: bool,
    /// Whether its integers have 64 bits.
    pub is_wide: bool,
    pub originals: Originals,
}

impl Symbol {
    #[inline]
    pub fn name(&self) -> &'static str {
        &self.name[..self.name.len() - 1]
    }

    pub fn c_name(&self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.name.as_bytes()).unwrap_or_default()
    }
}

/// Where every symbol goes on, with its [`Symbol`] in r11. It lays out a [`Frame`](crate::arguments::Frame).
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        "movsd [rsp + 48], xmm0; movsd [rsp + 56], xmm1",
        "mov rdi, r11; mov rsi, rsp",
        "call {route}",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "movsd xmm0, [rsp + 48]; movsd xmm1, [rsp + 56]",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "test rax, rax",
        "jz 2f",
        "jmp rax",
        "2: ret",
        ".cfi_endproc",
        route = sym crate::route,
    )
}

/// One symbol for the `ROUTINE` that is in scope.
macro_rules! export {
    ($prefix:literal $name:ident $suffix:literal, cblas: $is_cblas:literal, wide: $is_wide:literal) => {
        const _: () = {
            static SYMBOL: Symbol = Symbol {
                name: concat!($prefix, stringify!($name), $suffix, "\0"),
                routine: &ROUTINE,
                is_cblas: $is_cblas,
                is_wide: $is_wide,
                originals: Originals::new(),
            };

            #[unsafe(naked)]
            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            unsafe extern "C" fn symbol() {
        naked_asm!("lea r11, [rip + {symbol}]", "jmp {enter}", symbol = sym SYMBOL, enter = sym enter)
            }
        };
    };
}

/// The system's name, SciPy's and NumPy's.
macro_rules! fortran {
    ($name:ident) => {
        export!("" $name "_", cblas: false, wide: false);
        export!("scipy_" $name "_", cblas: false, wide: false);
        export!("scipy_" $name "_64_", cblas: false, wide: true);
    };
}

macro_rules! blas {
    ($($routine:ident, flags: $flags:literal, sizes: $sizes:literal => $($name:ident $ty:ty),+;)*) => {$($(
        const _: () = {
            static ROUTINE: Routine =
                Routine { serve: blas::$routine::<$ty>, flags: $flags, sizes: $sizes, info: None };
            fortran!($name);
            export!("cblas_" $name "", cblas: true, wide: false);
            export!("scipy_cblas_" $name "", cblas: true, wide: false);
            export!("scipy_cblas_" $name "64_", cblas: true, wide: true);
        };
    )+)*};
}

macro_rules! lapack {
    ($($routine:ident, flags: $flags:literal, sizes: $sizes:literal, info: $info:literal
        => $($name:ident $ty:ty),+;)*) => {$($(
        const _: () = {
            static ROUTINE: Routine =
                Routine { serve: lapack::$routine::<$ty>, flags: $flags, sizes: $sizes, info: Some($info) };
            fortran!($name);
        };
    )+)*};
}

blas! {
    gemm, flags: b"NN", sizes: 3 => sgemm f32, dgemm f64, cgemm C32, zgemm C64;
    symm, flags: b"LU", sizes: 2 => ssymm f32, dsymm f64, csymm C32, zsymm C64;
    hemm, flags: b"LU", sizes: 2 => chemm C32, zhemm C64;
    syrk, flags: b"UN", sizes: 2 => ssyrk f32, dsyrk f64, csyrk C32, zsyrk C64;
    herk, flags: b"UN", sizes: 2 => cherk C32, zherk C64;
    syr2k, flags: b"UN", sizes: 2 => ssyr2k f32, dsyr2k f64, csyr2k C32, zsyr2k C64;
    her2k, flags: b"UN", sizes: 2 => cher2k C32, zher2k C64;
    trmm, flags: b"LUNN", sizes: 2 => strmm f32, dtrmm f64, ctrmm C32, ztrmm C64;
    trsm, flags: b"LUNN", sizes: 2 => strsm f32, dtrsm f64, ctrsm C32, ztrsm C64;
}

lapack! {
    potrf, flags: b"U", sizes: 1, info: 5 => spotrf f32, dpotrf f64, cpotrf C32, zpotrf C64;
    potrs, flags: b"U", sizes: 2, info: 8 => spotrs f32, dpotrs f64, cpotrs C32, zpotrs C64;
    posv, flags: b"U", sizes: 2, info: 8 => sposv f32, dposv f64, cposv C32, zposv C64;
    getrf, flags: b"", sizes: 2, info: 6 => sgetrf f32, dgetrf f64, cgetrf C32, zgetrf C64;
    getrs, flags: b"N", sizes: 2, info: 9 => sgetrs f32, dgetrs f64, cgetrs C32, zgetrs C64;
    gesv, flags: b"", sizes: 2, info: 8 => sgesv f32, dgesv f64, cgesv C32, zgesv C64;
    getri, flags: b"", sizes: 1, info: 7 => sgetri f32, dgetri f64, cgetri C32, zgetri C64;
    trtrs, flags: b"UNN", sizes: 2, info: 10 => strtrs f32, dtrtrs f64, ctrtrs C32, ztrtrs C64;
    geqrf, flags: b"", sizes: 2, info: 8 => sgeqrf f32, dgeqrf f64, cgeqrf C32, zgeqrf C64;
    ungqr, flags: b"", sizes: 3, info: 9 => sorgqr f32, dorgqr f64, cungqr C32, zungqr C64;
    unmqr, flags: b"LN", sizes: 3, info: 13 => sormqr f32, dormqr f64, cunmqr C32, zunmqr C64;
    gels, flags: b"N", sizes: 2, info: 11 => sgels f32, dgels f64, cgels C32, zgels C64;
}
