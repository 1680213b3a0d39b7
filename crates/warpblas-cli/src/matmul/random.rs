//! `matmul --random`: a first run that needs no files.

use std::time::Duration;

use warpblas::{Element, Handle};
use warpblas_bench::{Fill, Gemm, Shape, Trial};

use crate::array::Dtype;
use crate::output::{duration, rate, say};
use crate::{Result, memory};

/// Calls are timed in ever longer runs, until one lasts this long.
const LONG_ENOUGH: Duration = Duration::from_millis(50);

pub fn run<T: Element>(blas: &Handle, n: usize, transposed: [bool; 2], explain: bool) -> Result<()> {
    let (dtype, shape) = (Dtype::of::<T>(), Shape { transposed, ..Shape::cube(n) });
    if blas.device().is_cpu() {
        let bytes = (n as u128).pow(2).saturating_mul(3 * dtype.bytes() as u128);
        memory::require(&format!("three {n}x{n} {dtype} matrices"), bytes)?;
    }
    let mut gemm = Gemm::<T>::new(blas, shape, Fill::Copies)?;
    if explain {
        super::explain(blas, dtype, &blas.explain(|blas| gemm.call(blas))?)?;
    }
    gemm.check(blas)?;

    let (mut multiply, mut calls) = (gemm.bind(blas)?, 1u32);
    let seconds = loop {
        let start = blas.record_event()?;
        (0..calls).try_for_each(|_| multiply())?;
        let elapsed = blas.record_event()?.elapsed_since(&start)?;
        if elapsed >= LONG_ENOUGH || calls >= 1 << 16 {
            break elapsed.as_secs_f64() / f64::from(calls);
        }
        calls *= 2;
    };
    let flops = shape.flops() * if dtype.is_complex() { 4.0 } else { 1.0 };
    let (device, time, rate) = (blas.device(), duration(seconds), rate(flops / seconds, "FLOP/s"));
    say(format_args!("{dtype} {shape} on {device}, {} engine: {time}, {rate}; a sample agrees with f64", blas.engine()))
}
