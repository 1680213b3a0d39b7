//! Temporary memory: on the stack if it is small, and an error rather than an abort if there is none.

use std::mem::MaybeUninit;

use warpblas_core::{DType, Error, ErrorKind, Operand, Result};

/// The most that is taken from the stack.
pub const STACK_BYTES: usize = 16 << 10;

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached by address")] [u8; 64]);

/// Lends `body` the address of uninitialised memory.
#[inline(never)]
pub fn with_bytes(bytes: usize, body: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
    if bytes <= STACK_BYTES {
        let mut stack = MaybeUninit::<[CacheLine; STACK_BYTES / size_of::<CacheLine>()]>::uninit();
        return body(stack.as_mut_ptr() as u64);
    }
    let mut heap = Vec::<CacheLine>::new();
    heap.try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>())).map_err(|_| {
        Error::new(ErrorKind::OutOfMemory, format_args!("the host has no room for {bytes} bytes of scratch memory"))
    })?;
    body(heap.as_mut_ptr() as u64)
}

/// Lends `body` an uninitialised matrix of the shape of `like`, which runs the same way in memory.
pub fn with_matrix(dtype: DType, like: &Operand, mut body: impl FnMut(Operand) -> Result<()>) -> Result<()> {
    with_bytes(like.rows * like.cols * dtype.bytes(), &mut |address| body(matrix_at(address, dtype, like)))
}

/// A matrix without gaps, of the shape of `like`, which runs the same way in memory.
pub fn matrix_at(address: u64, dtype: DType, like: &Operand) -> Operand {
    if like.runs_down_columns() {
        Operand::contiguous(address, dtype, like.rows, like.cols)
    } else {
        Operand::contiguous(address, dtype, like.cols, like.rows).t()
    }
}
