//! `warpblas bench`: its options and its files.

pub mod first_result;

use std::path::PathBuf;
use std::process::ExitCode;

use warpblas_bench::{Case, Kind, Machine, Results, Selection, Settings, Sweep};

use crate::output::{Destination, list, say};
use crate::{Result, info};

/// The options that say what to time, and how.
const TIMING: [&str; 8] = ["filter", "gemm", "case", "sweep", "list", "rounds", "program", "force"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the rows whose names contain one of these, such as bf16, or the section that has it in its title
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
    /// Time nothing, and print the error of f32 and f64 products beside cuBLAS's, as Markdown
    #[arg(long, conflicts_with_all = TIMING, conflicts_with_all = ["from", "json", "chart", "markdown"])]
    accuracy: bool,
    /// cuda or cuda:N; or cpu, to time a --case beside OpenBLAS [default: WARPBLAS_DEVICE, or the first GPU, or the CPU]
    #[arg(long)]
    device: Option<String>,
    /// How many times each side is timed [default: 11, or 3 in a sweep]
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
    /// Draw only `products`, which are gemm, only the `others`, or the `layers` of models
    #[arg(long, value_name = "KIND", requires = "sweep", hide_possible_values = true, help_heading = "Sweeps")]
    only: Option<Kind>,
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
    fn selection(&self) -> Selection {
        Selection {
            filter: self.filter.clone(),
            cases: [&self.gemm[..], &self.case].concat(),
            sweep: self.sweep.map(|seed| Sweep { seed, only: self.only, count: self.count.into() }),
        }
    }

    /// Unless Markdown is wanted, it prints each row as soon as it can.
    fn time(&self) -> Result<Results> {
        let device = crate::open_device(self.device.as_deref())?;
        let machine = Machine { description: info::describe(&device), driver: info::driver_version().ok(), device };
        let settings = Settings {
            rounds: self.rounds.map(usize::from),
            program: self.program.clone(),
            forced: self.force.clone(),
        };
        warpblas_bench::time(&self.selection(), settings, machine, &|text| {
            if self.markdown { Ok(()) } else { say(text) }
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let [json, chart] = [&args.json, &args.chart].map(|path| path.as_deref().map(Destination::new).transpose());
    let (json, chart) = (json?, chart?);
    json.iter().zip(&chart).try_for_each(|(json, chart)| json.require_apart_from(chart))?;
    if args.list {
        return list(args.selection().names()?).map(|()| ExitCode::SUCCESS);
    } else if args.accuracy {
        let (table, is_kept) = warpblas_bench::accuracy(&crate::open_device(args.device.as_deref())?)?;
        say(table)?;
        return if is_kept { Ok(ExitCode::SUCCESS) } else { Err("an error is over the contract's bound".into()) };
    }

    let results = if args.from.is_empty() { args.time()? } else { Results::read(&args.from)? };
    if let Some(json) = json {
        json.write(&[serde_json::to_string_pretty(&results)?.as_bytes(), b"\n"])?;
    }
    if let Some(chart) = chart {
        chart.write(&[warpblas_bench::svg(&results).as_bytes()])?;
    }
    if args.markdown {
        say(results.markdown())?;
    } else {
        if !args.from.is_empty() {
            results.lines().try_for_each(say)?;
        }
        if args.sweep.is_some() {
            say(results.sweep_summary())?;
        }
        say(results.summary())?;
    }
    Ok(if results.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
