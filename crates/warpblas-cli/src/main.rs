//! The warpblas command.

mod array;
mod bench;
mod check;
mod factor;
mod info;
mod matmul;
mod memory;
#[cfg_attr(not(feature = "mpi"), path = "mpi/absent.rs")]
mod mpi;
mod output;
#[cfg(target_os = "linux")]
mod run;
mod show;
mod solve;
mod tiled;
mod tune;
mod warm;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use warpblas::Device;

/// An error is one line for the user, and nothing matches on it.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// A BLAS for NVIDIA GPUs and CPUs.
#[derive(Parser)]
#[command(name = "warpblas", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Multiply matrices, or stacks of them, from files
    Matmul(matmul::Args),
    /// Solve a linear system, or fit by least squares, from files
    Solve(solve::Args),
    /// List the names, shapes and types of the arrays in a file
    Show(show::Args),
    /// Run a program with warpblas as its cuBLAS, and for its large BLAS and LAPACK calls
    #[cfg(target_os = "linux")]
    Run(run::Args),
    /// Show the devices, the driver and the engines
    Info,
    /// Test every routine on a device against a more precise reference
    Check(check::Args),
    /// Time warpblas against cuBLAS and OpenBLAS
    Bench(bench::Args),
    /// Tune the choice of kernels for your GPU
    Tune(tune::Args),
    /// Compile every kernel now, so that no program waits for one later
    Warm(warm::Args),
    /// Assembles Hopper's kernels, for the wheel
    #[command(hide = true)]
    Assemble(warm::AssembleArgs),
    /// The new process in which `bench` times a first product
    #[command(hide = true)]
    FirstResult(bench::first_result::Args),
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        output::tell("error", error);
        ExitCode::FAILURE
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        // The program that `run` becomes must get its signals as it would without us.
        #[cfg(target_os = "linux")]
        if let Self::Run(args) = self {
            return run::run(args);
        }
        #[cfg(unix)]
        output::signals::survive_file_size_limit();
        let _pool = matches!(self, Self::Matmul(_) | Self::Solve(_) | Self::Bench(_) | Self::Tune(_))
            .then(join_pool)
            .transpose()?;
        match self {
            Self::Matmul(args) => matmul::run(args),
            Self::Solve(args) => solve::run(args),
            Self::Show(args) => show::run(args),
            #[cfg(target_os = "linux")]
            Self::Run(_) => unreachable!("it has returned above"),
            Self::Info => info::run(),
            Self::Check(args) => check::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Tune(args) => tune::run(args),
            Self::Warm(args) => warm::run(args),
            Self::Assemble(args) => warm::assemble(args),
            Self::FirstResult(args) => bench::first_result::run(args),
        }
    }
}

/// Makes this thread one of a pool that runs its parallel loops. Unlike rayon's global pool, which panics, it leaves the
/// share of a thread that cannot start to the others.
fn join_pool() -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().use_current_thread().spawn_handler(|worker| {
        std::thread::Builder::new().spawn(|| worker.run()).ok();
        Ok(())
    });
    Ok(pool.build()?)
}

/// The device that `--device` names, or else the current one.
fn open_device(name: Option<&str>) -> Result<Device> {
    match listed_devices(name) {
        Some(list) => Err(format!("{list} is a list, and this works on one device; name one with --device").into()),
        None => Ok(name.map_or_else(Device::current, Device::open)?),
    }
}

/// What `--device` or else the environment names, if that is a list.
fn listed_devices(name: Option<&str>) -> Option<String> {
    name.map(String::from).or_else(|| std::env::var("WARPBLAS_DEVICE").ok()).filter(|names| names.contains(','))
}

/// Parses an option that counts something.
fn count<T: TryFrom<usize>>(text: &str) -> Result<T, &'static str> {
    let count = text.parse::<NonZeroUsize>().map_err(|_| "it must be a whole number, from 1")?;
    T::try_from(count.get()).map_err(|_| "it is too large")
}
