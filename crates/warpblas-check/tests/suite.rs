//! The whole suite on each device.

use std::sync::LazyLock;

use warpblas::internal::driver::emulated::{Architecture, Config};
use warpblas::internal::emulated_device;
use warpblas::{Device, Engine};
use warpblas_check::{Options, Report, cases, run};

/// A quick run, which still reaches every kernel: the run on Hopper forces nearly all of Ampere's too.
static AMPERE: LazyLock<Report> = LazyLock::new(|| suite("emu:sm80", Options { quick: true, ..Options::default() }));
static HOPPER: LazyLock<Report> = LazyLock::new(|| suite("emu:sm90", Options::default()));

fn suite(device: &str, options: Options) -> Report {
    run(&Device::open(device).unwrap(), &cases(), options, &|_| ()).unwrap()
}

fn assert_passed(report: &Report) {
    let failures: Vec<_> = report.failures().map(|(name, text)| format!("{name}: {text}")).collect();
    assert!(failures.is_empty(), "{}\n\n{report}", failures.join("\n\n"));
}

fn assert_every_kernel_ran(reports: [&Report; 2]) {
    let [mut missed, others] = reports.map(Report::kernels_not_run);
    missed.retain(|name| others.contains(name));
    assert!(missed.is_empty(), "no case ran {}", missed.join(", "));
}

#[test]
fn passes_on_the_cpu() {
    assert_passed(&suite("cpu", Options::default()));
}

#[test]
fn passes_on_an_emulated_ampere() {
    assert_passed(&AMPERE);
}

#[test]
fn passes_on_an_emulated_hopper() {
    assert_passed(&HOPPER);
}

/// Blocks that wait for one another must not count on running together, as on a slice of a GPU or on a busy one.
#[test]
fn passes_with_one_multiprocessor() {
    let config = Config { architecture: Architecture::Sm90, multiprocessors: 1, memory_bytes: 2 << 30, seed: 0 };
    let mut cases = cases();
    cases.retain(|case| ["trsv/f32", "nrm2/f32", "gemm/f32/repacked", "gemm/bf16/hopper"].contains(&case.name()));
    let options = Options { quick: true, ..Options::default() };
    let report = run(&emulated_device(config).0, &cases, options, &|_| ()).unwrap();
    assert_passed(&report);
    assert_eq!(report.to_string(), "4 passed, 0 failed, 0 skipped");
}

#[test]
fn runs_every_kernel() {
    assert_every_kernel_ran([&AMPERE, &HOPPER]);
}

#[test]
fn no_two_cases_have_the_same_name() {
    let (cases, mut names) = (cases(), std::collections::HashSet::new());
    assert_eq!(cases.iter().find(|case| !names.insert(case.name())).map(|case| case.name()), None);
}

/// One engine after the other, since some cases must have the GPU to themselves.
#[test]
#[ignore = "needs a GPU"]
fn passes_on_a_gpu_with_both_engines() {
    for engine in [Engine::Native, Engine::Cublas] {
        let report = suite("cuda", Options { engine, ..Options::default() });
        assert_passed(&report);
        assert!(engine == Engine::Cublas || report.kernels(true).is_superset(&report.kernels(false)));
    }
}
