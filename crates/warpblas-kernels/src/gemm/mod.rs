//! Matrix products.

pub(crate) mod hopper;
pub(crate) mod partial;
pub(crate) mod pipelined;
pub(crate) mod portable;
pub(crate) mod ragged;
pub(crate) mod shallow;
pub(crate) mod thin;
