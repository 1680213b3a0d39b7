//! The table of cuBLAS's routines.

use std::ffi::c_int;
use std::fmt;

use warpblas_core::{DType, MathMode, Triangle};

use super::arguments::{Address, AnyAlgorithm, Argument, Reals, Scalar, Size, Transpose, Unit};
use super::library::Opaque;
use crate::{Result, Side};

/// One call of cuBLAS, less the handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Call {
    pub routine: Routine,
    /// The type of the inputs.
    pub dtype: DType,
    /// Whether a complex type gets the routine's twin: the one that conjugates, or that takes a real scalar.
    pub twin: bool,
    pub math: MathMode,
}

impl Call {
    /// Where its function stands in its row of the table.
    fn column(&self) -> usize {
        let kind = if self.dtype.is_complex() { 1 + usize::from(self.twin) } else { 0 };
        2 * kind + usize::from(self.dtype.real() == DType::F64)
    }

    fn function(&self) -> Option<&'static str> {
        self.routine.row().split(' ').nth(self.column()).filter(|&name| name != "-")
    }

    /// Whether cuBLAS has the routine for this type.
    pub fn exists(&self) -> bool {
        self.function().is_some_and(|name| name.ends_with("Ex") == self.dtype.is_half())
    }

    /// Whether it leaves a scalar on the device. All other scalars are on the host.
    pub fn has_result(&self) -> bool {
        use Routine::{Asum, Dot, Iamax, Iamin, Nrm2};
        matches!(self.routine, Dot(..) | Asum(..) | Nrm2(..) | Iamax(..) | Iamin(..))
    }
}

/// The name in cuBLAS's manual.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cublas{}", self.function().unwrap_or_default().trim_end_matches("_v2"))
    }
}

/// The 64-bit forms of the functions in a row.
///
/// # Safety
///
/// `F` is their pointer type.
unsafe fn load_row<F: Copy>(library: &'static libloading::Library, row: &str) -> Result<[Option<F>; 6]> {
    let mut functions = [None; 6];
    for (function, name) in functions.iter_mut().zip(row.split(' ')).filter(|&(_, name)| name != "-") {
        // SAFETY: the caller vouches for the type.
        *function = Some(unsafe { warpblas_driver::library::symbol(library, "cuBLAS", &format!("cublas{name}_64")) }?);
    }
    Ok(functions)
}

/// Declares `Routine`, a routine with its arguments, and `Routines`, the functions that take them.
macro_rules! routines {
    ($($routine:ident $row:literal ($($argument:ident: $type:ty),* $(,)?);)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Routine {
            $($routine($($type),*),)*
        }

        impl Routine {
            fn row(&self) -> &'static str {
                match self {
                    $(Self::$routine(..) => $row,)*
                }
            }
        }

        #[allow(non_snake_case, reason = "the fields are named as the variants are")]
        pub(super) struct Routines {
            $($routine: [Option<unsafe extern "C" fn(Opaque, $(<$type as Argument>::Raw),*) -> c_int>; 6],)*
        }

        impl Routines {
            /// # Safety
            ///
            /// The library is cuBLAS.
            pub unsafe fn load(library: &'static libloading::Library) -> Result<Self> {
                // SAFETY: the table follows cuBLAS's header.
                unsafe { Ok(Self { $($routine: load_row(library, $row)?,)* }) }
            }

            /// # Safety
            ///
            /// The handle is set up for the call, whose operands are valid.
            pub unsafe fn invoke(&self, handle: Opaque, call: &Call) -> c_int {
                match &call.routine {
                    $(Routine::$routine($($argument),*) => {
                        let function = self.$routine[call.column()].expect("the planner asks only for what cuBLAS has");
                        // SAFETY: the caller vouches for the device's side, and `call` holds the host's scalars.
                        unsafe { function(handle, $($argument.raw()),*) }
                    })*
                }
            }
        }
    };
}

