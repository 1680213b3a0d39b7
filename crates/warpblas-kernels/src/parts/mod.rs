//! Pieces that several kernels share.
#![allow(dead_code)]

mod coefficient;
mod matrix;
mod number;
mod pack;

pub(crate) use coefficient::CoefficientArg;
pub(crate) use matrix::{Matrix, MatrixArg};
pub(crate) use number::{Number, NumberVar, Precision};
pub(crate) use pack::{Pack, PackVar, WIDE_BYTES};
