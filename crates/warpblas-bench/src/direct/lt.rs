//! Direct calls of cuBLASLt.

use std::ffi::c_int;
use std::ptr::null_mut;

use libloading::Library;
use warpblas::internal::driver::library::symbol;
use warpblas::{Activation, Handle};

use super::library::{WORKSPACE_BYTES, open, workspace};
use super::types::{BF16, COMPUTE_F32, E4M3, F32};
use super::{Arguments, Call, Context, Direct, Pointer, by_address, status};
use crate::Result;
use crate::trial::{Addresses, Extended, ScaledLayer, Shape, address};

const TRANSPOSE_A: c_int = 3;
const TRANSPOSE_B: c_int = 4;
const EPILOGUE: c_int = 7;
const BIAS_POINTER: c_int = 8;
/// Those of B follow.
const A_SCALE_POINTER: c_int = 17;
const A_SCALE_MODE: c_int = 31;
const SCALE_1X128: c_int = 4;
const SCALE_128X128: c_int = 5;
const MOST_WORKSPACE_BYTES: c_int = 1;
const REDUCTION_SCHEMES: c_int = 3;
const IN_COMPUTE_TYPE: u32 = 2;
/// The flags of an epilogue.
const RELU: c_int = 2;
const BIAS: c_int = 4;
const GELU: c_int = 32;

/// `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
type Heuristic = [u64; 12];

type Create = unsafe extern "C" fn(*mut Pointer) -> c_int;
type CreateOperation = unsafe extern "C" fn(*mut Pointer, c_int, c_int) -> c_int;
type CreateLayout = unsafe extern "C" fn(*mut Pointer, c_int, u64, u64, i64) -> c_int;
type SetAttribute = unsafe extern "C" fn(Pointer, c_int, Pointer, usize) -> c_int;
type Destroy = unsafe extern "C" fn(Pointer) -> c_int;
#[rustfmt::skip]
type Choose = unsafe extern "C" fn(
    Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, c_int, *mut Heuristic, *mut c_int,
) -> c_int;
#[rustfmt::skip]
type Matmul = unsafe extern "C" fn(
    Pointer, Pointer, Pointer, u64, Pointer, u64, Pointer, Pointer, u64, Pointer, u64, Pointer,
    *const Heuristic, u64, usize, Pointer,
) -> c_int;

/// One of cuBLASLt's objects.
struct Object {
    raw: Pointer,
    /// What the names of its functions start with.
    prefix: String,
    library: &'static Library,
    destroy: Destroy,
}

impl Object {
    /// `F` is the type of the function that creates it.
    unsafe fn new<F: Copy>(
        library: &'static Library,
        kind: &str,
        create: impl Fn(F, *mut Pointer) -> c_int,
    ) -> Result<Self> {
        let (prefix, mut raw) = (format!("cublasLt{kind}"), null_mut());
        let [name, destroy] = ["Create", "Destroy"].map(|verb| format!("{prefix}{verb}"));
        // SAFETY: the caller's promise, and all objects are destroyed alike.
        let (function, destroy) =
            unsafe { (symbol(library, "cuBLASLt", &name)?, symbol(library, "cuBLASLt", &destroy)?) };
        status(&name, create(function, &raw mut raw))?;
        Ok(Self { raw, prefix, library, destroy })
    }

