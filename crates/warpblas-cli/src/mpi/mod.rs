//! `matmul` and `solve` with `--mpi`. Every rank runs the same steps, and rank 0 does the talking.
//!
//! What one rank may fail at alone goes through [`Job::agree`], so that any error is every rank's.

mod matmul;
mod parts;
mod solve;

use std::cell::Cell;
use std::fmt::Debug;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use warpblas::{Error, ErrorKind, Field};
use warpblas_mpi::mpi::collective::SystemOperation;
use warpblas_mpi::mpi::topology::SimpleCommunicator;
use warpblas_mpi::mpi::traits::{Communicator, CommunicatorCollectives};
use warpblas_mpi::{DistMatrix, Distribution, Grid, Options, mpi};

pub use self::matmul::matmul;
pub use self::solve::solve;
use crate::array::are_finite;
use crate::factor::Factor;
use crate::output::{say, tell};
use crate::{Result, tiled};

struct Job<'a> {
    world: SimpleCommunicator,
    grid: Grid,
    options: &'a tiled::Options,
    /// The last tenth of the routine under way that has been shown. No more are while it is `None`.
    shown: Rc<Cell<Option<u32>>>,
}

/// Starts MPI, checks that all ranks have the same `task` and that `output` can be written, and does the `work`.
fn run(
    task: impl Debug,
    options: &tiled::Options,
    output: &Path,
    work: impl FnOnce(&Job<'_>) -> Result<()>,
) -> Result<ExitCode> {
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("MPI did not start")?;
    let is_first = universe.world().rank() == 0;
    let outcome = Job::new(universe.world(), options).and_then(|job| {
        job.require_same(&format!("{task:?} {output:?} {:?}", options.math))?;
        job.agree(if is_first { check_output(options, output) } else { Ok(()) })?;
        work(&job)
    });
    // This is before MPI ends, after which the launcher stops all ranks as soon as one has failed.
    if let (Err(error), true) = (&outcome, is_first) {
        tell("error", error);
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_output(options: &tiled::Options, output: &Path) -> Result<()> {
    let refuse =
        || Err(format!("cannot write {}: with --mpi the result goes to a regular .npy file", output.display()).into());
    // Opening a pipe could wait for ever.
    if output.exists() && !output.is_file() || output.as_os_str() == "-" {
        return refuse();
    }
    let output = options.output(output, &[])?;
    if output.is_matrix_market() || !output.destination().is_regular_file() { refuse() } else { Ok(()) }
}

impl<'a> Job<'a> {
    fn new(world: SimpleCommunicator, options: &'a tiled::Options) -> Result<Self> {
        let mut settings = Options::new().with_engine(options.engine).with_math_mode(options.math);
        settings = options.devices().into_iter().fold(settings, Options::with_devices);
        settings = options.memory.into_iter().fold(settings, Options::with_memory);
        let shown = Rc::new(Cell::new(None));
        if world.rank() == 0 {
            // Lines and not a bar, since a launcher hands standard error on through a pipe, and often to a log.
            let shown = Rc::clone(&shown);
            settings = settings.with_progress(move |progress| {
                let tenth = (progress.fraction() * 10.0) as u32;
                if shown.get().is_some_and(|last| tenth > last) {
                    tell(progress.routine(), format_args!("{}%", 10 * tenth));
                    shown.set(Some(tenth));
                }
            });
        }
        Ok(Self { grid: Grid::with_options(&world, settings)?, world, options, shown })
    }

    fn is_first(&self) -> bool {
        self.grid.rank() == 0
    }

    fn agree<R>(&self, outcome: Result<R>) -> Result<R> {
        Ok(self.grid.agree(outcome.map_err(|error| Error::new(ErrorKind::InvalidArgument, error)))?)
    }

    fn reduce(&self, own: &[f64], operation: SystemOperation) -> Result<Vec<f64>> {
        let mut all = self.agree(crate::memory::zeros(own.len()))?;
        self.world.all_reduce_into(own, &mut all[..], operation);
        Ok(all)
    }

    /// The library sees only matrices, and not the files that they came from.
    fn require_same(&self, arguments: &str) -> Result<()> {
        let own = f64::from(crc32fast::hash(arguments.as_bytes()));
        let bounds = self.reduce(&[own, -own], SystemOperation::max())?;
        if bounds[0] == -bounds[1] { Ok(()) } else { Err("the ranks were given different files or options".into()) }
    }

    /// Memory is promised before it is used, so without this the system would kill a rank of a job that is too large.
    fn require_room<T>(&self, shapes: &[[usize; 2]], block: usize, factors: [&Factor; 2]) -> Result<()> {
        let part = |&[rows, cols]: &[usize; 2]| Distribution::new(rows, cols, block).local_size(&self.grid);
        let own: f64 = shapes.iter().filter_map(part).map(|(rows, cols)| rows as f64 * cols as f64).sum();
        // Each rank holds the whole of an array that must be unpacked.
        let own =
            own * size_of::<T>() as f64 + factors.iter().map(|factor| factor.array.held_bytes() as f64).sum::<f64>();
        let mut of_node = 0.0;
        self.world.split_shared(0).all_reduce_into(&own, &mut of_node, SystemOperation::sum());
        self.agree(crate::memory::require("one node's parts", of_node as u128))
    }

    fn on_any_rank(&self, holds: bool) -> Result<bool> {
        Ok(self.reduce(&[holds.into()], SystemOperation::max())?[0] > 0.0)
    }

    /// Whether no rank's part holds an Inf or a NaN.
    fn is_finite<T: Field>(&self, a: &DistMatrix<'_, T>) -> Result<bool> {
        let own = self.agree(a.local().host().map(|elements| are_finite(&elements)).map_err(Into::into))?;
        Ok(!self.on_any_rank(!own)?)
    }

    fn save<T: Field>(&self, output: &Path, a: &DistMatrix<'_, T>, shape: &[usize]) -> Result<()> {
        Ok(self.grid.write_npy_as(output, a.view(), shape, &|_draft| {
            #[cfg(unix)]
            crate::output::signals::remove_if_stopped(_draft);
        })?)
    }

    fn with_progress<R>(&self, routine: impl FnOnce(&Grid) -> R) -> R {
        self.shown.set(Some(0));
        let result = routine(&self.grid);
        self.shown.set(None);
        result
    }

    /// Wide enough for a device's products, unless a matrix of this order would then give a rank few blocks.
    fn block_size(&self, order: usize, on_gpus: usize) -> Result<usize> {
        let widest = if self.on_any_rank(!self.grid.device().is_cpu())? { on_gpus } else { 256 };
        Ok(1 << (order / (8 * self.grid.shape().1)).clamp(32, widest).ilog2())
    }

    fn explain(&self, block: usize, more: &str) -> Result<()> {
        let ((rows, cols), device) = (self.grid.shape(), self.grid.device());
        let most = self.reduce(&[self.grid.bytes_received() as f64], SystemOperation::max())?[0];
        let text = format!(
            "grid: {rows}x{cols}\nblock size: {block}\ndevice of rank 0: {device} ({})\nreceived: at most {most} bytes by a rank{more}",
            device.model()
        );
        self.agree(if self.is_first() && self.options.explain { say(text) } else { Ok(()) })
    }
}
