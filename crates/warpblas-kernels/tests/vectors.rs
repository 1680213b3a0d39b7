//! What the conformance suite cannot see in the level 1 kernels: exact bits, and grids with too few blocks.

use std::collections::HashMap;

use bytemuck::Pod;
use half::bf16;
use num_complex::{Complex32, Complex64};
use warpblas_core::{DType, Element, Map, Op, Operand, Reduce, Reduction};
use warpblas_driver::emulated::{Architecture, Config, Emulated};
use warpblas_driver::{Driver, FunctionId, MemoryKind, Start};
use warpblas_kernels::{COUNTER_BYTES, Gpu, Resources, Variant, plan};

/// An emulated GPU whose memory the host can read.
struct Bench {
    driver: Emulated,
    functions: HashMap<Variant, FunctionId>,
}

impl Bench {
    fn new() -> Self {
        let config = Config { architecture: Architecture::Sm80, multiprocessors: 1, memory_bytes: 1 << 26, seed: 1 };
        Self { driver: Emulated::new(config), functions: HashMap::new() }
    }

    /// A copy of `values` that starts `skip` bytes into its allocation and ends with it.
    fn place<T: Pod>(&self, values: &[T], skip: usize) -> u64 {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let address = self.driver.allocate(MemoryKind::Pinned, skip + bytes.len()).unwrap() + skip as u64;
        // SAFETY: the allocation is new, on the host, and has room for `bytes` at `address`.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        address
    }

    /// Runs `op` on at most `blocks` blocks, and gives the `len` values at `result`, which `place` aligned.
    fn run<T: Pod>(&mut self, op: Op, blocks: u32, result: u64, len: usize) -> Vec<T> {
        let (scratch, counters) = (self.place(&[0xffu8; 256], 0), self.place(&vec![0u8; COUNTER_BYTES], 0));
        let resources = Resources { scratch, counters, ..Resources::default() };
        let mut step = plan(&op, Gpu::new((8, 0), 1), resources).unwrap().steps.remove(0);
        step.launch.blocks = step.launch.blocks.min(blocks);
        let (driver, stream) = (&self.driver, self.driver.create_stream().unwrap());
        let function = self.functions.entry(step.variant).or_insert_with(|| driver.load(step.variant.build()).unwrap());
        // SAFETY: the ids are this driver's, its memory is never freed, and no kernel runs once the stream is idle.
        unsafe {
            driver.launch(stream, *function, &step.launch, Start::Early).unwrap();
            driver.synchronize(stream).unwrap();
            std::slice::from_raw_parts(result as *const T, len).to_vec()
        }
    }

    /// The bytes of a reduction's result.
    fn reduce(&mut self, x: Operand, reduction: Reduction) -> Vec<u8> {
        let result = self.place(&[0u8; 16], 0);
        self.run(Op::Reduce(Reduce { x, reduction, result }), u32::MAX, result, 16)
    }
}

fn numbers<T: Element>(len: usize) -> Vec<T> {
    (0..len).map(|index| T::from_c64(Complex64::from_polar((index % 37 + 1) as f64, index as f64))).collect()
}

fn vector(address: u64, dtype: DType, len: usize, stride: isize) -> Operand {
    Operand::strided(address, dtype, [len, 1], [stride, 0])
}

fn check_every_placement<T: Element>(part_bytes: usize) {
    let (mut bench, len) = (Bench::new(), (70 << 10) / size_of::<T>() + 3);
    let values = numbers::<T>(len);
    let doubled: Vec<T> = values.iter().flat_map(|&value| [value; 2]).collect();
    let y = vector(bench.place(&values, 0), T::DTYPE, len, 1);
    let mut placements = vec![vector(bench.place(&doubled, 0), T::DTYPE, len, 2)];
    let skips = (part_bytes..16).step_by(part_bytes);
    placements.extend(skips.map(|skip| vector(bench.place(&values, skip), T::DTYPE, len, 1)));
    for reduction in [Reduction::Dot { y, sum: T::DTYPE.scalar() }, Reduction::Sum, Reduction::Norm] {
        let expected = bench.reduce(y, reduction);
        assert_ne!(expected, [0; 16]);
        placements.iter().for_each(|&x| assert_eq!(bench.reduce(x, reduction), expected, "{reduction:?} of {x:?}"));
    }
}

#[test]
fn a_reduction_gives_the_same_bits_at_any_address_and_stride() {
    check_every_placement::<bf16>(2);
    check_every_placement::<f32>(4);
    check_every_placement::<f64>(8);
    check_every_placement::<Complex32>(4);
}

#[test]
fn a_long_sum_of_equal_terms_does_not_drift() {
    let (mut bench, len) = (Bench::new(), 1 << 20);
    let x = vector(bench.place(&[0.1f32], 0), DType::F32, len, 0);
    let sum: f32 = bytemuck::pod_read_unaligned(&bench.reduce(x, Reduction::Sum)[..4]);
    // Each thread adds as many terms as it does for 2^27 on a large GPU.
    assert!((sum / (0.1 * len as f32) - 1.0).abs() < 1e-6, "{sum}");
}

#[test]
fn blocks_take_further_tiles_when_there_are_too_few() {
    let (mut bench, [rows, cols]) = (Bench::new(), [131, 130]);
    let values = numbers::<f32>(2 * (rows + 4) * (cols + 4));
    let source = bench.place(&values, 0);
    // Without gaps it would be a vector, which always has a block for each tile.
    for strides in [[1, 132], [1, 135], [2, 262], [130, 1]] {
        let x = Operand::strided(source, DType::F32, [rows, cols], strides);
        let out = Operand::contiguous(bench.place(&vec![0f32; rows * cols], 0), DType::F32, rows, cols);
        let expected: Vec<_> = (0..rows * cols).map(|at| values[x.offset(at % rows, at / rows) as usize]).collect();
        assert!(bench.run::<f32>(Op::Map(Map::copy(x, out, 1)), 2, out.address, rows * cols) == expected, "{x:?}");
    }
}
