//! The benchmark: each row times warpblas and a peer in turn, and checks both results. Internal to warpblas.
//!
//! [`time`] measures a [`Selection`] of rows, and [`Results`] reports them. Operands are too large to judge whole, so
//! a sample of each result is held to the conformance suite's oracle. The command parses options and writes files.

mod accuracy;
mod chart;
mod cpu;
mod device_time;
mod direct;
mod factor;
mod first_result;
mod host_memory;
mod host_time;
mod measurement;
pub mod memory;
mod report;
mod rows;
mod run;
mod size;
mod sweep;
mod trial;
pub mod units;

pub use crate::accuracy::accuracy;
pub use crate::chart::svg;
pub use crate::first_result::time_first_result;
pub use crate::report::{Machine, Results};
pub use crate::run::{Selection, Settings, time};
pub use crate::sweep::{Kind, Sweep};
pub use crate::trial::case::math_mode;
pub use crate::trial::{Case, Fill, Gemm, Shape, Trial};

/// An error is one line for the user, and nothing matches on it.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
