//! The table of cuBLAS's routines.

use std::ffi::c_int;
use std::fmt;

use warpblas_core::{DType, MathMode};

use super::arguments::{Address, AnyAlgorithm, Argument, Scalar, Size, Transpose};
use super::library::Opaque;
use crate::Result;

/// One call of cuBLAS, less the handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Call {
    pub routine: Routine,
    /// The type of the inputs.
    pub dtype: DType,
    pub math: MathMode,
}

impl Call {
    /// Where its function stands in its row of the table.
    fn column(&self) -> usize {
        match self.dtype {
            DType::F16 | DType::BF16 | DType::F32 => 0,
            DType::F64 => 1,
            DType::C32 => 2,
            DType::C64 => 3,
        }
    }

    /// Whether it leaves a scalar on the device. All other scalars are on the host.
    pub fn has_result(&self) -> bool {
        false
    }
}

/// The name in cuBLAS's manual.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.routine.row().split(' ').nth(self.column()).unwrap_or_default();
        write!(f, "cublas{}", name.trim_end_matches("_v2"))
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

// A row names the functions for f32, f64, c32 and c64. One with a single name is for the 16-bit types.
routines! {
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
}
