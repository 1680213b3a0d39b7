//! Section H: FP8 with block scales. Sizes are tokens x outputs x k.

use super::{MEMORY_LIMIT, Method, OnDevice, Row, Target, Work, copies_to_miss_the_cache, ratios};
use crate::direct;
use crate::trial::{GROUP_SIZES, Quantizing, ScaledLayer};

const OUTPUTS: usize = 7168;
/// The operations a second of an H100's tensor cores.
const PEAK: f64 = 1450e12;

pub fn rows() -> Vec<Row> {
    let mut rows = vec![layer(&[64], 16384, 0.95, 1.15)];
    rows.extend([2048, 16384].map(|k| layer(&[4096], k, 0.95, 1.15)));
    rows.extend([2048, 16384].map(|k| layer(&GROUP_SIZES, k, 1.0, 1.3)));
    rows.push(quantizing(8192));
    rows
}

fn layer(groups: &'static [usize], k: usize, must: f64, goal: f64) -> Row {
    let tokens: usize = groups.iter().sum();
    let (flops, bytes) = (2 * tokens * OUTPUTS * k, (groups.len() * OUTPUTS + tokens) * k + 2 * tokens * OUTPUTS);
    let (work, limit, copies) = match flops as f64 / PEAK > bytes as f64 / MEMORY_LIMIT {
        true => (Work::Flops(flops as f64), PEAK, 1),
        false => (Work::Bytes(bytes as f64), MEMORY_LIMIT, copies_to_miss_the_cache(bytes as f64)),
    };
    let layer = ScaledLayer { groups, outputs: OUTPUTS, k, copies };
    let peer: direct::Build = Box::new(move |blas, at| direct::block_scaled(blas, layer, at));
    let build = Box::new(move |blas: &_| layer.trial(blas));
    let method = Method::DeviceTime(OnDevice { build, has_engine_peer: false, direct_peers: vec![peer], forced: None });
    let suffix = if groups.len() > 1 { format!(", {} groups", groups.len()) } else { String::new() };
    let name = format!("H/matmul e4m3 {tokens}x{OUTPUTS}x{k}, block scales{suffix}");
    Row { limit: Some(limit), ..Row::new(name, method, work, ratios(must, goal)) }
}

fn quantizing(order: usize) -> Row {
    let build = Box::new(move |blas: &_| Quantizing::trial(blas, order));
    let method = Method::DeviceTime(OnDevice { build, has_engine_peer: false, direct_peers: Vec::new(), forced: None });
    let (name, bytes) =
        (format!("H/quantize bf16 to e4m3 {order}x{order}, 1x128 scales"), order * order * 3 + order * order / 32);
    Row {
        limit: Some(MEMORY_LIMIT),
        ..Row::new(name, method, Work::Bytes(bytes as f64), [2.3e12, 2.9e12].map(Target::Rate))
    }
}
