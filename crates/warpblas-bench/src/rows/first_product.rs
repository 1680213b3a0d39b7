//! Section A: large 16-bit products, what it costs to call one, and the CPU.

use super::{MIB, Method, Row, Target, Work, parsed, ratios};
use crate::first_result;
use crate::trial::Shape;

pub fn rows() -> Vec<Row> {
    let transposes = [[false, false], [false, true], [true, false], [true, true]];
    let shapes = (transposes.map(|transposed| Shape { transposed, ..Shape::cube(4096) }).into_iter())
        .chain([Shape::cube(8192), Shape { m: 14336, n: 2048, ..Shape::cube(4096) }]);
    let product = |case: String| Row::listed(format!("A/{case}"), &case, ratios(0.97, 1.05));
    let products = |dtype| shapes.clone().map(move |shape| product(format!("gemm {dtype} {shape}")));
    let mut rows: Vec<_> = ["bf16", "f16"].into_iter().flat_map(products).collect();

    for (shape, must) in [(Shape::cube(32), 2.0), (Shape::cube(1024), 1.8)] {
        let name = format!("A/host time, bf16 {shape}");
        rows.push(Row::new(name, Method::HostTime(shape), Work::Latency, ratios(must, 2.8)));
    }
    for (cache, warm, targets) in [("warm", true, ratios(4.0, 10.0)), ("cold", false, ratios(0.45, 1.0))] {
        let name = format!("A/first result {}^3, {cache}", first_result::SIZE);
        rows.push(Row::new(name, Method::FirstResult { warm }, Work::Latency, targets));
    }
    rows.push(Row::new("A/size".into(), Method::Size, Work::Size, [11.0 * MIB, 5.7 * MIB].map(Target::Size)));
    let on_cpu = |case: String| Row::on_cpu(format!("A/cpu {case}"), parsed(&format!("gemm {case}")), [0.85, 1.0]);
    rows.extend(["f32", "f64"].map(|dtype| on_cpu(format!("{dtype} {}", Shape::cube(2048)))));
    rows
}
