//! Devices, default handles, futures and dry runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use warpblas::internal::driver::emulated::Operation;
use warpblas::*;

use crate::rig::{Rig, cpu, on_both, refused};

#[test]
fn mixing_devices_is_an_error() -> Result<()> {
    let (here, there) = (Rig::new(1).blas, Rig::new(1).blas);
    for other in [there, cpu()] {
        let (mut ours, theirs) = (Vector::from_slice(&here, &[1.0f32])?, Vector::from_slice(&other, &[1.0])?);
        let outcomes = [
            here.axpy(1.0, &theirs, &mut ours),
            here.axpy(0.0, &theirs, &mut ours),
            here.scal(&DeviceScalar::new(&other, 2.0)?, &mut ours),
            here.sum_into(&ours, &mut DeviceScalar::zero(&other)?),
            theirs.to_vec(&here).map(drop),
            ours.try_add(&theirs).map(drop),
            here.with_stream(other.stream().clone()).map(drop),
            here.stream().wait(&other.record_event()?),
            here.record_event()?.elapsed_since(&other.record_event()?).map(drop),
            here.replay(&other.capture(|_| Ok(()))?),
        ];
        outcomes.into_iter().for_each(|outcome| drop(refused(outcome, ErrorKind::DeviceMismatch)));
        assert_eq!(ours.to_vec(&here)?, [1.0]);
    }
    let text = refused(here.scal(2.0, &mut Vector::<f32>::zeros(&cpu(), 1)?), ErrorKind::DeviceMismatch);
    assert_eq!(text, "scal: x is on cpu, but this runs on emu:sm90");
    Ok(())
}

#[test]
fn each_thread_has_a_default_handle_that_ends_with_it() -> Result<()> {
    let rig = Rig::new(2);
    let stream_of = |device: &Device| Handle::default_for(device).unwrap().stream().as_raw().map(|raw| raw.addr());
    let (ours, device) = (stream_of(&rig.device), rig.device.clone());
    assert_eq!(stream_of(&rig.device), ours);
    let theirs = std::thread::spawn(move || stream_of(&device)).join().unwrap();
    assert_ne!(theirs, ours);
    assert_eq!(rig.driver.live().streams, 2);
    Handle::release_defaults();
    rig.finish();
    Ok(())
}

#[test]
fn a_task_that_moves_between_threads_keeps_its_order() -> Result<()> {
    for rig in (0..6).map(Rig::new) {
        let mut x = Vector::from_slice(&rig.blas, &[1.0f32])?;
        for _ in 0..4 {
            x = std::thread::spawn(move || &x * 2.0 + &x).join().unwrap();
        }
        assert_eq!(x.to_vec(&rig.blas)?, [81.0]);
    }
    Ok(())
}

#[test]
fn overrides_nest_keep_to_their_device_and_end_on_a_panic() -> Result<()> {
    let rig = Rig::new(3);
    let (outer, inner, host) = (rig.handle(), rig.handle(), cpu());
    let default = || Handle::default_for(&rig.device).unwrap().stream().clone();
    let own = default();
    outer.as_default(|| {
        host.as_default(|| {
            assert_eq!(&default(), outer.stream());
            assert_eq!(Handle::current().unwrap().stream(), host.stream());
        });
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            inner.as_default(|| std::panic::resume_unwind(Box::new(&default() == inner.stream())))
        }));
        assert_eq!(unwound.unwrap_err().downcast_ref(), Some(&true));
        assert_eq!(&default(), outer.stream());
    });
    assert_eq!(default(), own);
    Ok(())
}

struct Ring(mpsc::Sender<()>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.send(()).ok();
    }
}

/// Awaits work that is far from done, with a waker that is replaced after the first poll.
fn await_pending(completion: Completion) -> Result<()> {
    let (mut completion, (sender, rung)) = (pin!(completion), mpsc::channel());
    assert!(completion.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let waker = Waker::from(Arc::new(Ring(sender)));
    loop {
        match completion.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => rung.recv_timeout(Duration::from_secs(60)).expect("the task was never woken"),
        }
    }
}

