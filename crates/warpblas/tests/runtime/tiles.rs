//! What the tile runtime moves, reports and refuses. The conformance suite judges its results.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use warpblas::internal::driver::Driver;
use warpblas::internal::driver::emulated::Operation;
use warpblas::tiles::{Report, Runtime, Scope, Tiled};
use warpblas::*;

use crate::rig::{Rig, cpu, integers, refused};

const ORDER: usize = 12;
const SQUARE: Layout = Layout::col_major(ORDER, ORDER);
const BYTES: u64 = 4 * (ORDER * ORDER) as u64;

type Three<'scope> = [Tiled<'scope, f32>; 3];

fn on(rig: &Rig) -> Runtime {
    Runtime::on([rig.device.clone()]).with_tile_size(4)
}

/// Runs `calls` on an input and two outputs of 3x3 tiles, and gives the outputs too.
fn with_three(
    runtime: &Runtime,
    calls: impl FnOnce(&Scope<'_>, Three<'_>) -> Result<()>,
) -> (Result<Report>, [Vec<f32>; 2]) {
    let [a, mut b, mut c] = [0, 1, 2].map(|salt| integers(ORDER * ORDER, salt));
    let outcome = runtime.scope(|scope| {
        let a = scope.input("a", MatrixRef::from_slice(&a, SQUARE)?)?;
        let b = scope.output("b", MatrixMut::from_slice(&mut b, SQUARE)?)?;
        calls(scope, [a, b, scope.output("c", MatrixMut::from_slice(&mut c, SQUARE)?)?])
    });
    (outcome, [b, c])
}

#[test]
fn tiles_stay_between_calls_and_those_that_are_overwritten_are_never_uploaded() -> Result<()> {
    let rig = Rig::new(1);
    let (report, _) = with_three(&on(&rig), |scope, [a, b, c]| {
        scope.gemm(1.0, a, a.t(), 0.0, b)?;
        scope.zero(c)?;
        scope.gemm(1.0, b, a, 1.0, c)?;
        scope.axpy(1.0, c, b)
    });
    let counts = report?.total();
    assert_eq!((counts.tasks, counts.bytes_uploaded, counts.bytes_downloaded), (72, BYTES, 2 * BYTES));
    assert_eq!((counts.cache_misses, counts.cache_hits), (9, 9 * 3 + 6 * 3 + 18 + 27 * 3 + 18 - 9));
    rig.finish();
    Ok(())
}

#[test]
fn a_product_with_a_on_the_host_and_b_and_c_on_the_device_moves_only_a() -> Result<()> {
    let (rig, cpu) = (Rig::new(2), cpu());
    let [a, b] = [0, 1].map(|salt| integers(ORDER * ORDER, salt));
    let (a, b_on_host) = (MatrixRef::from_slice(&a, SQUARE)?, MatrixRef::from_slice(&b, SQUARE)?);
    let (mut b, mut c) = (Matrix::from_view(&rig.blas, b_on_host)?, Matrix::zeros(&rig.blas, ORDER, ORDER)?);
    // Queued, and not yet run when the scope starts.
    rig.blas.scal(2.0, &mut b)?;
    let report = on(&rig)
        .scope(|scope| scope.gemm(0.5, scope.input("a", a)?, scope.input("b", &b)?, 1.0, scope.output("c", &mut c)?))?;
    assert_eq!((report.total().bytes_uploaded, report.total().bytes_downloaded), (BYTES, 0));
    let mut expected = Matrix::zeros(&cpu, ORDER, ORDER)?;
    cpu.gemm(1.0, a, b_on_host, 0.0, &mut expected)?;
    assert_eq!(c.to_col_major(&rig.blas)?, expected.to_col_major(&cpu)?);
    Ok(())
}

#[test]
fn large_tiles_are_staged_in_parts_and_only_their_triangle_is_written() -> Result<()> {
    const ORDER: usize = 1101;
    let (worker, other) = (Rig::new(3), Rig::new(4));
    let before: Vec<f32> = (0..ORDER * ORDER).map(|index| index as f32).collect();
    for (triangle, blas) in [(Triangle::Lower, cpu()), (Triangle::Upper, cpu()), (Triangle::Upper, other.blas.clone())]
    {
        let mut x = Matrix::from_col_major(&blas, ORDER, ORDER, &before)?;
        let runtime = Runtime::on([if blas.device().is_cpu() { worker.device.clone() } else { Device::cpu() }]);
        let runtime = runtime.with_tile_size(ORDER).with_memory(40 << 20);
        runtime.scope(|scope| scope.scal(2.0, scope.output("x", x.view_mut().triangle(triangle))?))?;
        let is_stored = |row, col| row == col || (row > col) == (triangle == Triangle::Lower);
        let expected =
            (0..before.len()).map(|at| before[at] * if is_stored(at % ORDER, at / ORDER) { 2.0 } else { 1.0 });
        assert!(x.to_col_major(&blas)?.into_iter().eq(expected));
    }
    Ok(())
}

