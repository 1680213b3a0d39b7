//! `warpblas matmul --mpi`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

use warpblas::{Complex, Field};
use warpblas_mpi::{DistMatrix, Distribution};

use super::Job;
use crate::array::Dtype;
use crate::factor::{Factor, warn_of_infinite_result};
use crate::matmul::shape::Products;
use crate::{Result, tiled};

pub fn matmul(
    operands: [&OsStr; 2],
    transposed: [bool; 2],
    dtype: Option<Dtype>,
    output: &Path,
    options: &tiled::Options,
) -> Result<ExitCode> {
    let open = || -> Result<_> {
        let (a, b) =
            (Factor::open(operands[0], true, transposed[0])?, Factor::open(operands[1], false, transposed[1])?);
        let dtype = Factor::common_type([&a, &b], dtype)?;
        let products = Products::new([&a, &b], dtype)?;
        // A rank reads its part of a matrix in runs, so the matrix must have no gaps.
        let is_one_product = products.axes.is_empty() && b.stack.iter().all(|&(len, _)| len == 1);
        if !is_one_product || (!a.stack.is_empty() && a.array.is_column_major()) {
            let rule = "--mpi multiplies a stack only if it is in C order, and meets one matrix or vector on its right";
            return Err(format!("{} and {}; {rule}", a.describe(), b.describe()).into());
        }
        let multiply = match dtype {
            narrow @ (Dtype::F16 | Dtype::Bf16) => {
                return Err(format!("--mpi does not multiply in {narrow}; use --dtype f32").into());
            }
            Dtype::F32 => multiply::<f32>,
            Dtype::F64 => multiply::<f64>,
            Dtype::C32 => multiply::<Complex<f32>>,
            Dtype::C64 => multiply::<Complex<f64>>,
        };
        Ok((multiply, [a, b], products))
    };
    super::run(("matmul", operands, transposed, dtype), options, output, |job| {
        job.agree(open()).and_then(|(multiply, factors, products)| multiply(job, &factors, &products, output))
    })
}

fn multiply<T: Field>(job: &Job<'_>, [a, b]: &[Factor; 2], products: &Products, output: &Path) -> Result<()> {
    let sizes @ [[_, depth], _, [rows, cols]] = products.layouts.map(|layout| [layout.rows(), layout.cols()]);
    let block = job.block_size(rows.max(cols).max(depth), 2048)?;
    job.require_room::<T>(&sizes, block, [a, b])?;
    let mut c = DistMatrix::zeros(&job.grid, Distribution::new(rows, cols, block))?;
    let (left, right) = (job.load::<T>(a, products.layouts[0], block)?, job.load::<T>(b, b.layout, block)?);
    job.with_progress(|grid| grid.gemm(T::from_re_im(1.0, 0.0), &left, &right, T::default(), &mut c))?;
    job.explain(block, "")?;

    job.save(output, &c, &products.shape)?;
    let overflowed = !job.is_finite(&c)? && job.is_finite(&left)? && job.is_finite(&right)?;
    if job.is_first() {
        [a, b].iter().for_each(|factor| factor.note_integers(Dtype::of::<T>()));
        if overflowed {
            warn_of_infinite_result(Dtype::of::<T>());
        }
    }
    Ok(())
}
