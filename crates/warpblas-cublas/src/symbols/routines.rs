//! The routines. A row has its forms, what serves it, its arguments after the handle, and its names, each with the
//! element type `T`. `R` is the real type of that.
//!
//! | form | symbols for the name `Sgemm` |
//! |---|---|
//! | `v2`, `v2_narrow` | `cublasSgemm_v2` and, unless narrow, `cublasSgemm_v2_64` |
//! | `plain`, `narrow` | `cublasSgemm` and, unless narrow, `cublasSgemm_64` |
//! | `legacy` | `cublasSgemm`, which has no handle |
//! | `xt` | `cublasXtSgemm` |
//! | `solver`, `solver_x` | `cusolverDnSgemm`, with integers of 32 or of 64 bits |

use std::ffi::c_int;

use warpblas::{Complex, Element, Scalar, bf16, f16};
use warpblas_classic::{CONJUGATED, Diag, Int, MULTIPLY, Outcome, PLAIN, SOLVE, Sided, Trans, Uplo};
use warpblas_classic::{level1, level2, level3};

use super::export;
use crate::call::Width::{Narrow, Wide};
use crate::call::{Argument, Call, Optional, Stride, Type, Update};
use crate::dispatch::symbol;
use crate::legacy::{self, ByValue, Legacy};
use crate::routines::vectors::{LARGEST, SMALLEST};
use crate::routines::{batched, factor, gemm, matrices, typed, vectors};
use crate::status::Status;
use crate::{Word, handles, solver, xt};

type C32 = Complex<f32>;
type C64 = Complex<f64>;

macro_rules! routines {
    ($($forms:tt $routine:path, $arguments:tt $(-> $result:ty)? => $($name:ident $($ty:ty)?),+;)*) => {$(
        routines!(@names $forms $routine, $arguments [$($result)?] $($name [$($ty)?])+);
    )*};
    (@names $forms:tt $routine:path, $arguments:tt $result:tt $($name:ident [$($ty:ty)?])+) => {$(
        const _: () = {
            $(
                type T = $ty;
                #[allow(dead_code, reason = "few routines have an argument of this type")]
                type R = <T as Element>::Real;
            )?
            body!(body = $routine, $arguments $result);
            routines!(@forms $forms $name, body, $arguments $result);
        };
    )+};
    (@forms [$($form:ident)+] $name:ident, $body:ident, $arguments:tt $result:tt) => {
        $(form!($form $name, $body, $arguments $result);)+
    };
}

/// A [`Body`](crate::call::Body), which all forms of a routine share. A result's pointer comes after the arguments.
macro_rules! body {
    ($body:ident = $routine:path, ($($argument:ident: $kind:ty),*) [$($result:ty)?]) => {
        unsafe fn $body(call: &Call<'_>, words: &[Word]) -> Outcome {
            let mut words = words.iter().copied();
            let mut next = || words.next().unwrap_or_default();
            // SAFETY: the caller's promise.
            unsafe { $routine(call, $(<$kind>::decode(call, next())?,)* $(next() as *mut $result)?) }
        }
    };
}

