//! Finds each query's nearest neighbours among a file of embeddings, exactly, by cosine similarity.
//!
//! `cargo run --release --example nearest_neighbours CORPUS.npy QUERIES.npy [K]`. Each file has an embedding in each
//! row, and both are `float32` or both `float16`. A line is printed for each query, with the rows and similarities of its
//! K neighbours, the nearest first. `WARPBLAS_DEVICE` chooses the device.

mod npy;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use rayon::prelude::*;
use warpblas::{Device, Factor, Handle, Matrix, MemoryKind, Result, Storable, Vector, f16};

use self::npy::Npy;

/// A batch has as many queries as give this many similarities, up to a limit.
const SCORES_IN_BATCH: usize = 64 << 20;
const MOST_IN_BATCH: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Neighbour {
    row: usize,
    similarity: f32,
}

/// Embeddings on the device, as the file has them, and what scales each to a length of one.
struct Embeddings<T> {
    rows: Matrix<T>,
    scales: Vector<f32>,
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (corpus, queries, k) = match &arguments[..] {
        [corpus, queries] => (corpus, queries, 10),
        [corpus, queries, k] => (corpus, queries, k.to_string_lossy().parse().map_err(|_| "K must be a number")?),
        _ => return Err("the arguments are CORPUS.npy QUERIES.npy [K]".into()),
    };
    let blas = Handle::new(&Device::current()?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for nearest in search_files(&blas, corpus.as_ref(), queries.as_ref(), k, MOST_IN_BATCH)? {
        let entries: Vec<_> = nearest.iter().map(|found| format!("{}:{:.5}", found.row, found.similarity)).collect();
        writeln!(out, "{}", entries.join(" "))?;
    }
    Ok(out.flush()?)
}

fn search_files(
    blas: &Handle,
    corpus: &Path,
    queries: &Path,
    k: usize,
    most_in_batch: usize,
) -> Result<Vec<Vec<Neighbour>>, Box<dyn Error>> {
    let (corpus, queries) = (Npy::open(corpus)?, Npy::open(queries)?);
    if corpus.cols != queries.cols {
        return Err(format!("the corpus has {} dimensions, and the queries have {}", corpus.cols, queries.cols).into());
    }
    if !(1..=corpus.rows).contains(&k) {
        return Err(format!("K is {k}; it must be from 1 to the corpus's {} rows", corpus.rows).into());
    }
    let batch = (SCORES_IN_BATCH / corpus.rows).min(queries.rows).clamp(1, most_in_batch);
    Ok(match corpus.element {
        "f16" => search::<f16>(blas, &load(blas, corpus)?, &load(blas, queries)?, k, batch)?,
        _ => search::<f32>(blas, &load(blas, corpus)?, &load(blas, queries)?, k, batch)?,
    })
}

fn load<T: Storable + Into<f32>>(blas: &Handle, mut file: Npy) -> Result<Embeddings<T>, Box<dyn Error>> {
    let elements = file.read::<T>()?;
    let square = |embedding: &[T]| embedding.iter().map(|&element| element.into().powi(2)).sum();
    let squares: Vec<f32> = elements.par_chunks(file.cols).map(square).collect();
    if let Some(row) = squares.iter().position(|square| !square.is_normal()) {
        let (path, length) = (file.path.display(), squares[row].sqrt());
        return Err(format!("{path}: row {row} has no direction, as its length is {length}").into());
    }
    let scales = Vector::from_slice(blas, &squares.iter().map(|square| square.sqrt().recip()).collect::<Vec<_>>())?;
    Ok(Embeddings { rows: Matrix::from_row_major(blas, file.rows, file.cols, &elements)?, scales })
}

/// The device computes and sends one batch's similarities while the host ranks those of the batch before.
fn search<T: Factor<T, f32, Sum = f32>>(
    blas: &Handle,
    corpus: &Embeddings<T>,
    queries: &Embeddings<T>,
    k: usize,
    batch: usize,
) -> Result<Vec<Vec<Neighbour>>> {
    let (start, size, count) = (Instant::now(), corpus.rows.rows(), queries.rows.rows());
    // These lie column by column, so each query's similarities are side by side.
    let scores_in = |kind| Matrix::<f32>::zeros_in(blas, size, batch, kind);
    let mut scores = scores_in(MemoryKind::Device)?;
    let (mut arriving, mut arrived) = (scores_in(MemoryKind::Pinned)?, scores_in(MemoryKind::Pinned)?);

    let (mut found, mut unranked) = (Vec::new(), 0);
    for first in (0..count).step_by(batch) {
        let rows = first..count.min(first + batch);
        let mut scores = scores.view_mut().block(.., ..rows.len())?;
        blas.matmul(&corpus.rows, queries.rows.block(rows.clone(), ..)?.t())
            .scale_a(&corpus.scales)
            .scale_b(queries.scales.view().slice(rows.clone())?)
            .store(&mut scores)?;
        blas.copy(&scores, arriving.view_mut().block(.., ..rows.len())?)?;

        found.extend(rank(&arrived.host()?[..unranked * size], size, k));
        (arriving, arrived, unranked) = (arrived, arriving, rows.len());
    }
    found.extend(rank(&arrived.host()?[..unranked * size], size, k));
    eprintln!("{count} queries among {size} embeddings in {:.2?}, on {}", start.elapsed(), blas.device().model());
    Ok(found)
}

/// The `k` best of each run of `size` similarities, found on all cores.
fn rank(scores: &[f32], size: usize, k: usize) -> Vec<Vec<Neighbour>> {
    scores.par_chunks(size).map(|run| best(run, k)).collect()
}

/// The largest first, and of equal ones the earliest.
fn best(scores: &[f32], k: usize) -> Vec<Neighbour> {
    let (mut best, mut bar) = (Vec::<Neighbour>::with_capacity(k + 1), f32::NEG_INFINITY);
    for (row, &similarity) in scores.iter().enumerate() {
        if similarity > bar {
            best.insert(best.partition_point(|kept| kept.similarity >= similarity), Neighbour { row, similarity });
            best.truncate(k);
            bar = best.get(k - 1).map_or(bar, |last| last.similarity);
        }
    }
    best
}
