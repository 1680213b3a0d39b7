//! Section F: factorisations of resident matrices, of batches, and by tiles.

use super::{MEMORY_LIMIT, Method, Row, Work, ratios};
use crate::factor::Routine::*;
use crate::factor::{Problem, Routine, tiles};

/// The elements of a batch.
const ELEMENTS: usize = 1 << 24;
/// The order of a matrix that goes by tiles, and of the resident one beside it.
const TILED: [usize; 2] = [49152, 16384];

pub fn rows() -> Vec<Row> {
    let one = |routine, dtype: &str, [rows, cols]: [usize; 2], [must, goal]: [f64; 2]| {
        let problem = Problem { routine, is_single: dtype == "f32", rows, cols, count: 1 };
        let size = if rows == cols { rows.to_string() } else { format!("{rows}x{cols}") };
        let (name, work) = (format!("F/{} {dtype} {size}", name(routine)), Work::Flops(problem.flops()));
        let limit = Some(if problem.is_single || routine == Refined { 400e12 } else { 60e12 });
        Row { limit, ..Row::new(name, Method::Factorisation(problem), work, ratios(must, goal)) }
    };
    let many = |routine, order: usize, [must, goal]: [f64; 2]| {
        let problem =
            Problem { routine, is_single: false, rows: order, cols: order, count: ELEMENTS / (order * order) };
        let (name, work) =
            (format!("F/{} f64 {order} batch={}", name(routine), problem.count), Work::Bytes(16.0 * ELEMENTS as f64));
        Row { limit: Some(MEMORY_LIMIT), ..Row::new(name, Method::Factorisation(problem), work, ratios(must, goal)) }
    };
    let tiled = |routine, measure| {
        let work = Work::Flops(Problem { routine, is_single: false, rows: TILED[0], cols: TILED[0], count: 1 }.flops());
        let name = format!("F/tiled {} f64 {} in 8 GiB, against resident", name(routine), TILED[0]);
        Row { limit: Some(60e12), ..Row::new(name, Method::Whole(measure), work, ratios(0.7, 1.0)) }
    };
    vec![
        one(Lu, "f64", [512; 2], [0.9, 1.5]),
        one(Lu, "f64", [2048; 2], [1.0, 1.5]),
        one(Lu, "f64", [8192; 2], [1.25, 2.2]),
        one(Lu, "f64", [16384; 2], [1.5, 2.2]),
        one(Lu, "f32", [8192; 2], [1.4, 3.0]),
        one(Lu, "f32", [16384; 2], [2.0, 3.0]),
        one(Refined, "f64", [16384; 2], [1.8, 3.0]),
        one(Qr, "f64", [2048; 2], [1.0, 2.3]),
        one(Qr, "f64", [8192; 2], [1.3, 2.3]),
        one(Qr, "f64", [16384; 2], [1.5, 2.3]),
        one(Qr, "f32", [16384; 2], [2.2, 4.0]),
        one(Qr, "f64", [1048576, 64], [2.5, 6.0]),
        one(Qr, "f64", [131072, 512], [2.0, 4.0]),
        one(Cholesky, "f64", [512; 2], [0.9, 1.5]),
        one(Cholesky, "f64", [2048; 2], [0.9, 1.5]),
        one(Cholesky, "f64", [8192; 2], [0.9, 1.5]),
        many(Lu, 4, [1.3, 1.8]),
        many(Lu, 16, [1.3, 2.5]),
        many(Lu, 32, [1.1, 2.0]),
        many(Lu, 128, [1.5, 3.0]),
        many(Inverse, 16, [1.5, 3.0]),
        many(Inverse, 32, [1.5, 3.0]),
        many(Cholesky, 4, [8.0, 22.0]),
        many(Cholesky, 16, [1.5, 3.0]),
        many(Cholesky, 32, [1.5, 3.0]),
        many(Cholesky, 128, [0.9, 1.5]),
        many(Qr, 16, [1.5, 4.0]),
        many(Qr, 32, [1.5, 5.0]),
        many(Qr, 128, [4.0, 12.0]),
        tiled(Lu, |blas, _| tiles::measure(blas, Lu, TILED, 8 << 30)),
        tiled(Qr, |blas, _| tiles::measure(blas, Qr, TILED, 8 << 30)),
    ]
}

fn name(routine: Routine) -> &'static str {
    match routine {
        Lu => "getrf",
        Qr => "geqrf",
        Cholesky => "potrf",
        Inverse => "getri",
        Refined => "gesv by refinement",
    }
}
