//! Edges of fused, grouped and invariant products, and of batches in memory that is not ours.

use warpblas::internal::forcing;
use warpblas::{
    BatchMut, BatchRef, Complex, DeviceScalar, Groups, Handle, Layout, Matrix, Result, Side, Triangle, Vector, bf16,
    e4m3, e5m2, f16,
};

use crate::expect::{elements, equal, vector};
use crate::{Case, Context, Failure};

pub fn cases() -> Vec<Case> {
    let small: [(&str, super::Body); 9] = [
        ("bias_two_bytes_off", bias_two_bytes_off),
        ("bias_is_added_before_rounding", bias_is_added_before_rounding),
        ("every_fp8", every_fp8),
        ("alpha_and_scale_cancel", alpha_and_scale_cancel),
        ("her2k_in_parts", her2k_in_parts),
        ("nothing_fused_is_gemm", nothing_fused_is_gemm),
        ("scales_change_between_replays", scales_change_between_replays),
        ("groups_change_between_replays", groups_change_between_replays),
        ("pointers_on_the_device", |blas| [1, 3].into_iter().try_for_each(|count| pointers_on_the_device(blas, count))),
    ];
    let long: [(&str, super::Body); 3] = [
        ("invariant_rows", invariant_rows),
        ("integer_sums_wrap", integer_sums_wrap),
        ("fused_batch_of_70000", fused_batch_of_70000),
    ];
    let case = |(name, body): (&str, super::Body), is_slow: bool| {
        Case::new(format!("pitfall/{name}"), move |context: &Context| {
            if is_slow && (context.quick || context.emulator.is_some()) {
                return Err(Failure::skip("too large for a quick run or an emulator"));
            }
            body(&context.handle)
        })
    };
    long.map(|entry| case(entry, true)).into_iter().chain(small.map(|entry| case(entry, false))).collect()
}

fn bias_two_bytes_off(blas: &Handle) -> Result<(), Failure> {
    let ones = vector::<f16>(blas, 65, &|_| 1.0)?;
    for (which, invariant) in (0..4).flat_map(|which| [(which, false), (which, true)]) {
        let [a, b, c, bias] = [0, 1, 2, 3].map(|index| usize::from(index == which));
        let [a, b, c] = [a, b, c].map(|offset| Layout::row_major(8, 8).with_offset(offset));
        let (blas, mut sums) = (blas.with_batch_invariance(invariant), vector::<f16>(blas, 65, &|_| -1.0)?);
        let product = blas.matmul(ones.view().as_matrix(a)?, ones.view().as_matrix(b)?);
        product.bias(ones.view().slice(bias..bias + 8)?).store(sums.view_mut().as_matrix(c)?)?;
        let padding = if which == 2 { 0 } else { 64 };
        elements(&blas, &format!("c, with operand {which} off,"), &sums, &|index| {
            if index == padding { -1.0 } else { 9.0 }
        })?;
    }
    Ok(())
}

/// Either factor alone would overflow.
fn alpha_and_scale_cancel(blas: &Handle) -> Result<(), Failure> {
    let (ones, huge) = (vector::<f16>(blas, 8 * 512, &|_| 1.0)?, 2f32.powi(126));
    let a = ones.view().as_matrix(Layout::row_major(8, 512))?;
    for blas in [blas.clone(), forcing(blas.clone(), "sum_parts")] {
        for (alpha, scale) in [(huge, huge.recip()), (huge.recip(), huge)] {
            let (scale, mut c) = (DeviceScalar::new(&blas, scale)?, vector::<f32>(&blas, 64, &|_| f64::NAN)?);
            let product = blas.matmul(a, a.t()).alpha(alpha).scale_a(&scale);
            product.store(c.view_mut().as_matrix(Layout::row_major(8, 8))?)?;
            elements(&blas, "c", &c, &|_| 512.0)?;
        }
    }
    Ok(())
}

