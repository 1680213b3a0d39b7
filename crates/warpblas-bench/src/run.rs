//! Choosing rows, and measuring each by its method.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::{Device, Engine, Handle, Stream, internal};

use crate::device_time::Caller;
use crate::measurement::{Measurement, Missing, Outcome};
use crate::report::{Line, Machine, Results, Table};
use crate::rows::{Method, OnDevice, Row};
use crate::sweep::{self, Sweep};
use crate::trial::Case;
use crate::{Result, cpu, device_time, first_result, host_time, rows, size};

/// Which rows to time. If it chooses nothing, that is all the listed ones.
pub struct Selection {
    /// The listed rows whose names contain one of these. One that is in no name is looked for in the titles of sections.
    pub filter: Vec<String>,
    /// Calls that get a row each.
    pub cases: Vec<Case>,
    /// Calls drawn at random, in the place of `cases`.
    pub sweep: Option<Sweep>,
}

/// How to time them.
pub struct Settings {
    /// How many turns each side gets, if not the usual number.
    pub rounds: Option<usize>,
    /// A program that calls gemm, for the row that measures its size.
    pub program: Option<PathBuf>,
    /// Each adds a line that prefers the kernels whose names contain it.
    pub forced: Vec<String>,
}

impl Selection {
    /// The names of its rows.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.rows(&Device::cpu())?.into_iter().map(|row| row.name).collect())
    }

    fn rows(&self, device: &Device) -> Result<Vec<Row>> {
        let cases = match self.sweep {
            Some(Sweep { seed, only, count }) => sweep::draw(seed, only, count),
            None => self.cases.clone(),
        };
        let mut rows = rows::all();
        let mut is_chosen = vec![self.filter.is_empty() && cases.is_empty(); rows.len()];
        for part in &self.filter {
            let with = |has: &dyn Fn(&Row) -> bool| Vec::from_iter((0..rows.len()).filter(|&index| has(&rows[index])));
            let named = with(&|row| row.name.contains(part));
            let titled = with(&|row| row.section.to_lowercase().contains(&part.to_lowercase()));
            let found = [named, titled].into_iter().find(|found| !found.is_empty());
            let missing =
                || format!("no row has {part:?} in its name or its section's; `warpblas bench --list` shows them");
            found.ok_or_else(missing)?.into_iter().for_each(|index| is_chosen[index] = true);
        }
        let mut is_chosen = is_chosen.into_iter();
        rows.retain(|_| is_chosen.next() == Some(true));
        rows.extend(cases.into_iter().map(|case| match device.is_cpu() && self.sweep.is_none() {
            true => Row::on_cpu(case.to_string(), case, rows::CPU_TARGETS),
            false => Row::unlisted(case),
        }));
        Ok(rows)
    }
}

/// Measures the chosen rows. It gives `show` the heading of a table, and then each line as soon as it can.
pub fn time(
    selection: &Selection,
    settings: Settings,
    machine: Machine,
    show: &dyn Fn(String) -> Result<()>,
) -> Result<Results> {
    let rows = selection.rows(&machine.device)?;
    let (rounds, sample) =
        if selection.sweep.is_some() { (3, device_time::SHORT_SAMPLE) } else { (11, device_time::SAMPLE) };
    let bench = Bench {
        device: machine.device.clone(),
        rounds: settings.rounds.unwrap_or(rounds),
        sample,
        program: settings.program,
        forced: settings.forced.into_iter().map(|part| &*part.leak()).collect(),
        first_results: OnceCell::new(),
    };
    let table = Table::new(&rows, &bench.forced);
    show(table.heading(&machine))?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
    let progress = ProgressBar::new(rows.len() as u64).with_style(style);
    let mut lines = Vec::new();
    for row in &rows {
        progress.set_message(row.name.clone());
        for (forced, outcome) in bench.measure(row) {
            let line = Line::new(row, forced, outcome, &bench.device);
            progress.suspend(|| show(table.next(&lines, &line)))?;
            lines.push(line);
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(Results::new(machine, lines))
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
            Method::Factorisation(problem) => self.native().and_then(|ours| problem.measure(&ours, self.rounds)),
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
pub fn cublas_beside(ours: &Handle) -> Outcome<Handle> {
    ours.with_engine(Engine::Cublas).map(|peer| internal::forcing(peer, "cublas")).map_err(Missing::not_run)
}
