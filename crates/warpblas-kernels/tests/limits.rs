//! Plans for GPUs that nobody has run, and for sizes that no test has the memory for, against the limits in NVIDIA's manuals.
//!
//! The emulator states the driver's rules on grids, blocks, clusters, parameters and tensor maps, so it is the judge here too.

use std::collections::HashMap;
use std::sync::LazyLock;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use warpblas_core::DType::{self, *};
use warpblas_core::{
    Activation, Batch, Coefficient, Formula, Grouped, Map, MathMode, Matmul, Mirror, Op, Operand, Product, Reduce,
    Reduction, Structure, Triangle, Triangular,
};
use warpblas_emu::Program;
use warpblas_kernels::{Gpu, Resources, Variant, plan};
use warpblas_ptx::ir::Target;

/// Each compute capability with the KiB of shared memory that a block can have. The last does not exist yet.
const ARCHITECTURES: [((u32, u32), u32); 13] = [
    ((7, 5), 64),
    ((8, 0), 163),
    ((8, 6), 99),
    ((8, 7), 163),
    ((8, 9), 99),
    ((9, 0), 227),
    ((9, 0), 227),
    ((9, 0), 227),
    ((10, 0), 227),
    ((10, 3), 227),
    ((11, 0), 227),
    ((12, 0), 99),
    ((13, 0), 99),
];
/// From less than a cluster, past the smallest slices of a partitioned GPU, to more than any has.
const MULTIPROCESSORS: [u32; 8] = [1, 3, 14, 16, 58, 132, 188, 1000];
/// The most elements in an operand, as a power of two: more than any GPU holds.
const MOST_BITS: u32 = 38;
const CALLS: u64 = 6000;

struct Facts {
    target: Target,
    shared_bytes: u32,
    uses_tensor_cores: bool,
    /// On the least GPU that it may be given to.
    program: Program,
}

static KERNELS: LazyLock<HashMap<Variant, Facts>> =
    LazyLock::new(|| Variant::all().into_iter().map(|variant| (variant, facts_of(variant))).collect());

fn facts_of(variant: Variant) -> Facts {
    let (kernel, name) = (variant.build(), variant.name());
    let (target, shared_bytes, ptx) = (kernel.header.target, kernel.shared_bytes, warpblas_ptx::print(&kernel));
    assert!(!kernel.starts_early || target == Target::Sm90a, "{name} starts early, which only Hopper's kernels may");
    let is_atomic =
        |line: &&str| ["atom.", "red."].iter().any(|word| line.split(' ').any(|part| part.starts_with(word)));
    let is_inexact = |line: &&str| line.contains(".f") || line.contains(".bf");
    assert_eq!(ptx.lines().filter(is_atomic).find(is_inexact), None, "{name}'s bits would depend on the order of work");

    let able = ARCHITECTURES.into_iter().filter(|&((major, minor), _)| target.runs_on(major, minor));
    let (capability, kibibytes) = able.min_by_key(|&(_, kibibytes)| kibibytes).unwrap();
    let gpu = warpblas_emu::Gpu { capability, shared_bytes: kibibytes << 10, ..warpblas_emu::Gpu::sm80(1) };
    let program = Program::new(kernel, gpu).unwrap_or_else(|fault| panic!("{name} on {capability:?}: {fault}"));
    Facts { target, shared_bytes, uses_tensor_cores: ptx.contains("mma."), program }
}

struct Dice(SmallRng);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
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

    fn op(&mut self, math: MathMode) -> Op {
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
        match self.0.random_range(0..12) {
            0 => Op::Map(Map { out: batch.c, formula: Formula::Copy { x: self.operand(dtype, [m, n], count) }, count }),
            1 => {
                let x = self.operand(dtype, [m * k, 1], 1);
                Op::Reduce(Reduce { x, reduction: self.pick(&[Reduction::Norm, Reduction::MaxIndex]), result: 1 << 44 })
            }
            2 | 3 => {
                let activation = if mixed.c.dtype == I32 { Activation::None } else { Activation::Relu };
                let activation = self.pick(&[Activation::None, activation]);
                Op::Matmul(Matmul { activation, invariant: self.0.random(), ..mixed.into() })
            }
            4 if m.max(count) < 1 << 31 => {
                Op::Grouped(Grouped { product: Product { b: batch.b, count, ..single }, ends: 1 << 44 })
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
            _ => Op::Product(batch),
        }
    }
}

#[test]
fn every_kernel_has_a_name_of_its_own_and_fits_every_gpu_that_can_run_it() {
    let names: HashMap<_, _> = KERNELS.keys().map(|variant| (variant.name(), variant)).collect();
    assert_eq!(names.len(), Variant::all().len());
    assert!(names.iter().all(|(name, variant)| variant.build().header.name == *name));
}

#[test]
fn every_launch_keeps_to_its_gpu_and_its_math_mode() {
    let mut on_tensor_cores = HashMap::<_, usize>::new();
    for seed in 0..CALLS {
        let mut dice = Dice(SmallRng::seed_from_u64(seed));
        let (capability, kibibytes) = dice.pick(&ARCHITECTURES);
        let gpu = Gpu { capability, multiprocessors: dice.pick(&MULTIPROCESSORS) };
        let math = dice.pick(&[MathMode::Default, MathMode::Default, MathMode::Pedantic, MathMode::Fast]);
        let (op, resources) = (dice.op(math), Resources { scratch: 1 << 43, counters: 1 << 42, ..Default::default() });
        let call = std::fmt::from_fn(|f| write!(f, "seed {seed} on {gpu:?}: {op:#?}"));
        let planned = std::panic::catch_unwind(|| plan(&op, gpu, resources)).unwrap_or_else(|_| panic!("{call}"));
        let plan = planned.unwrap_or_else(|error| panic!("{error}, for {call}"));
        // Sums of integers are exact however they are made.
        let is_exact = matches!(op, Op::Matmul(matmul) if matmul.product.c.dtype == I32);
        for step in &plan.steps {
            let (kernel, name) = (&KERNELS[&step.variant], std::fmt::from_fn(|f| f.write_str(&step.variant.name())));
            let runs = kernel.target < Target::Sm80
                || capability == (9, 0)
                || (kernel.target == Target::Sm80 && capability >= (8, 0));
            assert!(runs && kernel.shared_bytes <= kibibytes << 10, "{name} cannot run, for {call}");
            assert!(
                math != MathMode::Pedantic || is_exact || !kernel.uses_tensor_cores,
                "{name} is not pedantic, for {call}"
            );
            kernel.program.check(&step.launch).unwrap_or_else(|fault| panic!("{fault}, for {call}"));
            // A kernel gives a box's place as signed 32-bit numbers.
            let sizes = step.launch.tensor_maps.iter().flat_map(|map| map.sizes);
            assert!(sizes.max() <= Some(1 << 31), "{name} cannot reach all of a tensor map, for {call}");
            *on_tensor_cores.entry(capability).or_default() += usize::from(kernel.uses_tensor_cores);
        }
    }
    assert!(ARCHITECTURES.iter().all(|(capability, _)| (on_tensor_cores[capability] > 0) == (*capability >= (8, 0))));
}
