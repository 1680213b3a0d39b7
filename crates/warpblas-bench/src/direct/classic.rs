//! Direct calls of cuBLAS.

use std::ffi::c_int;

use warpblas::{Complex, Handle, Vector};
use warpblas_core::DType;

use super::types::{BF16, COMPUTE_F32, COMPUTE_I32, DEFAULT_ALGORITHM, I8, I32};
use super::{Arguments, Cublas, Direct, Pointer, by_address, status};
use crate::Result;
use crate::trial::case::Flag;
use crate::trial::{Addresses, Case, GROUP_SIZES, Shape, address};

const GROUPS: usize = GROUP_SIZES.len();

#[rustfmt::skip]
pub type GemmEx = unsafe extern "C" fn(
    Pointer, c_int, c_int, c_int, c_int, c_int,
    Pointer, u64, c_int, c_int, u64, c_int, c_int,
    Pointer, u64, c_int, c_int,
    c_int, c_int,
) -> c_int;

/// `c = a b`, in `bf16` or from `i8` to `i32`.
///
/// # Safety
///
/// The operands have this shape and these types, and all their work is on the handle's stream.
pub unsafe fn multiply(
    gemm: GemmEx,
    handle: Pointer,
    arguments: Arguments,
    at: Addresses,
    integers: bool,
) -> Result<()> {
    let Arguments { transposes: [op_a, op_b], sizes: [m, n, k], leading: [lda, ldb, ldc] } = arguments;
    let (input, output, compute, one) =
        if integers { (I8, I32, COMPUTE_I32, 1) } else { (BF16, BF16, COMPUTE_F32, 1f32.to_bits()) };
    // SAFETY: the caller's promise.
    #[rustfmt::skip]
    let code = unsafe {
        gemm(
            handle, op_a, op_b, m, n, k,
            by_address(&one), at.a, input, lda, at.b, input, ldb,
            by_address(&0u32), at.c, output, ldc,
            compute, DEFAULT_ALGORITHM,
        )
    };
    status("cublasGemmEx", code)
}

pub fn integers(blas: &Handle, shape: Shape) -> Result<Direct> {
    let (cublas, arguments) = (Cublas::new(blas)?, Arguments::of(shape)?);
    // SAFETY: it is the header's signature.
    let gemm = unsafe { cublas.function("cublasGemmEx") }?;
    // SAFETY: `Direct` passes a live stream and the operands of a trial of this shape.
    let call = move |at, stream| unsafe { multiply(gemm, cublas.on(stream)?, arguments, at, true) };
    Direct::new(blas, "cublasGemmEx", Box::new(call))
}

/// The operands of each group of a `bf16` product whose `b` is not transposed.
fn groups(Shape { m, k, .. }: Shape, at: Addresses) -> [Addresses; GROUPS] {
    std::array::from_fn(|group| {
        let before: usize = GROUP_SIZES[..group].iter().sum();
        let [a, b, c] = [group * m * k, before * k, before * m].map(|elements| 2 * elements as u64);
        Addresses { a: at.a + a, b: at.b + b, c: at.c + c, ..at }
    })
}

pub fn looped(blas: &Handle, shape: Shape) -> Result<Direct> {
    let cublas = Cublas::new(blas)?;
    // SAFETY: it is the header's signature.
    let gemm = unsafe { cublas.function("cublasGemmEx") }?;
    // SAFETY: `Direct` passes a live stream and the operands of a trial with these groups.
    let call = move |at, stream| unsafe {
        let handle = cublas.on(stream)?;
        (groups(shape, at).into_iter().zip(GROUP_SIZES))
            .try_for_each(|(at, n)| multiply(gemm, handle, Arguments::of(Shape { n, ..shape })?, at, false))
    };
    Direct::new(blas, "a loop of cublasGemmEx", Box::new(call))
}

