//! Section A: large 16-bit products, what it costs to call one, and the CPU.

use warpblas::{Element, Real, bf16, f16};

use super::{Build, MIB, Method, Row, Target, Work, ratios};
use crate::bench::{cpu, first_result};
use crate::trial::{Fill, Gemm, Shape};

pub fn rows() -> Vec<Row> {
    let transposes = [[false, false], [false, true], [true, false], [true, true]];
    let shapes = (transposes.map(|transposed| Shape { transposed, ..Shape::cube(4096) }).into_iter())
        .chain([Shape::cube(8192), Shape { m: 14336, n: 2048, ..Shape::cube(4096) }]);
    let mut rows: Vec<_> = shapes.clone().map(gpu_product::<bf16>).chain(shapes.map(gpu_product::<f16>)).collect();

    let tiny = Shape::cube(32);
    rows.push(Row::new(format!("A/host time, bf16 {tiny}"), Method::HostTime(tiny), Work::Latency, ratios(2.0, 2.8)));
    for (cache, warm, targets) in [("warm", true, ratios(4.0, 10.0)), ("cold", false, ratios(0.45, 1.0))] {
        let name = format!("A/first result {}^3, {cache}", first_result::SIZE);
        rows.push(Row::new(name, Method::FirstResult { warm }, Work::Latency, targets));
    }
    rows.push(Row::new("A/size".into(), Method::Size, Work::Size, [11.0 * MIB, 5.7 * MIB].map(Target::Size)));
    rows.extend([cpu_product::<f32>(Shape::cube(2048)), cpu_product::<f64>(Shape::cube(2048))]);
    rows
}

fn gpu_product<T: Element>(shape: Shape) -> Row {
    let build: Build = Box::new(move |blas, _| Ok(Box::new(Gemm::<T>::new(blas, shape, Fill::Copies)?)));
    Row::on_device::<T>(format!("A/gemm {} {shape}", T::NAME), build, Work::Flops(shape.flops()), ratios(0.97, 1.05))
}

fn cpu_product<T: Real>(shape: Shape) -> Row {
    let method = Method::Cpu(cpu::measure::<T>, shape);
    Row::new(format!("A/cpu {} {shape}", T::NAME), method, Work::Flops(shape.flops()), ratios(0.85, 1.0))
}
