//! The few operations that all routines come down to.
//!
//! An `Op` is valid by the time it exists: shapes agree, stored elements lie in the device's memory,
//! and an output overlaps neither itself nor an input unless its variant says so. An input may have
//! any strides. Only the stored elements of an output are written.

use num_complex::Complex64;

use crate::{DType, Factoring, Grouped, Matmul, Operand, Scaling, Weighted};

/// How freely a product may trade IEEE arithmetic for speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MathMode {
    /// Any method that keeps the usual error bound on every input.
    #[default]
    Default,
    /// IEEE fused multiply-adds only: no tensor cores, except for `i8`, whose sums are exact.
    Pedantic,
    /// May round `f32` inputs, real or complex, to TF32, which has 10 fraction bits.
    Fast,
}

/// An alpha or a beta, in the [scalar type](DType::scalar) of the operation's output.
///
/// One whose imaginary part is zero scales both parts of a complex number and does not mix them.
/// What an operation says of a zero coefficient holds of one on the device too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coefficient {
    /// Known now. The scalar type holds it exactly.
    Host(Complex64),
    /// Read when the operation runs.
    Device {
        /// Where it is.
        address: u64,
        /// Whether a real part alone is stored, although the scalar type is complex.
        real: bool,
        /// Whether the value is the conjugate of what is stored.
        conjugate: bool,
    },
}

impl Coefficient {
    /// 0, on the host.
    pub const ZERO: Self = Self::real(0.0);
    /// 1, on the host.
    pub const ONE: Self = Self::real(1.0);

    /// A real value on the host.
    pub const fn real(value: f64) -> Self {
        Self::Host(Complex64::new(value, 0.0))
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        match self {
            Self::Host(value) => Self::Host(value.conj()),
            Self::Device { address, real, conjugate } => Self::Device { address, real, conjugate: !conjugate },
        }
    }
}

/// One unit of work for a backend.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call, which a box would slow")]
pub enum Op {
    /// copy, scal, axpy, geam, dgmm and conversions.
    Map(Map),
    /// Quantising and dequantising.
    Scaling(Scaling),
    /// swap, rot and rotm.
    Rotate(Rotate),
    /// dot, nrm2, asum, iamax and their kin.
    Reduce(Reduce),
    /// gemm, gemv, symm, ger, syrk, her2 and every other product into a separate output.
    Product(Product),
    /// A product with mixed types, a fused epilogue or invariant bits.
    Matmul(Matmul),
    /// Groups of rows, each times a matrix of its own.
    Grouped(Grouped),
    /// A product with quantised weights, or dequantising them.
    Weighted(Weighted),
    /// `b = alpha a b`: trmm, trmv, tbmv and tpmv.
    TriangularProduct(Triangular),
    /// `b = alpha inverse(a) b`: trsm, trsv, tbsv and tpsv.
    Solve(Triangular),
    /// A panel of potrf, getrf or geqrf, or one of the small steps around them.
    Factoring(Factoring),
    /// rotg.
    Givens(Givens),
    /// rotmg.
    ModifiedGivens(ModifiedGivens),
}

/// Sets each stored element of `out` from the elements at the same place in inputs of the same shape.
///
/// An input may be `out` itself. Inputs store at least what `out` stores, and their structure is ignored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Map {
    /// Any structure and storage.
    pub out: Operand,
    /// What each element becomes.
    pub formula: Formula,
    /// Matrices in the batch.
    pub count: usize,
}

/// What a [`Map`] computes. All but `Copy` have inputs of the output's type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Formula {
    /// `x`, bit for bit if the types are the same and rounded once if not. Complex never becomes real.
    /// Of the types that are not an `Element`, only `I8` occurs on both sides: see [`Map::copy`]. FP8 and the integers
    /// saturate, and as an integer a NaN is zero.
    Copy { x: Operand },
    /// `alpha out`. It multiplies even by zero, so a NaN stays.
    Scale { alpha: Coefficient },
    /// `alpha x + beta y`. A term whose coefficient is zero is left out, and its operand is not read.
    Combine { alpha: Coefficient, x: Operand, beta: Coefficient, y: Operand },
    /// `x y`.
    Multiply { x: Operand, y: Operand },
}

