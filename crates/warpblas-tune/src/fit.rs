//! Fits a table's prices to timings, by gradient descent on their logarithms, which keeps them positive.
//!
//! What counts is the choice. So an error that all candidates of a call share costs little, slow candidates weigh
//! less than quick ones, and the time that a slightly uncertain planner would lose is part of the loss.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warpblas_kernels::cost::{CostTable, QUANTITIES, Row, TERMS, Work};

use crate::Timings;
use crate::sample::{Sample, samples};

const PRICES: usize = TERMS * QUANTITIES;
/// The weights in the loss: of the error that candidates share, of the time lost, and of leaving the starting table.
const SHARED: f64 = 0.15;
const REGRET: f64 = 1.0;
const INERTIA: f64 = 0.002;
/// Relative errors beyond this count linearly, so that a disturbed timing does little harm.
const OUTLIER: f64 = 0.1;
/// The relative difference between two estimates at which the uncertain planner is mostly right.
const DOUBT: f64 = 0.04;
/// What a candidate that was too hopeless to time is taken to lose.
const UNTIMED_LOSS: f64 = 1.0;
/// Adam's first step, and its memories of the gradient and of its square.
const RATE: f64 = 0.15;
const MEMORIES: [f64; 2] = [0.9, 0.99];
/// The largest share of any time that a price starts at if it is new, and below which it becomes zero.
const NEW_SHARE: f64 = 0.3;
const LEAST_SHARE: f64 = 0.003;

/// `start`, fitted in so many `steps` to the calls that are not held out. Rows that they do not reach stay as they are.
/// It tells `progress` each step, and the same arguments give the same table.
pub fn fit(timings: &Timings, start: &CostTable, steps: usize, progress: impl Fn(usize)) -> CostTable {
    let (samples, names) = samples(timings, false);
    let reach = reach(&samples, names.len());
    let known = Vec::from_iter(names.iter().map(|name| start.row(name)));
    let old = |index: usize| known[index / PRICES].map(|row| row.0.as_flattened()[index % PRICES]);
    let first = Vec::from_iter(reach.iter().enumerate().map(|(index, &reach)| match reach {
        0.0 => old(index).unwrap_or(0.0).ln(),
        _ => old(index).map_or(NEW_SHARE / reach, |price| price.max(LEAST_SHARE / reach)).ln(),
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
    let is_timed = reach.chunks(PRICES).map(|row| row[0] > 0.0);
    table.extend(names.into_iter().zip(fitted).zip(is_timed).filter_map(|(row, is_timed)| is_timed.then_some(row)));
    CostTable::new(&timings.gpu, &table)
}

fn rows(prices: impl Iterator<Item = f64>) -> Vec<Row> {
    let row = |prices: &[f64]| {
        Row(std::array::from_fn(|term| std::array::from_fn(|quantity| prices[term * QUANTITIES + quantity])))
    };
    Vec::from_iter(prices).chunks(PRICES).map(row).collect()
}

/// For each price, the largest share of a measured time that it would make if it were one.
fn reach(samples: &[Sample], rows: usize) -> Vec<f64> {
    let mut reach = vec![0.0; rows * PRICES];
    for entrant in samples.iter().flat_map(|sample| &sample.entrants) {
        let Some(time) = entrant.time else { continue };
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
    let time = |(row, work): &(usize, Work)| rows[*row].time(work);
    // A row that no timing has reached is all zeros, and is kept out of the choice.
    let estimate = |passes: &[(usize, Work)]| {
        passes.iter().map(time).map(|time| if time > 0.0 { time } else { f64::INFINITY }).sum::<f64>()
    };
    let estimates = Vec::from_iter(sample.entrants.iter().map(|entrant| estimate(&entrant.passes)));
    let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
    // For each candidate: its weight, its error, the odds of its being chosen, and what that would lose.
    let judged = Vec::from_iter(sample.entrants.iter().zip(&estimates).map(|(entrant, estimate)| {
        let odds = (least / estimate).powi((1.0 / DOUBT) as i32);
        match entrant.time {
            Some(time) => {
                [(sample.best / time).powi(2).max(0.1), (estimate / time).ln(), odds, time / sample.best - 1.0]
            }
            None => [0.0, 0.0, odds, UNTIMED_LOSS],
        }
    }));
    let mean = |by: usize, of: usize| {
        judged.iter().map(|it| it[by] * it[of]).sum::<f64>() / judged.iter().map(|it| it[by]).sum::<f64>()
    };
    let (shared_error, expected_loss, all_odds) = (mean(0, 1), mean(2, 3), judged.iter().map(|it| it[2]).sum::<f64>());
    for ((entrant, estimate), [weight, error, odds, loss]) in sample.entrants.iter().zip(estimates).zip(judged) {
        let [own, shared] = [error - shared_error, error].map(|error| error.clamp(-OUTLIER, OUTLIER) / OUTLIER);
        let by_log = weight * (own + SHARED * shared) + REGRET * odds / all_odds * (expected_loss - loss) / DOUBT;
        if by_log.abs() < 1e-4 {
            continue;
        }
        for (row, work) in &entrant.passes {
            let terms = rows[*row].terms(work);
            let bound = terms[1..].iter().map(|bound| bound * bound).sum::<f64>().sqrt().max(1e-9);
            for (term, slopes) in gradient[row * PRICES..][..PRICES].chunks_mut(QUANTITIES).enumerate() {
                let by_term = by_log / estimate * work.counts[term] * if term == 0 { 1.0 } else { terms[term] / bound };
                slopes.iter_mut().zip(work.each).for_each(|(slope, each)| *slope += by_term * each);
            }
        }
    }
}
