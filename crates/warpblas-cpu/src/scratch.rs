//! Temporary memory: on the stack if it is small, and an error rather than an abort if there is none.

use std::mem::MaybeUninit;

use warpblas_core::{DType, Error, ErrorKind, Operand, Result};

/// The most that is taken from the stack.
pub const STACK_BYTES: usize = 16 << 10;

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached by address")] [u8; 64]);

/// Uninitialised memory, of which `STACK` bytes are the value's own.
pub struct Scratch<const STACK: usize> {
    stack: MaybeUninit<([CacheLine; 0], [u8; STACK])>,
    heap: Vec<CacheLine>,
}

impl<const STACK: usize> Scratch<STACK> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { stack: MaybeUninit::uninit(), heap: Vec::new() }
    }

    /// Room for `len` elements, which lasts until this is moved or asked again.
    #[inline(always)]
    pub fn take<T>(&mut self, len: usize) -> Result<*mut T> {
        let bytes = len.saturating_mul(size_of::<T>());
        Ok(if bytes <= STACK { self.stack.as_mut_ptr().cast() } else { reserve(&mut self.heap, bytes)?.cast() })
    }
}

fn reserve(heap: &mut Vec<CacheLine>, bytes: usize) -> Result<*mut CacheLine> {
    heap.try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>())).map_err(|_| {
        Error::new(ErrorKind::OutOfMemory, format_args!("the host has no room for {bytes} bytes of scratch memory"))
    })?;
    Ok(heap.as_mut_ptr())
}

/// Lends `body` the address of uninitialised memory.
pub fn with_bytes(bytes: usize, body: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
    #[inline(never)]
    fn lend<const STACK: usize>(bytes: usize, body: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
        body(Scratch::<STACK>::new().take::<u8>(bytes)? as u64)
    }
    // Calls nest, and the caller's stack may be small, so a frame is large only if it is used.
    if (1025..=STACK_BYTES).contains(&bytes) { lend::<STACK_BYTES>(bytes, body) } else { lend::<1024>(bytes, body) }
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
