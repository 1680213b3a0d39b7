//! The planner alone: nothing here runs a kernel.

mod dice;
mod limits;
mod properties;