// A row names the functions for f32, f64, c32 and c64, and then the twins for c32 and c64.
// A dash is a function that cuBLAS lacks. The `Ex` rows are for the 16-bit types.
routines! {
    Copy "Scopy_v2 Dcopy_v2 Ccopy_v2 Zcopy_v2" (n: Size, x: Address, incx: Size, y: Address, incy: Size);
    Swap "Sswap_v2 Dswap_v2 Cswap_v2 Zswap_v2" (n: Size, x: Address, incx: Size, y: Address, incy: Size);
    Scal "Sscal_v2 Dscal_v2 Cscal_v2 Zscal_v2" (n: Size, alpha: Scalar, x: Address, incx: Size);
    ScalEx "ScalEx" (n: Size, alpha: Scalar, alpha_type: DType, x: Address, x_type: DType, incx: Size, compute: DType);
    Axpy "Saxpy_v2 Daxpy_v2 Caxpy_v2 Zaxpy_v2" (n: Size, alpha: Scalar, x: Address, incx: Size, y: Address, incy: Size);
    AxpyEx "AxpyEx" (
        n: Size, alpha: Scalar, alpha_type: DType, x: Address, x_type: DType, incx: Size, y: Address, y_type: DType,
        incy: Size, compute: DType,
    );
    Rot "Srot_v2 Drot_v2 Crot_v2 Zrot_v2 Csrot_v2 Zdrot_v2" (
        n: Size, x: Address, incx: Size, y: Address, incy: Size, cosine: Scalar, sine: Scalar,
    );
    Rotm "Srotm_v2 Drotm_v2" (n: Size, x: Address, incx: Size, y: Address, incy: Size, parameters: Reals<5>);
    Dot "Sdot_v2 Ddot_v2 Cdotu_v2 Zdotu_v2 Cdotc_v2 Zdotc_v2" (
        n: Size, x: Address, incx: Size, y: Address, incy: Size, result: Address,
    );
    Asum "Sasum_v2 Dasum_v2 Scasum_v2 Dzasum_v2" (n: Size, x: Address, incx: Size, result: Address);
    Nrm2 "Snrm2_v2 Dnrm2_v2 Scnrm2_v2 Dznrm2_v2" (n: Size, x: Address, incx: Size, result: Address);
    Iamax "Isamax_v2 Idamax_v2 Icamax_v2 Izamax_v2" (n: Size, x: Address, incx: Size, result: Address);
    Iamin "Isamin_v2 Idamin_v2 Icamin_v2 Izamin_v2" (n: Size, x: Address, incx: Size, result: Address);
    Geam "Sgeam Dgeam Cgeam Zgeam" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, alpha: Scalar, a: Address, lda: Size, beta: Scalar,
        b: Address, ldb: Size, c: Address, ldc: Size,
    );
    Dgmm "Sdgmm Ddgmm Cdgmm Zdgmm" (
        side: Side, m: Size, n: Size, a: Address, lda: Size, x: Address, incx: Size, c: Address, ldc: Size,
    );

    Gemv "Sgemv_v2 Dgemv_v2 Cgemv_v2 Zgemv_v2" (
        trans: Transpose, m: Size, n: Size, alpha: Scalar, a: Address, lda: Size, x: Address, incx: Size, beta: Scalar,
        y: Address, incy: Size,
    );
    Gbmv "Sgbmv_v2 Dgbmv_v2 Cgbmv_v2 Zgbmv_v2" (
        trans: Transpose, m: Size, n: Size, kl: Size, ku: Size, alpha: Scalar, a: Address, lda: Size, x: Address,
        incx: Size, beta: Scalar, y: Address, incy: Size,
    );
    Symv "Ssymv_v2 Dsymv_v2 Csymv_v2 Zsymv_v2 Chemv_v2 Zhemv_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, a: Address, lda: Size, x: Address, incx: Size, beta: Scalar, y: Address,
        incy: Size,
    );
    Sbmv "Ssbmv_v2 Dsbmv_v2 - - Chbmv_v2 Zhbmv_v2" (
        uplo: Triangle, n: Size, k: Size, alpha: Scalar, a: Address, lda: Size, x: Address, incx: Size, beta: Scalar,
        y: Address, incy: Size,
    );
    Spmv "Sspmv_v2 Dspmv_v2 - - Chpmv_v2 Zhpmv_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, ap: Address, x: Address, incx: Size, beta: Scalar, y: Address,
        incy: Size,
    );
    Trmv "Strmv_v2 Dtrmv_v2 Ctrmv_v2 Ztrmv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, a: Address, lda: Size, x: Address, incx: Size,
    );
    Tbmv "Stbmv_v2 Dtbmv_v2 Ctbmv_v2 Ztbmv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, k: Size, a: Address, lda: Size, x: Address, incx: Size,
    );
    Tpmv "Stpmv_v2 Dtpmv_v2 Ctpmv_v2 Ztpmv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, ap: Address, x: Address, incx: Size,
    );
    Trsv "Strsv_v2 Dtrsv_v2 Ctrsv_v2 Ztrsv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, a: Address, lda: Size, x: Address, incx: Size,
    );
    Tbsv "Stbsv_v2 Dtbsv_v2 Ctbsv_v2 Ztbsv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, k: Size, a: Address, lda: Size, x: Address, incx: Size,
    );
    Tpsv "Stpsv_v2 Dtpsv_v2 Ctpsv_v2 Ztpsv_v2" (
        uplo: Triangle, trans: Transpose, diag: Unit, n: Size, ap: Address, x: Address, incx: Size,
    );
    Ger "Sger_v2 Dger_v2 Cgeru_v2 Zgeru_v2 Cgerc_v2 Zgerc_v2" (
        m: Size, n: Size, alpha: Scalar, x: Address, incx: Size, y: Address, incy: Size, a: Address, lda: Size,
    );
    Syr "Ssyr_v2 Dsyr_v2 Csyr_v2 Zsyr_v2 Cher_v2 Zher_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, x: Address, incx: Size, a: Address, lda: Size,
    );
    Spr "Sspr_v2 Dspr_v2 - - Chpr_v2 Zhpr_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, x: Address, incx: Size, ap: Address,
    );
    Syr2 "Ssyr2_v2 Dsyr2_v2 Csyr2_v2 Zsyr2_v2 Cher2_v2 Zher2_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, x: Address, incx: Size, y: Address, incy: Size, a: Address, lda: Size,
    );
    Spr2 "Sspr2_v2 Dspr2_v2 - - Chpr2_v2 Zhpr2_v2" (
        uplo: Triangle, n: Size, alpha: Scalar, x: Address, incx: Size, y: Address, incy: Size, ap: Address,
    );

    Gemm "Sgemm_v2 Dgemm_v2 Cgemm_v2 Zgemm_v2" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, k: Size, alpha: Scalar,
        a: Address, lda: Size, b: Address, ldb: Size, beta: Scalar, c: Address, ldc: Size,
    );
    GemmStrided "SgemmStridedBatched DgemmStridedBatched CgemmStridedBatched ZgemmStridedBatched" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, k: Size, alpha: Scalar,
        a: Address, lda: Size, stride_a: Size, b: Address, ldb: Size, stride_b: Size,
        beta: Scalar, c: Address, ldc: Size, stride_c: Size, count: Size,
    );
    GemmEx "GemmEx" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, k: Size, alpha: Scalar,
        a: Address, a_type: DType, lda: Size, b: Address, b_type: DType, ldb: Size,
        beta: Scalar, c: Address, c_type: DType, ldc: Size, compute: MathMode, algorithm: AnyAlgorithm,
    );
    GemmStridedEx "GemmStridedBatchedEx" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, k: Size, alpha: Scalar,
        a: Address, a_type: DType, lda: Size, stride_a: Size, b: Address, b_type: DType, ldb: Size, stride_b: Size,
        beta: Scalar, c: Address, c_type: DType, ldc: Size, stride_c: Size, count: Size,
        compute: MathMode, algorithm: AnyAlgorithm,
    );
    GemmList "SgemmBatched DgemmBatched" (
        transa: Transpose, transb: Transpose, m: Size, n: Size, k: Size, alpha: Scalar, a_list: Address, lda: Size,
        b_list: Address, ldb: Size, beta: Scalar, c_list: Address, ldc: Size, count: Size,
    );
    Symm "Ssymm_v2 Dsymm_v2 Csymm_v2 Zsymm_v2 Chemm_v2 Zhemm_v2" (
        side: Side, uplo: Triangle, m: Size, n: Size, alpha: Scalar, a: Address, lda: Size, b: Address, ldb: Size,
        beta: Scalar, c: Address, ldc: Size,
    );
    Syrk "Ssyrk_v2 Dsyrk_v2 Csyrk_v2 Zsyrk_v2 Cherk_v2 Zherk_v2" (
        uplo: Triangle, trans: Transpose, n: Size, k: Size, alpha: Scalar, a: Address, lda: Size, beta: Scalar,
        c: Address, ldc: Size,
    );
    Syr2k "Ssyr2k_v2 Dsyr2k_v2 Csyr2k_v2 Zsyr2k_v2 Cher2k_v2 Zher2k_v2" (
        uplo: Triangle, trans: Transpose, n: Size, k: Size, alpha: Scalar, a: Address, lda: Size, b: Address, ldb: Size,
        beta: Scalar, c: Address, ldc: Size,
    );
    Trmm "Strmm_v2 Dtrmm_v2 Ctrmm_v2 Ztrmm_v2" (
        side: Side, uplo: Triangle, trans: Transpose, diag: Unit, m: Size, n: Size, alpha: Scalar, a: Address,
        lda: Size, b: Address, ldb: Size, c: Address, ldc: Size,
    );
    Trsm "Strsm_v2 Dtrsm_v2 Ctrsm_v2 Ztrsm_v2" (
        side: Side, uplo: Triangle, trans: Transpose, diag: Unit, m: Size, n: Size, alpha: Scalar, a: Address,
        lda: Size, b: Address, ldb: Size,
    );
    TrsmList "StrsmBatched DtrsmBatched" (
        side: Side, uplo: Triangle, trans: Transpose, diag: Unit, m: Size, n: Size, alpha: Scalar, a_list: Address,
        lda: Size, b_list: Address, ldb: Size, count: Size,
    );
}
