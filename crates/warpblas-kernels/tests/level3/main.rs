//! What the conformance suite cannot place or cannot see in the kernels of level 3.

mod fences;
mod hopper;
mod pipelined;
mod residues;
mod rig;
mod swaps;
mod triangular;
