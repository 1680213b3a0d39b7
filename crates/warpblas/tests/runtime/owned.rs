//! Making and copying matrices and vectors.

use std::panic::{AssertUnwindSafe, catch_unwind};

use warpblas::generic::Number;
use warpblas::*;

use crate::rig::{Rig, on_both, refused};

#[test]
fn a_clone_is_independent_and_keeps_the_layout_and_the_kind_of_memory() -> Result<()> {
    on_both(|blas| {
        let mut a = Matrix::from_row_major(blas, 2, 3, &[1i8, 2, 3, 4, 5, 6])?;
        let (clone, transpose) = (a.clone(), a.try_clone()?.into_transpose().clone());
        blas.upload(VectorRef::from_slice(&[9, 8, 7, 6, 5, 4]), a.elements_mut())?;
        assert_eq!((clone.layout(), transpose.layout()), (Layout::row_major(2, 3), Layout::col_major(3, 2)));
        assert_eq!([clone.to_row_major(blas)?, transpose.to_col_major(blas)?], [[1, 2, 3, 4, 5, 6]; 2]);
        assert_eq!(a.col(0)?.to_vec(blas)?, [9, 6]);

        for kind in [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Unified] {
            let mut x = Vector::<f32>::zeros_in(blas, 2, kind)?;
            blas.upload(VectorRef::from_slice(&[1.0, 2.0]), &mut x)?;
            let y = x.clone();
            blas.scal(3.0, &mut x)?;
            assert_eq!(
                (y.memory_kind(), y.device(), y.to_vec(blas)?),
                (x.memory_kind(), blas.device(), vec![1.0, 2.0])
            );
        }
        assert!(Vector::<e4m3>::zeros(blas, 0)?.clone().is_empty());
        Ok(())
    })
}

#[test]
fn clone_panics_with_the_error_of_try_clone() -> Result<()> {
    let rig = Rig::with_memory(1, 1 << 20);
    let a = Matrix::<f32>::zeros(&rig.blas, 400, 400)?;
    refused(a.try_clone(), ErrorKind::OutOfMemory);
    let panic = catch_unwind(AssertUnwindSafe(|| a.clone())).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&a.try_clone().unwrap_err().to_string()));
    Ok(())
}

fn identities<T: Element>(blas: &Handle) -> Result<()> {
    let parts = [T::ZERO, T::ONE, T::ONE.negated()].map(T::to_re_im);
    assert_eq!(parts, [(0.0, 0.0), (1.0, 0.0), (-1.0, 0.0)]);
    assert_eq!(T::from_re_im(1.5, -2.0).negated(), T::from_re_im(-1.5, 2.0));
    assert!(T::ZERO.negated().to_re_im().0.is_sign_negative());
    for order in [0, 1, 33] {
        let expected = Vec::from_iter((0..order * order).map(|i| if i % (order + 1) == 0 { T::ONE } else { T::ZERO }));
        assert_eq!(Matrix::<T>::identity(blas, order)?.to_row_major(blas)?, expected);
    }
    Ok(())
}

#[test]
fn every_type_has_zero_one_and_an_identity() -> Result<()> {
    on_both(|blas| {
        identities::<f16>(blas)?;
        identities::<bf16>(blas)?;
        identities::<f32>(blas)?;
        identities::<f64>(blas)?;
        identities::<Complex<f32>>(blas)?;
        identities::<Complex<f64>>(blas)?;
        refused(Matrix::<f32>::identity(blas, 1 << 40), ErrorKind::TooLarge);
        Ok(())
    })
}

#[test]
fn identities_and_clones_are_real_in_a_dry_run_and_replayed_in_a_graph() -> Result<()> {
    on_both(|blas| {
        let mut made = None;
        blas.explain(|blas| {
            Ok(made.insert(blas.as_default(|| Matrix::<f32>::identity(blas, 2)?.try_clone())?).rows())
        })?;
        let mut sum = made.unwrap();
        let graph = blas.capture(|blas| {
            let copy = blas.as_default(|| sum.try_clone())?;
            blas.geam(2.0, &copy, 1.0, &Matrix::identity(blas, 2)?, &mut sum)
        })?;
        (0..2).try_for_each(|_| blas.replay(&graph))?;
        assert_eq!(sum.to_row_major(blas)?, [7.0, 0.0, 0.0, 7.0]);
        Ok(())
    })
}

#[test]
fn zeros_can_be_row_major_and_a_vector_can_be_made_of_any_view() -> Result<()> {
    on_both(|blas| {
        let zeros = Matrix::<i32>::zeros_row_major(blas, 2, 3)?;
        assert_eq!((zeros.layout(), zeros.to_row_major(blas)?), (Layout::row_major(2, 3), vec![0; 6]));

        let values = [1.0, 2.0, 3.0].map(|re| Complex::new(re, 1.0f32));
        let uploaded = Vector::from_view(blas, VectorRef::from_slice(&values).strided(2, 2, -2)?)?;
        let copied = Vector::from_view(blas, uploaded.view().conj().strided(1, 3, 0)?)?;
        assert_eq!((uploaded.device(), uploaded.to_vec(blas)?), (blas.device(), vec![values[2], values[0]]));
        assert_eq!((copied.view().stride(), copied.to_vec(blas)?), (1, vec![values[0].conj(); 3]));
        assert!(Vector::from_view(blas, copied.view().slice(..0)?)?.is_empty());
        Ok(())
    })
}
