//! `warpblas solve --mpi`: a square system, by Cholesky if it is positive definite and otherwise by LU.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

use warpblas::{Complex, ErrorKind, Field, Layout, MatrixRef, Transpose};
use warpblas_mpi::mpi::collective::SystemOperation;
use warpblas_mpi::{DistMatrix, Distribution, Grid};

use super::Job;
use super::parts::indices;
use crate::array::Dtype;
use crate::factor::Factor;
use crate::solve::System;
use crate::{Result, memory, tiled};

pub fn solve(operands: [&OsStr; 2], dtype: Option<Dtype>, output: &Path, options: &tiled::Options) -> Result<ExitCode> {
    let open = || -> Result<_> {
        let system = System::open(operands, dtype)?;
        if system.a.layout.cols() != system.a.layout.rows() {
            return Err(format!("{}; with --mpi it must be a square matrix", system.a.describe()).into());
        }
        let solve = match system.dtype {
            Dtype::F16 | Dtype::Bf16 | Dtype::F32 => solve_in::<f32>,
            Dtype::F64 => solve_in::<f64>,
            Dtype::C32 => solve_in::<Complex<f32>>,
            Dtype::C64 => solve_in::<Complex<f64>>,
        };
        Ok((solve, system))
    };
    super::run(("solve", operands, dtype), options, output, |job| {
        job.agree(open()).and_then(|(solve, system)| solve(job, &system, output))
    })
}

fn solve_in<T: Field>(job: &Job<'_>, system @ System { a, b, .. }: &System, output: &Path) -> Result<()> {
    // Narrower than for a product, since every step waits for its panel.
    let block = job.block_size(a.layout.rows(), 1024)?;
    job.require_room::<T>(&[a, b].map(|factor| [factor.layout.rows(), factor.layout.cols()]), block, [a, b])?;
    let (mut x, (matrix, _)) = (job.load::<T>(b, b.layout, block)?, job.load_as::<T>(a, a.layout, block)?);
    let is_finite = job.is_finite(&x)?;
    let sums = job.agree(column_sums(&a.name, &matrix))?;
    let norm = job.reduce(&sums, SystemOperation::sum())?.into_iter().fold(0.0, f64::max);
    let factors = Factors::new(job, a, matrix, block)?;
    job.with_progress(|grid| factors.solve(grid, Transpose::No, &mut x))?;

    let condition = factors.condition(&job.grid, norm, block)?;
    let method = if factors.pivots.is_some() { "LU with partial pivoting" } else { "Cholesky" };
    job.explain(block, &format!("\nmethod: {method}\ncondition number: about {condition:.1e}"))?;
    job.save(output, &x, &system.shape)?;
    let overflowed = is_finite && !job.is_finite(&x)?;
    if job.is_first() {
        system.warn(condition, overflowed);
    }
    Ok(())
}

fn epsilon<T: Field>() -> f64 {
    if size_of::<T::Real>() == 4 { f32::EPSILON.into() } else { f64::EPSILON }
}

/// The sizes of this rank's elements, summed for each column of the whole matrix. They must be finite.
fn column_sums<T: Field>(name: &str, a: &DistMatrix<'_, T>) -> Result<Vec<f64>> {
    let ([rows, cols], mut sums) = (indices(a.view()), memory::zeros::<f64>(a.cols())?);
    for (&col, column) in cols.iter().zip(a.local().host()?.chunks(rows.len().max(1))) {
        if let Some((row, value)) = rows.iter().zip(column).find(|(_, value)| !value.to_c64().is_finite()) {
            return Err(format!("{name} is not finite in {}: element [{row}, {col}] is {value}", T::NAME).into());
        }
        sums[col] = column.iter().map(|value| value.to_c64().l1_norm()).sum();
    }
    Ok(sums)
}

