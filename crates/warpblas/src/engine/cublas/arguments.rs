//! The arguments of cuBLAS's routines, and what each is in C.

use std::ffi::{c_int, c_void};

use num_complex::Complex64;
use warpblas_core::{DType, MathMode, Triangle};

use crate::Side;

/// A value that a planned call keeps.
pub(super) trait Argument {
    /// Its type in C.
    type Raw;

    /// A pointer in the result is valid while `self` is borrowed.
    fn raw(&self) -> Self::Raw;
}

/// An address on the device.
pub(super) type Address = u64;

impl Argument for Address {
    type Raw = u64;

    fn raw(&self) -> u64 {
        *self
    }
}

/// A size, a leading dimension, an increment or a stride. The planner lets none be negative.
pub(super) type Size = usize;

impl Argument for Size {
    type Raw = i64;

    fn raw(&self) -> i64 {
        *self as i64
    }
}

/// A `cublasOperation_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transpose {
    No,
    Yes,
    Conjugate,
}

impl Argument for Transpose {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        *self as c_int
    }
}

/// A `cublasFillMode_t`.
impl Argument for Triangle {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        (*self == Self::Upper).into()
    }
}

/// A `cublasSideMode_t`.
impl Argument for Side {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        (*self == Self::Right).into()
    }
}

/// A `cublasDiagType_t`: whether the diagonal is ones.
pub(super) type Unit = bool;

impl Argument for Unit {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        (*self).into()
    }
}

/// A `cudaDataType_t`.
impl Argument for DType {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        match self {
            Self::F32 => 0,
            Self::F64 => 1,
            Self::F16 => 2,
            Self::I8 => 3,
            Self::C32 => 4,
            Self::C64 => 5,
            Self::I32 => 10,
            Self::BF16 => 14,
            Self::E4M3 => 28,
            Self::E5M2 => 29,
        }
    }
}

/// The `cublasComputeType_t` of a 16-bit product: `32F` or `32F_PEDANTIC`.
impl Argument for MathMode {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        if *self == Self::Pedantic { 69 } else { 68 }
    }
}

/// `CUBLAS_GEMM_DEFAULT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AnyAlgorithm;

impl Argument for AnyAlgorithm {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        -1
    }
}

/// `N` reals side by side on the host, in one precision.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(16))]
pub(super) struct Reals<const N: usize>([f64; N]);

impl<const N: usize> Reals<N> {
    pub fn new(values: [f64; N], dtype: DType) -> Self {
        let mut stored = values;
        if dtype.real() == DType::F32 {
            bytemuck::cast_slice_mut(&mut stored)[..N].copy_from_slice(&values.map(|value| value as f32));
        }
        Self(stored)
    }
}

impl<const N: usize> Argument for Reals<N> {
    type Raw = *const c_void;

    fn raw(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

/// An alpha or a beta. A routine that wants a real one reads the first half.
pub(super) type Scalar = Reals<2>;

impl Scalar {
    pub fn of(value: Complex64, dtype: DType) -> Self {
        // cuBLAS tells a zero beta by its bits, and reads the output for -0. Adding zero drops that sign.
        Self::new([value.re + 0.0, value.im + 0.0], dtype)
    }
}