macro_rules! form {
    (v2 $($rest:tt)*) => { form!(v2_narrow $($rest)*); form!(@handle "_v2_64", Wide, $($rest)*); };
    (v2_narrow $($rest:tt)*) => { form!(@handle "_v2", Narrow, $($rest)*); };
    (plain $($rest:tt)*) => { form!(narrow $($rest)*); form!(@handle "_64", Wide, $($rest)*); };
    (narrow $($rest:tt)*) => { form!(@handle "", Narrow, $($rest)*); };
    (@handle $suffix:literal, $width:ident, $name:ident, $body:ident, ($($argument:ident: $kind:ty),*) [$ty:ty]) => {
        form!(@handle $suffix, $width, $name, $body, ($($argument: $kind,)* result: *mut $ty) []);
    };
    (@handle $suffix:literal, $width:ident, $name:ident, $body:ident, ($($argument:ident: $kind:ty),*) []) => {
        export!([stringify!($name), $suffix] (handle, $($argument),*) -> Status
            = |symbol| handles::routine(symbol, $width, $body, &[handle, $($argument),*]));
    };
    (solver $($rest:tt)*) => { form!(@solver Narrow, $($rest)*); };
    (solver_x $($rest:tt)*) => { form!(@solver Wide, $($rest)*); };
    (@solver $width:ident, $name:ident, $body:ident, ($($argument:ident: $kind:ty),*) []) => {
        export!("cusolverDn" [stringify!($name)] (handle, $($argument),*) -> Status
            = |symbol| solver::routine(symbol, $width, $body, &[handle, $($argument),*]));
    };
    (xt $name:ident, $body:ident, ($($argument:ident: $kind:ty),*) []) => {
        export!(["Xt", stringify!($name)] (handle, $($argument),*) -> Status
            = |symbol| xt::routine(symbol, $body, &[handle, $($argument),*]));
    };
    (legacy $name:ident, $body:ident, $arguments:tt []) => { form!(legacy $name, $body, $arguments [()]); };
    (legacy $name:ident, $body:ident, ($($argument:ident: $kind:ty),*) [$result:ty]) => {
        #[unsafe(export_name = concat!("cublas", stringify!($name)))]
        unsafe extern "C" fn without_handle($(mut $argument: <$kind as Legacy>::Raw),*) -> $result {
            let mut result = <$result>::default();
            let words = [$(<$kind as Legacy>::word(&mut $argument),)* &raw mut result as Word];
            // SAFETY: the caller passes what cuBLAS says that this function takes.
            unsafe { legacy::routine(symbol!("cublas", stringify!($name)), $body, &words) };
            result
        }
    };
}

