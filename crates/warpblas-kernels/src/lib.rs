//! The GPU kernels and their planner. Internal to warpblas: nothing here is stable.
//!
//! [`plan`] is a pure function from an operation and a GPU to launches. Each launch names a
//! [`Variant`], which builds its kernel on demand. No variant depends on the size of a problem.

pub mod cost;
mod factor;
mod gemm;
mod givens;
mod map;
mod matvec;
mod parts;
mod plan;
mod quantize;
mod reduce;
mod small;
mod solve;
mod tile;
mod variant;

pub use factor::Blocking;
pub use plan::{COUNTER_BYTES, Candidate, Gpu, Plan, Resources, Step, candidates, plan};
pub use variant::{FORCEABLE, Variant};
