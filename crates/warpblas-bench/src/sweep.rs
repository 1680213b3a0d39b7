//! Calls drawn at random, which show the shapes and layouts that no row has.

use clap::ValueEnum;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use warpblas::MathMode;
use warpblas_core::DType;

use super::rows::peak;
use crate::trial::case::{Case, Flag, Form, Layer, ROUTINES, Routine, Storage};

/// The most that a drawn call may take of an H100 at its peak, and the most bytes in its buffers.
const MOST_SECONDS: f64 = 500e-6;
const MOST_BYTES: usize = 512 << 20;
/// The cuBLAS engine keeps longer bands from cuBLAS, and longer matrices in all but gemm and gemv.
const LONGEST_BAND: usize = 1 << 15;
const LONGEST_SIDE: usize = 1 << 18;

/// Which calls to draw.
#[derive(Clone, Copy)]
pub struct Sweep {
    /// The same seed draws the same calls.
    pub seed: u64,
    /// One kind, or else products and others in turn.
    pub only: Option<Kind>,
    /// How many.
    pub count: usize,
}

/// The kinds of call.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs, reason = "clap would print them")]
pub enum Kind {
    // gemm, alone and in batches.
    Products,
    Others,
    // The linear layers of models.
    Layers,
}

/// Without a `kind`, products and others take turns. Each has its own sequence, so that choosing one draws the same cases.
pub fn draw(seed: u64, kind: Option<Kind>, count: usize) -> Vec<Case> {
    let mut dice = [seed, !seed, seed.rotate_left(32) ^ 1].map(|seed| Dice(SmallRng::seed_from_u64(seed)));
    let kinds = kind.map_or(vec![Kind::Products, Kind::Others], |kind| vec![kind]);
    kinds.into_iter().cycle().take(count).map(|kind| dice[kind as usize].case(kind)).collect()
}

struct Dice(SmallRng);

impl Dice {
    fn case(&mut self, kind: Kind) -> Case {
        if kind == Kind::Layers {
            return self.layer();
        }
        // Level 3 has few routines and the most shapes, so it gets more than its share.
        let level3 = self.chance(0.4);
        let routines: Vec<Routine> = (ROUTINES.iter().copied())
            .filter(|routine| (routine.form == Form::Gemm) == (kind == Kind::Products))
            .filter(|routine| kind == Kind::Products || routine.form.is_level3() == level3)
            .collect();
        let routine = self.pick(&routines);
        let dtype = match kind {
            Kind::Products if self.chance(0.5) => self.pick(&[DType::BF16, DType::F32]),
            _ => self.pick(routine.types),
        };
        loop {
            let case = self.arguments(routine, dtype);
            let elements = case.places().iter().fold(0usize, |sum, place| sum.saturating_add(place.len()));
            if elements <= MOST_BYTES / dtype.bytes() && case.flops() <= MOST_SECONDS * peak(&case) {
                return case;
            }
        }
    }

    /// Any number of tokens through weights of any usual size. Half have a bias, and a third of those an activation.
    fn layer(&mut self) -> Case {
        let [outputs, inputs] = [(); 2].map(|()| 64 * self.size(768 / 64, 20_000 / 64, false));
        let tokens = self.size(1, 8192, false);
        let fused = if self.chance(1.0 / 3.0) { self.pick(&[Layer::BIAS_RELU, Layer::BIAS_GELU]) } else { Layer::BIAS };
        let layer = Some(self.pick(&[Layer::PLAIN, fused]));
        Case { layer, ..format!("gemm bf16 TN {outputs}x{tokens}x{inputs}").parse().expect("it is a valid case") }
    }

    fn arguments(&mut self, routine: Routine, dtype: DType) -> Case {
        let (form, round) = (routine.form, self.chance(0.5));
        let is_batch = form == Form::Gemm && self.chance(0.2);
        let mut case = Case::new(routine, dtype, self.sizes(routine, is_batch, round));
        if is_batch {
            case.batch = self.size(2, 1 << 17, round);
        }
        for &flag in form.arguments().0 {
            let letters = routine.letters(flag).chars().filter(|&letter| letter != 'C' || dtype.is_complex());
            case.letters[flag as usize] = self.pick(&letters.collect::<Vec<_>>());
        }
        // A unit diagonal is the rarer one.
        if self.chance(0.5) {
            case.letters[Flag::Diag as usize] = 'N';
        }

        let [bands, matrices, vectors, operands] = case.list_lengths();
        case.band = (0..bands).map(|side| self.size(1, 256, false).min(case.sizes[side] - 1)).collect();
        case.pad = self.sometimes(0.3, matrices, &[0, 1, 2, 3, 4, 8, 16, 64, 100]);
        case.inc = self.sometimes(0.2, vectors, &[1, 2, 3, 8]);
        case.offset = self.sometimes(0.2, operands, &[0, 1, 2, 3, 4, 8]);
        // With a beta, the cuBLAS engine puts a kernel of ours before herk and her2k.
        if form.has_beta() && !matches!(routine.name, "herk" | "her2k") {
            case.beta = self.pick(&[0.0, 0.0, 1.0, -0.5]);
        }
        if form == Form::Gemm && matches!(dtype, DType::F32 | DType::C32) && self.chance(0.25) {
            case.math = self.pick(&[MathMode::Pedantic, MathMode::Fast]);
        }
        case
    }

