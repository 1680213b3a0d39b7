//! Timings beside what today's planner says of their candidates, and how well a table chooses among those.

use std::fmt;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warpblas_kernels::cost::{CostTable, Row, Work};

use crate::{Case, Timed, Timings};

/// A candidate: the number of each launch's row with its work, and its time if it was measured.
pub(crate) struct Entrant {
    pub passes: Vec<(usize, Work)>,
    pub time: Option<f64>,
}

/// All the candidates for one call.
pub(crate) struct Sample {
    pub case: Case,
    pub entrants: Vec<Entrant>,
    /// The least time.
    pub best: f64,
}

/// The calls that are `held_out` or the others, and the names of their rows. Times of candidates that are gone are dropped.
pub(crate) fn samples(timings: &Timings, held_out: bool) -> (Vec<Sample>, Vec<String>) {
    let list = |Timed { case, times }: &Timed| {
        let time = |label: String| times.iter().find(|(own, _)| *own == label).map(|&(_, time)| time as f64);
        let candidates = case.candidates(timings.gpu_for(case)).into_iter();
        (*case, Vec::from_iter(candidates.map(|candidate| (time(candidate.label()), candidate.passes))))
    };
    let calls: Vec<_> = timings.calls.par_iter().filter(|call| call.case.is_held_out() == held_out).map(list).collect();
    let (mut numbers, mut names, mut samples) = (FxHashMap::default(), Vec::<String>::new(), Vec::new());
    let mut number = |name: String| {
        names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        })
    };
    for (case, candidates) in calls {
        let Some(best) = candidates.iter().filter_map(|(time, _)| *time).reduce(f64::min) else { continue };
        let entrants = candidates.into_iter().map(|(time, passes)| {
            let passes = passes
                .into_iter()
                .map(|pass| (*numbers.entry(pass.entry).or_insert_with(|| number(pass.entry.to_string())), pass.work));
            Entrant { passes: passes.collect(), time }
        });
        samples.push(Sample { case, entrants: entrants.collect(), best });
    }
    (samples, names)
}

/// How much slower a table's choice is than the best candidate, on the calls that are [held out](Case::is_held_out).
#[derive(Clone, Debug)]
pub struct Quality {
    /// Each call whose choice was timed, with that time over the best, less one. The worst comes first.
    pub losses: Vec<(f64, Case)>,
    /// The calls whose choice was not timed, because it looked hopeless then.
    pub untimed: usize,
}

impl Quality {
    /// That of `table` on `timings`.
    pub fn of(table: &CostTable, timings: &Timings) -> Self {
        let (samples, names) = samples(timings, true);
        let rows = Vec::from_iter(names.iter().map(|name| table.row(name)));
        let time = |&(row, work): &(usize, Work)| rows[row].as_ref().map_or(f64::INFINITY, |row: &Row| row.time(&work));
        let loss = |sample: &Sample| {
            let estimated =
                sample.entrants.iter().map(|entrant| (entrant.passes.iter().map(time).sum::<f64>(), entrant));
            let (_, chosen) = estimated.min_by(|a, b| a.0.total_cmp(&b.0))?;
            Some((chosen.time? / sample.best - 1.0, sample.case))
        };
        // A call with one candidate has no choice to get wrong.
        let choices = Vec::from_iter(samples.iter().filter(|sample| sample.entrants.len() > 1));
        let mut losses = Vec::from_iter(choices.iter().copied().filter_map(loss));
        losses.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self { untimed: choices.len() - losses.len(), losses }
    }

    /// The mean loss.
    pub fn mean(&self) -> f64 {
        self.losses.iter().map(|(loss, _)| loss).sum::<f64>() / self.losses.len().max(1) as f64
    }

    /// The largest.
    pub fn worst(&self) -> f64 {
        self.losses.first().map_or(0.0, |(loss, _)| *loss)
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [mean, worst] = [self.mean(), self.worst()].map(|loss| 100.0 * loss);
        write!(
            f,
            "{mean:.1}% slower than the best on average and {worst:.0}% at worst, over {} calls",
            self.losses.len()
        )?;
        if self.untimed > 0 { write!(f, "; {} more choices were not timed", self.untimed) } else { Ok(()) }
    }
}
