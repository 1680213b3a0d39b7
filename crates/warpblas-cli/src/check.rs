//! `warpblas check`: the conformance suite.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::{Engine, Handle};
use warpblas_check::{Options, Outcome, Report, Verdict};

use crate::Result;
use crate::output::{list, say};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Run only the cases whose names contain one of these, such as gemm or /f32
    filter: Vec<String>,
    /// cpu, cuda, cuda:N, emu:sm80 or emu:sm90 [default: WARPBLAS_DEVICE, or the first GPU, or the CPU]
    #[arg(long)]
    device: Option<String>,
    /// auto, native or cublas
    #[arg(long, default_value_t)]
    engine: Engine,
    /// The seed for all shapes, layouts and values
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Make only a fraction of the calls, which still reach every kernel
    #[arg(long)]
    quick: bool,
    /// Give each buffer an allocation of its exact size, so that a memory checker sees overruns
    #[arg(long)]
    exact_memory: bool,
    /// Cases at a time [default: one for each core]
    #[arg(long, value_name = "N", value_parser = crate::count::<usize>)]
    threads: Option<usize>,
    /// Stress test: repeat random calls on a busy GPU, and compare their bits with those on an idle one
    #[arg(long, value_name = "SECONDS", value_parser = crate::count::<u64>, conflicts_with = "list")]
    soak: Option<u64>,
    /// Print the names of the cases, and run none
    #[arg(long)]
    list: bool,
    /// Print each case with its time and notes, and the kernels that never ran
    #[arg(long, short)]
    verbose: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut cases, filter) = (warpblas_check::cases(), &args.filter);
    if let Some(part) = filter.iter().find(|part| !cases.iter().any(|case| case.name().contains(*part))) {
        return Err(format!("no case has {part:?} in its name; `warpblas check --list` shows them").into());
    }
    cases.retain(|case| filter.is_empty() || filter.iter().any(|part| case.name().contains(part)));
    if args.list {
        list(cases.iter().map(|case| case.name()))?;
        return Ok(ExitCode::SUCCESS);
    }

    let device = crate::open_device(args.device.as_deref())?;
    let engine = Handle::new(&device)?.with_engine(args.engine)?.engine();
    let Args { seed, quick, exact_memory, verbose, .. } = args;
    let work = args.soak.map_or(format!("{} cases", cases.len()), |seconds| format!("a soak of {seconds} s"));
    say(format_args!("{work} on {device} ({}), {engine} engine, seed {seed}", device.model()))?;

    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed} {wide_msg}")?;
    let bar = ProgressBar::new(args.soak.unwrap_or(cases.len() as u64)).with_style(style);
    let options = Options { engine, seed, quick, exact_memory, threads: args.threads };
    let observe = |outcome: &Outcome| {
        if verbose || matches!(outcome.verdict, Verdict::Failed(_)) {
            // If the output has closed, the summary reports it.
            bar.suspend(|| say(describe(outcome))).ok();
        }
        bar.set_message(outcome.name.clone());
        if args.soak.is_some() { bar.set_position(bar.elapsed().as_secs()) } else { bar.inc(1) }
    };
    let report = match args.soak.map(Duration::from_secs) {
        Some(time) => warpblas_check::soak(&device, &cases, options, time, &observe).map_err(|why| why.to_string())?,
        None => warpblas_check::run(&device, &cases, options, &observe)?,
    };
    bar.finish_and_clear();

    if verbose && !device.is_cpu() && engine == Engine::Native && filter.is_empty() {
        let missed = report.kernels_not_run();
        say(format_args!("{} kernels never ran {missed:?}", missed.len()))?;
    }
    let [busy, quiet] = [true, false].map(|busy| report.kernels(busy));
    if !busy.is_empty() {
        let missed = Vec::from_iter(quiet.difference(&busy));
        let rest = if missed.is_empty() { String::new() } else { format!(", but not {missed:?}") };
        say(format_args!("{} kernels ran on a busy GPU{rest}", busy.len()))?;
    }
    for (reason, count) in skips(&report) {
        say(format_args!("{count} skipped: {reason}"))?;
    }
    say(&report)?;
    Ok(if report.failures().next().is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(Outcome { name, verdict, time, notes, .. }: &Outcome) -> String {
    let seconds = time.as_secs_f64();
    match verdict {
        Verdict::Passed => format!("ok      {name} ({seconds:.2} s) {}", notes.join("; ")).trim_end().into(),
        Verdict::Skipped(reason) => format!("skipped {name}: {reason}"),
        Verdict::Failed(text) => format!("FAILED  {name} ({seconds:.2} s)\n    {}", text.replace('\n', "\n    ")),
    }
}

/// How many cases were skipped for each reason.
fn skips(report: &Report) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for outcome in &report.outcomes {
        if let Verdict::Skipped(reason) = &outcome.verdict {
            *counts.entry(reason.as_str()).or_default() += 1;
        }
    }
    counts
}
