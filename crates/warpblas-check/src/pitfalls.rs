//! Calls that other libraries have got wrong, and edges that no sweep reaches.
//!
//! One of them, an output that is also an input, does not compile:
//!
//! ```compile_fail,E0502
//! # use warpblas::*;
//! # let blas = Handle::new(&Device::cpu()).unwrap();
//! let mut a = Matrix::<f32>::zeros(&blas, 2, 2).unwrap();
//! blas.gemm(1.0, &a, &a, 0.0, &mut a).unwrap();
//! ```

mod edges;
mod fused;

use num_complex::Complex32;
use warpblas::{
    BatchRef, DeviceScalar, Element, ErrorKind, Handle, Layout, Matrix, Result, Side, Triangle, Vector, bf16, f16,
};

use crate::expect::{elements, equal, vector};
use crate::{Case, Context, Failure, Need};

type Body = fn(&Handle) -> Result<(), Failure>;

pub fn cases() -> Vec<Case> {
    let small: [(&str, Body); 10] = [
        ("no_depth", no_depth),
        ("no_depth_in_a_batch", no_depth_in_a_batch),
        ("no_unit_stride", no_unit_stride),
        ("slice_of_wide_rows", |blas| slice_of_wide_rows::<f32>(blas).and(slice_of_wide_rows::<bf16>(blas))),
        ("broadcast_vector", broadcast_vector),
        ("two_bytes_off", two_bytes_off),
        ("no_tf32_unasked", no_tf32_unasked),
        ("f16_sums_in_f32", f16_sums_in_f32),
        ("real_scalar_keeps_parts_apart", real_scalar_keeps_parts_apart),
        ("singular_triangle", singular_triangle),
    ];
    let long: [(&str, Body); 3] = [
        ("batch_of_65536", |blas| long_batch(blas, 65536)),
        ("batch_of_70000", |blas| long_batch(blas, 70000)),
        ("many_right_hand_sides", many_right_hand_sides),
    ];
    let huge: [(&str, Body); 3] = [("huge_gemv", huge_gemv), ("huge_nrm2", huge_nrm2), ("huge_offsets", huge_offsets)];

    let case = |(name, body): (&str, Body), is_slow: bool| {
        Case::new(format!("pitfall/{name}"), move |context: &Context| {
            if is_slow && context.quick {
                Err(Failure::skip("too large for a quick run"))
            } else {
                body(&context.handle)
            }
        })
    };
    let huge = huge.map(|entry| case(entry, true).needs(Need::RealGpu).needs(Need::Solitude));
    long.map(|entry| case(entry, true))
        .into_iter()
        .chain(small.map(|entry| case(entry, false)))
        .chain(huge)
        .chain(edges::cases())
        .chain(fused::cases())
        .collect()
}

fn no_depth(blas: &Handle) -> Result<(), Failure> {
    let (a, mut c) = (Matrix::<f32>::zeros(blas, 3, 0)?, vector(blas, 9, &|index| index as f64)?);
    blas.gemm(1.0, &a, a.t(), 1.0, c.view_mut().as_matrix(Layout::row_major(3, 3))?)?;
    elements(blas, "c", &c, &|index| index as f64)
}

fn no_depth_in_a_batch(blas: &Handle) -> Result<(), Failure> {
    let (count, n) = (10, 43200);
    let (a, b) = (Matrix::<f32>::zeros(blas, 1, 0)?, Matrix::zeros(blas, 0, n)?);
    let mut c = vector(blas, count * n, &|_| f64::NAN)?;
    let batch = c.view_mut().as_batch(Layout::row_major(1, n), count, n as isize)?;
    blas.gemm_batched(1.0, BatchRef::repeat(&a, count), BatchRef::repeat(&b, count), 0.0, batch)?;
    elements(blas, "c", &c, &|_| 0.0)
}

fn no_unit_stride(blas: &Handle) -> Result<(), Failure> {
    let (a, x) = (vector::<f32>(blas, 18, &|index| index as f64 + 1.0)?, vector(blas, 2, &|_| 1.0)?);
    let mut y = Vector::zeros(blas, 3)?;
    blas.gemv(1.0, a.view().as_matrix(Layout::strided(3, 2, 3, 9))?, &x, 0.0, &mut y)?;
    equal("y", y.to_vec(blas)?, vec![11.0, 17.0, 23.0])
}

