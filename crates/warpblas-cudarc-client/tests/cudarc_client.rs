//! cudarc's contexts, streams and slices, on a real GPU.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, result, sys};
use warpblas::{Device, ErrorKind, Handle, Layout, Matrix, Stream, Vector};
use warpblas_cudarc_client::{handle_on, multiply_add};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Large enough that a product is still running when the host has moved on.
const N: usize = 2048;

/// cudarc waits for the whole context when it makes a first stream, which would ruin another test's capture.
fn alone() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock().unwrap_or_else(PoisonError::into_inner)
}

fn filled(stream: &Arc<CudaStream>, value: f32) -> Outcome<CudaSlice<f32>> {
    Ok(stream.clone_htod(&vec![value; N * N])?)
}

fn download(stream: &Arc<CudaStream>, slice: &CudaSlice<f32>) -> Outcome<Vec<f32>> {
    let values = stream.clone_dtoh(slice)?;
    stream.synchronize()?;
    Ok(values)
}

#[track_caller]
fn assert_all(values: &[f32], expected: f32) {
    assert_eq!(values.iter().enumerate().find(|&(_, &value)| value != expected), None, "all should be {expected}");
}

/// Has cudarc write, copy, free and read on `stream`, with products on `blas` in between and no wait.
fn interleave(stream: &Arc<CudaStream>, blas: &Handle) -> Outcome {
    let (ones, mut c) = (filled(stream, 1.0)?, filled(stream, 7.0)?);
    for round in 1..=4 {
        let (mut a, source) = (stream.alloc_zeros::<f32>(N * N)?, filled(stream, round as f32)?);
        stream.memcpy_dtod(&source, &mut a)?;
        stream.memset_zeros(&mut c)?;
        for _ in 0..3 {
            multiply_add(blas, N, &a, &ones, &mut c)?;
        }
        stream.memset_zeros(&mut a)?;
        drop(a);
        assert_all(&download(stream, &c)?, (3 * round * N) as f32);
    }
    Ok(stream.context().check_err()?)
}

