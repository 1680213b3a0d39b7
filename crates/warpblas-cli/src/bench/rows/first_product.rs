//! Section A: large 16-bit products, what it costs to call one, and the CPU.

use warpblas::Real;

use super::{MIB, Method, Row, Target, Work, ratios};
use crate::bench::{cpu, first_result};
use crate::trial::Shape;

pub fn rows() -> Vec<Row> {
    let transposes = [[false, false], [false, true], [true, false], [true, true]];
    let shapes = (transposes.map(|transposed| Shape { transposed, ..Shape::cube(4096) }).into_iter())
        .chain([Shape::cube(8192), Shape { m: 14336, n: 2048, ..Shape::cube(4096) }]);
    let product = |case: String| Row::listed(format!("A/{case}"), &case, ratios(0.97, 1.05));
    let products = |dtype| shapes.clone().map(move |shape| product(format!("gemm {dtype} {shape}")));
    let mut rows: Vec<_> = ["bf16", "f16"].into_iter().flat_map(products).collect();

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

fn cpu_product<T: Real>(shape: Shape) -> Row {
    let method = Method::Cpu(cpu::measure::<T>, shape);
    Row::new(format!("A/cpu {} {shape}", T::NAME), method, Work::Flops(shape.flops()), ratios(0.85, 1.0))
}
