//! Capture and replay.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};

use warpblas::{BatchMut, BatchRef, DeviceScalar, ErrorKind, Handle, Matrix, Side, Stream, Vector, internal};

use super::contexts::on_fresh_device;
use super::{Checked, as_if_large, filled, in_parallel, require_all, require_elements, sibling, slow_order};
use crate::Context;
use crate::expect::equal;

/// A device's very first product is captured, so its kernel is compiled inside the capture.
pub(super) fn first_call(context: &Context) -> Checked {
    on_fresh_device(context, |blas| {
        let (mut a, b, mut c) = (filled(blas, 40, 24, 1.0)?, filled(blas, 24, 32, 2.0)?, filled(blas, 40, 32, 7.0)?);
        equal("the number of kernels", internal::compiled_kernels(blas.device()), 0)?;
        let graph = blas.capture(|blas| blas.gemm(1.0, &a, &b, 0.0, &mut c))?;
        require_all("c before any replay", blas, &c, 7.0)?;
        blas.scal(3.0, &mut a)?;
        blas.replay(&graph)?;
        require_all("c", blas, &c, 144.0)
    })
}

/// Calls that need workspace, counters or a table of addresses, with scalars that pass from one to the next.
pub(super) fn workspace(context: &Context) -> Checked {
    const ORDER: usize = 20;
    let blas = &context.handle;
    let len = if context.emulator.is_some() { 20_000 } else { 400_000 };
    let (ones, long) = (filled(blas, ORDER, ORDER, 1.0)?, Vector::from_slice(blas, &vec![1.0f32; len])?);
    let (mut alpha, mut total) = (DeviceScalar::new(blas, 0.0f32)?, DeviceScalar::zero(blas)?);
    let mut outputs = [filled(blas, ORDER, ORDER, 0.0)?, filled(blas, ORDER, ORDER, 0.0)?];
    let mut b = filled(blas, ORDER, ORDER, 0.0)?;
    let graph = blas.capture(|blas| {
        let mut temporary = Matrix::zeros(blas, ORDER, ORDER)?;
        blas.axpy(&alpha, &ones, &mut temporary)?;
        blas.copy(&temporary, &mut b)?;
        as_if_large(blas).trmm(Side::Left, 1.0, ones.lower(), &mut b)?;
        blas.dot_into(&long, &long, &mut total)?;
        let (left, right) = (BatchRef::from_list([&ones, &temporary])?, BatchRef::repeat(&ones, 2));
        blas.gemm_batched(&total, left, right, 0.0, BatchMut::from_list(&mut outputs)?)
    })?;
    for value in [2.0, -1.0, 0.0] {
        alpha.set(blas, value)?;
        blas.replay(&graph)?;
        require_elements("b", &b.to_col_major(blas)?, |i| value * (i % ORDER + 1) as f32)?;
        equal("the dot product", total.get(blas)?, len as f32)?;
        require_all("the first product", blas, &outputs[0], (len * ORDER) as f32)?;
        require_all("the second product", blas, &outputs[1], value * (len * ORDER) as f32)?;
    }
    Ok(())
}

/// Replays on ever new streams, after the inputs' owners have gone, keep their order among other calls.
pub(super) fn other_streams(context: &Context) -> Checked {
    let (blas, order) = (&context.handle, slow_order(context));
    let (ones, mut c) = (filled(blas, order, order, 1.0)?, filled(blas, order, order, 0.0)?);
    let graph = sibling(blas)?.capture(|blas| blas.gemm(1.0, &ones, &ones, 1.0, &mut c))?;
    drop(ones);
    // This would take over the memory of `ones`, had the graph let go of it.
    let _usurper = filled(blas, order, order, f32::NAN)?;
    let mut expected = 0.0;
    for _ in 0..8 {
        sibling(blas)?.replay(&graph)?;
        blas.scal(-2.0, &mut c)?;
        expected = -2.0 * (expected + order as f32);
    }
    sibling(blas)?.replay(&graph)?;
    drop(graph);
    require_all("c", blas, &c, expected + order as f32)
}

/// While one thread's capture is open, others allocate, free, compile, wait and capture.
pub(super) fn amid_work(context: &Context) -> Checked {
    let ones = filled(&context.handle, 16, 16, 1.0)?;
    let (meeting, met) = (Barrier::new(3), [(); 3].map(|()| AtomicBool::new(false)));
    // Each thread passes both meetings whatever fails, or the others would wait for ever.
    let between_meetings = |thread: usize, work: &dyn Fn() -> Checked| {
        if met[thread].swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        meeting.wait();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        meeting.wait();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    let capture = |while_open: &dyn Fn()| {
        let blas = sibling(&context.handle)?;
        let mut c = filled(&blas, 16, 16, 0.0)?;
        let graph = blas.capture(|blas| {
            blas.gemm(1.0, &ones, &ones, 0.0, &mut c)?;
            while_open();
            blas.axpy(1.0, &ones, &mut c)
        })?;
        blas.replay(&graph)?;
        require_all("the graph's output", &blas, &c, 17.0)
    };
    let work = || {
        let blas = sibling(&context.handle)?;
        for cols in 1..6 {
            let (b, mut c) = (filled(&blas, 16, 9 * cols, 2.0)?, Matrix::zeros(&blas, 16, 9 * cols)?);
            blas.gemm(1.0, &ones, &b, 0.0, &mut c)?;
            equal("a sum", blas.sum(c.elements())?, (32 * 16 * 9 * cols) as f32)?;
            drop((b, c));
            blas.device().trim();
        }
        capture(&|| ())
    };
    in_parallel(3, |thread| match thread {
        0 => capture(&|| _ = between_meetings(0, &|| Ok(()))).and(between_meetings(0, &|| Ok(()))),
        _ => between_meetings(thread, &work),
    })
}

/// Another library captures its own stream, which we have adopted.
pub(super) fn joined(context: &Context) -> Checked {
    let device = context.handle.device();
    let driver = internal::driver_of(device).ok_or("the device has no driver")?;
    let raw = driver.create_stream()?;
    let join = |blas: &Handle| -> Checked {
        let (ones, mut b) = (filled(blas, 20, 20, 1.0)?, filled(blas, 20, 20, 0.0)?);
        let mut sum = DeviceScalar::zero(blas)?;
        // SAFETY: the stream is live, `retained` outlives the replays, and all is on one stream.
        unsafe {
            driver.begin_capture(raw)?;
            let unjoined = blas.scal(2.0, &mut b).map_err(|error| error.kind());
            let retained = blas.join_capture(|blas| {
                blas.copy(&ones, &mut b)?;
                as_if_large(blas).trmm(Side::Left, 1.0, ones.lower(), &mut b)?;
                blas.sum_into(b.elements(), &mut sum)
            });
            let (graph, _retained) = (driver.end_capture(raw)?, retained?);
            let replays = (0..2).try_for_each(|_| driver.launch_graph(raw, graph));
            replays.and(driver.synchronize(raw)).and(driver.destroy_graph(graph))?;
            equal("a call outside `join_capture`", unjoined, Err(ErrorKind::Capture))?;
        }
        equal("the sum", sum.get(blas)?, 20.0 * 210.0)
    };
    // SAFETY: the stream is the device's, and its handle is gone before it is destroyed.
    unsafe {
        let outcome = join(&context.handle.with_stream(Stream::from_raw(device, raw.0 as _)?)?);
        driver.destroy_stream(raw)?;
        outcome
    }
}