#[test]
#[ignore = "needs a GPU"]
fn slices_and_parts_of_them_are_used_in_place() -> Outcome {
    let _alone = alone();
    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = handle_on(&stream)?;
    assert_eq!(blas.stream().as_raw(), Some(stream.cu_stream().cast()));
    assert_eq!(*blas.device(), Device::cuda(0)?);

    let (a, mut y) = (stream.clone_htod(&[9.0f32, 1.0, 2.0, 3.0, 4.0])?, stream.alloc_zeros::<f32>(3)?);
    let ours = Vector::from_slice(&blas, &[1.0f32, 10.0])?;
    let sum = blas.with_cudarc(|scope| {
        let a = scope.matrix(a.slice(1..), Layout::row_major(2, 2))?;
        let mut y = scope.vector_mut(y.slice_mut(..2))?;
        blas.gemv(1.0, a, &ours, 0.0, &mut y)?;
        blas.sum(&y)
    })?;
    assert_eq!((sum, download(&stream, &y)?), (64.0, vec![21.0, 43.0, 0.0]));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn work_is_ordered_on_the_same_stream_and_on_another() -> Outcome {
    let _alone = alone();
    for tracks_events in [true, false] {
        let context = CudaContext::new(0)?;
        if !tracks_events {
            // SAFETY: each slice is used by cudarc on its own stream only.
            unsafe { context.disable_event_tracking() };
        }
        let ours = Handle::new(&Device::from_cudarc(&context)?)?;
        // With only its default stream, cudarc records no events either.
        interleave(&context.default_stream(), &handle_on(&context.default_stream())?)?;
        interleave(&context.default_stream(), &ours)?;
        let stream = context.new_stream()?;
        interleave(&stream, &handle_on(&stream)?)?;
        interleave(&stream, &ours)?;
        interleave(&stream, &handle_on(&context.new_stream()?)?)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_host_does_not_wait_and_cudarcs_other_streams_do() -> Outcome {
    const PRODUCTS: usize = 100;
    let _alone = alone();
    let context = CudaContext::new(0)?;
    let (owner, reader) = (context.new_stream()?, context.new_stream()?);
    let blas = Handle::new(&Device::from_cudarc(&context)?)?;
    let (ones, mut c) = (filled(&owner, 1.0)?, filled(&owner, 0.0)?);
    for _ in 0..PRODUCTS {
        multiply_add(&blas, N, &ones, &ones, &mut c)?;
    }
    assert!(!blas.record_event()?.is_reached()?, "the products were waited for");
    assert_all(&download(&reader, &c)?, (PRODUCTS * N) as f32);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_panic_in_the_scope_still_orders_the_work() -> Outcome {
    let _alone = alone();
    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = Handle::new(&Device::from_cudarc(stream.context())?)?;
    let (ones, mut c, square) = (filled(&stream, 1.0)?, filled(&stream, 0.0)?, Layout::row_major(N, N));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        blas.with_cudarc(|scope| -> warpblas::Result<()> {
            let (a, mut c) = (scope.matrix(ones.as_view(), square)?, scope.matrix_mut(c.as_view_mut(), square)?);
            (0..10).try_for_each(|_| blas.gemm(1.0, a, a, 1.0, &mut c))?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(outcome.is_err(), "{outcome:?}");
    assert_all(&download(&stream, &c)?, (10 * N) as f32);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_context_of_its_own_is_another_device_and_is_kept_alive() -> Outcome {
    let _alone = alone();
    let stream = CudaContext::new_non_primary(0, 0)?.new_stream()?;
    let (blas, primary) = (handle_on(&stream)?, Handle::new(&Device::cuda(0)?)?);
    assert_ne!(blas.device(), primary.device());
    interleave(&stream, &blas)?;

    let x = stream.alloc_zeros::<f32>(4)?;
    let mixed = primary.with_cudarc(|scope| scope.vector(x.as_view()).map(drop));
    assert_eq!(mixed.map_err(|error| error.kind()), Err(ErrorKind::DeviceMismatch));

    drop((x, stream));
    let a = Matrix::from_row_major(&blas, 1, 2, &[3.0f32, 4.0])?;
    assert_eq!(blas.dot(a.row(0)?, a.row(0)?)?, 25.0);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn what_cannot_be_made_safe_is_refused() -> Outcome {
    let _alone = alone();
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let (blas, mut x) = (handle_on(&stream)?, stream.alloc_zeros::<f32>(4)?);
    let kind = |outcome: warpblas::Result<()>| outcome.err().map(|error| error.kind());

    assert_eq!(kind(Stream::from_cudarc(&context.per_thread_stream()).map(drop)), Some(ErrorKind::InvalidArgument));
    let too_far = blas.with_cudarc(|scope| scope.matrix(x.as_view(), Layout::row_major(2, 3)).map(drop));
    assert_eq!(kind(too_far), Some(ErrorKind::OutOfBounds));
    let captured = blas.capture(|blas| blas.with_cudarc(|scope| blas.scal(2.0, scope.vector_mut(x.as_view_mut())?)));
    assert_eq!(kind(captured.map(drop)), Some(ErrorKind::Capture));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn calls_join_a_graph_that_cudarc_captures() -> Outcome {
    let _alone = alone();
    let context = CudaContext::new(0)?;
    // SAFETY: there is one stream. A capture could not wait for the events of earlier work.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let (blas, ones, mut c) = (handle_on(&stream)?, filled(&stream, 1.0)?, filled(&stream, 0.0)?);

    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let unjoined = multiply_add(&blas, N, &ones, &ones, &mut c);
    // SAFETY: the slices and `retained` outlive the replays, and all is on one stream.
    let retained = unsafe { blas.join_capture(|blas| multiply_add(blas, N, &ones, &ones, &mut c)) };
    // SAFETY: the stream is being captured, and the graphs are this test's own.
    unsafe {
        let graph = result::stream::end_capture(stream.cu_stream())?;
        assert_eq!(unjoined.map_err(|error| error.kind()), Err(ErrorKind::Capture));
        let (_retained, mut executable) = (retained?, std::ptr::null_mut());
        sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result()?;
        for _ in 0..2 {
            result::graph::launch(executable, stream.cu_stream())?;
        }
        assert_all(&download(&stream, &c)?, (2 * N) as f32);
        result::graph::exec_destroy(executable)?;
        result::graph::destroy(graph)?;
    }
    Ok(())
}
