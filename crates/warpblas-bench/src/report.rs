//! The tables and the JSON file.

use std::path::Path;

use serde::{Deserialize, Serialize};
use warpblas::{Device, internal};

use super::measurement::{Measurement, Missing, Outcome, Spread};
use super::rows::{MIB, Row, Target, Work};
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
        (0..self.rows.len()).map(move |index| table.next(&self.rows[..index], &self.rows[index]))
    }

    /// The median, the mean and the extremes of the ratios, and how many rows have none.
    pub fn summary(&self) -> String {
        let count = |verdict| self.rows.iter().filter(|line| line.verdict == verdict).count();
        let (not_run, failed, compared) = (count(Verdict::NotRun), count(Verdict::Failed), self.by_ratio());
        let counts = format!("{} measured, {not_run} not run, {failed} failed", self.rows.len() - not_run - failed);
        let (Some(median), [worst, .., best] | [worst @ best]) = (self.median(), &compared[..]) else {
            return format!("\n{counts}");
        };
        let mean = (compared.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / compared.len() as f64).exp();
        let [best, worst] = [best, worst].map(|(ratio, line)| format!("{ratio:.3} ({})", line.short_name()));
        format!(
            "\n{counts}. Of {} with a peer, {} slower, {} by more than 5%.\n\
             Ratios: median {median:.3}, geometric mean {mean:.3}, best {best}, worst {worst}.",
            compared.len(),
            compared.iter().filter(|(ratio, _)| is_loss(*ratio)).count(),
            compared.iter().filter(|(ratio, _)| *ratio < 0.95).count(),
        )
    }

    /// The rows of a sweep that failed, and the worst of the others.
    pub fn sweep_summary(&self) -> String {
        let (table, worst) = (self.table(), self.by_ratio().into_iter().take(15).map(|(_, line)| line));
        let shown = self.rows.iter().filter(|line| line.failed()).chain(worst).map(|line| table.line(line));
        match Vec::from_iter(shown).join("\n") {
            lines if lines.is_empty() => "\nno case was timed".into(),
            lines => format!("\nThe worst, each of which --case reruns:\n{lines}"),
        }
    }

    /// Of the ratios of all rows that have one.
    pub(crate) fn median(&self) -> Option<f64> {
        Some(Spread::of(self.by_ratio().into_iter().map(|(ratio, _)| ratio))?.median)
    }

    /// The rows that have a ratio, from the worst on.
    fn by_ratio(&self) -> Vec<(f64, &Line)> {
        let mut lines = Vec::from_iter(self.rows.iter().filter_map(|line| Some((line.ratio?.median, line))));
        lines.sort_by(|a, b| a.0.total_cmp(&b.0));
        lines
    }

    fn table(&self) -> Table {
        Table::fitting(self.rows.iter().map(|line| &*line.name))
    }

    /// A table for each section, and the summary.
    pub fn markdown(&self) -> String {
        let table = |lines: &[Line]| {
            let rows = lines.iter().map(|line| {
                let [ours, peer, ratio] = line.figures();
                let ratio = match line.verdict {
                    Verdict::NotRun => "not run",
                    Verdict::Failed => "**failed**",
                    _ => &ratio,
                };
                format!("| {} | {ours} | {peer} | {ratio} |\n", line.short_name())
            });
            let errors = lines.iter().filter_map(|line| Some(format!("\n{}: {}.\n", line.short_name(), line.error()?)));
            format!(
                "## {}\n\n| row | ours | peer | ratio (quartiles) |\n|---|---:|---:|---|\n{}",
                lines[0].section,
                rows.chain(errors).collect::<String>()
            )
        };
        self.rows.chunk_by(|a, b| a.section == b.section).map(table).collect::<Vec<_>>().join("\n") + &self.summary()
    }
}

