//! `warpblas matmul`.

mod files;
mod random;
pub mod shape;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use warpblas::{Complex, Element, Handle, Stream, bf16, f16};

use self::files::Product;
use crate::array::Dtype;
use crate::output::say;
use crate::{Result, tiled};

#[derive(clap::Args)]
#[command(
    override_usage = "warpblas matmul [OPTIONS] <A> <B> -o <FILE>\n       warpblas matmul [OPTIONS] --random <N>"
)]
pub struct Args {
    /// A vector, a matrix or a stack of matrices: FILE.npy, FILE.mtx, FILE.npz:NAME or FILE.safetensors:NAME
    #[arg(required_unless_present = "random")]
    a: Option<OsString>,
    /// The right operand
    #[arg(required_unless_present = "random")]
    b: Option<OsString>,
    /// Where to save the product, as .npy or .mtx; - is standard output
    #[arg(short, long, value_name = "FILE", required_unless_present = "random")]
    output: Option<PathBuf>,
    /// Multiply two random N x N matrices, check the result and print the rate
    #[arg(long, value_name = "N", value_parser = crate::count::<usize>)]
    #[arg(conflicts_with_all = ["a", "b", "output", "memory", "timeline", "mpi"])]
    random: Option<usize>,
    /// The type to multiply in; c32 is two f32 [default: as NumPy promotes; f32 for --random]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Dtype>,
    /// Use the transpose of A, or of each of its matrices
    #[arg(long)]
    transpose_a: bool,
    /// Use the transpose of B, or of each of its matrices
    #[arg(long)]
    transpose_b: bool,
    #[command(flatten)]
    options: tiled::Options,
}

enum Job {
    Files(Box<Product>),
    Random(usize),
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Files are checked first, since opening a GPU takes a large part of a second.
    let (dtype, job) = match (args.random, &args.a, &args.b, &args.output) {
        (Some(n), ..) => (args.dtype.unwrap_or(Dtype::F32), Job::Random(n)),
        (None, Some(a), Some(b), Some(output)) if args.options.mpi => {
            return crate::mpi::matmul([a, b], args.transposed(), args.dtype, output, &args.options);
        }
        (None, Some(a), Some(b), Some(output)) => {
            let product = Product::new([a, b], args.transposed(), args.dtype, output, &args.options)?;
            (product.dtype(), Job::Files(Box::new(product)))
        }
        _ => unreachable!("the parser requires both operands and the output"),
    };
    let run = match dtype {
        Dtype::F16 => Job::run::<f16>,
        Dtype::Bf16 => Job::run::<bf16>,
        Dtype::F32 => Job::run::<f32>,
        Dtype::F64 => Job::run::<f64>,
        Dtype::C32 => Job::run::<Complex<f32>>,
        Dtype::C64 => Job::run::<Complex<f64>>,
    };
    run(job, &args).map(|()| ExitCode::SUCCESS)
}

impl Job {
    fn run<T: Element>(self, args: &Args) -> Result<()> {
        let options = &args.options;
        let open = || -> Result<Handle> {
            let blas = Handle::on_stream(Stream::new(&crate::open_device(options.devices())?)?, options.engine)?;
            Ok(blas.with_math_mode(options.math))
        };
        match self {
            Self::Files(product) => product.run::<T>((!options.need_tiles()).then(open).transpose()?.as_ref(), options),
            Self::Random(n) => random::run::<T>(&open()?, n, args.transposed(), options.explain),
        }
    }
}

impl Args {
    fn transposed(&self) -> [bool; 2] {
        [self.transpose_a, self.transpose_b]
    }
}

fn explain(blas: &Handle, dtype: Dtype, kernels: &[String]) -> Result<()> {
    let device = blas.device();
    say(format_args!("device: {device} ({})\nengine: {}\ntype: {dtype}", device.model(), blas.engine()))?;
    if kernels.is_empty() {
        return say("kernel: none, as the result is empty");
    }
    kernels.iter().try_for_each(|kernel| say(format_args!("kernel: {kernel}")))
}
