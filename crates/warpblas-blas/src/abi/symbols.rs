//! The symbol tables. Each row is a routine's arguments, in terms of the element type `T` and its real
//! type `R`, and then its names with the element type of each.

use std::ffi::c_int;

use warpblas::{Complex, Element};
use warpblas_classic::{
    CONJUGATED, Context, Diag, Int, MULTIPLY, Order, PLAIN, SOLVE, Sided, Trans, Uplo, level1, level2, level3,
};

use super::interface::{Argument, Cblas, Fortran, Returned};
use super::{enter, shortcut};

type C32 = Complex<f32>;
type C64 = Complex<f64>;

/// One exported function. `$order` is CBLAS's first argument, and `$out` takes the result in place of the caller.
macro_rules! export {
    (
        $interface:ty, [$($symbol:expr),+], $name:ident, $ty:ty, $routine:path,
        [$($order:ident)?] ($($argument:ident: $kind:ty),*) [$($out:ident)?] -> $result:ty, $returned:ty
    ) => {
        const _: () = {
            type T = $ty;
            #[allow(dead_code, reason = "few routines have an argument of this type")]
            type R = <T as Element>::Real;

            #[unsafe(export_name = concat!($($symbol),+))]
            // A handler of bad arguments may throw.
            unsafe extern "C-unwind" fn symbol(
                $($order: c_int,)?
                $($argument: <$kind as Argument<$interface>>::Raw,)*
                $($out: *mut <$result as Returned<$interface>>::Raw)?
            ) -> <$returned as Returned<$interface>>::Raw {
                // SAFETY: the caller passes what BLAS says that this routine takes.
                unsafe {
                    let [.., order] = [Some(Order::ColumnMajor), $(<Option<Order> as Argument<Cblas>>::decode($order))?];
                    $(let $argument = <$kind as Argument<$interface>>::decode($argument);)*
                    let symbol = concat!($($symbol),+);
                    let small = shortcut(symbol, order, #[inline(always)] |order| {
                        #[allow(unused_imports, reason = "the routine's path leads into one of them")]
                        use crate::small::{level1, level2, level3};
                        $routine(order, $($argument),*)
                    });
                    let result = small.unwrap_or_else(|| {
                        let body = move |context: &Context| $routine(context, $($argument),*);
                        enter::<$interface, $result>([stringify!($name), symbol], order, &body)
                    });
                    $(let result = $out.write_unaligned(Returned::<$interface>::encode(result));)?
                    Returned::<$interface>::encode(result)
                }
            }
        };
    };
}

/// `name_` and `cblas_name`, whose CBLAS arguments start with what is in the brackets.
macro_rules! subroutines {
    ($order:tt $($routine:path, $arguments:tt => $($name:ident $ty:ty),+;)*) => {$($(
        export!(Fortran, [stringify!($name), "_"], $name, $ty, $routine, [] $arguments [] -> (), ());
        export!(Cblas, ["cblas_", stringify!($name)], $name, $ty, $routine, $order $arguments [] -> (), ());
    )+)*};
}

/// `name_`, `namesub_`, and `cblas_name` or, for a complex result, `cblas_name_sub`.
macro_rules! functions {
    ($cblas:ident: $($routine:path, $arguments:tt -> $result:ty => $($name:ident $ty:ty),+;)*) => {$($(
        export!(Fortran, [stringify!($name), "_"], $name, $ty, $routine, [] $arguments [] -> $result, $result);
        export!(Fortran, [stringify!($name), "sub_"], $name, $ty, $routine, [] $arguments [out] -> $result, ());
        functions!(@$cblas $name, $ty, $routine, $arguments, $result);
    )+)*};
    (@by_value $name:ident, $ty:ty, $routine:path, $arguments:tt, $result:ty) => {
        export!(Cblas, ["cblas_", stringify!($name)], $name, $ty, $routine, [] $arguments [] -> $result, $result);
    };
    (@by_pointer $name:ident, $ty:ty, $routine:path, $arguments:tt, $result:ty) => {
        export!(Cblas, ["cblas_", stringify!($name), "_sub"], $name, $ty, $routine, [] $arguments [out] -> $result, ());
    };
}

