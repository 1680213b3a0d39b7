//! The tile layer: what the kernels for products share, so that each reads as its algorithm.

pub(crate) mod block_scales;
pub(crate) mod epilogue;
pub(crate) mod form;
pub(crate) mod fragment;
pub(crate) mod fusion;
pub(crate) mod groups;
pub(crate) mod layout;
pub(crate) mod pipeline;
pub(crate) mod schedule;
pub(crate) mod split;
pub(crate) mod stream_k;
pub(crate) mod tma;
