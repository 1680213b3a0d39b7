//! Streams, the host, and things that are dropped or forgotten in flight.

use std::mem::forget;

use warpblas::{DeviceScalar, ErrorKind, Handle, Matrix, MemoryKind, Result, Side, Vector};

use crate::rig::{Rig, as_if_large, integers, refused};

fn for_each_seed(test: impl Fn(Rig) -> Result<()>) -> Result<()> {
    (0..12).map(Rig::new).try_for_each(test)
}

#[test]
fn one_stream_needs_no_event_and_a_second_needs_one_for_each_handover() -> Result<()> {
    let rig = Rig::new(1);
    let (blas, other) = (&rig.blas, rig.handle());
    let (a, mut b) = (Matrix::from_col_major(blas, 4, 4, &integers(16, 0))?, Matrix::zeros(blas, 4, 4)?);
    let mut work = |blas: &Handle| {
        blas.gemm(1.0, &a, &a, 0.0, &mut b)?;
        as_if_large(blas).trmm(Side::Left, 1.0, a.lower(), &mut b)?;
        blas.axpy(1.0, &Matrix::zeros(blas, 4, 4)?, &mut b)
    };
    blas.precompile(&mut work)?;
    assert_eq!(rig.things_made_by(|| (0..10).try_for_each(|_| work(blas)).unwrap()), 0);
    assert_eq!(rig.things_made_by(|| (0..10).try_for_each(|_| other.axpy(1.0, &a, &mut b)).unwrap()), 1);
    Ok(())
}

#[test]
fn writes_wait_for_reads_and_reads_for_writes_on_any_number_of_streams() -> Result<()> {
    for_each_seed(|rig| {
        let (one, mut x) = (Vector::from_slice(&rig.blas, &[1.0f32])?, Vector::zeros(&rig.blas, 1)?);
        let mut seen = Vec::new();
        for round in 1..=3 {
            rig.handle().axpy(1.0, &one, &mut x)?;
            for _ in 0..10 {
                seen.push((round as f32, Matrix::from_view(&rig.handle(), &x)?));
            }
        }
        for (round, copy) in seen {
            assert_eq!(copy.to_col_major(&rig.blas)?, [round]);
        }
        drop((one, x));
        rig.finish();
        Ok(())
    })
}

#[test]
fn memory_that_is_dropped_in_flight_is_not_reused_too_soon() -> Result<()> {
    for cache_limit in [0, 1 << 20] {
        for_each_seed(|rig| {
            rig.device.set_cache_limit(cache_limit);
            let (reader, writer, mut sum) = (rig.handle(), rig.handle(), Vector::zeros(&rig.blas, 1)?);
            let one = Vector::from_slice(&writer, &[1.0f32])?;
            for value in 1..=20 {
                let mut term = Vector::zeros(&writer, 1)?;
                writer.axpy(value as f32, &one, &mut term)?;
                reader.axpy(1.0, &term, &mut sum)?;
            }
            drop((one, reader, writer));
            assert_eq!(sum.to_vec(&rig.blas)?, [210.0]);
            drop(sum);
            rig.finish();
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_device_can_be_dropped_with_all_its_work_in_flight() -> Result<()> {
    for_each_seed(|rig| {
        let mut x = Vector::<f32>::zeros_in(&rig.blas, 8, MemoryKind::Pinned)?;
        let graph = rig.blas.capture(|blas| blas.scal(2.0, &mut x))?;
        rig.handle().replay(&graph)?;
        let pending = (rig.blas.completion(), rig.blas.record_event()?);
        drop((x, graph, pending));
        assert!(rig.driver.executed_kernels().is_empty(), "dropping does not wait");
        rig.finish();
        Ok(())
    })
}

#[test]
fn forgetting_only_leaks() -> Result<()> {
    for_each_seed(|rig| {
        let (blas, x) = (rig.handle(), Vector::from_slice(&rig.blas, &[1.0f32])?);
        let mut y = Vector::zeros_in(&blas, 1, MemoryKind::Unified)?;
        let graph = blas.capture(|blas| blas.axpy(1.0, &x, &mut y))?;
        blas.replay(&graph)?;
        blas.axpy(2.0, &x, &mut y)?;
        forget((blas.completion(), blas.record_event()?, graph, x, blas));
        forget(y.host_mut()?);
        rig.device.trim();
        rig.blas.scal(2.0, &mut y)?;
        assert_eq!(*y.host()?, [6.0]);
        Ok(())
    })
}

#[test]
fn the_host_waits_for_writers_to_read_and_for_readers_to_write() -> Result<()> {
    for kind in [MemoryKind::Pinned, MemoryKind::Unified] {
        let rig = Rig::new(2);
        let (blas, other) = (&rig.blas, rig.handle());
        let (mut x, mut y) = (Vector::zeros_in(blas, 2, kind)?, Vector::zeros_in(blas, 2, kind)?);
        x.host_mut()?.copy_from_slice(&[1.0f32, 2.0]);
        other.axpy(2.0, &x, &mut y)?;
        assert_eq!(*x.host()?, [1.0, 2.0]);
        assert!(rig.driver.executed_kernels().is_empty(), "a reader does not wait for a reader");
        x.host_mut()?.fill(f32::NAN);
        blas.scal(10.0, &mut y)?;
        assert_eq!(*y.host()?, [20.0, 40.0]);
        refused(Vector::<f32>::zeros(blas, 1)?.host(), ErrorKind::Unsupported);
    }
    Ok(())
}

#[test]
fn device_scalars_make_no_wait() -> Result<()> {
    let rig = Rig::new(3);
    let (blas, mut x) = (&rig.blas, Vector::from_slice(&rig.blas, &[3.0f32, -4.0])?);
    let (mut norm, mut index) = (DeviceScalar::zero(blas)?, DeviceScalar::zero(blas)?);
    let mut products = Vector::zeros(blas, 2)?;
    blas.nrm2_into(&x, &mut norm)?;
    blas.scal(&norm, &mut x)?;
    blas.dot_into(&x, &x, products.view_mut().element(1)?)?;
    blas.scal(products.view().element(1)?, &mut x)?;
    blas.iamax_into(&x, &mut index)?;
    assert!(rig.driver.executed_kernels().is_empty());
    assert_eq!((x.to_vec(blas)?, index.get(blas)?), (vec![9375.0, -12500.0], 1));
    Ok(())
}

#[test]
fn an_event_orders_memory_that_warpblas_does_not_track() -> Result<()> {
    for_each_seed(|rig| {
        let (first, second) = (&rig.blas, rig.handle());
        let (mut x, mut y) = (Vector::from_slice(first, &[1.0f32])?, Vector::zeros(&second, 1)?);
        (0..4).try_for_each(|_| first.scal(2.0, &mut x))?;
        second.stream().wait(&first.record_event()?)?;
        let pointer = warpblas::MatrixRef::from(&x).as_ptr();
        // SAFETY: the event orders the read after the writes, and `x` outlives the download.
        second.copy(unsafe { warpblas::VectorRef::from_raw_parts(&rig.device, pointer, 1, 1) }?, &mut y)?;
        assert_eq!(y.to_vec(&second)?, [16.0]);
        Ok(())
    })
}
