//! The conformance suite. Internal to warpblas.
