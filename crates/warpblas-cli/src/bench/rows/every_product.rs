//! Section B: products of other shapes and types.

use warpblas::{Complex, Element, bf16};

use super::{Build, Row, Work, ratios};
use crate::trial::{Fill, Gemm, Shape};

pub fn rows() -> Vec<Row> {
    let cube = Shape::cube;
    let tn = |m, n, k| Shape { m, n, k, transposed: [true, false] };
    let mut rows = Vec::new();
    rows.extend([512, 1024, 2048].map(|n| product::<bf16>(cube(n), 0.85, 1.1)));
    rows.extend([4095, 4097].map(|n| product::<bf16>(cube(n), 3.0, 4.5)));
    rows.push(product::<bf16>(tn(50257, 2048, 768), 4.0, 6.5));
    rows.extend([4096, 8192].map(|n| product::<f32>(cube(n), 2.0, 4.0)));
    rows.extend([product::<f32>(cube(1024), 1.2, 2.5), product::<f32>(cube(256), 0.85, 1.2)]);
    rows.extend([1024, 4096, 8192].map(|n| product::<f64>(cube(n), 0.9, 1.05)));
    rows.extend([product::<Complex<f64>>(cube(4096), 0.9, 1.05), product::<Complex<f32>>(cube(4096), 1.8, 3.5)]);
    rows
}

fn product<T: Element>(shape: Shape, must: f64, goal: f64) -> Row {
    let is_complex = T::DTYPE.is_complex();
    let build: Build = Box::new(move |blas, _| Ok(Box::new(Gemm::<T>::new(blas, shape, Fill::Copies)?)));
    let work = Work::Flops(shape.flops() * if is_complex { 4.0 } else { 1.0 });
    Row::on_device::<T>(format!("B/gemm {} {shape}", T::NAME), build, work, ratios(must, goal))
}
