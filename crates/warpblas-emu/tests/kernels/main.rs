//! Kernels on the emulator: right ones give right results, and wrong ones are caught.

mod bench;
mod products;
