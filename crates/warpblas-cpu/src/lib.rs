//! Runs operations on host memory. Internal to warpblas: nothing here is stable.
//!
//! Large matrix products go to faer's kernels one tile at a time, small calls are [`direct`], and all else is loops over lines. How
//! work is cut up depends only on the operation and on [`threads`], so results repeat bit for bit. Those of levels 1
//! and 2 do not depend on the threads either.
//!
//! # Safety
//!
//! Every `unsafe fn` in this crate has the contract of [`run`] for the operands that it is given, and
//! its type parameter is their element type. Those below `batch` take one matrix, not a batch.

mod batch;
mod block_scaled;
mod bytes;
mod convert;
mod crew;
mod dense;
pub mod direct;
mod factor;
mod fusion;
mod givens;
mod host;
mod line;
mod map;
mod matmul;
mod matvec;
mod mirrored;
mod number;
mod packed;
mod pool;
mod product;
mod reduce;
mod rotate;
mod scaling;
mod scratch;
mod triangular;
pub mod weight_packing;
mod weights;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use warpblas_core::{Coefficient, DType, Formula, Map, Op, Product, Result, Triangular, WeightLayout};

pub use crate::host::quietly;
use crate::number::{Factor, Number, Stored};
pub use crate::pool::{set_threads, threads};

/// Runs `op`, which [`Op::simplified`] has left, to its end.
///
/// # Safety
///
/// Every address in `op` is host memory that is valid for what `op` does with it, and that no other
/// thread writes, or reads if `op` writes it, until this returns.
pub unsafe fn run(op: &Op) -> Result<()> {
    let dtype = match op {
        // SAFETY: the caller's promise.
        Op::Map(map) if convert::takes(map) => return unsafe { convert::run(map) },
        // SAFETY: the caller's promise.
        Op::Scaling(scaling) => return unsafe { scaling::run(scaling) },
        // SAFETY: the caller's promise.
        Op::Map(map) if map.out.dtype == DType::I8 => return unsafe { bytes::copy(map) },
        // SAFETY: the caller's promise.
        Op::Matmul(matmul) => return unsafe { matmul::run(matmul) },
        // SAFETY: the caller's promise.
        Op::Grouped(grouped) => return unsafe { matmul::run_groups(grouped) },
        // SAFETY: the caller's promise.
        Op::Product(product) if matmul::takes(product) => return unsafe { matmul::run(&(*product).into()) },
        // SAFETY: the caller's promise.
        Op::Weighted(weighted) => return unsafe { weights::run(weighted) },
        Op::Map(map) => map.out.dtype,
        Op::Rotate(rotate) => rotate.x.dtype,
        Op::Reduce(reduce) => reduce.x.dtype,
        Op::Product(product) => product.c.dtype,
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => triangular.b.dtype,
        Op::Factoring(factoring) => factoring.step.summary().1.dtype,
        Op::Givens(givens) => givens.dtype,
        Op::ModifiedGivens(givens) => givens.dtype,
    };
    // SAFETY: the caller's promise, and each type is the one that `dtype` names.
    unsafe {
        match dtype {
            DType::F16 => run_as::<f16>(op),
            DType::BF16 => run_as::<bf16>(op),
            DType::F32 => run_as::<f32>(op),
            DType::F64 => run_as::<f64>(op),
            DType::C32 => run_as::<Complex32>(op),
            DType::C64 => run_as::<Complex64>(op),
            other => unreachable!("{other} is not an element type"),
        }
    }
}

unsafe fn run_as<T: Stored>(op: &Op) -> Result<()> {
    // SAFETY: the caller's promise. The ops that get `T::Wide` have no 16-bit form, so it is `T`.
    unsafe {
        // An alpha in memory may turn out to be zero, which has the same quick returns as any other.
        match *op {
            Op::Product(product @ Product { alpha: Coefficient::Device { .. }, .. }) => {
                let alpha = Factor::<T::Wide>::read(product.alpha).into();
                Op::Product(Product { alpha, ..product }).simplified().map_or(Ok(()), |op| run_as::<T>(&op))
            }
            Op::TriangularProduct(Triangular { alpha, b, count, .. })
            | Op::Solve(Triangular { alpha, b, count, .. })
                if Factor::<T::Wide>::read(alpha).value == T::Wide::ZERO =>
            {
                batch::map::<T>(&Map::rescale(b, Coefficient::ZERO, count))
            }
            Op::Map(ref map) => batch::map::<T>(map),
            Op::Product(ref product) => batch::product::<T>(product),
            Op::TriangularProduct(ref op) => batch::triangular::<T::Wide>(op, triangular::Action::Multiply),
            Op::Solve(ref op) => batch::triangular::<T::Wide>(op, triangular::Action::Solve),
            Op::Rotate(ref rotate) => rotate::run::<T>(rotate),
            Op::Reduce(ref reduce) => reduce::run::<T>(reduce),
            Op::Factoring(ref factoring) => factor::run::<T::Wide>(factoring),
            Op::Givens(ref op) => {
                givens::plane::<T::Wide>(op);
                Ok(())
            }
            Op::ModifiedGivens(ref op) => {
                givens::modified::<T::Wide>(op);
                Ok(())
            }
            Op::Matmul(_) | Op::Grouped(_) | Op::Scaling(_) | Op::Weighted(_) => run(op),
        }
    }
}

/// The names of the loops that [`run`] would use, in order.
pub fn explain(op: &Op) -> Vec<String> {
    let (name, dtype) = match op {
        Op::Map(Map { out, formula: Formula::Copy { x }, .. }) if x.dtype != out.dtype => ("convert", out.dtype),
        Op::Map(map) => ("map", map.out.dtype),
        Op::Rotate(rotate) => ("rotate", rotate.x.dtype),
        Op::Reduce(reduce) => ("reduce", reduce.x.dtype),
        Op::Product(product) => (product::Method::of(product).name(), product.c.dtype),
        Op::Matmul(matmul) => ("matmul", matmul.product.a.dtype),
        Op::Grouped(grouped) => ("grouped", grouped.matmul.product.a.dtype),
        Op::Scaling(op) => (if op.dequantizes { "dequantize" } else { "quantize" }, op.codes.dtype),
        Op::Weighted(op) => return vec![format!("cpu_weights_{}", op.weights.format.name())],
        Op::TriangularProduct(op) if op.b.cols == 1 => ("triangular_matvec", op.b.dtype),
        Op::TriangularProduct(op) => ("triangular_product", op.b.dtype),
        Op::Solve(op) if op.b.cols == 1 => ("substitute", op.b.dtype),
        Op::Solve(op) => ("block_solve", op.b.dtype),
        Op::Factoring(factoring) => (factoring.step.summary().0, factoring.step.summary().1.dtype),
        Op::Givens(givens) => ("givens", givens.dtype),
        Op::ModifiedGivens(givens) => ("modified_givens", givens.dtype),
    };
    vec![format!("cpu_{name}_{dtype}")]
}
