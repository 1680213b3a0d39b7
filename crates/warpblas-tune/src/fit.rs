//! Fits a table's prices to timings, by gradient descent on their logarithms, which keeps them positive.
//!
//! What counts is the choice. So an error that all candidates of a call share costs little, slow candidates weigh
//! less than quick ones, and the time that a slightly uncertain planner would lose is part of the loss.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warpblas_kernels::cost::{CostTable, QUANTITIES, Row, TERMS, Work};

use crate::Timings;
use crate::sample::{Entrant, Sample, samples};

const PRICES: usize = TERMS * QUANTITIES;
/// The weights in the loss: of the error that candidates share, of the time lost, and of leaving the starting table.
const SHARED: f64 = 0.15;
const REGRET: f64 = 1.0;
const INERTIA: f64 = 0.002;
/// A large loss is worse than several small ones: its square counts so many times.
const GRAVITY: f64 = 10.0;
/// Relative errors beyond this count linearly, so that a disturbed timing does little harm.
const OUTLIER: f64 = 0.1;
/// The relative difference between two estimates at which the uncertain planner is mostly right.
const DOUBT: f64 = 0.04;
/// A call counts the more the longer it takes, from so many nanoseconds on and up to this weight.
const LONG_CALL: f64 = 20e3;
const MOST_WEIGHT: f64 = 5.0;
/// Adam's first step, and its memories of the gradient and of its square.
const RATE: f64 = 0.15;
const MEMORIES: [f64; 2] = [0.9, 0.99];
/// The largest share of any time that a price starts at if it is new, and below which it becomes zero.
const NEW_SHARE: f64 = 0.1;
const LEAST_SHARE: f64 = 0.003;

/// `start`, fitted in so many `steps` to the calls that are not held out. Rows that they do not reach stay as they are.
/// It tells `progress` each step, and the same arguments give the same table.
pub fn fit(timings: &Timings, start: &CostTable, steps: usize, progress: impl Fn(usize)) -> CostTable {
    let (samples, names) = samples(timings, false);
    // Brief calls cannot tell a price for each step from a fixed one. It starts so low that no candidate, timed or not,
    // looks hopeless for it, and rises only if timings ask for that.
    let widest = reach(&samples, names.len(), |sample, entrant| entrant.time.or(Some(sample.best)));
    let reach = reach(&samples, names.len(), |_, entrant| entrant.time);
    let known = Vec::from_iter(names.iter().map(|name| start.row(name)));
    let old = |index: usize| known[index / PRICES].map(|row| row.0.as_flattened()[index % PRICES]);
    // A price that these calls barely show may decide longer ones, and so stays as it is.
    let is_unseen = |index: usize| old(index).is_some_and(|price| price > 0.0 && price * reach[index] <= LEAST_SHARE);
    let reach = Vec::from_iter((0..reach.len()).map(|index| if is_unseen(index) { 0.0 } else { reach[index] }));
    let first = Vec::from_iter(reach.iter().enumerate().map(|(index, &reach)| match reach {
        0.0 => old(index).unwrap_or(0.0).ln(),
        _ => old(index).map_or(NEW_SHARE / widest[index], |price| price.max(LEAST_SHARE / widest[index])).ln(),
    }));
    let (mut logs, mut moments) = (first.clone(), vec![[0.0; 2]; first.len()]);
    for step in 0..steps {
        let rows = rows(logs.iter().map(|log| log.exp()));
        let gradient = gradient(&samples, &rows);
        let rate = RATE * (1.0 - step as f64 / steps as f64) * (step as f64 / 20.0).min(1.0);
        for index in (0..logs.len()).filter(|&index| reach[index] > 0.0) {
            let slope = gradient[index] * logs[index].exp() + INERTIA * (logs[index] - first[index]).clamp(-1.0, 1.0);
            let [mean, square] = [0, 1].map(|power| {
                let (moment, memory) = (&mut moments[index][power], MEMORIES[power]);
                *moment = memory * *moment + (1.0 - memory) * slope.powi(power as i32 + 1);
                *moment / (1.0 - memory.powi(step as i32 + 1))
            });
            logs[index] -= rate * mean / (square.sqrt() + 1e-9);
        }
        progress(step);
    }
    let prices = logs.iter().zip(&reach).map(|(log, &reach)| (log.exp(), reach));
    let fitted =
        rows(prices.map(|(price, reach)| if reach > 0.0 && price * reach <= LEAST_SHARE { 0.0 } else { price }));
    let mut table = BTreeMap::from_iter(start.names().filter_map(|name| Some((name.to_owned(), start.row(name)?))));
    let is_timed = reach.chunks(PRICES).map(|row| row.iter().any(|&reach| reach > 0.0));
    table.extend(names.into_iter().zip(fitted).zip(is_timed).filter_map(|(row, is_timed)| is_timed.then_some(row)));
    CostTable::new(&timings.gpu, &table)
}