/// Whether this rank's elements mirror those across the diagonal, but for roundings that are relative to the diagonal.
fn is_hermitian<T: Field>(factor: &Factor, a: &DistMatrix<'_, T>) -> Result<bool> {
    let (layout, [rows, cols], elements) = (factor.layout, indices(a.view()), a.local().host()?);
    let root = |&index: &usize| -> Result<f64> {
        let mut element = [T::default()];
        factor.array.read_run(index * (layout.rows() + 1), &mut element)?;
        Ok(element[0].to_c64().re.abs().sqrt())
    };
    let roots = |indices: &[usize]| indices.iter().map(root).collect::<Result<Vec<_>>>();
    let (row_roots, col_roots) = (roots(&rows)?, roots(&cols)?);
    // The mirror of a line of this rank's part is runs of one line of the file.
    let is_by_rows = layout.row_stride() != 1;
    let (lines, view) = if is_by_rows { (&cols, a.view()) } else { (&rows, a.t()) };
    let (runs, mut mirror) = (Vec::from_iter(view.local_rows()), memory::zeros::<T>(view.local().rows())?);
    for (line, index) in lines.iter().enumerate() {
        runs.iter().try_fold(0, |filled, run| {
            let part = &mut mirror[filled..][..run.len()];
            factor.array.read_run(index * layout.rows() + run.start, part).map(|_| filled + run.len())
        })?;
        let agrees = mirror.iter().enumerate().all(|(along, mirrored)| {
            let (row, col) = if is_by_rows { (along, line) } else { (line, along) };
            let difference = elements[col * rows.len() + row].to_c64() - mirrored.to_c64().conj();
            difference.l1_norm() <= 64.0 * epsilon::<T>() * row_roots[row] * col_roots[col]
        });
        if !agrees {
            return Ok(false);
        }
    }
    Ok(true)
}

struct Factors<'g, T> {
    matrix: DistMatrix<'g, T>,
    /// Cholesky has none.
    pivots: Option<Vec<i32>>,
}

impl<'g, T: Field> Factors<'g, T> {
    fn new(job: &'g Job<'_>, a: &Factor, mut matrix: DistMatrix<'g, T>, block: usize) -> Result<Self> {
        if !job.on_any_rank(!job.agree(is_hermitian(a, &matrix))?)? {
            match job.with_progress(|grid| grid.cholesky(matrix.view_mut().lower())) {
                Err(error) if matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }) => drop(matrix),
                outcome => return Ok(outcome.map(|()| Self { matrix, pivots: None })?),
            }
            matrix = job.load_as(a, a.layout, block)?.0;
        }
        let mut pivots = job.agree(memory::zeros(matrix.rows()))?;
        job.with_progress(|grid| grid.lu(&mut matrix, &mut pivots)).map_err(|error| match error.kind() {
            ErrorKind::Singular { column } => {
                format!(
                    "{} is singular in {}: its factor has a zero in column {column}, counted from 0",
                    a.name,
                    T::NAME
                )
            }
            _ => error.to_string(),
        })?;
        Ok(Self { matrix, pivots: Some(pivots) })
    }

    /// With the matrix or its adjoint.
    fn solve(&self, grid: &Grid, transpose: Transpose, b: &mut DistMatrix<'_, T>) -> warpblas::Result<()> {
        match &self.pivots {
            Some(pivots) => grid.lu_solve(transpose, &self.matrix, pivots, b),
            None => grid.cholesky_solve(self.matrix.view().lower(), b),
        }
    }

    /// One round of Hager's estimate, on rank 0, and 0 on the others. Each solve sends the whole factor, so there are only two.
    fn condition(&self, grid: &Grid, norm: f64, block: usize) -> Result<f64> {
        // Right-hand sides of this size keep both them and their solutions in range, however the matrix is scaled.
        let (order, scale) = (self.matrix.rows(), norm.sqrt());
        let mut x = DistMatrix::zeros(grid, Distribution::new(order, 1, block))?;
        // No likely null vector is orthogonal to this.
        grid.fill(&mut x, |row, _| T::from_re_im(scale * (1.0 + (row as f64).powi(2)).sin(), 0.0))?;
        self.solve(grid, Transpose::No, &mut x)?;
        let sign = |x: T| T::from_c64(Complex::from_polar(scale, x.to_c64().arg()));
        let signs = Vec::from_iter(grid.gather(0, &x)?.into_iter().flatten().map(sign));
        grid.scatter(0, Some(MatrixRef::from_slice(&signs, Layout::col_major(signs.len(), 1))?), &mut x)?;
        self.solve(grid, Transpose::Adjoint, &mut x)?;
        let sizes = grid.gather(0, &x)?.into_iter().flatten().map(|x| x.to_c64().norm() * scale);
        Ok(sizes.map(|size| if size.is_nan() { f64::INFINITY } else { size }).fold(0.0, f64::max))
    }
}
