//! Links `cases.c` with the library, and runs each case in a process of its own.

#![cfg(target_os = "linux")]

use std::os::unix::fs::symlink;
use std::process::Command;

/// The exit status, standard output and standard error of a case. `handlers` is `HANDLERS` in `cases.c`.
fn run(case: &str, device: &str, handlers: u8) -> (Option<i32>, String, String) {
    run_with(case, device, handlers, &[("WARPBLAS_THREADS", "3")])
}

fn run_with(case: &str, device: &str, handlers: u8, variables: &[(&str, &str)]) -> (Option<i32>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let (library, program) = (folder.path().join("libblas.so.3"), folder.path().join("cases"));
    symlink(std::env::current_exe().unwrap().with_file_name("libwarpblas_blas.so"), &library).unwrap();
    let mut compiler = Command::new("cc");
    compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases.c")).arg(format!("-DHANDLERS={handlers}"));
    assert!(compiler.arg(&library).args(["-pthread", "-lm", "-o"]).arg(&program).status().unwrap().success());
    let mut command = Command::new(program);
    // The driver may be on the inherited path.
    let path = format!("{}:{}", folder.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    command.arg(case).env("LD_LIBRARY_PATH", path).env("WARPBLAS_DEVICE", device).env_remove("WARPBLAS_THREADS");
    command.envs(variables.iter().copied());
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// What a case prints, which must succeed without a complaint.
#[track_caller]
fn passes(case: &str, device: &str, handlers: u8) -> String {
    let (status, printed, complaint) = run(case, device, handlers);
    assert_eq!((status, complaint.as_str()), (Some(0), ""), "{case} on {device}");
    printed
}

/// The one line with which the library ends a case.
#[track_caller]
fn is_ended(case: &str, device: &str) -> String {
    let (status, _, complaint) = run(case, device, 0);
    assert_eq!((status, complaint.lines().count()), (Some(1), 1), "{complaint}");
    complaint
}

fn edges_hold(device: &str) {
    for case in ["zero_coefficients", "increments", "one_vector_twice", "extensions", "rotations", "pivots", "by_tiles"]
    {
        passes(case, device, 0);
    }
    passes("misaligned", device, 0);
    passes("little_stack", device, 0);
}

fn a_forked_child_is_ended(device: &str) {
    let (status, _, complaint) = run("fork_after_gpu", device, 0);
    assert_eq!((status, complaint.lines().count()), (Some(0), 1), "{complaint}");
    assert!(complaint.contains("forked child"), "{complaint}");
}

#[test]
fn edges_hold_on_the_cpu() {
    edges_hold("cpu");
    passes("shifts", "cpu", 0);
    passes("edges_of_reductions", "cpu", 0);
}

#[test]
#[cfg(feature = "emulator")]
fn an_emulated_gpu_keeps_the_edges_and_is_not_inherited() {
    edges_hold("emu:sm90");
    a_forked_child_is_ended("emu:sm90");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_keeps_the_edges_serves_threads_and_is_not_inherited() {
    edges_hold("cuda");
    passes("threads", "cuda", 0);
    assert_eq!(passes("exit_handler", "cuda", 0), "done\n");
    a_forked_child_is_ended("cuda");
}

#[test]
fn many_threads_call_at_once() {
    passes("threads", "", 0);
}

#[test]
fn a_forked_child_gets_a_pool_of_its_own() {
    passes("forks", "cpu", 0);
}

#[test]
fn an_exit_handler_can_multiply() {
    assert_eq!(passes("exit_handler", "cpu", 0), "done\n");
}

#[test]
fn the_caller_does_the_work_if_threads_cannot_start() {
    passes("no_room_for_threads", "cpu", 0);
}

#[test]
fn a_lack_of_memory_ends_the_program_with_a_message() {
    assert!(is_ended("no_memory", "cpu").starts_with("warpblas: dtbmv failed: trmv: the host has no room"));
}

#[test]
fn products_live_within_a_limit_on_address_space() {
    for case in ["tight_memory", "memory_for_some_threads"] {
        assert_eq!(run_with(case, "cpu", 0, &[("WARPBLAS_THREADS", "128")]), (Some(0), String::new(), String::new()));
    }
}

#[test]
fn a_child_that_is_forked_during_the_first_call_can_call() {
    passes("forks_beside_first_calls", "", 0);
}

#[test]
fn every_thread_has_the_callers_floating_point_environment_and_none_of_its_signals() {
    passes("floating_point_environment", "cpu", 0);
    passes("signals", "cpu", 0);
}

#[test]
fn the_program_and_its_environment_limit_the_threads() {
    let counts = |variables: &[_]| run_with("count_threads", "cpu", 0, variables).1;
    assert_eq!(counts(&[("OMP_NUM_THREADS", "1")]), "1 1");
    assert_eq!(counts(&[("OMP_NUM_THREADS", "5,2")]), "5 5");
    assert_eq!(counts(&[("OMP_NUM_THREADS", "1"), ("WARPBLAS_THREADS", "3")]), "3 3");
    assert_eq!(passes("limit_threads", "cpu", 0), "1 13 3");
}

#[test]
fn the_summary_counts_small_large_and_illegal_calls() {
    let summary = |case| run_with(case, "cpu", 1, &[("WARPBLAS_LOG", "summary")]).2;
    assert!(summary("shifts").starts_with("warpblas: BLAS calls of cases ("));
    assert!(summary("threads").ends_with("\nwarpblas:   cblas_dgemm: 80 served, 0 forwarded, 0 refused\n"));
    assert!(summary("bad_arguments").ends_with("\nwarpblas:   dgemv_: 0 served, 0 forwarded, 1 refused\n"));
}

#[test]
fn a_bad_argument_of_lapacks_is_reported_and_the_program_goes_on() {
    let told = "warpblas: argument 4 of DGETRF has an illegal value\n";
    assert_eq!(run("bad_argument_of_lapack", "cpu", 0), (Some(0), "returned\n".into(), told.into()));
}

#[test]
fn a_missing_device_ends_the_program_with_a_message() {
    for device in ["cuda:99", "abacus"] {
        assert!(is_ended("multiply_small", device).starts_with(&format!("warpblas: WARPBLAS_DEVICE={device}: ")));
    }
}

#[test]
fn a_bad_argument_reaches_the_programs_handler_or_ends_it() {
    assert_eq!(is_ended("bad_arguments", "cpu"), "warpblas: argument 3 of DGEMV has an illegal value\n");
    assert_eq!(passes("bad_arguments", "cpu", 1), "[DGEMV ] 3\n[cblas_dgemm] 9\n[cblas_dgemm] 1\n");
    assert_eq!(passes("bad_arguments", "cpu", 2), "[DGEMV ] 3\n{cblas_dgemm} 9\n{cblas_dgemm} 1\n");
}
