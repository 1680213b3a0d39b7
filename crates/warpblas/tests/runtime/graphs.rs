//! What a capture refuses, and graphs against the host. The conformance suite has those that succeed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use warpblas::internal::driver::Driver;
use warpblas::internal::driver::emulated::Operation;
use warpblas::{
    Engine, ErrorKind, Graph, Handle, HostMut, Matrix, MemoryKind, Result, Side, Stream, Vector, VectorRef,
};

use crate::rig::{Rig, as_if_large, cpu, on_both, refused};

#[test]
fn what_waits_or_leaves_the_stream_is_refused_and_the_capture_goes_on() -> Result<()> {
    on_both(|blas| {
        let mut x = Vector::from_slice(blas, &[1.0f32])?;
        let (empty, stream) = (blas.capture(|_| Ok(()))?, Stream::new(blas.device())?);
        let graph = blas.capture(|blas| {
            let outcomes = [
                blas.synchronize(),
                blas.record_event().map(drop),
                blas.nrm2(&x).map(drop),
                x.to_vec(blas).map(drop),
                Vector::from_slice(blas, &[1.0f32]).map(drop),
                blas.with_stream(stream).map(drop),
                blas.replay(&empty),
                blas.capture(|_| Ok(())).map(drop),
                blas.explain(|_| Ok(())).map(drop),
            ];
            outcomes.into_iter().for_each(|outcome| drop(refused(outcome, ErrorKind::Capture)));
            blas.scal(3.0, &mut x)
        })?;
        blas.replay(&graph)?;
        blas.replay(&empty)?;
        assert_eq!(x.to_vec(blas)?, [3.0]);
        Ok(())
    })
}

#[test]
fn borrowed_memory_is_refused() -> Result<()> {
    let (blas, mut y) = (cpu(), Vector::zeros(&cpu(), 1)?);
    let text = refused(blas.capture(|blas| blas.axpy(1.0, VectorRef::from_slice(&[1.0]), &mut y)), ErrorKind::Capture);
    assert_eq!(text, "axpy: x is borrowed memory, which a graph cannot keep alive");
    Ok(())
}

#[test]
fn a_panic_ends_the_capture_and_a_handle_that_escapes_is_dead() -> Result<()> {
    on_both(|blas| {
        let (mut x, mut escaped) = (Vector::from_slice(blas, &[1.0f32])?, None);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            blas.capture(|blas| {
                blas.scal(2.0, &mut x)?;
                escaped = Some(blas.clone());
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(outcome.is_err());
        refused(escaped.unwrap().scal(2.0, &mut x), ErrorKind::Capture);
        assert_eq!(x.to_vec(blas)?, [1.0]);
        Ok(())
    })
}

#[test]
fn a_failure_that_the_caller_ignores_gives_no_half_graph() -> Result<()> {
    let rig = Rig::new(1);
    let (a, mut b) = (Matrix::<f32>::zeros(&rig.blas, 4, 4)?, Matrix::zeros(&rig.blas, 4, 4)?);
    rig.driver.fail(Operation::Launch, 1, 1);
    let ignoring = |blas: &Handle| {
        refused(as_if_large(blas).trmm(Side::Left, 1.0, a.lower(), &mut b), ErrorKind::Device);
        Ok(())
    };
    refused(rig.blas.capture(ignoring), ErrorKind::Capture);
    drop((a, b));
    rig.finish();
    Ok(())
}

#[test]
fn a_result_that_was_only_recorded_or_planned_shows_no_old_memory() -> Result<()> {
    on_both(|blas| {
        let (x, mut results) = (Vector::from_slice(blas, &[1.0f32, 2.0])?, Vec::new());
        let leave_a_secret = || Vector::from_slice(blas, &[7.0f32, 7.0]).map(drop);
        leave_a_secret()?;
        let graph = blas.capture(|blas| Matrix::from_view(blas, &x).map(|copy| results.push(copy.into_transpose())))?;
        leave_a_secret()?;
        blas.explain(|blas| {
            results.push(blas.as_default(|| warpblas::MatrixRef::from(&x).t() * 2.0));
            Ok(())
        })?;
        for result in &results {
            assert_eq!(result.to_row_major(blas)?, [0.0, 0.0]);
        }
        blas.replay(&graph)?;
        assert_eq!(results[0].to_row_major(blas)?, [1.0, 2.0]);
        Ok(())
    })
}

#[test]
fn a_replay_that_would_race_with_the_host_is_busy() -> Result<()> {
    on_both(|blas| {
        let [mut x, mut y] = [(); 2].map(|()| Vector::<f32>::zeros_in(blas, 1, MemoryKind::Pinned).unwrap());
        let graph = blas.capture(|blas| blas.axpy(1.0, &x, &mut y))?;
        let mut input = x.host_mut()?;
        input[0] = 5.0;
        refused(blas.replay(&graph), ErrorKind::Busy);
        drop(input);
        let output = y.host()?;
        refused(blas.replay(&graph), ErrorKind::Busy);
        drop(output);
        let input = x.host()?;
        blas.replay(&graph)?;
        assert_eq!((input[0], y.host()?[0]), (5.0, 5.0));
        Ok(())
    })
}

#[test]
fn a_guard_that_was_passed_on_holds_nothing_once_dropped() -> Result<()> {
    #[inline(never)]
    fn fill_and_replay(mut elements: HostMut<'_, f32>, blas: &Handle, graph: &Graph) -> Result<()> {
        elements[0] = 5.0;
        drop(elements);
        blas.replay(graph).and_then(|()| blas.synchronize())
    }
    on_both(|blas| {
        let mut x = Vector::<f32>::zeros_in(blas, 1, MemoryKind::Pinned)?;
        let graph = blas.capture(|blas| blas.scal(3.0, &mut x))?;
        fill_and_replay(x.host_mut()?, blas, &graph)?;
        assert_eq!(x.host()?[0], 15.0);
        Ok(())
    })
}

#[test]
fn someone_elses_capture_is_left_alone_unless_it_is_joined() -> Result<()> {
    let rig = Rig::new(2);
    let raw = rig.driver.create_stream()?;
    // SAFETY: the stream outlives its handle, and the graph and what it retains outlive the replay.
    unsafe {
        let blas = Handle::on_stream(Stream::from_raw(&rig.device, raw.0 as _)?, Engine::Native)?;
        let mut x = Vector::from_slice(&blas, &[1.0f32])?;
        refused(blas.join_capture(|_| Ok(())), ErrorKind::Capture);
        blas.scal(2.0, &mut x)?;

        rig.driver.begin_capture(raw)?;
        let outcomes =
            [blas.scal(5.0, &mut x), blas.synchronize(), blas.record_event().map(drop), rig.blas.scal(5.0, &mut x)];
        outcomes.into_iter().for_each(|outcome| drop(refused(outcome, ErrorKind::Capture)));
        let retained = blas.join_capture(|blas| blas.scal(3.0, &mut x))?;
        let graph = rig.driver.end_capture(raw)?;

        rig.driver.launch_graph(raw, graph)?;
        assert_eq!(x.to_vec(&blas)?, [6.0]);
        drop((retained, x, blas));
        rig.driver.destroy_graph(graph)?;
        rig.driver.destroy_stream(raw)?;
    }
    rig.finish();
    Ok(())
}
