//! Handles, streams and memory, on an emulated GPU whose work is put off, reordered and made to fail.

mod everyday;
mod failures;
mod graphs;
mod handles;
mod interop;
mod offload;
mod ordering;
mod pool;
mod rig;
mod staging;
mod surface;
mod tiles;
mod transfers;
mod views;
mod workspace;
