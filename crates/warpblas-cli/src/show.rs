//! `warpblas show`: the names, shapes and types of the arrays in a file.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::Result;
use crate::array::{self, Header, shape_text};
use crate::output::{list, printable};

#[derive(clap::Args)]
pub struct Args {
    /// A .npy, .npz, .safetensors or .mtx file, or FILE:NAME for one of its arrays
    file: OsString,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let describe =
        |Header { format, shape, .. }| [shape_text(&shape), format.map_or_else(|what| what, |own| own.to_string())];
    let rows = Vec::from_iter(array::list(&args.file)?.into_iter().map(|(name, header)| {
        let [shape, dtype] = header.map_or_else(|error| ["?".into(), error.to_string()], describe);
        [name, shape, dtype].map(printable)
    }));
    let [names, shapes] = [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    list(rows.iter().map(|[name, shape, dtype]| format!("{name:names$}  {shape:shapes$}  {dtype}")))?;
    Ok(ExitCode::SUCCESS)
}
