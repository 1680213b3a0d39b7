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
use warpblas_core::Result;
use warpblas_driver::Driver;
use warpblas_kernels::cost::CostTable;

pub use self::case::Case;
pub use self::fit::fit;
pub use self::sample::Quality;
use self::stopwatch::{Contest, Stopwatch};
pub use self::timings::{Timed, Timings};

/// The most that a call may take of an H100 at its peak, in nanoseconds. The limit starts far lower and grows with each
/// call, so that a table which does not suit the GPU is mended before a wrong guess can cost seconds.
const LONGEST: f64 = 1e6;
const FIRST_LIMIT: f64 = 0.1;
const GROWTH: f64 = 1.012;
/// The calls after which that table is first fitted, and the steps that such a fit gets.
const FIRST_FIT: usize = 500;
const HASTY_STEPS: usize = 200;
/// The steps of a fit that is kept.
pub const STEPS: usize = 1500;

/// Times drawn calls for `duration`, on each candidate that has a chance by `table` or its refits. It tells `progress` the time so far.
pub fn measure(
    driver: &dyn Driver,
    table: &CostTable,
    seed: u64,
    duration: Duration,
    progress: impl Fn(Duration),
) -> Result<Timings> {
    let (start, mut dice) = (Instant::now(), SmallRng::seed_from_u64(seed));
    let (mut stopwatch, properties) = (Stopwatch::new(driver)?, driver.properties());
    let (capability, multiprocessors) = (properties.capability, properties.multiprocessors);
    let mut timings = Timings { gpu: properties.name.clone(), capability, multiprocessors, calls: Vec::new() };
    let (mut refitted, mut next_fit, mut limit) = (None, FIRST_FIT, FIRST_LIMIT);
    while start.elapsed() < duration {
        let case = draw::case(&mut dice, limit, stopwatch.room(), capability);
        let contest = contest(case, &timings, refitted.as_ref().unwrap_or(table), &mut dice);
        if contest.candidates.is_empty() {
            continue;
        }
        timings.calls.push(stopwatch.time(&contest)?);
        limit = LONGEST.min(limit * GROWTH);
        if timings.calls.len() == next_fit {
            (refitted, next_fit) =
                (Some(fit(&timings, refitted.as_ref().unwrap_or(table), HASTY_STEPS, |_| ())), next_fit * 3 / 2);
        }
        progress(start.elapsed());
    }
    Ok(timings)
}

/// The candidates that are worth timing: those near the best, and a few others, so that their rows stay true.
fn contest(case: Case, timings: &Timings, table: &CostTable, dice: &mut SmallRng) -> Contest {
    let gpu = timings.gpu_for(&case);
    let estimated = Vec::from_iter(case.candidates(gpu).into_iter().map(|candidate| {
        let time = |pass: &warpblas_kernels::cost::Pass| Some(table.row(&pass.entry.to_string())?.time(&pass.work));
        (candidate.passes.iter().map(time).sum::<Option<f64>>(), candidate)
    }));
    let best = estimated.iter().filter_map(|(time, _)| *time).reduce(f64::min);
    let mut is_worth = |time: Option<f64>| match time.zip(best) {
        Some((time, best)) => time < 1.8 * best || (time < (10.0 * best).min(2.0 * LONGEST) && dice.random_bool(0.12)),
        // A kernel with no row may be of any speed, so it starts on brief calls.
        None => case.least_time() < LONGEST / 20.0,
    };
    let candidates =
        estimated.into_iter().filter(|(time, _)| is_worth(*time)).map(|(_, candidate)| candidate).collect();
    Contest { case, gpu, candidates, estimate: best.unwrap_or(LONGEST / 50.0) }
}
