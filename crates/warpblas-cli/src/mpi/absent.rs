//! `--mpi` in a build without MPI.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

use crate::array::Dtype;
use crate::{Result, tiled};

const HOW: &str = "this warpblas was built without MPI; install MPI's headers and libclang (on Debian, libopenmpi-dev and \
                   libclang-dev), and run `cargo install --locked --path crates/warpblas-cli --features mpi` in its source";

pub fn matmul(_: [&OsStr; 2], _: [bool; 2], _: Option<Dtype>, _: &Path, _: &tiled::Options) -> Result<ExitCode> {
    Err(HOW.into())
}

pub fn solve(_: [&OsStr; 2], _: Option<Dtype>, _: &Path, _: &tiled::Options) -> Result<ExitCode> {
    Err(HOW.into())
}
