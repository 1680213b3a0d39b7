//! Solves a dense system by conjugate gradients. The scalars never leave the device, so all the iterations are one graph.
//!
//! `cargo run --release --example conjugate_gradients [ORDER]`. `WARPBLAS_DEVICE` chooses the device.

use std::error::Error;
use std::time::Duration;

use warpblas::{Device, Engine, ErrorKind, Handle, Matrix, MatrixRef, Result, Vector};

/// The condition number is under 9, so each iteration at least halves the bound on the error.
const ITERATIONS: usize = 32;
const TOLERANCE: f64 = 1e-8;

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::current()?;
    let order = match std::env::args().nth(1) {
        Some(text) => {
            text.parse().ok().filter(|order| (64..=1 << 15).contains(order)).ok_or("the order is from 64 to 32768")?
        }
        None if device.raw_context().is_some() => 4096,
        None => 96,
    };
    run(&device, order)
}

fn run(device: &Device, n: usize) -> Result<(), Box<dyn Error>> {
    // The correlations of a first-order autoregressive process, and a right-hand side with every frequency in it.
    let a: Vec<f64> = (0..n * n).map(|index| 0.5f64.powi((index / n).abs_diff(index % n) as i32)).collect();
    let b: Vec<f64> = (0..n).map(|i| ((i * i) as f64).sin()).collect();
    println!("order {n}, {ITERATIONS} iterations, on {}", device.model());

    for engine in [Engine::Native, Engine::Cublas] {
        let blas = match Handle::new(device)?.with_engine(engine) {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported) => {
                println!("{engine}: not run: {error}");
                continue;
            }
            blas => blas?,
        };
        let (x, time) = solve(&blas, &Matrix::from_col_major(&blas, n, n, &a)?, &Vector::from_slice(&blas, &b)?)?;

        let dot = |u: &[f64], v: &[f64]| u.iter().zip(v).map(|(u, v)| u * v).sum::<f64>();
        let r: Vec<f64> = a.chunks(n).zip(&b).map(|(row, b)| b - dot(row, &x)).collect();
        let residual = (dot(&r, &r) / dot(&b, &b)).sqrt();
        println!("{engine}: {time:.2?}, relative residual {residual:.1e}");
        if residual.is_nan() || residual > TOLERANCE {
            return Err(format!("the residual is over {TOLERANCE:e}").into());
        }
    }
    Ok(())
}

/// The solution of `a x = b`, and the time of one replay.
fn solve(blas: &Handle, a: &Matrix<f64>, b: &Vector<f64>) -> Result<(Vec<f64>, Duration)> {
    let zeros = |len| Vector::<f64>::zeros(blas, len);
    let n = b.len();
    let (mut x, mut r, mut p, mut ap) = (zeros(n)?, zeros(n)?, zeros(n)?, zeros(n)?);
    let (mut rr, mut next_rr, mut pap, mut step) = (zeros(1)?, zeros(1)?, zeros(1)?, zeros(1)?);

    let graph = blas.capture(|blas| {
        blas.axpby(0.0, b, 0.0, &mut x)?;
        blas.copy(b, &mut r)?;
        blas.copy(b, &mut p)?;
        blas.dot_into(&r, &r, rr.view_mut().element(0)?)?;
        for _ in 0..ITERATIONS {
            blas.symv(1.0, a.lower().symmetric(), &p, 0.0, &mut ap)?;
            blas.dot_into(&p, &ap, pap.view_mut().element(0)?)?;
            divide(blas, &rr, &pap, &mut step)?;
            blas.axpy(step.view().element(0)?, &p, &mut x)?;
            blas.scal(-1.0, &mut step)?;
            blas.axpy(step.view().element(0)?, &ap, &mut r)?;

            blas.dot_into(&r, &r, next_rr.view_mut().element(0)?)?;
            divide(blas, &next_rr, &rr, &mut step)?;
            blas.axpby(1.0, &r, step.view().element(0)?, &mut p)?;
            std::mem::swap(&mut rr, &mut next_rr);
        }
        Ok(())
    })?;

    // The first replay also uploads the graph.
    blas.replay(&graph)?;
    let start = blas.record_event()?;
    blas.replay(&graph)?;
    let time = blas.record_event()?.elapsed_since(&start)?;
    Ok((x.to_vec(blas)?, time))
}

/// A quotient of two scalars on the device is a triangular solve of order 1.
fn divide(blas: &Handle, dividend: &Vector<f64>, divisor: &Vector<f64>, quotient: &mut Vector<f64>) -> Result<()> {
    blas.copy(dividend, &mut *quotient)?;
    blas.trsv(MatrixRef::from(divisor).lower(), quotient)
}

#[test]
fn it_converges_on_the_cpu_and_the_emulator() -> Result<(), Box<dyn Error>> {
    run(&Device::cpu(), 96)?;
    if cfg!(feature = "emulator") { run(&Device::open("emu:sm90")?, 64) } else { Ok(()) }
}
