//! The new process in which `bench` times a first product.

use std::process::ExitCode;

use warpblas::Engine;

use crate::Result;
use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    device: String,
    engine: Engine,
    size: usize,
}

pub fn run(args: Args) -> Result<ExitCode> {
    say(warpblas_bench::time_first_result(&args.device, args.engine, args.size)?)?;
    Ok(ExitCode::SUCCESS)
}
