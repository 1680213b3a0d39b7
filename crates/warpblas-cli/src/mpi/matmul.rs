//! `warpblas matmul --mpi`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

use warpblas::{Complex, Field};
use warpblas_mpi::{DistMatrix, Distribution};

use super::Job;
use crate::array::Dtype;
use crate::matmul::Factor;
use crate::output::tell;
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
        let (left, right) = (a.layout.cols(), b.layout.rows());
        if left != right {
            return Err(format!(
                "{} and {}; the inner sizes, {left} and {right}, must be equal",
                a.describe(),
                b.describe()
            )
            .into());
        }
        let multiply = match Factor::common_type([&a, &b], dtype)? {
            narrow @ (Dtype::F16 | Dtype::Bf16) => {
                return Err(format!("--mpi does not multiply in {narrow}; use --dtype f32").into());
            }
            Dtype::F32 => multiply::<f32>,
            Dtype::F64 => multiply::<f64>,
            Dtype::C32 => multiply::<Complex<f32>>,
            Dtype::C64 => multiply::<Complex<f64>>,
        };
        Ok((multiply, [a, b]))
    };
    super::run(("matmul", operands, transposed, dtype), options, output, |job| {
        job.agree(open()).and_then(|(multiply, factors)| multiply(job, &factors, output))
    })
}

fn multiply<T: Field>(job: &Job<'_>, factors @ [a, b]: &[Factor; 2], output: &Path) -> Result<()> {
    let [rows, cols] = [a.layout.rows(), b.layout.cols()];
    let block = job.block_size(rows.max(cols).max(a.layout.cols()), 2048)?;
    job.require_room::<T>(&[[rows, a.layout.cols()], [a.layout.cols(), cols], [rows, cols]], block)?;
    let mut c = DistMatrix::zeros(&job.grid, Distribution::new(rows, cols, block))?;
    let (left, right) = (job.load::<T>(a, block)?, job.load::<T>(b, block)?);
    job.with_progress(|grid| grid.gemm(T::from_re_im(1.0, 0.0), &left, &right, T::default(), &mut c))?;
    job.explain(block, "")?;

    let shape =
        Vec::from_iter([(a, rows), (b, cols)].iter().filter(|(factor, _)| factor.is_matrix()).map(|(_, len)| *len));
    job.grid.write_npy_as(output, c.view(), &shape)?;
    for Factor { name, array, .. } in
        factors.iter().filter(|factor| job.is_first() && factor.array.format().float().is_none())
    {
        tell("note", format_args!("{name} holds {}, and was multiplied as floats, in {}", array.format(), T::NAME));
    }
    Ok(())
}
