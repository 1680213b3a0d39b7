//! Calls at random, in about the proportions in which programs make them.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::case::{Case, Epilogue, Math, Routine, Types};

const SIDE: usize = 1 << 14;
const LONGEST_SIDE: usize = 1 << 22;

/// One that takes at most `limit` nanoseconds of an H100 at its peak, with `room` bytes for its inputs and as many for c.
pub(crate) fn case(rng: &mut SmallRng, limit: f64, room: usize, capability: (u32, u32)) -> Case {
    let mut dice = Dice { rng, roundness: 0 };
    let kind = dice.kind(capability);
    // Most drawn calls are brief, while programs spend their time in long ones. Some kinds cannot be long.
    let mut least = dice.pick(&[(0.0, 5), (limit / 200.0, 3), (limit / 10.0, 1)]);
    loop {
        let case = dice.shaped(kind);
        least *= 0.999;
        let [a, b, c] = case.spans();
        if a.saturating_add(b).max(c) <= room && (least..=limit).contains(&case.least_time()) {
            return case;
        }
    }
}

struct Dice<'a> {
    rng: &'a mut SmallRng,
    /// The significant bits of a size.
    roundness: u32,
}

impl Dice<'_> {
    /// All but the sizes and the layout, which are drawn until they fit.
    fn kind(&mut self, capability: (u32, u32)) -> Case {
        use {Routine::*, Types::*};
        let routine = self.pick(&[(Gemm, 66), (Grouped, 3), (Syrk, 8), (Syr2k, 5), (Symm, 8), (Trmm, 10)]);
        let (half, mixed) = match routine {
            Gemm => (4, 1),
            Grouped => (5, 0),
            Syrk => (1, 0),
            _ => (0, 0),
        };
        let types = self.pick(&[
            (Bf16, 7 * half),
            (F16, half),
            (F32, 24),
            (F64, 18),
            (C32, 8),
            (C64, 7),
            (Bf16F32, 3 * mixed),
            (I8I32, 4 * mixed),
            (E4m3Bf16, 5 * mixed),
        ]);
        let math = match types {
            F32 | C32 => self.pick(&[(Math::Default, 14), (Math::Pedantic, 2), (Math::Fast, 4)]),
            _ => self.pick(&[(Math::Default, 24), (Math::Pedantic, 1)]),
        };
        let fuses = u32::from(routine == Gemm && !matches!(types, C32 | C64 | I8I32));
        let epilogue = self.pick(&[
            (Epilogue::None, 24),
            (Epilogue::Beta, 12 * u32::from(routine != Trmm)),
            (Epilogue::Bias, 3 * fuses),
            (Epilogue::BiasGelu, 2 * fuses),
            (Epilogue::Scales, 24 * u32::from(types == E4m3Bf16)),
        ]);
        let (is_upper, as_sm80) = (self.chance(0.5), capability == (9, 0) && self.chance(0.08));
        let (sizes, by_rows, pads, offsets) = ([1; 3], [false; 3], [0; 3], [0; 3]);
        Case {
            routine,
            types,
            math,
            epilogue,
            sizes,
            count: 1,
            by_rows,
            pads,
            offsets,
            is_upper,
            band: 0,
            is_packed: false,
            as_sm80,
        }
    }

    fn shaped(&mut self, mut case: Case) -> Case {
        self.roundness = self.pick(&[(1, 5), (3, 7), (usize::BITS, 8)]);
        let [input, output] = case.types.dtypes();
        let is_vector = match case.routine {
            Routine::Gemm => input == output && self.chance(0.14),
            Routine::Symm | Routine::Trmm => self.chance(0.35),
            _ => false,
        };
        let is_batch = case.routine == Routine::Gemm && self.chance(0.17);
        let is_layer = case.routine == Routine::Gemm && input.bytes() <= 2 && !is_batch && self.chance(0.4);
        if is_layer {
            return self.layer(case);
        }
        let [m, n, k] = if is_batch { self.small_sizes() } else { self.sizes() };
        case.sizes = match (case.routine, if is_vector { 1 } else { n }) {
            (Routine::Syrk | Routine::Syr2k, _) => [m, m, k],
            (Routine::Symm | Routine::Trmm, n) => [m, n, m],
            (_, n) => [m, n, k],
        };
        case.count = match case.routine {
            Routine::Grouped => self.size(2, 256),
            _ if is_batch => self.size(2, 1 << 21),
            _ => 1,
        };
        if is_vector && !is_batch && !input.is_half() && matches!(case.epilogue, Epilogue::None | Epilogue::Beta) {
            match self.rng.random_range(0..6) {
                0 | 1 => {
                    let order = self.size(4, LONGEST_SIDE);
                    (case.sizes, case.band) = ([order, 1, order], self.size(1, 256).min(order - 1));
                }
                2 => case.is_packed = case.routine != Routine::Gemm,
                _ => {}
            }
        }
        case.by_rows = [self.chance(0.5), !is_vector && self.chance(0.35), !is_vector && self.chance(0.3)];
        match case.routine {
            Routine::Syr2k => case.by_rows[1] = !case.by_rows[0],
            Routine::Symm => case.by_rows[1] = case.by_rows[2],
            _ => {}
        }
        if self.chance(0.25) {
            case.pads = [(); 3].map(|()| self.pick(&[(0, 3), (1, 1), (2, 1), (8, 1), (100, 1), (1024, 2), (4096, 1)]));
        }
        if self.chance(0.08) {
            case.offsets = [(); 3].map(|()| self.rng.random_range(0..4));
        }
        case
    }

    /// A model's weights times any number of tokens, or one of the two products of its backward pass.
    fn layer(&mut self, case: Case) -> Case {
        self.roundness = usize::BITS;
        let ([outputs, inputs], tokens) = ([(); 2].map(|()| self.size(512, 20000) / 64 * 64), self.size(1, SIDE));
        let (sizes, by_rows) = self.pick(&[
            (([outputs, tokens, inputs], [true, false, false]), 10),
            (([inputs, tokens, outputs], [false; 3]), 1),
            (([inputs, outputs, tokens], [false, true, false]), 1),
        ]);
        let has_bias = case.epilogue == Epilogue::None && case.types != Types::I8I32 && self.chance(0.3);
        Case { sizes, by_rows, epilogue: if has_bias { Epilogue::Bias } else { case.epilogue }, ..case }
    }

    fn sizes(&mut self) -> [usize; 3] {
        let axis = self.rng.random_range(0..3);
        match self.pick(&[(0, 3), (1, 3), (2, 4), (3, 3), (4, 4), (5, 2)]) {
            0 => [self.size(4, SIDE); 3],
            1 => [0, 1, 2].map(|own| if own == axis { self.size(1024, LONGEST_SIDE) } else { self.size(2, 256) }),
            2 => [0, 1, 2].map(|own| if own == axis { self.size(2, 256) } else { self.size(256, SIDE) }),
            3 => [(); 3].map(|()| self.size(4, SIDE)),
            4 => [(); 3].map(|()| self.size(256, SIDE)),
            // The updates inside a solve or a factorisation.
            _ => {
                let (order, columns) = (self.size(32, 4096), self.size(16, SIDE));
                if axis == 0 { [columns, order, order] } else { [order, columns, order] }
            }
        }
    }

    fn small_sizes(&mut self) -> [usize; 3] {
        if self.chance(0.4) { [self.size(2, 512); 3] } else { [(); 3].map(|()| self.size(2, 1024)) }
    }

    /// Log-uniform, and then rounded down.
    fn size(&mut self, least: usize, most: usize) -> usize {
        let size = self.rng.random_range((least as f64).ln()..(most as f64 * 1.5).ln()).exp() as usize;
        let size = size.clamp(least, most);
        // From 8 on, a round size is a multiple of 8.
        let dropped = (size.ilog2() + 1).saturating_sub(self.roundness).max(if self.roundness <= 3 {
            size.ilog2().min(3)
        } else {
            0
        });
        size >> dropped << dropped
    }

    fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    fn pick<T: Copy>(&mut self, weighted: &[(T, u32)]) -> T {
        weighted.choose_weighted(self.rng, |choice| choice.1).expect("some choice has a weight").0
    }
}
