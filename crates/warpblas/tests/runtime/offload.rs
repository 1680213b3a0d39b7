//! Which calls of the C library reach the tile runtime, and what becomes of them when it fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use warpblas::c_support::{Offload, Rule, offloading};
use warpblas::internal::driver::emulated::Operation;
use warpblas::tiles::Runtime;
use warpblas::*;

use crate::rig::{Rig, cpu, integers, refused};

const ORDER: usize = 40;
const SQUARE: Layout = Layout::col_major(ORDER, ORDER);

/// A CPU handle for which a large call would save a second, and how often it has opened `device`.
fn offloading_to(device: &Device, opening: f64) -> (Handle, Arc<AtomicUsize>) {
    let (device, openings) = (device.clone(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&openings);
    let open = Box::new(move || {
        count.fetch_add(1, Ordering::Relaxed);
        Ok(Runtime::on([device.clone()]).with_tile_size(24))
    });
    let rule = Rule { saving: |call, _| if call.operations > 50e3 { 1.0 } else { -1.0 }, opening, open };
    (offloading(cpu(), Box::leak(Box::new(Offload::new(rule)))), openings)
}

type Routine<'a> = &'a dyn Fn(&Handle, MatrixRef<'_, f32>, MatrixMut<'_, f32>) -> Result<()>;

fn output(blas: &Handle, routine: Routine<'_>) -> Result<Vec<f32>> {
    let (a, mut c) = (integers(ORDER * ORDER, 1), integers(ORDER * ORDER, 2));
    routine(blas, MatrixRef::from_slice(&a, SQUARE)?, MatrixMut::from_slice(&mut c, SQUARE)?).map(|()| c)
}

#[test]
fn a_gpu_is_opened_only_once_large_calls_would_have_repaid_that() -> Result<()> {
    let rig = Rig::new(1);
    let (blas, openings) = offloading_to(&rig.device, 2.5);
    for _ in 0..10 {
        output(&blas, &|blas, a, c| blas.gemm(1.0, a.block(.., ..8)?, a.block(..8, ..)?, 1.0, c))?;
    }
    let routines: [Routine<'_>; 7] = [
        &|blas, a, c| blas.gemm(2.0, a, a, 1.0, c),
        &|blas, a, c| blas.gemm(2.0, a, a, 1.0, c),
        &|blas, a, c| blas.gemm(2.0, a, a.t(), 0.0, c),
        &|blas, a, c| blas.syrk(1.0, a.t(), -1.0, c.upper()),
        &|blas, a, c| blas.syr2k(1.0, a, a.t(), 1.0, c.lower()),
        &|blas, a, c| blas.symm(Side::Right, 1.0, a.lower().symmetric(), a, 0.0, c),
        &|blas, a, c| blas.trmm(Side::Right, 2.0, a.upper().unit_diagonal(), c),
    ];
    for (index, routine) in routines.into_iter().enumerate() {
        let launches = rig.driver.calls(Operation::Launch);
        assert_eq!(output(&blas, routine)?, output(&cpu(), routine)?, "{index}");
        assert_eq!(rig.driver.calls(Operation::Launch) > launches, index >= 2, "{index}");
        assert_eq!(openings.load(Ordering::Relaxed), usize::from(index >= 2));
    }
    Ok(())
}

#[test]
fn the_cpu_takes_over_after_a_failure_unless_values_that_it_needs_are_gone() -> Result<()> {
    // The first copy is a load, and the last of them is a store that follows others.
    for (beta, nth, recovers) in [(1.0, 0, true), (0.0, 11, true), (1.0, 15, false)] {
        let (rig, routine) =
            (Rig::new(2), &|blas: &Handle, a: MatrixRef<'_, f32>, c: MatrixMut<'_, f32>| blas.gemm(1.0, a, a, beta, c));
        let ((blas, _), expected) = (offloading_to(&rig.device, 0.0), output(&cpu(), routine)?);
        rig.driver.fail(Operation::Copy, nth, u64::MAX);
        match output(&blas, routine) {
            outcome if recovers => assert_eq!(outcome?, expected),
            outcome => assert!(refused(outcome, ErrorKind::Device).ends_with("incomplete outputs: the output")),
        }
        let copies = rig.driver.calls(Operation::Copy);
        assert!(copies > nth);
        assert_eq!((output(&blas, routine)?, rig.driver.calls(Operation::Copy)), (expected, copies));
    }
    Ok(())
}

#[test]
fn with_no_gpu_the_cpu_does_the_work_and_nothing_is_opened_again() -> Result<()> {
    let ((blas, openings), routine) =
        (offloading_to(&Device::cpu(), 0.0), &|blas: &Handle, a: MatrixRef<'_, f32>, c: MatrixMut<'_, f32>| {
            blas.gemm(1.0, a, a, 1.0, c)
        });
    for _ in 0..2 {
        assert_eq!(output(&blas, routine)?, output(&cpu(), routine)?);
    }
    assert_eq!(openings.load(Ordering::Relaxed), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_forked_child_keeps_to_the_cpu() -> Result<()> {
    let (rig, routine): (_, Routine<'_>) = (Rig::new(3), &|blas, a, c| blas.gemm(1.0, a, a, 1.0, c));
    let ((blas, _), expected) = (offloading_to(&rig.device, 0.0), output(&cpu(), routine)?);
    assert_eq!(output(&blas, routine)?, expected);
    let (launches, mut status) = (rig.driver.calls(Operation::Launch), -1);
    // SAFETY: the child repeats a small product on its one thread, takes no lock that other tests use, and exits.
    unsafe {
        match libc::fork() {
            0 => {
                let is_right = output(&blas, routine) == Ok(expected);
                libc::_exit(i32::from(!is_right || rig.driver.calls(Operation::Launch) != launches))
            }
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert_eq!((status, launches > 0), (0, true));
    Ok(())
}
