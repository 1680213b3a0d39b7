//! Kernels on the emulator: right ones give right results, and wrong ones are caught.

mod bench;
mod control;
mod copy_faults;
mod planted;
mod products;
mod refusals;
mod tensor_cores;
mod thread_faults;
