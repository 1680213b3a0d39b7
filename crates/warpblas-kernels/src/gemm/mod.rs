//! Matrix products.

pub(crate) mod hopper;
pub(crate) mod portable;
