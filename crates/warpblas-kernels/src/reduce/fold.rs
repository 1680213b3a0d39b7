//! The arithmetic of each reduction.

use std::marker::PhantomData;
use std::ops::Neg;

use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::chunk::Chunk;
use crate::parts::{Number, Pack, Precision, from_words, to_words, two_to};

/// What is known of some of the elements, as the words in which threads exchange it.
pub(super) type State = Vec<Val<u32>>;

pub(super) trait Fold {
    /// The state of no elements.
    fn identity(&self) -> State;
    /// An element that changes no result when it comes last.
    fn padding(&self, dtype: DType) -> Pack {
        Pack::zeros(dtype, 1)
    }
    /// Takes in a thread's packs of each input, which come after all that `state` has seen.
    fn absorb(&self, state: State, chunk: &Chunk, inputs: &[Vec<Pack>]) -> State;
    fn join(&self, a: State, b: State) -> State;
    fn finish(&self, state: State, result: Global);
}

fn numbers<F: Precision>(packs: &[Pack]) -> Vec<Number<F>> {
    packs.iter().flat_map(Pack::numbers).collect()
}

fn add_words<F: Precision>(a: &State, b: &State) -> State {
    to_words(&from_words::<F>(a).into_iter().zip(from_words::<F>(b)).map(|(a, b)| a + b).collect::<Vec<_>>())
}

/// The sum of one input, or of the products of two.
pub(super) struct Total<F> {
    zero: Number<F>,
    of_magnitudes: Val<bool>,
}

impl<F: Precision> Total<F> {
    pub fn new(dtype: DType, of_magnitudes: Val<bool>) -> Self {
        Self { zero: Number::constant(dtype, 0.0), of_magnitudes }
    }
}

impl<F: Precision> Fold for Total<F> {
    fn identity(&self) -> State {
        to_words(&self.zero.parts())
    }

    /// A chunk is summed on its own first, so that the running sum takes few roundings.
    fn absorb(&self, state: State, _: &Chunk, inputs: &[Vec<Pack>]) -> State {
        let x = numbers::<F>(&inputs[0]).into_iter();
        let sum = match inputs.get(1) {
            Some(y) => x.zip(numbers(y)).fold(self.zero, |sum, (x, y)| x.mul_add(y, sum)),
            None => x.fold(self.zero, |sum, x| sum + x.map(|part| self.of_magnitudes.select(part.abs(), part))),
        };
        self.join(state, to_words(&sum.parts()))
    }

    fn join(&self, a: State, b: State) -> State {
        add_words::<F>(&a, &b)
    }

    fn finish(&self, state: State, result: Global) {
        let sum = Number::<F>::from_parts(&from_words(&state));
        let Some(im) = sum.im else { return result.store(sum.re) };
        result.store(self.of_magnitudes.select(sum.re + im, sum.re));
        when(!self.of_magnitudes, || result.offset(size_of::<F>() as i64).store(im));
    }
}

/// The Euclidean norm, from three sums of squares: of small elements scaled up, of moderate ones, and
/// of large ones scaled down.
///
/// A thread's whole share of a chunk goes to one of them, so moderate data costs one multiply-add an element.
pub(super) struct Squares<F>(pub PhantomData<F>);

// Each of these is an exponent for `f32`, and one for `f64`.
/// The moderate sums lie between 2 to these powers. From the lower on, what underflowed is far below
/// the rounding error; up to the upper, 2^64 of them do not overflow.
const MODERATE: [[i32; 2]; 2] = [[-100, -900], [60, 900]];
/// Makes the square of the smallest subnormal a normal number.
const UP: [i32; 2] = [86, 563];
/// Keeps the sum finite whenever the norm is.
const DOWN: [i32; 2] = [-66, -520];

impl<F: Precision> Fold for Squares<F> {
    fn identity(&self) -> State {
        vec![val(0); 3 * size_of::<F>() / 4]
    }