/// Each sum is `-k i`, and only alpha makes it real, so the parts of k must keep their diagonal's imaginary part.
fn her2k_in_parts(blas: &Handle) -> Result<(), Failure> {
    let (blas, [order, k], i) = (forcing(blas.clone(), "sum_parts"), [70, 384], Complex::<f32>::I);
    let [a, b] = [Complex::ONE, i].map(|value| Matrix::from_col_major(&blas, order, k, &vec![value; order * k]));
    let mut c = Matrix::zeros(&blas, order, order)?;
    blas.her2k(i, &a?, &b?, 0.0, c.view_mut().lower())?;
    let diagonal: Vec<_> = c.to_col_major(&blas)?.into_iter().step_by(order + 1).collect();
    equal("the diagonal", diagonal, vec![Complex::from(2.0 * k as f32); order])
}

/// The sum is 257, which is 256 in `bf16`.
fn bias_is_added_before_rounding(blas: &Handle) -> Result<(), Failure> {
    let (ones, minus) = (vector::<bf16>(blas, 64 * 264, &|_| 1.0)?, vector::<bf16>(blas, 64 * 64, &|_| -128.0)?);
    let (a, square) = (ones.view().as_matrix(Layout::strided(64, 257, 264, 1))?, Layout::row_major(64, 64));
    let (mut c, bias) = (vector::<bf16>(blas, 64 * 64, &|_| f64::NAN)?, minus.view().slice(..64)?);
    blas.matmul(a, a.t()).bias(bias).store(c.view_mut().as_matrix(square)?)?;
    elements(blas, "c with a bias", &c, &|_| 129.0)?;
    let product = blas.matmul(a, a.t()).bias(bias).add(1.0, minus.view().as_matrix(square)?);
    product.store(c.view_mut().as_matrix(square)?)?;
    elements(blas, "c with an addend too", &c, &|_| 1.0)
}

fn every_fp8(blas: &Handle) -> Result<(), Failure> {
    let bits: Vec<u8> = (0..=u8::MAX).collect();
    let (narrow, wide): (&[e4m3], &[e5m2]) = (bytemuck::cast_slice(&bits), bytemuck::cast_slice(&bits));
    let (one, mut c) = (Vector::from_slice(blas, &[e4m3::from_f32(1.0)])?, Vector::<f32>::zeros(blas, 256)?);
    let differs = |(got, want): (f32, f32)| got != want && !(got.is_nan() && want.is_nan());
    blas.matmul(&Vector::from_slice(blas, narrow)?, &one).store(&mut c)?;
    equal(
        "the first wrong e4m3",
        c.to_vec(blas)?.into_iter().zip(narrow.iter().map(|x| x.to_f32())).position(differs),
        None,
    )?;
    blas.matmul(&Vector::from_slice(blas, wide)?, &one).store(&mut c)?;
    equal(
        "the first wrong e5m2",
        c.to_vec(blas)?.into_iter().zip(wide.iter().map(|x| x.to_f32())).position(differs),
        None,
    )
}

fn nothing_fused_is_gemm(blas: &Handle) -> Result<(), Failure> {
    let (a, mut c) = (Matrix::<bf16>::zeros(blas, 128, 64)?, Matrix::<bf16>::zeros(blas, 128, 128)?);
    let fused = blas.explain(|blas| blas.matmul(&a, a.t()).alpha(2.0).accumulate(0.5, &mut c))?;
    equal("what matmul runs", fused, blas.explain(|blas| blas.gemm(2.0, &a, a.t(), 0.5, &mut c))?)
}

fn scales_change_between_replays(blas: &Handle) -> Result<(), Failure> {
    let a = Matrix::from_row_major(blas, 16, 32, &[e4m3::from_f32(0.5); 16 * 32])?;
    let (mut scale, mut c) = (DeviceScalar::new(blas, 0f32)?, Vector::<f32>::zeros(blas, 16 * 16)?);
    let graph = blas.capture(|blas| {
        blas.matmul(&a, a.t()).scale_a(&scale).scale_b(&scale).store(c.view_mut().as_matrix(Layout::row_major(16, 16))?)
    })?;
    [3.0, -0.25].into_iter().try_for_each(|value| {
        scale.set(blas, value)?;
        blas.replay(&graph)?;
        elements(blas, "c", &c, &|_| f64::from(8.0 * value * value))
    })
}

