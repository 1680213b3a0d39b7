//! Times the planner's candidates on a GPU, and fits its cost table. Internal to warpblas: nothing here is stable.

mod case;
mod draw;
mod fit;
mod sample;
mod stopwatch;
mod timings;

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;
use warpblas_core::Result;
use warpblas_driver::Driver;
use warpblas_kernels::cost::{CostTable, Entry, Pass};
use warpblas_kernels::{Candidate, Gpu};

pub use self::case::Case;
use self::case::Routine;
pub use self::fit::fit;
pub use self::sample::Quality;
use self::stopwatch::{Contest, Stopwatch};
pub use self::timings::{Timed, Timings};

/// The most that a call may take of an H100 at its peak, in nanoseconds. The limit starts far lower and grows with each
/// call, so that a table which does not suit the GPU is mended before a wrong guess can cost seconds.
const LONGEST: f64 = 2e6;
const FIRST_LIMIT: f64 = 0.1;
const GROWTH: f64 = 1.012;
/// The calls after which that table is first fitted, and the steps that such a fit gets.
const FIRST_FIT: usize = 500;
const HASTY_STEPS: usize = 200;
/// A candidate that is never timed can never be found quick. So for each length of call, its kernels are tried so many
/// times although the table finds them slow, short of so many nanoseconds.
const TRIALS: u32 = 3;
const LONGEST_TRIAL: f64 = 6e6;
/// A candidate is timed if its estimate is so close to the best; and about so many of those that are its rivals.
const CLOSE: f64 = 1.1;
const RIVAL: f64 = 1.7;
const MOST_RIVALS: usize = 10;
/// Fewer calls hold too few long ones to plan by.
pub const FEWEST_CALLS: usize = 2000;
/// The steps of a fit that is kept.
pub const STEPS: usize = 1500;

/// Times drawn calls for `duration`, on each candidate that has a chance by `table` or its refits. With `only`, it passes over
/// calls where none that [answers to](Candidate::answers_to) one of those has a chance, and takes the table to suit the GPU
/// otherwise; "layers" stands for any candidate of a model's layer. It tells `progress` the time so far.
pub fn measure(
    driver: &dyn Driver,
    table: &CostTable,
    seed: u64,
    duration: Duration,
    only: &[String],
    progress: impl Fn(Duration),
) -> Result<Timings> {
    let properties = driver.properties();
    let (capability, multiprocessors) = (properties.capability, properties.multiprocessors);
    let (mut stopwatch, mut running) = (Stopwatch::new(driver, Gpu::new(capability, multiprocessors))?, None);
    let mut timings = Timings { gpu: properties.name.clone(), capability, multiprocessors, calls: Vec::new() };
    let (mut refitted, mut next_fit, mut limit) =
        (None, FIRST_FIT, if only.is_empty() { FIRST_LIMIT } else { LONGEST });
    let (mut trials, mut dice, start) = (Trials::default(), SmallRng::seed_from_u64(seed), Instant::now());
    while start.elapsed() < duration || (running.is_none() && only.is_empty()) {
        let case = draw::case(&mut dice, limit, stopwatch.room(), capability);
        let is_named = case.is_layer() && only.iter().any(|words| words == "layers");
        let is_wanted = |candidate: &Candidate| is_named || only.iter().any(|words| candidate.answers_to(words));
        if !only.is_empty() && !case.candidates(timings.gpu_for(&case)).iter().any(is_wanted) {
            continue;
        }
        let contest = contest(case, &timings, refitted.as_ref().unwrap_or(table), &mut trials, &mut dice);
        if contest.candidates.is_empty() || !(only.is_empty() || contest.candidates.iter().any(is_wanted)) {
            continue;
        }
        let heat = stopwatch.prepare(&contest)?;
        if let Some(earlier) = running.replace(stopwatch.start(heat)?) {
            timings.calls.push(stopwatch.finish(earlier)?);
        }
        limit = LONGEST.min(limit * GROWTH);
        if timings.calls.len() == next_fit {
            (refitted, next_fit) = (Some(fit(&timings, table, HASTY_STEPS, |_| ())), next_fit * 3 / 2);
        }
        progress(start.elapsed());
    }
    timings.calls.extend(running.map(|heat| stopwatch.finish(heat)).transpose()?);
    Ok(timings)
}

/// How often each series of kernels has been timed, for each routine and length of call.
type Trials = FxHashMap<(Vec<Entry>, Routine, i32), u32>;

/// The candidates that are worth timing: those near the best, those still on trial, and a few others.
fn contest(case: Case, timings: &Timings, table: &CostTable, trials: &mut Trials, dice: &mut SmallRng) -> Contest {
    let gpu = timings.gpu_for(&case);
    let estimated = Vec::from_iter(case.candidates(gpu).into_iter().map(|candidate| {
        let time = |pass: &Pass| Some(table.row(&pass.entry.to_string())?.time(&pass.work));
        // A row that has seen only brief calls may promise the impossible.
        (
            candidate.passes.iter().map(time).sum::<Option<f64>>().map(|time| time.max(0.7 * case.least_time())),
            candidate,
        )
    }));
    let best = estimated.iter().filter_map(|(time, _)| *time).reduce(f64::min);
    let is_within = |time: f64, ratio: f64| best.is_some_and(|best| time < ratio * best);
    let rivals = estimated.iter().filter(|(time, _)| time.is_some_and(|time| is_within(time, RIVAL))).count();
    let length = case.least_time().max(100.0).log(4.0) as i32;
    let mut is_worth = |time: Option<f64>, candidate: &Candidate| {
        let tried =
            trials.entry((candidate.passes.iter().map(|pass| pass.entry).collect(), case.routine, length)).or_default();
        let is_worth = match time.zip(best) {
            Some((time, _)) if is_within(time, CLOSE) => true,
            Some((time, _)) if is_within(time, RIVAL) => *tried < TRIALS || dice.random_range(0..rivals) < MOST_RIVALS,
            Some((time, best)) => {
                time < LONGEST_TRIAL.min(15.0 * best)
                    && (*tried < TRIALS || dice.random_bool(0.5 * (best / time).powi(2)))
            }
            // A kernel with no row may be of any speed, so it starts on brief calls.
            None => case.least_time() < LONGEST / 40.0,
        };
        *tried += u32::from(is_worth);
        is_worth
    };
    let candidates = estimated
        .into_iter()
        .filter(|(time, candidate)| is_worth(*time, candidate))
        .map(|(_, candidate)| candidate)
        .collect();
    Contest { case, gpu, candidates, estimate: best.unwrap_or(LONGEST / 100.0) }
}