fn slice_of_wide_rows<T: Element<Scalar = f32>>(blas: &Handle) -> Result<(), Failure> {
    let [wide, weights] = [64 * 1792, 256 * 256].map(|len| vector::<T>(blas, len, &|index| (index as f64).sin()));
    let (wide, weights) = (wide?, weights?);
    let slice = wide.view().as_matrix(Layout::strided(64, 256, 1792, 1).with_offset(256))?;
    let packed = Matrix::from_row_major(blas, 64, 256, &slice.to_row_major(blas)?)?;
    let [from_slice, from_packed] = [slice, packed.view()].map(|a| -> Result<_> {
        let mut c = Matrix::zeros(blas, 64, 256)?;
        blas.gemm(1.0, a, weights.view().as_matrix(Layout::row_major(256, 256))?.t(), 0.0, &mut c)?;
        c.to_row_major(blas)
    });
    let difference = from_slice?.into_iter().zip(from_packed?).position(|(one, other)| one != other);
    equal("the first place where the two products differ", difference, None)
}

fn broadcast_vector(blas: &Handle) -> Result<(), Failure> {
    let (x, y) = (Vector::from_slice(blas, &[3f32])?, Vector::from_slice(blas, &[1.0, 2.0])?);
    let mut a = Matrix::zeros(blas, 2, 2)?;
    blas.ger(1.0, x.view().strided(0, 2, 0)?, &y, &mut a)?;
    equal("a", a.to_row_major(blas)?, vec![3.0, 6.0, 3.0, 6.0])
}

fn two_bytes_off(blas: &Handle) -> Result<(), Failure> {
    let ones = vector::<f16>(blas, 65, &|_| 1.0)?;
    for which in 0..3 {
        let [a, b, c] = [0, 1, 2].map(|index| Layout::row_major(8, 8).with_offset(usize::from(index == which)));
        let mut sums = vector::<f16>(blas, 65, &|_| 1.0)?;
        blas.gemm(1.0, ones.view().as_matrix(a)?, ones.view().as_matrix(b)?, 1.0, sums.view_mut().as_matrix(c)?)?;
        let padding = if which == 2 { 0 } else { 64 };
        elements(blas, &format!("c, with operand {which} off,"), &sums, &|index| {
            if index == padding { 1.0 } else { 9.0 }
        })?;
    }
    Ok(())
}

fn no_tf32_unasked(blas: &Handle) -> Result<(), Failure> {
    let value = 157f32 / 50.0;
    let z = Matrix::from_row_major(blas, 2, 2, &[0.0, 0.0, value, value])?;
    let identity = Matrix::from_row_major(blas, 2, 2, &[1.0, 0.0, 0.0, 1.0])?;
    // One column, and then two so that it is not a gemv.
    for cols in [1, 2] {
        let (z, mut half, mut whole) =
            (z.block(.., ..cols)?, Matrix::zeros(blas, cols, 2)?, Matrix::zeros(blas, cols, cols)?);
        blas.gemm(1.0, z.t(), &identity, 0.0, &mut half)?;
        blas.gemm(1.0, &half, z, 0.0, &mut whole)?;
        equal("z' I z", whole.to_row_major(blas)?, vec![value * value; cols * cols])?;
    }
    Ok(())
}

fn f16_sums_in_f32(blas: &Handle) -> Result<(), Failure> {
    let k = 4096;
    for side in [1, 8] {
        let a = vector::<f16>(blas, side * k, &|_| 256.0)?;
        let b = vector(blas, side * k, &|index| if index % k < k / 2 { 1.0 } else { -1.0 })?;
        let (mut c, rows) = (vector(blas, side * side, &|_| f64::NAN)?, Layout::row_major(side, k));
        let square = c.view_mut().as_matrix(Layout::row_major(side, side))?;
        blas.gemm(1.0, a.view().as_matrix(rows)?, b.view().as_matrix(rows)?.t(), 0.0, square)?;
        elements(blas, "c", &c, &|_| 0.0)?;
    }
    Ok(())
}

fn real_scalar_keeps_parts_apart(blas: &Handle) -> Result<(), Failure> {
    let mut x = Vector::from_slice(blas, &[Complex32::new(f32::INFINITY, 1.0), Complex32::new(1.0, -2.0)])?;
    blas.scal(2f32, &mut x)?;
    blas.scal(&DeviceScalar::new(blas, 3f32)?, &mut x)?;
    equal("x", x.to_vec(blas)?, vec![Complex32::new(f32::INFINITY, 6.0), Complex32::new(6.0, -12.0)])
}

