//! The warpblas command.

fn main() {}
