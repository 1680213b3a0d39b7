//! Fused and grouped products that must be refused.

use num_complex::Complex32;
use warpblas::{BatchMut, BatchRef, Groups, Layout, Matrix, Vector, VectorRef, e4m3};

use super::Refusal;

pub const SHAPES: &[Refusal] = &[
    (&["matmul: a is 3x4 and b is 5x2"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(5, 2)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "the bias has 3", "each column"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).bias(i.vector(3)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "the bias has 1", "each row"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).alpha(0.0).row_bias(i.vector(1)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "scale_a has 2", "each row"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).scale_a(i.vector(2)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "scale_b has 0", "each column"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).scale_b(i.vector(0)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "the addend is 2x3"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).add(0.0, i.matrix(2, 3)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "a has 2", "b has 1"], |blas, i, o| {
        blas.matmul(i.batch(3, 4, 2)?, i.matrix(4, 2)?).store(o.batch(3, 2, 2)?)
    }),
    (&["matmul", "the addend has 3"], |blas, i, o| {
        blas.matmul(i.batch(3, 4, 2)?, i.batch(4, 2, 2)?).add(1.0, i.batch(3, 2, 3)?).store(o.batch(3, 2, 2)?)
    }),
    (&["matmul", "a is 3x130", "scales are 3x1", "3x2 for blocks of 1x128, or 1x2"], |blas, i, o| {
        let (a, b) = (Matrix::<e4m3>::zeros(blas, 3, 130)?, Matrix::<e4m3>::zeros(blas, 130, 2)?);
        blas.matmul(&a, &b).block_scales(i.matrix(3, 1)?, i.matrix(2, 1)?).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "b is 130x3", "scales are 1x2", "2x3 for blocks of 128x1, or 2x1"], |blas, i, o| {
        let a = Matrix::<e4m3>::zeros(blas, 3, 130)?;
        blas.matmul(&a, a.t()).alpha(0.0).block_scales(i.matrix(3, 2)?, i.matrix(1, 2)?).store(o.matrix(3, 3)?)
    }),
    (&["matmul", "b has 1 matrices", "scales have 2"], |blas, i, o| {
        let a = Matrix::<e4m3>::zeros(blas, 3, 3)?;
        blas.matmul(&a, &a).block_scales(i.matrix(3, 1)?, i.batch(1, 1, 2)?).store(o.matrix(3, 3)?)
    }),
    (&["matmul", "with groups, a must be one matrix"], |blas, i, o| {
        blas.matmul(i.batch(3, 4, 2)?, i.batch(4, 2, 2)?).groups(Groups::from_sizes(&[1, 2])).store(o.matrix(3, 2)?)
    }),
    (&["matmul", "2 matrices", "3 groups"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.batch(4, 2, 2)?).groups(Groups::from_sizes(&[1; 3])).store(o.matrix(3, 2)?)
    }),
    (&["quantize", "x is 3x4 and q is 4x3"], |blas, i, o| {
        blas.quantize(i.matrix(3, 4)?, &mut Matrix::<i8>::zeros(blas, 4, 3)?, o.matrix(1, 1)?)
    }),
    (&["dequantize", "scales is 2x1", "1x1, 3x1 or 1x4"], |blas, i, o| {
        blas.dequantize(&Matrix::<i8>::zeros(blas, 3, 4)?, i.matrix(2, 1)?, o.matrix(3, 4)?)
    }),
    (&["gemm_grouped", "2 matrices", "3 groups"], |blas, i, o| {
        blas.gemm_grouped(Groups::from_sizes(&[1; 3]), 1.0, i.matrix(3, 4)?, i.batch(4, 2, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "a is 3x4", "have 2 rows"], |blas, i, o| {
        blas.gemm_grouped(Groups::from_sizes(&[1; 2]), 1.0, i.matrix(3, 4)?, i.batch(4, 2, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "have 18446744073709551619 rows"], |blas, i, o| {
        let groups = Groups::from_sizes(&[usize::MAX, 4]);
        blas.gemm_grouped(groups, 1.0, i.matrix(3, 4)?, i.batch(4, 2, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "c must be 3x2"], |blas, i, o| {
        blas.gemm_grouped(Groups::from_sizes(&[3]), 1.0, i.matrix(3, 4)?, i.batch(4, 2, 1)?, 0.0, o.matrix(4, 2)?)
    }),
    (&["gemm_grouped", "c must be 0x2"], |blas, i, o| {
        let none = BatchRef::from_list(None::<VectorRef<'_, f32>>)?;
        blas.gemm_grouped(Groups::from_sizes(&[]), 1.0, i.matrix(0, 4)?, none, 0.0, o.matrix(3, 2)?)
    }),
];

pub const SIZES: &[Refusal] = &[(&["gemm_grouped", "2147483648x4"], |blas, i, o| {
    let (a, c) = (i.0.view().as_matrix(Layout::strided(1 << 31, 4, 0, 1))?, o.matrix(1 << 31, 0)?);
    blas.gemm_grouped(Groups::from_sizes(&[1 << 31]), 1.0, a, i.batch(4, 0, 1)?, 0.0, c)
})];

pub const OVERLAPS: &[Refusal] = &[(&["3 times 2 apart"], |blas, _, o| {
    // SAFETY: no call uses it.
    unsafe { BatchMut::from_raw_parts(blas.device(), o.matrix(2, 2)?.as_mut_ptr(), Layout::row_major(2, 2), 3, 2) }
        .map(drop)
})];

pub const MEANINGS: &[Refusal] = &[
    (&["matmul", "add and accumulate"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).add(1.0, i.matrix(3, 2)?).accumulate(1.0, o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "stride of 1, not -1"], |blas, i, o| {
        let ends = Vector::from_slice(blas, &[3, 1])?;
        let groups = Groups::from_ends(ends.view().reversed());
        blas.gemm_grouped(groups, 1.0, i.matrix(3, 4)?, i.batch(4, 2, 2)?, 0.0, o.matrix(3, 2)?)
    }),
    (&["table is null"], |blas, _, _| {
        // SAFETY: no call uses it.
        unsafe { BatchRef::<f32>::from_raw_list(blas.device(), std::ptr::null(), Layout::row_major(2, 2), 1) }.map(drop)
    }),
];

pub const UNSUPPORTED: &[Refusal] = &[
    (&["matmul", "the bias", "conjugated"], |blas, _, _| {
        let (x, mut c) = (Vector::<Complex32>::zeros(blas, 1)?, Vector::zeros(blas, 1)?);
        blas.matmul(&x, &x).bias(x.view().conj()).store(&mut c)
    }),
    (&["matmul", "bias and row_bias"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).bias(i.vector(2)?).row_bias(i.vector(3)?).store(o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "batch-invariant"], |blas, i, o| {
        let (blas, groups) = (blas.with_batch_invariance(true), Groups::from_sizes(&[1, 2]));
        blas.gemm_grouped(groups, 1.0, i.matrix(3, 4)?, i.batch(4, 2, 2)?, 0.0, o.matrix(3, 2)?)
    }),
];

pub const DEVICES: &[Refusal] = &[
    (&["matmul", "scale_b is on cpu"], |blas, i, o| {
        blas.matmul(i.matrix(3, 4)?, i.matrix(4, 2)?).scale_b(VectorRef::from_slice(&[1.0])).store(o.matrix(3, 2)?)
    }),
    (&["gemm_grouped", "ends is on cpu"], |blas, i, o| {
        let groups = Groups::from_ends(VectorRef::from_slice(&[3]));
        blas.gemm_grouped(groups, 1.0, i.matrix(3, 4)?, i.batch(4, 2, 1)?, 0.0, o.matrix(3, 2)?)
    }),
];
