//! Batches with two strides, with a structure, and beside one matrix.

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use warpblas::*;

use crate::rig::{Rig, cpu, integers, on_both, places, refused};

/// The arguments of `as_batch_2d`.
#[derive(Clone, Copy, Debug)]
struct Heads(Layout, [usize; 2], [isize; 2]);

impl Heads {
    /// Four dimensions in any order and direction, with gaps or without, and the elements that they need.
    fn draw(sizes: [usize; 4], dice: &mut SmallRng) -> (Self, usize) {
        let (mut strides, mut len, mut offset) = ([0; 4], 1, 0);
        let mut order = [3, 2, 1, 0];
        (0..dice.random_range(0..3)).for_each(|_| order.swap(dice.random_range(0..4), dice.random_range(0..4)));
        for axis in order {
            let is_backwards = dice.random_ratio(1, 5);
            strides[axis] = if is_backwards { -(len as isize) } else { len as isize };
            offset += if is_backwards { len * (sizes[axis] - 1) } else { 0 };
            len = len * sizes[axis] + usize::from(dice.random_ratio(1, 4));
        }
        let layout = Layout::strided(sizes[2], sizes[3], strides[2], strides[3]).with_offset(offset);
        (Self(layout, [sizes[0], sizes[1]], [strides[0], strides[1]]), len)
    }

    /// Each matrix's layout, in the order of the batch.
    fn members(self) -> impl Iterator<Item = Layout> {
        let Self(first, [outer, inner], strides) = self;
        let way = move |index: usize| (index / inner) as isize * strides[0] + (index % inner) as isize * strides[1];
        (0..outer * inner).map(move |index| first.with_offset(first.offset().wrapping_add_signed(way(index))))
    }

    fn of(self, x: VectorRef<'_, f32>) -> Result<BatchRef<'_, f32>> {
        x.as_batch_2d(self.0, self.1, self.2)
    }

    fn of_mut(self, x: &mut Vector<f32>) -> Result<BatchMut<'_, f32>> {
        x.view_mut().as_batch_2d(self.0, self.1, self.2)
    }
}

#[test]
fn products_at_two_strides_are_those_of_each_matrix_and_can_be_captured() -> Result<()> {
    on_both(|blas| {
        for seed in 0..24 {
            let mut dice = SmallRng::seed_from_u64(seed);
            let [outer, inner, m, n, k] = [3, 4, 9, 9, 20].map(|most| dice.random_range(1..=most));
            let [(a, a_len), (b, b_len), (c, c_len)] =
                [[m, k], [n, k], [m, n]].map(|[rows, cols]| Heads::draw([outer, inner, rows, cols], &mut dice));
            let [a_values, b_values, mut expected] =
                [(a_len, 1), (b_len, 2), (c_len, 3)].map(|(len, salt)| integers(len, salt));
            // `a` is stored backwards, so that the vector's own stride counts too.
            let backwards = Vector::from_view(blas, VectorRef::from_slice(&a_values).reversed())?;
            let (right, mut out) = (Vector::from_slice(blas, &b_values)?, Vector::from_slice(blas, &expected)?);

            let mut multiply = |blas: &Handle| {
                let (left, right) = (a.of(backwards.view().reversed())?, b.of(right.view())?.t());
                match seed % 2 {
                    0 => blas.gemm_batched(1.0, left, right, 2.0, c.of_mut(&mut out)?),
                    _ => blas.matmul(left, right).accumulate(2.0, c.of_mut(&mut out)?),
                }
            };
            if seed % 3 == 0 { blas.replay(&blas.capture(multiply)?) } else { multiply(blas) }?;

            for ((a, b), c) in a.members().zip(b.members()).zip(c.members()) {
                let (a, b) = (MatrixRef::from_slice(&a_values, a)?, MatrixRef::from_slice(&b_values, b)?);
                cpu().gemm(1.0, a, b.t(), 2.0, MatrixMut::from_slice(&mut expected, c)?)?;
            }
            assert_eq!(out.to_vec(blas)?, expected, "{a:?} {b:?} {c:?}");
        }
        Ok(())
    })
}

#[test]
fn solves_and_factorisations_take_two_strides() -> Result<()> {
    on_both(|blas| {
        // Matrix `i * 3 + j` is a multiple of [[4, 2], [2, 17]], of which the factor is [[2, 0], [1, 4]].
        let square = Heads(Layout::strided(2, 2, 6, 1), [2, 3], [12, 2]);
        let column = Heads(Layout::strided(2, 1, 3, 0), [2, 3], [6, 1]);
        let (mut a, mut b) = (vec![0.0; 24], vec![0.0; 12]);
        for (scale, (square, column)) in
            (1..).map(|root| (root * root) as f32).zip(square.members().zip(column.members()))
        {
            places(square).zip([4.0, 2.0, 2.0, 17.0]).for_each(|(place, value)| a[place] = scale * value);
            places(column).zip([8.0, 36.0]).for_each(|(place, value)| b[place] = scale * value);
        }
        let (mut a, mut b) = (Vector::from_slice(blas, &a)?, Vector::from_slice(blas, &b)?);
        let (mut factors, mut status) = (square.of_mut(&mut a)?.lower(), Vector::from_slice(blas, &[7; 6])?);
        blas.cholesky_batched(factors.reborrow(), &mut status)?;
        blas.trsm_batched(Side::Left, 1.0, factors.view(), column.of_mut(&mut b)?)?;
        blas.trsm_batched(Side::Left, 1.0, factors.t().view(), column.of_mut(&mut b)?)?;
        assert_eq!(status.to_vec(blas)?, [0; 6]);
        assert_eq!(b.to_vec(blas)?, [1.0, 1.0, 1.0, 2.0, 2.0, 2.0].repeat(2));
        Ok(())
    })
}

