//! Assembles every kernel with NVIDIA's ptxas, which needs no GPU.
//!
//! `PTXAS` names the program, and `KERNELS`, if set, a part of the names to try. `OLDEST_PTXAS` names that
//! of CUDA 12.0, which compiles as the oldest driver that we support does.

use std::collections::HashSet;
use std::process::Command;

use rayon::prelude::*;
use warpblas_kernels::Variant;
use warpblas_ptx::ir::Target;

/// The oldest architecture that a kernel is for, and those that it is tuned or tested on.
fn architectures(target: Target) -> &'static [&'static str] {
    match target {
        Target::Sm75 => &["sm_75", "sm_80", "sm_90"],
        Target::Sm80 => &["sm_80", "sm_90"],
        Target::Sm90a => &["sm_90a"],
    }
}

/// On its usual architectures; or on `only` these, and then unoptimised, as they just have to accept it.
fn faults(variant: Variant, ptxas: &str, only: &[&str], minds_spills: bool) -> Vec<String> {
    let (kernel, folder) = (variant.build(), tempfile::tempdir().unwrap());
    let source = folder.path().join("kernel.ptx");
    // The oldest drivers get no kernel that starts early.
    let is_new = std::env::var("OLDEST_PTXAS").ok().is_none_or(|oldest| oldest != ptxas);
    let fault = |architecture: &&str| {
        let print = if architecture.starts_with("sm_90") && is_new {
            warpblas_ptx::print_for_early_start
        } else {
            warpblas_ptx::print
        };
        std::fs::write(&source, print(&kernel)).unwrap();
        let mut command = Command::new(ptxas);
        command.args(["-v", "-arch", architecture, "-o"]).arg(folder.path().join("kernel.cubin")).arg(&source);
        let output = command.arg(if only.is_empty() { "-O3" } else { "-O0" }).output().expect("PTXAS names a program");
        let report = String::from_utf8_lossy(&output.stderr);
        println!("{architecture} {}: {}", variant.name(), report.lines().find(|l| l.contains("Used")).unwrap_or(""));
        let spills = minds_spills && !report.contains(" 0 bytes spill stores");
        // The C75xx notes say that wgmma was serialised or that setmaxnreg was ignored.
        let slowed = report.contains("(C75") || report.contains("Performance Loss");
        (!output.status.success() || spills || slowed)
            .then(|| format!("{} on {architecture}:\n{report}", variant.name()))
    };
    if only.is_empty() { architectures(kernel.header.target) } else { only }.iter().filter_map(fault).collect()
}

#[test]
#[ignore = "needs ptxas; scripts/test.sh installs it and runs this"]
fn every_kernel_assembles_without_spills_or_serialised_wgmma() {
    let ptxas = std::env::var("PTXAS").expect("PTXAS names NVIDIA's assembler");
    let part = std::env::var("KERNELS").unwrap_or_default();
    let variants: Vec<_> = Variant::all().into_iter().filter(|variant| variant.name().contains(&part)).collect();
    assert!(!variants.is_empty(), "no kernel's name contains {part}");
    let faults: Vec<String> =
        variants.into_par_iter().flat_map(|variant| faults(variant, &ptxas, &[], variant.is_tuned())).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs ptxas; scripts/test.sh installs it and runs this"]
fn the_oldest_compiler_assembles_hoppers_kernels_without_serialising_wgmma() {
    let ptxas = std::env::var("OLDEST_PTXAS").expect("OLDEST_PTXAS names the assembler of CUDA 12.0");
    // A kernel for `f16` or `e5m2` differs from its twin only in the name of a type.
    let is_twin = |name: &str| name.contains("_f16_") || name.contains("e5m2");
    let is_due = |variant: &Variant| variant.build().header.target == Target::Sm90a && !is_twin(&variant.name());
    let for_hopper = Variant::all().into_par_iter().filter(is_due);
    let faults: Vec<String> = for_hopper.flat_map(|variant| faults(variant, &ptxas, &[], false)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A few kernels that between them have every form of instruction and directive, leaving out those for Hopper alone.
fn with_every_instruction() -> Vec<Variant> {
    let printed = |variant: Variant| {
        let kernel = variant.build();
        (kernel.header.target != Target::Sm90a).then(|| (variant, kernel.header.target, warpblas_ptx::print(&kernel)))
    };
    let mut kernels: Vec<_> = Variant::all().into_par_iter().filter_map(printed).collect();
    kernels.sort_by_key(|(.., ptx)| ptx.len());
    let mut seen = HashSet::new();
    let is_new = |(_, target, ptx): &&(Variant, Target, String)| {
        let forms = ptx.split_whitespace().filter(|word| word.contains('.') && !word.contains(['%', '[']));
        forms.filter(|form| seen.insert((*target, form.to_string()))).count() > 0
    };
    kernels.iter().filter(is_new).map(|&(variant, ..)| variant).collect()
}

#[test]
#[ignore = "needs ptxas; scripts/test.sh installs it and runs this"]
fn every_instruction_assembles_with_the_oldest_compiler_and_for_the_newest_gpus() {
    let [oldest, newest] = ["OLDEST_PTXAS", "PTXAS"].map(|name| std::env::var(name).expect("it names an assembler"));
    let faults = |variant: Variant| {
        let first = architectures(variant.build().header.target)[0];
        [faults(variant, &oldest, &[first], false), faults(variant, &newest, &["sm_120"], false)].concat()
    };
    let faults: Vec<String> = with_every_instruction().into_par_iter().flat_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
