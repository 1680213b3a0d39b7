//! Gaussian-process regression whose kernel matrix is four times the memory that the device may use.
//!
//! It learns a known function from noisy samples, and checks the predictive mean and variance against that function.
//!
//! `cargo run --release --example gaussian_process [SAMPLES]`. `WARPBLAS_DEVICE` chooses the devices.

use std::error::Error;
use std::f64::consts::TAU;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use warpblas::tiles::{Report, Runtime};
use warpblas::{Layout, MatrixMut, Result, Side, VectorMut};

const LENGTH_SCALE: f64 = 0.5;
/// The standard deviation of each sample's error.
const NOISE: f64 = 0.1;

type Point = [f64; 2];

/// What the model expects of the function at some points.
struct Prediction {
    mean: Vec<f64>,
    variance: Vec<f64>,
    report: Report,
}

fn truth([x, y]: Point) -> f64 {
    (3.0 * x).sin() * (2.0 * y).cos()
}

/// The prior covariance of the function's values at two points.
fn kernel(p: Point, q: Point) -> f64 {
    (-((p[0] - q[0]).powi(2) + (p[1] - q[1]).powi(2)) / (2.0 * LENGTH_SCALE.powi(2))).exp()
}

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new()?;
    let samples = match std::env::args().nth(1) {
        Some(text) => {
            text.parse().ok().filter(|n| (512..=1 << 17).contains(n)).ok_or("the samples are from 512 to 131072")?
        }
        None if runtime.devices().iter().any(|device| device.raw_context().is_some()) => 32768,
        None => 2048,
    };
    run(runtime, samples)
}

fn run(runtime: Runtime, n: usize) -> Result<(), Box<dyn Error>> {
    let (points, values) = sample(n, 1);
    let (targets, _) = sample(n / 32, 2);
    let matrix_bytes = n * n * size_of::<f64>();
    let runtime = runtime.with_memory(matrix_bytes / 4);
    let mib = |bytes: usize| bytes as f64 / f64::from(1 << 20);
    println!("{n} samples, a kernel matrix of {:.1} MiB", mib(matrix_bytes));

    let Prediction { mean, variance, report } = predict(&runtime, &points, &values, &targets)?;
    println!("factored and solved in {:.2?}", report.elapsed());
    for (device, counts) in report.workers() {
        let (peak, uploaded) = (mib(counts.peak_bytes), mib(counts.bytes_uploaded as usize));
        println!("{}: {} tasks, at most {peak:.1} MiB held, {uploaded:.1} MiB uploaded", device.model(), counts.tasks);
    }
    if report.workers().any(|(_, counts)| counts.peak_bytes > matrix_bytes / 4) {
        return Err("a device went over its budget".into());
    }

    // The mean should beat any one sample, and be off by about what the variance says: no more, and not far less.
    let errors: Vec<f64> = targets.iter().zip(&mean).map(|(&target, mean)| mean - truth(target)).collect();
    let average = |sum: f64| (sum / targets.len() as f64).sqrt();
    let (actual, predicted) = (average(errors.iter().map(|e| e * e).sum()), average(variance.iter().sum()));
    println!("at {} other points, the error is {actual:.2e} and was predicted as {predicted:.2e}", targets.len());
    let is_covered = errors.iter().zip(&variance).all(|(error, variance)| error.abs() < 5.0 * variance.sqrt());
    if is_covered && actual < NOISE / 2.0 && predicted < 2.0 * actual {
        return Ok(());
    }
    Err("the prediction does not fit the function".into())
}

