//! A safe, complete BLAS for NVIDIA GPUs and CPUs, with kernels written in Rust.
