//! Other crates' matrices: the same memory, judged by their own arithmetic.

use warpblas::*;

use crate::rig::{on_both, refused};

#[test]
fn only_one_column_makes_a_vector() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::from_row_major(blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
        assert_eq!(blas.download_as::<Vec<f32>>(a.col(1)?)?, [2.0, 4.0]);
        refused(blas.download_as::<Vec<f32>>(&a), ErrorKind::ShapeMismatch);
        Ok(())
    })
}

#[cfg(feature = "ndarray-0_17")]
#[test]
fn ndarray() -> Result<()> {
    use ndarray::{Array1, Array2, s};
    let all = Array2::from_shape_fn((5, 7), |(i, j)| (7 * i + j) as f64);
    let (a, row) = (all.slice(s![..;-2, 1..;2]), all.slice(s![1, ..3;-1]));
    let b = row.broadcast((3, 3)).unwrap();
    assert_eq!(MatrixRef::try_from(a)?.as_ptr(), a.as_ptr());
    let huge = row.broadcast((1 << 60, 3)).unwrap();
    refused(MatrixRef::try_from(huge), ErrorKind::TooLarge);

    let (mut c, mut expected) = (all.clone(), all.clone());
    let (cpu, output) = (crate::rig::cpu(), MatrixMut::try_from(c.slice_mut(s![1..4, ..;-3]))?);
    cpu.gemm(1.0, MatrixRef::try_from(a)?, MatrixRef::try_from(b)?, 0.0, output)?;
    cpu.copy(VectorRef::try_from(row)?, VectorMut::try_from(c.slice_mut(s![..;2, 1]))?)?;
    expected.slice_mut(s![1..4, ..;-3]).assign(&a.dot(&b));
    expected.slice_mut(s![..;2, 1]).assign(&row);
    assert_eq!(c, expected);

    on_both(|blas| {
        let ours = Matrix::from_view(blas, MatrixRef::try_from(all.t())?)?;
        assert_eq!(blas.download_as::<Array2<f64>>(&ours)?, all.t());
        assert_eq!(blas.download_as::<Array1<f64>>(ours.col(2)?)?, all.row(2));
        assert_eq!(blas.download_as::<Array2<f64>>(ours.block(..0, ..)?)?.dim(), (0, 5));
        Ok(())
    })
}

#[cfg(feature = "ndarray-0_17")]
#[test]
fn ndarrays_stacks_are_batches() -> Result<()> {
    use ndarray::{Array3, s};
    let all = Array3::from_shape_fn((4, 6, 5), |(i, j, k)| (30 * i + 5 * j + k) as f64);
    let (a, b) = (all.slice(s![.., ..;-2, ..]).permuted_axes([1, 0, 2]), all.slice(s![1, 1.., ..2]));
    let (cpu, mut c) = (crate::rig::cpu(), Array3::zeros((2, 4, 3)));
    let (shared, each) = (b.broadcast((3, 5, 2)).unwrap(), c.view_mut().reversed_axes());
    cpu.gemm_batched(1.0, a.try_into()?, shared.try_into()?, 0.0, each.try_into()?)?;
    for (a, c) in a.outer_iter().zip(c.t().outer_iter()) {
        assert_eq!(c, a.dot(&b));
    }
    assert_eq!(BatchRef::try_from(all.slice(s![..0, .., ..]))?.count(), 0);
    Ok(())
}

#[cfg(feature = "faer-0_24")]
#[test]
fn faer() -> Result<()> {
    use faer::{Col, Mat};
    let all = Mat::from_fn(5, 3, |i, j| (3 * i + j) as f64);
    let a = all.get(1..4, ..).reverse_rows().transpose();
    assert_eq!(MatrixRef::try_from(a)?.as_ptr(), a.as_ptr());

    let (cpu, mut c) = (crate::rig::cpu(), Mat::<f64>::zeros(3, 3));
    cpu.copy(MatrixRef::try_from(a)?, MatrixMut::try_from(c.as_mut().reverse_cols_mut())?)?;
    assert_eq!(c, a.reverse_cols());
    cpu.copy(VectorRef::try_from(all.row(4))?, VectorMut::try_from(c.col_mut(0))?)?;
    assert_eq!(c.col(0), all.row(4).transpose());
    cpu.copy(VectorRef::try_from(a.col(1))?, VectorMut::try_from(c.row_mut(2))?)?;
    assert_eq!(c.row(2), a.col(1).transpose());

    on_both(|blas| {
        let ours = Matrix::from_view(blas, MatrixRef::try_from(all.as_ref())?)?;
        assert_eq!(blas.download_as::<Mat<f64>>(ours.t())?, all.transpose());
        assert_eq!(blas.download_as::<Col<f64>>(ours.col(2)?)?, all.col(2));
        assert_eq!(blas.download_as::<Mat<f64>>(ours.block(..0, ..)?)?.shape(), (0, 3));
        Ok(())
    })
}

#[cfg(feature = "nalgebra-0_35")]
#[test]
fn nalgebra() -> Result<()> {
    use nalgebra::{DMatrix, DVector, Matrix2x3, Vector2};
    let (all, fixed) =
        (DMatrix::from_fn(5, 6, |i, j| (6 * i + j) as f64), Matrix2x3::new(1.0, 2.0, 3.0, 4.0, 5.0, 6.0));
    let a = all.view_with_steps((0, 1), (3, 2), (1, 2));
    assert_eq!(MatrixRef::try_from(&a)?.as_ptr(), a.as_ptr());

    let (cpu, mut c, mut y) = (crate::rig::cpu(), DMatrix::zeros(4, 4), Vector2::zeros());
    let mut block = c.view_mut((1, 2), (2, 2));
    cpu.gemm(1.0, MatrixRef::try_from(&fixed)?, MatrixRef::try_from(&a)?, 0.0, MatrixMut::try_from(&mut block)?)?;
    assert_eq!(block, fixed * a);
    cpu.gemv(1.0, MatrixRef::try_from(&fixed)?, VectorRef::try_from(&a.column(1))?, 0.0, VectorMut::try_from(&mut y)?)?;
    assert_eq!(y, fixed * a.column(1));

    on_both(|blas| {
        let ours = Matrix::from_view(blas, MatrixRef::try_from(&a)?)?;
        assert_eq!(blas.download_as::<DMatrix<f64>>(&ours)?, a);
        assert_eq!(blas.download_as::<DVector<f64>>(ours.col(1)?)?, a.column(1));
        Ok(())
    })
}