fn singular_triangle(blas: &Handle) -> Result<(), Failure> {
    let (a, mut x) =
        (Matrix::from_row_major(blas, 2, 2, &[2f32, 0.0, 1.0, 0.0])?, Vector::from_slice(blas, &[2.0, 3.0])?);
    blas.trsv(a.lower(), &mut x)?;
    let x = x.to_vec(blas)?;
    equal("the part of x before the zero, and whether the rest is finite", (x[0], x[1].is_finite()), (1.0, false))
}

/// More members than a grid has blocks along its second or third side.
fn long_batch(blas: &Handle, count: usize) -> Result<(), Failure> {
    let (square, column) = (Layout::row_major(2, 2), Layout::row_major(2, 1));
    let twice = Matrix::from_row_major(blas, 2, 2, &[2f32, 0.0, 0.0, 2.0])?;
    let (a, b) = (BatchRef::repeat(&twice, count), vector(blas, 4 * count, &|index| index as f64)?);
    let mut c = vector(blas, 4 * count, &|_| f64::NAN)?;
    blas.gemm_batched(
        1.0,
        a.clone(),
        b.view().as_batch(square, count, 4)?,
        0.0,
        c.view_mut().as_batch(square, count, 4)?,
    )?;
    elements(blas, "the products", &c, &|index| 2.0 * index as f64)?;
    blas.trsm_batched(Side::Left, 1.0, a.clone().triangle(Triangle::Lower), c.view_mut().as_batch(square, count, 4)?)?;
    elements(blas, "the solutions", &c, &|index| index as f64)?;
    let mut y = vector(blas, 2 * count, &|_| f64::NAN)?;
    blas.gemv_batched(1.0, a, b.view().as_batch(column, count, 2)?, 0.0, y.view_mut().as_batch(column, count, 2)?)?;
    elements(blas, "the vectors", &y, &|index| 2.0 * index as f64)
}

fn many_right_hand_sides(blas: &Handle) -> Result<(), Failure> {
    let (identity, count) = (Matrix::from_row_major(blas, 2, 2, &[1f32, 0.0, 0.0, 1.0])?, 524_281);
    let mut b = vector(blas, 2 * count, &|index| index as f64)?;
    for alpha in [1.0, 2.0] {
        blas.trsm(Side::Left, alpha, identity.lower(), b.view_mut().as_matrix(Layout::col_major(2, count))?)?;
        elements(blas, "b", &b, &|index| f64::from(alpha) * index as f64)?;
    }
    Ok(())
}

/// Ones that are made on the device. The case is skipped if they do not fit.
fn ones<T: Element>(blas: &Handle, len: usize) -> Result<Vector<T>, Failure> {
    blas.device().trim();
    let mut ones = Vector::zeros(blas, len).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => {
            Failure::skip(format!("needs {} GiB of free memory", (len * size_of::<T>()).div_ceil(1 << 30)))
        }
        _ => error.into(),
    })?;
    blas.copy(vector::<T>(blas, 1, &|_| 1.0)?.view().strided(0, len, 0)?, &mut ones)?;
    Ok(ones)
}

fn huge_gemv(blas: &Handle) -> Result<(), Failure> {
    let (rows, cols) = (35783, 65133);
    let (a, x) = (ones::<f32>(blas, rows * cols)?, ones(blas, cols)?);
    for layout in [Layout::row_major(rows, cols), Layout::col_major(rows, cols)] {
        let mut y = vector(blas, rows, &|_| f64::NAN)?;
        blas.gemv(1.0, a.view().as_matrix(layout)?, &x, 0.0, &mut y)?;
        elements(blas, "y", &y, &|_| cols as f64)?;
    }
    Ok(())
}

fn huge_nrm2(blas: &Handle) -> Result<(), Failure> {
    equal("the norm", blas.nrm2(&ones::<f64>(blas, 1 << 32)?)?, 65536.0)
}

/// Indices and strides that do not fit in 32 bits.
fn huge_offsets(blas: &Handle) -> Result<(), Failure> {
    let (far, width) = ((1 << 32) + 64, 64);
    let mut a = ones::<f16>(blas, far + width)?;
    blas.scal(2.0, a.view_mut().slice(far..)?)?;
    equal("the index of the first 2", blas.iamax(&a)?, Some(far))?;
    let (rows, mut c) = (a.view().as_matrix(Layout::strided(2, width, far as isize, 1))?, Matrix::zeros(blas, 2, 2)?);
    blas.gemm(1.0, rows, rows.t(), 0.0, &mut c)?;
    equal("the product", c.to_row_major(blas)?, [64.0, 128.0, 128.0, 256.0].map(f16::from_f32).into())
}
