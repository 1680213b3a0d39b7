//! Builds the programs in `c/`, and runs them on the library: alone, and beside stand-ins for NVIDIA's.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");
/// What `routines.c` printed on NVIDIA's cuBLAS 13.1.
const NVIDIAS: &str = include_str!("c/routines.txt");
/// Nine routines in four types, and five `X` routines.
const CUSOLVERS_SYMBOLS: usize = 41;

fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libwarpblas_cublas.so")
}

/// It holds the stand-ins, the programs, and the library under its soname and, in `alone`, under NVIDIA's.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cublas");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(folder.join("alone")).unwrap();
    std::os::unix::fs::symlink(library(), folder.join("alone/libcublas.so.13")).unwrap();
    std::os::unix::fs::symlink(library(), folder.join("libwarpblas_cublas.so.1")).unwrap();
    fs::write(folder.join("versions"), "libcublas.so.13 { global: cublas*; };").unwrap();
    fs::write(folder.join("lt_versions"), "libcublasLt.so.13 { global: cublas*; };").unwrap();
    fs::write(folder.join("solver_versions"), "libcusolver.so.12 { global: cusolver*; };").unwrap();
    let ours = library().display().to_string();
    for (source, output, options) in [
        ("nvidia.c", "libcublas.so.13", &["-shared", "-Wl,-soname,libcublas.so.13,--version-script=versions"][..]),
        ("nvidia.c", "libcublas.so.12", &["-shared"]),
        (
            "nvidia_lt.c",
            "libcublasLt.so.13",
            &["-shared", "-Wl,-soname,libcublasLt.so.13,--version-script=lt_versions"],
        ),
        ("lt.c", "lt", &[&ours, "libcublasLt.so.13"]),
        (
            "nvidia_solver.c",
            "libcusolver.so.12",
            &["-shared", "-Wl,-soname,libcusolver.so.12,--version-script=solver_versions"],
        ),
        ("solver.c", "solver", &[&ours, "libcusolver.so.12"]),
        ("nvidia_lt.c", "libcublasLt-0a1b.so", &["-shared", "-Wl,-soname,libcublasLt-0a1b.so"]),
        ("lt.c", "on_renamed_lt", &[&ours, "libcublasLt-0a1b.so"]),
        ("nvidia_solver.c", "libcusolver-0a1b.so", &["-shared", "-Wl,-soname,libcusolver-0a1b.so"]),
        ("solver.c", "on_renamed_solver", &[&ours, "libcusolver-0a1b.so"]),
        ("lookups.c", "lookups", &["-rdynamic"]),
        ("cases.c", "on_nvidia", &["libcublas.so.13"]),
        ("cases.c", "on_ours", &[&ours]),
        ("devices.c", "devices", &[&ours]),
        ("guest.c", "guest", &[&ours]),
        ("routines.c", "routines", &[&ours]),
    ] {
        let mut compiler = Command::new("cc");
        compiler.current_dir(&folder).arg(Path::new(SOURCES).join(source)).args(["-fPIC", "-o", output]);
        assert!(compiler.args(options).args(["-pthread", "-ldl", "-lm"]).status().unwrap().success(), "{source}");
    }
    folder
});

