//! Matrix products.

pub(crate) mod hopper;
pub(crate) mod pipelined;
pub(crate) mod portable;
pub(crate) mod short_k;
pub(crate) mod skinny;
pub(crate) mod split_k;
pub(crate) mod unaligned;
pub(crate) mod unstaged;
pub(crate) mod weights;
