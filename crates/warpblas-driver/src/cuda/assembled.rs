//! Kernels that were assembled ahead of time for compute capability 9.0, which spare the driver its compiling.
//!
//! Each is a file: a cubin, and then a hash of that and of its PTX. So one that is damaged, or was made from another
//! version of the kernel, is never loaded.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The name and the contents of the file for a kernel.
pub fn file(name: &str, ptx: &str, cubin: &[u8]) -> (String, Vec<u8>) {
    (file_name(name), [cubin, &seal(ptx, cubin)].concat())
}

/// The cubin that was made of `ptx`, if it is installed.
pub(super) fn find(name: &str, ptx: &str) -> Option<Vec<u8>> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(folder);
    let mut cubin = std::fs::read(FOLDER.as_ref()?.join(file_name(name))).ok()?;
    let (contents, &found) = cubin.split_last_chunk()?;
    let len = (found == seal(ptx, contents)).then_some(contents.len())?;
    cubin.truncate(len);
    Some(cubin)
}

fn file_name(name: &str) -> String {
    format!("{name}.sm_90")
}

fn seal(ptx: &str, cubin: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    (ptx, cubin).hash(&mut hasher);
    hasher.finish().to_le_bytes()
}

/// `WARPBLAS_KERNELS`, or else `lib/warpblas/kernels` under the prefix that this code is installed in.
fn folder() -> Option<PathBuf> {
    if let Some(folder) = std::env::var_os("WARPBLAS_KERNELS").filter(|folder| !folder.is_empty()) {
        return Some(folder.into());
    }
    let (own, places) = (own_file()?, ["bin", "lib", "lib/warpblas"].map(Path::new));
    let place = places.into_iter().find(|place| own.parent().is_some_and(|folder| folder.ends_with(place)))?;
    Some(own.ancestors().nth(1 + place.iter().count())?.join("lib/warpblas/kernels"))
}

/// The program or the library that holds this code, with its links followed.
fn own_file() -> Option<PathBuf> {
    let (maps, own) = (std::fs::read("/proc/self/maps").ok()?, own_file as *const () as usize);
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(line[line.find('/').filter(|_| range.contains(&own))?..].into())
    })
}