/// Whether a ratio is under 1 at two decimals.
pub fn is_loss(ratio: f64) -> bool {
    ratio < 0.995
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
    /// These two and the verdict on them are only in the JSON file, whose keys are those of 0.1.0.
    must: Target,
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

    pub fn short_name(&self) -> &str {
        without_letter(&self.name)
    }

    /// Ours, the peer's, and the ratio.
    fn figures(&self) -> [String; 3] {
        let ratio = self.ratio.map_or("-".into(), |Spread { median, low, high }| {
            let digits = 3 - median.log10().clamp(0.0, 3.0) as usize;
            format!("{median:.digits$} ({low:.digits$}-{high:.digits$})")
        });
        [self.figure(self.ours), self.figure(self.peer), ratio]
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

/// A listed row's name starts with a letter and a slash, which filters use and tables leave out.
fn without_letter(name: &str) -> &str {
    name.split_once('/').filter(|(letter, _)| letter.len() == 1).map_or(name, |(_, rest)| rest)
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
        Self { name_width: rows.iter().map(|row| without_letter(&name_of(row, longest_part)).len()).max().unwrap_or(0) }
    }

    fn fitting<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { name_width: names.map(|name| without_letter(name).len()).max().unwrap_or(0) }
    }

    pub fn heading(&self, Machine { device, description, driver }: &Machine) -> String {
        let mut machine = vec![format!("{device}: {description}")];
        machine.extend(driver.iter().map(|version| format!("driver for {version}")));
        machine.extend(internal::cublas_version().map(|version| format!("cublas: {version}")));
        let titles = ["row", "time", "ours", "peer", "ratio (quartiles)", "of peak", "kernels"];
        format!("{}\n\n{}", machine.join("; "), self.columns(titles))
    }

    /// What follows the lines `before`: the title of its section if that is new, and the line.
    pub fn next(&self, before: &[Line], line: &Line) -> String {
        let is_new = before.last().is_none_or(|last| last.section != line.section);
        if is_new { format!("\n{}\n{}", line.section, self.line(line)) } else { self.line(line) }
    }

    fn line(&self, line: &Line) -> String {
        if let Some(reason) = &line.reason {
            let outcome = if line.failed() { "FAILED" } else { "not run" };
            return format!("{:<1$}  {outcome}: {reason}", line.short_name(), self.name_width);
        }
        let [ours, peer, ratio] = line.figures();
        let share = line.share_of_limit.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        let time =
            line.ours.filter(|_| !matches!(line.work, Work::Size)).map_or("-".into(), |ours| duration(ours.median));
        self.columns([line.short_name(), &time, &ours, &peer, &ratio, &share, &line.remarks()])
    }

    fn columns(&self, [name, time, ours, peer, ratio, share, kernels]: [&str; 7]) -> String {
        let width = self.name_width;
        format!("{name:<width$}  {time:>9}  {ours:>13}  {peer:>13}  {ratio:<19}  {share:>7}  {kernels}")
    }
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
        assert_eq!(lines[4], "| gemm bf16 NN 4096x4096x4096 | 343.6 TFLOP/s | 687.2 TFLOP/s | 0.500 (0.500-0.500) |");
        assert!(
            lines[5].starts_with("| gemm bf16 NT") && lines[7] == "## Other products" && lines.len() == 15,
            "{text}"
        );
    }

    #[test]
    fn the_summary_has_the_median_the_mean_and_the_extremes() {
        let line = |(len, peer): (usize, f64)| {
            let samples = Measurement { ours: vec![1.0], peer: vec![peer], ..Measurement::default() };
            let outcome = if peer > 0.0 { Ok(samples) } else { Err(Missing::not_run("needs a GPU")) };
            Line::new(&Row::unlisted(format!("dot f32 {len}").parse().unwrap()), None, outcome, &Device::cpu())
        };
        let results = |peers: &[f64]| Results {
            rows: (1..).zip(peers.iter().copied()).map(line).collect(),
            ..Results::default()
        };
        assert_eq!(
            results(&[4.0, 0.0, 0.8, 2.5]).summary(),
            "\n3 measured, 1 not run, 0 failed. Of 3 with a peer, 1 slower, 1 by more than 5%.\n\
             Ratios: median 2.500, geometric mean 2.000, best 4.000 (dot f32 1), worst 0.800 (dot f32 3)."
        );
        assert!(results(&[3.0]).summary().contains("median 3.000") && results(&[3.0, 1.0]).median() == Some(2.0));
        assert_eq!(results(&[0.0]).summary(), "\n0 measured, 1 not run, 0 failed");
        assert!(results(&[4.0, 0.8]).sweep_summary().lines().nth(2).unwrap().starts_with("dot f32 2"));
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
            "gemm bf16 NN 4096x4096x4096 180.00 us 763.5 TFLOP/s 687.2 TFLOP/s 1.111 (1.111-1.111) 97% pack x2 tile"
        );
    }
}
