//! Uploads and downloads.

use warpblas::internal::driver::emulated::Operation;
use warpblas::{Complex, ErrorKind, Layout, Matrix, MatrixMut, MatrixRef, MemoryKind, Result, Vector, f16};

use crate::rig::{Rig, integers, on_both, places, refused};

/// Dense, padded, spread out and reversed, by rows and by columns, within `4 (rows + 1) (cols + 1)` elements.
fn layouts(rows: usize, cols: usize) -> Vec<Layout> {
    let (r, c) = (rows as isize, cols as isize);
    let strides = [(1, r), (c, 1), (1, r + 1), (c + 2, 1), (2, 2 * r + 1), (-1, r), (1, -r), (-2 * c - 1, -2)];
    let from_the_end = |size: usize, stride: isize| size.saturating_sub(1) * stride.min(0).unsigned_abs();
    let layout = |(down, across)| {
        Layout::strided(rows, cols, down, across).with_offset(1 + from_the_end(rows, down) + from_the_end(cols, across))
    };
    strides.map(layout).into()
}

/// `target` with the elements that `from` picks in `source` put where `to` says.
fn moved(source: &[f32], from: Layout, target: &[f32], to: Layout) -> Vec<f32> {
    let mut target = target.to_vec();
    places(from).zip(places(to)).for_each(|(from, to)| target[to] = source[from]);
    target
}

#[test]
fn any_strides_go_up_and_down_and_gaps_are_left_alone() -> Result<()> {
    on_both(|blas| {
        for (rows, cols) in [(1, 1), (1, 5), (5, 1), (3, 4), (0, 3)] {
            let len = 4 * (rows + 1) * (cols + 1);
            let (source, blank): (Vec<f32>, _) = ((0..len).map(|i| i as f32).collect(), vec![-1.0; len]);
            let on_device = Vector::from_slice(blas, &source)?;
            let repeating = [(0, 1), (1, 0), (0, 0), (1, 1)].map(|(r, c)| Layout::strided(rows, cols, r, c));
            for from in layouts(rows, cols).into_iter().chain(repeating) {
                for to in layouts(rows, cols) {
                    let expected = moved(&source, from, &blank, to);
                    let mut up = Vector::from_slice(blas, &blank)?;
                    blas.upload(MatrixRef::from_slice(&source, from)?, up.view_mut().as_matrix(to)?)?;
                    assert_eq!(up.to_vec(blas)?, expected, "upload from {from} to {to}");
                    let mut down = blank.clone();
                    blas.download(on_device.view().as_matrix(from)?, MatrixMut::from_slice(&mut down, to)?)?;
                    assert_eq!(down, expected, "download from {from} to {to}");
                }
            }
        }
        Ok(())
    })
}

#[test]
fn conjugates_are_applied_and_nan_bits_are_kept() -> Result<()> {
    on_both(|blas| {
        let z = [Complex::new(1.0f64, 2.0), Complex::new(3.0, -4.0)];
        let up = Matrix::from_view(blas, MatrixRef::from_slice(&z, Layout::row_major(1, 2))?.adjoint())?;
        assert_eq!(up.to_row_major(blas)?, z.map(|z| z.conj()));
        assert_eq!(up.adjoint().to_row_major(blas)?, z);

        let bits = [0x7c01, 0xffff, 0x8000];
        let halves = Vector::from_slice(blas, &bits.map(f16::from_bits))?;
        assert!(halves.view().reversed().to_vec(blas)?.iter().rev().map(|x| x.to_bits()).eq(bits));
        Ok(())
    })
}

#[test]
fn a_repacking_copy_goes_in_panels_when_memory_is_short() -> Result<()> {
    let rig = Rig::new(2);
    let (blas, data) = (&rig.blas, integers(700 * 6, 0));
    let mut a = Matrix::zeros(blas, 700, 6)?;
    rig.device.set_memory_limit(Some(rig.device.memory_usage().in_use + 1500));
    let copies = rig.driver.calls(Operation::Copy);
    blas.upload(MatrixRef::from_slice(&data, Layout::row_major(700, 6))?, &mut a)?;
    assert!(rig.driver.calls(Operation::Copy) - copies > 10);
    assert_eq!(a.to_row_major(blas)?, data);
    Ok(())
}

#[test]
fn pinned_memory_is_copied_without_a_kernel() -> Result<()> {
    let rig = Rig::new(3);
    let (blas, data) = (&rig.blas, integers(12, 0));
    let mut pinned = Matrix::zeros_in(blas, 3, 4, MemoryKind::Pinned)?;
    pinned.host_mut()?.copy_from_slice(&data);
    let mut padded = Matrix::zeros(blas, 5, 4)?;
    blas.copy(&pinned, padded.view_mut().block(1..4, ..)?)?;
    assert_eq!(padded.block(1..4, ..)?.to_col_major(blas)?, data);
    assert_eq!(rig.driver.calls(Operation::Launch), 0);
    Ok(())
}

#[test]
fn shapes_and_directions_are_checked() -> Result<()> {
    let rig = Rig::new(4);
    let (blas, data) = (&rig.blas, [1.0f32; 6]);
    let (host, mut a) = (MatrixRef::from_slice(&data, Layout::row_major(2, 3))?, Matrix::zeros(blas, 3, 2)?);
    let text = refused(blas.upload(host, &mut a), ErrorKind::ShapeMismatch);
    assert_eq!(text, "upload: from is 2x3 and to is 3x2; the shapes must be equal");
    refused(blas.download(host.t(), &mut a), ErrorKind::DeviceMismatch);
    refused(Matrix::from_row_major(blas, 2, 2, &data), ErrorKind::ShapeMismatch);
    refused(Matrix::<f32>::zeros(blas, usize::MAX, 2), ErrorKind::TooLarge);
    refused(Vector::<f64>::zeros(blas, usize::MAX / 4), ErrorKind::TooLarge);
    assert_eq!(a.to_row_major(blas)?, [0.0; 6]);
    Ok(())
}

#[test]
fn an_upload_that_is_repacked_on_the_device_has_finished_when_it_returns() -> Result<()> {
    for seed in 0..8 {
        let (rig, data) = (Rig::new(seed), integers(12, 0));
        let (mut owner, layout) = (Matrix::<f32>::zeros(&rig.blas, 3, 4)?, Layout::col_major(3, 4));
        rig.blas.synchronize()?;
        // SAFETY: the owner is at rest until the upload has returned.
        let raw = unsafe { MatrixMut::from_raw_parts(&rig.device, owner.view_mut().as_mut_ptr(), layout) }?;
        rig.blas.upload(MatrixRef::from_slice(&data, Layout::row_major(3, 4))?, raw)?;
        assert_eq!(owner.to_row_major(&rig.handle())?, data);
    }
    Ok(())
}