#[test]
fn pinned_tiles_that_adjoin_cross_the_bus_in_one_copy() -> Result<()> {
    // Eight tiles and a bit to a side, so that the stacks, of up to eight, meet the diagonal and a short edge.
    const ORDER: usize = 34;
    let (rig, before) = (Rig::new(14), integers(ORDER * ORDER, 0));
    let mut x = Vector::zeros_in(&rig.blas, before.len(), MemoryKind::Pinned)?;
    rig.blas.upload(VectorRef::from_slice(&before), &mut x)?;
    let (mut expected, mut has_stacked) = (before, false);
    // Loads are stacked only while they wait, which is a matter of timing.
    for _ in 0..50 {
        let lower = x.view_mut().as_matrix(Layout::col_major(ORDER, ORDER))?.lower();
        let report = on(&rig).with_timeline().scope(|scope| scope.scal(-1.0, scope.output("x", lower)?))?;
        (0..ORDER * ORDER).filter(|at| at % ORDER >= at / ORDER).for_each(|at| expected[at] *= -1.0);
        assert_eq!(x.to_vec(&rig.blas)?, expected);

        let mut json = Vec::new();
        report.write_timeline(&mut json).unwrap();
        let trace: serde_json::Value = serde_json::from_slice(&json).unwrap();
        let loads: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().filter(|e| e["name"] == "load").collect();
        assert_eq!(loads.len(), 45);
        has_stacked = loads.windows(2).any(|two| ["tid", "ts"].iter().all(|key| two[0][key] == two[1][key]));
        if has_stacked {
            break;
        }
    }
    assert!(has_stacked);
    Ok(())
}

#[test]
fn workers_share_the_work_and_a_device_that_is_switched_off_gets_none() -> Result<()> {
    let rigs = [Rig::new(5), Rig::new(6)];
    let mut runtime = Runtime::on(rigs.iter().map(|rig| rig.device.clone())).with_tile_size(4);
    let tasks = |runtime: &Runtime| -> Result<Vec<(bool, u64)>> {
        let report = with_three(runtime, |scope, [a, b, c]| scope.gemm(1.0, a, b, 1.0, c)).0?;
        Ok(report.workers().map(|(device, counts)| (device.is_cpu(), counts.tasks)).collect())
    };
    // No task ends while the others are placed, so each worker is seen to be busy.
    let (gate, queued) = (Mutex::new(()), AtomicUsize::new(0));
    let closed = Mutex::new(Some(gate.lock().unwrap()));
    let report = std::thread::scope(|threads| {
        let work = threads.spawn(|| {
            runtime.scope(|scope| {
                let body = |blas: &Handle, _: [MatrixRef<'_, f32>; 0], _: [MatrixMut<'_, f32>; 0]| {
                    queued.fetch_or(1 << usize::from(blas.device() == &rigs[1].device), Ordering::Relaxed);
                    drop(gate.lock());
                    Ok(())
                };
                (0..8).try_for_each(|_| scope.task("wait", [], [], body))
            })
        });
        let start = std::time::Instant::now();
        while queued.load(Ordering::Relaxed) != 3 && start.elapsed().as_secs() < 60 {
            std::thread::yield_now();
        }
        closed.lock().unwrap().take();
        work.join().unwrap()
    })?;
    assert!(report.workers().all(|(_, counts)| counts.tasks > 0));

    runtime.set_enabled(&rigs[0].device, false);
    let launches = rigs[0].driver.calls(Operation::Launch);
    assert_eq!(tasks(&runtime)?, [(false, 27)]);
    runtime.set_enabled(&rigs[1].device, false);
    assert_eq!(tasks(&runtime)?, [(true, 27)]);
    assert_eq!(rigs[0].driver.calls(Operation::Launch), launches);
    runtime.set_enabled(&rigs[0].device, true);
    assert_eq!(runtime.devices(), [rigs[0].device.clone()]);
    Ok(())
}

