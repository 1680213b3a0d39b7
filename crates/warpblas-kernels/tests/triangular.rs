//! What the conformance suite's tolerances cannot see in the triangular kernels: exact bits.

use std::collections::HashMap;

use bytemuck::Pod;
use num_complex::Complex32;
use warpblas_core::{Coefficient, Element, MathMode, Op, Operand, Structure, Triangle, Triangular};
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_driver::{Driver, MemoryKind};
use warpblas_kernels::{COUNTER_BYTES, Gpu, Resources, plan};

const SOLVERS: [&str; 3] = ["solve_direct", "solve_chain", "solve_panel"];

/// A batch of lower triangles of `order` and their right-hand sides, all column-major without gaps.
struct Batch<T> {
    order: usize,
    a: Vec<T>,
    b: Vec<T>,
}

impl<T: Element> Batch<T> {
    /// What `op` makes of `b` on the emulator, and the scratch that it took.
    fn run(&self, op: fn(Triangular) -> Op, resources: Resources<'_>) -> (Vec<T>, usize) {
        let config = Config { architecture: Architecture::Sm80, multiprocessors: 4, memory_bytes: 1 << 26, seed: 1 };
        let (driver, gpu) = (Emulated::new(config), Gpu { capability: (8, 0), multiprocessors: 4 });
        let (order, count) = (self.order, self.a.len() / self.order.pow(2));
        let structure = Structure::GENERAL.restricted_to(Triangle::Lower);
        let a = Operand { structure, ..Operand::contiguous(pinned(&driver, &self.a), T::DTYPE, order, order) };
        let b = Operand::contiguous(pinned(&driver, &self.b), T::DTYPE, order, self.b.len() / order / count);
        let op = op(Triangular { alpha: Coefficient::ONE, a, b, count, math: MathMode::Default });

        let scratch_bytes = plan(&op, gpu, resources).unwrap().scratch_bytes;
        let scratch = driver.allocate(MemoryKind::Device, scratch_bytes.max(1)).unwrap();
        let resources = Resources { scratch, counters: pinned(&driver, &vec![0u8; COUNTER_BYTES]), ..resources };
        let (stream, mut functions) = (driver.create_stream().unwrap(), HashMap::new());
        for step in plan(&op, gpu, resources).unwrap().steps {
            let function = functions.entry(step.variant).or_insert_with(|| driver.load(step.variant.build()).unwrap());
            // SAFETY: the ids are this driver's, and its memory is never freed.
            unsafe { driver.launch(stream, *function, &step.launch) }.unwrap();
        }
        // SAFETY: as above; and pinned memory is the host's, which no kernel touches once the stream is idle.
        unsafe {
            driver.synchronize(stream).unwrap();
            (std::slice::from_raw_parts(b.address as *const T, self.b.len()).to_vec(), scratch_bytes)
        }
    }

    fn solved_by(&self, kernel: &str) -> Vec<T> {
        self.run(Op::Solve, Resources { forced: Some(kernel), ..Resources::default() }).0
    }
}

fn pinned<T: Pod>(driver: &Emulated, values: &[T]) -> u64 {
    let address = driver.allocate(MemoryKind::Pinned, size_of_val(values)).unwrap();
    // SAFETY: the allocation is new, aligned, on the host, and as large as `values`.
    unsafe { std::ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
    address
}

/// Numbers of both signs with random fractions, and exponents within `spread` of zero.
fn numbers(seed: u64, len: usize, spread: i32) -> Vec<f32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let number = |state: u64| {
        let fraction = f32::from_bits((state >> 32) as u32 & 0x807f_ffff | 0x3f80_0000);
        (f64::from(fraction) * 2f64.powi(((state >> 16) & 0xffff) as i32 % (2 * spread + 1) - spread)) as f32
    };
    std::iter::successors(Some(seed), step).skip(1).take(len).map(number).collect()
}

#[test]
fn a_limit_on_scratch_changes_no_bit_of_a_product() {
    // The last panel of the first has one column, and the second splits its sums only because its batch is small.
    for (order, cols, count, limits) in [(40, 7, 2, [1280, 512, 0]), (300, 1, 3, [8192, 4096, 0])] {
        let batch = Batch { order, a: numbers(1, order * order * count, 2), b: numbers(2, order * cols * count, 2) };
        let (expected, ample) = batch.run(Op::TriangularProduct, Resources::default());
        let least = batch.run(Op::TriangularProduct, Resources { scratch_limit: 0, ..Resources::default() }).1;
        for scratch_limit in limits {
            let (found, used) = batch.run(Op::TriangularProduct, Resources { scratch_limit, ..Resources::default() });
            assert!(used <= scratch_limit.max(least) && least < ample, "{used} of {scratch_limit}");
            assert_eq!(found, expected, "order {order} in {scratch_limit} bytes");
        }
    }
}

#[test]
fn every_solver_gives_the_bits_of_plain_substitution_at_any_scale() {
    for (order, count, spread) in [(1, 300, 140), (2, 100, 70), (3, 100, 30), (20, 3, 1)] {
        let batch = Batch { order, a: numbers(3, order * order * count, spread), b: numbers(4, order * count, spread) };
        let mut expected = batch.b.clone();
        for (a, x) in batch.a.chunks(order * order).zip(expected.chunks_mut(order)) {
            for i in 0..order {
                x[i] = (0..i).fold(x[i], |rest, j| (-a[i + j * order]).mul_add(x[j], rest)) / a[i + i * order];
            }
        }
        for kernel in SOLVERS {
            for (found, expected) in batch.solved_by(kernel).into_iter().zip(&expected) {
                assert!(found == *expected || found.is_nan() && expected.is_nan(), "{kernel}: {found} for {expected}");
            }
        }
    }
}

#[test]
fn complex_division_neither_overflows_nor_underflows_on_the_way() {
    let (huge, tiny) = (f32::MAX, f32::from_bits(3));
    let cases = [
        [(huge, huge), (huge, huge)],
        [(huge, -huge), (1.0, 1.0)],
        [(huge, huge), (0.875, -1.75)],
        [(1e30, 1e30), (-3e38, 2e38)],
        [(tiny, -tiny), (tiny, 2.0 * tiny)],
        [(1e-10, 3e-10), (2e-42, -1e-42)],
        [(3e-30, 1e-30), (1e-25, 7e-25)],
        [(tiny, huge), (0.0, -1.0)],
    ];
    let [b, a] = [0, 1].map(|side| cases.map(|case| Complex32::new(case[side].0, case[side].1)).to_vec());
    let batch = Batch { order: 1, a, b };
    for kernel in SOLVERS {
        for ((found, a), b) in batch.solved_by(kernel).into_iter().zip(&batch.a).zip(&batch.b) {
            let expected = b.to_c64() / a.to_c64();
            let error = (found.to_c64() - expected).norm() / expected.norm();
            assert!(error <= 2.0 * f64::from(f32::EPSILON), "{kernel}: {b} / {a} gave {found}");
        }
    }
}
