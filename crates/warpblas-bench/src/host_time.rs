//! The time that the host spends queueing a call. The peer is cuBLAS called directly, with nothing of ours around it.

use std::time::{Duration, Instant};

use warpblas::{Handle, bf16};

use super::direct::{self, Arguments, Cublas};
use super::measurement::{Measurement, Missing, Outcome, alternate};
use crate::Result;
use crate::trial::{Fill, Gemm, Shape, Trial};

/// So few calls between waits that none has to wait for room in the queue.
const BURST: usize = 64;
const BURSTS_PER_TURN: usize = 16;

pub fn measure(blas: &Handle, shape: Shape, rounds: usize) -> Outcome {
    let mut gemm = Gemm::<bf16>::new(blas, shape, Fill::Uploads)?;
    let cublas = Cublas::new(blas)?;
    gemm.check(blas)?;
    gemm.check_with(blas, &mut |gemm| time_peer(blas, &cublas, gemm).map(drop)).map_err(Missing::of_peer)?;
    time_turn(blas, gemm.bind(blas)?)?;
    let [ours, peer] = alternate(rounds, |is_ours| {
        Ok(if is_ours { time_turn(blas, gemm.bind(blas)?)? } else { time_peer(blas, &cublas, &mut gemm)? })
    })?;
    let kernels = blas.explain(|blas| gemm.call(blas))?;
    Ok(Measurement { ours, peer, kernels, peer_kernels: vec!["cublasGemmEx".into()], ..Measurement::default() })
}

/// The seconds per call, without the waits.
fn time_turn<E: Into<Box<dyn std::error::Error>>>(
    blas: &Handle,
    mut call: impl FnMut() -> Result<(), E>,
) -> Result<f64> {
    let mut total = Duration::ZERO;
    for _ in 0..BURSTS_PER_TURN {
        let start = Instant::now();
        (0..BURST).try_for_each(|_| call()).map_err(Into::into)?;
        total += start.elapsed();
        // Our handle does not know of the peer's calls, so the wait is for an event behind them.
        blas.record_event()?.synchronize()?;
    }
    Ok(total.as_secs_f64() / (BURST * BURSTS_PER_TURN) as f64)
}

fn time_peer(blas: &Handle, cublas: &Cublas, gemm: &mut Gemm<bf16>) -> Result<f64> {
    let (arguments, at) = (Arguments::of(gemm.shape)?, gemm.addresses());
    let stream = blas.stream().as_raw().ok_or("cuBLAS needs a GPU")?;
    // SAFETY: the operands have this shape, all their work is on this stream, and the turn ends with a wait.
    cublas.context.run(|| unsafe {
        let (function, handle) = (cublas.function("cublasGemmEx")?, cublas.on(stream)?);
        time_turn(blas, || direct::multiply(function, handle, arguments, at, false))
    })
}