routines! {
    [v2 legacy] level1::copy, (n: Int, x: *const T, incx: Int, y: *mut T, incy: Int)
        => Scopy f32, Dcopy f64, Ccopy C32, Zcopy C64;
    [v2 legacy] level1::swap, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int)
        => Sswap f32, Dswap f64, Cswap C32, Zswap C64;
    [v2 legacy] level1::scal, (n: Int, alpha: Scalar<T>, x: *mut T, incx: Int)
        => Sscal f32, Dscal f64, Cscal C32, Zscal C64;
    [v2 legacy] level1::scal, (n: Int, alpha: Scalar<R>, x: *mut T, incx: Int) => Csscal C32, Zdscal C64;
    [v2 legacy] level1::axpy, (n: Int, alpha: Scalar<T>, x: *const T, incx: Int, y: *mut T, incy: Int)
        => Saxpy f32, Daxpy f64, Caxpy C32, Zaxpy C64;
    [v2 legacy] level1::rot, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int, c: Scalar<R>, s: Scalar<T>)
        => Srot f32, Drot f64, Crot C32, Zrot C64;
    [v2 legacy] level1::rot, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int, c: Scalar<R>, s: Scalar<R>)
        => Csrot C32, Zdrot C64;
    [v2 legacy] vectors::rotm, (n: Int, x: *mut T, incx: Int, y: *mut T, incy: Int, parameters: *const T)
        => Srotm f32, Drotm f64;
    [v2_narrow legacy] vectors::rotg, (a: *mut T, b: *mut T, c: *mut R, s: *mut T) => Srotg f32, Drotg f64;
    [v2_narrow] vectors::rotg, (a: *mut T, b: *mut T, c: *mut R, s: *mut T) => Crotg C32, Zrotg C64;
    [legacy] vectors::rotg, (a: *mut T, b: ByValue<T>, c: *mut R, s: *mut T) => Crotg C32, Zrotg C64;
    [v2_narrow legacy] vectors::rotmg, (d1: *mut T, d2: *mut T, x1: *mut T, y1: *mut T, parameters: *mut T)
        => Srotmg f32, Drotmg f64;
    [v2 legacy] vectors::dot::<_, PLAIN>, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> T
        => Sdot f32, Ddot f64, Cdotu C32, Zdotu C64;
    [v2 legacy] vectors::dot::<_, CONJUGATED>, (n: Int, x: *const T, incx: Int, y: *const T, incy: Int) -> T
        => Cdotc C32, Zdotc C64;
    [v2 legacy] vectors::nrm2, (n: Int, x: *const T, incx: Int) -> R => Snrm2 f32, Dnrm2 f64, Scnrm2 C32, Dznrm2 C64;
    [v2 legacy] vectors::asum, (n: Int, x: *const T, incx: Int) -> R => Sasum f32, Dasum f64, Scasum C32, Dzasum C64;
    [v2 legacy] vectors::search::<_, LARGEST>, (n: Int, x: *const T, incx: Int) -> c_int
        => Isamax f32, Idamax f64, Icamax C32, Izamax C64;
    [v2 legacy] vectors::search::<_, SMALLEST>, (n: Int, x: *const T, incx: Int) -> c_int
        => Isamin f32, Idamin f64, Icamin C32, Izamin C64;

    [plain] typed::copy, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int) => CopyEx;
    [plain] typed::swap, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int) => SwapEx;
    [plain] typed::scal, (n: Int, alpha: Word, at: Type, x: Word, xt: Type, incx: Int, sum: Type) => ScalEx;
    [plain] typed::axpy, (n: Int, alpha: Word, at: Type, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int,
        sum: Type) => AxpyEx;
    [plain] typed::dot::<PLAIN>, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int, result: Word,
        rt: Type, sum: Type) => DotEx;
    [plain] typed::dot::<CONJUGATED>, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int, result: Word,
        rt: Type, sum: Type) => DotcEx;
    [plain] typed::measure::<true>, (n: Int, x: Word, xt: Type, incx: Int, result: Word, rt: Type, sum: Type) => Nrm2Ex;
    [plain] typed::measure::<false>, (n: Int, x: Word, xt: Type, incx: Int, result: Word, rt: Type, sum: Type)
        => AsumEx;
    [plain] typed::search::<LARGEST>, (n: Int, x: Word, xt: Type, incx: Int) -> c_int => IamaxEx;
    [plain] typed::search::<SMALLEST>, (n: Int, x: Word, xt: Type, incx: Int) -> c_int => IaminEx;
    [plain] typed::rot, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int, c: Word, s: Word, st: Type,
        sum: Type) => RotEx;
    [plain] typed::rotm, (n: Int, x: Word, xt: Type, incx: Int, y: Word, yt: Type, incy: Int, parameters: Word,
        pt: Type, sum: Type) => RotmEx;
    [narrow] typed::rotg, (a: Word, b: Word, at: Type, c: Word, s: Word, st: Type, sum: Type) => RotgEx;
    [narrow] typed::rotmg, (d1: Word, d1t: Type, d2: Word, d2t: Type, x1: Word, x1t: Type, y1: Word, y1t: Type,
        parameters: Word, pt: Type, sum: Type) => RotmgEx;
}

