//! Views that safe code can make although no BLAS has them. The emulator faults on an access outside a buffer,
//! and what is not stored is NaN.

use warpblas::structure::Structure;
use warpblas::*;

use crate::rig::{integers, on_both};

fn upload<T: Element>(blas: &Handle, values: impl IntoIterator<Item = f32>) -> Result<Vector<T>> {
    let values: Vec<T> = values.into_iter().map(|value| T::from_re_im(value.into(), 0.0)).collect();
    Vector::from_slice(blas, &values)
}

/// `a` times a vector and times a matrix, both ways round, against its `element`s.
fn multiply<T: Element, S: Structure>(
    blas: &Handle,
    a: MatrixRef<'_, T, S>,
    element: &dyn Fn(usize, usize) -> f32,
) -> Result<()> {
    for (a, is_turned, width) in [(a, false, 1), (a.t(), true, 1), (a, false, 3), (a.t(), true, 3)] {
        let (rows, depth) = (a.rows(), a.cols());
        let x = integers(depth * width, 2);
        let stored = upload::<T>(blas, x.clone())?;
        let right = stored.view().as_matrix(Layout::col_major(depth, width))?;
        let at = |i, k| if is_turned { element(k, i) } else { element(i, k) };
        let sum = |index: usize| (0..depth).map(|k| at(index % rows, k) * x[index / rows * depth + k]).sum::<f32>();
        let expected = upload::<T>(blas, (0..rows * width).map(sum))?.to_vec(blas)?;
        assert_eq!(blas.as_default(|| a.try_mul(right))?.to_col_major(blas)?, expected, "{a:?} times {width}");
    }
    Ok(())
}

fn products<T: Element>(blas: &Handle) -> Result<()> {
    let value = |i: usize, j: usize| ((3 * i + 5 * j) % 7) as f32 - 3.0;
    for (rows, cols) in [(37, 5), (5, 37)] {
        let places = || (0..cols).flat_map(|j| (0..rows).map(move |i| (i, j)));
        let full = upload::<T>(blas, places().map(|(i, j)| if i > j { value(i, j) } else { f32::NAN }))?;
        let trapezoid = full.view().as_matrix(Layout::col_major(rows, cols))?.lower().unit_diagonal();
        multiply(blas, trapezoid, &|i, j| if i > j { value(i, j) } else { f32::from(i == j) })?;

        // More diagonals than the shorter side has.
        let (below, above) = (7, 6);
        let row_of = |diagonal: usize, j: usize| (diagonal + j).checked_sub(above).filter(|&i| i < rows);
        let diagonals = (0..cols).flat_map(|j| (0..14).map(move |d| row_of(d, j).map_or(f32::NAN, |i| value(i, j))));
        let storage = upload::<T>(blas, diagonals)?;
        let band = storage.view().as_matrix(Layout::col_major(14, cols))?.as_band(rows, below, above)?;
        multiply(blas, band, &|i, j| if i <= j + below && j <= i + above { value(i, j) } else { 0.0 })?;
        multiply(blas, band.upper().unit_diagonal(), &|i, j| {
            if i < j && j <= i + above { value(i, j) } else { f32::from(i == j) }
        })?;
    }
    let packed = upload::<T>(blas, (0..9).flat_map(|j| (0..=j).map(move |i| value(i, j))))?;
    let triangle = packed.view().as_packed(9, Triangle::Upper)?;
    multiply(blas, triangle, &|i, j| if i <= j { value(i, j) } else { 0.0 })?;
    multiply(blas, triangle.symmetric(), &|i, j| value(i.min(j), i.max(j)))
}

#[test]
fn trapezoids_and_structures_in_16_bits_multiply() -> Result<()> {
    on_both(|blas| products::<f32>(blas).and_then(|()| products::<f16>(blas)))
}

#[test]
fn a_band_may_be_far_taller_than_its_storage() -> Result<()> {
    on_both(|blas| {
        let (mut storage, rows) = (Matrix::from_col_major(blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?, 3000);
        blas.scal(2.0, storage.view_mut().as_band(rows, 1, 0)?)?;
        blas.scal(2.0, storage.view_mut().as_band(rows, 1, 0)?.t())?;
        let (one, mut sums) = (Vector::from_slice(blas, &[1.0])?, Vector::zeros(blas, 2)?);
        blas.gemv(1.0, storage.view().as_band(rows, 1, 0)?.t(), one.view().strided(0, rows, 0)?, 0.0, &mut sums)?;
        assert_eq!(sums.to_vec(blas)?, [12.0, 28.0]);
        Ok(())
    })
}
