//! warpblas as `libcublas.so`: the cuBLAS C interface, with cublasXt, the legacy routines, `cublasLtMatmul` and
//! cuSOLVER's dense factorisations.
//!
//! `symbols` is the tables. Each symbol hands its arguments, as machine words, to `dispatch`, which runs the
//! routine from `warpblas-classic` or `routines`, or else forwards the same words to NVIDIA's library.
//!
//! # Safety
//!
//! Every `unsafe fn` here needs what cuBLAS asks of the caller of the symbol that it serves.

// On these, an integer or a pointer of any width is passed as one word, and the caller removes the arguments.
#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![allow(clippy::too_many_arguments, reason = "the signatures are cuBLAS's")]

mod call;
mod dispatch;
mod graphs;
mod handles;
mod legacy;
mod lookup;
mod lt;
mod nvidia;
mod routines;
mod site;
mod solver;
mod status;
mod summary;
mod symbols;
mod workspace;
mod xt;

/// An argument or a result. The bits above a narrower integer are undefined.
type Word = u64;

/// A setting from the environment. An empty one is unset.
fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

/// A line on standard error. There is nobody to tell if that is closed.
fn tell(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("warpblas: {text}\n").as_bytes());
}
