//! The routines as BLAS states them: flags, sizes, pointers, leading dimensions and increments. Each
//! checks its arguments in order, makes views of them and calls the [`Handle`](warpblas::Handle).
//!
//! # Safety
//!
//! Every `unsafe fn` here needs what BLAS asks of a caller: if the other arguments are legal, each pointer
//! leads to the elements that they describe, in the memory of [`Context::memory`].

#![allow(clippy::too_many_arguments, reason = "the signatures are BLAS's")]

mod arguments;
pub mod level1;
pub mod level2;
pub mod level3;
mod views;

pub use self::arguments::{Diag, Diagonal, Failure, Int, Order, Outcome, Sided, Trans, Transpose, Uplo};
pub use self::views::Context;

/// Picks trmv, tbmv, tpmv or trmm from a pair of routines with the same arguments.
pub const MULTIPLY: bool = false;
/// Picks trsv, tbsv, tpsv or trsm.
pub const SOLVE: bool = true;

/// Picks geru or symm from a pair of routines with the same arguments.
pub const PLAIN: bool = false;
/// Picks gerc or hemm.
pub const CONJUGATED: bool = true;