#[test]
fn a_refused_call_changes_nothing_and_those_before_it_are_completed() {
    let runtime = Runtime::on([]).with_tile_size(4);
    let check = |kind, text: &str, call: &dyn Fn(&Scope<'_>, Three<'_>) -> Result<()>| {
        let (outcome, [b, c]) = with_three(&runtime, |scope, all| scope.zero(all[1]).and_then(|()| call(scope, all)));
        assert_eq!(refused(outcome, kind), text);
        assert_eq!((b, c), (vec![0.0; ORDER * ORDER], integers(ORDER * ORDER, 2)));
    };
    let text = "gemm: a is 12x8 and b is 12x12; a's columns must equal b's rows";
    check(ErrorKind::ShapeMismatch, text, &|scope, [a, b, c]| scope.gemm(1.0, a.tiles(.., ..2)?, b, 0.0, c));
    let text = "trsm: a is 8x8 and b is 12x12; a's order must equal b's columns";
    check(ErrorKind::ShapeMismatch, text, &|scope, [a, _, c]| {
        scope.trsm(Side::Right, 1.0, a.tiles(1.., 1..)?.lower(), c)
    });
    let text = "copy: x must store every element that y does";
    check(ErrorKind::ShapeMismatch, text, &|scope, [a, _, c]| scope.copy(a.lower(), c.upper()));
    let text = "axpy: y is written, and shares a tile of c with x";
    check(ErrorKind::Overlap, text, &|scope, [_, _, c]| scope.axpy(1.0, c.tiles(..1, ..)?.t(), c.tiles(.., 2..)?));
    let text = "scal: x is written, but a was lent as an input";
    check(ErrorKind::InvalidArgument, text, &|scope, [a, ..]| scope.scal(1.0, a));
    let text = "zero: x is written, so it cannot be conjugated or have a unit diagonal";
    check(ErrorKind::InvalidArgument, text, &|scope, [_, _, c]| scope.zero(c.lower().unit_diagonal()));
    let text = "counting in tiles, rows 3..4 do not lie in a 3x3 view";
    check(ErrorKind::OutOfBounds, text, &|scope, [_, _, c]| scope.zero(c.tile(3, 0)?));
    let text = "mine: a tile to write has 3x3 tiles; it must be one";
    check(ErrorKind::ShapeMismatch, text, &|scope, [_, _, c]| scope.task("mine", [], [c], |_, _, _| Ok(())));
    check(ErrorKind::InvalidArgument, "zero: x is another scope's", &|_, [_, _, c]| {
        runtime.scope(|inner| inner.zero(c)).map(drop)
    });
    refused(runtime.with_tile_size(0).scope(|_| Ok(())), ErrorKind::InvalidArgument);
}

#[test]
fn a_budget_that_is_too_small_is_refused_with_the_size_that_is_enough() {
    let rig = Rig::new(7);
    let run = |bytes| with_three(&on(&rig).with_memory(bytes), |scope, [a, b, c]| scope.gemm(1.0, a, b, 1.0, c)).0;
    let text = refused(run(1000), ErrorKind::OutOfMemory);
    assert_eq!(text, "gemm: the memory budget of emu:sm90 is too small for one task; 67584 bytes are needed");
    refused(run(67583), ErrorKind::OutOfMemory);
    assert_eq!(rig.driver.calls(Operation::Allocation), 0);
    assert_eq!(run(67584).unwrap().total().peak_bytes, 67584);
    let sizes = [usize::MAX, 4 << 30, 1 << 30, 1].map(|bytes| Runtime::on([]).with_memory(bytes).tile_size());
    assert_eq!(sizes, [2048, 2048, 1024, 32]);
}

#[test]
fn a_device_with_less_memory_than_the_budget_still_finishes() {
    let (rig, product) =
        (Rig::with_memory(8, 4096), |scope: &Scope<'_>, [a, b, c]: Three<'_>| scope.gemm(1.0, a, b, 1.0, c));
    let (report, outputs) = with_three(&on(&rig).with_memory(1 << 30), product);
    assert!(report.unwrap().total().cache_misses > 27);
    assert_eq!(outputs, with_three(&Runtime::on([]), product).1);
    rig.finish();
}

