//! A typed GPU kernel builder, its IR and a PTX printer. Internal to warpblas: nothing here is stable.
//!
//! A kernel is an ordinary Rust closure. Running it with [`build::kernel`] records an [`ir::Kernel`],
//! which [`print()`] turns into PTX and which the emulator executes as it stands.
//!
//! ```
//! use warpblas_ptx::build::*;
//! use warpblas_ptx::ir::{Header, Target};
//!
//! #[repr(C)]
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! struct Args { x: u64, len: u32, factor: f32 }
//!
//! let scale = kernel(Header::new("scale", Target::Sm75, 256), |args: Param<Args>| {
//!     let i = block_index() * 256 + thread_index();
//!     when(i.lt(args.get(|a| &a.len)), || {
//!         let x = Global::at(args.get(|a| &a.x)).offset(i.cast::<i64>() * 4);
//!         x.store(x.load::<f32>() * args.get(|a| &a.factor));
//!     });
//! });
//! assert!(warpblas_ptx::print(&scale).contains("mul.rn.f32"));
//! ```

pub mod build;
pub mod ir;
mod launch;
mod print;
mod target;

pub use launch::{Launch, Swizzle, TensorMap};
pub use print::{print, print_for_early_start};