fn groups_change_between_replays(blas: &Handle) -> Result<(), Failure> {
    let (rows, side) = (200, 16);
    let (square, tall) = (Layout::row_major(side, side), Layout::row_major(rows, side));
    let a = vector::<bf16>(blas, rows * side, &|_| 1.0)?;
    let b = vector::<bf16>(blas, 3 * side * side, &|index| (1 + index / (side * side)) as f64)?;
    let (mut ends, mut c) = (Vector::<i32>::zeros(blas, 3)?, Vector::<bf16>::zeros(blas, rows * side)?);
    let mut fixed = Vector::<bf16>::zeros(blas, rows * side)?;
    let graph = blas.capture(|blas| {
        let (a, b) = (a.view().as_matrix(tall)?, b.view().as_batch(square, 3, (side * side) as isize)?);
        blas.scal(0.0, &mut c)?;
        blas.gemm_grouped(Groups::from_ends(&ends), 1.0, a, b.clone(), 0.0, c.view_mut().as_matrix(tall)?)?;
        blas.gemm_grouped(Groups::from_sizes(&[1, 0, rows - 1]), 1.0, a, b, 0.0, fixed.view_mut().as_matrix(tall)?)
    })?;
    for (given, meant) in [
        ([10, 140, 200], [10, 140, 200]),
        ([0, 0, 0], [0, 0, 0]),
        ([130, 7, 131], [130, 130, 131]),
        ([-5, i32::MAX, 3], [0, 200, 200]),
    ] {
        blas.upload(warpblas::VectorRef::from_slice(&given), &mut ends)?;
        blas.replay(&graph)?;
        let factor = |row: usize| meant.iter().position(|&end| row < end).map_or(0, |group| group + 1);
        elements(blas, &format!("c with ends {given:?}"), &c, &|index| (side * factor(index / side)) as f64)?;
    }
    elements(blas, "c with sizes from the host", &fixed, &|index| if index < side { 16.0 } else { 48.0 })
}

/// The lists of cuBLAS's batched routines, which the host cannot read.
fn pointers_on_the_device(blas: &Handle, count: usize) -> Result<(), Failure> {
    let (side, device) = (16, blas.device());
    let (len, square, column) = (side * side, Layout::col_major(side, side), Layout::col_major(side, 1));
    // Each member is a multiple of the identity, and the lists run backwards.
    let diagonal = |index: usize| f64::from(index % len / side == index % side);
    let a = vector::<f32>(blas, count * len, &|index| diagonal(index) * (2 << (index / len)) as f64)?;
    let halves = vector::<f16>(blas, count * len, &|index| diagonal(index) * (2 << (index / len)) as f64)?;
    let c = vector::<f32>(blas, count * len, &|_| f64::NAN)?;
    let list = |first: u64, size: usize| {
        let pointers: Vec<u64> = (0..count).rev().map(|member| first + (member * len * size) as u64).collect();
        Vector::<f64>::from_slice(blas, bytemuck::cast_slice(&pointers))
    };
    let address = |vector: &Vector<f32>| warpblas::MatrixRef::from(vector).as_ptr() as u64;
    let lists =
        [list(address(&a), 4)?, list(warpblas::MatrixRef::from(&halves).as_ptr() as u64, 2)?, list(address(&c), 4)?];
    let [a_list, half_list, c_list] = lists.each_ref().map(|list| warpblas::MatrixRef::from(list).as_ptr());
    let expect = |what: &str, value: &dyn Fn(f64, usize) -> f64| {
        elements(blas, what, &c, &|index| diagonal(index) * value((2 << (index / len)) as f64, index % len))
    };
    // SAFETY: all of it is used on one stream, and outlives each download that follows a call.
    unsafe {
        let input = |layout| BatchRef::<f32>::from_raw_list(device, a_list.cast(), layout, count);
        let output = |layout| BatchMut::<f32>::from_raw_list(device, c_list.cast(), layout, count);
        blas.gemm_batched(1.0, input(square)?, input(square)?, 0.0, output(square)?)?;
        expect("the squares", &|own, _| own * own)?;
        blas.trsm_batched(Side::Left, 1.0, input(square)?.triangle(Triangle::Upper), output(square)?)?;
        expect("the solutions", &|own, _| own)?;
        blas.gemv_batched(3.0, input(square)?, input(column)?, 0.0, output(column)?)?;
        expect("the vectors", &|own, place| if place == 0 { 3.0 * own * own } else { own })?;
        let narrow = BatchRef::<f16>::from_raw_list(device, half_list.cast(), square, count)?;
        blas.matmul(narrow.clone(), narrow).store(output(square)?)?;
        expect("the mixed squares", &|own, _| own * own)?;
        let strided = BatchRef::from_raw_parts(device, address(&a) as *const f32, square, count, len as isize)?;
        let out = BatchMut::from_raw_parts(device, address(&c) as *mut f32, square, count, len as isize)?;
        blas.gemm_batched(1.0, strided.clone(), strided, 1.0, out)?;
        expect("the doubled squares", &|own, _| 2.0 * own * own)
    }
}

