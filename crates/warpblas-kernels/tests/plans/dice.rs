//! Operations of any kind, size and layout, on memory that does not exist.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use warpblas_core::DType::{self, *};
use warpblas_core::{
    Activation, Batch, BlockScales, Coefficient, Formula, Grouped, Map, MathMode, Matmul, Mirror, Op, Operand, Packed,
    Product, Reduce, Reduction, Structure, Triangle, Triangular, WeightFormat, WeightLayout, WeightTask, Weighted,
};

/// The most elements in an operand, as a power of two: more than any GPU holds.
const MOST_BITS: u32 = 38;

pub struct Dice(SmallRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// At or beside a power of two, or anywhere between.
    fn size(&mut self, most_bits: u32) -> usize {
        let bits = self.0.random_range(0..=most_bits);
        let (power, between) = (1 << bits, self.0.random_range(1..=1usize << bits));
        self.pick(&[power, power, power + 1, power - 1, between]).max(1)
    }

    /// m, n, k and a count, for which each matrix of a product could exist.
    fn sizes(&mut self) -> [usize; 4] {
        loop {
            let most = [(); 4].map(|()| self.pick(&[0, 8, 14, 14, MOST_BITS]));
            let sizes @ [m, n, k, count] = most.map(|bits| self.size(bits));
            let fits = |size: usize| size.saturating_mul(count) <= 1 << MOST_BITS;
            if [(m, k), (k, n), (m, n)].iter().all(|&(rows, cols)| fits(rows.saturating_mul(cols))) {
                return sizes;
            }
        }
    }

    fn operand(&mut self, dtype: DType, [rows, cols]: [usize; 2], count: usize) -> Operand {
        let by_rows = self.0.random();
        let (line, lines) = if by_rows { (cols, rows) } else { (rows, cols) };
        let far = if lines * count <= 4 { line + (1 << 40) - line % 16 } else { line };
        let pitch = self.pick(&[line, line.next_multiple_of(16), line.next_multiple_of(16), far]) as isize;
        let step = self.pick(&[1, 1, 1, 1, 1, 2, -1]);
        let address = (1 << 46) + self.pick(&[0, 0, 0, dtype.bytes() as u64]);
        let operand = Operand::strided(address, dtype, [line, lines], [step, pitch * step]);
        let strided = Batch::Strided(pitch * step * lines as isize);
        let batch = if count == 1 { Batch::Strided(0) } else { self.pick(&[strided, strided, Batch::List(1 << 45)]) };
        Operand { batch, ..if by_rows { operand.t() } else { operand } }
    }

    fn triangle(&mut self, dtype: DType, order: usize, count: usize) -> Operand {
        let structure = Structure::GENERAL.restricted_to(self.pick(&[Triangle::Lower, Triangle::Upper]));
        Operand { structure, ..self.operand(dtype, [order; 2], count) }
    }

    pub fn op(&mut self, math: MathMode) -> Op {
        let ([m, n, k, count], dtype) = (self.sizes(), self.pick(&DType::ALL));
        let on_device = Coefficient::Device { address: 1 << 44, real: false, conjugate: false };
        let alpha = self.pick(&[Coefficient::ONE, Coefficient::ONE, on_device]);
        let beta = self.pick(&[Coefficient::ZERO, Coefficient::ONE, on_device]);
        let mut product = |[inputs, output]: [DType; 2], count| {
            let [a, b, c] = [(inputs, [m, k]), (inputs, [k, n]), (output, [m, n])]
                .map(|(dtype, shape)| self.operand(dtype, shape, count));
            Product { alpha, a, b, beta, c, symmetrized: false, count, math }
        };
        let mixtures = [[BF16, BF16], [F16, F32], [E4M3, BF16], [I8, I32], [F32, F32], [F64, F64]];
        let [mixed, batch, single] = [
            product(mixtures[(m + n + k) % mixtures.len()], count),
            product([dtype; 2], count),
            product([dtype; 2], 1),
        ];
        let (order, field) = (m.min(1 << 16), self.pick(&[F32, F64, C32, C64]));
        match self.0.random_range(0..13) {
            0 => Op::Map(Map { out: batch.c, formula: Formula::Copy { x: self.operand(dtype, [m, n], count) }, count }),
            1 => {
                let x = self.operand(dtype, [m * k, 1], 1);
                Op::Reduce(Reduce { x, reduction: self.pick(&[Reduction::Norm, Reduction::MaxIndex]), result: 1 << 44 })
            }
            2 | 3 => {
                let activation = if mixed.c.dtype == I32 { Activation::None } else { Activation::Relu };
                let activation = self.pick(&[Activation::None, activation]);
                let lines = [(); 2].map(|()| self.pick(&[1, 128]));
                let scales = |lines| BlockScales {
                    address: 1 << 44,
                    lines,
                    skipped: 0,
                    line_stride: 0,
                    depth_stride: 0,
                    batch: Batch::Strided(0),
                };
                let block_scales = (mixed.a.dtype.is_fp8() && self.0.random()).then(|| lines.map(scales));
                Op::Matmul(Matmul { activation, block_scales, invariant: self.0.random(), ..mixed.into() })
            }
            4 if m.max(count) < 1 << 31 => {
                Op::Grouped(Grouped { matmul: Product { b: batch.b, count, ..single }.into(), ends: 1 << 44 })
            }
            5 => {
                let (a, c) = (self.operand(field, [order, k], 1), self.triangle(field, order, 1));
                Op::Product(Product { a, b: a.t(), c: c.mirrored(Mirror::Symmetric), ..single })
            }
            6 => {
                let a = self.triangle(field, order, 1).mirrored(self.pick(&[Mirror::Hermitian, Mirror::None]));
                let [b, c] = [(); 2].map(|()| self.operand(field, [order, n], 1));
                Op::Product(Product { a, b, c, ..single })
            }
            7 | 8 if count.saturating_mul(order * order) <= 1 << MOST_BITS => {
                let (a, b) = (self.triangle(field, order, count), self.operand(field, [order, n], count));
                let kind = if count > 1 || self.0.random() { Op::Solve } else { Op::TriangularProduct };
                kind(Triangular { alpha, a, b, count, math })
            }
            9 => Op::Product(single),
            10 => {
                let (stored, [b, c]) =
                    (self.triangle(dtype, order, 1), [(); 2].map(|()| self.operand(dtype, [order, 1], 1)));
                let narrowed = |diagonals: usize| diagonals.min(k % 40);
                let structure = Structure {
                    below: narrowed(stored.structure.below),
                    above: narrowed(stored.structure.above),
                    ..stored.structure
                };
                let a = self.pick(&[
                    stored,
                    Operand { structure, ..stored },
                    Operand::packed(1 << 46, dtype, order, Triangle::Lower),
                ]);
                Op::Product(Product { a: a.mirrored(self.pick(&[Mirror::Hermitian, Mirror::None])), b, c, ..single })
            }
            11 if count == 1 && matches!(dtype, F16 | BF16 | F32) => {
                let (format, group, has_offsets) =
                    (self.pick(&WeightFormat::ALL), self.pick(&[32, 128]), self.0.random());
                let weights = Packed { address: 1 << 45, format, rows: k, cols: n, group, has_offsets };
                let task = WeightTask::Multiply(Matmul { invariant: self.0.random(), ..single.into() });
                Op::Weighted(Weighted { weights, task })
            }
            _ => Op::Product(batch),
        }
    }
}
