//! A small GPU driver interface over CUDA and the emulator. Internal to warpblas: nothing here is stable.
//!
//! This layer is thin and unsafe. It validates nothing and tracks nothing; the layer above does both,
//! and so runs unchanged on the emulator.

pub mod cuda;
#[cfg(feature = "emulator")]
pub mod emulated;
mod interface;
pub mod library;

pub use interface::{
    CopyRegion, Direction, Driver, EventId, FunctionId, GraphId, MemoryKind, Properties, Start, StreamId,
};