fn invariant_rows(blas: &Handle) -> Result<(), Failure> {
    let (blas, side, half) = (&blas.with_batch_invariance(true), 2048, 1021);
    let noise = |index: usize| ((index / side * half + index % side % half) as f64).powf(1.5).sin();
    let x = vector::<bf16>(blas, 128 * side, &noise)?;
    // Every other sum cancels, and leaves rounding errors that `bf16` would otherwise hide.
    let sign =
        |index: usize| if (index / side).is_multiple_of(2) { 1.0 } else { [1.0, -1.0, 0.0][index % side / half] };
    let w = vector::<bf16>(blas, side * side, &|index| noise(index + side * side) * sign(index))?;
    let w = w.view().as_matrix(Layout::row_major(side, side))?;
    let first_rows = |rows: usize| -> Result<Vec<u16>> {
        let (mut y, layout) = (Vector::<bf16>::zeros(blas, rows * side)?, Layout::row_major(rows, side));
        blas.gemm(1.0, x.view().as_matrix(layout)?, w.t(), 0.0, y.view_mut().as_matrix(layout)?)?;
        Ok(y.to_vec(blas)?.into_iter().map(bf16::to_bits).collect())
    };
    let all = first_rows(128)?;
    [1, 2, 17].into_iter().try_for_each(|rows| {
        let difference = first_rows(rows)?.into_iter().zip(&all).position(|(one, &other)| one != other);
        equal(&format!("the first place where {rows} rows differ from 128"), difference, None)
    })
}

fn integer_sums_wrap(blas: &Handle) -> Result<(), Failure> {
    let (side, depth) = (16, 140_000);
    let (a, mut c) =
        (Matrix::from_row_major(blas, side, depth, &vec![i8::MIN; side * depth])?, Matrix::zeros(blas, side, side)?);
    blas.matmul(&a, a.t()).store(&mut c)?;
    equal("c", c.to_row_major(blas)?, vec![(128 * 128 * depth) as i32; side * side])
}

/// More members, and more groups, than a grid has blocks along its second or third side.
fn fused_batch_of_70000(blas: &Handle) -> Result<(), Failure> {
    let (count, single) = (70000, Layout::row_major(1, 1));
    let (x, bias) = (vector::<f16>(blas, count, &|index| (index % 1000) as f64)?, vector::<f32>(blas, 1, &|_| 0.5)?);
    let (batch, mut c) = (x.view().as_batch(single, count, 1)?, vector::<f32>(blas, count, &|_| f64::NAN)?);
    blas.matmul(batch.clone(), batch).bias(&bias).store(c.view_mut().as_batch(single, count, 1)?)?;
    elements(blas, "the products", &c, &|index| (index % 1000).pow(2) as f64 + 0.5)?;
    let (factors, mut y) = (vector::<f32>(blas, count, &|index| index as f64)?, vector(blas, count, &|_| f64::NAN)?);
    let (ones, batch) = (vec![1; count], factors.view().as_batch(single, count, 1)?);
    blas.gemm_grouped(Groups::from_sizes(&ones), 1.0, bias.view().strided(0, count, 0)?, batch, 0.0, &mut y)?;
    elements(blas, "the groups", &y, &|index| index as f64 / 2.0)
}
