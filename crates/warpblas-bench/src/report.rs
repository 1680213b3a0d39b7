//! The tables and the JSON file.

use std::path::Path;

use serde::{Deserialize, Serialize};
use warpblas::{Device, internal};

use super::measurement::{Measurement, Missing, Outcome, Spread};
use super::rows::{FLOOR, MIB, Row, Target, Work};
use crate::Result;
use crate::units::{duration, rate};

/// Where a run takes place.
pub struct Machine {
    /// The device that is timed.
    pub device: Device,
    /// What it is and has.
    pub description: String,
    /// The newest CUDA that the driver supports, if there is a driver.
    pub driver: Option<String>,
}

/// A whole run, as its JSON file has it.
#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub(crate) version: String,
    pub(crate) device: String,
    pub(crate) driver: Option<String>,
    pub(crate) cublas: Option<String>,
    pub(crate) cpu_threads: usize,
    pub(crate) rows: Vec<Line>,
}

impl Results {
    pub(crate) fn new(machine: Machine, rows: Vec<Line>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            device: machine.device.model().into(),
            driver: machine.driver,
            cublas: internal::cublas_version().ok(),
            cpu_threads: internal::cpu_threads(),
            rows,
        }
    }

    /// The rows of several runs on one kind of device. A later row replaces an earlier one of its name.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut all: Option<Self> = None;
        for path in paths.iter().map(AsRef::as_ref) {
            let name = path.display();
            let file = std::fs::File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?;
            let mut run: Self = serde_json::from_reader(std::io::BufReader::new(file))
                .map_err(|error| format!("{name} is not a file from `bench --json`: {error}"))?;
            let rows = std::mem::take(&mut run.rows);
            if let Some(Self { device, .. }) = all.as_ref().filter(|all| all.device != run.device) {
                return Err(format!("{name} is from {}, and the files before it are from {device}", run.device).into());
            }
            let kept = &mut all.get_or_insert(run).rows;
            for line in rows {
                let end_of_section = kept.iter().rposition(|old| old.section == line.section).map(|last| last + 1);
                match kept.iter().position(|old| old.name == line.name) {
                    Some(place) => kept[place] = line,
                    None => kept.insert(end_of_section.unwrap_or(kept.len()), line),
                }
            }
        }
        Ok(all.unwrap_or_default())
    }

    /// Whether a call failed or a result was wrong.
    pub fn has_failed(&self) -> bool {
        self.rows.iter().any(Line::failed)
    }

    /// The lines of its table, as they were shown when they were measured.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let table = self.table();
        self.rows.iter().map(move |line| table.line(line))
    }

    /// How many rows meet each target.
    pub fn summary(&self) -> String {
        summary(&self.rows)
    }

    /// The worst rows of a sweep, and how it stands to the floor.
    pub fn sweep_summary(&self) -> String {
        sweep_summary(&self.table(), &self.rows)
    }

    fn table(&self) -> Table {
        Table::fitting(self.rows.iter().map(|line| &*line.name))
    }

    /// A table for each section.
    pub fn markdown(&self) -> String {
        let table = |lines: &[Line]| {
            let rows = lines.iter().map(|line| {
                let [ours, peer, ratio, must, goal] = line.figures(" or ");
                let meets = match line.verdict {
                    Verdict::Goal => "goal",
                    Verdict::Must => "must",
                    Verdict::Missed => "**neither**",
                    Verdict::NotRun => "not run",
                    Verdict::Failed => "**failed**",
                };
                format!("| {} |\n", [line.short_name(), &ours, &peer, &ratio, &must, &goal, meets].join(" | "))
            });
            let errors = lines.iter().filter_map(|line| Some(format!("\n{}: {}.\n", line.short_name(), line.error()?)));
            format!(
                "## {}\n\n| row | ours | peer | ratio (quartiles) | must | goal | meets |\n|---|---:|---:|---|---|---|---|\n{}",
                lines[0].section,
                rows.chain(errors).collect::<String>()
            )
        };
        self.rows.chunk_by(|a, b| a.section == b.section).map(table).collect::<Vec<_>>().join("\n").trim_end().into()
    }
}