/// Its tables of addresses are made once, so the trial's operands must not take turns.
pub fn grouped(blas: &Handle, shape: Shape, at: Addresses) -> Result<Direct> {
    const NAME: &str = "cublasGemmGroupedBatchedEx";
    type Each = *const [c_int; GROUPS];
    #[rustfmt::skip]
    type Grouped = unsafe extern "C" fn(
        Pointer, Each, Each, Each, Each, Each,
        Pointer, u64, c_int, Each, u64, c_int, Each,
        Pointer, u64, c_int, Each,
        c_int, Each, c_int,
    ) -> c_int;
    let cublas = Cublas::new(blas)?;
    // SAFETY: it is the header's signature.
    let function: Grouped = unsafe { cublas.function(NAME) }?;
    let each = groups(shape, at);
    let tables = [each.map(|at| at.a), each.map(|at| at.b), each.map(|at| at.c)];
    let tables = Vector::<f64>::from_slice(blas, bytemuck::cast_slice(tables.as_flattened()))?;
    let Arguments { transposes: [op_a, op_b], sizes: [m, _, k], leading: [lda, ldb, ldc] } = Arguments::of(shape)?;
    let [op_a, op_b, m, k, lda, ldb, ldc, count] = [op_a, op_b, m, k, lda, ldb, ldc, 1].map(|value| [value; GROUPS]);
    let n = GROUP_SIZES.map(|size| size as c_int);
    let call = move |_, stream| {
        let [a, b, c] = [0, 1, 2].map(|table| address(tables.view()) + (table * GROUPS * size_of::<u64>()) as u64);
        // SAFETY: `Direct` passes a live stream, and the tables point into the operands of a trial with these groups.
        #[rustfmt::skip]
        let code = unsafe {
            function(
                cublas.on(stream)?, &op_a, &op_b, &m, &n, &k,
                by_address(&[1f32; GROUPS]), a, BF16, &lda, b, BF16, &ldb,
                by_address(&[0f32; GROUPS]), c, BF16, &ldc,
                GROUPS as c_int, &count, COMPUTE_F32,
            )
        };
        status(NAME, code)
    };
    Direct::new(blas, NAME, Box::new(call))
}

/// cuBLAS's trmm with an output apart from `b`, in the default math mode.
pub fn separate_trmm(blas: &Handle, case: &Case) -> Result<Direct> {
    #[rustfmt::skip]
    type Trmm = unsafe extern "C" fn(
        Pointer, c_int, c_int, c_int, c_int, i64, i64, Pointer, u64, i64, u64, i64, u64, i64,
    ) -> c_int;
    let (cublas, dtype, [a, _, c]) = (Cublas::new(blas)?, case.dtype, case.places());
    let name = format!("cublas{}trmm", dtype_letter(dtype).to_ascii_uppercase());
    // SAFETY: it is the header's signature.
    let trmm: Trmm = unsafe { cublas.function(&format!("{name}_v2_64")) }?;
    // cuBLAS numbers the letters in the order in which a flag lists them.
    let [side, uplo, trans, diag] = [Flag::Side, Flag::Uplo, Flag::TransA, Flag::Diag]
        .map(|flag| flag.letters().find(case.letter(flag)).unwrap_or(0) as c_int);
    let ([m, n], [lda, ldc]) = ([c.rows as i64, c.cols as i64], [a, c].map(|place| place.layout().col_stride() as i64));
    let call = move |at: Addresses, stream| {
        let ones = (Complex::new(1f32, 0.0), Complex::new(1f64, 0.0));
        let one = if matches!(dtype, DType::F32 | DType::C32) { by_address(&ones.0) } else { by_address(&ones.1) };
        // SAFETY: `Direct` passes a live stream and the operands of a trial of this case.
        status("trmm", unsafe {
            trmm(cublas.on(stream)?, side, uplo, trans, diag, m, n, one, at.a, lda, at.b, ldc, at.c, ldc)
        })
    };
    Direct::new(blas, format!("{name} with a separate output"), Box::new(call))
}

/// What the names of BLAS's routines start with.
pub fn dtype_letter(dtype: DType) -> char {
    match dtype {
        DType::F32 => 's',
        DType::F64 => 'd',
        DType::C32 => 'c',
        DType::C64 => 'z',
        _ => 'h',
    }
}