functions! {
    by_value:
    level1::dotu, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> T => sdot f32, ddot f64;
    level1::dsdot, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> f64 => dsdot f32;
    level1::sdsdot, (n: Int, start: T, x: *const T, incx: Int, y: *const T, incy: Int) -> T => sdsdot f32;
    level1::nrm2, (n: Int, x: *const T, incx: Int) -> R => snrm2 f32, dnrm2 f64, scnrm2 C32, dznrm2 C64;
    level1::asum, (n: Int, x: *const T, incx: Int) -> R => sasum f32, dasum f64, scasum C32, dzasum C64;
    level1::iamax, (n: Int, x: *const T, incx: Int) -> Option<usize> => isamax f32, idamax f64, icamax C32, izamax C64;
    level1::cabs1, (z: T) -> R => scabs1 C32, dcabs1 C64;
}

functions! {
    by_pointer:
    level1::dotu, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> T => cdotu C32, zdotu C64;
    level1::dotc, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> T => cdotc C32, zdotc C64;
}

subroutines! {
    []
    level1::copy, (n: Int, x: *const T, incx: Int, y: *mut T, incy: Int) => scopy f32, dcopy f64, ccopy C32, zcopy C64;
    level1::swap, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int) => sswap f32, dswap f64, cswap C32, zswap C64;
    level1::scal, (n: Int, alpha: T, x: *mut T, incx: Int) => sscal f32, dscal f64, cscal C32, zscal C64;
    level1::scal, (n: Int, alpha: R, x: *mut T, incx: Int) => csscal C32, zdscal C64;
    level1::axpy, (n: Int, alpha: T, x: *const T, incx: Int, y: *mut T, incy: Int)
        => saxpy f32, daxpy f64, caxpy C32, zaxpy C64;
    level1::axpby, (n: Int, alpha: T, x: *const T, incx: Int, beta: T, y: *mut T, incy: Int)
        => saxpby f32, daxpby f64, caxpby C32, zaxpby C64;
    level1::rot, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int, c: R, s: R)
        => srot f32, drot f64, csrot C32, zdrot C64;
    level1::rotm, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int, parameters: *const T) => srotm f32, drotm f64;
    level1::rotg, (a: *mut T, b: *mut T, c: *mut R, s: *mut T) => srotg f32, drotg f64, crotg C32, zrotg C64;
    level1::rotmg, (d1: *mut T, d2: *mut T, x1: *mut T, y1: T, parameters: *mut T) => srotmg f32, drotmg f64;
}