/// A row's result, for one choice of kernels.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub name: String,
    pub section: String,
    verdict: Verdict,
    /// Why there are no figures.
    reason: Option<String>,
    work: Work,
    pub must: Target,
    goal: Target,
    ours: Option<Spread>,
    peer: Option<Spread>,
    /// Of the peer's sample over ours, round by round.
    pub ratio: Option<Spread>,
    share_of_limit: Option<f64>,
    bounds_error: bool,
    samples: Measurement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Goal,
    Must,
    Missed,
    NotRun,
    Failed,
}

impl Line {
    pub fn new(row: &Row, forced: Option<&str>, outcome: Outcome, device: &Device) -> Self {
        let samples = outcome.clone().unwrap_or_default();
        let [ours, peer] = [&samples.ours, &samples.peer].map(|samples| Spread::of(samples.iter().copied()));
        let ratio = Spread::of(samples.peer.iter().zip(&samples.ours).map(|(peer, ours)| peer / ours));
        let rate = ours.and_then(|ours| match row.work {
            Work::Flops(amount) | Work::Bytes(amount) => Some(amount / ours.median),
            Work::Latency | Work::Size => None,
        });
        let reaches_ratio = |least| ratio.is_some_and(|ratio| ratio.median >= least);
        let reaches_rate = |least| rate.is_some_and(|rate| rate >= least);
        let meets = |target| match target {
            Target::Ratio(least) => reaches_ratio(least),
            Target::Rate(least) => reaches_rate(least),
            Target::RatioOrRate(ratio, rate) => reaches_ratio(ratio) || reaches_rate(rate),
            Target::Size(most) => ours.is_some_and(|ours| ours.median <= most),
        };
        let is_as_accurate = samples.errors.is_some_and(|[ours, peer]| ours <= row.error_factor * peer);
        let (verdict, reason) = match outcome {
            Ok(_) if row.bounds_error && !is_as_accurate => (Verdict::Missed, None),
            Ok(_) if meets(row.goal) => (Verdict::Goal, None),
            Ok(_) if meets(row.must) => (Verdict::Must, None),
            Ok(_) => (Verdict::Missed, None),
            Err(Missing::NotRun(reason)) => (Verdict::NotRun, Some(reason)),
            Err(Missing::Failed(reason)) => (Verdict::Failed, Some(reason)),
        };
        let limit = row.limit.filter(|_| device.compute_capability() == Some((9, 0)));
        let share_of_limit = rate.zip(limit).map(|(rate, limit)| rate / limit);
        let (name, Row { work, must, goal, .. }) = (name_of(row, forced), row);
        Self {
            name,
            section: row.section.into(),
            verdict,
            reason,
            work: *work,
            must: *must,
            goal: *goal,
            ours,
            peer,
            ratio,
            share_of_limit,
            bounds_error: row.bounds_error,
            samples,
        }
    }

    pub fn failed(&self) -> bool {
        self.verdict == Verdict::Failed
    }

    /// Without the letter of its section.
    pub fn short_name(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(_, rest)| rest)
    }

    /// Ours, the peer's, the ratio, the must and the goal. `or` joins two targets of which either will do.
    fn figures(&self, or: &str) -> [String; 5] {
        let ratio = self.ratio.map_or("-".into(), |Spread { median, low, high }| {
            let digits = 3 - median.log10().clamp(0.0, 3.0) as usize;
            format!("{median:.digits$} ({low:.digits$}-{high:.digits$})")
        });
        let [must, goal] = [self.must, self.goal].map(|target| match target {
            Target::Ratio(ratio) => ratio.to_string(),
            Target::Rate(rate) => format!("{} TB/s", rate / 1e12),
            Target::RatioOrRate(ratio, rate) => format!("{ratio}{or}{} TB/s", rate / 1e12),
            Target::Size(bytes) => format!("{:.1} MiB", bytes / MIB),
        });
        [self.figure(self.ours), self.figure(self.peer), ratio, must, goal]
    }

    /// How the errors compare, if the row bounds ours.
    fn error(&self) -> Option<String> {
        let [ours, peer] = self.samples.errors.filter(|_| self.bounds_error)?;
        let relation = if ours <= peer { "at most" } else { "MORE than" };
        Some(format!("error {ours:.2e}, {relation} the peer's {peer:.2e}"))
    }

    fn figure(&self, spread: Option<Spread>) -> String {
        spread.map_or("-".into(), |Spread { median, .. }| match self.work {
            Work::Flops(flops) => rate(flops / median, "FLOP/s"),
            Work::Bytes(bytes) => rate(bytes / median, "B/s"),
            Work::Latency => duration(median),
            Work::Size => format!("{:.1} MiB", median / MIB),
        })
    }

    /// Each kernel once, with the number of its launches, and then the notes.
    fn remarks(&self) -> String {
        let (kernels, mut parts) = (&self.samples.kernels, Vec::new());
        for (_, name) in kernels.iter().enumerate().filter(|(index, name)| !kernels[..*index].contains(name)) {
            parts.push(match kernels.iter().filter(|other| *other == name).count() {
                1 => name.clone(),
                launches => format!("{name} x{launches}"),
            });
        }
        parts.extend(self.samples.note.iter().map(|note| format!("({note})")));
        parts.extend(self.error().map(|error| format!("({error})")));
        parts.join(" ")
    }
}

