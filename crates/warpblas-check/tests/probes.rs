//! The probes, as their users see them.

use std::collections::HashSet;
use std::process::Command;

use warpblas::internal::driver::Driver;
use warpblas::internal::driver::emulated::{Architecture, Config, Emulated, Live, Operation};
use warpblas_check::probes;
use warpblas_ptx::ir::Target;

fn emulated(architecture: Architecture) -> Emulated {
    Emulated::new(Config { architecture, multiprocessors: 4, memory_bytes: 4 << 20, seed: 7 })
}

#[test]
fn probes_agree_on_another_seed_and_leave_nothing_behind() {
    for architecture in [Architecture::Sm80, Architecture::Sm90] {
        let (gpu, mut names) = (emulated(architecture), HashSet::new());
        for probe in probes::all().iter().filter(|probe| probe.runs_on(gpu.properties())) {
            assert!(names.insert(probe.name().to_owned()), "two probes are named {}", probe.name());
            let report = probe.compare(&gpu).unwrap_or_else(|error| panic!("{}: {error}", probe.name()));
            assert!(report.ends_with("bit-identical"), "{}: {report}", probe.name());
        }
        assert!(names.contains("probe_shuffle"));
        assert_eq!(names.contains("probe_stmatrix"), architecture == Architecture::Sm90);
        assert_eq!((gpu.executed_kernels().len(), gpu.live()), (names.len(), Live::default()));
    }
}

#[test]
fn a_failing_driver_fails_the_probe() {
    for operation in [Operation::Allocation, Operation::Copy, Operation::Launch] {
        let gpu = emulated(Architecture::Sm80);
        gpu.fail(operation, 0, 1);
        assert!(probes::all()[0].compare(&gpu).unwrap_err().contains("made to fail"));
        assert_eq!(gpu.live(), Live::default());
    }
}

#[test]
#[ignore = "needs ptxas, which PTXAS names"]
fn every_probe_assembles() {
    let (ptxas, folder) =
        (std::env::var("PTXAS").expect("PTXAS names NVIDIA's assembler"), tempfile::tempdir().unwrap());
    let (source, binary) = (folder.path().join("probe.ptx"), folder.path().join("probe.cubin"));
    for probe in probes::all() {
        let kernel = probe.kernel();
        std::fs::write(&source, warpblas_ptx::print(&kernel)).unwrap();
        let architectures = match kernel.header.target {
            Target::Sm75 => &["sm_75", "sm_90"][..],
            Target::Sm80 => &["sm_80", "sm_90"],
            Target::Sm90a => &["sm_90a"],
        };
        for architecture in architectures {
            let output = Command::new(&ptxas).args(["-arch", architecture, "-o"]).args([&binary, &source]).output();
            let output = output.expect("PTXAS names a program");
            let report = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && report.is_empty(), "{} on {architecture}: {report}", probe.name());
        }
    }
}