#[test]
fn attention_heads_take_one_launch_and_strides_that_merge_take_no_table() -> Result<()> {
    let rig = Rig::new(1);
    let (blas, [batch, tokens, heads, depth]) = (&rig.blas, [4, 128, 8, 64]);
    let q = Vector::<bf16>::zeros(blas, batch * tokens * heads * depth)?;
    let mut scores = Vector::<bf16>::zeros(blas, batch * heads * tokens * tokens)?;
    let mut multiply = |blas: &Handle, q: &BatchRef<'_, bf16>| {
        let each = scores.view_mut().as_batch(Layout::row_major(tokens, tokens), batch * heads, 128 * 128)?;
        blas.gemm_batched(1.0, q.clone(), q.clone().t(), 0.0, each)
    };
    let interleaved = q.view().as_batch_2d(Layout::strided(tokens, depth, 512, 1), [batch, heads], [128 * 512, 64])?;
    let kernels = blas.explain(|blas| multiply(blas, &interleaved))?;
    assert_eq!(kernels.len(), 1, "{kernels:?}");

    let merged = q.view().as_batch_2d(Layout::row_major(tokens, depth), [batch, heads], [128 * 512, 128 * 64])?;
    let plain = q.view().as_batch(Layout::row_major(tokens, depth), batch * heads, 128 * 64)?;
    let [merged, plain, interleaved] = [merged, plain, interleaved].map(|q| {
        let _graph = blas.capture(|blas| multiply(blas, &q)).unwrap();
        rig.device.memory_usage().in_use
    });
    assert!(merged == plain && interleaved > plain, "{merged}, {plain} and {interleaved} bytes");
    Ok(())
}

#[test]
fn two_strides_are_refused_if_they_leave_the_vector_or_an_output_overlaps() -> Result<()> {
    let (mut dice, mut elements, mut outputs) = (SmallRng::seed_from_u64(1), [0.0f32; 40], 0);
    for _ in 0..20_000 {
        let [outer, inner, rows, cols] = [(); 4].map(|()| dice.random_range(0..=3));
        let [across, along, down, right] = [(); 4].map(|()| dice.random_range(-12i32..=12) as isize);
        let layout = Layout::strided(rows, cols, down, right).with_offset(dice.random_range(0..45));
        let heads = Heads(layout, [outer, inner], [across, along]);
        let used = Vec::from_iter(heads.members().flat_map(places));

        let input = heads.of(VectorRef::from_slice(&elements)).map(|batch| batch.count());
        let expected =
            if used.iter().all(|&place| place < 40) { Ok(outer * inner) } else { Err(ErrorKind::OutOfBounds) };
        assert_eq!(input.map_err(|error| error.kind()), expected, "{heads:?}");
        match VectorMut::from_slice(&mut elements).as_batch_2d(heads.0, heads.1, heads.2) {
            Ok(_) => assert!(expected.is_ok() && BTreeSet::from_iter(&used).len() == used.len(), "{heads:?}"),
            Err(error) => assert_eq!(error.kind(), expected.err().unwrap_or(ErrorKind::Overlap), "{heads:?}"),
        }
        outputs += usize::from(expected.is_ok() && outer > 1 && inner > 1 && !used.is_empty());
    }
    assert!(outputs > 500, "only {outputs} cases had two strides");

    let (x, one) = (VectorRef::from_slice(&elements), Layout::row_major(1, 1));
    refused(x.as_batch_2d(one, [1 << 40, 1 << 40], [0, 0]), ErrorKind::TooLarge);
    refused(x.as_batch_2d(one, [1 << 30, 1 << 31], [0, 0]), ErrorKind::TooLarge);
    refused(x.as_batch_2d(one, [3, 2], [isize::MAX, 1]), ErrorKind::TooLarge);
    refused(x.as_batch_2d(one, [2, 2], [isize::MIN, 1]), ErrorKind::OutOfBounds);

    let (many, none) = (x.as_batch_2d(one, [1 << 57, 2], [0, 1])?, Layout::row_major(1, 0));
    let nothing = VectorMut::<f32>::from_slice(&mut []).as_batch(none, 1 << 58, 0)?;
    refused(cpu().gemm_batched(1.0, many, x.as_batch(none, 1 << 58, 0)?, 0.0, nothing), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn a_batch_times_one_matrix_is_told_of_repeat() -> Result<()> {
    on_both(|blas| {
        let (x, w) = (Vector::from_slice(blas, &[1.0f32, 2.0, 3.0])?, Matrix::from_row_major(blas, 1, 1, &[2.0f32])?);
        let (mut y, one) = (Vector::<f32>::zeros(blas, 3)?, Layout::row_major(1, 1));
        let (x, mut each) = (x.view().as_batch(one, 3, 1)?, y.view_mut().as_batch(one, 3, 1)?);
        for outcome in
            [blas.matmul(x.clone(), &w).store(each.reborrow()), blas.matmul(&w, x.clone()).store(each.reborrow())]
        {
            assert!(refused(outcome, ErrorKind::ShapeMismatch).contains("`BatchRef::repeat`"));
        }
        blas.matmul(x, BatchRef::repeat(&w, 3)).store(each)?;
        assert_eq!(y.to_vec(blas)?, [2.0, 4.0, 6.0]);
        Ok(())
    })
}