    fn absorb(&self, state: State, _: &Chunk, inputs: &[Vec<Pack>]) -> State {
        let zero = val(F::from(0.0));
        let squares = |scaled: &dyn Fn(Val<F>) -> Val<F>| {
            let parts = numbers::<F>(&inputs[0]).into_iter().flat_map(Number::parts);
            parts.map(scaled).fold(zero, |sum, part| part.mul_add(part, sum))
        };
        let plain = squares(&|part| part);
        // A NaN counts as large.
        let (small, large) = (plain.lt(two_to(MODERATE[0])), !plain.le(two_to(MODERATE[1])));
        let sum = Var::new(plain);
        when(small | large, || {
            let scale = small.select(two_to::<F>(UP), two_to(DOWN));
            sum.set(squares(&|part| part * scale));
        });
        self.join(state, to_words(&[small, !(small | large), large].map(|chosen| chosen.select(sum.get(), zero))))
    }

    fn join(&self, a: State, b: State) -> State {
        add_words::<F>(&a, &b)
    }

    /// The largest class that has members decides the scale, and only the next can still matter.
    fn finish(&self, state: State, result: Global) {
        let [small, moderate, large] = [0, 1, 2].map(|class| from_words::<F>(&state)[class]);
        let [has_moderate, has_large] = [moderate, large].map(|sum| sum.ne(F::from(0.0)));
        let [down, undo_down, undo_up] = [DOWN, DOWN.map(Neg::neg), UP.map(Neg::neg)].map(two_to::<F>);
        let unscaled = has_moderate.select((small * undo_up).mul_add(undo_up, moderate), small);
        let sum = has_large.select((moderate * down).mul_add(down, large), unscaled);
        result.store(sum.sqrt() * has_large.select(undo_down, has_moderate.select(val(F::from(1.0)), undo_up)));
    }
}

/// The index of the first NaN, or else of the first best score: the magnitude, negated to find the smallest.
pub(super) struct Extreme<F> {
    pub smallest: Val<bool>,
    /// What the index counts from, and whether it is stored in 32 bits.
    pub origin: Val<u32>,
    pub narrow: Val<bool>,
    pub precision: PhantomData<F>,
}

impl<F: Precision> Extreme<F> {
    fn encode(score: Val<F>, index: Val<i64>) -> State {
        [to_words(&[index]), to_words(&[score])].concat()
    }

    fn decode(state: &State) -> (Val<F>, Val<i64>) {
        (from_words(&state[2..])[0], from_words(&state[..2])[0])
    }

    fn beats(score: Val<F>, other: Val<F>) -> Val<bool> {
        !score.le(other) & !other.is_nan()
    }
}

impl<F: Precision> Fold for Extreme<F> {
    /// If nothing beats the worst score, all elements tie and the first is the answer.
    fn identity(&self) -> State {
        Self::encode(val(F::from(f32::NEG_INFINITY)), val(0))
    }

    fn padding(&self, dtype: DType) -> Pack {
        let worst = self.smallest.select(val(F::from(f32::INFINITY)), F::from(0.0));
        Pack::rounded(dtype, &[Number::real(worst)])
    }

    fn absorb(&self, state: State, chunk: &Chunk, inputs: &[Vec<Pack>]) -> State {
        let (mut best, index) = Self::decode(&state);
        let mut distance = val(u32::MAX);
        for (pack, elements) in inputs[0].iter().enumerate() {
            for (element, x) in elements.numbers::<F>().into_iter().enumerate() {
                let magnitude = x.abs_sum();
                let score = self.smallest.select(-magnitude, magnitude);
                let better = Self::beats(score, best);
                best = better.select(score, best);
                distance = better.select(val(chunk.distance(pack, element)), distance);
            }
        }
        Self::encode(best, distance.eq(u32::MAX).select(index, chunk.first() + distance.cast::<i64>()))
    }

    fn join(&self, a: State, b: State) -> State {
        let [(a_score, a_index), (b_score, b_index)] = [&a, &b].map(Self::decode);
        let b_wins = Self::beats(b_score, a_score) | (!Self::beats(a_score, b_score) & b_index.lt(a_index));
        a.into_iter().zip(b).map(|(a, b)| b_wins.select(b, a)).collect()
    }

    fn finish(&self, state: State, result: Global) {
        let index = Self::decode(&state).1 + self.origin.cast::<i64>();
        branch(self.narrow, || result.store(index.cast::<u32>()), || result.store(index));
    }
}
