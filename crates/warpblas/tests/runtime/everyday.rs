//! Operators, their twins, and printing.

use std::panic::{AssertUnwindSafe, catch_unwind};

use warpblas::internal::driver::emulated::Operation;
use warpblas::*;

use crate::rig::{Rig, on_both, refused};

#[test]
fn operators_take_matrices_vectors_views_and_results() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::from_row_major(blas, 2, 2, &[1.0f64, 2.0, 3.0, 4.0])?;
        let (b, x) =
            (Matrix::from_col_major(blas, 2, 2, &[0.0, 1.0, 5.0, 0.0])?, Vector::from_slice(blas, &[1.0, 10.0])?);
        assert_eq!((&a * &b).to_row_major(blas)?, [2.0, 5.0, 4.0, 15.0]);
        assert_eq!((a.t() * &b - &a + b.t()).to_row_major(blas)?, [2.0, 4.0, 6.0, 6.0]);
        assert_eq!((&a * &b * &x).to_vec(blas)?, [52.0, 154.0]);
        assert_eq!((-&x + 2.0 * a.row(1)? - &a * a.col(0)? * 0.5).to_vec(blas)?, [1.5, -9.5]);
        assert_eq!(x.try_mul(a.block(..1, ..)?)?.to_row_major(blas)?, [1.0, 2.0, 10.0, 20.0]);

        let mut c = -a.view();
        c += &b;
        c -= a.t();
        c *= 2.0;
        let mut column = c.view_mut().col(1)?;
        column += &x;
        assert_eq!(c.to_row_major(blas)?, [-4.0, 1.0, -8.0, -6.0]);
        Ok(())
    })
}

#[test]
fn other_types_scale_by_their_own_scalars_and_zero_keeps_a_nan() -> Result<()> {
    on_both(|blas| {
        let h = Matrix::from_row_major(blas, 1, 2, &[1.5, 2.0].map(f16::from_f32))?;
        assert_eq!((&h * h.t() * 2.0).to_string(), "[[12.5]]");
        let z = Vector::from_slice(blas, &[Complex::new(1.0f32, 2.0)])?;
        assert_eq!((Complex::new(0.0, 1.0) * z.view().conj()).to_vec(blas)?, [Complex::new(2.0, 1.0)]);
        assert_eq!((z.dot(&z)?, z.view().conj().dot(&z)?), (Complex::new(-3.0, 4.0), Complex::new(5.0, 0.0)));
        assert_eq!((Vector::from_slice(blas, &[f32::NAN, 1.0])? * 0.0).to_string(), "[NaN, 0]");
        Ok(())
    })
}

/// Holds each quotient to the bits of the host's.
fn quotients<T: Element>(blas: &Handle, divide: impl Fn(T, T::Scalar) -> T) -> Result<()> {
    let edges = [0.0, -0.0, f64::INFINITY, f64::NAN, 1e-40, 1e-310, 3e38, 1e308];
    let values = Vec::from_iter((1..=100).map(f64::from).chain(edges).map(|value| T::from_re_im(value, 0.0)));
    let a = Matrix::from_row_major(blas, 9, 12, &values)?;
    for divisor in [49.0, -3.0, 0.1, 2.0, -0.25, 0.0, f64::INFINITY, 1e-40, 2f64.powi(-140), 2f64.powi(127), 1e-310] {
        let divisor = T::Scalar::from_re_im(divisor, 0.0);
        for (&value, got) in values.iter().zip((a.t() / divisor).to_col_major(blas)?) {
            assert_eq!(format!("{got:?}"), format!("{:?}", divide(value, divisor)), "{value:?} / {divisor:?}");
        }
    }
    Ok(())
}

