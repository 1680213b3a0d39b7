//! Which calls go through the tile runtime. The rates are those of an H100 beside 16 cores of a Xeon.

use warpblas::Device;
use warpblas::c_support::{Rule, Workload, cpu_threads};
use warpblas::tiles::Runtime;

/// Enough for the full rate, and little enough to leave a GPU to its other users.
pub const MEMORY: usize = 4 << 30;
/// Operations a second of one CPU thread, in `f64`.
const CPU_RATE: f64 = 30e9;
/// The share of that rate which a factorisation reaches, and the seconds that each of its pivots costs a GPU.
const FACTORING_SHARE: f64 = 0.5;
const PIVOT: f64 = 4e-6;
/// Bytes a second between ordinary memory and a GPU: through the runtime, and by the driver's own copies.
const STAGED_RATE: f64 = 25e9;
const DRIVER_RATE: f64 = 6e9;
/// Seconds to start and end a scope, and to start the driver and load the first kernels.
const SCOPE: f64 = 3e-3;
const OPENING: f64 = 0.5;

/// The GPUs get what they finish sooner than the CPU. They are not opened until that would have saved as much time as
/// opening them takes, so no program loses more than that once.
pub fn beside_the_cpu() -> Rule {
    let saving = |call: &Workload, gpus: &[Device]| {
        let cpu_rate = CPU_RATE * cpu_threads() as f64 * if call.is_double { 1.0 } else { 2.0 };
        let on_cpu = call.operations / cpu_rate / if call.pivots > 0 { FACTORING_SHARE } else { 1.0 };
        let on_gpus = gpus.iter().map(|gpu| call.operations / gpu_rate(gpu, call.is_double)).reduce(f64::min);
        // A factorisation has a scope for each direction, and waits for each pivot in turn.
        let waits = if call.pivots > 0 { 2.0 * SCOPE + PIVOT * call.pivots as f64 } else { SCOPE };
        on_cpu - (waits + call.bytes / STAGED_RATE + on_gpus.unwrap_or(0.0))
    };
    Rule { saving, opening: OPENING, open: Box::new(|| Ok(within_bounds(Runtime::new()?))) }
}

/// A runtime that takes no more than [`MEMORY`] of a GPU for its tiles, and keeps little more between calls.
pub fn within_bounds(runtime: Runtime) -> Runtime {
    for gpu in runtime.devices() {
        gpu.set_cache_limit(gpu.total_memory().map_or(0, |total| total / 8).min(MEMORY + MEMORY / 4));
    }
    runtime.with_memory(MEMORY)
}

/// With a GPU named: the runtime gets what it copies sooner than the driver, and so all that might not fit.
pub fn on(gpu: Device) -> Rule {
    let saving = |call: &Workload, _: &[Device]| call.bytes / DRIVER_RATE - (SCOPE + call.bytes / STAGED_RATE);
    Rule { saving, opening: 0.0, open: Box::new(move || Ok(within_bounds(Runtime::on([gpu.clone()])))) }
}

/// A cautious guess at operations a second. GPUs for graphics have a 64th of their `f32` rate in `f64`.
fn gpu_rate(gpu: &Device, is_double: bool) -> f64 {
    let is_slow = is_double && !matches!(gpu.compute_capability(), Some((8 | 9, 0) | (10, 0)));
    f64::from(gpu.multiprocessors().unwrap_or(1)) * if is_slow { 5e9 } else { 150e9 }
}