routines! {
    [v2 legacy] matrices::gemv, (trans: Trans, m: Int, n: Int, alpha: Scalar<T>, a: *const T, lda: Int, x: *const T,
        incx: Int, beta: Scalar<T>, y: *mut T, incy: Int) => Sgemv f32, Dgemv f64, Cgemv C32, Zgemv C64;
    [v2 legacy] level2::gbmv, (trans: Trans, m: Int, n: Int, kl: Int, ku: Int, alpha: Scalar<T>, a: *const T, lda: Int,
        x: *const T, incx: Int, beta: Scalar<T>, y: *mut T, incy: Int) => Sgbmv f32, Dgbmv f64, Cgbmv C32, Zgbmv C64;
    [v2 legacy] level2::symv::<_, CONJUGATED>, (uplo: Uplo, n: Int, alpha: Scalar<T>, a: *const T, lda: Int,
        x: *const T, incx: Int, beta: Scalar<T>, y: *mut T, incy: Int) => Ssymv f32, Dsymv f64, Chemv C32, Zhemv C64;
    [v2] level2::symv::<_, PLAIN>, (uplo: Uplo, n: Int, alpha: Scalar<T>, a: *const T, lda: Int, x: *const T, incx: Int,
        beta: Scalar<T>, y: *mut T, incy: Int) => Csymv C32, Zsymv C64;
    [v2 legacy] level2::hbmv, (uplo: Uplo, n: Int, k: Int, alpha: Scalar<T>, a: *const T, lda: Int, x: *const T,
        incx: Int, beta: Scalar<T>, y: *mut T, incy: Int) => Ssbmv f32, Dsbmv f64, Chbmv C32, Zhbmv C64;
    [v2 legacy] level2::hpmv, (uplo: Uplo, n: Int, alpha: Scalar<T>, a: *const T, x: *const T, incx: Int,
        beta: Scalar<T>, y: *mut T, incy: Int) => Sspmv f32, Dspmv f64, Chpmv C32, Zhpmv C64;
    [v2 legacy] level2::trxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, lda: Int,
        x: *mut T, incx: Int) => Strmv f32, Dtrmv f64, Ctrmv C32, Ztrmv C64;
    [v2 legacy] level2::trxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, lda: Int,
        x: *mut T, incx: Int) => Strsv f32, Dtrsv f64, Ctrsv C32, Ztrsv C64;
    [v2 legacy] level2::tbxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, k: Int, a: *const T,
        lda: Int, x: *mut T, incx: Int) => Stbmv f32, Dtbmv f64, Ctbmv C32, Ztbmv C64;
    [v2 legacy] level2::tbxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, k: Int, a: *const T, lda: Int,
        x: *mut T, incx: Int) => Stbsv f32, Dtbsv f64, Ctbsv C32, Ztbsv C64;
    [v2 legacy] level2::tpxv::<_, MULTIPLY>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, x: *mut T,
        incx: Int) => Stpmv f32, Dtpmv f64, Ctpmv C32, Ztpmv C64;
    [v2 legacy] level2::tpxv::<_, SOLVE>, (uplo: Uplo, trans: Trans, diag: Diag, n: Int, a: *const T, x: *mut T,
        incx: Int) => Stpsv f32, Dtpsv f64, Ctpsv C32, Ztpsv C64;
    [v2 legacy] level2::ger::<_, PLAIN>, (m: Int, n: Int, alpha: Scalar<T>, x: *const T, incx: Int, y: *const T,
        incy: Int, a: *mut T, lda: Int) => Sger f32, Dger f64, Cgeru C32, Zgeru C64;
    [v2 legacy] level2::ger::<_, CONJUGATED>, (m: Int, n: Int, alpha: Scalar<T>, x: *const T, incx: Int, y: *const T,
        incy: Int, a: *mut T, lda: Int) => Cgerc C32, Zgerc C64;
    [v2 legacy] level2::her, (uplo: Uplo, n: Int, alpha: Scalar<R>, x: *const T, incx: Int, a: *mut T, lda: Int)
        => Ssyr f32, Dsyr f64, Cher C32, Zher C64;
    [v2] level2::syr, (uplo: Uplo, n: Int, alpha: Scalar<T>, x: *const T, incx: Int, a: *mut T, lda: Int)
        => Csyr C32, Zsyr C64;
    [v2 legacy] level2::hpr, (uplo: Uplo, n: Int, alpha: Scalar<R>, x: *const T, incx: Int, a: *mut T)
        => Sspr f32, Dspr f64, Chpr C32, Zhpr C64;
    [v2 legacy] level2::syr2::<_, CONJUGATED>, (uplo: Uplo, n: Int, alpha: Scalar<T>, x: *const T, incx: Int,
        y: *const T, incy: Int, a: *mut T, lda: Int) => Ssyr2 f32, Dsyr2 f64, Cher2 C32, Zher2 C64;
    [v2] level2::syr2::<_, PLAIN>, (uplo: Uplo, n: Int, alpha: Scalar<T>, x: *const T, incx: Int, y: *const T,
        incy: Int, a: *mut T, lda: Int) => Csyr2 C32, Zsyr2 C64;
    [v2 legacy] level2::hpr2, (uplo: Uplo, n: Int, alpha: Scalar<T>, x: *const T, incx: Int, y: *const T, incy: Int,
        a: *mut T) => Sspr2 f32, Dspr2 f64, Chpr2 C32, Zhpr2 C64;

    [plain] batched::gemv::<T, T>, (trans: Trans, m: Int, n: Int, alpha: Word, a: Word, lda: Int, x: Word, incx: Int,
        beta: Word, y: Word, incy: Int, count: Int)
        => SgemvBatched f32, DgemvBatched f64, CgemvBatched C32, ZgemvBatched C64, HSHgemvBatched f16,
        TSTgemvBatched bf16;
    [plain] batched::gemv::<T, f32>, (trans: Trans, m: Int, n: Int, alpha: Word, a: Word, lda: Int, x: Word, incx: Int,
        beta: Word, y: Word, incy: Int, count: Int) => HSSgemvBatched f16, TSSgemvBatched bf16;
    [plain] batched::gemv_strided::<T, T>, (trans: Trans, m: Int, n: Int, alpha: Word, a: Word, lda: Int, sa: Stride,
        x: Word, incx: Int, sx: Stride, beta: Word, y: Word, incy: Int, sy: Stride, count: Int)
        => SgemvStridedBatched f32, DgemvStridedBatched f64, CgemvStridedBatched C32, ZgemvStridedBatched C64,
        HSHgemvStridedBatched f16, TSTgemvStridedBatched bf16;
    [plain] batched::gemv_strided::<T, f32>, (trans: Trans, m: Int, n: Int, alpha: Word, a: Word, lda: Int, sa: Stride,
        x: Word, incx: Int, sx: Stride, beta: Word, y: Word, incy: Int, sy: Stride, count: Int)
        => HSSgemvStridedBatched f16, TSSgemvStridedBatched bf16;
}

