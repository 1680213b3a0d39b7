//! What is measured, and the figures that it should reach on an H100. A section is a function that lists rows.

mod block_scaled;
mod every_product;
mod factorisations;
mod first_product;
mod host_memory;
mod other_routines;
mod residues;
mod weights;

use serde::{Deserialize, Serialize};
use warpblas::{Handle, MathMode};
use warpblas_core::DType;

use super::direct;
use crate::Result;
use crate::trial::case::{Flag, Form, Layer};
use crate::trial::{Case, Extended, Shape, Trial};

pub const MIB: f64 = (1 << 20) as f64;
/// The bytes per second of an H100's memory.
const MEMORY_LIMIT: f64 = 3.2e12;
/// Four times an H100's L2 cache.
const OUT_OF_CACHE: f64 = 200.0 * MIB;
/// No more copies of a call's operands are made once they take this many bytes.
const MOST_HELD: usize = 2 << 30;
/// The must and the goal of the CPU in all but gemm.
pub const CPU_TARGETS: [f64; 2] = [0.7, 1.0];
/// The must and the goal of a call that is no row.
pub const FLOOR: [f64; 2] = [0.6, 1.0];

pub fn all() -> Vec<Row> {
    let sections = [
        ("Large 16-bit products, the cost of a call, and the CPU", first_product::rows()),
        ("Other products", every_product::rows()),
        ("Level 3", other_routines::level3()),
        ("Level 2", other_routines::level2()),
        ("Level 1", other_routines::level1()),
        ("Other routines on the CPU", other_routines::on_cpu()),
        ("Matrices in host memory, and Cholesky", host_memory::rows()),
        ("Factorisations", factorisations::rows()),
        ("Quantised products", block_scaled::rows().into_iter().chain(weights::rows()).collect()),
        ("f64 on the INT8 tensor cores", residues::rows()),
    ];
    sections.into_iter().flat_map(|(section, rows)| rows.into_iter().map(move |row| Row { section, ..row })).collect()
}

pub struct Row {
    /// That of a listed row starts with the letter of its section.
    pub name: String,
    /// The title of its table.
    pub section: &'static str,
    pub method: Method,
    pub work: Work,
    /// The rate that an H100 cannot pass.
    pub limit: Option<f64>,
    pub must: Target,
    pub goal: Target,
    /// Whether it meets neither unless our error is at most the peer's, times the factor.
    pub bounds_error: bool,
    pub error_factor: f64,
}

pub type Build = Box<dyn Fn(&Handle) -> Result<Box<dyn Trial>>>;

pub struct OnDevice {
    pub build: Build,
    /// Whether the cuBLAS engine is a peer.
    pub has_engine_peer: bool,
    /// More peers. The fastest of all counts.
    pub direct_peers: Vec<direct::Build>,
    /// Our side must run a kernel whose name contains this.
    pub forced: Option<&'static str>,
}

pub enum Method {
    DeviceTime(OnDevice),
    HostTime(Shape),
    FirstResult {
        warm: bool,
    },
    Size,
    Cpu(Case),
    /// It sets up both sides, and times whole calls on the host.
    Whole(super::host_memory::Measure),
    Factorisation(super::factor::Problem),
}

/// What one call does, which turns its time into a rate.
#[derive(Clone, Copy, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Serialize, Deserialize)]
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
        Self { name, section: "Calls", method, work, limit: None, must, goal, bounds_error: false, error_factor: 1.0 }
    }

    /// A call that is held to the floor alone.
    pub fn unlisted(case: Case) -> Self {
        let row = Self::on_device(case.to_string(), case.clone(), FLOOR.map(Target::Ratio));
        let Some(layer) = case.layer else { return row };
        // As in PyTorch, a layer with a bias goes to cuBLASLt and one without to cuBLAS.
        let [m, n, k] = [0, 1, 2].map(|index| case.sizes[index]);
        let shape = Shape { m, n, k, transposed: [Flag::TransA, Flag::TransB].map(|flag| case.letter(flag) != 'N') };
        let weight_bytes = (m * k * case.dtype.bytes()) as f64;
        let kind = Extended::Layer(layer, (OUT_OF_CACHE / weight_bytes.max(MIB)).ceil() as usize);
        let lt: direct::Build = Box::new(move |blas, at| direct::matmul(blas, kind, shape, at));
        let (build, has_engine_peer) = (Box::new(move |blas: &_| kind.trial(blas, shape)), layer == Layer::PLAIN);
        let direct_peers = if has_engine_peer { Vec::new() } else { vec![lt] };
        Self { method: Method::DeviceTime(OnDevice { build, has_engine_peer, direct_peers, forced: None }), ..row }
    }

    /// A row that times a call on the CPU, beside OpenBLAS.
    pub fn on_cpu(name: String, case: Case, targets: [f64; 2]) -> Self {
        let work = if case.routine.form.is_level3() { Work::Flops(case.flops()) } else { Work::Bytes(case.bytes()) };
        Self::new(name, Method::Cpu(case), work, targets.map(Target::Ratio))
    }

    fn listed(name: String, case: &str, targets: [Target; 2]) -> Self {
        Self::on_device(name, parsed(case), targets)
    }

    /// A row that times a call on the GPU. If it must only reach a rate, it needs no peer.
    fn on_device(name: String, case: Case, targets: [Target; 2]) -> Self {
        let (flops, bytes) = (case.flops(), case.bytes());
        let (work, limit, copies) = if flops / peak(&case) > 0.6 * bytes / MEMORY_LIMIT {
            (Work::Flops(flops), (case.math != MathMode::Pedantic).then(|| peak(&case)), 1)
        } else if bytes > MIB {
            // Increments and padding make a copy larger than what is moved.
            let held = case.places().iter().map(|place| place.len() * case.dtype.bytes()).sum::<usize>();
            (Work::Bytes(bytes), Some(MEMORY_LIMIT), copies_to_miss_the_cache(bytes).min(MOST_HELD / held + 1))
        } else {
            (Work::Latency, None, 1)
        };
        let mut direct_peers: Vec<direct::Build> = Vec::new();
        if case.routine.form == Form::Trmm && case.math == MathMode::Default {
            let case = case.clone();
            direct_peers.push(Box::new(move |blas, _| direct::separate_trmm(blas, &case)));
        }
        let (build, has_engine_peer) =
            (Box::new(move |blas: &_| case.trial(blas, copies)), !matches!(targets[0], Target::Rate(_)));
        let method = Method::DeviceTime(OnDevice { build, has_engine_peer, direct_peers, forced: None });
        Self { limit, ..Self::new(name, method, work, targets) }
    }
}

fn parsed(case: &str) -> Case {
    case.parse().expect("the rows are valid cases")
}

/// The operations a second of an H100's tensor cores. `f32` has those of TF32.
pub fn peak(case: &Case) -> f64 {
    match case.dtype {
        DType::F32 | DType::C32 => 400e12,
        DType::F64 | DType::C64 => 60e12,
        _ => 790e12,
    }
}

/// Operands of over 1 MiB rotate.
fn copies_to_miss_the_cache(bytes: f64) -> usize {
    ((OUT_OF_CACHE / bytes).ceil() as usize).max(2)
}

/// A must and a goal.
fn ratios(must: f64, goal: f64) -> [Target; 2] {
    [must, goal].map(Target::Ratio)
}
