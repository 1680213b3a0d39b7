//! What cuBLAS has beyond BLAS, or has in another way. The rest comes straight from `warpblas-classic`.

pub mod batched;
pub mod copies;
pub mod factor;
pub mod gemm;
pub mod matrices;
pub mod typed;
pub mod vectors;
