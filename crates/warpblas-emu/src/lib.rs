//! Runs GPU kernels on the CPU and checks them as they run. Internal to warpblas: nothing here is stable.
//!
//! A [`Program`] is a kernel made ready for a [`Gpu`]. A [`Machine`] runs it on a [`Memory`], a warp at a
//! time and in a seeded order, and stops at the first [`Fault`].

mod arithmetic;
mod clock;
mod cluster;
mod execute;
mod fault;
mod global;
mod gpu;
mod machine;
mod memory;
mod program;
mod registers;
mod shared;
mod simd;
mod tensor_core;
mod warp;

pub use fault::{Fault, FaultKind, Place};
pub use gpu::Gpu;
pub use machine::Machine;
pub use memory::{Allocation, Memory, Residence};
pub use program::Program;
