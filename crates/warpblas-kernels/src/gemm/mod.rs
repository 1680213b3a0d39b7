//! Matrix products.

pub(crate) mod portable;
