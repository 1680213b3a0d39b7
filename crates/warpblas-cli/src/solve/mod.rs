//! `warpblas solve`: any dense system, by the factorisation that suits its matrix.

mod general;
mod positive;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use warpblas::{Complex, ErrorKind, Field, Layout, MatrixMut, MatrixRef};

use crate::array::{Dtype, Output, are_finite};
use crate::factor::{Factor, warn_of_infinite_result};
use crate::output::{say, tell};
use crate::{Result, memory, tiled};

#[derive(clap::Args)]
pub struct Args {
    /// A square, tall or wide matrix: FILE.npy, FILE.mtx, FILE.npz:NAME or FILE.safetensors:NAME
    a: OsString,
    /// The right-hand side: a vector, or a matrix with one in each column
    b: OsString,
    /// Where to save the X for which A X = B, or is nearest to it, as .npy or .mtx; - is standard output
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
    if args.options.mpi {
        return crate::mpi::solve([&args.a, &args.b], args.dtype, &args.output, &args.options);
    }
    let system = System::open([&args.a, &args.b], args.dtype)?;
    let solve = match system.dtype {
        Dtype::F64 => solve::<f64>,
        Dtype::C32 => solve::<Complex<f32>>,
        Dtype::C64 => solve::<Complex<f64>>,
        _ => solve::<f32>,
    };
    solve(&system, &args.options.output(&args.output, &system.shape)?, &args.options).map(|()| ExitCode::SUCCESS)
}

/// A X = B, with shapes that agree.
pub struct System {
    pub a: Factor,
    pub b: Factor,
    /// The type to solve in, which has 32 bits at least.
    pub dtype: Dtype,
    /// Of X.
    pub shape: Vec<usize>,
}

impl System {
    pub fn open(operands: [&OsStr; 2], dtype: Option<Dtype>) -> Result<Self> {
        let (a, b) = (Factor::open(operands[0], true, false)?, Factor::open(operands[1], false, false)?);
        let rows = a.layout.rows();
        if let Some(stack) = [&a, &b].into_iter().find(|factor| !factor.stack.is_empty()) {
            return Err(format!("{}; solve takes one system, and no stack of them", stack.describe()).into());
        } else if a.is_vector() {
            return Err(format!("{}; it must be a matrix", a.describe()).into());
        } else if b.layout.rows() != rows {
            return Err(
                format!("{} and {}; the right-hand side must have {rows} rows", a.describe(), b.describe()).into()
            );
        }
        let dtype = Some(Factor::common_type([&a, &b], dtype)?).filter(|dtype| dtype.bytes() > 2).unwrap_or(Dtype::F32);
        Ok(Self { shape: [&[a.layout.cols()], &b.array.shape()[1..]].concat(), a, b, dtype })
    }

    /// Warns if a solution is in doubt, by A's condition number and by whether it overflowed.
    pub fn warn(&self, condition: f64, overflowed: bool) {
        let Self { a: Factor { name, .. }, dtype, .. } = self;
        let epsilon = if matches!(dtype, Dtype::F32 | Dtype::C32) { f32::EPSILON.into() } else { f64::EPSILON };
        if condition.is_nan() || condition * epsilon >= 1.0 {
            let doubt = format!("so in {dtype} no digit of the solution need be right");
            tell("warning", format_args!("{name} has a condition number of about {condition:.1e}, {doubt}"));
        }
        if overflowed {
            warn_of_infinite_result(*dtype);
        }
    }
}

/// How a system has been solved.
struct Solved {
    method: &'static str,
    /// An estimate, in the one-norm.
    condition: f64,
}

/// That of the library's error, if it is one.
fn kind_of(outcome: &Result<()>) -> Option<ErrorKind> {
    Some(outcome.as_ref().err()?.downcast_ref::<warpblas::Error>()?.kind())
}

fn solve<T: Field>(
    system @ System { a, b, dtype, shape }: &System,
    output: &Output,
    options: &tiled::Options,
) -> Result<()> {
    let ([rows, cols], layout) =
        ([a.layout.rows(), a.layout.cols()], Layout::row_major(a.layout.cols(), b.layout.cols()));
    let elements = rows as u128 * cols as u128 + (rows.max(cols) as u128 + cols as u128) * layout.cols() as u128;
    memory::require("the factors and the solution", elements * size_of::<T>() as u128)?;
    let held = a.array.held_bytes_as(*dtype) + b.array.held_bytes_as(*dtype);
    memory::require("the system, its factors and its solution", held + elements * size_of::<T>() as u128)?;
    let ((matrix, _), (right, overflowed)) = (a.array.elements::<T>()?, b.array.elements::<T>()?);
    if let Some(index) = matrix.iter().position(|value| !value.to_c64().is_finite()) {
        let (row, col) =
            if a.array.is_column_major() { (index % rows, index / rows) } else { (index / cols, index % cols) };
        return Err(
            format!("{} is not finite in {}: element [{row}, {col}] is {}", a.name, T::NAME, matrix[index]).into()
        );
    }

    let mut x = memory::zeros::<T>(cols * layout.cols())?;
    let is_finite = are_finite(&right);
    let (right, mut solution) = (MatrixRef::from_slice(&right, b.layout)?, MatrixMut::from_slice(&mut x, layout)?);
    let Solved { method, condition } =
        match positive::solve(a, &matrix, (&b.name, right), solution.reborrow(), options)? {
            Some(solved) => solved,
            None => general::solve(&a.name, [MatrixRef::from_slice(&matrix, a.layout)?, right], solution, options)?,
        };
    if options.explain {
        say(format_args!("method: {method}\ncondition number: about {condition:.1e}"))?;
    }
    output.save(shape, &x)?;
    b.warn_of_overflow(*dtype, overflowed);
    system.warn(condition, is_finite && !are_finite(&x));
    Ok(())
}
