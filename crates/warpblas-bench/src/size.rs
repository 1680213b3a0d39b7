//! What a program that calls gemm has to ship, against cuBLAS's libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::measurement::{Measurement, Missing, Outcome};
use crate::Result;

const HOW_TO_RUN: &str = "build one with `cargo build --release -p warpblas --example gemm`, and pass `--program target/release/examples/gemm`";
/// The libraries of the system and of the driver, up to the first dot of their names.
const ALWAYS_THERE: [&str; 8] = ["libc", "libm", "libdl", "librt", "libpthread", "libutil", "libgcc_s", "libcuda"];

pub fn measure(program: Option<&Path>) -> Outcome {
    let program = program.ok_or_else(|| Missing::not_run(format_args!("needs a program: {HOW_TO_RUN}")))?;
    let program = fs::canonicalize(program).map_err(|error| format!("{}: {error}", program.display()))?;
    let listing = Command::new("ldd").arg(&program).output();
    let listing = listing.map_err(|error| Missing::not_run(format_args!("needs ldd: {error}")))?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let libraries = shipped_libraries(&listing);

    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("stripped");
    let stripped =
        Command::new("strip").arg("-o").args([&copy, &program]).output().is_ok_and(|run| run.status.success());
    let ours = total_bytes(libraries.iter().map(Path::new).chain([if stripped { &*copy } else { &*program }]))?;

    let mut notes = vec![if stripped { "stripped".to_owned() } else { "as it is, since strip did not run".into() }];
    notes.extend(libraries.iter().map(|library| format!("with {library}")));
    let peer = cublas_bytes().inspect_err(|error| notes.push(format!("no peer: {error}")));
    Ok(Measurement {
        ours: vec![ours],
        peer: peer.into_iter().collect(),
        note: Some(notes.join(", ")),
        ..Measurement::default()
    })
}

/// The paths in ldd's listing that are neither the system's nor the driver's.
fn shipped_libraries(listing: &str) -> Vec<&str> {
    (listing.lines().filter_map(|line| line.trim().split_once(" => ")))
        .filter(|(name, _)| {
            !name.contains("ld-linux") && !ALWAYS_THERE.contains(&name.split('.').next().unwrap_or(name))
        })
        .map(|(name, place)| place.rsplit_once(" (").map_or(name, |(path, _)| path))
        .collect()
}

/// The files of libcublas and libcublasLt that this process has loaded.
fn cublas_bytes() -> Result<f64> {
    warpblas::internal::cublas_version()?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_cublas =
        |file: &&Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcublas"));
    total_bytes(files.filter(is_cublas).collect::<BTreeSet<_>>())
}

fn total_bytes<'a>(files: impl IntoIterator<Item = &'a Path>) -> Result<f64> {
    let size = |file: &Path| fs::metadata(file).map_err(|error| format!("{}: {error}", file.display()));
    files.into_iter().map(|file| Ok(size(file)?.len() as f64)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libraries_beyond_the_system_count() {
        let listing = "\tlinux-vdso.so.1 (0x1)\n\tlibm.so.6 => /lib/libm.so.6 (0x2)\n\
            \tlibcublas.so.13 => /opt/my cuda/libcublas.so.13 (0x3)\n\tlibmine.so => not found\n";
        assert_eq!(shipped_libraries(listing), ["/opt/my cuda/libcublas.so.13", "libmine.so"]);
    }
}
