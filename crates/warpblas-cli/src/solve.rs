//! `warpblas solve`: a positive definite system, by its Cholesky factor.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use rayon::prelude::*;
use warpblas::{Complex, ErrorKind, Field, Layout, MatrixMut, MatrixRef};

use crate::array::{Dtype, npy};
use crate::matmul::Factor;
use crate::output::Destination;
use crate::{Result, memory, tiled};

#[derive(clap::Args)]
pub struct Args {
    /// A symmetric or Hermitian, positive definite matrix: FILE.npy or FILE.safetensors:NAME
    a: OsString,
    /// The right-hand side: a vector, or a matrix with one in each column
    b: OsString,
    /// Where to save the X for which A X = B, as .npy
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The type to solve in: f32, f64, c32 or c64 [default: as NumPy promotes, and f32 at least]
    #[arg(long, value_name = "TYPE", value_parser = solving_type)]
    dtype: Option<Dtype>,
    #[command(flatten)]
    options: tiled::Options,
}

fn solving_type(name: &str) -> Result<Dtype, &'static str> {
    Dtype::from_str(name, false).ok().filter(|dtype| dtype.bytes() > 2).ok_or("a solve is in f32, f64, c32 or c64")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (a, b) = (Factor::open(&args.a, true, false)?, Factor::open(&args.b, false, false)?);
    let order = a.layout.rows();
    if !a.is_matrix() || a.layout.cols() != order {
        return Err(format!("{}; it must be a square matrix", a.describe()).into());
    } else if b.layout.rows() != order {
        return Err(format!("{} and {}; the right-hand side must have {order} rows", a.describe(), b.describe()).into());
    }
    let dtype = Factor::common_type([&a, &b], args.dtype)?;
    let solve = match dtype {
        Dtype::F16 | Dtype::Bf16 | Dtype::F32 => solve::<f32>,
        Dtype::F64 => solve::<f64>,
        Dtype::C32 => solve::<Complex<f32>>,
        Dtype::C64 => solve::<Complex<f64>>,
    };
    solve([&a, &b], args.options.destination(&args.output)?, &args.options).map(|()| ExitCode::SUCCESS)
}

fn solve<T: Field>([a, b]: [&Factor; 2], destination: Destination, options: &tiled::Options) -> Result<()> {
    let (order, layout) = (a.layout.rows(), Layout::row_major(b.layout.rows(), b.layout.cols()));
    let elements = order as u128 * (order as u128 + layout.cols() as u128);
    memory::require("the factor and the solution", elements * size_of::<T>() as u128)?;
    let ((matrix, _), (right, overflowed)) = (a.array.elements::<T>()?, b.array.elements::<T>()?);
    require_hermitian(a, &matrix)?;

    let (mut factor, mut x) = (memory::zeros::<T>(order * order)?, memory::zeros::<T>(order * layout.cols())?);
    let (matrix, right) = (MatrixRef::from_slice(&matrix, a.layout)?, MatrixRef::from_slice(&right, b.layout)?);
    let (factor, solution) = (MatrixMut::from_slice(&mut factor, a.layout)?, MatrixMut::from_slice(&mut x, layout)?);
    options.run(
        |scope| {
            let (factor, x) = (scope.output("the factor", factor.lower())?, scope.output("the solution", solution)?);
            scope.copy(scope.input(&a.name, matrix.lower())?, factor)?;
            scope.cholesky(factor)?;
            scope.copy(scope.input(&b.name, right)?, x)?;
            scope.cholesky_solve(factor, x)
        },
        |kind| {
            let ErrorKind::NotPositiveDefinite { column } = kind else { return None };
            Some(format!(
                "{} is not positive definite in {}: it fails at column {column}, counted from 0",
                a.name,
                T::NAME
            ))
        },
    )?;
    npy::save(destination, b.array.shape(), &x)?;
    b.warn_of_overflow(Dtype::of::<T>(), overflowed);
    Ok(())
}

/// Only one triangle is factored, so a matrix whose other one differs would get the solution of another system.
fn require_hermitian<T: Field>(a: &Factor, elements: &[T]) -> Result<()> {
    /// Columns that are compared together, so that both triangles are read a cache line at a time.
    const STRIP: usize = 64;
    let (order, down, across) = (a.layout.rows(), a.layout.row_stride() as usize, a.layout.col_stride() as usize);
    let at = |row: usize, col: usize| elements[row * down + col * across].to_c64();
    // A product such as `x xᵀ` is symmetric but for its rounding, which is relative to the diagonal.
    let roundoff = |dtype| match dtype {
        Dtype::Bf16 => 2f64.powi(-7),
        Dtype::F16 => 2f64.powi(-10),
        Dtype::F32 | Dtype::C32 => 64.0 * f64::from(f32::EPSILON),
        Dtype::F64 | Dtype::C64 => 64.0 * f64::EPSILON,
    };
    let tolerance = a.array.format().float().map_or(0.0, roundoff).max(roundoff(Dtype::of::<T>()));
    let roots: Vec<f64> = (0..order).map(|index| at(index, index).re.abs().sqrt()).collect();
    let is_sound = |(row, col): (usize, usize)| {
        let (own, opposite) = (at(row, col), at(col, row));
        // A diagonal that is not finite is refused in its own place.
        let differs = (own - opposite.conj()).l1_norm() > tolerance * roots[row] * roots[col];
        own.is_finite() && opposite.is_finite() && !differs
    };
    let first_fault = (0..order).into_par_iter().step_by(STRIP).find_map_first(|left| {
        (left..order)
            .flat_map(|row| (left..(left + STRIP).min(row + 1)).map(move |col| (row, col)))
            .find(|&at| !is_sound(at))
    });
    let Some((row, col)) = first_fault else { return Ok(()) };
    let show = |row: usize, col: usize| format!("[{row}, {col}] is {}", elements[row * down + col * across]);
    let (name, kind) = (&a.name, if Dtype::of::<T>().is_complex() { "Hermitian" } else { "symmetric" });
    Err(match [(row, col), (col, row)].into_iter().find(|&(row, col)| !at(row, col).is_finite()) {
        Some((row, col)) => format!("{name} is not positive definite in {}: element {}", T::NAME, show(row, col)),
        None if row == col => format!("{name} is not {kind}: element {}, which is not real", show(row, col)),
        None => format!("{name} is not {kind}: element {}, and {}", show(row, col), show(col, row)),
    }
    .into())
}
