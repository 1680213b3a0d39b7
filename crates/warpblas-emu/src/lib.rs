//! Runs GPU kernels on the CPU and checks them as they run. Internal to warpblas.