    fn set<T>(&self, attribute: c_int, value: T) -> Result<()> {
        let name = format!("{}SetAttribute", self.prefix);
        // SAFETY: all attributes are set alike, and cuBLASLt refuses a value of the wrong size.
        status(&name, unsafe {
            symbol::<SetAttribute>(self.library, "cuBLASLt", &name)?(
                self.raw,
                attribute,
                by_address(&value),
                size_of::<T>(),
            )
        })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the object is this value's own.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// The FP8 product or the fused one.
pub fn matmul(blas: &Handle, kind: Extended, shape: Shape, at: Addresses) -> Result<Direct> {
    let call = product(blas, if kind == Extended::Fp8 { E4M3 } else { BF16 }, shape, &|operation| {
        let activation = match kind.layer().activation {
            _ if !kind.layer().bias => return Ok(()),
            Activation::Relu => RELU,
            Activation::Gelu => GELU,
            _ => 0,
        };
        operation.set(EPILOGUE, BIAS | activation)?;
        operation.set(BIAS_POINTER, at.bias)
    })?;
    Direct::new(blas, "cublasLtMatmul", call)
}

/// A call for each group.
pub fn block_scaled(blas: &Handle, layer: ScaledLayer, at: Addresses) -> Result<Direct> {
    let (ScaledLayer { outputs: m, k, .. }, mut calls) = (layer, Vec::new());
    for (group, tokens) in layer.ranges().enumerate() {
        let scales =
            [(SCALE_128X128, layer.weight_scales_at(group)), (SCALE_1X128, layer.token_scales_at(tokens.start))];
        let call = product(blas, E4M3, Shape { m, n: tokens.len(), k, transposed: [true, false] }, &|operation| {
            scales.into_iter().zip(0..).try_for_each(|((mode, start), side)| {
                operation.set(A_SCALE_MODE + side, mode)?;
                operation.set(A_SCALE_POINTER + side, at.bias + 4 * start as u64)
            })
        })?;
        calls.push((call, [group * m * k, tokens.start * k, tokens.start * m * 2].map(|bytes| bytes as u64)));
    }
    let name = if calls.len() > 1 { "a loop of cublasLtMatmul" } else { "cublasLtMatmul" };
    let all = move |at: Addresses, stream| {
        calls
            .iter()
            .try_for_each(|(call, [a, b, c])| call(Addresses { a: at.a + a, b: at.b + b, c: at.c + c, ..at }, stream))
    };
    Direct::new(blas, name, Box::new(all))
}

/// A product into `bf16`, by the algorithm that cuBLASLt's heuristic puts first. Fast accumulation stays off, as it is
/// by default: our contract moves FP8's partial sums into `f32` too.
fn product(blas: &Handle, input: c_int, shape: Shape, describe: &dyn Fn(&Object) -> Result<()>) -> Result<Call> {
    let (library, workspace) = (open("cublasLt")?, workspace(blas)?);
    let Arguments { transposes, sizes: [m, n, k], .. } = Arguments::of(shape)?;
    // SAFETY: the functions have the signatures of cuBLASLt's header, and every object outlives its uses.
    let (objects, heuristic, function) = Context::of(blas)?.run(|| unsafe {
        let layout = |dtype, [rows, cols]: [c_int; 2], transposed| {
            let [rows, cols] = if transposed { [cols, rows] } else { [rows, cols] };
            Object::new(library, "MatrixLayout", |create: CreateLayout, raw| {
                create(raw, dtype, rows as u64, cols as u64, rows.into())
            })
        };
        let handle = Object::new(library, "", |create: Create, raw| create(raw))?;
        let operation =
            Object::new(library, "MatmulDesc", |create: CreateOperation, raw| create(raw, COMPUTE_F32, F32))?;
        operation.set(TRANSPOSE_A, transposes[0])?;
        operation.set(TRANSPOSE_B, transposes[1])?;
        describe(&operation)?;
        let (a, b) = (layout(input, [m, k], shape.transposed[0])?, layout(input, [k, n], shape.transposed[1])?);
        let c = layout(BF16, [m, n], false)?;
        let preference = Object::new(library, "MatmulPreference", |create: Create, raw| create(raw))?;
        preference.set(MOST_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        // Split-K's partial sums would otherwise be rounded to 16 bits, which fails the check.
        preference.set(REDUCTION_SCHEMES, IN_COMPUTE_TYPE)?;
        let choose: Choose = symbol(library, "cuBLASLt", "cublasLtMatmulAlgoGetHeuristic")?;
        let (mut heuristic, mut found) = (Heuristic::default(), 0);
        let code = choose(
            handle.raw,
            operation.raw,
            a.raw,
            b.raw,
            c.raw,
            c.raw,
            preference.raw,
            1,
            &mut heuristic,
            &mut found,
        );
        if code != 0 || found == 0 {
            return Err(format!("cuBLASLt has no algorithm for it (status {code})").into());
        }
        Ok(([handle, operation, a, b, c], heuristic, symbol::<Matmul>(library, "cuBLASLt", "cublasLtMatmul")?))
    })?;
    let call = move |at: Addresses, stream| {
        let [handle, operation, a, b, c] = objects.each_ref().map(|object| object.raw);
        // SAFETY: `Direct` passes a live stream and the operands of a trial of this kind and shape.
        #[rustfmt::skip]
        let code = unsafe {
            function(
                handle, operation, by_address(&1f32), at.a, a, at.b, b, by_address(&0f32), at.c, c, at.c, c,
                &heuristic, address(workspace.view()), WORKSPACE_BYTES, stream,
            )
        };
        status("cublasLtMatmul", code)
    };
    Ok(Box::new(call))
}
