//! The search for a pivot.
//!
//! Rows stay with their threads while a panel is factored. Each keeps its *position*, the row that it would be in after
//! the swaps so far, and takes no further part once that is above the column in hand.

use warpblas_ptx::build::*;

use super::quotient::Denominator;
use crate::parts::{Number, Precision, across_lanes};

/// A row's claim to be the pivot: words that are compared in order, as unsigned integers.
///
/// The first are the bits of `|re| + |im|`, among which a NaN is just a large value. The rest settle ties and name the
/// row.
#[derive(Clone)]
pub(super) struct Claim {
    pub words: Vec<Val<u32>>,
    size_words: usize,
}

impl Claim {
    /// A row that is not `live` claims a size of zero, and its `ties` must lose to those of any live row.
    pub fn new<F: Precision>(value: Number<F>, live: Val<bool>, ties: &[Val<u32>]) -> Self {
        let size = live.select(value.abs_sum(), F::from(0.0));
        let size = if size_of::<F>() == 4 { vec![size.bitcast()] } else { size.split().into_iter().rev().collect() };
        Self { size_words: size.len(), words: [&size, ties].concat() }
    }

    /// Another claim of the same kind.
    pub fn with(&self, words: impl IntoIterator<Item = Val<u32>>) -> Self {
        Self { words: words.into_iter().take(self.words.len()).collect(), size_words: self.size_words }
    }

    pub fn ties(&self) -> &[Val<u32>] {
        &self.words[self.size_words..]
    }

    pub fn is_zero(&self) -> Val<bool> {
        self.words[1..self.size_words].iter().fold(self.words[0], |bits, &word| bits | word).eq(0)
    }

    /// As it is kept in memory.
    pub fn padded(&self) -> [Val<u32>; 4] {
        std::array::from_fn(|index| self.words.get(index).copied().unwrap_or(val(0)))
    }

    pub fn or(self, other: Self) -> Self {
        let pairs = || self.words.iter().zip(&other.words);
        let wins = pairs().rev().fold(val(true), |wins, (&own, &other)| own.gt(other) | (own.eq(other) & wins));
        self.with(pairs().map(|(&own, &other)| wins.select(own, other)))
    }

    /// The best among each aligned group of so many lanes, in all of them. The whole warp takes part.
    #[track_caller]
    pub fn best_among(&self, lanes: u32) -> Self {
        let (mut leads, mut words) = (val(true), Vec::new());
        for &word in &self.words {
            let own = leads.select(word, 0);
            let best = match lanes {
                32 => own.warp_max(),
                _ => across_lanes(own, (0..lanes.ilog2()).map(|bit| 1 << bit), Val::max),
            };
            leads = leads & word.eq(best);
            words.push(best);
        }
        self.with(words)
    }

    /// What the column is divided by, if this has won with `value`. Under a zero there are only zeros, which stay.
    pub fn denominator<F: Precision>(&self, value: Number<F>) -> Denominator<F> {
        Denominator::new(Number { re: self.is_zero().select(val(F::from(1.0)), value.re), ..value })
    }

    /// The first failure, as its column plus one, now that this has won column `col`.
    pub fn first_failure(&self, before: Val<u32>, col: Val<u32>) -> Val<u32> {
        (before.eq(0) & self.is_zero()).select(col + 1, before)
    }
}

/// A row's position after the swap of two positions.
pub(super) fn swapped<T: Integer>(position: Val<T>, [one, other]: [Val<T>; 2]) -> Val<T> {
    position.eq(one).select(other, position.eq(other).select(one, position))
}