fn rows(prices: impl Iterator<Item = f64>) -> Vec<Row> {
    let row = |prices: &[f64]| {
        Row(std::array::from_fn(|term| std::array::from_fn(|quantity| prices[term * QUANTITIES + quantity])))
    };
    Vec::from_iter(prices).chunks(PRICES).map(row).collect()
}

/// For each price, the largest share of a `time` that it would make if it were one.
fn reach(samples: &[Sample], rows: usize, time: impl Fn(&Sample, &Entrant) -> Option<f64>) -> Vec<f64> {
    let mut reach = vec![0.0; rows * PRICES];
    for (sample, entrant) in
        samples.iter().flat_map(|sample| sample.entrants.iter().map(move |entrant| (sample, entrant)))
    {
        let Some(time) = time(sample, entrant) else { continue };
        for (row, Work { counts, each }) in &entrant.passes {
            let shares = counts.iter().flat_map(|count| each.map(|each| count * each / time));
            reach[row * PRICES..].iter_mut().zip(shares).for_each(|(most, share)| *most = share.max(*most));
        }
    }
    reach
}

/// That of the loss, by each price. Its pieces are added in a fixed order.
fn gradient(samples: &[Sample], rows: &[Row]) -> Vec<f64> {
    let piece = |samples: &[Sample]| {
        let mut gradient = vec![0.0; rows.len() * PRICES];
        samples.iter().for_each(|sample| add_gradient(sample, rows, &mut gradient));
        gradient
    };
    let pieces: Vec<_> = samples.par_chunks(samples.len().div_ceil(32).max(1)).map(piece).collect();
    (0..rows.len() * PRICES).map(|index| pieces.iter().map(|piece| piece[index]).sum()).collect()
}

fn add_gradient(sample: &Sample, rows: &[Row], gradient: &mut [f64]) {
    let timed = Vec::from_iter(sample.entrants.iter().filter_map(|entrant| Some((&entrant.passes, entrant.time?))));
    let estimates = Vec::from_iter(
        timed.iter().map(|(passes, _)| passes.iter().map(|(row, work)| rows[*row].time(work)).sum::<f64>()),
    );
    let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
    // For each candidate: its weight, its error, the odds of its being chosen, and what that would lose.
    let judged = Vec::from_iter(timed.iter().zip(&estimates).map(|((_, time), estimate)| {
        let (odds, loss) = ((least / estimate).powi((1.0 / DOUBT) as i32), time / sample.best - 1.0);
        [(sample.best / time).powi(2).max(0.1), (estimate / time).ln(), odds, loss + GRAVITY * loss.min(0.5).powi(2)]
    }));
    let importance = (sample.best / LONG_CALL).sqrt().clamp(1.0, MOST_WEIGHT);
    let mean = |by: usize, of: usize| {
        judged.iter().map(|it| it[by] * it[of]).sum::<f64>() / judged.iter().map(|it| it[by]).sum::<f64>()
    };
    let (shared_error, expected_loss, all_odds) = (mean(0, 1), mean(2, 3), judged.iter().map(|it| it[2]).sum::<f64>());
    for (((passes, _), estimate), [weight, error, odds, loss]) in timed.into_iter().zip(estimates).zip(judged) {
        let [own, shared] = [error - shared_error, error].map(|error| error.clamp(-OUTLIER, OUTLIER) / OUTLIER);
        let by_log = weight * (own + SHARED * shared) + REGRET * odds / all_odds * (expected_loss - loss) / DOUBT;
        for (row, work) in passes {
            let terms = rows[*row].terms(work);
            let bound = terms[1..].iter().map(|bound| bound * bound).sum::<f64>().sqrt().max(1e-9);
            for (term, slopes) in gradient[row * PRICES..][..PRICES].chunks_mut(QUANTITIES).enumerate() {
                let by_term = importance * by_log / estimate
                    * work.counts[term]
                    * if term == 0 { 1.0 } else { terms[term] / bound };
                slopes.iter_mut().zip(work.each).for_each(|(slope, each)| *slope += by_term * each);
            }
        }
    }
}