#[test]
fn a_future_is_woken_by_completion_and_by_a_fault() -> Result<()> {
    let rig = Rig::new(4);
    let (blas, mut x) = (&rig.blas, Vector::from_slice(&rig.blas, &[1.0f32])?);
    (0..50).try_for_each(|_| blas.scal(2.0, &mut x))?;
    let event = blas.record_event()?;
    await_pending(event.clone().into_future())?;
    assert!(event.is_reached()?);

    (0..50).try_for_each(|_| blas.scal(2.0, &mut x))?;
    // SAFETY: the emulator checks each address, and stops at this one without touching it.
    blas.scal(2.0, unsafe { VectorMut::<f32>::from_raw_parts(&rig.device, std::ptr::dangling_mut(), 1, 1) }?)?;
    refused(await_pending(blas.completion()), ErrorKind::Device);
    refused(x.to_vec(blas), ErrorKind::Device);
    Ok(())
}

#[test]
fn a_handle_that_outlives_its_dry_run_is_refused() -> Result<()> {
    on_both(|blas| {
        let (mut x, mut escaped) = (Vector::from_slice(blas, &[1.0f32])?, Vec::new());
        let graph = blas.capture(|blas| blas.scal(2.0, &mut x))?;
        for outcome in [Ok(()), Err(Error::new(ErrorKind::Unsupported, "on purpose"))] {
            let run = blas.precompile(|blas| {
                escaped.push(blas.clone());
                outcome.clone()
            });
            assert_eq!(run.is_ok(), outcome.is_ok());
        }
        for dry in escaped {
            let upload = dry.upload(VectorRef::from_slice(&[5.0]), &mut x);
            for outcome in [upload, dry.scal(2.0, &mut x), dry.dot(&x, &x).map(drop), dry.replay(&graph)] {
                assert!(refused(outcome, ErrorKind::InvalidArgument).ends_with("the handle's dry run is over"));
            }
        }
        assert_eq!(x.to_vec(blas)?, [1.0]);
        Ok(())
    })
}

#[test]
fn precompiling_runs_nothing_and_leaves_nothing_to_compile() -> Result<()> {
    let rig = Rig::new(5);
    let (a, mut b) = (Matrix::from_row_major(&rig.blas, 2, 2, &[1.0f32; 4])?, Matrix::zeros(&rig.blas, 2, 2)?);
    let mut work = |blas: &Handle| {
        blas.axpy(1.0, &a, &mut b)?;
        blas.trmm(Side::Left, 1.0, a.lower(), &mut b)?;
        blas.sum(b.elements())
    };
    let mut names = rig.blas.explain(&mut work)?;
    assert_eq!(internal::compiled_kernels(&rig.device), 0);
    assert_eq!(rig.blas.precompile(&mut work)?, names);
    assert_eq!(rig.driver.calls(Operation::Launch), 0);

    names.sort();
    names.dedup();
    assert_eq!(internal::compiled_kernels(&rig.device), names.len());
    assert_eq!(work(&rig.handle())?, 6.0);
    assert_eq!((internal::compiled_kernels(&rig.device), rig.driver.executed_kernels()), (names.len(), names));
    Ok(())
}

#[test]
fn a_packed_output_that_no_kernel_takes_is_refused() -> warpblas::Result<()> {
    use warpblas::{ErrorKind, Matrix, Triangle, Vector, f16};
    crate::rig::on_both(|blas| {
        let mut storage = Vector::<f16>::zeros(blas, 64 * 65 / 2)?;
        for depth in [1, 2] {
            let (a, c) = (Matrix::zeros(blas, 64, depth)?, storage.view_mut().as_packed(64, Triangle::Lower)?);
            crate::rig::refused(blas.syrk(1.0, &a, 0.0, c), ErrorKind::Unsupported);
        }
        Ok(())
    })
}
