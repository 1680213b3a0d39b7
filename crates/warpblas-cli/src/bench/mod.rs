//! `warpblas bench`: each row times warpblas and a peer in turn, and checks both results.

mod cpu;
mod device_time;
pub mod first_result;
mod host_time;
mod measurement;
mod report;
mod rows;
mod size;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::{Device, Engine, Handle, Stream, internal};

use self::measurement::{Measurement, Missing, Outcome};
use self::report::{Line, Table};
use self::rows::{Method, Row};
use crate::Result;
use crate::output::{Destination, say};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the rows whose names contain one of these, such as `A/` or `bf16`
    filter: Vec<String>,
    /// Also write the results, with every sample, to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The GPU to time: cuda or cuda:N [default: WARPBLAS_DEVICE, or else the first]
    #[arg(long)]
    device: Option<String>,
    /// How many turns each side gets
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// A program that calls gemm, for the row that measures its size
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Add a line that prefers the kernels whose names contain this
    #[arg(long, value_name = "PART", hide = true)]
    force: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let selected = |row: &Row| args.filter.is_empty() || args.filter.iter().any(|part| row.name.contains(part));
    let rows: Vec<Row> = rows::all().into_iter().filter(selected).collect();
    if rows.is_empty() {
        return Err(format!("no row's name contains {}; try A/, bf16 or cpu", args.filter.join(" or ")).into());
    }
    let json = args.json.as_deref().map(Destination::new).transpose()?;
    let bench = Bench {
        device: crate::open_device(args.device.as_deref())?,
        rounds: args.rounds.into(),
        program: args.program,
        forced: args.force.into_iter().map(|part| &*part.leak()).collect(),
        first_results: OnceCell::new(),
    };

    let table = Table::new(&rows, &bench.forced);
    say(table.heading(&bench.device))?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
    let progress = ProgressBar::new(rows.len() as u64).with_style(style);
    let mut lines = Vec::new();
    for row in &rows {
        progress.set_message(row.name.clone());
        for (forced, outcome) in bench.measure(row) {
            let line = Line::new(row, forced, outcome, &bench.device);
            progress.suspend(|| say(table.line(&line)))?;
            lines.push(line);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    if let Some(json) = json {
        json.write(&[report::json(&bench.device, &lines)?.as_bytes(), b"\n"])?;
    }
    say(report::summary(&lines))?;
    Ok(if lines.iter().any(Line::failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Bench {
    device: Device,
    rounds: usize,
    program: Option<PathBuf>,
    forced: Vec<&'static str>,
    /// With a cold and a warm cache. The processes of one row fill the cache for the other.
    first_results: OnceCell<Outcome<[Measurement; 2]>>,
}

impl Bench {
    /// The row's own line, and one for each forced kernel if it times kernels.
    fn measure(&self, row: &Row) -> Vec<(Option<&'static str>, Outcome)> {
        let outcome = match &row.method {
            Method::DeviceTime { build, copies, has_peer } => match self.device_time(build, *copies, *has_peer) {
                Ok(outcomes) => return self.variants().zip(outcomes).collect(),
                Err(missing) => Err(missing),
            },
            Method::HostTime(shape) => {
                self.native_with_peer().and_then(|ours| host_time::measure(&ours, *shape, self.rounds))
            }
            Method::FirstResult { warm } => {
                let measure = || self.native_with_peer().and_then(|_| first_result::measure(&self.device, self.rounds));
                self.first_results.get_or_init(measure).clone().map(|both| both[usize::from(*warm)].clone())
            }
            Method::Size => size::measure(self.program.as_deref()),
            Method::Cpu(measure, shape) => measure(*shape, self.rounds),
        };
        vec![(None, outcome)]
    }

    fn variants(&self) -> impl Iterator<Item = Option<&'static str>> {
        [None].into_iter().chain(self.forced.iter().copied().map(Some))
    }

    fn device_time(&self, build: &rows::Build, copies: usize, has_peer: bool) -> Outcome<Vec<Outcome>> {
        let ours = self.native()?;
        let peer = has_peer.then(|| cublas_beside(&ours)).transpose()?;
        let variants: Vec<_> = self.variants().collect();
        device_time::measure(
            &mut *build(&ours, copies)?,
            &ours,
            &variants,
            peer.as_ref(),
            self.rounds,
            device_time::SAMPLE,
        )
    }

    /// Our engine, if the device is a real GPU.
    fn native(&self) -> Outcome<Handle> {
        if self.device.raw_context().is_none() {
            return Err(Missing::not_run(match internal::driver::cuda::device_count() {
                Ok(_) => format!("needs a GPU, and the device is {}", self.device),
                Err(error) => format!("needs a GPU: {error}"),
            }));
        }
        Ok(Handle::on_stream(Stream::new(&self.device)?, Engine::Native)?)
    }

    /// The same, if cuBLAS is there too.
    fn native_with_peer(&self) -> Outcome<Handle> {
        self.native().and_then(|ours| cublas_beside(&ours).map(|_| ours))
    }
}

/// cuBLAS on the same stream, with the nrm2 and iamax that the engine otherwise leaves to our kernels.
fn cublas_beside(ours: &Handle) -> Outcome<Handle> {
    ours.with_engine(Engine::Cublas).map(|peer| internal::forcing(peer, "cublas")).map_err(Missing::not_run)
}
