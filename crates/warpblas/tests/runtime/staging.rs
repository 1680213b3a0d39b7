//! A GPU handle that takes host memory gives what the CPU gives.

use warpblas::{ErrorKind, Handle, Layout, MatrixMut, MatrixRef, Result, Side, Triangle, Vector, VectorMut, VectorRef};

use crate::rig::{Rig, cpu, integers, refused};

const N: usize = 5;
const LEN: usize = 80;

/// A call on two inputs and one output, all with this layout.
type Call = fn(&Handle, Layout, &[f32], &[f32], &mut [f32]) -> Result<()>;

fn matrix(elements: &[f32], layout: Layout) -> MatrixRef<'_, f32> {
    MatrixRef::from_slice(elements, layout).unwrap()
}

fn output(elements: &mut [f32], layout: Layout) -> MatrixMut<'_, f32> {
    MatrixMut::from_slice(elements, layout).unwrap()
}

const CALLS: &[(&str, Call)] = &[
    ("gemm", |blas, l, a, b, c| blas.gemm(2.0, matrix(a, l), matrix(b, l).t(), 3.0, output(c, l))),
    ("gemm over c", |blas, l, a, _, c| blas.gemm(1.0, matrix(a, l), matrix(a, l), 0.0, output(c, l))),
    ("gemm of nothing", |blas, l, a, b, c| blas.gemm(0.0, matrix(a, l), matrix(b, l), 2.0, output(c, l))),
    ("invariant gemm", |blas, l, a, b, c| {
        blas.with_batch_invariance(true).gemm(2.0, matrix(a, l), matrix(b, l), 3.0, output(c, l))
    }),
    ("matmul", |blas, l, a, b, c| blas.matmul(matrix(a, l), matrix(a, l)).add(2.0, matrix(b, l)).store(output(c, l))),
    ("syrk", |blas, l, a, _, c| blas.syrk(1.0, matrix(a, l), 0.0, output(c, l).lower())),
    ("symm", |blas, l, a, b, c| {
        blas.symm(Side::Right, 1.0, matrix(a, l).upper().symmetric(), matrix(b, l), 1.0, output(c, l))
    }),
    ("trmm", |blas, l, a, _, c| blas.trmm(Side::Left, 2.0, matrix(a, l).upper(), output(c, l))),
    ("trsm", |blas, l, a, _, c| blas.trsm(Side::Right, 1.0, matrix(a, l).lower().unit_diagonal(), output(c, l))),
    ("gbmv", |blas, l, a, b, c| {
        blas.gemv(1.0, matrix(a, l).as_band(N, 1, 2)?.t(), matrix(b, l).row(1)?, 1.0, output(c, l).col(2)?.reversed())
    }),
    ("tbmv", |blas, l, a, _, c| blas.trmv(matrix(a, l).as_band(N, 0, 2)?.upper(), output(c, l).row(0)?)),
    ("tpmv", |blas, l, a, _, c| {
        blas.trmv(VectorRef::from_slice(a).as_packed(N, Triangle::Lower)?.t(), output(c, l).col(1)?)
    }),
    ("spr", |blas, l, a, _, c| {
        blas.syr(2.0, matrix(a, l).diagonal(), VectorMut::from_slice(c).as_packed(N, Triangle::Upper)?)
    }),
    ("ger", |blas, l, a, b, c| {
        blas.ger(1.0, VectorRef::from_slice(a).strided(3, N, 0)?, matrix(b, l).col(0)?, output(c, l))
    }),
    ("axpy", |blas, l, a, _, c| blas.axpy(2.0, matrix(a, l).t(), output(c, l).upper())),
    ("scal", |blas, l, _, _, c| blas.scal(2.0, output(c, l))),
    ("swap", |blas, l, _, _, c| {
        let (left, right) = output(c, l).split_at_col(1)?;
        blas.swap(left.col(0)?, right.col(2)?.reversed())
    }),
];

fn layouts() -> [Layout; 3] {
    [Layout::col_major(N, N), Layout::strided(N, N, 7, 1), Layout::strided(N, N, -2, 12).with_offset(9)]
}

#[test]
fn every_kind_of_operand_is_copied_in_and_back() -> Result<()> {
    let rig = Rig::new(1);
    let (staged, a, b) = (warpblas::c_support::on_host_memory(rig.handle()), integers(LEN, 1), integers(LEN, 2));
    for (name, call) in CALLS {
        for layout in layouts() {
            let (mut expected, mut actual) = (integers(LEN, 3), integers(LEN, 3));
            call(&cpu(), layout, &a, &b, &mut expected)?;
            assert_ne!(expected, actual, "{name} does nothing");
            call(&staged, layout, &a, &b, &mut actual)?;
            assert_eq!(actual, expected, "{name} on {layout}");
        }
    }
    drop(staged);
    rig.finish();
    Ok(())
}

#[test]
fn reductions_read_host_memory() -> Result<()> {
    let staged = warpblas::c_support::on_host_memory(Rig::new(2).blas);
    let x = VectorRef::from_slice(&[1.0f32, -5.0, 3.0]);
    assert_eq!((staged.dot(x, x.reversed())?, staged.iamax(x)?), (31.0, Some(1)));
    assert_eq!(staged.nrm2(x.slice(..0)?)?, 0.0);
    Ok(())
}

#[test]
fn a_dry_run_leaves_host_memory_alone() -> Result<()> {
    let staged = warpblas::c_support::on_host_memory(Rig::new(3).blas);
    let (a, mut c) = (integers(LEN, 1), integers(LEN, 3));
    for (name, call) in CALLS {
        for layout in layouts() {
            assert!(!staged.explain(|blas| call(blas, layout, &a, &a, &mut c))?.is_empty());
            assert_eq!(c, integers(LEN, 3), "{name} on {layout}");
        }
    }
    Ok(())
}

#[test]
fn host_and_device_operands_do_not_mix() -> Result<()> {
    let rig = Rig::new(4);
    let (x, mut y) = (VectorRef::from_slice(&[1.0f32]), Vector::zeros(&rig.blas, 1)?);
    refused(rig.blas.axpy(1.0, x, &mut y), ErrorKind::DeviceMismatch);
    refused(warpblas::c_support::on_host_memory(rig.handle()).axpy(1.0, x, &mut y), ErrorKind::DeviceMismatch);
    Ok(())
}

#[test]
fn block_scales_in_host_memory_are_refused() {
    let blas = warpblas::c_support::on_host_memory(Handle::new(&warpblas::Device::open("emu:sm90").unwrap()).unwrap());
    let (input, mut output) = ([warpblas::e4m3::MAX], [7f32]);
    let (input, scale) = (VectorRef::from_slice(&input), VectorRef::from_slice(&[1f32]));
    let outcome = blas.matmul(input, input).block_scales(scale, scale).store(VectorMut::from_slice(&mut output));
    assert_eq!((outcome.unwrap_err().kind(), output), (ErrorKind::Unsupported, [7.0]));
}
