//! The seeded choices of a sweep.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Case, Context, Failure};

/// The sides of tiles, warps and wide accesses.
const EDGES: [usize; 7] = [8, 16, 32, 64, 128, 256, 512];

/// A case that calls `trial` at least `trials` times, and until its [turns](Dice::turn) have had every combination.
pub fn sweep(
    name: String,
    trials: usize,
    trial: impl Fn(&Context, &mut Dice) -> Result<(), Failure> + Send + Sync + 'static,
) -> Case {
    Case { is_trials: true, ..Case::new(name, move |context| repeat(context, trials, &trial)) }
}

fn repeat(
    context: &Context,
    mut trials: usize,
    trial: &dyn Fn(&Context, &mut Dice) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut index = 0;
    while index < trials {
        let mut dice = Dice::new(context.seed, index);
        trial(context, &mut dice)?;
        (index, trials) = (index + 1, trials.max(dice.combinations));
    }
    context.note(format!("{trials} trials"));
    Ok(())
}

/// How much the layouts of one call have in common. Fast kernels want all operands to be well placed at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Aligned, and all in the same order: by rows if true.
    Alike(bool),
    /// Aligned, and each in an order of its own.
    Aligned,
    /// Anything.
    Wild,
}

/// The choices of one trial.
pub struct Dice {
    random: SmallRng,
    /// The trial's number in its sweep.
    pub index: usize,
    combinations: usize,
    pub style: Style,
}

impl Dice {
    pub fn new(seed: u64, index: usize) -> Self {
        let random = SmallRng::seed_from_u64(seed.wrapping_add(index as u64));
        let mut dice = Self { random, index, combinations: 1, style: Style::Wild };
        let by_rows = dice.one_in(2);
        dice.style = dice.pick(&[Style::Alike(by_rows), Style::Aligned, Style::Wild, Style::Wild]);
        dice
    }

    /// A choice that is crossed with the trial's other turns, and not left to chance.
    pub fn turn<T: Copy>(&mut self, choices: &[T]) -> T {
        let choice = choices[self.index / self.combinations % choices.len()];
        self.combinations *= choices.len();
        choice
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn bits(&mut self) -> u64 {
        self.random.random()
    }

    /// Uniform between -1 and 1.
    pub fn signed(&mut self) -> f64 {
        self.bits() as i64 as f64 / i64::MAX as f64
    }

    /// Up to `most`: mostly at or beside an edge, and now and then zero.
    pub fn size(&mut self, most: usize) -> usize {
        let edges = &EDGES[..EDGES.partition_point(|&edge| edge < most)];
        match self.below(32) {
            0 => 0,
            1..3 => 1,
            3..6 => 1 + self.below(most.min(7)),
            6..26 if !edges.is_empty() => self.pick(edges) + self.below(3) - 1,
            _ => 1 + self.below(most),
        }
    }

    /// Sizes up to `most` whose product is at most `volume`.
    pub fn sizes<const N: usize>(&mut self, most: [usize; N], volume: usize) -> [usize; N] {
        loop {
            let sizes = most.map(|most| if most == 1 { 1 } else { self.size(most) });
            if sizes.iter().map(|&size| size.max(1)).product::<usize>() <= volume {
                return sizes;
            }
        }
    }
}