#[test]
fn division_is_not_multiplication_by_a_reciprocal() -> Result<()> {
    on_both(|blas| {
        quotients::<f64>(blas, |x, y| x / y)?;
        quotients::<f32>(blas, |x, y| x / y)?;
        quotients::<f16>(blas, |x, y| f16::from_f32(x.to_f32() / y))?;
        let z = Vector::from_slice(blas, &[Complex::new(-2.0f64, 14.0)])?;
        assert_eq!((z.view().conj() / Complex::new(2.0, 2.0)).to_vec(blas)?, [Complex::new(-4.0, -3.0)]);

        let mut a = Matrix::from_row_major(blas, 2, 2, &[6.0f32, 49.0, 12.0, 98.0])?;
        let mut column = a.view_mut().col(1)?;
        column /= 49.0;
        assert_eq!((&a / 2.0).to_row_major(blas)?, [3.0, 0.5, 6.0, 1.0]);
        assert_eq!((a.block(..0, ..)? / 3.0).cols(), 2);

        let mut x = Vector::from_slice(blas, &[18.0f32])?;
        let step = || {
            x /= 3.0;
            Ok(())
        };
        let graph = blas.capture(|blas| blas.as_default(step))?;
        (0..2).try_for_each(|_| blas.replay(&graph))?;
        assert_eq!(x.to_vec(blas)?, [2.0]);
        Ok(())
    })
}

fn structured_products<T: Element>(blas: &Handle) -> Result<()> {
    let of = |values: &[f64]| values.iter().map(|&value| T::from_c64(value.into())).collect::<Vec<_>>();
    let l = Matrix::from_row_major(blas, 2, 2, &of(&[2.0, f64::NAN, 3.0, 4.0]))?;
    let b = Matrix::from_row_major(blas, 2, 2, &of(&[1.0, 2.0, 3.0, 5.0]))?;
    let packed = Vector::from_slice(blas, &of(&[2.0, 3.0, 4.0]))?;
    for lower in [l.lower(), packed.view().as_packed(2, Triangle::Lower)?] {
        assert_eq!((lower * &b).to_row_major(blas)?, of(&[2.0, 4.0, 15.0, 26.0]));
        assert_eq!((&b * lower.unit_diagonal()).to_row_major(blas)?, of(&[7.0, 2.0, 18.0, 5.0]));
        assert_eq!((lower.symmetric() * &b).to_row_major(blas)?, of(&[11.0, 19.0, 15.0, 26.0]));
        assert_eq!((lower.hermitian() * b.col(0)?).to_vec(blas)?, of(&[11.0, 15.0]));
    }
    assert_eq!((b.view().as_band(2, 1, 0)? * &b).to_row_major(blas)?, of(&[1.0, 2.0, 9.0, 16.0]));
    assert_eq!((b.block(.., ..1)?.upper() * b.block(..1, ..)?).to_row_major(blas)?, of(&[1.0, 2.0, 0.0, 0.0]));
    refused(l.lower().try_mul(l.lower()), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn a_structured_factor_is_read_only_where_it_is_stored() -> Result<()> {
    on_both(|blas| {
        structured_products::<f32>(blas)?;
        structured_products::<bf16>(blas)?;
        structured_products::<Complex<f64>>(blas)
    })
}

#[test]
fn norms_sums_and_solves_take_any_strides_and_nothing() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::from_row_major(blas, 3, 3, &[1.0f32, 2.0, 9.0, -2.0, 4.0, 9.0, 9.0, 9.0, 9.0])?;
        let corner = a.block(..2, ..2)?;
        assert_eq!((corner.norm()?, corner.sum()?, a.sum()?, a.t().sum()?), (5.0, 5.0, 50.0, 50.0));
        assert_eq!((a.block(..1, 1..)?.sum()?, a.col(1)?.reversed().sum()?), (11.0, 15.0));
        assert_eq!(
            (corner.row_sums()?.to_vec(blas)?, a.col_sums()?.to_vec(blas)?),
            (vec![3.0, 2.0], vec![8.0, 15.0, 27.0])
        );
        let none = a.block(.., ..0)?;
        assert_eq!((none.norm()?, none.t().sum()?, none.row_sums()?.to_vec(blas)?), (0.0, 0.0, vec![0.0; 3]));
        assert_eq!((none * none.t()).to_row_major(blas)?, [0.0; 9]);

        let b = a.block(..2, ..)?;
        assert_eq!(corner.lower().solve(corner.lower() * b)?.to_row_major(blas)?, b.to_row_major(blas)?);
        assert_eq!(corner.upper().solve(b.col(1)?)?.to_vec(blas)?, [0.0, 1.0]);
        refused(corner.lower().solve(&a), ErrorKind::ShapeMismatch);
        Ok(())
    })
}

