//! What is measured, and the figures that it should reach on an H100.

use serde::Serialize;
use warpblas::{Element, Handle, Real, bf16, f16};

use super::measurement::Outcome;
use super::{cpu, first_result};
use crate::Result;
use crate::trial::{Fill, Gemm, Shape, Trial};

pub const MIB: f64 = (1 << 20) as f64;
/// What an H100's tensor cores can do in the 16-bit types, in operations per second.
const HALF_LIMIT: f64 = 790e12;

pub struct Row {
    /// It starts with the letter of its section.
    pub name: String,
    pub method: Method,
    pub work: Work,
    /// The rate that an H100 cannot pass.
    pub limit: Option<f64>,
    pub must: Target,
    pub goal: Target,
}

/// Makes a trial's operands.
pub type Build = Box<dyn Fn(&Handle) -> Result<Box<dyn Trial>>>;

pub enum Method {
    DeviceTime(Build),
    HostTime(Shape),
    FirstResult { warm: bool },
    Size,
    Cpu(fn(Shape, usize) -> Outcome, Shape),
}

/// What one call does, which turns its time into a rate.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Flops(f64),
    /// The time itself is the figure.
    Latency,
    /// The samples are bytes, and not seconds.
    Size,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The peer's time over ours is at least this.
    Ratio(f64),
    /// The size is at most this many bytes.
    Size(f64),
}

impl Row {
    fn new(name: String, method: Method, work: Work, ratios: [f64; 2]) -> Self {
        let [must, goal] = ratios.map(Target::Ratio);
        Self { name, method, work, limit: None, must, goal }
    }
}

pub fn all() -> Vec<Row> {
    first_product()
}

/// Section A.
fn first_product() -> Vec<Row> {
    let transposes = [[false, false], [false, true], [true, false], [true, true]];
    let shapes = (transposes.map(|transposed| Shape { transposed, ..Shape::cube(4096) }).into_iter())
        .chain([Shape::cube(8192), Shape { m: 14336, n: 2048, ..Shape::cube(4096) }]);
    let mut rows: Vec<_> = shapes.clone().map(half_product::<bf16>).chain(shapes.map(half_product::<f16>)).collect();

    let tiny = Shape::cube(32);
    rows.push(Row::new(format!("A/host time, bf16 {tiny}"), Method::HostTime(tiny), Work::Latency, [2.0, 2.8]));
    for (cache, warm, ratios) in [("warm", true, [4.0, 10.0]), ("cold", false, [0.45, 1.0])] {
        let name = format!("A/first result {}^3, {cache}", first_result::SIZE);
        rows.push(Row::new(name, Method::FirstResult { warm }, Work::Latency, ratios));
    }
    let [must, goal] = [11.0, 5.7].map(|mebibytes| Target::Size(mebibytes * MIB));
    rows.push(Row { name: "A/size".into(), method: Method::Size, work: Work::Size, limit: None, must, goal });
    rows.extend([cpu_product::<f32>(Shape::cube(2048)), cpu_product::<f64>(Shape::cube(2048))]);
    rows
}

fn half_product<T: Element>(shape: Shape) -> Row {
    let method = Method::DeviceTime(Box::new(move |blas| Ok(Box::new(Gemm::<T>::new(blas, shape, Fill::Copies)?))));
    let row = Row::new(format!("A/gemm {} {shape}", T::NAME), method, Work::Flops(shape.flops()), [0.97, 1.05]);
    Row { limit: Some(HALF_LIMIT), ..row }
}

fn cpu_product<T: Real>(shape: Shape) -> Row {
    let method = Method::Cpu(cpu::measure::<T>, shape);
    Row::new(format!("A/cpu {} {shape}", T::NAME), method, Work::Flops(shape.flops()), [0.85, 1.0])
}