fn name_of(row: &Row, forced: Option<&str>) -> String {
    forced.map_or_else(|| row.name.clone(), |part| format!("{} [{part}]", row.name))
}

/// Its columns are fixed beforehand, so that each line can be printed as soon as it is measured.
pub struct Table {
    name_width: usize,
}

impl Table {
    pub fn new(rows: &[Row], forced: &[&str]) -> Self {
        let longest_part = forced.iter().copied().max_by_key(|part| part.len());
        Self { name_width: rows.iter().map(|row| name_of(row, longest_part).len()).max().unwrap_or(0) }
    }

    fn fitting<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { name_width: names.map(str::len).max().unwrap_or(0) }
    }

    pub fn heading(&self, Machine { device, description, driver }: &Machine) -> String {
        let mut machine = vec![format!("{device}: {description}")];
        machine.extend(driver.iter().map(|version| format!("driver for {version}")));
        machine.extend(internal::cublas_version().map(|version| format!("cublas: {version}")));
        let titles = ["row", "time", "ours", "peer", "ratio (quartiles)", "must", "goal", "meets", "limit", "kernels"];
        format!("{}\n\n{}", machine.join("; "), self.columns(titles))
    }

    pub fn line(&self, line: &Line) -> String {
        let meets = match line.verdict {
            Verdict::Goal => "goal",
            Verdict::Must => "must",
            Verdict::Missed => "NO",
            Verdict::NotRun => "not run",
            Verdict::Failed => "FAILED",
        };
        if let Some(reason) = &line.reason {
            return format!("{:<1$}  {meets}: {reason}", line.name, self.name_width);
        }
        let [ours, peer, ratio, must, goal] = line.figures("|");
        let share = line.share_of_limit.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        let time =
            line.ours.filter(|_| !matches!(line.work, Work::Size)).map_or("-".into(), |ours| duration(ours.median));
        self.columns([&line.name, &time, &ours, &peer, &ratio, &must, &goal, meets, &share, &line.remarks()])
    }

    fn columns(&self, [name, time, ours, peer, ratio, must, goal, meets, share, kernels]: [&str; 10]) -> String {
        let width = self.name_width;
        format!(
            "{name:<width$}  {time:>9}  {ours:>13}  {peer:>13}  {ratio:<19}  {must:>14}  {goal:>9}  {meets:<5}  {share:>5}  {kernels}"
        )
    }
}

fn summary(lines: &[Line]) -> String {
    let [goal, must, missed, not_run, failed] =
        [Verdict::Goal, Verdict::Must, Verdict::Missed, Verdict::NotRun, Verdict::Failed]
            .map(|verdict| lines.iter().filter(|line| line.verdict == verdict).count());
    format!("\n{goal} at the goal, {must} at the must, {missed} below it, {not_run} not run, {failed} failed")
}

