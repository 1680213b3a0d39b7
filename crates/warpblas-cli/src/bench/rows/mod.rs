//! What is measured, and the figures that it should reach on an H100. A section is a function that lists rows.

mod every_product;
mod first_product;
mod other_routines;

use serde::Serialize;
use warpblas::{Element, Handle};

use super::measurement::Outcome;
use crate::Result;
use crate::trial::{Shape, Trial};

pub const MIB: f64 = (1 << 20) as f64;
/// The bytes per second of an H100's memory.
const MEMORY_LIMIT: f64 = 3.2e12;

pub fn all() -> Vec<Row> {
    [first_product::rows(), every_product::rows(), other_routines::rows(|size| size)].into_iter().flatten().collect()
}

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

/// Makes a trial with so many copies of its operands.
pub type Build = Box<dyn Fn(&Handle, usize) -> Result<Box<dyn Trial>>>;

pub enum Method {
    DeviceTime { build: Build, copies: usize, has_peer: bool },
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
    /// The least that must be read and written.
    Bytes(f64),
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
    /// At least this many bytes a second are moved.
    Rate(f64),
    RatioOrRate(f64, f64),
    /// The size is at most this many bytes.
    Size(f64),
}

impl Row {
    fn new(name: String, method: Method, work: Work, [must, goal]: [Target; 2]) -> Self {
        Self { name, method, work, limit: None, must, goal }
    }

    /// A row that times a routine in `T` on the GPU. If it must only reach a rate, it needs no peer.
    fn on_device<T: Element>(name: String, build: Build, work: Work, targets: [Target; 2]) -> Self {
        // The tensor cores' rates: f32 has that of TF32.
        let (limit, copies) = match (work, size_of::<T>().min(size_of::<T::Real>())) {
            (Work::Flops(_), 2) => (Some(790e12), 1),
            (Work::Flops(_), 4) => (Some(400e12), 1),
            (Work::Flops(_), _) => (Some(60e12), 1),
            (Work::Bytes(bytes), _) => (Some(MEMORY_LIMIT), copies_to_miss_the_cache(bytes)),
            (Work::Latency | Work::Size, _) => (None, 1),
        };
        let method = Method::DeviceTime { build, copies, has_peer: !matches!(targets[0], Target::Rate(_)) };
        Self { limit, ..Self::new(name, method, work, targets) }
    }
}

/// Operands of over 1 MiB rotate through four times an H100's L2 cache.
fn copies_to_miss_the_cache(bytes: f64) -> usize {
    if bytes > MIB { ((200.0 * MIB / bytes).ceil() as usize).max(2) } else { 1 }
}

/// A must and a goal.
fn ratios(must: f64, goal: f64) -> [Target; 2] {
    [must, goal].map(Target::Ratio)
}
