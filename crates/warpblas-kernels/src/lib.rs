//! The GPU kernels and their planner. Internal to warpblas.
