//! Batches, at a stride or in a list on the device, and the product of any types that gemm and gemv come down to.

use warpblas::c_support::is_host_zero;
use warpblas::structure::Structure;
use warpblas::{BatchMut, BatchRef, Complex, Factor, Field, Layout, MathMode, Scalar, Storable, bf16, f16};
use warpblas_classic::arguments::{flag, increment, size};
use warpblas_classic::{Diag, Diagonal, Int, Outcome, Sided, Trans, Transpose, Uplo, first, level3};
use warpblas_core::DType;

use super::typed::mixture;
use crate::Word;
use crate::call::{Argument, Call, Stride};
use crate::status::require;

/// Where the matrices of one operand are.
#[derive(Clone, Copy)]
pub enum Places {
    /// The first, and the elements from each to the next.
    Strided(Word, Stride),
    /// A table of pointers.
    Listed(Word),
}

impl Places {
    pub fn one(address: Word) -> Self {
        Self::Strided(address, Stride(0))
    }
}

/// An operand whose arguments have been checked.
#[derive(Clone, Copy)]
pub struct Operand {
    pub places: Places,
    pub layout: Layout,
    pub trans: Transpose,
}

impl Operand {
    /// Matrices that have this shape once `trans` is applied.
    pub fn matrices(call: &Call, places: Places, trans: Trans, shape: [usize; 2], ld: Int) -> Outcome<Self> {
        let trans = flag(trans, 0)?;
        Ok(Self { places, layout: call.layout(trans.shape(shape), (ld, 0))?, trans })
    }

    fn vectors(places: Places, len: usize, step: isize) -> Self {
        let layout = Layout::strided(len, 1, step, 0).with_offset(first(len, step) as usize);
        Self { places, layout, trans: Transpose::No }
    }

    fn is_empty(&self) -> bool {
        self.layout.rows() == 0 || self.layout.cols() == 0
    }

    /// The same, with no need of a table if its matrices are empty or `are_unused`. PyTorch then passes a null one.
    pub fn unlisted(self, are_unused: bool) -> Self {
        let is_needless = matches!(self.places, Places::Listed(0)) && (are_unused || self.is_empty());
        if is_needless { Self { places: Places::one(0), ..self } } else { self }
    }

    /// The matrices as they are stored.
    pub unsafe fn stored<T: Storable>(&self, call: &Call, count: usize) -> Outcome<BatchRef<'static, T>> {
        let device = call.site.device();
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match self.places {
                Places::Strided(at, stride) => {
                    BatchRef::from_raw_parts(device, at as _, self.layout, count, stride.0 as _)
                }
                Places::Listed(table) => BatchRef::from_raw_list(device, table as _, self.layout, count),
            }
        }?)
    }

    pub fn transposed<'a, T: Storable, S: Structure>(&self, stored: BatchRef<'a, T, S>) -> BatchRef<'a, T, S> {
        match self.trans {
            Transpose::No => stored,
            Transpose::Yes => stored.t(),
            Transpose::Conjugate => stored.adjoint(),
        }
    }

    pub unsafe fn output<T: Storable>(&self, call: &Call, count: usize) -> Outcome<BatchMut<'static, T>> {
        let device = call.site.device();
        require(self.is_empty() || count == 0 || !matches!(self.places, Places::Strided(0, _)))?;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match self.unlisted(false).places {
                Places::Strided(at, stride) => {
                    BatchMut::from_raw_parts(device, at as _, self.layout, count, stride.0 as _)
                }
                Places::Listed(table) => BatchMut::from_raw_list(device, table as _, self.layout, count),
            }
        }?)
    }
}

/// The types of a product.
#[derive(Clone, Copy)]
pub struct Precision {
    pub inputs: DType,
    pub output: DType,
    /// That of alpha and beta. The sums of `F16` are `F32` all the same.
    pub scalars: DType,
    /// What replaces the handle's.
    pub math: Option<MathMode>,
}

impl Precision {
    pub fn of<T: Storable, U: Storable>() -> Self {
        Self { inputs: T::DTYPE, output: U::DTYPE, scalars: U::DTYPE.scalar(), math: None }
    }
}

/// `c = alpha a b + beta c`, `count` times.
#[derive(Clone, Copy)]
pub struct Product {
    pub scalars: [Word; 2],
    pub operands: [Operand; 3],
    pub count: usize,
}

impl Product {
    pub unsafe fn run(self, call: &Call, precision: Precision) -> Outcome {
        let typed = match (precision.inputs, precision.output) {
            (DType::F16, DType::F16) => Self::typed::<f16, f16>,
            (DType::F16, DType::F32) => Self::typed::<f16, f32>,
            (DType::BF16, DType::BF16) => Self::typed::<bf16, bf16>,
            (DType::BF16, DType::F32) => Self::typed::<bf16, f32>,
            (DType::F32, DType::F32) => Self::typed::<f32, f32>,
            (DType::F64, DType::F64) => Self::typed::<f64, f64>,
            (DType::C32, DType::C32) => Self::typed::<Complex<f32>, Complex<f32>>,
            (DType::C64, DType::C64) => Self::typed::<Complex<f64>, Complex<f64>>,
            (DType::I8, DType::I32) => Self::typed::<i8, i32>,
            _ => return Err(mixture()),
        };
        // SAFETY: the caller's promise.
        unsafe {
            call.with_wide_scalars(precision.scalars, self.scalars, |scalars| {
                typed(&Self { scalars, ..self }, call, precision.math)
            })
        }
    }