routines! {
    [v2 legacy xt] level3::gemm, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<T>, c: *mut T, ldc: Int)
        => Sgemm f32, Dgemm f64, Cgemm C32, Zgemm C64;
    [v2 legacy xt] level3::symm::<_, PLAIN>, (side: Sided, uplo: Uplo, m: Int, n: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<T>, c: *mut T, ldc: Int)
        => Ssymm f32, Dsymm f64, Csymm C32, Zsymm C64;
    [v2 legacy xt] level3::symm::<_, CONJUGATED>, (side: Sided, uplo: Uplo, m: Int, n: Int, alpha: Scalar<T>,
        a: *const T, lda: Int, b: *const T, ldb: Int, beta: Scalar<T>, c: *mut T, ldc: Int) => Chemm C32, Zhemm C64;
    [xt] xt::spmm, (side: Sided, uplo: Uplo, m: Int, n: Int, alpha: Scalar<T>, a: *const T, b: *const T, ldb: Int,
        beta: Scalar<T>, c: *mut T, ldc: Int) => Sspmm f32, Dspmm f64, Cspmm C32, Zspmm C64;
    [v2 legacy xt] level3::syrk, (uplo: Uplo, trans: Update<PLAIN>, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, beta: Scalar<T>, c: *mut T, ldc: Int) => Ssyrk f32, Dsyrk f64, Csyrk C32, Zsyrk C64;
    [v2 legacy xt] level3::herk, (uplo: Uplo, trans: Update<CONJUGATED>, n: Int, k: Int, alpha: Scalar<R>, a: *const T,
        lda: Int, beta: Scalar<R>, c: *mut T, ldc: Int) => Cherk C32, Zherk C64;
    [plain] typed::update::<PLAIN>, (uplo: Uplo, trans: Update<PLAIN>, n: Int, k: Int, alpha: Word, a: *const C32,
        at: Type, lda: Int, beta: Word, c: *mut C32, ct: Type, ldc: Int) => CsyrkEx, Csyrk3mEx;
    [plain] typed::update::<CONJUGATED>, (uplo: Uplo, trans: Update<CONJUGATED>, n: Int, k: Int, alpha: Word,
        a: *const C32, at: Type, lda: Int, beta: Word, c: *mut C32, ct: Type, ldc: Int) => CherkEx, Cherk3mEx;
    [v2 legacy xt] level3::syr2k, (uplo: Uplo, trans: Update<PLAIN>, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<T>, c: *mut T, ldc: Int)
        => Ssyr2k f32, Dsyr2k f64, Csyr2k C32, Zsyr2k C64;
    [v2 legacy xt] level3::her2k, (uplo: Uplo, trans: Update<CONJUGATED>, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<R>, c: *mut T, ldc: Int) => Cher2k C32, Zher2k C64;
    [plain xt] matrices::syrkx, (uplo: Uplo, trans: Update<PLAIN>, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<T>, c: *mut T, ldc: Int)
        => Ssyrkx f32, Dsyrkx f64, Csyrkx C32, Zsyrkx C64;
    [plain xt] matrices::herkx, (uplo: Uplo, trans: Update<CONJUGATED>, n: Int, k: Int, alpha: Scalar<T>, a: *const T,
        lda: Int, b: *const T, ldb: Int, beta: Scalar<R>, c: *mut T, ldc: Int) => Cherkx C32, Zherkx C64;
    [v2 legacy xt] level3::trxm::<_, SOLVE>, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int,
        alpha: Scalar<T>, a: *const T, lda: Int, b: *mut T, ldb: Int) => Strsm f32, Dtrsm f64, Ctrsm C32, Ztrsm C64;
    [legacy] level3::trxm::<_, MULTIPLY>, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int,
        alpha: Scalar<T>, a: *const T, lda: Int, b: *mut T, ldb: Int) => Strmm f32, Dtrmm f64, Ctrmm C32, Ztrmm C64;
    [v2 xt] matrices::trmm, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int, alpha: Scalar<T>,
        a: *const T, lda: Int, b: *const T, ldb: Int, c: *mut T, ldc: Int)
        => Strmm f32, Dtrmm f64, Ctrmm C32, Ztrmm C64;
    [plain] batched::trsm, (side: Sided, uplo: Uplo, trans: Trans, diag: Diag, m: Int, n: Int, alpha: Scalar<T>,
        a: Word, lda: Int, b: Word, ldb: Int, count: Int)
        => StrsmBatched f32, DtrsmBatched f64, CtrsmBatched C32, ZtrsmBatched C64;

    [narrow] factor::getrf::<T>, (n: Int, a: Word, lda: Int, pivots: Word, info: Word, count: Int)
        => SgetrfBatched f32, DgetrfBatched f64, CgetrfBatched C32, ZgetrfBatched C64;
    [narrow] factor::getrs::<T>, (trans: Trans, n: Int, nrhs: Int, a: Word, lda: Int, pivots: Word, b: Word, ldb: Int,
        info: *mut c_int, count: Int) => SgetrsBatched f32, DgetrsBatched f64, CgetrsBatched C32, ZgetrsBatched C64;
    [narrow] factor::getri::<T>, (n: Int, a: Word, lda: Int, pivots: Word, c: Word, ldc: Int, info: Word, count: Int)
        => SgetriBatched f32, DgetriBatched f64, CgetriBatched C32, ZgetriBatched C64;
    [narrow] factor::matinv::<T>, (n: Int, a: Word, lda: Int, c: Word, ldc: Int, info: Word, count: Int)
        => SmatinvBatched f32, DmatinvBatched f64, CmatinvBatched C32, ZmatinvBatched C64;
    [narrow] factor::geqrf::<T>, (m: Int, n: Int, a: Word, lda: Int, tau: Word, info: *mut c_int, count: Int)
        => SgeqrfBatched f32, DgeqrfBatched f64, CgeqrfBatched C32, ZgeqrfBatched C64;
    [narrow] factor::gels::<T>, (trans: Trans, m: Int, n: Int, nrhs: Int, a: Word, lda: Int, c: Word, ldc: Int,
        info: *mut c_int, infos: Word, count: Int)
        => SgelsBatched f32, DgelsBatched f64, CgelsBatched C32, ZgelsBatched C64;

    [plain] matrices::geam, (transa: Trans, transb: Trans, m: Int, n: Int, alpha: Scalar<T>, a: *const T, lda: Int,
        beta: Optional<T>, b: *const T, ldb: Int, c: *mut T, ldc: Int) => Sgeam f32, Dgeam f64, Cgeam C32, Zgeam C64;
    [plain] matrices::dgmm, (side: Sided, m: Int, n: Int, a: *const T, lda: Int, x: *const T, incx: Int, c: *mut T,
        ldc: Int) => Sdgmm f32, Ddgmm f64, Cdgmm C32, Zdgmm C64;
    [narrow] matrices::tpttr, (uplo: Uplo, n: Int, packed: *const T, a: *mut T, lda: Int)
        => Stpttr f32, Dtpttr f64, Ctpttr C32, Ztpttr C64;
    [narrow] matrices::trttp, (uplo: Uplo, n: Int, a: *const T, lda: Int, packed: *mut T)
        => Strttp f32, Dtrttp f64, Ctrttp C32, Ztrttp C64;
}

