//! Handles, streams and memory, on an emulated GPU whose work is put off, reordered and made to fail.

mod batches;
mod everyday;
mod failures;
mod graphs;
mod handles;
mod interop;
mod offload;
mod ordering;
mod owned;
mod pool;
mod rig;
mod staging;
mod surface;
mod tiles;
mod transfers;
mod views;
mod workspace;
