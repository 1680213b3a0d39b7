//! Reuse, limits, and each step that is taken when memory runs out.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use warpblas::internal::driver::emulated::Operation;
use warpblas::{BatchMut, BatchRef, ErrorKind, Handle, MathMode, Matrix, Result, Side, Vector};

use crate::rig::{Rig, as_if_large, refused};

const KIB: usize = 1024;

fn bytes(blas: &Handle, bytes: usize) -> Result<Vector<f32>> {
    Vector::zeros(blas, bytes / 4)
}

#[test]
fn a_dropped_buffer_is_reused_on_its_stream_with_no_wait() -> Result<()> {
    let rig = Rig::new(1);
    for len in 900..1000 {
        rig.blas.scal(2.0, &mut Vector::<f32>::zeros(&rig.blas, len)?)?;
    }
    assert_eq!(rig.driver.calls(Operation::Allocation), 1);
    assert!(rig.driver.executed_kernels().is_empty());
    let usage = rig.device.memory_usage();
    assert_eq!((usage.in_use, usage.cached), (0, 4 * KIB));
    rig.device.trim();
    assert_eq!((rig.device.memory_usage().cached, rig.driver.live().bytes), (0, 0));
    Ok(())
}

#[test]
fn the_cache_keeps_to_its_limit() -> Result<()> {
    let rig = Rig::new(2);
    rig.device.set_cache_limit(10 * KIB);
    let buffers = (1..=8).map(|size| bytes(&rig.blas, size * KIB)).collect::<Result<Vec<_>>>()?;
    rig.blas.synchronize()?;
    drop(buffers);
    assert!((1..=10 * KIB).contains(&rig.driver.live().bytes));
    rig.device.set_cache_limit(0);
    let _exact = bytes(&rig.blas, 12)?;
    assert_eq!(rig.driver.live().bytes, 12);
    Ok(())
}

#[test]
fn tables_of_addresses_do_not_pile_up_behind_a_busy_stream() -> Result<()> {
    let rig = Rig::new(3);
    let (blas, one) = (&rig.blas, Matrix::from_row_major(&rig.blas, 1, 1, &[1.0f32])?);
    let mut sums = [Matrix::zeros(blas, 1, 1)?, Matrix::zeros(blas, 1, 1)?];
    for _ in 0..600 {
        let ones = BatchRef::repeat(&one, 2);
        blas.gemm_batched(1.0, ones.clone(), ones, 1.0, BatchMut::from_list(&mut sums)?)?;
        // More work than polling lets the emulator catch up with.
        (0..6).try_for_each(|_| bytes(blas, 4).map(drop))?;
    }
    assert!((200..300).contains(&rig.driver.live().allocations), "{:?}", rig.driver.live());
    assert_eq!(sums[1].to_col_major(blas)?, [600.0]);
    Ok(())
}

#[test]
fn finished_work_is_reclaimed_before_any_is_waited_for() -> Result<()> {
    let rig = Rig::with_memory(4, 1024 * KIB);
    rig.device.set_cache_limit(usize::MAX);
    rig.device.on_out_of_memory(|_| panic!("the hook is the last resort"));
    drop(bytes(&rig.blas, 512 * KIB)?);
    rig.blas.synchronize()?;
    let (busy, mut in_flight) = (rig.handle(), bytes(&rig.blas, KIB)?);
    (0..100).try_for_each(|_| busy.scal(2.0, &mut in_flight))?;
    drop(in_flight);

    let first = bytes(&rig.blas, 768 * KIB)?;
    assert_eq!(rig.device.memory_usage().cached, KIB, "the busy buffer is left alone");
    let second = bytes(&rig.blas, 256 * KIB)?;
    assert_eq!(rig.device.memory_usage().cached, 0, "until nothing else will do");
    drop((first, second, busy));
    rig.finish();
    Ok(())
}

#[test]
fn threads_that_fit_together_never_run_out() {
    let rig = Rig::with_memory(5, 4 * 64 * KIB);
    rig.device.set_cache_limit(0);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let blas = rig.handle();
            scope
                .spawn(move || (0..400).for_each(|round| drop(bytes(&blas, 64 * KIB - 4 * (round + thread)).unwrap())));
        }
    });
    rig.finish();
}

#[test]
fn the_hook_gets_the_size_and_can_make_room() -> Result<()> {
    let rig = Rig::with_memory(6, 1024 * KIB);
    let (ballast, asked) = (Mutex::new(Some(bytes(&rig.blas, 800 * KIB)?)), Arc::new(Mutex::new(Vec::new())));
    let (log, blas) = (Arc::clone(&asked), rig.handle());
    rig.device.on_out_of_memory(move |wanted| {
        log.lock().unwrap().push(wanted);
        // Running out in here must not call the hook again.
        refused(bytes(&blas, 2048 * KIB), ErrorKind::OutOfMemory);
        ballast.lock().unwrap().take();
    });
    assert_eq!(bytes(&rig.blas, 500 * KIB)?.len(), 125 * KIB);
    assert_eq!(*asked.lock().unwrap(), [500 * KIB]);
    rig.device.on_out_of_memory(|_| ());
    rig.finish();
    Ok(())
}

#[test]
fn less_workspace_gives_the_same_bits_and_none_changes_nothing() -> Result<()> {
    const N: usize = 40;
    let rig = Rig::new(7);
    let blas = &as_if_large(&rig.blas.with_math_mode(MathMode::Default));
    let inexact: Vec<f32> = (0..N * N).map(|i| (i as f32).sin()).collect();
    let [a, mut roomy, mut tight] = [(); 3].map(|()| Matrix::from_col_major(blas, N, N, &inexact).unwrap());
    blas.trmm(Side::Left, 1.5, a.upper(), &mut roomy)?;
    let hooks = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&hooks);
    rig.device.on_out_of_memory(move |_| _ = count.fetch_add(1, Ordering::Relaxed));

    let held = rig.device.memory_usage().in_use;
    rig.device.set_memory_limit(Some(held + 100));
    let text = refused(blas.trmm(Side::Left, 1.5, a.upper(), &mut tight), ErrorKind::OutOfMemory);
    assert!(text.starts_with("trmm: ") && text.contains("256 bytes are needed"), "{text}");
    assert_eq!(tight.to_col_major(blas)?, inexact);

    rig.device.set_memory_limit(Some(held + 2 * KIB));
    let launches = rig.driver.calls(Operation::Launch);
    blas.trmm(Side::Left, 1.5, a.upper(), &mut tight)?;
    assert!(rig.driver.calls(Operation::Launch) - launches >= 8);
    assert_eq!(tight.to_col_major(blas)?, roomy.to_col_major(blas)?);
    assert_eq!(hooks.load(Ordering::Relaxed), 2, "once for each call");
    Ok(())
}

#[test]
fn a_limit_is_exact_and_its_error_has_the_sizes() -> Result<()> {
    let rig = Rig::with_memory(8, 64 * KIB);
    rig.device.set_memory_limit(Some(5000));
    let (_first, _second) = (bytes(&rig.blas, 4096)?, bytes(&rig.blas, 904)?);
    assert_eq!(
        refused(bytes(&rig.blas, 4), ErrorKind::OutOfMemory),
        "emu:sm90: out of memory: 4 bytes are needed, and 5000 are in use by warpblas under a limit of 5000; \
         the device has 60536 free"
    );
    rig.device.set_memory_limit(None);
    assert_eq!(bytes(&rig.blas, 4)?.to_vec(&rig.blas)?, [0.0]);
    Ok(())
}