    /// Square, or with one size long and the others short, or each on its own.
    fn sizes(&mut self, routine: Routine, is_batch: bool, round: bool) -> Vec<usize> {
        let (form, count) = (routine.form, routine.form.arguments().1.len());
        let is_vector = count == 1 && form.arguments().0.is_empty();
        let (usual, longest) = match routine.storage {
            _ if is_vector => (1 << 26, 1 << 26),
            _ if is_batch => (512, 4096),
            // cuBLAS takes a microsecond or so over each unknown.
            Storage::Band | Storage::Packed if form.solves() => (4096, 4096),
            Storage::Band => (LONGEST_BAND, LONGEST_BAND),
            _ if matches!(form, Form::Gemm | Form::Gemv) => (1 << 14, 1 << 21),
            _ => (1 << 14, LONGEST_SIDE),
        };
        let least = if is_batch { 2 } else { 8 };
        match self.0.random_range(0..4) {
            shape if shape == 0 || count == 1 => vec![self.size(least, usual, round); count],
            1 if routine.storage == Storage::Band => vec![self.size(least, usual, round); count],
            1 => {
                let long = self.0.random_range(0..count);
                let range = |index| if index == long { (usual / 16, longest) } else { (2, 256) };
                (0..count).map(range).map(|(least, most)| self.size(least, most, round)).collect()
            }
            2 if !is_batch => {
                let short = self.0.random_range(0..count);
                let range =
                    |index| if index == short { (1 + usize::from(form != Form::Gemm), 256) } else { (256, usual) };
                (0..count).map(range).map(|(least, most)| self.size(least, most, round)).collect()
            }
            _ => (0..count).map(|_| self.size(least, usual, round)).collect(),
        }
    }

    /// Log-uniform. A round size has no more than three significant bits, and from 8 is a multiple of 8.
    fn size(&mut self, least: usize, most: usize, round: bool) -> usize {
        let size = self.0.random_range((least as f64).ln()..((most + 1) as f64).ln()).exp() as usize;
        let size = size.clamp(least, most);
        let step = 1 << size.ilog2().saturating_sub(2).max(size.ilog2().min(3));
        if round { size / step * step } else { size }
    }

    /// With this chance `count` of `choices`, and otherwise none.
    fn sometimes(&mut self, chance: f64, count: usize, choices: &[usize]) -> Vec<usize> {
        if self.chance(chance) { (0..count).map(|_| self.pick(choices)).collect() } else { Vec::new() }
    }

    fn chance(&mut self, chance: f64) -> bool {
        self.0.random_bool(chance)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).expect("there is always a choice")
    }
}

#[cfg(test)]
mod tests {
    use warpblas::{Device, Handle};

    use super::*;

    #[test]
    fn a_case_is_rerun_by_its_name() {
        for case in draw(1, None, 2000).into_iter().chain(draw(1, Some(Kind::Layers), 100)) {
            assert_eq!(case.to_string().parse(), Ok(case));
        }
    }

    #[test]
    fn layers_have_the_sizes_and_epilogues_of_models() {
        let layers = draw(5, Some(Kind::Layers), 1000);
        let is_width = |size: usize| size.is_multiple_of(64) && (768..=20_000).contains(&size);
        assert!(layers.iter().all(|case| is_width(case.sizes[0]) && case.sizes[1] <= 8192 && is_width(case.sizes[2])));
        let count = |counts: &dyn Fn(&Case) -> bool| layers.iter().filter(|case| counts(case)).count();
        assert!((450..550).contains(&count(&|case| case.sizes[1] <= 90)));
        assert!((450..550).contains(&count(&|case| case.layer == Some(Layer::PLAIN))));
        assert!(Layer::ALL.iter().all(|&(_, layer)| count(&|case| case.layer == Some(layer)) > 50));
    }

    #[test]
    fn choosing_a_kind_draws_the_same_cases() {
        let products: Vec<_> = draw(2, None, 40).into_iter().step_by(2).collect();
        assert_eq!(draw(2, Some(Kind::Products), 20), products);
        assert_ne!(draw(3, Some(Kind::Products), 20), products);
    }

    #[test]
    fn every_routine_is_drawn_and_passes_its_check_only_if_it_runs() {
        let (cpu, mut cases) = (Handle::new(&Device::cpu()).unwrap(), draw(4, Some(Kind::Others), 700));
        cases.extend(draw(4, Some(Kind::Products), 100));
        assert!(ROUTINES.iter().all(|routine| cases.iter().any(|case| case.routine == *routine)));
        let (emulated, mut seen) = (Handle::new(&Device::open("emu:sm90").unwrap()).unwrap(), Vec::new());
        for mut case in cases {
            case.sizes.iter_mut().for_each(|size| *size = 5 + *size % 23);
            case.band.iter_mut().for_each(|diagonals| *diagonals = 1 + *diagonals % 4);
            case.batch = case.batch.min(3);
            let blas = if seen.contains(&case.routine) { &cpu } else { &emulated };
            seen.push(case.routine);
            case.trial(blas, 2).unwrap().check(blas).unwrap_or_else(|fault| panic!("{case}: {fault}"));
            // A dry run makes no call.
            let (mut trial, mut verdict) = (case.trial(&cpu, 1).unwrap(), Ok(0.0));
            let dry_run = cpu.explain(|idle| {
                verdict = trial.check(idle);
                Ok(())
            });
            assert!(dry_run.is_ok() && verdict.is_err_and(|fault| fault.to_string().contains("wrong")), "{case}");
        }
    }

    #[test]
    fn operands_that_repeat_are_checked() {
        let cpu = Handle::new(&Device::cpu()).unwrap();
        for text in [
            "dotc c32 300000 inc=2,1",
            "nrm2 f64 600000",
            "iamin f32 300000 offset=1",
            "rot f32 600000",
            "syrk f16 UT 2x300000",
        ] {
            text.parse::<Case>().unwrap().trial(&cpu, 1).unwrap().check(&cpu).unwrap();
        }
    }
}
