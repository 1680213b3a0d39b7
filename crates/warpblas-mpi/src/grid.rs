//! The process grid.

use std::fmt;

use mpi::topology::Color;
use mpi::traits::Communicator;
use rayon::{ThreadPool, ThreadPoolBuilder};
use warpblas::{Device, Error, ErrorKind, Result};

use crate::Options;
use crate::axis::{Axis, Dimension};
use crate::call::{agree, require};
use crate::compute::Worker;
use crate::options::Reporter;
use crate::team::Team;

/// The ranks of a communicator in rows and columns, each with a device. The routines are its methods.
///
/// It talks on copies of the communicator, from the thread that made it, and must be dropped before MPI is finalised.
///
/// # Errors
///
/// Whatever takes a grid and returns a `Result` is collective: every rank must call it, on the same grid, and every rank gets
/// the same error if any has one. A call that is refused changes nothing. Its arguments must be the same on all ranks
/// ([`InvalidArgument`](ErrorKind::InvalidArgument)), fit together ([`ShapeMismatch`](ErrorKind::ShapeMismatch)) and lie on this
/// grid ([`DeviceMismatch`](ErrorKind::DeviceMismatch)). After a rank has run [out of memory](ErrorKind::OutOfMemory) or its
/// [device has failed](ErrorKind::Device), the output may hold anything, and the grid still works.
pub struct Grid {
    pub(crate) dimensions: [Dimension; 2],
    pub(crate) all: Team,
    /// For each dimension, the ranks that differ from this one only in that coordinate, which is their rank there.
    lines: [Team; 2],
    pub(crate) worker: Worker,
    /// One thread, which updates the local part while the caller's passes messages.
    pub(crate) updater: ThreadPool,
    pub(crate) progress: Option<Reporter>,
}

impl Grid {
    /// A grid of all the communicator's ranks, with the default [`Options`].
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        Self::with_options(communicator, Options::new())
    }

    /// A grid of all the communicator's ranks.
    ///
    /// # Errors
    ///
    /// The shape must hold the ranks exactly, and every rank's device must open. An intercommunicator is `Unsupported`.
    pub fn with_options(communicator: &impl Communicator, options: Options) -> Result<Self> {
        Self::build(communicator, options).map_err(|error| error.during("Grid"))
    }

    fn build(communicator: &impl Communicator, options: Options) -> Result<Self> {
        require(!communicator.test_inter(), ErrorKind::Unsupported, "this is an intercommunicator; merge it first")?;
        let mut all = Team::new(communicator.duplicate(), true);
        let (rank, size) = (all.rank(), all.size());
        let squarest = (1..=size.isqrt()).rfind(|rows| size.is_multiple_of(*rows)).unwrap_or(1);
        let shape @ [rows, cols] = options.shape.unwrap_or([squarest, size / squarest]);
        let node = Team::new(all.communicator.split_shared(0), true);
        let text = format_args!("a {rows}x{cols} grid does not have the communicator's {size} ranks");
        let device = require(rows.checked_mul(cols) == Some(size), ErrorKind::InvalidArgument, text)
            .and_then(|()| options.open_device(node.rank()));
        let description = format!("Grid({rows}x{cols}, by {})", if options.by_columns { "columns" } else { "rows" });
        let device = agree(&all, None, &description, device)?;

        let worker = Worker::new(&device, sharers(&node, &device), &options);
        let updater = (ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "warpblas-mpi".into()).build())
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, format_args!("cannot start a thread: {error}")));
        let (worker, updater) = agree(&all, None, &description, worker.and_then(|worker| Ok((worker, updater?))))?;

        all.naps = device.raw_context().is_none();
        let strides = if options.by_columns { [1, rows] } else { [cols, 1] };
        let dimensions = [0, 1].map(|index| Dimension {
            index,
            size: shape[index],
            own: rank / strides[index] % shape[index],
            stride: strides[index],
        });
        let lines = dimensions.map(|Dimension { index, own, .. }| {
            let color = Color::with_value(dimensions[1 - index].own as i32);
            let line = all.communicator.split_by_color_with_key(color, own as i32);
            Team::new(line.expect("every rank has a colour"), all.naps)
        });
        Ok(Self { dimensions, all, lines, worker, updater, progress: options.progress })
    }

    /// This process's rank in the communicator.
    pub fn rank(&self) -> usize {
        self.all.rank()
    }

    /// How many rows of ranks there are, and how many columns.
    pub fn shape(&self) -> (usize, usize) {
        self.dimensions.map(|dimension| dimension.size).into()
    }

    /// This rank's row and column.
    pub fn position(&self) -> (usize, usize) {
        self.dimensions.map(|dimension| dimension.own).into()
    }

    /// The device that this rank computes on.
    pub fn device(&self) -> &Device {
        self.worker.device()
    }

    /// The bytes that this rank has received in the grid's calls so far, without MPI's own headers. It is for the command,
    /// the benchmark and the tests, and promises nothing.
    #[doc(hidden)]
    pub fn bytes_received(&self) -> u64 {
        self.lines.iter().chain([&self.all]).map(|team| team.bytes_received.get()).sum()
    }

    /// Makes an outcome of your own collective: if any rank has an error, all get that of the first such rank.
    ///
    /// Use it before `?` on whatever one rank does alone, or the others would wait for that rank in their next call.
    pub fn agree<R>(&self, outcome: Result<R>) -> Result<R> {
        agree(&self.all, None, "agree", outcome)
    }

    /// The ranks among which `axis` is dealt out, and that hold the same indices of the other axis as this rank.
    pub(crate) fn line(&self, axis: &Axis) -> &Team {
        &self.lines[axis.dimension.index]
    }
}

/// How many ranks of the node have this device. A launcher may show each of them another GPU under the same name.
fn sharers(node: &Team, device: &Device) -> usize {
    let name = format!("{device} of {:?}", std::env::var_os("CUDA_VISIBLE_DEVICES"));
    let (own, mut all) = (crc32fast::hash(name.as_bytes()).into(), vec![0; node.size()]);
    node.all_gather(&[own], &mut all);
    all.iter().filter(|&&other| other == own).count()
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Grid");
        fields.field("shape", &self.shape()).field("position", &self.position()).field("device", self.device());
        fields.finish_non_exhaustive()
    }
}
