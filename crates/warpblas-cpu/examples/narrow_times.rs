//! Times one row by a 768 x 3072 matrix in each narrow type, against `f32`. Build it with `--release`.

use std::time::{Duration, Instant};

use warpblas_core::{Coefficient, DType, MathMode, Op, Operand, Product};

const DEPTH: usize = 768;
const OUTPUTS: usize = 3072;

/// The least time of many calls.
fn time(dtype: DType, strides: [isize; 2]) -> Duration {
    // These bytes are a normal number in every type.
    let (inputs, mut output) = (vec![0x3c3c_3c3c_u32; DEPTH * OUTPUTS], vec![0u32; OUTPUTS]);
    let sums = if dtype.is_half() { dtype } else { dtype.scalar() };
    let product = Product {
        alpha: Coefficient::ONE,
        a: Operand::contiguous(inputs.as_ptr() as u64, dtype, 1, DEPTH),
        b: Operand::strided(inputs.as_ptr() as u64, dtype, [DEPTH, OUTPUTS], strides),
        beta: Coefficient::ZERO,
        c: Operand::contiguous(output.as_mut_ptr() as u64, sums, 1, OUTPUTS),
        symmetrized: false,
        count: 1,
        math: MathMode::Default,
    };
    let op = Op::Matmul(product.into()).simplified().expect("it is not empty");
    let call = |_| {
        let start = Instant::now();
        // SAFETY: the operands lie in the two vectors.
        unsafe { warpblas_cpu::run(&op) }.expect("there is memory for it");
        start.elapsed()
    };
    (0..300).map(call).min().unwrap_or_default()
}

fn main() {
    for (order, strides) in [("column-major", [1, DEPTH as isize]), ("row-major", [OUTPUTS as isize, 1])] {
        let wide = time(DType::F32, strides);
        print!("{order}, {} threads: f32 takes {wide:.1?}; its time over that of", warpblas_cpu::threads());
        for dtype in [DType::BF16, DType::F16, DType::I8, DType::E4M3, DType::E5M2] {
            print!(" {dtype} {:.2}", wide.as_secs_f64() / time(dtype, strides).as_secs_f64());
        }
        println!();
    }
}