/// The standard output and standard error of a program that succeeds, on the CPU unless `variables` say otherwise.
#[track_caller]
fn run(program: &str, argument: &str, variables: &[(&str, &str)]) -> [String; 2] {
    // The driver may be on the inherited path.
    let path = format!("{}:{}", FOLDER.display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let mut command = Command::new(FOLDER.join(program));
    command.arg(argument).env_clear().env("LD_LIBRARY_PATH", path).env("WARPBLAS_DEVICE", "cpu");
    // The driver keeps its compiled kernels there.
    command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let texts = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{program} {argument}: {}\n{}{}", output.status, texts[0], texts[1]);
    texts
}

const SUMMARY: (&str, &str) = ("WARPBLAS_LOG", "summary");

/// The lines of a summary, without the program's name.
fn summary(log: &str) -> Vec<&str> {
    let lines = log.lines().skip_while(|line| !line.starts_with("warpblas: cuBLAS calls of "));
    lines.map(|line| line.strip_prefix("warpblas:   cublas").or(line.rsplit("): ").next()).unwrap()).collect()
}

#[test]
fn every_routine_has_nvidias_statuses_and_results() {
    let [printed, _] = run("routines", "", &[]);
    let differences: Vec<_> = printed.lines().zip(NVIDIAS.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differences[..differences.len().min(10)], []);
    assert_eq!(printed.lines().count(), NVIDIAS.lines().count());
}

/// These reach the code that only a GPU does: scalars, results and lists on the device, and copies.
#[test]
#[cfg(feature = "emulator")]
fn an_emulated_gpu_does_as_the_cpu() {
    for part in ["Isam", "Srot", "DotEx_64", "HgemmBatched_64", "SgemmGrouped", "Strmm", "Matrix_64", "Vector_64"] {
        let printed = run("routines", part, &[("WARPBLAS_DEVICE", "emu:sm80")]);
        assert!(printed[0].contains(part), "{part}");
        assert_eq!(printed, run("routines", part, &[]));
    }
}

#[test]
fn alone_it_names_what_it_cannot_do_once() {
    let alone = FOLDER.join("alone");
    // The second program was linked with NVIDIA's library.
    for (program, variables) in
        [("on_ours", &[SUMMARY][..]), ("on_nvidia", &[SUMMARY, ("LD_LIBRARY_PATH", alone.to_str().unwrap())])]
    {
        let [printed, log] = run(program, "mixture", variables);
        assert_eq!(printed, "15\n15\n15\n7\nversion 130100\n");
        let complaints: Vec<_> = log.lines().filter(|line| line.ends_with("not supported")).collect();
        assert_eq!(
            complaints,
            [
                "warpblas: cublasSgetrfBatched: LU without pivoting is not supported",
                "warpblas: cublasGemmStridedBatchedEx: this combination of types is not supported"
            ]
        );
        assert_eq!(summary(&log)[0], "2 served, 0 forwarded, 4 refused");
    }
}

#[test]
fn beside_nvidias_library_it_forwards_the_rest() {
    let ours = library();
    for (program, case) in [("on_nvidia", "mixture"), ("on_ours", "loaded_locally")] {
        let [printed, log] = run(program, case, &[SUMMARY, ("LD_PRELOAD", ours.to_str().unwrap())]);
        let getrf = "getrf 4 5 6 in mode 3\nscal 9\n0\n";
        assert_eq!(
            printed,
            format!("create\n{getrf}{getrf}strided 28 1099511627776 2 68 -1\n13\ngemm\n7\nversion 139900\ndestroy\n")
        );
        let expected = [
            "2 served, 6 forwarded, 0 refused",
            "GemmStridedBatchedEx: 0 served, 1 forwarded, 0 refused",
            "Sdot_v2: 1 served, 0 forwarded, 0 refused",
            "Sgemm_v2: 0 served, 1 forwarded, 0 refused",
            "SgetrfBatched: 0 served, 2 forwarded, 0 refused",
            "Sscal_v2: 1 served, 2 forwarded, 0 refused",
        ];
        assert_eq!((summary(&log), log.lines().count()), (expected.to_vec(), expected.len()));
    }
    assert_eq!(run("on_ours", "loaded_late", &[])[0], "");
}

#[test]
fn cublaslts_products_are_served() {
    let [printed, log] = run("lt", "many_products", &[SUMMARY]);
    assert_eq!(printed, "600 right, 0 wrong, 0 refused\n");
    assert!(summary(&log).contains(&"LtMatmul: 600 served, 0 forwarded, 0 refused"), "{log}");
}

#[test]
#[cfg(feature = "emulator")]
fn cublaslts_products_are_served_on_an_emulated_gpu() {
    assert_eq!(run("lt", "few_products", &[("WARPBLAS_DEVICE", "emu:sm90")]), ["60 right, 0 wrong, 0 refused\n", ""]);
}

#[test]
fn the_rest_of_cublaslts_products_are_forwarded() {
    let [printed, log] = run("lt", "forwarded", &[SUMMARY]);
    assert_eq!(printed, "");
    assert!(summary(&log).contains(&"LtMatmul: 1 served, 30 forwarded, 0 refused"), "{log}");
}

/// The numbers, sizes and defaults of attributes are NVIDIA's here. Its descriptors need no GPU.
#[test]
#[ignore = "needs NVIDIA_CUBLAS to name a folder with cuBLAS 13's include and lib"]
fn nvidias_own_descriptors_are_read() {
    let folder = std::env::var("NVIDIA_CUBLAS").unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(&*FOLDER).arg(Path::new(SOURCES).join("lt.c")).args([
        "-DNVIDIA_HEADERS",
        "-o",
        "lt_on_nvidia",
    ]);
    compiler.arg(format!("-I{folder}/include")).arg(library()).arg(format!("{folder}/lib/libcublasLt.so.13"));
    assert!(compiler.arg("-lm").status().unwrap().success());
    let path = format!("{folder}/lib:{}", FOLDER.display());
    let [printed, _] = run("lt_on_nvidia", "many_products", &[("LD_LIBRARY_PATH", &path)]);
    assert_eq!(printed, "600 right, 0 wrong, 0 refused\n");
}

#[test]
fn cusolvers_factorisations_are_served() {
    let [printed, log] = run("solver", "large", &[SUMMARY]);
    assert_eq!((printed.as_str(), log.matches("cusolverDn").count()), ("", CUSOLVERS_SYMBOLS), "{log}");
    assert!(summary(&log)[0].ends_with(" 0 forwarded, 0 refused"), "{log}");
}

#[test]
#[cfg(feature = "emulator")]
fn cusolvers_factorisations_are_served_on_an_emulated_gpu() {
    assert_eq!(run("solver", "small", &[("WARPBLAS_DEVICE", "emu:sm90")]), ["", ""]);
}

#[test]
fn the_rest_of_cusolvers_calls_are_forwarded() {
    let [printed, log] = run("solver", "forwarded", &[SUMMARY]);
    assert_eq!(printed, "");
    assert!(summary(&log)[0].ends_with(" 17 forwarded, 0 refused"), "{log}");
}

/// A wheel's own copy has a hash in its name.
#[test]
fn a_renamed_cublaslt_or_cusolver_is_found() {
    for program in ["lt", "solver"] {
        let logs = [program, &format!("on_renamed_{program}")].map(|program| run(program, "forwarded", &[SUMMARY]));
        assert_eq!((&logs[1][0], summary(&logs[1][1])), (&logs[0][0], summary(&logs[0][1])));
    }
}

/// The emulator knows no stream of a caller's, so it shows that the handle's is the one used.
#[test]
#[cfg(feature = "emulator")]
fn a_failure_on_the_stream_of_a_cusolver_handle_has_cusolvers_status() {
    assert_eq!(run("solver", "unknown_stream", &[("WARPBLAS_DEVICE", "emu:sm90")])[0], "0 6\n");
}

#[test]
fn lookups_in_nvidias_libraries_give_our_functions_on_request() {
    let ours = library();
    let printed = |wanted| run("lookups", "", &[("LD_PRELOAD", ours.to_str().unwrap()), ("WARPBLAS_DLSYM", wanted)]);
    let (ours, blas, lt) = ("libwarpblas_cublas.so", "libcublas.so.13", "libcublasLt.so.13");
    let rest = format!("{lt} none libcublas.so.12 {ours} none lookups ");
    assert_eq!(printed("1"), [format!("{ours} {ours} {ours} {rest}\ncreate\n6\n"), String::new()]);
    assert_eq!(printed(""), [format!("{blas} {blas} {lt} {rest}\ncreate\nscal 1\n3\n"), String::new()]);
    assert!(printed("yes")[1].contains("WARPBLAS_DLSYM=yes means nothing"));
}

#[test]
fn the_summary_is_printed_when_it_is_asked_for_even_of_no_calls() {
    assert_eq!(summary(&run("on_ours", "nothing", &[SUMMARY])[1]), ["0 served, 0 forwarded, 0 refused"]);
    assert_eq!(run("on_ours", "threads", &[]), ["", ""]);
    assert_eq!(summary(&run("on_ours", "threads", &[SUMMARY])[1])[0], "1600 served, 0 forwarded, 0 refused");
}

#[test]
fn null_pointers_and_dead_handles_are_statuses() {
    run("on_ours", "null_pointers", &[]);
    run("devices", "null_in_a_group", &[]);
    run("devices", "null_tables", &[]);
    if cfg!(feature = "emulator") {
        run("devices", "null_tables", &[("WARPBLAS_DEVICE", "emu:sm90")]);
    }
}

#[test]
fn a_zero_alpha_on_either_side_reads_nothing() {
    let emulated = if cfg!(feature = "emulator") { &["emu:sm80", "emu:sm90"][..] } else { &[] };
    for device in ["cpu"].iter().chain(emulated) {
        run("devices", "trmm", &[("WARPBLAS_DEVICE", device)]);
        run("devices", "xt_without_inputs", &[("WARPBLAS_DEVICE", device)]);
    }
}

#[test]
fn batches_are_factored_and_a_singular_matrix_marks_its_own_status() {
    for device in ["cpu"].into_iter().chain(cfg!(feature = "emulator").then_some("emu:sm90")) {
        run("devices", "factorisations", &[("WARPBLAS_DEVICE", device)]);
    }
}

#[test]
#[cfg(feature = "emulator")]
fn a_fault_is_the_status_of_every_later_call() {
    run("devices", "fault", &[("WARPBLAS_DEVICE", "emu:sm90")]);
}

/// A test that watches the GPU's free memory must have it to itself.
fn whole_gpu() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
#[ignore = "needs a GPU"]
fn contexts_may_be_reset_and_destroyed() {
    let _gpu = whole_gpu();
    for (case, device) in [("resets", ""), ("resets", "cuda:0"), ("contexts", "")] {
        run("devices", case, &[("WARPBLAS_DEVICE", device)]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn batches_are_factored_on_a_gpu() {
    let _gpu = whole_gpu();
    run("devices", "factorisations", &[("WARPBLAS_DEVICE", "")]);
}

#[test]
#[ignore = "needs a GPU of compute capability 9.0"]
fn it_keeps_to_what_programs_expect_of_graphs_memory_and_order() {
    let _gpu = whole_gpu();
    for case in include_str!("c/guest.c").lines().filter_map(|line| line.strip_prefix("    CASE(")?.strip_suffix(')')) {
        let limit = if case == "workspace_keeps_to_its_limit" { "64MiB" } else { "" };
        run("guest", case, &[("WARPBLAS_DEVICE", ""), ("WARPBLAS_WORKSPACE", limit)]);
    }
}

#[test]
fn batch_invariance_is_a_setting() {
    for (value, bits) in [("0", "different\n"), ("1", "same\n")] {
        assert_eq!(run("on_ours", "one_column", &[("WARPBLAS_BATCH_INVARIANT", value)]), [bits, ""]);
    }
}

#[test]
fn a_setting_that_means_nothing_is_named() {
    for (name, status) in [("WARPBLAS_DEVICE", "1\n"), ("WARPBLAS_BATCH_INVARIANT", "1\n"), ("WARPBLAS_LOG", "0\n")] {
        let [printed, log] = run("on_ours", "create", &[(name, "abacus")]);
        assert_eq!((printed.as_str(), log.lines().count()), (status, 1), "{log}");
        assert!(log.contains(name), "{log}");
    }
}

#[test]
#[cfg(feature = "emulator")]
fn a_workspace_limit_that_is_no_size_is_named() {
    for (size, status, complaints) in [("256 MiB", "0\n", 0), ("plenty", "1\n", 1)] {
        let [printed, log] = run("on_ours", "create", &[("WARPBLAS_DEVICE", "emu:sm90"), ("WARPBLAS_WORKSPACE", size)]);
        assert_eq!((printed.as_str(), log.matches("WARPBLAS_WORKSPACE=plenty").count()), (status, complaints), "{log}");
    }
}

#[test]
fn it_exports_cublas_some_of_cusolver_and_dlsym_and_nothing_else() {
    let listing = Command::new("nm").args(["-D", "--defined-only", "--format=just-symbols"]).arg(library()).output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let (ours, others): (BTreeSet<_>, BTreeSet<_>) = listing.lines().partition(|name| name.starts_with("cublas"));
    let (solvers, others): (BTreeSet<_>, BTreeSet<_>) =
        others.into_iter().partition(|name| name.starts_with("cusolverDn"));
    assert_eq!(
        (ours.len(), solvers.len(), others),
        (748, CUSOLVERS_SYMBOLS, BTreeSet::from(["dlsym", "warpblas_cublas_summary"]))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_cupy_cudarc_and_c_programs_run_on_it() {
    let _gpu = whole_gpu();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/cublas_clients.py");
    let command = library().parent().unwrap().with_file_name("warpblas");
    assert!(Command::new(script).arg(command).arg("--library").arg(library()).status().unwrap().success());
}
