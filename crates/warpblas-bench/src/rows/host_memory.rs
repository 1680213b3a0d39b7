//! Section D: matrices in host memory, and the Cholesky factorisation.

use super::{Method, Row, Work, ratios};
use crate::host_memory::{self, Measure};

pub fn rows() -> Vec<Row> {
    let [product, factor] = [2.0, 1.0 / 3.0].map(|each| move |order: f64| each * order.powi(3));
    let rows: [(&str, f64, Measure, f64, f64); 6] = [
        (
            "gemm f64 16384, pinned, against cublasXt",
            product(16384.0),
            |blas, rounds| host_memory::beside_xt(blas, 16384, true, rounds),
            1.15,
            1.45,
        ),
        (
            "gemm f64 16384, ordinary, against cublasXt",
            product(16384.0),
            |blas, rounds| host_memory::beside_xt(blas, 16384, false, rounds),
            5.0,
            9.0,
        ),
        (
            "gemm f64 32768 in 4 GiB, against resident",
            product(32768.0),
            |blas, rounds| host_memory::product_in(blas, 32768, 4 << 30, rounds),
            0.8,
            0.95,
        ),
        (
            "potrf f64 16384, against cuSOLVER",
            factor(16384.0),
            |blas, rounds| host_memory::beside_cusolver::<f64>(blas, 16384, rounds),
            0.9,
            1.4,
        ),
        (
            "potrf f32 16384, against cuSOLVER",
            factor(16384.0),
            |blas, rounds| host_memory::beside_cusolver::<f32>(blas, 16384, rounds),
            1.4,
            2.5,
        ),
        (
            "potrf f64 49152 in 4 GiB, against resident",
            factor(49152.0),
            |blas, rounds| host_memory::factor_in(blas, [49152, 16384], 4 << 30, rounds),
            0.7,
            1.0,
        ),
    ];
    let row = |(name, flops, measure, must, goal): (&str, _, _, _, _)| Row {
        limit: Some(if name.contains("f64") { 60e12 } else { 400e12 }),
        ..Row::new(format!("D/{name}"), Method::Whole(measure), Work::Flops(flops), ratios(must, goal))
    };
    rows.map(row).into()
}