#[test]
fn a_limit_below_the_budget_leaves_room_for_workspace_and_staging() {
    let (rig, multiply) =
        (Rig::new(12), |scope: &Scope<'_>, [a, b, _]: Three<'_>| scope.trmm(Side::Left, 1.0, a.lower(), b));
    rig.device.set_memory_limit(Some(6 << 10));
    let (report, outputs) = with_three(&on(&rig).with_memory(1 << 30), multiply);
    assert_eq!((report.map(drop), outputs), (Ok(()), with_three(&Runtime::on([]), multiply).1));
    rig.finish();
}

#[test]
fn the_slots_of_one_scope_do_not_add_to_the_budget_of_the_next() -> Result<()> {
    fn double<T: Real>(runtime: &Runtime) -> Result<Report> {
        let mut x = vec![T::default(); 192 * 192];
        let x = MatrixMut::from_slice(&mut x, Layout::col_major(192, 192))?;
        runtime.scope(|scope| scope.scal(T::from_c64(2.0.into()), scope.output("x", x)?))
    }
    let rig = Rig::new(13);
    let runtime = on(&rig).with_tile_size(32).with_memory(320 << 10);
    double::<f64>(&runtime).and_then(|_| double::<f32>(&runtime))?;
    assert!((64 << 20) - rig.driver.free_bytes()? <= 320 << 10);
    Ok(())
}

#[test]
fn a_failed_task_ends_the_scope_with_the_outputs_that_are_incomplete() {
    let rig = Rig::new(9);
    let (outcome, [b, _]) = with_three(&on(&rig), |scope, [a, b, c]| {
        scope.copy(a, b)?;
        scope.wait()?;
        scope.task("mine", [], [c.tile(0, 0)?], |blas, _, [c]| {
            blas.gemm(1.0, &Matrix::zeros(blas, 1, 1)?, &Matrix::zeros(blas, 1, 1)?, 0.0, c)
        })?;
        refused(scope.wait(), ErrorKind::ShapeMismatch);
        scope.zero(c)
    });
    let text = "emu:sm90: mine: gemm: a is 1x1 and b is 1x1, so c must be 1x1, not 4x4; incomplete outputs: c";
    assert_eq!((refused(outcome, ErrorKind::ShapeMismatch), b), (text.into(), integers(ORDER * ORDER, 0)));
    rig.finish();
}

#[test]
fn a_device_that_dies_ends_the_scope_whatever_the_others_wait_for() {
    for seed in 0..8 {
        let rigs = [Rig::new(seed), Rig::new(seed + 1)];
        let runtime = Runtime::on(rigs.iter().map(|rig| rig.device.clone())).with_tile_size(4).with_memory(68 << 10);
        let (outcome, _) = with_three(&internal::shuffling(runtime, seed), |scope, [a, b, c]| {
            scope.axpy(1.0, a, b)?;
            scope.task("fault", [], [b.tile(1, 1)?], |blas, _, _| {
                // SAFETY: the emulator checks every address, and stops for good at this one.
                blas.scal(2.0, unsafe { MatrixMut::from_raw_parts(blas.device(), 256 as *mut f32, SQUARE) }?)
            })?;
            scope.gemm(1.0, a, b, 1.0, c)
        });
        assert!(refused(outcome, ErrorKind::Device).ends_with("incomplete outputs: b, c"));
        assert!(rigs.iter().all(|rig| rig.device.memory_usage().in_use == 0));
    }
}

#[test]
fn a_panic_in_a_task_or_among_the_calls_goes_on_once_the_work_has_stopped() {
    let rig = Rig::new(10);
    for is_in_task in [true, false] {
        let run = || {
            with_three(&on(&rig), |scope, [a, b, c]| {
                scope.axpy(1.0, a, b)?;
                scope.task("mine", [], [c.tile(1, 1)?], |_, _, _| std::panic::resume_unwind(Box::new(true)))?;
                if is_in_task { Ok(()) } else { std::panic::resume_unwind(Box::new(false)) }
            })
        };
        assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&is_in_task));
    }
    rig.finish();
}

#[test]
fn a_task_may_leave_work_on_a_stream_of_its_own() {
    for seed in 0..4 {
        let (outcome, [b, _]) = with_three(&on(&Rig::new(seed)), |scope, [_, b, _]| {
            scope.task("mine", [], [b.tile(0, 0)?], |blas, _, [b]| Handle::new(blas.device())?.scal(0.0, b))
        });
        assert_eq!((outcome.map(drop), &b[..4]), (Ok(()), &[0.0; 4][..]));
    }
}