// The `3m` forms only permit a less accurate method, so they are the plain ones.
routines! {
    [plain] gemm::single::<T>, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, lda: Int,
        b: Word, ldb: Int, beta: Word, c: Word, ldc: Int) => Hgemm f16, Cgemm3m C32, Zgemm3m C64;
    [plain] gemm::listed::<T>, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, lda: Int,
        b: Word, ldb: Int, beta: Word, c: Word, ldc: Int, count: Int)
        => HgemmBatched f16, SgemmBatched f32, DgemmBatched f64, CgemmBatched C32, Cgemm3mBatched C32, ZgemmBatched C64;
    [plain] gemm::strided::<T>, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, lda: Int,
        sa: Stride, b: Word, ldb: Int, sb: Stride, beta: Word, c: Word, ldc: Int, sc: Stride, count: Int)
        => HgemmStridedBatched f16, SgemmStridedBatched f32, DgemmStridedBatched f64, CgemmStridedBatched C32,
        Cgemm3mStridedBatched C32, ZgemmStridedBatched C64;
    [plain] gemm::grouped::<T>, (transa: Word, transb: Word, m: Word, n: Word, k: Word, alpha: Word, a: Word, lda: Word,
        b: Word, ldb: Word, beta: Word, c: Word, ldc: Word, groups: Int, counts: Word)
        => SgemmGroupedBatched f32, DgemmGroupedBatched f64;
    [plain] gemm::stored_as::<T>, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, at: Type,
        lda: Int, b: Word, bt: Type, ldb: Int, beta: Word, c: Word, ct: Type, ldc: Int)
        => SgemmEx f32, CgemmEx C32, Cgemm3mEx C32;
    [plain] gemm::typed, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, at: Type,
        lda: Int, b: Word, bt: Type, ldb: Int, beta: Word, c: Word, ct: Type, ldc: Int, compute: c_int,
        algorithm: c_int) => GemmEx;
    [plain] gemm::typed_listed, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, at: Type,
        lda: Int, b: Word, bt: Type, ldb: Int, beta: Word, c: Word, ct: Type, ldc: Int, count: Int, compute: c_int,
        algorithm: c_int) => GemmBatchedEx;
    [plain] gemm::typed_strided, (transa: Trans, transb: Trans, m: Int, n: Int, k: Int, alpha: Word, a: Word, at: Type,
        lda: Int, sa: Stride, b: Word, bt: Type, ldb: Int, sb: Stride, beta: Word, c: Word, ct: Type, ldc: Int,
        sc: Stride, count: Int, compute: c_int, algorithm: c_int) => GemmStridedBatchedEx;
    [plain] gemm::typed_grouped, (transa: Word, transb: Word, m: Word, n: Word, k: Word, alpha: Word, a: Word, at: Type,
        lda: Word, b: Word, bt: Type, ldb: Word, beta: Word, c: Word, ct: Type, ldc: Word, groups: Int, counts: Word,
        compute: c_int) => GemmGroupedBatchedEx;
}