/// With `K + noise² I = L Lᵀ`, and `V = L⁻¹ K*` for the targets' covariances `K*` with the samples, the mean is
/// `Vᵀ L⁻¹ values` and the covariance is `K** - Vᵀ V`.
fn predict(runtime: &Runtime, points: &[Point], values: &[f64], targets: &[Point]) -> Result<Prediction> {
    let (n, m) = (points.len(), targets.len());
    let mut k = covariances(points, points, true);
    k.iter_mut().step_by(n + 1).for_each(|diagonal| *diagonal += NOISE * NOISE);
    let (mut cross, mut covariance) = (covariances(points, targets, false), covariances(targets, targets, true));
    let (mut values, mut mean) = (values.to_vec(), vec![0.0; m]);

    let report = runtime.scope(|scope| {
        let matrix = |elements, rows, cols| MatrixMut::from_slice(elements, Layout::col_major(rows, cols));
        let l = scope.output("K", matrix(&mut k, n, n)?.lower())?;
        let v = scope.output("K*", matrix(&mut cross, n, m)?)?;
        let covariance = scope.output("K**", matrix(&mut covariance, m, m)?.lower())?;
        let z = scope.output("values", VectorMut::from_slice(&mut values))?;
        let mean = scope.output("mean", VectorMut::from_slice(&mut mean))?;

        scope.cholesky(l)?;
        scope.trsm(Side::Left, 1.0, l, v)?;
        scope.trsv(l, z)?;
        scope.gemv(1.0, v.t(), z, 0.0, mean)?;
        scope.syrk(-1.0, v.t(), 1.0, covariance)
    })?;
    Ok(Prediction { mean, variance: covariance.into_iter().step_by(m + 1).collect(), report })
}

/// The kernel of each pair, column by column, computed on all cores. The pages that `only_lower` skips take no memory.
fn covariances(rows: &[Point], cols: &[Point], only_lower: bool) -> Vec<f64> {
    let mut matrix = vec![0.0; rows.len() * cols.len()];
    matrix.par_chunks_mut(rows.len()).enumerate().for_each(|(j, column)| {
        let first = if only_lower { j } else { 0 };
        (first..rows.len()).for_each(|i| column[i] = kernel(rows[i], cols[j]));
    });
    matrix
}

/// Points of a square, and the function there with normal noise.
fn sample(count: usize, seed: u64) -> (Vec<Point>, Vec<f64>) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let draw = |_| {
        let [x, y, radius, angle]: [f64; 4] = rng.random();
        let (point, normal) = ([2.0 * x - 1.0, 2.0 * y - 1.0], (-2.0 * (-radius).ln_1p()).sqrt() * (TAU * angle).cos());
        (point, truth(point) + NOISE * normal)
    };
    (0..count).map(draw).unzip()
}

#[test]
fn it_learns_the_function_within_the_budget() -> Result<(), Box<dyn Error>> {
    run(Runtime::open("cpu")?, 1024)
}

/// Conditions on one sample after another, which needs no factorisation.
#[test]
fn it_agrees_with_the_definition() -> Result<()> {
    let (n, all) = (70, 75);
    let ((points, values), mut means) = (sample(all, 3), vec![0.0; all]);
    let mut joint = covariances(&points, &points, false);
    for s in 0..n {
        let (shared, surprise) = (joint[s * all..][..all].to_vec(), values[s] - means[s]);
        for (j, column) in joint.chunks_mut(all).enumerate() {
            let gain = shared[j] / (shared[s] + NOISE * NOISE);
            means[j] += gain * surprise;
            column.iter_mut().zip(&shared).for_each(|(covariance, shared)| *covariance -= gain * shared);
        }
    }
    for device in ["cpu"].into_iter().chain(cfg!(feature = "emulator").then_some("emu:sm90")) {
        let runtime = Runtime::open(device)?.with_tile_size(32);
        let Prediction { mean, variance, .. } = predict(&runtime, &points[..n], &values[..n], &points[n..])?;
        for (target, j) in (n..all).enumerate() {
            assert!((mean[target] - means[j]).abs() < 1e-10, "{device}: {mean:?}");
            assert!((variance[target] - joint[j * all + j]).abs() < 1e-10, "{device}: {variance:?}");
        }
    }
    Ok(())
}