#[test]
fn progress_rises_to_one_and_the_timeline_has_every_task_and_copy() -> Result<()> {
    let (rig, fractions) = (Rig::new(11), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&fractions);
    let runtime =
        on(&rig).with_timeline().with_progress(move |progress| seen.lock().unwrap().push(progress.fraction()));
    let (report, _) = with_three(&runtime, |scope, [a, b, c]| {
        scope.copy(a, b)?;
        scope.task("a \"name\"\n", [], [c.tile(1, 2)?], |_, _, _| Ok(()))
    });
    let fractions = fractions.lock().unwrap();
    assert!(fractions.is_sorted() && fractions[0] > 0.0 && fractions.last() == Some(&1.0), "{fractions:?}");

    let mut json = Vec::new();
    report?.write_timeline(&mut json).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let spans = |name: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |e| e["name"] == name);
    assert_eq!(["load", "copy", "store"].map(|name| spans(name).count()), [10, 9, 10]);
    assert!(spans("copy").all(|span| span["ph"] == "X" && span["dur"].as_f64() > Some(0.0)));
    assert_eq!(spans("a \"name\"\n").next().unwrap()["args"]["tile"], "c(1, 2)");
    assert!(on(&rig).scope(|_| Ok(()))?.write_timeline(Vec::new()).is_err());
    Ok(())
}

/// The scheduler runs on the scope's thread, so that thread's own processor time measures it on a busy machine too.
#[cfg(target_os = "linux")]
#[test]
fn ten_times_the_tasks_take_ten_times_the_scheduling_and_no_more_room() -> Result<()> {
    let thread_seconds = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
        time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
    };
    let runtime = Runtime::on([Device::cpu(), Device::cpu()]).with_tile_size(1).with_memory(64 << 10);
    let run = |depth: usize| {
        let (a, mut c, start) = (vec![1.0f32; 20 * depth], [0.0; 400], thread_seconds());
        let report = runtime.scope(|scope| {
            let a = scope.input("a", MatrixRef::from_slice(&a, Layout::col_major(20, depth))?)?;
            scope.gemm(
                1.0,
                a,
                a.t(),
                0.0,
                scope.output("c", MatrixMut::from_slice(&mut c, Layout::col_major(20, 20))?)?,
            )
        })?;
        assert_eq!((c, report.total().tasks), ([depth as f32; 400], 400 * depth as u64));
        assert!(internal::most_tasks_held(&report) <= 4096 + 2 * 256);
        Ok::<_, Error>(thread_seconds() - start)
    };
    // Quadratic time would give 100. A second and third try keep a rare disturbance from deciding.
    let mut ratios = Vec::new();
    while ratios.len() < 3 && ratios.last().is_none_or(|&ratio| ratio > 20.0) {
        ratios.push(run(150)? / run(15)?);
    }
    assert!(ratios.last() <= Some(&20.0), "{ratios:?}");
    Ok(())
}

#[test]
fn a_singular_matrix_is_factored_whole_and_its_solve_changes_nothing() -> Result<()> {
    let (rig, mut a) = (Rig::new(1), integers(ORDER * ORDER, 5));
    // A triangle with its rows reversed. Two of its panels have a zero on the diagonal.
    for (col, column) in a.chunks_mut(ORDER).enumerate() {
        column[col..].fill(0.0);
        column[col] = if [5, 9].contains(&col) { 0.0 } else { 2.0 };
        column.reverse();
    }
    let (mut expected, mut swaps) = (a.clone(), [0; ORDER]);
    let resident = cpu().lu(MatrixMut::from_slice(&mut expected, SQUARE)?, VectorMut::from_slice(&mut swaps));
    let (mut pivots, mut b) = ([0; ORDER], integers(ORDER, 1));
    let outcome = on(&rig).scope(|scope| {
        let a = scope.output("a", MatrixMut::from_slice(&mut a, SQUARE)?)?;
        let pivots = scope.output("pivots", VectorMut::from_slice(&mut pivots))?;
        scope.lu(a, pivots)?;
        scope.lu_solve(Transpose::No, a, pivots, scope.output("b", VectorMut::from_slice(&mut b))?)
    });
    let kind = ErrorKind::Singular { column: 5 };
    assert_eq!(refused(outcome, kind), refused(resident, kind) + "; incomplete outputs: b");
    assert_eq!((pivots, b), (swaps, integers(ORDER, 1)));
    assert!(a.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-4));
    rig.finish();
    Ok(())
}
