//! warpblas as `libblas.so.3`: the Fortran BLAS and CBLAS interfaces, with 32-bit integers.
//!
//! `warpblas-classic` has each routine once, in BLAS's terms, and knows nothing of symbols. `abi` exports
//! them under their names, picks the device, and deals with failures, which these interfaces cannot return.
//! `small` takes the calls that would spend longer on that way than in their arithmetic.

#![cfg(unix)]

mod abi;
mod small;