fn sweep_summary(table: &Table, lines: &[Line]) -> String {
    let mut timed: Vec<_> = lines.iter().filter_map(|line| Some((line.ratio?.median, line))).collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let Some(&(worst, _)) = timed.first() else { return "\nno case was timed".into() };
    let mean = (timed.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / timed.len() as f64).exp();
    let shown = lines.iter().filter(|line| line.failed()).chain(timed.iter().take(15).map(|(_, line)| *line));
    let shown: Vec<_> = shown.map(|line| table.line(line)).collect();
    let [must, goal] = FLOOR.map(|floor| match timed.iter().filter(|(ratio, _)| *ratio < floor).count() {
        0 if lines.iter().any(Line::failed) => format!("{floor} is not met, as a case failed"),
        0 => format!("{floor} is met"),
        under => format!("{floor} is missed by {under}"),
    });
    let behind = 100.0 * timed.iter().filter(|(ratio, _)| *ratio < 0.95).count() as f64 / timed.len() as f64;
    format!(
        "\nThe worst, each of which --case reruns:\n{}\n\n{} cases timed: geometric mean {mean:.3}, worst {worst:.3}, \
         {behind:.0}% under 0.95; the must of {must}; the goal of {goal}",
        shown.join("\n"),
        timed.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows;

    #[test]
    fn a_larger_error_misses_a_row_that_bounds_it() {
        let row = rows::all().into_iter().find(|row| row.bounds_error).unwrap();
        let line = |errors| {
            let samples = Measurement { ours: vec![1.0], peer: vec![9.0], errors, ..Measurement::default() };
            Line::new(&row, None, Ok(samples), &Device::cpu())
        };
        assert_eq!(line(Some([1e-7, 2e-7])).verdict, Verdict::Goal);
        assert_eq!(line(Some([3e-7, 2e-7])).verdict, Verdict::Missed);
        assert!(line(Some([3e-7, 2e-7])).remarks().contains("3.00e-7, MORE than the peer's 2.00e-7"));
    }

    #[test]
    fn saved_runs_are_merged_and_printed_as_markdown() {
        let (rows, folder) = (rows::all(), tempfile::tempdir().unwrap());
        let save = |name: &str, lines: &[(usize, f64)]| {
            let lines = lines.iter().map(|&(row, ours)| {
                let samples = Measurement { ours: vec![ours], peer: vec![200e-6], ..Measurement::default() };
                Line::new(&rows[row], None, Ok(samples), &Device::cpu())
            });
            let (path, results) = (folder.path().join(name), Results { rows: lines.collect(), ..Results::default() });
            std::fs::write(&path, serde_json::to_string(&results).unwrap()).unwrap();
            path
        };
        let paths = [save("first", &[(0, 100e-6), (20, 1e-3)]), save("second", &[(0, 400e-6), (1, 200e-6)])];
        let text = Results::read(&paths).unwrap().markdown();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(
            lines[4],
            "| gemm bf16 NN 4096x4096x4096 | 343.6 TFLOP/s | 687.2 TFLOP/s | 0.500 (0.500-0.500) | 0.97 | 1.05 | **neither** |"
        );
        assert!(
            lines[5].starts_with("| gemm bf16 NT") && lines[7] == "## Other products" && lines.len() == 12,
            "{text}"
        );
    }

    #[test]
    fn a_sweep_is_held_to_the_floor() {
        let row = Row::unlisted("dot f32 9".parse().unwrap());
        let lines = [4.0, 0.8, 2.5].map(|peer| {
            let samples = Measurement { ours: vec![1.0], peer: vec![peer], ..Measurement::default() };
            Line::new(&row, None, Ok(samples), &Device::cpu())
        });
        let summary = sweep_summary(&Table::new(&[], &[]), &lines);
        assert!(summary.ends_with(
            "mean 2.000, worst 0.800, 33% under 0.95; the must of 0.6 is met; the goal of 1 is missed by 1"
        ));
    }

    #[test]
    fn the_ratio_is_the_peers_time_over_ours() {
        let (rows, device) = (rows::all(), Device::open("emu:sm90").unwrap());
        let line = |ours: f64| {
            let kernels = ["pack", "tile", "pack"].map(String::from).into();
            let samples = Measurement { ours: vec![ours], peer: vec![200e-6], kernels, ..Measurement::default() };
            Line::new(&rows[0], None, Ok(samples), &device)
        };
        assert_eq!(
            [180e-6, 204e-6, 210e-6].map(|ours| line(ours).verdict),
            [Verdict::Goal, Verdict::Must, Verdict::Missed]
        );
        let text = Table::new(&rows, &[]).line(&line(180e-6));
        assert_eq!(
            text.split_whitespace().collect::<Vec<_>>().join(" "),
            "A/gemm bf16 NN 4096x4096x4096 180.00 us 763.5 TFLOP/s 687.2 TFLOP/s 1.111 (1.111-1.111) 0.97 1.05 goal 97% pack x2 tile"
        );
    }
}