#[test]
fn an_operator_panics_with_its_twins_error() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::<f32>::zeros(blas, 2, 3)?;
        let text = refused(a.try_mul(&a), ErrorKind::ShapeMismatch);
        assert_eq!(text, "mul: left is 2x3 and right is 2x3; left's columns must equal right's rows");
        assert_eq!(catch_unwind(AssertUnwindSafe(|| &a * &a)).unwrap_err().downcast_ref(), Some(&text));
        let text = refused(a.try_sub(a.t()), ErrorKind::ShapeMismatch);
        assert_eq!(text, "sub: left is 2x3 and right is 3x2; the shapes must be equal");
        Ok(())
    })
}

#[test]
fn operators_can_be_captured() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::from_row_major(blas, 2, 2, &[1.0f32, 1.0, 0.0, 1.0])?;
        let mut x = Vector::from_slice(blas, &[0.0, 1.0])?;
        let step = || {
            x += &a * &x - a.row_sums()?;
            Ok(())
        };
        let graph = blas.capture(|blas| blas.as_default(step))?;
        (0..2).try_for_each(|_| blas.replay(&graph))?;
        assert_eq!(x.to_vec(blas)?, [-3.0, 1.0]);
        Ok(())
    })
}

#[test]
fn printing_aligns_and_honours_the_format() -> Result<()> {
    on_both(|blas| {
        let a = Matrix::from_row_major(blas, 2, 2, &[1.0f64, -2.25, 100.0, 4.0])?;
        assert_eq!(a.to_string(), "[[  1, -2.25],\n [100,     4]]");
        assert_eq!(format!("{:6.1}", a.row(1)?), "[ 100.0,    4.0]");
        assert_eq!(format!("{} {}", a.block(..0, ..)?, a.row(0)?.slice(..0)?), "[[]] []");
        let z = Vector::from_slice(blas, &[Complex::new(1.0f32, 0.5)])?;
        assert_eq!(format!("{:.2}", z.view().conj()), "[1.00-0.50i]");
        assert_eq!(format!("{:.1}", Vector::from_slice(blas, &[bf16::PI])?), "[3.1]");
        let long = Vector::from_slice(blas, &(0..11).map(|i| i as f32).collect::<Vec<_>>())?;
        assert_eq!(format!("{long} {long:#}"), "[0, 1, 2, 3, ..., 7, 8, 9, 10] [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]");
        Ok(())
    })
}

#[test]
fn printing_a_huge_matrix_downloads_its_corners_and_a_failure_is_shown() -> Result<()> {
    let rig = Rig::new(1);
    let x = Vector::from_slice(&rig.blas, &(0..1000).map(|i| i as f32).collect::<Vec<_>>())?;
    let huge = x.view().as_matrix(Layout::strided(1000, 1 << 40, 1, 0))?;
    let text = huge.to_string();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(
        lines[3..6],
        [" [  3,   3,   3,   3, ...,   3,   3,   3,   3],", " ...,", " [996, 996, 996, 996, ..., 996, 996, 996, 996],"]
    );
    assert_eq!(lines.len(), 9);
    rig.driver.fail(Operation::Copy, 0, 1);
    assert_eq!(x.to_string(), "<download: a copy was made to fail>");
    Ok(())
}
