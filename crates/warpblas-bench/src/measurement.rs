//! What a row yields, and the taking of turns that every timed row shares.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Outcome<T = Measurement> = Result<T, Missing>;

/// Samples of both sides: seconds per call, or bytes. Those at one index are from one round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub ours: Vec<f64>,
    /// Empty if there is no peer.
    pub peer: Vec<f64>,
    pub kernels: Vec<String>,
    pub peer_kernels: Vec<String>,
    /// Of a sample of our result and of the peer's: the norm of the error over the sample's own.
    pub errors: Option<[f64; 2]>,
    /// What else a reader must know to interpret the figures.
    pub note: Option<String>,
}

/// Why a line has no figures.
#[derive(Clone, Debug)]
pub enum Missing {
    /// The machine lacks something that the row needs.
    NotRun(String),
    /// A call failed, or its result was wrong.
    Failed(String),
}

impl Missing {
    pub fn not_run(reason: impl Display) -> Self {
        Self::NotRun(reason.to_string())
    }

    pub fn of_peer(error: impl Display) -> Self {
        Self::Failed(format!("the peer: {error}"))
    }
}

impl<E: Display> From<E> for Missing {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The median of some samples, and the range of their middle half.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let place = share * last as f64;
            let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Some(Self { median: quantile(0.5), low: quantile(0.25), high: quantile(0.75) })
    }
}

/// Samples each side once a round. Another goes first each time, as a card slows down while it heats up.
pub fn take_turns<S>(sides: usize, rounds: usize, mut sample: impl FnMut(usize) -> Outcome<S>) -> Outcome<Vec<Vec<S>>> {
    let mut samples: Vec<Vec<S>> = (0..sides).map(|_| Vec::new()).collect();
    for side in (0..rounds).flat_map(|round| (0..sides).map(move |turn| (round + turn) % sides)) {
        samples[side].push(sample(side)?);
    }
    Ok(samples)
}

/// [`take_turns`] for our side and the peer's. `sample` is told whether it is ours.
pub fn alternate<S>(rounds: usize, mut sample: impl FnMut(bool) -> Outcome<S>) -> Outcome<[Vec<S>; 2]> {
    let mut samples = take_turns(2, rounds, |side| sample(side == 0))?.into_iter();
    Ok([(); 2].map(|()| samples.next().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sides_alternate_in_going_first() {
        let mut clock = 0..;
        let times = alternate(3, |_| Ok(clock.next().unwrap())).unwrap();
        assert_eq!(times, [[0, 3, 4], [1, 2, 5]]);
    }

    #[test]
    fn quartiles_ignore_an_outlier() {
        assert_eq!(Spread::of([3.0, 900.0, 1.0, 4.0, 2.0]), Some(Spread { median: 3.0, low: 2.0, high: 4.0 }));
        assert_eq!(Spread::of([1.0, 2.0]).unwrap().median, 1.5);
        assert_eq!(Spread::of([]), None);
    }
}