    unsafe fn typed<T: Factor<T, U>, U: Storable>(&self, call: &Call, math: Option<MathMode>) -> Outcome {
        let Self { scalars: [alpha, beta], operands: [a, b, c], count } = self;
        let own = math.map(|math| call.blas.with_math_mode(math));
        // SAFETY: the caller's promise.
        unsafe {
            let [alpha, beta] = [Scalar::<T::Sum>::decode(call, *alpha)?, Scalar::<T::Sum>::decode(call, *beta)?];
            let [a, b] = [a, b].map(|input| input.unlisted(c.is_empty() || is_host_zero(&alpha)));
            let (a, b) = (a.transposed(a.stored(call, *count)?), b.transposed(b.stored(call, *count)?));
            let product = own.as_ref().unwrap_or(call.blas).matmul::<T, T, U>(a, b);
            Ok(product.alpha(alpha).accumulate(beta, c.output(call, *count)?)?)
        }
    }
}

pub unsafe fn gemv<T: Storable, U: Storable>(
    call: &Call,
    trans: Trans,
    m: Int,
    n: Int,
    alpha: Word,
    a: Word,
    lda: Int,
    x: Word,
    incx: Int,
    beta: Word,
    y: Word,
    incy: Int,
    count: Int,
) -> Outcome {
    let (places, steps) = ([a, x, y].map(Places::Listed), [lda, incx, incy]);
    // SAFETY: the caller's promise.
    unsafe { times_vectors(call, Precision::of::<T, U>(), trans, [m, n, count], [alpha, beta], places, steps) }
}

pub unsafe fn gemv_strided<T: Storable, U: Storable>(
    call: &Call,
    trans: Trans,
    m: Int,
    n: Int,
    alpha: Word,
    a: Word,
    lda: Int,
    a_stride: Stride,
    x: Word,
    incx: Int,
    x_stride: Stride,
    beta: Word,
    y: Word,
    incy: Int,
    y_stride: Stride,
    count: Int,
) -> Outcome {
    let places = [Places::Strided(a, a_stride), Places::Strided(x, x_stride), Places::Strided(y, y_stride)];
    // SAFETY: the caller's promise.
    unsafe {
        times_vectors(call, Precision::of::<T, U>(), trans, [m, n, count], [alpha, beta], places, [lda, incx, incy])
    }
}

/// With the rules of [`matrices::gemv`](super::matrices::gemv). An empty `x` leaves `y` unscaled.
unsafe fn times_vectors(
    call: &Call,
    precision: Precision,
    trans: Trans,
    [m, n, count]: [Int; 3],
    scalars: [Word; 2],
    [a, x, y]: [Places; 3],
    [lda, incx, incy]: [Int; 3],
) -> Outcome {
    let (shape @ [rows, cols], count) =
        (flag(trans, 1)?.shape([m, n].map(|size| size.max(0) as usize)), size(count, 12)?);
    let a = Operand::matrices(call, a, trans, shape, lda)?;
    let operands = [a, Operand::vectors(x, cols, incx as isize), Operand::vectors(y, rows, increment(incy, 11)?)];
    // SAFETY: the caller's promise.
    unsafe { Product { scalars, operands, count: if cols == 0 { 0 } else { count } }.run(call, precision) }
}

pub unsafe fn trsm<'a, T: Field>(
    call: &Call<'a>,
    side: Sided,
    uplo: Uplo,
    trans: Trans,
    diag: Diag,
    m: Int,
    n: Int,
    alpha: Scalar<'a, T>,
    a: Word,
    lda: Int,
    b: Word,
    ldb: Int,
    count: Int,
) -> Outcome {
    let (side, triangle, diag) = (flag(side, 1)?, flag(uplo, 2)?, flag(diag, 4)?);
    let (shape, count) = ([size(m, 5)?, size(n, 6)?], size(count, 12)?);
    let a = Operand::matrices(call, Places::Listed(a), trans, level3::square_beside(side, shape), lda)?;
    let b = Operand::matrices(call, Places::Listed(b), Some(Transpose::No), shape, ldb)?;
    let a = a.unlisted(b.is_empty() || is_host_zero(&alpha));
    // SAFETY: the caller's promise.
    let (stored, b) = unsafe { (a.stored::<T>(call, count)?.triangle(triangle), b.output(call, count)?) };
    let stored = if diag == Diagonal::Unit { stored.unit_diagonal() } else { stored };
    Ok(call.blas.trsm_batched(side, alpha, a.transposed(stored), b)?)
}