routines! {
    [solver] solver::typed::getrf::<T>, (m: Int, n: Int, a: Word, lda: Int, buffer: Word, ipiv: Word, info: Word)
        => Sgetrf f32, Dgetrf f64, Cgetrf C32, Zgetrf C64;
    [solver] solver::typed::getrs::<T>, (trans: Trans, n: Int, nrhs: Int, a: Word, lda: Int, ipiv: Word, b: Word,
        ldb: Int, info: Word) => Sgetrs f32, Dgetrs f64, Cgetrs C32, Zgetrs C64;
    [solver] solver::typed::potrf::<T>, (uplo: Uplo, n: Int, a: Word, lda: Int, buffer: Word, len: Int, info: Word)
        => Spotrf f32, Dpotrf f64, Cpotrf C32, Zpotrf C64;
    [solver] solver::typed::potrs::<T>, (uplo: Uplo, n: Int, nrhs: Int, a: Word, lda: Int, b: Word, ldb: Int,
        info: Word) => Spotrs f32, Dpotrs f64, Cpotrs C32, Zpotrs C64;
    [solver] solver::typed::potrf_batched::<T>, (uplo: Uplo, n: Int, a: Word, lda: Int, infos: Word, count: Int)
        => SpotrfBatched f32, DpotrfBatched f64, CpotrfBatched C32, ZpotrfBatched C64;
    [solver] solver::typed::potrs_batched::<T>, (uplo: Uplo, n: Int, nrhs: Int, a: Word, lda: Int, b: Word, ldb: Int,
        info: Word, count: Int) => SpotrsBatched f32, DpotrsBatched f64, CpotrsBatched C32, ZpotrsBatched C64;
    [solver] solver::typed::geqrf::<T>, (m: Int, n: Int, a: Word, lda: Int, tau: Word, buffer: Word, len: Int,
        info: Word) => Sgeqrf f32, Dgeqrf f64, Cgeqrf C32, Zgeqrf C64;
    [solver] solver::typed::orgqr::<T>, (m: Int, n: Int, k: Int, a: Word, lda: Int, tau: Word, buffer: Word, len: Int,
        info: Word) => Sorgqr f32, Dorgqr f64, Cungqr C32, Zungqr C64;
    [solver] solver::typed::ormqr::<T>, (side: Sided, trans: Trans, m: Int, n: Int, k: Int, a: Word, lda: Int,
        tau: Word, c: Word, ldc: Int, buffer: Word, len: Int, info: Word)
        => Sormqr f32, Dormqr f64, Cunmqr C32, Zunmqr C64;
    [solver_x] solver::generic::getrf, (options: Word, m: Int, n: Int, at: Type, a: Word, lda: Int, ipiv: Word,
        compute: Type, buffer: Word, bytes: Word, host_buffer: Word, host_bytes: Word, info: Word) => Xgetrf;
    [solver_x] solver::generic::getrs, (options: Word, trans: Trans, n: Int, nrhs: Int, at: Type, a: Word, lda: Int,
        ipiv: Word, bt: Type, b: Word, ldb: Int, info: Word) => Xgetrs;
    [solver_x] solver::generic::potrf, (options: Word, uplo: Uplo, n: Int, at: Type, a: Word, lda: Int, compute: Type,
        buffer: Word, bytes: Word, host_buffer: Word, host_bytes: Word, info: Word) => Xpotrf;
    [solver_x] solver::generic::potrs, (options: Word, uplo: Uplo, n: Int, nrhs: Int, at: Type, a: Word, lda: Int,
        bt: Type, b: Word, ldb: Int, info: Word) => Xpotrs;
    [solver_x] solver::generic::geqrf, (options: Word, m: Int, n: Int, at: Type, a: Word, lda: Int, taut: Type,
        tau: Word, compute: Type, buffer: Word, bytes: Word, host_buffer: Word, host_bytes: Word, info: Word) => Xgeqrf;
}
