//! Section I: `f64` on the INT8 tensor cores.

use warpblas::{Handle, internal};

use super::{Method, Row, Work, parsed, ratios};
use crate::device_time::{self, Caller};
use crate::host_memory::Measure;
use crate::measurement::Outcome;
use crate::run::cublas_beside;
use crate::trial::Case;

const CUBE: &str = "gemm f64 NN 8192x8192x8192";
/// The operations a second of an H100's INT8 tensor cores.
const PEAK: f64 = 1450e12;

pub fn rows() -> Vec<Row> {
    // A real multiply-add takes 14 of theirs, and a complex one 30 for its four.
    let limit = |case: &str| Some(PEAK / if case.contains("c64") { 7.5 } else { 14.0 });
    let bounded = |case, row| Row { bounds_error: true, error_factor: 1.5, limit: limit(case), ..row };
    let listed = |case, must, goal| bounded(case, Row::listed(format!("I/{case}"), case, ratios(must, goal)));
    let whole = |name: &str, case: &str, measure: Measure, must, goal| {
        Row::new(name.into(), Method::Whole(measure), Work::Flops(parsed(case).flops()), ratios(must, goal))
    };
    let in_little = |blas: &Handle, rounds| {
        beside(parsed(CUBE), &internal::limiting_scratch(blas.clone(), 1 << 30), cublas_beside(blas)?, rounds)
    };
    let turned_away = |blas: &Handle, rounds| {
        beside(Case { is_badly_scaled: true, ..parsed(CUBE) }, blas, internal::without_residues(blas.clone()), rounds)
    };
    const SMALLER: &str = "gemm f64 NN 4096x4096x4096";
    let plain = |blas: &Handle, rounds| {
        beside(parsed(SMALLER), &internal::without_residues(blas.clone()), cublas_beside(blas)?, rounds)
    };
    vec![
        listed(CUBE, 1.25, 1.5),
        listed("gemm f64 NN 16384x16384x16384", 1.4, 1.75),
        bounded(CUBE, whole("I/gemm f64 8192 in 1 GiB of workspace", CUBE, in_little, 1.1, 1.35)),
        listed("gemm c64 NN 8192x8192x8192", 1.5, 2.1),
        listed("syrk f64 LN 16384x16384", 1.25, 1.7),
        whole("I/gemm f64 8192 turned away, against our f64 kernel", CUBE, turned_away, 0.88, 0.95),
        Row { limit: Some(60e12), ..whole("I/gemm f64 4096 on the f64 tensor cores", SMALLER, plain, 0.97, 1.05) },
    ]
}

fn beside(case: Case, ours: &Handle, peer: Handle, rounds: usize) -> Outcome {
    let (mut trial, peers) = (case.trial(ours, 1)?, vec![Caller::Engine(peer)]);
    device_time::measure(&mut *trial, ours, &[None], peers, rounds, device_time::SAMPLE)?.remove(0)
}
