//! `warpblas bench`: each row times warpblas and a peer in turn, and checks both results.

mod accuracy;
mod chart;
mod cpu;
mod device_time;
pub mod direct;
pub mod first_result;
mod host_memory;
mod host_time;
mod measurement;
mod report;
mod rows;
mod size;
mod sweep;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::{Device, Engine, Handle, Stream, internal};

use self::device_time::Caller;
use self::measurement::{Measurement, Missing, Outcome};
use self::report::{Line, Results, Table};
use self::rows::{Method, OnDevice, Row};
use crate::Result;
use crate::output::{Destination, say};
use crate::trial::Case;

/// The options that say what to time, and how.
const TIMING: [&str; 8] = ["filter", "gemm", "case", "sweep", "list", "rounds", "program", "force"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the rows whose names contain one of these, such as A/ or bf16
    filter: Vec<String>,
    /// Print the names of the rows, and run none
    #[arg(long, conflicts_with_all = ["json", "chart", "markdown"])]
    list: bool,
    /// Time this call, such as "gemm bf16 TN 4096x16x4096", "trsm f64 LUTN 512x64" or "dot f32 1000 inc=2"
    #[arg(long, value_name = "CALL")]
    case: Vec<Case>,
    /// Short for --case "gemm PRODUCT"
    #[arg(long, value_name = "PRODUCT", hide = true, value_parser = |text: &str| format!("gemm {text}").parse::<Case>())]
    gemm: Vec<Case>,
    /// Time nothing, and print the error of f32 products beside cuBLAS's, as Markdown
    #[arg(long, conflicts_with_all = TIMING, conflicts_with_all = ["from", "json", "chart", "markdown"])]
    accuracy: bool,
    /// cuda or cuda:N; or cpu, to time a --case beside OpenBLAS [default: WARPBLAS_DEVICE, or the first GPU, or the CPU]
    #[arg(long)]
    device: Option<String>,
    /// How many turns each side gets [default: 11, or 3 in a sweep]
    #[arg(long, value_name = "N", value_parser = crate::count::<u16>)]
    rounds: Option<u16>,
    /// A program that calls gemm, for the row that measures its size
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Add a line that prefers the kernels whose names contain this
    #[arg(long, value_name = "PART", hide = true)]
    force: Vec<String>,

    /// Time calls drawn at random from this seed, and list the worst
    #[arg(long, value_name = "SEED", conflicts_with_all = ["filter", "gemm", "case"], help_heading = "Sweeps")]
    sweep: Option<u64>,
    /// Draw only `products`, which are gemm, or only the `others`
    #[arg(long, value_name = "KIND", requires = "sweep", hide_possible_values = true, help_heading = "Sweeps")]
    only: Option<sweep::Kind>,
    /// How many calls to draw
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = crate::count::<u16>)]
    #[arg(requires = "sweep", help_heading = "Sweeps")]
    count: u16,

    /// Also write the results, with every sample, to this file
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    json: Option<PathBuf>,
    /// Also draw the ratios, as SVG, in this file
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    chart: Option<PathBuf>,
    /// Print the tables as Markdown, at the end
    #[arg(long, help_heading = "Reports")]
    markdown: bool,
    /// Time nothing, and report the results in this file from --json; a later file's rows replace an earlier one's
    #[arg(long, value_name = "FILE", conflicts_with_all = TIMING, conflicts_with = "device", help_heading = "Reports")]
    from: Vec<PathBuf>,
}

