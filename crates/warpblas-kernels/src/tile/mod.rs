//! The tile layer: what the kernels for products share, so that each reads as its algorithm.

pub(crate) mod epilogue;
pub(crate) mod fusion;
pub(crate) mod groups;
pub(crate) mod schedule;
