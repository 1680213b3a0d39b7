//! Pieces that several kernels share.

pub(crate) mod activation;
mod coefficient;
mod convert;
mod matrix;
mod number;
mod pack;
mod radix;
mod staged;
mod variables;
mod walk;
mod warp;

pub(crate) use coefficient::CoefficientArg;
pub(crate) use convert::join_bytes;
pub(crate) use matrix::{Flags, Matrix, MatrixArg, batch_in_bytes, member_offset, strides_in_bytes, upright};
pub(crate) use number::{Number, NumberVar, Precision, ROUNDER, two_to};
pub(crate) use pack::{Access, Pack, PackVar, WIDE_BYTES, from_words, round_pair, to_words, widen_half};
pub(crate) use radix::Radix;
pub(crate) use staged::Staged;
pub(crate) use variables::{Variables, variables};
pub(crate) use walk::{Walk, clamped, in_runs, load_or_zero, load_spaced, saturated, spaced};
pub(crate) use warp::{
    across_lanes, across_warp, kept, of_each_warp, scatter_across_lanes, sum_lanes, uniform_warp_index, warp_index,
};
