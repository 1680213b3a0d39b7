//! `warpblas run`: a program, with warpblas as its cuBLAS.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use crate::Result;
use crate::output::tell;

const LIBRARY: &str = "libwarpblas_cublas.so";
/// What cudarc opens, which a preloaded library does not answer to.
const OPENED_NAME: &str = "libcublas.so";
const LINKED_NAMES: [&str; 2] = ["libcublas.so.12", "libcublas.so.13"];

#[derive(clap::Args)]
pub struct Args {
    /// Take the place of NVIDIA's cuBLAS altogether, for a machine that lacks it
    #[arg(long)]
    alone: bool,
    /// The path of libwarpblas_cublas.so [default: beside this command, or installed]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// This process becomes the program, so its signals and its exit status are the program's.
pub fn run(args: Args) -> Result<ExitCode> {
    let library = args.library.map_or_else(find_library, Ok)?;
    let library = library.canonicalize().map_err(|error| format!("cannot read {}: {error}", library.display()))?;
    // The loader would only warn of a file that it cannot preload, and run the program on NVIDIA's library.
    // SAFETY: the user has named it as a library to run.
    unsafe { libloading::Library::new(&library).and_then(|opened| opened.get::<fn()>("cublasCreate_v2").map(drop)) }
        .map_err(|_| format!("{} is not a cuBLAS library that this system can load", library.display()))?;

    let names = [OPENED_NAME].into_iter().chain(LINKED_NAMES.into_iter().filter(|_| args.alone));
    let folder = link_folder(&library, &names.collect::<Vec<_>>())
        .map_err(|error| format!("cannot make a folder of links to {LIBRARY}: {error}"))?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    command.env("LD_LIBRARY_PATH", prepended("LD_LIBRARY_PATH", &folder, b":;")?);
    let preloads = prepended("LD_PRELOAD", &library, b": ");
    command.env("LD_PRELOAD", preloads.or_else(|_| prepended("LD_PRELOAD", &folder.join(OPENED_NAME), b": "))?);
    // JAX opens NVIDIA's libraries and looks their functions up, which passes a preload by.
    command.env("WARPBLAS_DLSYM", env::var_os("WARPBLAS_DLSYM").unwrap_or("1".into()));
    let error = command.exec();
    tell("error", format_args!("cannot run {}: {error}", args.command[0].display()));
    // As a shell and `env` have it.
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}

fn find_library() -> Result<PathBuf> {
    let command = env::current_exe().map_err(|error| format!("cannot find this command's own file: {error}"))?;
    let near = ["", "../lib"].map(|folder| command.with_file_name("").join(folder));
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let listed = env::split_paths(&listed).filter(|folder| folder.is_absolute());
    let own = env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(".local/lib"));
    let folders = near.into_iter().chain(listed).chain(own).chain(["/usr/local/lib", "/usr/lib"].map(PathBuf::from));
    folders.map(|folder| folder.join(LIBRARY)).find(|file| file.is_file()).ok_or_else(|| {
        format!(
            "{LIBRARY} was not found; `scripts/install.sh` in warpblas's source installs it, and --library names it"
        )
        .into()
    })
}

/// A folder in which `library` has these names. It outlasts the program, so runs share one in the user's cache.
fn link_folder(library: &Path, names: &[&str]) -> io::Result<PathBuf> {
    let fill = |folder: PathBuf| {
        fs::create_dir_all(&folder)?;
        for link in names.iter().map(|name| folder.join(name)) {
            // Another run may have made it, even just now.
            let made = std::os::unix::fs::symlink(library, &link);
            made.or_else(|error| if fs::read_link(&link).is_ok_and(|to| to == library) { Ok(()) } else { Err(error) })?;
        }
        Ok::<_, io::Error>(folder)
    };
    let mut hasher = DefaultHasher::new();
    (library, names).hash(&mut hasher);
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let shared = cache.and_then(|cache| fill(cache.join(format!("warpblas/{:016x}", hasher.finish()))).ok());
    shared.map_or_else(|| fill(tempfile::Builder::new().prefix("warpblas-").tempdir()?.keep()), Ok)
}

/// The value of a list in the environment with `path` in front, unless that holds one of the list's separators.
fn prepended(variable: &str, path: &Path, separators: &[u8]) -> Result<OsString> {
    if let Some(&separator) = path.as_os_str().as_bytes().iter().find(|byte| separators.contains(byte)) {
        let (path, separator) = (path.display(), char::from(separator));
        return Err(format!(
            "{variable} cannot hold {path}, which has a {separator:?}; set XDG_CACHE_HOME to a path without"
        )
        .into());
    }
    let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
    Ok([Some(path.as_os_str()), rest.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(OsStr::new(":")))
}