impl Args {
    fn rows(&self, device: &Device) -> Result<Vec<Row>> {
        let cases = match self.sweep {
            Some(seed) => sweep::draw(seed, self.only, self.count.into()),
            None => [&self.gemm[..], &self.case].concat(),
        };
        let mut rows = rows::all();
        if let Some(part) = self.filter.iter().find(|part| !rows.iter().any(|row| row.name.contains(*part))) {
            return Err(format!("no row has {part:?} in its name; `warpblas bench --list` shows them").into());
        }
        if !self.filter.is_empty() || !cases.is_empty() {
            rows.retain(|row| self.filter.iter().any(|part| row.name.contains(part)));
        }
        rows.extend(cases.into_iter().map(|case| match device.is_cpu() && self.sweep.is_none() {
            true => Row::on_cpu(case.to_string(), case, rows::CPU_TARGETS),
            false => Row::unlisted(case),
        }));
        Ok(rows)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let [json, chart] = [&args.json, &args.chart].map(|path| path.as_deref().map(Destination::new).transpose());
    let (json, chart) = (json?, chart?);
    json.iter().zip(&chart).try_for_each(|(json, chart)| json.require_apart_from(chart))?;
    let open = || crate::open_device(args.device.as_deref());
    if args.list {
        return args.rows(&Device::cpu())?.iter().try_for_each(|row| say(&row.name)).map(|()| ExitCode::SUCCESS);
    } else if args.accuracy {
        let ours = Handle::on_stream(Stream::new(&open()?)?, Engine::Native)?;
        let (table, is_kept) = accuracy::table(&ours, cublas_beside(&ours).ok().as_ref(), accuracy::SIZES)?;
        say(table)?;
        return if is_kept { Ok(ExitCode::SUCCESS) } else { Err("an error is over the contract's bound".into()) };
    }

    let results = if args.from.is_empty() { time(&args, open()?)? } else { Results::read(&args.from)? };
    if let Some(json) = json {
        json.write(&[serde_json::to_string_pretty(&results)?.as_bytes(), b"\n"])?;
    }
    if let Some(chart) = chart {
        chart.write(&[chart::svg(&results).as_bytes()])?;
    }
    if args.markdown {
        say(results.markdown())?;
    } else {
        let table = Table::fitting(results.rows.iter().map(|line| &*line.name));
        if !args.from.is_empty() {
            results.rows.iter().try_for_each(|line| say(table.line(line)))?;
        }
        if args.sweep.is_some() {
            say(report::sweep_summary(&table, &results.rows))?;
        }
        say(report::summary(&results.rows))?;
    }
    Ok(if results.rows.iter().any(Line::failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Measures the chosen rows. Unless Markdown is wanted, it prints each as soon as it can.
fn time(args: &Args, device: Device) -> Result<Results> {
    let rows = args.rows(&device)?;
    let (rounds, sample) =
        if args.sweep.is_some() { (3, device_time::SHORT_SAMPLE) } else { (11, device_time::SAMPLE) };
    let bench = Bench {
        device,
        rounds: args.rounds.unwrap_or(rounds).into(),
        sample,
        program: args.program.clone(),
        forced: args.force.iter().map(|part| &*part.clone().leak()).collect(),
        first_results: OnceCell::new(),
    };
    let show = |text: String| if args.markdown { Ok(()) } else { say(text) };
    let table = Table::new(&rows, &bench.forced);
    show(table.heading(&bench.device))?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
    let progress = ProgressBar::new(rows.len() as u64).with_style(style);
    let mut lines = Vec::new();
    for row in &rows {
        progress.set_message(row.name.clone());
        for (forced, outcome) in bench.measure(row) {
            let line = Line::new(row, forced, outcome, &bench.device);
            progress.suspend(|| show(table.line(&line)))?;
            lines.push(line);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(Results::new(&bench.device, lines))
}

struct Bench {
    device: Device,
    rounds: usize,
    /// The length of a turn on the GPU.
    sample: Duration,
    program: Option<PathBuf>,
    forced: Vec<&'static str>,
    /// With a cold and a warm cache. The processes of one row fill the cache for the other.
    first_results: OnceCell<Outcome<[Measurement; 2]>>,
}

impl Bench {
    /// The row's own line, and one for each forced kernel if it times kernels.
    fn measure(&self, row: &Row) -> Vec<(Option<&'static str>, Outcome)> {
        let outcome = match &row.method {
            Method::DeviceTime(call) => match self.device_time(call) {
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
            Method::Whole(measure) => self.native().and_then(|ours| measure(&ours, self.rounds)),
            Method::Size => size::measure(self.program.as_deref()),
            Method::Cpu(case) => cpu::measure(case, self.rounds),
        };
        vec![(None, outcome)]
    }

    fn variants(&self) -> impl Iterator<Item = Option<&'static str>> {
        [None].into_iter().chain(self.forced.iter().copied().map(Some))
    }

    fn device_time(&self, call: &OnDevice) -> Outcome<Vec<Outcome>> {
        let ours = self.native()?;
        let peer = call.has_engine_peer.then(|| cublas_beside(&ours)).transpose()?;
        let mut trial = (call.build)(&ours)?;
        if let Some(peer) = &peer {
            // The cuBLAS engine leaves some work to our kernels, and that time is not cuBLAS's.
            let names = peer.explain(|peer| trial.call(peer))?;
            if let Some(kernel) = names.iter().find(|name| !name.starts_with("cublas")) {
                return Err(Missing::not_run(format_args!("the cuBLAS engine would run our {kernel} for it")));
            }
        }
        let mut peers = Vec::from_iter(peer.map(Caller::Engine));
        for build in &call.direct_peers {
            peers.push(Caller::Direct(build(&ours, trial.addresses()).map_err(Missing::not_run)?));
        }
        let variants: Vec<_> = self.variants().map(|forced| forced.or(call.forced)).collect();
        let mut lines = device_time::measure(&mut *trial, &ours, &variants, peers, self.rounds, self.sample)?;
        // A kernel that the row itself names is not optional.
        if let Err(Missing::NotRun(why)) = &lines[0] {
            lines[0] = Err(Missing::Failed(why.clone()));
        }
        Ok(lines)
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
