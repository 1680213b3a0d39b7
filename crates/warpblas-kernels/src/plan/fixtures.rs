//! What the planner's tests share.

use warpblas_core::{Coefficient, DType, MathMode, Operand, Product};

use crate::Gpu;

pub fn h100() -> Gpu {
    Gpu::new((9, 0), 132)
}

/// `c = a b`, on contiguous matrices.
pub fn product(dtype: DType, [m, n, k, count]: [usize; 4]) -> Product {
    let [a, b, c] = [[m, k], [k, n], [m, n]].map(|[rows, cols]| Operand::contiguous(0, dtype, rows, cols));
    let (alpha, beta, math) = (Coefficient::ONE, Coefficient::ZERO, MathMode::Default);
    Product { alpha, a, b, beta, c, symmetrized: false, count, math }
}