/// Replaces each pair of elements of two vectors of one type and length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotate {
    /// An output.
    pub x: Operand,
    /// The other output.
    pub y: Operand,
    /// What each pair becomes.
    pub rotation: Rotation,
}

/// What a [`Rotate`] computes. Only `Swap` takes 16-bit types, and the modified ones take real types only.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Rotation {
    /// `(y, x)`, bit for bit.
    Swap,
    /// `(c x + s y, c y - conj(s) x)`, with a real `c`.
    Plane { c: Coefficient, s: Coefficient },
    /// rotm, with its five parameters: the flag, h11, h21, h12 and h22.
    Modified([f64; 5]),
    /// The same, with the five side by side at an address on the device.
    ModifiedAt(u64),
}

/// Reduces a vector to one value, in an order that depends only on the call and the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduce {
    /// One column, possibly empty; every reduction of nothing is zero.
    pub x: Operand,
    /// What to compute.
    pub reduction: Reduction,
    /// Where the result goes.
    pub result: u64,
}

/// What a [`Reduce`] computes, and the type of its result.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Reduction {
    /// The sum of `x y`, where either may be conjugated. It is summed and stored in `sum`: the scalar
    /// type, or `F64` for `F32` vectors.
    Dot { y: Operand, sum: DType },
    /// The sum of `x`, in the scalar type.
    Sum,
    /// The Euclidean norm, in the real type, with no overflow or underflow on the way. NaN wins over Inf.
    Norm,
    /// The sum of `|re| + |im|`, in the real type.
    AbsSum,
    /// The `u64` index, from zero, of the first NaN, or else of the first largest `|re| + |im|`.
    MaxIndex,
    /// The same for the smallest.
    MinIndex,
    /// Either index as C interfaces give it: from one, and in a `u32` if `narrow`.
    Position { smallest: bool, narrow: bool },
}

/// `c = alpha a b + beta c`, on operands of one `Element` type unless it is part of a [`Matmul`].
///
/// With a zero `beta`, `c` is not read; with a zero `alpha`, `a` and `b` are not. Any of the three may
/// be structured, but only one is. A structured `c` is a triangle, possibly packed, whose mirror tells
/// gemmtr (none), syrk (symmetric: `b` is `a`'s transpose) and herk (Hermitian) apart. Banded and
/// packed inputs occur only where `c` is one column, and a packed `c` only where `a` is one column.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Product {
    pub alpha: Coefficient,
    pub a: Operand,
    pub b: Operand,
    pub beta: Coefficient,
    pub c: Operand,
    /// syr2k and her2k: the transpose of `alpha a b` is added too, conjugated if `c` is Hermitian.
    pub symmetrized: bool,
    /// Products in the batch.
    pub count: usize,
    pub math: MathMode,
}

/// A triangular `a` applied from the left to a general `b`, in place. From the right is the transpose.
///
/// With a zero `alpha`, `b` becomes zero and neither is read. The types are the same and not 16-bit.
/// `a` is banded or packed only where `b` is one column.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Triangular {
    pub alpha: Coefficient,
    pub a: Operand,
    pub b: Operand,
    /// Problems in the batch.
    pub count: usize,
    pub math: MathMode,
}

/// BLAS's rotg on scalars at four addresses: `a` becomes r, a real `b` becomes z, and `c` is real.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are BLAS's")]
pub struct Givens {
    pub dtype: DType,
    pub a: u64,
    pub b: u64,
    pub c: u64,
    pub s: u64,
}

/// BLAS's rotmg on real scalars at these addresses. Of the five `parameters`, it writes those that the flag uses.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are BLAS's")]
pub struct ModifiedGivens {
    pub dtype: DType,
    pub d1: u64,
    pub d2: u64,
    pub x1: u64,
    pub y1: u64,
    pub parameters: u64,
}
