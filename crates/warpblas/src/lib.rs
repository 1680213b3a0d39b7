//! A safe, complete BLAS for NVIDIA GPUs and CPUs. Its kernels are written in Rust and need only the driver.
//!
//! ```
//! use warpblas::{Device, Handle, Matrix};
//!
//! let blas = Handle::new(&Device::best()?)?; // a GPU if there is one, else the CPU
//! let a = Matrix::from_row_major(&blas, 2, 3, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut c = Matrix::zeros(&blas, 2, 2)?;
//!
//! blas.gemm(1.0, &a, a.t(), 0.0, &mut c)?; // sizes, strides and transposes come from the views
//! assert_eq!(c.to_row_major(&blas)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), warpblas::Error>(())
//! ```
//!
//! - A [`Device`] is a GPU or the CPU. A [`Handle`] queues work on one of its [`Stream`]s, and has
//!   the routines as methods. Search for a BLAS name, such as `dsyrk`, to find one.
//! - [`Matrix`], [`Vector`] and [`DeviceScalar`] own memory. Routines take views of it
//!   ([`MatrixRef`], [`MatrixMut`], [`VectorRef`], [`VectorMut`]), which are free to transpose and slice.
//! - [`Matrix::solve`] and [`Matrix::least_squares`] solve dense systems, by [LU](Handle::lu) and [QR](Handle::qr).
//! - [`Handle::matmul`] multiplies mixed types, FP8 and `i8` among them, with scales, a bias and an activation.
//!   [`Handle::quantize`] makes such matrices and their scales.
//! - Calls on a GPU return once the work is queued. Whatever touches a buffer later waits for it, on
//!   any stream or thread, and a buffer can be dropped at any time.
//! - [`tiles`] runs the same calls on matrices that are larger than a GPU, and on several GPUs.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `num-complex-0_4`, the default | `Complex<f32>` and `Complex<f64>` as element types |
//! | `cudarc-0_19` | cudarc's contexts, streams and slices, without a copy |
//! | `ndarray-0_17`, `faer-0_24`, `nalgebra-0_35` | views of those crates' matrices, and [downloads into them](HostMatrix) |
//! | `emulator` | the devices `emu:sm80` and `emu:sm90`, which run and check the GPU's kernels on the CPU |
//!
//! # Stability
//!
//! What these pages show follows semantic versioning. So does `warpblas-mpi`. Hidden items, the other `warpblas-*`
//! crates, the texts of errors and the names of kernels do not. Traits are sealed, so that later versions can add types
//! to them.

#[doc(hidden)]
pub mod c_support;
mod device;
mod engine;
mod everyday;
pub mod generic;
mod handle;
#[doc(hidden)]
pub mod internal;
mod interop;
mod memory;
mod owned;
mod routines;
mod stream;
pub mod tiles;
mod view;

pub use half::{bf16, f16};
#[cfg(feature = "num-complex-0_4")]
pub use num_complex::Complex;
pub use warpblas_core::{
    Accumulator, Activation, Element, Error, ErrorKind, Factor, Field, MathMode, QuantizedElement, Real, Result,
    Storable, Triangle, WeightFormat, e4m3, e5m2,
};
pub use warpblas_driver::MemoryKind;

pub use crate::device::Device;
pub use crate::engine::Engine;
pub use crate::everyday::{Arithmetic, Lu, Qr};
pub use crate::handle::{Graph, Handle, Retained, default_math_mode, set_default_math_mode};
#[cfg(feature = "cudarc-0_19")]
pub use crate::interop::CudarcScope;
pub use crate::interop::HostMatrix;
pub use crate::memory::{HostMut, HostRef, MemoryUsage};
pub use crate::owned::{DeviceScalar, Matrix, Vector};
pub use crate::routines::{Givens, Groups, Matmul, ModifiedGivens, QuantizedMatrix, Side, Transpose};
pub use crate::stream::{Completion, Event, Stream};
pub use crate::view::{
    BatchMut, BatchRef, Layout, MatrixMut, MatrixRef, Scalar, ScalarMut, VectorMut, VectorRef, structure,
};

#[cfg(doctest)]
#[doc = include_str!("../tests/refused.md")]
mod refused {}

#[cfg(doctest)]
#[doc = include_str!("../docs/runtime.md")]
mod runtime_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/routines.md")]
mod routines_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/factorisations.md")]
mod factorisations_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/fp8.md")]
mod fp8_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/quantised.md")]
mod quantised_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/tiles.md")]
mod tiles_manual {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/multiply.md")]
mod multiply_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/contract.md")]
mod contract_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/engines.md")]
mod engines_manual {}

#[cfg(doctest)]
#[doc = include_str!("../docs/from-cublas.md")]
mod from_cublas_manual {}

#[cfg(all(doctest, feature = "cudarc-0_19", feature = "faer-0_24", feature = "ndarray-0_17"))]
#[doc = include_str!("../docs/interop.md")]
mod interop_manual {}
