//! The routines as BLAS states them: flags, sizes, pointers, leading dimensions and increments. Each
//! checks its arguments in order, makes views of them and calls the [`Handle`](warpblas::Handle).
//!
//! The C libraries are tables over this crate, which exports no symbol itself. It is internal to warpblas:
//! nothing here is stable.
//!
//! # Safety
//!
//! Every `unsafe fn` here needs what BLAS asks of a caller: if the other arguments are legal, each pointer
//! leads to the elements that they describe, where [`Context::memory`] says that they are.

#![allow(missing_docs, clippy::too_many_arguments, reason = "the names and signatures are BLAS's")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]

pub mod arguments;
pub mod guest;
pub mod level1;
pub mod level2;
pub mod level3;
#[cfg(target_os = "linux")]
mod loaded;
pub mod offload;
pub mod summary;
mod views;

pub use self::arguments::{Diag, Diagonal, Failure, Int, Order, Outcome, Sided, Trans, Transpose, Uplo};
#[cfg(target_os = "linux")]
pub use self::loaded::loaded_files;
pub use self::views::{Context, Memory, first};

/// Picks trmv, tbmv, tpmv or trmm from a pair of routines with the same arguments.
pub const MULTIPLY: bool = false;
/// Picks trsv, tbsv, tpsv or trsm.
pub const SOLVE: bool = true;

/// Picks geru, symv, syr2 or symm from a pair of routines with the same arguments.
pub const PLAIN: bool = false;
/// Picks gerc, hemv, her2 or hemm.
pub const CONJUGATED: bool = true;
