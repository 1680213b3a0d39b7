//! The time from a live context to the first result. Each sample needs a process that has loaded nothing.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use warpblas::{Device, Engine, Handle, Stream, bf16};

use super::measurement::{Measurement, Outcome, alternate};
use crate::Result;
use crate::trial::{Fill, Gemm, Shape, Trial};

pub const SIZE: usize = 4096;
/// Making a context takes far longer than what is timed.
const MOST_ROUNDS: usize = 3;

/// What the new process prints.
#[derive(Serialize, Deserialize)]
struct Sample {
    seconds: f64,
    kernels: Vec<String>,
}

/// With the driver's cache of compiled kernels empty, and then as that run left it.
pub fn measure(device: &Device, rounds: usize) -> Outcome<[Measurement; 2]> {
    let sides = alternate(rounds.min(MOST_ROUNDS), |is_ours| {
        let (engine, cache) = (if is_ours { Engine::Native } else { Engine::Cublas }, tempfile::tempdir()?);
        Ok([spawn(device, engine, cache.path())?, spawn(device, engine, cache.path())?])
    })?;
    Ok([0, 1].map(|run| {
        let [ours, peer] = sides.each_ref().map(|side| side.iter().map(|runs| runs[run].seconds).collect());
        let [kernels, peer_kernels] = sides.each_ref().map(|side| side[0][run].kernels.clone());
        Measurement { ours, peer, kernels, peer_kernels, ..Measurement::default() }
    }))
}

fn spawn(device: &Device, engine: Engine, cache: &Path) -> Result<Sample> {
    let child = Command::new(std::env::current_exe()?)
        .args(["first-result", &device.to_string(), &engine.to_string(), &SIZE.to_string()])
        .env("CUDA_CACHE_PATH", cache)
        .env_remove("CUDA_CACHE_DISABLE")
        .output()?;
    if !child.status.success() {
        let complaint = String::from_utf8_lossy(&child.stderr);
        return Err(format!("the {engine} process ended with {}: {}", child.status, complaint.trim()).into());
    }
    Ok(serde_json::from_slice(&child.stdout)?)
}

/// The line that the new process must print. The benchmark starts its own program again, with `first-result` and these
/// three arguments. Choosing the engine is timed, since that is what loads cuBLAS.
pub fn time_first_result(device: &str, engine: Engine, size: usize) -> Result<String> {
    let transfers = Handle::on_stream(Stream::new(&Device::open(device)?)?, Engine::Native)?;
    let mut gemm = Gemm::<bf16>::new(&transfers, Shape::cube(size), Fill::Uploads)?;
    let mut sample = None;
    gemm.check_with(&transfers, &mut |gemm| {
        transfers.synchronize()?;
        if warpblas::internal::compiled_kernels(transfers.device()) > 0 {
            return Err("a kernel was loaded before the clock started".into());
        }
        let start = Instant::now();
        let blas = transfers.with_engine(engine)?;
        gemm.call(&blas)?;
        blas.synchronize()?;
        let seconds = start.elapsed().as_secs_f64();
        sample = Some(Sample { seconds, kernels: blas.explain(|blas| gemm.call(blas))? });
        Ok(())
    })?;
    Ok(serde_json::to_string(&sample)?)
}
