//! Kernels on the emulator: right ones give right results, and wrong ones are caught.

#![allow(clippy::unit_arg, reason = "`blame` wraps the statement whose line it marks")]

mod async_faults;
mod bench;
mod control;
mod copy_faults;
mod grid_faults;
mod planted;
mod products;
mod refusals;
mod tensor_cores;
mod thread_faults;