subroutines! {
    [order]
    level2::gemv, (trans: Trans, m: Int, n: Int, alpha: T, a: *const T, lda: Int, x: *const T, incx: Int,
        beta: T, y: *mut T, incy: Int) => sgemv f32, dgemv f64, cgemv C32, zgemv C64;
    level2::gbmv, (trans: Trans, m: Int, n: Int, kl: Int, ku: Int, alpha: T, a: *const T, lda: Int, x: *const T,
        incx: Int, beta: T, y: *mut T, incy: Int) => sgbmv f32, dgbmv f64, cgbmv C32, zgbmv C64;
    level2::symv::<_, CONJUGATED>, (uplo: Uplo, n: Int, alpha: T, a: *const T, lda: Int, x: *const T,
        incx: Int, beta: T, y: *mut T, incy: Int) => ssymv f32, dsymv f64, chemv C32, zhemv C64;
    level2::hbmv, (uplo: Uplo, n: Int, k: Int, alpha: T, a: *const T, lda: Int, x: *const T, incx: Int,
        beta: T, y: *mut T, incy: Int) => ssbmv f32, dsbmv f64, chbmv C32, zhbmv C64;
    level2::hpmv, (uplo: Uplo, n: Int, alpha: T, a: *const T, x: *const T, incx: Int, beta: T, y: *mut T, incy: Int)
        => sspmv f32, dspmv f64, chpmv C32, zhpmv C64;
    level2::trxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, lda: Int, x: *mut T,
        incx: Int) => strmv f32, dtrmv f64, ctrmv C32, ztrmv C64;
    level2::trxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, lda: Int, x: *mut T,
        incx: Int) => strsv f32, dtrsv f64, ctrsv C32, ztrsv C64;
    level2::tbxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, k: Int, a: *const T, lda: Int,
        x: *mut T, incx: Int) => stbmv f32, dtbmv f64, ctbmv C32, ztbmv C64;
    level2::tbxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, k: Int, a: *const T, lda: Int,
        x: *mut T, incx: Int) => stbsv f32, dtbsv f64, ctbsv C32, ztbsv C64;
    level2::tpxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, x: *mut T, incx: Int)
        => stpmv f32, dtpmv f64, ctpmv C32, ztpmv C64;
    level2::tpxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, x: *mut T, incx: Int)
        => stpsv f32, dtpsv f64, ctpsv C32, ztpsv C64;
    level2::ger::<_, PLAIN>, (m: Int, n: Int, alpha: T, x: *const T, incx: Int, y: *const T, incy: Int, a: *mut T,
        lda: Int) => sger f32, dger f64, cgeru C32, zgeru C64;
    level2::ger::<_, CONJUGATED>, (m: Int, n: Int, alpha: T, x: *const T, incx: Int, y: *const T, incy: Int,
        a: *mut T, lda: Int) => cgerc C32, zgerc C64;
    level2::her, (uplo: Uplo, n: Int, alpha: R, x: *const T, incx: Int, a: *mut T, lda: Int)
        => ssyr f32, dsyr f64, cher C32, zher C64;
    level2::hpr, (uplo: Uplo, n: Int, alpha: R, x: *const T, incx: Int, a: *mut T)
        => sspr f32, dspr f64, chpr C32, zhpr C64;
    level2::syr2::<_, CONJUGATED>, (uplo: Uplo, n: Int, alpha: T, x: *const T, incx: Int, y: *const T, incy: Int,
        a: *mut T, lda: Int) => ssyr2 f32, dsyr2 f64, cher2 C32, zher2 C64;
    level2::hpr2, (uplo: Uplo, n: Int, alpha: T, x: *const T, incx: Int, y: *const T, incy: Int, a: *mut T)
        => sspr2 f32, dspr2 f64, chpr2 C32, zhpr2 C64;

    level3::gemm, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: T, a: *const T, lda: Int,
        b: *const T, ldb: Int, beta: T, c: *mut T, ldc: Int) => sgemm f32, dgemm f64, cgemm C32, zgemm C64;
    level3::gemmtr, (uplo: Uplo, transa: Trans, transb: Trans, n: Int, k: Int, alpha: T, a: *const T, lda: Int,
        b: *const T, ldb: Int, beta: T, c: *mut T, ldc: Int) => sgemmtr f32, dgemmtr f64, cgemmtr C32, zgemmtr C64,
        sgemmt f32, dgemmt f64, cgemmt C32, zgemmt C64;
    level3::symm::<_, PLAIN>, (side: Sided, uplo: Uplo, m: Int, n: Int, alpha: T, a: *const T, lda: Int,
        b: *const T, ldb: Int, beta: T, c: *mut T, ldc: Int) => ssymm f32, dsymm f64, csymm C32, zsymm C64;
    level3::symm::<_, CONJUGATED>, (side: Sided, uplo: Uplo, m: Int, n: Int, alpha: T, a: *const T, lda: Int,
        b: *const T, ldb: Int, beta: T, c: *mut T, ldc: Int) => chemm C32, zhemm C64;
    level3::syrk, (uplo: Uplo, trans: Trans, n: Int, k: Int, alpha: T, a: *const T, lda: Int, beta: T, c: *mut T,
        ldc: Int) => ssyrk f32, dsyrk f64, csyrk C32, zsyrk C64;
    level3::herk, (uplo: Uplo, trans: Trans, n: Int, k: Int, alpha: R, a: *const T, lda: Int, beta: R, c: *mut T,
        ldc: Int) => cherk C32, zherk C64;
    level3::syr2k, (uplo: Uplo, trans: Trans, n: Int, k: Int, alpha: T, a: *const T, lda: Int, b: *const T,
        ldb: Int, beta: T, c: *mut T, ldc: Int) => ssyr2k f32, dsyr2k f64, csyr2k C32, zsyr2k C64;
    level3::her2k, (uplo: Uplo, trans: Trans, n: Int, k: Int, alpha: T, a: *const T, lda: Int, b: *const T,
        ldb: Int, beta: R, c: *mut T, ldc: Int) => cher2k C32, zher2k C64;
    level3::trxm::<_, MULTIPLY>, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int, alpha: T,
        a: *const T, lda: Int, b: *mut T, ldb: Int) => strmm f32, dtrmm f64, ctrmm C32, ztrmm C64;
    level3::trxm::<_, SOLVE>, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int, alpha: T,
        a: *const T, lda: Int, b: *mut T, ldb: Int) => strsm f32, dtrsm f64, ctrsm C32, ztrsm C64;
}

/// Whether two letters are the same but for case, as a Fortran `LOGICAL`.
#[unsafe(no_mangle)]
unsafe extern "C" fn lsame_(a: *const u8, b: *const u8) -> c_int {
    // SAFETY: each points to a character.
    unsafe { (*a).eq_ignore_ascii_case(&*b).into() }
}
